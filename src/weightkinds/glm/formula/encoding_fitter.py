"""Learn an encoding from the rows: each factor's levels, and each transform's state.

`encode` learns from rows in memory, and an `EncodingFitter` from rows that come in batches. In
both, `counts` says how many rows each row stands for, and is above 0.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.display import quote
from weightkinds.errors import InvalidModel, Unsupported
from weightkinds.expressions.expression import Expression
from weightkinds.expressions.nodes import Node, TransformCall
from weightkinds.expressions.transform import Transform
from weightkinds.expressions.values import Scope, is_categorical, is_ordered, kind_of_values
from weightkinds.glm.design.matrix import DesignMatrix
from weightkinds.glm.formula.column_types import ColumnType
from weightkinds.glm.formula.encoding import Encoding, Kind
from weightkinds.glm.formula.factors import (
    Factor,
    distinct_values,
    has_levels,
)
from weightkinds.glm.formula.parsing import Formula, pieces


def encode(formula: Formula, frame: pd.DataFrame, counts: Array) -> tuple[Encoding, DesignMatrix]:
    """Learn from rows in memory, and give their design."""
    _require_rows(len(frame))
    scope = Scope(frame, counts)
    factors: list[Factor] = []
    values: dict[int, Any] = {}
    for index, expression in enumerate(formula.factors):
        if has_levels(expression, scope):
            with expression.explained(len(frame)):
                found = distinct_values(expression, scope)
                factors.append(Factor.learn(expression, found.seen(expression.text)))
                values[index] = found.codes(factors[index].levels or ())
        else:
            factors.append(Factor(expression))
            values[index] = factors[index].on(scope)
    encoding = _finish(
        formula, factors, scope.learnt, _kinds(formula, scope), _types(formula, scope)
    )
    return encoding, encoding.design_from(scope, values)


@dataclass(frozen=True)
class BatchSummary:
    """What some rows show: about each transform by its key, and each factor by its place."""

    rows: int = 0
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    about: Mapping[str | int, Any] = field(default_factory=dict)
    types: Mapping[str, ColumnType] = field(default_factory=dict)


def merge_summaries(summaries: Sequence[BatchSummary]) -> BatchSummary:
    """The summary of all these batches' rows."""
    batches = [each for each in summaries if each.rows]
    if not batches:
        return BatchSummary()
    first, about = batches[0], dict(batches[0].about)
    for later in batches[1:]:
        if changed := [name for name, kind in first.kinds.items() if later.kinds[name] != kind]:
            raise InvalidModel(
                f"{quote(changed[0])} has one type in some batches, and another in others.\n"
                "Hint: give the column one type throughout."
            )
        with np.errstate(all="ignore"):
            about = {key: part.merge(later.about[key]) for key, part in about.items()}
    types = {
        name: ColumnType.common([each.types[name] for each in batches]) for name in first.types
    }
    return BatchSummary(sum(each.rows for each in batches), first.kinds, about, types)


