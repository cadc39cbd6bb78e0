"""The negative binomial family, in the form called NB2 (Cameron and Trivedi 2013).

For a count k with the mean μ, half the deviance is

    k log(k (μ + θ) / (μ (k + θ))) − θ log((k + θ) / (μ + θ)).

As θ goes to infinity, the family becomes the Poisson.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from weightkinds.blocks import Array
from weightkinds.families.base import Family, Local, Parameter
from weightkinds.families.links import Link
from weightkinds.families.poisson import Poisson, saturated_log_probability
from weightkinds.families.response import Response
from weightkinds.families.special import stirling_error, tabulated
from weightkinds.records import Events

# Starting values from 10⁻¹⁶ to 10¹⁰, spaced on the log scale.
_THETA_STARTS = np.exp([0, *range(-36, 0, 6), -4, -2, *range(2, 26, 2)]).tolist()
_NEAR_ZERO_RATIO = 0.001  # Below this, a ratio computed as 1 + excess has lost three digits.


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """Overdispersed counts, with the mean μ and the variance μ + μ² / theta. Its link is "log".

    Args:
        theta: The shape, above 0. Stata and statsmodels report alpha = 1 / theta. Infinity gives
            the Poisson. By default it is estimated.

    Raises:
        InvalidOption: If `theta` is not above 0.

    >>> data = wk.validate(pd.DataFrame({"y": [0, 0, 1, 2, 5, 16]}), wk.Count("y"))
    >>> wk.fit(data, family="negative_binomial").parameters.round(3).to_dict()
    {'theta': 0.474}
    >>> wk.fit(data, family=wk.families.NegativeBinomial(theta=1)).se.round(3).tolist()
    [0.456]
    """

    name = "negative_binomial"
    records = (Events,)
    links = ("log",)
    extra: ClassVar = {
        "theta": Parameter(0, np.inf, _THETA_STARTS, limit=np.inf, simpler="Poisson")
    }
    bounds = (0.0, np.inf)
    discrete = True
    infinite_because = "only zero counts"

    theta: float | None = None

    @property
    def _theta(self) -> float:
        """The core gives the parameter a value before it computes anything."""
        assert self.theta is not None
        return self.theta

    def concave(self, link: Link) -> bool:
        return True

    def local(self, link: Link, eta: Array, response: Response, observed: bool = False) -> Local:
        count, mean = response.weight * response.y, response.weight * np.exp(eta)
        # The Poisson's variance, as a share of this family's.
        shrink = 1 / (1 + mean / self._theta)
        information = mean * shrink
        if observed:
            information *= (1 + count / self._theta) * shrink
        kernel = -self.deviance(link, eta, response) / 2
        return Local(kernel, (count - mean) * shrink, information)

    def deviance(self, link: Link, eta: Array, response: Response) -> Array:
        theta = self._theta
        if theta == np.inf:
            return Poisson().deviance(link, eta, response)
        count, mean = response.weight * response.y, response.weight * np.exp(eta)
        # Each logarithm is of a ratio near 1 where its factor is large, so nothing cancels.
        of_count = _log_ratio(
            count * (mean + theta), mean * (count + theta), theta * (count - mean)
        )
        of_theta = _log_ratio(count + theta, mean + theta, count - mean)
        return np.asarray(2 * (np.where(count > 0, count * of_count, 0) - theta * of_theta))

    def saturated(self, response: Response, dispersion: float) -> Array:
        def of_count(count: Array) -> Array:
            theta = self._theta
            correction = (
                stirling_error(count + theta) - stirling_error(theta) - np.log1p(count / theta) / 2
            )
            return np.asarray(saturated_log_probability(count) + correction)

        return tabulated(of_count, np.rint(response.y * response.weight))

    def initial_mean(self, link: Link, response: Response) -> Array:
        return Poisson().initial_mean(link, response)


def _log_ratio(above: Array, below: Array, difference: Array) -> Array:
    """log(above / below), given their exact difference."""
    excess = difference / below
    result = np.log1p(excess)
    # Near a ratio of 0, it is 1 + excess that would lose digits.
    far = np.flatnonzero((excess < _NEAR_ZERO_RATIO - 1) & (above > 0))
    result[far] = np.log(above[far] / below[far])
    return np.asarray(result)
