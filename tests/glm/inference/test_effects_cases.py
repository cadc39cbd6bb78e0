"""Awkward variables, aliased columns, errors that do not exist, and how the tables read."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from tables import GRADES, table

import weightkinds as wk

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": RANDOM.normal(size=120),
        "z": RANDOM.normal(size=120),
        "g": np.resize(list("abc"), 120),
        "on": np.resize([True, True, False, False], 120),
        "site": np.arange(120) // 10,
        "y": RANDOM.integers(2, size=120),
        "v": RANDOM.normal(5, size=120),
        "grade": RANDOM.choice(GRADES, 120),
    }
)


def fitted(terms, layout=wk.Bernoulli("y"), frame=FRAME, **options):  # noqa: B008
    return wk.fit(wk.validate(frame, layout), terms, **options)


def same(a, b):
    np.testing.assert_allclose(a, b, rtol=1e-6, atol=1e-9, equal_nan=False)


@pytest.mark.parametrize("dtype", [bool, "boolean", int, float, "category"])
def test_an_indicator_has_two_levels(dtype):
    effect = fitted("on * x", frame=FRAME.astype({"on": dtype})).effect("on")
    same(effect, fitted("C(on) * x").effect("on"))
    assert effect.index.tolist() == [1]


def test_variables_inside_expressions():
    frame = FRAME.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(FRAME.site % 3, "D"))
    fit = fitted('I(g == "b") + cut(x, [-9, 0, 9]) + C(day)', frame=frame)
    assert fit.effect("g")["estimate"]["c"] == 0
    assert fit.effect("x", between=[1, 2, -1])["estimate"].astype(bool).tolist() == [False, True]
    same(fit.margins("day")[:1], fit.margins("day", at=frame.day.to_numpy()[:1]))


def test_an_effect_among_those_who_had_each_level():
    fit = fitted("g * x")
    among = fit.margins("g", by="g")["estimate"]
    assert among.index.names == ["g (observed)", "g"]
    same([among[level, level] for level in "abc"], FRAME.groupby("g").y.mean())


def test_a_margin_that_needs_an_empty_cell_is_blank():
    fit = fitted("g * on", frame=FRAME[~((FRAME.g == "c") & FRAME.on)])
    margins = fit.margins("g")
    assert margins["estimate"].isna().tolist() == [False, False, True]
    assert "aliased" in str(margins)
    assert fit.margins("g", at={"on": False}).notna().all(axis=None)
    assert fit.anova()["df"].tolist() == [2, 1, 1]


def test_an_average_cannot_move_one_of_two_aliased_columns():
    fit = fitted("x + twice", frame=FRAME.assign(twice=2 * FRAME.x))
    for call in (lambda: fit.effect("x"), lambda: fit.margins("x", at=FRAME.x.mean())):
        with pytest.raises(wk.NotEstimable):
            call()
    assert fit.anova()["note"].tolist() == ["No test. The other terms determine it."] * 2
    same(fitted("x + I(2 * x)").effect("x"), fitted("x").effect("x"))


@pytest.mark.parametrize("terms", ["g + C(h)", "C(h) + g"])
def test_terms_that_partly_determine_each_other(terms):
    frame = FRAME.assign(h=np.where(FRAME.g == "a", 9, FRAME.site % 3))
    full, others = (fitted(each, wk.Measurement("v"), frame) for each in (terms, "C(h)"))
    columns = ["statistic", "df", "p_value"]
    ours, wanted = full.anova().loc["g", columns], wk.compare(others, full).loc[1, columns]
    same(ours.astype(float), wanted.astype(float))


def test_anova_gives_no_test_that_a_coding_would_change():
    table = fitted("0 + g + C(on)").anova()
    assert "gain columns" in table["note"]["g"]
    same(table["statistic"]["C(on)"], fitted("g + on").anova()["statistic"]["on"])


def test_hypotheses(tmp_path):
    fit = fitted("x * C(g) + z", wk.Measurement("v"))
    fit.save(tmp_path / "model.json")
    model = wk.load(tmp_path / "model.json")
    for text in ("x:C(g)", "g : x", "x:C(g)[T.b] = `x:C(g)[T.c]` = 0", ["x:g", "x:C(g)[T.b]"]):
        same(model.test(text).p_value, fit.anova()["p_value"]["x:C(g)"])
    weights = pd.Series({"x": 1, "z": -2}).reindex(fit.coef.index, fill_value=0)
    t = (weights @ fit.coef - 0.1) / np.sqrt(weights @ fit.covariance @ weights)
    for text in ("x = 2 * z + 1e-1", "-(z - x / 2) == 0.05", "x - z*2 - .1, 2 * x = 4 * z + 0.2"):
        same(model.test(text).p_value, 2 * stats.t.sf(abs(t), fit.df_resid))


def test_the_names_of_several_outcomes_in_a_hypothesis():
    nominal = fitted("x", wk.Categorical("grade", levels=GRADES))
    same(nominal.test("mid: x = high: x = 0").statistic, nominal.test("x").statistic)
    ordered = fitted("x", wk.Categorical("grade", levels=GRADES, ordered=True))
    same(ordered.test("mid|high").p_value, ordered.table()["p_value"]["mid|high"])


def test_wald_tests_keep_their_digits_in_any_units():
    frame = FRAME.assign(x=1.7e9 + 100 * FRAME.x, z=1e-9 * FRAME.z)
    far, near = (
        [fitted(terms, frame=rows, cov="HC1") for terms in ("on", "x * on + z")]
        for rows in (frame, FRAME)
    )
    same(far[1].anova()["statistic"], near[1].anova()["statistic"])
    same(wk.compare(*far)["statistic"][1], near[1].test(["x", "z", "x:on"]).statistic)
    same(far[1].test(["Intercept", "x"]).statistic, near[1].test(["Intercept", "x"]).statistic)


@pytest.mark.parametrize("ordered", [False, True])
def test_compare_by_wald_with_several_outcomes(ordered):
    layout = wk.Categorical("grade", levels=GRADES, ordered=ordered)
    small, large = (fitted(terms, layout, cluster="site") for terms in ("I(x + z)", "x + z"))
    text = "x = z" if ordered else "mid: x = mid: z, high: x = high: z"
    row = wk.compare(large, small).iloc[1]
    same(row["statistic"], large.test(text).statistic)
    assert row["df_resid"] == small.df_resid


def test_too_few_clusters_leave_no_test():
    frame = FRAME.assign(few=FRAME.site % 3, h=np.arange(120) % 5)
    fit = fitted("C(h) + x", frame=frame, cluster="few")
    with pytest.raises(wk.Unsupported, match="singular"):
        fit.test("C(h)")
    assert fit.anova()["p_value"].isna().tolist() == [True, False]
    assert "singular" in wk.compare(fitted("x", frame=frame), fit)["note"][1]


def test_errors_and_intervals_that_do_not_exist():
    alone = table(wk.Measurement("y"), y=[1, 2, 4, 9, 3], g=list("aabbc"))
    margins = wk.fit(alone, "g", cov="HC0").margins("g")
    assert (margins["se"].isna().tolist(), len(margins.notes)) == ([False, False, True], 1)
    assert wk.fit(alone, "g").influence().iloc[-1].isna().tolist() == [False, True, True, True]
    layout = wk.Measurement("v", sampling=wk.Survey("w", cluster="few"))
    fit = fitted("g + x", layout, FRAME.assign(w=1, few=FRAME.site % 3))
    effect = fit.effect("g")  # It has the design's own 2 degrees of freedom.
    same(effect["upper"] - effect["estimate"], stats.t.ppf(0.975, 2) * effect["se"])
    assert fit.anova()["note"].str.contains("degrees of freedom").all()


def test_a_mixed_fit_has_likelihood_ratios():
    fits = [fitted(terms, fitter="mixed", groups="site") for terms in ("x", "x + g")]
    wanted = 2 * (fits[1].log_likelihood - fits[0].log_likelihood)
    same([wk.compare(*fits)["statistic"][1], fits[1].anova()["statistic"]["g"]], wanted)


def test_a_summary_has_the_mean_influence_of_its_records():
    data = wk.validate(FRAME[["g", "on", "v"]], wk.Measurement("v"))
    whole, summary = (wk.fit(each, "g + on") for each in (data, wk.aggregate(data)))
    columns = ["leverage", "cooks_distance"]
    wanted = whole.influence()[columns].groupby([FRAME.g, FRAME.on], sort=False).mean()
    same(summary.influence()[columns], wanted)


def test_a_gaussian_profile_is_the_t_interval():
    fit = fitted("x + I(2 * x) + g", wk.Measurement("v"))
    np.testing.assert_allclose(fit.conf_int(0.9, method="profile"), fit.conf_int(0.9))
    by_ml = fitted("1", wk.Measurement("v"), dispersion="ml").conf_int(method="profile")
    reach = FRAME.v.std(ddof=0) * np.sqrt(np.expm1(stats.chi2.ppf(0.95, 1) / 120))
    same(by_ml.iloc[0], FRAME.v.mean() + np.array([-reach, reach]))


@pytest.mark.parametrize("link", ["logit", "log", "identity"])
def test_a_profile_is_the_same_under_every_link(link):
    fit = wk.fit(table(wk.Binomial("y", trials="n"), y=[1], n=[12]), link=link)
    ends = fit.model.link.mean(fit.conf_int(method="profile").to_numpy()[0])
    fall = stats.binom.logpmf(1, 12, 1 / 12) - stats.binom.logpmf(1, 12, ends)
    same(2 * fall, stats.chi2.ppf(0.95, 1))


def test_a_profile_that_never_falls_has_no_end():
    fit = wk.fit(table(wk.Measurement("y"), y=[0.1, 3, -2, 1.0]), link="log")
    assert fit.conf_int(method="profile")["lower"].item() == -np.inf


def test_users_text_stays_text(tmp_path):
    frame = FRAME.assign(estimate=FRAME.g.map({"a": "$\\x$", "b": "<b>", "c": "\x1b[0m"}))
    effect = pickle.loads(pickle.dumps(fitted("estimate", frame=frame).effect("estimate")))
    assert "\x1b" not in str(effect)
    assert "&lt;b&gt;" in effect._repr_html_()
    assert effect.plain()["rows"][1]["at"] == {"estimate": "<b>"}
    effect.plot().savefig(tmp_path / "effect.png", dpi=30)


@pytest.mark.parametrize("at", [{}, {"x": [1, -1, 0, 2]}])
def test_a_plot_shows_every_estimate(at):
    margins = fitted("x + g", wk.Categorical("grade", levels=GRADES)).margins("g", at=at)
    heights = np.concatenate([line.get_ydata() for line in margins.plot().axes[0].lines])
    same(np.sort(heights), np.sort(margins["estimate"]))


@pytest.mark.parametrize("terms", ["1", "x", "g", "x + g"])
def test_the_plot_of_several_outcomes_shows_each_share(terms):
    axes = fitted(terms, wk.Categorical("grade", levels=GRADES, ordered=True)).plot().axes[0]
    points = [each for each in axes.collections if type(each).__name__ == "PathCollection"]
    shares = [np.average(each.get_offsets()[:, 1], weights=each.get_sizes() - 8) for each in points]
    same(shares, FRAME.grade.value_counts(normalize=True)[GRADES])


@pytest.mark.parametrize("terms", ["x + C(site) + region", "x + site + twice", "x + C(site) + t"])
@pytest.mark.parametrize("origin", [0, 30, 1e6])
def test_a_slope_is_untouched_by_other_columns_that_are_aliased(terms, origin):
    site = FRAME.site
    frame = FRAME.assign(x=FRAME.x + origin, twice=2.1 * site, t=1.7e9 + 60 * site)
    fit = wk.fit(
        wk.validate(frame.assign(region=(site % 3).astype(str)), wk.Measurement("v")), terms
    )
    assert fit.aliased
    found = fit.effect("x")[["estimate", "se"]].iloc[0]
    np.testing.assert_allclose(found, [fit.coef["x"], fit.se["x"]], rtol=1e-8)


@pytest.mark.parametrize(
    "labels",
    [
        pd.to_datetime(["2024-01-01", "2024-02-01"]),
        pd.period_range("2024-01", periods=2, freq="M"),
        pd.cut([1, 3], [0, 2, 4]),
    ],
)
def test_plain_values_are_fit_for_json(labels):
    data = table(wk.Measurement("y"), y=[1.0, 5, 3, 7], k=labels.take([0, 1, 0, 1]))
    rows = json.loads(json.dumps(wk.fit(data, "C(k)").margins("k").plain()))["rows"]
    assert [row["at"]["k"] for row in rows] == list(map(str, labels))


@pytest.mark.parametrize(
    ("text", "factors", "value"),
    [
        ("-x + z", [-1, 1], 0),
        ("x = -z", [1, 1], 0),
        ("x * -2 = z / -4 + 1E+0", [-2, 0.25], 1),
        ("x - -z = 2.5e-1", [1, 1], 0.25),
        ("x - z - x - x = 1 - 2 - 3", [-1, -1], -4),
        ("x / 2 / 4 + -z = (1 + 2) * (3 - 4)", [1 / 8, -1], -3),
        ("-(x - z) * 2 + x = 1", [-1, 2], 1),
    ],
)
def test_the_arithmetic_of_a_hypothesis(text, factors, value):
    fit = fitted("0 + x + z")
    same(
        fit.test(text).statistic,
        (factors @ fit.coef - value) ** 2 / (factors @ fit.covariance @ factors),
    )


@pytest.mark.parametrize(
    "text",
    [
        "x * z",
        "1 / x",
        "x / 0",
        "x =",
        "= x",
        "x,",
        "1 = 2",
        "x ** 2",
        "(x",
        "x y",
        "x = 'a'",
        "f(x)",
        "",
        "x - x",
        "x = 1e999",
        "x + ()",
    ],
)
def test_what_is_not_a_linear_equation(text):
    with pytest.raises(wk.InvalidModel, match="neither a term nor"):
        fitted("x + z").test(text)
