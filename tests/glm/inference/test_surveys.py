"""Designs with strata, clusters, finite populations and replicate weights."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tables import assert_same, table

import weightkinds as wk
from weightkinds.glm.inference import replicates

REFERENCE = Path(__file__).parents[2] / "reference"
FRAME = pd.read_csv(REFERENCE / "families.csv")
ANSWERS = json.loads((REFERENCE / "families.json").read_text())
SITES = wk.Survey("pw", strata="stratum", cluster="site", population="sites")
REPLICATES = wk.Survey("pw", replicates=[f"w{r}" for r in range(1, 13)], method="sdr")
CASES = {
    "survey_replicates": (REPLICATES, "x >= 0"),
    "survey_replicates_subpopulation": (REPLICATES, "x > 0.5"),
    "survey_clusters": (SITES, "x >= 0"),
    "survey_subpopulation": (SITES, "x > 1.2"),
    "survey_rows": (wk.Survey("pw", strata="stratum", population="people"), "x >= 0"),
}


def counts(survey, frame=FRAME):
    return wk.validate(frame, wk.Count("k", exposure="t", sampling=survey))


@pytest.mark.parametrize("case", CASES)
def test_against_r(case):
    survey, condition = CASES[case]
    fit = wk.fit(counts(survey).filter(condition), "x + g")
    for name, wanted in ANSWERS[case].items():
        np.testing.assert_allclose(getattr(fit, name), wanted, rtol=1e-6, err_msg=name)


def test_a_design_in_the_layout_is_the_design_in_the_options():
    declared = wk.fit(counts(wk.Survey("pw", strata="stratum", cluster="site")), "x")
    assert_same(declared, wk.fit(counts("pw"), "x", strata="stratum", cluster="site"))


def test_rows_dropped_for_a_covariate_are_a_subpopulation():
    gaps = counts(SITES, FRAME.assign(x=FRAME.x.where(FRAME.x > 1.2)))
    assert_same(wk.fit(gaps, "x", missing="drop"), wk.fit(counts(SITES).filter("x > 1.2"), "x"))


def test_a_stratum_taken_whole_adds_no_variance():
    layout = wk.Measurement("y", sampling=wk.Survey("w", strata="s", population="n"))
    data = table(layout, y=[1, 2, 6, 50], w=[3, 3, 3, 1], s=list("aaab"), n=[9, 9, 9, 1])
    wanted = 0.9 * np.sqrt((1 - 3 / 9) * np.var([1, 2, 6], ddof=1) / 3)
    assert wk.fit(data).se.item() == pytest.approx(wanted)
    assert wk.fit(table(layout, y=[1, 2, 6], w=1, s="a", n=3)).se.item() == 0


def jackknife(frame):
    """Each replicate leaves out one site."""
    sites = frame.site.unique()
    weights = {f"j{site}": frame.pw * (frame.site != site) for site in sites}
    return frame.assign(**weights), wk.Survey("pw", replicates=list(weights), method="jk1")


@pytest.mark.parametrize("terms", ["g", "x + g"])
@pytest.mark.parametrize(
    ("layout", "options"),
    [
        (wk.Bernoulli("hit"), {"link": "cloglog"}),
        (wk.Measurement("v"), {}),
        (wk.Measurement("v"), {"family": "gamma"}),
        (wk.Amount("cost", exposure="t"), {"family": wk.families.Tweedie(power=1.5)}),
        (wk.Count("k"), {"family": wk.families.NegativeBinomial(theta=2)}),
        (wk.Categorical("grade", levels=["poor", "fair", "good", "top"], ordered=True), {}),
        (wk.Count("k"), {"family": "negative_binomial"}),
        (wk.Amount("cost", exposure="t"), {}),
        (wk.Measurement("v"), {"family": "inverse_gaussian"}),
    ],
    ids=str,
)
def test_replicates_are_the_spread_of_the_refits(layout, options, terms):
    frame, survey = jackknife(FRAME.assign(hit=1 * (FRAME.k > 4), site=FRAME.site % 6))
    fit, *refits = (
        wk.fit(wk.validate(frame, replace(layout, sampling=each)), terms, **options)
        for each in (survey, *survey.replicates)
    )
    changes = np.array([refit.coef - fit.coef for refit in refits])
    np.testing.assert_allclose(fit.covariance, 5 / 6 * changes.T @ changes, rtol=1e-6, atol=1e-9)
    assert fit.df_resid == max(6 - len(fit.coef), 0)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("layout", "options"),
    [
        (wk.Measurement("v"), {"family": "inverse_gaussian"}),
        (wk.Measurement("v"), {"family": "gamma", "link": "identity"}),
        (wk.Count("k"), {"family": "negative_binomial"}),
    ],
    ids=str,
)
def test_a_replicate_far_from_the_answer_reaches_its_own_highest_maximum(layout, options, seed):
    rng, names = np.random.default_rng(seed), list("abcde")
    frame = pd.DataFrame(rng.normal(size=(20, 2)), columns=["x", "z"])
    frame = frame.assign(v=rng.gamma(1, 1, 20) + 0.01, k=rng.negative_binomial(8, 0.7, 20), w=1.0)
    frame[names] = rng.poisson(1, (20, 5))
    fit, *refits = (
        wk.fit(wk.validate(frame, replace(layout, sampling=each)), "x + z", **options)
        for each in (wk.Survey("w", replicates=names, scale=1), *names)
    )
    changes = np.array([refit.coef - fit.coef for refit in refits])
    np.testing.assert_allclose(fit.covariance, changes.T @ changes, rtol=1e-6)


def test_logistic_replicates_share_their_passes(monkeypatch):
    passes, sums = [], replicates._sums
    monkeypatch.setattr(replicates, "_sums", lambda *given: passes.append(1) or sums(*given))
    monkeypatch.delattr(replicates, "refit")
    frame, survey = jackknife(FRAME.assign(hit=1 * (FRAME.k > 4)))
    wk.fit(wk.validate(frame, wk.Bernoulli("hit", sampling=survey)), "x + g")
    assert 0 < len(passes) <= 5


def test_a_replicate_may_have_its_maximum_on_the_edge():
    survey = wk.Survey("w", replicates=["all", "some"], scale=1)
    layout, some = wk.Bernoulli("hit", sampling=survey), [1, 1, 1, 1, 0]
    data = table(layout, x=[0, 0, 1, 1, 1], hit=[1, 0, 1, 1, 0], w=1, all=1, some=some)
    assert wk.fit(data, "x", link="log").se["x"] == pytest.approx(np.log(3 / 2))


@pytest.mark.parametrize(
    ("layout", "family"),
    [
        (wk.Count("k"), None),
        (wk.Count("k"), "negative_binomial"),
        (wk.Measurement("k"), None),
        (wk.Measurement("v"), "inverse_gaussian"),
    ],
    ids=repr,
)
def test_a_level_that_a_replicate_lacks_has_no_error(layout, family):
    frame, survey = jackknife(FRAME.assign(own=1 * (FRAME.site == 3)))
    fit = wk.fit(wk.validate(frame, replace(layout, sampling=survey)), "x + own", family=family)
    assert fit.se.isna().tolist() == [False, False, True]


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_a_level_that_a_replicate_separates_has_no_error(family):
    rare = FRAME.site.isin([3, 4])
    frame, survey = jackknife(FRAME.assign(own=1 * rare, k=FRAME.k * (FRAME.site != 4)))
    fit = wk.fit(counts(survey, frame), "x + own", family=family)
    assert fit.se.isna().tolist() == [False, False, True]


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "log"])
@pytest.mark.parametrize("scale", [1e-15, 1e15])
def test_the_scale_of_the_weights_does_not_matter(link, scale):
    frames = (FRAME.assign(hit=1 * (FRAME.k > 8), pw=FRAME.pw * each) for each in (1, scale))
    layout = wk.Bernoulli("hit", sampling="pw")
    fits = (wk.fit(wk.validate(frame, layout), "x + g", link=link) for frame in frames)
    assert_same(*fits, ("coef", "se", "deviance"))


@pytest.mark.parametrize("levels", [0, 450])
def test_only_a_mean_in_a_stratum_that_was_taken_whole_has_no_error(levels):
    rows = np.arange(4000)
    frame = pd.DataFrame({"v": np.random.default_rng(0).normal(size=4000), "w": 2.0})
    frame = frame.assign(site=rows // 400, whole=rows >= 2000, sites=np.where(rows < 2000, 50, 5))
    parts = np.where(rows < 400, "a lone site", np.where(frame.whole, "b whole", "c drawn"))
    parts = np.where(rows >= 4000 - 2 * levels, np.char.add("d", (rows // 2).astype(str)), parts)
    survey = wk.Survey("w", strata="whole", cluster="site", population="sites")
    data = wk.validate(frame.assign(part=parts), wk.Measurement("v", sampling=survey))
    lone, whole, drawn = wk.fit(data, "0 + part").se[:3]
    assert np.isnan(lone)
    assert whole < 1e-9 < drawn


def test_one_badly_fitted_row_leaves_the_robust_errors():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    y = 1 * (3 * x + rng.normal(size=3000) > 0)
    x[0], y[0] = -25, 1
    fit = wk.fit(wk.validate(pd.DataFrame({"x": x, "y": y}), wk.Bernoulli("y")), "x", cov="HC0")
    design, p = np.c_[np.ones(3000), x], fit.predict().to_numpy()
    bread = np.linalg.inv(design.T * p * (1 - p) @ design)
    np.testing.assert_allclose(fit.covariance, bread @ (design.T * (y - p) ** 2 @ design) @ bread)


def test_a_replicate_that_cannot_be_fitted_is_named():
    with pytest.raises(wk.errors.NotEstimable, match='"w3" cannot be fitted'):
        wk.fit(counts(REPLICATES, FRAME.assign(w3=0.0)), "x")
    grades = np.where(FRAME.site == 3, "b", np.where(FRAME.k > 4, "c", "a"))
    frame, survey = jackknife(FRAME.assign(grade=grades))
    layout = wk.Categorical("grade", levels=["a", "b", "c"], ordered=True, sampling=survey)
    with pytest.raises(wk.errors.NotEstimable, match=r'"j3" .* no trial has the outcome "b"'):
        wk.fit(wk.validate(frame, layout), "x")


def test_a_row_that_a_replicate_leaves_out_may_have_an_impossible_mean():
    frame = pd.DataFrame({"x": [0, 0, 0, 0, 1, 1, 1, 1, 3], "hit": [1, 0, 0, 0, 1, 1, 1, 0, 0]})
    frame = frame.assign(w=1.0, all=1.0, some=[1.0] * 8 + [0])
    survey = wk.Survey("w", replicates=["all", "some"], method="bootstrap")
    fit = wk.fit(wk.validate(frame, wk.Bernoulli("hit", sampling=survey)), "x", link="log")
    np.testing.assert_allclose(fit.se, np.abs(np.log([0.25, 3]) - fit.coef), rtol=1e-7)
