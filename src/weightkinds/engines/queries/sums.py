"""`aggregate` as one GROUP BY, with the pooling code of the records.

`Records.pooled` asks a `Grouping` for sums. It is called twice. The first time, the grouping notes
which sums are asked for. The query computes them. The second time, the grouping gives the answers.

Every sum is taken in 64-bit floats, as in memory. They cannot wrap around, and sums of counts are
exact below 2⁵³.

A sum of squares about the mean is Σw(x − c)² − (Σw(x − c))² / Σw, for any origin c. The first
query uses c = 0. If the subtraction then cancels too many digits, a second query uses each group's
mean as c. That is the corrected two-pass algorithm (Chan, Golub and LeVeque 1983).
"""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.conversion.assembly import assemble
from weightkinds.engines.plan import Plan
from weightkinds.engines.pooling import Pooling
from weightkinds.engines.queries.backends import Query
from weightkinds.engines.queries.symbolic import (
    Symbol,
    Untranslatable,
    as_condition,
    as_float,
    is_true,
)
from weightkinds.engines.queries.translation import TranslatedPlan
from weightkinds.layouts import Layout
from weightkinds.records import Records
from weightkinds.rules.numbers import LARGEST_COUNT
from weightkinds.validation import Dataset
from weightkinds.validation.dataset import trusted, unpack

# Sums about 0 are kept if the subtraction loses at most 4 of their 16 digits.
_MAX_CANCELLATION = 1e4


class _Cancellation(Exception):
    """A group's values lie so far from 0 that their spread was lost."""


class _Inexact(Exception):
    """A sum is too large. Pooling on this machine gets it exactly, or refuses it."""


def aggregate_in_query(
    translated: TranslatedPlan, plan: Plan, pooling: Pooling, keys: list[str]
) -> tuple[Dataset[Layout], int] | None:
    """Validate and pool in one query.

    Returns:
        The pooled rows, and the number of rows that lacked a value. None if a row needs a closer
        look, if no record is left, or if a sum is too large.

    Raises:
        Untranslatable: The layout's pooling needs arrays.
    """
    layout = plan.result_layout
    translated.columns.trace.for_sums = True
    asked = _AskedSums()
    try:
        symbols: dict[str, Any] = {name: each.values for name, each in translated.numbers.items()}
        records = layout.records_from(symbols)
        copies = asked.term(records.frequency)
        records.pooled(asked)
    except Exception as error:
        # A plugin's records can do anything with an array.
        raise Untranslatable from error

    for centred in (False, True):
        query = _grouped(translated, translated.columns.aliases(keys), asked, centred)
        limit = pooling.max_rows
        sums = translated.columns.backend.fetch(query if limit is None else query.head(limit + 1))
        groups = sums[translated.columns.aliases(keys)].set_axis(keys, axis="columns")
        pooling.require_room(trusted(groups, layout))
        if sums["doubtful"].any():
            return None
        is_present, n_dropped = np.ones(len(sums), bool), 0
        if "lacking" in sums:
            is_present = ~sums["lacking"].to_numpy(bool)
            n_dropped = int(sums["n"][~is_present].sum())
        if copies in sums:
            is_present &= _floats(sums, copies) > 0
        if not is_present.any():
            return None
        try:
            pooled = records.pooled(_AnsweredSums(asked, sums[is_present], centred))
        except _Cancellation:
            continue
        except _Inexact:
            return None
        data = _dataset(translated, layout, groups[is_present], pooled)
        return (data, n_dropped) if unpack(data)[1].informative().any() else None
    return None


class _AskedSums:
    """A `Grouping` that notes what it is asked for, and answers with one group of ones."""

    first = np.zeros(1, np.intp)

    def __init__(self) -> None:
        self.terms: list[Symbol] = []
        self.sums: list[str] = []
        self.moment_terms: list[tuple[Symbol, Symbol | None]] = []

    def term(self, values: Any) -> str:
        """The name of the column that will hold the sum of these values."""
        if values is None:
            return "n"
        if not isinstance(values, Symbol):
            raise Untranslatable
        known = [at for at, each in enumerate(self.terms) if each is values]
        if not known:
            self.terms.append(values)
        return f"sum{known[0] if known else len(self.terms) - 1}"

    def sum(self, values: Any) -> Array:
        self.sums.append(self.term(values))
        return np.ones(1)

    def moments(self, values: Any, weight: Any) -> tuple[Array, Array, Array]:
        self.sums.append(self.term(weight))
        self.moment_terms.append((values, weight))
        return np.ones(1), np.ones(1), np.ones(1)


