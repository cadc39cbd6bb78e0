"""Random-effects meta-analysis: each value has its known variance, and a common τ² besides."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import weightkinds as wk

Array = NDArray[np.float64]

_MOST_GRID_POINTS = 80


class MetaFitter:
    """Estimates `tau2` by restricted maximum likelihood, and the coefficients given it.

    >>> frame = pd.DataFrame({"effect": [1.0, 3.0, 8.0], "v": 4.0})
    >>> fit = wk.fit(wk.validate(frame, wk.Measurement("effect", variance="v")), fitter="meta")
    >>> fit.coef.round(6).item(), fit.parameters.round(6).to_dict()
    (4.0, {'tau2': 9.0})
    """

    name = "meta"
    supports = wk.Support(
        models={("gaussian", "identity")},
        estimator="REML",
        records={"known_variance"},
        predicts="mean",
        aliased="drop",
    )

    def solve(self, problem: wk.Problem) -> wk.Solution:
        from scipy.optimize import brentq

        if problem.copies.sum() <= len(problem.terms):
            raise wk.NotEstimable(
                "The model goes through every value, so nothing is left to estimate tau2 from.\n"
                'Hint: use fewer terms, or the fitter "native", which takes tau2 to be 0.'
            )

        def slope(tau2: float) -> float:
            return _regress(problem, tau2).slope

        # Variances of very different sizes can give several maxima, so bracket each one.
        grid = _grid(problem)
        rising = np.array([slope(tau2) > 0 for tau2 in grid])
        peaks = [
            brentq(slope, grid[place], grid[place + 1], xtol=1e-14 * grid[place + 1])
            for place in np.flatnonzero(rising[:-1] & ~rising[1:])
        ]
        candidates = (_regress(problem, tau2) for tau2 in ([] if rising[0] else [0.0]) + peaks)
        best = max(candidates, key=lambda each: each.height)
        root = np.linalg.inv(best.triangle)
        return wk.Solution(
            root @ best.effects, covariance=root @ root.T, parameters={"tau2": best.tau2}
        )


@dataclass(frozen=True)
class _Regression:
    """Weighted least squares at one τ², with twice the restricted log-likelihood and its slope."""

    tau2: float
    triangle: Array
    effects: Array
    squares: float
    height: float
    slope: float


def _regress(problem: wk.Problem, tau2: float, precision: Array | None = None) -> _Regression:
    if precision is None:
        precision = 1 / (1 / problem.record_weight + tau2)
    scale = np.sqrt(problem.copies * precision)
    basis, triangle = np.linalg.qr(problem.X * scale[:, None])
    target = (problem.y - problem.offset) * scale
    effects = target @ basis
    squares = (target - basis @ effects) ** 2
    leverage = np.einsum("ij,ij->i", basis, basis)
    log_determinant = 2 * np.log(np.abs(triangle.diagonal())).sum()
    return _Regression(
        tau2,
        triangle,
        effects,
        squares.sum(),
        height=problem.copies @ np.log(precision) - log_determinant - squares.sum(),
        slope=precision @ (squares + leverage - problem.copies),
    )


def _grid(problem: wk.Problem) -> Array:
    """From 0 to past the last maximum, in steps of about a half."""
    variance = 1 / problem.record_weight
    unweighted = _regress(problem, 0.0, np.ones(len(variance)))
    spread = unweighted.squares / (problem.copies.sum() - len(problem.terms))
    # The slope is at most df × (spread / τ⁴ − 1 / (τ² + the largest variance)).
    high = 2 * (spread + np.sqrt(spread) * np.sqrt(variance.max())) + variance.min()
    low = variance.min() / 20
    points = min(int(2.5 * np.log(high / low)), _MOST_GRID_POINTS)
    return np.append(0.0, np.geomspace(low, high, points))


@wk.hookimpl
def weightkinds_fitters() -> list[wk.Fitter]:
    return [MetaFitter()]
