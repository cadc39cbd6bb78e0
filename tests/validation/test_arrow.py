"""A covariate comes out with the Arrow type and the values that it went in with."""

import json
from datetime import date, time
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pandera.pandas
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import weightkinds as wk

COUNTS = wk.Count("y")
INT64 = st.integers(-(2**63) + 1, 2**63 - 1)
WORDS = st.text("ab é", max_size=3)
# Each type, with a strategy for its values as Arrow stores them.
FLAT_TYPES = {
    pa.bool_(): st.booleans(),
    pa.int8(): st.integers(-128, 127),
    pa.int64(): INT64,
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float32(): st.floats(width=32, allow_nan=False),
    pa.float64(): st.floats(allow_nan=False),
    pa.large_string(): WORDS,
    pa.binary(): st.binary(max_size=3),
    pa.binary(2): st.binary(min_size=2, max_size=2),
    pa.decimal128(18, 2): st.decimals(-999, 999, places=2),
    pa.decimal256(50, 1): st.decimals(-9, 9, places=1),
    pa.date32(): st.integers(-(2**31) + 1, 2**31 - 1),
    pa.time32("ms"): st.integers(0, 86_399_999),
    pa.time64("ns"): st.integers(0, 86_399_999_999_999),
    pa.timestamp("us"): INT64,
    pa.timestamp("ns", "Europe/Paris"): st.integers(0, 2**62),
    pa.duration("ms"): INT64,
}
EXTENSION_TYPES = {
    pa.json_(): WORDS.map(json.dumps),
    pa.uuid(): st.binary(min_size=16, max_size=16),
    pa.bool8(): st.integers(0, 1),
    pa.opaque(pa.binary(), "geometry", "postgis"): st.binary(max_size=3),
}


def nested(children):
    def containers(child):
        kind, values = child
        values = st.none() | values
        lists = st.lists(values, max_size=2)
        pairs = st.dictionaries(WORDS, values, max_size=2).map(lambda each: list(each.items()))
        return st.sampled_from([
            (pa.list_(pa.field("element", kind)), lists),
            (pa.large_list(pa.field("element", kind)), lists),
            (pa.struct({"id": kind}), st.fixed_dictionaries({"id": values})),
            (pa.map_(pa.string(), kind), pairs),
        ])  # fmt: skip

    return children.flatmap(containers)


@st.composite
def columns(draw):
    flat = st.sampled_from(list(FLAT_TYPES.items()))
    extensions = st.sampled_from(list(EXTENSION_TYPES.items()))
    kind, values = draw(flat | extensions | nested(flat | nested(flat)))
    values = draw(st.lists(st.none() | values, min_size=3, max_size=3))
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, pa.array(values, kind.storage_type))
    return pa.array(values, kind)


def verbs(data, column):
    """Each verb's result, with the source row of each of its rows."""
    yield data, [0, 1, 2]
    yield data.filter("id != 1"), [0, 2]
    yield data.filter([False, True, False]).select("x"), [1]
    yield data.select("id").assign(x=column), [0, 1, 2]
    yield data.select("id").join(pa.table({"id": [0, 1, 2], "x": column}), "id"), [0, 1, 2]
    yield wk.concat([data, data]), [0, 1, 2, 0, 1, 2]
    yield wk.expand(data), [0, 1, 1, 2]
    yield wk.convert(data, wk.Count("events", frequency="f")), [0, 1, 2]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(columns())
def test_a_covariate_keeps_its_type_and_values(tmp_path_factory, column):
    path = tmp_path_factory.getbasetemp() / "carried.parquet"
    table = pa.table({"id": [0, 1, 2], "x": column, "y": [4, 5, 6], "f": [1, 2, 1]})
    data = wk.validate(table, wk.Count("y", frequency="f"))
    assert repr(data)
    for result, rows in verbs(data, column):
        assert pa.table(result)["x"].combine_chunks().equals(column.take(rows))
    wk.write(data.filter("id != 1"), path)
    for back in (pq.read_table(path), pa.table(wk.read(path))):
        assert back["x"].combine_chunks().equals(column.take([0, 2]))


