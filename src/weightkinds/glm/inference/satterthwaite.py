"""Satterthwaite's degrees of freedom for CR2, and their extension to joint tests (HTZ).

The CR2 variance of a contrast c is a sum of one square for each cluster. In whitened coordinates,
let a = (I − M)^(−1/2) c in each cluster, and let P have the rows (Ma)′. If the model is right, the
terms that are squared have the covariance Ω = diag(a′Ma) − PP′. The χ² distribution with the same
mean and variance as their sum has

    df = tr(Ω)² / tr(Ω²).

For q contrasts, each entry of Ω is a q × q block, and a Wishart distribution takes the place of χ².

A large model cannot afford that for every prediction, or save a matrix for every cluster. With
E = M (I − M)⁻¹, Ω is at most diag(c′Ec), and the Cauchy-Schwarz inequality gives

    df ≥ c′c / c′(Σ E²)c,

where directions of leverage 1 are left out. Like the df itself, this does not depend on the coding.

Reference: Pustejovsky and Tipton (2018), Small-sample methods for cluster-robust variance
estimation and hypothesis testing in fixed effects models, Journal of Business & Economic
Statistics 36.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from weightkinds.blocks import Array, serial_blas
from weightkinds.caching import cached_property
from weightkinds.glm.design.basis import Basis
from weightkinds.glm.design.stack import StackedDesign
from weightkinds.glm.design.structured import SparsePlusLowRank, selection_matrix
from weightkinds.glm.inference.cluster_leverage import ClusterLeverage
from weightkinds.glm.inference.degrees_of_freedom import (
    ContrastDf,
    Spread,
    for_dense_rows,
    prediction_variances,
)

_ENTRIES_AT_ONCE = 1 << 20  # 8 MB for each array of clusters × columns × contrasts.
# Limits that keep the work to seconds. Beyond each, a lower estimate of the df takes over.
_MAX_PRODUCTS = 2e8  # Multiplications for the off-diagonal part of Ω, for each contrast.
_LARGEST_SIDE = 4000  # Of the square matrix that holds those products.
_MAX_ENTRIES = 2e7  # Clusters and cells × columns × contrasts, in one request.
_SMALL_MODEL = 1000  # Clusters × columns. Up to here, predictions and saved models are exact too.


@dataclass(frozen=True)
class _Terms:
    """The pieces of Ω for some contrasts, which are along the last axis of each array.

    Attributes:
        contrasts: The whitened contrasts c.
        leveraged: Mc in each cluster.
        of_cells: Each cell's part in the contrasts.
        scaled_cells: The same without the level's own part, and scaled as the cell is in M.
        lone: The part of the contrasts in each direction of leverage 1.
        p_columns: P, in the columns that were not eliminated.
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


class BoundedDf(ContrastDf):
    """A lower bound on Satterthwaite's degrees of freedom, which needs no cluster's own matrix.

    Args:
        basis: Turns working coefficients into those that users see.
        coefficients: The exact degrees of freedom of each coefficient.
        forms: The matrices of the bound's numerator and denominator.
    """

    hotelling = True

    def __init__(self, basis: Basis, coefficients: Array, forms: Sequence[Any]) -> None:
        super().__init__(basis, coefficients)
        self._forms = forms

    @property
    def forms(self) -> Sequence[Any]:
        """The two matrices, for gradients by the working coefficients."""
        return self._forms

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"df_bound": self.forms}

    def of_contrasts(self, gradients: Any) -> Array:
        def of_rows(rows: Array) -> Array:
            bound = self._bound(lambda matrix: ((rows @ matrix) * rows).sum(axis=1))
            involved = self._involved(rows)
            is_one_coefficient = involved.sum(axis=1) == 1
            return np.where(is_one_coefficient, self.coefficients[involved.argmax(axis=1)], bound)

        return for_dense_rows(of_rows, gradients)

    def of_joint_test(self, gradients: Array) -> float:
        if len(gradients) == 1:
            return float(self.of_contrasts(gradients)[0])
        numerator, denominator = (gradients @ matrix @ gradients.T for matrix in self.forms)
        return float(len(gradients) / np.trace(np.linalg.solve(numerator, denominator)))

    def of_predictions(self, stack: StackedDesign, spread: Spread, slopes: Array | None) -> Array:
        return self._bound(partial(prediction_variances, stack, spread, slopes))

    def _bound(self, variances: Callable[[Any], Array]) -> Array:
        numerator, denominator = map(variances, self.forms)
        with np.errstate(all="ignore"):
            return np.asarray(np.fmax(numerator / denominator, 1))


