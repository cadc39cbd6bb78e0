"""Run a fitter, and verify that a maximum-likelihood fitter has found the maximum.

At a maximum the score is 0. The distance from it is measured by the Newton decrement,
√(score′ information⁻¹ score), which is the length of the next Newton step in standard errors
(Boyd and Vandenberghe 2004).
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import listing, quote
from weightkinds.errors import InvalidOption, NotEstimable, WeightKindsError
from weightkinds.glm.design.aliasing import well_conditioned_basis
from weightkinds.glm.design.matrix import DesignMatrix
from weightkinds.glm.fitting.answer import Answer, ask, fitter_error
from weightkinds.glm.fitting.boundary import has_boundary, interior_start, refuse_near_boundary
from weightkinds.glm.fitting.contract import Fitter
from weightkinds.glm.fitting.extra_parameters import estimate_parameters
from weightkinds.glm.fitting.multistart import higher_maximum
from weightkinds.glm.fitting.newton import ill_conditioned_error
from weightkinds.glm.fitting.problem import Problem
from weightkinds.glm.model.batch import Patterns
from weightkinds.glm.model.evaluation import Evaluation
from weightkinds.glm.model.model import Model
from weightkinds.glm.model.preparing import ModelData

# How far from the maximum an answer may be, in standard errors. No inference can notice so little.
_MAX_DECREMENT = 1e-3
# A step that moves no linear predictor by more than this is rounding error.
_ROUNDING_STEP = 1e-9
# Under separation the next step moves some linear predictor by about 1, however long a fitter runs.
_STEP_THAT_SUGGESTS_SEPARATION = 1e-3
# Rounding error that is magnified so much still leaves the standard errors three digits.
_MAX_MAGNIFICATION = 1e13
_MAX_RESTARTS = 4


def solve(fitter: Fitter, prepared: ModelData, start: Any = None) -> Answer:
    """Run the fitter. Where a likelihood can have several maxima, restart it from a higher one."""
    model = prepared.likelihood.model
    _refuse_aliased(fitter, model)
    start = _read_start(start, model)
    maximises = prepared.spec.maximises
    if maximises and has_boundary(model):
        start = interior_start(prepared)
    if not maximises or model.family.concave(model.link):
        return _solve_with_parameters(fitter, prepared, start)
    for attempt in range(_MAX_RESTARTS):
        try:
            answer = _solve_with_parameters(fitter, prepared, start)
        except NotEstimable as error:
            # Another start cannot help if the error names the rows that cause it.
            if attempt > 0 or error.rows:
                raise
            start = higher_maximum(prepared.likelihood, None)
            if start is None:
                raise
            continue
        start = higher_maximum(answer.prepared.likelihood, answer.point)
        if start is None:
            return answer
    raise fitter_error(fitter.name, "stops short of the highest maximum, even when it starts there")


def require_maximum(fitter: str, point: Evaluation, dispersion: float) -> None:
    """The score equations must hold, to a small fraction of a standard error."""
    if point.singular:
        raise fitter_error(fitter, "gave coefficients at which the information is singular")
    if point.decrement <= _MAX_DECREMENT * np.sqrt(dispersion) or point.movement <= _ROUNDING_STEP:
        return
    distance = point.decrement / np.sqrt(dispersion) if dispersion else np.inf
    raise fitter_error(
        fitter,
        f"did not solve the score equations: its answer is {distance:.2g} standard errors "
        "from the maximum.\nHint: it may have stopped early, left a penalty on, or misread "
        "the weight or the offset. wk.testing.check_fitter tells which",
    )


def _solve_with_parameters(fitter: Fitter, prepared: ModelData, start: Array | None) -> Answer:
    """The core estimates the family's free parameters, and the fitter takes them as fixed."""
    family, maximises = prepared.spec.family, prepared.spec.maximises
    solve_once = _maximum if maximises else _other_estimate
    if not family.free:
        return solve_once(fitter, prepared, start)
    problem = Problem(prepared)
    try:
        joint = estimate_parameters(prepared.likelihood, family, start, problem.require_estimable)
    except NotEstimable:
        problem.require_estimable()
        raise
    prepared = prepared.with_model(replace(prepared.likelihood.model, family=joint.family))
    answer = solve_once(fitter, prepared, joint.coef if maximises else start)
    return replace(answer, joint_maximum=joint)


