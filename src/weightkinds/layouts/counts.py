"""Layouts for counts of events."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any, Self

from weightkinds.blocks import Array
from weightkinds.display import quote
from weightkinds.layouts.declaration import Role
from weightkinds.layouts.layout import Layout, fresh_name
from weightkinds.layouts.survey import Sampling
from weightkinds.records import Events
from weightkinds.records.base import refuse
from weightkinds.rules.rule import Rule

EXPOSURE = Role(
    "Column with the time or size at risk.",
    "non-negative",
    empties=True,
    meaning="is the exposure, so the model is for the rate",
    is_size=True,
)


class EventsLayout(Layout):
    """The layouts whose rows are events over an exposure."""

    record_type = Events

    @property
    def record(self) -> str:
        return "one count"

    def expanded(self, taken: Collection[Any]) -> Self:
        if "exposure" in self.roles and not self.frequency:
            raise refuse(
                f"expand the exposure {quote(self.roles['exposure'])}",
                "sharing the events out among units of exposure would invent where each one fell",
                "fit the rows as they are, or pool them with aggregate",
            )
        return replace(self, frequency=None)

    def aggregated(self, taken: Collection[Any]) -> "Count":
        exposure = self.roles.get("exposure") or fresh_name("exposure", {*taken, self.response})
        count = self.roles.get("count") or fresh_name("count", {*taken, exposure})
        return Count(count, exposure=exposure)

    def story(self) -> list[str]:
        if "exposure" not in self.roles:
            return [
                f"Each row is one count y of events, {quote(self.response)}, with mean r. Its "
                "likelihood is Poisson: r^y exp(-r) / y!. Doubling the rows doubles the evidence."
            ]
        return [
            f"Each row is a count y of events at a rate r over the exposure t, "
            f"{quote(self.roles['exposure'])}. Its likelihood is Poisson: (rt)^y exp(-rt) / y!.",
            "Doubling the exposure with the same count halves the rate, and adds no record.",
        ]

    def _exposure(self, records: Events) -> Array | None:
        if (records.exposure is None) == ("exposure" in self.roles):
            lost = "invented" if records.exposure is None else "lost"
            raise refuse(
                f"convert to {self!r}",
                f"the exposure would be {lost}",
                "give both layouts an exposure, or neither. To count each row as one unit of "
                "exposure, use aggregate",
            )
        return records.exposure


@dataclass(frozen=True, repr=False)
class Count(EventsLayout):
    """A count of events a row, over an exposure if there is one.

    >>> frame = pd.DataFrame({"claims": [3, 9], "years": [10.0, 20.0]})
    >>> wk.fit(wk.validate(frame, wk.Count("claims", exposure="years"))).predict().round(3).tolist()
    [0.4, 0.4]
    """

    kind = "count"

    count: Annotated[
        str,
        Role(
            "Column that counts events.",
            "count",
            "events are counted. For an amount, declare Measurement; for events per unit of "
            "exposure, Rate.",
        ),
    ]
    _: KW_ONLY
    exposure: Annotated[str | None, EXPOSURE] = None
    sampling: Sampling = None

    def to_records(self, count: Array, exposure: Array | None = None) -> Events:
        return Events(count=count, exposure=exposure)

    def to_columns(self, records: Events) -> dict[str, Any]:
        return {"count": records.count, "exposure": self._exposure(records)}

    def row_rules(self) -> list[Rule]:
        if not self.exposure:
            return []
        return [
            Rule(
                "events-need-exposure",
                (self.count, self.exposure),
                f"{quote(self.exposure)} can be 0 only where {quote(self.count)} is 0",
                lambda count, exposure: (exposure == 0) & (count > 0),
            )
        ]
