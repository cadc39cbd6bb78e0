"""Open Excel and OpenDocument workbooks, and choose the sheet that holds the table.

calamine reads the values. What it does not report is looked up in the workbook's own XML.
"""

import re
import struct
import warnings
import zipfile
from decimal import Decimal
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from weightkinds.display import listing, quote, suggestion
from weightkinds.errors import OversizedFile, UnreadableFile
from weightkinds.extras import require
from weightkinds.io.grids.header import HEAD_ROWS
from weightkinds.io.options import option
from weightkinds.io.source import Wanted, name_key

_MAX_BYTES, _MAX_CELLS = 10**9, 20_000_000
# An .xlsx sheet may span this many cells, or this many times its filled cells if that is more.
_MAX_EMPTY_CELLS, _MAX_CELLS_PER_FILLED = 5_000_000, 20

# These capture a cell's column letters and row number. The second also captures its formula, and
# takes a pattern for its stored result.
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>/]*>')
_FORMULA_CELL = rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>([^<]*)</f>)(?:%s)?</c>'
# The record BrtWsDim, near the start of a binary sheet: its first and last row and column.
_EXTENT_IN_XLSB = re.compile(rb"(?s)\x94\x01\x10(.{16})")
_LOST_FROM_ODS = {
    "merged cells": rb'number-rows-spanned="(?!1")',
    "an error cell": rb'value-type="error"',
    "a formula that was never calculated": rb"<table:table-cell(?![^>]*value-type)[^>]*:formula=",
}


class Uncalculated(str):
    """A formula with no result."""


