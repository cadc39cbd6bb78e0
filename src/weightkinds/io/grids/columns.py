"""Infer each column's type from the cells seen so far, or say why that would be a guess."""

from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow.compute as pc

from weightkinds.display import quote
from weightkinds.errors import UnreadableFile
from weightkinds.io.grids.cells import Cells, CellType, Shape, Where, mask
from weightkinds.io.grids.spellings import FractionLengths, LabelSpellings, NumberSpellings
from weightkinds.io.options import ReadOptions, option
from weightkinds.io.source import Wanted, is_among

# For each decimal mark, the shape of a cell that proves it, and of one that has it but may not.
_PROVES: dict[str, Shape] = {".": "decimal point", ",": "decimal comma"}
_UNCLEAR: dict[str, Shape] = {".": "unclear point", ",": "unclear comma"}


class Column:
    """What is known of one column: the first cell of each shape, and the type that follows.

    Args:
        name: The column's name.
        wanted: What the caller knows of the table.
        options: The user's options.
        stored_as_text: The file stores this column as text, and others as numbers.
    """

    def __init__(
        self, name: str, wanted: Wanted, options: ReadOptions, stored_as_text: bool
    ) -> None:
        layout = wanted.layout
        self.name = name
        self._validated = name in wanted.numbers  # Then validation reports any word in it.
        self._declared_numbers = self._validated or is_among(name, options.get("numbers", ()))
        self._holds_counts = (
            layout is not None and name in layout.columns and layout.role(name).domain == "count"
        )
        self._stored_as_text = stored_as_text and not self._declared_numbers
        self._percent_exponent = 0 if name in wanted.percentages else -2
        self._given_mark = options.get("decimal")

        named_as_text = is_among(name, options.get("text", ()))
        self.type = CellType("text" if named_as_text or is_among(name, wanted.labels) else "blank")
        self.spellings = NumberSpellings()
        # Whoever names a column in `text=` wants its labels exactly as they are.
        self.labels = LabelSpellings(compares=not named_as_text)
        self._first: dict[Shape, tuple[str, str]] = {}  # A cell, and where it is.
        self._cells: Counter[Shape] = Counter()
        self._distinct: Counter[Shape] = Counter()

    def plain_numbers(self, cells: Cells) -> Any:
        """The cells as numbers of the present type, or None unless all are plain numbers."""
        cell_type = self.type
        compared = self.may_be_key(cell_type) and self.spellings.compares(cell_type)
        return cells.plain_numbers(cell_type, via_distinct=compared)

    def fits(self, cells: Cells) -> bool:
        """Whether these cells have no new shape, and so cannot change the type."""
        if self.type.kind == "text" or self.plain_numbers(cells) is not None:
            return True
        return all(self._has(shape) for shape, found in cells.shapes.items() if found.any())

    def learn(self, cells: Cells, where: Where) -> None:
        """Count the cells of each shape, and remember the first."""
        counts = np.bincount(cells.codes, minlength=len(cells.values))
        for shape, found in cells.shapes.items():
            if found.any():
                self._cells[shape] += int(counts[found].sum())
                self._distinct[shape] += int(found.sum())
                row = int(found[cells.codes].argmax())
                self._first.setdefault(shape, (cells.values[cells.codes[row]].as_py(), where(row)))

    def _has(self, shape: Shape) -> bool:
        return shape in self._first

    @property
    def _is_numeric(self) -> bool:
        """Whether it is declared to hold numbers, or mostly does and holds no code such as 007."""
        if self.type.kind == "text" or not self._has("number"):
            return False
        # A program also stores as text what it fails to parse, such as a decimal comma.
        if self._stored_as_text and not self._has("localised"):
            return False
        if self._declared_numbers:
            return True
        mostly_numbers = _lead_of_numbers(self._cells) >= 0 or _lead_of_numbers(self._distinct) > 0
        return mostly_numbers and not self._has("code")

    @property
    def _may_be_labels(self) -> bool:
        """Whether every number looks like a label, as IP addresses and codes such as 1E5 do."""
        return not self._declared_numbers and self._cells["like a label"] == self._cells["number"]

    @property
    def marks(self) -> set[str]:
        """The decimal marks that this column's numbers prove."""
        if not self._is_numeric or self._may_be_labels:
            return set()
        return {mark for mark, shape in _PROVES.items() if self._has(shape)}

    def infer_type(self, file_marks: Collection[str], delimiter: str | None) -> CellType:
        """Choose the type that fits every cell so far.

        Args:
            file_marks: The decimal marks that any of the file's columns prove.
            delimiter: The file's delimiter; None for a sheet.

        Raises:
            UnreadableFile: The cells can be read in more than one way.
        """
        if self._is_numeric:
            return self._number_type(file_marks, delimiter)
        if self.type.kind == "text" or self._stored_as_text:
            return CellType("text")
        if self._has("word") or self._has("number"):
            return CellType("mixed" if self._validated else "text")
        if self._has("boolean"):
            return CellType("boolean")
        if self._has("marker"):
            return CellType("float" if self._validated else "unknown")
        return CellType("blank")

    def _number_type(self, file_marks: Collection[str], delimiter: str | None) -> CellType:
        numbers_or_text = f"pass {option('numbers', [self.name])}, or {self._text_hint}"
        if self._may_be_labels:
            raise self._refusal(
                f"has {self._example('like a label')}, which could be a label or a number",
                numbers_or_text,
            )
        if self._stored_as_text and not self._given_mark:
            raise self._refusal(
                f"is stored as text, but looks like numbers, as does {self._example('localised')}",
                numbers_or_text,
            )
        word: Shape = "word" if self._has("word") else "boolean"
        if self._has(word) and not self._validated:
            raise self._refusal(
                f"holds numbers, but also {self._example(word)}",
                f"correct that cell; or pass {option('na', [self._first[word][0]])} if it means "
                "missing, skip_lines= (--skip-lines) if the line is not data, or "
                f"{self._text_hint}",
            )
        if self._has("percent") and self._has("no percent"):
            raise self._refusal(
                f"has {self._example('percent')} but {self._example('no percent')}, so its scale "
                "is unclear",
                "write every value with %, or none",
            )
        mark = self._decimal_mark(file_marks, delimiter)
        percent = self._percent_exponent if self._has("percent") else None
        if self._has(word):
            return CellType("mixed", mark, percent)
        is_float = self._has("float if comma" if mark == "," else "float if point")
        return CellType("float" if is_float else "integer", mark, percent)

    def _decimal_mark(self, file_marks: Collection[str], delimiter: str | None) -> str | None:
        given, proven = self._given_mark, self.marks
        correct_or_text = f"or pass {self._text_hint}"
        if given:
            other = "." if given == "," else ","
            if other in proven:
                raise self._refusal(
                    f"has {self._example(_PROVES[other])}, which is not a number if the decimal "
                    f"mark is {quote(given)}",
                    f"correct it, {correct_or_text}",
                )
            return given
        if "," in proven and "." in file_marks:
            conflict = "other columns have decimal points"
            if "." in proven:
                conflict = f"also {self._example('decimal point')}"
            raise self._refusal(
                f"has {self._example('decimal comma')}, but {conflict}",
                f"correct one of them, {correct_or_text}",
            )
        if proven:
            return proven.pop()
        unclear = [mark for mark, shape in _UNCLEAR.items() if self._has(shape)]
        if not unclear:
            return None
        # The cells are like 1.250. Other columns can make that a decimal, but never thousands.
        mark = unclear[-1]
        if unclear == list(file_marks) == [mark] and mark != delimiter and not self._holds_counts:
            return mark
        # Commas between fields imply a decimal point. The exceptions are a count such as 2.000,
        # and a quoted "1,250" that is not a count, which a spreadsheet may mean as a decimal.
        expected = "," if self._holds_counts else "."
        if delimiter == "," and "," not in file_marks and unclear == [expected]:
            return "."
        raise self._refusal(
            f"has {self._example(_UNCLEAR[mark])}, whose mark could be a decimal one or separate "
            "thousands",
            f"pass {option('decimal', '.')} or {option('decimal', ',')}",
        )

    def may_be_key(self, cell_type: CellType) -> bool:
        """Whether it holds numbers that the user has not declared, and so may be labels."""
        return cell_type.kind in ("integer", "float") and not self._declared_numbers

    def refuse_second_spelling(
        self, cells: Cells, cell_type: CellType, lengths: FractionLengths, where: Where
    ) -> None:
        """Raise `UnreadableFile` if these cells spell an earlier number in another way."""
        if pair := self.spellings.clash(cells, cell_type, lengths):
            earlier, later = pair
            row = min(cells.by_row(mask(pc.equal(cells.values, later))))
            raise self._refusal(
                f"has {quote(earlier)} and, on {where(row)}, {quote(later)}, which as numbers "
                "would be one value",
                f"pass {option('numbers', [self.name])} if they are the same, or {self._text_hint}",
            )

    def _example(self, shape: Shape) -> str:
        cell, where = self._first[shape]
        return f"{quote(cell)} on {where}"

    @property
    def _text_hint(self) -> str:
        return f"{option('text', [self.name])} if the column holds labels"

    def _refusal(self, problem: str, hint: str) -> UnreadableFile:
        return UnreadableFile(f"The column {quote(self.name)} {problem}.\nHint: {hint}.")


def _lead_of_numbers(counts: Counter[Shape]) -> int:
    return counts["number"] - counts["word"] - counts["boolean"]
