"""Find the estimates that one cluster alone determines, when only replicate weights show clusters.

A replicate multiplies all the weights of a cluster by one factor, which does not move an estimate
that rests on that cluster alone. The jackknife, half-samples and the bootstrap reveal such an
estimate, because some replicate leaves the cluster out. Fay's method and successive differences
leave nothing out, and would give it a variance of 0.

Let dᵣ be a row's factor in replicate r minus its mean factor, and cᵣ the replicate's scale. In the
basis in which the information X′WX is the identity, define

    Aᵣ = X′W diag(dᵣ) X,    Q = X′W diag(Σᵣ cᵣ dᵣ²) X.

If the rows are independent with the variances 1/W, the replicates would estimate Q from the true
errors. From the residuals they estimate Q − Σᵣ cᵣ Aᵣ². In a direction that one cluster determines,
nothing is left. For a mean, Aᵣ and Q are just weighted means of dᵣ and of Σᵣ cᵣ dᵣ².

Reference: Bell and McCaffrey (2002), Bias reduction in standard errors for linear regression with
multi-stage samples, Survey Methodology 28, which gives this bias for known clusters.
"""

from functools import partial
from typing import Any

import numpy as np

from weightkinds.blocks import Array, serial_blas
from weightkinds.engines.batches import add
from weightkinds.glm.design.structured import to_dense
from weightkinds.glm.fitting.answer import Answer
from weightkinds.glm.inference.lone_units import MAX_MISSED
from weightkinds.glm.inference.residuals import Residuals
from weightkinds.glm.model.batch import Batch
from weightkinds.glm.model.model import Model
from weightkinds.layouts import Survey

# An estimate rests on one cluster if the replicates see less than this share of its variance. The
# limit is not 0, because calibration and rounding make a cluster's factors differ a little.
LEAST_SEEN = 0.05
# Q is about 1 in any direction that was sampled. Below this, it is the rounding of a census.
NOT_SAMPLED = 1e-4


def unseen_by_replicates(survey: Survey, answer: Answer) -> Array | None:
    """A matrix that gives a value a positive variance if one cluster determines too much of it.

    It is None if no cluster determines a direction of the coefficients alone.
    """
    point, batches = answer.point, answer.prepared.batches
    if not batches.fold(partial(_has_rows_always_in, survey), any):
        return None
    parts = batches.fold(
        partial(_changed_information, survey, point.model, point.working_coef), add
    )
    root = point.factor.square_root
    with serial_blas(root.size):
        whole, *changes = (root.T @ to_dense(part) @ root for part in parts)
        missed = add([change @ change for change in changes])
        directions = root @ _lone_directions(whole, missed)
        if not directions.size:
            return None
        return np.asarray(directions @ directions.T - MAX_MISSED * root @ root.T)


def _lone_directions(whole: Array, missed: Array) -> Array:
    """Orthonormal columns that span the directions in which `missed` is nearly all of `whole`."""
    sizes, axes = np.linalg.eigh(whole)
    sampled = sizes > NOT_SAMPLED
    basis = axes[:, sampled] / np.sqrt(sizes[sampled])
    shares, directions = np.linalg.eigh(basis.T @ missed @ basis)
    return np.linalg.qr(basis @ directions[:, shares > 1 - LEAST_SEEN]).Q


def _always_in(survey: Survey, batch: Batch) -> Array:
    """Mark the rows that no replicate leaves out. The refits show what depends on the others."""
    marks = np.ones(len(batch.rows), bool)
    for name in survey.replicates:
        marks &= batch.rows.frame[name].to_numpy() != 0
    return marks


def _has_rows_always_in(survey: Survey, batch: Batch) -> bool:
    return bool(_always_in(survey, batch).any())


def _changed_information(
    survey: Survey, model: Model, working_coef: Array, batch: Batch
) -> list[Any]:
    """A batch's Q, and then each √cᵣ Aᵣ."""
    rows, always_in = batch.rows, _always_in(survey, batch)
    replicates = rows.frame[list(survey.replicates)].to_numpy(float)
    changes = replicates / rows.frame[[survey.weight]].to_numpy(float)
    # The mean is not 1 if the survey weights were rescaled, and the replicates were not.
    changes -= changes.mean(axis=1, keepdims=True)
    changes *= np.sqrt(survey.variance_scale)
    residuals = Residuals(model, working_coef, batch, observed=False)
    information = rows.record_response.counted(residuals.information)

    def weighted_by(factors: Array) -> Any:
        return residuals.stack.gram(rows.pool(factors * information))

    whole = weighted_by(np.einsum("ir,ir->i", changes, changes))
    return [whole, *(weighted_by(always_in * change) for change in changes.T)]
