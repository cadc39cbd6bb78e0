"""Fisher scoring with step control."""

from collections.abc import Callable, Iterator
from itertools import count, islice

from weightkinds.blocks import Array
from weightkinds.errors import NotEstimable
from weightkinds.glm.model.evaluation import FORESEEN, Evaluation
from weightkinds.glm.model.likelihood import Likelihood

_MOST_STEPS = 200
_STEPS_FROM_A_GIVEN_START = 30
_STEPS_BEFORE_SUSPICION = 12
_HALVINGS, _FARTHEST = 40, 1e6
_CLOSE = 3e-4  # In standard errors.
_MOST_NOISE, _STEPS_NEAR = 1e-4, 8


def maximise(
    likelihood: Likelihood, start: Array | None = None, if_slow: Callable[[], None] | None = None
) -> list[Array]:
    """The iterates, of which the last is a maximum."""
    trace: list[Array] = []
    for coef, steps in _starts(likelihood, start):
        for point, arrived in islice(newton_steps(likelihood, coef), steps):
            trace.append(point.coef)
            if arrived:
                return trace
            if if_slow and len(trace) == _STEPS_BEFORE_SUSPICION and point.movement > 1e-3:
                if_slow()
    model = likelihood.model
    if model.family.concave(model.link) and model.link.bounds == model.family.bounds:
        # Unless they are separated, any data have a maximum under such a model.
        raise ill_conditioned_error()
    raise NotEstimable(
        f"The fit did not converge in {len(trace)} steps: the likelihood seems to have no "
        f"maximum at which the {model.link.name} link gives every row a possible mean.\n"
        "Hint: try another link or fewer terms, or pass start=."
    )


def ill_conditioned_error() -> NotEstimable:
    return NotEstimable(
        "Rounding error hides the maximum: a coefficient rests on rows or outcomes that others "
        "outweigh by more than the digits of a float can hold.\n"
        "Hint: merge rare outcomes, fit fewer terms, or pass start=."
    )


def _starts(likelihood: Likelihood, start: Array | None) -> Iterator[tuple[Array, int]]:
    """Where to start, and how long to persist. A start that leads nowhere gives way to the next."""
    if start is not None:
        yield start, _STEPS_FROM_A_GIVEN_START
    if (sample := likelihood.sample) is not None:
        for point, _ in islice(newton_steps(sample, sample.guess()), 8):
            if point.decrement < 1 and point.movement < 0.1:
                yield point.coef + point.step, _STEPS_FROM_A_GIVEN_START
                break
    yield likelihood.guess(), _MOST_STEPS
    yield likelihood.null_start(), _STEPS_FROM_A_GIVEN_START


def local_maximum(
    likelihood: Likelihood, start: Array, observed: bool = False
) -> tuple[Evaluation | None, bool]:
    """Where one climb ends, and whether that is a maximum. None if it cannot start."""
    end: tuple[Evaluation | None, bool] = None, False
    for end in islice(newton_steps(likelihood, start, observed), _MOST_STEPS):
        if end[1]:
            break
    return end


def newton_steps(
    likelihood: Likelihood, start: Array, observed: bool = False, noise: float = 1e-8
) -> Iterator[tuple[Evaluation, bool]]:
    """The iterates, each with whether it is the maximum. They end early if no step helps.

    Steps smaller than `noise` that stop shrinking are taken for rounding error.
    """
    point: Evaluation | None = _evaluate(likelihood, start, observed, -float("inf"))
    family, newton = likelihood.model.family, observed
    concave = family.concave(likelihood.model.link)
    near = 1e-9 if likelihood.sample is None else FORESEEN
    before, distance, steps_near = float("inf"), float("inf"), 0
    for steps in count():
        if point is None or point.singular:
            return
        movement, close = point.movement, point.decrement < _CLOSE
        slow = movement > before / 10
        # Newton's method slows down this near the top only when rounding error is all that is left.
        arrived = point.settled or (newton and slow and movement < noise)
        # Beside a tiny probability even so short a step can be a standard error, and it is taken.
        if family.discrete and not close and point.decrement < distance:
            arrived = False
        # Very uneven weights make more noise, in which the steps wander about the top.
        if close and movement < _MOST_NOISE:
            steps_near += 1
        yield point, arrived or steps_near == _STEPS_NEAR
        # Off the canonical link, scoring can crawl or circle. The observed information cures both.
        if movement < 1:
            newton = newton or slow or concave
        elif steps >= _STEPS_BEFORE_SUSPICION:
            newton = newton or concave
        # Errors need the expected information, so a step that should be the last finds that.
        last = not slow and movement * (movement / before) ** 2 < near
        before, distance = movement, point.decrement
        point = _step(likelihood, point, observed or (newton and not last))


def _step(likelihood: Likelihood, point: Evaluation, observed: bool) -> Evaluation | None:
    """Halve the step until the kernel does not fall by more than its rounding error."""
    floor = point.log_kernel - 1e-12 * abs(point.log_kernel)
    if point.movement < 1:
        floor -= 1e-9 * point.decrement**2
    step = point.step + likelihood.shortfall(point)
    # Where some rows have almost no weight left, the step can be too long by any factor.
    longest = _FARTHEST / max(point.movement, _FARTHEST)
    for length in [1.0, *(longest / 2**halvings for halvings in range(1, _HALVINGS))]:
        trial = _evaluate(likelihood, point.coef + length * step, observed, floor)
        if not trial.singular and (trial.log_kernel >= floor or point.movement < 1e-5):
            return trial
    return None


def _evaluate(likelihood: Likelihood, coef: Array, observed: bool, floor: float) -> Evaluation:
    """Away from the top the observed information may have no inverse, and the expected serves."""
    point = likelihood.evaluate(coef, observed=observed)
    if observed and point.singular and point.log_kernel >= floor:
        return likelihood.evaluate(coef)
    return point


ascent = maximise  # ALIAS
lost_in_rounding = ill_conditioned_error  # ALIAS
