"""Recognise a last row that is the total of the others. As data it would count them twice."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from math import isclose
from typing import Any, Self

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import quote
from weightkinds.layouts import Layout
from weightkinds.rules.evaluation import RuleEvaluator
from weightkinds.rules.violation import Finding, rows_violation
from weightkinds.validation.frames import InputTable

TOTAL_ROW = "no-total-row"

# Patterns for Python's `re` and for Arrow. Match them without regard to case.
TOTAL_WORD = "(sub[- ]?)?tota(ls?|le|li|lt|al|ux)"
_SUM = "sum|summe|gesamt|gesamtergebnis|insgesamt|suma|razem|ogółem|celkem|итого|всего|合計|合计"
_ALL = r"(?-i:[Aa]ll)|overall|both sexes|all( \S+){0,2} (\S+s|people|children|men|women)"
CERTAIN_TOTAL = (
    rf"^[-*( ]*({_SUM}|{_ALL}|(grand |overall )?{TOTAL_WORD}"
    r"( général| general| (for|of|all) .*| ?[-,:(].*)?)[ :*)]*$"
)
# These match totals such as "Total deaths" and "North total", but also "Total knee".
POSSIBLE_TOTAL = rf"^({TOTAL_WORD}( \S+){{1,3}}|(\S+ ){{1,3}}\(?{TOTAL_WORD}[):]?)$"
_ANY_TOTAL = re.compile(f"(?!all other)({CERTAIN_TOTAL}|{POSSIBLE_TOTAL})", re.IGNORECASE)

_MAX_LABEL_LENGTH = 200
# A total of fractions may have been added in float32, which has about seven digits.
_SUM_TOLERANCE = 1e-6


@dataclass(frozen=True)
class LastRow:
    """The last row of a table or of a block, beside the sums of all of its rows.

    Attributes:
        label: The row's text that names a total; None if it has none.
        values: Its value in each column that a total would add up.
        sums: The sum of each of those columns, the last row included.
        n_rows: The number of rows.
        are_counts: The columns are counts, which a total adds up without exception. Of other
            columns it may add some and average the rest.
    """

    label: str | None
    values: Mapping[str, float]
    sums: Mapping[str, float]
    n_rows: int
    are_counts: bool

    @classmethod
    def of(cls, frame: pd.DataFrame, layout: Layout) -> Self:
        """The last row of a frame, which may be empty or invalid."""
        counts = _count_columns(layout)
        all_names = frame.columns.tolist()
        values, sums = {}, {}
        for name in counts or _number_columns(layout):
            if len(frame) and all_names.count(name) == 1:
                numbers = layout.read(frame[name]).values
                values[name] = float(numbers[-1])
                with np.errstate(all="ignore"):
                    sums[name] = float(np.nansum(numbers, dtype=float))
        texts = InputTable.of(frame).last_texts(layout.text_columns, len(frame))
        label = total_label(text for _, text in texts)
        return cls(label, values, sums, len(frame), bool(counts))

    def followed_by(self, later: Self) -> Self:
        """The same for two consecutive blocks."""
        if not later.n_rows:
            return self
        sums = {name: self.sums.get(name, 0) + each for name, each in later.sums.items()}
        return replace(later, sums=sums, n_rows=self.n_rows + later.n_rows)

    @property
    def is_sum(self) -> bool:
        """Whether the row equals the sum of the others, and is not all zeros."""
        matches = [
            isclose(value, self.sums[name] - value, rel_tol=_SUM_TOLERANCE)
            for name, value in self.values.items()
            if value != 0 or self.sums[name] != 0
        ]
        if self.are_counts:
            return bool(matches) and all(matches)
        return any(matches)

    @property
    def is_total(self) -> bool:
        """Whether the row is labelled as a total, and equals the sum of the others."""
        return self.label is not None and self.is_sum


def total_label(texts: Iterable[str]) -> str | None:
    """The first of a row's texts that names a total."""
    for text in texts:
        if len(text) <= _MAX_LABEL_LENGTH and _ANY_TOTAL.match(text.strip()):
            return text
    return None


def rows_before_blanks(frame: "pd.DataFrame | Mapping[str, pd.Series[Any]]", layout: Layout) -> int:
    """The number of rows up to the last one with a number that a total would add up.

    Blank rows and notes may follow a total.
    """
    all_names = list(frame)
    n_rows = 0
    for name in _count_columns(layout) or _number_columns(layout):
        if all_names.count(name) != 1:
            continue
        column = frame[name]
        if len(column) and not pd.isna(column.iloc[-1]):
            return len(column)
        filled = np.flatnonzero(column.notna())
        if len(filled):
            n_rows = max(n_rows, int(filled[-1]) + 1)
    return n_rows


def find_total(table: InputTable, evaluator: RuleEvaluator, layout: Layout) -> Finding | None:
    """The finding on a last row that is a total. `evaluator` holds the layout's columns."""
    end = rows_before_blanks(evaluator.columns, layout)
    # The label is the cheaper test, except in a query, which must run again to give it.
    if table.query is not None and not LastRow.of(evaluator.frame.iloc[:end], layout).is_sum:
        return None
    texts = table.last_texts(layout.text_columns, end)
    labels = [(name, text) for name, text in texts if total_label([text])]
    if not labels:
        return None
    frame = evaluator.frame
    last_row = LastRow.of(frame.iloc[:end], layout)
    is_last = np.arange(len(frame)) == end - 1
    totals = is_last
    if not last_row.is_sum:
        # A crosstab with margins, once stacked, has subtotals too. They have the same labels.
        totals = _rows_labelled(table, labels)
        if not LastRow.of(frame.iloc[:end][(is_last | ~totals)[:end]], layout).is_sum:
            return None
    label = labels[0][1]
    demand = f"the last row, labelled {quote(label)}, cannot be the sum of the other rows"
    hint = (
        "Hint: a total would count the other rows twice. Remove it, or pass keep_totals=True if "
        "it is data."
    )
    return rows_violation(TOTAL_ROW, frame, list(last_row.values), demand, totals, hint), totals


def _rows_labelled(table: InputTable, labels: list[tuple[Any, str]]) -> Array:
    """Mark the rows that have any of these labels in the same column or level of the index."""
    frame = table.to_pandas([name for name, _ in labels])
    marks = np.zeros(len(frame), bool)
    for name, label in labels:
        for level, level_name in enumerate(frame.index.names):
            if level_name == name:
                marks |= frame.index.get_level_values(level).isin([label])
        if name in frame.columns:
            marks |= frame[[name]].isin([label]).any(axis="columns").to_numpy()
    return marks


def _number_columns(layout: Layout) -> list[str]:
    """The layout's columns of numbers, except an outcome, whose numbers are only names."""
    return [name for name in layout.number_columns if name != layout.roles.get("outcome")]


def _count_columns(layout: Layout) -> list[str]:
    if layout.frequency:
        return [layout.frequency]
    return [name for name in _number_columns(layout) if layout.role(name).domain == "count"]
