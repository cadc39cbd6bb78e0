"""Check and pool one block of a table, and merge what blocks give.

Streamed files and Dask both run these functions, and nothing else.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from weightkinds.conversion.aggregation import aggregate, compress
from weightkinds.conversion.assembly import concatenate
from weightkinds.conversion.grouping.groups import group
from weightkinds.display import quote
from weightkinds.errors import TooLarge
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset, Report
from weightkinds.validation.checking import check_block
from weightkinds.validation.dataset import trusted

_ROWS_BETWEEN_MERGES = 1 << 20


@dataclass(frozen=True)
class Partial:
    """What some consecutive blocks came to. `data` is None once any row is invalid."""

    report: Report
    data: Dataset[Layout] | None

    def finish(self) -> Dataset[Layout]:
        self.report.require()
        assert self.data is not None
        return self.data


@dataclass(frozen=True)
class Pooling:
    """A way to pool a table block by block, into at most `most_rows` rows."""

    layout: Layout
    verb: Literal["aggregate", "compress"]
    by: Sequence[Any] | None = None
    most_rows: int | None = None

    def of_block(self, frame: pd.DataFrame) -> Partial:
        report, data = check_block(frame, self.layout)
        return Partial(report, None if data is None else self._pool(data))

    def merge(self, partials: Sequence[Partial]) -> Partial:
        """Pooling what is already pooled gives what pooling the rows would."""
        report = Report.merge([partial.report for partial in partials])
        parts = [partial.data for partial in partials if partial.data is not None]
        if len(parts) < len(partials):
            return Partial(report, None)
        frame = concatenate([part.frame for part in parts])
        return Partial(report, self._pool(trusted(frame, parts[0].layout)))

    def fold(self, partials: Iterable[Partial]) -> Partial:
        """Merge a stream, often enough to bound memory and seldom enough to stay linear."""
        waiting: list[Partial] = []
        merged = pending = 0
        for partial in partials:
            waiting.append(partial)
            pending += len(partial.data or ())
            if pending > max(merged, _ROWS_BETWEEN_MERGES):
                waiting = [self.merge(waiting)]
                merged, pending = len(waiting[0].data or ()), 0
        return self.merge(waiting)

    def _pool(self, data: Dataset[Layout]) -> Dataset[Layout]:
        pooled = (aggregate if self.verb == "aggregate" else compress)(data, self.by)
        if self.most_rows is not None and len(pooled) > self.most_rows:
            frame = pooled.frame
            keys = pooled.covariates
            if self.verb == "compress":
                layout = pooled.layout
                keys += tuple(name for name in layout.columns if name != layout.frequency)
            distinct = [(len(group(frame, [name])), quote(name)) for name in keys]
            distinct.sort(reverse=True)
            worst = ", ".join(f"{name} ({count:,})" for count, name in distinct[:3])
            raise TooLarge(
                f"The result has passed {self.most_rows:,} rows, the limit for a local dataset. "
                f"The columns with the most distinct values so far are {worst}.\n"
                "Hint: leave such columns out of by=, or round them."
            )
        return pooled
