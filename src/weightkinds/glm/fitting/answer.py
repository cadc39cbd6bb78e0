"""A fitter's solution, checked for its form. Nothing that a fitter says is trusted."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from threading import Lock, get_ident
from typing import Any

import numpy as np

from weightkinds.blocks import Array
from weightkinds.display import counted, kind_of, listing, printable, quote
from weightkinds.errors import FitterError, Unsupported, WeightKindsError
from weightkinds.glm.design.matrix import DesignMatrix
from weightkinds.glm.fitting.contract import Fitter, PredictingFitter, Solution
from weightkinds.glm.fitting.extra_parameters import JointMaximum
from weightkinds.glm.fitting.problem import Problem
from weightkinds.glm.model.evaluation import Evaluation
from weightkinds.glm.model.model import Model
from weightkinds.glm.model.preparing import ModelData

_ASYMMETRY = 1e-6  # In a correlation. Inverting a symmetric matrix leaves far less.
_CELLS_PREDICTED_AT_ONCE = 1 << 24  # 128 MB of floats.


@dataclass(frozen=True)
class Predictor:
    """A fitter that makes its own predictions, with the state that it returned."""

    fitter: PredictingFitter
    state: Any

    def mean(self, model: Model, design: DesignMatrix, offset: Array | None) -> Array:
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
        with _running(name):
            mean = np.asarray(self.fitter.predict(self.state, X, offset), float)
        shape = (len(X), outcomes) if outcomes else (len(X),)
        if mean.shape != shape:
            raise fitter_error(name, f"gave predictions of shape {mean.shape}, and not {shape}")
        if np.isnan(mean).any():
            raise fitter_error(name, "gave a prediction that is NaN")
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
        joint_maximum: The joint maximum, if the family had free parameters.
    """

    prepared: ModelData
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
    joint_maximum: JointMaximum | None = None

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


def ask(fitter: Fitter, prepared: ModelData, problem: Problem) -> Answer:
    """Call the fitter, and check the shape and the values of all that it returns."""
    name, columns = fitter.name, len(problem.terms)
    with _running(name):
        solution = fitter.solve(problem)
    if not isinstance(solution, Solution):
        raise fitter_error(name, f"returned {kind_of(solution)}, not a wk.Solution")
    answer = Answer(prepared, evaluation=None)
    if solution.coef is not None:
        coef = _array(name, "coefficients", solution.coef, (columns,))
        # The problem remembers its last evaluation, but may have rescaled the sampling weights.
        likelihood = prepared.likelihood if problem.rescaled else problem
        answer = replace(answer, evaluation=likelihood.evaluate(coef))
    elif prepared.spec.maximises or solution.state is None:
        raise fitter_error(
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
        raise fitter_error(fitter, f"gave {noun}s that are not numbers by name") from error
    if np.isnan(list(numbers.values())).any():
        raise fitter_error(fitter, f"gave a {noun} that is NaN")
    return numbers


def _with_predictions(answer: Answer, fitter: Fitter, solution: Solution) -> Answer:
    declared = fitter.supports.predicts
    if solution.state is not None:
        if not isinstance(fitter, PredictingFitter):
            raise fitter_error(
                fitter.name, "gave a state, but has no method predict(state, X, offset)"
            )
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
            raise fitter_error(name, "gave df, but no covariance")
        return answer
    if solution.coef is None:
        raise fitter_error(name, "gave a covariance or draws, but no coefficients")
    if solution.draws is not None:
        if solution.df is not None:
            raise fitter_error(name, "gave df, but with draws there are no t tests")
        draws = _array(name, "draws", solution.draws, (-1, columns))
        if len(draws) < 2:
            raise fitter_error(name, "gave fewer than 2 draws")
        return replace(answer, draws=draws, covariance=np.atleast_2d(np.cov(draws, rowvar=False)))
    covariance = _array(name, "a covariance", solution.covariance, (columns, columns))
    sizes = np.sqrt(np.abs(covariance.diagonal()))
    asymmetric = np.abs(covariance - covariance.T) > _ASYMMETRY * np.outer(sizes, sizes)
    if (covariance.diagonal() <= 0).any() or asymmetric.any():
        raise fitter_error(name, "gave a covariance that is not symmetric with positive variances")
    if solution.df is None:
        return replace(answer, covariance=covariance)
    try:
        df = np.broadcast_to(np.asarray(solution.df, float), columns).copy()
    except (TypeError, ValueError) as error:
        raise fitter_error(
            name, "gave df that are not one number, or one per coefficient"
        ) from error
    if not (df > 0).all():
        raise fitter_error(name, "gave df that are not above 0")
    return replace(answer, covariance=covariance, df=df)


class _WarningsGuard:
    """Restores the state of `warnings` after fitters have run on several threads at once.

    Backends use `warnings.catch_warnings`, which is not thread-safe. If two uses overlap, the later
    one restores the filters of the earlier one, which often ignore every warning.
    """

    # What `catch_warnings` replaces.
    _STATE = ("filters", "showwarning", "_showwarnmsg_impl")

    def __init__(self) -> None:
        self._lock = Lock()
        self._threads: list[int] = []
        self._overlapped = False
        self._saved: dict[str, Any] = {}

    @contextmanager
    def guarded(self) -> Iterator[None]:
        thread = get_ident()
        with self._lock:
            if not self._threads:
                self._saved = {name: getattr(warnings, name) for name in self._STATE}
                self._overlapped = False
            elif thread not in self._threads:
                self._overlapped = True
            self._threads.append(thread)
        try:
            yield
        finally:
            with self._lock:
                self._threads.remove(thread)
                if self._overlapped and not self._threads:
                    vars(warnings).update(self._saved)


_WARNINGS = _WarningsGuard()


@contextmanager
def _running(fitter: str) -> Iterator[None]:
    """Run a fitter's own code. An error in it becomes a `FitterError` that names the fitter."""
    try:
        with _WARNINGS.guarded():
            yield
    except WeightKindsError:
        raise
    except (Exception, SystemExit) as error:
        raise fitter_error(
            fitter, f"failed with {type(error).__name__}: {printable(error)}"
        ) from error


def _array(fitter: str, what: str, value: Any, shape: tuple[int, ...]) -> Array:
    """`value` as finite floats of this shape, in which −1 stands for any length."""
    try:
        array = np.array(value, float)
    except (TypeError, ValueError) as error:
        raise fitter_error(fitter, f"gave {what} that are not numbers") from error
    has_shape = array.ndim == len(shape) and all(
        wanted in (length, -1) for length, wanted in zip(array.shape, shape, strict=True)
    )
    if not has_shape:
        raise fitter_error(
            fitter,
            f"gave {what} of shape {array.shape}, where X has {counted(shape[-1], 'column')}",
        )
    if not np.isfinite(array).all():
        raise fitter_error(fitter, f"gave {what} with a value that is not finite")
    return array


def fitter_error(fitter: str, what: str) -> FitterError:
    return FitterError(f"The fitter {quote(fitter)} {what.rstrip('.')}.")
