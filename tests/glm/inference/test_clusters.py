"""Cluster-robust inference, against the textbook formulas on matrices of the rows' size."""

import tracemalloc
from dataclasses import replace

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, stats
from tables import repeated, table

import weightkinds as wk
import weightkinds.dask

VALUES, GROUPS = wk.Measurement("v"), wk.Binomial("s", trials="m")
GRADES = wk.Categorical("grade", levels=[0, 1, 2])
seeds = st.integers(0, 2**32)


def sample(seed=0, rows=150, sites=12):
    """Sites of very different sizes. "unit" is nested in them, and "wave" is crossed with them."""
    random = np.random.default_rng(seed)
    site = np.append(np.arange(sites), (sites * random.random(rows - sites) ** 2).astype(int))
    x, m, shock = random.normal(size=rows), random.integers(2, 9, rows), random.normal(size=sites)
    columns = {
        "site": site,
        "unit": 2 * site + np.arange(rows) % 2,
        "wave": random.permutation(rows) % 6,
        "arm": site % 2,
        "g": np.resize(list("abc"), rows),
        "x": x,
        "m": m,
        "v": x + shock[site] + random.normal(size=rows),
        "s": random.binomial(m, random.beta(2, 2, rows)),
        "k": random.negative_binomial(2, 0.3, rows),
        "grade": random.integers(3, size=rows),
        "f": random.integers(1, 4, rows),
    }
    return pd.DataFrame(columns)


def matrix_power(matrix, power):
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.where(values > 1e-9, values, np.inf) ** power @ vectors.T


class Textbook:
    """CR2 or CR3 of a linear model whose errors have the variance 1."""

    def __init__(self, X, residuals, clusters, power=0.5):
        self.maker = np.eye(len(X)) - X @ np.linalg.pinv(X)
        self.weights = []  # For each cluster, what turns the residuals into its influence.
        for inside in (clusters == each for each in np.unique(clusters)):
            weights = np.zeros(X.T.shape)
            adjustment = matrix_power(self.maker[np.ix_(inside, inside)], -power)
            weights[:, inside] = np.linalg.pinv(X)[:, inside] @ adjustment
            self.weights.append(weights)
        influence = np.array(self.weights) @ residuals
        self.covariance = influence.T @ influence

    def df(self, contrasts):
        loadings = np.atleast_2d(contrasts) @ np.array(self.weights) @ self.maker
        loadings = matrix_power(np.einsum("gsi,gti->st", loadings, loadings), -0.5) @ loadings
        blocks = np.einsum("gsi,hti->ghst", loadings, loadings)
        variance = np.einsum("ghst,ghts->", blocks, blocks) + np.einsum(
            "ghss,ghtt->", blocks, blocks
        )
        return len(blocks[0, 0]) * (len(blocks[0, 0]) + 1) / variance


def textbook(frame, fit, power=0.5):
    X = fit.model.encoding.design(frame).select(fit.model.kept).matrix()
    mean = fit.predict(frame).to_numpy()
    if fit.family == "gaussian":
        return Textbook(X, frame.v.to_numpy() - mean, frame.site.to_numpy(), power)
    sd = np.sqrt(frame.m * mean * (1 - mean)).to_numpy()
    residuals = ((frame.s - frame.m * mean) / sd).to_numpy()
    return Textbook(X * sd[:, None], residuals, frame.site.to_numpy(), power)


@pytest.fixture
def sweeping(monkeypatch):
    """Any factor is swept out, as one of many levels would be."""
    monkeypatch.setattr("weightkinds.glm.inference.cluster_blocks._MAX_FULL_ENTRIES", 0)
    monkeypatch.setattr("weightkinds.glm.inference.cluster_blocks._FEWEST_ELIMINATED_LEVELS", 4)