class Satterthwaite(BoundedDf):
    """The degrees of freedom of CR2 standard errors. They are found when first asked for.

    Args:
        basis: Turns working coefficients into those that users see.
        leverage: The clusters' leverage, with the power of CR2.
        has_error: Marks the coefficients that have a standard error.
    """

    def __init__(self, basis: Basis, leverage: ClusterLeverage, has_error: Array) -> None:
        self.basis, self._leverage, self._has_error = basis, leverage, has_error
        self._entries = (leverage.count + len(leverage.cells.level)) * max(leverage.width, 1)
        # This depends on the model alone, so a row's interval does not depend on the other rows.
        self._is_small = self._entries <= _SMALL_MODEL and not len(leverage.whitening.levels)

    @cached_property
    def coefficients(self) -> Array:
        """The degrees of freedom of each estimated coefficient."""
        rank, wanted = len(self._has_error), np.flatnonzero(self._has_error)
        df = np.full(rank, np.nan)
        if not self._affordable(len(wanted)):
            wanted = np.intersect1d(wanted, self._leverage.whitening.others)
            df = self._bound(lambda matrix: self.basis.covariance_to_original(matrix).diagonal())
        step = max(_ENTRIES_AT_ONCE // rank, 1)
        for first in range(0, len(wanted), step):
            places = wanted[first : first + step]
            selected = np.zeros((rank, len(places)))
            selected[places, np.arange(len(places))] = 1
            df[places] = self._of_each(self.basis.score_to_working(selected).T)
        return np.where(self._has_error, df, np.nan)

    @cached_property
    def forms(self) -> Sequence[Any]:
        """The two matrices of the bound. An eliminated level adds the df of its own mean."""
        leverage = self._leverage
        whitening, cells = leverage.whitening, leverage.cells
        lone = leverage.full_leverage_directions
        root, levels = whitening.root, len(whitening.levels)
        of_columns = [np.eye(leverage.width) - lone.T @ lone, leverage.sum_of_squared_ratios()]
        if not levels:
            return [root @ matrix @ root.T for matrix in of_columns]
        p_squared = (cells.share * cells.scale) ** 2
        one_over_df = np.bincount(cells.level, cells.share**2 - p_squared**2, levels)
        one_over_df = one_over_df + np.bincount(cells.level, p_squared, levels) ** 2
        of_levels = [np.bincount(cells.level, cells.share, levels), one_over_df]
        rows = selection_matrix(whitening.levels, len(root))
        return [
            SparsePlusLowRank(rows, diagonal / whitening.level_information, root, root @ matrix / 2)
            for matrix, diagonal in zip(of_columns, of_levels, strict=True)
        ]

    def to_dict(self) -> dict[str, Any]:
        if not self._is_small:
            return super().to_dict()
        leverage = self._leverage
        identity = np.tile(np.eye(leverage.width), (leverage.count, 1, 1))
        matrices = {"root": leverage.whitening.root, "matrices": leverage.times(identity)}
        return {"coefficient_df": self.coefficients, "cluster_leverage": matrices}

    def of_contrasts(self, gradients: Any) -> Array:
        if self._affordable(gradients.shape[0]):
            return for_dense_rows(self._of_each, gradients)
        return super().of_contrasts(gradients)

    def of_joint_test(self, gradients: Array) -> float:
        if not self._affordable(len(gradients)):
            return super().of_joint_test(gradients)
        with serial_blas(self._entries):
            return self._wishart_df(self._terms(gradients))

    def of_predictions(self, stack: StackedDesign, spread: Spread, slopes: Array | None) -> Array:
        if not self._is_small:
            return super().of_predictions(stack, spread, slopes)
        patterns = np.arange(stack.design.rows)
        if slopes is None:
            of_first_eta = np.zeros((stack.dimension, len(patterns)))
            of_first_eta[0] = 1
            return spread(self._of_rows(stack, patterns, of_first_eta))
        return np.array([self._of_rows(stack, spread(patterns), each) for each in slopes])

    def _of_rows(self, stack: StackedDesign, patterns: Array, slopes: Array) -> Array:
        """For values with these slopes by the η of these rows of the design."""
        df, step = np.empty(len(patterns)), max(_ENTRIES_AT_ONCE // self._entries, 1)
        for first in range(0, len(patterns), step):
            some = slice(first, first + step)
            X = stack.design.take(patterns[some]).matrix()
            of_predictors = [X * slope[:, None] for slope in slopes[: stack.count, some]]
            df[some] = self._of_each(np.hstack([*of_predictors, slopes[stack.count :, some].T]))
        return df

    def _affordable(self, contrasts: int) -> bool:
        few = contrasts <= self._leverage.width
        return few or contrasts * self._entries <= _MAX_ENTRIES

    def _of_each(self, gradients: Array) -> Array:
        df = np.full(len(gradients), np.nan)
        usable = np.flatnonzero(np.isfinite(gradients).all(axis=1))
        # Each step reads all the leverage matrices, so it is larger if they are.
        step = max(max(_ENTRIES_AT_ONCE, self._leverage.stored_size // 8) // self._entries, 1)
        with serial_blas(self._entries * len(gradients)):
            for first in range(0, len(usable), step):
                places = usable[first : first + step]
                terms = self._terms(gradients[places])
                if self._is_small:
                    df[places] = self._of_all_at_once(terms)
                else:
                    df[places] = [self._wishart_df(terms.of_one(k)) for k in range(len(places))]
        # A value whose variance is 0, such as a prediction at the origin, needs some number too.
        return np.asarray(np.fmax(df, 1))

    def _of_all_at_once(self, terms: _Terms) -> Array:
        """tr(Ω)² / tr(Ω²) for each contrast, where no factor was eliminated."""
        diagonal = np.einsum("bq,gbq->gq", terms.contrasts, terms.leveraged)
        np.subtract.at(diagonal, self._leverage.full_leverage_clusters, terms.lone**2)
        p = np.ascontiguousarray(terms.p_columns.transpose(2, 0, 1))
        own = np.einsum("qgb,qgb->gq", p, p)
        products = p @ p.swapaxes(1, 2) if p.shape[1] < p.shape[2] else p.swapaxes(1, 2) @ p
        squares = (diagonal**2 - own**2).sum(axis=0) + np.einsum("qij,qij->q", products, products)
        with np.errstate(all="ignore"):
            return np.asarray(diagonal.sum(axis=0) ** 2 / squares)

    def _terms(self, gradients: Array) -> _Terms:
        leverage = self._leverage
        whitening, cells = leverage.whitening, leverage.cells
        scale, root_share = cells.scale[:, None], np.sqrt(cells.share)[:, None]
        contrasts = whitening.root.T @ gradients.T
        of_levels = (gradients[:, whitening.levels] / np.sqrt(whitening.level_information)).T
        through_means = cells.column_sums @ contrasts
        of_cells = through_means + root_share * of_levels[cells.level]

        leveraged = leverage.times(np.broadcast_to(contrasts, (leverage.count, *contrasts.shape)))
        projected = leveraged + leverage.sum_cells_by_cluster(
            scale * (of_cells - scale * through_means)
        )
        corrected = leverage.correction(projected)
        lone = np.einsum(
            "lb,lbq->lq",
            leverage.full_leverage_directions,
            projected[leverage.full_leverage_clusters],
        )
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
        diagonal -= _squares_by_cluster(terms.lone, leverage.full_leverage_clusters, clusters)
        try:
            scaling = np.linalg.inv(np.linalg.cholesky(diagonal.sum(axis=0))).T
        except np.linalg.LinAlgError:  # Some contrast has no variance between the clusters.
            return np.nan
        diagonal = scaling.T @ diagonal @ scaling
        p_columns, p_cells = terms.p_columns @ scaling, terms.p_cells @ scaling
        own = p_columns.swapaxes(1, 2) @ p_columns
        own += _squares_by_cluster(p_cells, cells.cluster, clusters)

        q = len(scaling)
        levels = len(leverage.whitening.levels) if len(p_cells) else 0
        shorter, longer = sorted([clusters, leverage.width + levels])
        if q * shorter > _LARGEST_SIDE or q * shorter**2 * longer > _MAX_PRODUCTS:
            # Ω is at most diag(a′Ma), so leaving out PP′ gives a variance that is too large.
            return q * (q + 1) / _block_variance(diagonal + own)
        p = np.zeros((clusters, leverage.width + levels, q))
        p[:, : leverage.width] = p_columns
        p[cells.cluster, leverage.width + cells.level] = p_cells
        variance = _block_variance(diagonal) + _variance_of_all_pairs(p) - _block_variance(own)
        return q * (q + 1) / variance


class _LoadedSatterthwaite(Satterthwaite):
    """That of a small saved model. It keeps the saved numbers, so that none changes by rounding."""

    def __init__(self, basis: Basis, coefficients: Array, root: Array, matrices: Array) -> None:
        super().__init__(
            basis, ClusterLeverage.of_matrices(root, matrices), ~np.isnan(coefficients)
        )
        self.coefficients = coefficients
        self._saved = {"root": root, "matrices": matrices}

    def to_dict(self) -> dict[str, Any]:
        return {"coefficient_df": self.coefficients, "cluster_leverage": self._saved}


def read_contrast_df(
    parts: Mapping[str, Any], basis: Basis, rank: int, read_matrix: Callable[[Any], Any]
) -> ContrastDf:
    """The inverse of `to_dict`, for each kind of degrees of freedom."""
    coefficients = np.array(parts["coefficient_df"], float).reshape(rank)
    if "df_bound" in parts:
        numerator, denominator = map(read_matrix, parts["df_bound"])
        return BoundedDf(basis, coefficients, [numerator, denominator])
    if "cluster_leverage" in parts:
        root = np.array(parts["cluster_leverage"]["root"], float).reshape(rank, rank)
        matrices = np.array(parts["cluster_leverage"]["matrices"], float).reshape(-1, rank, rank)
        return _LoadedSatterthwaite(basis, coefficients, root, matrices)
    return ContrastDf(basis, coefficients)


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
