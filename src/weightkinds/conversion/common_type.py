"""Bring the pieces of a column, from several tables, to one type without changing a value."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from weightkinds.conversion.assembly import merged_levels
from weightkinds.display import cell, quote
from weightkinds.errors import InexactConversion
from weightkinds.expressions.same_value import (
    as_timestamps,
    read_texts,
    time_zone,
    with_common_floats,
)
from weightkinds.records import refuse
from weightkinds.rules.numbers import LARGEST_COUNT
from weightkinds.validation.arrow import category_values, from_arrow, stays_in_arrow

Column: TypeAlias = "pd.Series[Any]"

_RETYPE = "give it one type in every table, with assign"
# Stacking tells more kinds apart than a formula does: True is not 1 here.
_KINDS = {
    "string": "text",
    "integer": "numbers",
    "floating": "numbers",
    "mixed-integer-float": "numbers",
    "boolean": "booleans",
    "date": "dates",
    "datetime64": "times",
    "timedelta64": "durations",
    "decimal": "decimals",
    "time": "times of day",
}
# The kinds that text can stand for, each with its name in `same_value.READERS`.
_READ_AS = {
    "dates": "dates",
    "times": "dates",
    "times with a zone": "dates",
    "durations": "durations",
    "times of day": "times of day",
}
# Every 64-bit integer has at most 20 digits. Arrow's own choice of a decimal is too narrow.
WHOLE_DECIMAL = pa.decimal128(20, 0)


def in_common_type(columns: Sequence[Column]) -> list[Column]:
    """The pieces of a column, in types that stack without changing a value or its meaning."""
    columns = _in_one_kind([_dictionary_as_categorical(column) for column in columns])
    filled = {place: column for place, column in enumerate(columns) if column.notna().any()}
    start = next(iter(filled), 0)
    model = columns[start]
    kind = kind_held(model)
    for place, column in filled.items():
        if (other := kind_held(column)) != kind:
            why = f"table {start} has {kind} there, but table {place} has {other}"
            raise _cannot_stack(model, why)
    # A piece with no values has no type of its own.
    for place, column in enumerate(columns):
        if place not in filled and column.dtype != model.dtype:
            columns[place] = _all_missing(model, len(column))

    _require_exact_integers(columns)
    columns = with_common_floats(columns)
    dtype = columns[start].dtype
    if all(_arrow_only_type(column) is not None for column in columns):
        return _in_one_arrow_type(columns)
    if isinstance(dtype, pd.CategoricalDtype):
        return _with_same_levels(columns, dtype)
    if kind == "text":
        return [column.astype(dtype) for column in columns]
    if isinstance(dtype, pd.DatetimeTZDtype):
        return [column.dt.tz_convert(dtype.tz) for column in columns]
    return columns


def comparable(first: Column, second: Column) -> list[Column]:
    """Two columns in types that stack so that the same values are equal, and no others.

    Unlike `in_common_type` it refuses nothing, because values of two kinds are simply unequal.
    """
    columns = [first, second]
    is_categorical = [isinstance(column.dtype, pd.CategoricalDtype) for column in columns]
    if is_categorical[0] != is_categorical[1]:
        place = is_categorical.index(True)
        columns[place] = category_values(columns[place])
    try:
        columns = _in_one_kind(columns)
    except ValueError:
        # No one type holds both, but Python compares its numbers exactly.
        return [column.astype(object).where(column.notna(), None) for column in columns]
    columns = with_common_floats(columns)
    letters = {column.dtype.kind for column in columns}
    mixed_numbers = len(letters) > 1 and letters <= set("iuf")
    if mixed_numbers and any((column.abs() >= LARGEST_COUNT).any() for column in columns):
        # Their common type is a float, which would merge large integers.
        return [_as_python_numbers(column) for column in columns]
    return columns


def kind_held(column: Column) -> str:
    """What a column holds, in words. Categories of text are text: both are factors."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        kind = kind_held(column.dtype.categories.to_series())
        return kind if kind == "text" else f"categories of {kind}"
    arrow_type = _arrow_only_type(column)
    if arrow_type is not None and not _has_python_type(arrow_type):
        return "nested or custom Arrow values"
    inferred = pd.api.types.infer_dtype(column)
    kind = _KINDS.get(inferred, f"{inferred} values")
    zone = getattr(getattr(column.dtype, "pyarrow_dtype", column.dtype), "tz", None)
    return kind if zone is None else f"{kind} with a zone"


