"""Totals that need not be whole, over an exposure."""

from dataclasses import dataclass
from math import nan
from typing import Self

from weightkinds.blocks import Array
from weightkinds.records.base import Records, or_ones
from weightkinds.records.sufficient import Grouping, Sufficient, summed


@dataclass(frozen=True, kw_only=True)
class Amounts(Records):
    """Totals of 0 or more over an exposure. `Amount` has these records.

    Args:
        quantity: The total in each row.
        exposure: The time or size over which it accrued. None means one unit per row.

    >>> import numpy as np
    >>> records = wk.records.Amounts(quantity=np.array([9.0]), exposure=np.array([2]))
    >>> records.on_mean_scale().tolist()
    [4.5]
    """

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
        """No constant splits off: every term depends on the dispersion or the power."""
        return nan
