"""What differs between query engines is exact, or refused."""

import datetime
import json
import os
import sqlite3
from dataclasses import dataclass
from decimal import Decimal
from urllib.parse import urlsplit

import duckdb
import ibis
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import weightkinds as wk
from weightkinds.engines.queries.backends import Backend

GROUPS = wk.Binomial("y", trials="n")
RANDOM = np.random.default_rng(0)
OFFERS = pd.DataFrame({"g": RANDOM.choice(["a", "b"], 300), "x": RANDOM.integers(4, size=300)})
OFFERS = OFFERS.assign(n=3, y=RANDOM.integers(4, size=300), z=RANDOM.normal(size=300))


def counts(report):
    return {each.rule: each.count for each in report.violations}


@pytest.fixture
def fetched(monkeypatch):
    """The number of rows that each query brings to this machine."""
    sizes, fetch, batches = [], Backend.fetch, Backend.batches

    def counting_batches(backend, query):
        frames = list(batches(backend, query))
        sizes.append(sum(map(len, frames)))
        return iter(frames)

    def counting_fetch(backend, query):
        before = len(sizes)
        frame = fetch(backend, query)
        sizes[before:] = [len(frame)]
        return frame

    monkeypatch.setattr(Backend, "batches", counting_batches)
    monkeypatch.setattr(Backend, "fetch", counting_fetch)
    return sizes


def test_valid_rows_take_one_query_and_stay_in_the_engine(hold_in_query, fetched):
    table = hold_in_query(OFFERS)
    scan = wk.scan(table, GROUPS)
    fetched.clear()
    for job, rows in [
        (scan.check, 1),
        (lambda: wk.aggregate(scan, by="g"), 2),
        (lambda: wk.aggregate(scan.set_aside().filter("z > -1 & g in ['a']"), by=[]), 1),
        (lambda: wk.aggregate(wk.scan(table, wk.Measurement("z")), by="g"), 2),
        (lambda: wk.aggregate(wk.scan(table, wk.Rows({"r": GROUPS})), by="g"), 2),
        (lambda: wk.compress(scan, by="g"), 8),
        (lambda: wk.fit(scan, "g"), 8),
    ]:
        job()
        assert [size for size in fetched if size] == [rows]
        fetched.clear()
    scan.rejects()
    assert not any(fetched)


def test_bad_rows_are_counted_in_the_engine_and_sampled(hold_in_query, fetched):
    frame = OFFERS.assign(y=np.abs(OFFERS.z) / 10)
    report, wanted = wk.scan(hold_in_query(frame), GROUPS).check(), wk.check(frame, GROUPS)
    (found,) = report.violations
    assert (found.count, found.rows, len(found.evidence)) == (300, (), 10)
    assert found.hint == wanted.violations[0].hint
    with pytest.raises(wk.Unsupported):
        _ = report.broken


def test_sums_do_not_wrap_around(hold_in_query):
    def pooled(**columns):
        layout = wk.Count("k", frequency="f")
        return wk.aggregate(wk.scan(hold_in_query(pd.DataFrame(columns)), layout)).frame

    assert pooled(k=[2**31 - 1] * 3, f=2**20).k.tolist() == [3 * (2**31 - 1) * 2**20]
    assert pooled(k=[2**53 - 1, 1], f=1).k.tolist() == [2**53]
    for columns in ({"k": [2**53, 1], "f": 1}, {"k": [2**32], "f": 2**32}):
        with pytest.raises(wk.TooLarge):
            pooled(**columns)
    past_the_limit = hold_in_query(pd.DataFrame({"k": [2**53 + 1, 2**53]}))
    assert counts(wk.scan(past_the_limit, wk.Count("k")).check()) == {"count-limit": 1}


def test_nan_and_null_are_both_missing(hold_in_query):
    table = hold_in_query(pa.table({"x": [np.nan, None, 1.0, -0.0, 0.0], "k": [1, 2, 3, 4, 5]}))
    assert counts(wk.scan(table, wk.Amount("x")).check()) == {"not-missing": 2}
    scan = wk.scan(table, wk.Count("k"))
    assert wk.aggregate(scan, by="x").frame.k.tolist() == [9, 3, 3]
    assert wk.aggregate(scan.filter("is_missing(x) | x > 0"), by=[]).frame.k.tolist() == [6]
    with pytest.raises(wk.InvalidData) as undecided:
        wk.aggregate(scan.filter("x > 0"), by=[])
    assert counts(undecided.value.report) == {"decided-condition": 2}


