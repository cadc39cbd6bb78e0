"""The response as a likelihood sees it: a mean and a weight for each row."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from weightkinds.blocks import Array
from weightkinds.grouping.groups import Groups
from weightkinds.records.base import Records, or_ones, product


@dataclass(frozen=True)
class Response:
    """`y` is a proportion, a rate or a value, and `weight` multiplies its score.

    For trials, `rest` is 1 − y. It is kept because subtracting would lose 1 failure in 10¹².
    """

    y: Array
    weight: Array
    rest: Array | None

    @classmethod
    def of_records(cls, records: Records, multiplier: Array | None = None) -> Self:
        """One record of each row, or `multiplier` of them."""
        each = or_ones(records.weight, len(records))
        weight = product(multiplier, records.weight)
        return cls(
            records.on_mean_scale().astype(float, copy=False),
            np.broadcast_to(1.0, len(records)) if weight is None else weight.astype(float),
            (each - records.amount) / each if "binomial" in records.families else None,
        )

    @classmethod
    def pooled(cls, records: Records, groups: Groups | None) -> Self:
        """All the records of each group; without groups, of each row."""
        multiplier = product(records.copies, records.sampling)
        if groups is None:
            return cls.of_records(records, multiplier)
        origin, total = records.total()
        weight = groups.sum(product(multiplier, records.weight))
        total = groups.sum(product(multiplier, total))
        rest = (weight - total) / weight if "binomial" in records.families else None
        return cls(origin + total / weight, weight, rest)

    def __getitem__(self, rows: Array | slice) -> "Response":
        rest = None if self.rest is None else self.rest[rows]
        return Response(self.y[rows], self.weight[rows], rest)

    @property
    def average(self) -> float:
        return float(np.average(self.y, weights=self.weight))
