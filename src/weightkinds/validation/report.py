"""The result of a check: the broken rules, and the rows that break them."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import Readable, counted, html_table, html_text, quote
from weightkinds.errors import InvalidData, InvalidLayout, InvalidOption
from weightkinds.layouts import Layout, Violation
from weightkinds.rules.rule import HAS_RECORDS, MISSING
from weightkinds.rules.violation import BadRows, warn_of_shrinking
from weightkinds.validation.frames import Frame, InputTable
from weightkinds.validation.row_marks import RowMarks
from weightkinds.validation.subsets import without_rows
from weightkinds.validation.totals import TOTAL_ROW

if TYPE_CHECKING:
    from weightkinds.validation.user_schema import Columns

_FIELDS = ("rule", "columns", "count", "rows", "lines", "message")


@dataclass(frozen=True, repr=False)
class Report(Readable):
    """What `check` found. As a boolean it is true if the data are valid.

    Attributes:
        layout: The layout that the data were checked against.
        violations: Every rule that they break.
        n_dropped: How many rows `missing="drop"` set aside.

    >>> frame = pd.DataFrame({"y": [1, 9, 2], "n": 3})
    >>> report = wk.check(frame, wk.Binomial("y", trials="n"))
    >>> report.ok, report.set_aside(frame)["y"].tolist()
    (False, [1, 2])
    """

    layout: Layout
    violations: tuple[Violation, ...]
    _blocks: tuple[RowMarks, ...] = field(compare=False)
    n_dropped: int = 0
    # The user's schema, which `set_aside` and `rejects` run again.
    _columns: "Columns | None" = field(default=None, compare=False)
    # For blocks of a survey, the sum of `Survey.votes`: the evidence against its replicate weights.
    _votes: Array | None = field(default=None, compare=False)

    @classmethod
    def of(
        cls,
        layout: Layout,
        rows: int,
        violations: Sequence[Violation],
        masks: Sequence[Array],
        dropped: Array | None = None,
        columns: "Columns | None" = None,
        votes: Array | None = None,
    ) -> Self:
        """Make the report on one block of rows.

        Args:
            layout: The layout that was checked.
            rows: The number of rows.
            violations: The broken rules.
            masks: For each violation, the mask of its rows.
            dropped: The mask of the rows that `missing="drop"` set aside.
            columns: The user's schema, if one was checked.
            votes: For a block of a survey, its `Survey.votes`.

        Returns:
            The report.
        """
        by_rule = [(each.rule, mask) for each, mask in zip(violations, masks, strict=True)]
        n_dropped = 0
        if dropped is not None:
            by_rule.append((MISSING, dropped))
            n_dropped = int(np.count_nonzero(dropped))
        blocks = (RowMarks.of(rows, by_rule),)
        return cls(layout, tuple(violations), blocks, n_dropped, columns, votes)

    @classmethod
    def from_counts(
        cls,
        layout: Layout,
        n_rows: int,
        violations: Sequence[Violation],
        n_broken: int,
        n_dropped: int = 0,
    ) -> Self:
        """Make the report on rows that have no positions, as in a database.

        Args:
            layout: The layout that was checked.
            n_rows: The number of rows.
            violations: The broken rules.
            n_broken: How many rows break a rule or were set aside as missing.
            n_dropped: How many rows were set aside as missing.

        Returns:
            A report without `broken`, `valid` and `reasons`.
        """
        return cls(layout, tuple(violations), (RowMarks(n_rows, n_broken, None),), n_dropped)

    @classmethod
    def merge(cls, reports: Sequence[Self]) -> Self:
        """Combine the reports on consecutive blocks of one table.

        Args:
            reports: One or more reports, in the order of their blocks.

        Returns:
            The report on the whole table, with positions counted from its first row.
        """
        merged: dict[tuple[str, tuple[str, ...]], Violation] = {}
        n_rows = 0
        has_records = not all(report._lacks_records for report in reports)
        for report in reports:
            for each in report.violations:
                if has_records and each.rule == HAS_RECORDS:
                    continue
                moved = replace(each, rows=tuple(n_rows + row for row in each.rows))
                key = (each.rule, each.columns)
                merged[key] = merged[key].followed_by(moved) if key in merged else moved
            n_rows += report.n_rows

        first = reports[0]
        rules = first.layout.rules()
        order = {(rule.code, rule.columns): index for index, rule in enumerate(rules)}
        violations = []
        for key in sorted(merged, key=lambda key: order.get(key, len(rules))):
            each = merged[key]
            violations.append(replace(each, n_rows=n_rows) if each.is_about_rows else each)
        votes = [report._votes for report in reports if report._votes is not None]
        return replace(
            first,
            _votes=np.sum(votes, axis=0) if votes else None,
            violations=tuple(violations),
            _blocks=tuple(block for report in reports for block in report._blocks),
            n_dropped=sum(report.n_dropped for report in reports),
        )

    def without_positions(self) -> Self:
        """Forget where the rows are, for a source whose rows may come in any order.

        Returns:
            A report with the same counts and sample values, as from `from_counts`.
        """
        violations = [replace(each, rows=()) for each in self.violations]
        blocks = (RowMarks(self.n_rows, self.n_broken, None),)
        return replace(self, violations=tuple(violations), _blocks=blocks)

    def with_replicate_rules(self) -> Self:
        """Apply the rules on a survey's replicate weights, which no block can decide alone.

        Returns:
            This merged report on all the blocks, with the violations of those rules.
        """
        if self.layout.survey is None or self._votes is None:
            return self
        violations = list(self.violations)
        for rule, votes in zip(self.layout.survey.rules(), self._votes, strict=True):
            if votes > 0:
                hint = f"Hint: {rule.hint}"
                violations.append(Violation(rule.code, rule.columns, rule.demand, hint=hint))
        return replace(self, violations=tuple(violations), _votes=None)

    @property
    def ok(self) -> bool:
        """Whether every rule holds."""
        return not self.violations

    @property
    def n_rows(self) -> int:
        """How many rows were checked."""
        return sum(block.n_rows for block in self._blocks)

    @property
    def n_broken(self) -> int:
        """How many rows break a rule, or were set aside as missing."""
        return sum(block.n_broken for block in self._blocks)

    @property
    def table_faults(self) -> tuple[Violation, ...]:
        """The violations that removing rows cannot repair, such as an absent column."""
        return tuple(each for each in self.violations if not each.is_about_rows)

    @property
    def broken(self) -> Array:
        """One boolean per row: true if the row breaks a rule, or was set aside as missing.

        The positions are those of the table as it was checked. For a table that may since have
        been sorted, and for a query, use `set_aside` and `rejects`.
        """
        broken = np.zeros(self.n_rows, bool)
        for _, rows, mask in self._masks():
            broken[rows] |= mask
        return broken

    @property
    def valid(self) -> Array:
        """The opposite of `broken`. In a survey it warns: use `set_aside` there."""
        if self.layout.survey and self.n_broken:
            warn_of_shrinking("report.valid")
        return ~self.broken

    @property
    def reasons(self) -> pd.Categorical:
        """For each row, the code of the first rule that it breaks; missing if it breaks none."""
        rules: dict[str, int] = {}
        codes = np.full(self.n_rows, -1, np.int32)
        for rule, rows, mask in self._masks():
            codes[rows][mask] = rules.setdefault(rule, len(rules))
        return pd.Categorical.from_codes(codes, pd.Index(list(rules), dtype="str"))

    def _masks(self) -> Iterator[tuple[str, slice, Array]]:
        """Each rule's code, a block's rows, and those for which it is the first broken rule."""
        start = 0
        for block in self._blocks:
            rows = slice(start, start + block.n_rows)
            for rule, mask in block.masks():
                yield rule, rows, mask
            start = rows.stop

    def set_aside(self, frame: Frame) -> pd.DataFrame:
        """Remove the bad rows from the table.

        The table is checked again, so its rows may have come in another order. In a survey the
        bad rows stay, with a weight of 0 and no response, so that the design is complete.

        Args:
            frame: The table or query that was checked. A query runs once.

        Returns:
            The other rows, as a pandas frame.

        Raises:
            InvalidLayout: The table does not have the faults that this report lists, or its total
                is no longer the last row.

        >>> frame = pd.DataFrame({"y": [1, 9, 0], "w": [2.5, 4, 1]})
        >>> wk.check(frame, wk.Bernoulli("y", sampling="w")).set_aside(frame)
             y    w
        0  1.0  2.5
        1  NaN  0.0
        2  0.0  1.0
        """
        table = InputTable.of(frame)
        return without_rows(table.to_pandas(), self.layout, self._checked_again(table).broken)

    def rejects(self, frame: Frame, name: str = "rule") -> pd.DataFrame:
        """List the bad rows, each with the first rule that it breaks.

        The table is checked again, so its rows may have come in another order.

        Args:
            frame: The table or query that was checked. A query runs once.
            name: The name of the new column.

        Returns:
            The rows that `set_aside` removes, as a pandas frame with one more column.

        Raises:
            InvalidLayout: The table does not have the faults that this report lists, or its total
                is no longer the last row.
            InvalidOption: The table already has a column of that name.

        >>> frame = pd.DataFrame({"y": [1, 9, 0.5], "n": 3})
        >>> wk.check(frame, wk.Binomial("y", trials="n")).rejects(frame)
             y  n                      rule
        1  9.0  3  successes-at-most-trials
        2  0.5  3                     whole
        """
        table = InputTable.of(frame)
        if name in table.names:
            raise name_taken(name)
        reasons = self._checked_again(table).reasons
        rows = np.flatnonzero(reasons.codes >= 0)
        rejects = replace(table, rows=rows).to_pandas()
        column = pd.Series(reasons[rows], rejects.index, name=name).astype("str")
        return pd.concat([rejects, column], axis="columns")

    def _checked_again(self, table: InputTable) -> "Report":
        """A new report on the table. Old positions could point at other rows by now."""
        from weightkinds.validation.checking import check  # That module imports this one.

        again = check(
            table.source,
            self.layout,
            columns=self._columns,
            missing="drop" if self.n_dropped else "raise",
            keep_totals=not self._has_total,
        )
        if again.n_rows != self.n_rows:
            raise InvalidLayout(
                f"The report is on {counted(self.n_rows, 'row')}, "
                f"but the table has {again.n_rows:,}."
            )
        if self._has_total and not again._has_total:
            raise InvalidLayout(
                "The report lists a total in the last row, but this table's last row is not a "
                "total.\nHint: a total is found only there. Pass the rows in the order in which "
                "they were checked."
            )
        if again.n_broken != self.n_broken or again._row_counts() != self._row_counts():
            found = "other faults" if again.n_broken == self.n_broken else f"{again.n_broken:,}"
            raise InvalidLayout(
                "The table does not have the faults that the report lists. The report has "
                f"{counted(self.n_broken, 'bad row')}, and a new check finds {found}.\n"
                "Hint: call wk.check on this table, and use that report. If the report came from "
                "a fit or a join, report.broken marks its rows."
            )
        return again

    def _row_counts(self) -> Counter[tuple[str, tuple[str, ...]]]:
        counts: Counter[tuple[str, tuple[str, ...]]] = Counter()
        for each in self.violations:
            if each.is_about_rows:
                counts[each.rule, each.columns] += each.count
        return counts

    @property
    def _has_total(self) -> bool:
        return any(each.rule == TOTAL_ROW for each in self.violations)

    @property
    def _lacks_records(self) -> bool:
        return any(each.rule == HAS_RECORDS for each in self.violations)

    @property
    def rows_ok(self) -> bool:
        """Whether these rows could be part of a valid table, though they may hold no record."""
        return all(each.rule == HAS_RECORDS for each in self.violations)

    def with_lines(self, lines: Array | None, files: Array | None = None) -> Self:
        """Add where each cited row came from.

        Args:
            lines: The line number of every row, if known.
            files: The file of every row, if there are several.

        Returns:
            The same report, whose messages name those lines and files.
        """

        def pick(values: Array | None, rows: tuple[int, ...]) -> tuple[Any, ...]:
            return () if values is None else tuple(values[list(rows)].tolist())

        located = (
            replace(each, lines=pick(lines, each.rows), files=pick(files, each.rows))
            for each in self.violations
        )
        return replace(self, violations=tuple(located))

    def with_faults(self, other: "Report", places: Array) -> Self:
        """Add the faults that a later step found in some of the rows.

        Args:
            other: The report on those rows.
            places: Their positions in this report's table.

        Returns:
            One report on this report's table.
        """
        n_rows = self.n_rows
        masks = []
        for report, positions in ((self, np.arange(n_rows)), (other, places)):
            for rule, rows, mask in report._masks():
                in_table = np.zeros(n_rows, bool)
                in_table[positions[rows][mask]] = True
                masks.append((rule, in_table))
        violations = list(self.violations)
        for each in other.violations:
            cited = tuple(places[list(each.rows)].tolist())
            violations.append(replace(each, rows=cited, n_rows=n_rows if cited else 0))
        return replace(self, violations=tuple(violations), _blocks=(RowMarks.of(n_rows, masks),))

    def require(self) -> None:
        """Do nothing if the data are valid.

        Raises:
            InvalidData: A rule is broken. The error holds this report.

        >>> wk.check(pd.DataFrame({"y": [2]}), wk.Count("y")).require()
        """
        if not self.ok:
            raise InvalidData(self)

    def to_dict(self) -> dict[str, Any]:
        """Turn the report into plain values.

        Returns:
            `ok`, `n_rows`, `layout` and `violations`; and `n_dropped` unless it is 0.

        >>> wk.check(pd.DataFrame({"y": [-2]}), wk.Count("y")).to_dict()["violations"][0]["rule"]
        'non-negative'
        """
        fields = list(_FIELDS)
        if any(each.files for each in self.violations):
            fields.append("files")
        result: dict[str, Any] = {"ok": self.ok, "n_rows": self.n_rows}
        if self.n_dropped:
            result["n_dropped"] = self.n_dropped
        result["layout"] = self.layout.to_dict()
        result["violations"] = [
            {name: getattr(each, name) for name in fields} for each in self.violations
        ]
        return result

    def to_json(self) -> str:
        """Write the report for a log.

        Returns:
            `to_dict` as one JSON object.

        >>> wk.check(pd.DataFrame({"y": [2]}), wk.Count("y")).to_json()[:25]
        '{"ok": true, "n_rows": 1,'
        """
        return json.dumps(self.to_dict(), default=str)

    def to_frame(self) -> pd.DataFrame:
        """List the violations as a table.

        Returns:
            One row per violation: `rule`, `columns`, `count`, `rows`, `lines` and `message`.

        >>> wk.check(pd.DataFrame({"y": [-2, -1]}), wk.Count("y")).to_frame()[["rule", "count"]]
                   rule  count
        0  non-negative      2
        """
        return pd.DataFrame(self.to_dict()["violations"], columns=list(_FIELDS))

    def __bool__(self) -> bool:
        return self.ok

    def __getstate__(self) -> dict[str, Any]:
        """A user's schema often holds a lambda, which cannot be pickled."""
        return vars(self) | {"_columns": None}

    def __str__(self) -> str:
        dropped = [dropped_text(self.n_dropped, self.layout)] if self.n_dropped else []
        if not self.ok:
            return "\n\n".join([each.message for each in self.violations] + dropped)
        n_kept = self.n_rows if self.layout.survey else self.n_rows - self.n_dropped
        return "\n".join([f"Valid: {counted(n_kept, 'row')} of {self.layout!r}.", *dropped])

    def _repr_html_(self) -> str:
        if self.ok:
            return html_text(str(self))
        rows = [(v.rule, ", ".join(map(str, v.columns)), v.count) for v in self.violations]
        return html_table(("rule", "columns", "count"), rows) + html_text(str(self))


def name_taken(name: Any) -> InvalidOption:
    """The error for a column of rejects whose name the table already uses."""
    return InvalidOption(
        f"The table already has a column {quote(name)}.\n"
        'Hint: give the new column another name, such as name="broken_rule".'
    )


def dropped_text(count: int, layout: Layout) -> str:
    """The line that says what `missing="drop"` did."""
    action = "Given a weight of 0" if layout.survey else "Set aside"
    return f"{action}: {counted(count, 'row')} with a missing value."


def report_on(frame: pd.DataFrame, layout: Layout, faults: Sequence[BadRows]) -> Report:
    """The report on faults in this frame's rows."""
    violations = [fault.violation(frame) for fault in faults]
    return Report.of(layout, len(frame), violations, [fault.marks for fault in faults])


def invalid_rows(frame: pd.DataFrame, layout: Layout, faults: Sequence[BadRows]) -> InvalidData:
    """The error for faults in this frame's rows."""
    return InvalidData(report_on(frame, layout, faults))
