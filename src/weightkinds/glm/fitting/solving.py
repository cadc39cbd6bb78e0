"""Run a fitter, and trust nothing that it says."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import counted, kind_of, listing, printable, quote
from weightkinds.errors import FitterError, InvalidModel, NotEstimable, WeightKindsError
from weightkinds.glm.design.basis import safe_basis
from weightkinds.glm.design.matrix import Design
from weightkinds.glm.fitting.boundary import blame_edge, has_edge, start_inside
from weightkinds.glm.fitting.contract import Fitter, Solution
from weightkinds.glm.fitting.extra_parameters import Tuned, tune
from weightkinds.glm.fitting.multistart import higher_maximum
from weightkinds.glm.fitting.newton import lost_in_rounding
from weightkinds.glm.fitting.problem import Problem
from weightkinds.glm.model.batch import Patterns
from weightkinds.glm.model.evaluation import Evaluation
from weightkinds.glm.model.model import Model
from weightkinds.glm.model.preparing import Prepared

_STANDARD_ERRORS_OFF = 1e-3
_ROUNDING = 1e-9
_ATTEMPTS = 4
_MOST_MAGNIFICATION = 1e13  # It leaves the errors three digits.


@dataclass(frozen=True)
class Answer:
    """A solution of the right shape, and the likelihood at it.

    Attributes:
        prepared: The data, in the basis and under the family that `point` is in.
        covariance: From a fitter that does not maximise; `parameters` and `log_likelihood` too.
        tuned: The joint maximum, if the family had free parameters.
    """

    prepared: Prepared
    point: Evaluation
    trace: Array | None = None
    covariance: Array | None = None
    parameters: Mapping[str, float] = field(default_factory=dict)
    log_likelihood: float | None = None
    tuned: Tuned | None = None


def solve(fitter: Fitter, prepared: Prepared, start: Any = None) -> Answer:
    """Where a likelihood can have several maxima, the fitter starts again from any higher one."""
    model = prepared.likelihood.model
    start = _read_start(start, model)
    if prepared.spec.maximises and has_edge(model):
        start = start_inside(prepared)
    if not prepared.spec.maximises or model.family.concave(model.link):
        return _tuned(fitter, prepared, start)
    for attempt in range(_ATTEMPTS):
        try:
            answer = _tuned(fitter, prepared, start)
        except NotEstimable as error:
            if attempt or error.rows:
                raise
            if (start := higher_maximum(prepared.likelihood, None)) is None:
                raise
            continue
        if (start := higher_maximum(answer.prepared.likelihood, answer.point)) is None:
            return answer
    raise _fault(fitter.name, "stops short of the highest maximum, even when it starts there")


def _tuned(fitter: Fitter, prepared: Prepared, start: Array | None) -> Answer:
    """The core estimates the family's free parameters, and the fitter works at those."""
    family = prepared.spec.family
    if not family.free:
        return _verified(fitter, prepared, start)
    problem = Problem(prepared)
    try:
        tuned = tune(prepared.likelihood, family, start, problem.require_estimable)
    except NotEstimable:
        problem.require_estimable()
        raise
    prepared = prepared.under(replace(prepared.likelihood.model, family=tuned.family))
    answer = _verified(fitter, prepared, tuned.coef if prepared.spec.maximises else start)
    return replace(answer, tuned=tuned)


def _verified(fitter: Fitter, prepared: Prepared, start: Array | None) -> Answer:
    """Whatever goes wrong with a maximum-likelihood fit, separation is looked for first."""
    problem, maximises = Problem(prepared, start), prepared.spec.maximises
    try:
        answer = _ask(fitter, prepared, problem)
    except WeightKindsError as error:
        if maximises:
            problem.require_estimable()
            if isinstance(error, NotEstimable) and has_edge(problem.model) and start is not None:
                blame_edge(prepared, start)
        raise
    point = answer.point
    fragile = point.singular or point.factor.fragile.any()
    # Under separation the next step stays large however long a fitter runs, until rounding error
    # makes the information fragile. So a small step from sound information rules it out.
    if maximises and (fragile or point.movement > 1e-3):
        problem.require_estimable()
    if point.log_kernel == -np.inf:
        raise _fault(fitter.name, "gave coefficients at which some mean is impossible")
    if maximises and has_edge(point.model) and not point.singular and _upset(problem, point):
        blame_edge(prepared, point.coef)
    if fragile:
        basis = safe_basis(
            prepared.batches.map(partial(_weighted, point.model, point.working_coef))
        )
        prepared = prepared.narrowed(np.arange(len(point.model.kept)), basis)
        answer = replace(answer, prepared=prepared, point=prepared.likelihood.evaluate(point.coef))
        if not answer.point.singular and answer.point.factor.magnification > _MOST_MAGNIFICATION:
            raise lost_in_rounding()
    return answer


def _upset(problem: Problem, point: Evaluation) -> bool:
    """Whether this is the top by the observed information, and far from it by the expected."""
    if point.decrement <= _STANDARD_ERRORS_OFF or point.movement <= _ROUNDING:
        return False
    observed = problem.evaluate(point.coef, observed=True)
    return not observed.singular and observed.movement < 10 * _ROUNDING


def _weighted(model: Model, working: Array, patterns: Patterns) -> tuple[Design, Array]:
    eta = model.eta(patterns.working, patterns.offset, working)
    return patterns.design, model.weights(eta, patterns.response)


def _read_start(start: Any, model: Model) -> Array | None:
    if start is None:
        return None
    terms = model.coefficients.names
    try:
        if isinstance(start, Mapping | pd.Series) and set(terms) <= set(start.keys()):
            start = [start[term] for term in terms]
        values = np.array(start, float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    values = values[model.estimated] if values.shape == (len(model.names),) else values
    if values.shape != (model.rank,) or not np.isfinite(values).all():
        raise InvalidModel(f"start= needs a finite number for each of {listing(model.names)}.")
    return values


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


def _ask(fitter: Fitter, prepared: Prepared, problem: Problem) -> Answer:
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
    trace = None
    if solution.trace is not None:
        trace = _array(name, "a trace", solution.trace, (-1, columns))
    answer = Answer(prepared, problem.evaluate(coef), trace)
    return answer if prepared.spec.maximises else _with_own_estimates(answer, name, solution)


def _with_own_estimates(answer: Answer, name: str, solution: Solution) -> Answer:
    if solution.covariance is not None:
        covariance = _array(
            name, "a covariance", solution.covariance, (len(answer.point.coef),) * 2
        )
        sizes = np.sqrt(np.abs(covariance.diagonal()))
        lopsided = np.abs(covariance - covariance.T) > 1e-6 * np.outer(sizes, sizes)
        if (covariance.diagonal() <= 0).any() or lopsided.any():
            raise _fault(name, "gave a covariance that is not symmetric with positive variances")
        answer = replace(answer, covariance=covariance)
    if solution.log_likelihood is not None:
        value = _array(name, "a log-likelihood", [solution.log_likelihood], (1,)).item()
        answer = replace(answer, log_likelihood=value)
    try:
        parameters = {
            str(key): float(value) for key, value in dict(solution.parameters or {}).items()
        }
    except (TypeError, ValueError) as error:
        raise _fault(name, "gave parameters that are not numbers by name") from error
    if np.isnan(list(parameters.values())).any():
        raise _fault(name, "gave a parameter that is NaN")
    return replace(answer, parameters=parameters)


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
