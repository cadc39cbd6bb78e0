"""A column of any type as integers that are equal where its values are."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from weightkinds.blocks import CACHED_ROWS, Array, empty, extremes, fill, in_parallel, over_blocks
from weightkinds.display import quote
from weightkinds.errors import Unsupported

# 2⁶⁴ over the golden ratio. The top bits of a product with it depend on every bit of the factor.
MIXER = np.uint64(0x9E3779B97F4A7C15)
_SAMPLE_ROWS = 1 << 15
_HASHED_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Key:
    """`codes - least` lies in `range(size)`. All missing values share one code.

    Numbers with too many values to be worth coding stand as they are, with a size of 2⁶⁴.
    """

    codes: Array
    least: int = 0
    size: int = 2**64


def key_of(column: "pd.Series[Any]") -> Key:
    dtype = column.dtype
    if isinstance(levels := column.array, pd.Categorical):
        return Key(levels.codes, -1, len(levels.categories) + 1)
    try:
        if dtype.kind == "f":
            return number_key(column.to_numpy(float, na_value=np.nan))
        if isinstance(dtype, np.dtype) and dtype.kind in "mM":
            return number_key(column.to_numpy().view(np.int64))
        if dtype.kind in "biu" and (isinstance(dtype, np.dtype) or not column.hasnans):
            return number_key(column.to_numpy())
        if isinstance(column.array, pd.arrays.ArrowExtensionArray):
            values = pa.chunked_array(pa.array(column.array))
            values.take(np.zeros(0, int))  # Fails here, by name, if rows cannot be picked from it.
            return _arrow_key(values)
        if dtype == np.dtype(object) and pd.api.types.infer_dtype(column) not in ("string", "date"):
            return _object_key(column)
        return _hashed(column)
    except (TypeError, pa.ArrowException) as error:
        raise Unsupported(
            f"Rows cannot be compared by {quote(column.name)}, whose type is {quote(dtype)}."
            "\nHint: leave that column out, or turn its values into plain text or numbers."
        ) from error


def number_key(values: Array) -> Key:
    """Numbers are coded in the cheapest way that a sample of them allows."""
    values = values.view(np.uint8) if values.dtype.kind == "b" else values
    if key := _own_codes(values):
        return key
    if len(values) <= 2 * _SAMPLE_ROWS:
        return _hashed(values)
    seen = pd.unique(bits(values[:: len(values) // _SAMPLE_ROWS][:_SAMPLE_ROWS]))
    if len(seen) <= _SAMPLE_ROWS / 2:
        return _looked_up(values, seen)
    # If a tenth of the sample repeats, there are under 150,000 values: few enough for the cache.
    return _hashed(values) if len(seen) <= 0.9 * _SAMPLE_ROWS else Key(values)


def bits(values: Array) -> Array:
    """Numbers as 64-bit words that are equal where they are. All NaNs are equal, and so are ±0."""
    if values.dtype.kind == "f":
        values = values + 0.0
        values[np.isnan(values)] = np.nan
    return values.view(np.uint64) if values.itemsize == 8 else values.astype(np.uint64)


def _hashed(values: Any) -> Key:
    codes, distinct = pd.factorize(values)
    return Key(codes, -1, len(distinct) + 1)


def _own_codes(values: Array) -> Key | None:
    """Whole numbers in a narrow range are their own codes."""

    def narrow(least: float, most: float) -> bool:
        return most - least <= len(values) and max(most, -least) < 2**30

    head = values[:100]
    if not len(head) or not narrow(head.min().item(), head.max().item()) or (head % 1).any():
        return None
    least, most = extremes(values).tolist()
    if not narrow(least, most):
        return None
    whole = fill(values.__getitem__, len(values), np.int32) if values.dtype.kind == "f" else values
    if whole is not values and not np.array_equal(whole, values):
        return None
    return Key(whole, int(least), int(most - least) + 1)


def _looked_up(values: Array, seen: Array) -> Key:
    """Find values in a fixed table of those `seen`, which threads can share, and hash the rest.

    A table that grows needs a branch for each row, and one thread.
    """
    width = max(len(seen).bit_length() + 5, 12)

    def slots(words: Array) -> Array:
        return np.asarray((words * MIXER) >> np.uint64(64 - width)).view(np.int64)

    code_at = np.zeros(1 << width, np.int32)
    code_at[slots(seen)] = np.arange(len(seen))
    word_at = seen[code_at]
    codes = empty(len(values), np.int32)

    def look_up(block: slice) -> Array:
        words = bits(values[block])
        places = slots(words)
        code_at.take(places, out=codes[block], mode="wrap")
        return np.asarray(block.start + np.flatnonzero(word_at.take(places) != words))

    missed = np.concatenate(list(over_blocks(look_up, len(values), CACHED_ROWS)))
    more, others = pd.factorize(bits(values[missed]))
    codes[missed] = len(seen) + more
    return Key(codes, 0, len(seen) + len(others))


def _arrow_key(values: pa.ChunkedArray) -> Key:
    if pa.types.is_dictionary(values.type):
        chunks = values.chunks
    else:
        blocks = over_blocks(
            lambda block: pc.dictionary_encode(values[block]).chunks, len(values), _HASHED_AT_ONCE
        )
        chunks = [chunk for block in blocks for chunk in block]
    if not chunks:
        return Key(np.zeros(0, np.int8), 0, 1)
    # Each chunk has its own dictionary, so translate them all into one.
    shared = pc.dictionary_encode(pa.concat_arrays([chunk.dictionary for chunk in chunks]))
    size = len(shared.dictionary) + 1
    if len(chunks) == 1 and size > len(shared) and not (chunks[0].null_count or shared.null_count):
        return Key(chunks[0].indices.to_numpy(), 0, size - 1)
    translation = shared.indices.fill_null(-1).to_numpy().astype(np.min_scalar_type(-size))
    tables = np.split(translation, np.cumsum([len(chunk.dictionary) for chunk in chunks])[:-1])

    def translate(chunk: pa.DictionaryArray, table: Array) -> Array:
        indices = pc.take(table, chunk.indices, boundscheck=False)
        return np.asarray(indices.fill_null(-1) if indices.null_count else indices)

    codes = in_parallel(lambda pair: translate(*pair), zip(chunks, tables, strict=True))
    return Key(np.concatenate(list(codes), out=empty(len(values), translation.dtype)), -1, size)


def _object_key(column: "pd.Series[Any]") -> Key:
    """Python holds 1, 1.0 and True to be equal, but they are three values."""
    seen: dict[tuple[type, Any], int] = {}
    codes = [
        -1 if missing else seen.setdefault((type(value), value), len(seen))
        for value, missing in zip(column.tolist(), column.isna().tolist(), strict=True)
    ]
    return Key(np.array(codes, np.int64), -1, len(seen) + 1)
