"""The dispersion that maximises a likelihood, and the likelihood there."""

from collections.abc import Callable

import numpy as np

from weightkinds.blocks import Array
from weightkinds.errors import NotEstimable
from weightkinds.families.special import STENCIL, derivatives


def at_best_dispersion(
    saturated: Callable[[Array], Array], deviance: float, records: int
) -> tuple[float, float]:
    """The dispersion φ that maximises saturated(φ) − deviance / 2φ, and that maximum.

    The start is exact for the Gaussian and the inverse Gaussian, and near for the others.
    """
    dispersion = deviance / records
    for _ in range(50):
        around = dispersion * np.exp(STENCIL)
        values = saturated(around) - deviance / (2 * around)
        slope, curvature = derivatives(values)
        step = float(np.clip(-slope / curvature if curvature < 0 else np.sign(slope), -2, 2))
        if abs(step) < 1e-8:
            return dispersion, float(values[0])
        dispersion *= np.exp(step)
        if abs(step) < 1e-5:
            return float(dispersion), float(values[0] + slope * step / 2)
    raise NotEstimable("No dispersion maximises the likelihood.")
