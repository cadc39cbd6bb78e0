"""The Poisson family."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from weightkinds.blocks import Array
from weightkinds.families.base import FIRTH, Family, Local
from weightkinds.families.links import Link
from weightkinds.families.response import Response
from weightkinds.families.special import ratio_gap, stirling, tabulated
from weightkinds.records import Amounts, Events


@dataclass(frozen=True)
class Poisson(Family):
    """Counts whose variance is their mean; or, by quasi-likelihood, amounts."""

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
        seen, expected = response.weight * response.y, response.weight * np.exp(eta)
        return Local(seen * eta - expected, seen - expected, expected)

    def deviance(self, link: Link, eta: Array, response: Response) -> Array:
        y, mean = response.y, np.exp(eta)
        # η is the logarithm of the mean even where the mean itself underflows.
        gap = np.where(mean < y / 2, mean / y - 1 - eta + np.log(y), ratio_gap(mean, y))
        return np.asarray(2 * response.weight * np.where(y > 0, y * gap, mean))

    def saturated(self, response: Response, dispersion: float) -> Array:
        return tabulated(at_own_mean, np.rint(response.y * response.weight))

    def initial_mean(self, link: Link, response: Response) -> Array:
        events = response.y * response.weight
        prior = min(0.5, events.mean()) or 0.5
        average: Any = response.average or 1
        return np.asarray((events + prior) / (response.weight + prior / average))


def at_own_mean(count: Array) -> Array:
    """The log probability of a count whose mean is that count."""
    return np.where(count > 0, -stirling(count) - np.log(2 * np.pi * count) / 2, 0)
