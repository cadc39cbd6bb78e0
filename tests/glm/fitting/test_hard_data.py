from decimal import Decimal, localcontext
from fractions import Fraction
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from tables import table

import weightkinds as wk
from weightkinds.glm.fitting.newton import local_maximum

GROUPS, TRIALS, VALUES = wk.Binomial("y", trials="n"), wk.Bernoulli("y"), wk.Measurement("y")


def swept(matrix, columns):
    for k in range(columns):
        pivot, line = matrix[k, k], matrix[k].copy()
        matrix = matrix - np.outer(line, line) / pivot
        matrix[k] = matrix[:, k] = line / pivot
        matrix[k, k] = -1 / pivot
    return matrix


def exact_least_squares(frame):
    """Coefficients and standard errors in rational arithmetic, by sweeping the cross-products."""
    rows = np.array([[Fraction(v) for v in (1, *row)] for row in frame.to_numpy(float).tolist()])
    columns = rows.shape[1] - 1
    matrix = swept(rows.T @ rows, columns)
    variances = -matrix.diagonal()[:-1] * matrix[-1, -1] / (len(rows) - columns)
    return matrix[-1, :-1].astype(float), np.sqrt(variances.astype(float))


def assert_exact(frame, rtol):
    fit = wk.fit(wk.validate(frame, wk.Measurement(frame.columns[-1])), ".")
    np.testing.assert_allclose([fit.coef, fit.se], exact_least_squares(frame), rtol=rtol)
    return fit


def test_longley():
    from statsmodels.datasets import longley

    data = longley.load_pandas()
    fit = assert_exact(data.exog.assign(y=data.endog), 1e-10)
    assert fit.coef["Intercept"] == pytest.approx(-3482258.63459582, rel=1e-10)  # NIST's value.


def test_a_cubic_in_calendar_years():
    year = np.arange(1990.0, 2021)
    y = np.random.default_rng(0).normal(size=len(year)) + (year - 2000) ** 3 / 100
    assert_exact(pd.DataFrame({"a": year, "b": year**2, "c": year**3, "y": y}), 1e-8)


@pytest.mark.parametrize("rows", [200, 100_000])
@pytest.mark.parametrize("span", [60, 86_400, 3e7])
@pytest.mark.parametrize("terms", ["t", "g * t", "0 + g + t", "g / t", "C(g, contr.poly) * t"])
def test_a_unix_time(terms, span, rows):
    random = np.random.default_rng(0)
    t, g = random.integers(span, size=rows), np.resize(list("abcde"), rows)
    y = random.binomial(1, 0.3 + 0.4 * t / span)
    near, far = (
        wk.fit(table(TRIALS, y=y, g=g, t=t + shift), terms) for shift in (0, 1_700_000_000)
    )
    slopes = [name for name in near.coef.index if name.endswith("t") and name != "Intercept"]
    np.testing.assert_allclose(far.se[slopes], near.se[slopes], rtol=1e-7)
    assert (abs(far.coef - near.coef) / near.se)[slopes].max() < 1e-5
    np.testing.assert_allclose(far.predict(level=0.9), near.predict(level=0.9), rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-120, 1e-9, 1e9, 1e120])
def test_the_units_of_a_covariate_do_not_matter(beetles, scale):
    fit = wk.fit(
        wk.validate(beetles.frame.assign(dose=beetles.frame.dose * scale), beetles.layout), "dose"
    )
    assert fit.se["dose"] * scale == pytest.approx(2.9121400706, rel=1e-9)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("link", ["identity", "log", "inverse"])
@pytest.mark.parametrize("family", ["gaussian", "gamma", "inverse_gaussian"])
def test_the_units_of_a_response_do_not_matter(family, link, scale):
    y, x = np.array([1.1, 2.3, 2.9, 4.4, 4.8, 7.1]), np.arange(6)
    one, other = (
        wk.fit(table(VALUES, y=y * s, x=x), "x", family=family, link=link) for s in (1, scale)
    )
    np.testing.assert_allclose(other.predict(level=0.5) / scale, one.predict(level=0.5), rtol=1e-8)


