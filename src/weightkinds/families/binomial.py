"""The binomial family."""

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


@dataclass(frozen=True)
class Binomial(Family):
    """Independent trials that share one probability."""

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
        log_p, log_q, up, down = link.tails(eta)
        if observed:
            bend = link.curvature(eta)
            information = y * up * (up - bend) + rest * down * (down + bend)
        else:
            information = up * down
        kernel, score = y * log_p + rest * log_q, y * up - rest * down
        return Local(weight * kernel, weight * score, weight * information)

    def deviance(self, link: ProbabilityLink, eta: Array, response: Response) -> Array:
        return np.asarray(2 * (best_kernel(response) - _kernel(link, eta, response)))

    def log_density(self, link: Any, eta: Array, response: Response, dispersion: float) -> Array:
        return np.asarray(_kernel(link, eta, response) + log_choices(response))

    def initial_mean(self, link: Link, response: Response) -> Array:
        mean = (response.y * response.weight + 0.5) / (response.weight + 1)
        return np.asarray(np.minimum(mean, 1 - 1e-15))


def _kernel(link: ProbabilityLink, eta: Array, response: Response) -> Array:
    log_p, log_q = link.tails(eta)[:2]
    return np.asarray(response.weight * (response.y * log_p + response.rest * log_q))


def best_kernel(response: Response) -> Array:
    assert response.rest is not None
    smaller = np.minimum(response.y, response.rest)
    if not smaller.any():
        return smaller
    each = xlogy(smaller, smaller) + (1 - smaller) * np.log1p(-smaller)
    return np.asarray(response.weight * each)


def log_choices(response: Response) -> Array:
    """The logarithm of the number of ways to choose the successes among the trials."""
    return log_choose(response.weight, np.rint(response.weight * response.y))
