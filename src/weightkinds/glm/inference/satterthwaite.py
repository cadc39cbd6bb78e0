"""Satterthwaite's degrees of freedom for CR2, and their extension to joint tests (HTZ).

The CR2 variance of a contrast c is a sum of one square for each cluster. In whitened coordinates,
let a = (I − M)^(−1/2) c in each cluster, and let P have the rows (Ma)′. If the model is right, the
terms that are squared have the covariance Ω = diag(a′Ma) − PP′. The χ² distribution with the same
mean and variance as their sum has

    df = tr(Ω)² / tr(Ω²).

For q contrasts, each entry of Ω is a q × q block, and a Wishart distribution takes the place of χ².

Reference: Pustejovsky and Tipton (2018), Small-sample methods for cluster-robust variance
estimation and hypothesis testing in fixed effects models, Journal of Business & Economic
Statistics 36.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from weightkinds.blocks import Array, serial_blas
from weightkinds.caching import cached_property
from weightkinds.glm.design.basis import Basis
from weightkinds.glm.inference.cluster_leverage import ClusterLeverage
from weightkinds.glm.inference.degrees_of_freedom import ContrastDf, for_dense_rows

_ENTRIES_AT_ONCE = 1 << 20  # 8 MB for each array of clusters × columns × contrasts.
# Limits that keep the work to seconds. Beyond each, a lower estimate of the df takes over.
_MOST_PRODUCTS = 2e8  # Multiplications for the off-diagonal part of Ω, for each contrast.
_LARGEST_SIDE = 4000  # Of the square matrix that holds those products.
_MOST_ENTRIES = 2e7  # Clusters and cells × columns × contrasts, in one request.


@dataclass(frozen=True)
class _Terms:
    """The pieces of Ω for some contrasts, which are along the last axis of each array.

    Attributes:
        contrasts: The whitened contrasts c.
        leveraged: Mc in each cluster.
        of_cells: Each cell's part in the contrasts.
        scaled_cells: The same without the level's own part, and scaled as the cell is in M.
        lone: The part of the contrasts in each direction of leverage 1.
        p_columns: P, in the columns that were not swept out.
        p_cells: P, in the column of each cell's level.
    """

    contrasts: Array
    leveraged: Array
    of_cells: Array
    scaled_cells: Array
    lone: Array
    p_columns: Array
    p_cells: Array

    def of_one(self, position: int) -> "_Terms":
        """The pieces for one of the contrasts."""
        one = slice(position, position + 1)
        return _Terms(**{name: array[..., one] for name, array in vars(self).items()})


class Satterthwaite(ContrastDf):
    """The degrees of freedom of CR2 standard errors. They are found when first asked for.

    Args:
        basis: Turns working coefficients into those that users see.
        leverage: The clusters' leverage, with the power of CR2.
        has_error: Marks the coefficients that have a standard error.
    """

    def __init__(self, basis: Basis, leverage: ClusterLeverage, has_error: Array) -> None:
        super().__init__(basis, np.zeros(0), hotelling=True)
        self._leverage, self._has_error = leverage, has_error
        self._entries = (leverage.count + len(leverage.cells.level)) * max(leverage.width, 1)

    @cached_property
    def coefficients(self) -> Array:
        """The degrees of freedom of each estimated coefficient."""
        whitening, rank = self._leverage.whitening, len(self._has_error)
        wanted = np.flatnonzero(self._has_error)
        approximate_levels = not self._affordable(len(wanted))
        if approximate_levels:
            wanted = np.intersect1d(wanted, whitening.others)
        df = np.full(rank, np.nan)
        step = max(_ENTRIES_AT_ONCE // rank, 1)
        for first in range(0, len(wanted), step):
            places = wanted[first : first + step]
            selected = np.zeros((rank, len(places)))
            selected[places, np.arange(len(places))] = 1
            df[places] = self._of_each(self.basis.score_to_working(selected).T)
        if approximate_levels:
            df[whitening.levels] = np.fmin(self._of_level_means(), np.fmin.reduce(df))
        return np.where(self._has_error, df, np.nan)

    def of_contrasts(self, gradients: Any) -> Array:
        """The degrees of freedom of each row of gradients by the working coefficients."""
        if self._affordable(gradients.shape[0]):
            return for_dense_rows(self._of_each, gradients)
        return super().of_contrasts(gradients)

    def of_joint_test(self, gradients: Array) -> float:
        """The degrees of freedom of the Wishart distribution that matches their covariance."""
        if not self._affordable(len(gradients)):
            return super().of_joint_test(gradients)
        with serial_blas(self._entries):
            return self._wishart_df(self._terms(gradients))

    def _affordable(self, contrasts: int) -> bool:
        few = contrasts <= self._leverage.width
        return few or contrasts * self._entries <= _MOST_ENTRIES

    def _of_each(self, gradients: Array) -> Array:
        df = np.full(len(gradients), np.nan)
        usable = np.flatnonzero(np.isfinite(gradients).all(axis=1))
        # Each step reads all the leverage matrices, so it is larger if they are.
        step = max(max(_ENTRIES_AT_ONCE, self._leverage.entries // 8) // self._entries, 1)
        with serial_blas(self._entries):
            for first in range(0, len(usable), step):
                places = usable[first : first + step]
                terms = self._terms(gradients[places])
                df[places] = [self._wishart_df(terms.of_one(k)) for k in range(len(places))]
        return np.asarray(np.maximum(df, 1))

    def _of_level_means(self) -> Array:
        """The df of each swept level's mean, as if the model had no other column."""
        cells, count = self._leverage.cells, len(self._leverage.whitening.levels)
        p_squared = (cells.share * cells.scale) ** 2
        diagonal = np.bincount(cells.level, cells.share**2 - p_squared**2, count)
        off_diagonal = np.bincount(cells.level, p_squared, count) ** 2
        with np.errstate(all="ignore"):
            return np.asarray(np.maximum(1 / (diagonal + off_diagonal), 1))

    def _terms(self, gradients: Array) -> _Terms:
        leverage = self._leverage
        whitening, cells = leverage.whitening, leverage.cells
        scale, root_share = cells.scale[:, None], np.sqrt(cells.share)[:, None]
        contrasts = whitening.root.T @ gradients.T
        of_levels = (gradients[:, whitening.levels] / np.sqrt(whitening.level_information)).T
        through_means = cells.means @ contrasts
        of_cells = through_means + root_share * of_levels[cells.level]

        leveraged = leverage.times(np.broadcast_to(contrasts, (leverage.count, *contrasts.shape)))
        projected = leveraged + leverage.sum_of_cells(scale * (of_cells - scale * through_means))
        corrected = leverage.correction(projected)
        lone = np.einsum("lb,lbq->lq", leverage.lone_directions, projected[leverage.lone_clusters])
        return _Terms(
            contrasts=contrasts,
            leveraged=leveraged,
            of_cells=of_cells,
            scaled_cells=scale * through_means,
            lone=lone,
            p_columns=projected + leverage.times(corrected),
            p_cells=root_share * scale * (of_cells + scale * leverage.at_cells(corrected)),
        )

    def _wishart_df(self, terms: _Terms) -> float:
        """q(q + 1) over the total variance of the q × q covariance, scaled to have the mean I."""
        leverage = self._leverage
        cells, clusters = leverage.cells, leverage.count
        diagonal = terms.contrasts.T @ terms.leveraged
        diagonal += _squares_by_cluster(terms.of_cells, cells.cluster, clusters)
        diagonal -= _squares_by_cluster(terms.scaled_cells, cells.cluster, clusters)
        diagonal -= _squares_by_cluster(terms.lone, leverage.lone_clusters, clusters)
        try:
            scaling = np.linalg.inv(np.linalg.cholesky(diagonal.sum(axis=0))).T
        except np.linalg.LinAlgError:  # Some contrast has no variance between the clusters.
            return np.nan
        diagonal = scaling.T @ diagonal @ scaling
        p_columns, p_cells = terms.p_columns @ scaling, terms.p_cells @ scaling
        own = p_columns.swapaxes(1, 2) @ p_columns
        own += _squares_by_cluster(p_cells, cells.cluster, clusters)

        q, levels = len(scaling), len(leverage.whitening.levels) if len(p_cells) else 0
        shorter, longer = sorted([clusters, leverage.width + levels])
        if q * shorter > _LARGEST_SIDE or q * shorter**2 * longer > _MOST_PRODUCTS:
            # Ω is at most diag(a′Ma), so leaving out PP′ gives a variance that is too large.
            return q * (q + 1) / _block_variance(diagonal + own)
        p = np.zeros((clusters, leverage.width + levels, q))
        p[:, : leverage.width] = p_columns
        p[cells.cluster, leverage.width + cells.level] = p_cells
        variance = _block_variance(diagonal) + _variance_of_all_pairs(p) - _block_variance(own)
        return q * (q + 1) / variance


