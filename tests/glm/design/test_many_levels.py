"""A factor of many levels is eliminated. That changes no answer, and builds no large matrix."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tables import assert_same, table

import weightkinds as wk

FRAME = pd.read_csv(Path(__file__).parents[2] / "reference" / "families.csv").assign(
    unit=lambda d: "u" + d.site.astype(str),
    time=lambda d: 1.7e9 + 100 * d.x,
    wave=lambda d: d.index % 5,
)
VALUES, COUNTS = wk.Measurement("v", frequency="f"), wk.Count("k", exposure="t")
REPLICATES = wk.Survey("pw", replicates=[f"w{r}" for r in range(1, 13)], scale=1 / 12)
MODELS = [
    *((VALUES, terms, {}) for terms in ("unit", "0 + unit", "time + unit + g", "unit * x")),
    *((VALUES, terms, {}) for terms in ("sites + unit + x", "C(stratum) + unit", "unit + sites")),
    *((COUNTS, "x + unit + C(wave)", {"cov": cov}) for cov in ("model", "HC1", "HC3")),
    *((COUNTS, "time + unit", {"cluster": name}) for name in ("unit", "wave", "stratum")),
    (VALUES, "x + unit", {"cluster": "unit"}),
    (VALUES, "x + C(unit, contr.sum)", {"cluster": "wave"}),
    (COUNTS, "x + unit", {"family": "negative_binomial"}),
    (COUNTS, "x + unit", {"fitter": "firth"}),
    (wk.Binomial("s", trials="m"), "time + unit", {"family": "beta_binomial", "cov": "HC2"}),
    (wk.Count("k", sampling=wk.Survey("pw", strata="g")), "x + unit", {}),
    (wk.Count("k", sampling=wk.Survey("pw", strata="g", cluster="wave")), "x + unit", {}),
    (wk.Count("k", sampling=REPLICATES), "x + unit", {}),
    (wk.Multinomial(["s", "r", "k"]), "x + unit", {"cluster": "wave"}),
    (wk.Multinomial(["s", "r", "k"], ordered=True), "time + unit", {}),
]


@pytest.mark.parametrize(("layout", "terms", "options"), MODELS, ids=str)
def test_eliminating_changes_no_answer(layout, terms, options, monkeypatch, tmp_path):
    data = wk.validate(FRAME, layout)
    wanted = wk.fit(data, terms, **options)
    predicted, _ = wanted.predict(FRAME, level=0.9), str(wanted)
    # A robust variance can nearly cancel, so its rounding goes by the size of the plain one.
    plain = wk.fit(data, terms, **options | {"cluster": None}).se
    scale = np.outer(plain, plain)
    monkeypatch.setattr("weightkinds.glm.design.structured.MANY_LEVELS", 10)
    found = wk.fit(data, terms, **options)
    found.save(tmp_path / "model.json")
    for each in (found, wk.load(tmp_path / "model.json")):
        assert_same(each, wanted, ("coef", "se", "deviance", "null_deviance", "aic", "parameters"))
        np.testing.assert_allclose(each.covariance / scale, wanted.covariance / scale, atol=1e-8)
        np.testing.assert_allclose(each.predict(FRAME, level=0.9), predicted, rtol=1e-6)


def test_fifty_thousand_levels_in_little_memory():
    random, levels = np.random.default_rng(0), 50_000
    unit, x = np.repeat(np.arange(levels), 3), random.normal(size=(levels, 3))
    y = x + random.normal(size=(levels, 3)) + random.normal(size=(levels, 1))
    data = table(wk.Measurement("y"), y=y.ravel(), x=x.ravel(), unit=unit)
    tracemalloc.start()
    fit = wk.fit(data, "x + C(unit)", cluster="unit", cov="HC0")
    se, peak = fit.se["x"], tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6
    # By hand: the regression within units.
    x, y = (each - each.mean(axis=1, keepdims=True) for each in (x, y))
    slope = (x * y).sum() / (x * x).sum()
    scores = (x * (y - slope * x)).sum(axis=1) / (x * x).sum()
    assert fit.coef["x"] == pytest.approx(slope, rel=1e-10)
    assert se == pytest.approx(np.sqrt(scores @ scores * levels / (levels - 1)), rel=1e-9)
    with pytest.raises(wk.TooLarge):
        _ = fit.covariance


def test_the_errors_that_vanish_are_blank_among_many_levels():
    unit, time = np.repeat(np.arange(600), 4), np.tile(np.arange(4), 600)
    on, y = 1.0 * (unit < 300) * (time > 1), np.random.default_rng(0).normal(size=2400)
    data = table(wk.Measurement("y"), y=y, on=on, unit=unit, time=time)
    se = wk.fit(data, "on + C(unit) + C(time)", cluster="unit").se
    assert list(se.index[se.isna()]) == ["Intercept", *(f"C(unit)[T.{k}]" for k in range(1, 600))]


@pytest.mark.parametrize("empty", [[0], [7, 2999]])
def test_levels_with_only_zero_counts_are_named_among_many(empty):
    random, unit = np.random.default_rng(0), np.repeat(np.arange(3000), 2)
    y = (1 + random.poisson(2, 6000)) * ~np.isin(unit, empty)
    with pytest.raises(wk.NotEstimable) as caught:
        wk.fit(table(wk.Count("y"), y=y, x=random.normal(size=6000), unit=unit), "x + C(unit)")
    assert caught.value.rows == tuple(np.flatnonzero(y == 0))


@pytest.mark.parametrize("options", [{}, {"cluster": "wave"}], ids=str)
def test_what_follows_a_fit_is_the_same_too(options, monkeypatch):
    def results():
        fit = wk.fit(wk.validate(FRAME, COUNTS), "x + unit + g", **options)
        tables = fit.effect("x"), fit.margins("unit"), fit.influence(), fit.anova().iloc[:, 1:4]
        return [*(each.to_numpy(float) for each in tables), fit.test("g").statistic]

    wanted = results()
    monkeypatch.setattr("weightkinds.glm.design.structured.MANY_LEVELS", 10)
    for found, each in zip(results(), wanted, strict=True):
        np.testing.assert_allclose(found, each, rtol=1e-7)


@pytest.mark.parametrize("many_levels", [400, 10_000])
@pytest.mark.parametrize("seed", range(3))
def test_rounding_error_is_never_taken_for_a_robust_error(seed, many_levels, monkeypatch):
    """Levels 0 to 19 have one row each, so nothing shows how they, or the reference, vary."""
    monkeypatch.setattr("weightkinds.glm.design.structured.MANY_LEVELS", many_levels)
    random = np.random.default_rng(seed)
    unit = np.r_[np.arange(20), np.repeat(np.arange(20, 410), 8)]
    y, site = random.normal(size=len(unit)), np.arange(len(unit)) % 30
    fit = wk.fit(table(wk.Measurement("y"), y=y, unit=unit, site=site), "C(unit)", cluster="site")
    assert np.flatnonzero(fit.predict(level=0.9)["se"].isna()).tolist() == list(range(20))
    assert fit.se.isna().all()
