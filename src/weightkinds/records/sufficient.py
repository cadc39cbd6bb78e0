"""Sufficient statistics: all that a likelihood takes from the rows."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from weightkinds.blocks import Array
from weightkinds.rules.numbers import EPSILON


@dataclass(frozen=True)
class Statistic:
    """Sums, and how far rounding can have moved them."""

    value: Any
    error: Any = 0.0


@dataclass(frozen=True)
class Sufficient:
    """Statistics for each pattern, and ones that the likelihood needs only in total."""

    by_pattern: dict[str, Statistic]
    in_total: dict[str, Statistic] = field(default_factory=dict)


class Grouping(Protocol):
    """Rows sorted into groups."""

    @property
    def first(self) -> Array: ...

    def sum(self, values: Array | None) -> Array: ...

    def moments(self, values: Array, weight: Array | None) -> tuple[Array, Array, Array]: ...


def summed(sums: Array, groups: Grouping) -> Statistic:
    """Each group's sum of terms that are not negative. Only floats have been rounded."""
    if sums.dtype.kind != "f":
        return Statistic(sums)
    return Statistic(sums, EPSILON * (2 + groups.sum(None)) * sums)
