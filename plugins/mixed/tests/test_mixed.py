import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import weightkinds as wk

CASES = json.loads(Path(__file__).with_name("answers.json").read_text())


def dataset(frame, link="logit", frequency=None):
    counts = wk.Count("y", exposure="w", frequency=frequency)
    trials = wk.Binomial("y", trials="w", frequency=frequency)
    return wk.validate(pd.DataFrame(frame), counts if link == "log" else trials)


def mixed(frame, terms="1", link="logit", frequency=None, **options):
    data = dataset(frame, link, frequency)
    return wk.fit(data, terms, link=link, groups="unit", fitter="mixed", **options)


@pytest.mark.parametrize("check", wk.testing.fitter_checks("mixed"), ids=str)
def test_conforms(check):
    check()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_agrees_with_lme4(case):
    fit = mixed(case["table"], "x", case["link"], "f", offset="o")
    np.testing.assert_allclose(fit.coef, case["coef"], rtol=1e-5)
    np.testing.assert_allclose(fit.se, case["se"], rtol=1e-4)
    assert fit.parameters.to_dict() == pytest.approx({"sd": case["sd"]}, rel=1e-5)
    assert fit.log_likelihood == pytest.approx(case["log_likelihood"], abs=1e-7)
    assert fit.aic == pytest.approx(6 - 2 * case["log_likelihood"])


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.sampled_from(["logit", "probit", "cloglog", "log"]))
def test_a_frequency_equals_the_repeated_rows(seed, link):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"unit": np.arange(12) % 4, "x": random.normal(size=12), "w": 9})
    frame["y"] = 1 + random.binomial(7, random.uniform(size=4)[frame.unit])
    frame["f"] = [1, 2, 3, 1, *random.integers(0, 4, 8)]
    short = mixed(frame, "x", link, "f")
    long = mixed(frame.loc[frame.index.repeat(frame.f)], "x", link)
    for name in ("coef", "covariance", "parameters", "log_likelihood", "aic", "bic", "n_obs"):
        np.testing.assert_allclose(getattr(short, name), getattr(long, name), rtol=1e-6)
    np.testing.assert_allclose(short.table(), long.table(), rtol=1e-5)
    np.testing.assert_allclose(*(fit.predict(frame, level=0.9) for fit in (short, long)), 1e-5)


@pytest.mark.parametrize("link", ["logit", "log"])
def test_groups_that_do_not_differ_give_the_plain_fit(link):
    frame = {"unit": list("aabbcc"), "x": [0, 1] * 3, "y": [3, 6, 4, 6, 3, 7], "w": 10}
    fit, plain = mixed(frame, "x", link), wk.fit(dataset(frame, link), "x")
    assert fit.parameters["sd"] == 0
    for name in ("coef", "covariance", "log_likelihood"):
        np.testing.assert_allclose(getattr(fit, name), getattr(plain, name), rtol=1e-9)


@pytest.mark.parametrize("size", [1e6, 1e9])
def test_huge_groups_show_their_intercepts_exactly(size):
    logs = np.array([-1.0, 0.2, 0.5, 1.9])
    fit = mixed({"unit": range(4), "y": (size * np.exp(logs)).round(), "w": size}, link="log")
    found = [fit.coef.item(), fit.parameters["sd"], fit.se.item()]
    np.testing.assert_allclose(found, [logs.mean(), logs.std(), logs.std() / 2], rtol=1e-4)


def test_a_wild_start_does_no_harm():
    frame = {"unit": list("aabb"), "y": [1, 2, 13, 14], "w": 1}
    usual, wild = (mixed(frame, link="log", start=start) for start in (None, [40]))
    np.testing.assert_allclose(wild.table(), usual.table(), rtol=1e-7)


def test_a_unix_time():
    frame = pd.DataFrame(CASES[0]["table"])
    near, far = (mixed(frame.assign(x=100 * frame.x + origin), "x") for origin in (0, 1.7e9))
    np.testing.assert_allclose(far.table().loc["x"], near.table().loc["x"], rtol=1e-5)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"unit": 1, "y": [0, 1, 1, 0, 1, 1]}, "one group"),
        ({"y": [0, 0, 1, 1, 0, 0]}, "both a success and a failure"),
        ({"y": [0, 0, 0, 1, 1, 1]}, "separation"),
        ({"y": 0}, "separation"),
        ({"x": list("aabbcc"), "y": [0, 1] * 3}, "intercept of its own"),
    ],
)
def test_no_finite_estimate(columns, cause):
    with pytest.raises(wk.NotEstimable, match=cause):
        mixed({"unit": list("aabbcc"), "x": range(6), "w": 1} | columns, "x")


def test_separation_within_each_group():
    frame = pd.DataFrame({"unit": np.repeat([2, 5, 8], 10), "x": np.arange(30) % 10, "w": 1})
    with pytest.raises(wk.NotEstimable, match="keep rising as sd grows"):
        mixed(frame.assign(y=(frame.x > frame.unit).astype(int)), "x")


def test_the_plain_familys_statistics_are_refused():
    fit = mixed(CASES[0]["table"])
    for statistic in (lambda: fit.deviance, lambda: fit.dispersion, fit.residuals):
        with pytest.raises(wk.Unsupported):
            statistic()


@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_terms_that_compare_groups_have_the_groups_degrees_of_freedom(origin):
    random, unit = np.random.default_rng(0), np.repeat(range(8), 4)
    frame = pd.DataFrame(
        {"unit": unit, "arm": unit % 2, "x": origin + 100 * random.normal(size=32)}
    )
    frame["nearly"] = unit + random.normal(0, 0.1, 32)
    frame = frame.assign(w=20, y=random.binomial(20, random.uniform(0.3, 0.7, 8)[unit]))
    fit = mixed(frame, "arm + x + nearly")
    assert fit.df.to_dict() == {"Intercept": 6, "arm": 6, "x": 640 - 8 - 2, "nearly": 6}
    assert fit.test("arm").df_resid == 6
