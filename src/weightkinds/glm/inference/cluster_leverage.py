"""The leverage of clusters, and the CR2 and CR3 adjustments of their scores.

A fit passes closer to a cluster than the true model does, so the cluster's score s is too small.
With its leverage matrix M from `cluster_blocks.py`, the adjusted score is

    (I − M)^(−power) s = s + M φ(M) s,    where φ(λ) = ((1 − λ)^(−power) − 1) / λ.

The power is ½ for CR2 and 1 for CR3. An eigenvalue of 1 is a direction that the cluster determines
alone. It is left out, as a pseudo-inverse does.

Everything here is in whitened columns XL, where LL′ is the inverse of the information.

A factor with many levels is eliminated first, and a *cell* is the rows of one level in one cluster.
The adjustment then has two steps. First, each cell's mean residual is divided by √(1 − h), where h
is the cell's share of the information about its level. Then the formula above is applied to the
other columns, after the same scaling. For CR3, and for a factor that is nested in the clusters,
that equals the one-step adjustment. Otherwise the two differ, but the two-step CR2 variance is
still unbiased if the model's variance is right.

Reference: Bell and McCaffrey (2002), Bias reduction in standard errors for linear regression with
multi-stage samples, Survey Methodology 28.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import binom

from weightkinds.blocks import Array, serial_blas
from weightkinds.engines.batches import Batches
from weightkinds.glm.design.matrix import DesignMatrix
from weightkinds.glm.design.structured import SparsePlusLowRank, selection_matrix
from weightkinds.glm.inference.cluster_blocks import (
    FULL_LEVERAGE,
    ClusterBlocks,
    Roots,
    Whitening,
    combine_roots,
)
from weightkinds.glm.inference.residuals import Residuals
from weightkinds.glm.model.evaluation import Evaluation
from weightkinds.glm.model.keyed_sums import KeyedSums

CR2_POWER, CR3_POWER = 0.5, 1.0
# Up to this leverage, a short power series replaces the slower eigendecomposition.
_SERIES_LIMIT = 0.1
_SERIES_ERROR = 1e-13  # The series ends where its terms are near rounding error.


@dataclass(frozen=True)
class LevelCells:
    """The cells of an eliminated factor, except those that hold a whole level.

    Attributes:
        cluster: Each cell's cluster; `level` likewise.
        share: Its share h of the information about its level.
        scale: 1 / √(1 − h).
        information: The information in its rows.
        residual: Its total score, over the square root of its information.
        column_sums: Its sums of W times each whitened column, over the same square root.
        nested: The levels that lie in one cluster.
        nested_cluster: The cluster of each of these.
    """

    cluster: Array
    level: Array
    share: Array
    scale: Array
    information: Array
    residual: Array
    column_sums: Array
    nested: Array
    nested_cluster: Array

    @classmethod
    def of(cls, sums: KeyedSums | None, width: int) -> Self:
        """From the `cells` of `ClusterBlocks`."""
        if sums is None:
            labels, values = np.zeros((0, 2), int), np.zeros((0, 2 + width))
        else:
            labels, values = sums.keys.to_numpy(int), sums.sums
        used = (labels[:, 1] >= 0) & (values[:, 0] > 0)
        labels, values = labels[used], values[used]
        level, information = labels[:, 1], values[:, 0]
        share = information / np.bincount(level, information)[level]
        kept = share <= FULL_LEVERAGE
        scaled = values[kept, 1:] / np.sqrt(information[kept, None])
        return cls(
            cluster=labels[kept, 0],
            level=level[kept],
            share=share[kept],
            scale=1 / np.sqrt(1 - share[kept]),
            information=information[kept],
            residual=scaled[:, 0],
            column_sums=scaled[:, 1:],
            nested=level[~kept],
            nested_cluster=labels[~kept, 0],
        )


class ClusterLeverage:
    """The leverage matrices of all clusters, as operators.

    They act on arrays of clusters × whitened columns × any number of vectors.

    Attributes:
        keys: The labels of the clusters.
        full_leverage_directions: As rows, the eigenvectors whose eigenvalue is 1.
        full_leverage_clusters: The cluster of each.
    """

    def __init__(self, whitening: Whitening, blocks: ClusterBlocks, power: float) -> None:
        self.whitening, self.keys, self.power = whitening, blocks.keys, power
        self.count, self.width = len(blocks.keys), whitening.width
        self.cells = cells = LevelCells.of(blocks.cells, self.width)
        self._roots = blocks.roots
        if cells.column_sums.size:
            # Scaling a cell with the column sums m adds (scale² − 1) mm′ to its cluster's M.
            growth = np.sqrt(cells.scale**2 - 1)[:, None] * cells.column_sums
            self._roots = combine_roots([*blocks.roots, Roots(cells.cluster, growth[:, None])])
        # A sparse matrix with a row for each cell, which has its sums in its cluster's columns.
        column_indices = cells.cluster[:, None] * self.width + np.arange(self.width)
        row_starts = self.width * np.arange(len(cells.cluster) + 1)
        parts: Any = (cells.column_sums.ravel(), column_indices.ravel(), row_starts)
        self._cell_sums = sparse.csr_array(parts, (len(cells.cluster), self.count * self.width))

        self._psi_matrices = []
        directions, clusters = [np.zeros((0, self.width))], [np.zeros(0, int)]
        with serial_blas(self.count * self.width**2):
            for roots in self._roots:
                psi_matrices, lone, owners = _decompose(roots.matrices, power)
                self._psi_matrices.append(psi_matrices)
                directions.append(lone)
                clusters.append(roots.clusters[owners])
        self.full_leverage_directions = np.vstack(directions)
        self.full_leverage_clusters = np.concatenate(clusters)

    @classmethod
    def of_matrices(cls, covariance_root: Array, matrices: Array) -> Self:
        """CR2's leverage from L and each cluster's M, with no factor eliminated."""
        values, vectors = np.linalg.eigh(matrices)
        roots = np.sqrt(values.clip(0))[..., None] * vectors.swapaxes(1, 2)
        whitening = Whitening(
            covariance_root, np.arange(len(covariance_root)), np.zeros(0, int), np.zeros(0)
        )
        keys = pd.DataFrame(index=range(len(matrices)))
        blocks = ClusterBlocks(keys, [Roots(np.arange(len(matrices)), roots)], None)
        return cls(whitening, blocks, CR2_POWER)

    @property
    def stored_size(self) -> int:
        """How many numbers the matrices take."""
        return sum(roots.matrices.size for roots in self._roots)

    def times(self, vectors: Array) -> Array:
        """M times each cluster's vectors."""
        result = np.empty(vectors.shape)
        for clusters, roots in self._roots:
            result[clusters] = roots.swapaxes(1, 2) @ (roots @ vectors[clusters])
        return result

    def correction(self, vectors: Array) -> Array:
        """φ(M) times each cluster's vectors."""
        result = self.power * vectors
        for (clusters, roots), psi_matrices in zip(self._roots, self._psi_matrices, strict=True):
            result[clusters] += roots.swapaxes(1, 2) @ (psi_matrices @ (roots @ vectors[clusters]))
        return result

    def sum_of_squared_ratios(self) -> Array:
        """Σ E² over the clusters, where E = M (I − M)⁻¹. It needs the power of CR2."""
        total = np.zeros((self.width, self.width))
        for (_, roots), psi_matrices in zip(self._roots, self._psi_matrices, strict=True):
            products = roots @ roots.swapaxes(1, 2)
            # (I − P)^(−½) = I + P / 2 + P² K, where P = RR′.
            inverse_root = np.eye(roots.shape[1]) + products * self.power
            inverse_root += products @ products @ psi_matrices
            scaled = inverse_root @ inverse_root @ roots
            total += np.tensordot(scaled, products @ scaled, axes=([0, 1], [0, 1]))
        return total

    def sum_cells_by_cluster(self, values: Array) -> Array:
        """For each cluster, the sum of its cells' column sums, each times a row of `values`."""
        sums = self._cell_sums.T @ values
        return np.asarray(sums).reshape(self.count, self.width, values.shape[1])

    def at_cells(self, vectors: Array) -> Array:
        """The products of each cell's column sums with its cluster's vectors."""
        flat = vectors.reshape(self.count * self.width, vectors.shape[2])
        return np.asarray(self._cell_sums @ flat)

    def adjustment(self, scores: Any) -> Any:
        """What to add to the clusters' total scores. Both are sparse, with a row per cluster.

        Without an eliminated factor there are no cells, and this is M φ(M) s in the original
        columns. With one, a cell has the column sums m and the residual r, and the steps are:

        1. Scale the cells. The whitened score becomes u = s + Σ (scale² − 1) r m.
        2. Adjust the other columns by v = φ(M) u. That moves each cell's residual by m′v.

        A cell's adjusted residual is then scale^(2 × power) × (r + m′v).
        """
        whitening, cells = self.whitening, self.cells
        size = len(whitening.root)
        scale, residual = cells.scale[:, None], cells.residual[:, None]
        cell_factor = scale ** (2 * self.power)
        # The scores of a family's extra parameters come last, and stay as they are.
        whitened = (scores[:, :size] @ whitening.root)[..., None]
        corrected = self.correction(whitened + self.sum_cells_by_cluster((scale**2 - 1) * residual))
        at_cells = self.at_cells(corrected)

        # The change in the whitened score, and the change in each cell's own residual.
        from_cells = (cell_factor - 1) * residual + (cell_factor - scale**2) * at_cells
        whitened_change = (self.times(corrected) + self.sum_cells_by_cluster(from_cells))[..., 0]
        cell_change = (cell_factor * (residual + at_cells) - residual)[:, 0]
        places = (cells.cluster, whitening.levels[cells.level])
        level_adjustment: Any = sparse.csr_array(
            (cell_change * np.sqrt(cells.information), places), scores.shape
        )

        # Back to the original columns, without what the levels' columns already account for.
        whitened_change -= level_adjustment[:, :size] @ whitening.root
        other_adjustment = whitened_change @ np.linalg.inv(whitening.root[whitening.others])
        widen = selection_matrix(whitening.others, scores.shape[1])
        return level_adjustment + sparse.csr_array(other_adjustment) @ widen

    def missed_covariance(self, counted_clusters: Array) -> SparsePlusLowRank:
        """The part of the model-based covariance that lies in directions of leverage 1.

        It is Σ dd′ over those directions d, in the working coefficients, plus 1 / information for
        each level that lies in one cluster. Only the clusters in `counted_clusters` contribute.
        """
        whitening, cells = self.whitening, self.cells
        counted = counted_clusters[self.full_leverage_clusters]
        directions = self.full_leverage_directions[counted]
        owners = self.full_leverage_clusters[counted]
        # The directions were found after the cells were scaled, so that is undone here.
        in_owner = cells.cluster[:, None] == owners
        cell_projections = (cells.column_sums @ directions.T) * in_owner * cells.scale[:, None]
        left = whitening.root @ (
            directions.T + cells.column_sums.T @ ((1 - cells.scale[:, None]) * cell_projections)
        )
        level_weights = np.sqrt(cells.share / whitening.level_information[cells.level])
        np.add.at(left, whitening.levels[cells.level], level_weights[:, None] * cell_projections)
        nested = cells.nested[counted_clusters[cells.nested_cluster]]
        rows = selection_matrix(whitening.levels[nested], len(left))
        # The low-rank part is AB′ + BA′, so B = A / 2 gives AA′.
        return SparsePlusLowRank(rows, 1 / whitening.level_information[nested], left, left / 2)


