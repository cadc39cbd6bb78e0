"""Decide each column's type from the cells seen so far, or say why that would be a guess."""

from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weightkinds.display import quote
from weightkinds.errors import UnreadableFile
from weightkinds.io.grids.cells import Cells, CellType, Where, mask
from weightkinds.io.grids.spellings import Spellings, Tails
from weightkinds.io.options import ReadOptions, option
from weightkinds.io.source import Wanted, fold

# Past this many distinct labels a column holds identifiers or free text, not a factor's levels.
_MOST_LABELS_COMPARED = 10_000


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
        self._percent = 0 if name in wanted.percentages else -2
        self._decimal = options.get("decimal")
        labels = [*options.get("text", ()), *wanted.text, *(layout.text_columns if layout else ())]
        self.type = CellType("text" if fold(name) in map(fold, labels) else "blank")
        self._stored_as_text = stored_as_text and not self._numbers
        self.first: dict[str, tuple[str, str]] = {}
        self._cells: Counter[str] = Counter()
        self._distinct: Counter[str] = Counter()
        self.spellings = Spellings()
        # Whoever names a column in `text=` wants its labels exactly as they are.
        self._compares_case = fold(name) not in map(fold, options.get("text", ()))
        self._labels = pa.array([], pa.string())

    def __contains__(self, shape: str) -> bool:
        return shape in self.first

    def _at(self, shape: str) -> str:
        return f"{quote(self.first[shape][0])} on {self.first[shape][1]}"

    def plain(self, cells: Cells) -> Any:
        cell_type = self.type
        few = self.is_key(cell_type) and self.spellings.compares(cell_type)
        return cells.plain(cell_type, few)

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

    @property
    def _may_be_addresses(self) -> bool:
        """Whether every number has several dots, as IP addresses and version numbers do."""
        return not self._numbers and self._cells["dotted"] == self._cells["number"]

    @property
    def marks(self) -> set[str]:
        """The decimal marks that this column's numbers prove."""
        if not self.numeric or self._may_be_addresses:
            return set()
        return {mark for mark in ".," if mark in self}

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
        if self._may_be_addresses:
            raise self._doubt(
                f"has {self._at('dotted')}, which could be a label or a number with dots between "
                "its thousands",
                f"pass {option('numbers', [self.name])}, or {self._as_text}",
            )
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

    def is_key(self, cell_type: CellType) -> bool:
        """Whether it holds numbers that the user has not declared as such."""
        return cell_type.kind in ("integer", "float") and not self._numbers

    def watch(self, cells: Cells, cell_type: CellType, tails: Tails, where: Where) -> None:
        """Refuse a second spelling of a number."""
        if pair := self.spellings.clash(cells, cell_type, tails):
            row = min(cells.by_row(mask(pc.equal(cells.values, pair[1]))))
            raise self._doubt(
                f"has {quote(pair[0])} and, on {where(row)}, {quote(pair[1])}, which as numbers "
                "would be one value",
                f"pass {option('numbers', [self.name])} if they are the same, or {self._as_text}",
            )

    def collect_labels(self, cells: Cells) -> None:
        """Remember the distinct labels of a block of text, for `labels_alike`."""
        if self._compares_case and len(cells.values) <= _MOST_LABELS_COMPARED:
            self._labels = pc.unique(pa.concat_arrays([self._labels, cells.values.drop_null()]))
        if max(len(self._labels), len(cells.values)) > _MOST_LABELS_COMPARED:
            self._compares_case, self._labels = False, pa.array([], pa.string())

    def labels_alike(self) -> tuple[str, str] | None:
        """Two labels that differ only in case, if there are any."""
        folded = pc.utf8_lower(self._labels)
        if len(folded.unique()) < len(folded):
            first_spelling: dict[str, str] = {}
            for key, label in zip(folded.to_pylist(), self._labels.to_pylist(), strict=True):
                if first_spelling.setdefault(key, label) != label:
                    return first_spelling[key], label
        return None

    @property
    def _as_text(self) -> str:
        return f"{option('text', [self.name])} if the column holds labels"

    def _doubt(self, what: str, hint: str) -> UnreadableFile:
        return UnreadableFile(f"The column {quote(self.name)} {what}.\nHint: {hint}.")
