"""Covariates come out of every verb with their types and values."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import table

import weightkinds as wk

TRIALS = wk.Binomial("y", trials="n")
BIG = 2**60
# The values of each column are all different.
COLUMNS = [
    pa.array([Decimal("1.5"), None, Decimal(2)], pa.decimal128(18, 2)),
    pa.array([Decimal("1.5"), None, Decimal(2)], pa.decimal32(5, 2)),
    pa.array([1, None, 2], pa.date32()),
    pa.array([1000, None, 2000], pa.time64("ns")),
    pa.array([b"a", None, b""]),
    pa.array([(1, 2, 3), None, (0, 0, 0)], pa.month_day_nano_interval()),
    pa.array([[1], None, [], [None], [1, 2], [2, 1]]),
    pa.array([[[1], [2]], [[1, 2]], [[1, 2], []], None], pa.large_list(pa.list_(pa.int8()))),
    pa.array([[1], None, []], pa.list_view(pa.int8())),
    pa.array([[1, 2], None, [2, None]], pa.list_(pa.int8(), 2)),
    pa.array([["a"], ["b"], []], pa.list_(pa.dictionary(pa.int8(), pa.string()))),
    pa.array([{"a": BIG, "b": ["x"]}, {"a": BIG + 1, "b": ["x"]}, None, {"a": None, "b": None}]),
    pa.array([[("k", 1)], [("k", 2)], None, []], pa.map_(pa.string(), pa.int32())),
    pa.array(["{}", None, "1"]).cast(pa.json_()),
    pa.array([b"a" * 16, None, b"b" * 16], pa.uuid()),
    pa.ExtensionArray.from_storage(pa.bool8(), pa.array([1, None, 0], pa.int8())),
    pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12.0).reshape(3, 2, 2)),
]


def dataset(column):
    ones = np.ones(len(column), int)
    return wk.validate(pa.table({"x": column, "y": ones, "n": 2 * ones}), TRIALS)


def assert_holds(data, wanted):
    column = pa.table(data)["x"]
    assert column.type == wanted.type
    assert column.to_pylist() == wanted.to_pylist()


@pytest.mark.parametrize("values", COLUMNS, ids=lambda values: str(values.type))
@settings(max_examples=3)
@given(st.data())
def test_every_verb_keeps_an_arrow_column(values, draw):
    picks = draw.draw(st.lists(st.integers(0, len(values) - 1), max_size=5))
    picks = np.array([*picks, *range(len(values))])
    data = dataset(pa.chunked_array([values.take(picks[:2]), values.take(picks[2:])]))
    assert_holds(wk.expand(data), values.take(picks.repeat(2)))
    assert_holds(wk.convert(data, wk.Proportion("p", trials="n")), values.take(picks))
    assert_holds(wk.concat([data, data]), values.take(np.tile(picks, 2)))
    assert_holds(wk.compress(data), values.take(pd.unique(picks)))
    assert_holds(wk.aggregate(data), values.take(pd.unique(picks)))
    assert_holds(wk.stack(wk.convert(data, wk.Rows({"a": TRIALS})), TRIALS), values.take(picks))
    train, _ = wk.split(data, seed=1)
    assert_holds(train, values.take(picks[train.frame.index]))
    assert wk.equivalent(data, wk.aggregate(data))
    assert not wk.equivalent(data, dataset(values.take([0] * len(picks))))


@pytest.mark.parametrize(
    ("first", "second", "common"),
    [
        (
            pa.array([Decimal("1.25")], pa.decimal128(4, 2)),
            pa.array([Decimal("1000.5")], pa.decimal128(6, 1)),
            pa.decimal128(7, 2),
        ),
        (pa.array([[1]], pa.list_(pa.int8())), pa.array([[BIG + 1]]), pa.list_(pa.int64())),
        (pa.array([[]]), pa.array([["a"]]), pa.list_(pa.string())),
        (pa.nulls(1), pa.array([{"id": BIG + 1}]), pa.struct({"id": pa.int64()})),
    ],
)
def test_concat_widens_arrow_types(first, second, common):
    wanted = pa.array(first.to_pylist() + second.to_pylist(), common)
    assert_holds(wk.concat([dataset(first), dataset(second)]), wanted)
    wide = wk.concat([dataset(second), dataset(first)])
    assert wk.equivalent(wide, dataset(wanted))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pa.array([[BIG + 1]]), pa.array([[0.5]])),
        (pa.array([[0.1]], pa.list_(pa.float32())), pa.array([[0.1]])),
        (pa.array([[1]]), pa.array([{"a": 1}])),
        (pa.array(["{}"]).cast(pa.json_()), pa.array([b"a" * 16], pa.uuid())),
    ],
)
def test_concat_refuses_arrow_types_that_would_change_a_value(first, second):
    with pytest.raises(wk.InexactConversion, match='"x"'):
        wk.concat([dataset(first), dataset(second)])


@pytest.mark.parametrize("store", [np.array, pd.Categorical])
def test_one_dose_in_two_float_types_is_one_value(store):
    doses = [store(np.array([0.1, 0.2], dtype)) for dtype in ("float32", "float64")]
    short, long = (table(wk.Count("y"), dose=each, y=[1, 2]) for each in doses)
    assert wk.aggregate(wk.concat([short, long])).frame.dose.tolist() == [0.1, 0.2]
    assert wk.equivalent(short, long)


def test_a_day_is_its_midnight():
    days = dataset(pa.array([1, 2], pa.date32()))
    times = dataset(pa.array([86_400, 172_800], pa.timestamp("s")))
    assert wk.equivalent(days, times)
    assert wk.aggregate(wk.concat([days, times])).frame.n.tolist() == [4, 4]


@pytest.mark.parametrize("layout", [wk.Measurement("y"), wk.Proportion("y", trials="n")], ids=repr)
def test_one_response_in_two_float_types_is_one_value(layout):
    parts = [table(layout, y=np.array([0.1], dtype), n=10) for dtype in ("float32", "float64")]
    assert wk.concat(parts).frame.y.tolist() == [0.1, 0.1]
