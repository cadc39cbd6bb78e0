"""The maximum-likelihood estimate of the dispersion φ.

At given means, the log-likelihood is

    ℓ(φ) = saturated(φ) − deviance / 2φ,

where saturated(φ) is its value if every mean equals its response. It is maximised over log φ by
Newton's method, with bisection as a safeguard.

Reference: Dunn and Smyth (2018), Generalized Linear Models With Examples in R.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from weightkinds.blocks import Array
from weightkinds.families.special import STENCIL, derivatives

_FEW_RECORDS = 1000  # With more, the likelihood is smooth and has one maximum.
_GRID = np.linspace(-4, 4, 321)  # Further starts, as changes in log φ.
_MAX_STEPS = 100
_LONGEST_STEP = 2.0
_CONVERGED = 1e-5  # Newton's method squares the error, so this last step leaves about 1e-10.
_ROUNDING = 1e-8  # A shorter step is rounding error, and would spoil a start that is exact.


class _Maximum(NamedTuple):
    log_likelihood: float
    log_dispersion: float
    is_smooth: bool


def maximise_dispersion(
    saturated: Callable[[Array], Array], deviance: float, records: int
) -> tuple[float, float]:
    """The dispersion that maximises the log-likelihood, and that maximum.

    The start is exact for the Gaussian and the inverse Gaussian, and close for the others. A peak
    that is sharper than theirs may be one of many, so a small table then gets further starts.
    """

    def log_likelihood(log_dispersions: Array) -> Array:
        dispersions = np.exp(log_dispersions)
        return np.asarray(saturated(dispersions) - deviance / (2 * dispersions))

    start = np.log(deviance / records)
    best = _newton(log_likelihood, start, records)
    if not best.is_smooth and records <= _FEW_RECORDS:
        highest = np.argsort(-log_likelihood(start + _GRID))[:3]
        starts = [best.log_dispersion, *(start + _GRID[highest])]
        best = max(_newton(log_likelihood, each, records) for each in starts)
    return float(np.exp(best.log_dispersion)), best.log_likelihood


def _newton(function: Callable[[Array], Array], position: float, records: int) -> _Maximum:
    """Newton's method, which halves the bracket in place of a step that would leave it."""
    low, high, is_smooth = -np.inf, np.inf, True
    for _ in range(_MAX_STEPS):
        values = function(position + STENCIL)
        slope, curvature = derivatives(values)
        # The Gaussian's curvature at its maximum is −records / 2.
        is_smooth = is_smooth and -2 * records < curvature < 0
        if slope > 0:
            low = position
        else:
            high = position
        step = -slope / curvature if curvature < 0 else np.sign(slope)
        step = float(np.clip(step, -_LONGEST_STEP, _LONGEST_STEP))
        if not low <= position + step <= high:
            step = (low + high) / 2 - position
        if abs(step) < _CONVERGED:
            break
        position += step
    if abs(step) < _ROUNDING:
        step = 0.0
    return _Maximum(float(values[0] + slope * step / 2), position + step, is_smooth)
