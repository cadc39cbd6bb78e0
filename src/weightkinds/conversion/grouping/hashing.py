"""Group rows of many patterns by their hashes.

A table that grows misses the processor's cache at every row, and waits for each miss. A fixed one
is written and read in whole blocks, whose misses overlap. Sorting the hashes is as fast on some
processors, but takes three times as long on others.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from weightkinds.blocks import CACHED_ROWS, Array, empty, over_blocks
from weightkinds.conversion.grouping.keys import MIXER, bits


def first_equal_rows(columns: Sequence[Array]) -> Array:
    """For each row, the first row that has the same numbers in every column."""
    columns = [np.ascontiguousarray(column) for column in columns]
    rows = len(columns[0])
    width, narrow = (3 * rows // 2).bit_length(), np.int32 if rows < 2**31 else np.int64
    table, first = empty(1 << width, narrow), empty(rows, narrow)

    def slots(block: slice) -> Array:
        hashes = _hashes([column[block] for column in columns], seed=rows)
        return np.asarray(hashes >> np.uint64(64 - width)).view(np.int64)

    def backwards(block: slice) -> tuple[Array, Array]:
        start, stop = rows - block.stop, rows - block.start
        numbers = np.arange(stop - 1, start - 1, -1, dtype=narrow)
        return slots(slice(start, stop))[::-1].copy(), numbers

    def unlike(block: slice) -> Array:
        first[block] = heads = table.take(slots(block)).astype(np.intp)
        differs = [bits(column[block]) != bits(column.take(heads)) for column in columns]
        return np.asarray(block.start + np.flatnonzero(np.any(differs, axis=0)))

    # A slot keeps what is written last, which is its first row.
    for places, numbers in over_blocks(backwards, rows, CACHED_ROWS):
        table[places] = numbers
    # Rows that only share a slot with its first row can equal only each other.
    strays = np.concatenate(list(over_blocks(unlike, rows, CACHED_ROWS)))
    rest = [column.take(strays) for column in columns]
    if len(strays) > rows / 2:  # More rounds would take too long.
        groups = pd.Series(strays).groupby([bits(column) for column in rest], sort=False)
        first[strays] = groups.transform("first")
    elif len(strays):
        first[strays] = strays.take(first_equal_rows(rest))
    return first


def _hashes(columns: Sequence[Array], seed: int) -> Array:
    hashes = np.full(len(columns[0]), seed * int(MIXER) % 2**64, np.uint64)
    for column in columns:
        hashes ^= bits(column)
        # Round floats and timestamps end in zeros, so bring their top bits down first.
        hashes ^= hashes >> np.uint64(32)
        hashes *= MIXER
    return hashes
