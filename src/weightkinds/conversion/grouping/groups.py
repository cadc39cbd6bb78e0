"""Group by: find the rows that have equal values, and take sums and moments within the groups.

Each column becomes a key of small integers, and the keys are read as the digits of one number: the
row's slot in a table of sums. If that table would be too large, the rows are hashed instead.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import isqrt, prod
from operator import iadd
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from weightkinds.blocks import BLOCK_ROWS, CACHED_ROWS, Array, empty, fill, over_blocks
from weightkinds.caching import cached_property
from weightkinds.conversion.grouping.hashing import first_equal_rows
from weightkinds.conversion.grouping.keys import Key, key_of, number_key

# Gives the numbers to be summed for a block of rows.
Terms: TypeAlias = Callable[[slice], Array]

# A table or a frame of this size costs next to nothing, however empty it is.
_SMALL_TABLE = 1 << 12


class Groups:
    """Rows sorted into groups, in order of first appearance.

    Args:
        slots: Each row's slot in a table, which may have gaps. Sums are taken over the slots, and
            only the short results are put in order.
        size: The number of slots.
        first: The first row of each group, in the order wanted, if the caller knows them.
    """

    def __init__(self, slots: Array, size: int, first: Array | None = None) -> None:
        self._slots, self._size = slots, size
        self.first: Array = self._first_rows() if first is None else first

    def __len__(self) -> int:
        return len(self.first)

    @cached_property
    def codes(self) -> Array:
        """Each row's group."""
        return self.spread(np.arange(len(self)))

    def spread(self, values: Array) -> Array:
        """Give each row its group's value."""
        return fill(self._values_by_row(values), len(self._slots), values.dtype)

    def sum(self, values: Array | None) -> Array:
        """Each group's sum as a float; with None, its number of rows."""
        if values is None:
            return self._in_order(self._slot_counts)
        return self._in_order(self._slot_sums(lambda block: values[block]))

    def moments(self, values: Array, weight: Array | None) -> tuple[Array, Array, Array]:
        """Each group's total weight, its weighted mean, and the sum of squares about that mean.

        This is the two-pass algorithm on shifted data (Chan, Golub and LeVeque 1983). The shift is
        a member of the group, which keeps the spread of values that lie far from 0.
        """
        total = self.sum(weight)
        origin = values[self.first].astype(float)
        with np.errstate(all="ignore"):
            shift = self._sum_deviations(values, weight, origin, squared=False) / total
            mean = origin + shift
            squares = self._sum_deviations(values, weight, mean, squared=True)
            # The squares are about the rounded mean, which adds this much to each of them.
            rounding = (mean - origin) - shift
            return total, mean, np.maximum(squares - total * rounding**2, 0)

    def _sum_deviations(
        self, values: Array, weight: Array | None, centres: Array, squared: bool
    ) -> Array:
        """Each group's Σ w (x − centre), or Σ w (x − centre)²."""
        centres_of = self._values_by_row(centres)

        def terms(block: slice) -> Array:
            result = empty(block.stop - block.start, float)
            # In short pieces, all the steps work within the processor's cache.
            for start in range(block.start, block.stop, CACHED_ROWS):
                rows = slice(start, min(start + CACHED_ROWS, block.stop))
                piece = result[rows.start - block.start : rows.stop - block.start]
                np.subtract(values[rows], centres_of(rows), out=piece)
                if squared:
                    piece *= piece
                if weight is not None:
                    piece *= weight[rows]
            return result

        return self._in_order(self._slot_sums(terms))

    @cached_property
    def _group_slots(self) -> Array:
        return self._slots[self.first].astype(np.intp, copy=False)

    def _in_order(self, by_slot: Array) -> Array:
        """The groups' entries in a table of slots."""
        slots = self._group_slots
        if len(slots) <= BLOCK_ROWS:
            return by_slot.take(slots)
        return fill(lambda block: by_slot.take(slots[block]), len(slots), float, CACHED_ROWS)

    def _values_by_row(self, values: Array) -> Terms:
        """A function that gives each row of a block its group's value."""
        table = empty(self._size, values.dtype)
        table[self._group_slots] = values
        return lambda block: table.take(self._slots[block], mode="clip")

    @cached_property
    def _slot_counts(self) -> Array:
        ones = np.ones(min(self._block_rows, len(self._slots)))
        return self._slot_sums(lambda block: ones[: block.stop - block.start])

    @property
    def _block_rows(self) -> int:
        """Each block has its own table of sums, so it should be longer than that table."""
        return max(BLOCK_ROWS, 2 * self._size)

    def _slot_sums(self, terms: Terms) -> Array:
        def sum_block(block: slice) -> Array:
            return _bincount(self._slots[block], np.asarray(terms(block)), self._size)

        return reduce(iadd, over_blocks(sum_block, len(self._slots), self._block_rows))

    def _first_rows(self) -> Array:
        """Read stretches of rows that double in length, until every group has been seen."""
        rows = len(self._slots)
        first_row = np.full(self._size, rows)
        unseen = np.ones(self._size, bool)
        found, groups, start = [np.zeros(0, np.intp)], 0, 0
        while start < rows and groups < self._size:
            # Some slots may have no rows. Finding out takes a whole pass, so it is put off.
            if start > rows // 16 and groups == np.count_nonzero(self._slot_counts):
                break
            stop = min(rows, start + max(start, _SMALL_TABLE))
            candidates = start + _positions_in(unseen, self._slots[start:stop])
            slots = self._slots[candidates].astype(np.intp)
            np.minimum.at(first_row, slots, candidates)
            unseen[slots] = False
            found.append(candidates[first_row[slots] == candidates])
            groups += len(found[-1])
            start = stop
        return np.concatenate(found)


