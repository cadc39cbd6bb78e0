"""A saved model predicts its own rows the same from every kind of table, or refuses."""

from datetime import time
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import weightkinds as wk

DAYS = pd.to_datetime(["2024-01-31", "2024-03-01", "2024-07-01", "2024-11-02"])
TENTHS = [0.1, 0.3, 0.7, 0.9]
ON_DATES = ["C(x)", 'I(x == "2024-03-01")', 'I(x >= "2024-07-01")', 'I(x in ["1 Mar 2024"])']
ON_FLOATS = ["x", "C(x)", "bs(x, df=3)", "floor(x * 10)", "I(x <= 0.3)", "cut(x, [0.1, 0.3, 0.9])"]
# Four distinct values, and formulas for them.
COLUMNS = {
    "float32": (np.float32(TENTHS), ON_FLOATS),
    "float64": (np.array(TENTHS), ON_FLOATS),
    "decimal": (np.array([Decimal(f"{x:.2f}") for x in TENTHS]), ["x", "C(x)", "I(x == 0.3)"]),
    "long integers": (2**60 + np.arange(4), ["C(x)", f"I(x == {2**60 + 1})"]),
    "long decimals": (np.array([10**17 + Decimal(k) / 100 for k in range(4)]), ["C(x)"]),
    "categories of numbers": (pd.Categorical([4, 3, 2, 1]), ["x", "I(x == 2)"]),
    "intervals": (pd.cut([1, 2, 3, 4], range(5)), ["x"]),
    "booleans": (np.array([True, False, True, False]), ["x", "C(x)"]),
    "times": (DAYS, ON_DATES),
    "days": (DAYS.date, ON_DATES),
    "zoned times": (DAYS.tz_localize("America/New_York"), ON_DATES),
    "times of day": (np.array([time(h, 30) for h in range(8, 12)]), ["C(x)", 'I(x == "09:30")']),
    "digits": (np.array(["01", "1", "1.0", "2"], object), ["x", 'I(x == "1")']),
    "padded": (np.array(["a ", " b", "c", "d"], object), ["x"]),
}
# These may be refused by some readers.
FRAGILE = {
    "durations": (pd.to_timedelta([1, 2, 3, 4], "h"), ["C(x)", 'I(x > "2h")']),
    "padded and compared": (np.array(["a ", "b", "c", "d"], object), ['I(x == "a ")']),
    "padded twins": (np.array(["a ", "a", "c", "d"], object), ["x", 'I(x == "a")']),
    "accented twins": (np.array(["\xe9", "e\u0301", "c", "d"], object), ["x"]),
}
CASES = [(name, terms) for name, (_, every) in (COLUMNS | FRAGILE).items() for terms in every]


@pytest.mark.parametrize(("name", "terms"), CASES)
@settings(max_examples=2)
@given(order=st.permutations(range(8)))
def test_a_saved_model_predicts_its_own_rows(cli, name, terms, order):
    values = (COLUMNS | FRAGILE)[name][0]
    frame = pd.DataFrame({"x": values.take(np.array(order) % 4), "y": np.array(order) ** 2 + 1})
    data = wk.validate(frame, wk.Count("y"))
    fit = wk.fit(data, terms)
    fit.save("m.json")
    wanted = pytest.approx(fit.predict().tolist(), rel=1e-9)
    assert wk.load("m.json").predict(frame).tolist() == wanted

    paths = ["ours.parquet", "ours.csv", "pandas.csv"]
    wk.write(data, "ours.parquet")
    wk.write(data, "ours.csv")
    frame.to_csv("pandas.csv", index=False)
    if name not in ("intervals", "durations"):
        assert wk.load("m.json").predict(pl.DataFrame(data)).tolist() == wanted
        data.to_polars().write_csv("polars.csv")
        paths.append("polars.csv")
    for path in paths:
        result = cli(f"predict m.json {path} out.parquet")
        if name in FRAGILE and path.endswith(".csv") and result.exit_code:
            assert '"x"' in result.stderr
            continue
        assert result.exit_code == 0, (path, result.stderr)
        assert pd.read_parquet("out.parquet")["rate"].tolist() == wanted, path
        Path("out.parquet").unlink()


@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        (f"k in [{2**53 + 1}, 0.5]", [2**53 + 1]),
        (f"k == {2**53}.0", [2**53]),
        (f"k > {2**53}.0", [2**53 + 1]),
        (f"f < {2**53 + 1}", [2**53, 2**53 + 1]),
    ],
)
def test_a_long_integer_is_not_rounded_in_a_filter(condition, kept):
    frame = pd.DataFrame({"k": [2**53, 2**53 + 1], "f": 2.0**53, "y": 1})
    assert wk.validate(frame, wk.Count("y")).filter(condition).frame["k"].tolist() == kept


def test_an_infinite_date_can_be_filtered():
    days = pa.array([19_000, 2**31 - 1], pa.int32()).cast(pa.date32())
    data = wk.validate(pa.table({"until": days, "y": [1, 2]}), wk.Count("y"))
    assert data.filter('until > "2024-01-01"').frame["y"].tolist() == [2]


def test_a_float32_is_its_decimal_in_a_filter():
    frame = pd.DataFrame({"short": np.float32(TENTHS), "long": TENTHS, "y": 1})
    data = wk.validate(frame, wk.Count("y"))
    assert len(data.filter("short == long")) == 4
    assert len(data.filter("short in [0.1, 0.7]")) == 2
    assert len(data.filter("short != 0.1000000001")) == 4


@pytest.mark.filterwarnings("error")
def test_padded_numbers_are_a_factor_in_silence_only_if_declared_so():
    frame = pd.DataFrame({"rooms": ["02", "11", "02", "04"], "y": [1, 5, 2, 3]})
    data = wk.validate(frame, wk.Count("y"))
    with pytest.warns(UserWarning, match='numbers=\\["rooms"\\]'):
        wk.fit(data, "rooms")
    wk.fit(data, "C(rooms)")
    wk.fit(data.assign(rooms=frame["rooms"].astype("category")), "rooms")
