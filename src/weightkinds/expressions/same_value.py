"""When two values of different types are the same value.

`join`, `concat`, `filter` and `predict` all follow these rules:

- Numbers are compared exactly, however long an integer is. True and False are 1 and 0.
- A float32 is the same as the decimal that it prints as, so float32(0.1) is 0.1. From 2²⁴ on
  it is a whole number, and keeps all of its digits.
- A day is the same as its midnight. A time with a zone is never the same as one without.
- Text is the same as a date, a time or a duration only if it can be read in just one way.
  "2024-02-01" and "1 Feb 2024" are dates, but "01/02/2024" is not. Text is never a number.
"""

import re
from collections.abc import Callable, Sequence
from datetime import time
from typing import Any, TypeAlias
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa

from weightkinds.blocks import Array
from weightkinds.expressions.values import as_numbers, is_categorical, kind_of_values
from weightkinds.rules.numbers import LARGEST_COUNT, printed_decimals, read_numbers

Column: TypeAlias = "pd.Series[Any]"

_YEAR_FIRST = re.compile(r"\s*\d{4}(\W(?P<month>\d{1,2}))?")
_MONTH_BY_NAME = re.compile(r"\s*(\d{1,2}\W*)?[A-Za-z]{3}.*\d{4}")
_BARE_NUMBER = re.compile(r"\s*[-+]?[\d.,]+\s*")
_INTERVAL = re.compile(r"\s*([(\[])(\S+), (\S+)([)\]])\s*")
_CLOSED_ENDS = {"(]": "right", "[)": "left", "[]": "both", "()": "neither"}


def _read_date(text: str) -> pd.Timestamp:
    year_first = _YEAR_FIRST.match(text)
    if not year_first and not _MONTH_BY_NAME.match(text):
        raise ValueError("the day could be taken for the month")
    value = pd.Timestamp(text)
    # pandas would read 2024/13/01 as the 13th of January.
    if year_first and year_first["month"] and int(year_first["month"]) != value.month:
        raise ValueError("the month does not follow the year")
    return value


def _read_duration(text: str) -> pd.Timedelta:
    if _BARE_NUMBER.fullmatch(text):
        raise ValueError("it has no unit")
    return pd.Timedelta(text)


def _read_interval(text: str) -> "pd.Interval[float]":
    parts = _INTERVAL.fullmatch(text)
    if not parts:
        raise ValueError("it is not an interval")
    closed: Any = _CLOSED_ENDS[parts[1] + parts[4]]
    return pd.Interval(float(parts[2]), float(parts[3]), closed)


# The kinds of value that text can stand for, as `kind_of_values` names them.
READERS: dict[str, Callable[[str], Any]] = {
    "dates": _read_date,
    "durations": _read_duration,
    "times of day": time.fromisoformat,
    "periods": pd.Period,
    "intervals": _read_interval,
}


def read_text(text: str, kind: str, zone: Any = None) -> Any:
    """The value of this kind that a text stands for, or None if it stands for none.

    With a `zone`, a date is given in that zone, and one that names no zone is local time there.
    """
    try:
        value = READERS[kind](text)
        if pd.isna(value):
            return None
        if kind != "dates" or zone is None:
            return value
        return value.tz_localize(zone) if value.tzinfo is None else value.tz_convert(zone)
    except (ValueError, OverflowError):
        return None


def read_texts(column: Column, kind: str, zone: Any = None) -> Column:
    """`read_text` for a whole column. A cell that cannot be read becomes missing."""
    codes, texts = pd.factorize(column)
    values = [read_text(text, kind, zone) for text in texts]
    # The code of a missing cell is -1, which picks the None at the end.
    distinct = pd.Series([*values, None], dtype=object).infer_objects()
    return pd.Series(distinct.array.take(codes), column.index, name=column.name)


def time_zone(column: Column) -> Any:
    """The time zone of a column of dates, or None if it has none."""
    if isinstance(column.dtype, pd.ArrowDtype) and not is_categorical(column):
        return getattr(column.dtype.pyarrow_dtype, "tz", None)
    first = next((value for value in column if not pd.isna(value)), None)
    return getattr(first, "tzinfo", None)


