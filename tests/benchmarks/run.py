"""Time weightkinds beside its peers.

    python tests/benchmarks/run.py [SUITE] [--only TEXT]

The suites are peers, features, schemas, rows, scan, clustered, tabulation, boosting, effects,
description, files, cluster, streamed, scaling and interval_coverage.

In `peers`, each tool gets a fresh process and the same seeded data, already in the frame type that
it prefers. It runs once on a small table to load its code, once at full size while its memory is
sampled, and then up to seven times for the median time. The answers must agree.
"""

import argparse
import multiprocessing
import statistics
import threading
import time
import warnings
from importlib import import_module

import numpy as np
import psutil


def peak_memory(work):
    """The result, and the most that resident memory rose while it was computed."""
    process, done = psutil.Process(), threading.Event()
    seen = [process.memory_info().rss]

    def sample():
        while not done.wait(0.001):
            seen.append(process.memory_info().rss)

    sampler = threading.Thread(target=sample)
    sampler.start()
    result = work()
    done.set()
    sampler.join()
    return result, max(*seen, process.memory_info().rss) - seen[0]


def median_time(work, budget=4.0):
    times = []
    while len(times) < 3 or (sum(times) < budget and (len(times) < 15 or sum(times) < 0.5)):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
        if times[0] > budget:
            break
    return statistics.median(times)


def measure(job_name, tool):
    warnings.simplefilter("ignore")
    job = import_module("peers").JOBS[job_name]
    job.tools[tool](job.data(0.02))()
    work = job.tools[tool](job.data(1))
    result, memory = peak_memory(work)
    answer = job.answer(result)
    del result
    return median_time(work), memory, answer


def peers(only):
    print("| Job | Tool | Time, ms | Extra memory, MB | Times slower |\n|---|---|--:|--:|--:|")
    for name, job in import_module("peers").JOBS.items():
        if only not in name:
            continue
        for place, tool in enumerate(job.tools):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds, memory, answer = pool.apply(measure, (name, tool))
            if not place:
                our_seconds, our_answer = seconds, answer
            np.testing.assert_allclose(answer, our_answer, rtol=1e-3, atol=1e-4, err_msg=tool)
            ratio = f"{seconds / our_seconds:.1f}" if place else ""
            label = "" if place else name
            print(f"| {label} | {tool} | {seconds * 1e3:,.1f} | {memory / 1e6:,.0f} | {ratio} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", default="peers")
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    suite = peers if arguments.suite == "peers" else import_module(arguments.suite).main
    suite(arguments.only)
