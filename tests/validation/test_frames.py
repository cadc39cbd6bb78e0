"""Tables of other libraries, on the way in and on the way out; and who owns the memory."""

import gc
import pickle
from contextlib import suppress
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandera.pandas import Column
from tables import COVARIATES

import weightkinds as wk

COUNTS = wk.Count("y")
ARMS = ["treated", "control"]


def levels(data):
    return data.frame["arm"].cat.categories.tolist()


@pytest.mark.parametrize(("dtype", "order"), [(pl.Categorical, ARMS[::-1]), (pl.Enum(ARMS), ARMS)])
def test_levels_do_not_follow_the_rows(dtype, order, tmp_path):
    frame = pl.DataFrame({"arm": pl.Series(ARMS, dtype=dtype), "y": [15, 7]})
    for rows in (frame, frame.reverse()):
        rows.write_parquet(tmp_path / "t.parquet")
        datasets = [wk.validate(each, COUNTS) for each in (rows, rows.lazy(), pa.table(rows))]
        for data in (*datasets, wk.read(tmp_path / "t.parquet", COUNTS)):
            assert levels(data) == order
            assert data.frame["arm"].tolist() == rows["arm"].to_list()


def test_an_arrow_dictionary_is_sorted_unless_pandas_made_it(tmp_path):
    table = pa.table({"arm": pa.array(ARMS).dictionary_encode(), "y": [15, 7]})
    assert levels(wk.validate(table, COUNTS)) == sorted(ARMS)
    frame = pd.DataFrame({"arm": pd.Categorical(ARMS, ARMS), "y": [15, 7]})
    frame.to_parquet(tmp_path / "t.parquet")
    assert levels(wk.validate(pa.table(frame), COUNTS)) == ARMS
    assert levels(wk.read(tmp_path / "t.parquet", COUNTS)) == ARMS


@pytest.mark.parametrize("odd", [pl.Series([1], dtype=pl.Int128), pl.Series([object()])])
def test_a_column_that_pandas_cannot_hold_is_named_only_when_it_is_needed(odd):
    frame = pl.DataFrame({"y": [3], "odd": odd})
    assert wk.check(frame, COUNTS)
    assert wk.check(frame.lazy(), COUNTS)
    with pytest.raises(wk.Unsupported, match='column "odd"'):
        wk.validate(frame, COUNTS)


@pytest.mark.parametrize("form", [pl.DataFrame, pl.LazyFrame, pa.table])
def test_columns_that_are_not_converted_are_still_suggested(form):
    report = wk.check(form({"x": [1, 2], "count": [3, 4]}), wk.Count("cuont"))
    assert 'did you mean "count"' in str(report)
    assert report.broken.tolist() == [True, True]


def test_a_dataset_leaves_for_polars_and_arrow_whole():
    frame = pd.DataFrame(COVARIATES).assign(y=1, arm=pd.Categorical([*"éaé"], [*"é;a"]))
    data = wk.validate(frame.set_axis([5, 5, 6]), COUNTS)
    result = data.to_polars()
    assert result.columns == pa.table(data).column_names == list(frame)
    assert result["nullable"].to_list() == [2**60, 2**60 + 1, None]
    assert result["category"].to_list() == ["z", "a", None]
    assert result["arm"].dtype == pl.Enum([*"é;a"])
    for back in (result, pa.table(data)):
        assert levels(wk.validate(back, COUNTS)) == [*"é;a"]


SHARING = {
    "pandas": lambda x: pd.DataFrame({"x": x, "y": 1}, index=pd.Index(x, copy=False), copy=False),
    "nullable": lambda x: pd.DataFrame({"x": pd.arrays.IntegerArray(x, x < 0), "y": 1}, copy=False),
    "arrow in pandas": lambda x: pd.DataFrame(
        {"x": pd.arrays.ArrowExtensionArray(pa.array(x)), "y": 1}
    ),
    "polars": lambda x: pl.DataFrame({"x": x, "y": 1}),
    "arrow": lambda x: pa.table({"x": x, "y": x}),
}


