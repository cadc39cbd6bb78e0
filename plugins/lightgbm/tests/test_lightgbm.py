from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits
from weightkinds_lightgbm import LightGBMFitter

import weightkinds as wk

QUICK = LightGBMFitter(n_estimators=20, learning_rate=0.3, num_leaves=4)
LAYOUTS = [
    wk.Binomial("k", trials="n"),
    wk.Count("k", exposure="years"),
    wk.Amount("cost", exposure="years"),
    wk.Measurement("value"),
]


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    """On tables this small, LightGBM's threads only wait for each other."""
    import_module("lightgbm")
    with threadpool_limits(1):
        yield


def policies(layout, rows=3000):
    random = np.random.default_rng(4)
    frame = pd.DataFrame(
        {"age": random.integers(0, 12, rows), "zone": random.choice([*"abc"], rows)}
    )
    risk = np.where((frame["age"] < 5) == (frame["zone"] == "b"), 0.4, 0.1)
    frame = frame.assign(n=6, years=random.choice([0.3, 1], rows), k=random.binomial(6, risk))
    frame["cost"] = random.gamma(frame["k"], 300)
    frame["value"] = 1e9 + random.normal(risk, 0.1)
    return wk.validate(frame[["age", "zone", *layout.columns]], layout)


@pytest.mark.parametrize("check", wk.testing.fitter_checks(QUICK), ids=str)
def test_conforms(check):
    check()


@pytest.mark.parametrize("layout", LAYOUTS, ids=repr)
def test_trees_find_an_interaction_from_every_form_and_are_saved(layout, tmp_path):
    data = policies(layout)
    options = {"family": wk.families.Tweedie(power=1.5)} if layout.kind == "amount" else {}
    trees = wk.fit(data, "age + zone", fitter=QUICK, **options)
    pooled = wk.fit(wk.aggregate(data), "age + zone", fitter=QUICK, **options)
    assert trees.predict().tolist() == pytest.approx(pooled.predict(data.frame).tolist(), rel=1e-12)

    cells = wk.fit(data, "I(age < 5) * zone", **options).predict()
    assert np.abs(trees.predict() - cells).mean() < 0.2 * cells.std()

    trees.save(tmp_path / "model.json")
    assert wk.load(tmp_path / "model.json").predict(data.frame).tolist() == trees.predict().tolist()


def test_the_power_of_a_tweedie_model_need_not_be_given():
    data = policies(LAYOUTS[2])
    fit = wk.fit(data, "age + zone", fitter=QUICK)
    assert wk.evaluate(data, fit)["actual_over_expected"].item() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(("claims", "years"), [(150, 600), (3600, 600), (36_000, 600)])
def test_a_small_group_of_high_risk_gets_its_own_rate(claims, years):
    frame = pd.DataFrame({"g": [*"abc"], "k": [1000, 2000, claims], "years": [1e5, 1e5, years]})
    fit = wk.fit(wk.validate(frame, LAYOUTS[1]), "g", fitter=LightGBMFitter(n_estimators=200))
    assert fit.predict().tolist() == pytest.approx([0.01, 0.02, claims / years], rel=0.01)


def test_overfitted_amounts_keep_their_total():
    data = policies(LAYOUTS[2], rows=400).assign(noise=np.arange(400) * 7 % 400)
    fit = wk.fit(data, "noise", fitter="lightgbm")
    assert fit.predict(unit="amount").sum() == pytest.approx(data.frame["cost"].sum())


def test_without_covariates_it_predicts_the_mean(beetles):
    assert wk.fit(beetles, fitter="lightgbm").predict().tolist() == pytest.approx([291 / 481] * 8)


def test_a_response_without_events_is_refused():
    data = wk.validate(pd.DataFrame({"y": 0, "x": [1, 2]}), wk.Count("y"))
    with pytest.raises(wk.NotEstimable):
        wk.fit(data, "x", fitter="lightgbm")


def test_leaves_too_large_for_any_split_are_refused():
    frame = pd.DataFrame({"x": np.arange(120), "cost": np.arange(120.0), "years": 1000.0})
    data = wk.validate(frame, wk.Amount("cost", exposure="years"))
    with pytest.raises(wk.NotEstimable, match="needs 100 observations, and the data count as 120"):
        wk.fit(data, "x", fitter=LightGBMFitter(min_child_samples=100))


def test_a_setting_out_of_range_is_refused():
    with pytest.raises(wk.InvalidOption, match="learning_rate"):
        LightGBMFitter(learning_rate=0)


@pytest.mark.parametrize(("layout", "most"), [(wk.Count("y"), 50), (wk.Amount("y"), 15)], ids=repr)
def test_a_leaf_holds_several_plain_rows(layout, most):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.random(300), "y": random.poisson(3, 300)})
    one_tree = LightGBMFitter(n_estimators=1, num_leaves=300)
    assert 1 < wk.fit(wk.validate(frame, layout), "x", fitter=one_tree).predict().nunique() <= most
