"""The design matrix X, and its products Xβ, X′u and X′WX, computed without building it.

The design is stored as X = ZK. A column of Z is a covariate, or the indicator of one cell of a
factor. A factor is kept as its integer codes, so its products are sums by code, as in the
categorical matrices of tabmat. The coding matrix K holds the contrasts. Sums are taken over Z, one
block of rows at a time, and then coded:

    X′WX = K′ (Σ Z′WZ) K.

X′WX is called the Gram matrix. In a GLM it is the information, and W holds the IRLS weights.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, pairwise
from math import prod
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from scipy import sparse

from weightkinds.blocks import SUMMED_ROWS, Array, empty, over_blocks, serial_blas
from weightkinds.caching import cached_property
from weightkinds.engines.batches import add
from weightkinds.glm.design import structured
from weightkinds.glm.design.structured import ArrowheadMatrix, SparsePlusLowRank

Result = TypeVar("Result")

_MAX_DENSE_CODING = 256  # With so few rows, K is faster as an array than as a sparse matrix.
_BLOCK_CELLS = 1 << 19  # 4 MB of floats, which stay in the processor's cache.
_MIN_BLOCK_ROWS = 1 << 11  # With fewer rows, the time goes to Python and not to arithmetic.


@dataclass(frozen=True)
class DesignPart:
    """One column of Z, or the indicator columns of one factor.

    Attributes:
        values: A covariate that multiplies the part. None stands for 1.
        codes: Each row's cell of a factor. None if the part has no factor.
        table: A number for each cell. With it, the part is the one column `table[codes]`.
        size: The number of columns: one for each cell, or else 1.
        max_abs: The largest absolute entry.
    """

    values: Array | None = None
    codes: Array | None = None
    table: Array | None = None
    size: int = 1
    max_abs: float = 1.0

    @property
    def dense(self) -> bool:
        """Whether it is a single column of numbers."""
        return self.codes is None or self.table is not None

    def write(self, rows: Array | slice, out: Array) -> None:
        """Fill `out` with these rows of a dense part's column."""
        if self.codes is None or self.table is None:
            out[:] = 1.0 if self.values is None else self.values[rows]
            return
        # Any mode but "raise" lets `take` write straight into `out`.
        self.table.take(self.codes[rows], out=out, mode="wrap")
        if self.values is not None:
            out *= self.values[rows]


@dataclass(frozen=True)
class DesignBounds:
    """The largest absolute entry of each part of a design. It holds no rows."""

    coding: Any
    spans: Sequence[slice]
    largest: Array

    def __add__(self, other: Self) -> Self:
        """The bounds for the rows of both."""
        return replace(self, largest=np.maximum(self.largest, other.largest))

    def bound(self, coef: Array) -> float:
        """An upper bound on |x′β| in any row: its value if no terms cancelled."""
        sizes = np.abs(self.coding @ coef)
        of_dense = sizes[: len(self.largest) - len(self.spans)]
        of_factors = [sizes[span].max() for span in self.spans]
        return float(self.largest @ np.concatenate([of_dense, of_factors]))


class EliminatedFactor(NamedTuple):
    """A factor whose block of X′WX is diagonal, because each of its many levels is one column.

    Attributes:
        section: Its place in `DesignMatrix.sections`.
        cells: The cells that have a column. A reference level has none.
        columns: The column of X for each of those cells.
    """

    section: int
    cells: Array
    columns: Array


