"""The dispersion that maximises a likelihood, and the likelihood there."""

from collections.abc import Callable

import numpy as np

from weightkinds.blocks import Array
from weightkinds.families.special import STENCIL, derivatives

_FEW_RECORDS = 1000
_SCAN = np.linspace(-4, 4, 321)


def at_best_dispersion(
    saturated: Callable[[Array], Array], deviance: float, records: int
) -> tuple[float, float]:
    """The dispersion φ that maximises saturated(φ) − deviance / 2φ, and that maximum.

    The start is exact for the Gaussian and the inverse Gaussian, and near for the others. A top
    that is sharper than theirs may be one ripple of many, which only many records smooth out.
    """

    def heights(logs: Array) -> Array:
        return np.asarray(saturated(np.exp(logs)) - deviance / (2 * np.exp(logs)))

    start = np.log(deviance / records)
    height, place, smooth = _top(heights, start, records)
    if not smooth and records <= _FEW_RECORDS:
        starts = start + _SCAN[np.argsort(-heights(start + _SCAN))[:3]]
        height, place, _ = max(_top(heights, each, records) for each in (place, *starts))
    return float(np.exp(place)), height


def _top(
    heights: Callable[[Array], Array], place: float, records: int
) -> tuple[float, float, bool]:
    """Newton's method, which halves the bracket in place of a step that would leave it."""
    low, high, smooth = -np.inf, np.inf, True
    for _ in range(100):
        values = heights(place + STENCIL)
        slope, curvature = derivatives(values)
        smooth &= -2 * records < curvature < 0
        low, high = (place, high) if slope > 0 else (low, place)
        step = float(np.clip(-slope / curvature if curvature < 0 else np.sign(slope), -2, 2))
        if not low <= place + step <= high:
            step = (low + high) / 2 - place
        if abs(step) < 1e-5:
            break
        place += step
    if abs(step) < 1e-8:  # Only rounding error, which would spoil a start that is exact.
        step = 0.0
    return float(values[0] + slope * step / 2), place + step, smooth
