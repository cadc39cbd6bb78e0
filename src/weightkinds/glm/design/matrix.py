"""The design matrix, which is never built whole.

X = Z K. The columns of Z are plain numbers, or the indicators of a factor kept as its codes. The
coding K holds the contrasts. Sums over rows are taken on Z, block by block, and then coded.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, pairwise
from math import prod
from typing import Any, Self, TypeVar

import numpy as np
from scipy import sparse

from weightkinds.blocks import SUMMED_ROWS, Array, empty, over_blocks, serial_blas
from weightkinds.caching import cached_property
from weightkinds.engines.batches import add
from weightkinds.glm.design import structured
from weightkinds.glm.design.structured import ArrowheadMatrix, SparsePlusLowRank

Result = TypeVar("Result")

_SMALL_CODING = 256


@dataclass(frozen=True)
class DesignPart:
    """Columns of Z: `values` times something that depends on each row's cell.

    With a `table`, that is one column, `table[codes]`. With only `codes`, it is an indicator for
    each of `size` cells. With neither, it is 1. `reach` is the largest absolute entry.
    """

    values: Array | None = None
    codes: Array | None = None
    table: Array | None = None
    size: int = 1
    reach: float = 1.0

    @property
    def dense(self) -> bool:
        return self.codes is None or self.table is not None

    def write(self, rows: Array | slice, out: Array) -> None:
        """Fill `out` with a dense part's column."""
        if self.codes is None or self.table is None:
            out[:] = 1.0 if self.values is None else self.values[rows]
            return
        self.table.take(self.codes[rows], out=out, mode="wrap")
        if self.values is not None:
            out *= self.values[rows]


@dataclass(frozen=True)
class DesignBounds:
    """How far a design's entries lie from 0, part by part. It holds no rows."""

    coding: Any
    spans: Sequence[slice]
    largest: Array

    def __add__(self, other: Self) -> Self:
        """The extent of the rows of both."""
        return replace(self, largest=np.maximum(self.largest, other.largest))

    def bound(self, coef: Array) -> float:
        """The most that |x'coef| could be, were there no cancellation."""
        sizes = np.abs(self.coding @ coef)
        dense = sizes[: len(self.largest) - len(self.spans)]
        return float(self.largest @ np.concatenate([dense, [sizes[s].max() for s in self.spans]]))


