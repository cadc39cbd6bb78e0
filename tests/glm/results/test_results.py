import numpy as np
import pandas as pd
import pytest
from scipy import stats
from tables import table

import weightkinds as wk
from weightkinds.glm.results.doses import _solve

CLAIMS = table(wk.Count("y", exposure="t"), y=[3, 9, 4, 20], t=[10, 20, 5, 15], g=list("aabb"))


def test_a_rate_unless_a_count_is_asked_for():
    fit, new = wk.fit(CLAIMS, "g"), pd.DataFrame({"g": ["b"]}, index=["new"])
    assert fit.predict(new).to_dict() == pytest.approx({"new": 1.2})
    assert fit.predict(new.assign(t=10), unit="count").item() == pytest.approx(12)
    assert fit.predict(unit="count").sum() == pytest.approx(36)
    assert fit.predict(new[:0]).empty
    with pytest.raises(wk.InvalidModel, match='"t"'):
        fit.predict(new, unit="count")


def test_expected_successes(beetles):
    for data in (beetles, wk.convert(beetles, wk.Binomial("killed", failures="alive"))):
        assert wk.fit(data, "dose").predict(unit="successes").sum() == pytest.approx(291)


def test_ratios_and_intervals(beetles):
    row = wk.fit(CLAIMS, "g").table(0.9).loc["g[T.b]"]
    assert row["rate_ratio"] == pytest.approx(3)
    assert row["rate_ratio_upper"] == pytest.approx(
        3 * np.exp(stats.norm.ppf(0.95) * (1 / 12 + 1 / 24) ** 0.5)
    )
    assert "odds_ratio" in wk.fit(beetles).table()
    assert "odds_ratio" not in wk.fit(beetles, link="probit").table()
    y = [1.0, 4, 7, 2]
    interval = wk.fit(table(wk.Measurement("y"), y=y)).conf_int().iloc[0]
    np.testing.assert_allclose(interval, stats.ttest_1samp(y, 0).confidence_interval())


def test_an_empty_cell_cannot_be_predicted():
    fit = wk.fit(table(wk.Count("y"), y=[1, 2, 3], a=list("ppq"), b=list("uvu")), "a * b")
    assert fit.predict(pd.DataFrame({"a": ["q"], "b": ["u"]})).item() == pytest.approx(3)
    with pytest.raises(wk.NotEstimable):
        fit.predict(pd.DataFrame({"a": ["q"], "b": ["v"]}))


@pytest.mark.parametrize("p", [1e-4, 0.5, 0.9999])
def test_an_effective_dose_is_on_the_columns_own_scale(beetles, p):
    on_logs = wk.fit(beetles, "dose").effective_dose(p)
    data = wk.validate(beetles.frame.assign(mg=10**beetles.frame.dose), beetles.layout)
    in_mg = wk.fit(data, "np.log10(mg)").effective_dose(p)
    assert in_mg.estimate == pytest.approx(10**on_logs.estimate, rel=1e-10)
    assert in_mg.se == pytest.approx(np.log(10) * in_mg.estimate * on_logs.se, rel=1e-6)


def test_an_effective_dose_at_a_level_of_another_covariate(beetles):
    frame = pd.concat(
        [beetles.frame.assign(sex="f"), beetles.frame.assign(sex="m", dose=beetles.frame.dose + 1)]
    )
    fit = wk.fit(wk.validate(frame, beetles.layout), "sex * dose")
    assert fit.effective_dose(at={"sex": "m"}).estimate == pytest.approx(2.77172, abs=1e-5)


def test_the_deviance_test_says_when_counts_are_small(beetles):
    assert wk.fit(beetles, "dose").goodness_of_fit().warning is None
    assert "too small" in wk.fit(table(wk.Count("y"), y=[0, 1, 2])).goodness_of_fit().warning


def test_clusters_of_trials_equal_robust_groups(beetles):
    clustered = wk.fit(wk.expand(beetles, id="batch"), "dose", cluster="batch", cov="HC0")
    np.testing.assert_allclose(clustered.se, wk.fit(beetles, "dose", cov="HC0").se * (8 / 7) ** 0.5)


def test_compare_tests_only_nested_models(beetles):
    line, curve = wk.fit(beetles, "dose"), wk.fit(wk.compress(beetles), "bs(dose, df=3)")
    assert wk.compare(curve, line)["statistic"][1] == pytest.approx(line.deviance - curve.deviance)
    for other in (
        wk.fit(beetles, "np.log(dose) + I(dose > 1.8)"),
        wk.fit(beetles, "poly(dose, 2)", link="probit"),
    ):
        row = wk.compare(line, other).iloc[1]
        assert (row["aic"], pd.isna(row["p_value"])) == (other.aic, True)
        assert row["note"].startswith("No test.")


def test_compare_refuses_other_rows(beetles):
    frame = beetles.frame.assign(x=[np.nan, *range(7)])
    data = wk.validate(frame, beetles.layout)
    for other in (wk.fit(wk.expand(beetles), "dose"), wk.fit(data, "x", missing="drop")):
        with pytest.raises(wk.Unsupported, match="same records"):
            wk.compare(wk.fit(data, "dose"), other)


