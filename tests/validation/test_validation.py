import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pandera.pandas as pa
import polars as pl
import pyarrow
import pytest

import weightkinds as wk

GROUPS = wk.Binomial("y", trials="n")
GOOD = pd.DataFrame({"y": [1, 2.0], "n": [3, 3], "x": [1.0, 2.0]}, index=[7, 7])
BAD = pd.DataFrame({"y": [9, 2, 9], "n": 3, "x": [1.0, -2.0, 3.0]}, index=[7, 7, 7])


def test_the_schema_works_alone_and_in_a_decorator():
    schema = GROUPS.schema()
    assert isinstance(schema, pa.DataFrameSchema)
    rows = pa.check_input(schema)(lambda frame: len(frame))
    assert rows(GOOD) == 2
    with pytest.raises(pa.errors.SchemaError, match="successes-at-most-trials"):
        rows(BAD)
    with pytest.raises(pa.errors.SchemaError, match="whole"):
        rows(GOOD.assign(y=2.7))


def test_the_schema_can_be_extended():
    schema = GROUPS.schema().add_columns({"x": pa.Column(float, pa.Check.gt(0))})
    with pytest.raises(pa.errors.SchemaErrors) as caught:
        schema.validate(BAD, lazy=True)
    assert set(caught.value.failure_cases["check"]) == {
        "greater_than(0)",
        "successes-at-most-trials",
    }


@pytest.mark.parametrize("form", ["yaml", "json"])
def test_a_stored_schema_keeps_every_rule(form):
    schema = getattr(pa.DataFrameSchema, f"from_{form}")(getattr(GROUPS.schema(), f"to_{form}")())
    schema.validate(GOOD)
    with pytest.raises(pa.errors.SchemaError, match="successes-at-most-trials"):
        schema.validate(BAD)


def test_the_environment_cannot_switch_the_rules_off():
    code = (
        "import pandas as pd, weightkinds as wk\n"
        "for y in (9, 2):\n"
        "    report = wk.check(pd.DataFrame({'y': [y], 'n': [3]}), wk.Binomial('y', trials='n'))\n"
        "    print([each.rule for each in report.violations])"
    )
    environment = os.environ | {
        "PANDERA_VALIDATION_ENABLED": "TRUE",
        "PANDERA_VALIDATION_DEPTH": "SCHEMA_ONLY",
        "PANDERA_USE_NARWHALS_BACKEND": "True",
    }
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output.split() == ["['successes-at-most-trials']", "[]"]


def test_own_columns_join_the_report():
    columns = {"x": pa.Column(float, pa.Check.gt(0, n_failure_cases=1))}
    report = wk.check(BAD.assign(x=[1.0, -2.0, -3.0]), GROUPS, columns=columns)
    assert [(each.rule, each.rows) for each in report.violations] == [
        ("successes-at-most-trials", (0, 2)),
        ("greater_than(0)", (1, 2)),
    ]
    assert not wk.check(GOOD, GROUPS, columns={"absent": pa.Column()}).valid.any()


def test_own_coercion_applies_to_covariates_and_hides_nothing():
    columns = {"x": pa.Column(int, coerce=True), "y": pa.Column(int, coerce=True)}
    assert wk.validate(GOOD, GROUPS, columns=columns).frame.x.dtype == np.int64
    assert not wk.check(GOOD.assign(y=2.7), GROUPS, columns=columns)


def test_counts_are_exact_and_evidence_is_capped():
    y = np.where(np.arange(600_000) % 10 == 9, 5, 1)
    report = wk.check(pd.DataFrame({"y": y, "n": 3}), GROUPS)
    assert (report.violations[0].count, report.violations[0].rows) == (
        60_000,
        tuple(range(9, 100, 10)),
    )
    assert (report.valid == (y == 1)).all()
    assert len(str(report)) < 1000


def test_violations_as_a_frame_and_as_json():
    report = wk.check(BAD, GROUPS)
    assert report.to_frame()[["rule", "count"]].to_numpy().tolist() == [
        ["successes-at-most-trials", 2]
    ]
    assert json.loads(report.to_json())["violations"][0]["rows"] == [0, 2]
    assert wk.validate(BAD[report.valid], GROUPS).frame.y.tolist() == [2]


