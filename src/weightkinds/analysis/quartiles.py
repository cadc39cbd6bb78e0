"""Each group's weighted quartiles, sorting only the rows that lie near them."""

from functools import reduce

import numpy as np
import pandas as pd

from weightkinds.blocks import CACHED_ROWS, Array, fill, over_blocks
from weightkinds.conversion.grouping.groups import Groups, group, worth_pooling

_SHARES = np.array([[0.25], [0.5], [0.75]])
_BINS = 1024
_SAMPLE_ROWS = 1 << 15
_MARGINS = np.array([-0.01, 0.01])  # Over three standard errors of a share in such a sample.


def quartiles(
    values: Array, groups: Groups, weight: Array | None, total: Array, counted: bool
) -> Array:
    """Three rows, with a column for each group. `total` is each group's weight.

    If the weights are `counted`, these are NumPy's quartiles of the repeated values. Other weights
    have no "next value" to interpolate to, so each is the least value that reaches its share.
    """
    if weight is None and len(groups) == 1:
        return _of_one_group(values)
    codes = groups.codes
    if worth_pooling(pd.DataFrame({0: values}, copy=False), [0]):
        keys = {0: codes, 1: values} if len(groups) > 1 else {1: values}
        cells = group(pd.DataFrame(keys, copy=False), list(keys))
        values, codes, weight = values[cells.first], codes[cells.first], cells.sum(weight)
    if not counted:
        # A share that is reached exactly must not depend on the rounding of the weights' sum.
        return _reaching(_SHARES * total * (1 - 1e-11), values, codes, weight)
    places = _SHARES * (total - 1)
    ranks = np.vstack([np.floor(places), np.ceil(places)]) + 1
    below, above = np.split(_reaching(ranks, values, codes, weight), 2)
    return np.asarray(below + (above - below) * (places % 1))


def _of_one_group(values: Array) -> Array:
    """`np.quantile`, among the few values that a sample puts near each quartile."""
    sample = values[:: len(values) // _SAMPLE_ROWS + 1]
    brackets = np.quantile(sample, _SHARES + _MARGINS, method="nearest")

    def sift(block: slice) -> list[tuple[int, Array]]:
        part, found = values[block], []
        for low, high in brackets:
            below = part < low
            found.append((int(np.count_nonzero(below)), part.compress((part <= high) ^ below)))
        return found

    found = []
    blocks = zip(*over_blocks(sift, len(values), 4 * CACHED_ROWS), strict=True)
    for place, pieces in zip(_SHARES[:, 0] * (len(values) - 1), blocks, strict=True):
        near, rank = np.concatenate([p for _, p in pieces]), place - sum(n for n, _ in pieces)
        if not 0 <= rank <= len(near) - 1:  # The sample misled.
            near, rank = values, place
        near = np.partition(near, int(rank))[int(rank) :].astype(float)
        above = near[1:].min() if rank % 1 else near[0]
        found.append([near[0] + (above - near[0]) * (rank % 1)])
    return np.array(found)


def _reaching(targets: Array, values: Array, codes: Array, weight: Array | None) -> Array:
    """For each row of targets, each group's least value with that much weight at or below it."""
    count = targets.shape[1]
    bins = int(np.clip(len(values) // (8 * count), 1, _BINS))
    cells, step = _cells(values, codes, count, bins), max(CACHED_ROWS, 8 * count * bins)

    def weigh(block: slice) -> Array:
        return np.bincount(cells[block], None if weight is None else weight[block], count * bins)

    inside = reduce(np.add, over_blocks(weigh, len(cells), step)).reshape(count, bins)
    through = inside.cumsum(axis=1)
    wanted = np.zeros((count, bins), bool)
    for target in targets:
        wanted[np.arange(count), (through >= target[:, None]).argmax(axis=1)] = True

    rows = np.flatnonzero(fill(lambda b: wanted.take(cells[b]), len(cells), bool, CACHED_ROWS))
    if not len(rows):
        return np.full(targets.shape, np.nan)
    rows = rows[np.lexsort((values[rows], codes[rows]))]
    cells, codes = cells[rows], codes[rows]
    within = pd.Series(1 if weight is None else weight[rows], range(len(rows))).groupby(cells)
    reached = (through - inside).ravel()[cells] + within.cumsum().to_numpy()
    starts = np.searchsorted(codes, np.arange(count))
    short = np.array([np.bincount(codes, reached < target[codes], count) for target in targets])
    return np.asarray(values[rows].take(starts + short.astype(int), mode="clip"))


def _cells(values: Array, codes: Array, count: int, bins: int) -> Array:
    """Each row's group and bin, as one number. The bins span the middle of a sample."""
    low, high = np.quantile(values[:: len(values) // 4096 + 1], [0.05, 0.95])
    scale = min(bins / (high - low), 1e300) if high > low else 1.0

    def numbered(block: slice) -> Array:
        places: Array = values[block] - low
        places *= scale
        places.clip(0, bins - 1, out=places)
        return places if count == 1 else places.astype(np.intp) + bins * codes[block]

    return fill(numbered, len(values), np.min_scalar_type(-count * bins), CACHED_ROWS)
