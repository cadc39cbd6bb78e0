from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import ATTRIBUTES, assert_same, repeated

import weightkinds as wk

MODELS = [
    *((wk.Binomial("s", trials="m"), "binomial", link) for link in ("logit", "probit", "cloglog")),
    (wk.Bernoulli("hit"), "binomial", "logit"),
    (wk.Count("k", exposure="w"), "poisson", "log"),
    (wk.Measurement("v", variance="w"), "gaussian", "identity"),
    (wk.Summary("v", n="m", sd="w"), "gaussian", "log"),
    *(
        (wk.Measurement("v", precision="w"), family, link)
        for family in ("gaussian", "gamma", "inverse_gaussian")
        for link in ("identity", "log", "inverse")
    ),
]
TERMS = [
    *("1", "x", "0 + g + x", "g * x", "C(g, contr.sum) + np.log(x)", "center(x) + I(2 * x)"),
    *("scale(x):g", "poly(x, 2)", "bs(x, df=4)", "cr(x, df=2, constraints='center')"),
]
ERRORS = [{}, *({"cov": f"HC{kind}"} for kind in range(4)), {"cluster": "site"}, {"offset": "o"}]
seeds = st.integers(0, 2**32)


def random_frame(seed, rows=60):
    random = np.random.default_rng(seed)
    x, m, w = (
        random.uniform(1, 2, rows).round(2),
        random.integers(2, 9, rows),
        random.uniform(1, 3, rows),
    )
    return pd.DataFrame(
        {
            "x": x,
            "g": np.resize(list("abc"), rows),
            "o": random.uniform(0, 0.05, rows),
            "site": random.integers(9, size=rows),
            "m": m,
            "w": w,
            "s": random.binomial(m, x / 3),
            "hit": random.permutation(np.arange(rows) % 2),
            "k": random.poisson(w * x),
            "v": random.gamma(20, x / 10),
            "f": random.choice([0, 1, 1, 2, 3, 5], rows),
        }
    )


@pytest.mark.parametrize(("layout", "family", "link"), MODELS, ids=str)
@settings(max_examples=15)
@given(
    seeds,
    st.sampled_from(TERMS),
    st.sampled_from(ERRORS),
    st.sampled_from(["auto", "pearson", 2.0]),
)
def test_frequency_equals_repetition(layout, family, link, seed, terms, errors, dispersion):
    frame, layout = random_frame(seed), replace(layout, frequency="f")
    dispersion = "auto" if isinstance(layout, wk.Bernoulli) else dispersion
    options = {"family": family, "link": link, "dispersion": dispersion, **errors}
    counted, literal = (
        wk.fit(d, terms, **options) for d in (wk.validate(frame, layout), repeated(frame, layout))
    )
    assert_same(counted, literal, (*ATTRIBUTES, "trace"))
    new = frame[frame.f > 0].head()
    np.testing.assert_allclose(
        counted.predict(new, level=0.9), literal.predict(new, level=0.9), rtol=1e-8
    )
    np.testing.assert_allclose(
        counted.residuals()[literal.residuals().index], literal.residuals(), atol=1e-8
    )


@given(seeds, st.sampled_from(TERMS), st.sampled_from(ERRORS), st.sampled_from(["identity", "log"]))
def test_a_summary_equals_its_values(seed, terms, errors, link):
    frame = random_frame(seed, 300).assign(x=lambda d: d.x.round(1), o=lambda d: d.site / 100)
    values = wk.validate(frame[["v", "x", "g", "site", "o"]], wk.Measurement("v"))
    assert_same(
        *(wk.fit(data, terms, link=link, **errors) for data in (values, wk.aggregate(values)))
    )


@given(seeds, st.sampled_from(TERMS), st.sampled_from(["logit", "probit", "cloglog"]))
def test_groups_and_their_trials_share_the_kernel(seed, terms, link):
    groups = wk.validate(random_frame(seed), wk.Binomial("s", trials="m", frequency="f"))
    fits = [wk.fit(data, terms, link=link) for data in (groups, wk.expand(groups))]
    assert_same(*fits, ("coef", "se", "information", "log_kernel"))


@given(
    seeds,
    st.sampled_from(MODELS[-9:]),
    st.sampled_from([1e-9, 3.0, 1e9]),
    st.sampled_from(["pearson", "ml"]),
)
def test_the_scale_of_precisions_does_not_matter(seed, model, scale, dispersion):
    (layout, family, link), frame = model, random_frame(seed)
    fits = [
        wk.fit(wk.validate(each, layout), "x + g", family=family, link=link, dispersion=dispersion)
        for each in (frame, frame.assign(w=frame.w * scale))
    ]
    assert_same(*fits, ("coef", "se", "log_likelihood", "aic", "df_resid"))


@given(seeds, st.sampled_from(MODELS), st.sampled_from(TERMS))
def test_row_order_does_not_matter(seed, model, terms):
    (layout, family, link), frame = model, random_frame(seed)
    fits = [
        wk.fit(wk.validate(f, layout), terms, family=family, link=link)
        for f in (frame, frame[::-1])
    ]
    assert_same(*fits, [name for name in ATTRIBUTES if name != "score"])


def test_a_frequency_of_1e12_is_the_same_work_as_one_of_2():
    layout = wk.Measurement("v", frequency="f")
    few, many = (
        wk.fit(wk.validate(random_frame(0).assign(f=f), layout), "g + scale(x)", cov="HC0")
        for f in (2, 10**12)
    )
    assert (many.n_obs, len(many.trace), len(many.residuals())) == (60 * 10**12, len(few.trace), 60)
    np.testing.assert_allclose(many.se[:3] * np.sqrt(10**12 / 2), few.se[:3], rtol=1e-9)


def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    frame = random_frame(1, 150_000).assign(z=np.random.default_rng(0).normal(size=150_000))
    data, results = wk.validate(frame, wk.Count("k", exposure="w")), []
    for threads in "123":
        monkeypatch.setenv("WEIGHTKINDS_THREADS", threads)
        fit = wk.fit(data, "z * C(site) + x", cov="HC3")
        results.append([*fit.coef, *fit.se, fit.deviance])
    assert results[0] == results[1] == results[2]
    other = wk.fit(data, "z * C(site) + x", cov="HC3", fitter="statsmodels")
    np.testing.assert_allclose([*other.coef, *other.se, other.deviance], results[0], rtol=1e-7)
