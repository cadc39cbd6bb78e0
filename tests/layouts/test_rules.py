from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tables import LAYOUTS, broken, table

import weightkinds as wk

GROUPS = wk.Binomial("y", trials="n")


def test_every_fault_is_reported_once_in_one_pass():
    frame = pd.DataFrame({"y": [2.7, 9, None, 1, -0.4], "n": 3, "f": [1, 1, 1, 0.5, 1]})
    before = frame.copy()
    with pytest.raises(wk.InvalidData) as caught:
        wk.validate(frame, wk.Binomial("y", trials="n", frequency="f"))
    report = caught.value.report
    assert [(each.rule, each.rows, each.evidence) for each in report.violations] == [
        ("not-missing", (2,), ("y = missing",)),
        ("non-negative", (4,), ("y = -0.4",)),
        ("whole", (0,), ("y = 2.7",)),
        ("whole", (3,), ("f = 0.5",)),
        ("successes-at-most-trials", (1,), ("y = 9.0, n = 3",)),
    ]
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("column", "rule"),
    [
        ([1, np.inf], "finite"),
        ([1, 2**53 + 1], "count-limit"),
        (pd.array([1, 2**53 + 1, None], "Int64"), "count-limit"),
        (np.array([1, 2**63], "uint64"), "count-limit"),
        (np.array([1, 2**53 + 1], object), "count-limit"),
        (np.array([1, 10**400], object), "finite"),
        (np.array([1, True], object), "numeric"),
        (np.array([1, "2"], object), "numeric"),
        ([Decimal(1), Decimal("3.00000000000000000001")], "whole"),
        (pd.arrays.ArrowExtensionArray(pa.array([1.0, np.nan])), "not-missing"),
        (np.array([1, 0.5], "float16"), "whole"),
    ],
)
def test_a_bad_count_is_found_whatever_its_type(column, rule):
    assert (rule, (1,)) in broken(wk.Count("y"), y=column)


@pytest.mark.parametrize(
    "dtype",
    [
        "int8",
        "int32",
        "uint64",
        "float32",
        "Int16",
        "Float64",
        "int32[pyarrow]",
        object,
        "category",
    ],
)
def test_whole_numbers_of_any_type_become_int64(dtype):
    frame = pd.DataFrame({"y": [100, 0], "r": [100, 3]}).astype(dtype)
    data = wk.validate(frame, wk.Binomial("y", failures="r"))
    assert data.frame.dtypes.tolist() == [np.int64, np.int64]
    assert wk.aggregate(data).frame.to_numpy().tolist() == [[100, 203]]


@pytest.mark.parametrize(
    ("layout", "columns", "rule"),
    [
        (wk.Count("y"), {"y": [True, False]}, "numeric"),
        (wk.Count("y"), {"y": []}, "has-records"),
        (GROUPS, {"y": [0], "n": [0]}, "has-records"),
        (wk.Binomial("y", failures="n"), {"y": [0], "n": [0]}, "has-records"),
        (wk.Binomial("y", failures="n"), {"y": [2**53], "n": [1]}, "count-limit"),
        (wk.Count("y", frequency="f"), {"y": [1], "f": [0]}, "has-records"),
        (GROUPS, {"y": [1]}, "column-present"),
        (
            GROUPS,
            {"y": np.array([4], "uint8"), "n": np.array([3], "uint8")},
            "successes-at-most-trials",
        ),
        (wk.Bernoulli("y"), {"y": [0.4]}, "outcome-binary"),
        (wk.Bernoulli("y"), {"y": [0, 0.5, 1]}, "outcome-binary"),
        (wk.Bernoulli("y"), {"y": ["Yes", "No"]}, "outcome-labels"),
        (wk.Bernoulli("y", event="a", nonevent="b"), {"y": ["a", "c"]}, "outcome-labels"),
        (wk.Bernoulli("y", event="a", nonevent="b"), {"y": ["a", None]}, "not-missing"),
        (wk.Count("y", exposure="t"), {"y": [1, 1], "t": [0, 1]}, "events-need-exposure"),
        (wk.Measurement("y", precision="w"), {"y": [1], "w": [0]}, "positive"),
        (wk.Measurement("y", variance="w"), {"y": [1], "w": [-1]}, "positive"),
        (wk.Measurement("y", sampling="w"), {"y": [1], "w": [np.inf]}, "finite"),
        (wk.Summary("y", n="n", sd="s"), {"y": [1], "n": [0], "s": [1]}, "positive"),
        (wk.Summary("y", n="n", sd="s"), {"y": [1], "n": [2], "s": [np.nan]}, "not-missing"),
        (wk.Proportion("p", trials="n"), {"p": [0.6], "n": [4]}, "proportion-count"),
        (wk.Proportion("p", trials="n"), {"p": [0.5], "n": [1_000_000_001]}, "proportion-count"),
        (wk.Proportion("p", trials="n"), {"p": [0.6 + 1e-12], "n": [5]}, "proportion-count"),
        (wk.Proportion("p", trials="n", decimals=2), {"p": [0.625], "n": [8]}, "proportion-count"),
        (wk.Proportion("p", trials="n"), {"p": [np.nan], "n": [5]}, "not-missing"),
        (wk.Proportion("p", trials="n"), {"p": [60], "n": [5]}, "proportion-range"),
    ],
)
def test_one_fault_breaks_one_rule(layout, columns, rule):
    assert [code for code, _ in broken(layout, **columns)] == [rule]


