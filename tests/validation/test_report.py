"""Setting bad rows aside, and the reason for each."""

import pickle

import numpy as np
import pandas as pd
import pandera.pandas as pa
import polars as pl
import pyarrow
import pytest

import weightkinds as wk
from weightkinds.rules.evaluation import sampled_violation
from weightkinds.validation.checking import check_rows

GROUPS = wk.Binomial("k", trials="n")
FRAME = pd.DataFrame({"id": range(6), "k": [1, 9, 0.5, None, 2, -1], "n": [3, 3, 3, 3, 3, 0.5]})
REASONS = {1: "successes-at-most-trials", 2: "whole", 3: "not-missing", 5: "non-negative"}


class Shuffling:
    """A query that gives its rows in another order each time."""

    def __init__(self, frame):
        self.frame, self.random = frame, np.random.default_rng(0)

    def __arrow_c_stream__(self, requested_schema=None):
        shuffled = self.frame.sample(frac=1, random_state=self.random, ignore_index=True)
        return pyarrow.table(shuffled).__arrow_c_stream__(requested_schema)


@pytest.mark.parametrize("missing", ["raise", "drop"])
def test_rows_that_come_in_another_order_are_judged_afresh(missing):
    query = Shuffling(FRAME)
    grouped = pl.from_pandas(FRAME).lazy().group_by("id").agg(pl.all().first())
    for checked, given in [(query, query), (grouped, grouped), (FRAME, FRAME[::-1])]:
        report = wk.check(checked, GROUPS, missing=missing)
        assert sorted(report.set_aside(given)["id"]) == [0, 4]
        assert report.rejects(given).set_index("id")["rule"].to_dict() == REASONS


def test_a_users_checks_run_again_too():
    columns = {"id": pa.Column(int, pa.Check(lambda ids: ids > 0, name="known"))}
    report = wk.check(FRAME, GROUPS, columns=columns)
    assert report.set_aside(FRAME[::-1])["id"].tolist() == [4]
    assert report.rejects(FRAME)["rule"].to_dict() == REASONS | {0: "known"}
    # Pickling loses the lambda, and so row 0 would pass.
    with pytest.raises(wk.InvalidLayout, match="does not have the faults"):
        pickle.loads(pickle.dumps(report)).set_aside(FRAME)


@pytest.mark.parametrize("method", ["set_aside", "rejects"])
@pytest.mark.parametrize(
    "changed", [FRAME.assign(k=0), FRAME.fillna(99), FRAME.head(5), FRAME.drop(columns="n")]
)
def test_a_changed_table_is_refused(method, changed):
    with pytest.raises(wk.InvalidLayout, match="report"):
        getattr(wk.check(FRAME, GROUPS), method)(changed)


def test_the_column_of_reasons_replaces_no_other():
    frame = FRAME.assign(rule="mine")
    report = wk.check(frame, GROUPS)
    with pytest.raises(wk.InvalidOption, match="already has"):
        report.rejects(frame)
    assert report.rejects(frame, name="why")["why"].to_dict() == REASONS


def test_a_valid_table_has_no_rejects():
    frame = FRAME.head(1)
    assert wk.check(frame, GROUPS).rejects(frame).shape == (0, 4)


def test_blocks_give_the_reasons_of_the_whole():
    merged = wk.Report.merge([check_rows(part, GROUPS) for part in (FRAME[:2], FRAME[2:])])
    assert pd.Series(merged.reasons).dropna().to_dict() == REASONS
    assert (merged.n_broken, merged.table_faults) == (4, ())


def test_a_fault_of_the_whole_table_is_told_apart():
    report = wk.check(FRAME.drop(columns="n"), GROUPS)
    assert [each.rule for each in report.table_faults] == ["column-present"]


def test_a_report_without_positions():
    rule = next(rule for rule in GROUPS.rules() if rule.code == "whole")
    violation = sampled_violation(rule, GROUPS.read, FRAME[2:3], count=40, n_rows=1000)
    report = wk.Report.from_counts(GROUPS, 1000, [violation], n_broken=40)
    assert str(report).splitlines() == [
        '40 of 1,000 rows break the rule "whole": "k" must be a whole number.',
        "  a row: k = 0.5",
        "  and 39 more",
        'Hint: if these are shares, declare Proportion("k", trials="n").',
    ]
    assert (report.n_rows, report.n_broken, report.table_faults) == (1000, 40, ())
    for each in (report, wk.check(FRAME, GROUPS).without_positions()):
        with pytest.raises(wk.Unsupported, match="no positions"):
            each.broken.any()


def test_a_column_named_by_a_number_gets_a_useful_hint():
    report = wk.check(pd.DataFrame({0: [1], 1: [2]}), wk.Binomial("1", failures="0"))
    assert "rename(columns=str)" in str(report)
    assert "did you mean" not in str(report)


def test_blocks_together_decide_the_rules_on_replicate_weights():
    layout = wk.Rows(sampling=wk.Survey("w", replicates=["a", "b"], scale=1))
    multipliers = pd.DataFrame({"w": 900, "a": [0.5, 1.5] * 3, "b": [1.5, 0.5] * 3})
    blocks = [
        check_rows(part, layout) for part in (multipliers[:2], multipliers[2:], multipliers[:0])
    ]
    merged = wk.Report.merge(blocks)
    assert merged.ok
    assert (
        merged.with_replicate_rules().violations == wk.check(multipliers, layout).violations != ()
    )
