"""Columns that Arrow cannot sort still have levels."""

import pandas as pd
import pyarrow as pa
import pytest

import weightkinds as wk


@pytest.mark.parametrize(
    ("first", "second", "arrow_type"),
    [
        (b"a" * 16, b"b" * 16, pa.uuid()),
        ("{}", "[1]", pa.json_()),
        ([1], [1, 2], pa.list_(pa.int64())),
        ({"a": 1}, {"a": 2}, pa.struct({"a": pa.int64()})),
        ([("a", 1)], [("b", 1)], pa.map_(pa.string(), pa.int64())),
    ],
    ids=["uuid", "json", "list", "struct", "map"],
)
def test_they_are_counted_and_divide_the_rows(first, second, arrow_type):
    column = pd.arrays.ArrowExtensionArray(pa.array([first, second, first, None], arrow_type))
    data = wk.validate(pd.DataFrame({"c": column, "y": [1, 2, 3, 4]}), wk.Count("y"))
    assert sorted(wk.describe(data, "c").n) == [1, 2]
    assert sorted(wk.describe(data, "y", by="c").n) == [1, 1, 2]
