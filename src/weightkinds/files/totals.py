"""Totals among the rows of a table. Read as data, they would count other rows twice."""

from collections.abc import Iterable
from math import prod

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from weightkinds.blocks import Array
from weightkinds.display import quote
from weightkinds.errors import UnreadableFile
from weightkinds.files.cells import Cells, mask
from weightkinds.files.options import ReadOptions, option
from weightkinds.layouts import Layout

_TOTAL = "(sub[- ]?)?tota(ls?|le|li|lt|al|ux)"
_OTHERS = "sum|summe|gesamt|gesamtergebnis|insgesamt|suma|razem|ogółem|celkem|итого|всего|合計|合计"
_CERTAIN = (
    rf"^\W*(([^\s]+ ){{0,3}}\(?{_TOTAL}|{_OTHERS}|overall|both sexes|(?-i:[Aa]ll)|all \pL+"
    rf"|{_TOTAL}( général| general| (for|of|all) .*| ?[-,:(].*))[\s:*)]*$"
)
_EITHER = rf"^{_TOTAL}( [^\s]+){{1,3}}$"  # "Total deaths" is one, and "Total knee" is not.
_NEITHER = "^all (other|else)"
# Two columns add up by chance about once in the product of their sums.
_BEYOND_CHANCE = 500


def total_labels(cells: Cells, options: ReadOptions) -> tuple[Array, Array]:
    """Marks the distinct values whose rows are to be left out, and those that are refused."""
    found = cells.matching(f"{_CERTAIN}|{_EITHER}")
    dropped = np.zeros_like(found)
    if found.any():
        found &= ~cells.matching(_NEITHER)
        # "Total North" is certain too, where "North" is a label.
        rest = pc.replace_substring_regex(cells.values, r"^\S+ ", "")
        certain = cells.matching(_CERTAIN) | mask(pc.is_in(rest, cells.values))
        dropped = found & certain & options.get("drop_totals", False)
    return dropped, found & ~dropped & (not options.get("keep_totals"))


def refusal(where: str, label: str, options: ReadOptions) -> UnreadableFile:
    what = f"labelled {quote(label)}" if label else "with no label"
    leave = (
        "skip_lines= (--skip-lines)" if options.get("drop_totals") else option("drop_totals", True)
    )
    return UnreadableFile(
        f"{where[0].upper()}{where[1:]} looks like a total, {what}. Read as data, a total would "
        f"count other rows twice.\nHint: pass {leave} to leave such rows out, or "
        f"{option('keep_totals', True)} if they are data."
    )


def sums(frame: pd.DataFrame, layout: Layout | None) -> dict[str, float]:
    """The sum of each column that a row of totals would add up."""
    names: Iterable[str] = frame.columns
    if layout and layout.frequency:
        names = [layout.frequency]
    elif layout and (counts := [n for n in layout.columns if layout.role(n).domain == "count"]):
        names = [name for name in counts if name != layout.roles.get("outcome")]
    numeric = [name for name in names if name in frame and frame[name].dtype.kind in "if"]
    with np.errstate(all="ignore"):
        return {name: float(frame[name].sum()) for name in numeric}


def label_of_a_sum(last: pd.DataFrame, whole: dict[str, float]) -> str | None:
    """The label of a table's last row, if by more than chance it is the sum of the others."""
    row = last.to_dict("records")[0]
    numbers = {name: float(row[name]) for name in whole if pd.notna(row[name]) and row[name]}
    label = next((cell for cell in row.values() if isinstance(cell, str)), "")
    unlikely = len(numbers) > 1 and prod(numbers.values()) >= _BEYOND_CHANCE
    telling = unlikely if label else last.isna().any(axis=None)
    adds_up = all(np.isclose(2 * value, whole[name], 1e-9, 0) for name, value in numbers.items())
    return label if numbers and telling and adds_up else None
