"""Coefficients from scikit-learn's linear models, with their penalties off."""

import warnings
from typing import Any

import numpy as np

import weightkinds as wk
from weightkinds_sklearn.rows import one_row_per_outcome

# Each family is the Tweedie family with this power.
_POWERS = {"gaussian": 0, "poisson": 1, "gamma": 2, "inverse_gaussian": 3}
# The default tolerance stops far short of the maximum, so it is set near rounding error.
_SOLVER = {"solver": "newton-cholesky", "tol": 1e-14, "max_iter": 300, "warm_start": True}


class SklearnFitter:
    """Logistic, linear and log-link models, by maximum likelihood. scikit-learn has no offsets.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> wk.fit(data, "dose", fitter=SklearnFitter()).coef.round(2).tolist()
    [-60.72, 34.27]
    """

    name = "sklearn"
    supports = wk.Support(
        models={
            ("binomial", "logit"),
            ("gaussian", "identity"),
            *((family, "log") for family in _POWERS),
        },
        offset=False,
    )

    def solve(self, problem: wk.Problem) -> wk.Solution:
        """Find the coefficients."""
        from sklearn.linear_model import LinearRegression, TweedieRegressor

        y, weight = problem.y, problem.weight / problem.weight.mean()
        # Its solvers stop on the size of the gradient, which means the same in every direction
        # only if the columns are orthonormal.
        triangle = np.linalg.qr(problem.X * np.sqrt(weight / len(y))[:, None], mode="r")
        inverse = np.linalg.inv(triangle)
        X = problem.X @ inverse
        if problem.family == "binomial":
            X, y, weight = one_row_per_outcome(X, y, weight)
            model = _unpenalised_logistic_regression()
        elif problem.link == "identity":
            model = LinearRegression(fit_intercept=False)
        else:
            power = _POWERS[problem.family]
            model = TweedieRegressor(
                power=power, link="log", alpha=0, fit_intercept=False, **_SOLVER
            )
            model.coef_ = triangle @ (problem.guess() if problem.start is None else problem.start)
        # It warns when rounding error ends its line search. The core checks the answer.
        with warnings.catch_warnings(action="ignore"):
            model.fit(X, y, sample_weight=weight)
        return wk.Solution(inverse @ np.ravel(model.coef_))


def _unpenalised_logistic_regression() -> Any:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(fit_intercept=False, **_SOLVER)
    if "alpha" in model.get_params():
        return model.set_params(alpha=0)
    # Before scikit-learn 1.10, which needs Python 3.12, the penalty could be set only through C.
    return model.set_params(C=np.inf)
