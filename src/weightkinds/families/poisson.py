"""The Poisson family (McCullagh and Nelder 1989).

For a count k with the exposure t and the rate μ = exp(η), the kernel is kη − tμ.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from weightkinds.blocks import Array
from weightkinds.families.base import FIRTH, Family, Local
from weightkinds.families.links import Link
from weightkinds.families.response import Response
from weightkinds.families.special import ratio_deviance, stirling_error, tabulated
from weightkinds.records import Amounts, Events


@dataclass(frozen=True)
class Poisson(Family):
    """Counts whose variance equals their mean. It also fits amounts, by quasi-likelihood.

    It has no arguments, and its link is "log".

    >>> frame = pd.DataFrame({"claims": [1, 5], "years": [1, 2]})
    >>> data = wk.validate(frame, wk.Count("claims", exposure="years"))
    >>> wk.fit(data, family=wk.families.Poisson()).coef.round(3).tolist()
    [0.693]
    """

    name = "poisson"
    records = (Events, Amounts)
    links = ("log",)
    bounds = (0.0, np.inf)
    discrete = True
    infinite_because = "only zero counts"
    finite_by = FIRTH
    if_overdispersed = 'family="negative_binomial"'

    @property
    def pools(self) -> bool:
        return True

    def concave(self, link: Link) -> bool:
        return True

    def local(self, link: Link, eta: Array, response: Response, observed: bool = False) -> Local:
        count = response.weight * response.y
        expected = response.weight * np.exp(eta)
        return Local(count * eta - expected, count - expected, expected)

    def deviance(self, link: Link, eta: Array, response: Response) -> Array:
        y, mean = response.y, np.exp(eta)
        # η is the logarithm of the mean even where the mean itself underflows.
        per_event = np.where(mean < y / 2, mean / y - 1 - eta + np.log(y), ratio_deviance(mean, y))
        return np.asarray(2 * response.weight * np.where(y > 0, y * per_event, mean))

    def saturated(self, response: Response, dispersion: float) -> Array:
        return tabulated(saturated_log_probability, np.rint(response.y * response.weight))

    def initial_mean(self, link: Link, response: Response) -> Array:
        # Each row gets a fraction of an event at the overall rate, so that no mean is 0.
        events = response.y * response.weight
        prior = min(0.5, events.mean()) or 0.5
        average: Any = response.average or 1
        return np.asarray((events + prior) / (response.weight + prior / average))


def saturated_log_probability(count: Array) -> Array:
    """The Poisson log probability of a count, when the mean equals that count."""
    return np.where(count > 0, -stirling_error(count) - np.log(2 * np.pi * count) / 2, 0)