class _OneGroup(Groups):
    """All the rows together. They need no look-ups, and are several times as fast without them."""

    def __init__(self, rows: int) -> None:
        super().__init__(np.broadcast_to(np.intp(0), rows), 1, np.zeros(1, np.intp))
        self.codes = self._slots
        self._slot_counts = np.array([rows], float)

    def _values_by_row(self, values: Array) -> Terms:
        return lambda block: values

    def _slot_sums(self, terms: Terms) -> Array:
        sums = over_blocks(lambda b: terms(b).sum(dtype=float), len(self._slots), CACHED_ROWS)
        return np.array([sum(sums)])


class _MostlyDistinct(Groups):
    """Few rows repeat another. A row's slot is its group's first row, so only those few move."""

    def __init__(self, first_equal: Array, is_first: Array) -> None:
        super().__init__(first_equal, len(first_equal), np.flatnonzero(is_first))
        self._group_slots = self.first
        self._repeats = np.flatnonzero(~is_first)

    @cached_property
    def _slot_counts(self) -> Array:
        return self._slot_sums(lambda block: np.ones(1))

    def _slot_sums(self, terms: Terms) -> Array:
        sums = fill(terms, self._size, float)
        with np.errstate(all="ignore"):
            np.add.at(sums, self._slots[self._repeats], sums[self._repeats])
        return sums


def _bincount(slots: Array, terms: Array, size: int) -> Array:
    """`np.bincount`, without its conversions and without the interpreter's lock.

    A sparse row adds up its repeated entries when it is made dense.
    """
    # Imported here because checking or expanding a table should not wait for SciPy.
    from scipy import sparse

    if terms.dtype != np.float64 or not terms.flags.c_contiguous:
        floats = empty(len(terms), float)
        floats[:] = terms
        terms = floats
    # Filling the row afterwards spares the constructor's checks and copies.
    row = sparse.csr_array((1, max(size, 1)))
    row.data, row.indices = terms, slots
    row.indptr = np.array([0, len(slots)], slots.dtype)
    sums = empty(row.shape[1], float)
    row.toarray(out=sums.reshape(row.shape))
    return sums


