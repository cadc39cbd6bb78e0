"""The binomial family (McCullagh and Nelder 1989).

For n trials with the proportion y of successes and the probability p = 1 − q, the kernel is

    n (y log p + (1 − y) log q).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy

from weightkinds.blocks import Array
from weightkinds.families.base import FIRTH, Family, Local
from weightkinds.families.links import Link, ProbabilityLink
from weightkinds.families.response import Response
from weightkinds.records import Trials
from weightkinds.records.trials import log_choose

_MAX_INITIAL_MEAN = 1 - 1e-15  # With very many trials, the initial mean would round to 1.


@dataclass(frozen=True)
class Binomial(Family):
    """Independent trials that share one probability, as in logistic regression.

    It has no arguments. Its links are "logit" (the default), "probit", "cloglog", "log" and
    "identity".

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> wk.fit(data, "dose", family=wk.families.Binomial()).coef.round(2).tolist()
    [-60.72, 34.27]
    """

    name = "binomial"
    records = (Trials,)
    links = ("logit", "probit", "cloglog", "log", "identity")
    bounds = (0.0, 1.0)
    discrete = True
    finite_by = FIRTH
    if_overdispersed = 'family="beta_binomial"'

    @property
    def pools(self) -> bool:
        return True

    def concave(self, link: Link) -> bool:
        return True

    def local(
        self, link: ProbabilityLink, eta: Array, response: Response, observed: bool = False
    ) -> Local:
        y, weight = response.y, response.weight
        rest: Any = response.rest
        log_p, log_q, slope_over_p, slope_over_q = link.tails(eta)
        kernel = y * log_p + rest * log_q
        score = y * slope_over_p - rest * slope_over_q
        if observed:
            curvature = link.curvature(eta)
            information = y * slope_over_p * (slope_over_p - curvature)
            information += rest * slope_over_q * (slope_over_q + curvature)
        else:
            information = slope_over_p * slope_over_q
        return Local(weight * kernel, weight * score, weight * information)

    def deviance(self, link: ProbabilityLink, eta: Array, response: Response) -> Array:
        return np.asarray(2 * (_saturated_kernel(response) - _kernel(link, eta, response)))

    def log_density(self, link: Any, eta: Array, response: Response, dispersion: float) -> Array:
        return np.asarray(_kernel(link, eta, response) + log_binomial_coefficient(response))

    def initial_mean(self, link: Link, response: Response) -> Array:
        # Half a success and half a failure keep the mean inside its bounds.
        mean = (response.y * response.weight + 0.5) / (response.weight + 1)
        return np.asarray(np.minimum(mean, _MAX_INITIAL_MEAN))


def _kernel(link: ProbabilityLink, eta: Array, response: Response) -> Array:
    log_p, log_q = link.tails(eta)[:2]
    return np.asarray(response.weight * (response.y * log_p + response.rest * log_q))


def _saturated_kernel(response: Response) -> Array:
    """The kernel at p = y, from the smaller of y and 1 − y, which has more digits."""
    assert response.rest is not None
    smaller = np.minimum(response.y, response.rest)
    if not smaller.any():
        return smaller
    each = xlogy(smaller, smaller) + (1 - smaller) * np.log1p(-smaller)
    return np.asarray(response.weight * each)


def log_binomial_coefficient(response: Response) -> Array:
    """The logarithm of the number of ways to choose the successes among the trials."""
    return log_choose(response.weight, np.rint(response.weight * response.y))
