"""Group rows of many patterns by sorting their hashes.

A hash table of millions of entries misses the processor's cache at every row. NumPy's sort of
plain integers reads memory in order, uses vector instructions and releases the interpreter's lock.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from weightkinds.blocks import CACHED_ROWS, Array, fill, over_blocks
from weightkinds.grouping.keys import MIXER, bits


def first_equal_rows(columns: Sequence[Array]) -> Array:
    """For each row, the first row that has the same numbers in every column."""
    columns = [np.ascontiguousarray(column) for column in columns]
    rows = len(columns[0])
    row_bits = np.uint64((1 << rows.bit_length()) - 1)

    # Each word has a hash above and its row below, so one sort of values orders both.
    def packed(block: slice) -> Array:
        hashes = _hashes([column[block] for column in columns])
        return np.asarray(
            (hashes & ~row_bits) | np.arange(block.start, block.stop, dtype=np.uint64)
        )

    words = fill(packed, rows, np.uint64, CACHED_ROWS)
    words.sort()
    narrow = np.int32 if rows < 2**31 else np.int64
    first = fill(lambda block: np.arange(block.start, block.stop), rows, narrow, CACHED_ROWS)

    def link(block: slice) -> None:
        """Point each row at the head of its run of equal hashes, which may precede the block."""
        part = words[block]
        head = words[words.searchsorted(part[0] & ~row_bits)]
        follows = np.append(True, (part[1:] ^ part[:-1]) <= row_bits)
        heads = np.maximum.accumulate(np.where(follows, head, part))
        later = np.flatnonzero(heads != part)
        first[(part[later] & row_bits).view(np.int64)] = heads[later] & row_bits

    def unlike(block: slice) -> Array:
        differs = [bits(column[block]) != bits(column.take(first[block])) for column in columns]
        return np.asarray(block.start + np.flatnonzero(np.any(differs, axis=0)))

    list(over_blocks(link, rows, CACHED_ROWS))
    # Rows that only share a hash with their head are few, and can equal only each other.
    strays = np.concatenate(list(over_blocks(unlike, rows, CACHED_ROWS)))
    if len(strays):
        keys = [bits(column[strays]) for column in columns]
        first[strays] = pd.Series(strays).groupby(keys, sort=False).transform("first")
    return first


def _hashes(columns: Sequence[Array]) -> Array:
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes ^= bits(column)
        # Round floats and timestamps end in zeros, so bring their top bits down first.
        hashes ^= hashes >> np.uint64(32)
        hashes *= MIXER
    return hashes