@pytest.mark.parametrize("layout", [VALUES, GROUPS], ids=["linear", "logistic"])
@pytest.mark.parametrize(
    ("terms", "sites"), [("arm + x + g", 12), ("x * g + C(wave)", 7), ("x + g", 90), ("g + arm", 6)]
)
def test_cr2_its_degrees_of_freedom_and_the_joint_test(layout, terms, sites):
    frame = sample(sites=sites)
    fit = wk.fit(wk.validate(frame, layout), terms, cluster="site")
    wanted, identity = textbook(frame, fit), np.eye(len(fit.coef))
    np.testing.assert_allclose(fit.covariance, wanted.covariance, rtol=1e-7, atol=1e-11)
    np.testing.assert_allclose(fit.df, [wanted.df(row) for row in identity], rtol=1e-7)

    contrasts = identity[fit.coef.index.str.startswith("g[")]
    values, df = contrasts @ fit.coef, wanted.df(contrasts)
    chi2 = values @ np.linalg.solve(contrasts @ wanted.covariance @ contrasts.T, values)
    assert fit.test("g").p_value == pytest.approx(stats.f.sf(chi2 * (df - 1) / df / 2, 2, df - 1))


def test_a_difference_of_two_groups_of_single_records_is_welchs():
    a, b = np.array([1.0, 4, 2, 8, 5]), np.array([3.0, 9, 20])
    data = table(VALUES, v=[*a, *b], arm=[0] * 5 + [1] * 3, site=range(8))
    fit = wk.fit(data, "arm", cluster="site")
    assert fit.table()["statistic"]["arm"] == pytest.approx(
        stats.ttest_ind(b, a, equal_var=False)[0]
    )
    # Welch's degrees of freedom, were the two variances equal.
    assert fit.df["arm"] == pytest.approx((1 / 5 + 1 / 3) ** 2 / (1 / 25 / 4 + 1 / 9 / 2))


def test_an_effect_has_the_degrees_of_freedom_of_its_own_contrast():
    frame = sample()
    fit = wk.fit(wk.validate(frame, VALUES), "arm * x", cluster="site")
    effect, df = fit.effect("arm").iloc[0], textbook(frame, fit).df([0, 1, 0, frame.x.mean()])
    assert effect["upper"] - effect["estimate"] == pytest.approx(
        stats.t.ppf(0.975, df) * effect["se"]
    )


def test_the_other_kinds_have_one_degree_of_freedom_less_than_the_clusters():
    frame = sample()
    data = wk.validate(frame, VALUES)
    cr0, cr1, cr3 = (wk.fit(data, "arm + x", cluster="site", cov=f"HC{k}") for k in (0, 1, 3))
    np.testing.assert_allclose(cr0.covariance, textbook(frame, cr0, 0).covariance * 12 / 11)
    np.testing.assert_allclose(cr1.covariance, cr0.covariance * 149 / 147)
    np.testing.assert_allclose(cr3.covariance, textbook(frame, cr3, 1).covariance)
    assert {*cr0.df, *cr1.df, *cr3.df, cr0.test(["arm", "x"]).df_resid} == {11}
    assert cr0.df_resid == 147


def test_several_outcomes():
    frame = sample(rows=90, sites=9)
    fit = wk.fit(wk.validate(frame, GRADES), "arm + x", cluster="site")
    shares = fit.predict(frame).to_numpy()[:, 1:]
    roots = [linalg.sqrtm(np.diag(each) - np.outer(each, each)) for each in shares]
    rows = np.column_stack([np.ones(90), frame.arm, frame.x])
    X = np.vstack([np.kron(root, row) for root, row in zip(roots, rows, strict=True)])
    raw = np.eye(3)[frame.grade][:, 1:] - shares
    wanted = Textbook(
        X, np.linalg.solve(roots, raw[..., None]).ravel(), frame.site.repeat(2).values
    )
    np.testing.assert_allclose(fit.covariance, wanted.covariance, rtol=1e-7)
    np.testing.assert_allclose(fit.df, [wanted.df(row) for row in np.eye(6)], rtol=1e-7)


