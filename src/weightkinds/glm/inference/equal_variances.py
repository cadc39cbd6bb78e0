"""Bartlett's test of whether the standard deviations of `Summary` rows can be pooled.

With νᵢ = nᵢ − 1, their sum N and the pooled variance s², the statistic for k rows is

    (N log s² − Σ νᵢ log sᵢ²) / C,    where C = 1 + (Σ 1/νᵢ − 1/N) / 3(k − 1).

Reference: Bartlett (1937), Properties of sufficiency and statistical tests, Proceedings of the
Royal Society A 160.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtrc

from weightkinds.blocks import Array
from weightkinds.glm.inference.residuals import Residuals
from weightkinds.records.base import or_ones

# There is a note if the difference is both clear and large enough to matter.
_SIGNIFICANT = 0.01
_LARGE_RATIO = 1.5
_FEW_VALUES = 5  # Fewer rounded values than this are often all equal by chance.


@dataclass(frozen=True)
class WithinRowVariances:
    """The `sums` k, Σν, Σνs², Σν log s² and Σ1/ν, and the extremes of the variance s²."""

    sums: Array
    smallest: float = np.inf
    largest: float = 0.0

    @classmethod
    def of(cls, residuals: Residuals) -> Self:
        """Those of one batch. Rows that are not summaries add nothing."""
        records = residuals.rows.records
        if records.scatter is None:
            return cls(np.zeros(5))
        sizes = or_ones(records.size, len(records))
        used = (records.scatter > 0) | (sizes >= _FEW_VALUES)
        df, copies = sizes[used] - 1.0, or_ones(records.frequency, len(records))[used]
        variance = records.scatter[used] / (copies * df)
        with np.errstate(divide="ignore"):
            terms = [np.ones(len(df)), df, df * variance, df * np.log(variance), 1 / df]
        return cls(np.array(terms) @ copies, variance.min(initial=np.inf), variance.max(initial=0))

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        """Those of several batches."""
        sums = np.sum([part.sums for part in parts], axis=0)
        return cls(sums, min(part.smallest for part in parts), max(part.largest for part in parts))

    def note(self) -> str | None:
        """A warning, if the variances differ too much for one dispersion to describe them."""
        rows, df, squares, logs, reciprocals = self.sums
        if self.largest <= _LARGE_RATIO**2 * self.smallest:
            return None
        correction = 1 + (reciprocals - 1 / df) / (3 * (rows - 1))
        if chdtrc(rows - 1, (df * np.log(squares / df) - logs) / correction) > _SIGNIFICANT:
            return None
        return (
            f"the standard deviations of the rows range from {np.sqrt(self.smallest):.3g} to "
            f"{np.sqrt(self.largest):.3g}. They differ too much to pool, and these standard errors "
            'pool them. Pass cov="HC2" to use each row\'s own.'
        )
