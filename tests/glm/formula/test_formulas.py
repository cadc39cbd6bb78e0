import formulaic
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tables import table

import weightkinds as wk

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "y": RANDOM.normal(size=300),
        "x": RANDOM.uniform(1, 3, 300),
        "z z": RANDOM.normal(size=300),
        "g": RANDOM.choice(list("abcde"), 300),
        "h": pd.Categorical(RANDOM.choice(list("pqr"), 300), list("rpq")),
        "k": RANDOM.integers(2, size=300),
    }
)
VALUES = wk.Measurement("y")
DATA = wk.validate(FRAME, VALUES)


@pytest.mark.parametrize(
    "terms",
    [
        *(
            "x + g",
            "0 + g + h",
            "g * h",
            "g:h",
            "x:g",
            "g / x",
            "(x + g + h)**2",
            "g:x:h",
            "0 + h:x",
        ),
        *("C(g, contr.sum) * x", "C(g, contr.helmert)", "C(h, contr.poly)", "C(g, contr.diff)"),
        *("C(g, contr.treatment('c'))", "C(g, Treatment(reference='b'))", "C(h, contr.SAS) * C(k)"),
        *("C(h, levels=['q', 'p', 'r'])", "C(h, [[1, 0], [0, 1], [-1, -2]])", "C(x > 2)"),
        *("np.log(x) + np.sqrt(x) + np.exp(`z z`)", "log2(x) + {x * `z z`}", "Q('z z')"),
        *(
            "I((x > 2) & (g != 'a'))",
            "np.where(k == 1, x, 0)",
            "np.maximum(x, 2) + np.sin(np.pi * x)",
        ),
        *("poly(x, 3):h", "h:poly(x, 2)", "bs(x, df=5) * k", "bs(x, knots=[2], degree=1)"),
        *("C(g, contr.helmert(False, True))", "C(g, contr.diff(backward=False))"),
        *("C(h, contr.poly([1, 2, 7]))", "C(h, {'u': [1, 0, 2], 'v': [0, 1, 5]})"),
        "0 + cr(x, knots=[2], lower_bound=1.5, upper_bound=2.5)",
        "bs(x, knots=[2], lower_bound=1.5, upper_bound=2.5, extrapolation='extend')",
        *("scale(x) + center(`z z`)", "cr(x, df=4, constraints='center')", "0 + cc(x, df=4)"),
    ],
)
def test_the_design_is_formulaics(terms):
    design = formulaic.model_matrix(terms, FRAME, context={}).astype(float)
    fit = wk.fit(DATA, terms, cov="HC3")
    assert fit.coef.index.tolist() == design.columns.tolist()
    inverse = np.linalg.pinv(design)
    residuals = FRAME.y - design @ (inverse @ FRAME.y)
    leverage = (design.to_numpy() * inverse.T).sum(axis=1)
    np.testing.assert_allclose(fit.coef, inverse @ FRAME.y, rtol=1e-8)
    np.testing.assert_allclose(fit.se**2, inverse**2 @ (residuals / (1 - leverage)) ** 2, rtol=1e-8)
    np.testing.assert_allclose(fit.predict(FRAME[:7]), (FRAME.y - residuals)[:7], atol=1e-10)