@pytest.mark.parametrize("form", [pl.DataFrame, pl.LazyFrame, pyarrow.table, pyarrow.record_batch])
def test_other_frames(form):
    columns = {"y": [1, 9], "n": [3, 3], "id": [2**60 + 1, None], "g": ["a", None]}
    assert wk.check(form(columns), GROUPS).violations[0].rows == (1,)
    frame = wk.validate(form(columns | {"y": [1, 2]}), GROUPS).frame
    assert (frame["id"][0], frame["id"].isna()[1], frame["g"][0]) == (2**60 + 1, True, "a")


def test_nothing_done_later_can_break_a_dataset():
    numbers = np.array([[1, 3], [2, 3]])
    frame = pd.DataFrame(numbers, columns=["y", "n"], copy=False)
    data = wk.validate(frame, GROUPS)
    numbers[0, 0] = 99
    view = data.frame
    view.loc[1, "y"] = 99
    assert data.frame.y.tolist() == [1, 2]
    assert frame.pandera.schema is None


def test_errors_and_results_survive_pickling(beetles):
    error = pickle.loads(pickle.dumps(wk.InvalidData(wk.check(BAD, GROUPS))))
    assert error.report.valid.tolist() == [False, True, False]
    assert pickle.loads(pickle.dumps(wk.NotEstimable("m", ["x"], [3]))).rows == (3,)
    fit = wk.fit(beetles, "bs(dose, df=3) + scale(np.log(dose))")
    assert pickle.loads(pickle.dumps(fit)).predict(beetles.frame).equals(fit.predict(beetles.frame))


def test_users_text_stays_text_in_every_display():
    name = "<script>\x1b[31m"
    frame = pd.DataFrame({"y": [1, 2, 1], "n": 3, name: [name, "b", "b"]})
    data = wk.validate(frame, GROUPS)
    shown = [
        data,
        wk.check(frame, wk.Count(name)),
        wk.equivalent(data, wk.validate(frame.assign(y=0), GROUPS)),
        wk.fit(data, "."),
        wk.fit(data, ".").summary(),
        wk.diagnose(frame, response="y", weight="n", terms="."),
    ]
    for each in shown:
        assert "<script>\\x1b" in repr(each)
        assert "&lt;script&gt;" in each._repr_html_()
        assert not {"<script>", "\x1b"} & {
            w for w in ("<script>", "\x1b") if w in each._repr_html_()
        }


def test_our_own_objects_print_escapes_and_plain_pandas_keeps_the_labels():
    name, level = "y\x1b[2J", "b\x1b[31m"
    frame = pd.DataFrame({name: [1, 2, 1, 2], "n": 3, "g": ["a", level] * 2})
    layout = wk.Binomial(name, trials="n")
    data = wk.validate(frame, layout)
    fit = wk.fit(data, "g")
    ours = [layout, layout.schema(), layout.schema("polars"), fit, fit.effect("g")]
    ours += [fit.margins("g"), wk.describe(data), wk.evaluate(data, **{level: fit})]
    ours += [wk.describe(wk.validate(frame, wk.Count(name, exposure="n")))]
    for each in ours:
        for text in (str(each), repr(each)):
            assert "\x1b" not in text
            assert "\\x1b" in text
    for plain in (fit.coef, fit.se, fit.table(), fit.conf_int(), fit.covariance):
        assert plain.index.tolist() == ["Intercept", f"g[T.{level}]"]


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint8", "float32", "float64"])
def test_the_extremes_of_a_column_hide_no_bad_value(dtype):
    for value in [-128, -1, 0, 0.5, 1, 2, 127]:
        y = np.array([0, 1, 0]).astype(dtype)
        y[2] = np.array(value).astype(dtype)
        for frame in (pd.DataFrame({"y": y}), pl.DataFrame({"y": y})):
            assert wk.check(frame, wk.Bernoulli("y")).ok == (y[2] in (0, 1))
