"""A 1 GB CSV, checked and aggregated by the command, beside Arrow merely reading it."""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
from peers import events

MEMORY_CAP = 10**9


def write_log(path):
    frame = events(0.1).assign(x=np.random.default_rng(0).normal(size=1_000_000).round(4))
    table = pa.Table.from_pandas(frame, preserve_index=False)
    with path.open("wb") as stream:
        while stream.tell() < 1e9:
            options = pyarrow.csv.WriteOptions(
                include_header=not stream.tell(), quoting_style="none"
            )
            pyarrow.csv.write_csv(table, stream, options)


def timed(arguments, limit):
    """The seconds and the peak resident memory of a fresh process."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))

    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, *arguments], stdout=subprocess.DEVNULL, preexec_fn=cap if limit else None
    )
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    assert process.returncode == 0
    return time.perf_counter() - start, peak


def main(only):
    with tempfile.TemporaryDirectory() as folder:
        log, out = Path(folder, "log.csv"), Path(folder, "groups.parquet")
        write_log(log)
        by = [flag for key in "abcd" for flag in ("--by", key)]
        ours = ["-m", "weightkinds"]
        jobs = {
            "Arrow, `read_csv` alone": ["-c", f"import pyarrow.csv as c; c.read_csv({str(log)!r})"],
            "`weightkinds check`": [*ours, "check", log, "--outcome", "y"],
            "`weightkinds convert --to aggregated`": [
                *(*ours, "convert", log, out, "--outcome", "y", "--to", "aggregated", *by)
            ],
        }
        print("| Command | Time, s | Peak memory, MB |\n|---|--:|--:|")
        chosen = {name: arguments for name, arguments in jobs.items() if only in name}
        # Taking turns spreads the machine's slow spells over all of them.
        rounds = [
            [timed(each, MEMORY_CAP * ("-m" in each)) for each in chosen.values()] for _ in range(5)
        ]
        for name, runs in zip(chosen, zip(*rounds, strict=True), strict=True):
            seconds, peaks = zip(*runs, strict=True)
            print(f"| {name} | {statistics.median(seconds):.1f} | {max(peaks) / 1e6:,.0f} |")
