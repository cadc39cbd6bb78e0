"""The user's own schema, as `columns=`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pandera.pandas as pa
import pandera.polars as pp
import polars as pl
import pyarrow
import pytest

import weightkinds as wk
from weightkinds.validation.schema_files import load_schema, spans_rows

COUNTS = wk.Count("y")
FRAME = pd.DataFrame({"y": [1, 2, 3, 4, 5], "id": [1, 2, 2, 3, 4], "price": [-1, 6, 7, np.nan, 5]})
FORMS = {
    "pandas": lambda frame: frame,
    "labelled": lambda frame: frame.set_axis(list("edcba")),
    "repeated labels": lambda frame: frame.set_axis([7] * len(frame)),
    "two levels": lambda frame: frame.set_index([frame.id.rename("a"), frame.id.rename("b")]),
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pyarrow.table,
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
both = pytest.mark.parametrize("api", [pa, pp], ids=["pandas", "polars"])


class PandasModel(pa.DataFrameModel):
    id: int = pa.Field(unique=True)
    price: float = pa.Field(gt=0)

    @pa.dataframe_check
    def not_equal(cls, frame):
        return frame["price"] != frame["y"]


class PolarsModel(pp.DataFrameModel):
    id: int = pp.Field(unique=True)
    price: float = pp.Field(gt=0)

    @pp.dataframe_check
    def not_equal(cls, data):
        return data.lazyframe.select(pl.col("price") != pl.col("y"))


def found(frame, columns, **options):
    report = wk.check(frame, COUNTS, columns=columns, **options)
    return {each.rule: each.rows for each in report.violations}


@every_form
@pytest.mark.parametrize("model", [PandasModel, PolarsModel, PandasModel.to_schema()])
def test_all_of_a_model_runs_on_any_frame(model, form):
    assert found(form(FRAME), model) == {
        "greater_than(0)": (0,),
        "field_uniqueness": (1, 2),
        "not_nullable": (3,),
        "not_equal": (4,),
    }


@every_form
@both
def test_coerced_covariates_are_kept_and_the_others_untouched(api, form):
    frame = FRAME.assign(g=pd.Categorical(list("abaab"), ["b", "a"]))
    columns = {"id": api.Column(float, coerce=True), "price": api.Column(float, default=0.0)}
    result = wk.validate(form(frame), COUNTS, columns=columns).frame
    assert (result["id"].dtype, result["price"].tolist()) == (float, [-1, 6, 7, 0, 5])
    assert result["g"].dtype == wk.validate(form(frame), COUNTS).frame["g"].dtype


@both
def test_the_schemas_own_settings(api):
    columns = {"id": api.Column(int)}
    assert list(found(FRAME, api.DataFrameSchema(columns, strict=True))) == ["column_in_schema"]
    assert list(found(FRAME, api.DataFrameSchema(columns, unique=["id"])).values()) == [(1, 2)]
    narrow = api.DataFrameSchema(columns, strict="filter")
    assert list(wk.validate(FRAME, COUNTS, columns=narrow).frame) == ["id", "y"]


@both
def test_a_schema_that_drops_rows_reports_them_and_is_not_changed(api):
    schema = api.DataFrameSchema({"id": api.Column(int, api.Check.lt(3))}, drop_invalid_rows=True)
    assert found(FRAME, schema) == {"less_than(3)": (3, 4)}
    assert schema.drop_invalid_rows
    assert schema.columns["id"].checks[0].n_failure_cases is None


@both
def test_a_verdict_on_the_whole_table_condemns_every_row(api):
    for check in (api.Check(lambda data: False), api.Check(lambda data: 1 / 0)):
        assert wk.check(FRAME, COUNTS, columns=api.DataFrameSchema(checks=check)).broken.all()


@both
def test_bad_data_of_mixed_types_are_reported(api):
    frame = FRAME.assign(y=[1, "two", 3, 4, 5])
    assert found(frame, {"id": api.Column(int)}) == {"numeric": (1,)}


def test_checks_see_the_index():
    frame = FRAME.set_axis([5, 5, 6, -1, 8])
    index = pa.Index(int, pa.Check.gt(0))
    schema = pa.DataFrameSchema(
        index=index, checks=pa.Check(lambda f: f.index.is_unique, name="once")
    )
    assert found(frame, schema) == {"greater_than(0)": (3,), "once": ()}


def test_a_parser_may_not_move_rows():
    for schema in (
        pa.DataFrameSchema(parsers=pa.Parser(lambda frame: frame[::-1])),
        pa.DataFrameSchema(parsers=pa.Parser(lambda frame: frame[::-1].reset_index(drop=True))),
        pa.DataFrameSchema(parsers=pa.Parser(lambda f: f.sort_values("price", ignore_index=True))),
        pp.DataFrameSchema(parsers=pa.Parser(lambda frame: frame.reverse())),
    ):
        with pytest.raises(wk.InvalidLayout, match="parser"):
            wk.validate(FRAME, COUNTS, columns=schema)


@every_form
@pytest.mark.parametrize("model", [PandasModel, PolarsModel])
def test_rows_set_aside_are_not_judged_and_the_rest_keep_their_positions(model, form):
    frame = FRAME.assign(y=[np.nan, np.nan, 3, 4, 5])
    assert found(form(frame), model, missing="drop") == {"not_nullable": (3,), "not_equal": (4,)}


@both
def test_a_schema_in_a_file(api, tmp_path):
    schema = api.DataFrameSchema({"id": api.Column(int, api.Check.in_range(1, 3))})
    schema.to_yaml(tmp_path / "s.yaml")
    schema.to_json(tmp_path / "s.json")
    for name in ("s.yaml", "s.json"):
        loaded = load_schema(tmp_path / name)
        assert list(found(FRAME, loaded).values()) == [(4,)]
        assert not spans_rows(loaded)
    assert spans_rows(api.DataFrameSchema({"id": api.Column(int, unique=True)}))
    assert spans_rows(api.DataFrameSchema({"id": api.Column(int, api.Check.unique_values_eq([1]))}))


@pytest.mark.parametrize(
    "text",
    [
        "columns: {id: {greater_then: 0}}",
        "colums: {id: {greater_than: 0}}",
        "columns: {id: {checks: {register_backend: 0}}}",
        "columns: {id: {checks: {less_than: 9}, greater_than: 0}}",
        "columns: {id: {dtype: nonsense}}",
        "columns: !!python/object/apply:print [1]",
        "columns: [1]",
        "columns: {",
        "",
    ],
)
def test_a_file_that_would_not_be_obeyed_is_refused(text, tmp_path):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises((wk.InvalidLayout, wk.UnreadableFile)):
        load_schema(tmp_path / "s.yaml")


def test_the_narwhals_backend_never_passes_a_bad_row():
    code = (
        "import pandera.polars as pp, polars as pl, weightkinds as wk\n"
        "frame, columns = pl.DataFrame({'y': 1, 'x': [1, None]}), {'x': pp.Column(int)}\n"
        "assert wk.check(frame, wk.Count('y'), columns=columns).broken[1]"
    )
    environment = os.environ | {"PANDERA_USE_NARWHALS_BACKEND": "True"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


@pytest.mark.parametrize(
    ("kind", "stored"),
    [(float, "Int64"), (int, float), (bool, "boolean"), (str, float), (int, "str")],
)
def test_a_wrong_type_is_the_columns_fault_and_not_that_of_its_gaps(kind, stored):
    frame = pd.DataFrame({"y": 1, "x": pd.Series([1, None, 0], dtype=stored)})
    report = wk.check(frame, COUNTS, columns={"x": pa.Column(kind, nullable=True)})
    assert [each.rows for each in report.violations] == [()]
    assert report.broken.all()
    assert "coerce=True" in str(report)


@both
def test_a_cell_that_cannot_be_coerced_condemns_only_its_row(api):
    frame = pd.DataFrame(
        {"y": [None, 1, 1, 1, 1], "a": ["?", "?", "-2", "3", "4"], "b": ["1", "1", "1", "1", "x"]}
    )
    columns = {name: api.Column(int, api.Check.ge(0), coerce=True) for name in "ab"}
    report = wk.check(frame, COUNTS, columns=columns, missing="drop")
    assert report.broken.tolist() == [True, True, True, False, True]
    assert sorted(each.rows for each in report.violations) == [(1,), (2,), (4,)]
    assert wk.validate(report.set_aside(frame), COUNTS, columns=columns).frame["a"].tolist() == [3]


@both
def test_a_surveys_rows_that_were_set_aside_are_not_judged_again(api):
    frame = pd.DataFrame({"age": ["30", "-9", "50"], "y": [0.0, 1, 1], "w": [2.0, 3, 4]})
    layout = wk.Bernoulli("y", sampling="w")
    columns = {"age": api.Column(int, api.Check.ge(0), coerce=True), "y": api.Column(float)}
    report = wk.check(frame, layout, columns=columns)
    assert report.broken.tolist() == [False, True, False]
    kept = wk.validate(report.set_aside(frame), layout, columns=columns).frame
    assert (kept["age"].tolist(), kept["w"].tolist()) == ([30, -9, 50], [2, 0, 4])


@pytest.mark.parametrize(
    "parser",
    [
        lambda frame: frame.merge(pd.DataFrame({"id": [4, 3, 2, 1], "k": [8, 6, 4, 2]}), "left"),
        lambda frame: frame.assign(k=2 * frame.id, y=0),
    ],
)
def test_a_parser_may_add_columns_to_rows_that_stay_in_place(parser):
    schema = pa.DataFrameSchema({"y": pa.Column(float, coerce=True)}, parsers=pa.Parser(parser))
    frame = wk.validate(FRAME, COUNTS, columns=schema).frame
    pd.testing.assert_frame_equal(frame, FRAME.assign(k=2 * FRAME.id))


def test_among_objects_a_wrong_type_is_the_cells_fault():
    frame = pd.DataFrame({"y": 1, "x": ["a", 1, "b"]})
    assert list(found(frame, {"x": pa.Column(str)}).values()) == [(1,)]


@both
@pytest.mark.parametrize("nullable", [True, False])
@pytest.mark.parametrize("whole", [True, False], ids=["by the schema", "by the column"])
def test_a_gap_is_not_blamed_for_a_cell_that_cannot_be_coerced(api, nullable, whole):
    frame = pd.DataFrame({"y": 1, "x": ["1", "one", None]})
    column = api.Column(float, coerce=not whole, nullable=nullable)
    report = wk.check(frame, COUNTS, columns=api.DataFrameSchema({"x": column}, coerce=whole))
    assert report.valid.tolist() == [True, False, nullable]


@pytest.mark.parametrize("kind", ["datetime64[ns]", "date"])
def test_a_stored_schema_guesses_no_order_of_day_and_month(kind, tmp_path):
    pa.DataFrameSchema({"day": pa.Column(kind, coerce=True)}).to_yaml(tmp_path / "s.yaml")
    schema = load_schema(tmp_path / "s.yaml")
    frame = pd.DataFrame({"y": 1, "day": ["01/02/2024", "2024-02-01", "2024-02-01 10:30"]})
    assert wk.check(frame[:1], COUNTS, columns=schema).broken.all()
    assert wk.check(frame, COUNTS, columns=schema).valid.tolist() == [False, True, True]
    days = wk.validate(frame[1:], COUNTS, columns=schema).frame.day
    assert [day.month for day in days] == [2, 2]


@pytest.mark.parametrize("columns", [{"id": pa.Column(int)}, {"y": pa.Column(str, coerce=True)}])
def test_rows_that_are_only_numbered_afresh_may_be_coerced_and_filtered(columns):
    parser = pa.Parser(lambda frame: frame.reset_index(drop=True))
    schema = pa.DataFrameSchema(columns, strict="filter", parsers=parser)
    assert wk.validate(FRAME, COUNTS, columns=schema).frame.y.tolist() == FRAME.y.tolist()


@both
@pytest.mark.parametrize("coerce", [True, False])
def test_a_column_that_the_schema_calls_text_is_read_as_typed(api, coerce, cli):
    Path("t.csv").write_text("code,y\n1.10,1\n1.1,2\n")
    column = api.Column(str, api.Check.isin(["1.10", "1.1"]), coerce=coerce)
    (schema := api.DataFrameSchema({"code": column})).to_yaml("s.yaml")
    assert wk.read("t.csv", COUNTS, columns=schema).frame.code.tolist() == ["1.10", "1.1"]
    assert cli("check t.csv --count y --columns s.yaml").exit_code == 0
    assert '"1.10"' in cli("convert t.csv - --count y --columns s.yaml --to aggregated").stdout


INDEXES = {
    "repeated": pd.Index(list("ppqqq"), name="shop"),
    "two levels": pd.MultiIndex.from_arrays([list("ppqqq"), range(5)], names=["shop", "day"]),
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_a_columns_checks_see_the_real_index(index):
    frame = FRAME.set_axis(index)
    rising = pa.Check(lambda x: x.groupby(level="shop").diff().fillna(1) > 0, name="rising")
    assert found(frame, {"price": pa.Column(float, rising, nullable=True)}) == {"rising": (4,)}
    few = pa.Check(lambda x: x.groupby(level="shop").size() < 3, name="few")
    assert list(found(frame, {"id": pa.Column(int, few)})) == ["few"]


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_parsers_give_what_they_give_in_pandera(index):
    frame = FRAME.set_axis(index)
    total = pa.Parser(lambda ids: ids.groupby(level="shop").transform("sum"))
    upper = pa.Parser(lambda f: f.assign(code=f.index.get_level_values("shop").str.upper()))
    schema = pa.DataFrameSchema({"id": pa.Column(int, parsers=total)}, parsers=upper)
    result = wk.validate(frame, COUNTS, columns=schema).frame
    assert (result["id"].tolist(), result["code"].tolist()) == ([3, 3, 9, 9, 9], list("PPQQQ"))
    assert result["shop"].tolist() == list("ppqqq")


def test_a_parser_may_not_move_rows_that_share_a_label():
    schema = pa.DataFrameSchema(parsers=pa.Parser(lambda frame: frame[::-1]))
    with pytest.raises(wk.InvalidLayout, match="parser"):
        wk.check(FRAME.set_axis([7] * 5), COUNTS, columns=schema)


def test_checks_see_the_coerced_index():
    frame = FRAME.set_axis(list("12345"))
    column = pa.Column(int, pa.Check(lambda ids: ids.index.to_series() < 5, name="early"))
    schema = pa.DataFrameSchema({"id": column}, index=pa.Index(int, coerce=True))
    assert found(frame, schema) == {"early": (4,)}
