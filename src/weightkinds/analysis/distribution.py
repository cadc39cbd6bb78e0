"""Weighted quantiles in groups, by histogram selection.

One pass sums the weight in each of about a thousand bins. That shows which bin holds a quantile,
and only the rows of that bin are sorted.

Of Hyndman and Fan's (1996) definitions, counts use number 7, which interpolates between the
repeated values as NumPy and R do. Other weights use number 1: the least value x with F(x) ≥ p.
"""

from functools import reduce

import numpy as np
import pandas as pd

from weightkinds.blocks import CACHED_ROWS, Array, fill, over_blocks
from weightkinds.conversion.grouping.groups import Groups, group, worth_pooling

_MAX_BINS = 1024
_ROWS_PER_BIN = 8  # With fewer, the histogram would cost more than the sorting that it saves.
_ROWS_FOR_RANGE = 4096  # The bins span a sample of this size. It affects only the speed.
_ROWS_FOR_BRACKETS = 1 << 15
_BRACKET_MARGIN = 0.01  # Over three standard errors of a share in a sample of that size.
# A share that is reached exactly must not depend on the rounding of the weights' sum.
_SUM_TOLERANCE = 1e-11
_MAX_SCALE = 1e300  # The bins per unit must be finite even if the range is next to nothing.


class Distribution:
    """The distribution of some values in each group.

    Args:
        values: Each row's value. All must be finite.
        groups: The rows' groups.
        weight: Each row's weight; None for ones.
        total: Each group's total weight.
    """

    def __init__(self, values: Array, groups: Groups, weight: Array | None, total: Array) -> None:
        codes = groups.codes
        if worth_pooling(pd.DataFrame({0: values}, copy=False), [0]):
            keys = {0: codes, 1: values} if len(groups) > 1 else {1: values}
            ties = group(pd.DataFrame(keys, copy=False), list(keys))
            values, codes, weight = values[ties.first], codes[ties.first], ties.sum(weight)
        self._values, self._codes, self._weight, self._total = values, codes, weight, total
        bins = int(np.clip(len(values) // (_ROWS_PER_BIN * len(groups)), 1, _MAX_BINS))
        self._cells = _cells(values, codes, len(groups), bins)
        self._in_bin = _histogram(self._cells, weight, len(groups) * bins).reshape(-1, bins)

    def least_reaching(self, shares: Array) -> Array:
        """Definition 1. `shares` has a row per quantile, and one column or a column per group."""
        return self._at_weights(shares * self._total * (1 - _SUM_TOLERANCE))

    def interpolated(self, shares: Array) -> Array:
        """Definition 7, for weights that are counts. `shares` is as in `least_reaching`."""
        positions = shares * (self._total - 1)
        ranks = np.vstack([np.floor(positions), np.ceil(positions)]) + 1
        below, above = np.split(self._at_weights(ranks), 2)
        return np.asarray(below + (above - below) * (positions % 1))

    def _at_weights(self, targets: Array) -> Array:
        """For each row of targets, each group's least value with so much weight at or below it."""
        count = len(self._total)
        # A target of 0 asks for the least value that has any weight.
        targets = np.maximum(targets, np.finfo(float).tiny)
        through_bin = self._in_bin.cumsum(axis=1)
        wanted = np.zeros(through_bin.shape, bool)
        for target in targets:
            wanted[np.arange(count), (through_bin >= target[:, None]).argmax(axis=1)] = True

        marks = fill(lambda b: wanted.take(self._cells[b]), len(self._cells), bool, CACHED_ROWS)
        rows = np.flatnonzero(marks)
        if not len(rows):
            return np.full(targets.shape, np.nan)
        rows = rows[np.lexsort((self._values[rows], self._codes[rows]))]
        cells, codes = self._cells[rows], self._codes[rows]
        weight = np.ones(len(rows)) if self._weight is None else self._weight[rows]
        before_bin = (through_bin - self._in_bin).ravel()[cells]
        reached = before_bin + pd.Series(weight).groupby(cells).cumsum().to_numpy()

        starts = np.searchsorted(codes, np.arange(count))
        too_low = [np.bincount(codes, reached < target[codes], count) for target in targets]
        found = self._values[rows].take(starts + np.array(too_low, int), mode="clip")
        return np.where(self._total > 0, found, np.nan)


def select_unweighted(values: Array, shares: Array) -> Array:
    """`np.quantile` by the selection of Floyd and Rivest (1975), for one group without weights.

    A sample gives two values that almost surely enclose each quantile. One pass counts the values
    below them, and keeps the few between them. This is twice as fast as the histogram.
    """
    sample = values[:: len(values) // _ROWS_FOR_BRACKETS + 1]
    ends = np.column_stack([shares - _BRACKET_MARGIN, shares + _BRACKET_MARGIN]).clip(0, 1)
    brackets = np.quantile(sample, ends, method="nearest")

    def split_block(block: slice) -> list[tuple[int, Array]]:
        part, found = values[block], []
        for low, high in brackets:
            below = part < low
            found.append((int(np.count_nonzero(below)), part.compress((part <= high) & ~below)))
        return found

    blocks = list(over_blocks(split_block, len(values), 4 * CACHED_ROWS))
    quantiles = np.empty(len(shares))
    for k, position in enumerate(shares * (len(values) - 1)):
        between = np.concatenate([block[k][1] for block in blocks])
        rank = position - sum(block[k][0] for block in blocks)
        if not 0 <= rank <= len(between) - 1:  # The sample was misleading.
            between, rank = values, position
        rest = np.partition(between, int(rank))[int(rank) :].astype(float)
        above = rest[1:].min() if rank % 1 else rest[0]
        quantiles[k] = rest[0] + (above - rest[0]) * (rank % 1)
    return quantiles


def _cells(values: Array, codes: Array, count: int, bins: int) -> Array:
    """Each row's group and bin, as one number. The outer bins take the tails."""
    low, high = np.quantile(values[:: len(values) // _ROWS_FOR_RANGE + 1], [0.05, 0.95])
    scale = min(bins / (high - low), _MAX_SCALE) if high > low else 1.0

    def numbered(block: slice) -> Array:
        places: Array = values[block] - low
        places *= scale
        places.clip(0, bins - 1, out=places)
        return places if count == 1 else places.astype(np.intp) + bins * codes[block]

    smallest_signed_type = np.min_scalar_type(-count * bins)
    return fill(numbered, len(values), smallest_signed_type, CACHED_ROWS)


def _histogram(cells: Array, weight: Array | None, size: int) -> Array:
    def of_block(block: slice) -> Array:
        return np.bincount(cells[block], None if weight is None else weight[block], size)

    block_rows = max(CACHED_ROWS, _ROWS_PER_BIN * size)
    return reduce(np.add, over_blocks(of_block, len(cells), block_rows))
