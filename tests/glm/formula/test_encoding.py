import json
import pickle
import subprocess
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from itertools import pairwise
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

import weightkinds as wk
from weightkinds.expressions.functions import ROW_WISE
from weightkinds.glm.formula.encoding import Encoding
from weightkinds.glm.formula.encoding_fitter import EncodingFitter, encode, merge_summaries
from weightkinds.glm.formula.levels import from_json, to_json
from weightkinds.glm.formula.parsing import parse
from weightkinds.rules.violation import BadRows

RANDOM = np.random.default_rng(1)
FRAME = pd.DataFrame(
    {
        "x": RANDOM.uniform(1, 3, 200),
        "z z": RANDOM.normal(size=200),
        "far": 1e12 + RANDOM.normal(size=200),
        "skewed": RANDOM.lognormal(size=200),
        "g": RANDOM.choice(list("abcde"), 200),
        "h": pd.Categorical(RANDOM.choice(list("pqr"), 200), list("rspq")),
        "k": RANDOM.integers(4, size=200),
    }
)
COUNTS = RANDOM.integers(1, 5, 200).astype(float)
SMOOTH = [
    *("x * g * h", "0 + x:g + `z z`", "g / x", "C(g, contr.sum) * log(x):`z z`", "x:log(x):exp(x)"),
    *("C(g, contr.helmert):x + C(h, contr.poly) + C(k, contr.diff)", "C(h, [[1], [0], [2]]):x"),
    *("C(g, Treatment('c')) * x + C(h, contr.SAS, levels=['q', 'p', 'r'])", "I(g == 'a'):x"),
    *("center(x) + scale(far)", "scale(x, center=1, ddof=0)", "scale(x, False) + center(far)"),
    *("poly(x, 4):h + poly(far, 3)", "poly(x, 2, raw=True)", "poly(log(x), 2):poly(x, 2)"),
    *("x + poly(k, 3) + poly(skewed, 6)", "poly(scale(x)**2 + center(`z z`), 3)"),
    *("bs(x, df=3) * k", "bs(x, knots=[1.5, 2], include_intercept=True)", "cr(x, df=2)"),
    *("cr(x, knots=[2, 2.5], constraints='center')", "cc(x, knots=[2], constraints='center')"),
    *(
        f"{spline}(x, knots=[1.8, 2], lower_bound=1.5, upper_bound=2.5, extrapolation='{rule}')"
        for spline in ("bs", "cr", "cc")
        for rule in ("extend", "clip", "zero")
    ),
    *("I(-x / (1 + x * x) - +x) + I(2**x) + I(x**x)", "where(`z z` > 0, log(x * `z z`), x)"),
    *("minimum(x, 4 - x) + maximum(x, 4 - x)", "clip(x, 1.5, 2.5) + clip(2, x, x + 0.5)"),
    *("abs(x - 2) + power(x, `z z`)", "x + cut(`z z`, [-inf, -1, 0, inf])", "x + C(center(k) > 0)"),
]
AT_QUANTILES = ["bs(x, df=6) * g", "cr(x, df=4, constraints='center')", "cc(scale(x), df=4)"]


def learn(terms, frame=FRAME):
    return encode(parse(terms, tuple(frame)), frame, COUNTS[: len(frame)])


def learn_in_batches(terms, batches):
    """The encoding, and the number of rounds. All that a cluster would send is pickled."""
    fitter, rounds = EncodingFitter(parse(terms, ())), 0
    while not fitter.done:
        fitter = pickle.loads(pickle.dumps(fitter))
        notes = [pickle.dumps(fitter.observe(each, COUNTS[each.index])) for each in batches]
        assert max(map(len, notes)) < 2000
        notes = [pickle.loads(each) for each in notes]
        fitter = fitter.after(
            merge_summaries([merge_summaries(notes[:2]), merge_summaries(notes[2:])])
        )
        rounds += 1
    return fitter.encoding, rounds


def through_json(encoding):
    return Encoding.from_dict(json.loads(json.dumps(encoding.to_dict(), allow_nan=False)))


@pytest.mark.parametrize("terms", [*SMOOTH, *AT_QUANTILES, "1"])
def test_json_and_pickle_change_nothing(terms):
    encoding, design = learn(terms)
    for again in (through_json(encoding), pickle.loads(pickle.dumps(encoding))):
        assert again == encoding
        np.testing.assert_array_equal(again.design(FRAME).matrix(), design.matrix())
        assert again.design(FRAME[:0]).matrix().shape == (0, len(encoding.names))


