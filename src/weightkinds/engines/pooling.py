"""`aggregate` and `compress`, block by block.

Pooling rows that are already pooled gives what pooling the original rows would. So each block is
pooled by the in-memory verb, and so is the stack of the results.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from weightkinds.conversion import aggregate, compress
from weightkinds.conversion.assembly import concatenate
from weightkinds.conversion.grouping.groups import group
from weightkinds.display import quote
from weightkinds.engines.passes import Examine, Pass
from weightkinds.errors import TooLarge
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset
from weightkinds.validation.dataset import trusted

# The default limit on the rows that a cluster or a database sends back as one dataset.
MAX_POOLED_ROWS = 5_000_000
_COLUMNS_NAMED = 3
# Pooled blocks are small, so many of them can wait for one merge.
_FAN_IN = 8


@dataclass(frozen=True)
class Pooling:
    """A verb that pools rows, the covariates that it keeps, and a limit on its result."""

    verb: Literal["aggregate", "compress"]
    by: Sequence[Any] | None = None
    max_rows: int | None = None

    def pool(self, data: Dataset[Layout]) -> Dataset[Layout]:
        verb = aggregate if self.verb == "aggregate" else compress
        pooled: Dataset[Layout] = verb(data, self.by)
        self.require_room(pooled)
        return pooled

    def merge(self, parts: Sequence[Dataset[Layout]]) -> Dataset[Layout]:
        return self.pool(stack(parts))

    def require_room(self, pooled: Dataset[Layout]) -> None:
        """Refuse a result past the limit, and name the columns that are likely to blame."""
        if self.max_rows is None or len(pooled) <= self.max_rows:
            return
        frame, layout, keys = pooled.frame, pooled.layout, pooled.covariates
        if self.verb == "compress":
            keys += tuple(name for name in layout.columns if name != layout.frequency)
        distinct = sorted(((len(group(frame, [name])), quote(name)) for name in keys), reverse=True)
        worst = ", ".join(f"{name} ({count:,})" for count, name in distinct[:_COLUMNS_NAMED])
        raise TooLarge(
            f"The result has passed {self.max_rows:,} rows, the limit for a local dataset. "
            f"The columns with the most distinct values so far are {worst}.\n"
            "Hint: leave such columns out of by=, or round them."
        )


def pooling_pass(pooling: Pooling, examine: Examine) -> Pass[Dataset[Layout]]:
    return Pass(examine, [pooling.pool], pooling.merge, _FAN_IN)


def stack(parts: Sequence[Dataset[Layout]]) -> Dataset[Layout]:
    """The rows of several blocks of one table, as one dataset."""
    return trusted(concatenate([part.frame for part in parts]), parts[0].layout)
