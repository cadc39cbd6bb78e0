from datetime import date, time
from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import weightkinds as wk
from weightkinds.expressions.conditions import condition_columns, evaluate_condition
from weightkinds.rules.violation import BadRows

DAYS = [date(2024, 1, 1), date(2024, 2, 1), date(2024, 3, 1)]
FRAME = pd.DataFrame(
    {
        "x": [1, 2, 3],
        "g": ["a", "b & c", "d"],
        "two words": [True, False, True],
        "id": [2**53, 2**53 + 1, 2**53 + 2],
        "single": np.array([0.1, 0.2, 0.3], "float32"),
        "price": [Decimal("0.1"), Decimal("0.2"), Decimal("0.3")],
        "day": DAYS,
        "moment": pd.to_datetime(DAYS).tz_localize("Asia/Tokyo"),
        "clock": [time(8), time(12), time(18)],
        "wait": pd.to_timedelta([1, 2, 3], "h"),
        "size": pd.Categorical(["small", "medium", "large"], ["small", "medium", "large"], True),
        "code": pd.Categorical([10, 20, 30], [30, 10, 20]),
    },
).set_axis([7, 7, 5])


def rows(text, frame=FRAME):
    mask = evaluate_condition(text, frame)
    assert (mask.dtype, mask.shape) == (bool, (len(frame),))
    return np.flatnonzero(mask).tolist()


@pytest.mark.parametrize(
    "text",
    [
        *("x == 2", " 1 < x < 3", "x > 1 & x < 3", "x > 1\n&& x < 3", "not (x == 1 or x == 3)"),
        *("x % 2 == 0", "x in [2, 4]", "x not in (1, 3)", "abs(log(x) - 0.7) < 0.1"),
        *('g == "b & c"', "g in ['b & c']", '"a" < g < "d"', "~`two words`"),
        *("`two words` == False", "`two words` in [0]", "x > 1 & `two words` < 1"),
        *(f"id == {2**53 + 1}", f"id in [{2**53 + 1}]", "single == 0.2", "single in [0.2]"),
        *("price == 0.2", "price in [0.2]", 'day == "2024-02-01"', 'day in ["2024-02-01"]'),
        *('"2024-01-15" < day < "2024-03"', 'moment == "2024-02-01"', 'moment in ["2024-02-01"]'),
        *('clock == "12:00"', 'wait == "2h"', '"small" < size < "large"', "10 < code < 30"),
        *("code == 20", "code in [20]", 'cut(x, [0, 1, 2, 3]) == "(1, 2]"'),
        *("scale(x, center=2, scale=5) == 0", 'day == "1 Feb 2024"', 'day == "2024/02/01"'),
    ],
)
def test_each_way_to_pick_the_middle_row(text):
    assert rows(text) == [1]
    assert rows(text, FRAME[:0]) == []


@pytest.mark.parametrize(
    "column",
    [
        *(pd.Series(["a", None, "b"], dtype=t) for t in ("str", "string", object, "category")),
        pd.Series(["a", None, "b"], dtype=pd.ArrowDtype(pa.string())),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(["a", None, "b"]).dictionary_encode())),
        *(pd.Series([1, None, 2], dtype=t) for t in (float, "Int64", object, "int8[pyarrow]")),
        pd.Series([1, None, 2], dtype="category"),
        pd.Series([True, None, False], dtype="boolean"),
        *(
            pd.Series([DAYS[0], None, DAYS[1]], dtype=t)
            for t in (object, "M8[s]", "date32[pyarrow]")
        ),
    ],
    ids=lambda column: str(column.dtype),
)
def test_a_missing_value_of_any_type_is_neither_kept_nor_lost(column):
    frame, first = pd.DataFrame({"v": column}), column[0]
    value = f'"{first}"' if isinstance(first, str | date) else first
    for test in (f"v == {value}", f"v != {value}", f"v in [{value}]", f"v not in [{value}]"):
        with pytest.raises(BadRows) as caught:
            rows(test, frame)
        assert caught.value.marks.tolist() == [False, True, False]
        assert "is_missing(v)" in caught.value.hint
    assert rows(f"is_missing(v) | v == {value}", frame) == [0, 1]
    assert rows(f"~is_missing(v) & v != {value}", frame) == [2]
    assert rows(f"is_missing(v) | v == {value}", frame[1:2]) == [0]