@pytest.mark.parametrize("terms", [*SMOOTH, "1"])
def test_batches_agree_with_memory(terms):
    encoding, design = learn(terms)
    for order in ("x", "far", "g", "k"):
        rows = FRAME.sort_values(order)
        batches = [rows[a:b] for a, b in pairwise([0, 0, 1, 3, 3, 40, 150, 199, 200])]
        batched, _ = learn_in_batches(terms, batches)
        assert (batched.names, batched.kinds) == (encoding.names, encoding.kinds)
        np.testing.assert_allclose(batched.design(FRAME).matrix(), design.matrix(), 0, 1e-11)


@pytest.mark.parametrize("terms", [*SMOOTH, *AT_QUANTILES])
def test_counts_teach_what_repeated_rows_do(terms):
    repeated = FRAME.loc[FRAME.index.repeat(COUNTS.astype(int))]
    encoding, _ = encode(parse(terms, ()), repeated, np.ones(len(repeated)))
    np.testing.assert_allclose(encoding.design(FRAME).matrix(), learn(terms)[1].matrix(), 0, 1e-11)


@pytest.mark.parametrize(
    ("terms", "rounds"),
    [
        ("1", 1),
        ("g + C(k) + center(x) + scale(far) + poly(x, 3) + bs(x, knots=[2])", 1),
        ("poly(scale(x), 2) + scale(x)", 2),
        ("cut(scale(center(x)), [-inf, 0, inf])", 3),
    ],
)
def test_only_nesting_costs_a_round(terms, rounds):
    assert learn_in_batches(terms, [FRAME[:50], FRAME[50:]])[1] == rounds


@pytest.mark.parametrize("terms", AT_QUANTILES)
def test_batches_refuse_quantiles_and_say_what_to_pass(terms):
    with pytest.raises(wk.Unsupported, match=r"knots=\[...\] with 3 values"):
        EncodingFitter(parse(terms, ()))


def test_the_knots_that_memory_finds_can_be_passed():
    encoding, design = learn("bs(x, df=6)")
    knots = encoding.to_dict()["factors"][0]["learnt"][0]["knots"][1:-1]
    batched, _ = learn_in_batches(f"bs(x, knots={list(knots)})", [FRAME[:9], FRAME[9:]])
    np.testing.assert_array_equal(batched.design(FRAME).matrix(), design.matrix())


@pytest.mark.parametrize(
    ("categories", "levels"),
    [
        (["ba", "ba"], "ba"),
        (["cb", "ba"], "cba"),
        (["ba", "ab"], "ab"),
        (["ca", "db"], "abcd"),
        (["b", "a", ""], "ab"),
    ],
)
def test_batches_keep_the_one_order_that_their_categories_allow(categories, levels):
    batches = [pd.DataFrame({"g": pd.Categorical(list(each), list(each))}) for each in categories]
    for ordered in (batches, batches[::-1]):
        assert learn_in_batches("g", ordered)[0].levels_of("g") == list(levels)


def test_batches_refuse_what_memory_does():
    ones = pd.DataFrame({"x": [1.0, 1.0]})
    with pytest.raises(wk.InvalidModel, match="distinct"):
        learn_in_batches("poly(x, 2)", [ones, ones + 0.1, ones])
    with pytest.raises(wk.InvalidModel, match="spread"):
        learn_in_batches("scale(x)", [ones / 10, ones / 10])
    with pytest.raises(wk.InvalidModel, match="some batches"):
        learn_in_batches("x", [ones, ones.astype(str)])
    with pytest.raises(wk.InvalidModel, match="no rows"):
        learn_in_batches("x", [ones[:0]])


@pytest.mark.parametrize(
    "terms",
    [
        *SMOOTH,
        *AT_QUANTILES,
        *(f"{name}(x / 4)" for name, f in ROW_WISE.items() if f.partials[0] and not f.partials[1:]),
    ],
)
def test_slopes_agree_with_differences(terms):
    encoding, rows = learn(terms)[0], FRAME[FRAME.x.between(1.1, 2.9)]
    above, below = (encoding.design(rows.assign(x=rows.x + h)).matrix() for h in (1e-6, -1e-6))
    slope = encoding.slope(rows, "x").matrix()
    assert slope.any()
    np.testing.assert_allclose(slope, (above - below) / 2e-6, 1e-6, 1e-7)