@pytest.mark.parametrize(
    "terms",
    [
        *("__import__('os').mkdir('{path}')", "I(open('{path}', 'w'))", "np.save('{path}', x)"),
        *(
            "C(g, open('{path}', 'w'))",
            "I([open('{path}', 'w') for _ in x])",
            "I(x.to_csv('{path}'))",
        ),
        *(
            "I(x - x.mean())",
            "lag(x)",
            "rank(x)",
            "np.cumsum(x)",
            "I(x[0])",
            "I(lambda: 1)",
            "I(x.size)",
        ),
        *("np.log(x, x)", "np.log(x, out=x)", "scale(x, center=k)", "scale(x, _state={{}})"),
        *("RANDOM", "I(9**9**9**9 * x)", "I(g * 10**9)", "bs(x, df=10**9)", "poly(x, 1000)", "C()"),
        *(
            "x +",
            "x + (",
            "x | g",
            "2:x",
            "k ~ x",
            "y",
            "0",
            "I(x^2)",
            "I(x > 'a')",
            "I(g == 1)",
            "C(g, 3)",
        ),
        *("I(poly(x, 2) + 1)", "I('a')", "C(poly(x, 2))", "C(g, contr.treatment('zz'))", "bs()"),
    ],
)
def test_anything_else_is_refused_and_nothing_runs(terms, tmp_path):
    with pytest.raises((wk.InvalidModel, wk.InvalidData)):
        wk.fit(DATA, terms.format(path=tmp_path / "ran"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("dtype", ["str", "string", object, "category", pd.ArrowDtype(pa.string())])
def test_text_of_any_type_is_a_factor(dtype):
    fit = wk.fit(wk.validate(FRAME.astype({"g": dtype}), VALUES), "g")
    pd.testing.assert_series_equal(fit.coef, wk.fit(DATA, "g").coef)


def test_small_integers_do_not_overflow():
    columns = {"a": np.array([100, 90, 3, 7], "int8"), "b": np.array([100, 5, 80, 9], "int8")}
    data = table(VALUES, y=[10_000, 450, 240, 63], **columns)
    for terms in ("0 + a:b", "0 + I(a * b)"):
        assert wk.fit(data, terms, dispersion=1).coef.item() == pytest.approx(1)


@pytest.mark.parametrize("name", ["scale", "log", "C", "np", "a.b", "class"])
def test_a_column_may_have_any_name(name):
    data = wk.validate(FRAME.rename(columns={"x": name}), VALUES)
    written = f"Q('{name}')" if name == "class" else name
    fit = wk.fit(data, f"{name} + poly({written}, 2) + C(g)")
    assert fit.deviance == pytest.approx(wk.fit(DATA, "poly(x, 2) + g").deviance)


def test_the_dot_leaves_out_the_weights_and_the_left_side_may_be_given(beetles):
    for terms in (".", "killed ~ dose", "killed ~ ."):
        assert wk.fit(beetles, terms).coef.index.tolist() == ["Intercept", "dose"]


def test_missing_covariates_are_named_or_dropped_and_counted():
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.index.isin([3, 9])))
    data = wk.validate(frame, VALUES)
    with pytest.raises(wk.InvalidData) as caught:
        wk.fit(data, "x")
    assert caught.value.report.violations[0].rows == (3, 9)
    fit = wk.fit(data, "scale(x)", missing="drop")
    assert (fit.n_obs, fit.n_dropped) == (298, 2)
    assert "2 rows with a missing" in fit.summary()
    assert fit.coef.equals(wk.fit(wk.validate(frame.dropna(), VALUES), "scale(x)").coef)


@pytest.mark.parametrize("terms", ["np.log(x)", "scale(1 / x)", "I(np.log(x) > 0)"])
def test_a_term_that_is_not_finite_names_the_users_rows(terms):
    data = table(
        wk.Count("y", frequency="f"), y=[1, 1, 2, 3, 1], x=[0, 2, 0, 2, 0], f=[0, 1, 1, 1, 1]
    )
    with pytest.raises(wk.InvalidData) as caught:
        wk.fit(data, terms, missing="drop")
    assert caught.value.report.violations[0].rows == (2, 4)


def test_levels_seen_only_in_rows_that_carry_nothing_do_not_exist():
    data = table(
        wk.Count("y", frequency="f"), y=[1, 2, 3, 4], g=["a", "b", "c", None], f=[0, 1, 1, 0]
    )
    fit = wk.fit(data, "g")
    assert fit.coef.index.tolist() == ["Intercept", "g[T.c]"]
    with pytest.raises(wk.InvalidData, match="known-level"):
        fit.predict(pd.DataFrame({"g": ["a"]}))


def test_designs_past_the_limit_are_refused_by_name():
    rows = np.arange(20_000)
    data = table(VALUES, y=rows * 1.0, id=rows.astype(str), n=rows, a=rows % 199, b=rows % 211)
    for terms, named in (
        ("a:id", '"a:id"'),
        ("id + C(n)", r'"C\(n\)"'),
        ("C(a) * C(b)", r'"C\(a\):C\(b\)"'),
    ):
        with pytest.raises(wk.TooLarge, match=named):
            wk.fit(data, terms)
    for terms in ("*".join(f"x{i}" for i in range(40)), "(a + b + id)**40"):
        with pytest.raises(wk.TooLarge, match="products"):
            wk.fit(data, terms)


