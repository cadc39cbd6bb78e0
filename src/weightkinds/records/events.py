"""Counts of events over an exposure."""

from dataclasses import dataclass
from typing import Self

from weightkinds.blocks import Array
from weightkinds.records.base import Grouping, Records, finite, product


@dataclass(frozen=True, kw_only=True)
class Events(Records):
    families = ("poisson",)
    noun = "counts of events"

    count: Array
    exposure: Array | None = None

    @property
    def amount(self) -> Array:
        return self.count

    @property
    def weight(self) -> Array | None:
        return self.exposure

    def pooled(self, groups: Grouping) -> Self:
        if self.exposure is None:
            exposure = self.counted(groups, None, "records")
        elif self.exposure.dtype.kind == "f":
            exposure = finite(groups.sum(product(self.frequency, self.exposure)))
        else:
            exposure = self.counted(groups, self.exposure, "units of exposure")
        return type(self)(count=self.counted(groups, self.count, "events"), exposure=exposure)
