"""Work on blocks of rows, on threads.

Block boundaries and the order of results do not depend on the number of threads, so no result does.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Array: TypeAlias = NDArray[Any]
Item = TypeVar("Item")
Result = TypeVar("Result")

BLOCK_ROWS = 1 << 19
# For work of many short steps, whose temporary arrays should stay in the processor's cache.
CACHED_ROWS = 1 << 16
SUMMED_ROWS = 1 << 15  # For a likelihood's sums.
_this_thread = threading.local()


def thread_count() -> int:
    asked = os.environ.get("WEIGHTKINDS_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Past a few threads, memory bandwidth and the interpreter's lock leave nothing to gain.
    return min(cores or 1, 8)


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """One pool for each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(threads, "weightkinds", setattr, (_this_thread, "pooled", True))


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on threads. It reads only a few items ahead, so memory stays bounded."""
    threads = thread_count()
    if threads == 1 or getattr(_this_thread, "pooled", False):
        yield from map(work, items)
        return
    pool = _pool(threads, os.getpid())
    running: deque[Future[Result]] = deque()
    for item in items:
        running.append(pool.submit(work, item))
        if len(running) > threads + 1:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def serially(work: Callable[[Item], Result], item: Item) -> Result:
    """Keep `work` on this thread, because a scheduler is already using the other cores."""
    before, _this_thread.pooled = getattr(_this_thread, "pooled", False), True
    try:
        return work(item)
    finally:
        _this_thread.pooled = before


def over_blocks(
    work: Callable[[slice], Result], rows: int, size: int = BLOCK_ROWS
) -> Iterator[Result]:
    """Apply `work` to each block. Overflow is silent, so the caller checks what it gets."""

    def quietly(start: int) -> Result:
        with np.errstate(all="ignore"):
            return work(slice(start, min(start + size, rows)))

    return iter([quietly(0)]) if rows <= size else in_parallel(quietly, range(0, rows, size))


def empty(rows: int, dtype: Any) -> Array:
    """Arrow's allocator keeps freed pages, which spares large arrays most of their page faults."""
    dtype = np.dtype(dtype)
    if rows * dtype.itemsize < 1 << 17 or dtype.hasobject:
        return np.empty(rows, dtype)
    return np.frombuffer(pa.allocate_buffer(rows * dtype.itemsize), dtype)


def fill(work: Callable[[slice], Any], rows: int, dtype: Any, size: int = BLOCK_ROWS) -> Array:
    """An array whose every block is `work(block)`."""
    result = empty(rows, dtype)
    deque(over_blocks(lambda block: result.__setitem__(block, work(block)), rows, size), 0)
    return result


def extremes(values: Array) -> Array:
    """The least and the greatest value; NaN if any value is."""
    found = np.array(list(over_blocks(lambda b: (values[b].min(), values[b].max()), len(values))))
    return np.array([found.min(), found.max()])


class _SerialBlas:
    """Holds BLAS to one thread while any caller is inside: our own threads do better."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._controller: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._controller = self._controller or ThreadpoolController().select(
                    user_api="blas"
                )
                self._limit = self._controller.limit(limits=1)
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.restore_original_limits()


_serial_blas = _SerialBlas()


def serial_blas(cells: int) -> AbstractContextManager[None]:
    """Hold BLAS to one thread for work on so many cells. It starts none for a few."""
    return _serial_blas if cells > 2048 else nullcontext()
