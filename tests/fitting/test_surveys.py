"""Designs with strata, clusters, finite populations and replicate weights."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tables import assert_same, table

import weightkinds as wk

REFERENCE = Path(__file__).parents[1] / "reference"
FRAME = pd.read_csv(REFERENCE / "families.csv")
ANSWERS = json.loads((REFERENCE / "families.json").read_text())
SITES = wk.Survey("pw", strata="stratum", cluster="site", population="sites")
CASES = {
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
