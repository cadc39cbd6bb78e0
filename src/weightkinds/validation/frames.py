"""Accept a pandas, Polars or Arrow table, and convert only the columns that are needed."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias

import pandas as pd
import pyarrow as pa

from weightkinds.blocks import Array
from weightkinds.display import kind_of, quote
from weightkinds.errors import Unsupported
from weightkinds.rules.numbers import polars_columns
from weightkinds.validation.arrow import (
    ARROW_ERRORS,
    converting,
    first_line,
    holds_text,
    to_arrow,
    to_polars,
)
from weightkinds.validation.arrow import from_arrow as from_arrow


class ArrowStream(Protocol):
    """A table that Arrow can read, such as a Polars frame or a DuckDB relation."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class Lazy(Protocol):
    """A query, such as a Polars `LazyFrame`."""

    def collect(self) -> ArrowStream: ...


Frame: TypeAlias = pd.DataFrame | ArrowStream | Lazy
RoleColumns: TypeAlias = "pd.DataFrame | dict[str, pd.Series[Any]]"

_WRONG_TABLE_HINTS = {
    "dask": "\nHint: Dask frames go to wk.scan, or to the functions of weightkinds.dask.",
    "weightkinds": "\nHint: pass its .frame.",
}


@dataclass(frozen=True)
class InputTable:
    """A user's table, whose columns are converted only when they are asked for.

    Attributes:
        source: A pandas or Polars frame, or an Arrow table.
        names: All of its columns.
        rows: The positions of the rows to use; None for all.
        query: The Polars query, if `source` holds only some of its columns.
    """

    source: Any
    names: list[Any]
    rows: Array | None = None
    query: Any = None

    @classmethod
    def of(cls, frame: Any, only: Collection[Any] | None = None) -> Self:
        """Run a query or read a stream, once. No column beyond `only` will be needed."""
        if isinstance(frame, pd.DataFrame):
            if isinstance(frame.columns, pd.MultiIndex):
                frame = frame.set_axis(frame.columns.to_flat_index(), axis=1)
            return cls(frame, frame.columns.tolist())
        library = type(frame).__module__.partition(".")[0]
        if library == "polars" and hasattr(frame, "collect"):
            try:
                names = frame.collect_schema().names()
                collected = _select(frame, names, only).collect()
            except Exception as error:
                reason = first_line(error)
                raise Unsupported(f"The lazy frame failed to compute: {reason}") from error
            return cls(collected, names, query=frame if collected.width < len(names) else None)
        if library == "polars" and hasattr(frame, "columns"):
            return cls(frame, frame.columns)
        if library in ("dask", "pandas", "weightkinds") or not hasattr(frame, "__arrow_c_stream__"):
            raise Unsupported(
                f"Expected a pandas, Polars or Arrow table, not {kind_of(frame)}."
                + _WRONG_TABLE_HINTS.get(library, "")
            )
        with converting("The table", "pandas"):
            table = pa.table(frame)
        return cls(table, table.column_names)

    def to_pandas(self, only: Collection[Any] | None = None) -> pd.DataFrame:
        """A frame with at least the columns in `only` that exist; by default, with all."""
        frame = self.source
        if not isinstance(frame, pd.DataFrame):
            frame = _converted(_select(frame, _names(frame), only))
        result: pd.DataFrame = frame if self.rows is None else frame.take(self.rows)
        return result

    def role_columns(self, names: Collection[str]) -> RoleColumns:
        """At least these columns, for the rules to read.

        Numbers from Polars are not copied, and no frame is made: that takes longer than checking
        a small table.
        """
        if not isinstance(self.source, pd.DataFrame | pa.Table) and self.rows is None:
            types = [self.source.get_column(name).dtype for name in names if name in self.names]
            if types and all(dtype.is_numeric() or dtype.to_python() is bool for dtype in types):
                with converting("The table", "pandas"):
                    return polars_columns(self.source, names)
        return index_as_columns(self.to_pandas(names))

    def to_polars(self) -> Any:
        """The table as an eager Polars frame."""
        frame = self.source
        if isinstance(frame, pd.DataFrame):
            # Arrow has no column of mixed types, and bad data must reach the checks.
            mixed = [name for name, column in frame.items() if _is_mixed(column)]
            frame = to_arrow(frame.astype(dict.fromkeys(mixed, "str")))
        if isinstance(frame, pa.Table):
            frame = to_polars(frame)
        return frame if self.rows is None else frame[self.rows]

    def last_texts(self, skip: Collection[Any], n_rows: int) -> list[tuple[Any, str]]:
        """The text and index labels of the last of the first `n_rows` rows.

        Each comes with its column. The columns in `skip` are left out.
        """
        table = self.source
        if n_rows < len(table):
            table = table.iloc[:n_rows] if isinstance(table, pd.DataFrame) else table[:n_rows]
        if not len(table):
            return []
        if isinstance(table, pd.DataFrame):
            cells = _last_of_pandas(table)
        elif isinstance(table, pa.Table):
            cells = _last_of_arrow(table)
        else:
            cells = _last_of_polars(table, self.query)
        return [(name, text) for name, text in cells if isinstance(text, str) and name not in skip]


