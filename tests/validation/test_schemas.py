"""A layout's schemas, used as any Pandera schema is."""

import json
import pickle
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pandera.pandas as pa
import polars as pl
import pytest
from validation.examples import EVERY_LAYOUT, example

import weightkinds as wk
from weightkinds.rules.rule import Rule

GROUPS = wk.Binomial("k", trials="n")
BAD = pd.DataFrame({"k": [3, 2.7, 9, 1], "n": [10, 10, 3, 4], "x": 0}, index=list("abcd"))
BACKENDS = {"pandas": lambda frame: frame, "polars": pl.from_pandas}
both = pytest.mark.parametrize(("backend", "form"), BACKENDS.items(), ids=BACKENDS)


class Small(wk.Binomial):
    def row_rules(self):
        return [*super().row_rules(), Rule("small", ("n",), "n is below 5", lambda n: n >= 5)]


def failure_cases(schema, frame):
    with pytest.raises(pa.errors.SchemaErrors) as caught:
        schema.validate(frame, lazy=True)
    return caught.value.failure_cases


def spoiled(layout, seed):
    random, frame = np.random.default_rng(seed), example(layout, 40, seed)
    for name in layout.columns:
        numeric = frame[name].dtype.kind in "if"
        faults = [np.nan, -1, 0, 0.37, 7, np.inf, 2.0**60] if numeric else [None, "?"]
        frame[name] = frame[name].astype(float if numeric else "str")
        frame.loc[random.choice(40, len(faults), replace=False), name] = faults
    return frame


@pytest.mark.parametrize(("seed", "layout"), list(enumerate(EVERY_LAYOUT)), ids=repr)
def test_check_and_both_schemas_blame_the_same_rows(seed, layout):
    frame = spoiled(layout, seed)
    report = wk.check(frame, layout)
    blamed = set(np.flatnonzero(report.broken))
    assert blamed
    assert (wk.check(pl.from_pandas(frame), layout).broken == report.broken).all()
    for backend, form in BACKENDS.items():
        schema = layout.schema(backend)
        cases = failure_cases(schema, form(frame))
        assert set(cases["index"]) == blamed
        assert set(cases["check"]) == {each.rule for each in report.violations}
        assert len(schema.validate(form(example(layout)))) == 30


def test_failure_cases_cite_the_cells_that_a_rule_reads():
    cases = failure_cases(GROUPS.schema(), BAD)[["check", "column", "index", "failure_case"]]
    assert sorted(cases.to_numpy().tolist()) == [
        ["successes-at-most-trials", "k", "c", 9],
        ["successes-at-most-trials", "n", "c", 3],
        ["whole", "k", "b", 2.7],
    ]


@both
def test_each_rule_is_a_named_check_and_is_printed(backend, form):
    schema = GROUPS.schema(backend)
    assert "whole" in [check.name for check in schema.columns["k"].checks]
    assert [check.name for check in schema.checks] == ["successes-at-most-trials", "has-records"]
    for rule in GROUPS.rules():
        assert rule.subject == "name" or (
            rule.demand in str(schema) and rule.demand in repr(schema)
        )


@both
@pytest.mark.parametrize("labels", ["abcd", "aaab"])
def test_invalid_rows_and_only_those_are_dropped(backend, form, labels):
    schema = GROUPS.schema(backend)
    schema.drop_invalid_rows = True
    frame = BAD.set_axis(list(labels))
    assert list(schema.validate(form(frame), lazy=True)["k"]) == [3, 1]
    for hopeless in (frame.drop(columns="n"), frame.assign(k=0, n=0)):
        with pytest.raises(pa.errors.SchemaErrors):
            schema.validate(form(hopeless), lazy=True)


@both
def test_dropping_a_surveys_rows_warns(backend, form):
    schema = wk.Count("k", sampling="n").schema(backend)
    schema.drop_invalid_rows = True
    with pytest.warns(UserWarning, match="shrinks its design"):
        schema.validate(form(BAD), lazy=True)


@both
@pytest.mark.parametrize("decorator", [pa.check_input, pa.check_output])
def test_decorators(backend, form, decorator):
    identity = decorator(GROUPS.schema(backend))(lambda frame: frame)
    assert len(identity(form(BAD.head(1)))) == 1
    with pytest.raises(pa.errors.SchemaError, match="whole"):
        identity(form(BAD))


