"""What two tables must share, beyond each pattern's sufficient statistics, to say the same."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatch

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.conversion.grouping.groups import Groups, group
from weightkinds.records import Values
from weightkinds.records.base import Records, or_ones
from weightkinds.records.sufficient import Statistic, Sufficient


@dataclass(frozen=True)
class Conditions:
    """The terms on which two tables whose patterns agree are equivalent.

    Attributes:
        in_total: Each side's statistics whose totals must agree, if there are any.
        shift: What the first log-likelihood has over the second, apart from their constants.
        scope: The models for which the verdict holds, if not all.
        obstacle: Why they are not equivalent, whatever the totals.
    """

    in_total: Sequence[dict[str, Statistic]] = ()
    shift: float = 0.0
    scope: str = ""
    obstacle: str = ""


@singledispatch
def conditions(
    a: Records, b: Records, groups: Sequence[Groups], found: Sequence[Sufficient]
) -> Conditions:
    return Conditions([each.in_total for each in found])


@conditions.register
def _(a: Values, b: Values, groups: Sequence[Groups], found: Sequence[Sufficient]) -> Conditions:
    totals = [each.in_total for each in found]
    if a.known_dispersion:
        first, second = (each["squares"].value.sum() for each in totals)
        return Conditions(shift=(second - first) / 2)
    positive = [bool(side.mean.min() > 0) for side in (a, b)]
    if a.n is not None or b.n is not None or not any(positive):
        return Conditions(totals, scope="Gaussian models")
    if not all(positive):
        return Conditions(obstacle="a gamma model fits only the side with positive values")
    if not _same_multiset([[_weights(a)], [_weights(b)]], (a, b)):
        return Conditions(obstacle="the precisions differ, and so do gamma likelihoods")
    sides = zip(totals, (a, b), groups, strict=True)
    return Conditions([total | side.beyond_gaussian(within) for total, side, within in sides])


@singledispatch
def same_records(a: Records, b: Records, patterns: Sequence[Array], totals_agree: bool) -> bool:
    """Whether each pattern holds the same records on both sides, in any order.

    `totals_agree` says whether the statistics needed only in total agree in each pattern too.
    """
    return _same_rows((a, b), patterns, [_weights(a), _weights(b)])


@same_records.register
def _(a: Values, b: Values, patterns: Sequence[Array], totals_agree: bool) -> bool:
    weights = [_weights(a), _weights(b)]
    if a.n is not None or b.n is not None:
        return totals_agree and all((each == 1).all() for each in weights)
    if a.known_dispersion:
        # A standard error, squared, is its variance only to the last digit.
        distinct, places = np.unique(np.concatenate(weights), return_inverse=True)
        ranks = np.cumsum(np.diff(distinct, prepend=0) > 1e-15 * distinct)[places]
        weights = np.split(ranks, [len(a)])
    return _same_rows((a, b), patterns, weights)


def _weights(records: Records) -> Array:
    return or_ones(records.weight, len(records))


def _same_rows(
    sides: Sequence[Records], patterns: Sequence[Array], weights: Sequence[Array]
) -> bool:
    columns = [
        [pattern, weight, *side.amount.reshape(len(side), -1).T]
        for side, pattern, weight in zip(sides, patterns, weights, strict=True)
    ]
    return _same_multiset(columns, sides)


def _same_multiset(columns: Sequence[Sequence[Array]], sides: Sequence[Records]) -> bool:
    """Whether each combination of values has as many copies on one side as on the other."""
    copies = [or_ones(side.copies, len(side)) for side in sides]
    if copies[0].sum() != copies[1].sum():
        return False
    stacked = dict(enumerate(map(np.concatenate, zip(*columns, strict=True))))
    groups = group(pd.DataFrame(stacked, copy=False), list(stacked))
    return not groups.sum(np.concatenate([copies[0], -copies[1]])).any()
