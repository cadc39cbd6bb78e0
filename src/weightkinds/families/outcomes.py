"""What the families for several outcomes share."""

from abc import abstractmethod
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

import numpy as np
from scipy.special import xlogy

from weightkinds.blocks import Array
from weightkinds.display import listing
from weightkinds.errors import NotEstimable
from weightkinds.families.base import Family, ResponseSummary
from weightkinds.families.links import Link
from weightkinds.families.response import Response
from weightkinds.records import Outcomes, Records
from weightkinds.records.trials import log_choose


@dataclass(frozen=True)
class OutcomesFamily(Family):
    """Trials with one of the `levels` each. With K of them, η has K − 1 rows."""

    records = (Outcomes,)
    bounds = (0.0, 1.0)
    discrete = True

    levels: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", tuple(self.levels))

    @abstractmethod
    def log_shares(self, link: Any, eta: Array) -> Array:
        """The logarithm of each outcome's probability, a row for each."""

    def for_records(self, records: Records) -> Self:
        assert isinstance(records, Outcomes)
        return self.at(levels=records.levels)

    @property
    def outcomes(self) -> tuple[Any, ...]:
        return self.levels

    @property
    def pools(self) -> bool:
        return True

    def concave(self, link: Link) -> bool:
        return True

    def require(self, table: ResponseSummary) -> None:
        if absent := list(compress(self.levels, table.average == 0)):
            raise NotEstimable(
                f"There is no finite estimate: no trial has the outcome {listing(absent)}.\n"
                "Hint: leave it out of the layout, or merge it with another."
            )

    def mean(self, link: Any, eta: Array) -> Array:
        return np.asarray(np.exp(self.log_shares(link, eta)).T)

    def kernel(self, log_shares: Array, response: Response) -> Array:
        return np.asarray(response.weight * np.einsum("ik,ki->i", response.y, log_shares))

    def deviance(self, link: Any, eta: Array, response: Response) -> Array:
        y = response.y.T
        best = response.weight * np.where(y < 0.5, xlogy(y, y), y * np.log1p(-rest_of(y))).sum(
            axis=0
        )
        return np.asarray(2 * (best - self.kernel(self.log_shares(link, eta), response)))

    def log_density(self, link: Any, eta: Array, response: Response, dispersion: float) -> Array:
        counts = np.rint(response.y.T * response.weight)
        orders = log_choose(counts.cumsum(axis=0)[1:], counts[1:]).sum(axis=0)
        return np.asarray(self.kernel(self.log_shares(link, eta), response) + orders)

    def pearson(self, link: Any, eta: Array, response: Response) -> Array:
        mean = self.mean(link, eta)
        gaps = response.y - mean
        return np.asarray(response.weight * np.where(gaps == 0, 0, gaps**2 / mean).sum(axis=1))

    def initial_mean(self, link: Link, response: Response) -> Array:
        trials = np.minimum(response.weight, 1e6)[:, None]
        return np.asarray((response.y * trials + 0.5) / (trials + 0.5 * len(self.levels)))


def rest_of(shares: Array) -> Array:
    """1 less each share, as the sum of the others: subtracting would lose 1 trial in 10¹²."""
    return np.asarray((1 - np.eye(len(shares))) @ shares)


def side_of(rising: Array, falling: Array) -> Array:
    """The side of a combination that one outcome wants to rise, and another to fall."""
    return np.where(rising | falling, 1.0 * rising - falling, np.nan)
