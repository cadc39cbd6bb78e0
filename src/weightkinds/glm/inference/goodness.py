"""The deviance test of fit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weightkinds.display import Readable
from weightkinds.glm.inference.residuals import Residuals


@dataclass(frozen=True, repr=False)
class GoodnessOfFit(Readable):
    """The deviance, over the known dispersion, against χ².

    Attributes:
        statistic: The scaled deviance.
        df: Its degrees of freedom.
        p_value: The chance of a deviance as large, if the model is right.
        warning: Why not to trust that, if expected counts are small; otherwise None.
    """

    statistic: float
    df: int
    p_value: float
    warning: str | None = None

    def __str__(self) -> str:
        text = f"deviance {self.statistic:.6g} on {self.df:,} df, p = {self.p_value:.3g}"
        return f"{text} ({self.warning})" if self.warning else text


@dataclass(frozen=True)
class SmallCounts:
    """How many records' worth of expected counts are below 5, and the least of them."""

    few: float
    least: float

    @classmethod
    def of(cls, residuals: Residuals) -> "SmallCounts":
        each = residuals.rows.record_response
        cells = each.weight * residuals.model.mean(residuals.eta)
        if each.rest is not None:
            cells = np.vstack([cells, each.weight - cells])
        return cls(residuals.total((cells < 5).mean(axis=0)), float(cells.min()))

    @classmethod
    def merge(cls, parts: Sequence["SmallCounts"]) -> "SmallCounts":
        return cls(sum(part.few for part in parts), min(part.least for part in parts))

    def warning(self, records: int) -> str | None:
        """Cochran's rule: no expected count below 1, and at most a fifth of them below 5."""
        if self.few <= records / 5 and self.least >= 1:
            return None
        return (
            f"expected counts are too small to trust this: {self.few / records:.0%} are below 5, "
            f"and the least is {max(self.least, 0):.2g}"
        )
