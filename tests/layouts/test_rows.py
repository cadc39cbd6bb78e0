import pickle

import pandas as pd
import polars as pl
import pytest
from pandera.errors import SchemaError, SchemaErrors
from tables import broken, table

import weightkinds as wk

CTR = wk.Binomial("clicks", trials="visits")
SALES = wk.Amount("sales", exposure="visits")
SHOP = wk.Rows({"sales": SALES, "ctr": CTR})
DESIGN = wk.Survey("w", strata="h", cluster="c")


@pytest.mark.parametrize(
    "layout",
    [
        wk.Rows(),
        wk.Rows(frequency="n"),
        wk.Rows(sampling=DESIGN),
        wk.Rows({'a "b".c\x7f': SALES, "é": wk.Categorical("y", levels=[1, 2])}, sampling=DESIGN),
        SHOP,
    ],
    ids=repr,
)
def test_a_layout_is_stored_whole(layout):
    for copy in (wk.Layout.from_toml(layout.to_toml()), pickle.loads(pickle.dumps(layout))):
        assert (copy, hash(copy), copy.columns) == (layout, hash(layout), layout.columns)


def test_a_shared_column_obeys_every_response_and_is_blamed_once():
    columns = {"visits": [2.5, -1, 0, 3], "clicks": [0, 0, 0, 4], "sales": [1, 1, 1, 1]}
    assert sorted(broken(SHOP, **columns)) == [
        ("amount-needs-exposure", (2,)),
        ("non-negative", (1,)),
        ("successes-at-most-trials", (3,)),
        ("whole", (0,)),
    ]


@pytest.mark.parametrize(("backend", "frame"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
def test_a_schema_has_the_rules_of_every_response(backend, frame):
    good = {"visits": [3], "clicks": [1], "sales": [2.5]}
    SHOP.schema(backend).validate(frame(good))
    for bad in ({"clicks": [4]}, {"sales": [-1.0]}):
        with pytest.raises((SchemaError, SchemaErrors)):
            SHOP.schema(backend).validate(frame(good | bad))


def test_a_table_has_records_if_any_response_has():
    layout = wk.Rows({"ctr": CTR, "orders": wk.Binomial("orders", trials="clicks")}, frequency="f")
    assert not broken(layout, visits=[3], clicks=0, orders=0, f=1)
    assert broken(layout, visits=[3, 0], clicks=0, orders=0, f=[0, 1]) == [("has-records", ())]


@pytest.mark.parametrize(
    "arguments",
    [
        {"responses": CTR},
        {"responses": {"": CTR}},
        {"responses": {"a": "clicks"}},
        {"responses": {"a": SHOP}},
        {"responses": {"a": wk.Count("y", frequency="f")}},
        {"responses": {"a": wk.Count("y", sampling="w")}},
        {"responses": {"a": CTR}, "sampling": "w"},
        {"responses": {"a": CTR}, "frequency": "visits"},
        {"responses": {"a": CTR, "b": wk.Count("clicks")}},
        {"responses": {"a": CTR, "b": wk.Measurement("visits")}},
        {"frequency": "f", "sampling": "w"},
    ],
    ids=str,
)
def test_a_contradiction_is_refused(arguments):
    with pytest.raises(wk.InvalidLayout):
        wk.Rows(**arguments)


def test_only_responses_with_the_same_sizes_have_units():
    columns = {"visits": [3, 4], "clicks": [1, 2], "sales": 1.0, "f": 2}
    data = table(wk.Rows(SHOP.responses, frequency="f"), **columns)
    assert data.layout.decode(data.frame).units.tolist() == [6, 8]
    mixed = table(wk.Rows({"ctr": CTR, "sales": wk.Amount("sales")}), **columns)
    with pytest.raises(wk.Unsupported, match="response"):
        _ = mixed.layout.decode(mixed.frame).units
