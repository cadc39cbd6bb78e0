import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from weightkinds_meta import MetaFitter

import weightkinds as wk

CASES = json.loads(Path(__file__).with_name("answers.json").read_text())


def meta(frame, terms="1", frequency=None, **options):
    layout = wk.Measurement("y", variance="v", frequency=frequency)
    return wk.fit(wk.validate(pd.DataFrame(frame), layout), terms, fitter="meta", **options)


@pytest.mark.parametrize("check", wk.testing.fitter_checks("meta"), ids=str)
def test_conforms(check):
    check()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_agrees_with_metafor(case):
    fit = meta(case["table"], "g + x", "f")
    assert fit.coef.to_dict() == pytest.approx(case["coef"], rel=1e-8)
    assert fit.se.to_dict() == pytest.approx(case["se"], rel=1e-8)
    assert fit.parameters["tau2"] == pytest.approx(case["tau2"], rel=1e-8, abs=0)


@given(st.integers(0, 2**32))
def test_a_frequency_equals_the_repeated_rows(seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(6, 2)), columns=["x", "y"])
    frame = frame.assign(v=random.lognormal(size=6), f=[1, 2, 3, *random.integers(0, 5, 3)])
    short, long = meta(frame, "x", "f"), meta(frame.loc[frame.index.repeat(frame.f)], "x")
    for name in ("coef", "covariance", "parameters", "n_obs", "df_resid"):
        np.testing.assert_allclose(getattr(short, name), getattr(long, name), rtol=1e-8)
    np.testing.assert_allclose(short.table(), long.table(), rtol=1e-7)
    np.testing.assert_allclose(*(fit.predict(frame, level=0.9) for fit in (short, long)), 1e-7)


def test_without_heterogeneity_it_is_the_common_effect_fit():
    fit = meta({"y": [1.0, 1.1, 0.9], "v": [1, 2, 4]})
    assert fit.parameters["tau2"] == 0
    np.testing.assert_allclose([fit.coef.item(), fit.se.item() ** 2], [1.775 / 1.75, 1 / 1.75])


@pytest.mark.parametrize("far", [3, 6, 9, 30])
def test_the_highest_of_several_maxima(far):
    """Precise studies that agree make a maximum at 0, and rough ones that do not make another."""
    y, v = np.array([0, 0.001, -0.001, far, -far]), np.array([1e-4, 1e-4, 1e-4, 1, 1])
    tau2 = np.append(0, np.geomspace(1e-7, 1e4, 20_000))
    w = 1 / (v + tau2[:, None])
    squares = (w * (y - (w @ y / w.sum(axis=1))[:, None]) ** 2).sum(axis=1)
    height = np.log(w).sum(axis=1) - np.log(w.sum(axis=1)) - squares
    assert meta({"y": y, "v": v}).parameters["tau2"] == pytest.approx(tau2[height.argmax()], 2e-3)


@pytest.mark.parametrize(("unit", "origin"), [(1e-30, 0), (1e30, 0), (1, 1.7e9)])
def test_units_and_origins_do_not_matter(unit, origin):
    case = CASES[0]
    frame = pd.DataFrame(case["table"])
    frame = frame.assign(y=frame.y * unit, v=frame.v * unit**2, x=frame.x + origin)
    fit = meta(frame, "g + x", "f")
    assert fit.parameters["tau2"] / unit**2 == pytest.approx(case["tau2"], rel=1e-5)
    assert fit.se["x"] / unit == pytest.approx(case["se"]["x"], rel=1e-5)


def test_what_it_refuses():
    frame = pd.DataFrame({"y": [1.0, 4.0], "v": 1.0, "x": [0, 1]})
    with pytest.raises(wk.NotEstimable, match="nothing is left"):
        meta(frame, "x")
    with pytest.raises(wk.Unsupported, match="known variance"):
        wk.fit(wk.validate(frame, wk.Measurement("y", precision="v")), fitter="meta")
    for name in ("deviance", "pearson_chi2", "dispersion", "log_likelihood", "aic"):
        with pytest.raises(wk.Unsupported):
            getattr(meta(frame), name)


def test_equal_variances_give_the_t_test_and_the_usual_prediction_interval(tmp_path):
    y = np.array([0.1, 0.9, 0.4, -0.2, 0.7])
    meta({"y": y, "v": 0.05}).save(tmp_path / "model.json")
    fit = wk.load(tmp_path / "model.json")
    assert fit.df.item() == 4
    assert fit.table()["p_value"].item() == pytest.approx(stats.ttest_1samp(y, 0).pvalue)
    tau2 = y.var(ddof=1) - 0.05
    lower, upper = stats.t.interval(0.95, 4, y.mean(), np.sqrt(tau2 + y.var(ddof=1) / 5))
    wanted = [tau2, 100 * tau2 / y.var(ddof=1), lower, upper]
    names = ["tau2", "I2", "prediction_lower", "prediction_upper"]
    np.testing.assert_allclose(fit.parameters[names], wanted)


def test_knapp_hartung_is_weighted_least_squares_at_the_estimated_tau2():
    frame = pd.DataFrame(CASES[0]["table"])
    data = wk.validate(frame, wk.Measurement("y", variance="v", frequency="f"))
    fit = wk.fit(data, "g + x", fitter=MetaFitter(knapp_hartung=True))
    frame["w"] = 1 / (frame.v + fit.parameters["tau2"])
    wanted = wk.fit(wk.validate(frame, wk.Measurement("y", precision="w", frequency="f")), "g + x")
    np.testing.assert_allclose(fit.table(), wanted.table(), rtol=1e-8)
    assert list(fit.parameters.index) == ["tau2", "I2"]


def test_knapp_hartung_refuses_values_that_are_all_equal():
    data = wk.validate(pd.DataFrame({"y": 0.3, "v": [1, 2, 3]}), wk.Measurement("y", variance="v"))
    with pytest.raises(wk.NotEstimable, match="would be 0"):
        wk.fit(data, fitter=MetaFitter(knapp_hartung=True))
