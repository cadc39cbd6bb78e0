"""Maximise the marginal likelihood by Newton's method with step halving.

Each step moves θ, which is β followed by sd, to θ + t I⁻¹ U. Here U is the score, I the observed
information and t the step length. The number of quadrature nodes doubles until the maximum stays
where it is.

Reference: Nocedal and Wright (2006), Numerical Optimization, 2nd edition.
"""

import numpy as np

import weightkinds as wk
from weightkinds_mixed.degrees_of_freedom import between_within
from weightkinds_mixed.marginal import Array, Marginal, Point

_NODES = (17, 33, 65, 129, 257, 513)
_MAX_STEPS, _HALVINGS = 60, 8
_LARGEST_SD = 50.0
# Three distances, in standard errors.
_CONVERGED = 1e-8  # A step this short ends the iteration.
_STALLED = 1e-2  # So does one this short, if steps have stopped shrinking.
_UNCHANGED = 1e-3  # If twice the nodes move the maximum less than this, there are enough.
_NEAR = 0.1  # Closer than this to the maximum, the quadrature's error can hide a rise.
_QUADRATURE_ERROR = 0.01  # In the log-likelihood, with the fewest nodes.
_SHORT_STEP = 1e-3  # On the link's scale, relative to 1 + sd.
_EXPLAINED = 1 - 1e-9  # The share of a group's indicator that counts as all of it.
_KERNEL_RTOL, _KERNEL_ATOL = 1e-14, 1e-12  # The rounding error of a sum over the groups.


def maximise(problem: wk.Problem) -> wk.Solution:
    """The coefficients and `sd` at the maximum, with their covariance and degrees of freedom."""
    _require_replication(problem)
    plain = _plain_fit(problem)
    # On orthonormal columns, no covariate's origin or unit costs any digits.
    share = problem.weight / problem.weight.sum()
    triangle = np.linalg.qr(problem.X * np.sqrt(share)[:, None], mode="r")
    to_original = np.linalg.inv(triangle)
    X = problem.X @ to_original
    marginal = Marginal(problem, X)
    group_sums = marginal.sum(X * share[:, None]) / np.sqrt(marginal.sum(share))[:, None]
    if (group_sums**2).sum(axis=1).min() > _EXPLAINED:
        raise wk.NotEstimable(
            "The terms already give each group an intercept of its own, so none is left to vary.\n"
            "Hint: leave the groups out of the formula."
        )
    df = between_within(problem, group_sums, to_original)
    with np.errstate(all="ignore"):
        best = _refine(marginal, np.append(triangle @ plain.coef, 1.0))
        constant = marginal.constant(plain.linear_predictor)
    if best.kernel <= plain.log_kernel + _rounding(best):
        return wk.Solution(
            plain.coef,
            covariance=plain.covariance,
            df=df,
            parameters={"sd": 0.0},
            log_likelihood=plain.log_kernel + constant,
        )
    return wk.Solution(
        to_original @ best.theta[:-1],
        covariance=to_original @ np.linalg.inv(best.information)[:-1, :-1] @ to_original.T,
        df=df,
        parameters={"sd": abs(best.theta[-1])},
        log_likelihood=best.kernel + constant,
    )


def _require_replication(problem: wk.Problem) -> None:
    groups = problem.groups
    assert groups is not None
    if (groups == groups[0]).all():
        raise wk.NotEstimable(
            "All the rows are in one group, and one intercept cannot show how intercepts vary.\n"
            'Hint: leave out groups= and use the fitter "native".'
        )
    if problem.family == "binomial":
        successes, failures = (np.bincount(groups, y) > 0 for y in (problem.y, 1 - problem.y))
        if successes.any() and failures.any() and not (successes & failures).any():
            raise wk.NotEstimable(
                "No group has both a success and a failure, so nothing sets a bound to sd.\n"
                "Hint: use larger groups, or one trial for each group and no groups=."
            )


def _plain_fit(problem: wk.Problem) -> wk.Evaluation:
    """The maximum at sd = 0. Data that are separated there are separated at any sd."""
    try:
        point = problem.evaluate(problem.maximise()[-1], observed=True)
    except wk.NotEstimable:
        problem.require_estimable()
        raise
    if not point.settled:
        problem.require_estimable()
    return point


def _refine(marginal: Marginal, theta: Array) -> Point:
    """Double the nodes until the maximum stays where it is."""
    before = None
    for nodes in _NODES:
        point = _newton(marginal, theta if before is None else before.theta, nodes)
        if point and before:
            change = point.theta - before.theta
            if change @ point.information @ change < _UNCHANGED**2 + _rounding(point):
                return point
        before = point
    raise wk.NotEstimable(
        "The likelihood seems to keep rising as sd grows: the covariates and an intercept for each "
        "group predict nearly every response perfectly.\nHint: use fewer terms or larger groups."
    )


def _newton(marginal: Marginal, theta: Array, nodes: int) -> Point | None:
    """Newton's method. None if it reaches no maximum."""
    point, before = marginal.evaluate(theta, nodes), np.inf
    for _ in range(_MAX_STEPS):
        sd = abs(point.theta[-1])
        if not np.isfinite(point.information).all() or sd > _LARGEST_SD:
            return None
        step, concave = _ascent_step(point)
        distance = float(np.sqrt(step @ point.score))
        # Steps that no longer shrink are down to the error of the quadrature, or of rounding.
        finished = distance < _CONVERGED or before / 2 <= distance < _STALLED
        # On the way to infinity the errors grow, so a step can be long and yet a small part of one.
        if finished and concave and np.abs(step).max() < _SHORT_STEP * (1 + sd):
            return point
        before = distance
        # A long step in sd could pass over the highest maximum on its way to another at 0.
        step *= min(1, (sd / 2 + _SHORT_STEP) / abs(step[-1]))
        allowed_fall = _rounding(point) + (_QUADRATURE_ERROR if distance < _NEAR else 0)
        for halvings in range(_HALVINGS):
            trial = marginal.evaluate(point.theta + step / 2**halvings, nodes)
            if trial.kernel >= point.kernel - allowed_fall:
                break
        else:
            return None
        point = trial
    return None


def _ascent_step(point: Point) -> tuple[Array, bool]:
    """Newton's step with all eigenvalues made positive, and whether they already were."""
    scale = 1 / np.sqrt(np.abs(point.information.diagonal()))
    values, vectors = np.linalg.eigh(point.information * scale * scale[:, None])
    step = scale * (vectors @ ((scale * point.score) @ vectors / np.abs(values)))
    return step, bool(values[0] > 0)


def _rounding(point: Point) -> float:
    """The rounding error of the kernel."""
    return _KERNEL_RTOL * abs(point.kernel) + _KERNEL_ATOL
