"""Cells of text as numbers, booleans or labels."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from weightkinds.blocks import Array
from weightkinds.caching import cached_property

Where: TypeAlias = Callable[[int], str]  # Says where a row of a block stands, as in "line 7".

# Ends a fraction that a sheet stores as a number, whose point is beyond doubt. Trimming removes it.
STORED = "\x1f"
_MARKERS = ["NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "."]
_SPACES = " \u00a0\u202f\u2009'’"


def _number(mark: str, grouping: str) -> str:
    digits = rf"(\d+|[1-9]\d{{0,2}}([{grouping}{_SPACES}]\d{{3}})+)"
    return rf"^[-+−]?(({digits}([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+|[ \x{{a0}}]?%)?|inf(inity)?)$"


@dataclass(frozen=True)
class CellType:
    """How to read a column.

    Attributes:
        kind: "mixed" keeps each word in a number column, for validation to report. "unknown" is a
            column that so far holds only blanks and markers such as NA.
        mark: The decimal mark; None while no cell has needed one.
        percent: The power of ten by which a cell with % is multiplied; None if there is none.
    """

    kind: Literal["blank", "unknown", "text", "boolean", "integer", "float", "mixed"]
    mark: str | None = None
    percent: int | None = None


class Cells:
    """One column of one block. A null is a cell that the file itself marks as missing."""

    def __init__(self, raw: pa.ChunkedArray, na: Collection[str]) -> None:
        self.raw, self._na = raw, list(map(str, na))
        self._plain: dict[CellType, Any] = {}

    def filter(self, kept: Array) -> "Cells":
        return Cells(self.raw.filter(kept), self._na)

    def distinct(self) -> "Cells":
        return Cells(pa.chunked_array([self.values]), self._na)

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return pc.dictionary_encode(self.raw, null_encoding="encode").combine_chunks()

    @cached_property
    def places(self) -> Array:
        """Each cell's place among the distinct `values`. All the work is done on those."""
        return np.asarray(self._encoded.indices.to_numpy())

    @cached_property
    def values(self) -> pa.Array:
        values = pc.utf8_trim_whitespace(self._encoded.dictionary)
        plain = pc.all(pc.string_is_ascii(values)).as_py()
        return values if plain else pc.utf8_normalize(values, "NFC")

    @property
    def has_words(self) -> bool:
        """A quick look for any letter past the e of an exponent."""
        texts = (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in self.raw.chunks)
        return any((text | 32).max(initial=0) > ord("e") for text in texts)

    def by_row(self, marks: Array) -> dict[int, str]:
        """The cells that hold one of the marked `values`."""
        rows = np.flatnonzero(marks[self.places])
        values = self.values.take(self.places[rows])
        return dict(zip(rows.tolist(), values.to_pylist(), strict=True))

    def matching(self, pattern: str) -> Array:
        return mask(pc.match_substring_regex(self.values, pattern, ignore_case=True))

    @cached_property
    def _absent(self) -> Array:
        return mask(pc.is_in(self.values, pa.array([None, "", *self._na])))

    @cached_property
    def shapes(self) -> dict[str, Array]:
        """For each shape that a cell can have, the distinct values that have it."""
        match, present = self.matching, ~self._absent
        point, comma = match(_number(".", ",")) & present, match(_number(",", ".")) & present
        stored = mask(pc.ends_with(self._encoded.dictionary, STORED))
        dots = pc.count_substring(self.values, ".")
        number, marked, dotted = point | comma, match("[.,]") & ~stored, mask(pc.greater(dots, 0))
        marker = mask(pc.is_in(self.values, pa.array(_MARKERS))) & present
        boolean = match("^(true|false)$") & present
        percent, long = number & match("%"), number & match(r"^[-+]?\d{19,}$")
        return {
            "marker": marker,
            "boolean": boolean,
            "word": present & ~(marker | boolean | number),
            "number": number,
            "code": long | (number & match(r"^[-+]?0\d")),
            "dotted": number & mask(pc.greater(dots, 1)) & ~match(","),
            "foreign": number & match(f"[,{_SPACES}]\\d"),
            ".": marked & point & ~comma,
            ",": marked & comma & ~point,
            "either.": marked & point & comma & dotted,
            "either,": marked & point & comma & ~dotted,
            "percent": percent,
            "no percent": number & ~percent & match("[1-9]"),
            "fraction.": long | (number & match(r"[.en%]|(\d\D?){19}")),
            "fraction,": long | (number & (stored | match(r"[,en%]|(\d\D?){19}"))),
        }

    def plain(self, cell_type: CellType, few: bool = False) -> Any:
        """The column in Arrow, if each cell is missing or a number that Arrow reads as we do.

        With `few`, the distinct values are needed anyway, and only they are parsed.
        """
        if cell_type not in self._plain:
            numbers = _plain(self._encoded.dictionary if few else self.raw, cell_type, self._na)
            taken = few and numbers is not None
            self._plain[cell_type] = numbers.take(self._encoded.indices) if taken else numbers
        return self._plain[cell_type]

    def read(self, cell_type: CellType) -> Any:
        """The column as an array for pandas."""
        if cell_type.kind in ("text", "unknown"):
            absent = self._absent[self.places] if self._absent.any() else None
            places, labels = pa.array(self.places, mask=absent), self.values.fill_null("")
            text = pa.DictionaryArray.from_arrays(places, labels, safe=False)
            return pd.arrays.ArrowExtensionArray(text)
        if cell_type.kind == "boolean":
            truths = pa.array(self.matching("^true$"), mask=~self.shapes["boolean"])
            return _for_pandas(truths.take(self.places))
        if cell_type.kind == "mixed":
            words = self.shapes["word"] | self.shapes["boolean"]
            numbers = self._unmarked(self.numbers(cell_type), cell_type)
            both = (np.array(each.to_pylist(), object) for each in (self.values, numbers))
            return pd.Series(np.where(words, *both).take(self.places), dtype=object)
        if (numbers := self.plain(cell_type)) is None:
            numbers = self.numbers(cell_type).take(self.places)
        return _for_pandas(self._unmarked(numbers, cell_type))

    def _unmarked(self, numbers: Any, cell_type: CellType) -> Any:
        """A number that means "missing" does so in every spelling, such as -999 and -999.0."""
        if cell_type.percent is not None:
            return numbers
        mark = cell_type.mark or "."
        bare = CellType("integer" if cell_type.kind == "integer" else "float", mark)
        for marker in self._na:
            if (code := _plain(pa.array([marker]), bare, [])) is not None:
                numbers = pc.if_else(pc.is_in(numbers, code), None, numbers)
        return numbers

    def numbers(self, cell_type: CellType) -> pa.Array:
        """The number that each of `values` stands for, or null."""
        if (numbers := _plain(self.values, cell_type, self._na)) is not None:
            return numbers
        grouping = "." if cell_type.mark == "," else ","
        text = pc.replace_substring_regex(self.values, rf"^\+|[{grouping}{_SPACES}]", "")
        for old, new in ((",", "."), ("−", "-"), ("%", f"e{cell_type.percent}")):
            text = pc.replace_substring(text, old, new)
        text = pc.if_else(pc.ends_with(self._encoded.dictionary, STORED), self.values, text)
        text = pc.if_else(self.shapes["number"], text, None)
        return text.cast(pa.int64() if cell_type.kind == "integer" else pa.float64())


