"""`wk.scan` beside Pandera's Ibis backend and hand-written queries, and on a billion rows.

    python tests/benchmarks/run.py scan [--only TEXT]
    .ci/with-postgres .venv/bin/python tests/benchmarks/run.py scan --only PostgreSQL

SEED chooses the data, and SCALE shrinks every table. The billion rows run only with
`--only billion`. A hand-written query checks the same rules as we do, and the answers must agree.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import ibis
import numpy as np
import pandera.ibis as pa
import polars as pl
from run import median_time

import weightkinds as wk

SEED, SCALE = int(os.environ.get("SEED", 1)), float(os.environ.get("SCALE", 1))
LAYOUT, KEYS = wk.Binomial("y", trials="n"), ["region", "age", "arm"]
BAD_ROW = f"y is null or n is null or y < 0 or n < 0 or y > {2**53} or n > {2**53} or y > n"
BY_HAND = (
    "select region, age, arm, sum(y)::bigint as y, sum(n)::bigint as n, "
    f"bool_or({BAD_ROW}) as bad from {{}} group by region, age, arm"
)
COUNT = [pa.Check.ge(0), pa.Check.le(2**53)]
SCHEMA = pa.DataFrameSchema(
    {"y": pa.Column(int, COUNT), "n": pa.Column(int, COUNT)},
    checks=pa.Check(lambda data: data.table.y <= data.table.n),
)

# Each program prints its time without its imports.
TIMED = """
import atexit, sys, time
{imports}
start = time.perf_counter()
atexit.register(lambda: print(time.perf_counter() - start))
{code}
"""
OUR_COMMAND = TIMED.format(
    imports="import weightkinds.cli, weightkinds.engines, pandas, scipy.sparse",
    code="sys.argv[1:] = ['convert', *sys.argv[1:], '--successes', 'y', '--trials', 'n']\n"
    "sys.argv += ['--to', 'aggregated']\nweightkinds.cli.main()",
)
DUCKDB_COMMAND = TIMED.format(
    imports="import duckdb",
    code=f"duckdb.sql({BY_HAND!r}.format(repr(sys.argv[1]))).write_parquet(sys.argv[2])",
)
BILLION = """
import sys, time, duckdb, weightkinds as wk
rows, seed = map(int, sys.argv[1:])
duckdb.sql("set enable_progress_bar = false")
offers = duckdb.sql(f'''
    select region, age, n, (hash(i, {seed}) % 1000 < 100 + 5 * age + 10 * region)::int * n as y
    from (select i, (i % 20)::int region, (18 + i // 20 % 60)::int age, (1 + i % 7)::int n
          from range({rows}) t(i))''')
