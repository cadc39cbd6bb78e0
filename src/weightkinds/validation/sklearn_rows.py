"""Records as the weighted rows that machine-learning libraries take."""

import numpy as np

from weightkinds.blocks import Array
from weightkinds.records.base import Records, or_ones, product


def weighted_rows(records: Records) -> tuple[Array, Array, Array]:
    """For each new row: the position of its record, its response and its weight.

    The weighted likelihood of these rows has its maximum where the records' likelihood does.
    """
    rows = np.flatnonzero(records.informative())
    used = records.take(rows)
    counts = used.outcome_counts
    if counts is None:
        weight = or_ones(product(used.multiplier, used.weight), len(rows))
        return rows, used.on_mean_scale().astype(float), weight.astype(float)
    sources, outcomes = np.nonzero(counts)
    copies = or_ones(used.multiplier, len(rows))[sources]
    return rows[sources], outcomes, counts[sources, outcomes] * copies.astype(float)