def test_a_lazy_frame_meets_every_rule():
    schema, frame = GROUPS.schema("polars"), pl.from_pandas(BAD).lazy()
    assert schema.validate(frame.head(1)).collect().equals(frame.head(1).collect())
    assert set(failure_cases(schema, frame)["index"]) == {1, 2}


@both
@pytest.mark.parametrize("way", ["pickle", "yaml", "json"])
@pytest.mark.parametrize(
    ("layout", "rows"), [(GROUPS, {1, 2}), (Small("k", trials="n"), {0, 1, 2})]
)
def test_a_stored_schema_blames_the_same_rows(backend, form, way, layout, rows):
    schema = layout.schema(backend)
    if way != "pickle":
        schema = getattr(schema, f"from_{way}")(getattr(schema, f"to_{way}")())
    schema = pickle.loads(pickle.dumps(schema))
    assert set(failure_cases(schema, form(BAD.reset_index(drop=True)))["index"]) == rows


def test_a_stored_schema_needs_its_class():
    with pytest.raises(wk.InvalidLayout, match="Absent"):
        pa.DataFrameSchema.from_yaml(
            Small("k", trials="n").schema().to_yaml().replace("Small", "Absent")
        )


def test_a_schema_stored_by_the_first_release_still_holds():
    check = {"layout": GROUPS.to_toml(), "rule": "whole"}
    options = {"check_name": "weightkinds_rule", "error": "whole"}
    schema = pa.DataFrameSchema.from_json(json.dumps({"checks": [check | {"options": options}]}))
    assert set(failure_cases(schema, BAD)["index"]) == {"b"}


@pytest.mark.filterwarnings("ignore:Pickling SchemaError")
def test_a_fresh_process_checks_with_it():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert len(pool.submit(GROUPS.schema().validate, BAD.head(1)).result()) == 1
        with pytest.raises(pa.errors.SchemaError, match="whole"):
            pool.submit(GROUPS.schema().validate, BAD).result()


def test_a_dask_frame_may_have_an_empty_partition():
    frame = dd.from_pandas(BAD, npartitions=4)
    assert len(GROUPS.schema().validate(frame[frame.k.isin([1, 3])]).compute()) == 2
    with pytest.raises(pa.errors.SchemaError):
        GROUPS.schema().validate(frame).compute()


def test_a_schema_inside_a_check_judges_its_own_frame():
    def other_frame_passes(column):
        with suppress(pa.errors.SchemaError):
            return GROUPS.schema().validate(BAD) is not None
        return False

    columns = {"x": pa.Column(checks=pa.Check(other_frame_passes))}
    assert not wk.check(BAD.head(1), GROUPS, columns=columns)


@both
def test_a_rule_whose_column_was_renamed_does_not_pass(backend, form):
    schema = GROUPS.schema(backend).rename_columns({"k": "y"})
    cases = failure_cases(schema, form(BAD.rename(columns={"k": "y"})))
    assert {"whole", "successes-at-most-trials"} <= set(cases["check"])


def test_a_polars_failure_case_holds_the_cells_that_its_rule_reads():
    cases = failure_cases(GROUPS.schema("polars"), pl.from_pandas(BAD).rename({"x": "^k$"}))
    assert '{"k":9.0,"n":3}' in list(cases["failure_case"])


def test_rules_judge_the_values_that_a_parser_gives():
    schema = GROUPS.schema().update_column("k", parsers=[pa.Parser(lambda k: -k)])
    assert set(failure_cases(schema, BAD.head(1))["check"]) == {"non-negative"}


@both
def test_a_check_that_is_added_to_a_role_column_runs(backend, form):
    schema = GROUPS.schema(backend)
    schema.columns["k"].checks.append(pa.Check.gt(5))
    assert set(failure_cases(schema, form(BAD.head(1)))["check"]) == {"greater_than(5)"}


def test_a_long_arrow_integer_is_reported_beside_a_float():
    frame = pl.DataFrame({"p": [1.0, 1e30], "n": [2**53 + 1, 2]})
    frame = frame.to_pandas(use_pyarrow_extension_array=True)
    cases = failure_cases(wk.Proportion("p", trials="n").schema(), frame)
    assert set(cases["failure_case"]) == {2**53 + 1, 1e30}