@pytest.mark.parametrize("n", [10**9, 10**14])
def test_one_success_or_one_failure_in_very_many(n):
    for y, sign in ((1, -1), (n - 1, 1)):
        fit = wk.fit(table(GROUPS, y=[y], n=[n]))
        assert fit.coef.item() == pytest.approx(sign * np.log(n - 1), rel=1e-11)
        assert fit.se.item() == pytest.approx(np.sqrt(n / (n - 1)), rel=1e-9)
        assert fit.log_likelihood == pytest.approx((n - 1) * np.log1p(-1 / n), rel=1e-8)
        assert fit.deviance == pytest.approx(0, abs=1e-8)


def test_one_row_with_nearly_all_the_weight():
    fit = wk.fit(table(GROUPS, y=[1, 3 * 10**12], n=[4, 10**13], x=[0, 1]), "x")
    np.testing.assert_allclose(fit.coef, [np.log(1 / 3), np.log(3 / 7 * 3)], rtol=1e-9)
    np.testing.assert_allclose(fit.se, np.sqrt(4 / 3), rtol=1e-9)


@pytest.mark.parametrize("start", [[50, 50], [-1e3, 0], [1e6, -1e6], [5, 0], [1e300, 1e300]])
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_start_far_from_the_answer(beetles, link, start):
    far, near = wk.fit(beetles, "dose", link=link, start=start), wk.fit(beetles, "dose", link=link)
    np.testing.assert_allclose(far.coef, near.coef, rtol=1e-8)


def test_aliased_columns_are_dropped_and_named():
    random = np.random.default_rng(0)
    g = np.arange(60) % 6
    data = table(
        VALUES, y=random.normal(size=60), x=random.normal(1e6, 1, 60), g=g, h=g // 3, one=7
    )
    fit = wk.fit(data, "C(g) + C(h) + x + I(x / 3 + 1) + one")
    assert fit.aliased == ("C(h)[T.1]", "I(x / 3 + 1)", "one")
    assert all(name in fit.summary() for name in fit.aliased)
    np.testing.assert_allclose(fit.se.dropna(), wk.fit(data, "C(g) + x").se, rtol=1e-8)


@pytest.mark.parametrize("fitter", ["native", "statsmodels", "glum", "sklearn"])
def test_separation_is_found_whichever_backend_runs(fitter):
    data = table(GROUPS, y=[0, 1, 2, 6], n=[0, 4, 4, 6], x=[5, 0, 0, 1])
    with pytest.raises(wk.NotEstimable, match="firth") as caught:
        wk.fit(data, "x", fitter=fitter)
    assert (caught.value.terms, caught.value.rows) == (("x",), (3,))
    assert np.isfinite(wk.fit(data, "x", fitter="firth").se).all()


def test_one_separated_row_among_many():
    random = np.random.default_rng(0)
    g = np.where(np.arange(100_000) == 777, "rare", "usual")
    data = table(
        wk.Count("y"),
        y=random.poisson(1, 100_000) * (g == "usual"),
        g=g,
        x=random.normal(size=100_000),
    )
    with pytest.raises(wk.NotEstimable) as caught:
        wk.fit(data, "x + g")
    assert caught.value.rows == (777,)


@settings(max_examples=150)
@given(st.integers(0, 2**32), st.integers(4, 14), st.sampled_from(["logit", "probit", "cloglog"]))
def test_separation_agrees_with_its_definition(seed, rows, link):
    random = np.random.default_rng(seed)
    x, y = random.integers(-2, 3, (rows, 2)), random.integers(2, size=rows)
    signed = np.column_stack([np.ones(rows), x]) * (2 * y - 1)[:, None]
    wanted = [
        row
        for row in range(rows)
        if linprog(-signed[row], -signed, np.zeros(rows), bounds=(-1, 1)).fun < -1e-9
    ]
    found = ()
    try:
        wk.fit(table(TRIALS, y=y, a=x[:, 0], b=x[:, 1]), "a + b", link=link)
    except wk.NotEstimable as error:
        found = error.rows or None
    assert found == tuple(wanted)


def test_saturated_fits_and_strong_effects_are_not_separation():
    assert wk.fit(table(GROUPS, y=[1, 3], n=[4, 4], g=["a", "b"]), "g").deviance < 1e-12
    x = np.append(np.linspace(-100, 100, 400), [1e-4, -1e-4])
    assert wk.fit(table(TRIALS, y=np.append(x[:400] > 0, [0, 1]), x=x), "x").coef["x"] > 10


