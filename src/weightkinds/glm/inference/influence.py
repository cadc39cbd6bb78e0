"""How much one record of each row sways the fit."""

import numpy as np
import pandas as pd

from weightkinds.glm.inference.statistics import Inference
from weightkinds.records.base import or_ones


def influence(inference: Inference) -> pd.DataFrame:
    """With W a record's information and V the variance of its η, the leverage is the trace of WV.

    Without the record, one step moves its η by Vt, where (I − WV) t is its score.
    """
    inference.require_maximum("Influence")
    model, residuals = inference.model, inference.residuals.whole()
    rows, records, height = residuals.rows, residuals.rows.records, residuals.stack.dimension
    variance = rows.spread(residuals.stack.quadratic_forms(inference.point.factor.inverse)).T
    with np.errstate(all="ignore"):
        _, score, information = model.local(residuals.eta, rows.record_response)
    sampling = or_ones(records.sampling, len(rows))
    hat = sampling[:, None, None] * information.T @ variance
    left = np.eye(height) - hat
    alone = np.linalg.det(left) < 1e-9
    left[alone] = np.eye(height)
    pull = np.linalg.solve(left, (sampling * score).T[..., None])
    moved = (pull.swapaxes(1, 2) @ variance @ pull)[:, 0, 0] / inference.census.mean_sampling_weight
    leverage = np.trace(hat, axis1=1, axis2=2)
    remains = np.where(alone, np.nan, 1 - leverage / height)
    # The records of a Summary differ, so it gets the mean of their squares.
    within = (
        0.0 if records.scatter is None else records.scatter / or_ones(records.copies, len(rows))
    )
    moved = moved + within * leverage / remains**2
    columns = {"leverage": leverage}
    for kind, squares in (("deviance", residuals.deviances), ("pearson", residuals.pearsons)):
        size = np.sqrt((squares + within) / (inference.dispersion * remains))
        columns[f"std_{kind}"] = np.copysign(size, residuals.of_rows(kind))
    columns["cooks_distance"] = moved / (model.rank * inference.dispersion)
    return pd.DataFrame(columns, rows.frame.index)