@pytest.mark.parametrize("layout", [GRADES, replace(GRADES, ordered=True), GROUPS], ids=str)
@pytest.mark.parametrize("cov", ["HC2", "HC3"])
def test_clusters_of_one_record_give_the_records_own_errors(layout, cov):
    data = wk.validate(sample(sites=150), layout)
    clustered, robust = (wk.fit(data, "x + g", cov=cov, cluster=c) for c in ("site", None))
    np.testing.assert_allclose(clustered.se, robust.se, rtol=1e-7)


@pytest.mark.parametrize("many_levels", [400, 4], ids=["dense", "eliminated"])
@pytest.mark.parametrize(("factor", "cov"), [("unit", "HC2"), ("unit", "HC3"), ("wave", "HC3")])
def test_eliminating_a_factor_changes_nothing(factor, cov, many_levels, request, monkeypatch):
    data = wk.validate(sample(), VALUES)
    wanted = wk.fit(data, f"x + g + C({factor})", cluster="site", cov=cov)
    tables = wanted.table(), wanted.df, wanted.test("g").p_value
    request.getfixturevalue("sweeping")
    monkeypatch.setattr("weightkinds.glm.design.structured.MANY_LEVELS", many_levels)
    found = wk.fit(data, wanted.terms, cluster="site", cov=cov)
    for a, b in zip((found.table(), found.df, found.test("g").p_value), tables, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-6)


def test_cr2_is_unbiased_with_a_swept_factor_that_crosses_the_clusters(sweeping):
    """The variance is quadratic in the values, so unit vectors give its mean and its variance."""
    frame = sample(rows=16, sites=4).assign(site=np.arange(16) % 4, wave=np.arange(16) % 5)

    def fitted(values):
        return wk.fit(wk.validate(frame.assign(v=values), VALUES), "x + C(wave)", cluster="site")

    plain = wk.fit(wk.validate(frame, VALUES), "x + C(wave)", dispersion=1.0)
    np.testing.assert_allclose(sum(fitted(row).covariance for row in np.eye(16)), plain.covariance)


@pytest.mark.parametrize("limit", [None, "_MAX_PRODUCTS", "_MAX_ENTRIES"])
def test_shortcuts_for_large_models_stay_close_and_cautious(limit, request, monkeypatch):
    data = wk.validate(sample(rows=400, sites=40), VALUES)
    exact = wk.fit(data, "x + arm + C(wave)", cluster="site")
    wanted = exact.df
    request.getfixturevalue("sweeping")
    if limit:
        monkeypatch.setattr(f"weightkinds.glm.inference.satterthwaite.{limit}", 0)
    found = wk.fit(data, exact.terms, cluster="site")
    np.testing.assert_allclose(found.se, exact.se, rtol=0.005)
    assert (found.df / wanted).between(0.5 if limit else 0.99, 1.01).all()


MODELS = [
    (VALUES, {}),
    (GROUPS, {"link": "probit"}),
    (GROUPS, {"family": "beta_binomial"}),
    (wk.Count("k"), {"family": "negative_binomial"}),
    (GRADES, {}),
    (replace(GRADES, ordered=True), {}),
]


def assert_same_inference(first, second):
    for result in (
        lambda fit: fit.table(),
        lambda fit: fit.df,
        lambda fit: fit.test("x").p_value,
        lambda fit: fit.predict(sample().head(3), level=0.9),
    ):
        np.testing.assert_allclose(result(first), result(second), rtol=1e-6)


@pytest.mark.parametrize(("layout", "options"), MODELS, ids=str)
@settings(max_examples=3)
@given(seeds, st.sampled_from(["model", "HC1", "HC3"]))
def test_a_frequency_equals_the_repeated_rows(layout, options, seed, cov):
    frame, layout = sample(seed), replace(layout, frequency="f")
    forms = wk.validate(frame, layout), repeated(frame, layout)
    fits = [wk.fit(data, "arm + x + g", cluster="site", cov=cov, **options) for data in forms]
    assert_same_inference(*fits)


