"""Group rows that have many distinct values, with a hash table of a fixed size.

Every row writes its number to the slot of its hash, and the first row wins. A row that equals the
winner of its slot belongs to the winner's group. The others are grouped again with a new hash.

A table that grows misses the processor's cache at every row, and waits for each miss. A fixed one
is written and read in whole blocks, whose misses overlap. Sorting the hashes is as fast on some
processors, but takes three times as long on others.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from weightkinds.blocks import CACHED_ROWS, Array, empty, over_blocks
from weightkinds.conversion.grouping.keys import HASH_MULTIPLIER, bits


def first_equal_rows(columns: Sequence[Array]) -> Array:
    """For each row, the first row that has the same numbers in every column."""
    columns = [np.ascontiguousarray(column) for column in columns]
    rows = len(columns[0])
    width = (3 * rows // 2).bit_length()
    index_type = np.int32 if width < 32 else np.int64
    winners = empty(1 << width, index_type)
    slots, first = empty(rows, index_type), empty(rows, index_type)

    def hash_from_the_end(block: slice) -> tuple[Array, Array]:
        """The slots and the numbers of a block that is counted from the end, last row first."""
        start, stop = rows - block.stop, rows - block.start
        hashes = _hashes([column[start:stop] for column in columns], seed=rows)
        hashes >>= np.uint64(64 - width)
        slots[start:stop] = hashes
        return hashes[::-1].astype(np.intp), np.arange(stop - 1, start - 1, -1, dtype=index_type)

    def compare_with_winners(block: slice) -> Array:
        """Note each row's winner, and give the rows that differ from theirs."""
        first[block] = won = winners.take(slots[block]).astype(np.intp)
        differs = np.zeros(len(won), bool)
        for column in columns:
            differs |= bits(column[block]) != bits(column.take(won))
        return np.asarray(block.start + np.flatnonzero(differs))

    # A slot keeps what is written last, which is its first row.
    for places, numbers in over_blocks(hash_from_the_end, rows, CACHED_ROWS):
        winners[places] = numbers
    # Rows that differ from the winner of their slot can equal only each other.
    collided = np.concatenate(list(over_blocks(compare_with_winners, rows, CACHED_ROWS)))
    rest = [column.take(collided) for column in columns]
    if len(collided) > rows / 2:  # More rounds would take too long.
        groups = pd.Series(collided).groupby([bits(column) for column in rest], sort=False)
        first[collided] = groups.transform("first")
    elif len(collided):
        first[collided] = collided.take(first_equal_rows(rest))
    return first


def _hashes(columns: Sequence[Array], seed: int) -> Array:
    hashes = np.full(len(columns[0]), seed * int(HASH_MULTIPLIER) % 2**64, np.uint64)
    for column in columns:
        hashes ^= bits(column)
        # Round floats and timestamps end in zeros, so bring their top bits down first.
        hashes ^= hashes >> np.uint64(32)
        hashes *= HASH_MULTIPLIER
    return hashes
