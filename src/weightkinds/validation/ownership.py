"""Keep a dataset's memory out of its caller's reach.

pandas' copy-on-write guards against writes through pandas. It does not see a write to the NumPy
array that a pandas, Polars or Arrow table was made from, or a write through `Series.array`.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.internals import create_dataframe_from_blocks  # type: ignore[import-not-found]
from pandas.core.internals.blocks import NumpyBlock  # type: ignore[import-not-found]

from weightkinds.blocks import Array, empty, over_blocks

_ROWS_AT_ONCE = 1 << 17
# pandas copies a block before a write while anything else refers to it. This always does.
_PERMANENT_REFERENCE = pd.Index([])


def copy_frame(frame: pd.DataFrame, types: Mapping[Any, Any] | None = None) -> pd.DataFrame:
    """A copy that shares only what nobody can write to. `types` casts NumPy columns on the way."""
    types = types or {}
    blocks: list[tuple[Any, Array]] = []
    by_type: defaultdict[np.dtype[Any], dict[int, Array]] = defaultdict(dict)
    for number, (name, column) in enumerate(frame.items()):
        if isinstance(column.dtype, np.dtype):
            dtype = np.dtype(types.get(name, column.dtype))
            by_type[dtype][number] = column.to_numpy()
        else:
            blocks.append((_copy_extension(column.array), np.array([number])))
    for dtype, columns in by_type.items():
        blocks.append((_stacked(list(columns.values()), dtype), np.array(list(columns))))
    index, names = frame.index.copy(deep=True), frame.columns.copy(deep=True)
    copy: pd.DataFrame = create_dataframe_from_blocks(blocks, index, names)
    return copy


def _stacked(columns: Sequence[Array], dtype: np.dtype[Any]) -> Array:
    """Copy the columns, on threads, into one block: the form in which pandas is fastest."""
    n_rows = len(columns[0])
    block = empty(len(columns) * n_rows, dtype).reshape(len(columns), n_rows)

    def copy(rows: slice) -> None:
        for target, values in zip(block, columns, strict=True):
            target[rows] = values[rows]

    list(over_blocks(copy, n_rows, _ROWS_AT_ONCE))
    return block


def _copy_extension(array: Any) -> Any:
    """Arrow's text is shared. Arrow's numbers are copied, as they may be a view of NumPy's."""
    arrow_type = getattr(array.dtype, "pyarrow_dtype", None)
    if arrow_type is None or not pa.types.is_primitive(arrow_type) or not len(array):
        return array.copy()
    return pd.arrays.ArrowExtensionArray(pa.concat_arrays(array.__arrow_array__().chunks))


class _SharedBlock(NumpyBlock):  # type: ignore[misc]
    """A pandas block of a dataset's memory, which `Series.array` cannot write to.

    The array itself is not marked read-only, because pickle would keep that mark, and pandas
    could then not edit the frame that is loaded.
    """

    __slots__ = ()

    @property
    def array_values(self) -> Any:
        values = self.values.view()
        if _is_shared(self):
            values.flags.writeable = False
        return pd.arrays.NumpyExtensionArray(values)

    def __reduce__(self) -> Any:
        """Memory that came from Arrow is read-only already, so a copy of it is pickled."""
        values = np.require(self.values, requirements=["WRITEABLE"])
        return NumpyBlock(values, self.mgr_locs, self.ndim).__reduce__()


def _is_shared(block: Any) -> bool:
    """A deep copy of a block has the same class, but does not have the permanent reference."""
    return any(each() is _PERMANENT_REFERENCE for each in block.refs.referenced_blocks)


def read_only(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame on the same memory, through which that memory cannot be changed.

    pandas has no public way to ask for this, and a real copy would double the cost of `expand`.
    """
    view: Any = frame.copy(deep=False)
    view._mgr.blocks = tuple(map(_protected, view._mgr.blocks))
    result: pd.DataFrame = view
    return result


def _protected(block: Any) -> Any:
    # Without this, pandas would write in place once the dataset is gone. Others may share it.
    if not _is_shared(block):
        block.refs.add_index_reference(_PERMANENT_REFERENCE)
    if isinstance(block, NumpyBlock):
        return _SharedBlock(block.values, block.mgr_locs, block.ndim, block.refs)
    if block.dtype.kind in "mM" and hasattr(block.values, "_ndarray"):
        block.values = block.values[:]
        block.values._ndarray.flags.writeable = False  # Pickle drops this mark from times.
    else:
        # Arrow's columns cost nothing to copy, and the codes of categories cost little.
        block.values = block.values.copy()
    return block