def _decompose(roots: Array, power: float) -> tuple[Array, Array, Array]:
    """For each root R, the matrix K with φ(R′R) = φ(0) I + R′KR.

    K is ψ(RR′), where ψ(λ) = (φ(λ) − φ(0)) / λ. Also returned are the eigenvectors of R′R whose
    eigenvalue is 1, and the position of each one's root.
    """
    products = roots @ roots.swapaxes(1, 2)
    # The Frobenius norm is a bound on the largest eigenvalue.
    bounds = np.sqrt(np.einsum("gij,gij->g", products, products))
    small = bounds <= _SERIES_LIMIT
    psi_matrices = np.empty(products.shape)
    if small.any():
        psi_matrices[small] = _series(products[small], power, bounds[small].max())
    large = np.flatnonzero(~small)
    values, vectors = np.linalg.eigh(products[large])
    is_one = values > FULL_LEVERAGE
    values = np.where(is_one, 0, values)
    if power == CR2_POWER:
        sqrt_complement = np.sqrt(1 - values)
        psi = (2 + sqrt_complement) / (2 * sqrt_complement * (1 + sqrt_complement) ** 2)
    else:
        psi = 1 / (1 - values)
    psi[is_one] = -1 - power  # Then φ(1) = −1, so the adjusted score is 0 in that direction.
    psi_matrices[large] = (vectors * psi[:, None]) @ vectors.swapaxes(1, 2)
    directions = (vectors.swapaxes(1, 2) @ roots[large])[is_one]
    return psi_matrices, directions, large[np.nonzero(is_one)[0]]


