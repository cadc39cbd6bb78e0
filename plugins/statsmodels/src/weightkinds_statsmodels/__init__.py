"""Coefficients from statsmodels' GLM."""

import warnings

import numpy as np
from numpy.typing import NDArray

import weightkinds as wk

_FAMILIES = {
    "binomial": ("Binomial", ("logit", "probit", "cloglog")),
    "poisson": ("Poisson", ("log",)),
    "gaussian": ("Gaussian", ("identity", "log", "inverse")),
    "gamma": ("Gamma", ("identity", "log", "inverse")),
    "inverse_gaussian": ("InverseGaussian", ("identity", "log", "inverse")),
}
_LINKS = {
    "logit": "Logit",
    "probit": "Probit",
    "cloglog": "CLogLog",
    "log": "Log",
    "identity": "Identity",
    "inverse": "InversePower",
}


class StatsmodelsFitter:
    """Every family and link, by statsmodels' iteratively reweighted least squares."""

    name = "statsmodels"
    supports = wk.Support(
        models={(family, link) for family, (_, links) in _FAMILIES.items() for link in links}
    )

    def solve(self, problem: wk.Problem) -> wk.Solution:
        from statsmodels.genmod import families
        from statsmodels.genmod.generalized_linear_model import GLM

        # statsmodels tests convergence on the coefficients, so give them one scale.
        scale = np.abs(problem.X).max(axis=0)
        start = _near_start(problem)
        # Its warnings are about its own inference, which is not used; the core checks the answer.
        with warnings.catch_warnings(action="ignore"):
            link = getattr(families.links, _LINKS[problem.link])()
            model = GLM(
                problem.y,
                problem.X / scale,
                family=getattr(families, _FAMILIES[problem.family][0])(link),
                offset=problem.offset,
                var_weights=problem.weight,
            )
            result = model.fit(
                start_params=start * scale,
                scale=1.0,
                maxiter=200,
                tol_criterion="params",
                atol=1e-11 * np.abs(start * scale).max() + 1e-15,
                rtol=1e-10,
                wls_method="qr",
            )
        return wk.Solution(result.params / scale)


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
