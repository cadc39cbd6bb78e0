"""A column of any pandas type as plain numbers, with nothing rounded into validity."""

from dataclasses import dataclass
from decimal import Decimal
from math import inf, nan, nextafter
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array

LARGEST_COUNT = 2**53
EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Numbers:
    """`values` is NaN where a cell is missing, or where `foreign` marks it as no number."""

    values: Array
    foreign: Array | None = None


def read_numbers(column: "pd.Series[Any]", *, booleans: bool = False) -> Numbers:
    """The column's numbers. `True` and `False` count as 1 and 0 only if `booleans`."""
    dtype: Any = column.dtype
    plain = getattr(dtype, "numpy_dtype", dtype)
    kind = plain.kind if isinstance(plain, np.dtype) else "O"
    if kind in "iuf" or (kind == "b" and booleans):
        if isinstance(dtype, np.dtype) or not column.hasnans:
            values = column.to_numpy(plain)
            return Numbers(values.view(np.uint8) if kind == "b" else values)
        if kind == "f":
            return Numbers(column.to_numpy(plain, na_value=nan))
        whole = column.to_numpy(plain, na_value=plain.type(0))
        values = whole.astype(float)
        # 2⁵³ + 1 must not round down to the limit.
        values[(values == LARGEST_COUNT) & (whole != values.astype(plain))] += 2
        values[column.isna().to_numpy()] = nan
        return Numbers(values)
    present = column.notna().to_numpy()
    if kind in "bmMcUS" or isinstance(dtype, pd.StringDtype):
        return Numbers(np.full(len(column), nan), present)
    values = np.array([_number(each, booleans) for each in column.to_numpy(object)], float)
    return Numbers(values, present & np.isnan(values))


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
