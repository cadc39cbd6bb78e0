"""Number the values of an Arrow column of any type, so that equal values get equal numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weightkinds.blocks import Array, empty, in_parallel, over_blocks

# Each block is hashed on its own thread, and has its own dictionary to be merged afterwards.
_HASHED_AT_ONCE = 1 << 20


def arrow_codes(values: pa.ChunkedArray) -> tuple[Array, int]:
    """Each value's code, and how many codes there are. All missing values share one code."""
    values = _hashable(values)
    if pa.types.is_dictionary(values.type):
        chunks = values.chunks
    else:
        blocks = over_blocks(
            lambda block: pc.dictionary_encode(values[block]).chunks, len(values), _HASHED_AT_ONCE
        )
        chunks = [chunk for block in blocks for chunk in block]
    if not chunks:
        return np.zeros(0, np.int8), 1

    # Each chunk has its own dictionary, so translate them all into one.
    shared = pc.dictionary_encode(pa.concat_arrays([chunk.dictionary for chunk in chunks]))
    missing = len(shared.dictionary)
    has_missing = shared.null_count > 0 or any(chunk.null_count for chunk in chunks)
    if len(chunks) == 1 and missing == len(shared) and not has_missing:
        return chunks[0].indices.to_numpy(), missing
    translation = shared.indices.fill_null(missing).to_numpy().astype(np.min_scalar_type(missing))
    tables = np.split(translation, np.cumsum([len(chunk.dictionary) for chunk in chunks])[:-1])

    def translate(place: int) -> Array:
        codes = pc.take(tables[place], chunks[place].indices, boundscheck=False)
        return np.asarray(codes.fill_null(missing) if codes.null_count else codes)

    translated = list(in_parallel(translate, range(len(chunks))))
    codes = np.concatenate(translated, out=empty(len(values), translation.dtype))
    return codes, missing + 1 if has_missing else missing


def _hashable(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column in a type that Arrow can hash, with the same values equal."""
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType):
        storage = [chunk.storage for chunk in values.chunks]
        return _hashable(pa.chunked_array(storage, kind.storage_type))
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return values.cast(pa.decimal128(kind.precision, kind.scale))
    if pa.types.is_struct(kind):
        return _structs_as_bytes(values)
    if pa.types.is_map(kind):
        return _lists_as_bytes(values.cast(pa.list_(kind.field(0))))
    if pa.types.is_nested(kind):
        return _lists_as_bytes(values)
    return values


def _structs_as_bytes(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Each struct as the bytes of its fields' codes."""
    fields = values.flatten()
    codes = np.empty((len(values), len(fields)), np.int64)
    for place, field in enumerate(fields):
        codes[:, place] = arrow_codes(field)[0]
    return _as_bytes(codes.ravel(), np.full(len(values), len(fields)), values)


def _lists_as_bytes(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Each list as the bytes of its items' codes."""
    codes, _ = arrow_codes(pc.list_flatten(values))
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    return _as_bytes(codes.astype(np.int64), lengths, values)


def _as_bytes(codes: Array, lengths: Array, values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cut the codes into runs of these lengths. A run is missing where `values` is."""
    offsets = np.append(0, np.cumsum(lengths, dtype=np.int64)) * codes.itemsize
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(codes)]
    runs = pa.Array.from_buffers(pa.large_binary(), len(lengths), buffers)
    return pc.if_else(values.is_valid(), runs, None)