def test_skewed_data_fit_or_are_refused_under_every_link():
    fitted = 0
    for seed, family, link in product(
        range(12), ["gamma", "inverse_gaussian", "gaussian"], ["identity", "log", "inverse"]
    ):
        random = np.random.default_rng(seed)
        x = random.uniform(0, 3, 25)
        try:
            fit = wk.fit(
                table(VALUES, y=random.gamma(1, np.exp(x)), x=x), "x", family=family, link=link
            )
        except wk.NotEstimable:
            assert (family, link) not in [
                ("gamma", "log"),
                ("gamma", "inverse"),
                ("gaussian", "identity"),
            ]
        else:
            assert np.abs(fit.score * fit.se).max() < 1e-6
            fitted += 1
    assert fitted > 90


@pytest.mark.parametrize("slope", [0, 1 / 3])
def test_a_perfect_fit_shows_no_power(slope):
    data = table(wk.Amount("y"), y=100 * np.exp(slope * np.arange(6)), x=range(6))
    with pytest.raises(wk.NotEstimable, match='goes through every value, so nothing shows "power"'):
        wk.fit(data, "x", family="tweedie")
    fit = wk.fit(data, "x", family=wk.families.Tweedie(power=1.5))
    np.testing.assert_allclose(fit.coef, [np.log(100), slope], atol=1e-12)


def test_a_perfect_fit_has_coefficients_and_no_errors():
    fit = wk.fit(table(VALUES, y=[0.1, 0.4, 0.7], x=[0, 1, 2]), "x")
    np.testing.assert_allclose(fit.coef, [0.1, 0.3])
    assert not {"se", "dispersion", "aic"} & set(fit.to_dict())
    assert "goes through every value" in fit.summary()


def test_the_inverse_link_never_steps_across_its_pole():
    for seed in range(40):
        random = np.random.default_rng(seed)
        x = random.normal(size=(30, 2))
        data = table(VALUES, y=random.gamma(1, np.exp(x[:, 0])), a=x[:, 0], b=x[:, 1])
        assert (wk.fit(data, "a * b", link="inverse").predict() > 0).all()


def test_a_far_outlier_under_the_cloglog_link():
    y, x = [0, 0, 1, 0, 1, 1, 1], [1, 2, 3, 4, 5, 6, 999]
    near, far = (
        wk.fit(table(TRIALS, y=y[:n], x=x[:n]), "x", link="cloglog", cov="HC3") for n in (6, 7)
    )
    np.testing.assert_allclose(far.se, near.se, rtol=1e-8)


@pytest.mark.parametrize("span", [600, 86_400, 3e6])
@pytest.mark.parametrize("terms", ["g * t", "0 + g + g:t", "g / t", "0 + g * t"])
def test_a_time_crossed_with_a_factor_needs_no_copy_for_each_level(terms, span, monkeypatch):
    random, rows = np.random.default_rng(0), 3000
    t, g = random.integers(span, size=rows), np.resize([f"g{k}" for k in range(60)], rows)
    y = random.normal(t / span)
    near = wk.fit(table(VALUES, y=y, g=g, t=t), terms)
    monkeypatch.setattr("weightkinds.glm.design.aliasing.memory_limit", lambda: 4 * 8 * rows * 10)
    far = wk.fit(table(VALUES, y=y, g=g, t=t + 1_700_000_000), terms)
    np.testing.assert_allclose(far.predict(level=0.9), near.predict(level=0.9), 1e-6, 1e-7)