@pytest.mark.parametrize("frequency", [None, "f"])
def test_a_variance_far_from_zero_keeps_its_digits(hold_in_query, frequency):
    frame = OFFERS.assign(v=OFFERS.z + np.where(OFFERS.g == "a", 1e12, 0), f=OFFERS.x * 10**6)
    layout = wk.Measurement("v", frequency=frequency)
    found = wk.aggregate(wk.scan(hold_in_query(frame), layout), by="g").frame
    wanted = wk.aggregate(wk.validate(frame, layout), by="g").frame
    pd.testing.assert_frame_equal(found, wanted.sort_values("g", ignore_index=True), rtol=1e-12)


def test_decimals_are_not_rounded_into_validity(hold_in_query):
    if hold_in_query.name == "sqlite":
        pytest.skip("SQLite has no decimals")
    texts = ["3", "3.00000000000000000001", "2.5", "9007199254740993", "9007199254740992"]
    table = pa.table({"k": pa.array(map(Decimal, texts), pa.decimal128(38, 20))})
    scan = wk.scan(hold_in_query(table), wk.Count("k"))
    assert counts(scan.check()) == counts(wk.check(table, wk.Count("k")))
    assert counts(scan.check()) == {"whole": 2, "count-limit": 1}
    assert sorted(scan.set_aside().collect().frame.k) == [3, 2**53]


@pytest.mark.parametrize("name", ["a.b", 'x"; drop table t; --', "^.*$", "*", "c1", "a`b", "5%s"])
def test_a_column_name_is_only_a_name(hold_in_query, name):
    frame = pd.DataFrame({name: [1, 2, 9], "n": 3, f"{name} 2": ["p", "q", "q"]})
    scan = wk.scan(hold_in_query(frame), wk.Binomial(name, trials="n"))
    rejects = hold_in_query.to_pandas(scan.rejects())
    assert rejects.to_dict("list") == frame[2:].to_dict("list") | {"rule": [rejects.rule[0]]}
    assert wk.aggregate(scan.set_aside()).frame.equals(frame[:2])


def test_a_condition_chooses_the_rows_that_memory_does(hold_in_query):
    days = [datetime.date(2024, 1, day) for day in (1, 2, 3, 4)]
    table = pa.table({"k": [1, 2, 4, 8], "day": days, "on": [True, False, True, False]})
    table = table.append_column("x", pa.array([0.1, 0.1 + 0.2, 0.3, 5.0]))
    scan, data = wk.scan(hold_in_query(table), wk.Count("k")), wk.validate(table, wk.Count("k"))
    for text in ["day >= '2024-01-03'", "on", "~on | 0.30000000000000004 == x", "log(x) > -1.5"]:
        wanted = data.filter(text).frame.k.sum()
        assert wk.aggregate(scan.filter(text), by=[]).frame.k.tolist() == [wanted], text


def collated(engine, request):
    rows = "insert into cased values ('a', 'yes'), ('A', 'yes'), ('a', 'YES'), ('A', 'no')"
    if engine == "spark":
        frame = request.getfixturevalue("spark").sql(rows.replace("insert into cased ", ""))
        return frame.selectExpr("collate(col1, 'UTF8_LCASE') g", "collate(col2, 'UTF8_LCASE') y")
    if engine == "postgres":
        backend = request.getfixturevalue("postgres")
        rule = "provider = icu, locale = 'und-u-ks-level2', deterministic = false"
        backend.con.execute(f"create collation nocase ({rule})")
    else:
        backend = ibis.sqlite.connect() if engine == "sqlite" else ibis.duckdb.connect()
    backend.con.execute("create table cased (g text collate nocase, y text collate nocase)")
    backend.con.execute(rows)
    return backend.con.table("cased") if engine == "duckdb" else backend.table("cased")


def test_a_collation_merges_no_labels(hold_in_query, request):
    if hold_in_query.name == "polars":
        pytest.skip("Polars has no collations")
    table = collated(hold_in_query.name, request)
    scan = wk.scan(table, wk.Bernoulli("y", event="yes", nonevent="no"))
    assert counts(scan.check()) == {"outcome-labels": 1}
    assert wk.aggregate(scan.set_aside()).frame.to_numpy().tolist() == [["A", 1, 2], ["a", 1, 1]]
    assert len(wk.compress(wk.scan(table, wk.Rows()))) == 4
    assert len(scan.set_aside().filter("g == 'a'").collect()) == 1


def test_sqlite_values_are_judged_whatever_their_column_declares():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table t (k integer, x integer)")
    rows = [(1, 2.7), (2.5, 1), ("many", 1), (None, 1), (3, 2)]
    connection.executemany("insert into t values (?, ?)", rows)
    scan = wk.scan(ibis.sqlite.from_connection(connection).table("t"), wk.Count("k"))
    assert counts(scan.check()) == {"numeric": 1, "not-missing": 1, "whole": 1}
    assert wk.aggregate(scan.set_aside()).frame.x.tolist() == [2, 2.7]


