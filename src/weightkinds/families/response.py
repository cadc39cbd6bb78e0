"""The response as a likelihood sees it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from weightkinds.blocks import Array
from weightkinds.conversion.grouping.groups import Groups
from weightkinds.records import Records, Trials
from weightkinds.records.base import product


@dataclass(frozen=True)
class Response:
    """The response of one record of each row.

    Args:
        y: The proportion, rate or value. With several outcomes, a column of proportions for each.
        weight: The prior weight, which divides the variance: the trials, exposure or precision.
        rest: For trials, 1 − y. It is stored because subtracting would lose 1 failure in 10¹².
        copies: How many times the record counts, or None for once. A family never needs it.

    >>> response = wk.families.Response(y=np.array([1.0, 4.0]), weight=np.array([2.0, 1.0]))
    >>> float(response.average)
    2.0
    """

    y: Array
    weight: Array
    rest: Array | None = None
    copies: Array | None = None

    @classmethod
    def of_records(cls, records: Records) -> Self:
        # One record of each row, with its copies kept apart from its weight.
        y = records.on_mean_scale().astype(float, copy=False)
        rest = None
        if records.weight is None:
            weight = np.broadcast_to(1.0, len(records))
            if isinstance(records, Trials):
                rest = 1 - y
        else:
            weight = records.weight.astype(float)
            if isinstance(records, Trials):
                rest = (records.weight - records.amount) / records.weight
        return cls(y, weight, rest, records.multiplier)

    @classmethod
    def pooled(cls, records: Records, groups: Groups | None) -> Self:
        # All the records of each group as one record. Without groups, all those of each row.
        if groups is None:
            each = cls.of_records(records)
            return replace(each, weight=each.total_weight, copies=None)
        multiplier = records.multiplier
        origin, total = records.total()
        weight = groups.sum(product(multiplier, records.weight))
        sums = [groups.sum(product(multiplier, column)) for column in np.atleast_2d(total.T)]
        total = np.array(sums) if total.ndim == 2 else sums[0]
        rest = (weight - total) / weight if isinstance(records, Trials) else None
        return cls(origin + (total / weight).T, weight, rest)

    def __getitem__(self, rows: Array | slice) -> "Response":
        rest = None if self.rest is None else self.rest[rows]
        copies = None if self.copies is None else self.copies[rows]
        return Response(self.y[rows], self.weight[rows], rest, copies)

    def __len__(self) -> int:
        return len(self.y)

    def counted(self, values: Array) -> Array:
        """Multiply a value of one record by the number of copies of that record.

        Args:
            values: A value for each row, along the last axis.

        Returns:
            Each row's total over its copies.
        """
        return values if self.copies is None else values * self.copies

    @property
    def total_weight(self) -> Array:
        """The weight of all of a row's copies together."""
        return self.counted(self.weight)

    @property
    def average(self) -> Array:
        """The mean of `y`, weighted by `total_weight`."""
        return np.asarray(np.average(self.y, axis=0, weights=self.total_weight))
