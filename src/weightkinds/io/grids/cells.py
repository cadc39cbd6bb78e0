"""Read cells of text as numbers, booleans or labels.

There are two paths. Arrow parses a column of plain numbers directly. Any other column is
dictionary-encoded, and regular expressions classify each distinct value once.
"""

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

Where: TypeAlias = Callable[[int], str]  # Says where a row of a block is, as in "line 7".

# What a cell can look like. One cell may have several shapes.
Shape: TypeAlias = Literal[
    "marker",  # NA, NULL or another usual word for a missing value.
    "boolean",
    "word",
    "number",  # The shapes below are all numbers.
    "code",  # Has a leading zero, or 19 digits or more.
    "like a label",  # Such as 192.168.100.200, or 1E5, which no program writes for a number.
    "localised",  # Has a comma or a space among its digits.
    "decimal point",  # A number only if the decimal mark is a point, such as 1.5.
    "decimal comma",
    "unclear point",  # A number with either mark, such as 1.250.
    "unclear comma",
    "percent",
    "no percent",  # Zero has neither of these two shapes unless it has a % sign.
    "float if point",  # Not an integer, if the decimal mark is a point.
    "float if comma",
]

# Follows a fraction that a sheet stores as a number, whose point is certainly a decimal point.
# It counts as white space, so trimming removes it.
SHEET_NUMBER_SUFFIX = "\x1f"
MISSING_MARKERS = ["NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "."]
_GROUPING_SPACES = " \u00a0\u202f\u2009'’"


def _number_pattern(decimal_mark: str, grouping_mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}([{grouping_mark}{_GROUPING_SPACES}]\d{{3}})+"
    digits = rf"(\d+|{grouped})([{decimal_mark}]\d*)?|[{decimal_mark}]\d+"
    exponent_or_percent = r"e[-+]?\d+|[ \x{a0}]?%"
    return rf"^[-+−]?(({digits})({exponent_or_percent})?|inf(inity)?)$"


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

    @property
    def number_type(self) -> pa.DataType:
        return pa.int64() if self.kind == "integer" else pa.float64()


class Cells:
    """One column of one block.

    Args:
        raw: The cells' text. A null is a cell that the file itself marks as missing.
        na: More cells that mean "missing", from the user.
    """

    def __init__(self, raw: pa.ChunkedArray, na: Collection[str]) -> None:
        self.raw = raw
        self._na = [str(each) for each in na]
        self._plain_numbers: dict[CellType, Any] = {}

    def filter(self, kept: Array) -> "Cells":
        return Cells(self.raw.filter(kept), self._na)

    def distinct(self) -> "Cells":
        return Cells(pa.chunked_array([self.values]), self._na)

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return pc.dictionary_encode(self.raw, null_encoding="encode").combine_chunks()

    @cached_property
    def codes(self) -> Array:
        """Each cell's position in `values`."""
        return np.asarray(self._encoded.indices.to_numpy())

    @cached_property
    def values(self) -> pa.Array:
        """The distinct cells, trimmed and with composed accents."""
        values = pc.utf8_trim_whitespace(self._encoded.dictionary)
        is_ascii = pc.all(pc.string_is_ascii(values)).as_py()
        return values if is_ascii else pc.utf8_normalize(values, "NFC")

    @property
    def has_words(self) -> bool:
        """A quick search of the bytes for any letter after the e of an exponent."""
        lower_case_bit = 32
        texts = (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in self.raw.chunks)
        return any((text | lower_case_bit).max(initial=0) > ord("e") for text in texts)

    def by_row(self, chosen: Array) -> dict[int, str]:
        """The rows that hold one of the chosen `values`, each with its value."""
        rows = np.flatnonzero(chosen[self.codes])
        values = self.values.take(self.codes[rows])
        return dict(zip(rows.tolist(), values.to_pylist(), strict=True))

    def matching(self, pattern: str) -> Array:
        """A mask of the `values` that match a regular expression, in any case."""
        return mask(pc.match_substring_regex(self.values, pattern, ignore_case=True))

    @cached_property
    def _is_missing(self) -> Array:
        return mask(pc.is_in(self.values, pa.array([None, "", *self._na])))

    @cached_property
    def shapes(self) -> dict[Shape, Array]:
        """For each shape, a mask of the `values` that have it."""
        match, present = self.matching, ~self._is_missing
        with_point = present & match(_number_pattern(".", ","))
        with_comma = present & match(_number_pattern(",", "."))
        number = with_point | with_comma
        marker = present & mask(pc.is_in(self.values, pa.array(MISSING_MARKERS)))
        boolean = present & match("^(true|false)$")

        sheet_number = mask(pc.ends_with(self._encoded.dictionary, SHEET_NUMBER_SUFFIX))
        dots = pc.count_substring(self.values, ".").fill_null(0).to_numpy()
        has_dot, has_comma = dots > 0, match(",")
        has_mark = (has_dot | has_comma) & ~sheet_number
        unclear = has_mark & with_point & with_comma
        percent = number & match("%")
        bare_exponent = mask(pc.match_substring_regex(self.values, r"^\d+E\d+$"))
        # An exponent, "inf", a % sign, or a size that an int64 does not hold.
        always_float = match("[en%]") | self._past_int64(number)
        return {
            "marker": marker,
            "boolean": boolean,
            "word": present & ~(marker | boolean | number),
            "number": number,
            "code": number & match(r"^[-+]?(0\d|\d{19,}$)"),
            "like a label": number & (((dots > 1) & ~has_comma) | bare_exponent),
            "localised": number & match(rf"[,{_GROUPING_SPACES}]\d"),
            "decimal point": has_mark & with_point & ~with_comma,
            "decimal comma": has_mark & with_comma & ~with_point,
            "unclear point": unclear & has_dot,
            "unclear comma": unclear & ~has_dot,
            "percent": percent,
            "no percent": number & ~percent & match("[1-9]"),
            "float if point": number & (always_float | has_dot),
            "float if comma": number & (always_float | has_comma | sheet_number),
        }

    def _past_int64(self, number: Array) -> Array:
        """A mask of the numbers among `values` whose digits make too large an integer."""
        long = number & self.matching(r"^\D?(\d\D?){19}")
        cells = self.values.filter(long)
        digits = pc.replace_substring_regex(cells, r"^[^1-9]+|\D", "")
        lengths = np.asarray(pc.binary_length(digits))
        limits = pc.if_else(pc.match_substring_regex(cells, "^[-−]"), str(2**63), str(2**63 - 1))
        past = np.zeros_like(long)
        # Digits of one length are in the same order as their numbers.
        past[long] = (lengths > 19) | ((lengths == 19) & mask(pc.greater(digits, limits)))
        return past

    def plain_numbers(self, cell_type: CellType, via_distinct: bool = False) -> Any:
        """The column in Arrow, or None unless each cell is missing or a plain number.

        Args:
            cell_type: The column's type.
            via_distinct: Parse only the distinct values, which is faster if they are needed anyway.
        """
        if cell_type not in self._plain_numbers:
            text = self._encoded.dictionary if via_distinct else self.raw
            numbers = _parse_plain(text, cell_type, self._na)
            if via_distinct and numbers is not None:
                numbers = numbers.take(self._encoded.indices)
            self._plain_numbers[cell_type] = numbers
        return self._plain_numbers[cell_type]

    def read(self, cell_type: CellType) -> Any:
        """The column as an array for pandas. Text stays dictionary-encoded."""
        if cell_type.kind in ("text", "unknown"):
            missing = self._is_missing[self.codes] if self._is_missing.any() else None
            codes, labels = pa.array(self.codes, mask=missing), self.values.fill_null("")
            text = pa.DictionaryArray.from_arrays(codes, labels, safe=False)
            return pd.arrays.ArrowExtensionArray(text)
        if cell_type.kind == "boolean":
            booleans = pa.array(self.matching("^true$"), mask=~self.shapes["boolean"])
            return _for_pandas(booleans.take(self.codes))
        if cell_type.kind == "mixed":
            numbers = self._without_missing_codes(self.numbers(cell_type), cell_type)
            values = np.where(
                self.shapes["word"] | self.shapes["boolean"],
                np.array(self.values.to_pylist(), object),
                np.array(numbers.to_pylist(), object),
            )
            return pd.Series(values.take(self.codes), dtype=object)
        numbers = self.plain_numbers(cell_type)
        if numbers is None:
            numbers = self.numbers(cell_type).take(self.codes)
        return _for_pandas(self._without_missing_codes(numbers, cell_type))

    def _without_missing_codes(self, numbers: Any, cell_type: CellType) -> Any:
        """A number that means "missing" does so in every spelling, such as -999 and -999.0."""
        if cell_type.percent is not None:
            return numbers
        plain_type = CellType(
            "integer" if cell_type.kind == "integer" else "float", cell_type.mark or "."
        )
        for marker in self._na:
            code = _parse_plain(pa.array([marker]), plain_type, [])
            if code is not None:
                numbers = pc.if_else(pc.is_in(numbers, code), None, numbers)
        return numbers

    def numbers(self, cell_type: CellType) -> pa.Array:
        """The number that each of `values` stands for, or null."""
        numbers = _parse_plain(self.values, cell_type, self._na)
        if numbers is not None:
            return numbers
        grouping = "." if cell_type.mark == "," else ","
        text = pc.replace_substring_regex(self.values, rf"^\+|[{grouping}{_GROUPING_SPACES}]", "")
        for old, new in ((",", "."), ("−", "-"), ("%", f"e{cell_type.percent}")):
            text = pc.replace_substring(text, old, new)
        sheet_number = pc.ends_with(self._encoded.dictionary, SHEET_NUMBER_SUFFIX)
        text = pc.if_else(sheet_number, self.values, text)
        return pc.if_else(self.shapes["number"], text, None).cast(cell_type.number_type)


def _parse_plain(text: Any, cell_type: CellType, na: list[str]) -> Any:
    """Arrow's own parse, or None if it fails or would differ from ours."""
    is_number = cell_type.kind == "integer" or (cell_type.kind == "float" and cell_type.mark)
    if not is_number or cell_type.percent is not None:
        return None
    missing = pa.array(["", *MISSING_MARKERS, *na])
    # Most columns have no missing cell, so first try without the search for them.
    for find_missing in [True] if na else [False, True]:
        cells = pc.if_else(pc.is_in(text, missing), None, text) if find_missing else text
        if cell_type.kind == "float" and cell_type.mark == ",":
            # A point separates thousands here. The "!" makes Arrow fail on such a cell.
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "!"), ",", ".")
        with suppress(pa.ArrowInvalid):
            numbers = cells.cast(cell_type.number_type)
            chunks = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
            has_codes = any(_has_leading_zero(chunk) for chunk in chunks if len(chunk))
            return None if has_codes else numbers
    return None


