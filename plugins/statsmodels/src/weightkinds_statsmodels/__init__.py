"""Coefficients from statsmodels' GLM."""

import warnings

import numpy as np
from numpy.typing import NDArray

import weightkinds as wk

# The iteration ends when no coefficient changes by more than the sum of these three: a share of
# itself, a share of the largest one, and a floor for a fit whose coefficients are all 0.
_RTOL = 1e-10
_SHARE_OF_LARGEST = 1e-11
_ATOL = 1e-15

_FAMILIES = {
    "binomial": ("Binomial", ("logit", "probit", "cloglog", "log", "identity")),
    "poisson": ("Poisson", ("log",)),
    "negative_binomial": ("NegativeBinomial", ("log",)),
    "tweedie": ("Tweedie", ("log",)),
    "gaussian": ("Gaussian", ("identity", "log", "inverse")),
    "gamma": ("Gamma", ("identity", "log", "inverse")),
    "inverse_gaussian": ("InverseGaussian", ("identity", "log", "inverse", "inverse_squared")),
}
_LINKS = {
    "logit": "Logit",
    "probit": "Probit",
    "cloglog": "CLogLog",
    "log": "Log",
    "identity": "Identity",
    "inverse": "InversePower",
    "inverse_squared": "InverseSquared",
}


class StatsmodelsFitter:
    """Generalised linear models, by statsmodels' iteratively reweighted least squares (IRLS).

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> wk.fit(data, "dose", fitter=StatsmodelsFitter()).coef.round(2).tolist()
    [-60.72, 34.27]
    """

    name = "statsmodels"
    supports = wk.Support(
        models={(family, link) for family, (_, links) in _FAMILIES.items() for link in links}
    )

    def solve(self, problem: wk.Problem) -> wk.Solution:
        from statsmodels.genmod.generalized_linear_model import GLM

        y, weight, offset = problem.y, problem.weight, problem.offset
        if problem.family == "negative_binomial":
            # θ belongs to one record's count, so only copies multiply the likelihood.
            exposure = problem.record_weight
            y, weight, offset = y * exposure, problem.copies, offset + np.log(exposure)
        # statsmodels tests convergence on the coefficients, so give them one scale.
        scale = np.abs(problem.X).max(axis=0)
        start = _near_start(problem)
        # Its warnings are about its own inference, which is not used; the core checks the answer.
        with warnings.catch_warnings(action="ignore"):
            model = GLM(y, problem.X / scale, _family(problem), offset=offset, var_weights=weight)
            result = model.fit(
                start_params=start * scale,
                scale=1.0,
                maxiter=200,
                tol_criterion="params",
                atol=_SHARE_OF_LARGEST * np.abs(start * scale).max() + _ATOL,
                rtol=_RTOL,
                wls_method="qr",
            )
        return wk.Solution(result.params / scale)


def _family(problem: wk.Problem) -> object:
    from statsmodels.genmod import families

    link = getattr(families.links, _LINKS[problem.link])()
    if problem.link == "log":
        # Its own derivative has a floor of 2e-16 on the mean, below which a weight explodes.
        link.deriv = np.reciprocal
    if problem.family == "tweedie":
        return families.Tweedie(link, var_power=problem.parameters["power"])
    if problem.family == "negative_binomial":
        alpha = 1 / problem.parameters["theta"]
        return families.NegativeBinomial(link, alpha) if alpha else families.Poisson(link)
    return getattr(families, _FAMILIES[problem.family][0])(link)


def _near_start(problem: wk.Problem) -> NDArray[np.float64]:
    """statsmodels never shortens a step, so it diverges from a start that overshoots.

    The guess does that where heavy rows have all successes or none.
    """
    start = problem.guess() if problem.start is None else problem.start
    shrunk = [start * 0.7**power for power in range(16)]
    return max(shrunk, key=lambda coef: problem.evaluate(coef).log_kernel)


@wk.hookimpl
def weightkinds_fitters() -> list[wk.Fitter]:
    return [StatsmodelsFitter()]