def test_postgres_numerics_can_be_nan_or_long(postgres):
    postgres.con.execute("create table long as select 1 / 3.0 x, 2 k union all select 'NaN', 3")
    table = postgres.table("long")
    assert counts(wk.scan(table, wk.Amount("x")).check()) == {"not-missing": 1}
    pooled = wk.aggregate(wk.scan(table, wk.Count("k"))).frame
    assert pooled.x[0] == Decimal("0.33333333333333333333")


@dataclass(frozen=True, repr=False)
class EvenCount(wk.Count):
    """Its rule needs a real array."""

    def row_rules(self):
        is_odd = lambda counts: np.isin(np.asarray(counts) % 2, [1])  # noqa: E731
        return [wk.Rule("even", (self.count,), "it must be even", is_odd)]


@pytest.mark.filterwarnings("ignore:SQL cannot express")
def test_a_rule_that_only_numpy_can_run_gets_the_distinct_values(hold_in_query, fetched):
    scan, odd = wk.scan(hold_in_query(OFFERS), EvenCount("y")), OFFERS.y % 2 == 1
    assert counts(scan.check()) == {"even": odd.sum()}
    assert max(fetched) == 4
    assert len(hold_in_query.to_pandas(scan.rejects())) == odd.sum()
    assert wk.aggregate(scan.set_aside(), by=[]).frame.y.tolist() == [OFFERS.y[~odd].sum()]


@pytest.mark.parametrize(
    "layout", [GROUPS, wk.Proportion("p", trials="n", decimals=1), wk.Bernoulli("y")], ids=repr
)
def test_the_rejects_of_a_described_table_are_sql(layout):
    frame = pd.DataFrame({"y": [1, 9, 0.5, None], "n": 3, "p": [0.3, 0.5, 1, 0.25]})
    scan = wk.scan(ibis.table({"y": "float64", "n": "int64", "p": "float64"}, name="frame"), layout)
    found = duckdb.sql(str(ibis.to_sql(scan.rejects(), dialect="duckdb"))).df()
    assert found.rule.tolist() == wk.check(frame, layout).rejects(frame).rule.tolist()
    with pytest.raises(wk.Unsupported, match="only described"):
        scan.check()


@pytest.mark.parametrize("layout", [GROUPS, wk.Measurement("z")], ids=repr)
def test_a_fit_reads_a_query_once(layout, monkeypatch):
    monkeypatch.setattr("weightkinds.engines.engine.MAX_CELLS_HELD", 0)
    frame, runs = OFFERS.assign(x=OFFERS.x.where(OFFERS.index > 40)), []

    def shuffled(rows):
        runs.append(len(rows))
        return rows.sample(fraction=1, shuffle=True)

    scan = wk.scan(pl.from_pandas(frame).lazy().map_batches(shuffled), layout)
    options = {"terms": "g + scale(x)", "missing": "drop", "cov": "HC1"}
    found, wanted = wk.fit(scan, **options), wk.fit(wk.validate(frame, layout), **options)
    assert runs == [300]
    assert str(found) == str(wanted)
    np.testing.assert_allclose([found.coef, found.se], [wanted.coef, wanted.se], rtol=1e-8)
    with pytest.raises(wk.InvalidData, match="41 of 300 rows"):
        wk.fit(scan, "x")


def test_a_pooled_result_has_a_limit(hold_in_query):
    scan = wk.scan(hold_in_query(OFFERS), GROUPS)
    for verb in (scan.aggregate, scan.compress):
        with pytest.raises(wk.TooLarge, match='far are "z"'):
            verb(max_rows=50)


def test_a_failed_query_leaves_an_old_file_alone(tmp_path):
    connection = duckdb.connect()
    connection.execute("create table t as select 1 k")
    scan = wk.scan(connection.table("t"), wk.Count("k"))
    wk.write(scan, tmp_path / "k.parquet")
    connection.close()
    with pytest.raises(wk.Unsupported, match="query failed"):
        wk.write(scan, tmp_path / "k.parquet")
    assert len(wk.read(tmp_path / "k.parquet")) == 1


@pytest.mark.parametrize("response", ["int64", "float64"])
def test_a_refused_fit_cites_no_positions(hold_in_query, response):
    frame = OFFERS.assign(y=(OFFERS.y * (OFFERS.g == "a")).astype(response))
    layout = wk.Count("y") if response == "int64" else wk.Amount("y")
    scan, family = wk.scan(hold_in_query(frame), layout), wk.families.Tweedie(power=1.5)
    options = {} if response == "int64" else {"family": family}
    with pytest.raises(wk.NotEstimable, match="as they were fetched") as refusal:
        wk.fit(scan, "g", **options)
    assert (refusal.value.terms, refusal.value.rows) == (("g[T.b]",), ())


