"""A layout's schema beside a hand-written one, and `check` of a Polars frame."""

import os
from functools import partial

import numpy as np
import pandera.pandas
import pandera.polars
import polars as pl
from pandera.errors import SchemaErrors
from peers import GROUPS, groups, our_check, polars_frame
from run import median_time

import weightkinds as wk

SEED = int(os.environ.get("SEED", "0"))
LIMIT = 2**53


def by_hand(backend):
    """The same rules, in the fastest form: the type `int` stands for numeric, finite and whole."""
    if backend == "pandas":
        pa = pandera.pandas
        checks = [lambda frame: frame["y"] <= frame["n"], lambda frame: bool(frame["n"].any())]
    else:
        pa = pandera.polars
        checks = [
            lambda data: data.lazyframe.select(pl.col("y") <= pl.col("n")),
            lambda data: data.lazyframe.select((pl.col("n") > 0).any()),
        ]
    columns = {name: pa.Column(int, [pa.Check.ge(0), pa.Check.le(LIMIT)]) for name in "yn"}
    return pa.DataFrameSchema(columns, [pa.Check(check) for check in checks])


def bad_rows(schema, frame):
    try:
        schema.validate(frame, lazy=True)
    except SchemaErrors as error:
        return len(set(error.failure_cases["index"]))
    return 0


def schema_alone(backend, rows, bad, scale):
    frame = groups(rows, scale, bad)
    frame = frame if backend == "pandas" else polars_frame(frame)
    return [partial(bad_rows, each, frame) for each in (GROUPS.schema(backend), by_hand(backend))]


def check_with_text(rows, bad, scale):
    frame = polars_frame(groups(rows, scale, bad)).with_columns(
        g=pl.col("g").cast(pl.String), customer=pl.format("customer number {}", pl.row_index())
    )
    return our_check(frame), partial(bad_rows, by_hand("polars"), frame)


def check_outcomes(dtype, rows, bad, scale):
    """One 0/1 column. Pandera tests a range of integers faster than a set of them."""
    random, rows = np.random.default_rng(SEED), max(int(rows * scale), 10)
    outcomes = np.where(random.random(rows) < bad, 2, random.integers(0, 2, rows))
    frame = pl.DataFrame({"y": outcomes.astype(dtype), "x": random.normal(size=rows)})
    pa = pandera.polars
    check = pa.Check.in_range(0, 1) if dtype is int else pa.Check.isin([0.0, 1.0])
    schema = pa.DataFrameSchema({"y": pa.Column(dtype, check)})
    layout = wk.Bernoulli("y")
    return lambda: wk.check(frame, layout).n_broken, partial(bad_rows, schema, frame)


TABLES = {
    "1,000 valid rows": (1_000, 0),
    "10M valid rows": (10_000_000, 0),
    "1M rows, a hundredth bad": (1_000_000, 0.01),
}
TOOLS = {
    "`schema()` on pandas": partial(schema_alone, "pandas"),
    '`schema("polars")` on Polars': partial(schema_alone, "polars"),
    "`check` on Polars with text": check_with_text,
    "`check` on Polars, 0/1 integers": partial(check_outcomes, int),
    "`check` on Polars, 0/1 floats": partial(check_outcomes, float),
}


def main(only, scale=1):
    print("| Job | Ours, ms | Hand-written Pandera, ms | Times slower |\n|---|--:|--:|--:|")
    for tool, job in TOOLS.items():
        for table, (rows, bad) in TABLES.items():
            if only in (name := f"{tool}, {table}"):
                calls = job(rows, bad, scale)
                assert calls[0]() == calls[1](), name
                ours, theirs = map(median_time, calls)
                print(f"| {name} | {ours * 1e3:,.1f} | {theirs * 1e3:,.1f} | {theirs / ours:.1f} |")
