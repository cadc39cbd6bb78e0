"""One broken rule, with its evidence."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import Readable, cell, counted, printable, quote

ROWS_SHOWN = 10


@dataclass(frozen=True, repr=False)
class Violation(Readable):
    """A rule that the data break.

    Attributes:
        rule: The rule's stable code.
        columns: The columns that it is about.
        demand: What the rule asks for, in words.
        count: How many rows break it; 1 if it is about the whole table.
        rows: The positions of the first ten of them, counted from 0.
        evidence: The offending values of each of those rows.
        lines: Where those rows stand in the file, if they came from text or a sheet.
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
    def message(self) -> str:
        """The problem, the evidence and the hint."""
        if self.rows:
            verb = "breaks" if self.count == 1 else "break"
            subject = f"{self.count:,} of {counted(self.n_rows, 'row')} {verb}"
        else:
            subject = "The table breaks"
        text = [f"{subject} the rule {quote(self.rule)}: {self.demand}."]
        for place, (row, values) in enumerate(zip(self.rows, self.evidence, strict=True)):
            line = self._where(place)
            text.append(f"  row {row}{line}: {values}" if values else f"  row {row}{line}")
        if self.rows and self.count > len(self.rows):
            text.append(f"  and {self.count - len(self.rows):,} more")
        return "\n".join([*text, self.hint] if self.hint else text)

    def _where(self, place: int) -> str:
        parts = [f"line {self.lines[place]}"] if self.lines else []
        if self.files:
            parts.append(f"{'of' if self.lines else 'in'} {quote(self.files[place])}")
        return f" ({' '.join(parts)})" if parts else ""

    def __str__(self) -> str:
        return self.message

    def followed_by(self, later: Self) -> Self:
        """The same rule over two blocks of rows, whose positions are already global."""
        return replace(
            self,
            count=self.count + later.count if self.rows else 1,
            rows=(self.rows + later.rows)[:ROWS_SHOWN],
            evidence=(self.evidence + later.evidence)[:ROWS_SHOWN],
            lines=(self.lines + later.lines)[:ROWS_SHOWN],
            files=(self.files + later.files)[:ROWS_SHOWN],
        )


# A violation, with the mask of all the rows that it blames.
Finding: TypeAlias = tuple[Violation, Array]


def first_rows(broken: Array) -> list[int]:
    """The positions of the first few marked rows, without listing all of them."""
    rows: list[int] = []
    start = 0
    while len(rows) < ROWS_SHOWN and broken[start:].any():
        rows.append(start + int(broken[start:].argmax()))
        start = rows[-1] + 1
    return rows


def describe_rows(
    frame: pd.DataFrame, columns: Sequence[Any], rows: Sequence[int]
) -> tuple[str, ...]:
    """For each row, text such as `killed = 63, n = 59`."""

    def shown(value: Any) -> str:
        return "missing" if pd.api.types.is_scalar(value) and pd.isna(value) else cell(value)

    values = [[f"{printable(c)} = {shown(v)}" for v in frame[c].array.take(rows)] for c in columns]
    return tuple(", ".join(column[place] for column in values) for place in range(len(rows)))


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


class BadRows(Exception):
    """Rows of some frame that a model cannot use. The caller knows whose rows they are."""

    def __init__(
        self, rule: str, columns: Sequence[Any], demand: str, marks: Array, hint: str = ""
    ) -> None:
        super().__init__(rule, columns, demand, marks, hint)
        self.rule, self.columns, self.demand = rule, columns, demand
        self.marks, self.hint = marks, hint

    def violation(self, frame: pd.DataFrame) -> Violation:
        """The violation, given the frame whose rows `marks` marks."""
        hint = self.hint and f"Hint: {self.hint}"
        return rows_violation(self.rule, frame, self.columns, self.demand, self.marks, hint)


def warn_of_shrinking(route: str) -> None:
    warnings.warn(
        f"Removing a survey's rows by {route} shrinks its design, and its standard errors come "
        "out wrong.\nHint: wk.check(frame, layout).set_aside(frame) gives them a weight of 0.",
        stacklevel=3,
    )
