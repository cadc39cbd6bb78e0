"""Sufficient statistics: all that a likelihood takes from the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from weightkinds.blocks import Array
from weightkinds.rules.numbers import EPSILON


@dataclass(frozen=True)
class Statistic:
    """One sufficient statistic, for each group of rows.

    Args:
        value: The sum in each group.
        error: A bound on its rounding error.

    >>> wk.records.Statistic([3, 4]).error
    0.0
    """

    value: Any
    error: Any = 0.0


@dataclass(frozen=True)
class Sufficient:
    """The sufficient statistics of some records, by name. `equivalent` compares them.

    Args:
        by_pattern: Those that the likelihood needs for each covariate pattern.
        in_total: Those that it needs only in total, such as a sum of squares.

    >>> list(wk.records.Sufficient({"count": wk.records.Statistic([3, 4])}).by_pattern)
    ['count']
    """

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
    """Rows sorted into groups, as `Records.pooled` and `Records.sufficient` receive them."""

    @property
    def first(self) -> Array:
        """The first row of each group."""

    def sum(self, values: Array | None) -> Array:
        """Each group's sum as a float; with None, its number of rows."""

    def moments(self, values: Array, weight: Array | None) -> tuple[Array, Array, Array]:
        """Each group's total weight, its weighted mean, and the sum of squares about that mean."""


def summed(sums: Array, groups: Grouping) -> Statistic:
    """Each group's sum of terms that are not negative, with its error.

    Integers are exact. A float is rounded once for each term, and twice more in the products.
    """
    if sums.dtype.kind != "f":
        return Statistic(sums)
    return Statistic(sums, EPSILON * (2 + groups.sum(None)) * sums)