class DesignMatrix:
    """X = ZK.

    Attributes:
        rows: The number of rows.
        columns: The number of columns of X.
        parts: The parts of Z: first those that are `dense`, and then the `factors`.
        coding: K, with a row for each column of Z.
        spans: Each factor's columns of Z.
        sections: The columns of all the dense parts together, and then the `spans`.
        pairs: The pairs of sections. Z′WZ is summed in one piece for each pair.
    """

    def __init__(self, rows: int, parts: Sequence[DesignPart], coding: Any) -> None:
        self.rows = rows
        self.columns: int = coding.shape[1]
        self.parts = parts
        is_small = coding.shape[0] <= _MAX_DENSE_CODING
        self.coding = as_array(coding) if is_small else sparse.csr_array(coding)
        self.dense = [part for part in parts if part.dense]
        self.factors = parts[len(self.dense) :]
        self.sections = _consecutive([len(self.dense), *(part.size for part in self.factors)])
        self.spans = self.sections[1:]
        self.pairs = list(combinations_with_replacement(range(len(self.sections)), 2))

    def take(self, rows: Array) -> "DesignMatrix":
        """The design of these rows. Parts that share an array of codes still share it."""
        taken: dict[int, Array] = {}

        def take_once(array: Array | None) -> Array | None:
            if array is not None and id(array) not in taken:
                taken[id(array)] = array[rows]
            return taken.get(id(array))

        parts = [
            replace(part, values=take_once(part.values), codes=take_once(part.codes))
            for part in self.parts
        ]
        return DesignMatrix(len(rows), parts, self.coding)

    def select(self, columns: Array) -> "DesignMatrix":
        """The design of these columns. Only K changes."""
        return DesignMatrix(self.rows, self.parts, self.coding[:, columns])

    @property
    def part_rows(self) -> list[slice]:
        """Each part's rows of the coding."""
        return _consecutive([part.size for part in self.parts])

    @cached_property
    def bounds(self) -> DesignBounds:
        return DesignBounds(
            self.coding, self.spans, np.array([part.max_abs for part in self.parts])
        )

    def over_blocks(
        self, work: Callable[["DesignBlock"], Result], width: int = 1
    ) -> Iterator[Result]:
        """Apply `work` to each block of rows. It keeps about `width` numbers per row."""
        cached_rows = max(_BLOCK_CELLS // max(len(self.dense), width), _MIN_BLOCK_ROWS)
        # Each block fills a table for every pair of sections, so it must be long beside those.
        total = self.sections[-1].stop
        table_cells = total**2 - sum(part.size**2 for part in self.factors)
        size = max(min(cached_rows, SUMMED_ROWS), table_cells // 4)
        with serial_blas(self.rows * self.columns):
            yield from over_blocks(lambda rows: work(DesignBlock(self, rows)), self.rows, size)

    def times(self, coef: Array) -> Array:
        """Xβ."""
        coded = self.coding @ coef
        return np.concatenate(list(self.over_blocks(lambda block: block.times(coded))))

    def accumulate(
        self,
        terms: Callable[["DesignBlock"], tuple[Any, Sequence[Array], Sequence[Array]]],
        width: int = 1,
    ) -> tuple[Any, list[Array], list[Any]]:
        """Take several sums over the rows in one pass.

        Args:
            terms: Gives three things for a block: a total, a list of vectors u, and a list of
                weights W.
            width: About how many numbers `terms` keeps per row.

        Returns:
            The sum of the totals, X′u for each u, and X′WX for each W.
        """

        def of_block(block: DesignBlock) -> list[Any]:
            total, vectors, weights = terms(block)
            dots = [block.dot(vector) for vector in vectors]
            grams = [
                list(block.gram(weight, overwrite=number == len(weights)))
                for number, weight in enumerate(weights, 1)
            ]
            return [total, dots, grams]

        sums = None
        with np.errstate(all="ignore"):
            for block_sums in self.over_blocks(of_block, width):
                sums = block_sums if sums is None else add([sums, block_sums])
            assert sums is not None
            total, dots, grams = sums
            with serial_blas(self.columns**2):
                coded_dots = [dot @ self.coding for dot in dots]
                return total, coded_dots, [self._coded_gram(pieces) for pieces in grams]

    def gram(self, weight: Array) -> Any:
        """X′WX: an array, or an `ArrowheadMatrix` if a factor is eliminated."""
        _, _, grams = self.accumulate(lambda block: (0.0, [], [weight[block.rows]]))
        return grams[0]

    def dot(self, u: Array) -> Array:
        """X′u."""
        _, dots, _ = self.accumulate(lambda block: (0.0, [u[block.rows]], []))
        return dots[0]

    def quadratic_forms(self, matrix: Array | SparsePlusLowRank) -> Array:
        """x′Mx for each row x."""
        # A row lies in one cell of a factor, so only the diagonal of a factor's block is needed.
        pieces = []
        if isinstance(matrix, SparsePlusLowRank):
            coding: Any = sparse.csr_array(self.coding)
            codings = [coding[section] for section in self.sections]
            for a, b in self.pairs:
                if a == b and a > 0:
                    pieces.append(matrix.mapped(codings[a]).diagonal())
                else:
                    pieces.append(matrix.between(codings[a], codings[b]))
        else:
            coded = self.coding @ (self.coding @ matrix).T
            for a, b in self.pairs:
                piece = coded[self.sections[a], self.sections[b]]
                pieces.append(piece.diagonal() if a == b and a > 0 else piece)
        return np.concatenate(list(self.over_blocks(lambda block: block.quadratic_forms(pieces))))

    def group_sums(self, summing: Any) -> Any:
        """SX as a sparse matrix, where each row of the sparse matrix S adds up some rows."""
        summing = sparse.coo_array(summing)
        column = np.empty(self.rows)
        pieces = []
        for part in self.dense:
            part.write(slice(None), column)
            pieces.append(sparse.csr_array(np.reshape(summing @ column, (-1, 1))))
        for part in self.factors:
            assert part.codes is not None
            values = summing.data
            if part.values is not None:
                values = values * part.values.take(summing.col)
            shape = (summing.shape[0], part.size)
            cells = sparse.coo_array((values, (summing.row, part.codes.take(summing.col))), shape)
            # Repeated cells add up either way, but in a dense table they need no sorting.
            pieces.append(sparse.csr_array(cells.toarray() if prod(shape) <= cells.nnz else cells))
        return sparse.hstack(pieces, format="csr") @ sparse.csr_array(self.coding)

    def matrix(self) -> Array:
        """X itself, as a dense array."""
        result = np.empty((self.rows, self.columns))
        coding = as_array(self.coding)
        list(self.over_blocks(lambda block: block.write(coding, result[block.rows])))
        return result

    @cached_property
    def eliminated(self) -> EliminatedFactor | None:
        """The largest plain factor, if it has many levels and each is an indicator column of X."""
        sizes = [0] + [part.size if part.values is None else 0 for part in self.factors]
        section = int(np.argmax(sizes))
        if sizes[section] < structured.MANY_LEVELS:
            return None
        coding: Any = sparse.csr_array(self.coding)
        entries = coding[self.sections[section]].tocoo()
        nonzero = entries.data != 0
        cells, columns = entries.row[nonzero], entries.col[nonzero]
        are_indicators = (entries.data[nonzero] == 1).all()
        have_no_other_term = (abs(coding).sum(axis=0)[columns] == 1).all()
        one_column_per_cell = len(np.unique(cells)) == len(cells)
        if not (are_indicators and have_no_other_term and one_column_per_cell):
            return None
        if len(cells) < structured.MANY_LEVELS:
            return None
        return EliminatedFactor(section, cells, columns)

    @property
    def eliminated_part(self) -> DesignPart | None:
        """The part of the factor that is eliminated."""
        return None if self.eliminated is None else self.factors[self.eliminated.section - 1]

    def _coded_gram(self, pieces: Sequence[Array]) -> Array | ArrowheadMatrix:
        """K′ (Z′WZ) K from the pieces of Z′WZ. A piece with one axis is a diagonal matrix."""
        eliminated = self.eliminated.section if self.eliminated else None
        sizes = [section.stop - section.start for section in self.sections]
        if eliminated is not None:
            sizes[eliminated] = 0
        places = _consecutive(sizes)
        gram = np.zeros((sum(sizes), sum(sizes)))
        with_eliminated = {}  # The piece of each section by the eliminated one.
        for (a, b), piece in zip(self.pairs, pieces, strict=True):
            if b == eliminated:
                with_eliminated[a] = piece
            elif a == eliminated:
                with_eliminated[b] = piece.T
            elif piece.ndim == 1:
                np.fill_diagonal(gram[places[a], places[b]], piece)
                np.fill_diagonal(gram[places[b], places[a]], piece)
            else:
                gram[places[a], places[b]] = piece
                gram[places[b], places[a]] = piece.T
        if self.eliminated is None:
            return np.asarray(self.coding.T @ (self.coding.T @ gram).T)

        section, cells, levels = self.eliminated
        border = np.delete(np.arange(self.columns), levels)
        others = np.delete(np.arange(self.coding.shape[0]), self.sections[section])
        coding = self.coding[others][:, border].T
        diagonal = with_eliminated.pop(section)
        crossed = [with_eliminated[other] for other in sorted(with_eliminated)]
        cross = np.vstack([np.diag(piece) if piece.ndim == 1 else piece for piece in crossed])
        corner = coding @ (coding @ gram).T
        return ArrowheadMatrix(levels, border, diagonal[cells], corner, coding @ cross[:, cells])


class DesignBlock:
    """Some rows of Z, few enough to stay in the processor's cache."""

    def __init__(self, design: DesignMatrix, rows: slice) -> None:
        self.rows = rows
        # The dense columns of Z are the rows of this array.
        self._dense = _empty_matrix((len(design.dense), rows.stop - rows.start))
        for part, out in zip(design.dense, self._dense, strict=True):
            part.write(rows, out)
        self._factors = [
            _FactorBlock(part, span, part.codes[rows].astype(np.intp), rows)
            for part, span in zip(design.factors, design.spans, strict=True)
            if part.codes is not None
        ]

    @cached_property
    def _dense_by_row(self) -> Array:
        """The dense columns in row-major order, which SciPy's sparse products need."""
        result = _empty_matrix(self._dense.T.shape)
        result[:] = self._dense.T
        return result

    def times(self, coded: Array) -> Array:
        """Z times a vector, which is Kβ."""
        result: Array = coded[: len(self._dense)] @ self._dense
        for factor in self._factors:
            result += factor.scale(coded[factor.span].take(factor.codes))
        return result

    def dot(self, u: Array) -> Array:
        """Z′u."""
        of_factors = [factor.sum_by_cell(factor.scale(u)) for factor in self._factors]
        return np.concatenate([np.dot(self._dense, u), *of_factors])

    def gram(self, weight: Array, overwrite: bool) -> Iterator[Array]:
        """The piece of Z′WZ for each pair of sections. With `overwrite`, the block is used up."""
        crossed = [(factor.indicators(weight) @ self._dense_by_row).T for factor in self._factors]
        yield self._dense_gram(weight, overwrite)
        yield from crossed
        for a, b in combinations_with_replacement(self._factors, 2):
            products = a.scale(b.scale(weight))
            if a.part.codes is b.part.codes:
                yield a.sum_by_cell(products)
            else:
                cells = a.codes * b.part.size + b.codes
                shape = (a.part.size, b.part.size)
                yield np.bincount(cells, products, prod(shape)).reshape(shape)

    def _dense_gram(self, weight: Array, overwrite: bool) -> Array:
        """Weights of one sign give ±AA′ with A = Z′√|W|, which BLAS computes in half the time.

        Unlike the operator @, `np.dot` notices that case, and lets other threads run.
        """
        if weight.min(initial=0) >= 0:
            sign, roots = 1, np.sqrt(weight)
        elif weight.max() <= 0:
            sign, roots = -1, np.sqrt(-weight)
        else:
            weighted = np.multiply(self._dense, weight, out=_empty_matrix(self._dense.shape))
            return np.asarray(np.dot(weighted, self._dense.T))
        out = self._dense if overwrite else _empty_matrix(self._dense.shape)
        scaled = np.multiply(self._dense, roots, out=out)
        return np.asarray(sign * np.dot(scaled, scaled.T))

    def quadratic_forms(self, pieces: Sequence[Array]) -> Array:
        """z′Mz for each row z, from the piece of M for each pair of sections."""
        remaining = iter(pieces)
        left = next(remaining) @ self._dense
        for factor in self._factors:
            left += 2 * factor.scale(next(remaining).take(factor.codes, axis=1))
        result: Array = np.einsum("ij,ij->j", left, self._dense)
        for a, b in combinations_with_replacement(self._factors, 2):
            piece = next(remaining)
            entries = piece.take(a.codes) if a is b else 2 * piece[a.codes, b.codes]
            result += a.scale(b.scale(entries))
        return result

    def write(self, coding: Array, out: Array) -> None:
        """Fill `out` with these rows of X."""
        np.matmul(self._dense.T, coding[: len(self._dense)], out=out)
        for factor in self._factors:
            used = np.flatnonzero(coding[factor.span].any(axis=0))
            if len(used):
                columns = slice(used[0], used[-1] + 1)
                out[:, columns] += factor.scale(coding[factor.span, columns][factor.codes].T).T


@dataclass(frozen=True)
class _FactorBlock:
    """A factor's part, in the rows of one block."""

    part: DesignPart
    span: slice
    codes: Array
    rows: slice

    def scale(self, numbers: Array) -> Array:
        """These numbers times the part's covariate, if it has one."""
        return numbers if self.part.values is None else numbers * self.part.values[self.rows]

    def sum_by_cell(self, numbers: Array) -> Array:
        return np.bincount(self.codes, numbers, self.part.size)

    def indicators(self, numbers: Array) -> Any:
        """Its columns of Z, each times these numbers, as the rows of a sparse matrix."""
        cells: Any = (self.scale(numbers), self.codes, np.arange(len(numbers) + 1))
        return sparse.csc_array(cells, shape=(self.part.size, len(numbers)))


def as_array(matrix: Any) -> Array:
    """An array, from an array or a sparse matrix."""
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())


def _empty_matrix(shape: tuple[int, ...]) -> Array:
    return empty(prod(shape), float).reshape(shape)


def _consecutive(sizes: Sequence[int]) -> list[slice]:
    """Slices of these sizes, one after another."""
    ends = np.cumsum([0, *sizes]).tolist()
    return [slice(start, stop) for start, stop in pairwise(ends)]
