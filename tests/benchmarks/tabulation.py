"""A survey's totals, a median with its interval, and a crosstab with its test, beside svy.

Each tool starts from its own survey object, which keeps what it knows of the design. The job "from
the frame" also makes that object. The answers must agree.
"""

import os
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import svy
from run import median_time

import weightkinds as wk

SEED = int(os.environ.get("SEED", "0"))


def people(rows):
    """Strata of 20 clusters, with 25 people in a cluster of a small sample and 500 of a large."""
    random = np.random.default_rng(SEED)
    cluster = random.integers(0, 20 * min(max(rows // 500, 2), 100), rows)
    return {
        "stratum": cluster // 20,
        "psu": cluster,
        "w": random.uniform(20, 400, rows),
        "income": random.lognormal(10 + cluster % 7 / 20, 1),
        "region": random.choice([f"region {k}" for k in range(10)], rows),
        "job": random.choice(["employed", "retired", "student", "other"], rows),
    }


def our_survey(frame):
    return wk.validate(frame, wk.Rows(sampling=wk.Survey("w", strata="stratum", cluster="psu")))


def svy_survey(frame):
    return svy.Sample(frame, svy.Design(stratum="stratum", psu="psu", wgt="w"))


def our_totals(data, by=None):
    return wk.totals(data, "income", by=by)[["total", "se"]].to_numpy()


def svy_totals(sample, by=None):
    found = sample.estimation.total("income", by=by).estimates
    return [[each.est, each.se] for each in sorted(found, key=lambda each: each.by_level or ())]


def our_median(data):
    return wk.quantiles(data, "income", at=0.5)[["estimate", "lower", "upper"]].to_numpy()


def svy_median(sample):
    return [[each.est, each.lci, each.uci] for each in sample.estimation.median("income").estimates]


def our_crosstab(data):
    test = wk.crosstab(data, "region", "job").test
    return [test.statistic, test.df, test.p_value]


def svy_crosstab(sample):
    test = sample.categorical.tabulate("region", "job").stats.f
    return [test.value, test.df_num, test.p_value]


# The ends of a median's interval can differ by a step between two neighbouring values.
JOBS = {
    "total": (our_totals, svy_totals, 1e-8),
    "total, from the frame": (
        lambda frame: our_totals(our_survey(frame)),
        lambda frame: svy_totals(svy_survey(frame)),
        1e-8,
    ),
    "totals in 10 groups": (
        partial(our_totals, by="region"),
        partial(svy_totals, by="region"),
        1e-8,
    ),
    "median with its interval": (our_median, svy_median, 1e-2),
    "crosstab with its test": (our_crosstab, svy_crosstab, 1e-6),
}


def main(only, sizes=(1000, 1_000_000)):
    print("| Job | Rows | Ours, ms | svy, ms | Times slower |\n|---|--:|--:|--:|--:|")
    for rows in sizes:
        columns = people(rows)
        frames = pd.DataFrame(columns), pl.DataFrame(columns)
        surveys = our_survey(frames[0]), svy_survey(frames[1])
        for name, (ours, theirs, tolerance) in JOBS.items():
            if only in name:
                data, sample = frames if name.endswith("from the frame") else surveys
                np.testing.assert_allclose(ours(data), theirs(sample), rtol=tolerance, err_msg=name)
                first, second = (
                    median_time(partial(ours, data)),
                    median_time(partial(theirs, sample)),
                )
                times = f"{first * 1e3:,.1f} | {second * 1e3:,.1f} | {second / first:.1f}"
                print(f"| {name} | {rows:,} | {times} |")