@settings(max_examples=8)
@given(seeds, st.sampled_from(["model", "HC0", "HC3"]), st.sampled_from(["arm * x", "x + C(wave)"]))
def test_grouped_trials_equal_the_expanded_ones(seed, cov, terms):
    data = wk.validate(sample(seed), GROUPS)
    fits = [wk.fit(form, terms, cluster="site", cov=cov) for form in (data, wk.expand(data))]
    assert_same_inference(*fits)
    np.testing.assert_allclose(fits[0].effect("x"), fits[1].effect("x"), rtol=1e-6)
    np.testing.assert_allclose(fits[0].anova()["p_value"], fits[1].anova()["p_value"], rtol=1e-6)


@pytest.mark.parametrize(("layout", "options"), MODELS[::2], ids=str)
@pytest.mark.parametrize("terms", ["x + C(wave)", "x + C(site)"])
def test_memory_a_stream_and_dask_agree(layout, options, terms, sweeping, monkeypatch, tmp_path):
    frame = sample(1, rows=240, sites=6)
    wanted = wk.fit(wk.validate(frame, layout), terms, cluster="site", **options)
    monkeypatch.setattr("weightkinds.engines.engine.MAX_CELLS_HELD", 0)
    monkeypatch.setattr("weightkinds.engines.cluster.MAX_CELLS_SENT", 0)
    parts = dd.from_pandas(frame, npartitions=3)
    with dask.config.set(scheduler="synchronous"):
        assert_same_inference(wk.dask.fit(parts, layout, terms, cluster="site", **options), wanted)
    for number, part in enumerate((frame[:5], frame[5:100], frame[100:])):
        part.to_parquet(tmp_path / f"{number}.parquet")
    scan = wk.scan(str(tmp_path / "*.parquet"), layout)
    assert_same_inference(wk.fit(scan, terms, cluster="site", **options), wanted)


def quantiles(model, rows):
    found = model.predict(rows, level=0.95)
    return ((found["upper"] - found["estimate"]) / found["se"]).to_numpy()


@pytest.mark.parametrize("small", [True, False], ids=["exact", "bounded"])
@pytest.mark.parametrize("sites", [5, 12, 60])
def test_predictions_and_saved_models_never_have_too_many_df(small, sites, monkeypatch, tmp_path):
    if not small:
        monkeypatch.setattr("weightkinds.glm.inference.satterthwaite._SMALL_MODEL", 0)
    frame = sample(sites=sites)
    data, rows = wk.validate(frame, VALUES), frame.head(8)
    fit, recoded = (wk.fit(data, f"{a} + x", cluster="site") for a in ("arm", "0 + C(arm)"))
    fit.save(tmp_path / "model.json")
    loaded, wanted = wk.load(tmp_path / "model.json"), textbook(frame, fit)
    pd.testing.assert_frame_equal(loaded.table(), fit.table())
    assert loaded.test("x").p_value == pytest.approx(fit.test("x").p_value)
    for other in (loaded, recoded):
        np.testing.assert_allclose(quantiles(other, rows), quantiles(fit, rows), rtol=1e-7)

    exact = stats.t.ppf(0.975, [wanted.df([1, row.arm, row.x]) for row in rows.itertuples()])
    tests = ["Intercept + arm = 0"] if sites == 5 else ["Intercept + arm = 0", ["arm", "x"]]
    shares = np.array([loaded.test(each).df_resid / fit.test(each).df_resid for each in tests])
    if small:
        np.testing.assert_allclose(quantiles(fit, rows), exact, rtol=1e-7)
        np.testing.assert_allclose(shares, 1, rtol=1e-7)
    else:
        assert (quantiles(fit, rows) >= exact - 1e-7).all()
        assert (shares <= 1 + 1e-7).all()
        assert sites < 60 or (quantiles(fit, rows) < 1.15 * exact).all()


