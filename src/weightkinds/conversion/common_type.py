"""Bring the pieces of a column, from several tables, to one type without changing a value."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from weightkinds.conversion.assembly import merged_levels
from weightkinds.display import quote
from weightkinds.errors import InexactConversion
from weightkinds.expressions.same_value import as_timestamps, with_common_floats
from weightkinds.records import refuse
from weightkinds.rules.numbers import LARGEST_COUNT
from weightkinds.validation.arrow import from_arrow, stays_in_arrow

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
}


def in_common_type(columns: Sequence[Column]) -> list[Column]:
    """The pieces of a column, in types that stack without changing a value or its meaning."""
    columns = _days_as_times([_dictionary_as_categorical(column) for column in columns])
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
        columns[place] = _category_values(columns[place])
    columns = with_common_floats(_days_as_times(columns))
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
    if all(column.dtype == columns[0].dtype for column in columns):
        return columns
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


def _category_values(column: Column) -> Column:
    values = column.cat.categories.array.take(column.cat.codes.to_numpy(), allow_fill=True)
    return pd.Series(values, column.index)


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
