"""One sheet of a workbook, as a grid of cells."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from weightkinds.display import quote
from weightkinds.errors import UnreadableFile
from weightkinds.io.grids.cells import SHEET_NUMBER_SUFFIX, Cells
from weightkinds.io.grids.grid import Grid, GridFile
from weightkinds.io.grids.header import HEAD_ROWS, column_names, count_notes, extent, find_header
from weightkinds.io.options import ReadOptions, unskipped
from weightkinds.io.sheets.workbook import Uncalculated, Workbook
from weightkinds.io.source import Wanted, reading

_INFINITE_OR_BLANK = {"inf", "-inf", "", None}
_PLAIN_TYPES = {str, int, float, bool}
_LARGEST_INTEGER = 1e18  # A whole float below this fits in an int64.


class SheetFile(GridFile):
    """One sheet, read whole. Its cells become text, and are then typed as a text file's are."""

    def __init__(self, path: Path, wanted: Wanted, options: ReadOptions) -> None:
        self._na = options.get("na", ())
        with reading(path, "a workbook"):
            book = Workbook(path)
            sheet = book.choose_sheet(wanted, options.get("sheet"))
            values, merged = book.values(sheet)
        _fill_merged_rows(values, merged, wanted)

        def texts_on(line: int) -> list[str]:
            return [_as_text(cell) for cell in values[line - 1]]

        lines = np.arange(1, len(values) + 1)
        lines = lines[unskipped(lines, options)]
        head = [(int(line), texts_on(line)) for line in lines[:HEAD_ROWS]]
        header_line, header = find_header(head, wanted, options.get("header"))
        names, unnamed = column_names((header_line, header), wanted)
        lines = lines[lines > header_line]
        notes = count_notes(map(texts_on, lines[::-1]), extent(header))
        self._lines = lines[: len(lines) - notes]
        for name in set(wanted.percentages).intersection(names):
            with reading(path, "a workbook"):
                book.show_percentages(sheet, values, names.index(name))

        rows = [values[line - 1] for line in self._lines]
        columns = {name: [row[position] for row in rows] for position, name in enumerate(names)}
        types = {name: {type(c) for c in cells if c != ""} for name, cells in columns.items()}
        for name, cells in columns.items():
            if types[name] - _PLAIN_TYPES:  # The error #N/A is a sheet's own missing value.
                columns[name] = [None if getattr(c, "value", "") == "#N/A" else c for c in cells]
                types[name] = {type(c) for c in columns[name] if c not in ("", None)}
        for name in wanted.needed(names):  # In a role column, it breaks a rule in its own row.
            if Uncalculated in types[name] and name not in wanted.numbers:
                raise UnreadableFile(
                    f"The column {quote(name)} has formulas that were never calculated.\n"
                    "Hint: open the workbook in a spreadsheet program, and save it."
                )
        has_numbers = any(each & {int, float} for each in types.values())
        text = {name for name, each in types.items() if has_numbers and each == {str}}
        # A sheet has no infinite number, so pandas and `write` store one as text.
        text -= {name for name in text if _INFINITE_OR_BLANK.issuperset(columns[name])}
        self._columns = {
            name: pa.array([None if c is None else _as_text(c) for c in cells], pa.string())
            for name, cells in columns.items()
        }
        indexed = bool(rows) and rows[0][0] in (0, 1)
        super().__init__(path, names, unnamed, text, indexed)

    def grids(self) -> Iterator[tuple[float, Callable[[], Grid]]]:
        columns = self._columns.items()
        cells = {name: Cells(pa.chunked_array([column]), self._na) for name, column in columns}
        yield 1, partial(Grid, self, cells, self._lines)


def _fill_merged_rows(values: list[list[Any]], merged: Sequence[Any], wanted: Wanted) -> None:
    """Repeat a merged cell in each of its rows, unless it is a count that would count twice."""
    numbers = Wanted(others=wanted.numbers)
    tops = zip(*values[:HEAD_ROWS], strict=True)
    role_columns = {column for column, cells in enumerate(tops) if numbers.found_in(cells)}
    for (top, left), (bottom, _) in merged:
        for row in values[top + 1 : bottom + 1]:
            if left < len(row) and (left not in role_columns or type(values[top][left]) is str):
                row[left] = values[top][left]


def _as_text(cell: Any) -> str:
    if type(cell) is not float:
        return str(getattr(cell, "value", cell))  # The value of an error is its name, as #REF!.
    if cell.is_integer() and abs(cell) < _LARGEST_INTEGER:
        return str(int(cell))
    return f"{cell!r}{SHEET_NUMBER_SUFFIX}"
