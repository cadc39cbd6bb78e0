"""Confidence intervals for means, totals and shares.

A mean or a total gets estimate ± t × se. A share gets that interval on the logit scale. A share of
0 or 1 has a standard error of 0, so it gets Clopper and Pearson's bound at the effective sample
size, as in Korn and Graubard (1998), "Confidence intervals for proportions with small expected
number of positive counts estimated from survey data", Survey Methodology 24.
"""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import numpy as np
from scipy import special

from weightkinds.blocks import Array
from weightkinds.display import cell
from weightkinds.errors import InvalidOption


def checked_level(level: object) -> float:
    """A confidence level, as a float."""
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InvalidOption(f"level= must be between 0 and 1, as in 0.95, not {cell(level)}.")
    return float(level)


@dataclass(frozen=True)
class Intervals:
    """How to make the intervals of each group.

    Attributes:
        level: The confidence level.
        df: The degrees of freedom. With none, there is no interval.
        n: The number of records or trials.
        effective_n: Finds the effective sample size. Only shares need it.
        counted: Whether the units are independent and of equal weight.
    """

    level: float
    df: Array
    n: Array
    effective_n: Callable[[], Array]
    counted: bool

    def symmetric(self, estimate: Array, se: Array) -> tuple[Array, Array]:
        """The lower and upper ends of a t interval."""
        margin = self._t(self.df) * se
        return estimate - margin, estimate + margin

    def of_share(self, share: Array, se: Array) -> tuple[Array, Array]:
        """The lower and upper ends for a share. They lie between 0 and 1."""
        share = share.clip(0, 1)
        ends = self.symmetric(special.logit(share), se / (share * (1 - share)))
        lower, upper = special.expit(ends)
        bound = np.where(np.isnan(se), np.nan, self.unseen_share())
        lower = np.select([share == 0, share == 1], [0, 1 - bound], lower)
        upper = np.select([share == 0, share == 1], [bound, 1], upper)
        blank = np.isnan(bound) & ((share == 0) | (share == 1))
        return np.where(blank, np.nan, lower), np.where(blank, np.nan, upper)

    def unseen_share(self) -> Array:
        """The upper bound for the share of something that no sampled unit has."""
        size = self.effective_n()
        if not self.counted:
            size = size * np.minimum(self._t(self.n - 1) / self._t(self.df), 1) ** 2
        return np.asarray(-np.expm1(np.log((1 - self.level) / 2) / size))

    def _t(self, df: Array) -> Array:
        return np.asarray(special.stdtrit(np.where(df > 0, df, np.nan), (1 + self.level) / 2))
