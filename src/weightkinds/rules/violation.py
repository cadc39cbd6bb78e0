"""A broken rule, with the rows that show it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import Readable, cell, counted, printable, quote, suggestion

ROWS_SHOWN = 10


@dataclass(frozen=True, repr=False)
class Violation(Readable):
    """A rule that the data break. A `Report` lists them.

    Attributes:
        rule: The rule's stable code.
        columns: The columns that it is about.
        demand: What the rule requires, in words.
        count: How many rows break it; 1 if it is about the whole table.
        rows: The positions of the first ten of them, counted from 0. Rows in a database have none.
        evidence: The offending values of up to ten rows.
        lines: The line of each of those rows, if they came from a text file or a sheet.
        files: The file of each of those rows, if several were read.
        hint: The likely cause, if the data suggest one.
        n_rows: How many rows were checked.

    >>> report = wk.check(pd.DataFrame({"y": [1, 9], "n": 3}), wk.Binomial("y", trials="n"))
    >>> [(each.rule, each.count, each.rows) for each in report.violations]
    [('successes-at-most-trials', 1, (1,))]
    """

    rule: str
    columns: tuple[str, ...]
    demand: str
    count: int = 1
    rows: tuple[int, ...] = ()
    evidence: tuple[str, ...] = ()
    lines: tuple[int, ...] = ()
    hint: str = ""
    n_rows: int = 0
    files: tuple[str, ...] = ()

    @property
    def is_about_rows(self) -> bool:
        """Whether particular rows break the rule. If not, the table as a whole does."""
        return bool(self.rows or self.evidence or self.n_rows)

    @property
    def message(self) -> str:
        """The problem, the evidence and the hint."""
        if self.is_about_rows:
            verb = "breaks" if self.count == 1 else "break"
            subject = f"{self.count:,} of {counted(self.n_rows, 'row')} {verb}"
        else:
            subject = "The table breaks"
        text = [f"{subject} the rule {quote(self.rule)}: {self.demand}."]
        for number, values in enumerate(self.evidence):
            row = self._row_name(number)
            text.append(f"  {row}: {values}" if values else f"  {row}")
        if self.evidence and self.count > len(self.evidence):
            text.append(f"  and {self.count - len(self.evidence):,} more")
        if self.hint:
            text.append(self.hint)
        return "\n".join(text)

    def _row_name(self, number: int) -> str:
        """Text such as `row 3 (line 5 of "a.csv")` for one of the rows that are shown."""
        name = f"row {self.rows[number]}" if self.rows else "a row"
        if self.lines and self.files:
            return f"{name} (line {self.lines[number]} of {quote(self.files[number])})"
        if self.lines:
            return f"{name} (line {self.lines[number]})"
        if self.files:
            return f"{name} (in {quote(self.files[number])})"
        return name

    def __str__(self) -> str:
        return self.message

    def followed_by(self, later: Self) -> Self:
        """Combine the violations of one rule in two blocks of rows.

        Args:
            later: The violation in the later block. Its positions count from the table's start.

        Returns:
            One violation, with both counts and the first of the sample rows.
        """
        return replace(
            self,
            count=self.count + later.count if self.is_about_rows else 1,
            rows=(self.rows + later.rows)[:ROWS_SHOWN],
            evidence=(self.evidence + later.evidence)[:ROWS_SHOWN],
            lines=(self.lines + later.lines)[:ROWS_SHOWN],
            files=(self.files + later.files)[:ROWS_SHOWN],
        )


# A violation, with the mask of all the rows that break its rule.
Finding: TypeAlias = tuple[Violation, Array]


def first_rows(broken: Array) -> list[int]:
    """The positions of the first few marked rows, found without listing all of them."""
    rows: list[int] = []
    start = 0
    while len(rows) < ROWS_SHOWN and broken[start:].any():
        rows.append(start + int(broken[start:].argmax()))
        start = rows[-1] + 1
    return rows


def cell_values(column: "pd.Series[Any]") -> list[Any]:
    """A short column's cells. A time that Python cannot hold, such as "infinity", becomes text."""
    values = []
    for row in range(len(column)):
        try:
            value = column.array[row]
            str(value)
        except (OverflowError, ValueError, NotImplementedError):
            value = "(out of range)"
        values.append(value)
    return values


def describe_rows(
    frame: pd.DataFrame, columns: Sequence[Any], rows: Sequence[int]
) -> tuple[str, ...]:
    """For each row, text such as `killed = 63, n = 59`."""
    parts: list[list[str]] = [[] for _ in rows]
    for name in columns:
        for row_parts, value in zip(parts, cell_values(frame[name].take(rows)), strict=True):
            is_missing = pd.api.types.is_scalar(value) and pd.isna(value)
            row_parts.append(f"{printable(name)} = {'missing' if is_missing else cell(value)}")
    return tuple(", ".join(row_parts) for row_parts in parts)


def rows_violation(
    rule: str, frame: pd.DataFrame, columns: Sequence[Any], demand: str, broken: Array, hint: str
) -> Violation:
    """The violation of `rule` by the rows that `broken` marks."""
    rows = first_rows(broken)
    return Violation(
        rule,
        tuple(columns),
        demand,
        count=int(np.count_nonzero(broken)),
        rows=tuple(rows),
        evidence=describe_rows(frame, columns, rows),
        hint=hint,
        n_rows=len(frame),
    )


def absent_column_hint(name: Any, known: Sequence[Any]) -> str:
    """The hint for a column that is not among the `known` ones."""
    for other in known:
        if str(other) == str(name):  # The usual suggestion would repeat the same name.
            return (
                f"Hint: the table's column is named {cell(other)}, which has another type than "
                f"{cell(name)}. To make every name text, use frame.rename(columns=str)."
            )
    return suggestion(name, known)


class BadRows(Exception):
    """Marks rows that cannot be used. A caller that has the frame turns it into a `Violation`."""

    def __init__(
        self, rule: str, columns: Sequence[Any], demand: str, marks: Array, hint: str = ""
    ) -> None:
        super().__init__(rule, columns, demand, marks, hint)
        self.rule = rule
        self.columns = columns
        self.demand = demand
        self.marks = marks
        self.hint = hint

    def violation(self, frame: pd.DataFrame) -> Violation:
        """The violation, given the frame whose rows are marked."""
        hint = f"Hint: {self.hint}" if self.hint else ""
        return rows_violation(self.rule, frame, self.columns, self.demand, self.marks, hint)


def warn_of_shrinking(route: str) -> None:
    """Warn that rows are being removed from a survey, by the option or attribute `route`."""
    warnings.warn(
        f"Removing a survey's rows by {route} shrinks its design, and its standard errors come "
        "out wrong.\nHint: wk.check(frame, layout).set_aside(frame) gives them a weight of 0.",
        stacklevel=3,
    )
