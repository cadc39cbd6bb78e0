"""Run a fitter, and trust nothing that it says."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import counted, kind_of, listing, printable, quote
from weightkinds.errors import (
    FitterError,
    InvalidModel,
    NotEstimable,
    Unsupported,
    WeightKindsError,
)
from weightkinds.glm.design.basis import safe_basis
from weightkinds.glm.design.matrix import Design
from weightkinds.glm.fitting.boundary import blame_edge, has_edge, start_inside
from weightkinds.glm.fitting.contract import Fitter, PredictingFitter, Solution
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
_ASYMMETRY = 1e-6  # In a correlation. Inverting a symmetric matrix leaves far less.
_CELLS_PREDICTED_AT_ONCE = 1 << 24  # 128 MB of floats.


@dataclass(frozen=True)
class Predictor:
    """A fitter that makes its own predictions, with the state that it returned."""

    fitter: PredictingFitter
    state: Any

    def mean(self, model: Model, design: Design, offset: Array | None) -> Array:
        """Predict the rows of `model.encoding.design(frame)`: a row of results for each outcome.

        The dense matrix is built for one block of rows at a time.
        """
        design = design.select(model.kept)
        means = np.empty((len(model.family.outcomes) or 1, design.rows))
        step = max(_CELLS_PREDICTED_AT_ONCE // design.columns, 1)
        for first in range(0, design.rows, step):
            rows = np.arange(first, min(first + step, design.rows))
            block = design if len(rows) == design.rows else design.take(rows)
            block_offset = np.zeros(len(rows)) if offset is None else offset[rows]
            means[:, rows] = self._predict(model, block.matrix(), block_offset).T
        return means

    def _predict(self, model: Model, X: Array, offset: Array) -> Array:
        name, outcomes = self.fitter.name, len(model.family.outcomes)
        with _blaming(name):
            mean = np.asarray(self.fitter.predict(self.state, X, offset), float)
        shape = (len(X), outcomes) if outcomes else (len(X),)
        if mean.shape != shape:
            raise _fault(name, f"gave predictions of shape {mean.shape}, and not {shape}")
        if np.isnan(mean).any():
            raise _fault(name, "gave a prediction that is NaN")
        return mean


@dataclass(frozen=True)
class Answer:
    """A fitter's solution, after its checks. The other attributes are as in `Solution`.

    Attributes:
        prepared: The data, in the basis and under the family that `point` is in.
        evaluation: The likelihood at the coefficients. None if the fitter gave no coefficients.
        df: The degrees of freedom of each coefficient.
        predictor: Makes the predictions, if the fitter has its own.
        predicts: What a prediction is, as in `Support`. None if that is not known.
        tuned: The joint maximum, if the family had free parameters.
    """

    prepared: Prepared
    evaluation: Evaluation | None
    trace: Array | None = None
    covariance: Array | None = None
    df: Array | None = None
    draws: Array | None = None
    parameters: Mapping[str, float] = field(default_factory=dict)
    statistics: Mapping[str, float] = field(default_factory=dict)
    log_likelihood: float | None = None
    predictor: Predictor | None = None
    predicts: str | None = "mean"
    tuned: Tuned | None = None

    @property
    def model(self) -> Model:
        return self.prepared.likelihood.model

    @property
    def point(self) -> Evaluation:
        """The likelihood at the coefficients. Without coefficients, it raises `Unsupported`."""
        if self.evaluation is None:
            spec = self.prepared.spec
            raise Unsupported(
                f"The fitter {quote(spec.fitter)} gives no coefficients for its "
                f"{printable(spec.estimator)} model.\nHint: use predict, margins or effect."
            )
        return self.evaluation

    def require_predictions(self) -> str:
        """Say what a prediction is, or raise `Unsupported` if the fitter has not said."""
        if self.predicts is None:
            raise Unsupported(
                f"The fitter {quote(self.prepared.spec.fitter)} has parameters of its own "
                f"({listing(self.parameters)}), so its coefficients alone may not give the mean, "
                "and there are no predictions.\n"
                "Hint: its author can add a method predict, or declare Support(predicts=...)."
            )
        return self.predicts


def solve(fitter: Fitter, prepared: Prepared, start: Any = None) -> Answer:
    """Where a likelihood can have several maxima, the fitter starts again from any higher one."""
    model = prepared.likelihood.model
    _refuse_aliased(fitter, model)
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
    if answer.evaluation is None or prepared.spec.keeps_aliased:
        return answer
    point = answer.point
    fragile = point.singular or point.factor.fragile.any()
    # Under separation the next step stays large however long a fitter runs, until rounding error
    # makes the information fragile. So a small step from sound information rules it out.
    if maximises and (fragile or point.movement > 1e-3):
        problem.require_estimable()
    if point.log_kernel == -np.inf and answer.predictor is None:
        raise _fault(fitter.name, "gave coefficients at which some mean is impossible")
    if maximises and has_edge(point.model) and not point.singular and _upset(problem, point):
        blame_edge(prepared, point.coef)
    if fragile:
        basis = safe_basis(
            prepared.batches.map(partial(_weighted, point.model, point.working_coef))
        )
        prepared = prepared.narrowed(np.arange(len(point.model.kept)), basis)
        answer = replace(
            answer, prepared=prepared, evaluation=prepared.likelihood.evaluate(point.coef)
        )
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
    with _blaming(name):
        solution = fitter.solve(problem)
    if not isinstance(solution, Solution):
        raise _fault(name, f"returned {kind_of(solution)}, not a wk.Solution")
    answer = Answer(prepared, evaluation=None)
    if solution.coef is not None:
        coef = _array(name, "coefficients", solution.coef, (columns,))
        answer = replace(answer, evaluation=problem.evaluate(coef))
    elif prepared.spec.maximises or solution.state is None:
        raise _fault(
            name,
            "gave no coefficients.\nHint: only a fitter that names its estimator, and returns a "
            "state for its own predictions, may leave them out",
        )
    if solution.trace is not None:
        answer = replace(answer, trace=_array(name, "a trace", solution.trace, (-1, columns)))
    if prepared.spec.maximises:
        return answer
    answer = _with_parameters(answer, name, solution)
    answer = _with_predictions(answer, fitter, solution)
    # A fitter takes sampling weights for copies, so its standard errors would be far too small.
    if prepared.spec.sampled:
        return replace(answer, log_likelihood=None)
    return _with_uncertainty(answer, name, solution)


def _with_parameters(answer: Answer, name: str, solution: Solution) -> Answer:
    if solution.log_likelihood is not None:
        value = _array(name, "a log-likelihood", [solution.log_likelihood], (1,)).item()
        answer = replace(answer, log_likelihood=value)
    return replace(
        answer,
        parameters=_named_numbers(name, "parameter", solution.parameters),
        statistics=_named_numbers(name, "statistic", solution.statistics),
    )


def _named_numbers(fitter: str, noun: str, given: Mapping[str, float] | None) -> dict[str, float]:
    try:
        numbers = {str(key): float(value) for key, value in dict(given or {}).items()}
    except (TypeError, ValueError) as error:
        raise _fault(fitter, f"gave {noun}s that are not numbers by name") from error
    if np.isnan(list(numbers.values())).any():
        raise _fault(fitter, f"gave a {noun} that is NaN")
    return numbers


def _with_predictions(answer: Answer, fitter: Fitter, solution: Solution) -> Answer:
    declared = fitter.supports.predicts
    if solution.state is not None:
        if not isinstance(fitter, PredictingFitter):
            raise _fault(fitter.name, "gave a state, but has no method predict(state, X, offset)")
        predictor = Predictor(fitter, solution.state)
        return replace(answer, predictor=predictor, predicts=declared or "mean")
    if declared is not None:
        return replace(answer, predicts=declared)
    if answer.parameters:
        return replace(answer, predicts=None)
    return replace(answer, predicts="conditional" if fitter.supports.groups else "mean")


def _with_uncertainty(answer: Answer, name: str, solution: Solution) -> Answer:
    columns = answer.model.rank
    if solution.covariance is None and solution.draws is None:
        if solution.df is not None:
            raise _fault(name, "gave df, but no covariance")
        return answer
    if solution.coef is None:
        raise _fault(name, "gave a covariance or draws, but no coefficients")
    if solution.draws is not None:
        if solution.covariance is not None or solution.df is not None:
            raise _fault(name, "gave draws, which decide the intervals, and a covariance or df too")
        draws = _array(name, "draws", solution.draws, (-1, columns))
        if len(draws) < 2:
            raise _fault(name, "gave fewer than 2 draws")
        return replace(answer, draws=draws, covariance=np.atleast_2d(np.cov(draws, rowvar=False)))
    covariance = _array(name, "a covariance", solution.covariance, (columns, columns))
    sizes = np.sqrt(np.abs(covariance.diagonal()))
    asymmetric = np.abs(covariance - covariance.T) > _ASYMMETRY * np.outer(sizes, sizes)
    if (covariance.diagonal() <= 0).any() or asymmetric.any():
        raise _fault(name, "gave a covariance that is not symmetric with positive variances")
    if solution.df is None:
        return replace(answer, covariance=covariance)
    try:
        df = np.broadcast_to(np.asarray(solution.df, float), columns).copy()
    except (TypeError, ValueError) as error:
        raise _fault(name, "gave df that are not one number, or one per coefficient") from error
    if not (df > 0).all():
        raise _fault(name, "gave df that are not above 0")
    return replace(answer, covariance=covariance, df=df)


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


@contextmanager
def _blaming(fitter: str) -> Iterator[None]:
    """Turn an error in a fitter's own code into a `FitterError` that names it."""
    try:
        yield
    except WeightKindsError:
        raise
    except (Exception, SystemExit) as error:
        raise _fault(fitter, f"failed with {type(error).__name__}: {printable(error)}") from error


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
