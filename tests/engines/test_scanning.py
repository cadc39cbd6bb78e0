"""The steps of a scan, and what every engine does with options, files and surveys."""

import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pandera.pandas as pa
import polars as pl
import pytest

import weightkinds as wk

GROUPS = wk.Binomial("y", trials="n")
FRAME = pd.DataFrame({"id": range(6), "g": list("ababab"), "y": [1, 2, 9, 0, np.nan, 3], "n": 3})
GOOD = FRAME.drop([2, 4]).reset_index(drop=True)


def rules(report):
    return [(each.rule, each.count) for each in report.violations]


def test_a_filter_hides_no_bad_row(hold):
    scan = wk.scan(hold(FRAME), GROUPS).filter("g == 'b'")
    wanted = wk.check(FRAME, GROUPS)
    for verb in (wk.Scan.collect, wk.aggregate, wk.compress, wk.fit):
        with pytest.raises(wk.InvalidData) as refusal:
            verb(scan)
        assert (rules(refusal.value.report), refusal.value.report.n_rows) == (rules(wanted), 6)
    assert str(scan.set_aside().check()) == f"Valid: 3 rows of {GROUPS!r}."
    assert len(hold.to_pandas(scan.set_aside().rejects())) == 0


def test_a_table_with_no_record_is_refused(hold):
    for scan in (
        wk.scan(hold(GOOD[:0]), GROUPS),
        wk.scan(hold(GOOD.assign(y=0, n=0)), GROUPS),
        wk.scan(hold(GOOD), GROUPS).filter("id > 9"),
        wk.scan(hold(GOOD.assign(y=7)), GROUPS).set_aside(),
    ):
        assert rules(scan.check()) == [("has-records", 1)]
        with pytest.raises(wk.InvalidData, match="has-records"):
            wk.aggregate(scan, by="g")


def test_an_absent_column_is_named(hold):
    scan = wk.scan(hold(FRAME), wk.Binomial("y", trials="nn"))
    wanted = wk.check(FRAME, scan.layout)
    assert rules(scan.check()) == rules(wanted)
    assert scan.check().violations[-1].hint == wanted.violations[-1].hint
    for job in (scan.rejects, scan.set_aside().collect, scan.expand):
        with pytest.raises(wk.InvalidData, match="column-present"):
            job()
    with pytest.raises(wk.InvalidLayout, match='"gg"'):
        wk.aggregate(wk.scan(hold(GOOD), GROUPS), by="gg")


def test_dropped_rows_are_counted(hold):
    scan = wk.scan(hold(pd.concat([FRAME.drop(2)] * 2)), GROUPS, missing="drop")
    assert scan.collect().n_dropped == 2
    for verb in (wk.aggregate, wk.compress, wk.fit, lambda table: wk.expand(table).collect()):
        scan = wk.scan(hold(pd.concat([FRAME.drop(2)] * 2)), GROUPS, missing="drop")
        verb(scan)
        assert scan.n_dropped == 2


@pytest.mark.filterwarnings("ignore:SQL cannot express")
def test_a_model_checks_the_other_columns_too(hold):
    @wk.with_layout(GROUPS)
    class Offers(pa.DataFrameModel):
        id: int = pa.Field(lt=5)

    scan = wk.scan(hold(FRAME), Offers)
    assert rules(scan.check()) == rules(wk.check(FRAME, Offers))
    assert sorted(hold.to_pandas(scan.rejects()).id) == [2, 4, 5]
    assert wk.aggregate(scan.set_aside(), by=[]).frame.y.tolist() == [3]


def test_a_unique_key_is_checked_across_blocks(hold_in_query, monkeypatch):
    monkeypatch.setattr("weightkinds.engines.queries.backends.ROWS_IN_A_BATCH", 2)
    monkeypatch.setattr("weightkinds.engines.queries.ibis_backends._ROWS_FROM_A_CURSOR", 2)
    frame, columns = GOOD.assign(id=[7, 1, 2, 7]), {"id": pa.Column(int, unique=True)}
    assert wk.scan(hold_in_query(frame), GROUPS, columns=columns).check().n_broken == 2


def test_one_response_of_several(hold):
    rows = wk.Rows({"rate": GROUPS, "visits": wk.Count("id")})
    scan, data = wk.scan(hold(GOOD), rows), wk.validate(GOOD, rows)
    for response in ("rate", wk.Bernoulli("g", event="a", nonevent="b")):
        found, wanted = (wk.aggregate(each.response(response)) for each in (scan, data))
        assert wk.equivalent(found, wanted)
    with pytest.raises(wk.InvalidLayout, match='no column "id"'):
        scan.response("rate").filter("id > 1")


def test_a_filter_keeps_the_design_of_a_survey(hold):
    frame = pd.DataFrame({"psu": np.arange(24) % 6, "x": np.arange(24) % 5, "w": 2.5})
    frame["v"] = np.sin(np.arange(24))
    layout, condition = wk.Measurement("v", sampling=wk.Survey("w", cluster="psu")), "psu > 1"
    found = wk.fit(wk.scan(hold(frame), layout).filter(condition), "x")
    wanted = wk.fit(wk.validate(frame, layout).filter(condition), "x")
    np.testing.assert_allclose(found.se, wanted.se, rtol=1e-9)