class DesignMatrix:
    """`parts` has the dense ones first, and `coding` has a row for each column of Z."""

    def __init__(self, rows: int, parts: Sequence[DesignPart], coding: Any) -> None:
        self.rows, self.parts = rows, parts
        small = coding.shape[0] <= _SMALL_CODING
        self.coding = as_array(coding) if small else sparse.csr_array(coding)
        self.columns: int = coding.shape[1]
        self.dense = [part for part in parts if part.dense]
        self.factors = parts[len(self.dense) :]
        ends = np.cumsum([len(self.dense), *(part.size for part in self.factors)]).tolist()
        self.spans = [slice(a, b) for a, b in pairwise(ends)]
        # Z'WZ has a piece for each pair of these: the dense parts together, and each factor.
        self.sections = [slice(0, len(self.dense)), *self.spans]
        self.pairs = list(combinations_with_replacement(range(len(self.sections)), 2))

    def take(self, rows: Array) -> "DesignMatrix":
        # Parts that share their codes go on sharing them.
        arrays = {
            id(a): a for part in self.parts for a in (part.values, part.codes) if a is not None
        }
        taken = {key: array[rows] for key, array in arrays.items()}
        parts = [
            replace(part, values=taken.get(id(part.values)), codes=taken.get(id(part.codes)))
            for part in self.parts
        ]
        return DesignMatrix(len(rows), parts, self.coding)

    def select(self, columns: Array) -> "DesignMatrix":
        return DesignMatrix(self.rows, self.parts, self.coding[:, columns])

    @property
    def part_rows(self) -> list[slice]:
        """Each part's rows of the coding."""
        return [*(slice(k, k + 1) for k in range(len(self.dense))), *self.spans]

    @cached_property
    def bounds(self) -> DesignBounds:
        return DesignBounds(self.coding, self.spans, np.array([part.reach for part in self.parts]))

    def over_blocks(
        self, work: Callable[["DesignBlock"], Result], width: int = 1
    ) -> Iterator[Result]:
        """`work` keeps about `width` numbers for each row."""
        cached = min(SUMMED_ROWS, max((1 << 19) // max(len(self.dense), width), 1 << 11))
        # A block must outweigh the tables of cells that it fills.
        sizes = [section.stop - section.start for section in self.sections]
        size = max(cached, (sum(sizes) ** 2 - sum(part.size**2 for part in self.factors)) // 4)
        with serial_blas(self.rows * self.columns):
            yield from over_blocks(lambda rows: work(DesignBlock(self, rows)), self.rows, size)

    def times(self, coef: Array) -> Array:
        """X coef."""
        coded = self.coding @ coef
        return np.concatenate(list(self.over_blocks(lambda block: block.times(coded))))

    def accumulate(
        self,
        local: Callable[["DesignBlock"], tuple[Any, Sequence[Array], Sequence[Array]]],
        width: int = 1,
    ) -> tuple[Any, list[Array], list[Any]]:
        """Σ k, X'u for each u and X'WX for each W, in one pass. `local` gives those of a block."""

        def work(block: DesignBlock) -> list[Any]:
            total, vectors, weights = local(block)
            dots = [block.dot(u) for u in vectors]
            return [total, dots, [list(block.gram(each, each is weights[-1])) for each in weights]]

        sums = None
        with np.errstate(all="ignore"):
            for pieces in self.over_blocks(work, width):
                sums = add([sums, pieces]) if sums else pieces
            assert sums is not None
            total, dots, grams = sums
            with serial_blas(self.columns**2):
                return total, [dot @ self.coding for dot in dots], list(map(self._assemble, grams))

    def gram(self, weight: Array) -> Any:
        """X'WX: an array, or `ArrowheadMatrix` if a factor has many levels."""
        return self.accumulate(lambda block: (0.0, [], [weight[block.rows]]))[2][0]

    def dot(self, u: Array) -> Array:
        """X'u."""
        return self.accumulate(lambda block: (0.0, [u[block.rows]], []))[1][0]

    def quadratic_forms(self, matrix: Array | SparsePlusLowRank) -> Array:
        """x'Mx for each row x."""
        if isinstance(matrix, SparsePlusLowRank):
            coding: Any = sparse.csr_array(self.coding)
            rows = [coding[section] for section in self.sections]
            pieces = [
                matrix.mapped(rows[a]).diagonal()
                if 0 < a == b
                else matrix.between(rows[a], rows[b])
                for a, b in self.pairs
            ]
        else:
            coded = self.coding @ (self.coding @ matrix).T
            blocks = [
                (coded[self.sections[a], self.sections[b]], 0 < a == b) for a, b in self.pairs
            ]
            pieces = [block.diagonal() if own else block for block, own in blocks]
        return np.concatenate(list(self.over_blocks(lambda block: block.quadratic(pieces))))

    def group_sums(self, sums: Any) -> Any:
        """S X as a sparse matrix, for a sparse S that adds up rows."""
        sums, column = sparse.coo_array(sums), np.empty(self.rows)
        pieces = []
        for part in self.dense:
            part.write(slice(None), column)
            pieces.append(sparse.csr_array(np.reshape(sums @ column, (-1, 1))))
        for part in self.factors:
            assert part.codes is not None
            values = sums.data if part.values is None else sums.data * part.values.take(sums.col)
            places, shape = (sums.row, part.codes.take(sums.col)), (sums.shape[0], part.size)
            cells = sparse.coo_array((values, places), shape)
            # Repeated cells add up either way, but in a full table they need no sorting.
            pieces.append(sparse.csr_array(cells.toarray() if prod(shape) <= cells.nnz else cells))
        return sparse.hstack(pieces, format="csr") @ sparse.csr_array(self.coding)

    def matrix(self) -> Array:
        """X itself."""
        result = np.empty((self.rows, self.columns))
        coding = as_array(self.coding)
        for _ in self.over_blocks(lambda block: block.write(coding, result[block.rows])):
            pass
        return result

    @cached_property
    def eliminated(self) -> tuple[int, Array, Array] | None:
        """The section, cells and columns of a factor whose many levels each have a column."""
        sizes = [0, *(part.size * (part.values is None) for part in self.factors)]
        section = int(np.argmax(sizes))
        if sizes[section] < structured.MANY_LEVELS:
            return None
        coding: Any = sparse.csr_array(self.coding)
        own = coding[self.sections[section]].tocoo()
        cells, columns = (each[own.data != 0] for each in own.coords)
        alone = abs(coding).sum(axis=0)[columns] == 1
        if not (alone.all() and (own.data[own.data != 0] == 1).all()):
            return None
        many = len(np.unique(cells)) == len(cells) >= structured.MANY_LEVELS
        return (section, cells, columns) if many else None

    @property
    def many_levelled(self) -> DesignPart | None:
        """The factor that is eliminated."""
        return None if self.eliminated is None else self.factors[self.eliminated[0] - 1]

    def _assemble(self, pieces: Sequence[Array]) -> Array | ArrowheadMatrix:
        apart = self.eliminated[0] if self.eliminated else None
        sizes = [(s.stop - s.start) * (place != apart) for place, s in enumerate(self.sections)]
        places = [slice(a, b) for a, b in pairwise(np.cumsum([0, *sizes]).tolist())]
        whole, crossed = np.zeros((sum(sizes),) * 2), {}
        for (a, b), piece in zip(self.pairs, pieces, strict=True):
            if apart in (a, b):
                crossed[a if b == apart else b] = piece if b == apart else piece.T
            elif piece.ndim == 1:
                np.fill_diagonal(whole[places[a], places[b]], piece)
                np.fill_diagonal(whole[places[b], places[a]], piece)
            else:
                whole[places[a], places[b]], whole[places[b], places[a]] = piece, piece.T
        if self.eliminated is None:
            return np.asarray(self.coding.T @ (self.coding.T @ whole).T)
        section, cells, levels = self.eliminated
        border = np.delete(np.arange(self.columns), levels)
        rest = np.delete(np.arange(self.coding.shape[0]), self.sections[section])
        coding, own = self.coding[rest][:, border].T, crossed.pop(section)
        cross = np.vstack([np.diag(p) if p.ndim == 1 else p for _, p in sorted(crossed.items())])
        return ArrowheadMatrix(
            levels, border, own[cells], coding @ (coding @ whole).T, coding @ cross[:, cells]
        )

    sweep = accumulate  # ALIAS
    quadratic = quadratic_forms  # ALIAS
    totals = group_sums  # ALIAS
    extent = property(lambda self: self.bounds)  # ALIAS


class DesignBlock:
    """Some rows of Z, small enough to stay in the processor's cache."""

    def __init__(self, design: DesignMatrix, rows: slice) -> None:
        self.rows, self._design = rows, design
        shape = len(design.dense), rows.stop - rows.start
        self._dense = empty(shape[0] * shape[1], float).reshape(shape)
        for part, out in zip(design.dense, self._dense, strict=True):
            part.write(rows, out)
        self._factors = [
            _Factor(part, span, part.codes[rows].astype(np.intp), rows)
            for part, span in zip(design.factors, design.spans, strict=True)
            if part.codes is not None
        ]

    @cached_property
    def _by_row(self) -> Array:
        """The dense columns with each row's values side by side, as sparse products need them."""
        result = empty(self._dense.size, float).reshape(self._dense.T.shape)
        result[:] = self._dense.T
        return result

    def times(self, coded: Array) -> Array:
        result: Array = coded[: len(self._dense)] @ self._dense
        for factor in self._factors:
            result += factor.scale(coded[factor.span].take(factor.codes))
        return result

    def dot(self, u: Array) -> Array:
        return np.concatenate([np.dot(self._dense, u), *(f.sum(f.scale(u)) for f in self._factors)])

    def gram(self, weight: Array, last: bool) -> Iterator[Array]:
        """The pieces of Z'WZ, as `Design` assembles them. The `last` call may use up the block."""
        sign = 1 if weight.min(initial=0) >= 0 else -1 if weight.max() <= 0 else 0
        crossed = [(factor.indicators(weight) @ self._by_row).T for factor in self._factors]
        weighted = self._dense
        if not (sign and last):
            weighted = empty(self._dense.size, float).reshape(self._dense.shape)
        np.multiply(self._dense, np.sqrt(np.abs(weight)) if sign else weight, out=weighted)
        # Unlike @, np.dot lets other threads run, and does half the work for a matrix times itself.
        yield sign * np.dot(weighted, weighted.T) if sign else np.dot(weighted, self._dense.T)
        yield from crossed
        for a, b in combinations_with_replacement(self._factors, 2):
            both = a.scale(b.scale(weight))
            if a.part.codes is b.part.codes:
                yield a.sum(both)
            else:
                cells = a.codes * b.part.size + b.codes
                shape = (a.part.size, b.part.size)
                yield np.bincount(cells, both, shape[0] * shape[1]).reshape(shape)

    def quadratic(self, pieces: Sequence[Array]) -> Array:
        """z'Mz for each row z, from the pieces of M."""
        rest = iter(pieces)
        left = next(rest) @ self._dense
        for factor in self._factors:
            left += 2 * factor.scale(next(rest).take(factor.codes, axis=1))
        result: Array = np.einsum("ij,ij->j", left, self._dense)
        for a, b in combinations_with_replacement(self._factors, 2):
            entries = next(rest).take(a.codes) if a is b else 2 * next(rest)[a.codes, b.codes]
            result += a.scale(b.scale(entries))
        return result

    def write(self, coding: Array, out: Array) -> None:
        np.matmul(self._dense.T, coding[: len(self._dense)], out=out)
        for factor in self._factors:
            used = np.flatnonzero(coding[factor.span].any(axis=0))
            if len(used):
                columns = slice(used[0], used[-1] + 1)
                out[:, columns] += factor.scale(coding[factor.span, columns][factor.codes].T).T


@dataclass(frozen=True)
class _Factor:
    part: DesignPart
    span: slice
    codes: Array
    rows: slice

    def scale(self, numbers: Array) -> Array:
        return numbers if self.part.values is None else numbers * self.part.values[self.rows]

    def sum(self, numbers: Array) -> Array:
        return np.bincount(self.codes, numbers, self.part.size)

    def indicators(self, numbers: Array) -> Any:
        """Its columns of Z, each times these numbers, as the rows of a sparse matrix."""
        cells: Any = (self.scale(numbers), self.codes, np.arange(len(numbers) + 1))
        return sparse.csc_array(cells, shape=(self.part.size, len(numbers)))


def as_array(matrix: Any) -> Array:
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())


Design = DesignMatrix  # ALIAS
Block = DesignBlock  # ALIAS
Part = DesignPart  # ALIAS
