"""Find totals among the rows of a text file or a sheet. As data they would count rows twice."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import isclose, prod
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from weightkinds.io.grids.cells import Cells, Where, mask
from weightkinds.io.grids.header import is_number
from weightkinds.io.options import ReadOptions, option
from weightkinds.io.source import Wanted
from weightkinds.io.totals import total_refusal
from weightkinds.layouts import Layout
from weightkinds.validation.totals import CERTAIN_TOTAL, POSSIBLE_TOTAL, TOTAL_WORD

_TOTAL_AT_EITHER_END = rf"(?i)^{TOTAL_WORD} | \(?{TOTAL_WORD}[):]?$"
# Two columns add up by chance about once in the product of their sums.
_BEYOND_CHANCE = 500


def labelled_totals(
    columns: dict[str, Cells], wanted: Wanted, options: ReadOptions, where: Where
) -> dict[int, str]:
    """The rows that `drop_totals` leaves out, with their labels.

    Raises:
        UnreadableFile: A row looks like a total, and no option says what to do with it.
    """
    dropped: dict[int, str] = {}
    suspected: dict[int, str] = {}
    for name, cells in columns.items():
        found = cells.matching(f"{CERTAIN_TOTAL}|{POSSIBLE_TOTAL}")
        if not found.any():
            continue
        is_outcome = mask(pc.is_in(cells.values, pa.array(wanted.outcomes(name), pa.string())))
        found &= ~(is_outcome | cells.matching("^all other"))
        if options.get("drop_totals"):
            # "North total" is certain where "North" is a label too.
            rest = pc.replace_substring_regex(cells.values, _TOTAL_AT_EITHER_END, "")
            certain = cells.matching(CERTAIN_TOTAL) | mask(pc.is_in(rest, cells.values))
            dropped = cells.by_row(found & certain) | dropped
        if not options.get("keep_totals"):
            suspected = cells.by_row(found) | suspected
    if undecided := suspected.keys() - dropped.keys():
        row = min(undecided)
        remedy = "skip_lines=" if options.get("drop_totals") else option("drop_totals", True)
        raise total_refusal(where(row), suspected[row], remedy)
    return dropped


@dataclass
class ColumnSums:
    """Finds a last row that is the sum of the others, though its label does not say so.

    Attributes:
        rows: The number of rows so far.
        sums: Their sum in each column that a total would add up.
        last: The last row's values in those columns, except for zeros and missing values.
        where: The last row's line.
        label: The last row's first word; "" if it has none but has a blank; None if it is full.
    """

    rows: int = 0
    sums: dict[str, float] = field(default_factory=dict)
    last: dict[str, float] = field(default_factory=dict)
    where: str = ""
    label: str | None = None

    @classmethod
    def of(cls, frame: pd.DataFrame, layout: Layout | None, where: str, cells: list[str]) -> Self:
        """The sums of one block. `where` and `cells` are those of its last row."""
        sums, last = {}, {}
        for name in _summed_columns(frame, layout):
            if name in frame and frame[name].dtype.kind in "if":
                with np.errstate(all="ignore"):
                    sums[name] = float(frame[name].sum())
                value = frame[name].iloc[-1]
                if pd.notna(value) and value != 0:
                    last[name] = float(value)
        texts = [cell.strip() for cell in cells if not is_number(cell)]
        label = next((text for text in texts if text), "") if texts else None
        return cls(len(frame), sums, last, where, label)

    def add(self, later: Self) -> None:
        """Take in the next block."""
        self.rows += later.rows
        self.sums = {name: self.sums.get(name, 0) + each for name, each in later.sums.items()}
        self.last, self.where, self.label = later.last, later.where, later.label

    def refuse_a_total(self) -> None:
        """Raise `UnreadableFile` if the last row is the sum of the others, and not by chance."""
        if self.label is None or self.rows < 3 or not self.last:
            return
        may_be_chance = len(self.last) == 1 or prod(self.last.values()) < _BEYOND_CHANCE
        if self.label and may_be_chance:
            return
        if all(isclose(2 * value, self.sums[name]) for name, value in self.last.items()):
            raise total_refusal(self.where, self.label, "skip_lines= (--skip-lines)")


def _summed_columns(frame: pd.DataFrame, layout: Layout | None) -> Iterable[str]:
    """The frequency; or else the layout's counts; or else every column."""
    if layout is None:
        return frame.columns
    if layout.frequency:
        return [layout.frequency]
    counts = [name for name in layout.columns if layout.role(name).domain == "count"]
    if not counts:
        return frame.columns
    outcomes = [each.roles.get("outcome") for each in layout.response_layouts().values()]
    return [name for name in counts if name not in outcomes]