def _squares_by_cluster(rows: Array, clusters: Array, count: int) -> Array | float:
    """For each cluster, the sum of the outer products of its rows."""
    if not len(rows):
        return 0.0
    sums = np.empty((count, rows.shape[1], rows.shape[1]))
    for j, k in zip(*np.triu_indices(rows.shape[1]), strict=True):
        sums[:, j, k] = sums[:, k, j] = np.bincount(clusters, rows[:, j] * rows[:, k], count)
    return sums


def _block_variance(blocks: Array) -> float:
    """Σ tr(A²) + tr(A)² over some q × q blocks A of Ω."""
    traces = np.einsum("gii->g", blocks)
    return float(np.einsum("gij,gji->", blocks, blocks) + traces @ traces)


def _variance_of_all_pairs(p: Array) -> float:
    """`_block_variance` over the blocks of PP′, through the smaller of PP′ and P′P."""
    clusters, columns, q = p.shape
    if clusters <= columns:
        flat = p.transpose(1, 0, 2).reshape(columns, clusters * q)
        blocks = (flat.T @ flat).reshape(clusters, q, clusters, q).swapaxes(1, 2)
        return _block_variance(blocks.reshape(-1, q, q))
    flat = p.reshape(clusters, columns * q)
    products = (flat.T @ flat).reshape(columns, q, columns, q)
    return float(np.einsum("asbt,atbs->", products, products) + (products**2).sum())
