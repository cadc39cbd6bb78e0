import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import (
    BaggingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import (
    BayesianRidge,
    LassoCV,
    LogisticRegression,
    QuantileRegressor,
    Ridge,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_limits
from weightkinds_sklearn import EstimatorFitter

import weightkinds as wk


@pytest.mark.parametrize("check", wk.testing.fitter_checks("sklearn"), ids=str)
def test_conforms(check):
    check()


@pytest.mark.parametrize(("copies", "shift"), [(1, 0), (10**9, 0), (1, 1e6)])
def test_large_weights_and_distant_covariates(copies, shift):
    frame = wk.datasets.beetles().assign(copies=copies, dose=lambda table: table.dose + shift)
    data = wk.validate(frame, wk.Binomial("killed", trials="n", frequency="copies"))
    assert wk.fit(data, "dose", fitter="sklearn").coef["dose"] == pytest.approx(34.270326, rel=1e-6)


@pytest.mark.parametrize(
    "estimator",
    [
        DecisionTreeRegressor(criterion="poisson", max_depth=3, min_weight_fraction_leaf=0.05),
        make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10)),
    ],
    ids=["regressor", "classifier in a pipeline"],
)
def test_a_wrapped_estimator_conforms(estimator):
    wk.testing.check_fitter(EstimatorFitter(estimator))


def test_a_penalty_does_not_depend_on_the_unit_of_precision():
    frame = pd.DataFrame({"x": [0, 1, 2, 3], "y": [1.0, 3, 2, 7], "w": [1, 2, 3, 4]})
    ridge, layout = EstimatorFitter(Ridge(alpha=3)), wk.Measurement("y", precision="w")
    plain = wk.fit(wk.validate(frame, layout), "x", fitter=ridge)
    rescaled = wk.fit(wk.validate(frame.assign(w=frame["w"] * 1000), layout), "x", fitter=ridge)
    assert plain.predict().tolist() == pytest.approx(rescaled.predict().tolist())


@pytest.mark.parametrize(
    ("estimator", "layout"),
    [
        (HistGradientBoostingClassifier(max_iter=60), wk.Bernoulli("y")),
        (RandomForestRegressor(n_estimators=10), wk.Measurement("y")),
        (HistGradientBoostingRegressor(max_iter=60), wk.Count("y")),
        (LassoCV(), wk.Measurement("y")),
    ],
)
@threadpool_limits.wrap(limits=1)
def test_an_estimator_that_counts_rows_sees_more_than_two(estimator, layout):
    frame = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1]}).loc[[0] * 9 + [1, 2] + [3] * 9]
    data = wk.validate(pd.concat([frame] * 50), layout)
    fit = wk.fit(data, "x", fitter=EstimatorFitter(estimator))
    assert fit.predict(pd.DataFrame({"x": [0, 1]})).tolist() == pytest.approx([0.1, 0.9], abs=0.02)


@pytest.mark.parametrize(
    "estimator", [QuantileRegressor(), BaggingRegressor(QuantileRegressor(), 2, bootstrap=False)]
)
def test_a_quantile_is_not_taken_from_pooled_means(estimator):
    data = wk.validate(pd.DataFrame({"y": [1, 2, 3, 4, 100]}), wk.Measurement("y"))
    fit = wk.fit(data, fitter=EstimatorFitter(estimator))
    assert (fit.predicts, fit.predict().iloc[0]) == ("quantile", pytest.approx(3))


def test_a_wrapped_estimator_refuses_to_be_saved(beetles, tmp_path):
    fit = wk.fit(beetles, "dose", fitter=EstimatorFitter(LogisticRegression()))
    with pytest.raises(wk.Unsupported, match="LogisticRegression"):
        fit.save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("estimator", [KNeighborsRegressor(), StandardScaler(), Ridge, "ridge"])
def test_an_estimator_that_cannot_serve_is_refused(estimator):
    with pytest.raises(wk.InvalidOption):
        EstimatorFitter(estimator)


def test_an_estimator_that_counts_no_rows_gets_them_pooled():
    frame = pd.DataFrame({"x": [0, 1, 2, 3], "y": [1.0, 2, 4, 3], "f": 300})
    data = wk.validate(frame, wk.Measurement("y", frequency="f"))
    fit = wk.fit(data, "x", fitter=EstimatorFitter(KernelRidge(kernel="rbf")))
    assert len(fit.details.predictor.state["model"].X_fit_) == 4


def test_a_leaf_counts_plain_rows_as_scikit_learn_does():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.random(300), "y": random.poisson(3, 300)})
    tree = DecisionTreeRegressor(min_samples_leaf=3)
    fit = wk.fit(wk.validate(frame, wk.Count("y")), "x", fitter=EstimatorFitter(tree))
    assert fit.predict().value_counts().min() >= 3


@pytest.mark.parametrize("estimator", [LassoCV(), BayesianRidge()], ids=repr)
def test_a_regressor_that_estimates_the_noise_gets_every_copy(estimator):
    frame = pd.DataFrame({"x": np.arange(8.0) % 4, "y": [1.0, 2, 4, 3, 2, 3, 5, 2], "f": 50})
    data = wk.validate(frame, wk.Measurement("y", frequency="f"))
    fit = wk.fit(data, "x", fitter=EstimatorFitter(estimator))
    rows = frame.loc[frame.index.repeat(frame["f"])]
    expected = estimator.fit(rows[["x"]], rows["y"]).predict(frame[["x"]])
    assert fit.predict().tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "predicts"),
    [
        ({}, "mean"),
        ({"strategy": "median"}, "median"),
        ({"strategy": "quantile", "quantile": 0.9}, "quantile"),
    ],
)
def test_a_dummy_regressor_is_labelled_by_its_strategy(settings, predicts):
    assert EstimatorFitter(DummyRegressor(**settings)).supports.predicts == predicts
