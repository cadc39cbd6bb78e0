"""Turn a column of any type into a key: integers that are equal where its values are equal."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from weightkinds.blocks import CACHED_ROWS, Array, empty, extremes, fill, over_blocks
from weightkinds.conversion.grouping.arrow_keys import arrow_codes
from weightkinds.display import quote
from weightkinds.errors import Unsupported

# The multiplier of Fibonacci hashing, 2⁶⁴ over the golden ratio (Knuth, The Art of Computer
# Programming, section 6.4). The top bits of a product with it depend on every bit of the factor.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# The size of a key that holds the numbers themselves.
_UNCODED = 2**64
# So many rows are sampled to judge how many distinct values a column has.
_SAMPLE_ROWS = 1 << 15


@dataclass(frozen=True)
class Key:
    """`codes - least` lies in `range(size)`. All missing values share one code.

    Numbers with too many distinct values to be worth coding stay as they are, with a size of 2⁶⁴.
    """

    codes: Array
    least: int = 0
    size: int = _UNCODED

    @property
    def is_coded(self) -> bool:
        return self.size < _UNCODED


def key_of(column: "pd.Series[Any]", will_be_hashed: bool = False) -> Key:
    """The key of a column. If the rows `will_be_hashed` anyway, its numbers are not hashed here."""
    dtype, array = column.dtype, column.array
    if isinstance(array, pd.Categorical):
        return _codes_with_gaps(array.codes, len(array.categories))
    try:
        if (numbers := _plain_numbers(column)) is not None:
            return number_key(numbers, will_be_hashed)
        if isinstance(array, pd.arrays.ArrowExtensionArray):
            values = pa.chunked_array(pa.array(array))
            # Callers take each group's first row. If Arrow cannot, name the column now.
            values.take(np.zeros(0, int))
            codes, count = arrow_codes(values)
            return Key(codes, 0, max(count, 1))
        if dtype == np.dtype(object) and pd.api.types.infer_dtype(column) not in ("string", "date"):
            return _object_key(column)
        return _factorized(column)
    except (TypeError, pa.ArrowException) as error:
        raise Unsupported(
            f"Rows cannot be compared by {quote(column.name)}, whose type is {quote(dtype)}."
            "\nHint: leave that column out, or turn its values into plain text or numbers."
        ) from error


def _plain_numbers(column: "pd.Series[Any]") -> Array | None:
    """The column as a NumPy array of numbers, if one can hold it exactly."""
    dtype = column.dtype
    is_numpy = isinstance(dtype, np.dtype)
    if dtype.kind == "f":
        return column.to_numpy(float, na_value=np.nan)
    if is_numpy and dtype.kind in "mM":
        return column.to_numpy().view(np.int64)
    if dtype.kind in "biu" and (is_numpy or not column.hasnans):
        return column.to_numpy()
    return None


def number_key(values: Array, will_be_hashed: bool = False) -> Key:
    """Code numbers in the cheapest way that a sample of them allows."""
    if values.dtype.kind == "b":
        values = values.view(np.uint8)
    if key := _small_integers(values):
        return key
    if will_be_hashed:
        return Key(values)
    if len(values) <= 2 * _SAMPLE_ROWS:
        return _factorized(values)
    sample = values[:: len(values) // _SAMPLE_ROWS][:_SAMPLE_ROWS]
    seen = pd.unique(bits(sample))
    if len(seen) <= _SAMPLE_ROWS / 2:
        return _looked_up(values, seen)
    # If a tenth of the sample repeats, there are under 150,000 values: few enough for the cache.
    return _factorized(values) if len(seen) <= 0.9 * _SAMPLE_ROWS else Key(values)


def bits(values: Array) -> Array:
    """Numbers as 64-bit words that are equal where they are. All NaNs are equal, and so are ±0."""
    if values.dtype.kind == "f":
        values = values + 0.0  # A copy, in which -0 has become 0.
        values[np.isnan(values)] = np.nan
    return _raw_bits(values)


def _raw_bits(values: Array) -> Array:
    return values.view(np.uint64) if values.itemsize == 8 else values.astype(np.uint64)


def _codes_with_gaps(codes: Array, count: int) -> Key:
    """The key of pandas' codes, in which -1 marks a missing value."""
    if len(codes) and codes.min() >= 0:
        return Key(codes, 0, max(count, 1))
    return Key(codes, -1, count + 1)


def _factorized(values: Any) -> Key:
    codes, distinct = pd.factorize(values)
    return _codes_with_gaps(codes, len(distinct))


def _small_integers(values: Array) -> Key | None:
    """Whole numbers in a narrow range are their own codes."""

    def is_narrow(least: float, most: float) -> bool:
        return most - least <= len(values) and max(most, -least) < 2**30

    head = values[:100]
    if not len(head) or not is_narrow(head.min().item(), head.max().item()) or (head % 1).any():
        return None
    least, most = extremes(values).tolist()
    if not is_narrow(least, most):
        return None
    whole = values
    if values.dtype.kind == "f":
        whole = fill(lambda block: values[block], len(values), np.int32)
        if not np.array_equal(whole, values):
            return None
    return Key(whole, int(least), int(most - least) + 1)


def _looked_up(values: Array, seen: Array) -> Key:
    """Find each value in a fixed hash table of those `seen` in a sample, and factorize the rest.

    Threads can share a fixed table. One that grows needs a branch for each row, and one thread.
    """
    # With 32 slots for each value, few of them collide.
    width = max(len(seen).bit_length() + 5, 12)

    def slots(words: Array) -> Array:
        hashes = words * HASH_MULTIPLIER
        hashes >>= np.uint64(64 - width)
        return hashes.view(np.int64)

    code_at = np.zeros(1 << width, np.min_scalar_type(len(seen)))
    code_at[slots(seen)] = np.arange(len(seen))
    word_at = seen[code_at]
    codes = empty(len(values), code_at.dtype)

    def look_up(block: slice) -> Array:
        """Write the block's codes, and give the rows whose value is not in the table."""
        words = _raw_bits(values[block])
        places = slots(words)
        code_at.take(places, out=codes[block], mode="clip")
        return np.asarray(block.start + np.flatnonzero(word_at.take(places, mode="clip") != words))

    # Those rows hold a rare value, one that collided, a -0, or a NaN with other bits.
    missed = np.concatenate(list(over_blocks(look_up, len(values), CACHED_ROWS)))
    more_codes, distinct = pd.factorize(np.concatenate([seen, bits(values[missed])]))
    all_codes = codes.astype(np.min_scalar_type(len(distinct)), copy=False)
    all_codes[missed] = more_codes[len(seen) :]
    return Key(all_codes, 0, len(distinct))


def _object_key(column: "pd.Series[Any]") -> Key:
    """Python holds 1, 1.0 and True to be equal, but they are three values."""
    seen: dict[tuple[type, Any], int] = {}
    codes = [
        -1 if missing else seen.setdefault((type(value), value), len(seen))
        for value, missing in zip(column.tolist(), column.isna().tolist(), strict=True)
    ]
    return _codes_with_gaps(np.array(codes, np.int64), len(seen))
