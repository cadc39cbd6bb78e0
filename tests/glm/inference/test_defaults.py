"""Fits that a default call once got wrong, or that a careless change would."""

import numpy as np
import pytest
from scipy import stats
from tables import table

import weightkinds as wk

VALUES, GROUPS = wk.Measurement("y"), wk.Binomial("y", trials="n")


def test_the_deviance_of_a_mean_that_underflows():
    x, y = np.array([0, 1, 2, 500.0]), np.array([10**7, 10**5, 10**3, 2])
    fit = wk.fit(table(wk.Count("y"), y=y, x=x), "x")
    eta = fit.predict(unit="link").to_numpy()
    assert eta[-1] < -750
    assert fit.deviance == pytest.approx(2 * (y * (np.log(y) - eta) - y + np.exp(eta)).sum())


def test_the_likelihood_ratio_under_a_maximum_likelihood_dispersion():
    x, y = np.arange(9.0), np.array([2.1, 1.7, 3.9, 3.1, 5.2, 4.0, 6.6, 5.9, 8.3])
    data = table(VALUES, y=y, x=x)
    test = wk.compare(*(wk.fit(data, terms, dispersion="ml") for terms in "1x")).iloc[1]
    wanted = -len(y) * np.log(1 - np.corrcoef(x, y)[0, 1] ** 2)
    assert test["statistic"] == pytest.approx(wanted)
    assert test["p_value"] == pytest.approx(stats.chi2.sf(wanted, 1))


@pytest.mark.parametrize("kind", ["deviance", "pearson"])
def test_the_residual_of_a_summary_is_that_of_its_mean(kind):
    data = table(wk.Summary("y", n="n", sd="sd"), y=[1.0, 6.0], n=[4, 16], sd=1.0)
    np.testing.assert_allclose(wk.fit(data).residuals(kind), [-4 * 2, 1 * 4])


def test_the_band_of_a_plot_is_the_interval_of_the_prediction():
    fit = wk.fit(table(GROUPS, y=[3, 9, 14], n=20, g=list("abc")), "g")
    (lines,) = (c for c in fit.plot().axes[0].collections if hasattr(c, "get_segments"))
    ends = np.array(lines.get_segments())[:, :, 1]
    np.testing.assert_allclose(ends, fit.predict(level=0.95)[["lower", "upper"]])


DILUTIONS = table(GROUPS, dose=[0.5, 1, 3, 9, 27], y=[1, 2, 4, 7, 9], n=12)


@pytest.mark.parametrize("p", [0.01, 0.5, 0.999])
@pytest.mark.parametrize(("scale", "back"), [("log", np.exp), ("cbrt", lambda x: x**3)])
def test_a_dose_interval_is_made_on_the_scale_on_which_the_dose_enters(scale, back, p):
    moved = DILUTIONS.frame.assign(dose=lambda d: getattr(np, scale)(d.dose))
    plain = wk.fit(wk.validate(moved, GROUPS), "dose").effective_dose(p)
    dose = wk.fit(DILUTIONS, f"{scale}(dose)").effective_dose(p)
    assert plain.upper - plain.estimate == pytest.approx(stats.norm.ppf(0.975) * plain.se)
    assert [dose.lower, dose.upper] == pytest.approx([back(plain.lower), back(plain.upper)])


def test_a_dose_interval_ends_where_the_doses_or_the_curve_do():
    assert wk.fit(DILUTIONS, "sqrt(dose)").effective_dose(0.15).lower == pytest.approx(0, abs=1e-12)
    assert wk.fit(DILUTIONS, "I(1 / dose)").effective_dose(0.6).upper == np.inf


@pytest.mark.parametrize("terms", ["I(dose > 2)", "dose + I(dose > 2)", "floor(dose / 20)"])
def test_a_curve_that_jumps_past_the_probability_has_no_dose(terms):
    with pytest.raises(wk.NotEstimable, match="jumps"):
        wk.fit(DILUTIONS, terms).effective_dose(0.35)


