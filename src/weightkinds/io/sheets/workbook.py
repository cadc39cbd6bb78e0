"""Workbooks: Excel and OpenDocument."""

import re
import struct
import warnings
import zipfile
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from weightkinds.display import listing, quote, suggestion
from weightkinds.errors import OversizedFile, UnreadableFile
from weightkinds.extras import require
from weightkinds.io.grids.cells import STORED, Cells
from weightkinds.io.grids.grid import Grid, GridFile
from weightkinds.io.grids.header import HEAD_ROWS, column_names, count_notes, extent, find_header
from weightkinds.io.options import ReadOptions, option, unskipped
from weightkinds.io.source import Wanted, fold, reading

_MOST_BYTES, _MOST_CELLS, _MOST_EMPTY_CELLS = 10**9, 20_000_000, 5_000_000
_INFINITE_OR_BLANK = {"inf", "-inf", ""}
_FILLED = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>/]*>')
_FORMULA = rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>([^<]*)</f>)(?:%s)?</c>'
_EXTENT_IN_XLSB = re.compile(rb"(?s)\x94\x01\x10(.{16})")
_LOST_FROM_ODS = {
    "merged cells": rb'number-rows-spanned="(?!1")',
    "an error cell": rb'value-type="error"',
    "a formula that was never calculated": rb"<table:table-cell(?![^>]*value-type)[^>]*:formula=",
}


class _Uncalculated(str):
    """A formula with no result."""


class SheetFile(GridFile):
    """One sheet, read whole."""

    def __init__(self, path: Path, wanted: Wanted, options: ReadOptions) -> None:
        self._na = options.get("na", ())
        with reading(path, "a workbook"):
            book = _Workbook(path)
            name = book.choose(wanted, options.get("sheet"))
            values, merged = book.values(name)
        numbers = Wanted(others=wanted.numbers)
        tops = enumerate(zip(*values[:HEAD_ROWS], strict=True))
        roles = {place for place, cells in tops if numbers.found_in(cells)}
        for (top, left), (bottom, _) in merged:
            # A merged label holds for each of its rows. A merged count would be counted twice.
            for row in values[top + 1 : bottom + 1]:
                if left < len(row) and (left not in roles or type(values[top][left]) is str):
                    row[left] = values[top][left]
        lines = np.arange(1, len(values) + 1)
        lines = lines[unskipped(lines, options)]
        head = [(int(line), list(map(_as_text, values[line - 1]))) for line in lines[:HEAD_ROWS]]
        header = find_header(head, wanted, options.get("header"))
        names, unnamed = column_names(header, wanted)
        lines = lines[lines > header[0]]
        backwards = (list(map(_as_text, values[line - 1])) for line in lines[::-1])
        self._lines = lines[: len(lines) - count_notes(backwards, extent(header[1]))]
        for column in set(wanted.percentages).intersection(names):
            with reading(path, "a workbook"):
                book.show_percentages(name, values, names.index(column))
        rows = [values[line - 1] for line in self._lines]
        columns = dict(zip(names, list(zip(*rows, strict=True)) or [()] * len(names), strict=True))
        kinds = {n: {type(cell) for cell in column if cell != ""} for n, column in columns.items()}
        for each in wanted.needed(names):  # In a role column, it breaks a rule in its own row.
            if _Uncalculated in kinds[each] and each not in wanted.numbers:
                raise UnreadableFile(
                    f"The column {quote(each)} has formulas that were never calculated.\n"
                    "Hint: open the workbook in a spreadsheet program, and save it."
                )
        typed = any(each & {int, float} for each in kinds.values())
        text = {name for name, each in kinds.items() if typed and each == {str}}
        # A sheet has no infinite number, so pandas and `write` store one as text.
        text -= {name for name in text if _INFINITE_OR_BLANK.issuperset(columns[name])}
        self._columns = {n: pa.array(map(_as_text, c), pa.string()) for n, c in columns.items()}
        super().__init__(path, names, unnamed, text, columns[names[0]][:1] in ((0,), (1,)))

    def grids(self) -> Iterator[tuple[float, Callable[[], Grid]]]:
        cells = {n: Cells(pa.chunked_array([c]), self._na) for n, c in self._columns.items()}
        yield 1, partial(Grid, self, cells, self._lines)


def _as_text(cell: Any) -> str:
    if type(cell) is float:
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e18 else f"{cell!r}{STORED}"
    return str(getattr(cell, "value", cell))  # An error, such as #REF!, has its name as its value.


