"""Several linear predictors over one design.

Each row has `count` predictors, each with its own coefficient for every column, and then some
`constants` that all rows share, such as the thresholds of an ordered outcome. Coefficients come in
that order. Arrays have an axis for the predictors and constants first, and the rows last.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse

from weightkinds.blocks import Array, over_blocks, serial_blas
from weightkinds.glm.design.matrix import DesignBlock, DesignBounds, DesignMatrix
from weightkinds.glm.design.structured import (
    ArrowheadMatrix,
    SparsePlusLowRank,
    leading_block,
    selection_matrix,
    to_dense,
)

_MAX_RUN = 256  # Rows in one matrix product. Longer runs are no faster, and pad more.
_CACHED_CELLS = 1 << 18  # 2 MB of floats.


@dataclass(frozen=True)
class StackedDesign:
    """Unless it may be `bordered`, its Gram matrices are always arrays."""

    design: DesignMatrix
    count: int = 1
    constants: int = 0
    bordered: bool = False

    @property
    def dimension(self) -> int:
        return self.count + self.constants

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.count * self.design.columns + self.constants

    def times(self, coef: Array) -> Array:
        """Each row's predictors and constants."""
        return np.hstack(list(self.design.over_blocks(self.predictors(coef))))

    def predictors(self, coef: Array) -> Callable[[DesignBlock], Array]:
        """The function that gives `times` for one block."""
        with np.errstate(all="ignore"):
            coded = [self.design.coding @ coef[self._span(k)] for k in range(self.count)]
        shared = coef[self.size - self.constants :, None]

        def of_block(block: DesignBlock) -> Array:
            if self.dimension == 1:
                return block.times(coded[0])[None]
            result = np.empty((self.dimension, block.rows.stop - block.rows.start))
            for k, each in enumerate(coded):
                result[k] = block.times(each)
            result[self.count :] = shared
            return result

        return of_block

    def accumulate(
        self, local: Callable[[DesignBlock], tuple[float, Array | None, Array | None]]
    ) -> tuple[float, Any, Any]:
        """Σ k, Σ Z'u and Σ Z'WZ in one pass, where Z turns coefficients into a row's predictors.

        `local` gives a block's k, and each of its rows' vector u and symmetric matrix W.
        """
        count = self.count
        pairs = list(combinations_with_replacement(range(count), 2))
        crossed = [(k, c) for k in range(count) for c in range(count, self.dimension)]

        def pieces(block: DesignBlock) -> tuple[Any, Sequence[Array], Sequence[Array]]:
            total, u, weight = local(block)
            of_constants = [
                None if u is None else u[count:].sum(axis=-1),
                None if weight is None else weight[count:, count:].sum(axis=-1),
            ]
            vectors = [] if u is None else list(u[:count])
            if weight is None:
                return [total, *of_constants], vectors, []
            vectors += [weight[pair] for pair in crossed]
            return [total, *of_constants], vectors, [weight[pair] for pair in pairs]

        (total, last, corner), dots, grams = self.design.accumulate(pieces, self.dimension**2)
        vector = None if last is None else np.concatenate([*dots[:count], last])
        grams = grams if self.bordered else [to_dense(gram) for gram in grams]
        if corner is None or self.dimension == 1:
            return total, vector, grams[0] if grams else None
        edges = [dot[:, None] for dot in dots[len(dots) - len(crossed) :]]
        if isinstance(grams[0], ArrowheadMatrix):
            return total, vector, grams[0].widened(np.hstack(edges), corner)
        matrix = np.empty((self.size, self.size))
        for (k, m), piece in zip([*pairs, *crossed], [*grams, *edges], strict=True):
            matrix[self._span(k), self._span(m)] = piece
            matrix[self._span(m), self._span(k)] = piece.T
        matrix[self.size - self.constants :, self.size - self.constants :] = corner
        return total, vector, matrix

    def dot(self, u: Array) -> Array:
        """Σ Z'u."""
        return np.asarray(self.accumulate(lambda block: (0.0, u[:, block.rows], None))[1])

    def gram(self, weight: Array) -> Any:
        """Σ Z'WZ."""
        return self.accumulate(lambda block: (0.0, None, weight[..., block.rows]))[2]

    def quadratic_forms(self, matrix: Array | SparsePlusLowRank) -> Array:
        """Each row's Z M Z': the covariance of its predictors, if M is that of the coefficients."""
        result = np.empty((self.dimension, self.dimension, self.design.rows))
        for k, m in combinations_with_replacement(range(self.dimension), 2):
            piece = self._piece(matrix, k, m)
            if m < self.count:
                values = self.design.quadratic_forms(piece if k == m else (piece + piece.T) / 2)
            else:
                values = self.design.times(piece[:, 0]) if k < self.count else piece[0, 0]
            result[k, m] = result[m, k] = values
        return result

    def group_sums(self, u: Array, units: Array, size: int, rows: Array) -> Any:
        """A sparse matrix with Σ Z'u for each of `size` units. Each u has a unit and a row."""
        shape = (size, self.design.rows)
        sums = [sparse.coo_array((each, (units, rows)), shape) for each in u[: self.count]]
        pieces = [self.design.group_sums(each) for each in sums]
        pieces += [np.bincount(units, each, size)[:, None] for each in u[self.count :]]
        return pieces[0] if self.dimension == 1 else sparse.hstack(pieces, format="csr")

    def group_grams(self, weight: Array, groups: Array, n_groups: int, rows: Array) -> Array:
        """Σ J′WJ for each group, as a dense array of shape (groups, size, size).

        Each group is cut into runs of equal length, and its last run is padded with weights of 0.
        One batched matrix product then handles many runs, with no loop over the groups.

        Args:
            weight: The matrix W of each entry, with the entries on the last axis.
            groups: Each entry's group, as a code from 0.
            n_groups: The number of groups.
            rows: Each entry's row of the design.
        """
        result = np.zeros((n_groups, self.size, self.size))
        if not len(groups):
            return result
        length = int(np.clip(len(groups) // (2 * n_groups), 1, _MAX_RUN))
        run_groups, entries = _runs(groups, length)

        def of_runs(runs: slice) -> tuple[Array, Array]:
            chosen = entries[runs]
            X = self.design.take(rows[chosen.ravel()]).matrix().reshape(len(chosen), length, -1)
            columns = [X] * self.count + [np.ones_like(X[..., :1])] * self.constants
            weights = np.where(chosen >= 0, weight[..., chosen], 0)
            grams = np.empty((len(chosen), self.size, self.size))
            for k, m in combinations_with_replacement(range(self.dimension), 2):
                piece = columns[k].mT @ (weights[k, m, ..., None] * columns[m])
                grams[:, self._span(k), self._span(m)] = piece
                grams[:, self._span(m), self._span(k)] = piece.mT
            present, firsts = np.unique(run_groups[runs], return_index=True)
            return present, np.add.reduceat(grams, firsts)

        runs_per_block = max(_CACHED_CELLS // (self.size * max(length, self.size)), 1)
        with serial_blas(len(groups) * self.size):
            for present, grams in over_blocks(of_runs, len(entries), runs_per_block):
                result[present] += grams
        return result

    def _piece(self, matrix: Array | SparsePlusLowRank, k: int, m: int) -> Any:
        if not isinstance(matrix, SparsePlusLowRank):
            return matrix[self._span(k), self._span(m)]
        if m == 0:
            return leading_block(matrix, self.design.columns)
        places = np.arange(self.size)
        return matrix.between(
            *(selection_matrix(places[self._span(each)], self.size) for each in (k, m))
        )

    def _span(self, k: int) -> slice:
        columns = self.design.columns
        if k < self.count:
            return slice(k * columns, (k + 1) * columns)
        place = self.count * columns + k - self.count
        return slice(place, place + 1)

    sweep = accumulate  # ALIAS
    quadratic = quadratic_forms  # ALIAS
    totals = group_sums  # ALIAS
    height = property(lambda self: self.dimension)  # ALIAS


def _runs(groups: Array, length: int) -> tuple[Array, Array]:
    """Cut each group into runs of this length: each run's group, and its entries padded with −1."""
    sizes = np.bincount(groups)
    run_counts = (sizes + length - 1) // length
    padding = run_counts * length - sizes
    padding_before = np.cumsum(padding) - padding
    # NumPy sorts 16-bit integers by radix, which is several times as fast.
    order = np.argsort(groups.astype(np.min_scalar_type(len(sizes))), kind="stable")
    entries = np.full(run_counts.sum() * length, -1)
    entries[np.arange(len(groups)) + np.repeat(padding_before, sizes)] = order
    return np.repeat(np.arange(len(sizes)), run_counts), entries.reshape(-1, length)


def bounds(extent: DesignBounds, coef: Array, constants: int) -> tuple[float, float]:
    """The most that any predictor could be at these coefficients, and that any constant is."""
    size = len(coef) - constants
    by_predictor = coef[:size].reshape(-1, extent.coding.shape[1])
    return max(map(extent.bound, by_predictor)), float(np.abs(coef[size:]).max(initial=0))


Stack = StackedDesign  # ALIAS
