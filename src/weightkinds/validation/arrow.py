"""Convert between Arrow tables and pandas frames, keeping every column's type and values.

Numbers, booleans, text, timestamps, durations and dictionaries get their usual pandas types. Every
other column stays in Arrow's memory, as a `pd.ArrowDtype`. As Python objects its type would be
lost, and would have to be guessed from the values when the column is written.
"""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from weightkinds.display import printable, quote
from weightkinds.errors import Unsupported

ARROW_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError, NotImplementedError)
# Where Polars keeps the levels of an Enum, in memory and in Parquet.
_ENUM_LEVELS = b"_PL_ENUM_VALUES2"
_TEXT = (pa.string(), pa.large_string(), pa.string_view())


def first_line(error: BaseException) -> str:
    """The first line of another library's message."""
    return printable(str(error).partition("\n")[0])


@contextmanager
def converting(subject: str, library: str) -> Iterator[None]:
    """Turn a failed conversion into `Unsupported`."""
    try:
        yield
    except ARROW_ERRORS as error:
        raise Unsupported(f"{subject} has no {library} form: {first_line(error)}") from error


def holds_text(arrow_type: pa.DataType) -> bool:
    """Whether a column of this type holds text, plain or as a dictionary."""
    if pa.types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    return arrow_type in _TEXT


def stays_in_arrow(arrow_type: pa.DataType) -> bool:
    """Whether pandas has no type of its own for such a column."""
    if isinstance(arrow_type, pa.BaseExtensionType):
        return not arrow_type.extension_name.startswith("pandas.")  # Periods and intervals.
    has_pandas_type = (
        pa.types.is_integer,
        pa.types.is_floating,
        pa.types.is_boolean,
        pa.types.is_timestamp,
        pa.types.is_duration,
        pa.types.is_dictionary,
        pa.types.is_null,
    )
    return arrow_type not in _TEXT and not any(test(arrow_type) for test in has_pandas_type)


def from_arrow(table: pa.Table) -> pd.DataFrame:
    """The table as a frame. A named index that it stores becomes columns."""
    table = _without_stale_metadata(_decoded(table))
    frame: pd.DataFrame = table.to_pandas(split_blocks=True, types_mapper=_arrow_dtype)
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    name_counts = Counter(frame.columns.tolist())
    for name, column in zip(table.column_names, table.columns, strict=True):
        # With gaps, pandas turns integers into floats, which merges large identifiers, and
        # booleans into objects.
        is_exact = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
        if not (is_exact and column.null_count and name_counts[name] == 1):
            continue
        if not isinstance(frame[name].dtype, pd.api.extensions.ExtensionDtype):
            values = pd.array(column.fill_null(pa.scalar(0).cast(column.type)).to_numpy())
            values[column.is_null().to_numpy()] = pd.NA
            frame[name] = values
    for field, column in zip(table.schema, table.columns, strict=True):
        if _loses_type_of_levels(field.type) and name_counts[field.name] == 1:
            frame[field.name] = _categorical(column.combine_chunks())
    for name in unordered_columns(table.schema):
        if name_counts[name] == 1:
            frame[name] = sort_categories(frame[name])
    return frame


def _loses_type_of_levels(arrow_type: pa.DataType) -> bool:
    """Whether Arrow gives pandas a dictionary's values without their zone, or as Python objects."""
    if not pa.types.is_dictionary(arrow_type):
        return False
    return bool(
        pa.types.is_timestamp(arrow_type.value_type) or stays_in_arrow(arrow_type.value_type)
    )


def _categorical(column: pa.DictionaryArray) -> pd.Categorical:
    levels = pd.Index(from_arrow(pa.table({"levels": column.dictionary}))["levels"].array)
    codes = column.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    return pd.Categorical.from_codes(codes, levels, ordered=column.type.ordered)