RARE = {
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(6.0).reshape(3, 2)),
    "fixed list": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int64(), 2)),
    "interval": pa.array([(1, 2, 3), None, (0, 0, 0)], pa.month_day_nano_interval()),
    "date64": pa.array([date(2020, 1, 1), None, date(1, 1, 1)], pa.date64()),
    "list view": pa.array([[1], None, []], pa.list_view(pa.int64())),
    "half": pa.array(np.array([0.5, 1, 2], "float16")),
    "null": pa.nulls(3),
    "union": pa.UnionArray.from_sparse(
        pa.array([0, 1, 0], pa.int8()), [pa.array([1, 2, 3]), pa.array(["a", "b", "c"])]
    ),
}


@pytest.mark.parametrize("column", RARE.values(), ids=RARE)
def test_a_rare_type_is_carried(column):
    data = wk.validate(pa.table({"x": column, "y": [1, 2, 3]}), COUNTS).filter("y != 2")
    assert repr(data)
    result = pa.table(data)["x"]
    assert (result.type, result.to_pylist()) == (column.type, column.to_pylist()[::2])


def test_run_end_encoding_is_decoded():
    column = pa.RunEndEncodedArray.from_arrays([2, 3], [7, 8])
    assert wk.validate(pa.table({"x": column, "y": [1, 2, 3]}), COUNTS).frame.x.tolist() == [
        7,
        7,
        8,
    ]


def test_pandas_reads_the_nested_columns_that_we_write(tmp_path):
    table = pa.table({"x": [[1, 2]], "price": [Decimal("9.99")], "y": [1]})
    wk.write(wk.validate(table, COUNTS), tmp_path / "t.parquet")
    frame = pd.read_parquet(tmp_path / "t.parquet")
    assert (list(frame["x"][0]), frame["price"][0]) == ([1, 2], Decimal("9.99"))


def test_polars_gets_its_own_types_back():
    frame = pl.DataFrame({"s": [{"id": 2**60 + 1}, {"id": None}], "at": time(9), "y": 1})
    frame = frame.with_columns(tags=pl.Series([["a"], []]), raw=pl.lit(b"a"))
    frame = frame.with_columns(price=pl.lit("1.5").cast(pl.Decimal(18, 2)))
    for table in (frame, pa.table(frame)):
        assert wk.validate(table, COUNTS).filter([False, True]).to_polars().equals(frame[1:])


@pytest.mark.parametrize("coerce", [False, True])
def test_a_users_schema_leaves_the_arrow_types(coerce):
    table = pa.table({"day": [date(2020, 1, 2)], "key": pa.array([UUID(int=1)]), "y": [1]})
    schema = {"day": pandera.pandas.Column(date, coerce=coerce)}
    assert pa.table(wk.validate(table, COUNTS, columns=schema)).equals(table)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (pd.Series(["1", "7"]), pa.array([1, 7])),
        (pd.Series([True, False], dtype="boolean"), pa.array([1, 7])),
        (pd.Series([1, 7], dtype="Int8"), pa.array([1.5, 300.0])),
        (pd.Series([1, 7], dtype="int64[pyarrow]"), pa.array(["1", "7"], pa.large_string())),
        (pd.Series(["a", "b"], dtype="category"), pa.array([1, 7])),
        (
            pd.Series(pd.to_datetime([0, 1], utc=True)),
            pa.array([0, 1], pa.timestamp("us", "Asia/Tokyo")),
        ),
        (pd.Series(pd.to_datetime([0, 1], utc=True)), pa.array([0, 1], pa.timestamp("us"))),
    ],
)
def test_stale_pandas_metadata_is_ignored(before, after):
    table = pa.Table.from_pandas(pd.DataFrame({"x": before, "y": 1})).set_column(0, "x", after)
    assert pa.table(wk.validate(table, COUNTS))["x"].combine_chunks().equals(after)


