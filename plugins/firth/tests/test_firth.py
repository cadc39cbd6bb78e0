import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_expit

import weightkinds as wk


@pytest.mark.parametrize("check", wk.testing.fitter_checks("firth"), ids=str)
def test_conforms(check):
    check()


def test_a_saturated_model_adds_a_half_to_each_cell():
    frame = pd.DataFrame({"y": [0, 6, 1], "n": [4, 6, 1], "g": list("abc")})
    trials = wk.fit(wk.validate(frame, wk.Binomial("y", trials="n")), "g", fitter="firth")
    np.testing.assert_allclose(trials.predict(), (frame.y + 0.5) / (frame.n + 1), rtol=1e-9)
    counts = wk.fit(wk.validate(frame, wk.Count("y", exposure="n")), "g", fitter="firth")
    np.testing.assert_allclose(counts.predict(), (frame.y + 0.5) / frame.n, rtol=1e-9)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize(("rows", "tables"), [(4, 8), (12, 8), (60, 4), (2000, 2)])
def test_complete_separation_gives_finite_estimates(rows, tables, link):
    for seed in range(tables):
        x = np.random.default_rng(seed).normal(size=(rows, 2))
        frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": x.sum(axis=1) > 0})
        fit = wk.fit(wk.validate(frame, wk.Bernoulli("y")), "a + b", link=link, fitter="firth")
        assert np.isfinite([fit.coef, fit.se]).all()


@pytest.mark.parametrize("spacing", [1, 10, 60])
def test_a_unix_time(spacing):
    frame = pd.DataFrame({"t": np.arange(32) * spacing, "y": np.arange(32) % 5 < np.arange(32) / 8})
    near, far = (
        wk.fit(wk.validate(frame.assign(t=frame.t + shift), wk.Bernoulli("y")), "t", fitter="firth")
        for shift in (0, 1.7e9)
    )
    assert far.coef["t"] == pytest.approx(near.coef["t"], rel=1e-6)


def awkward_table(seed):
    """Few rows, and covariates with outliers, so that many tables have several maxima."""
    random = np.random.default_rng(seed)
    rows = random.choice([8, 12, 20, 40])
    frame = pd.DataFrame(
        {"a": np.exp(2.5 * random.normal(size=rows)), "b": random.standard_cauchy(rows)}
    )
    eta = random.normal(size=3) @ [np.ones(rows), frame.a, frame.b]
    return frame.assign(y=random.binomial(1, expit(eta))), random


@pytest.mark.parametrize("seed", range(30))
def test_no_start_leads_to_a_higher_maximum(seed):
    frame, random = awkward_table(seed)
    X = np.column_stack([np.ones(len(frame)), frame.a, frame.b])

    def depth(coef):
        eta = X @ coef
        information = X.T * expit(eta) * expit(-eta) @ X + 1e-300 * np.eye(3)
        likelihood = log_expit(np.where(frame.y, eta, -eta)).sum()
        return -likelihood - max(np.linalg.slogdet(information)[1], -1e3) / 2

    fit = wk.fit(wk.validate(frame, wk.Bernoulli("y")), "a + b", fitter="firth")
    rivals = [minimize(depth, random.normal(size=3) * size).fun for size in (0.01, 0.3, 1, 3)]
    assert depth(fit.coef.to_numpy()) <= min(rivals) + 1e-8


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_an_outlier_does_not_flatten_the_slope(link):
    """A slope near 0, which gives the outlier all the leverage, also solves the equations."""
    frame = pd.DataFrame({"x": [0, 1, 2, 3, 4], "y": [1, 2, 5, 8, 9], "n": 10})
    outlier = pd.DataFrame({"x": [5000], "y": 1, "n": 1})
    plain, spoilt = (
        wk.fit(wk.validate(rows, wk.Binomial("y", trials="n")), "x", link=link, fitter="firth")
        for rows in (frame, pd.concat([frame, outlier]))
    )
    np.testing.assert_allclose(spoilt.coef, plain.coef, rtol=1e-7)
