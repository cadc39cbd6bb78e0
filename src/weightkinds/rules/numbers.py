"""Read a column of any pandas type as plain numbers, without rounding a bad value to a good one."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from math import inf, nan, nextafter
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from weightkinds.blocks import Array

# Up to here, float64 holds every whole number exactly.
LARGEST_COUNT = 2**53
EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Numbers:
    """A column as numbers.

    Attributes:
        values: The numbers, with NaN where a cell is missing or is not a number.
        foreign: Marks the cells that are present but are not numbers; None if there can be none.
    """

    values: Array
    foreign: Array | None = None


def read_numbers(column: "pd.Series[Any]", *, booleans: bool = False) -> Numbers:
    """The column's numbers. `True` and `False` count as 1 and 0 only if `booleans` is set."""
    dtype: Any = column.dtype
    numpy_type = getattr(dtype, "numpy_dtype", dtype)
    kind = numpy_type.kind if isinstance(numpy_type, np.dtype) else "O"
    if kind in "iuf" or (kind == "b" and booleans):
        if isinstance(dtype, np.dtype) or not column.hasnans:
            values = column.to_numpy(numpy_type)
            return Numbers(values.view(np.uint8) if kind == "b" else values)
        if kind == "f":
            return Numbers(column.to_numpy(numpy_type, na_value=nan))
        return Numbers(_integers_with_gaps(column, numpy_type))
    present = column.notna().to_numpy()
    if kind in "bmMcUS" or isinstance(dtype, pd.StringDtype):
        return Numbers(np.full(len(column), nan), present)
    values = np.array([_number(each, booleans) for each in column.to_numpy(object)], float)
    return Numbers(values, present & np.isnan(values))


def _integers_with_gaps(column: "pd.Series[Any]", numpy_type: np.dtype[Any]) -> Array:
    integers = column.to_numpy(numpy_type, na_value=numpy_type.type(0))
    values: Array = integers.astype(float)
    if numpy_type.itemsize == 8:
        # As a float, 2⁵³ + 1 rounds down to the limit and would pass. Round it up instead.
        values[integers == LARGEST_COUNT + 1] = nextafter(LARGEST_COUNT, inf)
    values[column.isna().to_numpy()] = nan
    return values


def _number(value: Any, booleans: bool) -> float:
    if isinstance(value, bool | np.bool_):
        return float(value) if booleans else nan
    if not isinstance(value, Real | Decimal):
        return nan
    try:
        number = float(value)
    except OverflowError:
        return inf
    rounded_to_whole = number.is_integer() and int(number) != value
    return nextafter(number, inf) if rounded_to_whole else number


def printed_decimals(values: Array) -> Array:
    """Each float32 or float16 as the float64 that prints as the same decimal.

    A large whole number keeps its exact value, because its shortest decimal is another whole
    number: float32(123456792) prints as 123456790.
    """
    if values.dtype == np.float16:
        distinct, codes = np.unique(values, return_inverse=True)
        printed = distinct.astype(str).astype(float)[codes]
    else:
        printed = np.asarray(pa.array(values).cast(pa.string()).cast(pa.float64()))
    skips_whole_numbers = np.abs(values) >= 2 ** (np.finfo(values.dtype).nmant + 1)
    return np.where(skips_whole_numbers, values, printed)


def polars_columns(frame: Any, names: Iterable[str]) -> dict[str, "pd.Series[Any]"]:
    """Those of these columns that an eager Polars frame has, as pandas columns without a copy."""
    columns = {}
    for name in names:
        column = frame.get_column(name, default=None)
        if column is None:
            continue
        array = column.to_arrow()
        is_plain = column.dtype.is_integer() or column.dtype.is_float()
        if is_plain and not array.null_count:
            columns[name] = pd.Series(array.to_numpy(), name=name, copy=False)
        else:
            columns[name] = pd.Series(pd.arrays.ArrowExtensionArray(array), name=name, copy=False)
    return columns
