"""Random-effects meta-analysis and meta-regression.

Each study's value has its known variance v, plus a variance τ² between studies:

    y = x′β + u + e,    with Var(u) = τ² and Var(e) = v.

τ² maximises the restricted likelihood (REML). β is then the weighted least-squares estimate with
the weights 1 / (v + τ²). With k studies and p coefficients, tests use t on k − p df.

Reference: Viechtbauer (2010), Conducting meta-analyses in R with the metafor package, Journal of
Statistical Software 36.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

import weightkinds as wk

Array = NDArray[np.float64]

_MAX_GRID_POINTS = 80
_GRID_POINTS_PER_LOG = 2.5  # Each point is about 1.5 times the one before.
_TAU2_TOLERANCE = 1e-14  # Relative. It is close to the rounding error of the slope.
_EXACT_FIT = 1e-28  # A sum of squares below this share of the values' own is rounding error.
_PREDICTION_QUANTILE = 0.975


@dataclass(frozen=True)
class MetaFitter:
    """Random-effects meta-analysis by REML.

    The fit's `parameters` are `tau2` and `I2`, in percent. A model with only an intercept also
    has `prediction_lower` and `prediction_upper`: a 95% interval for a new study's true value.

    Args:
        knapp_hartung: Whether to scale the covariance by the weighted residual mean square.

    >>> frame = pd.DataFrame({"effect": [1.0, 3.0, 8.0], "v": 4.0})
    >>> fit = wk.fit(wk.validate(frame, wk.Measurement("effect", variance="v")), fitter="meta")
    >>> fit.coef.round(6).item(), fit.parameters[["tau2", "I2"]].round(2).to_dict()
    (4.0, {'tau2': 9.0, 'I2': 69.23})
    """

    knapp_hartung: bool = False

    name: ClassVar[str] = "meta"
    supports: ClassVar[wk.Support] = wk.Support(
        models={("gaussian", "identity")},
        estimator="REML",
        records={"known_variance"},
        predicts="mean",
        aliased="drop",
    )

    def solve(self, problem: wk.Problem) -> wk.Solution:
        """Estimate τ² and the coefficients.

        Args:
            problem: The studies.

        Returns:
            The coefficients, their covariance and df, and the measures of heterogeneity.

        Raises:
            NotEstimable: There are no more studies than coefficients, or the Knapp-Hartung
                adjustment has no residuals to work with.
        """
        df = problem.copies.sum() - len(problem.terms)
        if df <= 0:
            raise wk.NotEstimable(
                "The model goes through every value, so nothing is left to estimate tau2 from.\n"
                'Hint: use fewer terms, or the fitter "native", which takes tau2 to be 0.'
            )
        best = _maximise(problem)
        root = np.linalg.inv(best.triangle)
        coef, covariance = root @ best.effects, root @ root.T
        if self.knapp_hartung:
            if best.squares <= _EXACT_FIT * (best.effects @ best.effects):
                raise wk.NotEstimable(
                    "The model goes through every value, so the Knapp-Hartung standard errors "
                    "would be 0.\nHint: leave out knapp_hartung."
                )
            covariance *= best.squares / df
        # The typical variance within studies, after Higgins and Thompson (2002).
        typical = df / _regress(problem, 0.0).residual_precision
        statistics = {"I2": 100 * best.tau2 / (best.tau2 + typical)}
        if len(coef) == 1 and problem.intercept == 0 and not problem.offset.any():
            statistics |= _prediction_interval(coef.item(), best.tau2 + covariance.item(), df)
        return wk.Solution(
            coef,
            covariance=covariance,
            df=df,
            parameters={"tau2": best.tau2},
            statistics=statistics,
        )


@dataclass(frozen=True)
class _Regression:
    """Weighted least squares at one τ², by the factorisation √W X = QR.

    Attributes:
        triangle: R.
        effects: Q′ √W y.
        squares: The weighted sum of squared residuals.
        residual_precision: Σ w (1 − leverage).
        objective: Twice the restricted log-likelihood, up to a constant.
        slope: Its derivative by τ².
    """

    tau2: float
    triangle: Array
    effects: Array
    squares: float
    residual_precision: float
    objective: float
    slope: float


def _maximise(problem: wk.Problem) -> _Regression:
    """Variances of very different sizes can give several maxima, so each one is bracketed."""
    from scipy.optimize import brentq

    def slope(tau2: float) -> float:
        return _regress(problem, tau2).slope

    grid = _grid(problem)
    rising = np.array([slope(tau2) > 0 for tau2 in grid])
    maxima = [] if rising[0] else [0.0]
    for place in np.flatnonzero(rising[:-1] & ~rising[1:]):
        low, high = grid[place], grid[place + 1]
        maxima.append(brentq(slope, low, high, xtol=_TAU2_TOLERANCE * high))
    return max((_regress(problem, tau2) for tau2 in maxima), key=lambda each: each.objective)


def _prediction_interval(mean: float, variance: float, df: float) -> dict[str, float]:
    from scipy.special import stdtrit

    half_width = float(stdtrit(df, _PREDICTION_QUANTILE) * np.sqrt(variance))
    return {"prediction_lower": mean - half_width, "prediction_upper": mean + half_width}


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
        residual_precision=precision @ (problem.copies - leverage),
        objective=problem.copies @ np.log(precision) - log_determinant - squares.sum(),
        slope=precision @ (squares + leverage - problem.copies),
    )


def _grid(problem: wk.Problem) -> Array:
    """Values of τ², from 0 to past the last maximum."""
    variance = 1 / problem.record_weight
    unweighted = _regress(problem, 0.0, np.ones(len(variance)))
    mean_square = unweighted.squares / (problem.copies.sum() - len(problem.terms))
    # The slope is at most df × (mean_square / τ⁴ − 1 / (τ² + the largest variance)).
    high = 2 * (mean_square + np.sqrt(mean_square) * np.sqrt(variance.max())) + variance.min()
    low = variance.min() / 20
    points = min(int(_GRID_POINTS_PER_LOG * np.log(high / low)), _MAX_GRID_POINTS)
    return np.append(0.0, np.geomspace(low, high, points))


@wk.hookimpl
def weightkinds_fitters() -> list[wk.Fitter]:
    return [MetaFitter()]