@pytest.mark.parametrize(
    "step",
    [
        *("I(x > 2)", "cut(x, [0, 2, 4])", "C(x)", "floor(x)", "I(x % 2)", "where(x > 2, x, 0)"),
        *("bs(x, df=2, degree=0)", "scale(round(x))"),
    ],
)
def test_a_step_has_no_slope(step):
    with pytest.raises(wk.Unsupported) as caught:
        learn(f"x + {step}")[0].slope(FRAME, "x")
    assert step in str(caught.value)


def test_an_infinite_slope_names_its_rows():
    with pytest.raises(BadRows) as caught:
        learn("sqrt(k)")[0].slope(FRAME, "k")
    np.testing.assert_array_equal(caught.value.marks, FRAME.k == 0)


def test_it_says_how_each_column_enters():
    terms = "x * h + C(g, Treatment('c')) + C(k) + I(k > 1) + cut(skewed, [0, 1, inf])"
    encoding = learn(terms)[0]
    assert encoding.intercept == 0
    assert [len(each) for each in encoding.term_columns.values()] == [1, 1, 2, 4, 3, 1, 1, 2]
    assert [encoding.names[i] for i in encoding.term_columns["x:h"]] == ["x:h[T.p]", "x:h[T.q]"]
    assert encoding.numeric_columns == ["x"]
    levels = [encoding.levels_of(name) for name in ("h", "g", "k", "x", "skewed", "far")]
    assert levels == [list("rpq"), list("cabde"), None, None, None, None]
    assert learn("0 + I(g == 'a') + I(k > 1)")[0].numeric_columns == ["k"]
    assert learn("0 + g")[0].intercept is None


def test_a_comparison_keeps_the_order_that_it_was_fitted_with():
    text = pd.DataFrame({"size": ["small", "medium", "large"]})
    ordered = text.astype(pd.CategoricalDtype(text["size"], ordered=True))
    for fitted, column in ((ordered, [0, 0, 1]), (text, [1, 0, 0])):
        encoding = through_json(learn("0 + I(size > 'medium')", fitted)[0])
        for new in (text, ordered):
            assert encoding.design(new).matrix().ravel().tolist() == column


def test_the_stored_form_holds_only_what_the_model_uses():
    text = json.dumps(learn(". - far - skewed - k + scale(x)")[0].to_dict())
    assert not any(word in text for word in ("far", "skewed", '"s"', *map(str, FRAME.x)))


@pytest.mark.parametrize(
    "values",
    [
        *([False, True], [-0.0, 0.1, np.inf], [2**53 + 1, 2**63 + 1], [1, 10**30], ["", "é\n"]),
        *([Decimal("0.10"), Decimal("1E+3")], [Fraction(1, 3), Fraction(2)], [1j, 2 + 0j]),
        *([date(1, 1, 1), date(2024, 2, 29)], [time(1), time(2, 3, 4, 5)], [b"\xff", b"a"]),
        pd.Series([datetime(2020, 1, 1), datetime(9999, 1, 1, 1)], dtype=object),
        pd.Series([timedelta(1), timedelta(-2, 3, 4)], dtype=object),
        pd.to_datetime(["2024-01-01 00:00:00.000000001", "2024-07-01 00:00:00.0"]),
        pd.to_datetime(["2024-01-01", "2024-07-01"]).tz_localize("Europe/London"),
        *(pd.to_timedelta([1, 10**15]), pd.period_range("2024-01", periods=2, freq="Q")),
        *(pd.cut([1, 5], [0, 2.5, np.inf]), pd.interval_range(pd.Timestamp("2024"), periods=2)),
        *([UUID(int=1), UUID(int=2)], [(1, "a"), (2, "b")], [1, "a", 2.5]),
        np.array([0.1, 0.2], "float32"),
    ],
    ids=str,
)
def test_levels_of_every_type_survive_json(values):
    frame = pd.DataFrame({"v": values})
    encoding, design = learn("C(v)", frame)
    again = through_json(encoding)
    assert again == encoding
    assert list(map(type, again.levels_of("v"))) == list(map(type, encoding.levels_of("v")))
    np.testing.assert_array_equal(again.design(frame).matrix(), design.matrix())


