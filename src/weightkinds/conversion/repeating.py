"""Repeat rows, quickly and within the memory that there is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from weightkinds.blocks import Array, empty, over_blocks
from weightkinds.errors import TooLarge
from weightkinds.memory import memory_limit

# Below this size it is not worth asking the system how much memory there is.
_ALWAYS_FITS_BYTES = 2**24


@dataclass(frozen=True)
class Runs:
    """A result in which piece i fills the rows from `bounds[i]` up to `bounds[i + 1]`."""

    bounds: Array

    @classmethod
    def of(cls, counts: Array) -> "Runs":
        """The runs of pieces that are repeated so many times."""
        bounds = empty(len(counts) + 1, np.int64)
        bounds[0] = 0
        np.cumsum(counts, out=bounds[1:])
        return cls(bounds)

    @property
    def rows(self) -> int:
        return int(self.bounds[-1])

    def pieces(self, start: int, stop: int) -> Array:
        """The piece that fills each of these rows."""
        span, places = self.locate(start, stop)
        return np.asarray(places + span.start)

    def locate(self, start: int, stop: int) -> tuple[slice, Array]:
        """The pieces that fill these rows, and each row's place among them."""
        first, last = np.searchsorted(self.bounds, [start, stop - 1], "right").tolist()
        # np.repeat would do, but it holds the interpreter's lock, and so runs on one thread.
        steps = np.bincount(self.bounds[first:last] - start, minlength=stop - start)
        return slice(first - 1, last), np.cumsum(steps, out=steps)


def repeat_rows(
    runs: Runs, rows: range, of_pieces: Mapping[Any, Any], of_rows: Mapping[Any, Any], per_row: int
) -> dict[Any, Any]:
    """Make these rows of the result.

    Args:
        runs: The rows that each piece fills.
        rows: The rows to make.
        of_pieces: The columns that have a value for each piece.
        of_rows: The columns that have a value for each source row.
        per_row: The number of pieces in a source row.

    Returns:
        An array for each column.
    """
    columns = {name: _Repeated(a, len(rows)) for name, a in {**of_pieces, **of_rows}.items()}

    def work(block: slice) -> None:
        span, places = runs.locate(rows.start + block.start, rows.start + block.stop)
        pieces = np.arange(span.start, span.stop) if len(places) else places
        sources = pieces // per_row
        for name, column in columns.items():
            column.put(block, pieces if name in of_pieces else sources, places)

    list(over_blocks(work, len(rows)))
    return {name: column.result() for name, column in columns.items()}


class _Repeated:
    """One column of the result, filled block by block in the way that suits its storage."""

    def __init__(self, array: Any, rows: int) -> None:
        self._array = array
        self._chunks: dict[int, Any] = {}
        self._arrow = self._plain = None
        if isinstance(array, pd.arrays.ArrowExtensionArray):
            self._arrow = pa.chunked_array(pa.array(array)).combine_chunks()
        elif isinstance(array, pd.Categorical):
            self._plain = array.codes
        elif isinstance(array, np.ndarray) or type(array) is pd.arrays.NumpyExtensionArray:
            self._plain = np.ascontiguousarray(array)
        if self._arrow is None:
            self._values = empty(rows, np.intp if self._plain is None else self._plain.dtype)

    def put(self, block: slice, sources: Array, places: Array) -> None:
        """Fill a block with the values at `sources[places]`."""
        if self._arrow is not None:
            self._chunks[block.start] = self._arrow.take(sources).take(places)
        else:
            values = sources if self._plain is None else self._plain.take(sources)
            values.take(places, out=self._values[block], mode="wrap")

    def result(self) -> Any:
        dtype = self._array.dtype
        if self._arrow is not None:
            chunks = [self._chunks[start] for start in sorted(self._chunks)]
            return dtype.__from_arrow__(pa.chunked_array(chunks))
        if isinstance(self._array, pd.Categorical):
            return pd.Categorical.from_codes(self._values, dtype=dtype, validate=False)
        return self._array.take(self._values) if self._plain is None else self._values


def bytes_needed(array: Any, runs: Runs, per_row: int) -> float:
    """The size of a column of the result, if each of its values fills `per_row` pieces."""
    rows = float(runs.rows)
    if isinstance(array, pd.arrays.ArrowExtensionArray) and pd.api.types.is_string_dtype(array):
        lengths = pc.binary_length(pa.array(array)).fill_null(0).to_numpy()
        repeats = np.diff(runs.bounds[::per_row])
        offsets = 8 * rows
        return offsets + float((lengths.astype(float) * repeats).sum())
    stored = array.codes if isinstance(array, pd.Categorical) else array
    return float(rows * stored.nbytes / max(len(stored), 1))


def require_room(rows: int, size: float) -> None:
    """Refuse a result that would take more than half of the memory."""
    if size > _ALWAYS_FITS_BYTES and size > (memory := memory_limit()) / 2:
        raise TooLarge(
            f"The result would have {rows:,} rows and take {size / 1e9:,.1f} GB. The limit is half "
            f"of the memory, {memory / 2e9:,.1f} GB.\n"
            "Hint: no fit needs the expanded rows. To write them to a file in pieces, use "
            "`weightkinds convert`."
        )
