"""The one grouping routine: which rows have equal values, in order of first appearance."""

from collections.abc import Sequence
from functools import reduce
from math import isqrt
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from weightkinds.blocks import BLOCK_ROWS, Array, fill, over_blocks
from weightkinds.caching import cached_property
from weightkinds.grouping.keys import Key, hashed, key_of

_SMALL_TABLE = 1 << 12


class Groups:
    """Rows sorted into groups.

    Each row has a slot in a table that may have gaps. Sums are taken over the slots, and only the
    short results are put in order.
    """

    def __init__(self, slots: Array, size: int) -> None:
        self._slots, self._size = slots, size
        counts = self._sum_slots(None)
        occupied = np.flatnonzero(counts)
        first = self._first_rows(occupied)
        order = np.argsort(first)
        self._order = occupied[order]
        self._counts = counts[self._order]
        self.first: Array = first[order]

    def __len__(self) -> int:
        return len(self.first)

    @cached_property
    def codes(self) -> Array:
        """Each row's group."""
        return self.spread(np.arange(len(self)))

    def spread(self, values: Array) -> Array:
        """Give each row its group's value."""
        table = np.empty(self._size, values.dtype)
        table[self._order] = values
        return fill(lambda block: table.take(self._slots[block]), len(self._slots), values.dtype)

    def sum(self, values: Array | None) -> Array:
        """Each group's sum as a float; with None, its number of rows."""
        return (
            self._counts.astype(float) if values is None else self._sum_slots(values)[self._order]
        )

    def _sum_slots(self, values: Array | None) -> Array:
        step = max(BLOCK_ROWS, 4 * self._size)
        ones = np.ones(min(step, len(self._slots)) if values is None else 0, np.int64)

        def add_up(block: slice) -> Array:
            slots = self._slots[block]
            terms = ones[: len(slots)] if values is None else values[block].astype(float)
            # A sparse row adds its repeated entries. That is np.bincount without its conversions,
            # and without the interpreter's lock.
            # Filling it afterwards spares the constructor's checks and copies.
            row = sparse.csr_array((1, max(self._size, 1)), dtype=terms.dtype)
            row.data, row.indices = terms, slots
            row.indptr = np.array([0, len(slots)], slots.dtype)
            return row.toarray().ravel()

        return reduce(np.add, over_blocks(add_up, len(self._slots), step))

    def _first_rows(self, occupied: Array) -> Array:
        """Reads growing stretches of rows, and stops once every group has been seen."""
        rows = len(self._slots)
        first = np.full(self._size, rows)
        start, unseen = 0, occupied
        while len(unseen):
            stop = min(rows, start + max(len(unseen), min(start, BLOCK_ROWS), _SMALL_TABLE))
            np.minimum.at(first, self._slots[start:stop], np.arange(start, stop))
            start, unseen = stop, unseen[first[unseen] == rows]
        return first[occupied]


def group(frame: pd.DataFrame, columns: Sequence[Any]) -> Groups:
    """Group the rows by these columns. A missing value is a key like any other."""
    rows = len(frame)
    keys: list[Key] = []
    size = 1
    for name in columns:
        key = key_of(frame[name])
        if size * key.size >= 2**63:
            keys = [hashed(_combine(keys, rows, size))]
            size = keys[0].size
        keys.append(key)
        size *= key.size
        if _all_distinct(keys[0]) or _all_distinct(key):
            return Groups(np.arange(rows), rows)
    slots = _combine(keys, rows, size)
    if size > max(_SMALL_TABLE, 2 * rows):
        dense = hashed(slots)
        slots, size = dense.codes, dense.size
    return Groups(slots, size)


def _all_distinct(key: Key) -> bool:
    rows = len(key.codes)
    return key.size > rows > 0 and np.array_equal(key.codes, np.arange(rows))


def _combine(keys: Sequence[Key], rows: int, size: int) -> Array:
    """Read the keys as the digits of one number."""

    def digits(block: slice) -> Array:
        number, reach = np.zeros(block.stop - block.start, np.uint8), 1
        for key in keys:
            # Narrow integers are faster. What wraps around on the way comes right in the end.
            reach *= key.size
            number = number.astype(np.min_scalar_type(reach), copy=False)
            number *= key.size
            number += key.codes[block].astype(number.dtype)
            if key.least:
                number += -key.least % (1 << 8 * number.itemsize)
        return number

    return fill(digits, rows, np.int32 if size < 2**31 else np.int64)


def worth_pooling(frame: pd.DataFrame, columns: Sequence[Any]) -> bool:
    """Whether rows repeat enough to repay grouping them all, as judged from a sample."""
    rows = len(frame)
    if rows <= _SMALL_TABLE or not columns:
        return True
    chosen = np.random.default_rng(0).choice(rows, 16 * isqrt(rows), replace=False, shuffle=False)
    chosen.sort()
    # One continuous column is enough to settle it, so try those singly first.
    floats = [name for name in columns if frame[name].dtype.kind == "f"]
    for names in ([*floats[:1]], list(columns)):
        counts = group(frame[names].take(chosen), names).sum(None)
        once, twice = int((counts == 1).sum()), int((counts == 2).sum())
        # Chao's estimate of how many patterns there are in all.
        if len(counts) + once * (once - 1) / (2 * (twice + 1)) > rows / 2:
            return False
    return True