def test_stale_metadata_does_not_make_7_an_outcome():
    table = pa.Table.from_pandas(pd.DataFrame({"y": [True, False]}, dtype="boolean"))
    report = wk.check(table.set_column(0, "y", pa.array([1, 7])), wk.Bernoulli("y"))
    assert [each.rule for each in report.violations] == ["outcome-binary"]


def test_current_pandas_metadata_is_obeyed():
    months = pd.period_range("2020-01", periods=2, freq="M")
    frame = pd.DataFrame({"x": pd.array([1, 2], "Int8"), "month": months, "y": 1})
    pd.testing.assert_frame_equal(wk.validate(pa.table(frame), COUNTS).frame, frame)


WIDE = pa.array([Decimal(1)] * 3, pa.decimal256(50, 2))
NOT_IN_POLARS = [RARE["union"], RARE["list view"], RARE["interval"], WIDE]


@pytest.mark.parametrize("column", [*NOT_IN_POLARS, pa.StructArray.from_arrays([WIDE], ["a"])])
def test_a_type_that_polars_lacks_is_refused_by_name(column, capfd):
    data = wk.validate(pa.table({"x": column, "y": [1, 2, 3]}), COUNTS)
    with pytest.raises(wk.Unsupported, match='"x" has no Polars form'):
        data.to_polars()
    assert not capfd.readouterr().err


def test_rows_with_no_columns_keep_their_number():
    data = wk.validate(pd.DataFrame({"g": list("aab")}), wk.Rows()).select()
    assert data.to_polars().shape == pa.table(data).shape == (3, 0)


@pytest.mark.parametrize(
    ("kind", "stored"),
    [
        (pa.timestamp("s", "Asia/Tokyo"), pa.timestamp("ms", "Asia/Tokyo")),
        (pa.time32("s"), pa.time32("ms")),
        (pa.date64(), pa.date32()),
    ],
)
def test_parquet_stores_the_same_values_in_a_type_that_it_has(tmp_path, kind, stored):
    column = pa.array([86_400_000 if kind == pa.date64() else 61], kind)
    wk.write(wk.validate(pa.table({"x": column, "y": [1]}), COUNTS), tmp_path / "t.parquet")
    assert pa.table(wk.read(tmp_path / "t.parquet"))["x"].chunk(0).equals(column.cast(stored))


LEVELS = {
    pa.int64(): st.integers(2**60, 2**60 + 3),
    pa.uint64(): st.integers(2**64 - 3, 2**64 - 1),
    pa.date32(): st.integers(0, 20_000),
    pa.timestamp("us", "Asia/Kolkata"): st.integers(0, 2**50),
    pa.duration("ms"): st.integers(0, 2**40),
} | {
    kind: FLAT_TYPES[kind]
    for kind in (pa.bool_(), pa.int8(), pa.binary(), pa.decimal128(18, 2), pa.time32("ms"))
}


@pytest.mark.parametrize("kind", LEVELS, ids=str)
@settings(max_examples=3, deadline=None, derandomize=True)
@given(st.data())
def test_a_dictionary_keeps_the_type_of_its_values(tmp_path_factory, kind, draw):
    values = pa.array([draw.draw(LEVELS[kind]), draw.draw(LEVELS[kind]), None], kind)
    column = values.dictionary_encode()
    table = pa.table({"id": [0, 1, 2], "x": column, "y": [4, 5, 6], "f": [1, 2, 1]})
    data = wk.validate(table, wk.Count("y", frequency="f"))
    for result, rows in verbs(data, column):
        assert pa.table(result)["x"].combine_chunks().dictionary_decode().equals(values.take(rows))
    path = tmp_path_factory.getbasetemp() / "levels.parquet"
    wk.write(data, path)
    assert pq.read_table(path)["x"].combine_chunks().equals(values)
    assert pa.table(wk.read(path))["x"].combine_chunks().dictionary_decode().equals(values)
