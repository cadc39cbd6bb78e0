"""A join matches keys by their values, whatever their types."""

from datetime import date
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import weightkinds as wk

DAYS = pd.to_datetime(["2024-02-01", "2024-01-02"])
IDS = [UUID(int=1), UUID(int=2)]
OVERLAPPING = pd.IntervalIndex.from_tuples([(0, 5), (2, 7)])


def join(ours, theirs, **options):
    data = wk.validate(pd.DataFrame({"k": ours, "y": 1}), wk.Count("y"))
    table = pd.DataFrame({"k": theirs}).assign(place=lambda table: range(len(table)))
    return data.join(table.iloc[::-1], on="k", **options).frame["place"].tolist()


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (DAYS, ["2024-02-01", "2024-01-02T00:00:00"]),
        (DAYS, ["1 Feb 2024", "2024/01/02"]),
        (DAYS.as_unit("s"), [date(2024, 2, 1), date(2024, 1, 2)]),
        (DAYS, pd.array(DAYS.date, pd.ArrowDtype(pa.date32()))),
        (DAYS.tz_localize("Asia/Tokyo"), DAYS.tz_localize("Asia/Tokyo").tz_convert("UTC")),
        (np.float32([0.1, 0.7]), [0.1, 0.7]),
        (np.float32([0.1, 0.7]), np.float32([0.1, 0.7]).astype(float)),
        (np.float16([0.1, 0.7]), np.float32([0.1, 0.7])),
        (np.float16([0.1, 0.7]), np.float16([0.1, 0.7])),
        (pd.Categorical(np.float32([0.1, 0.7])), [Decimal("0.10"), Decimal("0.7")]),
        (pd.Categorical([4, 5]), [4.0, 5.0]),
        (np.uint64([2**60, 2**60 + 1]), pd.array([2**60, 2**60 + 1], "Int64")),
        (pd.Categorical(["a", "b"]), np.array(["a", "b"], object)),
        (pd.to_timedelta([1, 90], "min"), ["1min", "01:30:00"]),
        (OVERLAPPING, OVERLAPPING),
        (
            IDS,
            pd.array(pa.array([each.bytes for each in IDS], pa.uuid()), pd.ArrowDtype(pa.uuid())),
        ),
    ],
)
def test_the_same_values_match(one, other):
    assert join(one, other) == join(other, one) == [0, 1]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (DAYS, ["01/02/2024", "02/01/2024"]),
        (DAYS, ["2024-02-01", "02/01/2024"]),
        (pd.to_datetime(["2024-01-13"]), ["2024/13/01"]),
        (DAYS, DAYS.tz_localize("UTC")),
        ([2**60 + 1], [float(2**60)]),
        ([1, 6], OVERLAPPING),
        (pd.to_timedelta([5], "ns"), ["5"]),
    ],
)
def test_nothing_is_guessed_or_rounded(one, other):
    for sides in ((one, other), (other, one)):
        with pytest.raises(wk.InvalidData, match="matched-key"):
            join(*sides, unmatched="missing")


def test_two_spellings_of_one_date_repeat_a_key():
    with pytest.raises(wk.InvalidData, match="distinct-key"):
        join(DAYS[:1], ["2024-02-01", "1 Feb 2024"])


def test_a_list_is_no_key():
    with pytest.raises(wk.InvalidLayout, match="not single values"):
        join([[1], [2]], [[1], [2]])


def test_a_table_may_have_its_key_in_a_named_index():
    data = wk.validate(pd.DataFrame({"shop": ["b", "a"], "y": 1}), wk.Count("y"))
    areas = pd.DataFrame({"shop": ["a", "b"], "area": [40, 95]}).set_index("shop")
    assert data.join(areas, on="shop").frame["area"].tolist() == [95, 40]
