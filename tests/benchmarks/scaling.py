"""How time and memory grow at ten times the rows, clusters, responses or groups.

Also the time of the matching commands, with their start-up, on a small and on a large file.
"""

import multiprocessing
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from features import command
from run import median_time, peak_memory

import weightkinds as wk

DESIGN = wk.Survey("w", strata="stratum", cluster="cluster")


def table(rows=1_000_000, clusters=2000, responses=3, groups=100):
    random = np.random.default_rng(1)
    cluster = random.integers(min(clusters, rows // 10), size=rows)
    columns = {"cluster": cluster, "stratum": cluster // 20, "w": random.uniform(1, 9, rows)}
    columns |= {"group": random.integers(groups, size=rows), "arm": random.integers(2, size=rows)}
    columns |= {f"x{k}": random.normal(size=rows) for k in range(3)}
    columns |= {f"y{k}": random.poisson(2, rows) for k in range(responses)}
    return pd.DataFrame(columns)


def metrics(frame):
    return wk.Rows({name: wk.Count(name, exposure="w") for name in frame.filter(like="y")})


def aggregating(frame):
    return wk.aggregate(wk.validate(frame, metrics(frame)), by="group")


def clustered(frame):
    data = wk.validate(frame, wk.Measurement("x0"))
    return wk.fit(data, "x1 + x2 + arm", cluster="cluster").table()


def survey(frame):
    return wk.validate(frame, wk.Rows(sampling=DESIGN))


JOBS = {
    "`aggregate` of `Rows`": (aggregating, ["rows", "responses", "groups"]),
    "fit with CR2": (clustered, ["rows", "clusters"]),
    "`totals` by group": (
        lambda frame: wk.totals(survey(frame), "x0", by="group"),
        ["rows", "clusters", "groups"],
    ),
    "`quantiles` by group": (
        lambda frame: wk.quantiles(survey(frame), "x0", at=0.5, by="group"),
        ["rows", "groups"],
    ),
    "`crosstab`": (lambda frame: wk.crosstab(survey(frame), "group", "arm"), ["rows", "clusters"]),
}
TENFOLD = {"rows": 10_000_000, "clusters": 20_000, "responses": 30, "groups": 1000}
SURVEY_FLAGS = "--sampling w --strata stratum --cluster cluster"
COMMANDS = {
    "`convert` of `Rows`": "convert {} {out} --layout {layout} --to aggregated --by group",
    "`fit --cluster`": "fit {} --value x0 --terms x1+x2+arm --cluster cluster",
    "`describe --totals`": f"describe {{}} {SURVEY_FLAGS} --variable x0 --by group --totals",
}


def measure(name, sizes):
    job, frame = JOBS[name][0], table(**sizes)
    job(table(rows=20_000))
    _, memory = peak_memory(lambda: job(frame))
    return median_time(lambda: job(frame), budget=1), memory


def measure_afresh(name, **sizes):
    """A process that has run other jobs would reuse their memory, and so hide this job's."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, (name, sizes))


def growth(only):
    print("| Job | Ten times the | Time, ms | Then | Extra memory, MB | Then |")
    print("|---|---|--:|--:|--:|--:|")
    for name, (_, sizes) in JOBS.items():
        if only not in name:
            continue
        seconds, memory = measure_afresh(name)
        for size in sizes:
            more_seconds, more_memory = measure_afresh(name, **{size: TENFOLD[size]})
            times = f"{seconds * 1e3:,.0f} | {more_seconds * 1e3:,.0f}"
            print(f"| {name} | {size} | {times} | {memory / 1e6:,.0f} | {more_memory / 1e6:,.0f} |")


def commands(only):
    print("\n| Command on Parquet | 1,000 rows, ms | 2M rows, ms |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        paths = {rows: Path(folder, f"{rows}.parquet") for rows in (1000, 2_000_000)}
        for rows, path in paths.items():
            table(rows).to_parquet(path)
        others = {"layout": Path(folder, "layout.toml"), "out": Path(folder, "out.parquet")}
        others["layout"].write_text(metrics(table(1000)).to_toml())
        for name, line in COMMANDS.items():
            if only in name:
                lines = [line.format(path, **others).split() for path in paths.values()]
                times = [median_time(lambda words=words: command(*words), 1) for words in lines]
                print(f"| {name} | {times[0] * 1e3:,.0f} | {times[1] * 1e3:,.0f} |")


def main(only):
    growth(only)
    commands(only)