def test_missing_covariates_are_counted_as_in_memory(hold_in_query):
    frame = OFFERS.assign(x=OFFERS.x.where(OFFERS.index > 9), g=OFFERS.g.where(OFFERS.index > 29))
    with pytest.raises(wk.InvalidData) as refusal:
        wk.fit(wk.scan(hold_in_query(frame), GROUPS), "x + g")
    found = [(each.count, each.n_rows, each.rows) for each in refusal.value.report.violations]
    assert found == [(10, 300, ()), (30, 300, ())]


@pytest.mark.parametrize("n_outcomes", [12, 13])
def test_a_wide_layout_fits_into_a_query(hold_in_query, n_outcomes):
    frame = pd.DataFrame(np.eye(n_outcomes) - np.eye(n_outcomes, k=n_outcomes - 1)).add_prefix("k")
    scan = wk.scan(hold_in_query(frame), wk.Multinomial(list(frame)))
    assert counts(scan.check()) == {"non-negative": 1}
    assert len(hold_in_query.to_pandas(scan.rejects())) == 1
    assert wk.aggregate(scan.set_aside()).frame.sum().sum() == n_outcomes - 1


def test_the_command_fits_a_table_in_postgres(postgres, cli):
    postgres.con.execute(
        "create table trials as select i % 3 x, i % 2 y from generate_series(1, 90) i"
    )
    url = os.environ["WEIGHTKINDS_TEST_POSTGRES"]
    assert json.loads(cli(f"fit {url} --table trials --outcome y --json").stdout)["n_obs"] == 90
    absent = cli(f"check {url} --table trial --outcome y")
    assert (absent.exit_code, urlsplit(url).password in absent.output) == (2, False)


def test_a_lost_postgres_connection_leaves_an_old_file_alone(postgres, tmp_path):
    postgres.con.execute("create table counted as select 1 k")
    connection = ibis.connect(os.environ["WEIGHTKINDS_TEST_POSTGRES"])
    scan = wk.scan(connection.table("counted"), wk.Count("k"))
    wk.write(scan, tmp_path / "k.parquet")
    postgres.con.execute("select pg_terminate_backend(%s, 5000)", [connection.con.info.backend_pid])
    for job in (lambda: wk.write(scan, tmp_path / "k.parquet"), scan.check):
        with pytest.raises(wk.Unsupported, match="query failed"):
            job()
    assert len(wk.read(tmp_path / "k.parquet")) == 1


def test_postgres_types_that_arrow_lacks_are_read_as_text(postgres):
    columns = "md5((i % 2)::text)::uuid id, '{}'::jsonb j, '10.0.0.1'::inet ip, 1.5::money cost"
    postgres.con.execute(f"create table odd as select {columns} from generate_series(1, 4) i")
    scan = wk.scan(postgres.table("odd"), wk.Amount("cost"))
    frame = scan.collect().frame
    assert (frame.id.nunique(), frame.j[0], frame.id.dtype) == (2, "{}", "str")
    assert wk.aggregate(scan, by="id").frame.cost.tolist() == [3, 3]


@pytest.mark.parametrize(
    ("layout", "row"),
    [
        (wk.Binomial("k", failures="n"), [1e308, 1e308]),
        (wk.Rate("k", exposure="n"), [1e300, 1e300]),
        (wk.Proportion("k", trials="n"), [1e-320, 3]),
        (wk.Measurement("k", frequency="n"), [1e-170, 1]),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_extreme_value_stops_no_scan(hold_in_query, layout, row):
    frame = pd.DataFrame([[1.0, 2.0], [0.0, 2.0], row], columns=["k", "n"])
    scan, report = wk.scan(hold_in_query(frame), layout), wk.check(frame, layout)
    rest = wk.validate(report.set_aside(frame), layout)
    assert counts(scan.check()) == counts(report)
    assert len(scan.set_aside().collect()) == len(rest)
    assert wk.equivalent(wk.aggregate(scan.set_aside()), wk.aggregate(rest))
    assert wk.fit(scan.set_aside()).n_obs == wk.fit(rest).n_obs


def test_rejects_that_are_a_copy_say_so():
    with pytest.warns(UserWarning, match="not a dbt test"):
        wk.scan(ibis.memtable(OFFERS), EvenCount("y")).rejects()


def test_polars_integers_of_128_bits_are_read():
    table = pl.LazyFrame({"k": pl.Series([1, 2], dtype=pl.Int128)})
    assert wk.aggregate(wk.scan(table, wk.Count("k"))).frame.k.tolist() == [3]


def test_the_command_shows_no_password_of_any_form(cli):
    for secret in ("hunter2", "'hunter2 hunter2'"):
        output = cli(f'check "host=db password={secret} port=1" --count k').output
        assert ("hunter2" in output, "port=1" in output) == (False, True)
    output = cli("check nosuch+driver://me:hunter2@db/shop --table t --count k").output
    assert ("hunter2" in output, "how to connect" in output) == (False, True)
