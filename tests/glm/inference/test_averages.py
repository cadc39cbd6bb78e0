"""Margins and effects of surveys, of other populations, and of fitters of every kind."""

import tracemalloc
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from tables import table

import weightkinds as wk
from weightkinds.glm.results.pipeline import fitted_scan

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": RANDOM.normal(size=72),
        "g": np.resize(list("ab"), 72),
        "h": RANDOM.choice(list("uv"), 72),
        "psu": np.arange(72) // 9,
        "w": RANDOM.uniform(1, 3, 72),
        "hit": RANDOM.integers(2, size=72),
        "grade": RANDOM.integers(3, size=72),
    }
).assign(stratum=lambda d: d.psu % 2, v=lambda d: 5 + d.x + RANDOM.normal(size=72))
JACKKNIFE = {f"r{k}": FRAME.w * (FRAME.psu != k) * 8 / 7 for k in range(8)}
FRAME = FRAME.assign(**JACKKNIFE)
DESIGNS = [
    wk.Survey("w", strata="stratum"),
    wk.Survey("w", strata="stratum", cluster="psu"),
    wk.Survey("w", replicates=list(JACKKNIFE), method="jk1"),
]
GRADES = wk.Categorical("grade", levels=[0, 1, 2], ordered=True)


def estimates(fit):
    tables = fit.margins("g"), fit.effect("g", scale="ratio", by="h"), fit.effect("x")
    return pd.concat([each.reset_index(drop=True) for each in tables])


def with_weights(layout, weights):
    data = wk.validate(FRAME.assign(w=weights), replace(layout, sampling="w"))
    return estimates(wk.fit(data, "g * x"))["estimate"].to_numpy()


@pytest.mark.parametrize("design", DESIGNS, ids=["strata", "clusters", "replicates"])
def test_the_margin_of_a_surveys_own_rows_is_its_mean(design):
    data = wk.validate(FRAME, wk.Measurement("v", sampling=design))
    fit, columns = wk.fit(data, "h + x"), ["estimate", "se", "lower", "upper"]
    mean = wk.fit(data).table()[["coef", *columns[1:]]]
    np.testing.assert_allclose(fit.margins()[columns], mean)
    np.testing.assert_allclose(
        fit.margins(by="h")[columns], wk.fit(data, "h").margins("h")[columns]
    )


@pytest.mark.parametrize("layout", [wk.Bernoulli("hit"), GRADES], ids=str)
def test_linearised_errors_are_the_derivatives_by_the_weights(layout):
    fit = wk.fit(
        wk.validate(FRAME, replace(layout, sampling=wk.Survey("w", cluster="psu"))), "g * x"
    )
    found = estimates(fit)
    moved = [with_weights(layout, FRAME.w * (1 + 1e-6 * (FRAME.psu == k))) for k in range(8)]
    influence = (moved - found["estimate"].to_numpy()) / 1e-6
    np.testing.assert_allclose(found["se"], np.sqrt(8 * influence.var(axis=0, ddof=1)), rtol=1e-3)


def test_replicate_errors_are_the_spread_of_the_replicates_own_estimates():
    layout = wk.Bernoulli("hit")
    found = estimates(wk.fit(wk.validate(FRAME, replace(layout, sampling=DESIGNS[2])), "g * x"))
    changes = [with_weights(layout, each) for each in JACKKNIFE.values()] - found["estimate"].values
    np.testing.assert_allclose(found["se"], np.sqrt(7 / 8 * (changes**2).sum(axis=0)), rtol=1e-5)


def test_direct_standardisation():
    columns = {"age": list("yoyo"), "town": list("aabb"), "years": [800, 400, 900, 100]}
    fit = wk.fit(table(wk.Count("k", exposure="years"), k=[4, 20, 9, 8], **columns), "town * age")
    # The last row stands for nobody, so its unknown level does no harm.
    standard = table(wk.Rows(frequency="people"), age=list("yoz"), people=[70, 30, 0])
    rates, se = np.array([[4 / 800, 20 / 400], [9 / 900, 8 / 100]]), np.sqrt([[4, 20], [9, 8]])
    se = np.hypot(*(se / [[800, 400], [900, 100]] * [0.7, 0.3]).T)
    found = fit.margins("town", over=standard)
    np.testing.assert_allclose(found[["estimate", "se"]].T, [rates @ [0.7, 0.3], se])
    assert fit.effect("town", over=standard)["se"].item() == pytest.approx(np.hypot(*se))
    np.testing.assert_allclose(
        fit.margins("town", by="age", over=standard)["estimate"], rates.T[::-1].ravel()
    )
    np.testing.assert_allclose(fit.margins("town", over=fit.data), fit.margins("town"))


