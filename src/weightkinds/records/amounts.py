"""Totals that need not be whole, over an exposure."""

from dataclasses import dataclass
from math import nan
from typing import Self

from weightkinds.blocks import Array
from weightkinds.records.base import Records, or_ones
from weightkinds.records.sufficient import Grouping, Sufficient, summed


@dataclass(frozen=True, kw_only=True)
class Amounts(Records):
    """Each row is a `quantity` of 0 or more that accrued over an `exposure`."""

    noun = "amounts"
    predicted = ("rate", "amount")
    pooling_changes = ("Tweedie's power",)

    quantity: Array
    exposure: Array | None = None

    @property
    def amount(self) -> Array:
        return self.quantity

    @property
    def weight(self) -> Array | None:
        return self.exposure

    @property
    def known_dispersion(self) -> bool:
        return False

    def pooled(self, groups: Grouping) -> Self:
        return type(self)(
            quantity=self.added(groups, self.quantity, "units of the amount"),
            exposure=self.added(groups, self.exposure, "units of exposure"),
        )

    def sufficient(self, groups: Grouping) -> Sufficient:
        pooled = self.pooled(groups)
        exposure = summed(or_ones(pooled.exposure, len(pooled)), groups)
        return Sufficient({"amount": summed(pooled.quantity, groups), "exposure": exposure})

    def log_constant(self) -> float:
        """What is free of the mean still depends on the dispersion and the power."""
        return nan