scan, times = wk.scan(offers, wk.Binomial("y", trials="n")), [time.perf_counter()]
report = scan.check()
times.append(time.perf_counter())
pooled = wk.aggregate(scan, by=["region", "age"])
times.append(time.perf_counter())
fit = wk.fit(scan, "C(region) + age")
times.append(time.perf_counter())
assert report.ok and report.n_rows == fit.n_obs == rows
assert abs(wk.fit(pooled, "C(region) + age").coef - fit.coef).max() < 1e-7
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(*(after - before for before, after in zip(times, times[1:])), int(peak) * 1024)
"""


def offers(rows):
    random = np.random.default_rng(SEED)
    regions = pl.Series([f"region {number}" for number in range(random.integers(15, 30))])
    trials = random.integers(1, 20, rows)
    return pl.DataFrame(
        {
            "region": regions.gather(random.integers(len(regions), size=rows)),
            "age": random.integers(18, 80, rows),
            "arm": random.integers(2, size=rows),
            "n": trials,
            "y": random.binomial(trials, 0.3),
        }
    )


def totals(frame):
    """The sums of the groups, which must have no bad row."""
    assert "bad" not in frame.columns or not frame["bad"].any()
    return [np.sort(np.asarray(frame[name], float)) for name in ("y", "n")]


def polars_by_hand(lazy):
    y, n = pl.col("y"), pl.col("n")
    bad = y.is_null() | n.is_null() | (y < 0) | (n < 0) | (y > 2**53) | (n > 2**53) | (y > n)
    return lazy.group_by(KEYS).agg(y.sum(), n.sum(), bad=bad.any()).collect()


def checking(source, ibis_table):
    def pandera():
        return SCHEMA.validate(ibis_table, lazy=True) is not None

    return "check", "Pandera on Ibis", lambda: wk.scan(source, LAYOUT).check().ok, pandera


def aggregating(source, peer, by_hand):
    def ours():
        return wk.aggregate(wk.scan(source, LAYOUT), by=KEYS).frame

    return "aggregate", peer, ours, by_hand


def in_duckdb(frame, folder):
    connection = duckdb.connect()
    connection.from_arrow(frame.to_arrow()).create("offers")
    table, on_ibis = connection.table("offers"), ibis.duckdb.from_connection(connection)
    yield checking(table, on_ibis.table("offers"))
    yield aggregating(table, "SQL by hand", lambda: connection.sql(BY_HAND.format("offers")).df())


def in_polars(frame, folder):
    yield checking(frame.lazy(), ibis.polars.connect({"offers": frame}).table("offers"))
    yield aggregating(frame.lazy(), "Polars by hand", lambda: polars_by_hand(frame.lazy()))


def in_postgres(frame, folder):
    backend = ibis.connect(os.environ["WEIGHTKINDS_TEST_POSTGRES"])
    backend.con.execute("drop table if exists offers")
    columns = "region text, age bigint, arm bigint, n bigint, y bigint"
    backend.con.execute(f"create unlogged table offers ({columns})")
    with backend.con.cursor().copy("copy offers from stdin (format csv)") as copy:
        for part in frame.iter_slices(1_000_000):
            copy.write(part.write_csv(include_header=False))
    backend.con.execute("vacuum analyze offers")
    table = backend.table("offers")

    def by_hand():
        rows = backend.con.execute(BY_HAND.format("offers")).fetchall()
        return pl.DataFrame(rows, [*KEYS, "y", "n", "bad"], orient="row")

    yield checking(table, table)
    yield aggregating(table, "SQL by hand", by_hand)


def in_parquet(frame, folder):
    frame.write_parquet(path := folder / "offers.parquet")
    query = BY_HAND.format(repr(str(path)))
    yield aggregating(path, "DuckDB", lambda: duckdb.sql(query).df())
    commands = (Command(each, path) for each in (OUR_COMMAND, DUCKDB_COMMAND))
    yield "convert --to aggregated", "DuckDB", *commands


def in_csv(frame, folder):
    frame.write_csv(path := folder / "offers.csv")
    lazy = pl.scan_csv(path)
    yield aggregating(lazy, "Polars by hand", lambda: polars_by_hand(lazy))


class Command:
    """A program that reads one file and writes another, in a new process."""

    def __init__(self, program, source):
        self.output = source.with_name("out.parquet")
        self.arguments = [sys.executable, "-c", program, source, self.output]

    def __call__(self):
        self.seconds = float(subprocess.check_output(self.arguments).split()[-1])
        return pl.read_parquet(self.output)

    def median_time(self):
        times = []
        for _ in range(3):
            self()
            times.append(self.seconds)
        return np.median(times)


# The rows of the large table. Loading PostgreSQL takes long, so its table is smaller.
SOURCES = {
    "DuckDB": (in_duckdb, 20_000_000),
    "Polars": (in_polars, 20_000_000),
    "PostgreSQL": (in_postgres, 5_000_000),
    "Parquet file": (in_parquet, 20_000_000),
    "`pl.scan_csv`": (in_csv, 20_000_000),
}


def compare(source, rows, job, peer, ours, theirs):
    answers = [work() for work in (ours, theirs)]
    if job == "check":
        assert answers == [True, True]
    else:
        np.testing.assert_array_equal(*map(totals, answers))
    our_time, their_time = (
        work.median_time() if isinstance(work, Command) else median_time(work, budget=1.5)
        for work in (ours, theirs)
    )
    times = f"{our_time * 1e3:,.1f} | {peer} | {their_time * 1e3:,.1f}"
    print(f"| {source} | {rows:,} | `{job}` | {times} | {their_time / our_time:.2f} |", flush=True)


def billion():
    rows, start = int(10**9 * SCALE), time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", BILLION, str(rows), str(SEED)])
    *seconds, peak = map(float, printed.split())
    print("| Rows | `check`, s | `aggregate`, s | `fit`, s | In all, s | Peak memory, MB |")
    print("|--:|--:|--:|--:|--:|--:|")
    times = " | ".join(f"{each:.1f}" for each in (*seconds, time.perf_counter() - start))
    print(f"| {rows:,} | {times} | {peak / 1e6:,.0f} |")


def main(only):
    if only == "billion":
        billion()
        return
    print("| Source | Rows | Job | weightkinds, ms | Peer | Peer, ms | Times as fast |")
    print("|---|--:|---|--:|---|--:|--:|")
    for source, (jobs, large) in SOURCES.items():
        has_server = source != "PostgreSQL" or "WEIGHTKINDS_TEST_POSTGRES" in os.environ
        if only not in source or not has_server:
            continue
        for rows in (1000, int(large * SCALE)):
            with tempfile.TemporaryDirectory() as folder:
                for job in jobs(offers(rows), Path(folder)):
                    compare(source, rows, *job)