def test_multipliers_declared_as_replicate_weights_are_refused(hold):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.choice([0.5, 1.5], (30, 8))).add_prefix("r").assign(w=900.0, k=1)
    layout = wk.Count("k", sampling=wk.Survey("w", replicates=list(frame)[:8], scale=1))
    scan = wk.scan(hold(frame), layout)
    assert rules(scan.check()) == rules(wk.check(frame, layout)) == [("replicates-are-weights", 1)]
    with pytest.raises(wk.InvalidData, match="replicates-are-weights"):
        scan.collect()


def test_an_expanded_scan_takes_every_verb(hold):
    rows = wk.expand(wk.scan(hold(GOOD), GROUPS), id="offer")
    assert rows.check().n_rows == 12
    assert sorted(rows.collect().frame.offer.value_counts()) == [3, 3, 3, 3]
    assert wk.aggregate(rows.filter("g == 'b'"), by=[]).frame.to_numpy().tolist() == [[5, 9]]
    assert wk.fit(rows, "g").coef.tolist() == pytest.approx(
        wk.fit(wk.validate(GOOD, GROUPS), "g").coef.tolist()
    )


def test_files_cite_their_lines_and_are_never_replaced(tmp_path):
    FRAME.to_csv(path := tmp_path / "t.csv", sep=";", index=False)
    scan = wk.scan(path, GROUPS, delimiter=";")
    assert [each.lines for each in scan.check().violations] == [(6,), (4,)]
    assert scan.rejects().rule.to_dict() == {2: "successes-at-most-trials", 4: "not-missing"}
    with pytest.raises(wk.InvalidOption, match="would replace"):
        wk.write(wk.expand(scan.set_aside()), path)


def test_parquet_brings_its_layout(tmp_path):
    wk.write(wk.validate(GOOD, wk.Rows(frequency="n")), path := tmp_path / "t.parquet")
    assert wk.scan(path).layout == wk.Rows(frequency="n")
    assert wk.scan(path, wk.Count("y")).layout == wk.Count("y", frequency="n")


def test_bad_arguments_are_refused_at_once():
    table = pl.from_pandas(GOOD).lazy()
    for error, call in [
        (wk.Unsupported, lambda: wk.scan(GOOD, GROUPS)),
        (wk.InvalidLayout, lambda: wk.scan(table)),
        (wk.InvalidOption, lambda: wk.scan("sqlite://shop.db", GROUPS)),
        (wk.InvalidOption, lambda: wk.scan(table, GROUPS, missing="omit")),
        (wk.InvalidOption, lambda: wk.scan(table, GROUPS, delimiter=";")),
        (wk.InvalidOption, lambda: wk.scan(table, GROUPS).rejects("G")),
        (wk.InvalidLayout, lambda: wk.scan(table, GROUPS).select("g").filter("id > 1")),
        (wk.InexactConversion, lambda: wk.convert(wk.scan(table, GROUPS), wk.Count("y"))),
    ]:
        with pytest.raises(error):
            call()


def test_no_engine_is_imported_before_it_is_used():
    code = "import sys, weightkinds as wk; wk.fit, wk.write, wk.scan; print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"dask", "duckdb", "ibis", "polars"} & set(run.stdout.split())


def test_a_new_response_is_validated_after_the_filter(hold):
    frame = pd.DataFrame({"age": [9, 30, 40, 50], "voted": [None, 1, 0, None], "w": 2.0})
    rows = wk.Rows(sampling="w")
    found, wanted = (
        each.filter("age >= 18").response(wk.Bernoulli("voted"), missing="drop")
        for each in (wk.scan(hold(frame), rows), wk.validate(frame, rows))
    )
    assert found.collect().frame.sort_values("age").w.tolist() == wanted.frame.w.tolist()
    assert wk.scan(hold(frame[:3]), rows).filter("age > 9").response(wk.Bernoulli("voted")).check()


def test_a_column_of_the_wrong_type_breaks_a_rule(hold):
    table = hold(GOOD)
    for layout in (wk.Count("g"), wk.Bernoulli("y", event="yes", nonevent="no")):
        assert rules(wk.scan(table, layout).check()) == rules(wk.check(GOOD, layout)) != []


def test_rows_are_counted_even_if_the_layout_names_no_column(hold):
    scan = wk.scan(hold(GOOD), wk.Rows())
    assert (scan.check().n_rows, len(hold.to_pandas(scan.rejects()))) == (4, 0)
    assert wk.aggregate(scan, by=[]).frame.to_numpy().tolist() == [[4]]


def test_a_partition_that_cannot_be_read_is_our_error(tmp_path):
    frame = dd.from_map(pd.read_csv, [tmp_path / "gone.csv"], meta=GOOD[:0])
    with pytest.raises(wk.ClusterFailure, match="gone"):
        wk.scan(frame, GROUPS).check()