def test_unit_effects_with_errors_clustered_by_unit():
    random = np.random.default_rng(3)
    unit, time = np.repeat(np.arange(6), 4), np.tile(np.arange(4), 6)
    on, y = 1.0 * (unit < 3) * (time > 1), random.normal(size=24)
    data = table(VALUES, y=y, on=on, unit=unit, time=time)
    fit = wk.fit(data, "on + C(unit) + C(time)", cluster="unit", cov="HC0")
    # By hand: the difference between two groups of three in the change from before to after.
    changes = (y.reshape(6, 4) @ [-0.5, -0.5, 0.5, 0.5]).reshape(2, 3)
    assert fit.se["on"] == pytest.approx(np.sqrt(6 / 5 * changes.var(axis=1).sum() / 3))
    blank = ["Intercept", *(f"C(unit)[T.{k}]" for k in range(1, 6))]
    assert list(fit.se.index[fit.se.isna()]) == blank
    assert fit.covariance.loc[blank].isna().all(axis=None)
    assert fit.covariance.drop(index=blank, columns=blank).notna().all(axis=None)
    assert 'standard error of "Intercept", "C(unit)[T.1]"' in fit.summary()
    assert "nan" not in fit.summary()


@pytest.mark.parametrize("levels", [4, 500])
@pytest.mark.parametrize("lone", [0, 2], ids=["the reference", "another level"])
@pytest.mark.parametrize("errors", ["HC1", "cluster", "survey", "poisson"])
def test_a_covariate_lends_no_error_to_a_level_of_one_unit(levels, lone, errors):
    random = np.random.default_rng(0)
    g = np.append(lone, np.repeat(np.delete(np.arange(levels), lone), 30))
    columns = {"g": g, "t": 1.7e9 + random.normal(size=len(g)), "unit": np.arange(len(g))}
    columns |= {"y": 1 + random.poisson(9, len(g)), "w": random.uniform(1, 2, len(g))}
    layout = {"survey": wk.Measurement("y", sampling="w"), "poisson": wk.Count("y")}
    options = {"cov": "HC1"} if errors == "HC1" else {"cluster": "unit"}
    fit = wk.fit(table(layout.get(errors, VALUES), **columns), "t + C(g)", **options)
    assert fit.predict(level=0.9)["se"].isna().tolist() == (g == lone).tolist()
    contrasts = fit.se.filter(like="C(g)")
    assert contrasts.isna().tolist() == [lone in (0, k) for k in range(1, levels)]
    assert fit.se["t"] > 0


@pytest.mark.parametrize("seed", range(3))
def test_grouped_and_expanded_trials_lack_the_same_errors(seed):
    random, unit = np.random.default_rng(seed), np.repeat(range(12), 3)
    columns = {"unit": unit, "g": np.where(unit == 11, 2, unit % 2), "x": random.normal(size=36)}
    k = random.binomial(100, random.beta(8, 8, 36))
    data = table(wk.Binomial("k", trials="n"), k=k, n=100, **columns)
    grouped, rows = (wk.fit(d, "C(g) + x", cluster="unit").se for d in (data, wk.expand(data)))
    assert grouped.index[grouped.isna()].tolist() == ["C(g)[T.2]"]
    np.testing.assert_allclose(grouped, rows)


@pytest.mark.parametrize("origin", [0, -2, 2020])
@pytest.mark.parametrize("lone", ["a", "c"])
def test_the_slope_of_one_unit_has_no_error_from_any_origin(origin, lone, tmp_path):
    random, unit = np.random.default_rng(0), np.repeat(range(8), 5)
    columns = {"unit": unit, "t": np.tile(range(5), 8) + origin, "x": random.normal(size=40)}
    data = table(VALUES, y=random.normal(size=40), g=np.where(unit, "b", lone), **columns)
    fit = wk.fit(data, "x + g * t", cluster="unit")
    assert fit.effect("t", by="g").se.isna().to_dict() == {lone: True, "b": False}
    assert fit.se["x"] > 0
    assert fit.se.filter(like=":t").isna().all()
    fit.save(tmp_path / "model.json")
    errors = wk.load(tmp_path / "model.json").predict(data.frame, level=0.9).se
    assert errors.isna().tolist() == (unit == 0).tolist()


