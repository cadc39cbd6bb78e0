"""The leverage of clusters, and the CR2 and CR3 adjustments of their scores.

A fit passes closer to a cluster than the true model does, so the cluster's score s is too small.
With its leverage matrix M from `cluster_blocks.py`, the adjusted score is

    (I − M)^(−power) s = s + M φ(M) s,    where φ(λ) = ((1 − λ)^(−power) − 1) / λ.

The power is ½ for CR2 and 1 for CR3. An eigenvalue of 1 is a direction that the cluster determines
alone. It is left out, as a pseudo-inverse does.

If a factor was swept out, the adjustment has two steps. First, each cell's mean residual is divided
by √(1 − h), where h is the cell's share of the information about its level. Then the formula above
is applied to the other columns, after the same scaling. For CR3, and for a factor that is nested in
the clusters, that equals the one-step adjustment. Otherwise it is unbiased under the same model.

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
_SERIES_ERROR = 1e-13


@dataclass(frozen=True)
class Cells:
    """The cells of a swept factor, except those that hold a whole level.

    Attributes:
        cluster: Each cell's cluster; `level` likewise.
        share: Its share h of the information about its level.
        scale: 1 / √(1 − h).
        information: The information in its rows.
        residual: Its total score, over the square root of its information.
        means: Its sums of W times each whitened column, over the same square root.
        nested: The levels that lie in one cluster.
        nested_cluster: The cluster of each of these.
    """

    cluster: Array
    level: Array
    share: Array
    scale: Array
    information: Array
    residual: Array
    means: Array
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
            means=scaled[:, 1:],
            nested=level[~kept],
            nested_cluster=labels[~kept, 0],
        )


class ClusterLeverage:
    """The leverage matrices of all clusters, as operators.

    They act on arrays of clusters × whitened columns × any number of vectors.

    Attributes:
        keys: The labels of the clusters.
        lone_directions: As rows, the eigenvectors whose eigenvalue is 1.
        lone_clusters: The cluster of each.
    """

    def __init__(self, whitening: Whitening, blocks: ClusterBlocks, power: float) -> None:
        self.whitening, self.keys, self.power = whitening, blocks.keys, power
        self.count, self.width = len(blocks.keys), whitening.width
        self.cells = cells = Cells.of(blocks.cells, self.width)
        self._roots = blocks.roots
        if cells.means.size:
            growth = np.sqrt(cells.scale**2 - 1)[:, None] * cells.means
            self._roots = combine_roots([*blocks.roots, Roots(cells.cluster, growth[:, None])])
        places = cells.cluster[:, None] * self.width + np.arange(self.width)
        starts = self.width * np.arange(len(places) + 1)
        entries: Any = (cells.means.ravel(), places.ravel(), starts)
        self._cell_means = sparse.csr_array(entries, (len(places), self.count * self.width))

        self._kernels = []
        directions, clusters = [np.zeros((0, self.width))], [np.zeros(0, int)]
        with serial_blas(self.count * self.width**2):
            for roots in self._roots:
                kernels, lone, owners = _decompose(roots.matrices, power)
                self._kernels.append(kernels)
                directions.append(lone)
                clusters.append(roots.clusters[owners])
        self.lone_directions, self.lone_clusters = np.vstack(directions), np.concatenate(clusters)

    @classmethod
    def of_matrices(cls, root: Array, matrices: Array) -> Self:
        """CR2's leverage from L and each cluster's M, with no factor swept out."""
        values, vectors = np.linalg.eigh(matrices)
        roots = np.sqrt(values.clip(0))[..., None] * vectors.swapaxes(1, 2)
        whitening = Whitening(root, np.arange(len(root)), np.zeros(0, int), np.zeros(0))
        keys = pd.DataFrame(index=range(len(matrices)))
        blocks = ClusterBlocks(keys, [Roots(np.arange(len(matrices)), roots)], None)
        return cls(whitening, blocks, CR2_POWER)

    @property
    def entries(self) -> int:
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
        for (clusters, roots), kernels in zip(self._roots, self._kernels, strict=True):
            result[clusters] += roots.swapaxes(1, 2) @ (kernels @ (roots @ vectors[clusters]))
        return result

    def sum_of_squared_odds(self) -> Array:
        """Σ E² over the clusters, where E = M (I − M)⁻¹. It needs the power of CR2."""
        total = np.zeros((self.width, self.width))
        for (_, roots), kernels in zip(self._roots, self._kernels, strict=True):
            products = roots @ roots.swapaxes(1, 2)
            inverse_root = np.eye(roots.shape[1]) + products * self.power
            inverse_root += products @ products @ kernels
            scaled = inverse_root @ inverse_root @ roots
            total += np.tensordot(scaled, products @ scaled, axes=([0, 1], [0, 1]))
        return total

    def sum_of_cells(self, values: Array) -> Array:
        """For each cluster, the sum of its cells' means, each times a row of `values`."""
        sums = self._cell_means.T @ values
        return np.asarray(sums).reshape(self.count, self.width, values.shape[1])

    def at_cells(self, vectors: Array) -> Array:
        """The products of each cell's means with its cluster's vectors."""
        flat = vectors.reshape(self.count * self.width, vectors.shape[2])
        return np.asarray(self._cell_means @ flat)

    def adjustment(self, scores: Any) -> Any:
        """What to add to the clusters' total scores. Both are sparse, with a row per cluster."""
        whitening, cells = self.whitening, self.cells
        size = len(whitening.root)
        scale, residual = cells.scale[:, None], cells.residual[:, None]
        cell_factor = scale ** (2 * self.power)
        # The scores of a family's extra parameters come last, and stay as they are.
        whitened = (scores[:, :size] @ whitening.root)[..., None]
        corrected = self.correction(whitened + self.sum_of_cells((scale**2 - 1) * residual))
        at_cells = self.at_cells(corrected)

        from_cells = (cell_factor - 1) * residual + (cell_factor - scale**2) * at_cells
        whitened_change = (self.times(corrected) + self.sum_of_cells(from_cells))[..., 0]
        cell_change = (cell_factor * (residual + at_cells) - residual)[:, 0]
        places = (cells.cluster, whitening.levels[cells.level])
        of_levels: Any = sparse.csr_array(
            (cell_change * np.sqrt(cells.information), places), scores.shape
        )

        whitened_change -= of_levels[:, :size] @ whitening.root
        of_others = whitened_change @ np.linalg.inv(whitening.root[whitening.others])
        widen = selection_matrix(whitening.others, scores.shape[1])
        return of_levels + sparse.csr_array(of_others) @ widen

    def missed_covariance(self, varies: Array) -> SparsePlusLowRank:
        """The part of the model-based covariance that lies in directions of leverage 1.

        Only the clusters that `varies` marks are counted.
        """
        whitening, cells = self.whitening, self.cells
        counted = varies[self.lone_clusters]
        directions, owners = self.lone_directions[counted], self.lone_clusters[counted]
        # The directions were found after the cells were scaled, so that is undone here.
        in_owner = cells.cluster[:, None] == owners
        along = (cells.means @ directions.T) * in_owner * cells.scale[:, None]
        left = whitening.root @ (
            directions.T + cells.means.T @ ((1 - cells.scale[:, None]) * along)
        )
        level_weights = np.sqrt(cells.share / whitening.level_information[cells.level])
        np.add.at(left, whitening.levels[cells.level], level_weights[:, None] * along)
        nested = cells.nested[varies[cells.nested_cluster]]
        rows = selection_matrix(whitening.levels[nested], len(left))
        return SparsePlusLowRank(rows, 1 / whitening.level_information[nested], left, left / 2)


