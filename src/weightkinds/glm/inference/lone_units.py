"""Find the values whose robust variance cannot be estimated.

The fit makes the total score 0. If one cluster or record alone determines some direction of the
coefficients, its score is 0 in that direction too, and a sandwich covariance takes the direction
for known. Such a direction v is an eigenvector of the unit's leverage matrix with the eigenvalue 1,
whatever the coding of the formula. A whitened contrast c loses the share

    Σ (v′c)² / c′c

of its model-based variance, and gets no standard error if that share is large.

Reference: MacKinnon, Nielsen and Webb (2023), Leverage, influence, and the jackknife in clustered
regression models, The Stata Journal 23.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from weightkinds.blocks import Array, serial_blas
from weightkinds.engines.batches import add
from weightkinds.glm.design.structured import Matrix, to_dense
from weightkinds.glm.inference.cluster_blocks import FULL_LEVERAGE
from weightkinds.glm.inference.cluster_leverage import (
    CR2_POWER,
    ClusterLeverage,
    LeverageSource,
)
from weightkinds.glm.inference.residuals import Residuals
from weightkinds.glm.inference.sandwich import RobustVariance, leverages
from weightkinds.glm.inference.surveys import StratifiedDesign, design_of
from weightkinds.glm.model.evaluation import Evaluation
from weightkinds.glm.model.preparing import ModelData
from weightkinds.glm.model.specification import distinct

# With more of its variance missed, a standard error would be over a tenth too small.
MAX_MISSED = 0.2
# An eigenvalue of the meat below this share of the largest may be 0. Too high a value only costs
# a pass over the rows.
_MAY_BE_ZERO = 1e-7


def may_have_lone_units(point: Evaluation, meat: Matrix, dispersion: float) -> bool:
    """A test without a pass over the rows: a direction of leverage 1 makes the meat singular."""
    root = point.factor.root
    assert root is not None
    if root.shape[1] < len(root):  # A factor was eliminated, and the meat is too large to test.
        return True
    with serial_blas(root.size):
        values = np.linalg.eigvalsh(root.T @ to_dense(meat) @ root)
    # What is left of the total score belongs to the lone unit, if there is one.
    left_over = 10 * point.decrement**2
    return bool(values[0] <= _MAY_BE_ZERO * max(values[-1], dispersion) + left_over)


def unseen_variance(data: ModelData, source: LeverageSource, meat: RobustVariance) -> Any:
    """A matrix that gives a value a positive variance if the sandwich misses too much of it.

    It is None if no unit has a leverage of 1.
    """
    spec, factor = data.spec, source.point.factor
    # A stratum that was sampled completely has no sampling variance to miss.
    design = design_of(data) if spec.sampled else None
    assert design is None or isinstance(design, StratifiedDesign)
    if spec.cluster:
        leverage = meat.leverage
        if leverage is None:
            count = meat.clusters or len(data.data_summary.drawn)
            leverage = source.of_clusters(distinct(spec.strata, spec.cluster), count, CR2_POWER)
        missed = _missed_in_clusters(leverage, design)
    else:
        of_batch = partial(_lone_information, factor.inverse, design)
        information = source.residuals.fold(of_batch, _add_any)
        missed = None if information is None else factor.sandwich(information)
    if missed is None:
        return None
    allowed = MAX_MISSED * factor.inverse
    return (to_dense(missed) if isinstance(allowed, np.ndarray) else missed) - allowed


def _missed_in_clusters(leverage: ClusterLeverage, design: StratifiedDesign | None) -> Any:
    if not (len(leverage.full_leverage_clusters) or len(leverage.cells.nested)):
        return None
    if design is None:
        return leverage.missed_covariance(np.ones(leverage.count, bool))
    return leverage.missed_covariance(design.factors(leverage.keys) > 0)


def _lone_information(bread: Any, design: StratifiedDesign | None, residuals: Residuals) -> Any:
    """X′WX in the directions that single records determine. None if there are none."""
    rows = residuals.rows
    information, hat = residuals.information, leverages(bread, residuals)
    if design is not None:  # A survey's unit is the row, with its weight.
        information = rows.record_response.counted(information)
        hat = rows.record_response.counted(hat) * (design.factors(rows.frame) > 0)
    candidates = np.flatnonzero(np.einsum("kki->i", hat) > FULL_LEVERAGE)
    if not len(candidates):
        return None
    weights = np.zeros(information.shape)
    projections = _projections(np.moveaxis(hat[..., candidates], -1, 0))
    lone = projections @ np.moveaxis(information[..., candidates], -1, 0)
    weights[..., candidates] = np.moveaxis(lone, 0, -1)
    return residuals.stack.gram(rows.pool(weights))


def _projections(hats: Array) -> Array:
    """For each record's leverage matrix, the projection on its eigenvalues of 1."""
    values, vectors = np.linalg.eig(hats)
    is_one = values.real > FULL_LEVERAGE
    return np.asarray(((vectors * is_one[:, None]) @ np.linalg.pinv(vectors)).real)


def _add_any(parts: Sequence[Any]) -> Any:
    present = [part for part in parts if part is not None]
    return add(present) if present else None