@pytest.mark.parametrize(
    "terms",
    [
        *("x + x**2", "x^3", "g + log(x)**2", "(x:k)**2", "x * x", "x:k:x", "x * k * x", "x / x"),
        *("x - k", "-x", "x * g - x:k", "g:(x**2)"),
    ],
)
def test_an_operator_that_changes_no_term_points_to_arithmetic(terms):
    with pytest.raises(wk.InvalidModel, match=r"inside I\(\)"):
        wk.fit(DATA, terms)


@pytest.mark.parametrize(
    ("terms", "same"),
    [
        ("x * k - x:k", "x + k"),
        ("(x + k) * (x + k)", "x * k"),
        ("(x + k) * x", "x * k"),
        ("-1 + x + x", "0 + x"),
        (". - g - h - `z z`", "x + k"),
    ],
)
def test_an_operator_that_changes_some_term_is_accepted(terms, same):
    assert wk.fit(DATA, terms).deviance == pytest.approx(wk.fit(DATA, same).deviance)


@pytest.mark.parametrize(
    "terms",
    [
        *("I(k in ['1'])", "I(k not in [0, '1'])", "I(g in [1])", "I(h == 1)", "I(x > 1 & k)"),
        *("C(g, {})", "C(g, [])", "C(k, [[], []])", "C(k, levels=['0', '1'])", "bs(x, degree=0)"),
        *("cut(x, [0, 9])", "cut(x, [0, 2, 2, 9])", "cut(x, [0, 2, 9], labels=['a', 'a'])"),
    ],
)
def test_a_term_that_could_do_nothing_is_refused(terms):
    with pytest.raises(wk.InvalidModel, match="cannot be computed"):
        wk.fit(DATA, terms)


@pytest.mark.parametrize("term", ["one", "C(one, contr.sum)", "x:one", "C(x > 0)"])
def test_a_factor_with_one_level_is_aliased_and_changes_nothing(term):
    frame = FRAME.assign(one="yes")
    fit, plain = wk.fit(wk.validate(frame, VALUES), f"x + {term}"), wk.fit(DATA, "x")
    assert [name.partition("[")[0] for name in fit.aliased] == [term]
    np.testing.assert_allclose(fit.predict(frame), plain.predict(FRAME))


def test_levels_do_not_follow_the_row_order():
    frame = FRAME.assign(mixed=[2, "b", 10] * 100, zero=[0.0, 1.0, -0.0] * 100)
    for terms in ("g", "C(mixed)", "C(zero)"):
        fits = [wk.fit(wk.validate(rows, VALUES), terms) for rows in (frame, frame[::-1])]
        pd.testing.assert_series_equal(fits[0].coef, fits[1].coef)


@pytest.mark.parametrize(
    ("options", "names", "means"),
    [
        ("[0, 2.5, 4, 5]", ["[0, 2.5]", "(2.5, 4]", "(4, 5]"], [1, 3.5, 5]),
        ("[0, 2, 5], right=False", ["[0, 2)", "[2, 5]"], [0.5, 3.5]),
        ("[-inf, -1, 2, np.inf]", ["(-1, 2]", "(2, inf)"], [1, 4]),
        ("[-inf, 2, inf], False", ["(-inf, 2)", "[2, inf)"], [0.5, 3.5]),
        ("[0, 2, 5], labels=['low', 'high']", ["low", "high"], [1, 4]),
    ],
)
def test_cut_names_the_interval_that_holds_each_value(options, names, means):
    fit = wk.fit(table(VALUES, y=np.arange(6.0), x=range(6)), f"0 + cut(x, {options})")
    assert fit.coef.index.tolist() == [f"cut(x, {options})[{name}]" for name in names]
    np.testing.assert_allclose(fit.coef, means)


