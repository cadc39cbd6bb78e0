"""Fits of more than two outcomes."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from tables import ATTRIBUTES, assert_same, repeated, table

import weightkinds as wk

REFERENCE = Path(__file__).parents[1] / "reference"
FRAME = pd.read_csv(REFERENCE / "families.csv")
ANSWERS = json.loads((REFERENCE / "families.json").read_text())
GRADES = ["poor", "fair", "good", "top"]
ERRORS = [{}, *({"cov": f"HC{k}"} for k in range(4)), {"cluster": "site"}, {"offset": "t"}]
either = pytest.mark.parametrize("ordered", [False, True])


def grades(ordered, **options):
    return wk.Categorical("grade", levels=GRADES, ordered=ordered, **options)


@pytest.mark.parametrize(
    "case", ["multinomial", "ordinal_logit", "ordinal_probit", "ordinal_cloglog"]
)
def test_against_r(case):
    link = case.partition("_")[2] or None
    fit = wk.fit(wk.validate(FRAME, grades(bool(link), frequency="f")), "x + g", link=link)
    for name, wanted in ANSWERS[case].items():
        np.testing.assert_allclose(getattr(fit, name), wanted, rtol=1e-5, atol=1e-6, err_msg=name)


@either
@settings(max_examples=10)
@given(st.integers(0, 2**32), st.sampled_from(["1", "x", "poly(x, 2)"]), st.sampled_from(ERRORS))
def test_frequency_equals_repetition(ordered, seed, terms, errors):
    frame = FRAME.assign(f=np.random.default_rng(seed).choice([0, 1, 1, 2, 5], len(FRAME)))
    layout = grades(ordered, frequency="f")
    fits = [
        wk.fit(d, terms, **errors) for d in (wk.validate(frame, layout), repeated(frame, layout))
    ]
    assert_same(*fits)
    np.testing.assert_allclose(*(fit.predict(frame, level=0.9) for fit in fits), rtol=1e-8)


@either
def test_wide_and_long_tables_share_the_kernel(ordered):
    long = wk.validate(FRAME[["grade", "g", "f"]], grades(ordered, frequency="f"))
    fits = [wk.fit(data, "g") for data in (long, wk.aggregate(long))]
    assert_same(*fits, ("coef", "se", "log_kernel"))
    assert fits[1].df_resid == 3 * 3 - len(fits[1].coef)
    assert fits[1].predict(unit="count").sum(axis=1).sum() == pytest.approx(FRAME.f.sum())


@either
@pytest.mark.parametrize("errors", [*ERRORS, {"dispersion": "pearson"}], ids=str)
def test_two_outcomes_are_the_binomial(ordered, errors):
    frame = FRAME.assign(rest=FRAME.m - FRAME.s)
    layouts = wk.Multinomial(["rest", "s"], ordered=ordered), wk.Binomial("s", trials="m")
    ours, plain = (
        wk.fit(wk.validate(frame, replace(k, frequency="f")), "x + g", **errors) for k in layouts
    )
    signed = ("coef", "covariance", "score", "information") if ordered else ()
    assert_same(ours, plain, [name for name in ATTRIBUTES if name not in signed])
    np.testing.assert_allclose(ours.coef * [1 - 2 * ordered, 1, 1, 1], plain.coef)
    np.testing.assert_allclose(
        ours.predict(level=0.9).xs("s", axis=1, level=1), plain.predict(level=0.9)
    )
    for kind in ("deviance", "pearson"):
        np.testing.assert_allclose(ours.residuals(kind), plain.residuals(kind))
    if "dispersion" not in errors:
        assert str(ours.goodness_of_fit()) == str(plain.goodness_of_fit())


@either
def test_hc3_is_one_step_of_leaving_each_record_out(ordered):
    data = wk.validate(FRAME[["grade", "x"]], grades(ordered))
    fit = wk.fit(data, "x", cov="HC3")
    steps, native = [], wk.fitters()["native"].fitter

    def solve(problem):
        steps.append(problem.evaluate(fit.coef).step)
        return native.solve(problem)

    stepping = SimpleNamespace(name="stepping", supports=native.supports, solve=solve)
    for row in FRAME.index:
        wk.fit(data.filter(FRAME.index != row), "x", fitter=stepping)
    np.testing.assert_allclose(fit.se, np.sqrt(np.square(steps).sum(axis=0)), rtol=1e-8)
    kinds = [wk.fit(data, "x", cov=cov).se for cov in ("HC0", "HC2", "HC3")]
    assert (np.diff(kinds, axis=0) > 0).all()


@either
def test_errors_of_shares_in_a_saturated_model(ordered):
    counts = {"a": [10], "b": [30], "c": [60]}
    found = wk.fit(table(wk.Multinomial(list(counts), ordered=ordered), **counts)).predict(
        level=0.9
    )
    shares = np.array([[0.1, 0.3, 0.6]])
    np.testing.assert_allclose(found["estimate"], shares)
    np.testing.assert_allclose(found["se"], np.sqrt(shares * (1 - shares) / 100))


@either
def test_a_covariate_far_from_0_and_an_aliased_one(ordered):
    data = wk.validate(FRAME.assign(time=1.7e9 + 100 * FRAME.x), grades(ordered))
    near, far = wk.fit(data, "x"), wk.fit(data, "time + I(2 * time)")
    np.testing.assert_allclose(
        far.predict(FRAME.assign(time=1.7e9 + 100 * FRAME.x), level=0.9),
        near.predict(level=0.9),
        rtol=1e-6,
    )
    assert len(far.aliased) == (1 if ordered else 3)


@either
def test_an_outcome_that_never_occurs_is_named(ordered):
    with pytest.raises(wk.NotEstimable, match='outcome "top"'):
        wk.fit(wk.validate(FRAME[FRAME.grade != "top"], grades(ordered)), "x")


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(4, 12), st.booleans())
def test_separation_agrees_with_its_definition(seed, rows, ordered):
    random = np.random.default_rng(seed)
    x, y = random.integers(-2, 3, rows), np.append([0, 1, 2], random.integers(3, size=rows - 3))
    x[:2] = -1, 1
    if ordered:
        cuts = [np.array([[1, 0, -each], [0, 1, -each]]) for each in x]
        gains = [
            [c[0]] if k == 0 else [-c[1]] if k == 2 else [c[1], -c[0]]
            for c, k in zip(cuts, y, strict=True)
        ]
    else:
        logits = [np.kron(np.eye(3)[:, 1:], [1, each]) for each in x]
        gains = [each[k] - each for each, k in zip(logits, y, strict=True)]
    every = np.vstack(gains)
    wanted = [
        row
        for row, own in enumerate(gains)
        if linprog(-np.sum(own, axis=0), -every, np.zeros(len(every)), bounds=(-1, 1)).fun < -1e-9
    ]
    found = ()
    try:
        wk.fit(table(wk.Categorical("y", levels=[0, 1, 2], ordered=ordered), y=y, x=x), "x")
    except wk.NotEstimable as error:
        found = error.rows or None
    assert found == tuple(wanted)


@either
@pytest.mark.parametrize("common", range(3))
def test_a_few_trials_among_very_many(ordered, common):
    counts = np.roll([10**12, 3, 2], common)
    data = table(
        wk.Categorical("y", levels=[0, 1, 2], ordered=ordered, frequency="f"), y=[0, 1, 2], f=counts
    )
    fit = wk.fit(wk.aggregate(data))
    np.testing.assert_allclose(fit.predict(unit="count").iloc[0], counts, rtol=1e-8)
    assert fit.deviance == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("many", [10**7, 10**9])
def test_a_narrow_outcome_between_vast_ones_costs_no_digits(many):
    frame = pd.DataFrame({"a": [many, many // 2], "b": [1, 1], "c": [many // 2, many], "x": [0, 1]})
    fit = wk.fit(wk.validate(frame, wk.Multinomial(["a", "b", "c"], ordered=True)), "x")
    assert fit.se["x"] == pytest.approx(np.sqrt(6 / many), rel=1e-6)


def test_a_steep_ordered_cloglog_is_recovered():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    grade = np.digitize(4 * x + np.log(rng.exponential(size=2000)), [-1, 1])
    layout = wk.Categorical("grade", levels=[0, 1, 2], ordered=True)
    fit = wk.fit(wk.validate(pd.DataFrame({"x": x, "grade": grade}), layout), "x", link="cloglog")
    assert (np.abs(fit.coef - [-1, 1, 4]) < 3 * fit.se).all()
