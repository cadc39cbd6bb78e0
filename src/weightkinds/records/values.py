"""Measured values, one at a time or summarised."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from weightkinds.blocks import Array
from weightkinds.records.base import Grouping, Records, finite, product


@dataclass(frozen=True, kw_only=True)
class Values(Records):
    """Each row is `n` values with this mean and `sd`, of this precision or known variance."""

    families = ("gaussian", "gamma", "inverse_gaussian")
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
        """A precision is no number of units."""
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
        origin = float(np.clip(0, self.mean.min(), self.mean.max()))
        offset = np.subtract(self.mean, origin, dtype=float)
        return origin, offset if self.weight is None else offset * self.weight

    def on_mean_scale(self) -> Array:
        return self.mean

    def informative(self) -> Array:
        """A known variance has a weight even where 1 over it is too small for a float."""
        counted = self.frequency if self.sampling is None else self.sampling
        return np.ones(len(self), bool) if counted is None else counted > 0

    def moments(self, groups: Grouping) -> tuple[Array, Array, Array]:
        """Each group's total weight, its weighted mean, and the sum of squares about that."""
        weight = product(self.copies, self.weight)
        total = groups.sum(weight)
        # Measuring from a member of the group keeps the spread of values that lie far from 0.
        origin = self.mean[groups.first].astype(float)
        with np.errstate(all="ignore"):
            offset = self.mean - origin[groups.codes]
            shift = groups.sum(product(offset, weight)) / total
            offset -= shift[groups.codes]
            squares = groups.sum(product(offset, offset, weight))
            if self.scatter is not None:
                squares += groups.sum(self.scatter)
        return total, origin + shift, finite(squares)

    def pooled(self, groups: Grouping) -> Self:
        n = self.counted(groups, self.n, "values")
        _, mean, squares = self.moments(groups)
        sd = np.sqrt(squares / np.where(n > 1, n - 1, np.nan))
        return type(self)(mean=mean, n=n, sd=sd)