class Workbook:
    """An open workbook."""

    def __init__(self, path: Path) -> None:
        calamine = require("python_calamine", "excel", "Reading a workbook")
        self._path = path
        self._parts: dict[str, bytes] = {}
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(each.file_size for each in archive.filelist) > _MAX_BYTES:
                    raise OversizedFile("The workbook unpacks to over 1 GB.\nHint: save it as CSV.")
                self._parts = {name: archive.read(name) for name in archive.namelist()}
        self._ods = self._parts.get("content.xml", b"")
        self._check_ods()
        self._check_xlsb()
        with path.open("rb") as stream:
            self._book = calamine.CalamineWorkbook.from_filelike(stream)

    def _check_ods(self) -> None:
        for what, pattern in _LOST_FROM_ODS.items():
            if re.search(pattern, self._ods):
                raise self._needs_xlsx(f"has {what}")
        for sheet in map(_to_last_value, self._ods.split(b"<table:table ")[1:]):
            rows = map(_to_last_value, sheet.split(b"<table:table-row"))
            width = max(_count_with_repeats(row, b"cell", b"columns") for row in rows)
            height = _count_with_repeats(sheet, b"row", b"rows")
            _require_room(self._path.name, height, width, _MAX_CELLS)

    def _check_xlsb(self) -> None:
        for part, content in self._parts.items():
            if "worksheets/" in part and (extent := _EXTENT_IN_XLSB.search(content, 0, 999)):
                _, bottom, _, right = struct.unpack("<4I", extent[1])
                _require_room(part, bottom + 1, right + 1, _MAX_CELLS)

    def _needs_xlsx(self, why: str) -> UnreadableFile:
        return UnreadableFile(
            f"{quote(self._path.name)} {why}, which cannot be read safely from a "
            f"{self._path.suffix} file.\nHint: save it as .xlsx."
        )

    def _xml(self, name: str) -> bytes:
        """The sheet's own XML, if the file is .xlsx."""
        if "xl/workbook.xml" not in self._parts:
            return b""
        book = ElementTree.fromstring(self._parts["xl/workbook.xml"])
        links = ElementTree.fromstring(self._parts["xl/_rels/workbook.xml.rels"])
        sheet = next(e for e in book.iter() if e.tag.endswith("sheet") and e.get("name") == name)
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        target = next(e.attrib["Target"] for e in links.iter() if e.get("Id") == link)
        return self._parts[target[1:] if target.startswith("/") else f"xl/{target}"]

    def values(self, name: str, most_rows: int | None = None) -> tuple[list[list[Any]], list[Any]]:
        """The sheet's rows from A1 on, and the corners of its merged ranges."""
        xml = self._xml(name)
        filled = _FILLED_CELL.findall(xml)
        height = max(map(int, {row for _, row in filled}), default=1)
        width = max(map(_column_number, {letters for letters, _ in filled}), default=1)
        max_cells = max(_MAX_EMPTY_CELLS, _MAX_CELLS_PER_FILLED * len(filled))
        _require_room(name, height, width, max_cells)
        sheet = self._book.get_sheet_by_name(name, load_merged_cells=not self._ods)
        values = sheet.to_python(skip_empty_area=False, nrows=most_rows, preserve_errors=True)
        if most_rows is None and (formulas := self._uncalculated(xml)):
            # calamine leaves out the last rows and columns if they have only such formulas.
            values += [[] for _ in range(height - len(values))]
            values = [(row + [""] * width)[:width] for row in values[:height]]
            for letters, row, formula in formulas:
                marker = Uncalculated(f"={formula.decode()} (never calculated)")
                values[int(row) - 1][_column_number(letters) - 1] = marker
        return values, [] if self._ods else sheet.merged_cell_ranges

    def _uncalculated(self, xml: bytes) -> list[tuple[bytes, bytes, bytes]]:
        """A program that cannot calculate stores no result, or 0 with a request to calculate."""
        if b"</f>" not in xml:
            return []
        requested = re.search(rb'fullCalcOnLoad="(1|true)"', self._parts["xl/workbook.xml"])
        no_result = rb"<v ?/>|<v>0?</v>" if requested else rb"<v ?/>|<v></v>"
        return re.findall(_FORMULA_CELL % no_result, xml)

    def show_percentages(self, name: str, values: list[list[Any]], column: int) -> None:
        """Replace the 0.25 of a cell that shows 25%, which `percent=True` would take for 0.25%."""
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
                    percentage = Decimal(f"{row[column]:.15g}").scaleb(2)
                    row[column] = f"{percentage:.20f}%"

    def choose_sheet(self, wanted: Wanted, asked: str | None) -> str:
        """The sheet that was asked for, or else the only one that can be meant."""
        names: list[str] = self._book.sheet_names
        if asked is not None:
            if asked in names:
                return asked
            for name in names:
                if name_key(name) == name_key(asked):
                    return name
            hint = suggestion(asked, names, "sheets")
            raise UnreadableFile(f"The workbook has no sheet {quote(asked)}.\n{hint}")
        if len(names) == 1:
            return names[0]

        def score(name: str) -> tuple[int, bool, bool]:
            head, _ = self.values(name, HEAD_ROWS)
            wide_rows = [row for row in head if len(row) - row.count("") > 1]
            has_numbers = any(type(cell) in (int, float) for row in head for cell in row)
            return max(map(wanted.found_in, head), default=0), len(wide_rows) > 1, has_numbers

        scores = {name: score(name) for name in names}
        best = [name for name in names if scores[name] == max(scores.values())]
        if len(best) > 1:
            raise UnreadableFile(
                f"The table could be on any of the sheets {listing(best)}.\n"
                f"Hint: choose one, as in {option('sheet', best[0])}."
            )
        return best[0]


def _column_number(letters: bytes) -> int:
    """A is 1, Z is 26 and AA is 27."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number


def _to_last_value(xml: bytes) -> bytes:
    """OpenDocument XML, without the empty cells and rows after its last value."""
    last_value = xml.rfind(b"value-type")
    return xml[: xml.find(b">", last_value) + 1] if last_value >= 0 else b""


def _count_with_repeats(xml: bytes, element: bytes, unit: bytes) -> int:
    """How many rows or cells some OpenDocument XML stands for: it writes equal ones once."""
    repeats = re.findall(rb'number-%s-repeated="(\d+)"' % unit, xml)
    return xml.count(b"<table:table-" + element) + sum(int(each) - 1 for each in repeats)


def _require_room(name: str, height: int, width: int, most: int) -> None:
    """calamine would set aside room for every cell up to the last, and abort if there is none."""
    if height * width > most:
        raise OversizedFile(
            f"The sheet {quote(name)} reaches row {height:,} and column {width:,}, and the limit "
            f"for it is {most:,} cells.\nHint: delete any stray cell far from the table."
        )