def _positions_in(marked: Array, slots: Array) -> Array:
    """The positions of the slots that are marked."""

    def search(block: slice) -> Array:
        return np.asarray(block.start + np.flatnonzero(marked.take(slots[block], mode="clip")))

    return np.concatenate(list(over_blocks(search, len(slots), 2 * CACHED_ROWS)))


def group(frame: pd.DataFrame, columns: Sequence[Any]) -> Groups:
    """Group the rows by these columns. A missing value is a key like any other."""
    rows = len(frame)
    if rows and not len(columns):
        return _OneGroup(rows)
    keys: list[Key] = []
    will_be_hashed = False
    for name in columns:
        key = key_of(frame[name], will_be_hashed)
        if rows and key.size == rows and np.array_equal(key.codes, np.arange(rows)):
            # Every row differs, whatever the other columns hold.
            return Groups(np.arange(rows), rows, np.arange(rows))
        keys.append(key)
        will_be_hashed = will_be_hashed or not key.is_coded

    size = prod(key.size for key in keys)
    if max(_SMALL_TABLE, 2 * rows) < size < 2**63:
        # Of so many combinations, few may occur.
        keys = [number_key(_combine(keys, rows, size))]
        size = keys[0].size
    if size < 2**63:
        return Groups(_combine(keys, rows, size), size)
    return _group_by_hash(keys, rows)


def _group_by_hash(keys: Sequence[Key], rows: int) -> Groups:
    columns = [key.codes for key in keys]
    coded = [key for key in keys if key.is_coded]
    size = prod(key.size for key in coded)
    if len(coded) > 1 and size < 2**63:
        columns = [_combine(coded, rows, size), *(key.codes for key in keys if not key.is_coded)]
    first = first_equal_rows(columns)
    is_first = fill(lambda b: first[b] == np.arange(b.start, b.stop), rows, bool, CACHED_ROWS)
    if np.count_nonzero(is_first) > rows / 2:
        return _MostlyDistinct(first, is_first)
    return Groups(first, rows, np.flatnonzero(is_first))


def _combine(keys: Sequence[Key], rows: int, size: int) -> Array:
    """Read the keys as the digits of one number, which is below `size`."""

    def read_digits(block: slice) -> Array:
        number = np.zeros(block.stop - block.start, np.uint8)
        possible = 1
        for key in keys:
            # Narrow integers are faster. Their arithmetic is modular, so a code that does not fit
            # comes right when the least code is subtracted.
            possible *= key.size
            number = number.astype(np.min_scalar_type(possible), copy=False)
            number *= key.size
            number += key.codes[block].astype(number.dtype, copy=False)
            if key.least:
                number -= key.least % 2 ** (8 * number.itemsize)
        return number

    return fill(read_digits, rows, np.int32 if size < 2**31 else np.int64)


def worth_pooling(frame: pd.DataFrame, columns: Sequence[Any]) -> bool:
    """Whether rows repeat enough to repay grouping them all, as judged from a sample."""
    rows = len(frame)
    if rows <= _SMALL_TABLE or not columns:
        return True
    chosen = np.random.default_rng(0).choice(rows, 16 * isqrt(rows), replace=False, shuffle=False)
    chosen.sort()
    # One continuous column is often enough to settle it, so try that first.
    floats = [name for name in columns if frame[name].dtype.kind == "f"]
    for names in (floats[:1], list(columns)):
        counts = group(frame[names].take(chosen), names).sum(None)
        once, twice = int((counts == 1).sum()), int((counts == 2).sum())
        # The bias-corrected Chao1 estimate of the number of distinct rows in the whole table.
        distinct = len(counts) + once * (once - 1) / (2 * (twice + 1))
        if distinct > rows / 2:
            return False
    return True
