"""Work on blocks of rows, on a pool of threads.

The block boundaries and the order of the results do not depend on the number of threads, so no
result does.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Array: TypeAlias = NDArray[Any]
Item = TypeVar("Item")
Result = TypeVar("Result")

BLOCK_ROWS = 1 << 19  # For work of a few steps: long enough to hide the cost of a thread.
CACHED_ROWS = 1 << 16  # For work of many steps, whose temporary arrays should stay in the cache.
SUMMED_ROWS = 1 << 15  # For a likelihood's sums, which keep more temporary arrays still.

_MAX_THREADS = 8  # With more, memory bandwidth and the interpreter's lock leave nothing to gain.
_SMALL_ARRAY_BYTES = 1 << 17  # Below this size the C allocator reuses freed memory by itself.
_RESERVED_BYTES = 48 << 20  # Enough for the temporary arrays of one block.
_HEAP_ARRAY_BYTES = 1 << 16  # A larger array would get its own pages, outside the heap.
_SMALL_BLAS_CELLS = 2048  # BLAS starts no threads for so few cells.

# Its attribute `serial` is true on a thread that must not hand work to the pool.
_this_thread = threading.local()
_blas_lock = threading.Lock()


def thread_count() -> int:
    """The number of threads to use: `WEIGHTKINDS_THREADS`, or else the cores that are available."""
    asked = os.environ.get("WEIGHTKINDS_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on threads. It reads only a few items ahead, so memory stays bounded."""
    threads = thread_count()
    if threads == 1 or getattr(_this_thread, "serial", False):
        yield from map(work, items)
        return
    running: deque[futures.Future[Result]] = deque()
    for item in items:
        running.append(_submit(threads, work, item))
        if len(running) > threads + 1:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def _submit(threads: int, work: Callable[[Item], Result], item: Item) -> futures.Future[Result]:
    try:
        return _pool(threads, os.getpid()).submit(work, item)
    except RuntimeError:
        # Python closes every pool when the main thread ends, although other threads may go on.
        done: futures.Future[Result] = futures.Future()
    done.set_result(work(item))
    return done


@cache
def _pool(threads: int, process: int) -> futures.Executor:
    """One pool for each process, because threads do not survive a fork."""
    return futures.ThreadPoolExecutor(threads, "weightkinds", initializer=_mark_serial)


def _mark_serial() -> None:
    """A thread of the pool that waited for the pool could wait for ever."""
    _this_thread.serial = True


def serially(work: Callable[[Item], Result], item: Item) -> Result:
    """Keep `work` on this thread, because a scheduler is already using the other cores."""
    _reserve_heap()
    was_serial = getattr(_this_thread, "serial", False)
    _this_thread.serial = True
    try:
        return work(item)
    finally:
        _this_thread.serial = was_serial


def _reserve_heap() -> None:
    """Stop a Dask worker from returning each temporary array's memory to the system.

    Dask sets `MALLOC_TRIM_THRESHOLD_`, so the C library gives back the free top of the heap at
    once. Every temporary array then costs page faults, which doubles the time of a fit. The library
    cannot give back memory below an array that is in use. So this thread allocates many small
    arrays and keeps only the last, which leaves free space below it to be reused.
    """
    if "MALLOC_TRIM_THRESHOLD_" in os.environ and not hasattr(_this_thread, "top_of_heap"):
        count = _RESERVED_BYTES // _HEAP_ARRAY_BYTES
        arrays = [np.empty(_HEAP_ARRAY_BYTES, np.uint8) for _ in range(count)]
        _this_thread.top_of_heap = arrays[-1]


def over_blocks(
    work: Callable[[slice], Result], rows: int, size: int = BLOCK_ROWS
) -> Iterator[Result]:
    """Apply `work` to each block of rows. Overflow is silent, so the caller checks what it gets."""

    def on_block(start: int) -> Result:
        with np.errstate(all="ignore"):
            return work(slice(start, min(start + size, rows)))

    if rows <= size:
        return iter([on_block(0)])
    return in_parallel(on_block, range(0, rows, size))


def empty(rows: int, dtype: Any) -> Array:
    """`np.empty`, from Arrow's allocator. That keeps freed pages, which saves most page faults."""
    dtype = np.dtype(dtype)
    if rows * dtype.itemsize < _SMALL_ARRAY_BYTES or dtype.hasobject:
        return np.empty(rows, dtype)
    return np.frombuffer(pa.allocate_buffer(rows * dtype.itemsize), dtype)


def fill(work: Callable[[slice], Any], rows: int, dtype: Any, size: int = BLOCK_ROWS) -> Array:
    """An array whose every block is `work(block)`."""
    result = empty(rows, dtype)

    def write(block: slice) -> None:
        result[block] = work(block)

    list(over_blocks(write, rows, size))
    return result


def extremes(values: Array) -> Array:
    """The least and the greatest value; NaN if any value is NaN."""

    def of_block(block: slice) -> tuple[Any, Any]:
        return values[block].min(), values[block].max()

    found = np.array(list(over_blocks(of_block, len(values))))
    return np.array([found.min(), found.max()])


@contextmanager
def serial_blas(cells: int) -> Iterator[None]:
    """Limit BLAS to one thread during work on so many cells, because our own threads do better.

    The limit applies to the whole process, and threadpoolctl lets only the thread that set it lift
    it. So one caller at a time sets and lifts it, and any other caller leaves it alone.
    """
    if cells <= _SMALL_BLAS_CELLS or not _blas_lock.acquire(blocking=False):
        yield
        return
    try:
        with _blas_libraries().limit(limits=1):
            yield
    finally:
        _blas_lock.release()


@cache
def _blas_libraries() -> Any:
    """Finding the libraries takes milliseconds, so it is done once."""
    return ThreadpoolController().select(user_api="blas")
