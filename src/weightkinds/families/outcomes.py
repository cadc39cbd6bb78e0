"""The multinomial distribution, which the families for several outcomes share.

For n trials, with the proportion yₖ and the probability pₖ of each outcome, the kernel is
n Σ yₖ log pₖ (Agresti 2013). A subclass says how η gives the probabilities.
"""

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

_MAX_INITIAL_TRIALS = 1e6  # It keeps every initial probability above about 10⁻⁶.


@dataclass(frozen=True)
class OutcomesFamily(Family):
    """Trials that each have one of the `levels`. With K levels, η has K − 1 entries."""

    records = (Outcomes,)
    bounds = (0.0, 1.0)
    discrete = True

    levels: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", tuple(self.levels))

    @abstractmethod
    def log_probabilities(self, link: Any, eta: Array) -> Array:
        """Compute the logarithm of each outcome's probability.

        Args:
            link: The link function.
            eta: Each row's linear predictors.

        Returns:
            An array of outcomes by rows.
        """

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
        absent = list(compress(self.levels, table.average == 0))
        if absent:
            raise NotEstimable(
                f"There is no finite estimate: no trial has the outcome {listing(absent)}.\n"
                "Hint: leave it out of the layout, or merge it with another."
            )

    def mean(self, link: Any, eta: Array) -> Array:
        return np.asarray(np.exp(self.log_probabilities(link, eta)).T)

    def kernel(self, log_probabilities: Array, response: Response) -> Array:
        """Compute the part of the log density that depends on the probabilities.

        Args:
            log_probabilities: An array of outcomes by rows.
            response: One record of each row.

        Returns:
            n Σ yₖ log pₖ for each row.
        """
        return np.asarray(response.weight * np.einsum("ik,ki->i", response.y, log_probabilities))

    def deviance(self, link: Any, eta: Array, response: Response) -> Array:
        y = response.y.T
        y_log_y = np.where(y < 0.5, xlogy(y, y), y * np.log1p(-complements(y)))
        saturated = response.weight * y_log_y.sum(axis=0)
        kernel = self.kernel(self.log_probabilities(link, eta), response)
        return np.asarray(2 * (saturated - kernel))

    def log_density(self, link: Any, eta: Array, response: Response, dispersion: float) -> Array:
        counts = np.rint(response.y.T * response.weight)
        # The multinomial coefficient is a product of binomial coefficients.
        orders = log_choose(counts.cumsum(axis=0)[1:], counts[1:]).sum(axis=0)
        return np.asarray(self.kernel(self.log_probabilities(link, eta), response) + orders)

    def pearson(self, link: Any, eta: Array, response: Response) -> Array:
        mean = self.mean(link, eta)
        residuals = response.y - mean
        squares = np.where(residuals == 0, 0, residuals**2 / mean)
        return np.asarray(response.weight * squares.sum(axis=1))

    def initial_mean(self, link: Link, response: Response) -> Array:
        trials = np.minimum(response.weight, _MAX_INITIAL_TRIALS)[:, None]
        return np.asarray((response.y * trials + 0.5) / (trials + 0.5 * len(self.levels)))


def complements(probabilities: Array) -> Array:
    """1 − p for each outcome, as the sum of the others. Subtracting would lose 1 trial in 10¹²."""
    return np.asarray((1 - np.eye(len(probabilities))) @ probabilities)


def recession_sign(wants_rise: Array, wants_fall: Array) -> Array:
    """A `Recession`'s sign, from the rows with an outcome that gains by a rise, or by a fall."""
    conditions = [wants_rise & wants_fall, wants_rise, wants_fall]
    return np.select(conditions, [0.0, 1.0, -1.0], default=np.nan)