def no_common_type(column: Column) -> InexactConversion:
    """The error for pieces whose values no single type can hold."""
    return _cannot_stack(column, "no one type holds all of its values")


def _cannot_stack(column: Column, why: str, instead: str = _RETYPE) -> InexactConversion:
    return refuse(f"stack the column {quote(column.name)}", why, instead)


def _all_missing(like: Column, rows: int) -> Column:
    nullable = like.iloc[:1].convert_dtypes() if like.dtype.kind in "biu" else like
    return nullable.iloc[:0].reindex(range(rows))


# Numbers and dates


def _in_one_kind(columns: list[Column]) -> list[Column]:
    """Convert the pieces that hold the same values as the others in another form."""
    first = columns[0].dtype
    if first != np.dtype(object) and all(column.dtype == first for column in columns):
        return columns
    places = [place for place, column in enumerate(columns) if column.notna().any()]
    pieces = [columns[place] for place in places]
    for step in (_text_as_values, _days_as_times, _decimals_and_numbers, _signed_and_unsigned):
        pieces = step(pieces)
    converted = dict(zip(places, pieces, strict=True))
    return [converted.get(place, column) for place, column in enumerate(columns)]


def _signed_and_unsigned(columns: list[Column]) -> list[Column]:
    """Integers of both sorts as int64 or uint64, if one of those holds them all."""
    if {column.dtype.kind for column in columns} != {"i", "u"}:
        return columns
    if all(int(column.max()) <= np.iinfo(np.int64).max for column in columns):
        plain, nullable = "int64", "Int64"
    elif all(int(column.min()) >= 0 for column in columns):
        plain, nullable = "uint64", "UInt64"
    else:
        return columns
    is_plain = all(isinstance(column.dtype, np.dtype) for column in columns)
    dtype = pd.api.types.pandas_dtype(plain if is_plain else nullable)
    return [column.astype(dtype) for column in columns]


def _decimals_and_numbers(columns: list[Column]) -> list[Column]:
    """Beside decimals, integers become decimals. Beside floats, decimals become floats."""
    kinds = [kind_held(column) for column in columns]
    if set(kinds) != {"decimals", "numbers"}:
        return columns
    pairs = list(zip(columns, kinds, strict=True))
    if all(kind == "decimals" or column.dtype.kind in "iu" for column, kind in pairs):
        return [_as_arrow_decimals(column) for column in columns]
    return [_as_floats(column) if kind == "decimals" else column for column, kind in pairs]


def _as_arrow_decimals(column: Column) -> Column:
    values = pa.array(column)
    if pa.types.is_integer(values.type):
        values = values.cast(WHOLE_DECIMAL)
    return pd.Series(pd.arrays.ArrowExtensionArray(values), column.index, name=column.name)


def _as_floats(column: Column) -> Column:
    """Decimals as the floats that print as them."""
    codes, decimals = pd.factorize(column)
    floats = [float(value) for value in decimals]
    for value, nearest in zip(decimals, floats, strict=True):
        if Decimal(repr(nearest)) != value:
            raise _cannot_stack(column, f"its decimal {value} would be rounded to a float")
    # The code of a missing cell is -1, which picks the NaN at the end.
    return pd.Series(np.append(floats, np.nan)[codes], column.index, name=column.name)


def _text_as_values(columns: list[Column]) -> list[Column]:
    """Beside dates, times or durations, text becomes the values that it stands for."""
    kinds = [kind_held(column) for column in columns]
    pairs = list(zip(columns, kinds, strict=True))
    model = next((column for column, kind in pairs if kind in _READ_AS), None)
    if model is None:
        return columns
    return [_read_like(column, model) if kind == "text" else column for column, kind in pairs]


def _read_like(text: Column, model: Column) -> Column:
    kind = kind_held(model)
    zone = time_zone(model) if kind == "times with a zone" else None
    values = read_texts(text, _READ_AS[kind], zone)
    unread = text[values.isna() & text.notna()]
    if len(unread):
        why = f"one table has {kind} there, but {cell(unread.iloc[0])} has no single reading as one"
        raise _cannot_stack(text, why)
    if kind == "dates" and kind_held(values) == "times":
        are_days = values.dt.normalize().equals(values)
        return values.dt.date.astype(model.dtype) if are_days else values
    return values.astype(model.dtype) if kind == "times of day" else values