class _AnsweredSums:
    """A `Grouping` that gives the query's results, in the order in which they were asked for."""

    def __init__(self, asked: _AskedSums, results: pd.DataFrame, centred: bool) -> None:
        self.first = np.arange(len(results))
        self._names = iter(asked.sums)
        self._moment_numbers = iter(range(len(asked.moment_terms)))
        self._results, self._centred = results, centred

    def sum(self, values: Any) -> Array:
        sums = _floats(self._results, next(self._names))
        with np.errstate(over="ignore"):
            if not np.abs(sums).sum() < LARGEST_COUNT:
                raise _Inexact
        return sums

    def moments(self, values: Any, weight: Any) -> tuple[Array, Array, Array]:
        total, number = self.sum(weight), next(self._moment_numbers)
        first, second, least, greatest = (
            _floats(self._results, f"{name}{number}")
            for name in ("first", "second", "least", "greatest")
        )
        if not np.isfinite(second).all():
            raise _Inexact if self._centred else _Cancellation
        origin = _floats(self._results, f"origin{number}") if self._centred else 0
        squares = np.maximum(second - first * (first / total), 0)
        is_constant = least == greatest
        if not self._centred and (second > _MAX_CANCELLATION * squares)[~is_constant].any():
            raise _Cancellation
        mean = np.where(is_constant, least, origin + first / total)
        return total, mean, np.where(is_constant, 0.0, squares)


def _grouped(
    translated: TranslatedPlan, keys: Sequence[str], asked: _AskedSums, centred: bool
) -> Query:
    query = translated.columns.trace.query
    needed = translated.kept | translated.doubtful | translated.lacking
    if isinstance(needed, Symbol):
        query = query.filter(needed.expression)
    if isinstance(translated.lacking, Symbol):  # Those rows form groups of their own.
        query, keys = query.with_columns(lacking=is_true(translated.lacking)), [*keys, "lacking"]

    terms = {f"sum{at}": as_float(term) for at, term in enumerate(asked.terms)}
    totals = [nw.col(name).sum() for name in terms]
    for number, (symbol, weights) in enumerate(asked.moment_terms):
        values = offsets = as_float(symbol)
        weight = None if weights is None else as_float(weights)
        if centred:
            origin = f"origin{number}"
            query = _with_group_mean(query, keys, values, weight, origin)
            offsets = values - nw.col(origin)
            terms[origin] = nw.col(origin)
            totals.append(nw.col(origin).max())
        first = offsets if weight is None else weight * offsets
        terms |= {f"first{number}": first, f"second{number}": first * offsets}
        terms[f"value{number}"] = values
        totals += [nw.col(f"first{number}").sum(), nw.col(f"second{number}").sum()]
        totals.append(nw.col(f"value{number}").min().alias(f"least{number}"))
        totals.append(nw.col(f"value{number}").max().alias(f"greatest{number}"))

    terms["doubtful"] = as_condition(translated.doubtful)
    totals.append(nw.col("doubtful").any())
    if "n" in asked.sums or "lacking" in keys:
        totals.append(nw.len().alias("n"))
    query = query.with_columns(**terms)
    return query.group_by(*keys).agg(totals) if keys else query.select(totals)


def _with_group_mean(
    query: Query, keys: Sequence[str], values: nw.Expr, weight: nw.Expr | None, name: str
) -> Query:
    """Add each group's weighted mean. A window reads the source once, where a join would twice."""
    weight = as_float(1) if weight is None else weight
    query = query.with_columns(weighted=weight * values, weight=weight)
    sums = [nw.col("weighted").sum(), nw.col("weight").sum()]
    query = query.with_columns(each.over(*keys) if keys else each for each in sums)
    divisor = nw.when(nw.col("weight") > 0).then(nw.col("weight"))
    return query.with_columns((nw.col("weighted") / divisor).alias(name))


def _floats(results: pd.DataFrame, name: str) -> Array:
    return results[name].to_numpy(float, na_value=np.nan, copy=True)


def _dataset(
    translated: TranslatedPlan, layout: Layout, groups: pd.DataFrame, pooled: Records
) -> Dataset[Layout]:
    keys = groups.columns.tolist()
    target = layout.aggregated(keys)
    columns = {name: groups[name].array for name in keys} | target.encode(pooled)
    order = [name for name in translated.columns.backend.names if name in (*keys, *layout.columns)]
    return trusted(assemble(columns, order), target)
