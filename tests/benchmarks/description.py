"""`describe` beside the same sums written by hand in Polars."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from run import median_time

import weightkinds as wk

COLUMNS = ["y", "income", "age", "score"]
SHARES = (0.25, 0.5, 0.75)


def people(rows):
    random = np.random.default_rng(0)
    return {
        "y": random.normal(size=rows),
        "income": random.lognormal(10, 1, rows),
        "age": random.integers(18, 90, rows),
        "score": random.random(rows),
        "region": random.integers(0, 20, rows),
        "f": random.integers(1, 6, rows),
    }


def plain(x):
    quartiles = [x.quantile(share, "linear") for share in SHARES]
    return [x.count(), x.mean(), x.std() / x.count().sqrt(), x.std(), *quartiles]


def weighted(x):
    return plain(x.repeat_by("f").explode())


def by_hand(frame, statistics, by):
    sums = [each for name in COLUMNS for each in statistics(pl.col(name))]
    sums = [each.alias(str(place)) for place, each in enumerate(sums)]
    query = (
        frame.lazy().group_by(by).agg(sums).sort(by).drop(by) if by else frame.lazy().select(sums)
    )
    return query.collect().to_numpy().reshape(-1, 7)


def ours(data, by):
    table = wk.describe(data, COLUMNS, by=by)
    return table[["n", "mean", "se", "sd", "q1", "median", "q3"]].to_numpy()


JOBS = {
    "plain rows": (None, plain, None),
    "plain rows, in 20 groups": (None, plain, "region"),
    "with a frequency": ("f", weighted, None),
    "with a frequency, in 20 groups": ("f", weighted, "region"),
}


def main(only, scale=1):
    print("| 5M rows, 4 columns | Ours, ms | Polars, ms | Times slower |\n|---|--:|--:|--:|")
    columns = people(int(5_000_000 * scale))
    for name, (frequency, statistics, by) in JOBS.items():
        if only in name:
            data = wk.validate(pd.DataFrame(columns), wk.Measurement("y", frequency=frequency))
            calls = partial(ours, data, by), partial(by_hand, pl.DataFrame(columns), statistics, by)
            np.testing.assert_allclose(calls[0](), calls[1](), rtol=1e-8, atol=1e-12, err_msg=name)
            first, second = map(median_time, calls)
            print(f"| {name} | {first * 1e3:,.1f} | {second * 1e3:,.1f} | {second / first:.1f} |")
