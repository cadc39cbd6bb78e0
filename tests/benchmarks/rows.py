"""The verbs on a table with several responses, beside DuckDB and Polars.

SEED=2 python tests/benchmarks/run.py rows
"""

import os
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import polars as pl
from run import median_time

import weightkinds as wk

METRICS = wk.Rows(
    {
        "ctr": wk.Binomial("clicks", trials="visits"),
        "orders": wk.Count("orders", exposure="visits"),
        "sales": wk.Amount("sales", exposure="visits"),
    }
)
SUMS = ["visits", "clicks", "orders", "sales"]
KEYS = ["arm", "country", "day"]
ARMS = wk.Rows({name: wk.Binomial(name, trials="visits") for name in ("clicks", "orders")})


def experiment(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"day": random.integers(random.integers(14, 90), size=rows)})
    for name, levels in (("arm", random.integers(2, 6)), ("country", random.integers(10, 60))):
        labels = [f"{name} {level:02}" for level in range(levels)]
        frame[name] = pd.Categorical.from_codes(random.integers(levels, size=rows), labels)
    visits = random.integers(1, 30, rows)
    orders = random.binomial(visits, 0.02)
    sales = (orders * random.gamma(2, 20, rows)).round(2)
    return frame.assign(
        visits=visits, clicks=random.binomial(visits, 0.2), orders=orders, sales=sales
    )


def aggregate(frame):
    """Each tool starts from its own table in memory."""
    data, table = wk.validate(frame, METRICS), pl.from_pandas(frame)
    connection = duckdb.connect()
    connection.register("source", frame)
    connection.execute("create table days as select * from source")
    sums = ", ".join(f"sum({name}) as {name}" for name in SUMS)
    query = f"select {', '.join(KEYS)}, {sums} from days group by all"
    return {
        "weightkinds": lambda: wk.aggregate(data).frame,
        "DuckDB": lambda: connection.sql(query).df(),
        "Polars": lambda: table.group_by(KEYS).agg(pl.col(SUMS).sum()),
    }


def stack(frame):
    data, table = wk.validate(frame, ARMS), pl.from_pandas(frame)
    long = wk.Binomial("events", trials="visits")
    unpivot = partial(table.unpivot, list(ARMS.responses), index=[*KEYS, "sales", "visits"])
    return {
        "weightkinds": lambda: wk.stack(data, long).frame,
        "Polars": lambda: unpivot(variable_name="response", value_name="events"),
    }


JOBS = {
    "`aggregate` three responses": (aggregate, KEYS, SUMS),
    "`stack` two responses": (stack, [*KEYS, "response"], ["events", "visits", "sales"]),
}


def answer(result, keys, columns):
    """The totals for each key, in an order that is the same for every tool."""
    table = pl.DataFrame(result).with_columns(pl.col(keys).cast(pl.String))
    return table.group_by(keys).agg(pl.col(columns).sum()).sort(keys)[columns].to_numpy()


def main(only, sizes=(1_000, 6_000_000)):
    seed = int(os.environ.get("SEED", "1"))
    print("| Job | Rows | Tool | Time, ms | Times slower |\n|---|--:|---|--:|--:|")
    for name, (prepare, keys, columns) in JOBS.items():
        if only not in name:
            continue
        for rows in sizes:
            calls = prepare(experiment(rows, seed))
            wanted = answer(calls["weightkinds"](), keys, columns)
            times = {}
            for tool, call in calls.items():
                np.testing.assert_allclose(answer(call(), keys, columns), wanted, err_msg=tool)
                times[tool] = median_time(call)
                ratio = times[tool] / times["weightkinds"]
                print(f"| {name} | {rows:,} | {tool} | {times[tool] * 1e3:,.1f} | {ratio:.1f} |")
