"""The columns of a lazy table as symbols, with the values that memory would read from them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias
from unicodedata import normalize

import narwhals as nw
import numpy as np
import pandas as pd

from weightkinds.engines.queries.backends import Backend
from weightkinds.engines.queries.symbolic import (
    BOOLEAN,
    FLOAT,
    INTEGER,
    Symbol,
    Trace,
    Untranslatable,
    any_of,
    as_float,
    first_match,
)
from weightkinds.layouts import Layout
from weightkinds.rules.numbers import EPSILON, LARGEST_COUNT

# A "decimal" is any number that can have more digits than an int64 or a float64 holds.
Kind: TypeAlias = Literal["boolean", "integer", "float", "decimal", "text", "time", "other"]
# A query has a branch for each label. With more than this, fetching the distinct values is simpler.
_MAX_LABELS = 100


@dataclass(frozen=True)
class SymbolicNumbers:
    """`rules.numbers.Numbers` for a query: the values, and the cells that are not numbers."""

    values: Symbol
    foreign: Any = np.False_


class QueryColumns:
    """A lazy table, ready for a query in which the columns `compared` are grouped or compared."""

    def __init__(self, backend: Backend, compared: Collection[Any]) -> None:
        self.backend = backend
        self._positions = {name: at for at, name in enumerate(backend.names)}
        positions = {at for name, at in self._positions.items() if name in compared}
        with backend.running():
            query = backend.numbered(positions)
            self._types = query.collect_schema()
        self.trace = Trace(query, backend.max_subqueries)

    def __contains__(self, name: Any) -> bool:
        return name in self._positions

    def alias(self, name: str) -> str:
        """What the query calls a column."""
        return f"c{self._positions[name]}"

    def aliases(self, names: Sequence[str]) -> list[str]:
        return [self.alias(name) for name in names]

    def column(self, name: str) -> nw.Expr:
        return nw.col(self.alias(name))

    def dtype(self, name: str) -> nw.dtypes.DType:
        return self._types[self.alias(name)]

    def kind(self, name: str) -> Kind:
        dtype = self.dtype(name)
        if dtype == nw.Boolean:
            return "boolean"
        if dtype.is_numeric():
            is_long = dtype.is_decimal() or dtype in (nw.UInt64, nw.Int128, nw.UInt128)
            if is_long or not self.backend.has_strict_types:
                return "decimal"
            return "integer" if dtype.is_integer() else "float"
        if dtype in (nw.String, nw.Categorical, nw.Enum):
            return "text" if self.backend.has_exact_text else "other"
        return "time" if dtype in (nw.Date, nw.Datetime, nw.Time) else "other"

    def can_group(self, names: Sequence[str]) -> bool:
        """Whether the engine merges only equal values. It may take 30 days for a month, say."""
        return all(name in self and self.kind(name) != "other" for name in names)

    def marks(self, expression: nw.Expr) -> Symbol:
        return Symbol(self.trace, expression, BOOLEAN)

    def stray_text(self, name: str) -> Any:
        """Marks the text in a column of numbers, which only SQLite allows."""
        if self.backend.has_strict_types:
            return np.False_
        return self.marks(nw.col(f"is_text{self._positions[name]}"))

    def text(self, name: str) -> nw.Expr:
        column = self.column(name)
        return column if self.dtype(name) == nw.String else column.cast(nw.String)

    def is_missing(self, name: str) -> Any:
        if self.kind(name) in ("float", "decimal"):
            return np.isnan(self.numbers(name)) & ~self.stray_text(name)
        return self.marks(self.column(name).is_null())

    def numbers(self, name: str) -> Symbol:
        """A numeric column, with NULL for NaN and for stray text."""
        column, kind = self.column(name), self.kind(name)
        if kind == "integer":
            return Symbol(self.trace, column.cast(nw.Int64), INTEGER)
        is_short = kind == "float" and self.dtype(name) != nw.Float64
        if is_short and self.dtype(name) != nw.Float32:
            raise Untranslatable
        number = column.cast(nw.Float64)
        if self.backend.has_nan:
            number = nw.when(~number.is_nan()).then(number)
        if not self.backend.has_strict_types:
            number = nw.when(~self.stray_text(name).expression).then(number)
        values = Symbol(self.trace, number, np.dtype(np.float32) if is_short else FLOAT)
        values = values.stored(layer=0)
        return self._not_rounded_into_validity(name, values) if kind == "decimal" else values

    def read(self, layout: Layout, name: str) -> SymbolicNumbers:
        """What `layout.read` gives for this column."""
        layouts = [layout, *layout.response_layouts().values()]
        if not all(type(each).read.__module__.startswith("weightkinds.") for each in layouts):
            raise Untranslatable  # A plugin reads its columns in its own way.
        kind, labels = self.kind(name), layout.labels_in(name)
        if layout.role(name).domain == "label":
            present = nw.when((~self.is_missing(name)).expression).then(0)
            return SymbolicNumbers(Symbol(self.trace, present, INTEGER))
        if kind == "boolean":
            return self._looked_up(layout, name, [False, True])
        if kind == "text":
            texts = [label for label in labels or () if isinstance(label, str)]
            composed = [normalize("NFC", text) for text in texts]
            return self._looked_up(layout, name, list(dict.fromkeys([*texts, *composed])))
        if kind in ("time", "other"):
            raise Untranslatable
        if labels is None:
            return SymbolicNumbers(self.numbers(name), self.stray_text(name))
        numbers = [label for label in labels if not isinstance(label, str)]
        has_text = len(numbers) < len(labels) and not self.backend.has_strict_types
        if has_text or any(abs(label) >= LARGEST_COUNT for label in numbers):
            raise Untranslatable
        return self._looked_up(layout, name, numbers)

    def _looked_up(self, layout: Layout, name: str, candidates: list[Any]) -> SymbolicNumbers:
        """Read a column in which only these values can be valid. The layout says what they mean."""
        if len(candidates) > _MAX_LABELS:
            raise Untranslatable
        kind = self.kind(name)
        cells = self.numbers(name) if kind in ("integer", "float", "decimal") else None
        column = self.text(name) if kind == "text" else self.column(name)
        codes = layout.read(pd.Series(candidates, name=name)).values
        choices = []
        for candidate, code in zip(candidates, codes, strict=True):
            if np.isnan(code):
                continue
            equal: Any = self.marks(column == candidate) if cells is None else cells == candidate
            choices.append((equal, int(code)))
        values = first_match(choices, nw.Int64)
        foreign = ~self.is_missing(name) & ~any_of(equal for equal, _ in choices)
        return SymbolicNumbers(Symbol(self.trace, values, INTEGER), foreign)

    def _not_rounded_into_validity(self, name: str, values: Symbol) -> Symbol:
        """As in memory, move a decimal off the whole number that a float has rounded it to."""
        column, number = self.column(name), values.expression
        rounded: Any = self.marks((number == as_float(LARGEST_COUNT)) & (column > LARGEST_COUNT))
        if (dtype := self.dtype(name)).is_decimal() and self.backend.has_strict_types:
            whole_part = column.abs().floor()
            if self.backend.rounds_mixed_decimals:
                whole_part = whole_part.cast(dtype)
            is_fractional = self.marks(column.abs() != whole_part)
            rounded = rounded | ((np.floor(values) == values) & is_fractional)
        moved = nw.when(rounded.expression).then(number + number.abs() * as_float(EPSILON))
        return Symbol(self.trace, moved.otherwise(number), FLOAT).stored(layer=1)
