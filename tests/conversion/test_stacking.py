from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import LAYOUTS, frames, table

import weightkinds as wk
from weightkinds.conversion.assembly import concatenate

COUNT = wk.Count("y")


def stack(*pieces):
    return wk.concat(table(COUNT, y=1, x=piece) for piece in pieces).frame.x


def times(zone):
    return pd.to_datetime(["2020-01-01 12:00"]).tz_localize(zone)


@pytest.mark.parametrize("layout", LAYOUTS, ids=repr)
@settings(max_examples=3)
@given(st.data())
def test_appending_two_days_aggregates_equals_aggregating_both(layout, draw):
    frame = draw.draw(frames(layout))
    frames_by_day = [frame, frame[::2]]
    days = [wk.validate(each, layout) for each in frames_by_day]
    both = wk.validate(pd.concat(frames_by_day, ignore_index=True), layout)
    pd.testing.assert_frame_equal(wk.concat(days).frame, both.frame)
    for verb in (wk.aggregate, wk.compress):
        try:
            wanted = verb(both)
        except wk.InexactConversion:
            continue
        appended = verb(wk.concat([verb(day) for day in days]))
        assert appended.layout == wanted.layout
        pd.testing.assert_frame_equal(appended.frame, wanted.frame, rtol=1e-13, check_like=True)


def test_each_table_takes_the_layout_and_column_order_of_the_first():
    first = table(wk.Bernoulli("y"), y=[True], x=[1])
    second = table(wk.Binomial("k", failures="r", frequency="f"), x=[2.5], k=1, r=1, f=2)
    assert wk.concat([first, second]).frame.to_dict("list") == {
        "y": [1, 1, 1, 0, 0],
        "x": [1, 2.5, 2.5, 2.5, 2.5],
    }


@pytest.mark.parametrize(
    ("pieces", "levels"),
    [
        ([pd.Categorical(["b", "c"]), pd.Categorical(["a", "b"])], "abc"),
        ([pd.Categorical(["b"], ["c", "b"]), ["a", "c"]], "cba"),
        ([[np.nan], pd.Categorical(["a"], ["b", "a"], ordered=True), ["b"]], "ba"),
    ],
)
def test_levels_keep_their_order(pieces, levels):
    column = stack(*pieces)
    assert "".join(column.cat.categories) == levels
    assert column.dropna().tolist() == [v for piece in pieces for v in piece if pd.notna(v)]


def test_storage_may_differ():
    assert stack(["a"], pd.Categorical(["b"]), [np.nan], [None]).dtype == "str"
    assert stack(times("UTC"), times("Asia/Tokyo")).dt.hour.tolist() == [12, 3]
    assert stack([2**60 + 1], pd.array([None, 1], "Int64"), [np.nan])[0] == 2**60 + 1
    coded = pd.arrays.ArrowExtensionArray(pa.array(["b"]).dictionary_encode())
    assert stack(coded, ["a"]).tolist() == ["b", "a"]


@pytest.mark.parametrize(
    "pieces",
    [
        ([1], ["1"]),
        ([1], pd.Categorical([1])),
        ([True], [2]),
        ([Decimal("12345678901234567.01")], [0.5]),
        (["01/02/2024"], [date(2024, 1, 2)]),
        (["2020-01-01 12:00Z"], times(None)),
        ([2**60 + 1], [0.5]),
        ([2**60 + 1], pd.array([0.5], "double[pyarrow]")),
        (pd.Categorical([2**60 + 1]), pd.Categorical([0.5])),
        (np.array(["3020"], "datetime64[s]"), np.array([1], "datetime64[ns]")),
        [pd.arrays.ArrowExtensionArray(pa.array(times(zone))) for zone in (None, "UTC")],
        ([-1], np.array([2**63 + 1], "uint64")),
        (times(None), times("UTC")),
        [pd.Categorical(["a", "b"], order, ordered=True) for order in (["a", "b"], ["b", "a"])],
        [pd.Categorical([level], ordered=True) for level in "ab"],
    ],
)
def test_what_would_change_a_value_is_refused_by_name(pieces):
    for order in (pieces, pieces[::-1]):
        with pytest.raises(wk.InexactConversion, match='"x"'):
            stack(*order)