@pytest.mark.parametrize("ordered", [False, True])
def test_a_level_of_one_cluster_has_no_error_among_several_outcomes(ordered):
    random, unit = np.random.default_rng(0), np.repeat(range(20), 30)
    columns = {"y": random.integers(3, size=600), "x": random.normal(size=600), "on": unit == 7}
    data = table(wk.Categorical("y", levels=[0, 1, 2], ordered=ordered), unit=unit, **columns)
    se = wk.fit(data, "x + on", cluster="unit").se
    assert se.isna().tolist() == ["on" in name for name in se.index]


def test_a_tie_among_several_units_is_not_taken_for_one_unit():
    data = table(VALUES, y=[1, 3, 2, 2, 4, 8], g=list("aabbcc"), unit=range(6))
    for options in ({"cov": "HC0"}, {"cluster": "unit"}):
        assert wk.fit(data, "g", **options).se.notna().all()


def test_a_level_that_varies_little_keeps_its_robust_error():
    g = np.repeat([0, 1], 20)
    y = np.random.default_rng(0).normal(size=40) * 1e4**g
    se = wk.fit(table(VALUES, y=y, g=g), "C(g)", cov="HC0").se
    assert se["Intercept"] == pytest.approx(y[:20].std() / np.sqrt(20), rel=1e-6)


def test_a_prediction_that_rests_on_one_record_has_no_robust_error():
    fit = wk.fit(table(VALUES, y=[1, 2, 4, 9, 3], g=list("aabbc")), "g", cov="HC0")
    assert fit.predict(level=0.9)["se"].isna().tolist() == [False] * 4 + [True]


def test_a_survey_with_too_few_clusters_lacks_only_its_tests():
    columns = {"y": [1, 4, 2, 8, 5, 6], "w": [1, 2, 3, 1, 2, 3], "x": [0, 1, 5, 2, 4, 3]}
    data = table(wk.Measurement("y", sampling="w"), **columns, psu=[1, 1, 2, 2, 3, 3])
    fit = wk.fit(data, "poly(x, 2)", cluster="psu")
    weighted = wk.validate(data.frame, wk.Measurement("y", precision="w"))
    same = wk.fit(weighted, fit.terms, cluster="psu", cov="HC0")
    np.testing.assert_allclose(fit.se, same.se)
    assert fit.df_resid == 0
    assert fit.table()[["p_value", "lower", "upper"]].isna().all(axis=None)
    assert "no tests" in fit.summary()


def test_a_tweedies_tests_profile_and_errors_share_one_dispersion():
    random, g = np.random.default_rng(0), np.resize([0, 1], 400)
    cost = (random.random(400) < 0.6) * random.lognormal(0.5 * g, 1.7)
    data = table(wk.Amount("y"), y=cost, g=g)
    fit = wk.fit(data, "g")
    fixed = wk.fit(data, "g", family=wk.families.Tweedie(power=fit.parameters["power"]))
    statistic = (fixed.null_deviance - fixed.deviance) / fit.dispersion
    assert fit.anova()["statistic"].item() == pytest.approx(statistic)
    assert wk.compare(wk.fit(data), fit)["statistic"][1] == pytest.approx(statistic)
    # At the level of the test's p-value, the profile interval just reaches 0.
    ends = fit.conf_int(1 - fit.anova()["p_value"].item(), method="profile").loc["g"]
    assert ends.abs().min() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("n", "sd", "options", "noted"),
    [
        ([500, 20], [1, 5], {}, True),
        ([500, 20], [1, 0], {}, True),
        ([500, 20], [1, 5], {"cov": "HC2"}, False),
        ([3, 3], [1, 2], {}, False),
        ([10**6, 10**6], [1, 1.1], {}, False),
    ],
)
def test_a_note_says_when_standard_deviations_differ_too_much(n, sd, options, noted):
    data = table(wk.Summary("y", n="n", sd="sd"), y=[1.0, 2.0], n=n, sd=sd, g=[0, 1])
    assert ('cov="HC2"' in wk.fit(data, "g", **options).summary()) == noted
