"""A linear fit with CR2 standard errors, beside pyfixest's CRV1.

    SEED=1 python tests/benchmarks/run.py clustered

Both go from a plain frame to standard errors. pyfixest's are compared with ours under cov="HC1",
which is the same estimator. The memory is that of our whole table, with its degrees of freedom.
"""

import os
from functools import partial

import numpy as np
import pandas as pd
from run import median_time, peak_memory

import weightkinds as wk

COLUMNS = [f"x{k:02}" for k in range(15)]
TERMS = " + ".join(COLUMNS)
SIZES = [(1_000, 20), (1_000_000, 2_000), (500_000, 100_000), (1_000_000, 200_000)]


def panel(rows, clusters):
    """The rows are in no order, and both the covariates and the errors are clustered."""
    random = np.random.default_rng(int(os.environ.get("SEED", "1")))
    firm = random.permutation(
        np.append(np.arange(clusters), random.integers(clusters, size=rows - clusters))
    )

    def clustered_noise():
        return random.normal(size=rows) + random.normal(0, 0.5, clusters)[firm]

    frame = pd.DataFrame({name: clustered_noise() for name in COLUMNS})
    return frame.assign(y=frame.sum(axis=1) / 10 + clustered_noise(), firm=firm)


def ours(frame, **options):
    return wk.fit(wk.validate(frame, wk.Measurement("y")), TERMS, cluster="firm", **options)


def our_errors(frame):
    return ours(frame).se


def our_table(frame):
    return ours(frame).table()


def theirs(frame):
    import pyfixest

    return pyfixest.feols(f"y ~ {TERMS}", frame, vcov={"CRV1": "firm"}).se()


def main(only, scale=1):
    print("| Job | Ours, ms | With df, ms | Extra memory, MB | pyfixest, ms | Times slower |")
    print("|---|--:|--:|--:|--:|--:|")
    for rows, clusters in SIZES:
        name = f"{rows:,} rows, 15 columns, {clusters:,} clusters"
        if only not in name:
            continue
        frame = panel(max(int(rows * scale), 1000), max(int(clusters * scale), 20))
        _, memory = peak_memory(partial(our_table, frame))
        np.testing.assert_allclose(ours(frame, cov="HC1").se[COLUMNS], theirs(frame)[COLUMNS], 1e-6)
        errors, table, peer = (
            median_time(partial(f, frame), 3) for f in (our_errors, our_table, theirs)
        )
        times = (
            f"{errors * 1e3:,.1f} | {table * 1e3:,.1f} | {memory / 1e6:,.0f} | {peer * 1e3:,.1f}"
        )
        print(f"| {name} | {times} | {peer / errors:.1f} |")
