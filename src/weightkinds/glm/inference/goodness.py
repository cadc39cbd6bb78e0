"""The deviance goodness-of-fit test.

If the model is right and the expected counts are large, deviance / dispersion follows χ² on the
residual degrees of freedom.

Reference: Cochran (1954), Some methods for strengthening the common χ² tests, Biometrics 10.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from weightkinds.display import Readable
from weightkinds.glm.inference.residuals import Residuals

# Cochran's rule: no expected count below 1, and at most a fifth of them below 5.
SMALL_COUNT = 5
_SMALLEST_COUNT = 1
_MAX_SMALL_SHARE = 0.2


def meets_cochrans_rule(least_expected: float, small_share: float) -> bool:
    """Whether χ² is a good approximation. `small_share` of the counts are below `SMALL_COUNT`."""
    return least_expected >= _SMALLEST_COUNT and small_share <= _MAX_SMALL_SHARE


@dataclass(frozen=True, repr=False)
class GoodnessOfFit(Readable):
    """The result of the deviance goodness-of-fit test.

    Attributes:
        statistic: The deviance, divided by the known dispersion.
        df: Its degrees of freedom.
        p_value: The probability of a deviance as large, if the model is right.
        warning: Why not to trust that, if expected counts are small; otherwise None.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> wk.fit(data, "dose").goodness_of_fit().df
    6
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
    """The expected counts that are too small for the test.

    Attributes:
        small: Over all records, the sum of the share of each one's counts that are small.
        least: The smallest expected count.
    """

    small: float
    least: float

    @classmethod
    def of(cls, residuals: Residuals) -> Self:
        response = residuals.rows.record_response
        expected = response.weight * residuals.model.mean(residuals.eta)
        if response.rest is not None:
            expected = np.vstack([expected, response.weight - expected])
        return cls(residuals.total((expected < SMALL_COUNT).mean(axis=0)), float(expected.min()))

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        return cls(sum(part.small for part in parts), min(part.least for part in parts))

    def warning(self, records: int) -> str | None:
        """Why not to trust the test, or None if Cochran's rule holds."""
        share = self.small / records
        if meets_cochrans_rule(self.least, share):
            return None
        return (
            f"expected counts are too small to trust this: {share:.0%} are below 5, "
            f"and the least is {max(self.least, 0):.2g}"
        )
