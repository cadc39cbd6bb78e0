"""A formula's factors, their values on some rows, and the design matrix that they give.

The design is kept as X = Z K. Z has the numeric columns and an indicator for each level, held as
codes. K is the contrast coding, which turns those indicators into the model's columns.
"""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from math import isfinite, prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from weightkinds.blocks import Array, extremes
from weightkinds.caching import cached_property
from weightkinds.display import quote
from weightkinds.errors import Unsupported
from weightkinds.expressions.contrasts import (
    WITH_A_REFERENCE,
    Coding,
    custom,
    indicators,
    treatment,
)
from weightkinds.expressions.expression import Expression
from weightkinds.expressions.nodes import Categories, Column, Node, NotDifferentiable, TransformCall
from weightkinds.expressions.values import Scope, UndefinedRows, as_numbers, finite, holds_labels
from weightkinds.glm.design.matrix import DesignMatrix, DesignPart
from weightkinds.glm.formula.levels import DistinctValues, ObservedLevels, code_type
from weightkinds.glm.formula.parsing import Product

_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?")
_LEADING_ZERO = re.compile(r"[-+]?0\d")
_CHEAPER_AS_NUMBERS = 3  # Up to this many columns, a factor is faster written out than as codes.
_SMALL_CODING = 1 << 12  # Up to this many entries, K is faster to build as a dense matrix.


@dataclass(frozen=True)
class Factor:
    """An expression with its levels, or with None if it is numeric."""

    expression: Expression
    levels: tuple[Any, ...] | None = None

    @classmethod
    def learn(cls, expression: Expression, seen: ObservedLevels) -> "Factor":
        asked = expression.root.levels if isinstance(expression.root, Categories) else None
        if expression.bare and not seen.orders:
            _warn_of_padded_numbers(expression.text, seen.values)
        with expression.explained():
            return cls(expression, seen.levels(asked))

    @property
    def width(self) -> int:
        """The number of its levels, or of its numeric columns."""
        return len(self.names(False) if self.levels is None else self.levels)

    @property
    def column(self) -> str | None:
        """The column whose own values are the levels, if there is one."""
        source = _source(self.expression)
        return source.name if self.levels and isinstance(source, Column) else None

    @property
    def is_dummy_coded(self) -> bool:
        """Whether each of its columns marks one level."""
        return self.levels is not None and self._coder.func in WITH_A_REFERENCE

    @property
    def reference_first(self) -> list[Any]:
        levels = list(self.levels or ())
        if self.is_dummy_coded:
            matrix = self.coding(reduced=True)[1]
            reference = matrix.sum(axis=1).argmin()  # Its row has only zeros.
            levels.insert(0, levels.pop(reference))
        return levels

    def names(self, reduced: bool) -> list[str]:
        """The names of its columns. A `reduced` factor is coded by contrasts."""
        text, root = self.expression.text, self.expression.root
        suffixes = None
        if self.levels is not None:
            suffixes = self.coding(reduced)[0]
        elif isinstance(root, TransformCall):
            suffixes = root.unfitted.suffixes
        return [text] if suffixes is None else [f"{text}[{suffix}]" for suffix in suffixes]

    def coding(self, reduced: bool) -> Coding:
        """The suffix of each column, and the matrix with each column's value at each level."""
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

    def on(self, scope: Scope) -> list[DesignPart] | Array:
        """Its numeric columns for these rows, or the codes of their levels."""
        with self.expression.explained(len(scope.frame)):
            if self.levels is not None:
                return distinct_values(self.expression, scope).codes(self.levels)
            return _numeric(self.expression.root.floats(scope), len(scope.frame))

    def slope(self, scope: Scope, column: str) -> list[DesignPart]:
        with self.expression.explained(len(scope.frame)):
            try:
                if self.levels is not None:
                    raise NotDifferentiable
                slope = self.expression.root.slope(scope, column)
            except NotDifferentiable:
                raise Unsupported(
                    f"{quote(column)} has no slope, since {quote(self.expression.text)} moves in "
                    "steps.\nHint: compare the predictions at chosen values of it."
                ) from None
            return _numeric(slope, len(scope.frame), f"must have a finite slope in {quote(column)}")


def _warn_of_padded_numbers(column: str, labels: Sequence[Any]) -> None:
    """Readers keep 007 as text. It may be a code, or a quantity from a file of fixed widths."""
    if not all(isinstance(label, str) and _NUMBER.fullmatch(label) for label in labels):
        return
    padded = next((label for label in labels if _LEADING_ZERO.match(label)), None)
    if padded is not None:
        name = quote(column)
        warnings.warn(
            f"The column {name} holds numbers as text, such as {quote(padded)}, so each value is "
            "a level of a factor.\nHint: if they are codes, put the column in C(). If they are "
            f"quantities, read the file with numbers=[{name}] (--numbers {name}).",
            stacklevel=2,
        )


def has_levels(expression: Expression, scope: Scope) -> bool:
    root = expression.root
    if isinstance(root, Column):
        return holds_labels(scope[root.name])
    return expression.always_has_levels


def numbers_of(frame: pd.DataFrame, column: str) -> Array:
    """A column, such as an offset, as finite floats. Rows that have none are `BadRows`."""
    with Expression(column, bare=True).explained(len(frame)):
        return finite(as_numbers(frame[column]))


