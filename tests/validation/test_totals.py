"""A last row that is the total of the others; and a named index, which is data."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import weightkinds as wk
from weightkinds.validation.totals import LastRow

GROUPS = wk.Binomial("k", trials="n")
FRAME = pd.DataFrame({"arm": ["a", "b", "Total"], "k": [1, 2, 3], "n": [5, 5, 10]})
FORMS = {
    "pandas": lambda frame: frame,
    "categories": lambda frame: frame.astype({"arm": "category"}),
    "named index": lambda frame: frame.set_index("arm"),
    "unnamed index": lambda frame: frame.set_index("arm").rename_axis(None),
    "two levels": lambda frame: frame.assign(site="").set_index(["arm", "site"]),
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.table,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_total_is_reported_and_can_be_set_aside_or_kept(form):
    table = form(FRAME)
    report = wk.check(table, GROUPS)
    assert [(each.rule, each.rows) for each in report.violations] == [("no-total-row", (2,))]
    with pytest.raises(wk.InvalidData, match="keep_totals=True"):
        wk.validate(table, GROUPS)
    assert report.set_aside(table)["k"].tolist() == [1, 2]
    assert len(wk.validate(table, GROUPS, keep_totals=True)) == 3


@pytest.mark.parametrize(
    "frame", [FRAME.assign(k=[1, 2, 4]), FRAME.assign(arm=["a", "b", "All others"]), FRAME[2:]]
)
def test_a_total_needs_both_its_label_and_its_sum(frame):
    assert wk.check(frame, GROUPS)


@pytest.mark.parametrize(
    "layout", [wk.Rows(frequency="n"), wk.Count("k"), wk.Amount("k", exposure="n")], ids=repr
)
def test_every_kind_of_sum_is_guarded(layout):
    assert not wk.check(FRAME, layout)


def test_the_margins_of_a_crosstab_are_guarded():
    people = pd.DataFrame({"arm": list("aabbb"), "result": ["won", "lost"] * 2 + ["won"]})
    layout = wk.Binomial("won", failures="lost")
    assert not wk.check(pd.crosstab(people["arm"], people["result"], margins=True), layout)
    assert wk.check(pd.crosstab(people["arm"], people["result"]), layout)


@pytest.mark.parametrize("form", [pd.DataFrame, lambda f: pl.from_pandas(f.reset_index())])
def test_the_margins_of_a_stacked_crosstab_are_set_aside(form):
    people = pd.DataFrame({"arm": list("aabbb"), "eye": list("xyxyy")})
    cells = pd.crosstab(people["arm"], people["eye"], margins=True).unstack()
    table = form(cells.to_frame("n"))
    report = wk.check(table, wk.Rows(frequency="n"))
    assert report.set_aside(table)["n"].tolist() == [1, 1, 1, 2]


def test_a_level_called_all_is_data():
    assert wk.check(FRAME.assign(arm="All", k=1), GROUPS)


def test_blocks_find_the_same_total():
    first, last, empty = (LastRow.of(part, GROUPS) for part in (FRAME[:1], FRAME[1:], FRAME[:0]))
    assert not last.is_total
    assert first.followed_by(last).followed_by(empty).is_total


def test_a_total_that_we_stored_still_opens(tmp_path):
    wk.write(wk.validate(FRAME, GROUPS, keep_totals=True), tmp_path / "t.parquet")
    assert len(wk.read(tmp_path / "t.parquet")) == 3


def test_a_named_index_survives_aggregate_and_expand():
    data = wk.validate(FRAME[:2].groupby("arm").sum(), GROUPS)
    assert (data.covariates, data.frame.index.tolist()) == (("arm",), ["a", "b"])
    assert wk.aggregate(data).frame["arm"].tolist() == ["a", "b"]
    assert wk.expand(data).frame["arm"].tolist() == ["a"] * 5 + ["b"] * 5


def test_the_index_may_hold_a_column_of_the_layout():
    counts = pd.DataFrame({"arm": list("aab"), "y": [1, 1, 0]}).value_counts().to_frame()
    data = wk.validate(counts, wk.Bernoulli("y", frequency="count"))
    assert data.frame.to_numpy().tolist() == [["a", 1, 2], ["b", 0, 1]]


def test_an_index_with_a_columns_name_must_have_its_values():
    frame = FRAME[:2].set_index("arm", drop=False)
    assert wk.validate(frame, GROUPS).covariates == ("arm",)
    report = wk.check(frame.assign(arm="c"), GROUPS)
    assert [each.rule for each in report.violations] == ["distinct-names"]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_blank_rows_and_notes_do_not_hide_a_total(form):
    table = form(pd.concat([FRAME, pd.DataFrame({"arm": [None, "Source: us"]})], ignore_index=True))
    report = wk.check(table, GROUPS, missing="drop")
    assert [(each.rule, each.rows) for each in report.violations] == [("no-total-row", (2,))]
    assert report.set_aside(table)["k"].tolist() == [1, 2]
    assert wk.check(table, GROUPS).set_aside(table)["k"].tolist() == [1, 2]


def test_a_new_response_is_checked_for_a_total():
    rows = wk.validate(FRAME, wk.Rows())
    with pytest.raises(wk.InvalidData, match="no-total-row"):
        rows.response(GROUPS)
    assert len(rows.response(GROUPS, keep_totals=True)) == 3
    kept = wk.validate(FRAME, wk.Rows({"won": GROUPS}), keep_totals=True)
    assert len(kept.response("won", missing="drop")) == 3


def test_a_total_that_has_moved_is_not_left_in():
    with pytest.raises(wk.InvalidLayout, match="order in which they were checked"):
        wk.check(FRAME, GROUPS).set_aside(FRAME[::-1])
