"""30 million rows of 10 continuous covariates, fitted from Parquet under a cap and on Dask."""

import statistics
import tempfile
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, wait
from files import timed
from peers import TRIALS

import weightkinds.dask

NAMES = [f"x{k}" for k in range(10)]
MEMORY_CAP = 1_500_000_000
COUNTING_PASSES = """
import sys, weightkinds.cli
app, log = weightkinds.cli.app, sys.argv.pop()
def counting(**options):
    from weightkinds.engines.passes import Pass
    reduce = Pass.reduce
    Pass.reduce = lambda *arguments: print(file=open(log, "a")) or reduce(*arguments)
    app(**options)
weightkinds.cli.app = counting
weightkinds.cli.main()
"""


def write(folder, parts=30):
    slopes = np.random.default_rng(0).normal(0, 0.3, len(NAMES))
    for part in range(parts):
        random = np.random.default_rng(part + 1)
        frame = pd.DataFrame({name: random.normal(size=1_000_000) for name in NAMES})
        frame["y"] = random.binomial(1, 1 / (1 + np.exp(0.5 - frame.to_numpy() @ slopes)))
        frame.to_parquet(f"{folder}/part.{part}.parquet", use_dictionary=["y"])


def ours(frame):
    return weightkinds.dask.fit(frame, TRIALS, ".").coef.to_numpy()


def dask_glm(frame):
    from dask_glm.algorithms import newton

    table = frame.assign(one=1.0)[["one", *NAMES, "y"]]
    array = table.to_dask_array([1_000_000] * frame.npartitions)
    return newton(array[:, :-1], array[:, -1])


def main(only):
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile("r") as log:
        write(folder)
        print("| Fitted by | Time, s | |\n|---|--:|---|")
        if only in "the command":
            command = ["-c", COUNTING_PASSES, "fit", folder, "--outcome", "y", "--terms", "."]
            runs = [timed([*command, log.name], MEMORY_CAP) for _ in range(3)]
            seconds, peaks = zip(*runs, strict=True)
            more = f"{len(log.readlines()) // 3} passes, peak memory {max(peaks) / 1e6:,.0f} MB"
            print(f"| `weightkinds fit` | {statistics.median(seconds):.1f} | {more} |", flush=True)
        tools = {"`weightkinds.dask.fit`": ours, "dask-glm's Newton, no errors": dask_glm}
        options = {"threads_per_worker": 1, "memory_limit": "4GB", "dashboard_address": None}
        with LocalCluster(n_workers=2, host="127.0.0.1", **options) as cluster, Client(cluster):
            frame = dd.read_parquet(folder)
            answers = [fit(frame.partitions[:2]) for fit in tools.values()]  # Loads their code.
            for source in ("from Parquet", "persisted"):
                if source == "persisted":
                    wait(frame := frame.persist())
                for place, (name, fit) in enumerate(tools.items()):
                    start = time.perf_counter()
                    answers[place] = fit(frame)
                    print(f"| {name} | {time.perf_counter() - start:.1f} | {source} |", flush=True)
                np.testing.assert_allclose(*answers, atol=1e-3)
