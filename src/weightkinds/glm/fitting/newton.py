"""Maximise a likelihood by Fisher scoring (IRLS) and Newton's method, with a line search.

Each iteration moves the coefficients β to

    β + t I⁻¹ U,

where U is the score and I the information. Fisher scoring uses the expected information, and is the
same as iteratively reweighted least squares, IRLS (McCullagh and Nelder 1989). Newton's method uses
the observed information. The step length t comes from a backtracking line search, also called step
halving (Nocedal and Wright 2006).

The step control is shared: `is_accepted` says whether a step is good, and `step_length` says how
long the next trial is. Profile intervals use the whole line search. `multistart.py` and
`replicates.py` step many fits at once, so they have their own loops around these functions.

The *kernel* is the log-likelihood without its constant terms.

Two measures of a step appear throughout. `Evaluation.movement` is how far it changes the linear
predictor, and `Evaluation.decrement` is its length in standard errors (the Newton decrement).
"""

from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import Any

import numpy as np

from weightkinds.blocks import Array
from weightkinds.errors import NotEstimable
from weightkinds.glm.model.evaluation import NEGLIGIBLE_MOVEMENT, Evaluation
from weightkinds.glm.model.likelihood import Likelihood

_MAX_STEPS = 200  # From the default start. Most fits need fewer than ten.
_MAX_STEPS_FROM_OTHER_START = 30  # Another start is abandoned sooner, because the default remains.
_MAX_STEPS_ON_SAMPLE = 8  # A sample that needs more is probably separated, and is no good start.
_MAX_STEPS_WITH_FIXED = 60  # For a profile, which starts from the solution at a nearby value.
_SLOW_STEPS = 12  # A fit that is still moving after this many steps may be separated.
_STILL_MOVING = 1e-3  # Under separation, the movement stays far above this.
_NEAR_ON_SAMPLE = 0.1  # A longer step shows that the sample's fit is not yet a good start.

# The line search.
KERNEL_RTOL = 1e-12  # The relative rounding error of a log-likelihood that sums many rows.
_MAX_HALVINGS = 40  # These shorten the longest movement below to about 10⁻⁶.
_MAX_MOVEMENT = 1e6  # Where rows have almost no weight, a full step can be too long by any factor.
_TINY_MOVEMENT = 1e-5  # The gain from a shorter step is lost in the kernel's rounding error.
# A kernel near 0 gets no relative tolerance, so it may fall by this share of the squared decrement.
_GAIN_RTOL = 1e-9

# Convergence. The usual test is `Evaluation.settled`; these stop a fit that rounding error stalls.
_ROUNDING_MOVEMENT = 1e-8  # A shorter Newton step that does not shrink is rounding error.
_NEAR_DECREMENT = 3e-4  # In standard errors: well inside the 10⁻³ that every fitter must reach.
_NEAR_MOVEMENT = 1e-4  # Very uneven weights can make rounding errors as large as this.
_MAX_STEPS_NEAR = 8  # Stop after this many steps near the maximum: the rest is rounding error.
_LAST_MOVEMENT = 1e-9  # A step that is predicted to be shorter will pass `Evaluation.settled`.


def is_accepted(trial_kernel: Any, kernel: Any) -> Any:
    """Whether a step is good: its log-likelihood is finite, and lower by rounding error at most.

    The arguments may be numbers, or arrays for several fits that step together.
    """
    return np.isfinite(trial_kernel) & (trial_kernel >= kernel - KERNEL_RTOL * np.abs(kernel))


def step_length(halvings: Any, movement: float = 0.0) -> Any:
    """The share of a full step to try after so many halvings, which may be an array.

    If the full step's `movement` is huge, the first halving also cuts it to a moderate size.
    """
    longest = _MAX_MOVEMENT / max(movement, _MAX_MOVEMENT)
    return np.where(halvings == 0, 1.0, longest / 2.0**halvings)


def line_search(
    likelihood: Likelihood, point: Evaluation, step: Array, minimum_kernel: float, observed: bool
) -> Evaluation | None:
    """Halve `step` until its log-likelihood is at least `minimum_kernel`. None if that fails."""
    for halvings in range(_MAX_HALVINGS):
        coef = point.coef + step_length(halvings, point.movement) * step
        trial = likelihood.evaluate(coef, observed=observed)
        if not is_accepted(trial.log_kernel, minimum_kernel):
            continue
        if observed and trial.singular:
            trial = likelihood.evaluate(coef)
        if not trial.singular:
            return trial
    return None


def evaluate_observed(likelihood: Likelihood, coef: Array) -> Evaluation:
    """Evaluate with the observed information, or with the expected if that has no inverse."""
    point = likelihood.evaluate(coef, observed=True)
    return likelihood.evaluate(coef) if point.singular else point


def maximise(
    likelihood: Likelihood, start: Array | None = None, if_slow: Callable[[], None] | None = None
) -> list[Array]:
    """Find a maximum, trying one start after another.

    Args:
        likelihood: The function to maximise.
        start: The coefficients to try first.
        if_slow: Called once if convergence is slow. It may raise, as a test for separation does.

    Returns:
        The coefficients at each iteration. The last are at the maximum.

    Raises:
        NotEstimable: If no start leads to a maximum.
    """
    trace: list[Array] = []
    for coef, max_steps in _starts(likelihood, start):
        for point, converged in islice(newton_steps(likelihood, coef), max_steps):
            trace.append(point.coef)
            if converged:
                return trace
            if if_slow and len(trace) == _SLOW_STEPS and point.movement > _STILL_MOVING:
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
    """The error for a maximum that exists, but that floating-point numbers cannot locate."""
    return NotEstimable(
        "Rounding error hides the maximum: a coefficient depends on rows or outcomes whose weight "
        "is too small, beside that of the others, for floating-point arithmetic.\n"
        "Hint: merge rare outcomes, fit fewer terms, or pass start=."
    )


