"""The base class of canonical records: what rows claim, whichever columns held it.

Conversion and inference see only records. A field that is None stands for a column of ones.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce
from math import prod
from typing import Any, ClassVar, Self

import numpy as np

from weightkinds.blocks import Array
from weightkinds.errors import InexactConversion, TooLarge
from weightkinds.records.sufficient import Agreement, Grouping, Sufficient
from weightkinds.rules.numbers import LARGEST_COUNT

# A total below this fits an int64, even if it was estimated with floats.
_SAFE_INT64 = 2**62


def product(*factors: Array | None, dtype: Any = float) -> Array | None:
    """The product of the factors that are present."""
    present = [factor for factor in factors if factor is not None]
    return reduce(lambda a, b: np.multiply(a, b, dtype=dtype), present) if present else None


def or_ones(values: Array | None, rows: int) -> Array:
    """Write out a field of some records, in which None stands for ones.

    Args:
        values: The field.
        rows: The number of rows.

    Returns:
        The values, or a read-only array of ones.

    >>> or_ones(None, 3).tolist()
    [1, 1, 1]
    """
    return np.broadcast_to(np.int64(1), rows) if values is None else values


def exact_total(rows: int, *factors: Array | None, what: str) -> int:
    """The sum of a product of counts. Past 2⁵³ floats skip whole numbers, so it is refused."""
    present = [factor for factor in factors if factor is not None]
    if not present or not rows:
        return rows
    # Integers would wrap around, so first try a cheap bound on the total, and then floats.
    total = rows * prod(int(factor.max()) for factor in present)
    if total >= _SAFE_INT64:
        total = int(or_ones(product(*present), rows).sum(dtype=float))
    if total < _SAFE_INT64:
        total = int(or_ones(product(*present, dtype=np.int64), rows).sum())
    if total > LARGEST_COUNT:
        size = f"{total:,}" if total < _SAFE_INT64 else f"about {total:.3g}"
        raise TooLarge(
            f"The table holds {size} {what}. Totals are exact up to 2^53 = {LARGEST_COUNT:,}."
        )
    return total


@dataclass(frozen=True, kw_only=True)
class Records(ABC):
    """What the rows of a table claim, whichever columns held it.

    Args:
        frequency: The copies of each row.
        sampling: Each row's survey weight.
        unknown: Marks the rows in which a value was missing. They all have a survey weight of 0,
            and the value is held as 0, so it drops out of every sum.

    Attributes:
        noun: What the records are, for messages.
        predicted: The name of a mean and, if it has one, the name of the mean times the weight.
        pooling_changes: The fits that the sufficient statistics do not determine, in words.

    >>> records = wk.Binomial("killed", trials="n").decode(wk.datasets.beetles())
    >>> isinstance(records, wk.records.Records), len(records), int(records.units.sum())
    (True, 8, 481)
    """

    noun: ClassVar[str]
    predicted: ClassVar[tuple[str, ...]] = ("mean",)
    pooling_changes: ClassVar[tuple[str, ...]] = ()

    frequency: Array | None = None
    sampling: Array | None = None
    unknown: Array | None = None

    @property
    @abstractmethod
    def amount(self) -> Array:
        """The response as recorded: successes, a count or a value."""

    @property
    @abstractmethod
    def weight(self) -> Array | None:
        """What divides the variance of one record: its trials, exposure or precision."""

    @property
    def size(self) -> Array | None:
        """How many rows one copy would be if it were written out in full."""
        return None

    @property
    def copies(self) -> Array | None:
        """How many records each row stands for."""
        return self.frequency

    @property
    def multiplier(self) -> Array | None:
        """How many times a row's record counts in a fit: its copies times its sampling weight."""
        return product(self.copies, self.sampling)

    @property
    def units(self) -> Array | None:
        """How many trials, units of exposure or values a row stands for in an average."""
        return product(self.multiplier, self.weight)

    @property
    def scatter(self) -> Array | None:
        """The sum of squares of a row's records about their own mean."""
        return None

    @property
    def outcome_counts(self) -> Array | None:
        """For trials, how many had each outcome, as rows by outcomes. Failures come first."""
        return None

    def count_of(self, place: int) -> Array:
        """For trials, each row's count of the outcome at this position."""
        counts = self.outcome_counts
        assert counts is not None
        return counts[:, place]

    @property
    def known_dispersion(self) -> bool:
        """Whether the kind of record fixes the dispersion, so that a fit does not estimate it."""
        return True

    def total(self) -> tuple[float, Array]:
        """An origin, and weight × (mean − origin) for each record. These add up over rows."""
        return 0.0, self.amount

    def on_mean_scale(self) -> Array:
        """The response as a proportion, a rate or a value."""
        return self.amount if self.weight is None else self.amount / self.weight.astype(float)

    @abstractmethod
    def pooled(self, groups: Grouping) -> Self:
        """One row for each group, with the same likelihood up to a constant."""

    @abstractmethod
    def sufficient(self, groups: Grouping) -> Sufficient:
        """All that the likelihood takes from each group's rows."""

    @abstractmethod
    def log_constant(self) -> float:
        """The part of the log-likelihood that no parameter touches; NaN if none splits off.

        Import SciPy inside it, because checking a table should not wait for SciPy.
        """

    def agreement(
        self, other: Self, groups: Sequence[Grouping], found: Sequence[Sufficient]
    ) -> Agreement:
        """What else two tables must share, given each one's groups and sufficient statistics."""
        return Agreement([each.in_total for each in found])

    def identifying_columns(self, other: Self) -> list[list[Array]]:
        """For these records and the other's, columns that are equal where two records are."""
        return [
            [or_ones(side.weight, len(side)), *side.amount.reshape(len(side), -1).T]
            for side in (self, other)
        ]

    def over_records(self, values: Any) -> float:
        """The sum of something that each copy of a row has."""
        return float(np.sum(or_ones(self.copies, len(self)) * values))

    def as_kind(self, kind: type["Records"]) -> "Records":
        """The same claim as another kind of record, if that kind can make it."""
        return self if type(self) is kind else kind.made_from(self)

    @classmethod
    def made_from(cls, records: "Records") -> Self:
        """These records from those of another kind. By default that is refused."""
        raise refuse(
            f"convert {records.noun} to {cls.noun}",
            "they have different likelihoods, so what the data claim would be lost and another "
            "claim invented",
            f"stay with a layout for {records.noun}. If the data were declared wrongly, validate "
            "the frame again with the right layout",
        )

    def __len__(self) -> int:
        return len(self.amount)

    def arrays(self) -> dict[str, Array]:
        """The fields that hold a value for each row, by name."""
        found = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: values for name, values in found.items() if isinstance(values, np.ndarray)}

    def row_weights(self) -> dict[str, Any]:
        """The fields that every kind has, to pass on to another kind."""
        return {field.name: getattr(self, field.name) for field in fields(Records)}

    def take(self, rows: Array | slice) -> Self:
        """The records at these positions, or under this mask."""
        return replace(self, **{name: values[rows] for name, values in self.arrays().items()})

    def informative(self) -> Array:
        """Marks the rows that hold information: those in which no weight is 0."""
        marks = np.ones(len(self), bool)
        for factor in (self.frequency, self.sampling, self.weight):
            if factor is not None:
                marks &= factor > 0
        return marks

    def counted(self, groups: Grouping, counts: Array | None, what: str) -> Array:
        """Each group's exact total of these counts, copies included."""
        sums = groups.sum(product(self.frequency, counts))
        # Floats add whole numbers exactly below 2⁵³, so only a larger total needs a second look.
        if len(self) and sums.sum() >= LARGEST_COUNT:
            exact_total(len(self), self.frequency, counts, what=what)
        return sums.astype(np.int64)

    def added(self, groups: Grouping, values: Array | None, what: str) -> Array:
        """Each group's total, copies included: exact for integers, and rounded for floats."""
        if values is not None and values.dtype.kind == "f":
            with np.errstate(over="ignore"):
                return finite(groups.sum(product(self.frequency, values)))
        return self.counted(groups, values, "records" if values is None else what)


def finite(sums: Array) -> Array:
    """The sums, unless one has overflowed."""
    if not np.isfinite(sums).all():
        raise TooLarge("A sum overflows the largest float, 1.8e308.\nHint: use a larger unit.")
    return sums


def refuse(what: str, why: str, instead: str) -> InexactConversion:
    """Make the error for a conversion that would invent or lose information.

    Args:
        what: What cannot be done. It follows the word "Cannot".
        why: What would be invented or lost.
        instead: The hint.

    Returns:
        The error, for the caller to raise.

    >>> print(refuse("round 2.5", "the half would be lost", "keep the floats"))
    Cannot round 2.5: the half would be lost.
    Hint: keep the floats.
    """
    return InexactConversion(f"Cannot {what}: {why}.\nHint: {instead}.")