def as_timestamps(column: Column) -> Column:
    """Dates of any type as pandas' timestamps, so that a day equals its midnight."""
    column = decoded(column)
    if isinstance(column.dtype, pd.ArrowDtype):
        # Python's dates end in the year 9999, but a database may hold an infinite one.
        values = pa.array(column)
        if pa.types.is_date(values.type):
            values = values.cast(pa.timestamp("s"))
        return pd.Series(values.to_pandas().array, column.index, name=column.name)
    if column.dtype.kind == "M":
        return column
    zone = time_zone(column)
    timestamps: Column = pd.to_datetime(column.astype(object), utc=zone is not None)
    return timestamps if zone is None else timestamps.dt.tz_convert(zone)


def decoded(column: Column) -> Column:
    """The values of a categorical, in the type of its categories where that can hold them."""
    if not is_categorical(column):
        return column
    if isinstance(column.dtype, pd.CategoricalDtype) and _is_short_float(column):
        return column.astype(column.dtype.categories.dtype)
    return column.astype(object).infer_objects()


def as_in_a_text_file(label: str) -> str:
    """A label as our readers of text and sheets give it: unpadded, with composed accents."""
    return normalize("NFC", label.strip())


def short_float_type(column: object) -> np.dtype[Any] | None:
    """float32 or float16, if that is the type of a column or of its categories."""
    dtype = _numpy_type(column) if isinstance(column, pd.Series) else None
    return dtype if dtype is not None and dtype.kind == "f" and dtype.itemsize < 8 else None


def _is_short_float(column: Column) -> bool:
    return short_float_type(column) is not None


def _numpy_type(column: Column) -> np.dtype[Any] | None:
    dtype: Any = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = dtype.categories.dtype
    dtype = getattr(dtype, "numpy_dtype", dtype)
    return dtype if isinstance(dtype, np.dtype) else None


def as_short_floats(values: Array, dtype: Any) -> Array:
    """Undo `printed_decimals`. A value that no float of this type prints as stays as it is."""
    with np.errstate(over="ignore"):
        short = values.astype(dtype)
    return np.where(printed_decimals(short) == values, short, values)


def constants_for(column: Any, constants: Sequence[float]) -> list[Any]:
    """Numbers from a formula, in the form in which they compare with a column's floats."""
    dtype = short_float_type(column)
    if dtype is None:
        return list(constants)
    return list(as_short_floats(np.array(constants, float), dtype))


def with_common_floats(columns: Sequence[Column]) -> list[Column]:
    """Columns of numbers, or of categories of numbers, ready to be cast to one type.

    If their types differ, each float32 or float16 becomes the decimal that it prints as, so that
    one value does not turn into two. Other columns are returned as they are.

    >>> short, long = pd.Series([0.1], dtype="float32"), pd.Series([0.1, 0.25])
    >>> pd.concat(with_common_floats([short, long])).tolist()
    [0.1, 0.1, 0.25]
    """
    if len({_numpy_type(column) for column in columns}) == 1:
        return list(columns)
    others = [column for column in columns if not _is_short_float(column)]
    return [_widened(column, others) if _is_short_float(column) else column for column in columns]


def _widened(column: Column, others: Sequence[Column]) -> Column:
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = _widened(column.dtype.categories.to_series(), others)
        return column.cat.rename_categories(categories.tolist())
    short = column.to_numpy(_numpy_type(column), na_value=np.nan)
    exact, values = short.astype(float), printed_decimals(short)
    # Another column may hold the same float32 after a plain cast, as 0.10000000149 for 0.1.
    for other in others:
        if kind_of_values(other) == "numbers":
            values = np.where(np.isin(exact, as_numbers(decoded(other))), exact, values)
    return pd.Series(values, column.index, name=column.name)


def comparable_numbers(left: Column, right: Column) -> list[Column]:
    """Two columns of numbers, in types that compare without rounding."""
    sides = with_common_floats([decoded(left), decoded(right)])
    if _numpy_type(sides[0]) == _numpy_type(sides[1]) and sides[0].dtype.kind in "biuf":
        return sides
    if any(has_long_integers(side) for side in sides):
        # Python compares its integers exactly with floats and decimals.
        return [side.astype(object).where(side.notna(), np.nan) for side in sides]
    return [pd.Series(as_numbers(side), side.index) for side in sides]


