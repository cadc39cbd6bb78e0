"""Layouts for counts of events."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from weightkinds.blocks import Array
from weightkinds.display import quote
from weightkinds.layouts.declaration import Role
from weightkinds.layouts.exposure import EXPOSURE, ExposureLayout
from weightkinds.layouts.layout import fresh_name
from weightkinds.layouts.survey import Sampling
from weightkinds.records import Events
from weightkinds.rules.rule import Rule


class EventsLayout(ExposureLayout):
    """The layouts whose rows are events over an exposure. Their records are `Events`.

    >>> isinstance(wk.Rate("claims", exposure="years"), wk.EventsLayout)
    True
    """

    record_type = Events
    what = "events"

    @property
    def record(self) -> str:
        return "one count"

    def aggregated(self, taken: Collection[Any]) -> "Count":
        exposure = self.pooled_exposure(taken)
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


@dataclass(frozen=True, repr=False)
class Count(EventsLayout):
    """A count of events a row, over an exposure if there is one.

    >>> frame = pd.DataFrame({"claims": [3, 9], "years": [10.0, 20.0]})
    >>> wk.fit(wk.validate(frame, wk.Count("claims", exposure="years"))).predict().round(3).tolist()
    [0.4, 0.4]
    """

    kind = "count"
    one_unit_per_row = True

    count: Annotated[
        str,
        Role(
            "Column that counts events.",
            "count",
            "events are counted. For a total such as a cost, declare Amount; for events per "
            "unit of exposure, Rate; for a measured value, Measurement.",
            is_total=True,
        ),
    ]
    _: KW_ONLY
    exposure: Annotated[str | None, EXPOSURE] = None
    sampling: Sampling = None

    def to_records(self, count: Array, exposure: Array | None = None) -> Events:
        return Events(count=count, exposure=exposure)

    def to_columns(self, records: Events) -> dict[str, Any]:
        return {"count": records.count, "exposure": self.exposure_of(records)}

    def row_rules(self) -> list[Rule]:
        return self.exposure_rules("events-need-exposure")
