"""From a formula and rows to a design."""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from weightkinds.blocks import Array
from weightkinds.design.matrix import Design, Part
from weightkinds.display import quote
from weightkinds.errors import InvalidModel
from weightkinds.formula.factors import Coded, Levels, Numeric, evaluate, too_wide
from weightkinds.formula.parsing import MOST_COLUMNS, Formula, Piece, pieces
from weightkinds.formula.transforms import Learnt
from weightkinds.formula.values import Scope

_CHEAPER_AS_NUMBERS = 3  # Up to this many columns, a factor is faster written out than as codes.


class Encoder:
    """Remembers the levels and transforms of a fit, so that new rows get the same columns."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        self.names: list[str] = []
        self.intercept: int | None = None
        self.levels: list[Levels | None] = [None] * len(formula.factors)
        self._learnt: dict[str, Learnt] = {}

    def encode(self, frame: pd.DataFrame, counts: Array | None = None) -> Design:
        """The design of these rows. With `counts`, they are the rows to learn from."""
        scope = Scope(frame, counts, self._learnt)
        factors = [
            evaluate(expression, scope, known)
            for expression, known in zip(self.formula.factors, self.levels, strict=True)
        ]
        self.levels = [each.levels if isinstance(each, Coded) else None for each in factors]
        widths = [len(f.levels.values if isinstance(f, Coded) else f.names) for f in factors]
        for term in self.formula.terms:
            if (width := prod(widths[index] for index in term)) > MOST_COLUMNS:
                raise too_wide(self.formula.name(term), width)
        builder = _Builder(factors)
        structure = pieces(self.formula.terms, tuple(each is not None for each in self.levels))
        for term, products in zip(self.formula.terms, structure, strict=True):
            for piece in products:
                self.intercept = self.intercept if piece else len(builder.names)
                builder.add(piece)
            if len(builder.names) > MOST_COLUMNS:
                raise too_wide(self.formula.name(term), len(builder.names))
        if not builder.names:
            raise InvalidModel("The formula leaves no coefficient to estimate.")
        if repeated := [name for name, count in Counter(builder.names).items() if count > 1]:
            raise InvalidModel(
                f"Two coefficients would be called {quote(repeated[0])}.\nHint: rename the column."
            )
        self.names = builder.names
        return builder.design(len(frame))


class _Builder:
    """Collects the parts of Z, and for each its block of the coding."""

    def __init__(self, factors: Sequence[Numeric | Coded]) -> None:
        self.names: list[str] = []
        self._factors = factors
        self._dense: list[tuple[Part, int]] = []
        self._coded: list[tuple[Part, Any, Array]] = []
        self._cells: dict[tuple[int, ...], Array] = {}

    def add(self, piece: Piece) -> None:
        """Add the columns of a product of factors, with the first factor varying fastest."""
        labels, codings, numerics = [], {}, {}
        for axis, (index, reduced) in enumerate(piece):
            factor = self._factors[index]
            if isinstance(factor, Coded):
                names, codings[index] = factor.levels.coding(reduced)
            else:
                names, numerics[axis] = factor.names, factor
            labels.append(names)
        shape = [len(each) for each in labels]
        places = len(self.names) + np.arange(prod(shape)).reshape(shape, order="F")
        self.names += [":".join(each[::-1]) or "Intercept" for each in product(*labels[::-1])]
        for choice in product(*(range(shape[axis]) for axis in numerics)):
            chosen = dict(zip(numerics, choice, strict=True))
            columns = [numerics[axis].columns[index] for axis, index in chosen.items()]
            reach = prod(numerics[axis].reaches[index] for axis, index in chosen.items())
            with np.errstate(all="ignore"):
                values = reduce(np.multiply, columns) if columns else None
            where = places[tuple(chosen.get(axis, slice(None)) for axis in range(len(shape)))]
            self._place(values, reach, codings, np.ravel(where, order="F"))

    def _place(
        self, values: Array | None, reach: float, codings: dict[int, Any], places: Array
    ) -> None:
        if not codings:
            self._dense.append((Part(values, reach=reach), int(places[0])))
            return
        coding = reduce(lambda a, b: sparse.kron(b, a, format="csr"), codings.values())
        codes = self._cell_codes(tuple(codings))
        if len(places) > _CHEAPER_AS_NUMBERS:
            part = Part(values, codes, size=coding.shape[0], reach=reach)
            self._coded.append((part, coding.tocoo(), places))
            return
        for table, place in zip(coding.toarray().T, places.tolist(), strict=True):
            part = Part(values, codes, table.copy(), reach=reach * float(np.abs(table).max()))
            self._dense.append((part, place))

    def _cell_codes(self, indices: tuple[int, ...]) -> Array:
        """Each row's cell in the table of these factors. The limit on columns keeps it small."""
        if indices not in self._cells:
            factor = self._factors[indices[0]]
            assert isinstance(factor, Coded)
            cells = factor.codes
            if indices[1:]:
                cells = cells + len(factor.levels.values) * self._cell_codes(indices[1:])
            self._cells[indices] = cells
        return self._cells[indices]

    def design(self, rows: int) -> Design:
        start = len(self._dense)
        dense_places = np.array([place for _, place in self._dense], int)
        entries = [(np.ones(start), np.arange(start), dense_places)]
        for part, coding, places in self._coded:
            entries.append((coding.data, start + coding.row, places[coding.col]))
            start += part.size
        values, cells, columns = (np.concatenate(each) for each in zip(*entries, strict=True))
        coding = sparse.coo_array((values, (cells, columns)), shape=(start, len(self.names)))
        parts = [part for part, _ in self._dense] + [part for part, _, _ in self._coded]
        return Design(rows, parts, coding)