@pytest.mark.parametrize("layout", [GROUPS, GRADES, replace(GRADES, ordered=True)], ids=str)
def test_a_prediction_has_the_degrees_of_freedom_of_the_same_margin(layout):
    fit = wk.fit(wk.validate(sample(), layout), "arm + x", cluster="site")
    predicted = fit.predict(pd.DataFrame({"arm": [1], "x": [0.5]}), level=0.95)["upper"]
    np.testing.assert_allclose(np.ravel(predicted), fit.margins(at={"arm": 1, "x": 0.5})["upper"])


@pytest.mark.parametrize("small_model", [1000, 0])
def test_a_prediction_has_an_interval_though_no_coefficient_has(small_model, monkeypatch):
    monkeypatch.setattr("weightkinds.glm.inference.satterthwaite._SMALL_MODEL", small_model)
    frame = sample().assign(others=lambda d: 1 * (d.site != 1))
    fit = wk.fit(wk.validate(frame, VALUES), "others", cluster="site")
    assert fit.se.isna().all()
    assert 2 < quantiles(fit, pd.DataFrame({"others": [1]})).item() < 4


def test_many_small_clusters_need_no_square_matrix_each():
    random, clusters, columns = np.random.default_rng(0), 10_000, 40
    frame = pd.DataFrame(random.normal(size=(2 * clusters, columns))).add_prefix("x")
    data = wk.validate(
        frame.assign(v=random.normal(size=len(frame)), site=frame.index // 2), VALUES
    )
    tracemalloc.start()
    se, peak = wk.fit(data, ".", cluster="site").se, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * clusters * columns**2 / 2
    np.testing.assert_allclose(se, wk.fit(data, ".", cluster="site", cov="HC1").se, rtol=1e-3)


@pytest.mark.parametrize("cov", ["model", "HC0", "HC3"])
@pytest.mark.parametrize(
    "terms",
    ["C(lone)", "C(lone, contr.sum)", "I(1 - lone)", "0 + lone + I(1 - lone)", "I(9 + lone)"],
)
@pytest.mark.parametrize(
    "layout", [VALUES, replace(GRADES, ordered=True)], ids=["linear", "ordinal"]
)
def test_what_one_cluster_determines_has_no_error_in_any_coding(layout, terms, cov):
    if layout != VALUES:
        terms = terms.removeprefix("0 + ")
    frame = sample().assign(lone=lambda d: 1 * (d.site == 1))
    fit = wk.fit(wk.validate(frame, layout), f"{terms} + x", cluster="site", cov=cov)
    blank = fit.margins("lone")["se"].isna().groupby("lone").all()
    assert blank.to_dict() == {0: False, 1: True}
    assert fit.se["x"] > 0


@pytest.mark.parametrize("options", [{"cov": "HC1"}, {"cluster": "row"}, {}], ids=str)
def test_what_one_record_determines_has_no_error_in_any_coding(options):
    frame = sample().assign(row=range(150), others=lambda d: 1 * (d.row != 7))
    layout = VALUES if options else wk.Measurement("v", sampling="m")
    fit = wk.fit(wk.validate(frame, layout), "others + x", **options)
    assert fit.se.isna().tolist() == [True, True, False]


def test_one_treated_cluster_beside_a_swept_factor_has_no_error(sweeping):
    frame = sample().assign(lone=lambda d: 1 * (d.site == 1))
    fit = wk.fit(wk.validate(frame, VALUES), "lone + x + C(wave)", cluster="site")
    assert list(fit.se.index[fit.se.isna()]) == ["lone"]


def test_a_model_of_nothing_but_a_swept_factor(sweeping):
    frame = sample()
    fit = wk.fit(wk.validate(frame, VALUES), "0 + C(wave)", cluster="site")
    wanted = textbook(frame, fit)
    np.testing.assert_allclose(fit.covariance, wanted.covariance, rtol=1e-7)
    np.testing.assert_allclose(fit.df, [wanted.df(row) for row in np.eye(6)], rtol=1e-7)
