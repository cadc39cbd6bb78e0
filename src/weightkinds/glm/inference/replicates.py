"""A fit's covariance from replicate weights: V = Σᵣ cᵣ (βᵣ − β)(βᵣ − β)′.

βᵣ is the fit under replicate r. All the replicates take Newton steps from β together, so that they
share each pass over the rows. A replicate that does not converge that way is fitted on its own,
with a line search.

Reference: Wolter (2007), Introduction to Variance Estimation, 2nd edition.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from weightkinds.blocks import Array, serial_blas
from weightkinds.display import quote
from weightkinds.engines.batches import add
from weightkinds.errors import NotEstimable, TooLarge
from weightkinds.glm.design.structured import to_dense
from weightkinds.glm.fitting.answer import Answer
from weightkinds.glm.fitting.boundary import has_boundary
from weightkinds.glm.fitting.newton import is_accepted
from weightkinds.glm.fitting.refitting import refit
from weightkinds.glm.inference.replicate_leverage import unseen_by_replicates
from weightkinds.glm.inference.sandwich import RobustVariance
from weightkinds.glm.inference.surveys import ReplicateDesign
from weightkinds.glm.model.batch import Batch, Patterns
from weightkinds.glm.model.model import Model
from weightkinds.layouts import Survey

_MAX_SHARED_STEPS = 40
_MAX_COEFFICIENTS = 2000
# A direction with less than this share of the largest eigenvalue has no information.
_NO_INFORMATION = 1e-9
# A replicate has converged when the error that is left is below this share of its shift.
_SHIFT_TOLERANCE = 1e-8
# A relative gain in the log-likelihood that is no more than its rounding error.
_NO_GAIN = 1e-14
# The variance given to an undetermined direction, over the largest real one. It is enough to
# outweigh that, and too little to magnify rounding error into a variance.
_UNDETERMINED_VARIANCE = 1e6


@dataclass(frozen=True, kw_only=True)
class ReplicateSpread(RobustVariance):
    """`shifts` has a row for each replicate: its working coefficients minus the full sample's."""

    shifts: Array


class _Refit(NamedTuple):
    """A replicate's answer, in the working basis.

    Attributes:
        shift: Its coefficients minus the full sample's.
        undetermined: The directions that it does not determine, as when it lacks some level.
    """

    shift: Array
    undetermined: Array


class _Progress(NamedTuple):
    """A replicate's shift, its log-likelihood before the last step, and that step's length."""

    shift: Array
    kernel: float = -np.inf
    step_length: float = 0.0


def replicated(survey: Survey, answer: Answer) -> ReplicateSpread:
    """The covariance of the working coefficients."""
    point = answer.point
    if len(point.coef) > _MAX_COEFFICIENTS:
        raise TooLarge(
            f"Replicate weights refit all {len(point.coef):,} coefficients many times. The limit "
            f"is {_MAX_COEFFICIENTS:,}."
        )
    design = ReplicateDesign.of(survey, answer.prepared)
    root, converged = point.factor.square_root, _fit_together(survey.replicates, answer)
    refits = [converged.get(name) or _fit_alone(name, answer, root) for name in survey.replicates]
    shifts = np.array([each.shift for each in refits])
    directions = np.hstack([each.undetermined for each in refits])
    undetermined = None
    if directions.size:
        largest = (np.linalg.solve(root, shifts.T) ** 2).sum(axis=0).max()
        undetermined = _UNDETERMINED_VARIANCE * largest * directions @ directions.T
    return ReplicateSpread(
        design.variance_of_changes(shifts, joint=True),
        design.description,
        design_df=design.df,
        undetermined=undetermined,
        unseen=unseen_by_replicates(survey, answer),
        shifts=shifts,
    )


def _fit_alone(replicate: str, answer: Answer, root: Array) -> _Refit:
    point = answer.point
    # Under negative weights only the maximum near the full sample's has a meaning.
    negative = answer.prepared.batches.fold(partial(_has_negative, replicate), any)
    try:
        coef, likelihood = refit(answer.prepared, replicate, point.coef if negative else None)
    except NotEstimable as error:
        message = f"The replicate {quote(replicate)} cannot be fitted. {error}"
        raise NotEstimable(message, error.terms, error.rows) from None
    information = likelihood.batches.fold(
        partial(_information, point.model, point.working_coef), add
    )
    _, undetermined = _split_directions(root, information)
    shift = point.model.coef_basis.to_working(coef) - point.working_coef
    return _Refit(shift, root @ undetermined)


