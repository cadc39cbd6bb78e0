"""Firth's bias reduction, whose estimates are finite even under separation.

It solves the adjusted score equations U(β) + ½ X′(h × μ″/μ′) = 0, where h is the leverage (Firth
1993; Kosmidis and Firth 2009), by quasi-Fisher scoring with step halving, from several starts.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

import weightkinds as wk

Array = NDArray[np.float64]

_MAX_STEPS = 500
_HALVINGS = 30
# No step moves a linear predictor further than this, unless the predictors are already large.
_LARGEST_MOVE = 5.0
# The iteration has converged when no linear predictor moves by more than this share of the largest.
_CLOSE = 1e-10
# Steps below this size that no longer shrink are rounding error.
_ROUNDING = 1e-7
# An iterate whose linear predictors are this near a known solution is heading for it.
_SAME_ROOT = 0.05
# A penalised log-likelihood must be higher by more than rounding error to count as better.
_HIGHER = 1e-9
# Below this product of the columns and the largest Var η, the solution is unique: see `_is_unique`.
_UNIQUE_BELOW = 0.45
# How many rows of high variance, and how many of high leverage, each give a further start.
_ROWS_TRIED = 6
# The relative rounding error of a log-likelihood that sums many rows.
_KERNEL_RTOL = 1e-12
# A start need be no nearer to the maximum-likelihood estimate than a step that moves η so far.
_NEAR_MAXIMUM = 1e-2
# If that estimate is infinite, the iterates after these numbers of steps are the starts.
_STEPS_TO_STARTS = (6, 12, 24)


class FirthFitter:
    """Solves score + ½ X′(leverage × μ″/μ′) = 0, which removes the bias of order 1/n.

    Of several solutions it gives the one at which log-likelihood + ½ log |information| is highest.
    The covariance is the inverse of the information there.

    >>> frame = pd.DataFrame({"y": [0], "n": [10]})
    >>> fit = wk.fit(wk.validate(frame, wk.Binomial("y", trials="n")), fitter="firth")
    >>> round(fit.predict().item(), 4)  # half a success in eleven trials
    0.0455
    """

    name = "firth"
    supports = wk.Support(
        models={
            ("binomial", "logit"),
            ("binomial", "probit"),
            ("binomial", "cloglog"),
            ("poisson", "log"),
        },
        estimator="firth",
        aliased="drop",
    )

    def solve(self, problem: wk.Problem) -> wk.Solution:
        search = _Search(problem)
        for start in (problem.start, problem.guess()):
            if start is not None:
                search.solve_from(start)
        if search.best is None or not _is_unique(search.best):
            for start in _towards_maximum_likelihood(problem):
                search.solve_from(start)
        explored = None
        while search.best is not explored and search.best and not _is_unique(search.best):
            explored = search.best
            for start in _neighbours(problem, explored):
                search.solve_from(start)
        if search.best is None:
            raise wk.NotEstimable(
                "Firth's adjusted score equations were not solved from any start.\n"
                "Hint: try the logit link or fewer terms, or pass start=."
            )
        return wk.Solution(search.best.coef, covariance=search.best.covariance, trace=search.trace)


class _Search:
    """The solutions found so far, the best of them, and the iterates that led to it."""

    def __init__(self, problem: wk.Problem) -> None:
        self._problem = problem
        self._roots: list[Array] = []
        self.best: wk.Evaluation | None = None
        self.trace: list[Array] = []

    def solve_from(self, start: Array) -> None:
        trace = []
        for point, converged in _iterates(self._problem, start):
            trace.append(point.coef)
            eta = point.linear_predictor
            if any(np.abs(eta - root).max() < _SAME_ROOT for root in self._roots):
                return
            if converged:
                self._roots.append(eta)
                if self.best is None or _penalised(point) > _penalised(self.best) + _HIGHER:
                    self.best, self.trace = point, trace
                return


def _penalised(point: wk.Evaluation) -> float:
    return point.log_kernel + point.log_determinant / 2


def _is_unique(point: wk.Evaluation) -> bool:
    """Whether the data hold every η so firmly that no other maximum can be higher.

    With a canonical link the penalised likelihood is concave wherever every Var η is below 2.
    Moving each η by up to t changes that variance by at most a factor eᵗ, and the penalty by at
    most t × columns / 2. Below this bound the likelihood loses more before the concavity can end.
    """
    return bool(len(point.coef) * point.predictor_variance.max() < _UNIQUE_BELOW)


def _towards_maximum_likelihood(problem: wk.Problem) -> Iterator[Array]:
    """The maximum-likelihood estimate, or points on the way to it if it is infinite."""
    point = problem.evaluate(problem.guess())
    for steps in range(max(_STEPS_TO_STARTS) + 1):
        if point.singular:
            return
        if point.movement < _NEAR_MAXIMUM:
            yield point.coef
            return
        if steps in _STEPS_TO_STARTS:
            yield point.coef
        point, _ = _step(problem, point, point.step, 1.0, lambda each: each.log_kernel)


def _neighbours(problem: wk.Problem, point: wk.Evaluation) -> Iterator[Array]:
    """Maxima differ in which rows have the leverage, so these starts hand it to other rows."""
    eta, variance = point.linear_predictor, point.predictor_variance

    def moving(row: int, distance: float) -> Array:
        x = problem.dot(np.arange(len(eta)) == row)
        return np.asarray(point.coef + distance / variance[row] * point.solve(x))

    # A row of trials has most information at η = 0, and a count has more as η rises.
    trials = problem.family == "binomial"
    inwards = -eta if trials else np.maximum(eta.max() - eta, 1)
    for row in _largest(variance):
        if variance[row] > 1:
            yield moving(row, inwards[row])
    for row in _largest(point.leverage):
        yield moving(row, np.copysign(3 * np.sqrt(variance[row]), -inwards[row]))
    yield from (point.coef * 2, point.coef / 2, point.coef * 0)


def _largest(values: Array) -> list[int]:
    """The rows with the largest values, with one row for all of its copies."""
    rows: list[int] = np.unique(-values.round(7), return_index=True)[1][:_ROWS_TRIED].tolist()
    return rows


def _iterates(problem: wk.Problem, start: Array) -> Iterator[tuple[wk.Evaluation, bool]]:
    """The iterates, each with whether it is a solution. They end early if they lead nowhere."""
    point = problem.evaluate(start)
    if point.singular:
        return
    score = _adjusted_score(problem, point)
    length = 1.0
    least = np.inf
    for _ in range(_MAX_STEPS):
        step = point.solve(score)
        move = float(np.abs(problem.times(step)).max())
        size = float(np.abs(point.linear_predictor).max())
        # With a covariate far from 0, rounding error stops the steps from shrinking any further.
        yield point, move <= _CLOSE * max(size, 1) or least <= move <= _ROUNDING
        least = min(least, move)
        length = min(length, max(_LARGEST_MOVE, size / 2) / move)
        # Some fall is allowed, as off the canonical link a solution is not quite at the maximum.
        point, length = _step(problem, point, step, length, _penalised, allowed_fall=0.5)
        if not length:
            return
        # Where leverages are high the information understates the curvature, and whole steps swing
        # to and fro. The fall of the score along this step gives the length for the next one.
        before, score = step @ score, _adjusted_score(problem, point)
        fall = before - step @ score
        length = float(np.clip(length * before / fall, 0.05, 2.0)) if fall > 0 else 1.0


def _step(
    problem: wk.Problem,
    point: wk.Evaluation,
    step: Array,
    length: float,
    objective: Callable[[wk.Evaluation], float],
    allowed_fall: float = 0.0,
) -> tuple[wk.Evaluation, float]:
    """Halve the step until the objective holds up. The length is 0 if it never does."""
    floor = objective(point) - allowed_fall - _KERNEL_RTOL * abs(point.log_kernel)
    for _ in range(_HALVINGS):
        trial = problem.evaluate(point.coef + length * step)
        if not trial.singular and objective(trial) >= floor:
            return trial, length
        length /= 2
    return point, 0.0


def _adjusted_score(problem: wk.Problem, point: wk.Evaluation) -> Array:
    return point.score + problem.dot(point.leverage * point.link_curvature) / 2


@wk.hookimpl
def weightkinds_fitters() -> list[wk.Fitter]:
    return [FirthFitter()]
