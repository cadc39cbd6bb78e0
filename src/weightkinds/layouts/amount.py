"""Totals that need not be whole, over an exposure."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any, Self

from weightkinds.blocks import Array
from weightkinds.display import quote
from weightkinds.layouts.declaration import Role
from weightkinds.layouts.exposure import EXPOSURE, ExposureLayout
from weightkinds.layouts.survey import Sampling
from weightkinds.records import Amounts
from weightkinds.rules.rule import Rule


@dataclass(frozen=True, repr=False)
class Amount(ExposureLayout):
    """A total of 0 or more a row, not necessarily whole, over an exposure if there is one.

    It may be a cost over policy-years, or over claims.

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
