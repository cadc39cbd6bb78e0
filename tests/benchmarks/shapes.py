"""Checks, conversions, reads and fits beside their peers, on shapes that are drawn from a seed.

    python tests/benchmarks/shapes.py --seed 1 [--scale 10] [--alone] [--only TEXT]

The seed chooses each job's rows, level counts and key types. Tools are measured as in `run.py`,
and their answers must agree. A fresh process is timed from the end of its imports.
"""

import argparse
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import models
import numpy as np
import pandas as pd
from peers import GROUPS, TRIALS, Job, our_check, pandera_on, polars_frame
from run import median_time, peak_memory

import weightkinds as wk

DOSES = [0.05, 0.1, 0.25, 0.5, 0.75, 1.5, 2.5, 7.5, 12.5]
FEW_KINDS = ["category", "int64", "int32", "text"]


class Draw:
    """The random choices of one job. Its shape is the same at every scale."""

    def __init__(self, seed, scale, folder):
        self.shape, self.random = np.random.default_rng(seed).spawn(2)
        self.scale, self.folder = scale, Path(folder)

    def about(self, count):
        return max(int(count * self.shape.uniform(0.8, 1.25) * self.scale), 10)

    def key(self, rows, kinds):
        levels, kind = self.shape.integers(3, 60), self.shape.choice(kinds)
        codes = self.random.integers(levels, size=rows)
        if kind.startswith("int"):
            return (codes + self.shape.integers(2000)).astype(kind)
        stem = "level "[: self.shape.integers(1, 7)] * self.shape.integers(1, 4)
        values = pd.Categorical.from_codes(codes, [f"{stem}{n}" for n in range(levels)])
        return pd.Series(values).astype("str") if kind == "text" else values

    def keys(self, rows, kinds):
        return pd.DataFrame({name: self.key(rows, kinds) for name in "abc"})

    def trials(self, frame):
        return frame.assign(y=self.random.integers(2, size=len(frame)))

    def groups(self, frame):
        n = self.random.integers(1, 10, len(frame))
        return frame.assign(n=n, y=self.random.binomial(n, 0.4))


def events(draw, rows=8_000_000, kinds=FEW_KINDS):
    return draw.trials(draw.keys(draw.about(rows), kinds))


def dosed(kinds, draw):
    doses = draw.shape.choice(DOSES, draw.shape.integers(3, 9), replace=False)
    frame = events(draw, kinds=kinds)
    return frame.assign(dose=draw.random.choice(doses, len(frame)))


def trial_years(draw):
    frame = dosed(["category"], draw).drop(columns="c")
    return frame.assign(
        year=draw.random.integers(2010, 2010 + draw.shape.integers(5, 15), len(frame))
    )


def visits(draw):
    rows, ids = draw.about(6_000_000), draw.random.integers(2**63, size=draw.about(1_000_000))
    days = pd.date_range("2024-01-01", periods=draw.shape.integers(5, 400)).to_numpy()
    keys = {"id": draw.random.choice(ids, rows), "day": draw.random.choice(days, rows)}
    return draw.trials(pd.DataFrame(keys))


def measurements(draw):
    frame = events(draw)
    return frame.assign(y=draw.random.normal(100, 15, len(frame)))


def batches(draw, rows=1_000_000, kinds=FEW_KINDS):
    frame = draw.keys(draw.about(rows), kinds)
    return draw.groups(frame.assign(x=draw.random.normal(size=len(frame))))


def saved(suffix, table, draw):
    path = draw.folder / f"{draw.scale}{suffix}"
    frame = polars_frame(table(draw))
    (frame.write_csv if suffix == ".csv" else frame.write_parquet)(path)
    return path


def keys_of(frame):
    return [name for name in frame.columns if name != "y"]


def our_aggregate(layout, frame):
    data = wk.validate(frame, layout)
    return lambda: wk.aggregate(data).frame


def duckdb_aggregate(sums, frame):
    import duckdb

    connection = duckdb.connect()
    connection.register("source", frame)
    connection.execute("create table events as select * from source")
    query = f"select {', '.join(keys_of(frame))}, {sums} from events group by all"
    return lambda: connection.sql(query).df()


