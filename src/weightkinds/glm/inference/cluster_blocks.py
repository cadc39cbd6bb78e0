"""Each cluster's share of the information, in as little memory as it needs.

Let B = LL′ be the inverse of the information. The leverage matrix of the cluster g is

    M = L′ (X′WX of g) L,

and these matrices add up to the identity. M is kept as a square root R, with M = R′R. For a small
cluster, R is its rows of √W X L. For a cluster with more rows than columns, it is a Cholesky
factor. So no cluster needs more memory than its rows, or than a square matrix of the columns.

A factor with many levels is eliminated first (the Frisch-Waugh-Lovell theorem). M then covers the
other columns, and each *cell*, the rows of one level in one cluster, has a few sums of its own.

Reference: Pustejovsky and Tipton (2018), Journal of Business & Economic Statistics 36.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from weightkinds.blocks import Array, in_parallel, serial_blas
from weightkinds.conversion.assembly import concatenate
from weightkinds.conversion.grouping.groups import group
from weightkinds.errors import TooLarge
from weightkinds.glm.design.cholesky import Cholesky
from weightkinds.glm.design.matrix import DesignMatrix
from weightkinds.glm.design.stack import StackedDesign
from weightkinds.glm.design.structured import ArrowheadMatrix, to_dense
from weightkinds.glm.inference.residuals import Residuals
from weightkinds.glm.model.evaluation import Evaluation
from weightkinds.glm.model.keyed_sums import KeyedSums
from weightkinds.memory import memory_limit

# A leverage above this counts as 1. The information of a large table has about eight right digits.
FULL_LEVERAGE = 1 - 1e-6
# A factor is eliminated if the clusters' full matrices would take too much memory or time, and if
# it has enough levels to make a difference.
_MAX_FULL_ENTRIES = 20_000_000  # Clusters × coefficients², which is 160 MB.
_MAX_FULL_PRODUCTS = 5e9  # Records × coefficients², which is a fraction of a second.
_FEWEST_ELIMINATED_LEVELS = 32
_ENTRIES_AT_ONCE = 1 << 19  # 4 MB, to stay in the processor's cache.
# A cluster's information is often singular. Its diagonal is raised by this share, which is more
# than the rounding error of its sums, so that it has a Cholesky factor.
_RIDGE = 1e-11
_TINY = 1e-300  # Added too, for a diagonal entry that is exactly 0.
# Large clusters are padded with zeros to one of a few sizes, so that many can be done at once.
_SIZE_STEP = 1.125
_SHARE_OF_MEMORY = 0.25  # Merging the blocks, and using them, needs a few copies.


@dataclass(frozen=True)
class Whitening:
    """Coordinates in which the information is the identity.

    Attributes:
        root: L, with a row for each working coefficient and a column for each of `others`.
        others: The columns that were not eliminated.
        levels: The columns of the factor that was eliminated, if any.
        level_information: The information about each of these levels.
    """

    root: Array
    others: Array
    levels: Array
    level_information: Array

    @classmethod
    def of(cls, point: Evaluation, design: DesignMatrix, clusters: int, records: int) -> Self:
        """For the information at `point`. `design` is the working design of any of the rows."""
        information = point.working_information
        entries = len(information) ** 2
        if clusters * entries <= _MAX_FULL_ENTRIES and records * entries <= _MAX_FULL_PRODUCTS:
            information = to_dense(information)
        elif point.model.eliminates and isinstance(information, np.ndarray):
            information = _as_arrowhead(information, _largest_factor(design))
        factor = point.factor if information is point.working_information else Cholesky(information)
        assert factor.root is not None
        if isinstance(information, ArrowheadMatrix):
            levels = information.levels
            return cls(factor.root, information.border, levels, information.diagonal()[levels])
        return cls(factor.root, np.arange(len(information)), np.zeros(0, int), np.zeros(0))

    @property
    def width(self) -> int:
        """The number of columns of a leverage matrix."""
        return len(self.others)


def _largest_factor(design: DesignMatrix) -> Array:
    """The columns that are indicators of the levels of one factor: the largest such set."""
    coding = sparse.csr_array(design.coding)
    is_plain = abs(coding).sum(axis=0) == 1
    largest = np.zeros(0, int)
    for part, span in zip(design.factors, design.spans, strict=True):
        entries = coding[span].tocoo()
        indicates = (entries.data == 1) & is_plain[entries.col]
        if part.values is None and indicates.sum() > len(largest):
            largest = np.sort(entries.col[indicates])
    return largest


def _as_arrowhead(information: Array, levels: Array) -> Array | ArrowheadMatrix:
    if len(levels) < _FEWEST_ELIMINATED_LEVELS:
        return information
    others = np.delete(np.arange(len(information)), levels)
    return ArrowheadMatrix(
        levels,
        others,
        information[levels, levels],
        information[np.ix_(others, others)],
        information[np.ix_(others, levels)],
    )


class Roots(NamedTuple):
    """The square roots R of some `clusters`. `matrices` is clusters × rows of R × columns."""

    clusters: Array
    matrices: Array


@dataclass(frozen=True)
class ClusterBlocks:
    """The leverage matrices of the clusters in some batches.

    Attributes:
        keys: The labels of the clusters. A cluster's number is its position here.
        roots: The square roots of the matrices, grouped by their size.
        cells: With an eliminated factor, sums by "cluster" and "level": the information W, the
            score, and then W times each whitened column.
    """

    keys: pd.DataFrame
    roots: Sequence[Roots]
    cells: KeyedSums | None

    @classmethod
    def of_batch(cls, whitening: Whitening, keys: list[str], residuals: Residuals) -> Self:
        """The blocks of one batch, whose clusters are the values of the columns `keys`."""
        rows, stack = residuals.rows, residuals.stack
        clusters = group(rows.frame, keys)
        entries = _Entries.of(residuals, clusters.codes, len(clusters), bool(len(whitening.levels)))
        whitened = _WhitenedRows(stack, whitening, entries)
        roots = _roots(entries.cluster, whitened.take, stack.dimension, whitening.width)
        cells = _cell_sums(stack, whitening, entries) if len(whitening.levels) else None
        return cls(rows.frame[keys].take(clusters.first), roots, cells)

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        """The blocks of several batches. A cluster may have rows in any of them."""
        labels = concatenate([part.keys for part in parts])
        clusters = group(labels, list(labels.columns))
        ends = np.cumsum([len(part.keys) for part in parts])
        roots, cells = [], []
        for part, numbers in zip(parts, np.split(clusters.codes, ends[:-1]), strict=True):
            roots += [Roots(numbers[each.clusters], each.matrices) for each in part.roots]
            if part.cells is not None:
                keys = part.cells.keys
                renumbered = keys.assign(cluster=numbers[keys["cluster"].to_numpy()])
                cells.append(KeyedSums(renumbered, part.cells.sums))
        merged_cells = KeyedSums.merge(cells) if cells else None
        return cls(labels.take(clusters.first), combine_roots(roots), merged_cells)


def combine_roots(roots: Sequence[Roots]) -> list[Roots]:
    """One root for each cluster, from several whose matrices R′R are to be added."""
    if not roots:
        return []
    codes = np.concatenate([each.clusters.repeat(each.matrices.shape[1]) for each in roots])
    width = roots[0].matrices.shape[2]
    rows = np.concatenate([each.matrices.ravel() for each in roots]).reshape(len(codes), 1, width)
    return _roots(codes, partial(np.take, rows, axis=0), 1, width)


class _Entries(NamedTuple):
    """The rows of a batch. Those with the same cluster and pattern may be merged into one.

    `information` and `score` are summed over each entry's records, along their last axis.
    """

    cluster: Array
    pattern: Array
    information: Array
    score: Array | None

    @classmethod
    def of(cls, residuals: Residuals, cluster: Array, clusters: int, with_score: bool) -> Self:
        rows, patterns = residuals.rows, residuals.stack.design.rows
        pattern = rows.spread(np.arange(patterns))
        information = rows.record_response.counted(residuals.information)
        score = rows.record_response.counted(residuals.score[0]) if with_score else None
        if clusters * patterns > len(rows):
            return cls(cluster, pattern, information, score)
        pairs = cluster * patterns + pattern
        present = np.flatnonzero(np.bincount(pairs))

        def merged(values: Array) -> Array:
            return np.bincount(pairs, values)[present]

        information = np.array([[merged(each) for each in row] for row in information])
        score = None if score is None else merged(score)
        return cls(present // patterns, present % patterns, information, score)


class _WhitenedRows:
    """The rows of √W X L, built on demand. An entry has one for each linear predictor."""

    def __init__(self, stack: StackedDesign, whitening: Whitening, entries: _Entries) -> None:
        design, count = stack.design, stack.count
        slopes = count * design.columns
        side_by_side = np.hstack(np.split(whitening.root[:slopes], count))
        self._design = DesignMatrix(design.rows, design.parts, design.coding @ side_by_side)
        self._of_constants = whitening.root[slopes:]
        self._count, self._patterns = count, entries.pattern
        self._weight_roots = _cholesky_of_each(entries.information)

    def take(self, rows: Array) -> Array:
        """An array of rows × linear predictors × columns."""
        whitened = self._design.take(self._patterns[rows]).matrix()
        whitened = whitened.reshape(len(rows), self._count, self._of_constants.shape[1])
        if len(self._weight_roots) == 1:
            whitened *= self._weight_roots[0, 0, rows, None, None]
            return whitened
        constants = np.broadcast_to(self._of_constants, (len(rows), *self._of_constants.shape))
        whitened = np.concatenate([whitened, constants], axis=1)
        return np.asarray(self._weight_roots[..., rows].T @ whitened)


def _cholesky_of_each(matrices: Array) -> Array:
    """Lower Cholesky factors of small matrices along the last axis. They may be singular."""
    if len(matrices) == 1:
        return np.asarray(np.sqrt(matrices.clip(0)))
    factors, remainder = np.zeros(matrices.shape), matrices.copy()
    for k in range(len(matrices)):
        pivot = remainder[k, k]
        usable = pivot > _RIDGE * matrices[k, k] + _TINY
        factors[k:, k] = remainder[k:, k] / np.sqrt(np.where(usable, pivot, np.inf))
        remainder -= factors[:, None, k] * factors[None, :, k]
    return factors


def _roots(codes: Array, take: Callable[[Array], Array], depth: int, width: int) -> list[Roots]:
    """Each cluster's root. `take` gives `depth` rows of `width` for each position in `codes`."""
    sizes = np.bincount(codes)
    _require_memory(int(np.minimum(sizes * depth, width).sum()) * width, len(sizes), width)
    # NumPy sorts 16-bit integers in linear time.
    order = np.argsort(codes.astype(np.min_scalar_type(len(sizes))), kind="stable")
    starts = np.cumsum(sizes) - sizes
    rows_at_once = max(_ENTRIES_AT_ONCE // max(depth * width, 1), 4 * width, 1)

    def rows_of(clusters: Array, offsets: Array) -> Array:
        present = offsets < sizes[clusters, None]
        rows = take(order[np.where(present, starts[clusters, None] + offsets, 0).ravel()])
        rows[~present.ravel()] = 0
        return rows.reshape(len(clusters), len(offsets) * depth, width)

    def roots_of(clusters: Array) -> Roots:
        size = sizes[clusters].max()
        if size * depth <= width:
            return Roots(clusters, rows_of(clusters, np.arange(size)))
        grams = np.zeros((len(clusters), width, width))
        for first in range(0, size, rows_at_once):
            rows = rows_of(clusters, np.arange(first, min(first + rows_at_once, size)))
            grams += rows.swapaxes(1, 2) @ rows
        diagonal = np.arange(width)
        grams[:, diagonal, diagonal] = grams[:, diagonal, diagonal] * (1 + _RIDGE) + _TINY
        return Roots(clusters, np.linalg.cholesky(grams).swapaxes(1, 2))

    if not width:
        return []
    chunks = list(_chunks_of_like_size(sizes, width // depth, rows_at_once))
    with serial_blas(len(codes) * width):
        return [roots_of(chunks[0])] if len(chunks) == 1 else list(in_parallel(roots_of, chunks))


def _chunks_of_like_size(sizes: Array, small: int, rows_at_once: int) -> Iterator[Array]:
    """Sets of clusters of one size or, above `small` rows, of similar sizes."""
    classes = np.where(sizes <= small, sizes, small + 1 + np.log(sizes) // np.log(_SIZE_STEP))
    for size_class in np.unique(classes):
        clusters = np.flatnonzero(classes == size_class)
        step = max(rows_at_once // sizes[clusters].max(), 1)
        for first in range(0, len(clusters), step):
            yield clusters[first : first + step]


def _cell_sums(stack: StackedDesign, whitening: Whitening, entries: _Entries) -> KeyedSums:
    numbers = np.zeros(stack.size)
    numbers[whitening.levels] = 1 + np.arange(len(whitening.levels))
    # The reference level has no column, and gets the number −1.
    levels = np.rint(stack.design.times(numbers)).astype(int)[entries.pattern] - 1
    labels = pd.DataFrame({"cluster": entries.cluster, "level": levels}, copy=False)
    cells = group(labels, ["cluster", "level"])
    weights, level = entries.information[0], levels[cells.first]
    sums = np.zeros((len(cells), 2 + whitening.width))
    sums[:, 0] = cells.sum(weights[0])
    # A cell that holds its whole level needs no other sum.
    is_partial = sums[:, 0] <= FULL_LEVERAGE * whitening.level_information[level]
    if is_partial[level >= 0].any():
        columns = stack.group_sums(weights, cells.codes, len(cells), entries.pattern)
        sums[:, 1], sums[:, 2:] = cells.sum(entries.score), columns @ whitening.root
    return KeyedSums(labels.take(cells.first), sums)


def _require_memory(entries: int, clusters: int, width: int) -> None:
    needed = entries * np.dtype(float).itemsize
    if needed > _ENTRIES_AT_ONCE and needed > _SHARE_OF_MEMORY * memory_limit():
        raise TooLarge(
            f"The leverages of {clusters:,} clusters in {width:,} coefficients need "
            f"{needed / 1e9:.1f} GB, which is more than a quarter of the memory.\n"
            'Hint: with so many clusters, cov="HC1" gives nearly the same standard errors.'
        )