def test_rows_that_carry_nothing_are_valid():
    assert not broken(GROUPS, y=[0, 1], n=[0, 2])
    assert not broken(wk.Proportion("p", trials="n"), p=[np.nan, 0.5], n=[0, 2])
    assert not broken(wk.Count("y", exposure="t"), y=[0, 1], t=[0, 2])
    assert not broken(wk.Summary("y", n="n", sd="s"), y=[1], n=[1], s=[None])


def test_repeated_column_names():
    frame = pd.DataFrame([[1, 2, 3, 4, 5]], columns=["y", "n", "n", "x", "x"])
    rules = [each.rule for each in wk.check(frame, GROUPS).violations]
    assert rules == ["column-present", "distinct-names"]


@pytest.mark.parametrize("percent", [False, True])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_every_share_of_up_to_1000_trials_gives_its_count_back(dtype, percent):
    m, y = np.tril_indices(1001)
    m, y = m[1:], y[1:]
    shares = (y / m * (100 if percent else 1)).astype(dtype)
    data = table(wk.Proportion("p", trials="m", percent=percent), p=shares, m=m)
    assert (wk.convert(data, wk.Binomial("y", trials="m")).frame.y == y).all()


def test_shares_saved_with_15_digits_or_found_by_subtraction():
    m, y = (each[1:] for each in np.tril_indices(200))
    for shares in ([float(f"{each:.15g}") for each in y / m], 1 - (m - y) / m):
        data = table(wk.Proportion("p", trials="m"), p=shares, m=m)
        assert (wk.convert(data, wk.Binomial("y", trials="m")).frame.y == y).all()


def test_a_tie_rounds_either_way():
    data = table(wk.Proportion("p", trials="m", decimals=2), p=[0.12, 0.13], m=8)
    assert wk.aggregate(data).frame.successes.item() == 2


def test_a_rounded_share_gives_the_range_of_counts():
    layout = wk.Proportion("p", trials="m", percent=True, decimals=0)
    assert "508 to 515" in str(wk.check(pd.DataFrame({"p": [62], "m": [825]}), layout))


@pytest.mark.parametrize(
    "layout", [*LAYOUTS, wk.Bernoulli('a"\\\n\x7f é😀', event=1.5, nonevent=False)], ids=repr
)
def test_layouts_are_values_that_round_trip_through_toml(layout):
    again = wk.Layout.from_toml(layout.to_toml())
    assert (again, hash(again)) == (layout, hash(layout))
    assert "likelihood" in layout.explain()
    assert "Doubling" in layout.explain()


@pytest.mark.parametrize("value", ["[" * 5000, "9" * 5000], ids=["deep", "long"])
def test_toml_that_python_cannot_read_is_an_invalid_layout(value):
    with pytest.raises(wk.InvalidLayout, match="TOML"):
        wk.Layout.from_toml(f"kind = {value}")