def _decompose(roots: Array, power: float) -> tuple[Array, Array, Array]:
    """For each root R, the kernel K with φ(R′R) = φ(0) I + R′KR.

    K is ψ(RR′), where ψ(λ) = (φ(λ) − φ(0)) / λ. Also returned are the eigenvectors of R′R whose
    eigenvalue is 1, and the position of each one's root.
    """
    products = roots @ roots.swapaxes(1, 2)
    # The Frobenius norm is a bound on the largest eigenvalue.
    bounds = np.sqrt(np.einsum("gij,gij->g", products, products))
    small = bounds <= _SERIES_LIMIT
    kernels = np.empty(products.shape)
    if small.any():
        kernels[small] = _series(products[small], power, bounds[small].max())
    large = np.flatnonzero(~small)
    values, vectors = np.linalg.eigh(products[large])
    is_one = values > FULL_LEVERAGE
    values = np.where(is_one, 0, values)
    if power == CR2_POWER:
        root = np.sqrt(1 - values)
        psi = (2 + root) / (2 * root * (1 + root) ** 2)
    else:
        psi = 1 / (1 - values)
    psi[is_one] = -1 - power  # Then φ(1) = −1, so the adjusted score is 0 in that direction.
    kernels[large] = (vectors * psi[:, None]) @ vectors.swapaxes(1, 2)
    directions = (vectors.swapaxes(1, 2) @ roots[large])[is_one]
    return kernels, directions, large[np.nonzero(is_one)[0]]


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
