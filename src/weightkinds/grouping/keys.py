"""A column of any type as small integers that are equal where its values are."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from weightkinds.blocks import Array, extremes, fill, in_parallel, over_blocks
from weightkinds.display import quote
from weightkinds.errors import Unsupported

_HASHED_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Key:
    """`codes - least` lies in `range(size)`. All missing values share one code."""

    codes: Array
    least: int
    size: int


def key_of(column: "pd.Series[Any]") -> Key:
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return Key(pd.Categorical(column).codes, -1, len(dtype.categories) + 1)
    try:
        if dtype.kind == "f":
            return _number_key(column.to_numpy(float, na_value=np.nan))
        if isinstance(dtype, np.dtype) and dtype.kind in "biu":
            return _number_key(column.to_numpy())
        if isinstance(column.array, pd.arrays.ArrowExtensionArray):
            values = pa.chunked_array(pa.array(column.array))
            values.take(np.zeros(0, int))  # Fails here, by name, if rows cannot be picked from it.
            return _arrow_key(values)
        if dtype == np.dtype(object) and pd.api.types.infer_dtype(column) != "string":
            return _object_key(column)
        return hashed(column)
    except (TypeError, pa.ArrowException) as error:
        raise Unsupported(
            f"Rows cannot be compared by {quote(column.name)}, whose type is {quote(dtype)}."
            "\nHint: leave that column out, or turn its values into plain text or numbers."
        ) from error


def hashed(values: Any) -> Key:
    codes, distinct = pd.factorize(values)
    return Key(codes, -1, len(distinct) + 1)


def _number_key(values: Array) -> Key:
    """Whole numbers in a narrow range are their own codes, which spares the hashing."""
    values = values.view(np.uint8) if values.dtype.kind == "b" else values
    least, most = extremes(values).tolist() if len(values) else (0, 0)
    if not (most - least <= len(values) and max(most, -least) < 2**30):
        return hashed(values)
    if values.dtype.kind == "f":
        if (values[:100] % 1).any():
            return hashed(values)
        whole = fill(values.__getitem__, len(values), np.int32)
        if not np.array_equal(whole, values):
            return hashed(values)
        values = whole
    return Key(values, int(least), int(most - least) + 1)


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
    translation = shared.indices.fill_null(-1).to_numpy().astype(np.min_scalar_type(-size))
    tables = np.split(translation, np.cumsum([len(chunk.dictionary) for chunk in chunks])[:-1])

    def translate(chunk: pa.DictionaryArray, table: Array) -> Array:
        indices = pc.take(table, chunk.indices, boundscheck=False)
        return np.asarray(indices.fill_null(-1) if indices.null_count else indices)

    codes = in_parallel(lambda pair: translate(*pair), zip(chunks, tables, strict=True))
    return Key(np.concatenate(list(codes)), -1, size)


def _object_key(column: "pd.Series[Any]") -> Key:
    """Python holds 1, 1.0 and True to be equal, but they are three values."""
    seen: dict[tuple[type, Any], int] = {}
    codes = [
        -1 if missing else seen.setdefault((type(value), value), len(seen))
        for value, missing in zip(column.tolist(), column.isna().tolist(), strict=True)
    ]
    return Key(np.array(codes, np.int64), -1, len(seen) + 1)
