"""Keep a dataset's memory out of its caller's reach.

Copy-on-write guards against writes through pandas. It does not see a write to the NumPy array that
a pandas, Polars or Arrow table was made from, or one through `Series.array`.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.internals import create_dataframe_from_blocks  # type: ignore[import-not-found]

from weightkinds.blocks import Array, empty, over_blocks

_ROWS_AT_ONCE = 1 << 17
_ETERNAL_READER = pd.Index([])


def copy_frame(frame: pd.DataFrame, types: Mapping[Any, Any] | None = None) -> pd.DataFrame:
    """A copy that shares only what nobody can write to. `types` casts NumPy columns on the way."""
    blocks: list[tuple[Any, Array]] = []
    plain: defaultdict[np.dtype[Any], dict[int, Array]] = defaultdict(dict)
    for place, (name, column) in enumerate(frame.items()):
        if isinstance(column.dtype, np.dtype):
            plain[np.dtype((types or {}).get(name, column.dtype))][place] = column.to_numpy()
        else:
            blocks.append((_copy_extension(column.array), np.array([place])))
    for dtype, columns in plain.items():
        blocks.append((_stacked(list(columns.values()), dtype), np.array(list(columns))))
    index, names = frame.index.copy(deep=True), frame.columns.copy(deep=True)
    copy: pd.DataFrame = create_dataframe_from_blocks(blocks, index, names)
    return copy


def _stacked(columns: Sequence[Array], dtype: np.dtype[Any]) -> Array:
    """The columns as one block, the form in which pandas is fastest, copied on threads."""
    rows = len(columns[0])
    block = empty(len(columns) * rows, dtype).reshape(len(columns), rows)

    def copy(part: slice) -> None:
        for target, values in zip(block, columns, strict=True):
            target[part] = values[part]

    list(over_blocks(copy, rows, _ROWS_AT_ONCE))
    return block


def _copy_extension(array: Any) -> Any:
    """Arrow's text is shared. Its numbers may be a NumPy array in disguise."""
    kind = getattr(array.dtype, "pyarrow_dtype", None)
    if kind is None or not pa.types.is_primitive(kind) or not len(array):
        return array.copy()
    return pd.arrays.ArrowExtensionArray(pa.concat_arrays(array.__arrow_array__().chunks))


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
