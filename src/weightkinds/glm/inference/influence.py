"""Leverage, standardised residuals and Cook's distance, for one record of each row.

Let W be a record's information, and V the variance of its linear predictor η. Its leverage is the
trace of WV. Without the record, one scoring step moves its η by Vt, where t solves

    (I − WV) t = its score.

Cook's distance is t′Vt, divided by the rank and the dispersion.

Reference: Pregibon (1981), Logistic regression diagnostics, The Annals of Statistics 9.
"""

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.glm.inference.sandwich import LEAST_COMPLEMENT
from weightkinds.glm.inference.statistics import Inference
from weightkinds.records.base import or_ones


def influence(inference: Inference) -> pd.DataFrame:
    """The table of `Fit.influence`."""
    inference.require_maximum("Influence")
    model, residuals = inference.model, inference.residuals.whole()
    rows, stack = residuals.rows, residuals.stack
    records, dispersion = rows.records, inference.dispersion
    variance = rows.spread(stack.quadratic_forms(inference.point.factor.inverse)).T
    with np.errstate(all="ignore"):
        local = model.local(residuals.eta, rows.record_response)
    sampling = or_ones(records.sampling, len(rows))
    hat = sampling[:, None, None] * local.information.T @ variance
    leverage = np.trace(hat, axis1=1, axis2=2)

    complement = np.eye(stack.dimension) - hat
    has_full_leverage = np.linalg.det(complement) < LEAST_COMPLEMENT
    complement[has_full_leverage] = np.eye(stack.dimension)
    residual_share = np.where(has_full_leverage, np.nan, 1 - leverage / stack.dimension)
    deleted_score = np.linalg.solve(complement, (sampling * local.score).T[..., None])
    squared_step = (deleted_score.swapaxes(1, 2) @ variance @ deleted_score)[:, 0, 0]
    squared_step /= inference.data_summary.mean_sampling_weight

    # The records of a Summary differ, so its row gets the mean of their squares.
    within = np.zeros(len(rows))
    if records.scatter is not None:
        within = records.scatter / or_ones(records.copies, len(rows))
    squared_step += within * leverage / residual_share**2
    columns = {"leverage": leverage}

    def standardised(squares: Array, signs: Array) -> Array:
        size = np.sqrt((squares + within) / (dispersion * residual_share))
        return np.asarray(np.copysign(size, signs))

    columns["std_deviance"] = standardised(residuals.deviances, residuals.of_rows("deviance"))
    columns["std_pearson"] = standardised(residuals.pearsons, residuals.of_rows("pearson"))
    columns["cooks_distance"] = squared_step / (model.rank * dispersion)
    return pd.DataFrame(columns, rows.frame.index)
