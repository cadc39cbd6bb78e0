"""Deal units into parts of given sizes, at random."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from weightkinds.blocks import Array

_DRAWN_SINGLY = 1 << 10


def draw_copies(random: Generator, copies: Array, wanted: int) -> Array:
    """How many copies of each row are in a simple random sample of `wanted` of them.

    This is the multivariate hypergeometric law, which NumPy draws only below 10⁹ copies. Toss a
    coin for every copy, by one binomial a row: given their number, those that came up heads are a
    simple random sample. So it remains to draw the surplus from them, or the shortfall from the
    rest. That is about √wanted, so three rounds bring 10¹⁵ down to a few that are drawn singly.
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


def deal(random: Generator, sizes: Sequence[int], strata: Array | None) -> Array:
    """The part of each unit. Every stratum is shared out about as evenly as the whole is."""
    parts = np.repeat(np.arange(len(sizes)), sizes)
    if strata is None:
        return random.permutation(parts)
    # Line the units up by stratum, and deal along the line from a random start.
    turns = np.argsort(np.concatenate([(np.arange(n) + 0.5) / n for n in sizes]), kind="stable")
    places = random.permutation(int(strata.max()) + 1)[strata]
    line = np.lexsort((random.permutation(len(parts)), places))
    dealt = np.empty_like(parts)
    dealt[line] = np.roll(parts[turns], random.integers(len(parts)))
    return dealt
