"""The families with extra parameters, and the links that reach a bound."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import minimize, minimize_scalar
from scipy.special import logsumexp
from tables import assert_same, repeated, table

import weightkinds as wk

REFERENCE = Path(__file__).parents[1] / "reference"
FRAME = pd.read_csv(REFERENCE / "families.csv")
ANSWERS = json.loads((REFERENCE / "families.json").read_text())
COUNTS, GROUPS = wk.Count("k", exposure="t"), wk.Binomial("s", trials="m")
COSTS = wk.Amount("cost", exposure="t")
ERRORS = [{}, {"cov": "HC1"}, {"cov": "HC2"}, {"cov": "HC3"}, {"cluster": "site"}, {"offset": "o"}]

CASES = {
    "negative_binomial": (COUNTS, {"family": "negative_binomial"}),
    "negative_binomial_clustered": (
        COUNTS,
        {"family": "negative_binomial", "cluster": "site", "cov": "HC0"},
    ),
    "tweedie": (COSTS, {}),
    "tweedie_at": (COSTS, {"family": wk.families.Tweedie(power=1.4)}),
    "amount_poisson": (COSTS, {"family": "poisson"}),
    "beta_binomial": (GROUPS, {"family": "beta_binomial"}),
    "log": (wk.Binomial("r", trials="m"), {"link": "log"}),
    "identity": (wk.Binomial("r", trials="m"), {"link": "identity"}),
    "inverse_squared": (
        wk.Measurement("v"),
        {"family": "inverse_gaussian", "link": "inverse_squared"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_against_r(case):
    layout, options = CASES[case]
    fit = wk.fit(wk.validate(FRAME, replace(layout, frequency="f")), "x + g", **options)
    for name, wanted in ANSWERS[case].items():
        np.testing.assert_allclose(getattr(fit, name), wanted, rtol=2e-6, err_msg=name)


@pytest.mark.parametrize("case", [case for case in CASES if "cluster" not in case])
@settings(max_examples=6)
@given(
    st.integers(0, 2**32), st.sampled_from(["1", "x + g", "poly(x, 2)"]), st.sampled_from(ERRORS)
)
def test_frequency_equals_repetition(case, seed, terms, errors):
    (layout, options), random = CASES[case], np.random.default_rng(seed)
    frame = FRAME.assign(f=random.choice([0, 1, 1, 2, 5], len(FRAME)), o=FRAME.site / 500)
    layout = replace(layout, frequency="f")
    forms = wk.validate(frame, layout), repeated(frame, layout)
    counted, literal = (wk.fit(data, terms, **options, **errors) for data in forms)
    assert_same(counted, literal)
    new = frame[frame.f > 0].head()
    np.testing.assert_allclose(*(f.predict(new, level=0.9) for f in (counted, literal)), rtol=1e-8)
    residuals = literal.residuals()
    np.testing.assert_allclose(counted.residuals()[residuals.index], residuals, atol=1e-8)


def test_counts_that_vary_too_little_are_poisson():
    data = table(wk.Count("y"), y=[3, 4, 4, 5, 7, 8, 8, 9], x=[0] * 4 + [1] * 4)
    fit, plain = wk.fit(data, "x", family="negative_binomial"), wk.fit(data, "x")
    assert fit.parameters["theta"] == np.inf
    assert_same(fit, plain, ("coef", "se", "deviance", "pearson_chi2", "log_likelihood"))
    assert fit.aic == pytest.approx(plain.aic + 2)
    assert "on its boundary, so this is the Poisson model" in fit.summary()


@pytest.mark.parametrize(
    ("mean", "theta"), [(0.05, 0.1), (3, 0.02), (40, 300), (1e9, 5), (1e7, 1e7)]
)
def test_theta_is_the_maximum_at_any_scale(mean, theta):
    y = np.random.default_rng(0).negative_binomial(theta, theta / (theta + mean), 2000)
    fit = wk.fit(table(wk.Count("y"), y=y), family="negative_binomial")
    found = fit.parameters["theta"] * np.array([1, 0.97, 1.03])
    top, *others = (stats.nbinom.logpmf(y, t, t / (t + y.mean())).sum() for t in found)
    assert top > max(others)
    assert fit.log_likelihood == pytest.approx(top, rel=1e-7)


def test_a_large_table_gets_the_theta_of_all_its_rows():
    random = np.random.default_rng(0)
    x = random.integers(50, size=100_000) / 50
    data = table(wk.Count("y"), y=random.poisson(random.gamma(2, np.exp(x) / 2)), x=x)
    assert_same(*(wk.fit(d, "x", family="negative_binomial") for d in (data, wk.compress(data))))


@pytest.mark.parametrize("power", [1.02, 1.3, 1.7, 1.98])
@pytest.mark.parametrize("dispersion", [1e-4, 0.03, 2.0, 50.0])
def test_the_tweedie_density_is_its_sum_over_claims(power, dispersion):
    y, family = np.array([0, 0.7, 1.0, 2.3]), wk.families.Tweedie(power=power)
    fit = wk.fit(table(wk.Amount("y"), y=y), family=family, dispersion=dispersion)
    rate, shape = 1 / (dispersion * (2 - power)), (2 - power) / (power - 1)
    claims = np.arange(1, 3 * rate + 200)
    sizes = stats.gamma.logpdf(y[1:, None], claims * shape, scale=1 / (rate * shape))
    wanted = logsumexp(stats.poisson.logpmf(claims, rate) + sizes, axis=1).sum() - rate
    assert fit.log_likelihood == pytest.approx(wanted, rel=1e-9)


def test_amounts_that_are_never_0_can_be_gamma():
    data = table(wk.Amount("y"), y=np.random.default_rng(0).lognormal(0, 1, 300))
    fit = wk.fit(data)
    assert fit.parameters["power"] == 2
    assert_same(fit, wk.fit(data, family="gamma"), ("coef", "se", "deviance", "log_likelihood"))


@pytest.mark.parametrize("family", [None, wk.families.Tweedie(power=1.5), "poisson"])
def test_a_level_whose_amounts_are_all_0_is_named(family):
    data = table(wk.Amount("y"), y=[1.5, 0, 9.1, 4, 0, 0], g=list("aaaabb"))
    with pytest.raises(wk.NotEstimable) as caught:
        wk.fit(data, "g", family=family)
    assert (caught.value.terms, caught.value.rows) == (("g[T.b]",), (4, 5))


def test_an_amount_is_predicted_per_unit_of_exposure_or_in_all():
    fit = wk.fit(wk.validate(FRAME, COSTS), "g")
    assert fit.predict(unit="amount").sum() == pytest.approx(FRAME.cost.sum())
    np.testing.assert_allclose(fit.predict() * FRAME.t, fit.predict(unit="amount"))


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_groups_that_vary_too_little_are_binomial(link):
    data = table(GROUPS, s=[4, 5, 5, 6, 7, 7, 8], m=10, x=[0, 1, 2, 3, 4, 5, 7])
    fit = wk.fit(data, "x", family="beta_binomial", link=link)
    assert fit.parameters["rho"] == 0
    assert_same(fit, wk.fit(data, "x", link=link), ("coef", "se", "deviance", "log_likelihood"))


@pytest.mark.parametrize(("trials", "rho"), [(2, 0.6), (30, 0.01), (10**6, 0.2), (10**6, 1e-6)])
def test_the_beta_binomial_likelihood_and_deviance_at_any_scale(trials, rho):
    random, size = np.random.default_rng(0), 1 / rho - 1
    s = random.binomial(trials, random.beta(0.3 * size, 0.7 * size, 400))
    fit = wk.fit(table(GROUPS, s=s, m=trials), family="beta_binomial")
    size, p = 1 / fit.parameters["rho"] - 1, fit.predict()[0]

    def height(p, size=size, s=s):
        return stats.betabinom.logpmf(s, trials, p * size, (1 - p) * size).sum()

    assert fit.log_likelihood == pytest.approx(height(p), rel=1e-7)
    assert height(p) > max(height(p, 0.97 * size), height(p, 1.03 * size))
    row = np.flatnonzero((s > 0) & (s < trials))[0]
    best = minimize_scalar(lambda p: -height(p, s=s[row]), bounds=(0, 1), options={"xatol": 1e-9})
    assert fit.residuals()[row] ** 2 == pytest.approx(-2 * (best.fun + height(p, s=s[row])), 1e-5)


def test_groups_that_are_all_or_nothing_have_no_rho():
    with pytest.raises(wk.NotEstimable, match="rho"):
        wk.fit(table(GROUPS, s=[0, 5, 5, 0, 5], m=5), family="beta_binomial")


# The reference optimiser of SciPy 1.15 warns when it rounds a step past a bound.
@pytest.mark.filterwarnings("ignore:Values in x were outside bounds")
@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from(["log", "identity"]))
def test_a_maximum_is_refused_only_if_it_is_on_the_boundary(seed, link):
    random = np.random.default_rng(seed)
    x = np.sort(random.uniform(0, 1, 40))
    y = random.binomial(1, 0.15 + 0.7 * x)
    y[[19, 20]] = 0, 1
    linked, mean = (np.log, np.exp) if link == "log" else (np.asarray, np.asarray)

    def depth(ends):
        """A model is its probabilities at the least and the greatest x."""
        return -stats.bernoulli.logpmf(y, mean(np.interp(x, x[[0, -1]], linked(ends)))).sum()

    best = minimize(depth, [0.5, 0.5], bounds=[(1e-9, 1 - 1e-9)] * 2, method="SLSQP", tol=1e-12)
    try:
        fit = wk.fit(table(wk.Bernoulli("y"), y=y, x=x), "x", link=link)
    except wk.NotEstimable:
        assert np.minimum(best.x, 1 - best.x).min() < 1e-5
    else:
        assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-7)
        assert fit.predict(level=0.99)[["lower", "upper"]].stack().between(0, 1).all()
        assert np.minimum(best.x, 1 - best.x).min() > 1e-5


@pytest.mark.parametrize(
    ("layout", "remedy"), [(COUNTS, "negative_binomial"), (GROUPS, "beta_binomial")]
)
def test_a_summary_points_to_overdispersion_until_it_is_allowed_for(layout, remedy, beetles):
    data = wk.validate(FRAME, layout)
    assert remedy in wk.fit(data, "x + g").summary()
    cured = (wk.fit(data, "x + g", **each) for each in ({"family": remedy}, {"cov": "HC3"}))
    assert not any("overdispersion" in fit.summary() for fit in (*cured, wk.fit(beetles, "dose")))


@pytest.mark.parametrize("power", [1.01, 1.05])
@pytest.mark.parametrize("seed", range(6))
def test_the_likelihood_is_at_the_highest_ripple_of_the_dispersion(power, seed):
    rng = np.random.default_rng(seed)
    data = wk.validate(pd.DataFrame({"y": rng.gamma(3 * rng.poisson(2, 20))}), wk.Amount("y"))
    family, y = wk.families.Tweedie(power=power), data.frame.y.to_numpy()
    response, eta = wk.families.Response(y, np.ones(20)), np.full(20, np.log(y.mean()))
    tried = np.geomspace(0.05, 20, 600)
    best = max(family.log_density(None, eta, response, each).sum() for each in tried)
    assert best - 1e-6 <= wk.fit(data, family=family).log_likelihood <= best + 0.5


@pytest.mark.parametrize("zeros", [10**6, 10**9])
def test_one_count_among_very_many_zeros_has_a_theta(zeros):
    data = wk.validate(
        pd.DataFrame({"k": [0, 5000], "n": [zeros, 1]}), wk.Count("k", frequency="n")
    )
    theta = wk.fit(data, family="negative_binomial").parameters["theta"]
    assert theta * zeros == pytest.approx(0.091688, rel=1e-4)
