"""Totals among the rows of a table. Read as data, they would count other rows twice."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import isclose, prod
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from weightkinds.display import quote
from weightkinds.errors import UnreadableFile
from weightkinds.io.grids.cells import Cells, Where, mask
from weightkinds.io.grids.header import is_number
from weightkinds.io.options import ReadOptions, option
from weightkinds.io.source import Wanted
from weightkinds.layouts import Layout

_TOTAL = "(sub[- ]?)?tota(ls?|le|li|lt|al|ux)"
_WORDS = "sum|summe|gesamt|gesamtergebnis|insgesamt|suma|razem|ogółem|celkem|итого|всего|合計|合计"
_ALL = r"(?-i:[Aa]ll)|overall|both sexes|all( \S+){0,2} (\S+s|people|children|men|women)"
_CERTAIN = (
    rf"^[-*( ]*({_WORDS}|{_ALL}|(grand |overall )?{_TOTAL}"
    r"( général| general| (for|of|all) .*| ?[-,:(].*)?)[ :*)]*$"
)
# "Total deaths" and "North total" are totals, but "Total knee" and "Bilirubin, total" are not.
_POSSIBLE = rf"^({_TOTAL}( \S+){{1,3}}|(\S+ ){{1,3}}\(?{_TOTAL}[):]?)$"
# Two columns add up by chance about once in the product of their sums.
_BEYOND_CHANCE = 500


def labelled_totals(
    columns: dict[str, Cells], wanted: Wanted, options: ReadOptions, where: Where
) -> dict[int, str]:
    """The rows to leave out, with their labels. A total that the user has not settled raises."""
    totals: dict[int, str] = {}
    doubts: dict[int, str] = {}
    for name, cells in columns.items():
        if not (found := cells.matching(f"{_CERTAIN}|{_POSSIBLE}")).any():
            continue
        found &= ~cells.matching("^all other")
        # A declared outcome is data.
        found &= ~mask(pc.is_in(cells.values, pa.array(wanted.outcomes(name), pa.string())))
        # "North total" is certain where "North" is a label too.
        rest = pc.replace_substring_regex(cells.values, rf"(?i)^{_TOTAL} | \(?{_TOTAL}[):]?$", "")
        certain = cells.matching(_CERTAIN) | mask(pc.is_in(rest, cells.values))
        if options.get("drop_totals"):
            totals = cells.by_row(found & certain) | totals
        if not options.get("keep_totals"):
            doubts = cells.by_row(found) | doubts
    if rows := doubts.keys() - totals.keys():
        leave = "skip_lines=" if options.get("drop_totals") else option("drop_totals", True)
        raise _refusal(where(min(rows)), doubts[min(rows)], leave)
    return totals


def _refusal(where: str, label: str, leave: str) -> UnreadableFile:
    what = f"labelled {quote(label)}" if label else "with no label"
    return UnreadableFile(
        f"{where[0].upper()}{where[1:]} looks like a total, {what}. Read as data, a total would "
        f"count other rows twice.\nHint: pass {leave} to leave such rows out, or "
        f"{option('keep_totals', True)} if they are data."
    )


@dataclass
class Sums:
    """Some rows' sums in each column that a total would add up, and the last of the rows.

    Attributes:
        label: The last row's first word; "" if it has none but has a blank; None if it is full.
    """

    rows: int = 0
    sums: dict[str, float] = field(default_factory=dict)
    last: dict[str, float] = field(default_factory=dict)
    where: str = ""
    label: str | None = None

    @classmethod
    def of(cls, frame: pd.DataFrame, layout: Layout | None, where: str, cells: list[str]) -> Self:
        """`where` and `cells` are those of the last row."""
        names: Iterable[str] = frame.columns
        if layout and layout.frequency:
            names = [layout.frequency]
        elif layout and (counts := [n for n in layout.columns if layout.role(n).domain == "count"]):
            outcomes = [each.roles.get("outcome") for each in layout.response_layouts().values()]
            names = [name for name in counts if name not in outcomes]
        columns = {n: frame[n] for n in names if n in frame and frame[n].dtype.kind in "if"}
        with np.errstate(all="ignore"):
            sums = {name: float(column.sum()) for name, column in columns.items()}
        ends = {name: column.iloc[-1] for name, column in columns.items()}
        last = {name: float(end) for name, end in ends.items() if pd.notna(end) and end}
        label = max((cell.strip() for cell in cells if not is_number(cell)), key=bool, default=None)
        return cls(len(frame), sums, last, where, label)

    def add(self, later: Self) -> None:
        self.rows += later.rows
        self.sums = {name: self.sums.get(name, 0) + each for name, each in later.sums.items()}
        self.last, self.where, self.label = later.last, later.where, later.label

    def refuse_a_total(self) -> None:
        """Raise if the last row is the sum of the others, by more than chance."""
        unlikely = len(self.last) > 1 and prod(self.last.values()) >= _BEYOND_CHANCE
        telling = self.rows > 2 and self.last and (unlikely if self.label else self.label == "")
        if telling and all(isclose(2 * n, self.sums[name]) for name, n in self.last.items()):
            raise _refusal(self.where, self.label or "", "skip_lines= (--skip-lines)")
