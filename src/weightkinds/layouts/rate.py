"""Events per unit of exposure, and the counts recovered from them."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np

from weightkinds.blocks import Array
from weightkinds.display import quote
from weightkinds.layouts.counts import EXPOSURE, EventsLayout
from weightkinds.layouts.declaration import Role
from weightkinds.records import Events
from weightkinds.records.base import or_ones, refuse
from weightkinds.rules.rule import Rule


@dataclass(frozen=True, repr=False)
class Rate(EventsLayout):
    """Events per unit of exposure. Exactly one whole count must give each rate.

    >>> frame = pd.DataFrame({"claims": [0.3, 0.45], "years": [10, 20]})
    >>> wk.aggregate(wk.validate(frame, wk.Rate("claims", exposure="years"))).frame
       years  count
    0     30     12
    """

    kind = "rate"

    rate: Annotated[str, Role("Column of events per unit of exposure.", "non-negative")]
    _: KW_ONLY
    exposure: Annotated[str, EXPOSURE]

    def to_records(self, rate: Array, exposure: Array) -> Events:
        count = np.multiply(rate, exposure, dtype=float).round()
        return Events(count=count.astype(np.int64), exposure=exposure)

    def to_columns(self, records: Events) -> dict[str, Any]:
        exposure = or_ones(self._exposure(records), len(records))
        rate = records.count / np.where(exposure > 0, exposure, 1)
        if _has_no_count(rate, exposure).any():
            why = "a rate has too few digits for so many events, so their count would be lost"
            raise refuse(f"convert to {self!r}", why, "keep the Count")
        return {"rate": rate, "exposure": exposure}

    def row_rules(self) -> list[Rule]:
        demand = f"{quote(self.rate)} times {quote(self.exposure)} must be one whole count"
        hint = "a rate that was rounded, or is per 1,000, gives no count. Declare the Count."
        return [Rule("rate-count", (self.rate, self.exposure), demand, _has_no_count, hint)]


def _has_no_count(rate: Array, exposure: Array) -> Array:
    """Allows for the rounding of each column's type, and for the 15 digits of a spreadsheet."""
    floats = [np.finfo(each.dtype).eps for each in (rate, exposure) if each.dtype.kind == "f"]
    events = np.multiply(rate, exposure, dtype=float)
    error = events * float(max([1e-14, *floats]))
    unclear = (np.abs(events - events.round()) > error) | (error >= 0.5)
    return np.asarray(unclear | ((exposure == 0) & (rate > 0)))