def has_long_integers(column: Column) -> bool:
    """Whether a column that does not hold floats has values that a float would round."""
    dtype = _numpy_type(column)
    if not len(column) or (dtype is not None and dtype.kind in "bf"):
        return False
    values = read_numbers(decoded(column), booleans=True).values
    return bool(np.fmax.reduce(values) >= LARGEST_COUNT or np.fmin.reduce(values) <= -LARGEST_COUNT)


def shared_codes(left: Column, right: Column) -> tuple[Array, Array]:
    """Number the cells of two columns, so that equal numbers mean the same value.

    A missing cell gets -1, as does text that stands for no value of the other column's kind.

    >>> days = pd.Series(pd.to_datetime(["2024-02-01", "2024-01-02"]))
    >>> shared_codes(days, pd.Series(["2024-01-02", "01/02/2024"]))[1].tolist()
    [1, -1]
    """
    left_codes, left_values = _factorize(left)
    right_codes, right_values = _factorize(right)
    sides = _in_one_type(left_values, right_values)
    if sides[0].dtype != sides[1].dtype:
        sides = [side.astype(object) for side in sides]
    codes = pd.factorize(pd.concat(sides, ignore_index=True))[0]
    of_left, of_right = np.split(codes, [len(left_values)])
    return np.append(of_left, -1)[left_codes], np.append(of_right, -1)[right_codes]


def match_levels(values: Column, levels: Sequence[Any]) -> Array:
    """Each value's place among a factor's levels, or -1 if not exactly one level is the same.

    A label also matches the level that a text file would have turned into it.
    """
    known = pd.Series(levels, dtype=object).infer_objects()
    if known.dtype == np.float64:
        known = _as_printed(known)
        if values.dtype == np.float64:
            values = _as_printed(values)
    if kind_of_values(known) == kind_of_values(values) == "text":
        known = known.map(as_in_a_text_file)
    level_codes, codes = shared_codes(known, values)
    places = pd.Series(np.arange(len(known)), index=level_codes)
    places = places[(level_codes >= 0) & ~places.index.duplicated(keep=False)]
    return places.reindex(codes, fill_value=-1).to_numpy()


def _as_printed(column: Column) -> Column:
    """Python floats that may once have been float32, as the decimals that those print as."""
    values = column.to_numpy()
    with np.errstate(over="ignore"):
        short = values.astype(np.float32)
    return pd.Series(np.where(short == values, printed_decimals(short), values))


def _factorize(column: Column) -> tuple[Array, Column]:
    """Each cell's place among the distinct values, which keep the column's type."""
    if isinstance(getattr(column.dtype, "pyarrow_dtype", None), pa.BaseExtensionType):
        # Arrow cannot number the values of an extension type, such as UUIDs.
        column = pd.Series(pa.array(column).to_pylist(), dtype=object)
    if column.dtype.kind == "f":  # Only a NumPy NaN is missing to pandas.
        codes = pd.factorize(as_numbers(column))[0]
    else:
        codes = pd.factorize(column)[0]
    present = np.flatnonzero(codes >= 0)
    examples = np.empty(codes.max(initial=-1) + 1, int)
    examples[codes[present]] = present
    return codes, decoded(column.take(examples).reset_index(drop=True))


def _in_one_type(left: Column, right: Column) -> list[Column]:
    kinds = [kind_of_values(left), kind_of_values(right)]
    if kinds == ["numbers", "numbers"]:
        return comparable_numbers(left, right)
    if kinds == ["dates", "dates"]:
        return [as_timestamps(left), as_timestamps(right)]
    if kinds == ["text", "text"]:
        return [left.astype("str"), right.astype("str")]
    if kinds[0] == "text" and kinds[1] in READERS:
        return _in_one_type(right, left)[::-1]
    if kinds[0] in READERS and kinds[1] == "text":
        values = as_timestamps(left) if kinds[0] == "dates" else left
        return [values, read_texts(right, kinds[0], time_zone(values))]
    return [left, right]
