"""Our threads leave the caller's process as they found it."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own.
from threadpoolctl import threadpool_info, threadpool_limits

from weightkinds.blocks import serial_blas

LARGE = 10**6


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def threads_under_limit(limit):
    with threadpool_limits(limit):
        return blas_threads()


def test_another_thread_can_limit_blas_after_we_have():
    with serial_blas(LARGE):
        assert 1 in blas_threads()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(threads_under_limit, 3).result() == {3}


def test_blas_gets_its_threads_back_if_the_first_to_enter_leaves_first():
    entered, overlapping = threading.Event(), threading.Event()

    def first():
        with serial_blas(LARGE):
            entered.set()
            overlapping.wait()

    before = blas_threads()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(first)
        entered.wait()
        with serial_blas(LARGE):
            overlapping.set()
            running.result()
        assert blas_threads() == before


def test_a_thread_that_outlives_the_main_one_can_work_on_blocks():
    code = """
import os, threading
os.environ["WEIGHTKINDS_THREADS"] = "2"
from weightkinds.blocks import over_blocks

def late():
    threading.main_thread().join()
    print(list(over_blocks(lambda block: block.start, 6, 2)))

threading.Thread(target=late).start()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == "[0, 2, 4]\n", done.stderr
