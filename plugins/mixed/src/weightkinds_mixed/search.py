"""Climb the marginal likelihood, with as many quadrature nodes as the answer needs."""

import numpy as np

import weightkinds as wk
from weightkinds_mixed.marginal import Array, Marginal, Point

_NODES = (17, 33, 65, 129, 257, 513)
_MOST_STEPS, _HALVINGS = 60, 8
_LARGEST_SD = 50.0
# In standard errors: when a climb is over, and when more nodes have changed nothing.
_ARRIVED, _STALLED, _UNCHANGED = 1e-8, 1e-2, 1e-3


def maximise(problem: wk.Problem) -> wk.Solution:
    _require_replication(problem)
    plain = _plain_fit(problem)
    # On orthonormal columns, no covariate's origin or unit costs any digits.
    share = problem.weight / problem.weight.sum()
    triangle = np.linalg.qr(problem.X * np.sqrt(share)[:, None], mode="r")
    back = np.linalg.inv(triangle)
    X = problem.X @ back
    marginal = Marginal(problem, X)
    explained = (marginal.sum(X * share[:, None]) ** 2).sum(axis=1) / marginal.sum(share)
    if explained.min() > 1 - 1e-9:
        raise wk.NotEstimable(
            "The terms already give each group an intercept of its own, so none is left to vary.\n"
            "Hint: leave the groups out of the formula."
        )
    with np.errstate(all="ignore"):
        best = _refine(marginal, np.append(triangle @ plain.coef, 1.0))
        constant = marginal.constant(plain.linear_predictor)
    if best.kernel <= plain.log_kernel + _rounding(best):
        return wk.Solution(
            plain.coef,
            covariance=plain.covariance,
            parameters={"sd": 0.0},
            log_likelihood=plain.log_kernel + constant,
        )
    return wk.Solution(
        back @ best.theta[:-1],
        covariance=back @ np.linalg.inv(best.information)[:-1, :-1] @ back.T,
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
    native = wk.fitters()["native"].fitter
    assert native is not None
    try:
        point = problem.evaluate(native.solve(problem).coef, observed=True)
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
        point = _climb(marginal, theta if before is None else before.theta, nodes)
        if point and before:
            change = point.theta - before.theta
            if change @ point.information @ change < _UNCHANGED**2 + _rounding(point):
                return point
        before = point
    raise wk.NotEstimable(
        "The likelihood seems to keep rising as sd grows: the covariates and an intercept for each "
        "group predict nearly every response perfectly.\nHint: use fewer terms or larger groups."
    )


def _climb(marginal: Marginal, theta: Array, nodes: int) -> Point | None:
    """Newton's method. None if it reaches no maximum."""
    point, before = marginal.evaluate(theta, nodes), np.inf
    for _ in range(_MOST_STEPS):
        sd = abs(point.theta[-1])
        if not np.isfinite(point.information).all() or sd > _LARGEST_SD:
            return None
        step, concave = _uphill(point)
        distance = float(np.sqrt(step @ point.score))
        # Steps that no longer shrink are down to the error of the quadrature, or of rounding.
        over = distance < _ARRIVED or before / 2 <= distance < _STALLED
        # On the way to infinity the errors grow, so a step can be long and yet a small part of one.
        if over and concave and np.abs(step).max() < 1e-3 * (1 + sd):
            return point
        before = distance
        # A long step in sd could pass over the highest maximum on its way to another at 0.
        step *= min(1, (sd / 2 + 1e-3) / abs(step[-1]))
        for halvings in range(_HALVINGS):
            trial = marginal.evaluate(point.theta + step / 2**halvings, nodes)
            # Near the top, the quadrature's error can hide the rise.
            if trial.kernel >= point.kernel - _rounding(point) - 0.01 * (distance < 0.1):
                break
        else:
            return None
        point = trial
    return None


def _uphill(point: Point) -> tuple[Array, bool]:
    """Newton's step, turned uphill where the surface is not concave; and whether it is."""
    scale = 1 / np.sqrt(np.abs(point.information.diagonal()))
    values, vectors = np.linalg.eigh(point.information * scale * scale[:, None])
    step = scale * (vectors @ ((scale * point.score) @ vectors / np.abs(values)))
    return step, bool(values[0] > 0)


def _rounding(point: Point) -> float:
    return 1e-14 * abs(point.kernel) + 1e-12
