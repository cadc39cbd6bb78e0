"""A survey's covariance from replicate weights: the spread of the fits with each of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from weightkinds.blocks import Array, serial_blas
from weightkinds.display import quote
from weightkinds.engines.batches import add
from weightkinds.errors import NotEstimable, TooLarge
from weightkinds.glm.design.basis import Basis
from weightkinds.glm.design.structured import dense
from weightkinds.glm.fitting.boundary import has_edge
from weightkinds.glm.fitting.refitting import refit
from weightkinds.glm.fitting.solving import Answer
from weightkinds.glm.inference.sandwich import Spread
from weightkinds.glm.inference.surveys import ReplicateDesign
from weightkinds.glm.model.batch import Batch, Patterns
from weightkinds.glm.model.model import Model
from weightkinds.layouts import Survey

_SHARED_STEPS, _MOST_COEFFICIENTS = 40, 2000
_UNDETERMINED = 1e-9  # The share of the full sample's information that counts as none.


class _Refit(NamedTuple):
    """A replicate's answer, in the working basis.

    Attributes:
        shift: How far it lies from the full sample's.
        lost: The directions that it does not determine, as when it has no row of some level.
    """

    shift: Array
    lost: Array


class _Progress(NamedTuple):
    """How far a replicate has gone, the kernel before its latest step, and that step's length."""

    shift: Array
    kernel: float = -np.inf
    length: float = 0.0


@dataclass(frozen=True, kw_only=True)
class ReplicateSpread(Spread):
    """`shifts` has a row for each replicate: its working coefficients minus the full sample's."""

    shifts: Array


def replicated(survey: Survey, answer: Answer) -> ReplicateSpread:
    """The replicates that plain steps from the full answer do not settle are fitted one by one."""
    point = answer.point
    if len(point.coef) > _MOST_COEFFICIENTS:
        raise TooLarge(
            f"Replicate weights refit all {len(point.coef):,} coefficients many times. The limit "
            f"is {_MOST_COEFFICIENTS:,}."
        )
    root, settled = point.factor.square_root, _together(survey.replicates, answer)
    refits = [settled.get(name) or _alone(name, answer, root) for name in survey.replicates]
    shifts = np.array([each.shift for each in refits])
    lost, undetermined = np.hstack([each.lost for each in refits]), None
    if lost.size:
        # Enough to swamp any real variance, and too little to magnify rounding error into one.
        vast = 1e6 * (np.linalg.solve(root, shifts.T) ** 2).sum(axis=0).max()
        undetermined = vast * lost @ lost.T
    design = ReplicateDesign.of(survey, answer.prepared)
    return ReplicateSpread(
        design.variance_of_changes(shifts, joint=True),
        design.description,
        design_df=design.df,
        undetermined=undetermined,
        shifts=shifts,
    )


def _alone(replicate: str, answer: Answer, root: Array) -> _Refit:
    point = answer.point
    try:
        coef, likelihood = refit(answer.prepared, replicate)
    except NotEstimable as error:
        message = f"The replicate {quote(replicate)} cannot be fitted. {error}"
        raise NotEstimable(message, error.terms, error.rows) from None
    information = likelihood.batches.fold(
        partial(_information, point.model, point.working_coef), add
    )
    lost = _directions(root, information)[1]
    return _Refit(point.model.change.to_working(coef) - point.working_coef, root @ lost)


def _together(replicates: Sequence[str], answer: Answer) -> dict[str, _Refit]:
    """Newton's steps for all in one pass each. On a concave kernel, to settle is to be at the top.

    They are taken on the scale on which the full sample's information is the identity.
    """
    point, prepared, tuned = answer.point, answer.prepared, answer.tuned
    rank, settled = len(point.coef), dict[str, _Refit]()
    at_limit = tuned is not None and tuned.joint.family != prepared.spec.family
    if at_limit or not point.model.family.concave(point.model.link):
        return settled
    # Beside an edge or a free parameter, a flat direction need not be one that no row decides.
    may_lose = tuned is None and not has_edge(point.model)
    if tuned is not None:
        joint = np.append(point.coef, tuned.top[rank:])
        point = prepared.likelihood.under(tuned.joint).evaluate(joint, observed=True)
    root = point.factor.square_root
    going = dict.fromkeys(replicates, _Progress(np.zeros(len(root))))
    for _ in range(_SHARED_STEPS):
        if not going:
            break
        trials = {name: point.working_coef + root @ each.shift for name, each in going.items()}
        sums = prepared.batches.fold(partial(_sums, point.model, trials), add)
        for name, (kernel, score, information) in zip(trials, sums, strict=True):
            before = going.pop(name)
            finite = np.isfinite(kernel + score.sum() + information.diagonal().sum())
            if not (finite and kernel >= before.kernel - 1e-12 * abs(before.kernel)):
                continue
            known, lost = _directions(root, information)
            if not known.size or (lost.size and not may_lose):
                continue
            step = known @ (score @ root @ known)
            shift, length = before.shift + step, float(np.linalg.norm(step))
            # What is left after this step is at most about as much smaller again.
            near = length**2 <= 1e-8 * np.linalg.norm(before.shift) * before.length
            # Steps that neither shrink nor raise the kernel are rounding error.
            stalled = length >= before.length and kernel - before.kernel <= 1e-14 * abs(kernel)
            if near or stalled:
                settled[name] = _Refit(root[:rank] @ shift, root[:rank] @ lost)
            else:
                going[name] = _Progress(shift, kernel, length)
    return settled


def _directions(root: Array, information: Any) -> tuple[Array, Array]:
    """On the scale of `root`: a root of the inverse where there is information, and the rest."""
    with serial_blas(root.size):
        sizes, directions = np.linalg.eigh(root.T @ dense(information) @ root)
    known = sizes > _UNDETERMINED * abs(sizes.max())
    return directions[:, known] / np.sqrt(sizes[known]), directions[:, ~known]


def _information(model: Model, working: Array, patterns: Patterns) -> Any:
    with np.errstate(all="ignore"):
        return model.sums(patterns, working)[2]


def _sums(model: Model, trials: Mapping[str, Array], batch: Batch) -> list[Any]:
    def sums(replicate: str, coef: Array) -> Any:
        patterns = _reweighted(batch, replicate)
        if model.link.bounds != model.family.bounds or model.sign:
            # The link can give an impossible mean, which a row of no weight is free to have.
            patterns = patterns.take(np.flatnonzero(patterns.response.total_weight))
        return model.sums(patterns, coef, observed=True)

    with np.errstate(all="ignore"):
        return [sums(name, coef) for name, coef in trials.items()]


def _reweighted(batch: Batch, replicate: str) -> Patterns:
    rows = batch.rows
    weights = rows.frame[replicate].to_numpy(float)
    response = rows.response_of(replace(rows.records, sampling=weights))
    if rows.groups is not None:
        # A pattern with no weight has no mean of its own, and any will do.
        empty = response.weight == 0
        response.y[empty] = batch.response.y[empty]
        if response.rest is not None:
            response.rest[empty] = 1 - response.y[empty]
    return Patterns(batch.working, response, batch.offset, Basis())
