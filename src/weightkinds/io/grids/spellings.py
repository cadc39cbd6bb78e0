"""Two spellings of one number, such as 250.1 and 250.10, which must not become one key.

Comparing spellings takes memory for each number. But bare decimals can clash only if the tail of
one, from its decimal mark on, is padded with zeros and is longer than the tail of another. So once
a column has shown many numbers, they are compared only if it mixes styles in that way.
"""

from math import inf

import numpy as np

from weightkinds.blocks import Array
from weightkinds.io.grids.cells import Cells, CellType, as_bytes

_FEW = 10_000
Tails = tuple[float, float]  # The length of the shortest, and of the longest that is padded.
NO_TAILS, _NOT_BARE = (inf, 0), (0, inf)


class Spellings:
    """Those of one column so far. `skipped` says that some were not compared."""

    def __init__(self) -> None:
        self.mixed = False
        self.forget()

    def forget(self) -> None:
        self._seen: dict[float, str] = {}
        self._tails: Tails = NO_TAILS
        self.skipped = False

    def compares(self, cell_type: CellType) -> bool:
        return self.mixed or (cell_type.kind == "float" and len(self._seen) < _FEW)

    def tails(self, cells: Cells, cell_type: CellType) -> Tails:
        """This changes nothing, so it can run on any thread."""
        if self.compares(cell_type) or cells.plain(cell_type) is None:
            cells = cells.distinct()
        if (plain := cells.plain(cell_type)) is None or cell_type.kind == "integer":
            return _NOT_BARE if plain is None else NO_TAILS
        numbers = plain.to_numpy()
        if not (usual := ~np.isnan(numbers) & ~_extreme(numbers)).any():
            return NO_TAILS
        text, offsets = as_bytes(cells.raw.filter(usual).combine_chunks())
        firsts = text[offsets[:-1] + np.signbit(numbers[usual])]
        if firsts.min() < ord("0") or text.max() > ord("9"):  # As in +4, .5 and 1e2.
            return _NOT_BARE
        marks = np.flatnonzero(text == ord(cell_type.mark or "."))
        each_has_one = len(marks) == len(firsts)
        ends = offsets[1:] if each_has_one else offsets[np.searchsorted(offsets, marks, "right")]
        tails, padded = ends - marks, text[ends - 1] <= ord("0")
        return tails.min() if each_has_one else 0, tails[padded].max(initial=0)

    def clash(self, cells: Cells, cell_type: CellType, tails: Tails) -> tuple[str, str] | None:
        """An earlier spelling and one of these. Rounding leaves both 0 and -0, which are let be."""
        self._tails = min(self._tails[0], tails[0]), max(self._tails[1], tails[1])
        self.mixed |= self._tails[1] > self._tails[0]
        if not self.compares(cell_type):
            self.skipped = True
            if cell_type.kind == "integer":
                return None
            cells = cells.filter(_extreme(cells.read(cell_type)))
        numbers = cells.numbers(cell_type)
        for cell, number in zip(cells.values.to_pylist(), numbers.to_pylist(), strict=True):
            first = cell if number is None else self._seen.setdefault(number, cell)
            if first != cell and first.lstrip("-") != cell.lstrip("-"):
                return first, cell
        return None


def _extreme(numbers: Array) -> Array:
    """Programs give these an exponent in any style, so they are always compared."""
    size = np.abs(numbers)
    return np.asarray((size > 0) & (size <= 1e-4) | (size >= 1e15))
