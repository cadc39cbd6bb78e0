"""The one grouping routine: which rows have equal values, in order of first appearance."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import isqrt, prod
from operator import iadd
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import BLOCK_ROWS, CACHED_ROWS, Array, empty, fill, over_blocks
from weightkinds.caching import cached_property
from weightkinds.conversion.grouping.hashing import first_equal_rows
from weightkinds.conversion.grouping.keys import Key, key_of, number_key

_SMALL_TABLE = 1 << 12


class Groups:
    """Rows sorted into groups.

    Each row has a slot in a table that may have gaps. Sums are taken over the slots, and only the
    short results are put in order. A caller that knows each group's `first` row, in order, can
    spare the search for them.
    """

    def __init__(self, slots: Array, size: int, first: Array | None = None) -> None:
        self._slots, self._size = slots, size
        if first is None:
            first = np.sort(self._first_rows(np.flatnonzero(self._slot_counts)))
        self.first: Array = first
        self._order = slots[first].astype(np.intp, copy=False)

    def __len__(self) -> int:
        return len(self.first)

    @cached_property
    def codes(self) -> Array:
        """Each row's group."""
        return self.spread(np.arange(len(self)))

    def spread(self, values: Array) -> Array:
        """Give each row its group's value."""
        table = self._table(values)
        return fill(lambda block: table.take(self._slots[block]), len(self._slots), values.dtype)

    def sum(self, values: Array | None) -> Array:
        """Each group's sum as a float; with None, its number of rows."""
        if values is None:
            return self._slot_counts.take(self._order)
        return self._sum_slots(values.__getitem__).take(self._order)

    def moments(self, values: Array, weight: Array | None) -> tuple[Array, Array, Array]:
        """Each group's total weight, its weighted mean, and the sum of squares about that."""

        def about(centres: Array, squared: bool) -> Array:
            centre_of = self._centres(centres)

            def terms(block: slice) -> Array:
                offsets: Array = values[block] - centre_of(block)
                if squared:
                    offsets *= offsets
                return offsets if weight is None else offsets * weight[block]

            return self._sum_slots(terms).take(self._order)

        total = self.sum(weight)
        # Measuring from a member of the group keeps the spread of values that lie far from 0.
        origin = values[self.first].astype(float)
        with np.errstate(all="ignore"):
            shift = about(origin, False) / total
            mean = origin + shift
            rounding = (mean - origin) - shift
            return total, mean, np.maximum(about(mean, True) - total * rounding**2, 0)

    def _centres(self, centres: Array) -> Callable[[slice], Array]:
        table = self._table(centres)
        return lambda block: table.take(self._slots[block])

    def _table(self, values: Array) -> Array:
        table = empty(self._size, values.dtype)
        table[self._order] = values
        return table

    @cached_property
    def _slot_counts(self) -> Array:
        ones = np.ones(min(self._step, len(self._slots)))
        return self._sum_slots(lambda block: ones[: block.stop - block.start])

    @property
    def _step(self) -> int:
        """Each block has a table of its own, so it must be longer than one."""
        return max(BLOCK_ROWS, 2 * self._size)

    def _sum_slots(self, terms: Callable[[slice], Array]) -> Array:
        # Imported here because checking or expanding a table should not wait for SciPy.
        from scipy import sparse

        def add_up(block: slice) -> Array:
            slots = self._slots[block]
            # A sparse row adds its repeated entries. That is np.bincount without its conversions,
            # and without the interpreter's lock.
            # Filling it afterwards spares the constructor's checks and copies.
            row = sparse.csr_array((1, max(self._size, 1)))
            row.data, row.indices = np.ascontiguousarray(terms(block), float), slots
            row.indptr = np.array([0, len(slots)], slots.dtype)
            sums = empty(row.shape[1], float)
            row.toarray(out=sums.reshape(row.shape))
            return sums

        return reduce(iadd, over_blocks(add_up, len(self._slots), self._step))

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


class _OneGroup(Groups):
    """All the rows together. They need no look-ups, and are several times as fast without them."""

    def __init__(self, rows: int) -> None:
        super().__init__(np.broadcast_to(np.intp(0), rows), 1, np.zeros(1, np.intp))
        self.codes = self._slots

    def spread(self, values: Array) -> Array:
        return np.repeat(values, len(self._slots))

    def sum(self, values: Array | None) -> Array:
        return np.array([len(self._slots)], float) if values is None else super().sum(values)

    def _centres(self, centres: Array) -> Callable[[slice], Array]:
        return lambda block: centres

    def _sum_slots(self, terms: Callable[[slice], Array]) -> Array:
        sums = over_blocks(lambda b: terms(b).sum(dtype=float), len(self._slots), CACHED_ROWS)
        return np.array([sum(sums)])


def group(frame: pd.DataFrame, columns: Sequence[Any]) -> Groups:
    """Group the rows by these columns. A missing value is a key like any other."""
    if (rows := len(frame)) and not len(columns):
        return _OneGroup(rows)
    keys: list[Key] = []
    for name in columns:
        keys.append(key := key_of(frame[name]))
        if key.size == rows + 1 and rows and np.array_equal(key.codes, np.arange(rows)):
            return Groups(np.arange(rows), rows, np.arange(rows))
    size = prod(key.size for key in keys)
    if max(_SMALL_TABLE, 2 * rows) < size < 2**63:
        # Of so many combinations, few may occur.
        keys = [number_key(_combine(keys, rows, size))]
        size = keys[0].size
    if size < 2**63:
        return Groups(_combine(keys, rows, size), size)
    coded = [key for key in keys if key.size < 2**64]
    numbers = [key.codes for key in keys]
    if len(coded) > 1 and (size := prod(key.size for key in coded)) < 2**63:
        numbers = [_combine(coded, rows, size), *(key.codes for key in keys if key.size == 2**64)]
    first = first_equal_rows(numbers)
    is_first = fill(lambda b: first[b] == np.arange(b.start, b.stop), rows, bool, CACHED_ROWS)
    return Groups(first, rows, np.flatnonzero(is_first))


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
