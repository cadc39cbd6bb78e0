"""Find two spellings of one value: the numbers 250.1 and 250.10, or the labels North and north.

Comparing spellings takes memory for each distinct value, so all are compared only while they are
few. After that, numbers are compared only if the column mixes styles. Two plain decimals can be
equal only if one ends in zeros and has a longer fraction than the other. So it is enough to track
two lengths, which costs no memory.
"""

from math import inf
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weightkinds.blocks import Array
from weightkinds.io.grids.cells import Cells, CellType, as_bytes

_FEW = 10_000  # With more distinct values, a column does not hold the levels of a factor.
# Programs write numbers outside this range with an exponent, whatever their style for others.
_SMALLEST_PLAIN, _LARGEST_PLAIN = 1e-4, 1e15


class FractionLengths(NamedTuple):
    """The lengths of some numbers' fractions, counted from the decimal mark."""

    shortest: float
    longest_padded: float  # Among those that end in a zero or in the mark.


_NO_FRACTIONS = FractionLengths(shortest=inf, longest_padded=0)
_MIXED_STYLES = FractionLengths(shortest=0, longest_padded=inf)


class NumberSpellings:
    """The spellings of one column's numbers.

    Attributes:
        mixed: The column mixes styles, so every number must be compared.
        skipped: Some numbers were not compared in this pass.
    """

    def __init__(self) -> None:
        self.mixed = False
        self.start_pass()

    def start_pass(self) -> None:
        self._first_spelling: dict[float, str] = {}
        self._lengths = _NO_FRACTIONS
        self.skipped = False

    def compares(self, cell_type: CellType) -> bool:
        """Whether every number of the next block will be compared."""
        return self.mixed or (cell_type.kind == "float" and len(self._first_spelling) < _FEW)

    def fraction_lengths(self, cells: Cells, cell_type: CellType) -> FractionLengths:
        """Measure one block. This changes nothing, so it can run on any thread."""
        if self.compares(cell_type) or cells.plain_numbers(cell_type) is None:
            cells = cells.distinct()
        plain = cells.plain_numbers(cell_type)
        if plain is None:
            return _MIXED_STYLES
        if cell_type.kind == "integer":
            return _NO_FRACTIONS
        numbers = plain.to_numpy()
        usual = ~np.isnan(numbers) & ~_needs_exponent(numbers)
        if not usual.any():
            return _NO_FRACTIONS
        text, offsets = as_bytes(cells.raw.filter(usual).combine_chunks())
        sign_lengths = np.signbit(numbers[usual]).astype(np.int32)
        first_digits = text[offsets[:-1] + sign_lengths]
        if first_digits.min() < ord("0") or text.max() > ord("9"):  # As in +4, .5 and 1e2.
            return _MIXED_STYLES
        marks = np.flatnonzero(text == ord(cell_type.mark or "."))
        all_have_marks = len(marks) == len(first_digits)
        ends = offsets[1:] if all_have_marks else offsets[np.searchsorted(offsets, marks, "right")]
        lengths = ends - marks
        padded = text[ends - 1] <= ord("0")  # In ASCII, both marks come before the digits.
        return FractionLengths(
            shortest=lengths.min() if all_have_marks else 0,
            longest_padded=lengths[padded].max(initial=0),
        )

    def clash(
        self, cells: Cells, cell_type: CellType, lengths: FractionLengths
    ) -> tuple[str, str] | None:
        """Take in the next block. Return an earlier and a later spelling of a number, if any."""
        self._lengths = FractionLengths(
            shortest=min(self._lengths.shortest, lengths.shortest),
            longest_padded=max(self._lengths.longest_padded, lengths.longest_padded),
        )
        if self._lengths.longest_padded > self._lengths.shortest:
            self.mixed = True
        if not self.compares(cell_type):
            self.skipped = True
            if cell_type.kind == "integer":
                return None
            cells = cells.filter(_needs_exponent(cells.read(cell_type)))
        numbers = cells.numbers(cell_type)
        for cell, number in zip(cells.values.to_pylist(), numbers.to_pylist(), strict=True):
            if number is not None:
                first = self._first_spelling.setdefault(number, cell)
                # Rounding leaves both 0 and -0, which are not two labels.
                if first != cell and first.lstrip("-") != cell.lstrip("-"):
                    return first, cell
        return None


def _needs_exponent(numbers: Array) -> Array:
    size = np.abs(numbers)
    return np.asarray(((size > 0) & (size <= _SMALLEST_PLAIN)) | (size >= _LARGEST_PLAIN))


class LabelSpellings:
    """The distinct labels of one text column, while they are few."""

    def __init__(self, compares: bool) -> None:
        self._labels = pa.array([], pa.string()) if compares else None

    def add(self, cells: Cells) -> None:
        if self._labels is None or max(len(self._labels), len(cells.values)) > _FEW:
            self._labels = None
        else:
            self._labels = pc.unique(pa.concat_arrays([self._labels, cells.values.drop_null()]))

    def clash(self) -> tuple[str, str] | None:
        """Two labels that differ only in case, if there are any."""
        if self._labels is None:
            return None
        first_spelling: dict[str, str] = {}
        for label in self._labels.to_pylist():
            first = first_spelling.setdefault(label.lower(), label)
            if first != label:
                return first, label
        return None
