"""Run a fitter, and trust nothing that it says."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weightkinds.blocks import Array
from weightkinds.design.basis import safe_basis
from weightkinds.display import counted, kind_of, printable, quote
from weightkinds.errors import FitterError, WeightKindsError
from weightkinds.fitting.contract import Fitter, Solution
from weightkinds.fitting.problem import Problem
from weightkinds.model.evaluation import Evaluation

_STANDARD_ERRORS_OFF = 1e-3
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Answer:
    """A solution of the right shape, and the likelihood at it."""

    point: Evaluation
    covariance: Array | None
    trace: Array | None


def solve(fitter: Fitter, problem: Problem) -> Answer:
    """Whatever goes wrong with a maximum-likelihood fit, separation is looked for first."""
    likelihood = fitter.supports.estimator == "ml"
    try:
        answer = _ask(fitter, problem)
    except WeightKindsError:
        if likelihood and (separation := problem._separation):
            raise separation from None
        raise
    point = answer.point
    fragile = point.singular or point._factor.fragile.any()
    # Under separation the next step stays large however long a fitter runs, until rounding error
    # makes the information fragile. So a small step from sound information rules it out.
    if likelihood and (fragile or point.movement > 1e-3):
        problem.require_estimable()
    if point.log_kernel == -np.inf:
        raise _fault(fitter.name, "gave coefficients at which some mean is impossible")
    if fragile:
        surface = point._surface
        weights = surface.weights_at(point.linear_predictor)
        surface = replace(surface, basis=safe_basis(surface.design, weights))
        answer = replace(answer, point=Evaluation(surface, point.coef))
    return answer


def require_maximum(fitter: str, point: Evaluation, dispersion: float) -> None:
    """The score equations must hold, to a small fraction of a standard error."""
    if point.singular:
        raise _fault(fitter, "gave coefficients at which the information is singular")
    allowed = _STANDARD_ERRORS_OFF * np.sqrt(dispersion)
    if not (point.decrement <= allowed or point.movement <= _ROUNDING):
        distance = point.decrement / np.sqrt(dispersion) if dispersion else np.inf
        raise _fault(
            fitter,
            f"did not solve the score equations: its answer is {distance:.2g} standard errors "
            "from the maximum.\nHint: it may have stopped early, left a penalty on, or misread "
            "the weight or the offset. wk.testing.check_fitter tells which",
        )


def _ask(fitter: Fitter, problem: Problem) -> Answer:
    name, columns = fitter.name, len(problem.terms)
    try:
        solution = fitter.solve(problem)
    except WeightKindsError:
        raise
    except (Exception, SystemExit) as error:
        raise _fault(name, f"failed with {type(error).__name__}: {printable(error)}") from error
    if not isinstance(solution, Solution):
        raise _fault(name, f"returned {kind_of(solution)}, not a wk.Solution")
    coef = _array(name, "coefficients", solution.coef, (columns,))
    covariance = trace = None
    if solution.covariance is not None and fitter.supports.estimator != "ml":
        covariance = _array(name, "a covariance", solution.covariance, (columns, columns))
        sizes = np.sqrt(np.abs(covariance.diagonal()))
        lopsided = np.abs(covariance - covariance.T) > 1e-6 * np.outer(sizes, sizes)
        if (covariance.diagonal() <= 0).any() or lopsided.any():
            raise _fault(name, "gave a covariance that is not symmetric with positive variances")
    if solution.trace is not None:
        trace = _array(name, "a trace", solution.trace, (-1, columns))
    return Answer(problem.evaluate(coef), covariance, trace)


def _array(fitter: str, what: str, value: Any, shape: tuple[int, ...]) -> Array:
    """`value` as finite floats of this shape, in which −1 stands for any length."""
    try:
        array = np.array(value, float)
    except (TypeError, ValueError) as error:
        raise _fault(fitter, f"gave {what} that are not numbers") from error
    wanted = array.shape[:1] + shape[1:] if shape[0] < 0 else shape
    if array.shape != wanted or array.ndim != len(shape):
        raise _fault(
            fitter,
            f"gave {what} of shape {array.shape}, where X has {counted(shape[-1], 'column')}",
        )
    if not np.isfinite(array).all():
        raise _fault(fitter, f"gave {what} with a value that is not finite")
    return array


def _fault(fitter: str, what: str) -> FitterError:
    return FitterError(f"The fitter {quote(fitter)} {what.rstrip('.')}.")
