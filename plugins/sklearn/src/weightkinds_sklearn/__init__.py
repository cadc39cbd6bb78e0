"""Fitters built on scikit-learn: maximum likelihood, and any estimator that takes weights."""

import weightkinds as wk
from weightkinds_sklearn.estimator import EstimatorFitter
from weightkinds_sklearn.maximum_likelihood import SklearnFitter

__all__ = ["EstimatorFitter", "SklearnFitter"]


@wk.hookimpl
def weightkinds_fitters() -> list[wk.Fitter]:
    return [SklearnFitter()]