def test_an_aliased_column_does_not_take_later_ones_with_it():
    rng = np.random.default_rng(0)
    day, seconds = np.r_[np.arange(20), rng.integers(0, 20, 60)], 100 * rng.normal(size=80)
    frame = pd.DataFrame({"day": day, "week": day // 5, "seconds": seconds})
    frame = frame.assign(time=1.7e9 + 86400 * day + seconds, y=rng.normal(seconds / 100))
    data = wk.validate(frame, wk.Measurement("y"))
    far, near = (wk.fit(data, f"C(week) * {each} + C(day)") for each in ("time", "seconds"))
    assert far.aliased == near.aliased
    assert far.deviance == pytest.approx(near.deviance, rel=1e-8)


def exact_rank(columns):
    left = np.array([[Fraction(v) for v in column.tolist()] for column in columns])
    for k, line in enumerate(left):
        if len(used := np.flatnonzero(line)):
            for later in left[k + 1 :]:
                later[used] -= line[used] * (later[used[0]] / line[used[0]])
    return (left != 0).any(axis=1).sum()


@pytest.mark.parametrize("many_levels", [6, 400])
@pytest.mark.parametrize(
    "terms", ["u + g + h*t", "u + g + h:t", "u + h*t + g", "0 + h + u + g + h:t"]
)
@pytest.mark.parametrize(("days", "unit"), list(product([8, 20, 40], [1, 1000])))
def test_two_times_beside_nested_factors(days, unit, terms, many_levels, monkeypatch):
    monkeypatch.setattr("weightkinds.glm.design.structured.MANY_LEVELS", many_levels)
    rng = np.random.default_rng(days)
    g = np.r_[np.arange(days), rng.integers(0, days, 4 * days)]
    h, x = g * 4 // days, rng.integers(-5, 6, len(g))
    t, u = unit * (1.7e9 + 86400 * g + 3600 * x), unit * 1.7e9 + 7 * g
    same = {"g": [f"g{k:02}" for k in g], "h": [f"h{k}" for k in h], "y": rng.normal(x)}
    far = wk.fit(table(VALUES, t=t, u=u, **same), terms)
    near = wk.fit(table(VALUES, t=x, u=g, **same), terms)
    rank = exact_rank([*np.eye(days)[g].T, u, *(np.eye(4)[h].T * t)])
    assert far.df_resid == near.df_resid == len(g) - rank
    assert far.deviance == pytest.approx(near.deviance, rel=1e-8)


def test_a_year_beside_its_own_factor_keeps_its_place():
    rng, g = np.random.default_rng(0), np.arange(40) % 4
    data = table(VALUES, year=2000 + g, g=g, t=1.7e9 + rng.normal(0, 100, 40), y=rng.normal(g))
    assert wk.fit(data, "year + C(g) + t").aliased == ("C(g)[T.3]",)


@pytest.mark.parametrize("link", ["identity", "log"])
def test_a_maximum_is_found_where_the_overall_mean_is_impossible(link):
    x, n = np.array([1.0, 2, 3, 40]), 1000
    offset = {"identity": 0 * x, "log": np.array([0.1, 0.1, -1, -1])}[link]
    y = {"identity": 20 * x, "log": n * np.exp(offset - 0.2 * x)}[link].round()
    fit = wk.fit(table(GROUPS, y=y, n=n, x=x, o=offset), "0 + x", link=link, offset="o")
    assert fit.coef.item() == pytest.approx({"identity": 0.02, "log": -0.2}[link], rel=1e-3)


def test_offsets_that_only_a_slope_can_make_room_for():
    data = table(GROUPS, y=[20, 50, 80], n=100, x=[0, 1, 2], o=[0, 1, 2])
    np.testing.assert_allclose(wk.fit(data, "x", link="identity", offset="o").coef, [0.2, -0.7])


@pytest.mark.parametrize(
    ("link", "terms", "columns", "fault", "rows"),
    [
        ("identity", "0 + x", {"y": [0, 1, 5], "x": [0, 2, 3]}, "of 1 row reaches 0.", (0,)),
        ("identity", "0 + x", {"y": [0, 0, 0], "x": [0, 2, 3]}, "of 1 row reaches 0.", (0,)),
        ("log", "0 + x", {"y": [10, 7, 5], "x": [0, 2, 3]}, "of 1 row reaches 1.", (0,)),
        ("identity", "1", {"y": [3, 5], "o": [0, 1.5]}, "of 2 rows reaches 0 or 1.", (0, 1)),
        ("identity", "x", {"y": [0, 0, 9], "x": [0, 1, 2]}, "of 1 row is 0,", (0,)),
        (
            "identity",
            "x",
            {"y": [0, 0, 3516623, 1], "n": [1, 1, 10**7, 1], "x": [0.21, 0.91, 0.61, 0.44]}
            | {"o": [-0.6, -0.3, -1.2, -0.8]},
            "of 2 rows is within 0.0001 of 1,",
            (0, 1),
        ),
        (
            "log",
            "x",
            {"y": [8100117, 0, 1, 0, 5], "n": [10**7, 1, 1, 1, 20]}
            | {"x": [0.1, 0.1, 0.6, 0.57, 0.66], "o": [-0.5, -0.1, -0.1, -0.8, -0.7]},
            "of 1 row is within 0.0001 of 1,",
            (1,),
        ),
    ],
)
def test_a_refusal_at_the_boundary_names_it(link, terms, columns, fault, rows):
    with pytest.raises(wk.NotEstimable, match=r"from fit\.effect") as caught:
        wk.fit(table(GROUPS, **{"n": 10, "o": 0.0} | columns), terms, link=link, offset="o")
    assert fault in str(caught.value)
    assert caught.value.rows == rows


def precise_outcomes(counts, ordered, start):
    """Coefficients and errors of three outcomes on x = 0, 1, ..., by Newton in decimals."""

    def kernel(b):
        total = 0
        for x, row in enumerate(counts):
            if ordered:
                shares = np.diff([0, *(1 / (1 + (b[2] * x - cut).exp()) for cut in b[:2]), 1])
            else:
                shares = np.array([Decimal(1), (b[0] + b[1] * x).exp(), (b[2] + b[3] * x).exp()])
            total += sum(n * (p / shares.sum()).ln() for n, p in zip(row, shares, strict=True))
        return total

    with localcontext(prec=150):
        coef, h = np.array([Decimal(each) for each in start]), Decimal("1e-30")
        steps = h * np.eye(len(coef), dtype=object)
        for _ in range(2):
            centre, up = kernel(coef), np.array([kernel(coef + step) for step in steps])
            both = np.array([[kernel(coef + a + b) for a in steps] for b in steps])
            inverse = swept((up + up[:, None] - both - centre) / h**2, len(coef))
            coef = coef - inverse @ (up - centre) / h
    return coef.astype(float), np.sqrt(-inverse.diagonal().astype(float))


def outcomes(counts, ordered):
    frame = pd.DataFrame(counts, columns=list("abc")).assign(x=range(len(counts)))
    return wk.validate(frame, wk.Multinomial(list("abc"), ordered=ordered))


@pytest.mark.parametrize(
    ("counts", "ordered"),
    [
        ([[1, 10**12, 7], [2, 10**11, 10**11], [1, 5, 10**12]], False),
        ([[3, 3, 3], [9, 3 * 10**8, 8], [3, 3 * 10**8, 9 * 10**8]], False),
        ([[10**12, 1, 7], [10**11, 0, 10**11], [5, 1, 10**12]], True),
        ([[4, 2, 1], [5 * 10**11, 1, 5 * 10**11], [1, 7, 5]], True),
        ([[5, 1, 2 * 10**11], [9, 7 * 10**11, 9 * 10**11], [1, 2, 6], [4, 7, 7]], True),
        ([[5 * 10**8, 4, 6 * 10**8], [6 * 10**8, 5, 1], [6, 4, 2], [3, 4, 4 * 10**8]], True),
    ],
)
def test_vast_counts_of_outcomes_beside_single_digits(counts, ordered):
    fit = wk.fit(outcomes(counts, ordered), "x")
    coef, se = precise_outcomes(counts, ordered, fit.coef)
    np.testing.assert_allclose((fit.coef - coef) / se, 0, atol=1e-3)
    np.testing.assert_allclose(fit.se, se, rtol=1e-4)


@pytest.mark.parametrize("ordered", [False, True])
def test_counts_too_uneven_for_a_float_are_refused_for_that(ordered):
    counts = [[2, 6, 7], [4, 10**15, 10**15], [5, 7, 8]]
    with pytest.raises(wk.NotEstimable, match="Rounding error hides the maximum"):
        wk.fit(outcomes(counts, ordered), "x")


@pytest.mark.parametrize(("link", "far"), [("logit", -200), ("probit", -20)])
def test_a_step_of_any_length_is_cut_down_until_it_gains(link, far):
    """From this start the second level has almost no weight, and its step is beyond 10⁸⁰."""

    class OneStart:
        name, supports = "one start", wk.Support(models={("binomial", link)})

        def solve(self, problem):
            return wk.Solution(local_maximum(problem, np.array([0.0, far]))[0].coef)

    frame = pd.DataFrame({"g": ["a", "b"], "k": [40, 3], "n": [100, 10]})
    fit = wk.fit(
        wk.validate(frame, wk.Binomial("k", trials="n")), "g", link=link, fitter=OneStart()
    )
    np.testing.assert_allclose(fit.predict(), [0.4, 0.3], rtol=1e-9)
