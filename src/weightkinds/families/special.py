"""Special functions, in forms that keep their digits where the textbook forms cancel.

The densities follow Loader (2000), "Fast and accurate computation of binomial probabilities". Each
log Γ is split into Stirling's formula, whose large terms cancel exactly, and a small error term:

    log Γ(x) = (x − ½) log x − x + ½ log 2π + stirling_error(x).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import gammaln

from weightkinds.blocks import Array

SERIES_FROM = 30.0  # From here on, four terms of an asymptotic series give every digit.

# Five-point central differences. This step balances their error, of order STEP⁴, against rounding.
STEP = 0.005
STENCIL = STEP * np.array([0, -1, 1, -2, 2])


def ratio_deviance(a: Array, b: Array) -> Array:
    """a / b − 1 − log(a / b), which is half the unit deviance of the gamma family."""
    excess = (a - b) / b
    log_ratio = np.where(excess > -0.5, np.log1p(excess), np.log(a / b))
    return np.asarray(excess - log_ratio)


def stirling_error(x: Any) -> Array:
    """log Γ(x), minus Stirling's formula for it."""
    x = np.atleast_1d(np.asarray(x, float))
    u = 1 / (x * x)
    result: Array = (1 / 12 - u * (1 / 360 - u * (1 / 1260 - u / 1680))) / x
    is_small = x < SERIES_FROM
    small = x[is_small]
    result[is_small] = (
        gammaln(small) - (small - 0.5) * np.log(small) + small - np.log(2 * np.pi) / 2
    )
    return result


def tabulated(function: Callable[[Array], Array], counts: Array) -> Array:
    """Apply a function to whole numbers. If they are small, it is computed once for each value."""
    largest = counts.max(initial=0)
    if not largest < len(counts):
        return function(counts)
    with np.errstate(all="ignore"):  # The table may hold counts that do not occur, such as 0.
        return function(np.arange(largest + 1.0))[counts.astype(np.intp)]


def derivatives(values: Any) -> tuple[Any, Any]:
    """The first and second derivatives of a function, from its values at the `STENCIL`."""
    centre, below, above, far_below, far_above = values
    first = (8 * (above - below) - (far_above - far_below)) / (12 * STEP)
    second = (16 * (above + below) - (far_above + far_below) - 30 * centre) / (12 * STEP**2)
    return first, second