def _starts(likelihood: Likelihood, start: Array | None) -> Iterator[tuple[Array, int]]:
    """The starting coefficients in the order to try them, each with its limit on steps."""
    if start is not None:
        yield start, _MAX_STEPS_FROM_OTHER_START
    sample = likelihood.sample
    if sample is not None:
        for point, _ in islice(newton_steps(sample, sample.guess()), _MAX_STEPS_ON_SAMPLE):
            # Within a standard error of the sample's maximum, more steps gain nothing.
            if point.decrement < 1 and point.movement < _NEAR_ON_SAMPLE:
                yield point.coef + point.step, _MAX_STEPS_FROM_OTHER_START
                break
    yield likelihood.guess(), _MAX_STEPS
    yield likelihood.null_start(), _MAX_STEPS_FROM_OTHER_START


def local_maximum(
    likelihood: Likelihood, start: Array, observed: bool = False
) -> tuple[Evaluation | None, bool]:
    """The last iterate from one start, and whether it converged. None if the start is singular."""
    last = None
    for last, converged in islice(newton_steps(likelihood, start, observed), _MAX_STEPS):
        if converged:
            return last, True
    return last, False


def newton_steps(
    likelihood: Likelihood,
    start: Array,
    observed: bool = False,
    rounding_movement: float = _ROUNDING_MOVEMENT,
) -> Iterator[tuple[Evaluation, bool]]:
    """Yield each iterate, and whether it is the maximum. Stop if the line search fails.

    The iterations begin as Fisher scoring, which is safer far from the maximum. With a link that is
    not canonical, scoring converges slowly or cycles, so they change to Newton's method.

    Args:
        likelihood: The function to maximise.
        start: The first iterate.
        observed: Whether to use Newton's method throughout.
        rounding_movement: Newton steps below this that no longer shrink are rounding error.
    """
    family = likelihood.model.family
    concave = family.concave(likelihood.model.link)
    final_step_threshold = _LAST_MOVEMENT if likelihood.sample is None else NEGLIGIBLE_MOVEMENT
    use_newton = observed
    previous_movement = previous_decrement = float("inf")
    steps_near = 0

    point: Evaluation | None
    point = evaluate_observed(likelihood, start) if observed else likelihood.evaluate(start)
    for iteration in count():
        if point is None or point.singular:
            return
        movement, decrement = point.movement, point.decrement
        slow = movement > previous_movement / 10
        near = decrement < _NEAR_DECREMENT

        # This near the maximum, Newton's method is slow only if rounding error is all that is left.
        converged = point.settled or (use_newton and slow and movement < rounding_movement)
        if family.discrete and not near and decrement < previous_decrement:
            # If a fitted probability is tiny, a small change in η can still be many standard
            # errors. So continue while the decrement falls.
            converged = False
        if near and movement < _NEAR_MOVEMENT:
            steps_near += 1
        yield point, converged or steps_near == _MAX_STEPS_NEAR

        # Change to Newton's method when the steps are short and scoring is slow. It is safe on a
        # concave likelihood, so there change as soon as they are short, or the fit is slow.
        if movement < 1:
            use_newton = use_newton or slow or concave
        elif iteration >= _SLOW_STEPS:
            use_newton = use_newton or concave
        # Convergence is quadratic: each step is about a constant times the square of the last.
        predicted_movement = movement * (movement / previous_movement) ** 2
        is_last_step = not slow and predicted_movement < final_step_threshold
        # Standard errors need the expected information, so the last step computes that.
        next_observed = observed or (use_newton and not is_last_step)
        previous_movement, previous_decrement = movement, decrement
        step = point.step + likelihood.third_order_correction(point)
        point = line_search(likelihood, point, step, _kernel_to_reach(point), next_observed)


def _kernel_to_reach(point: Evaluation) -> float:
    """The log-likelihood that a step from `point` must reach."""
    if point.movement < _TINY_MOVEMENT:
        return -np.inf
    if point.movement < 1:
        return point.log_kernel - _GAIN_RTOL * point.decrement**2
    return point.log_kernel


def maximise_with_fixed(
    likelihood: Likelihood, point: Evaluation, index: int, value: float, tolerance: float
) -> Evaluation | None:
    """Maximise with one coefficient fixed, as a profile likelihood does.

    The constrained Newton step is I⁻¹ (U + λe), where e is the coefficient's unit vector. The
    Lagrange multiplier λ is chosen so that the step takes the coefficient to `value`.

    Args:
        likelihood: The function to maximise.
        point: Where to start. The coefficient may still have another value there.
        index: The position of the coefficient to fix.
        value: Its value.
        tolerance: The squared Newton decrement at which to stop.

    Returns:
        The constrained maximum, or None if it was not reached.
    """
    unit_vector = np.zeros(len(point.coef))
    unit_vector[index] = 1
    for _ in range(_MAX_STEPS_WITH_FIXED):
        gap = value - point.coef[index]
        is_fixed = abs(gap) <= 4 * np.spacing(abs(value))
        direction = point.solve(unit_vector)
        multiplier = (gap - point.step[index]) / direction[index]
        step = point.step + multiplier * direction
        step[index] = 0 if is_fixed else gap
        if is_fixed and abs(step @ point.score) < tolerance:
            return point
        # On the way to `value` the likelihood has to fall, so any possible point is accepted.
        kernel = point.log_kernel if is_fixed else -np.inf
        trial = line_search(likelihood, point, step, kernel, observed=True)
        if trial is None:
            return None
        point = trial
    return None
