"""Pandera models that hold a layout."""

import os
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pandera.pandas as pa
import pandera.polars as pp
import pandera.typing
import pandera.typing.polars
import polars as pl
import pytest
from pandera.engines import pandas_engine

import weightkinds as wk

SOLD = wk.Binomial("sold", trials="offers")
GOOD = {"price": [5.0], "sold": [2.0], "offers": [3]}
WRONG = {
    "greater_than(0)": {"price": [-5.0]},
    "successes-at-most-trials": {"sold": [4]},
    "whole": {"sold": [2.7]},
}
both = pytest.mark.parametrize(
    ("api", "table"), [(pa, pd.DataFrame), (pp, pl.DataFrame)], ids=["pandas", "polars"]
)


def offers_model(api, **config):
    @wk.with_layout(SOLD)
    class Offers(api.DataFrameModel):
        price: float = api.Field(gt=0)
        sold: int = api.Field(coerce=True)
        Config = type("Config", (), config)

    return Offers


@both
@pytest.mark.parametrize("rule", WRONG)
def test_every_route_enforces_the_model_and_the_layout(api, table, rule):
    model = offers_model(api)
    frame_type = (pandera.typing if api is pa else pandera.typing.polars).DataFrame

    @api.check_types
    def count(frame: frame_type[model]):
        return len(frame)

    assert count(table(GOOD)) == 1
    wrong = table(GOOD | WRONG[rule])
    assert [each.rule for each in wk.check(wrong, model).violations] == [rule]
    for route in (model.validate, count):
        with pytest.raises(pa.errors.SchemaError, match=rule.partition("(")[0]):
            route(wrong)


@both
def test_a_lazy_error_lists_the_faults_of_both(api, table):
    with pytest.raises(pa.errors.SchemaErrors) as caught:
        offers_model(api).validate(table(GOOD | {"price": [-1.0], "sold": [2.7]}), lazy=True)
    assert set(caught.value.failure_cases["check"]) == {"whole", "greater_than(0)"}


@both
@pytest.mark.parametrize("strict", [True, "filter"])
def test_a_strict_model_accepts_the_layouts_columns(api, table, strict):
    model = offers_model(api, strict=strict)
    assert list(model.validate(table(GOOD)).columns) == list(GOOD)
    assert wk.validate(table(GOOD), model).layout == SOLD
    assert wk.check(table(GOOD | {"extra": [1]}), model).ok == (strict == "filter")


@both
def test_a_model_drops_the_rows_that_break_the_layout(api, table):
    frame = table({"price": [5.0, 5, -1], "sold": [2.0, 2.7, 1], "offers": [3, 3, 3]})
    assert list(offers_model(api, drop_invalid_rows=True).validate(frame, lazy=True)["sold"]) == [2]


def test_a_subclass_inherits_the_layout_or_replaces_it():
    parent = offers_model(pa)

    class Regional(parent):
        region: str

    @wk.with_layout(wk.Count("sold"))
    class Counted(parent):
        pass

    frame = pd.DataFrame(GOOD | {"sold": [4], "region": ["north"]})
    assert wk.validate(Counted.validate(frame), Counted).layout == wk.Count("sold")
    for model in (parent, Regional):
        with pytest.raises(pa.errors.SchemaError, match="successes-at-most-trials"):
            model.validate(frame)


def test_a_stored_model_keeps_the_rules():
    schema = pa.DataFrameSchema.from_yaml(offers_model(pa).to_yaml())
    with pytest.raises(pa.errors.SchemaError, match="successes-at-most-trials"):
        schema.validate(pd.DataFrame(GOOD | {"sold": [4]}))


def test_misuse_is_refused():
    class Plain(pa.DataFrameModel):
        price: float

    frame = pd.DataFrame(GOOD)
    with pytest.raises(wk.InvalidLayout, match="decorate the model"):
        wk.check(frame, Plain)
    with pytest.raises(wk.InvalidOption, match="columns="):
        wk.check(frame, offers_model(pa), columns=Plain)
    with pytest.raises(wk.InvalidLayout, match="Expected a layout"):
        wk.with_layout(Plain)
    with pytest.raises(wk.InvalidLayout, match="DataFrameModel"):
        wk.with_layout(SOLD)(dict)


@both
@pytest.mark.parametrize("way", ["add_columns", "update_column", "update_columns"])
def test_a_coercing_column_does_not_replace_the_rules(api, table, way):
    settings = {"dtype": int, "coerce": True, "checks": [api.Check.gt(0)]}
    schema = SOLD.schema("pandas" if api is pa else "polars")
    schema = {
        "add_columns": lambda: schema.add_columns({"sold": api.Column(**settings)}),
        "update_column": lambda: schema.update_column("sold", **settings),
        "update_columns": lambda: schema.update_columns({"sold": settings}),
    }[way]()
    assert str(schema.validate(table(GOOD))["sold"].dtype).lower() == "int64"
    for value, rule in [(2.7, "whole"), (0, "greater_than")]:
        with pytest.raises(pa.errors.SchemaError, match=rule):
            schema.validate(table(GOOD | {"sold": [value]}))


FRESH_PROCESS = """
import os, pandas, polars, pytest, weightkinds as wk
layout = wk.Binomial("y", trials="n")
import pandera.pandas, pandera.polars
assert "PYARROW_IGNORE_TIMEZONE" not in os.environ
for library in (pandas, polars):
    schema = layout.schema(library.__name__)
    coercing = schema.update_column("y", dtype=float, coerce=True)
    for each in (schema, coercing):
        each.validate(library.DataFrame({"y": [1.0, 2.0], "n": [9, 9]}))
        for y in (2.7, 10.0):
            with pytest.raises(pandera.errors.SchemaErrors) as caught:
                each.validate(library.DataFrame({"y": [1.0, y], "n": [9, 9]}), lazy=True)
            assert len(caught.value.schema_errors) == 1, caught.value
"""


