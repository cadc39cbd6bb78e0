"""Coefficients from glum, with or without a penalty."""

import warnings
from dataclasses import dataclass

import numpy as np

import weightkinds as wk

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
    The intercept is not penalised, and the columns are not standardised.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> ridge = GlumFitter(alpha=0.001)
    >>> ridge.supports.estimator, round(wk.fit(data, "dose", fitter=ridge).coef["dose"].item(), 1)
    ('ridge', 11.2)
    """

    alpha: float = 0.0
    l1_ratio: float = 0.0

    def __post_init__(self) -> None:
        if not (0 <= self.alpha < np.inf and 0 <= self.l1_ratio <= 1):
            raise wk.InvalidModel("glum needs alpha of 0 or more, and l1_ratio from 0 to 1.")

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
            records={"trials", "events", "amounts", "values", "known_variance"},
        )

    def solve(self, problem: wk.Problem) -> wk.Solution:
        from glum import GeneralizedLinearRegressor, TweedieLink

        if self.alpha and problem.aliased:
            raise wk.Unsupported(
                f"A penalty would share an effect with {problem.aliased[0]!r}, but aliased columns "
                "are dropped before a fitter sees them.\nHint: leave them out of the formula."
            )
        X, y, weight, offset = problem.X, problem.y, problem.weight, problem.offset
        if problem.family == "negative_binomial":
            # θ belongs to one record's count, so only copies multiply the likelihood.
            exposure = problem.record_weight
            y, weight, offset = y * exposure, problem.copies, offset + np.log(exposure)
        if (y == y[0]).all():
            # glum refuses a constant response. Two halves of a row, set apart, have its likelihood.
            gap = (min(y[0], 1 - y[0]) if problem.family == "binomial" else y[0] or 1) / 2
            X, weight, offset = (np.concatenate([each, each]) for each in (X, weight / 2, offset))
            y = np.concatenate([y - gap, y + gap])
        # glum wants to add the intercept itself, and puts it first.
        own_intercept = problem.intercept == 0 and len(problem.terms) > 1
        penalised = np.arange(len(problem.terms))[own_intercept:] != problem.intercept
        start = problem.guess() if problem.start is None else problem.start
        # glum starts a single column at 0, where a mean may be impossible. So without a penalty
        # the start goes into the offset, and glum finds what to add to it.
        origin = 0 * start if self.alpha else start
        model = GeneralizedLinearRegressor(
            family=_family(problem),
            link=TweedieLink(3) if problem.link == "inverse_squared" else problem.link,
            alpha=self.alpha,
            l1_ratio=self.l1_ratio,
            P1=penalised.astype(float),
            P2=penalised.astype(float),
            fit_intercept=own_intercept,
            start_params=start - origin if len(penalised) > 1 else None,
            # The default tolerance stops whole standard errors short on large tables.
            gradient_tol=1e-13,
            step_size_tol=1e-12,
            max_iter=300,
        )
        # It warns when rounding error ends its line search; the core checks the answer.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model.fit(
                np.array(X[:, own_intercept:]),
                np.array(y),
                sample_weight=np.array(weight),
                offset=offset + X @ origin,
            )
        # The core cannot check a penalised answer, so that has to have converged.
        if self.alpha and model.n_iter_ >= model.max_iter:
            reason = caught[-1].message if caught else "too many steps"
            raise wk.NotEstimable(f"glum did not converge: {reason}")
        return wk.Solution(origin + np.append([model.intercept_] * own_intercept, model.coef_))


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
