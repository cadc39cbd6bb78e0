"""A formula's factors, as they were learnt and on actual rows: numbers, or the codes of levels."""

from dataclasses import dataclass
from functools import partial
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from weightkinds.blocks import Array, extremes
from weightkinds.caching import cached_property
from weightkinds.design.matrix import Part
from weightkinds.display import quote
from weightkinds.errors import Unsupported
from weightkinds.formula.contrasts import (
    WITH_A_REFERENCE,
    Coding,
    custom,
    indicators,
    treatment,
)
from weightkinds.formula.expressions import Expression
from weightkinds.formula.levels import Distinct, Seen
from weightkinds.formula.nodes import Categories, Column, Jump, Learner, Node
from weightkinds.formula.values import Scope, Undefined, as_numbers, finite, holds_labels


@dataclass(frozen=True)
class Factor:
    """An expression with its levels, or with None if it is numeric."""

    expression: Expression
    levels: tuple[Any, ...] | None = None

    @classmethod
    def learn(cls, expression: Expression, seen: Seen) -> "Factor":
        asked = expression.root.levels if isinstance(expression.root, Categories) else None
        with expression.explained():
            return cls(expression, seen.levels(asked))

    @property
    def width(self) -> int:
        return len(self.names(False) if self.levels is None else self.levels)

    @property
    def column(self) -> str | None:
        """The column whose own values are the levels, if there is one."""
        source = _source(self.expression)
        return source.name if self.levels and isinstance(source, Column) else None

    @property
    def indicates(self) -> bool:
        """Whether each of its columns marks one level."""
        return self.levels is not None and self._coder.func in WITH_A_REFERENCE

    @property
    def reference_first(self) -> list[Any]:
        levels = list(self.levels or ())
        if self.indicates:  # No contrast marks the reference.
            levels.insert(0, levels.pop(self.coding(True)[1].sum(axis=1).argmin()))
        return levels

    def names(self, reduced: bool) -> list[str]:
        text, root = self.expression.text, self.expression.root
        suffixes = root.untaught.suffixes if isinstance(root, Learner) else None
        suffixes = suffixes if self.levels is None else self.coding(reduced)[0]
        return [text] if suffixes is None else [f"{text}[{suffix}]" for suffix in suffixes]

    def coding(self, reduced: bool) -> Coding:
        if reduced not in self._codings:
            levels = self.levels or ()
            coder = self._coder if reduced or self._coder.func is custom else indicators
            with self.expression.explained():
                if reduced and len(levels) == 1:
                    # No contrast is left. A column of zeros is aliased, and so gets reported.
                    names, matrix = [str(levels[0])], np.zeros((1, 1))
                else:
                    names, matrix = coder(levels=levels)
            self._codings[reduced] = names, sparse.csr_array(matrix, dtype=float)
        return self._codings[reduced]

    @cached_property
    def _codings(self) -> dict[bool, Coding]:
        return {}

    @property
    def _coder(self) -> partial[Coding]:
        root = self.expression.root
        return root.coder if isinstance(root, Categories) else partial(treatment)

    def on(self, scope: Scope) -> list[Part] | Array:
        """The columns of these rows, or the codes of their levels."""
        with self.expression.explained(len(scope.frame)):
            if self.levels is not None:
                return distinct(self.expression, scope).codes(self.levels)
            return _numeric(self.expression.root.value(scope), len(scope.frame))

    def slope(self, scope: Scope, column: str) -> list[Part]:
        with self.expression.explained(len(scope.frame)):
            try:
                if self.levels is not None:
                    raise Jump
                slope = self.expression.root.slope(scope, column)
            except Jump:
                raise Unsupported(
                    f"{quote(column)} has no slope, since {quote(self.expression.text)} moves in "
                    "steps.\nHint: compare the predictions at chosen values of it."
                ) from None
            return _numeric(slope, len(scope.frame), f"must have a finite slope in {quote(column)}")


def has_levels(expression: Expression, scope: Scope) -> bool:
    root = expression.root
    if isinstance(root, Column):
        return holds_labels(scope[root.name])
    return expression.always_has_levels


def numbers_of(frame: pd.DataFrame, column: str) -> Array:
    """A column, such as an offset, as finite floats. Rows that have none are `BadRows`."""
    with Expression(column, bare=True).explained(len(frame)):
        return finite(as_numbers(frame[column]))


def distinct(expression: Expression, scope: Scope) -> Distinct:
    value = _source(expression).value(scope)
    if isinstance(value, dict | str):
        raise TypeError("only a single column can be a factor")
    if not isinstance(value, pd.Series):
        value = pd.Series(np.broadcast_to(finite(value), len(scope.frame)), copy=False)
    return Distinct(value)


def _source(expression: Expression) -> Node:
    root = expression.root
    return root.operands[0] if isinstance(root, Categories) else root


def _numeric(value: Any, rows: int, demand: str = "must be a finite number") -> list[Part]:
    values = value.values() if isinstance(value, dict) else [value]
    columns = [np.broadcast_to(as_numbers(each), rows) for each in values]
    reaches = [max(map(abs, extremes(each).tolist())) if rows else 0.0 for each in columns]
    if not all(map(isfinite, reaches)):
        raise Undefined(np.asarray(~np.isfinite(columns).all(axis=0)), demand=demand)
    return [Part(column, reach=reach) for column, reach in zip(columns, reaches, strict=True)]
