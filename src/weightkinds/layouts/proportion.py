"""Shares of trials, and the counts recovered from them."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import quote
from weightkinds.layouts.declaration import Role, Setting, require_flag
from weightkinds.layouts.rounding import Decimals, QuotientLayout, epsilon_of
from weightkinds.layouts.trials import TRIALS, TrialsLayout
from weightkinds.records import Trials
from weightkinds.records.base import or_ones
from weightkinds.rules.numbers import EPSILON
from weightkinds.rules.rule import Rule

# The relative error of a share that a spreadsheet or R has saved with 15 significant digits.
_FIFTEEN_DIGITS = 5e-15


@dataclass(frozen=True, repr=False)
class Proportion(TrialsLayout, QuotientLayout):
    """A group of trials per row, with the share that succeeded.

    The count of successes is recovered from each share, so exactly one count must give it.

    Args:
        proportion: The column with the share of successes.
        trials: The column that counts the trials.
        percent: Whether the shares run from 0 to 100, and not from 0 to 1.
        decimals: The number of decimal places to which the shares were rounded, if they were.
        frequency: The column that counts the copies of each row.

    Raises:
        InvalidLayout: An option has a wrong value, or one column has two roles.

    >>> frame = pd.DataFrame({"cured": [62], "patients": [21]})
    >>> layout = wk.Proportion("cured", trials="patients", percent=True, decimals=0)
    >>> wk.aggregate(wk.validate(frame, layout)).frame
       patients  successes
    0        21         13
    """

    kind = "proportion"

    proportion: Annotated[
        str, Role("Column with the share of trials that succeeded.", "real", may_be_missing=True)
    ]
    _: KW_ONLY
    trials: Annotated[str, TRIALS]
    percent: Annotated[bool, Setting("The shares run from 0 to 100.")] = False
    decimals: Decimals = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_flag("percent", self.percent)

    @property
    def in_percent(self) -> bool:
        return self.percent

    @property
    def _full_scale(self) -> int:
        return 100 if self.percent else 1

    def count_range(self, quotients: Array, sizes: Array) -> tuple[Array, Array]:
        epsilon = epsilon_of(quotients)
        shares, trials = quotients.astype(float), sizes.astype(float)

        def possible(error: Array) -> tuple[Array, Array]:
            least, most = self.counts_within(shares, trials, self._full_scale, error)
            return least, np.minimum(most, trials)

        least, most = possible((shares + self.rounding) * (epsilon + EPSILON))
        # If no count fits, allow for a file with 15 digits, and for a share that was computed as
        # 1 - y/m, whose absolute error is that of a number near 1.
        wider = shares * max(2 * epsilon, _FIFTEEN_DIGITS) + epsilon * self._full_scale / 2
        no_count = least > most
        if no_count.any():
            wider_least, wider_most = possible(wider)
            least = np.where(no_count, wider_least, least)
            most = np.where(no_count, wider_most, most)
        most[self.has_more_places(shares, wider)] = -1
        least[trials == 0] = most[trials == 0] = 0
        return least, most

    def to_records(self, proportion: Array, trials: Array) -> Trials:
        return Trials(successes=self.counts(proportion, trials), trials=trials)

    def to_columns(self, records: Trials) -> dict[str, Any]:
        trials = or_ones(records.trials, len(records))
        shares = records.successes * float(self._full_scale) / np.where(trials > 0, trials, np.nan)
        shares = self.rounded(np.minimum(shares, self._full_scale))
        instead = "keep more decimals, or convert to Binomial"
        self.require_counts(records.successes, shares, trials, instead)
        return {"proportion": shares, "trials": records.trials}

    def row_rules(self) -> list[Rule]:
        name = quote(self.proportion)
        demand = f"exactly one count of successes must give {name}"
        return [
            self.missing_rule(),
            Rule(
                "proportion-range",
                (self.proportion,),
                f"{name} must be between 0 and {self._full_scale}",
                lambda share: (share < 0) | (share > self._full_scale),
                self._range_hint,
                interval="real",
            ),
            self.count_rule("proportion-count", demand, self._count_hint),
        ]

    def _range_hint(self, sample: pd.DataFrame) -> str:
        shares = self.read(sample[self.proportion]).values
        if (shares < 0).any():
            return ""
        counts = f"Binomial({quote(self.proportion)}, trials={quote(self.trials)})"
        if self.percent or (shares > 100).any():
            return f"if these are counts, declare {counts}."
        return f"if these are percentages, declare percent=True; if counts, {counts}."

    def _count_hint(self, sample: pd.DataFrame) -> str:
        shares = self.read(sample[self.proportion]).values
        if self.percent and (shares[np.isfinite(shares)] <= 1).all():
            return "no value is above 1. If these are plain shares, leave out percent=True."
        settle = "only the original counts can settle this. Declare them with Binomial."
        return self.decimals_hint(shares) or settle
