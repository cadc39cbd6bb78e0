"""Events per unit of exposure, and the counts recovered from them."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import counted, quote
from weightkinds.layouts.declaration import Role, Setting, positive_number
from weightkinds.layouts.exposure import EXPOSURE, EventsLayout
from weightkinds.layouts.rounding import Decimals, QuotientLayout, epsilon_of
from weightkinds.records import Events
from weightkinds.records.base import or_ones
from weightkinds.rules.rule import Rule

# The relative error of rate × exposure, if a spreadsheet saved each with 15 significant digits.
_FIFTEEN_DIGITS_TWICE = 1e-14


@dataclass(frozen=True, repr=False)
class Rate(EventsLayout, QuotientLayout):
    """A rate of events per row, such as deaths per 100,000 people.

    The count of events is recovered from each rate, so exactly one count must give it. A model is
    fitted to the counts, and so its rates are per one unit of exposure.

    Args:
        rate: The column with the events per `per` units of exposure.
        exposure: The column with the time or size at risk.
        per: The number of units of exposure that a rate refers to.
        decimals: The number of decimal places to which the rates were rounded, if they were.
        frequency: The column that counts the copies of each row.

    Raises:
        InvalidLayout: An option has a wrong value, or one column has two roles.

    >>> frame = pd.DataFrame({"deaths": [12.4, 9.1], "people": [56_300, 21_900]})
    >>> layout = wk.Rate("deaths", exposure="people", per=100_000, decimals=1)
    >>> wk.aggregate(wk.validate(frame, layout)).frame
       people  count
    0   78200      9
    """

    kind = "rate"

    rate: Annotated[
        str, Role("Column of events per unit of exposure.", "non-negative", may_be_missing=True)
    ]
    _: KW_ONLY
    exposure: Annotated[str, EXPOSURE]
    per: Annotated[float, Setting("The rates are per this many units of exposure.")] = 1
    decimals: Decimals = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle("per", positive_number("per", self.per))

    def meanings(self) -> list[str]:
        unit = f"{quote(self.rate)} is per {self.per:,} units, but the model's rates are per 1"
        return [*super().meanings(), unit] if self.per != 1 else super().meanings()

    def story(self) -> list[str]:
        per = "" if self.per == 1 else f"{self.per:,} * "
        rounded = "" if self.decimals is None else f", rounded to {counted(self.decimals, 'place')}"
        written = f"{quote(self.rate)} holds {per}y / t{rounded}, from which y is recovered."
        first, *rest = super().story()
        return [f"{first} {written}", *rest]

    def count_range(self, quotients: Array, sizes: Array) -> tuple[Array, Array]:
        relative = max(_FIFTEEN_DIGITS_TWICE, epsilon_of(quotients), epsilon_of(sizes))
        rates = quotients.astype(float)
        error = (rates + self.rounding) * relative
        least, most = self.counts_within(rates, sizes.astype(float), self.per, error)
        least[sizes == 0] = most[sizes == 0] = 0
        most[self.has_more_places(rates, error) | ((sizes == 0) & (rates > 0))] = -1
        return least, most

    def to_records(self, rate: Array, exposure: Array) -> Events:
        return Events(count=self.counts(rate, exposure), exposure=exposure)

    def to_columns(self, records: Events) -> dict[str, Any]:
        exposure = or_ones(self.exposure_of(records), len(records))
        rate = self.rounded(records.count * float(self.per) / np.where(exposure > 0, exposure, 1))
        instead = "keep the Count" if self.decimals is None else "keep more decimals, or the Count"
        self.require_counts(records.count, rate, exposure, instead)
        return {"rate": rate, "exposure": exposure}

    def row_rules(self) -> list[Rule]:
        demand = f"exactly one count of events must give {quote(self.rate)}"
        return [self.missing_rule(), self.count_rule("rate-count", demand, self._count_hint)]

    def _count_hint(self, sample: pd.DataFrame) -> str:
        rounded = self.decimals_hint(self.read(sample[self.rate]).values)
        if self.per == 1:
            per = "the rates are per 1,000 or the like, declare per="
            return f"{rounded} If {per}." if rounded else f"if {per}."
        return rounded or "only the original counts can settle this. Declare them with Count."