def _plain(text: Any, cell_type: CellType, na: list[str]) -> Any:
    kind, mark = cell_type.kind, cell_type.mark
    if not (kind == "integer" or (kind == "float" and mark)) or cell_type.percent is not None:
        return None
    # Most columns have no gaps, and are spared the search for them.
    for gaps in (False, True)[bool(na) :]:
        missing = pa.array(["", *_MARKERS, *na])
        cells = pc.if_else(pc.is_in(text, missing), None, text) if gaps else text
        if kind == "float" and mark == ",":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "!"), ",", ".")
        with suppress(pa.ArrowInvalid):
            numbers = cells.cast(pa.int64() if kind == "integer" else pa.float64())
            chunks = filter(len, getattr(cells, "chunks", [cells]))
            return None if any(map(_has_codes, chunks)) else numbers
    return None


def _has_codes(numbers: pa.Array) -> bool:
    """Whether one has a leading zero: Arrow would read 007 as 7, and 0x1F as 31."""
    text, offsets = as_bytes(numbers)
    if not numbers.null_count and offsets[-1] - offsets[0] == len(numbers):
        return False
    starts = offsets[:-1].astype(np.intp)
    first = text.take(starts, mode="clip")
    if (signed := first < ord(".")).any():
        starts += signed
        first = text.take(starts, mode="clip")
    zeros = np.flatnonzero(first == ord("0"))
    second = starts.take(zeros) + 1
    longer = second < offsets[1:].take(zeros)
    return bool((longer & (text.take(second, mode="clip") != ord("."))).any())


def as_bytes(cells: pa.Array) -> tuple[Array, Array]:
    """The cells' text, and the places in it where each starts and the last ends."""
    _, offsets, text = cells.buffers()
    places = np.frombuffer(offsets, np.int32)[cells.offset :][: len(cells) + 1]
    return np.frombuffer(text or b" ", np.uint8)[: max(places[-1], 1)], places


def _for_pandas(values: Any) -> Any:
    """Integers or booleans become a nullable array only if some are missing."""
    if pa.types.is_floating(values.type) or not values.null_count:
        return values.to_numpy(zero_copy_only=False)
    dtype: Any = pd.Int64Dtype() if pa.types.is_integer(values.type) else pd.BooleanDtype()
    return dtype.__from_arrow__(values)


def mask(marks: pa.Array) -> Array:
    return np.asarray(marks.fill_null(False).to_numpy(zero_copy_only=False), bool)