def test_a_level_with_no_plain_form_is_refused_by_name():
    frame = pd.DataFrame({"v": list(Enum("Arm", "a b"))})
    with pytest.raises(wk.Unsupported, match=r"C\(v\).*Arm"):
        learn("C(v)", frame)[0].to_dict()


def test_a_form_whose_names_would_change_is_refused():
    form = learn("g")[0].to_dict()
    form["factors"][0]["levels"].reverse()
    with pytest.raises(ValueError, match="names"):
        Encoding.from_dict(form)


def test_levels_outlast_a_tool_that_writes_whole_floats_as_integers():
    encoding, _ = learn("C(v)", pd.DataFrame({"v": [0.5, 1.0]}))
    text = json.dumps(encoding.to_dict())
    form = json.loads(text, parse_float=lambda t: int(t[:-2]) if t.endswith(".0") else float(t))
    assert Encoding.from_dict(form).names == ["Intercept", "C(v)[T.1.0]"]


def test_a_stored_encoding_and_a_condition_need_no_formulaic():
    form = learn("C(g, contr.sum) * scale(x) + bs(x, df=4)")[0].to_dict()
    code = f"""
import sys, pandas
from weightkinds.expressions import conditions
from weightkinds.glm.formula import encoding
rows = pandas.DataFrame({{"x": [2.0], "g": ["a"]}})
encoding.Encoding.from_dict({form!r}).design(rows), conditions.evaluate_condition("x > 1", rows)
assert "formulaic" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_codes_outgrow_sixteen_bits():
    rows = np.arange(40_000)
    _, design = encode(parse("0 + C(id)", ()), pd.DataFrame({"id": rows}), np.ones(len(rows)))
    np.testing.assert_array_equal(design.times(rows * 1.0), rows)


@pytest.mark.parametrize(
    ("form", "level"),
    [
        ({"integer": "9007199254740993"}, 2**53 + 1),
        ({"float": "-inf"}, -np.inf),
        ({"decimal": "0.10"}, Decimal("0.10")),
        ({"fraction": "1/3"}, Fraction(1, 3)),
        ({"complex": "1j"}, 1j),
        ({"timestamp": "2024-01-31T00:00:00+01:00"}, pd.Timestamp("2024-01-30 23:00Z")),
        ({"datetime": "2024-01-31T12:00:00"}, datetime(2024, 1, 31, 12)),
        ({"date": "2024-01-31"}, date(2024, 1, 31)),
        ({"time": "12:30:00"}, time(12, 30)),
        ({"duration": ["90", "s"]}, pd.Timedelta(minutes=1.5)),
        ({"timedelta": [1, 2, 3]}, timedelta(1, 2, 3)),
        ({"period": ["648", "M"]}, pd.Period("2024-01")),
        ({"interval": [0, 2.5, "right"]}, pd.Interval(0, 2.5)),
        ({"bytes": "/w=="}, b"\xff"),
        ({"uuid": "00000000-0000-0000-0000-000000000001"}, UUID(int=1)),
        ({"tuple": [1, "a"]}, (1, "a")),
    ],
)
def test_the_stored_forms_of_levels_keep_their_meaning(form, level):
    assert from_json(form) == level
    assert to_json(from_json(form)) == form


def exact_poly(x, counts, degree):
    """Gram-Schmidt in fractions, which round nothing."""
    x, counts = np.array([Fraction(each) for each in x]), counts.astype(int).astype(object)
    columns = [x**0]
    for _ in range(degree):
        new = x * columns[-1]
        columns.append(new - sum(c * (counts @ (c * new) / (counts @ c**2)) for c in columns[-2:]))
    return np.array([c / float(counts @ c**2) ** 0.5 for c in columns[1:]], float).T


@pytest.mark.parametrize("far", [[1e3], [1e6], [-1e12], [1e6, 1e6 + 1], [-1e9, 1e4, 1e15]])
def test_poly_is_exact_beside_values_far_from_the_rest(far):
    rows = pd.DataFrame({"x": [*FRAME.x[:20].round(3), *far]})
    exact = exact_poly(rows.x, COUNTS[: len(rows)], 6)
    batches = [rows[:2], rows[2:12], rows[12:-1], rows[-1:]]
    for encoding, _ in (learn("0 + poly(x, 6)", rows), learn_in_batches("0 + poly(x, 6)", batches)):
        np.testing.assert_allclose(through_json(encoding).design(rows).matrix(), exact, 0, 1e-13)