def _maximum(fitter: Fitter, prepared: ModelData, start: Array | None) -> Answer:
    """Whatever goes wrong with a maximum-likelihood fit, separation is looked for first."""
    problem = Problem(prepared, start)
    bounded = has_boundary(problem.model)
    try:
        answer = ask(fitter, prepared, problem)
    except WeightKindsError as error:
        problem.require_estimable()
        if isinstance(error, NotEstimable) and bounded and start is not None:
            refuse_near_boundary(prepared, start)
        raise
    point = answer.point
    # Under separation the next step stays large until rounding error makes the information
    # ill-conditioned. So a small step from well-conditioned information rules separation out.
    if _is_ill_conditioned(point) or point.movement > _STEP_THAT_SUGGESTS_SEPARATION:
        problem.require_estimable()
    _require_possible_means(fitter, point)
    if bounded and _is_held_by_boundary(problem, point):
        refuse_near_boundary(prepared, point.coef)
    return _in_safe_basis(answer)


def _other_estimate(fitter: Fitter, prepared: ModelData, start: Array | None) -> Answer:
    """An estimate that is not maximum likelihood has no equations that the core could verify."""
    answer = ask(fitter, prepared, Problem(prepared, start))
    if answer.predictor is not None:
        return answer
    _require_possible_means(fitter, answer.point)
    return answer if prepared.spec.keeps_aliased else _in_safe_basis(answer)


def _require_possible_means(fitter: Fitter, point: Evaluation) -> None:
    if point.log_kernel == -np.inf:
        raise fitter_error(fitter.name, "gave coefficients at which some mean is impossible")


def _is_ill_conditioned(point: Evaluation) -> bool:
    return point.singular or bool(point.factor.ill_conditioned.any())


def _is_held_by_boundary(problem: Problem, point: Evaluation) -> bool:
    """Whether this is a maximum by the observed information, but far from one by the expected.

    The two differ so much only where a mean is about to become impossible.
    """
    if point.singular or point.decrement <= _MAX_DECREMENT or point.movement <= _ROUNDING_STEP:
        return False
    observed = problem.evaluate(point.coef, observed=True)
    return not observed.singular and observed.movement < 10 * _ROUNDING_STEP


def _in_safe_basis(answer: Answer) -> Answer:
    """If the information is ill-conditioned, change to a basis in which it is not."""
    point, prepared = answer.point, answer.prepared
    if not _is_ill_conditioned(point):
        return answer
    weighted = prepared.batches.map(partial(_with_irls_weights, point.model, point.working_coef))
    prepared = prepared.with_columns(
        np.arange(len(point.model.kept)), well_conditioned_basis(weighted)
    )
    point = prepared.likelihood.evaluate(point.coef)
    if not point.singular and point.factor.magnification > _MAX_MAGNIFICATION:
        raise ill_conditioned_error()
    return replace(answer, prepared=prepared, evaluation=point)


def _with_irls_weights(
    model: Model, working_coef: Array, patterns: Patterns
) -> tuple[DesignMatrix, Array]:
    eta = model.eta(patterns.working, patterns.offset, working_coef)
    return patterns.design, model.weights(eta, patterns.response)


def _read_start(start: Any, model: Model) -> Array | None:
    """The user's starting values, given by name or in order, with or without the aliased ones."""
    if start is None:
        return None
    refusal = InvalidOption(f"start= needs a finite number for each of {listing(model.names)}.")
    terms = model.coefficients.names
    if isinstance(start, Mapping | pd.Series) and set(terms) <= set(start.keys()):
        start = [start[term] for term in terms]
    try:
        values = np.array(start, float)
    except (TypeError, ValueError):
        raise refusal from None
    if values.shape == (len(model.names),):
        values = values[model.estimated]
    if values.shape != (model.rank,) or not np.isfinite(values).all():
        raise refusal
    return values


def _refuse_aliased(fitter: Fitter, model: Model) -> None:
    """Dropping a column changes a penalised estimate, so a fitter must ask for that."""
    default = "drop" if fitter.supports.estimator == "ml" else "refuse"
    if (fitter.supports.aliased or default) != "refuse" or model.estimated.all():
        return
    aliased = list(compress(model.names, ~model.estimated))
    raise NotEstimable(
        f"The design has collinear columns: earlier ones determine {listing(aliased)}. Dropping "
        f"them could change the estimates of the fitter {quote(fitter.name)}.\n"
        "Hint: remove those terms. The fitter's author can allow them with "
        'Support(aliased="keep") or Support(aliased="drop").',
        terms=aliased,
    )
