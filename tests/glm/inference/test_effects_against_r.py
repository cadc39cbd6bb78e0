"""Margins, tests, profiles and influence, against tests/reference/effects.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import weightkinds as wk

FOLDER = Path(__file__).parents[2] / "reference"
FRAME, R = pd.read_csv(FOLDER / "families.csv"), json.loads((FOLDER / "effects.json").read_text())
GROUPS, GRADES = wk.Binomial("s", trials="m", frequency="f"), ["poor", "fair", "good", "top"]
DESIGN = wk.Survey("pw", strata="stratum", cluster="site", population="sites")
MODELS = {
    "probit": (GROUPS, {"link": "probit"}),
    "clustered": (GROUPS, {"link": "probit", "cluster": "site", "cov": "HC0"}),
    "negative_binomial": (
        wk.Count("k", exposure="t", frequency="f"),
        {"family": "negative_binomial"},
    ),
    "gamma": (
        wk.Measurement("v", precision="t", frequency="f"),
        {"family": "gamma", "link": "inverse"},
    ),
    "survey": (wk.Count("k", exposure="t", sampling=DESIGN), {}),
    "multinomial": (wk.Categorical("grade", levels=GRADES, frequency="f"), {}),
    "ordinal": (wk.Categorical("grade", levels=GRADES, ordered=True, frequency="f"), {}),
}


def fitted(name, terms="x * g"):
    layout, options = MODELS[name]
    return wk.fit(wk.validate(FRAME, layout), terms, **options)


def agrees(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", R["averages"])
def test_averages(name):
    fit = fitted(name)
    # R's answers hold the covariates fixed. A survey does that only for a given population.
    over = {"over": fit.data} if name == "survey" else {}
    tables = (
        fit.margins("g", **over),
        fit.effect("g", scale="ratio", **over),
        fit.effect("x", **over),
    )
    for table, wanted in zip(tables, R["averages"][name].values(), strict=True):
        agrees(table[["estimate", "se"]], pd.DataFrame(wanted))


@pytest.mark.parametrize("name", R["anova"])
def test_anova_and_compare(name):
    table = fitted(name).anova()
    agrees(table["statistic"], R["anova"][name])
    last = wk.compare(fitted(name, "x + g"), fitted(name)).iloc[1]
    agrees(last["p_value"], table["p_value"]["x:g"])
    assert {*table["test"], last["test"]} == {"F" if name == "gamma" else "LR"}


def test_a_surveys_tests():
    fit, wanted = fitted("survey"), R["survey_test"]
    for name, value in wanted.items():
        agrees(getattr(fit.test("x:g"), name), value)
    agrees(fit.anova()["p_value"]["x:g"], wanted["p_value"])
    agrees(wk.compare(fitted("survey", "x + g"), fit)["p_value"][1], wanted["p_value"])


@pytest.mark.parametrize("name", R["profile"])
def test_profiles(name):
    agrees(fitted(name, "x + g").conf_int(method="profile").loc["x"], R["profile"][name])


@pytest.mark.parametrize("name", R["influence"])
def test_influence(name):
    wanted = pd.DataFrame(R["influence"][name])
    agrees(fitted(name).influence()[wanted.columns][: len(wanted)], wanted)
