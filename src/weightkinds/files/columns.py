"""Decide each column's type from the cells seen so far, or say why that would be a guess."""

from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weightkinds.display import quote
from weightkinds.errors import UnreadableFile
from weightkinds.files.cells import Cells, CellType, Where
from weightkinds.files.options import ReadOptions, option
from weightkinds.files.source import Wanted, fold

MOST_SPELLINGS = 50_000


class Column:
    """What is known of one column: the first cell of each shape, and the type that follows."""

    def __init__(
        self, name: str, wanted: Wanted, options: ReadOptions, stored_as_text: bool
    ) -> None:
        self.name, layout = name, wanted.layout
        self._checked = name in wanted.numbers
        self._counts = bool(
            layout and name in layout.columns and layout.role(name).domain == "count"
        )
        self._numbers = self._checked or fold(name) in map(fold, options.get("numbers", ()))
        self._percent = 0 if layout and layout.in_percent and name == layout.response else -2
        self._decimal = options.get("decimal")
        labels = [*options.get("text", ()), *wanted.text, *(layout.text_columns if layout else ())]
        self.type = CellType("text" if fold(name) in map(fold, labels) else "blank")
        self._stored_as_text = stored_as_text and not self._numbers
        self.first: dict[str, tuple[str, str]] = {}
        self._cells: Counter[str] = Counter()
        self._distinct: Counter[str] = Counter()
        self.forget_spellings()

    def __contains__(self, shape: str) -> bool:
        return shape in self.first

    def _at(self, shape: str) -> str:
        return f"{quote(self.first[shape][0])} on {self.first[shape][1]}"

    def plain(self, cells: Cells) -> Any:
        return cells.plain(self.type, few=self.watched)

    def fits(self, cells: Cells) -> bool:
        """Whether these cells show nothing new."""
        if self.type.kind == "text" or self.plain(cells) is not None:
            return True
        return all(shape in self for shape, marks in cells.shapes.items() if marks.any())

    def learn(self, cells: Cells, where: Where) -> None:
        counts = np.bincount(cells.places, minlength=len(cells.values))
        for shape, marks in cells.shapes.items():
            if marks.any():
                self._cells[shape] += int(counts[marks].sum())
                self._distinct[shape] += int(marks.sum())
                row = int(marks[cells.places].argmax())
                self.first.setdefault(shape, (cells.values[cells.places[row]].as_py(), where(row)))

    @property
    def numeric(self) -> bool:
        """Whether it is declared to hold numbers, or mostly does and holds no code such as 007."""
        cells, distinct = (
            c["number"] - c["word"] - c["boolean"] for c in (self._cells, self._distinct)
        )
        mostly = "code" not in self and (cells >= 0 or distinct > 0)
        # A program also stores as text what it fails to parse, such as a decimal comma.
        text = self.type.kind == "text" or (self._stored_as_text and "foreign" not in self)
        return not text and "number" in self and (self._numbers or mostly)

    def decide(self, marks: Collection[str], delimiter: str | None) -> CellType:
        """`marks` are the decimal marks that the file's columns show."""
        if not self.numeric:
            if self.type.kind == "text" or self._stored_as_text:
                return CellType("text")
            if "word" in self or "number" in self:
                return CellType("mixed" if self._checked else "text")
            if "boolean" in self:
                return CellType("boolean")
            return CellType("blank" if not self.first else "float" if self._checked else "unknown")
        if self._stored_as_text and not self._decimal:
            raise self._doubt(
                f"is stored as text, but looks like numbers, as does {self._at('foreign')}",
                f"pass {option('numbers', [self.name])}, or {self._as_text}",
            )
        word = next((shape for shape in ("word", "boolean") if shape in self), None)
        if word and not self._checked:
            raise self._doubt(
                f"holds numbers, but also {self._at(word)}",
                f"correct that cell; or pass {option('na', [self.first[word][0]])} if it means "
                f"missing, skip_lines= (--skip-lines) if the line is not data, or {self._as_text}",
            )
        if "percent" in self and "no percent" in self:
            raise self._doubt(
                f"has {self._at('percent')} but {self._at('no percent')}, so its scale is unclear",
                "write every value with %, or none",
            )
        mark = self._decimal_mark(marks, delimiter)
        percent = self._percent if "percent" in self else None
        if word:
            return CellType("mixed", mark, percent)
        return CellType("float" if f"fraction{mark or '.'}" in self else "integer", mark, percent)

    def _decimal_mark(self, marks: Collection[str], delimiter: str | None) -> str | None:
        given, own = self._decimal, [mark for mark in ".," if mark in self]
        if given and (other := set(own) - {given}):
            raise self._doubt(
                f"has {self._at(other.pop())}, which is no number if the decimal mark is "
                f"{quote(given)}",
                f"correct it, or pass {self._as_text}",
            )
        if not given and "," in own and "." in marks:
            other_cell = self._at(".") if "." in own else "other columns have decimal points"
            raise self._doubt(
                f"has {self._at(',')}, but {'also ' * ('.' in own)}{other_cell}",
                f"correct one of them, or pass {self._as_text}",
            )
        either = [mark for mark in ".," if f"either{mark}" in self]
        if given or own or not either:
            return given or next(iter(own), None)
        # The cells are like 1.250. Other columns can make that a decimal, but never thousands.
        if len(either) == 1 and set(either) == set(marks) != {delimiter} and not self._counts:
            return either[0]
        # Commas between fields imply a decimal point, unless that makes 2.000 of a count, or a
        # spreadsheet has put quotes around decimal commas.
        if delimiter == "," and "," not in marks and either == ["," if self._counts else "."]:
            return "."
        raise self._doubt(
            f"has {self._at(f'either{either[-1]}')}, whose mark could be a decimal one or separate "
            "thousands",
            f"pass {option('decimal', '.')} or {option('decimal', ',')}",
        )

    def forget_spellings(self) -> None:
        self._spellings, self._meanings = pa.array([], pa.string()), np.zeros(0, np.int64)

    @property
    def watched(self) -> bool:
        """Whether two spellings could become one key. Bare digits cannot."""
        key = self.type.kind in ("integer", "float") and not self._numbers
        return key and "decorated" in self and len(self._spellings) < MOST_SPELLINGS

    def watch(self, cells: Cells, where: Where) -> None:
        """Refuse a second spelling of a number. Rounding leaves both 0 and -0, which are let be."""
        if not self.watched or pc.all(pc.is_in(cells.values, self._spellings)).as_py():
            return
        numbers = cells.numbers(self.type)
        unsigned = pc.if_else(pc.equal(numbers, 0), pc.utf8_ltrim(cells.values, "-"), cells.values)
        firsts = pc.index_in(pc.unique(unsigned), unsigned)
        fresh = pc.and_(numbers.is_valid(), pc.invert(pc.is_in(unsigned, self._spellings)))
        new = firsts.filter(fresh.take(firsts))
        spellings = pa.concat_arrays([self._spellings, unsigned.take(new)])
        meanings = np.concatenate([self._meanings, numbers.take(new).to_numpy()])
        order = np.argsort(meanings, kind="stable")
        if len(twins := np.flatnonzero(meanings[order[1:]] == meanings[order[:-1]])):
            one, other = order[twins[0] : twins[0] + 2]
            row = (cells.places == new[other - len(self._meanings)].as_py()).argmax()
            raise self._doubt(
                f"has {quote(spellings[one])} and, on {where(int(row))}, "
                f"{quote(spellings[other])}, which as numbers would be one value",
                f"pass {option('numbers', [self.name])} if they are the same, or {self._as_text}",
            )
        self._spellings, self._meanings = spellings, meanings

    @property
    def _as_text(self) -> str:
        return f"{option('text', [self.name])} if the column holds labels"

    def _doubt(self, what: str, hint: str) -> UnreadableFile:
        return UnreadableFile(f"The column {quote(self.name)} {what}.\nHint: {hint}.")
