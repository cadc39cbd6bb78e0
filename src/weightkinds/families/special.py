"""Functions that keep their digits where the textbook forms cancel."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import gammaln

from weightkinds.blocks import Array

SERIES_FROM = 30.0
STEP = 0.005
STENCIL = STEP * np.array([0, -1, 1, -2, 2])


def ratio_gap(a: Array, b: Array) -> Array:
    """a / b − 1 − log(a / b)."""
    excess = (a - b) / b
    return np.asarray(excess - np.where(excess > -0.5, np.log1p(excess), np.log(a / b)))


def stirling(x: Any) -> Array:
    """What Stirling's formula misses: log Γ(x) − (x − ½) log x + x − ½ log 2π."""
    x = np.atleast_1d(np.asarray(x, float))
    u = 1 / (x * x)
    result: Array = (1 / 12 - u * (1 / 360 - u * (1 / 1260 - u / 1680))) / x
    small = x < SERIES_FROM
    x = x[small]
    result[small] = gammaln(x) - (x - 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2
    return result


def tabulated(function: Callable[[Array], Array], counts: Array) -> Array:
    """A function of whole numbers. Where they are small, each is worked out only once."""
    most = counts.max(initial=0)
    if not most < len(counts):
        return function(counts)
    with np.errstate(all="ignore"):  # The table may hold counts that nobody asked for.
        return function(np.arange(most + 1.0))[counts.astype(np.intp)]


def derivatives(values: Any) -> tuple[Any, Any]:
    """The first and second derivatives of a function, from its values at the `STENCIL`."""
    centre, below, above, far_below, far_above = values
    slope = (8 * (above - below) - (far_above - far_below)) / (12 * STEP)
    curvature = (16 * (above + below) - (far_above + far_below) - 30 * centre) / (12 * STEP**2)
    return slope, curvature
