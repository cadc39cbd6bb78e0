"""Saved models."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import weightkinds as wk

TESTS = Path(__file__).parents[2]
FRAME = pd.read_csv(TESTS / "reference" / "families.csv").assign(
    time=lambda d: 1.7e9 + 1000 * d.x,
    day=lambda d: pd.to_datetime("2024-01-01") + pd.to_timedelta(d.site % 3, "D"),
    name=lambda d: "private-" + d.index.astype(str),
)
COUNTS = wk.Count("k", exposure="t")
GRADES = ["poor", "fair", "good", "top"]
TERMS = [
    *("1", "x * g", "0 + g:x", "C(g, contr.sum) + np.log1p(x)", "C(g, contr.poly) + I(x > 1)"),
    *("center(x) + scale(m)", "poly(x, 3)", "bs(x, df=5)", "cr(x, df=3, constraints='center')"),
    *("0 + cc(x, df=4)", "cut(x, [0, 0.5, 1, 2])", "C(day)", "time * g", "x + I(2 * x)"),
]
MODELS = [
    *((COUNTS, terms, {}) for terms in TERMS),
    (COUNTS, "x", {"family": "negative_binomial", "cluster": "site", "offset": "v"}),
    (COUNTS, "x", {"fitter": "firth"}),
    (wk.Count("m"), "g", {"family": wk.families.NegativeBinomial(theta=np.inf)}),
    (wk.Binomial("s", trials="m", frequency="f"), "x", {"family": "beta_binomial"}),
    (wk.Amount("cost", exposure="t"), "g", {"cov": "HC3"}),
    (wk.Measurement("v"), "x", {"family": "gamma", "link": "inverse"}),
    (wk.Measurement("v", sampling=wk.Survey("pw", strata="stratum", cluster="site")), "x", {}),
    (wk.Categorical("grade", levels=GRADES), "x", {}),
    (wk.Categorical("grade", levels=GRADES, ordered=True), "time + g", {}),
]
PREDICT = """
import pickle, sys, weightkinds as wk
frame, paths = pickle.load(sys.stdin.buffer)
models = [wk.load(path) for path in paths]
found = [(m.predict(frame, level=0.9), m.covariance, m.to_dict(), str(m)) for m in models]
pickle.dump(found, sys.stdout.buffer)
"""


def test_a_saved_model_is_the_same_in_a_fresh_process(tmp_path):
    fits = [wk.fit(wk.validate(FRAME, layout), terms, **more) for layout, terms, more in MODELS]
    paths = [tmp_path / f"{place}.json" for place in range(len(fits))]
    for fit, path in zip(fits, paths, strict=True):
        fit.save(path)
        assert "private" not in path.read_text()
        assert path.stat().st_size < 10_000
    command = [sys.executable, "-c", PREDICT]
    output = subprocess.check_output(command, input=pickle.dumps((FRAME, paths)))
    for fit, (predicted, covariance, values, text) in zip(fits, pickle.loads(output), strict=True):
        pd.testing.assert_frame_equal(predicted, fit.predict(FRAME, level=0.9), rtol=1e-12, atol=0)
        pd.testing.assert_frame_equal(covariance, fit.covariance, rtol=1e-12, atol=0)
        assert (values, text) == (fit.to_dict(), str(fit))


def test_a_loaded_model_saves_the_same_file_and_keeps_its_refusals(beetles, tmp_path):
    first, second = tmp_path / "a.json", tmp_path / "b.json"
    wk.fit(beetles, "dose", dispersion="pearson").save(first)
    wk.load(first).save(second)
    assert first.read_text() == second.read_text()
    with pytest.raises(wk.Unsupported, match="quasi-likelihood"):
        _ = wk.load(second).aic
    second.write_text(json.dumps(json.loads(first.read_text()), indent=4, sort_keys=True), "utf-16")
    assert wk.load(second).n_obs == 8


def test_no_damage_passes(beetles, tmp_path):
    wk.fit(beetles, "poly(dose, 2)").save(path := tmp_path / "model.json")
    text, random = path.read_text(), np.random.default_rng(0)
    wanted = wk.load(path).table()
    for place in random.integers(len(text) - 3, size=150):
        for damaged in (
            text[:place],
            text[:place] + random.choice(list('7"x[')) + text[place + 1 :],
        ):
            path.write_text(damaged)
            try:
                model = wk.load(path)
            except wk.UnreadableFile:
                continue
            pd.testing.assert_frame_equal(model.table(), wanted, check_exact=True)


EVERY_TERM = (
    "C(g, contr.sum) * center(x) + bs(v, df=5) + cr(t, df=3, constraints='center') + poly(m, 2)"
    " + cc(r, df=3, constraints='center') + C(day) + cut(x, [-1, 1, 3]) + scale(pw) + I(x > 0.5)"
)
CLUSTERED = {"cluster": "site", "cov": "HC0"}
VERSION_1 = {
    "terms": (wk.Count("k"), EVERY_TERM, {"family": "negative_binomial"} | CLUSTERED),
    "ordered": (wk.Categorical("grade", levels=GRADES, ordered=True), "time + I(2 * time) + g", {}),
    "eliminated": (wk.Amount("cost", exposure="t", sampling="pw"), "C(site) + x", {"offset": "v"}),
}


@pytest.mark.parametrize("name", VERSION_1)
def test_a_model_of_format_version_1_opens_whole(name):
    layout, terms, options = VERSION_1[name]
    fit = wk.fit(wk.validate(FRAME, layout), terms, **options)
    stored = wk.load(TESTS / "stored" / f"version-1-{name}.json")
    assert (stored.layout, stored.n_obs, stored.aliased) == (layout, fit.n_obs, fit.aliased)
    if "cluster" in options:
        # It was saved with z tests, and a new fit has t tests on the number of clusters − 1.
        assert (stored.df == np.inf).all()
        fit = fit.without_rows()
        fit.statistics.values["uncertainty"] = replace(fit.uncertainty, df=np.inf)
    pd.testing.assert_frame_equal(stored.table(), fit.table(), rtol=1e-6)
    pd.testing.assert_series_equal(stored.parameters, fit.parameters, rtol=1e-6)
    predicted = (each.predict(FRAME, level=0.9) for each in (stored, fit))
    pd.testing.assert_frame_equal(*predicted, rtol=1e-6)


def test_each_coefficients_degrees_of_freedom_reach_the_table_and_the_file(tmp_path):
    fit = wk.fit(wk.validate(FRAME, COUNTS), "x + I(2 * x) + g", cluster="site", cov="HC2")
    fit.save(tmp_path / "model.json")
    assert fit.df.isna().tolist() == fit.coef.isna().tolist()
    assert fit.df.nunique() == fit.coef.count()
    for model in (fit, wk.load(tmp_path / "model.json")):
        half_width = stats.t.ppf(0.95, fit.df) * fit.se
        np.testing.assert_allclose(model.conf_int(0.9)["upper"], fit.coef + half_width)
        assert "each coefficient's own df" in " ".join(model.summary().split())
        assert f" {fit.df['x']:.1f} " in model.summary()


def test_separated_coefficients_stay_blank_in_a_saved_model(tmp_path):
    frame = pd.DataFrame({"g": list("aabbcc"), "x": [0, 1] * 3, "y": [0, 0, 1, 4, 2, 3]})
    fit = wk.fit(wk.validate(frame, wk.Count("y")), "g + x", separated="drop")
    assert fit.conf_int(method="profile")["lower"].notna().tolist() == [False] * 3 + [True]
    fit.save(tmp_path / "model.json")
    for model in (fit, wk.load(tmp_path / "model.json")):
        assert (model.separated, model.aliased) == (("Intercept", "g[T.b]", "g[T.c]"), ())
        assert model.table().dropna(how="all").index.tolist() == ["x"]
        assert model.covariance.count().sum() == 1
        assert "2 rows that separation fits perfectly" in model.summary()


def test_the_fit_of_a_scan_is_the_fit_of_its_rows(tmp_path):
    data = wk.validate(FRAME, COUNTS)
    wk.write(data, tmp_path / "t.parquet")
    for options in ({"cluster": "site"}, {"fitter": "firth"}):
        streamed = wk.fit(wk.scan(tmp_path / "t.parquet", COUNTS), "x + g", **options)
        assert type(streamed) is wk.Estimate
        pd.testing.assert_frame_equal(streamed.table(), wk.fit(data, "x + g", **options).table())


def test_a_named_index_serves_as_a_column_of_new_rows(beetles):
    fit, indexed = wk.fit(beetles, "dose"), beetles.frame.set_index("dose")
    predicted = fit.predict(indexed)
    assert predicted.index.equals(indexed.index)
    np.testing.assert_allclose(predicted, fit.predict())


def test_a_subclass_is_not_taken_for_the_installed_fitter_of_its_name(tmp_path):
    class Capped(type(wk.fitters()["lightgbm"].fitter)):
        def predict(self, state, X, offset):
            return np.minimum(super().predict(state, X, offset), 0.25)

    data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    wk.fit(data, "dose", fitter=Capped()).save(tmp_path / "model.json")
    with pytest.raises(wk.UnreadableFile, match="not the installed fitter"):
        wk.load(tmp_path / "model.json")
    assert wk.load(tmp_path / "model.json", fitter=Capped()).predict(data.frame).max() == 0.25