def _fit_together(replicates: Sequence[str], answer: Answer) -> dict[str, _Refit]:
    """The replicates that full Newton steps bring to their maximum.

    That needs a concave log-likelihood, where the only stationary point is the maximum. The steps
    are taken on the scale on which the full sample's information is the identity.
    """
    point, prepared, joint = answer.point, answer.prepared, answer.joint_maximum
    rank = len(point.coef)
    converged: dict[str, _Refit] = {}
    at_limit = joint is not None and joint.joint.family != prepared.spec.family
    if at_limit or not point.model.family.concave(point.model.link):
        return converged
    # Near a boundary, or with an extra parameter, a flat direction can still be determined.
    flat_is_undetermined = joint is None and not has_boundary(point.model)
    if joint is not None:
        coef = np.append(point.coef, joint.joint_coef[rank:])
        point = prepared.likelihood.with_family(joint.joint).evaluate(coef, observed=True)
    root = point.factor.square_root
    running = dict.fromkeys(replicates, _Progress(np.zeros(len(root))))
    for _ in range(_MAX_SHARED_STEPS):
        if not running:
            break
        trials = {name: point.working_coef + root @ each.shift for name, each in running.items()}
        sums = prepared.batches.fold(partial(_sums, point.model, trials), add)
        for name, (kernel, score, information) in zip(trials, sums, strict=True):
            before = running.pop(name)
            finite = np.isfinite(score.sum() + information.diagonal().sum())
            if not (finite and is_accepted(kernel, before.kernel)):
                continue
            inverse_root, flat = _split_directions(root, information)
            if not inverse_root.size or (flat.size and not flat_is_undetermined):
                continue
            step = inverse_root @ (score @ root @ inverse_root)
            after = _Progress(before.shift + step, kernel, float(np.linalg.norm(step)))
            if _has_converged(before, after):
                converged[name] = _Refit(root[:rank] @ after.shift, root[:rank] @ flat)
            else:
                running[name] = after
    return converged


def _has_converged(before: _Progress, after: _Progress) -> bool:
    # The next step would shrink at least as this one did, to step² / previous step.
    tolerance = _SHIFT_TOLERANCE * np.linalg.norm(before.shift)
    if after.step_length**2 <= tolerance * before.step_length:
        return True
    # Steps that neither shrink nor raise the log-likelihood are rounding error.
    no_gain = after.kernel - before.kernel <= _NO_GAIN * abs(after.kernel)
    return no_gain and after.step_length >= before.step_length


def _split_directions(root: Array, information: Any) -> tuple[Array, Array]:
    """On the scale of `root`: a square root of the pseudo-inverse, and the flat directions."""
    with serial_blas(root.size):
        eigenvalues, directions = np.linalg.eigh(root.T @ to_dense(information) @ root)
    informed = eigenvalues > _NO_INFORMATION * abs(eigenvalues.max())
    return directions[:, informed] / np.sqrt(eigenvalues[informed]), directions[:, ~informed]


def _has_negative(replicate: str, batch: Batch) -> bool:
    return bool((batch.rows.frame[replicate] < 0).any())


def _information(model: Model, working_coef: Array, patterns: Patterns) -> Any:
    with np.errstate(all="ignore"):
        return model.sums(patterns, working_coef)[2]


def _sums(model: Model, trials: Mapping[str, Array], batch: Batch) -> list[Any]:
    """A batch's log-likelihood, score and information, for each replicate at its coefficients."""

    def sums(replicate: str, coef: Array) -> Any:
        patterns = batch.with_sampling_weights(batch.rows.frame[replicate].to_numpy(float))
        if model.link.bounds != model.family.bounds or model.sign:
            # The link can give an impossible mean, which a row of no weight is free to have.
            patterns = patterns.take(np.flatnonzero(patterns.response.total_weight))
        return model.sums(patterns, coef, observed=True)

    with np.errstate(all="ignore"):
        return [sums(name, coef) for name, coef in trials.items()]