def test_the_narwhals_backend_and_the_environment_in_a_fresh_process():
    environment = os.environ | {"PANDERA_USE_NARWHALS_BACKEND": "True"}
    environment.pop("PYARROW_IGNORE_TIMEZONE", None)
    subprocess.run([sys.executable, "-c", FRESH_PROCESS], env=environment, check=True)


@both
@pytest.mark.parametrize("strict", [False, True])
def test_a_model_may_coerce_all_of_its_columns(api, table, strict):
    model = offers_model(api, coerce=True, strict=strict)
    frame = table(GOOD | {"price": [5]})
    for result in (model.validate(frame), wk.validate(frame, model).frame):
        assert str(result["price"].dtype).lower() == "float64"
    assert model.empty().shape == (0, 3)
    schema = SOLD.schema("pandas" if api is pa else "polars")
    schema.coerce = True
    assert schema.validate(frame).equals(frame)


@both
def test_a_default_does_not_hide_a_missing_response(api, table):
    @wk.with_layout(SOLD)
    class Filled(api.DataFrameModel):
        sold: float = api.Field(default=0)

    with pytest.raises(pa.errors.SchemaError, match="not-missing"):
        Filled.validate(table({"sold": [1.0, None], "offers": [5, 5]}))


@both
@pytest.mark.parametrize("drop", [False, True])
@pytest.mark.parametrize(("kind", "value"), [(int, 2.7), (float, 2**53 + 1)])
def test_coercion_may_change_a_responses_type_but_not_its_value(api, table, drop, kind, value):
    @wk.with_layout(wk.Measurement("y"))
    class Coerced(api.DataFrameModel):
        y: kind = api.Field(coerce=True)
        x: int = api.Field(gt=0)
        Config = type("Config", (), {"drop_invalid_rows": drop})

    x = [1, 0 if drop else 1]
    with pytest.raises(pa.errors.SchemaErrors, match="role-unchanged"):
        Coerced.validate(table({"y": [value, value], "x": x}), lazy=True)
    result = Coerced.validate(table({"y": [type(value)(3)] * 2, "x": x}), lazy=True)
    assert list(result["y"]) == [3] * sum(x)


def test_a_parser_may_change_only_the_covariates():
    schema = SOLD.schema()
    schema.parsers = [pa.Parser(lambda frame: frame.assign(price=1))]
    assert schema.validate(pd.DataFrame(GOOD))["price"].tolist() == [1]
    schema.parsers = [pa.Parser(lambda frame: frame.assign(sold=1))]
    with pytest.raises(pa.errors.SchemaError, match="role-unchanged"):
        schema.validate(pd.DataFrame(GOOD))


@both
def test_a_model_with_two_layouts_among_its_parents_must_choose(api, table):
    @wk.with_layout(wk.Count("visits"))
    class Visits(api.DataFrameModel):
        pass

    class Both(offers_model(api), Visits):
        pass

    frame = table(GOOD | {"visits": [-1]})
    for route in (Both.validate, lambda frame: wk.check(frame, Both)):
        with pytest.raises(wk.InvalidLayout, match="different layouts from Offers and Visits"):
            route(frame)
    wk.with_layout(wk.Rows({"sold": SOLD, "visits": wk.Count("visits")}))(Both)
    with pytest.raises(pa.errors.SchemaError, match="non-negative"):
        Both.validate(frame)


@both
@pytest.mark.parametrize("cell", [None, "bad"])
@pytest.mark.parametrize("on_field", [False, True])
def test_a_row_that_cannot_be_coerced_still_repeats_its_key(api, table, cell, on_field):
    @wk.with_layout(wk.Count("y"))
    class Keyed(api.DataFrameModel):
        key: str = api.Field(unique=on_field)
        x: int = api.Field(coerce=True)
        Config = type("Config", (), {"unique": None if on_field else ["key"]})

    frame = table({"key": list("abbcc"), "x": ["1", cell, "2", "3", "4"], "y": [1] * 5})
    report = wk.check(frame, Keyed)
    assert report.rejects(frame).index.tolist() == [1, 2, 3, 4]
    assert [each.count for each in report.violations if "unique" in each.rule] == [4]


def coercing(layout, name, dtype):
    members = {"__annotations__": {name: dtype}, "Config": type("Config", (), {"coerce": True})}
    return wk.with_layout(layout)(type("Coercing", (pa.DataFrameModel,), members))


def test_clusters_may_be_coerced_unless_that_merges_them():
    layout = wk.Bernoulli("y", sampling=wk.Survey("w", cluster="c"))
    frame = pd.DataFrame({"y": [0, 1], "w": 2.0, "c": [1, 2]})
    assert coercing(layout, "c", str).validate(frame)["c"].tolist() == ["1", "2"]
    with pytest.raises(pa.errors.SchemaError, match="role-unchanged"):
        coercing(layout, "c", int).validate(frame.assign(c=["1", "01"]))


def test_a_value_may_be_coerced_to_a_type_that_prints_the_same_decimal():
    frame = pd.DataFrame({"y": [0.1, 2.7]})
    as_float32 = coercing(wk.Measurement("y"), "y", np.float32)
    assert as_float32.validate(frame)["y"].dtype == np.float32
    as_decimal = coercing(wk.Measurement("y"), "y", pandas_engine.Decimal(10, 2))
    assert as_decimal.validate(frame)["y"].tolist() == [Decimal("0.1"), Decimal("2.7")]
    for model in (as_float32, as_decimal):
        with pytest.raises(pa.errors.SchemaError, match="role-unchanged"):
            model.validate(frame.assign(y=[0.1, 0.123456789012]))