@pytest.mark.parametrize(
    ("over", "error", "cause"),
    [
        (pd.DataFrame({"h": ["u"]}), wk.InvalidOption, "must be a Dataset"),
        (table(wk.Rows(), x=[1.0]), wk.InvalidModel, 'needs a column "h"'),
        (table(wk.Rows(), h=["u", None]), wk.InvalidData, "row 1"),
        (table(wk.Rows(frequency="n"), h=list("uuz"), n=[0, 1, 1]), wk.InvalidData, "row 2"),
    ],
    ids=["a frame", "no column", "a missing value", "a new level"],
)
def test_a_population_that_cannot_be_predicted_is_refused(over, error, cause):
    with pytest.raises(error, match=cause):
        wk.fit(wk.validate(FRAME, wk.Measurement("v")), "g + h").margins("g", over=over)


@dataclass
class Given:
    """A fitter that returns a fixed solution."""

    solution: wk.Solution
    predicts: str = "mean"
    name = "given"

    @property
    def supports(self):
        return wk.Support({("binomial", "logit")}, estimator="given", predicts=self.predicts)

    def solve(self, problem):
        return self.solution


class Step(Given):
    def predict(self, state, X, offset):
        return np.where(X[:, 1] > 0, *state)


HITS = wk.validate(FRAME, wk.Bernoulli("hit"))


def test_draws_give_quantiles_and_no_p_value():
    draws = RANDOM.gamma(2, 0.5, (300, 2))
    fit = wk.fit(HITS, "x", fitter=Given(wk.Solution(draws.mean(axis=0), draws=draws)))
    chances = expit(draws[:, :1] + draws[:, 1:] * FRAME.x.to_numpy())
    slopes = (chances * (1 - chances)).mean(axis=1) * draws[:, 1]
    ratios = expit(draws.sum(axis=1)) / expit(draws[:, 0])
    for found, values in [
        (fit.margins(level=0.8), chances.mean(axis=1)),
        (fit.effect("x", level=0.8), slopes),
        (fit.effect("x", between=[0, 1], scale="ratio", level=0.8), ratios),
    ]:
        assert list(found) == ["estimate", "se", "lower", "upper"]
        np.testing.assert_allclose(
            found.iloc[0, 1:], [values.std(ddof=1), *np.quantile(values, [0.1, 0.9])]
        )


def test_a_fitters_degrees_of_freedom_and_label():
    solution = wk.Solution([0.0, 1.0], covariance=np.eye(2), df=[3, 9])
    fit = wk.fit(HITS, "x", fitter=Given(solution, "median"))
    margins = fit.margins("x", at=0)
    assert margins.title.startswith('Average predicted median of "hit"')
    assert margins["upper"].item() == pytest.approx(expit(stats.t.ppf(0.975, 3)))
    assert (fit.test("x").df_resid, fit.test(["Intercept", "x"]).df_resid) == (9, 3)


def test_a_fitters_own_predictions_are_averaged():
    fit = wk.fit(HITS, "x", fitter=Step(wk.Solution(state=[0.8, 0.2])))
    margins, wanted = fit.margins(by="h"), (0.2 + 0.6 * (FRAME.x > 0)).groupby(FRAME.h).mean()
    np.testing.assert_allclose(margins["estimate"], wanted)
    assert margins["se"].isna().all()
    assert fit.effect("x", between=[-1, 1], scale="ratio")["estimate"].item() == pytest.approx(4)
    with pytest.raises(wk.InvalidModel, match="between="):
        fit.effect("x")


def test_margins_of_many_levels_build_no_square_matrix(monkeypatch):
    monkeypatch.setattr("weightkinds.glm.inference.degrees_of_freedom._DENSE_ENTRIES", 4096)
    levels = 500
    unit = np.arange(2 * levels) % levels
    data = table(wk.Measurement("v"), unit=unit, v=RANDOM.normal(size=2 * levels))
    fit = wk.fit(data, "C(unit)")
    tracemalloc.start()
    se, peak = fit.margins("unit")["se"], tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * levels**2
    np.testing.assert_allclose(se, np.sqrt(fit.dispersion / 2))


def test_too_many_gradients_are_refused(monkeypatch):
    monkeypatch.setattr("weightkinds.glm.inference.scenarios._MAX_GRADIENT_ENTRIES", 50)
    with pytest.raises(wk.TooLarge, match="too much memory"):
        wk.fit(HITS, "x + C(psu)").margins("x", at=range(10))


@pytest.mark.parametrize("design", DESIGNS, ids=["strata", "clusters", "replicates"])
def test_a_streamed_survey_has_the_same_averages(design, monkeypatch, tmp_path):
    layout, frame = wk.Bernoulli("hit", sampling=design), FRAME.sort_values("h")
    frame[:20].to_parquet(tmp_path / "0.parquet", index=False)
    frame[20:].to_parquet(tmp_path / "1.parquet", index=False)
    monkeypatch.setattr("weightkinds.engines.engine.MAX_CELLS_HELD", 0)
    wanted = wk.fit(wk.validate(frame, layout), "g * x + h")
    with fitted_scan(wk.scan(str(tmp_path / "*.parquet"), layout), wanted.terms) as found:
        assert not found.inference.residuals.held
        np.testing.assert_allclose(estimates(found), estimates(wanted), rtol=1e-6)