def category_values(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """A categorical's values in the type of its levels, which becomes nullable if it has to.

    >>> category_values(pd.Series(pd.Categorical([2**60 + 1, None]))).tolist()
    [1152921504606846977, <NA>]
    """
    levels = column.cat.categories
    values = levels.array
    if column.hasnans and levels.dtype.kind in "biu" and isinstance(levels.dtype, np.dtype):
        values = pd.array(levels.to_numpy())
    taken = values.take(column.cat.codes.to_numpy(), allow_fill=True)
    return pd.Series(taken, column.index, name=column.name)


def _arrow_dtype(arrow_type: pa.DataType) -> pd.ArrowDtype | None:
    return pd.ArrowDtype(arrow_type) if stays_in_arrow(arrow_type) else None


def _decoded(table: pa.Table) -> pa.Table:
    """Undo run-end encoding and views. They are ways to store values that Arrow cannot `take`."""
    for index, field in enumerate(table.schema):
        if pa.types.is_run_end_encoded(field.type):
            table = table.set_column(index, field.name, pc.run_end_decode(table.column(index)))
        elif (plain := _without_views(field)).type != field.type:
            table = table.set_column(index, plain, table.column(index).cast(plain.type))
    return table


def _without_views(field: pa.Field) -> pa.Field:
    arrow_type = field.type
    if pa.types.is_string_view(arrow_type):
        arrow_type = pa.large_string()
    elif pa.types.is_binary_view(arrow_type):
        arrow_type = pa.large_binary()
    elif pa.types.is_struct(arrow_type):
        arrow_type = pa.struct([_without_views(each) for each in arrow_type])
    elif pa.types.is_map(arrow_type):
        key, item = _without_views(arrow_type.key_field), _without_views(arrow_type.item_field)
        arrow_type = pa.map_(key, item, arrow_type.keys_sorted)
    elif pa.types.is_list(arrow_type):
        arrow_type = pa.list_(_without_views(arrow_type.value_field))
    elif pa.types.is_large_list(arrow_type):
        arrow_type = pa.large_list(_without_views(arrow_type.value_field))
    elif pa.types.is_fixed_size_list(arrow_type):
        arrow_type = pa.list_(_without_views(arrow_type.value_field), arrow_type.list_size)
    else:
        return field
    return field.with_type(arrow_type)


def _without_stale_metadata(table: pa.Table) -> pa.Table:
    """Drop what pandas recorded about a column, if the column has another type by now.

    Arrow keeps that record when a column is cast or replaced, and obeys it in `to_pandas`.
    """
    recorded = table.schema.pandas_metadata
    if not recorded:
        return table
    types = dict(zip(table.column_names, table.schema.types, strict=True))
    columns = []
    for column in recorded.get("columns", []):
        name = column.get("field_name", column["name"])
        if name not in types:
            continue
        if not _describes(column, types[name]):
            column = column | {"pandas_type": "object", "numpy_type": "object", "metadata": None}
        columns.append(column)
    index = [
        each
        for each in recorded.get("index_columns", [])
        if isinstance(each, dict) or each in types  # A dict describes a range.
    ]
    current = recorded | {"columns": columns, "index_columns": index, "column_indexes": []}
    return table.replace_schema_metadata(table.schema.metadata | {b"pandas": json.dumps(current)})


def _describes(column: dict[str, Any], arrow_type: pa.DataType) -> bool:
    """Whether pandas' record of a column fits the column's Arrow type."""
    if stays_in_arrow(arrow_type):
        return False  # The record adds nothing, and pandas cannot parse many such names.
    if column["pandas_type"] == "categorical":
        return bool(pa.types.is_dictionary(arrow_type))
    if column["pandas_type"] == "datetimetz" and "[pyarrow]" not in column["numpy_type"]:
        return False  # The Arrow type holds the time zone.
    try:
        dtype = pd.api.types.pandas_dtype(column["numpy_type"])
        if not isinstance(dtype, pd.api.extensions.ExtensionDtype):
            return True  # Arrow pays no attention to a NumPy type.
        recorded_type = pa.array(pd.Series([], dtype=dtype)).type
    except ARROW_ERRORS:
        return False
    return bool(recorded_type == arrow_type or (recorded_type in _TEXT and arrow_type in _TEXT))


def unordered_columns(schema: pa.Schema) -> list[str]:
    """The dictionary columns whose levels are in an order that nobody chose."""
    names = [f.name for f in schema if pa.types.is_dictionary(f.type) and not f.type.ordered]
    if not names or b"r" in (schema.metadata or {}):  # R writes its factors with their levels.
        return []
    recorded = (schema.pandas_metadata or {}).get("columns", [])
    chosen = {c.get("field_name") for c in recorded if c.get("pandas_type") == "categorical"}
    return [name for name in names if name not in chosen]


def sort_categories(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """A categorical column with its levels in ascending order."""
    levels = column.cat.categories
    if levels.is_monotonic_increasing:
        return column
    return column.cat.reorder_categories(levels.sort_values())


def plain_arrow(frame: pd.DataFrame) -> pa.Table:
    """The frame as an Arrow table, without its index. It raises Arrow's own errors."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    recorded = table.schema.pandas_metadata
    # pandas records names such as "list<item: int64>[pyarrow]", and then fails to read them.
    for column, arrow_type in zip(recorded["columns"], table.schema.types, strict=True):
        if stays_in_arrow(arrow_type):
            column["numpy_type"] = "object"
    return table.replace_schema_metadata({b"pandas": json.dumps(recorded)})


def to_arrow(frame: pd.DataFrame) -> pa.Table:
    """The frame without its index. Polars reads its categorical text as an `Enum`, in order."""
    if frame.columns.empty:
        # Arrow keeps the number of rows only when the last column is taken away.
        return pa.table({"rows": pa.nulls(len(frame))}).select([])
    with converting("The table", "Arrow"):
        try:
            table = plain_arrow(frame.rename(columns=str))
        except ARROW_ERRORS:
            for name, column in frame.items():
                with converting(f"The column {quote(name)}", "Arrow"):
                    pa.array(column)
            raise
    for index, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.CategoricalDtype) and dtype.categories.inferred_type == "string":
            texts = (level.encode() for level in dtype.categories)
            levels = b"".join(b"%d;%s" % (len(text), text) for text in texts)
            field = table.field(index).with_metadata({_ENUM_LEVELS: levels})
            table = table.set_column(index, field, table.column(index))
    return table


def to_polars(table: pa.Table) -> Any:
    """The table as a Polars frame, or `Unsupported` for a type that Polars lacks."""
    import polars as pl

    for field in table.schema:
        if _polars_lacks(field.type):
            raise Unsupported(
                f"The column {quote(field.name)} has no Polars form: Polars has no type for "
                f"{printable(str(field.type))}."
            )
    try:
        return pl.DataFrame(table)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, *ARROW_ERRORS) as error:
        raise Unsupported(f"The table has no Polars form: {first_line(error)}") from error


def _polars_lacks(arrow_type: pa.DataType) -> bool:
    """Polars would panic on most of these types, and print a message of its own."""
    if isinstance(arrow_type, pa.BaseExtensionType):
        return _polars_lacks(arrow_type.storage_type)
    if pa.types.is_dictionary(arrow_type):
        return _polars_lacks(arrow_type.value_type)
    tests = (
        pa.types.is_decimal256,
        pa.types.is_union,
        pa.types.is_list_view,
        pa.types.is_large_list_view,
        pa.types.is_interval,
    )
    if any(test(arrow_type) for test in tests):
        return True
    return any(_polars_lacks(arrow_type.field(i).type) for i in range(arrow_type.num_fields))
