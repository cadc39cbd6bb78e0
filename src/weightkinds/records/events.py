"""Counts of events over an exposure."""

from dataclasses import dataclass
from typing import Self

from weightkinds.blocks import Array
from weightkinds.records.base import Records, or_ones
from weightkinds.records.sufficient import Grouping, Statistic, Sufficient, summed


@dataclass(frozen=True, kw_only=True)
class Events(Records):
    """Counts of events over an exposure. `Count` and `Rate` have these records.

    Args:
        count: The events in each row.
        exposure: The time or size at risk. None means one unit per row.

    >>> import numpy as np
    >>> wk.records.Events(count=np.array([3]), exposure=np.array([2.0])).on_mean_scale().tolist()
    [1.5]
    """

    noun = "counts of events"
    predicted = ("rate", "count")
    pooling_changes = ("negative binomial fits",)

    count: Array
    exposure: Array | None = None

    @property
    def amount(self) -> Array:
        return self.count

    @property
    def weight(self) -> Array | None:
        return self.exposure

    def pooled(self, groups: Grouping) -> Self:
        exposure = self.added(groups, self.exposure, "units of exposure")
        return type(self)(count=self.counted(groups, self.count, "events"), exposure=exposure)

    def sufficient(self, groups: Grouping) -> Sufficient:
        pooled = self.pooled(groups)
        exposure = summed(or_ones(pooled.exposure, len(pooled)), groups)
        return Sufficient({"count": Statistic(pooled.count), "exposure": exposure})

    def log_constant(self) -> float:
        from scipy.special import gammaln, xlogy

        count = self.count.astype(float)
        exposed = 0 if self.exposure is None else xlogy(count, self.exposure.astype(float))
        return self.over_records(exposed - gammaln(count + 1))
