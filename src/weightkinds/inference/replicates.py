"""A survey's covariance from replicate weights: the spread of the fits with each of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from weightkinds.batches import Batches, add
from weightkinds.blocks import Array, serial_blas
from weightkinds.design.basis import Basis
from weightkinds.design.structured import dense
from weightkinds.display import quote
from weightkinds.errors import NotEstimable, TooLarge
from weightkinds.inference.sandwich import Spread
from weightkinds.layouts import Survey
from weightkinds.model.batch import Batch, Patterns
from weightkinds.model.evaluation import Evaluation
from weightkinds.model.model import Model

_MOST_STEPS, _MOST_COEFFICIENTS = 200, 2000
_UNDETERMINED = 1e-9  # The share of the full sample's information that counts as none.


def replicated(survey: Survey, point: Evaluation, batches: Batches[Batch]) -> Spread:
    """All replicates start from the full answer and step together, so a step is one pass."""
    if len(point.coef) > _MOST_COEFFICIENTS:
        raise TooLarge(
            f"Replicate weights refit all {len(point.coef):,} coefficients many times. The limit "
            f"is {_MOST_COEFFICIENTS:,}."
        )
    root = point.factor.square_root
    refits = {name: _Refit(np.zeros(len(root)), np.zeros(len(root))) for name in survey.replicates}
    for _ in range(_MOST_STEPS):
        going = {name: refit for name, refit in refits.items() if not refit.done}
        if not going:
            break
        trials = {name: point.working_coef + root @ (r.shift + r.step) for name, r in going.items()}
        sums = batches.fold(partial(_sums, point.model, trials), add)
        with serial_blas(root.size):
            for (name, refit), (kernel, score, information) in zip(
                going.items(), sums, strict=True
            ):
                whitened = root.T @ dense(information) @ root
                if refit.lost is None and not whitened.any():
                    raise NotEstimable(f"The replicate {quote(name)} is 0 in every row of the fit.")
                refit.advance(kernel, score @ root, whitened)
    else:
        raise NotEstimable(
            f"The fit with the replicate {quote(min(going))} did not converge. That happens if, in "
            "the rows to which it gives weight, an outcome is missing or they are separated.\n"
            "Hint: merge rare outcomes, or fit fewer terms."
        )
    shifts = np.array([refit.shift + refit.step for refit in refits.values()]) @ root.T
    lost = root @ np.hstack([refit.lost for refit in refits.values()])
    # Enough to swamp any real variance, and too little to magnify rounding error into one.
    vast = 1e6 * max(refit.shift @ refit.shift for refit in refits.values())
    method = f", {survey.method}" if survey.method else ""
    return Spread(
        survey.variance_scale * shifts.T @ shifts,
        f"design-based; from {len(refits):,} replicate weights{method}",
        design_df=len(refits) - 1,
        undetermined=vast * lost @ lost.T if lost.size else None,
    )


@dataclass
class _Refit:
    """One replicate's climb, on the scale on which the full sample's information is the identity.

    Attributes:
        shift: How far it has come from the full answer.
        lost: The directions that it does not determine, as when it has no row of some level.
    """

    shift: Array
    step: Array
    kernel: float = -np.inf
    lost: Any = None
    done: bool = False

    def advance(self, kernel: float, score: Array, information: Array) -> None:
        """Take in the sums at `shift + step`."""
        if not (kernel >= self.kernel - 1e-12 * abs(self.kernel) and np.isfinite(score).all()):
            self.step = self.step / 2
            return
        before, earlier = np.linalg.norm(self.step), self.kernel
        self.shift, self.kernel = self.shift + self.step, kernel
        sizes, directions = np.linalg.eigh(information)
        known = sizes > _UNDETERMINED * sizes.max()
        self.lost = directions[:, ~known]
        self.step = directions[:, known] @ (score @ directions[:, known] / sizes[known])
        # What is left after this step is at most about as much smaller again.
        length, whole = np.linalg.norm(self.step), np.linalg.norm(self.shift)
        near = length**2 <= 1e-8 * whole * before
        # Steps that neither shrink nor raise the kernel are rounding error.
        stalled = length >= before and kernel - earlier <= 1e-14 * abs(kernel)
        self.done = bool(near or stalled)


def _sums(model: Model, trials: Mapping[str, Array], batch: Batch) -> list[Any]:
    observed = model.family.concave(model.link)

    def sums(replicate: str, coef: Array) -> Any:
        patterns = _reweighted(batch, replicate)
        if model.link.bounds != model.family.bounds or model.sign:
            # The link can give an impossible mean, which a row of no weight is free to have.
            patterns = patterns.take(np.flatnonzero(patterns.response.total_weight))
        return model.sums(patterns, coef, observed)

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
