"""Sufficient statistics: all that a likelihood takes from the rows."""

from collections.abc import Sequence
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


@dataclass(frozen=True)
class Agreement:
    """What two tables must share to be equivalent, once each pattern's statistics agree.

    Attributes:
        in_total: Each table's statistics whose totals must agree, if there are any.
        shift: The first log-likelihood minus the second, apart from their constants.
        scope: The models for which the verdict holds, if it does not hold for all.
        obstacle: Why the tables are not equivalent, whatever their totals are.
        if_weights_differ: The obstacle if the tables do not have the same weights, in any order.
    """

    in_total: Sequence[dict[str, Statistic]] = ()
    shift: float = 0.0
    scope: str = ""
    obstacle: str = ""
    if_weights_differ: str = ""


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