def _series(matrices: Array, power: float, bound: float) -> Array:
    """ψ of each matrix by the binomial series, in Horner's form."""
    terms = int(np.ceil(np.log(_SERIES_ERROR) / np.log(max(bound, _SERIES_ERROR))))
    orders = np.arange(2, max(terms, 3))
    coefficients = binom(orders + power - 1, orders)
    identity = np.eye(matrices.shape[1])
    result = coefficients[-1] * identity
    for coefficient in coefficients[-2::-1]:
        result = matrices @ result + coefficient * identity
    return np.asarray(result)


@dataclass(frozen=True)
class LeverageSource:
    """All that is needed to find the leverage of any clusters, in one pass.

    Attributes:
        point: The likelihood at the estimate.
        residuals: The rows. Their information adds up to that of `point`.
        design: The working design of any of the rows.
        records: The number of records.
    """

    point: Evaluation
    residuals: Batches[Residuals]
    design: DesignMatrix
    records: int

    def of_clusters(self, keys: list[str], count: int, power: float) -> ClusterLeverage:
        """The leverage of the `count` clusters that the columns `keys` define."""
        whitening = Whitening.of(self.point, self.design, count, self.records)
        of_batch = partial(ClusterBlocks.of_batch, whitening, keys)
        return ClusterLeverage(whitening, self.residuals.fold(of_batch, ClusterBlocks.merge), power)
