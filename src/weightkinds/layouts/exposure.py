"""What the layouts of events and of amounts share: a total over an exposure."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, ClassVar, Self

from weightkinds.blocks import Array
from weightkinds.display import quote
from weightkinds.layouts.declaration import Role
from weightkinds.layouts.layout import Layout, fresh_name
from weightkinds.records import Records, refuse
from weightkinds.rules.rule import Rule

EXPOSURE = Role(
    "Column with the time or size at risk.",
    "non-negative",
    empties=True,
    meaning="is the exposure, so the model is for the rate",
    is_size=True,
)


class ExposureLayout(Layout):
    """The layouts that may have an argument `exposure`, and `what` accrues over it."""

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
        """The name of the exposure after `aggregate`, which counts each row as one unit of it."""
        return self.roles.get("exposure") or fresh_name("exposure", {*taken, self.response})

    def exposure_of(self, records: Records) -> Array | None:
        """The records' exposure. Refuses to lose or to invent one."""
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
        """That nothing accrues without exposure."""
        if "exposure" not in self.roles:
            return []
        total, exposure = both = self.response, self.roles["exposure"]
        demand = f"{quote(exposure)} can be 0 only where {quote(total)} is 0"
        return [Rule(code, both, demand, lambda total, exposure: (exposure == 0) & (total > 0))]