def _has_leading_zero(numbers: pa.Array) -> bool:
    """Arrow would read 007 as 7, and 0x1F as 31."""
    text, offsets = as_bytes(numbers)
    if not numbers.null_count and offsets[-1] - offsets[0] == len(numbers):
        return False  # Every number has one digit.
    starts = offsets[:-1].astype(np.intp)
    first = text.take(starts, mode="clip")
    signed = first < ord(".")  # In ASCII, + and - come before the point and the digits.
    if signed.any():
        starts[signed] += 1
        first = text.take(starts, mode="clip")
    zeros = np.flatnonzero(first == ord("0"))
    second = starts.take(zeros) + 1
    has_second = second < offsets[1:].take(zeros)
    return bool((has_second & (text.take(second, mode="clip") != ord("."))).any())


def as_bytes(cells: pa.Array) -> tuple[Array, Array]:
    """The cells' bytes, and the offsets at which each cell starts and the last one ends."""
    _, offset_buffer, text = cells.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)[cells.offset :][: len(cells) + 1]
    return np.frombuffer(text or b" ", np.uint8)[: max(offsets[-1], 1)], offsets


def _for_pandas(values: Any) -> Any:
    """Integers or booleans become a nullable array only if some are missing."""
    if pa.types.is_floating(values.type) or not values.null_count:
        return values.to_numpy(zero_copy_only=False)
    dtype: Any = pd.Int64Dtype() if pa.types.is_integer(values.type) else pd.BooleanDtype()
    return dtype.__from_arrow__(values)


def mask(booleans: pa.Array) -> Array:
    """Arrow booleans in NumPy, with null as false."""
    return np.asarray(booleans.fill_null(False).to_numpy(zero_copy_only=False), bool)
