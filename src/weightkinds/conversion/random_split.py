"""Random assignment of units to parts of given sizes.

Copies of rows are drawn from the multivariate hypergeometric distribution, and whole units by
a random permutation or, within strata, by systematic sampling.
"""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from weightkinds.blocks import Array

# A sample of at most this many copies is drawn one by one.
_DRAWN_SINGLY = 1 << 10


def draw_copies(random: Generator, copies: Array, wanted: int) -> Array:
    """How many copies of each row are in a simple random sample of `wanted` copies.

    NumPy draws from the multivariate hypergeometric distribution only below 10⁹ copies. So toss a
    coin for every copy, with one binomial draw per row. Given their number, the copies that came
    up heads are a simple random sample. What remains is to draw the surplus from them, or the
    shortfall from the others. That is about √wanted copies, so three rounds bring 10¹⁵ down to a
    few that are drawn one by one.
    """
    total = int(copies.sum())
    if 2 * wanted > total:
        return np.asarray(copies - draw_copies(random, copies, total - wanted))
    if wanted <= _DRAWN_SINGLY:
        places = random.choice(total, wanted, replace=False, shuffle=False)
        return np.bincount(np.cumsum(copies).searchsorted(places, "right"), minlength=len(copies))
    heads = random.binomial(copies, wanted / total)
    surplus = int(heads.sum()) - wanted
    if surplus > 0:
        return np.asarray(heads - draw_copies(random, heads, surplus))
    return np.asarray(heads + draw_copies(random, copies - heads, -surplus))


def assign_parts(random: Generator, sizes: Sequence[int], strata: Array | None) -> Array:
    """The part of each unit. Every stratum is divided in about the same shares as the whole."""
    parts = np.repeat(np.arange(len(sizes)), sizes)
    if strata is None:
        return random.permutation(parts)
    # Spread each part evenly along one sequence, such as A B A A B A for sizes 4 and 2.
    positions = np.concatenate([(np.arange(size) + 0.5) / size for size in sizes])
    sequence = parts[np.argsort(positions, kind="stable")]
    # Shuffle the strata, and the units within each. Then follow the sequence from a random start.
    shuffled_strata = random.permutation(int(strata.max()) + 1)[strata]
    units = np.lexsort((random.permutation(len(parts)), shuffled_strata))
    assigned = np.empty_like(parts)
    assigned[units] = np.roll(sequence, random.integers(len(parts)))
    return assigned
