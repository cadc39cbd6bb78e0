"""The response as a likelihood sees it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from weightkinds.blocks import Array
from weightkinds.conversion.grouping.groups import Groups
from weightkinds.records import Records, Trials
from weightkinds.records.base import or_ones, product


@dataclass(frozen=True)
class Response:
    """One record of each row.

    Attributes:
        y: The proportion, rate or value. For several outcomes, a column of shares for each.
        weight: What divides its variance: its trials, exposure or precision.
        rest: For trials, 1 − y. It is kept because subtracting would lose 1 failure in 10¹².
        copies: How many times the record counts; None for once. A family never needs it.
    """

    y: Array
    weight: Array
    rest: Array | None = None
    copies: Array | None = None

    @classmethod
    def of_records(cls, records: Records) -> Self:
        each = or_ones(records.weight, len(records))
        return cls(
            records.on_mean_scale().astype(float, copy=False),
            np.broadcast_to(1.0, len(each)) if records.weight is None else each.astype(float),
            (each - records.amount) / each if isinstance(records, Trials) else None,
            records.multiplier,
        )

    @classmethod
    def pooled(cls, records: Records, groups: Groups | None) -> Self:
        """All the records of each group as one; without groups, all those of each row."""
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
        """What each row's copies come to, if each has these values."""
        return values if self.copies is None else values * self.copies

    @property
    def total_weight(self) -> Array:
        return self.counted(self.weight)

    @property
    def average(self) -> Array:
        """The mean of `y` over the rows, by their total weights."""
        return np.asarray(np.average(self.y, axis=0, weights=self.total_weight))