def _require_exact_integers(columns: Sequence[Column]) -> None:
    """Integers become floats beside floats, and so do signed and unsigned ones together."""
    pieces = [c.cat.categories if isinstance(c.dtype, pd.CategoricalDtype) else c for c in columns]
    if len({piece.dtype.kind for piece in pieces}) == 1:
        return
    whole = [piece.dropna() for piece in pieces if piece.dtype.kind in "iu"]
    if any(len(each) and max(int(each.max()), -int(each.min())) > LARGEST_COUNT for each in whole):
        raise _cannot_stack(columns[0], "its integers past 2^53 would be rounded to floats")


def _as_python_numbers(column: Column) -> Column:
    values = [int(v) if pd.notna(v) and v % 1 == 0 else v for v in column.tolist()]
    return pd.Series(values, column.index, object)


def _days_as_times(columns: list[Column]) -> list[Column]:
    """Beside times without a zone, a day is its midnight."""
    kinds = [kind_held(column) for column in columns]
    if "times" not in kinds:
        return columns
    pairs = zip(columns, kinds, strict=True)
    return [as_timestamps(column) if kind == "dates" else column for column, kind in pairs]


# Categories


def _dictionary_as_categorical(column: Column) -> Column:
    """An Arrow dictionary as a categorical, whose levels can be merged."""
    arrow_type = getattr(column.dtype, "pyarrow_dtype", None)
    if arrow_type is None or not pa.types.is_dictionary(arrow_type):
        return column
    categorical = from_arrow(pa.table({"values": pa.array(column)}))["values"]
    categorical.name = column.name
    return categorical


def _with_same_levels(columns: Sequence[Column], dtype: pd.CategoricalDtype) -> list[Column]:
    columns = [column.astype("category") for column in columns]
    if not dtype.ordered:
        levels = merged_levels([dtype.categories, *(column.cat.categories for column in columns)])
        return [column.cat.set_categories(levels, ordered=False) for column in columns]
    for column in columns:
        places = dtype.categories.get_indexer(column.cat.remove_unused_categories().cat.categories)
        has_new_level = (places < 0).any()
        has_other_order = column.cat.ordered and (places[1:] < places[:-1]).any()
        if has_new_level or has_other_order:
            why = "its levels are ordered, and the tables do not agree on them"
            raise _cannot_stack(column, why, "give it the same categories in every table")
    return [column.cat.set_categories(dtype.categories, ordered=True) for column in columns]


# Types that only Arrow has


def _arrow_only_type(column: Column) -> pa.DataType | None:
    """The column's Arrow type, if pandas has no type of its own for it."""
    dtype = column.dtype
    if isinstance(dtype, pd.ArrowDtype) and stays_in_arrow(dtype.pyarrow_dtype):
        return dtype.pyarrow_dtype
    return None


def _has_python_type(arrow_type: pa.DataType) -> bool:
    """Whether pandas can infer the kind of such a column, as it does for Python objects."""
    is_bytes = arrow_type in (pa.binary(), pa.large_binary())
    tests = (pa.types.is_decimal, pa.types.is_date, pa.types.is_time)
    return is_bytes or any(test(arrow_type) for test in tests)


def _in_one_arrow_type(columns: list[Column]) -> list[Column]:
    """Widen decimals, lists and structs to one type. pandas would turn them into objects."""
    if all(column.dtype == columns[0].dtype for column in columns):
        return columns
    types = [_arrow_only_type(column) for column in columns]
    try:
        schemas = [pa.schema({"values": each}) for each in types]
        common = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        widened = [pa.array(column).cast(common) for column in columns]
    except pa.ArrowException as error:
        raise no_common_type(columns[0]) from error
    # Arrow would also widen decimals to floats, and text to bytes, which changes their values.
    for each in types:
        kinds = set(_leaf_kinds(each))
        if kinds and kinds != set(_leaf_kinds(common)):
            raise no_common_type(columns[0])
    return [pd.Series(pd.arrays.ArrowExtensionArray(values)) for values in widened]


def _leaf_kinds(arrow_type: pa.DataType) -> Iterator[str]:
    """The kinds of value inside a type. Within one kind, widening changes no value."""
    if pa.types.is_nested(arrow_type):
        for place in range(arrow_type.num_fields):
            yield from _leaf_kinds(arrow_type.field(place).type)
    elif pa.types.is_integer(arrow_type) or pa.types.is_decimal(arrow_type):
        yield "exact numbers"
    elif not pa.types.is_null(arrow_type):
        # Leave out a unit, as in time32[ms], and the width of the offsets.
        yield str(arrow_type).partition("[")[0].removeprefix("large_")
