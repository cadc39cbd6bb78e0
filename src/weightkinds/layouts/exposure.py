"""Layouts for a total over an exposure: a count of events, or an amount."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any, ClassVar, Self

from weightkinds.blocks import Array
from weightkinds.display import quote
from weightkinds.layouts.declaration import Role
from weightkinds.layouts.layout import Layout, fresh_name
from weightkinds.layouts.survey import Sampling
from weightkinds.records import Amounts, Events, Records, refuse
from weightkinds.rules.rule import Rule

EXPOSURE = Role(
    "Column with the time or size at risk.",
    "non-negative",
    empties=True,
    meaning="is the exposure, so the model is for the rate",
    is_size=True,
)


class ExposureLayout(Layout):
    """The base class of the layouts that may have an argument `exposure`.

    Attributes:
        what: What accrues over the exposure, such as "events", for messages.
    """

    what: ClassVar[str]

    def expanded(self, taken: Collection[Any]) -> Self:
        if "exposure" in self.roles and not self.frequency:
            raise refuse(
                f"expand the exposure {quote(self.roles['exposure'])}",
                f"sharing the {self.what} out among units of exposure would invent where each "
                "one fell",
                "fit the rows as they are, or pool them with aggregate",
            )
        return replace(self, frequency=None)

    def pooled_exposure(self, taken: Collection[Any]) -> str:
        """The name of the exposure after `aggregate`, which counts each row as one unit of it.

        Args:
            taken: The names that new columns must avoid.

        Returns:
            The layout's own exposure, or else a new name.
        """
        return self.roles.get("exposure") or fresh_name("exposure", {*taken, self.response})

    def exposure_of(self, records: Records) -> Array | None:
        """The records' exposure, for `to_columns`.

        Args:
            records: The records to be written.

        Returns:
            The exposure, or None if the layout has none.

        Raises:
            InexactConversion: An exposure would be lost or invented.
        """
        if (records.weight is None) == ("exposure" in self.roles):
            lost = "invented" if records.weight is None else "lost"
            raise refuse(
                f"convert to {self!r}",
                f"the exposure would be {lost}",
                "give both layouts an exposure, or neither. To count each row as one unit of "
                "exposure, use aggregate",
            )
        return records.weight

    def exposure_rules(self, code: str) -> list[Rule]:
        """The rule that the total is 0 where the exposure is 0, if there is an exposure.

        Args:
            code: The name of the rule.

        Returns:
            A list of one rule, or an empty list.
        """
        if "exposure" not in self.roles:
            return []
        total, exposure = self.response, self.roles["exposure"]
        demand = f"{quote(exposure)} can be 0 only where {quote(total)} is 0"
        columns = (total, exposure)
        return [Rule(code, columns, demand, lambda total, exposure: (exposure == 0) & (total > 0))]


class EventsLayout(ExposureLayout):
    """The base class of the layouts whose rows are counts of events over an exposure.

    A subclass declares its columns as dataclass fields, and defines `to_records` and `to_columns`
    for `wk.records.Events`. Every verb and every family for counts then works with it.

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
    """One count of events per row, with an optional exposure.

    Args:
        count: The column that counts the events.
        exposure: The column with the time or size at risk. A model is then for the rate.
        sampling: The column of survey weights, or a `Survey`. It excludes `frequency`.
        frequency: The column that counts the copies of each row.

    Raises:
        InvalidLayout: An argument is not a column's name, or one column has two roles.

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


@dataclass(frozen=True, repr=False)
class Amount(ExposureLayout):
    """One total per row, with an optional exposure.

    The total is 0 or more, and need not be whole: a cost over policy-years, say, or over claims.

    Args:
        amount: The column with the total.
        exposure: The column with the time or size at risk. A model is then for the rate.
        sampling: The column of survey weights, or a `Survey`. It excludes `frequency`.
        frequency: The column that counts the copies of each row.

    Raises:
        InvalidLayout: An argument is not a column's name, or one column has two roles.

    >>> frame = pd.DataFrame({"cost": [0, 812.5], "years": [1.5, 1.0]})
    >>> wk.aggregate(wk.validate(frame, wk.Amount("cost", exposure="years"))).frame
        cost  years
    0  812.5    2.5
    """

    kind = "amount"
    one_unit_per_row = True
    record_type = Amounts
    what = "amounts"

    amount: Annotated[
        str, Role("Column with a total, such as a cost.", "non-negative", is_total=True)
    ]
    _: KW_ONLY
    exposure: Annotated[str | None, EXPOSURE] = None
    sampling: Sampling = None

    @property
    def record(self) -> str:
        return "one amount"

    def aggregated(self, taken: Collection[Any]) -> Self:
        return replace(self, exposure=self.pooled_exposure(taken), frequency=None)

    def to_records(self, amount: Array, exposure: Array | None = None) -> Amounts:
        return Amounts(quantity=amount, exposure=exposure)

    def to_columns(self, records: Amounts) -> dict[str, Any]:
        return {"amount": records.quantity, "exposure": self.exposure_of(records)}

    def row_rules(self) -> list[Rule]:
        return self.exposure_rules("amount-needs-exposure")

    def story(self) -> list[str]:
        if not self.exposure:
            return [
                f"Each row is one amount, {quote(self.amount)}, with mean m and variance "
                "dispersion * m^p. Its likelihood is Tweedie with the power p, which allows "
                "exact zeros if p is below 2. Doubling the rows doubles the evidence."
            ]
        return [
            f"Each row is an amount, {quote(self.amount)}, that accrued at a mean rate m over the "
            f"exposure w, {quote(self.exposure)}. The amount divided by w has the variance "
            "dispersion * m^p / w. Its likelihood is Tweedie with the power p, which allows "
            "exact zeros if p is below 2.",
            "Doubling the exposure with the same amount halves the rate, and adds no record.",
        ]