def test_summaries(beetles, snapshot):
    survey = table(
        wk.Measurement("y", sampling="w"), y=[1, 4, 7, 2, 5.5], w=[2, 1, 3, 9, 4], s=list("aabbb")
    )
    fits = [
        wk.fit(beetles, "killed ~ dose + I(2 * dose)"),
        wk.fit(beetles, "dose", dispersion="pearson"),
        wk.fit(wk.compress(wk.expand(beetles)), "dose", cov="HC1"),
        wk.fit(beetles, "dose", fitter="firth"),
        wk.fit(CLAIMS, "g"),
        wk.fit(survey, strata="s"),
    ]
    assert "\n\n".join(fit.summary() for fit in fits) == snapshot


@pytest.mark.parametrize("terms", ["1", "x", "g", "x * g", "x + z", "C(k) + g"])
@pytest.mark.parametrize("layout", [wk.Bernoulli("y"), wk.Count("y", exposure="z")], ids=repr)
def test_plots_show_the_observed_means(layout, terms, tmp_path):
    random = np.random.default_rng(0)
    x, z = random.normal(size=300), random.uniform(1, 2, 300)
    data = table(
        layout, y=random.integers(2, size=300), x=x, z=z, g=np.resize(["$\\a$", "b"], 300), k=x > 0
    )
    figure = wk.fit(data, terms).plot()
    figure.savefig(tmp_path / "fit.png", dpi=30)
    points = [
        each for each in figure.axes[0].collections if type(each).__name__ == "PathCollection"
    ]
    heights = np.concatenate([each.get_offsets()[:, 1] for each in points])
    weights = np.concatenate([each.get_sizes() - 8 for each in points])
    assert np.average(heights, weights=weights) == pytest.approx(wk.fit(data).predict()[0])


@pytest.mark.parametrize("p", [0.1, 0.5, 0.999])
def test_an_effective_dose_in_a_dilution_series(p):
    data = table(
        wk.Binomial("y", trials="n"), d=10.0 ** np.arange(7), y=[1, 4, 7, 10, 13, 16, 19], n=20
    )
    logged = wk.validate(data.frame.assign(d=np.log(data.frame.d)), data.layout)
    dose, on_logs = (
        wk.fit(data, "np.log(d)").effective_dose(p),
        wk.fit(logged, "d").effective_dose(p),
    )
    assert dose.se == pytest.approx(np.exp(on_logs.estimate) * on_logs.se, rel=1e-6)


def test_a_robust_error_of_zero_is_no_result():
    data = table(wk.Measurement("y"), y=[1, 2, 4, 9, 3], g=list("aabbc"))
    fit = wk.fit(data, "0 + g", cluster="g")
    assert "se" not in fit.to_dict()
    assert "would be 0" in fit.summary()
    assert wk.fit(data, "0 + g", cov="HC0").se.isna().tolist() == [False, False, True]


def test_a_diagnosis_survives_a_reading_that_cannot_be_fitted():
    frame = pd.DataFrame({"p": [0.5, np.nan, 0.25], "n": [2, 0, 4]})
    left = [
        each.name for each in wk.diagnose(frame, response="p", weight="n").readings if each.coef
    ]
    assert left == ["trials behind a proportion", "sampling"]
    frame = pd.DataFrame({"y": [1, 2, 5], "w": [2, 0, 4], "x": [1, 2, 3]})
    readings = wk.diagnose(frame, response="y", weight="w", terms="poly(x, 2)").readings
    assert {each.name for each in readings if each.coef} == {"ignored"}


@pytest.mark.parametrize("level", [None, 0.9])
def test_rows_that_cannot_be_predicted_can_be_left_blank(level):
    data = table(
        wk.Amount("y", exposure="t"), y=[1, 2, 4, 3, 9], t=1, x=[1, 2, 3, 4, 2], g=list("aaaab")
    )
    fit = wk.fit(data, "g * log(x)", family="gamma", link="identity")
    new = pd.DataFrame(
        {
            "g": ["a", "z", None, "a", "b", "a", "a", "a", "b"],
            "x": [2, 2, 2, 0, 3, 1e-9, np.nan, 2, 2],
            "t": [2, 1, 1, 1, 1, 1, 1, -1, 1],
        },
        index=[7] * 9,
    )
    found = fit.predict(new, unit="amount", level=level, invalid="missing")
    np.testing.assert_array_equal(
        found.iloc[[0, 8]], fit.predict(new.iloc[[0, 8]], unit="amount", level=level)
    )
    assert found.iloc[1:8].isna().all(axis=None)
    assert fit.predict(new[1:3], level=level, invalid="missing").isna().all(axis=None)


def test_a_dose_that_rounding_puts_just_outside_its_bracket_is_found():
    assert _solve(lambda dose: np.array([dose - 2 + 1e-16]), 0, 2.0, 3.0) == 2
