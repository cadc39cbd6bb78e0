from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from weightkinds.conversion.grouping import hashing
from weightkinds.conversion.grouping.groups import group
from weightkinds.conversion.grouping.keys import key_of

ROWS = 250_000
ODD_NAN = np.array([0xFFF8000000000123], np.uint64).view(float)[0]


def pools(random):
    """The values that each kind of key is drawn from."""
    odd = [0.0, -0.0, np.nan, ODD_NAN, np.inf, -np.inf]
    days = np.datetime64("2020-01-01", "us") + np.arange(700) * np.timedelta64(1, "D")
    return {
        "doses": np.array([0.5, 2.5, 1e-3, *odd]),
        "thousands": random.normal(size=20_000),
        "many": random.normal(size=60_000),
        "floats": np.append(random.normal(size=1_000_000), odd * 50),
        "ids": random.integers(-(2**63), 2**63 - 1, 1_000_000),
        "unsigned": np.array([0, 2**63 + 1, 2**63 + 2], np.uint64),
        "int32": random.integers(-(2**31), 2**31 - 1, 1_000_000).astype(np.int32),
        "nullable": pd.array([2**60, 2**60 + 1], "Int64"),
        "arrow": pd.array([2**60, 2**60 + 1], "int64[pyarrow]"),
        "flags": pd.array([True, False], "boolean"),
        "days": np.append(days, np.datetime64("NaT")),
        "dates": np.array([*days.astype("datetime64[D]").tolist(), None]),
        "small": np.arange(-300, 300),
        "text": pd.array(["a", "b", None], "str"),
    }


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    drawn = {k: v.take(random.integers(len(v), size=ROWS)) for k, v in pools(random).items()}
    # Whole rows recur, and a few values are too rare for any sample.
    frame = pd.DataFrame(drawn).take(random.integers(ROWS, size=ROWS // 5))
    frame = pd.concat([frame, pd.DataFrame(drawn)], ignore_index=True)
    frame.loc[[7, 11], "doses"] = 99.5
    return frame


def assert_as_pandas(frame, names):
    wanted = frame.groupby(names, sort=False, dropna=False).ngroup().to_numpy()
    groups = group(frame, names)
    np.testing.assert_array_equal(groups.codes, wanted)
    np.testing.assert_array_equal(groups.first, np.unique(wanted, return_index=True)[1])
    np.testing.assert_array_equal(groups.sum(None), np.bincount(wanted))


@pytest.mark.parametrize(
    "names",
    [
        *pools(np.random.default_rng(0)),
        "ids days",
        "text doses small",
        "thousands days small",
        "floats text int32 ids",
    ],
)
def test_every_way_of_grouping_agrees_with_pandas(frame, names):
    assert_as_pandas(frame, names.split())


def test_rows_that_only_share_a_hash_stay_apart(frame, monkeypatch):
    hashes = hashing._hashes
    monkeypatch.setattr(hashing, "_hashes", lambda columns, seed: hashes(columns, seed) >> 63 << 63)
    assert all(key_of(frame[name]).size == 2**64 for name in ("floats", "ids", "int32"))
    assert_as_pandas(frame, ["floats", "days"])


@pytest.mark.parametrize("rows", [0, 1, 50])
def test_a_short_table_of_many_keys(rows):
    columns = np.random.default_rng(0).normal(size=(20, 40))
    frame = pd.DataFrame(columns[np.arange(rows) % 20]).astype("category")
    assert group(frame, list(frame)).codes.tolist() == [row % 20 for row in range(rows)]


def test_moments_of_values_that_differ_in_their_last_digits():
    values, weight = 1 + np.array([0, 1, 1, 4]) * 2.0**-52, np.array([1, 2, 3, 1])
    total, mean, squares = group(pd.DataFrame(index=range(4)), []).moments(values, weight)
    exact = np.array([Fraction(each) for each in values])
    centre = exact @ weight / 7
    assert (total, mean) == (7, float(centre))
    assert squares == pytest.approx(float((exact - centre) ** 2 @ weight), rel=1e-14, abs=0)


def test_sums_and_moments_agree_with_pandas_however_the_rows_were_grouped(frame):
    values = pd.Series(np.random.default_rng(1).normal(size=len(frame)))
    for names in (["small", "doses"], ["ids", "days"], []):
        groups = group(frame, names)
        by_pandas = values.groupby(groups.codes)
        count, mean, squares = groups.moments(values.to_numpy(), None)
        np.testing.assert_allclose(groups.sum(values.to_numpy()), by_pandas.sum(), atol=1e-10)
        np.testing.assert_allclose(mean, by_pandas.mean(), atol=1e-14)
        np.testing.assert_allclose(squares / count, by_pandas.var(ddof=0), atol=1e-12)