@dataclass(frozen=True)
class EncodingFitter:
    """Learns an encoding from batches, in passes. Every batch is observed once in each pass.

    >>> from weightkinds.glm.formula.parsing import parse
    >>> batches = [pd.DataFrame({"g": ["b"]}), pd.DataFrame({"g": ["c", "a"]})]
    >>> fitter = EncodingFitter(parse("g", ()))
    >>> while not fitter.done:
    ...     summaries = [fitter.observe(rows, np.ones(len(rows))) for rows in batches]
    ...     fitter = fitter.after(merge_summaries(summaries))
    >>> fitter.encoding.names
    ['Intercept', 'g[T.b]', 'g[T.c]']
    """

    formula: Formula
    learnt: Mapping[str, Transform] = field(default_factory=dict)
    factors: Mapping[int, Factor] = field(default_factory=dict)
    kinds: Mapping[str, Kind] | None = None
    types: Mapping[str, ColumnType] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for expression in self.formula.factors:
            for call in expression.transform_calls:
                if advice := call.unfitted.advice_for_batches:
                    raise Unsupported(
                        f"The term {quote(expression.text)} has knots at quantiles, which cannot "
                        f"be found exactly from batches of rows.\nHint: {advice}."
                    )

    @property
    def done(self) -> bool:
        return self.kinds is not None and len(self.factors) == len(self.formula.factors)

    @cached_property
    def encoding(self) -> Encoding:
        assert self.done
        factors = [self.factors[index] for index in range(len(self.factors))]
        return _finish(self.formula, factors, self.learnt, self.kinds or {}, self.types)

    def observe(self, frame: pd.DataFrame, counts: Array) -> BatchSummary:
        if not len(frame):
            return BatchSummary()
        scope = Scope(frame, learnt=dict(self.learnt))
        about: dict[str | int, Any] = {}
        for index, expression in self._unfinished():
            with expression.explained(len(frame)):
                for call in self._next_calls(expression):
                    if call.key not in about:
                        x = call.argument(scope)
                        about[call.key] = call.transform(scope).observe(x, counts)
                if self._knows(expression.root) and has_levels(expression, scope):
                    about[index] = distinct_values(expression, scope).seen(expression.text)
        return BatchSummary(
            len(frame), _kinds(self.formula, scope), about, _types(self.formula, scope)
        )

    def after(self, summary: BatchSummary) -> "EncodingFitter":
        """The fitter after a pass, given the merged summary of all the batches."""
        _require_rows(summary.rows)
        learnt, factors = dict(self.learnt), dict(self.factors)
        for _, expression in self._unfinished():
            with expression.explained():
                for call in self._next_calls(expression):
                    transform = self.learnt.get(call.key, call.unfitted)
                    learnt[call.key] = transform.after(summary.about[call.key])
        later = replace(self, learnt=learnt)
        for index, expression in self._unfinished():
            if index in summary.about:
                factors[index] = Factor.learn(expression, summary.about[index])
            elif later._knows(expression.root) and not expression.always_has_levels:
                factors[index] = Factor(expression)
        return replace(later, factors=factors, kinds=summary.kinds, types=summary.types)

    def _unfinished(self) -> Iterator[tuple[int, Expression]]:
        return (each for each in enumerate(self.formula.factors) if each[0] not in self.factors)

    def _next_calls(self, expression: Expression) -> list[TransformCall]:
        """The transforms that have more to learn, and whose argument is known."""
        return [
            n
            for n in expression.transform_calls
            if self._knows(n.operands[0]) and not self._knows(n)
        ]

    def _knows(self, node: Node) -> bool:
        transform_calls = (each for each in node.walk() if isinstance(each, TransformCall))
        return all(self.learnt.get(each.key, each.unfitted).is_fitted for each in transform_calls)


def _require_rows(rows: int) -> None:
    if not rows:
        raise InvalidModel("There are no rows to fit.")


def _finish(
    formula: Formula,
    factors: Sequence[Factor],
    learnt: Mapping[str, Transform],
    kinds: Mapping[str, Kind],
    types: Mapping[str, ColumnType],
) -> Encoding:
    products = pieces(formula.terms, tuple(factor.levels is not None for factor in factors))
    return Encoding(formula, tuple(factors), learnt, tuple(map(tuple, products)), kinds, types)


def _types(formula: Formula, scope: Scope) -> dict[str, ColumnType]:
    return {name: ColumnType.of(scope[name], name in formula.compared) for name in formula.columns}


def _kinds(formula: Formula, scope: Scope) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    for name in formula.columns:
        column = scope[name]
        if name in formula.ranked and is_ordered(column):
            kinds[name] = tuple(column.cat.categories.tolist())
        else:
            plain = kind_of_values(column) == "numbers" and not is_categorical(column)
            kinds[name] = "numbers" if plain else "labels"
    return kinds