def polars_aggregate(frame):
    import polars as pl

    table = polars_frame(frame)
    return lambda: table.group_by(keys_of(frame)).agg(pl.col("y").sum(), trials=pl.len())


def our_polars_aggregate(frame):
    table = polars_frame(frame)
    return lambda: wk.aggregate(wk.validate(table, TRIALS)).frame


def polars_checked_aggregate(frame):
    import polars as pl

    table, y = polars_frame(frame), pl.col("y")

    def work():
        assert table.select((y.is_not_null() & y.is_between(0, 1)).all()).item()
        return table.group_by(keys_of(frame)).agg(y.sum(), trials=pl.len())

    return work


def shuffled_rows(frame):
    return wk.expand(wk.validate(frame, GROUPS)).frame.sample(frac=1, random_state=0)


def our_equivalent(frame):
    groups, rows = wk.validate(frame, GROUPS), wk.validate(shuffled_rows(frame), TRIALS)
    return lambda: bool(wk.equivalent(groups, rows))


def polars_equivalent(frame):
    import polars as pl

    groups, rows = polars_frame(frame).lazy(), polars_frame(shuffled_rows(frame)).lazy()
    keys, y, n = [name for name in keys_of(frame) if name != "n"], pl.col("y"), pl.col("n")
    both = groups.group_by(keys).agg(y.sum(), n.sum())
    both = both.join(rows.group_by(keys).agg(y.sum(), n=pl.len()), keys, how="full")
    agree = y.eq_missing(pl.col("y_right")) & n.eq_missing(pl.col("n_right"))
    return lambda: both.select(agree.all()).collect().item()


@dataclass
class Process:
    """Python code to run afresh, given the input and the output as arguments."""

    imports: str
    code: str
    source: Path

    def __call__(self):
        output = self.source.with_name("out.parquet")
        program = TIMED.format(imports=self.imports, code=self.code)
        command = [sys.executable, "-c", program, self.source, output]
        self.seconds = float(subprocess.check_output(command, stderr=subprocess.PIPE).split()[-1])
        return output

    def median_time(self):
        return statistics.median(self() and self.seconds for _ in range(9))


TIMED = """
import atexit, sys, time
{imports}
start = time.perf_counter()
atexit.register(lambda: print(time.perf_counter() - start))
{code}
"""
OUR_COMMAND = partial(
    Process,
    "import weightkinds.cli.inputs, weightkinds.cli.targets\n"
    "import pyarrow.pandas_compat, pydantic.type_adapter, scipy.sparse",
    "sys.argv[1:] = ['convert', *sys.argv[1:], '--outcome', 'y', '--to', 'aggregated']\n"
    "weightkinds.cli.main()",
)
POLARS_COMMAND = partial(
    Process,
    "import polars as pl",
    "rows = (pl.scan_csv if sys.argv[1].endswith('csv') else pl.scan_parquet)(sys.argv[1])\n"
    "rows.group_by('a', 'b', 'c').agg(pl.sum('y'), trials=pl.len()).sink_parquet(sys.argv[2])",
)
DUCKDB_COMMAND = partial(
    Process,
    "import duckdb",
    "query = 'select a, b, c, sum(y)::bigint as y, count(*) as trials from {!r} group by all'\n"
    "duckdb.sql(query.format(sys.argv[1])).write_parquet(sys.argv[2])",
)


def sorted_columns(names, frame):
    return np.concatenate([np.sort(frame[name].to_numpy().astype(float)) for name in names])


