"""Coefficients from glum, with or without a penalty."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import weightkinds as wk

Array = NDArray[np.float64]

# glum's default tolerance stops whole standard errors short on large tables.
_GRADIENT_TOLERANCE = 1e-13
_STEP_TOLERANCE = 1e-12

_FAMILIES = {"gaussian": "normal", "inverse_gaussian": "inverse.gaussian"}
_MODELS = {
    ("binomial", "logit"),
    ("binomial", "cloglog"),
    ("binomial", "log"),
    ("binomial", "identity"),
    ("poisson", "log"),
    ("negative_binomial", "log"),
    ("tweedie", "log"),
    ("gaussian", "identity"),
    ("gaussian", "log"),
    ("gamma", "log"),
    ("inverse_gaussian", "log"),
    ("inverse_gaussian", "inverse_squared"),
}


@dataclass(frozen=True)
class GlumFitter:
    """Maximum likelihood; or, with `alpha` above 0, ridge or the elastic net.

    It minimises deviance / (2 Σ weight) + alpha × (l1_ratio ‖β‖₁ + (1 − l1_ratio) ‖β‖₂² / 2).
    The intercept is not penalised, and the columns are not standardised. A penalised fit keeps
    collinear columns, and may have more columns than rows.

    Args:
        alpha: The strength of the penalty.
        l1_ratio: The share of the penalty that is L1: 0 is ridge, and 1 is the lasso.

    Raises:
        InvalidOption: If `alpha` is negative, or `l1_ratio` is not from 0 to 1.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> ridge = GlumFitter(alpha=0.001)
    >>> ridge.supports.estimator, round(wk.fit(data, "dose", fitter=ridge).coef["dose"].item(), 1)
    ('ridge', 11.2)
    """

    alpha: float = 0.0
    l1_ratio: float = 0.0

    def __post_init__(self) -> None:
        if not (0 <= self.alpha < np.inf and 0 <= self.l1_ratio <= 1):
            raise wk.InvalidOption("glum needs alpha of 0 or more, and l1_ratio from 0 to 1.")

    @property
    def name(self) -> str:
        return "glum"

    @property
    def supports(self) -> wk.Support:
        if not self.alpha:
            return wk.Support(models=_MODELS)
        return wk.Support(
            models=_MODELS,
            estimator="elastic net" if self.l1_ratio else "ridge",
            aliased="keep",
            records={"trials", "events", "amounts", "values", "known_variance"},
        )

    def solve(self, problem: wk.Problem) -> wk.Solution:
        from glum import GeneralizedLinearRegressor, TweedieLink

        X, y, weight, offset = _rows(problem)
        # glum wants to add the intercept itself, and puts it first.
        adds_intercept = problem.intercept == 0 and len(problem.terms) > 1
        columns = np.arange(1 if adds_intercept else 0, len(problem.terms))
        penalised = (columns != problem.intercept).astype(float)
        start = _start(problem, penalised=self.alpha > 0)
        # glum starts a single column at 0, where a mean may be impossible. So without a penalty
        # the start goes into the offset, and glum finds what to add to it.
        origin = np.zeros_like(start) if self.alpha else start
        model = GeneralizedLinearRegressor(
            family=_family(problem),
            link=TweedieLink(3) if problem.link == "inverse_squared" else problem.link,
            alpha=self.alpha,
            l1_ratio=self.l1_ratio,
            P1=penalised,
            P2=penalised,
            fit_intercept=adds_intercept,
            start_params=start - origin if len(columns) > 1 else None,
            gradient_tol=_GRADIENT_TOLERANCE,
            step_size_tol=_STEP_TOLERANCE,
            max_iter=300,
        )
        # It warns when rounding error ends its line search. The core checks the answer.
        with warnings.catch_warnings(action="ignore"):
            model.fit(
                X[:, columns],
                np.array(y),
                sample_weight=np.array(weight),
                offset=offset + X @ origin,
            )
        # The core cannot check a penalised answer, so that has to have converged.
        if self.alpha and model.n_iter_ >= model.max_iter:
            raise wk.NotEstimable(
                f"glum did not converge in {model.max_iter} steps.\n"
                "Hint: raise alpha, or put the columns on one scale with scale()."
            )
        coef = np.append(model.intercept_, model.coef_) if adds_intercept else model.coef_
        return wk.Solution(origin + coef)


def _rows(problem: wk.Problem) -> tuple[Array, Array, Array, Array]:
    """The design, response, weight and offset, in a form that glum takes."""
    X, y, weight, offset = problem.X, problem.y, problem.weight, problem.offset
    if problem.family == "negative_binomial":
        # θ belongs to one record's count, so only copies multiply the likelihood.
        exposure = problem.record_weight
        y, weight, offset = y * exposure, problem.copies, offset + np.log(exposure)
    if np.ptp(y) > 0:
        return X, y, weight, offset
    # glum refuses a constant response. Two halves of each row, one above it and one below, have
    # the same maximum.
    gap = (min(y[0], 1 - y[0]) if problem.family == "binomial" else y[0] or 1) / 2
    halves = np.concatenate([y - gap, y + gap])
    return np.vstack([X, X]), halves, np.tile(weight / 2, 2), np.tile(offset, 2)


def _start(problem: wk.Problem, penalised: bool) -> Array:
    if problem.start is not None:
        return problem.start
    if not penalised or problem.intercept is None:
        return problem.guess()
    # A penalised design may be collinear, so its start has only an intercept.
    start = np.zeros(len(problem.terms))
    start[problem.intercept] = (
        problem.weight @ problem.times(problem.guess()) / problem.weight.sum()
    )
    return start


def _family(problem: wk.Problem) -> object:
    from glum import NegativeBinomialDistribution, TweedieDistribution

    if problem.family == "tweedie":
        return TweedieDistribution(problem.parameters["power"])
    if problem.family == "negative_binomial":
        # glum's theta is the reciprocal of ours, and cannot be 0.
        spread = 1 / problem.parameters["theta"]
        return NegativeBinomialDistribution(spread) if spread else "poisson"
    return _FAMILIES.get(problem.family, problem.family)


@wk.hookimpl
def weightkinds_fitters() -> list[wk.Fitter]:
    return [GlumFitter()]