def to_pandas(frame: Any) -> pd.DataFrame:
    """Any accepted table as a pandas frame."""
    return InputTable.of(frame).to_pandas()


def index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with each named level of its index as a leading column.

    A named index, as `groupby` leaves it, is data. The rows keep their labels, without the names.
    """
    index = frame.index
    if all(name is None for name in index.names):
        return frame
    unnamed = index.set_names([None] * index.nlevels)
    frame = frame.set_axis(unnamed)
    levels = []
    for number, name in enumerate(index.names):
        if name is None:
            continue
        level = pd.Series(index.get_level_values(number), unnamed, name=name)
        # `set_index(drop=False)` leaves the same values in a column.
        if not (name in frame.columns and level.equals(frame[name])):
            levels.append(level)
    return pd.concat([*levels, frame], axis="columns") if levels else frame


def _last_of_pandas(frame: pd.DataFrame) -> list[tuple[Any, Any]]:
    index = frame.index
    labels = index[-1] if isinstance(index, pd.MultiIndex) else [index[-1]]
    cells = list(zip(index.names, labels, strict=True))
    for number, (name, dtype) in enumerate(zip(frame.columns, frame.dtypes, strict=True)):
        arrow_type = getattr(dtype, "pyarrow_dtype", None)
        if dtype.kind in "OU" and (arrow_type is None or holds_text(arrow_type)):
            cells.append((name, frame.iat[-1, number]))
    return cells


def _last_of_arrow(table: pa.Table) -> list[tuple[Any, Any]]:
    columns = zip(table.column_names, table.columns, strict=True)
    return [(name, column[-1].as_py()) for name, column in columns if holds_text(column.type)]


def _last_of_polars(frame: Any, query: Any) -> list[tuple[Any, Any]]:
    import polars as pl

    if query is not None:
        n_rows = len(frame)
        frame = query.select(pl.selectors.by_dtype(pl.String, pl.Categorical, pl.Enum))
        frame = frame.slice(n_rows - 1, 1).collect()
    text = pl.String | pl.Categorical | pl.Enum
    return [(column.name, column[-1]) for column in frame if isinstance(column.dtype, text)]


def _is_mixed(column: "pd.Series[Any]") -> bool:
    is_object = column.dtype == object
    return is_object and pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer")


def _names(table: Any) -> list[str]:
    names: list[str] = table.column_names if isinstance(table, pa.Table) else table.columns
    return names


def _select(table: Any, names: list[str], only: Collection[Any] | None) -> Any:
    """The columns of a Polars or Arrow table that are in `only`.

    If there is none, the first column is kept, so that the number of rows is still known.
    """
    if only is None or not names:
        return table
    wanted = set(only)
    indices = [index for index, name in enumerate(names) if name in wanted] or [0]
    if isinstance(table, pa.Table):
        return table.select(indices)
    import polars as pl

    return table.select(pl.nth(indices))


def _converted(table: Any) -> pd.DataFrame:
    """A Polars or Arrow table as pandas, or an error that names the column that prevents it."""

    def convert(part: Any) -> pd.DataFrame:
        if isinstance(part, pa.Table):
            return from_arrow(part)
        if any(dtype.is_object() for dtype in part.dtypes):
            raise TypeError("Arrow would take its Python objects for their addresses")
        return from_arrow(part.to_arrow())

    with converting("The table", "pandas"):
        try:
            return convert(table)
        except ARROW_ERRORS:
            names = _names(table)
            for name in names:
                with converting(f"The column {quote(name)}", "pandas"):
                    convert(_select(table, names, [name]))
            raise