POOLED = partial(sorted_columns, ["y", "trials"])
AGGREGATORS = {
    "weightkinds": partial(our_aggregate, TRIALS),
    "DuckDB": partial(duckdb_aggregate, "sum(y) as y, count(*) as trials"),
    "Polars": polars_aggregate,
}
JOBS = {
    "`check` of a Polars frame with text covariates": Job(
        partial(batches, rows=8_000_000, kinds=["text"]),
        float,
        {
            "weightkinds": lambda frame: our_check(polars_frame(frame)),
            "pandera on Polars": partial(pandera_on, "polars"),
        },
    ),
    "`aggregate`, 8M rows, one key a few fractional doses": Job(
        partial(dosed, FEW_KINDS[:3]), POOLED, AGGREGATORS
    ),
    "`aggregate`, text keys with such a dose": Job(partial(dosed, ["text"]), POOLED, AGGREGATORS),
    "`aggregate`, 6M rows by a million 64-bit ids and a date": Job(visits, POOLED, AGGREGATORS),
    "`aggregate` to `Summary`": Job(
        measurements,
        partial(sorted_columns, ["y", "n", "sd"]),
        {
            "weightkinds": partial(our_aggregate, wk.Measurement("y")),
            "DuckDB": partial(duckdb_aggregate, "avg(y) as y, count(*) as n, stddev(y) as sd"),
        },
    ),
    "a Polars frame, validated and aggregated": Job(
        events, POOLED, {"weightkinds": our_polars_aggregate, "Polars": polars_checked_aggregate}
    ),
    "`equivalent`, 1M groups against 5M rows": Job(
        batches, float, {"weightkinds": our_equivalent, "a Polars join": polars_equivalent}
    ),
    "`read` a 200 MB CSV": Job(
        partial(saved, ".csv", partial(batches, rows=5_000_000)),
        partial(sorted_columns, ["x", "y"]),
        {
            "weightkinds": lambda path: lambda: wk.read(path, GROUPS).frame,
            "pandas with Arrow's parser": lambda path: partial(pd.read_csv, path, engine="pyarrow"),
        },
    ),
    **{
        f"`convert --to aggregated`, 6M rows of {name}": Job(
            partial(saved, suffix, partial(events, rows=6_000_000)),
            lambda path: POOLED(pd.read_parquet(path)),
            {"weightkinds": OUR_COMMAND, "Polars": POLARS_COMMAND, "DuckDB": DUCKDB_COMMAND},
        )
        for name, suffix in (("CSV", ".csv"), ("Parquet", ".parquet"))
    },
    **models.JOBS,
    "`aggregate` by two categories, a year and a dose": Job(trial_years, POOLED, AGGREGATORS),
}


def measure(name, tool, seed, scale):
    """The time, the extra memory if this process did the work, and the answer."""
    warnings.simplefilter("ignore")
    job, seeds = JOBS[name], [seed, list(JOBS).index(name)]
    with tempfile.TemporaryDirectory() as folder:
        job.tools[tool](job.data(Draw(seeds, scale / 50, folder)))()
        work = job.tools[tool](job.data(Draw(seeds, scale, folder)))
        result, memory = peak_memory(work)
        answer = job.answer(result)
        del result
        if isinstance(work, Process):
            return work.median_time(), None, answer
        return median_time(work), memory, answer


def main(only, seed=1, scale=1.0, alone=False):
    print("| Job | Tool | Time, ms | Extra memory, MB | Times slower |\n|---|---|--:|--:|--:|")
    for name, job in JOBS.items():
        for place, tool in enumerate(
            list(job.tools)[: 1 if alone else None] if only in name else ()
        ):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds, memory, answer = pool.apply(measure, (name, tool, seed, scale))
            if not place:
                our_seconds, our_answer = seconds, answer
            # The peers' fits stop sooner than ours.
            close = {"rtol": 1e-3, "atol": 2e-4} if name in models.JOBS else {"rtol": 1e-9}
            np.testing.assert_allclose(answer, our_answer, **close, err_msg=tool)
            label, ratio = ("", f"{seconds / our_seconds:.1f}") if place else (name, "")
            size = "" if memory is None else f"{memory / 1e6:,.0f}"
            print(f"| {label} | {tool} | {seconds * 1e3:,.1f} | {size} | {ratio} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows")
    parser.add_argument("--alone", action="store_true", help="leaves out the peers")
    parser.add_argument("--only", default="")
    main(**vars(parser.parse_args()))
