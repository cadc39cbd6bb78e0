import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.stats import multinomial
from tables import GRADES, broken, table

import weightkinds as wk

LONG = wk.Categorical("y", levels=GRADES)
WIDE = wk.Multinomial(GRADES)
COUNTS = {"low": [1, 0, 5], "mid": [2, 0, 0], "high": [4, 0, 1]}


@pytest.mark.parametrize(
    "dtype",
    [
        "str",
        object,
        "category",
        pd.ArrowDtype(pa.string()),
        pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string())),
    ],
    ids=str,
)
def test_levels_come_from_the_layout_whatever_the_columns_type(dtype):
    column = pd.Series(["high", "low", "mid", "low"], dtype=dtype)
    data = table(LONG, y=column)
    assert LONG.decode(data.frame).codes.tolist() == [2, 0, 1, 0]
    assert data.frame.y.dtype == column.dtype
    assert broken(wk.Categorical("y", levels=[1, 2]), y=column)[0][0] == "outcome-labels"


@pytest.mark.parametrize("count", [255, 256, 257])
def test_codes_do_not_wrap_around(count):
    layout = wk.Categorical("y", levels=range(count))
    assert layout.decode(table(layout, y=[count - 1, 0]).frame).codes.tolist() == [count - 1, 0]


@pytest.mark.parametrize(
    ("layout", "columns", "fault"),
    [
        (LONG, {"y": ["low", "Mid"]}, ("outcome-labels", (1,))),
        (LONG, {"y": ["low", ["mid"]]}, ("outcome-labels", (1,))),
        (LONG, {"y": ["low", None]}, ("not-missing", (1,))),
        (wk.Categorical("y", levels=[1, 2]), {"y": [1.0, 1.5]}, ("outcome-labels", (1,))),
        (WIDE, COUNTS | {"mid": [0, 0.5, 0]}, ("whole", (1,))),
        (WIDE, dict.fromkeys(GRADES, (0,)), ("has-records", ())),
        (WIDE, {"low": [2**53, 2**53 - 1], "mid": 0, "high": 1}, ("count-limit", (0,))),
        (
            wk.Multinomial(GRADES, trials="n"),
            COUNTS | {"n": [7, 1, 6]},
            ("counts-sum-to-trials", (1,)),
        ),
        (
            wk.Multinomial(GRADES, trials="n"),
            {"low": [2**53], "mid": 1, "high": 0, "n": 2**53},
            ("counts-sum-to-trials", (0,)),
        ),
    ],
)
def test_one_fault_breaks_one_rule(layout, columns, fault):
    assert broken(layout, **columns) == [fault]


def test_the_log_constant_is_that_of_the_multinomial_distribution():
    layout = wk.Multinomial(GRADES, frequency="f")
    records = layout.decode(table(layout, **COUNTS, f=[3, 1, 2]).frame)
    chances = [0.2, 0.3, 0.5]
    whole = 3 * multinomial.logpmf([1, 2, 4], 7, chances) + 2 * multinomial.logpmf(
        [5, 0, 1], 6, chances
    )
    kernel = records.over_records(records.amount @ np.log(chances))
    assert records.log_constant() + kernel == pytest.approx(whole, rel=1e-13)
    assert records.informative().tolist() == [True, False, True]
    assert records.units.tolist() == [21, 0, 12]


def test_outcomes_with_the_same_names_are_matched_by_name():
    wide = table(WIDE, **COUNTS)
    turned = wk.convert(wide, wk.Multinomial(["high", "low", "mid"]))
    assert turned.frame.to_dict("list") == COUNTS
    long = wk.convert(wide, wk.Categorical("y", levels=["mid", "high", "low"]))
    assert long.frame.y.value_counts().to_dict() == {"low": 6, "high": 5, "mid": 2}
    assert wk.convert(long, LONG).frame.equals(long.frame)


@pytest.mark.parametrize(
    ("source", "values", "target", "expected"),
    [
        (wk.Bernoulli("y"), [0, 1, 1], wk.Categorical("y", levels=["n", "s"]), ["n", "s", "s"]),
        (wk.Categorical("y", levels=[1, 2]), [1, 2, 2], wk.Bernoulli("y"), [0, 1, 1]),
        (wk.Categorical("y", levels=[1, 0]), [0, 1, 1], wk.Bernoulli("y"), [0, 1, 1]),
        (
            wk.Bernoulli("y", event=0, nonevent=1),
            [0, 1],
            wk.Categorical("y", levels=[0, 1]),
            [0, 1],
        ),
        (
            wk.Categorical("y", levels=["yes", "no"]),
            ["yes", "no"],
            wk.Bernoulli("y", event="yes", nonevent="no"),
            ["yes", "no"],
        ),
    ],
    ids=repr,
)
def test_of_two_outcomes_the_second_is_the_success_and_no_label_flips(
    source, values, target, expected
):
    assert wk.convert(table(source, y=values), target).frame.y.tolist() == expected


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (WIDE, wk.Multinomial(["mid", "high", "top"])),
        (WIDE, wk.Multinomial([*GRADES, "top"])),
        (WIDE, wk.Multinomial(GRADES, ordered=True)),
        (wk.Multinomial(GRADES, ordered=True), wk.Multinomial(GRADES[::-1], ordered=True)),
        (WIDE, wk.Binomial("s", trials="n")),
        (wk.Multinomial(["low", "mid"]), wk.Binomial("low", trials="n")),
    ],
    ids=repr,
)
def test_no_conversion_changes_what_an_outcome_is(source, target):
    with pytest.raises(wk.InexactConversion):
        wk.convert(table(source, **COUNTS), target)


def test_a_level_never_takes_a_covariates_name():
    data = table(wk.Categorical("y", levels=["x", "x_2", ""]), y=["x", "", ""], x=7)
    assert wk.aggregate(data).frame.to_dict("records") == [{"x": 7, "x_3": 1, "x_2": 0, "blank": 2}]


def test_a_multinomial_has_a_title_and_no_count_among_its_terms():
    layout = wk.Multinomial(GRADES, trials="n")
    assert (layout.response, layout.reserved_columns) == ("low + mid + high", set(GRADES))
    assert (layout.size_columns, WIDE.size_columns) == (("n",), tuple(GRADES))