def test_large_frames_stack_as_pandas_would_stack_them(monkeypatch):
    monkeypatch.setattr("weightkinds.conversion.assembly.BLOCK_ROWS", 0)
    first = pd.DataFrame(
        {
            "whole": [1, 2],
            "widened": [1, 2],
            "gaps": [1, 2],
            "text": ["a", None],
            "objects": pd.Series(["a", "b"], dtype=object),
            "day": pd.to_datetime(["2024-01-01", None]),
            "level": pd.Categorical(["u", "v"]),
        }
    )
    first = first.assign(truth=True).rename_axis(columns="columns")
    second = first.assign(widened=[0.5, 1], gaps=pd.array([None, 3], "Int64"), truth=2)
    for pair in ([first, second], [first, second.iloc[:, ::-1]], [first.iloc[:, 1:], second]):
        pd.testing.assert_frame_equal(concatenate(pair), pd.concat(pair, ignore_index=True))


ARMS = pd.DataFrame({"died": [1], "lived": 9, "died_t": 2, "lived_t": 8, "u": "no", "v": "yes"})
CONTROL = wk.Binomial("died", failures="lived")
TREATED = wk.Binomial("died_t", failures="lived_t")
ANSWERS = [
    wk.Categorical("u", levels=["no", "yes", "both"]),
    wk.Categorical("v", levels=["both", "yes", "no"]),
]


def stacked(responses, layout):
    return wk.stack(wk.validate(ARMS, wk.Rows(dict(zip("ab", responses, strict=True)))), layout)


@pytest.mark.parametrize(
    ("responses", "layout"),
    [
        ([CONTROL, TREATED], wk.Binomial("lived", failures="died")),
        (ANSWERS, wk.Multinomial(["n1", "n2", "n3"])),
        (
            [
                wk.Bernoulli("u", event="yes", nonevent="no"),
                wk.Bernoulli("v", event="no", nonevent="yes"),
            ],
            wk.Binomial("k", trials="n"),
        ),
    ],
)
def test_stack_never_takes_one_outcome_for_another(responses, layout):
    for order in (responses, responses[::-1]):
        with pytest.raises(wk.InexactConversion, match="taken for another"):
            stacked(order, layout)


def test_stack_accepts_outcomes_that_are_matched_alike():
    assert stacked([CONTROL, TREATED], CONTROL).frame["died"].tolist() == [1, 2]
    by_name = stacked(ANSWERS, wk.Multinomial(["no", "yes", "both"])).frame
    assert by_name[["no", "yes", "both"]].to_numpy().tolist() == [[1, 0, 0], [0, 1, 0]]


def arrow(values):
    return pd.arrays.ArrowExtensionArray(pa.array(values))


SAME_NUMBERS = [
    (arrow([Decimal(1), Decimal(2**60 + 1)]), [1, 2**60 + 1]),
    ([Decimal("1.00"), None], pd.array([1, None], "Int8")),
    (arrow([Decimal("0.1"), None]), [0.1, np.nan]),
    (arrow([Decimal("0.1")]), np.array([0.1], "float32")),
    (np.array([2**53 + 1], "uint64"), [2**53 + 1]),
    (pd.array([2**53 + 1, None], "UInt64"), arrow([2**53 + 1, None])),
]
SAME_TIMES = [
    (arrow([date(2024, 2, 1), None]), ["2024-02-01", None]),
    (times(None), pd.Categorical(["2020-01-01T12:00"])),
    (times("Asia/Tokyo"), ["2020-01-01 03:00Z"]),
    (arrow([time(9, 30)]), ["09:30"]),
    ([timedelta(hours=2)], ["2h"]),
]


@pytest.mark.parametrize("pieces", SAME_NUMBERS + SAME_TIMES)
def test_the_same_values_in_two_types_become_one(pieces):
    for order in (pieces, pieces[::-1]):
        column, half = stack(*order), len(pieces[0])
        assert column.dtype != object
        assert column[:half].equals(column[half:].reset_index(drop=True))
        assert column.count() == 2 * pd.Series(pieces[0]).count()


@pytest.mark.parametrize("pieces", SAME_NUMBERS)
def test_the_same_numbers_in_two_types_are_equivalent(pieces):
    first, second = (table(COUNT, x=piece, y=range(len(piece))) for piece in pieces)
    assert wk.equivalent(first, second)
    assert wk.equivalent(second, first)


def test_long_numbers_stay_apart():
    assert stack(np.array([2**64 - 1], "uint64"), [1]).tolist() == [2**64 - 1, 1]
    assert stack(arrow([Decimal("0.5")]), [2**60 + 1]).tolist() == [Decimal("0.5"), 2**60 + 1]
    long = table(COUNT, y=1, x=arrow([Decimal(2**60 + 1)]))
    for other in (2**60, 2.0**60):
        assert not wk.equivalent(long, table(COUNT, y=1, x=[other]))
