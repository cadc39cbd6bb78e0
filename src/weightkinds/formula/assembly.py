"""From the values of factors to the parts of a design, X = Z K."""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from weightkinds.blocks import Array
from weightkinds.design.matrix import Design, Part
from weightkinds.formula.factors import Factor, Numeric
from weightkinds.formula.levels import code_type
from weightkinds.formula.parsing import Piece

_CHEAPER_AS_NUMBERS = 3  # Up to this many columns, a factor is faster written out than as codes.


def piece_names(factors: Sequence[Factor], piece: Piece) -> list[str]:
    """The columns of a product of factors, with the first factor varying fastest."""
    labels = [factors[index].names(reduced) for index, reduced in piece]
    return [":".join(each[::-1]) or "Intercept" for each in product(*labels[::-1])]


class Assembly:
    """Collects the parts of Z, and for each its block of K. Columns that are not added are 0."""

    def __init__(self, factors: Sequence[Factor], values: Mapping[int, Any]) -> None:
        self._factors, self._values = factors, values
        self._dense: list[tuple[Part, int]] = []
        self._coded: list[tuple[Part, Any, Array]] = []
        self._cells: dict[tuple[int, ...], Array] = {}

    def add(self, piece: Piece, start: int, slopes: Mapping[int, Numeric] | None = None) -> None:
        """Add a product of factors or, given the `slopes` of some of them, its derivative."""
        shape, codings, axes = [], {}, {}
        for axis, (index, reduced) in enumerate(piece):
            factor = self._factors[index]
            if factor.levels is None:
                axes[axis] = index
                shape.append(factor.width)
            else:
                codings[index] = factor.coding(reduced)[1]
                shape.append(codings[index].shape[1])
        products = [[self._values[index] for index in axes.values()]]
        if slopes is not None:
            products = [
                [
                    slopes[index] if index == moving else self._values[index]
                    for index in axes.values()
                ]
                for moving in axes.values()
                if moving in slopes
            ]
        places = start + np.arange(prod(shape)).reshape(shape, order="F")
        for choice in product(*(range(shape[axis]) for axis in axes)):
            chosen = dict(zip(axes, choice, strict=True))
            where = places[tuple(chosen.get(axis, slice(None)) for axis in range(len(shape)))]
            self._place(*_sum_of_products(products, choice), codings, np.ravel(where, order="F"))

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
        coding = sparse.coo_array((values, (cells, columns)), shape=(start, width))
        parts = [part for part, _ in self._dense] + [part for part, _, _ in self._coded]
        return Design(rows, parts, coding)


def _sum_of_products(
    products: Sequence[Sequence[Numeric]], choice: Sequence[int]
) -> tuple[Array | None, float]:
    """With the chosen column of each factor: the values, or None for 1, and a bound on them."""
    if not choice:
        return None, 1.0
    pairs = [list(zip(factors, choice, strict=True)) for factors in products]
    with np.errstate(all="ignore"):
        terms = [reduce(np.multiply, [f.columns[column] for f, column in each]) for each in pairs]
        reach = sum(prod(f.reaches[column] for f, column in each) for each in pairs)
        return reduce(np.add, terms), reach