@pytest.mark.parametrize("form", SHARING.values(), ids=SHARING)
def test_a_write_to_the_source_array_reaches_no_dataset(form):
    x = np.array([0, 1, 2])
    data = wk.validate(form(x), COUNTS).assign(z=x)
    data = data.join(pd.DataFrame({"x": [0, 1, 2], "w": x}, copy=False), "x")
    x += 5
    frame = data.frame
    assert frame.index.tolist() == [0, 1, 2]
    assert frame[["x", "z", "w"]].to_numpy().T.tolist() == [[0, 1, 2]] * 3


@pytest.mark.parametrize("name", COVARIATES)
def test_no_write_to_a_frame_reaches_a_dataset(name):
    source = pd.DataFrame({"x": COVARIATES[name], "y": [1, 2, 3]})
    before, data = source.copy(), wk.validate(source, COUNTS)
    for frame in (source, data.frame, data.to_sklearn()[0].assign(y=[1, 2, 3])):
        for column in (frame["x"], frame["y"], frame.iloc[:2]["x"]):
            for array in (column.array, column.to_numpy(), np.asarray(column)):
                with suppress(ValueError):
                    array[0] = array[1]
    pd.testing.assert_frame_equal(data.frame, before)


@pytest.mark.parametrize("name", COVARIATES)
def test_a_frame_can_be_edited_after_its_dataset_is_gone(name):
    frame = wk.validate(pd.DataFrame({"x": COVARIATES[name], "y": [1, 2, 3]}), COUNTS).frame
    gc.collect(0)
    frame.loc[0, "x"], frame.loc[0, "y"] = frame.loc[1, "x"], 9
    assert (frame.loc[0, "x"], frame.loc[0, "y"]) == (frame.loc[1, "x"], 9)


def test_covariates_can_be_shared_on_request():
    frame = pd.DataFrame({"x": [0.5, 1.5], "y": [1, 2]})
    shared = wk.validate(frame, COUNTS, copy=False).frame
    assert [np.shares_memory(shared[name], frame[name]) for name in "xy"] == [True, False]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame])
def test_a_wide_table_is_not_left_in_fragments(form):
    replicates = [f"w{number}" for number in range(120)]
    layout = wk.Count("y", sampling=wk.Survey("w", replicates=replicates, method="brr"))
    data = wk.validate(form({name: [1, 2] for name in layout.columns}), layout)
    frame = data.frame
    frame["z"] = 1
    assert frame.shape == data.filter([True, False]).assign(z=1).frame.shape


def test_dates_and_times_come_through():
    times = pd.to_datetime(["2020-01-02", None])
    frame = pd.DataFrame({"at": times, "since": times - times[0], "y": 1})
    pd.testing.assert_frame_equal(wk.validate(frame, COUNTS).frame, frame)
    days = pl.from_pandas(frame).select("y", pl.col("at").dt.date())
    assert wk.validate(days, COUNTS).to_polars().equals(days.select("y", "at"))
    assert wk.check(days, COUNTS, columns={"at": Column(date, nullable=True)})


@pytest.mark.parametrize("name", COVARIATES)
def test_a_frame_can_be_edited_after_pickling(name):
    data = wk.validate(pd.DataFrame({"x": COVARIATES[name], "y": [1, 2, 3]}), COUNTS)
    for frame in (data.frame, data.frame.assign(z=1), data.frame[:2], data.frame["x"]):
        loaded = pickle.loads(pickle.dumps(frame, protocol=5))
        value = data.frame["x"][1]
        first = (0, 0) if loaded.ndim == 2 else 0
        loaded.iloc[first] = value
        assert loaded.iloc[first] == value


def test_a_frame_on_arrows_memory_can_be_edited_after_pickling():
    data = wk.validate(pa.table({"x": [0.5, 1.5], "y": [1, 2]}), COUNTS, copy=False)
    loaded = pickle.loads(pickle.dumps(data.frame, protocol=5))
    loaded.loc[0, "x"] = 9
    assert loaded["x"].tolist() == [9, 1.5]
