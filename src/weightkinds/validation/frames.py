"""The boundary between pandas, and Polars and Arrow tables."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias

import pandas as pd
import pyarrow as pa

from weightkinds.blocks import Array
from weightkinds.display import kind_of, printable, quote
from weightkinds.errors import Unsupported

_ARROW_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)
# Where Polars keeps the levels of an Enum, in memory and in Parquet.
_ENUM_LEVELS = b"_PL_ENUM_VALUES2"
# As Python objects, dates are slow to make and to group.
_DATES = {pa.date32(): pd.ArrowDtype(pa.date32())}


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class Lazy(Protocol):
    def collect(self) -> ArrowStream: ...


Frame: TypeAlias = pd.DataFrame | ArrowStream | Lazy
Types: TypeAlias = Callable[[pa.DataType], Any]


@dataclass(frozen=True)
class Table:
    """A user's table, whose columns are converted only when they are asked for.

    Attributes:
        source: A pandas or Polars frame, or an Arrow table.
        names: All of its columns.
        rows: The positions of the rows that count; None for all.
    """

    source: Any
    names: list[Any]
    rows: Array | None = None

    @classmethod
    def of(cls, frame: Any, only: Collection[Any] | None = None) -> Self:
        """Compute a lazy frame or read a stream, once. No column beyond `only` will be needed."""
        if isinstance(frame, pd.DataFrame):
            if isinstance(frame.columns, pd.MultiIndex):
                frame = frame.set_axis(frame.columns.to_flat_index(), axis=1)
            return cls(frame, frame.columns.tolist())
        library = _library(frame)
        if library == "polars" and hasattr(frame, "collect"):
            try:
                names = frame.collect_schema().names()
                return cls(_select(frame, names, only).collect(), names)
            except Exception as error:
                raise Unsupported(f"The lazy frame failed to compute: {_gist(error)}") from error
        if library == "polars" and hasattr(frame, "columns"):
            return cls(frame, frame.columns)
        if library in ("dask", "pandas", "weightkinds") or not hasattr(frame, "__arrow_c_stream__"):
            hints = {
                "dask": "\nHint: Dask frames go to the functions of weightkinds.dask.",
                "weightkinds": "\nHint: pass its .frame.",
            }
            raise Unsupported(
                f"Expected a pandas, Polars or Arrow table, not {kind_of(frame)}."
                + hints.get(library, "")
            )
        with _converting("The table", "pandas"):
            table = pa.table(frame)
        return cls(table, table.column_names)

    def to_pandas(
        self, only: Collection[Any] | None = None, types: Types | None = _DATES.get
    ) -> pd.DataFrame:
        """A frame with at least the columns in `only` that exist; by default, all."""
        frame = self.source
        if not isinstance(frame, pd.DataFrame):
            names = frame.column_names if isinstance(frame, pa.Table) else frame.columns
            frame = _converted(_select(frame, names, only), types)
        result: pd.DataFrame = frame if self.rows is None else frame.take(self.rows)
        return result

    def to_polars(self) -> Any:
        import polars as pl

        frame = self.source
        if isinstance(frame, pd.DataFrame):
            # Arrow has no column of mixed types, and bad data must reach the checks.
            mixed = [name for name, column in frame.items() if _is_mixed(column)]
            frame = to_arrow(frame.astype(dict.fromkeys(mixed, "str")))
        frame = pl.DataFrame(frame)
        return frame if self.rows is None else frame[self.rows]


def to_pandas(frame: Any) -> pd.DataFrame:
    return Table.of(frame).to_pandas()


def _library(frame: object) -> str:
    return type(frame).__module__.partition(".")[0]


def _gist(error: Exception) -> str:
    return printable(str(error).partition("\n")[0])


def _is_mixed(column: "pd.Series[Any]") -> bool:
    return pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer")


@contextmanager
def _converting(subject: str, library: str) -> Iterator[None]:
    try:
        yield
    except _ARROW_ERRORS as error:
        raise Unsupported(f"{subject} has no {library} form: {_gist(error)}") from error


def _select(table: Any, names: list[str], only: Collection[Any] | None) -> Any:
    """The columns of a Polars or Arrow table that are in `only`; failing that, any one."""
    if only is None or not names:
        return table
    places = [place for place, name in enumerate(names) if name in only] or [0]
    if isinstance(table, pa.Table):
        return table.select(places)
    import polars as pl

    return table.select(pl.nth(places))


def _converted(table: Any, types: Types | None) -> pd.DataFrame:
    """A Polars or Arrow table as pandas, or an error that names the column in the way."""

    def convert(part: Any) -> pd.DataFrame:
        if isinstance(part, pa.Table):
            return from_arrow(part, types)
        if any(dtype.is_object() for dtype in part.dtypes):
            raise TypeError("Arrow would take its Python objects for their addresses")
        return from_arrow(part.to_arrow(), types)

    with _converting("The table", "pandas"):
        try:
            return convert(table)
        except _ARROW_ERRORS:
            names = table.column_names if isinstance(table, pa.Table) else table.columns
            for name in names:
                with _converting(f"The column {quote(name)}", "pandas"):
                    convert(_select(table, names, [name]))
            raise


def from_arrow(table: pa.Table, types: Types | None = None) -> pd.DataFrame:
    """The table with every value intact. A named index that it stores becomes columns."""
    frame: pd.DataFrame = table.to_pandas(split_blocks=True, types_mapper=types)
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    for name, column in zip(table.column_names, table.columns, strict=True):
        # pandas would turn these into floats, which merges large identifiers, or into objects.
        exact = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
        if exact and column.null_count and list(frame.columns).count(name) == 1:
            if isinstance(frame[name].dtype, pd.api.extensions.ExtensionDtype):
                continue
            values = column.fill_null(pa.scalar(0).cast(column.type)).to_numpy()
            frame[name] = pd.array(values)
            frame[name] = frame[name].mask(column.is_null().to_numpy())
    for name in unordered_columns(table.schema):
        if list(frame.columns).count(name) == 1:
            frame[name] = sort_levels(frame[name])
    return frame


def unordered_columns(schema: pa.Schema) -> list[str]:
    """The dictionary columns whose levels stand in an order that nobody chose."""
    names = [f.name for f in schema if pa.types.is_dictionary(f.type) and not f.type.ordered]
    if not names or b"r" in (schema.metadata or {}):  # R writes its factors, with their levels.
        return []
    described = (schema.pandas_metadata or {}).get("columns", [])
    chosen = {c.get("field_name") for c in described if c.get("pandas_type") == "categorical"}
    return [name for name in names if name not in chosen]


def sort_levels(column: "pd.Series[Any]") -> "pd.Series[Any]":
    levels = column.cat.categories
    if levels.is_monotonic_increasing:
        return column
    return column.cat.reorder_categories(levels.sort_values())


def to_arrow(frame: pd.DataFrame) -> pa.Table:
    """The frame without its index. Polars reads its categorical text as an `Enum`, in order."""
    with _converting("The table", "Arrow"):
        try:
            table = pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False)
        except _ARROW_ERRORS:
            for name, column in frame.items():
                with _converting(f"The column {quote(name)}", "Arrow"):
                    pa.array(column)
            raise
    for place, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.CategoricalDtype) and dtype.categories.inferred_type == "string":
            texts = (level.encode() for level in dtype.categories)
            levels = b"".join(b"%d;%s" % (len(text), text) for text in texts)
            field = table.field(place).with_metadata({_ENUM_LEVELS: levels})
            table = table.set_column(place, field, table.column(place))
    return table