def distinct_values(expression: Expression, scope: Scope) -> DistinctValues:
    value = _source(expression).value(scope)
    if isinstance(value, dict | str):
        raise TypeError("only a single column can be a factor")
    if not isinstance(value, pd.Series):
        value = pd.Series(np.broadcast_to(finite(value), len(scope.frame)), copy=False)
    return DistinctValues(value)


def _source(expression: Expression) -> Node:
    root = expression.root
    return root.operands[0] if isinstance(root, Categories) else root


def _numeric(value: Any, rows: int, demand: str = "must be a finite number") -> list[DesignPart]:
    values = value.values() if isinstance(value, dict) else [value]
    columns = [np.broadcast_to(as_numbers(each), rows) for each in values]
    largest = [max(map(abs, extremes(each).tolist())) if rows else 0.0 for each in columns]
    if not all(map(isfinite, largest)):
        raise UndefinedRows(np.asarray(~np.isfinite(columns).all(axis=0)), demand=demand)
    return [
        DesignPart(column, max_abs=max_abs)
        for column, max_abs in zip(columns, largest, strict=True)
    ]


class ProductColumns(NamedTuple):
    """A product of factors in a term. `places` has its columns, with an axis for each factor."""

    term: int
    piece: Product
    places: Array


class DesignBuilder:
    """Collects the parts of Z, and for each its block of K. Columns that are not added are 0."""

    def __init__(self, factors: Sequence[Factor], values: Mapping[int, Any]) -> None:
        self._factors, self._values = factors, values
        self._dense: list[tuple[DesignPart, int]] = []
        self._coded: list[tuple[DesignPart, Any, Array]] = []
        self._cells: dict[tuple[int, ...], Array] = {}

    def add(
        self, span: ProductColumns, slopes: Mapping[int, list[DesignPart]] | None = None
    ) -> None:
        """Add a product of factors or, given the `slopes` of some of them, its derivative."""
        codings = {}
        axes: list[Any] = []
        for (index, reduced), width in zip(span.piece, span.places.shape, strict=True):
            if self._factors[index].levels:
                codings[index] = self._factors[index].coding(reduced)[1]
            axes.append([slice(None)] if index in codings else range(width))
        # There is a part for each choice of one column from every numeric factor.
        for where in product(*axes):
            chosen = {i: k for (i, _), k in zip(span.piece, where, strict=True) if i not in codings}
            parts = {index: self._values[index][k] for index, k in chosen.items()}
            products = [parts]
            if slopes is not None:
                products = [parts | {i: slopes[i][k]} for i, k in chosen.items() if i in slopes]
            self._place(_sum_of_products(products), codings, span.places[where].ravel("F"))

    def _place(self, part: DesignPart, codings: dict[int, Any], places: Array) -> None:
        """Add a numeric part times the interaction of some factors, at these columns of X."""
        if not codings:
            self._dense.append((part, int(places[0])))
            return
        coding = reduce(lambda a, b: sparse.kron(b, a, format="csr"), codings.values())
        codes = self._cell_codes(tuple(codings))
        if len(places) > _CHEAPER_AS_NUMBERS:
            coded = DesignPart(part.values, codes, size=coding.shape[0], max_abs=part.max_abs)
            self._coded.append((coded, coding.tocoo(), places))
            return
        for table, place in zip(coding.toarray().T, places.tolist(), strict=True):
            max_abs = part.max_abs * float(np.abs(table).max())
            self._dense.append(
                (DesignPart(part.values, codes, table.copy(), max_abs=max_abs), place)
            )

    def _cell_codes(self, indices: tuple[int, ...]) -> Array:
        """Each row's cell in the table of these factors."""
        if indices not in self._cells:
            cells = self._values[indices[0]]
            if len(indices) > 1:
                widths = [self._factors[index].width for index in indices]
                rest = self._cell_codes(indices[1:]).astype(code_type(prod(widths)), copy=False)
                cells = cells + widths[0] * rest
            self._cells[indices] = cells
        return self._cells[indices]

    def design(self, rows: int, width: int) -> DesignMatrix:
        start = len(self._dense)
        dense_places = np.array([place for _, place in self._dense], int)
        # The entries of K: their values, their rows (columns of Z) and their columns (those of X).
        entries = [(np.ones(start), np.arange(start), dense_places)]
        for part, coding, places in self._coded:
            entries.append((coding.data, start + coding.row, places[coding.col]))
            start += part.size
        values, cells, columns = (np.concatenate(each) for each in zip(*entries, strict=True))
        parts = [part for part, _ in self._dense] + [part for part, _, _ in self._coded]
        if start * width > _SMALL_CODING:
            return DesignMatrix(
                rows, parts, sparse.coo_array((values, (cells, columns)), (start, width))
            )
        small = np.zeros((start, width))
        small[cells, columns] = values
        return DesignMatrix(rows, parts, small)


def _sum_of_products(products: Sequence[Mapping[int, Any]]) -> DesignPart:
    """One product of numeric columns, or the several that the product rule gives for a slope."""
    if not products[0]:
        return DesignPart(None, max_abs=1.0)
    with np.errstate(all="ignore"):
        terms = [reduce(mul, [part.values for part in each.values()]) for each in products]
        max_abs = sum(prod(part.max_abs for part in each.values()) for each in products)
        return DesignPart(reduce(np.add, terms), max_abs=max_abs)
