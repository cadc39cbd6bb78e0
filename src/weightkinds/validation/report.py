"""What a check found."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import Readable, counted, html_table, html_text
from weightkinds.errors import InvalidData, InvalidLayout
from weightkinds.layouts import Layout, Violation
from weightkinds.rules.rule import HAS_RECORDS
from weightkinds.rules.violation import BadRows, warn_of_shrinking
from weightkinds.validation.frames import Frame, to_pandas
from weightkinds.validation.subsets import overwritten, subset

_FIELDS = ("rule", "columns", "count", "rows", "lines", "message")


@dataclass(frozen=True, repr=False)
class Report(Readable):
    """The outcome of `check`. It is true if the data are valid.

    Attributes:
        layout: What the data were checked against.
        violations: Every rule that they break.
        n_dropped: How many rows `missing="drop"` set aside.

    >>> frame = pd.DataFrame({"y": [1, 9, 2], "n": 3})
    >>> report = wk.check(frame, wk.Binomial("y", trials="n"))
    >>> report.ok, frame[report.valid].y.tolist()
    (False, [1, 2])
    """

    layout: Layout
    violations: tuple[Violation, ...]
    # Each block's length and its bad rows as bits, which keeps a report on billions of rows small.
    _blocks: tuple[tuple[int, bytes], ...] = field(compare=False)
    n_dropped: int = 0

    @classmethod
    def of(
        cls,
        layout: Layout,
        rows: int,
        violations: Sequence[Violation],
        masks: Sequence[Array],
        dropped: Array | None = None,
    ) -> Self:
        """The report on one block of rows, whose bad ones `masks` mark."""
        masks = masks if dropped is None else [*masks, dropped]
        bad = np.packbits(reduce(np.logical_or, masks)).tobytes() if masks else b""
        count = 0 if dropped is None else int(np.count_nonzero(dropped))
        return cls(layout, tuple(violations), ((rows, bad),), count)

    @classmethod
    def merge(cls, reports: Sequence[Self]) -> Self:
        """The report on consecutive blocks of rows."""
        merged: dict[tuple[str, tuple[str, ...]], Violation] = {}
        start = 0
        has_records = not all(report._lacks_records for report in reports)
        for report in reports:
            for each in report.violations:
                if not (has_records and each.rule == HAS_RECORDS):
                    moved = replace(each, rows=tuple(start + row for row in each.rows))
                    key = (each.rule, each.columns)
                    merged[key] = merged[key].followed_by(moved) if key in merged else moved
            start += report.n_rows
        layout = reports[0].layout
        order = {(rule.code, rule.columns): place for place, rule in enumerate(layout.rules())}
        keys = sorted(merged, key=lambda key: order.get(key, len(order)))
        found = [merged[key] for key in keys]
        violations = [replace(each, n_rows=start if each.rows else 0) for each in found]
        blocks = tuple(block for each in reports for block in each._blocks)
        return cls(layout, tuple(violations), blocks, sum(each.n_dropped for each in reports))

    @property
    def ok(self) -> bool:
        """Whether every rule holds."""
        return not self.violations

    @property
    def n_rows(self) -> int:
        """How many rows were checked."""
        return sum(rows for rows, _ in self._blocks)

    @property
    def n_broken(self) -> int:
        """How many rows are `broken`."""
        return sum(int.from_bytes(bad).bit_count() for _, bad in self._blocks)

    @property
    def broken(self) -> Array:
        """One boolean a row: true where the row breaks a rule, or was set aside as missing."""
        return np.concatenate(
            [
                np.unpackbits(np.frombuffer(bad, np.uint8), count=rows) == 1
                if bad
                else np.zeros(rows, bool)
                for rows, bad in self._blocks
            ]
        )

    @property
    def valid(self) -> Array:
        """The opposite of `broken`. A survey needs `set_aside` instead, and warns."""
        valid = ~self.broken
        if self.layout.survey and not valid.all():
            warn_of_shrinking("report.valid")
        return valid

    def set_aside(self, frame: Frame) -> pd.DataFrame:
        """The table that was checked, as pandas, without its `broken` rows.

        In a survey they stay, with a weight of 0 and no response, so that the design is whole.

        >>> frame = pd.DataFrame({"y": [1, 9, 0], "w": [2.5, 4, 1]})
        >>> wk.check(frame, wk.Bernoulli("y", sampling="w")).set_aside(frame)
             y    w
        0  1.0  2.5
        1  NaN  0.0
        2  0.0  1.0
        """
        table, broken, layout = to_pandas(frame), self.broken, self.layout
        if len(table) != len(broken):
            raise InvalidLayout(
                f"The report is on {counted(len(broken), 'row')}, but the table has {len(table):,}."
            )
        if layout.survey and broken.any():
            answers = [name for name in layout.columns if name not in layout.design_columns]
            table = overwritten(table, answers, broken, np.nan)
        return subset(table, layout, ~broken)

    @property
    def _lacks_records(self) -> bool:
        return any(each.rule == HAS_RECORDS for each in self.violations)

    @property
    def rows_ok(self) -> bool:
        """Whether these rows could be part of a valid table, though they may hold no record."""
        return all(each.rule == HAS_RECORDS for each in self.violations)

    def with_lines(self, lines: Array | None, files: Array | None = None) -> Self:
        """The same report, saying on which line and in which file each row stands."""

        def pick(places: Array | None, rows: tuple[int, ...]) -> tuple[Any, ...]:
            return () if places is None else tuple(places[list(rows)].tolist())

        located = (
            replace(v, lines=pick(lines, v.rows), files=pick(files, v.rows))
            for v in self.violations
        )
        return replace(self, violations=tuple(located))

    def with_faults(self, other: "Report", places: Array) -> Self:
        """This report and another, which is on the rows at these `places`."""
        broken = self.broken
        broken[places] |= other.broken
        moved = [
            replace(each, rows=tuple(places[list(each.rows)].tolist()), n_rows=self.n_rows)
            for each in other.violations
        ]
        both = self.of(self.layout, self.n_rows, [*self.violations, *moved], [broken])
        return replace(both, n_dropped=self.n_dropped)

    def require(self) -> None:
        """Raise `InvalidData` unless every rule holds."""
        if not self.ok:
            raise InvalidData(self)

    def to_dict(self) -> dict[str, Any]:
        """The report as plain values."""
        fields = [*_FIELDS, "files"] if any(each.files for each in self.violations) else _FIELDS
        violations = [{name: getattr(each, name) for name in fields} for each in self.violations]
        return {
            "ok": self.ok,
            "n_rows": self.n_rows,
            **({"n_dropped": self.n_dropped} if self.n_dropped else {}),
            "layout": self.layout.to_dict(),
            "violations": violations,
        }

    def to_json(self) -> str:
        """The report as one JSON object."""
        return json.dumps(self.to_dict(), default=str)

    def to_frame(self) -> pd.DataFrame:
        """One row for each violation."""
        return pd.DataFrame(self.to_dict()["violations"], columns=list(_FIELDS))

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        aside = [dropped_text(self.n_dropped, self.layout)] if self.n_dropped else []
        if self.ok:
            rows = self.n_rows - (0 if self.layout.survey else self.n_dropped)
            return "\n".join([f"Valid: {counted(rows, 'row')} of {self.layout!r}.", *aside])
        return "\n\n".join([*(each.message for each in self.violations), *aside])

    def _repr_html_(self) -> str:
        if self.ok:
            return html_text(str(self))
        rows = [(v.rule, ", ".join(map(str, v.columns)), v.count) for v in self.violations]
        return html_table(("rule", "columns", "count"), rows) + html_text(str(self))


def dropped_text(count: int, layout: Layout) -> str:
    fate = "Given a weight of 0" if layout.survey else "Set aside"
    return f"{fate}: {counted(count, 'row')} with a missing value."


def report_on(frame: pd.DataFrame, layout: Layout, faults: Sequence[BadRows]) -> Report:
    """The report on faults in this frame's rows."""
    violations = [fault.violation(frame) for fault in faults]
    return Report.of(layout, len(frame), violations, [fault.marks for fault in faults])


def invalid_rows(frame: pd.DataFrame, layout: Layout, faults: Sequence[BadRows]) -> InvalidData:
    """The error for faults in this frame's rows."""
    return InvalidData(report_on(frame, layout, faults))