@pytest.mark.parametrize(
    "terms", ["cut(x, [1, 2, 3])", "bs(x, df=4)", "cr(x, df=3, extrapolation='raise') - 1"]
)
def test_rows_outside_the_bounds_are_named(terms):
    with pytest.raises(wk.InvalidData, match=r"between the \w+ 1\S* and [23]") as caught:
        wk.fit(DATA, terms).predict(pd.DataFrame({"x": [0.5, 2, 3.5]}))
    assert caught.value.report.violations[0].rows == (0, 2)


def test_a_date_is_a_level_by_its_name_and_in_either_type():
    days = pd.to_datetime(["2024-01-01", "2024-01-02"] * 2)
    data = table(VALUES, y=[1.0, 5, 3, 7], day=days.date)
    for option in ("Treatment('2024-01-02')", "levels=['2024-01-02', '2024-01-01']"):
        fit = wk.fit(data, f"C(day, {option})")
        np.testing.assert_allclose(fit.coef, [6, -4])
        np.testing.assert_allclose(fit.predict(pd.DataFrame({"day": days[:2]})), [2, 6])


@pytest.mark.parametrize("df", [2, 3, 5])
def test_a_cyclic_spline_is_smooth_where_it_wraps(df):
    fit = wk.fit(DATA, f"0 + cc(x, df={df}, lower_bound=1, upper_bound=3)")
    steps = np.diff(fit.predict(pd.DataFrame({"x": [3 - 1e-6, 3, 1 + 1e-6]})))
    assert steps[0] == pytest.approx(steps[1], rel=1e-3)


def test_a_spline_does_not_jump_at_a_bound_that_many_rows_share():
    data = wk.validate(FRAME.assign(x=FRAME.x.clip(upper=2)), VALUES)
    near, at = wk.fit(data, "bs(x, df=6, degree=1)").predict(pd.DataFrame({"x": [2 - 1e-12, 2]}))
    assert near == pytest.approx(at)


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float[pyarrow]", "float64"])
@pytest.mark.parametrize("options", ["[0.1, 0.2, 0.7]", "[0.1, 0.7, 0.9], right=False"])
def test_a_value_on_an_edge_is_on_it_in_any_precision(dtype, options):
    values = [0.1, 0.2, 0.3, 0.7] if "0.2" in options else [0.1, 0.3, 0.7, 0.9]
    data = table(VALUES, y=[0.0, 2, 10, 12], x=pd.array(values, dtype))
    np.testing.assert_allclose(wk.fit(data, f"0 + cut(x, {options})").coef, [1, 11])


DAYS = ["2024-01-01", "2024-02-01"]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "forms",
    [
        (pd.to_datetime(DAYS), DAYS),
        (pd.to_datetime(DAYS).date, DAYS),
        (pd.to_datetime(DAYS, utc=True), [f"{day}T01:00:00+01:00" for day in DAYS]),
        (np.float32([0.1, 0.2]), [0.1, 0.2]),
    ],
)
def test_a_level_is_known_in_the_form_that_a_csv_gives_it(forms, step):
    fitted, given = (pd.Series(form) for form in forms[::step])
    fit = wk.fit(table(VALUES, y=[1.0, 5, 3, 7], k=pd.concat([fitted] * 2).array), "C(k)")
    np.testing.assert_allclose(fit.predict(pd.DataFrame({"k": given})), [2, 6])
    np.testing.assert_allclose(fit.margins("k", at=given.tolist()[1:]).estimate, [6])


@pytest.mark.parametrize(
    ("levels", "other"),
    [
        ([1.0, 2.0**24], 2.0**24 + 1),
        ([0.1, 0.2], 0.100000002),
        (["2024-01-01 00:00", "2024-01-01T00:00"], "2024-01-01"),
        (pd.to_datetime(DAYS).tolist(), "01/02/2024"),
    ],
)
def test_a_value_that_only_resembles_a_level_is_unknown(levels, other):
    fit = wk.fit(table(VALUES, y=[1.0, 5, 3, 7], k=levels * 2), "C(k)")
    with pytest.raises(wk.InvalidData, match="known-level"):
        fit.predict(pd.DataFrame({"k": [other]}))