class _Workbook:
    """calamine reads the values. What it does not tell is looked up in the file's own parts."""

    def __init__(self, path: Path) -> None:
        calamine = require("python_calamine", "excel", "Reading a workbook")
        self._path, self._parts = path, {}
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(each.file_size for each in archive.filelist) > _MOST_BYTES:
                    raise OversizedFile("The workbook unpacks to over 1 GB.\nHint: save it as CSV.")
                self._parts = {name: archive.read(name) for name in archive.namelist()}
        self._ods = self._parts.get("content.xml", b"")
        for what, pattern in _LOST_FROM_ODS.items():
            if re.search(pattern, self._ods):
                raise self._needs_xlsx(f"has {what}")
        for sheet in map(_to_last_value, self._ods.split(b"<table:table ")[1:]):
            rows = map(_to_last_value, sheet.split(b"<table:table-row"))
            width = max(_repeated(row, b"cell", b"columns") for row in rows)
            _require_room(path.name, _repeated(sheet, b"row", b"rows"), width, _MOST_CELLS)
        for part, content in self._parts.items():
            if "worksheets/" in part and (ends := _EXTENT_IN_XLSB.search(content, 0, 999)):
                _, bottom, _, right = struct.unpack("<4I", ends[1])
                _require_room(part, bottom + 1, right + 1, _MOST_CELLS)
        with path.open("rb") as stream:
            self._book = calamine.CalamineWorkbook.from_filelike(stream)

    def _needs_xlsx(self, why: str) -> UnreadableFile:
        return UnreadableFile(
            f"{quote(self._path.name)} {why}, which cannot be read safely from a "
            f"{self._path.suffix} file.\nHint: save it as .xlsx."
        )

    def _xml(self, name: str) -> bytes:
        """The sheet's own part, if the file is .xlsx."""
        if "xl/workbook.xml" not in self._parts:
            return b""
        book, links = (
            list(ElementTree.fromstring(self._parts[f"xl/{part}"]).iter())
            for part in ("workbook.xml", "_rels/workbook.xml.rels")
        )
        sheet = next(e for e in book if e.tag.endswith("sheet") and e.get("name") == name)
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        target = next(e.attrib["Target"] for e in links if e.get("Id") == link)
        return self._parts[target[1:] if target.startswith("/") else f"xl/{target}"]

    def values(self, name: str, most: int | None = None) -> tuple[list[list[Any]], list[Any]]:
        """The sheet's rows from A1 on, and the corners of its merged ranges."""
        xml = self._xml(name)
        letters, rows = list(zip(*_FILLED.findall(xml), strict=True)) or ([b"A"], [b"1"])
        height, width = max(map(int, set(rows))), max(map(_column, set(letters)))
        _require_room(name, height, width, max(_MOST_EMPTY_CELLS, 20 * len(rows)))
        sheet = self._book.get_sheet_by_name(name, load_merged_cells=not self._ods)
        values = sheet.to_python(skip_empty_area=False, nrows=most, preserve_errors=True)
        # A program that cannot calculate stores no result, or 0 with a request to calculate.
        pending = re.search(rb'fullCalcOnLoad="(1|true)"', self._parts.get("xl/workbook.xml", b""))
        formula = _FORMULA % (rb"<v ?/>|<v>0?</v>" if pending else rb"<v ?/>|<v></v>")
        if b"</f>" in xml and most is None and (formulas := re.findall(formula, xml)):
            values = [[*row, *[""] * width][:width] for row in (values + [[]] * height)[:height]]
            for letter, row, text in formulas:
                values[int(row) - 1][_column(letter) - 1] = _Uncalculated(
                    f"={text.decode()} (never calculated)"
                )
        return values, [] if self._ods else sheet.merged_cell_ranges

    def show_percentages(self, name: str, values: list[list[Any]], column: int) -> None:
        """A cell that shows 25% holds 0.25, which `percent=True` would take for a quarter of 1%."""
        if not self._xml(name):
            if any(type(row[column]) in (int, float) and 0 < row[column] <= 1 for row in values):
                raise self._needs_xlsx("may have cells in a percent format")
            return
        openpyxl = require("openpyxl", "excel", "Reading a workbook")
        with self._path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            sheet = openpyxl.load_workbook(stream, read_only=True, data_only=True)[name]
            cells = sheet.iter_rows(1, len(values), column + 1, column + 1)
            for row, (cell,) in zip(values, cells, strict=False):
                # A % in quotes or after a backslash is only a letter.
                style = re.sub(r'"[^"]*"|\\.', "", cell.number_format or "")
                if "%" in style and type(row[column]) in (int, float):
                    # The trailing zeros stop 12.345% from looking like grouped thousands.
                    row[column] = f"{Decimal(f'{row[column]:.15g}').scaleb(2):.20f}%"

    def choose(self, wanted: Wanted, asked: str | None) -> str:
        """The sheet asked for, or else the only one that can be meant."""
        names: list[str] = self._book.sheet_names
        if asked is not None:
            for name in sorted(names, key=lambda name: name != asked):
                if fold(name) == fold(asked):
                    return name
            hint = suggestion(asked, names, "sheets")
            raise UnreadableFile(f"The workbook has no sheet {quote(asked)}.\n{hint}")

        def merit(name: str) -> tuple[int, bool, bool]:
            head = self.values(name, HEAD_ROWS)[0] if len(names) > 1 else []
            table = sum(sum(cell != "" for cell in row) > 1 for row in head) > 1
            numbers = any(type(cell) in (int, float) for row in head for cell in row)
            return max(map(wanted.found_in, head), default=0), table, numbers

        merits = [merit(name) for name in names]
        best = [name for name, each in zip(names, merits, strict=True) if each == max(merits)]
        if len(best) > 1:
            raise UnreadableFile(
                f"The table could be on any of the sheets {listing(best)}.\n"
                f"Hint: choose one, as in {option('sheet', best[0])}."
            )
        return best[0]


def _column(letters: bytes) -> int:
    return sum((code - 64) * 26**place for place, code in enumerate(reversed(letters)))


def _to_last_value(xml: bytes) -> bytes:
    return xml[: xml.find(b">", xml.rfind(b"value-type")) + 1] if b"value-type" in xml else b""


def _repeated(xml: bytes, element: bytes, unit: bytes) -> int:
    """How many rows or cells some OpenDocument stands for: it writes equal ones once."""
    repeats = re.findall(rb'number-%s-repeated="(\d+)"' % unit, xml)
    return xml.count(b"<table:table-" + element) + sum(int(each) - 1 for each in repeats)


def _require_room(name: str, height: int, width: int, most: int) -> None:
    """calamine would set aside room for every cell up to the last, and abort if there is none."""
    if height * width > most:
        raise OversizedFile(
            f"The sheet {quote(name)} reaches row {height:,} and column {width:,}, and the limit "
            f"for it is {most:,} cells.\nHint: delete any stray cell far from the table."
        )
