"""The native fitter: Fisher scoring with step control. It uses only what any plugin can."""

from collections.abc import Iterator
from itertools import islice

from weightkinds.blocks import Array
from weightkinds.errors import NotEstimable
from weightkinds.fitting.contract import MODELS, Fitter, Solution, Support
from weightkinds.fitting.problem import Problem
from weightkinds.hooks import hookimpl
from weightkinds.model.evaluation import Evaluation
from weightkinds.model.likelihood import Likelihood

_MOST_STEPS = 200
_STEPS_FROM_A_GIVEN_START = 30
_STEPS_BEFORE_SUSPICION = 12
_HALVINGS = 40


class NativeFitter:
    name = "native"
    supports = Support(models=MODELS)

    def solve(self, problem: Problem) -> Solution:
        trace: list[Array] = []
        for start, steps in _starts(problem):
            for point, arrived in islice(_climb(problem, start), steps):
                trace.append(point.coef)
                if arrived:
                    return Solution(point.coef, trace=trace)
                if len(trace) == _STEPS_BEFORE_SUSPICION and point.movement > 1e-3:
                    problem.require_estimable()
        raise NotEstimable(
            f"The fit did not converge in {len(trace)} steps: the likelihood seems to have no "
            f"maximum at which the {problem.link} link gives every row a possible mean.\n"
            "Hint: try another link or fewer terms, or pass start=."
        )


def _starts(problem: Problem) -> Iterator[tuple[Array, int]]:
    """Where to start, and how long to persist. A start that leads nowhere gives way to the next."""
    if problem.start is not None:
        yield problem.start, _STEPS_FROM_A_GIVEN_START
    if problem.sample is not None:
        for point, _ in islice(_climb(problem.sample, problem.sample.guess()), 8):
            if point.decrement < 1 and point.movement < 0.1:
                yield point.coef + point.step, _STEPS_FROM_A_GIVEN_START
                break
    yield problem.guess(), _MOST_STEPS


def _climb(likelihood: Likelihood, start: Array) -> Iterator[tuple[Evaluation, bool]]:
    """The iterates, each with whether it is the maximum. They end early if no step helps."""
    point: Evaluation | None = likelihood.evaluate(start)
    observed, before = False, float("inf")
    while point is not None and not point.singular:
        slow = point.movement > before / 10
        # Newton's method slows down this near the top only when rounding error is all that is left.
        yield point, point.settled or (observed and slow and point.movement < 1e-8)
        # Off the canonical link, scoring can crawl or circle. The observed information cures both.
        observed = observed or (slow and point.movement < 1)
        before = point.movement
        point = _step(likelihood, point, observed)


def _step(likelihood: Likelihood, point: Evaluation, observed: bool) -> Evaluation | None:
    """Halve the step until the kernel does not fall by more than its rounding error."""
    floor = point.log_kernel - 1e-12 * abs(point.log_kernel) - 1e-9 * point.decrement**2
    for halvings in range(_HALVINGS):
        coef = point.coef + point.step / 2**halvings
        trial = likelihood.evaluate(coef, observed=observed)
        if observed and trial.singular and trial.log_kernel >= floor:
            trial = likelihood.evaluate(coef)
        if not trial.singular and (trial.log_kernel >= floor or point.movement < 1e-5):
            return trial
    return None


@hookimpl
def weightkinds_fitters() -> list[Fitter]:
    return [NativeFitter()]
