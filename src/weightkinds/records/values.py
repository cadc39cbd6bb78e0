"""Measured values, one at a time or summarised."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from weightkinds.blocks import Array
from weightkinds.errors import InexactConversion
from weightkinds.records.base import Records, finite, or_ones, product, refuse
from weightkinds.records.sufficient import Agreement, Grouping, Statistic, Sufficient, summed
from weightkinds.rules.numbers import EPSILON

# A standard error, squared, gives its variance only to the last one or two binary digits.
_VARIANCE_ROUNDING = 1e-15


@dataclass(frozen=True, kw_only=True)
class Values(Records):
    """Measured values. `Measurement` and `Summary` have these records.

    Args:
        mean: The value in each row, or the mean of its `n` values.
        n: The number of values in each row. None means one.
        sd: The sample standard deviation of each row's values.
        precision: The relative precision of each value.
        variance: The known variance of each value, in place of `precision`.

    >>> import numpy as np
    >>> wk.records.Values(mean=np.array([5.0]), variance=np.array([4.0])).weight.tolist()
    [0.25]
    """

    noun = "measured values"

    mean: Array
    n: Array | None = None
    sd: Array | None = None
    precision: Array | None = None
    variance: Array | None = None

    @property
    def amount(self) -> Array:
        return self.mean

    @property
    def weight(self) -> Array | None:
        with np.errstate(all="ignore"):
            return self.precision if self.variance is None else 1 / self.variance

    @property
    def size(self) -> Array | None:
        return self.n

    @property
    def copies(self) -> Array | None:
        return product(self.frequency, self.n)

    @property
    def units(self) -> Array | None:
        """A precision does not count units, so it is left out."""
        return self.multiplier

    @property
    def scatter(self) -> Array | None:
        if self.n is None or self.sd is None:
            return None
        squares = np.where(self.n > 1, (self.n - 1) * np.square(self.sd, dtype=float), 0)
        return product(squares, self.frequency)

    @property
    def known_dispersion(self) -> bool:
        return self.variance is not None

    def total(self) -> tuple[float, Array]:
        # The point of the values' range that is nearest to 0, so that sums keep their spread.
        origin = float(np.clip(0, self.mean.min(), self.mean.max()))
        offset = np.subtract(self.mean, origin, dtype=float)
        return origin, offset if self.weight is None else offset * self.weight

    def on_mean_scale(self) -> Array:
        return self.mean

    def informative(self) -> Array:
        """Every value is informative, even one whose 1 / variance is too small for a float."""
        weight = self.frequency if self.sampling is None else self.sampling
        return np.ones(len(self), bool) if weight is None else weight > 0

    def moments(self, groups: Grouping) -> tuple[Array, Array, Array]:
        """Each group's total weight, its weighted mean, and the sum of squares about that."""
        with np.errstate(all="ignore"):
            total, mean, squares = groups.moments(self.mean, product(self.copies, self.weight))
            if (scatter := self.scatter) is not None:
                squares += groups.sum(scatter)
        return total, mean, finite(squares)

    def pooled(self, groups: Grouping) -> Self:
        if self.precision is not None or self.variance is not None:
            raise unequal_precision("values that each have a precision or a variance")
        n = self.counted(groups, self.n, "values")
        _, mean, squares = self.moments(groups)
        sd = np.sqrt(squares / np.where(n > 1, n - 1, np.nan))
        return type(self)(mean=mean, n=n, sd=sd)

    def sufficient(self, groups: Grouping) -> Sufficient:
        weight, mean, squares = self.moments(groups)
        # The relative error of a sum: one rounding for each term, and a few within each term.
        sum_error = EPSILON * (4 + groups.sum(None))
        mean_error = 4 * EPSILON * np.abs(mean) + sum_error * np.sqrt(squares / weight)
        by_pattern = {"weight": summed(weight, groups), "mean": Statistic(mean, mean_error)}
        # A stored mean has been rounded, which moves the squares about any pooled mean.
        squares_error = 2 * sum_error * squares + 2 * mean_error * np.sqrt(weight * squares)
        in_total = {
            "records": Statistic(groups.sum(self.copies)),
            "squares": Statistic(squares, squares_error + weight * mean_error**2),
        }
        return Sufficient(by_pattern, in_total)

    def agreement(
        self, other: Self, groups: Sequence[Grouping], found: Sequence[Sufficient]
    ) -> Agreement:
        totals = [each.in_total for each in found]
        if self.known_dispersion:
            first, second = (each["squares"].value.sum() for each in totals)
            return Agreement(shift=(second - first) / 2)
        positive = [bool(side.mean.min() > 0) for side in (self, other)]
        if self.n is not None or other.n is not None or not any(positive):
            return Agreement(totals, scope="Gaussian models")
        if not all(positive):
            return Agreement(obstacle="a gamma model fits only the side with positive values")
        sides = zip(totals, (self, other), groups, strict=True)
        return Agreement(
            [total | side.beyond_gaussian(within) for total, side, within in sides],
            if_weights_differ="the precisions differ, and so do gamma likelihoods",
        )

    def identifying_columns(self, other: Self) -> list[list[Array]]:
        weights = [or_ones(side.weight, len(side)) for side in (self, other)]
        if self.n is not None or other.n is not None:
            # The values behind a summary are known only through their sufficient statistics.
            return [[each] for each in weights]
        if self.known_dispersion:
            # Replace the weights by ranks, in which two that differ only by rounding are tied.
            distinct, places = np.unique(np.concatenate(weights), return_inverse=True)
            is_new = np.diff(distinct, prepend=0) > _VARIANCE_ROUNDING * distinct
            weights = np.split(np.cumsum(is_new)[places], [len(self)])
        return [[weights[0], self.mean], [weights[1], other.mean]]

    def beyond_gaussian(self, groups: Grouping) -> dict[str, Statistic]:
        """What the gamma and inverse Gaussian likelihoods need besides, for positive values."""
        weight, values = product(self.copies, self.weight), self.mean.astype(float)
        sum_error = EPSILON * (4 + len(self))
        found = {}
        for name, terms in (("logs", np.log(values)), ("reciprocals", 1 / values)):
            size = groups.sum(product(weight, np.abs(terms)))
            found[name] = Statistic(groups.sum(product(weight, terms)), sum_error * size)
        return found

    def log_constant(self) -> float:
        weight = or_ones(self.weight, len(self)).astype(float)
        return self.over_records(np.log(weight / (2 * np.pi))) / 2


def unequal_precision(what: str) -> InexactConversion:
    """The error for pooling values whose precisions differ."""
    return refuse(
        f"aggregate {what}",
        "a Summary holds values of equal precision, so each value's own would be lost",
        "fit the rows as they are, or merge identical ones with compress",
    )
