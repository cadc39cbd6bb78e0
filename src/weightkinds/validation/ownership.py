"""Keep a dataset's memory out of its caller's reach.

Copy-on-write guards against writes through pandas. It does not see a write to the NumPy array that
a pandas, Polars or Arrow table was made from, or one through `Series.array`.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from weightkinds.blocks import Array, fill

_ETERNAL_READER = pd.Index([])


def copy_array(values: Array, dtype: Any) -> Array:
    return fill(values.__getitem__, len(values), dtype)


def copy_column(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Arrow's text cannot be written to, so it is shared."""
    dtype = column.dtype
    values: Any
    if isinstance(dtype, np.dtype):
        values = copy_array(column.to_numpy(), dtype)
    elif isinstance(dtype, pd.ArrowDtype) and pa.types.is_primitive(dtype.pyarrow_dtype):
        chunks = pa.chunked_array(pa.array(column.array)).chunks
        values = pd.arrays.ArrowExtensionArray(pa.concat_arrays(chunks or [pa.array(column)]))
    else:
        values = column.array.copy()
    return pd.Series(values, column.index, dtype, column.name, copy=False)


def copy_frame(frame: pd.DataFrame, shared: Collection[Any] = ()) -> pd.DataFrame:
    """A copy of the index, and of every column but those in `shared`."""
    bare = frame.reset_index(drop=True)
    columns = (column if name in shared else copy_column(column) for name, column in bare.items())
    copy = pd.DataFrame(dict(enumerate(columns)), bare.index, copy=False)
    copy.columns, copy.index = frame.columns.copy(deep=True), frame.index.copy(deep=True)
    return copy


def read_only(frame: pd.DataFrame) -> pd.DataFrame:
    """The same memory, which pandas copies before a write and which refuses any other.

    pandas has no public way to ask for this, and a real copy would double the cost of `expand`.
    """
    view: Any = frame.copy(deep=False)
    for block in view._mgr.blocks:
        # Without a reader that outlives the dataset, pandas would one day write in place.
        if not any(reader() is _ETERNAL_READER for reader in block.refs.referenced_blocks):
            block.refs.add_index_reference(_ETERNAL_READER)
        # Categories and times wrap one NumPy array. Arrow's columns cost nothing to copy.
        values = block.values[:]
        memory = getattr(values, "_ndarray", values)
        if isinstance(memory, np.ndarray):
            memory.flags.writeable = False
            block.values = values
        else:
            block.values = values.copy()
    result: pd.DataFrame = view
    return result