@pytest.mark.parametrize(("a", "b"), list(product([True, False, None], repeat=2)))
def test_the_logic_is_kleenes(a, b):
    frame = pd.DataFrame({"a": [a], "b": [b]}, dtype="boolean")
    p, q = frame["a"], frame["b"]
    for text, truth in {"a & b": p & q, "a | b": p | q, "~(a & ~b)": ~(p & ~q)}.items():
        if truth.hasnans:
            with pytest.raises(BadRows):
                rows(text, frame)
        else:
            assert evaluate_condition(text, frame).tolist() == truth.tolist()


def test_arithmetic_does_not_decide_a_missing_value():
    frame = pd.DataFrame({"x": [1, np.nan]})
    for text in ("where(x > 0, 1, 0) == 1", "maximum(x, 0) > 0", "x * 0 == 0", "log(x - 1) < 0"):
        with pytest.raises(BadRows):
            rows(text, frame)
    assert rows("x > 1 & log(x - 1) < 0", frame[:1]) == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("xx > 1", 'did you mean "x"'),
        ("g == d", "quotes"),
        ("x + 1", "not true or false"),
        ("g", "not true or false"),
        ("scale(x) > 0", "learns"),
        ("x = 1", "=="),
        ("", "not valid"),
        ('"x" == 1', "names no column"),
        ("x == None", "is_missing"),
        ("x.isna()", "is_missing"),
        ("is.na(x)", "is_missing"),
        ('x == "1"', "compares text"),
        ('x in ["1"]', "compares text"),
        ("g in [1]", "which is text"),
        ('code == "10"', "compares text"),
        ("size > 'huge'", "no place in the order"),
        ("day > 2024", "which is a date"),
        ('day == "01/02/2024"', "2024-01-31"),
        ('g in "ab"', "a list"),
        ("__import__('os').getpid() > x", "cannot"),
        (3, "must be text"),
    ],
)
def test_mistakes_are_named(text, words):
    with pytest.raises(wk.InvalidModel, match=words):
        rows(text)


def test_the_columns_come_once_and_in_order():
    assert condition_columns("b > a | is_missing(`c d`) & b < np.inf") == ["b", "a", "c d"]


@pytest.mark.parametrize("dtype", [float, object, "str", "M8[s]", "category"])
def test_a_column_with_no_value_compares_with_anything(dtype):
    frame = pd.DataFrame({"v": pd.Series([None, None], dtype=dtype)})
    for test in ("v == '2024-01-01'", "v > 1", "v in ['2024-01-01']", "v in [1]", "v == v"):
        assert rows(f"is_missing(v) | {test}", frame) == [0, 1]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_numbers_and_dates_in_text_are_ordered_rightly_or_not_at_all(dtype):
    def below(values, limit):
        frame = pd.DataFrame({"v": values, "limit": limit}).astype(dtype)
        answer = evaluate_condition(f"v < {limit!r}", frame).tolist()
        assert evaluate_condition("v < limit", frame).tolist() == answer
        return answer

    assert below(["2021-01-31", "2021-10-01"], "2021-02-01") == [True, False]
    assert below(["09", "11"], "10") == below(["3M", "Zeiss"], "M") == [True, False]
    for values, limit in (
        (["31/12/2020", "02/01/2021"], "01/01/2021"),
        (["2021-01-31", "2021-10-01"], "2021-2-1"),
        (["2021-01-31", "2021-10-01"], "Feb 1, 2021"),
        (["1", "2"], "10"),
        (["-1", "-3"], "-2"),
    ):
        with pytest.raises(wk.InvalidModel, match="by their characters"):
            below(values, limit)
