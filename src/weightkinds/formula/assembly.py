"""From the values of factors to the parts of a design, X = Z K."""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import product
from math import prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from weightkinds.blocks import Array
from weightkinds.design.matrix import Design, Part
from weightkinds.formula.factors import Factor
from weightkinds.formula.levels import code_type
from weightkinds.formula.parsing import Piece

_CHEAPER_AS_NUMBERS = 3  # Up to this many columns, a factor is faster written out than as codes.
_SMALL_CODING = 1 << 12  # Up to this many entries, K is faster to build as a dense matrix.


class Span(NamedTuple):
    """A product of factors in a term. `places` has its columns, with an axis for each factor."""

    term: int
    piece: Piece
    places: Array


class Assembly:
    """Collects the parts of Z, and for each its block of K. Columns that are not added are 0."""

    def __init__(self, factors: Sequence[Factor], values: Mapping[int, Any]) -> None:
        self._factors, self._values = factors, values
        self._dense: list[tuple[Part, int]] = []
        self._coded: list[tuple[Part, Any, Array]] = []
        self._cells: dict[tuple[int, ...], Array] = {}

    def add(self, span: Span, slopes: Mapping[int, list[Part]] | None = None) -> None:
        """Add a product of factors or, given the `slopes` of some of them, its derivative."""
        codings, axes = {}, list[Any]()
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

    def _place(self, part: Part, codings: dict[int, Any], places: Array) -> None:
        if not codings:
            self._dense.append((part, int(places[0])))
            return
        coding = reduce(lambda a, b: sparse.kron(b, a, format="csr"), codings.values())
        codes = self._cell_codes(tuple(codings))
        if len(places) > _CHEAPER_AS_NUMBERS:
            coded = Part(part.values, codes, size=coding.shape[0], reach=part.reach)
            self._coded.append((coded, coding.tocoo(), places))
            return
        for table, place in zip(coding.toarray().T, places.tolist(), strict=True):
            reach = part.reach * float(np.abs(table).max())
            self._dense.append((Part(part.values, codes, table.copy(), reach=reach), place))

    def _cell_codes(self, indices: tuple[int, ...]) -> Array:
        """Each row's cell in the table of these factors."""
        if indices not in self._cells:
            cells = self._values[indices[0]]
            if indices[1:]:
                widths = [self._factors[index].width for index in indices]
                rest = self._cell_codes(indices[1:]).astype(code_type(prod(widths)), copy=False)
                cells = cells + widths[0] * rest
            self._cells[indices] = cells
        return self._cells[indices]

    def design(self, rows: int, width: int) -> Design:
        start = len(self._dense)
        dense_places = np.array([place for _, place in self._dense], int)
        entries = [(np.ones(start), np.arange(start), dense_places)]
        for part, coding, places in self._coded:
            entries.append((coding.data, start + coding.row, places[coding.col]))
            start += part.size
        values, cells, columns = (np.concatenate(each) for each in zip(*entries, strict=True))
        parts = [part for part, _ in self._dense] + [part for part, _, _ in self._coded]
        if start * width > _SMALL_CODING:
            return Design(rows, parts, sparse.coo_array((values, (cells, columns)), (start, width)))
        small = np.zeros((start, width))
        small[cells, columns] = values
        return Design(rows, parts, small)


def _sum_of_products(products: Sequence[Mapping[int, Any]]) -> Part:
    if not products[0]:
        return Part(None, reach=1.0)
    with np.errstate(all="ignore"):
        terms = [reduce(mul, [part.values for part in each.values()]) for each in products]
        reach = sum(prod(part.reach for part in each.values()) for each in products)
        return Part(reduce(np.add, terms), reach=reach)
