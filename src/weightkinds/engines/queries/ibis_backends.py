"""The backends for Ibis tables, one for each database that needs its own care.

Ibis writes all the SQL. It is imported only by functions, which run only on an Ibis table.
"""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from decimal import Decimal
from functools import cache
from typing import Any

import pandas as pd
import pyarrow as pa

from weightkinds.caching import cached_property
from weightkinds.engines.queries.backends import (
    ROWS_IN_A_BATCH,
    Backend,
    Query,
    as_frames,
    as_query,
)
from weightkinds.errors import Unsupported
from weightkinds.validation.arrow import from_arrow

# These drivers make a Python object for every cell, so their batches are smaller.
_ROWS_FROM_A_CURSOR = 1 << 15
# PostgreSQL's error codes.
_VALUE_OUT_OF_RANGE, _CANNOT_CAST = "22003", "42846"


class _Ibis(Backend):
    """An Ibis table on an engine whose collations we cannot remove. Text is compared here."""

    has_exact_text = False

    def numbered(self, compared: Collection[int]) -> Query:
        columns = {}
        for at, name in enumerate(self.names):
            column = self.table[name]
            if at in compared and not self.has_strict_types:
                columns[f"is_text{at}"] = column.typeof().isin(["text", "blob"])
            if at in compared and column.type().is_uuid():
                column = column.cast("string")
            elif at in compared and column.type().is_string():
                column = self.exact_text(column)
            columns[f"c{at}"] = column
        return as_query(self.table.select(**columns))

    def exact_text(self, column: Any) -> Any:
        return column

    def renamed(self, query: Query, names: Sequence[str]) -> Any:
        return query.to_native().rename(dict(zip(names, query.columns, strict=True)))

    def _batches(self, query: Query) -> Iterator[pd.DataFrame]:
        return as_frames(query.to_native().to_pyarrow_batches(chunk_size=ROWS_IN_A_BATCH))

    def empty(self, query: Query) -> pd.DataFrame:
        return from_arrow(query.to_native().schema().to_pyarrow().empty_table())

    def from_arrow(self, rows: pa.Table) -> Any:
        import ibis

        warnings.warn(
            "SQL cannot express these rules, so the bad rows were found now, in Python. The result "
            "is a copy: it will not follow the table, and ibis.to_sql of it is not a dbt test.",
            stacklevel=1,
        )
        return ibis.memtable(rows)


class _IbisSpark(_Ibis):
    rounds_mixed_decimals = True


class _IbisDescribed(_Ibis):
    """A table from `ibis.table`. Its engine is unknown, so text is compared as the engine does."""

    has_exact_text = True

    def _batches(self, query: Query) -> Iterator[pd.DataFrame]:
        raise Unsupported(
            "This needs the rows, and the Ibis table is only described.\nHint: connect to its "
            "database. Without a connection, only rejects() works, for rules that SQL can express."
        )


class _IbisDuckDB(_Ibis):
    has_exact_text = True

    def exact_text(self, column: Any) -> Any:
        as_bytes = _builtin("encode", ("string",), "binary")(column)
        return _builtin("decode", ("binary",), "string")(as_bytes)

    def _batches(self, query: Query) -> Iterator[pd.DataFrame]:
        """Ibis 12 asks for batches by a method that DuckDB 2 no longer has."""
        connection, sql = _compiled(query.to_native())
        return as_frames(connection.con.sql(sql).to_arrow_reader(ROWS_IN_A_BATCH))


class _IbisWarehouse(_Ibis):
    """Snowflake and BigQuery, in which the empty collation is the binary one."""

    has_exact_text = True

    def exact_text(self, column: Any) -> Any:
        return _builtin("collate", ("string", "string"), "string")(column, "")


class _IbisPostgres(_Ibis):
    has_exact_text = True

    def exact_text(self, column: Any) -> Any:
        text = column + ""  # This turns an enum or a citext into text.
        if not self._has_loose_collations:
            return text
        # Bytes have no collation to pass on. The two conversions can double the query's time.
        as_bytes = _builtin("convert_to", ("string", "string"), "binary")(text, "UTF8")
        return _builtin("convert_from", ("binary", "string"), "string")(as_bytes, "UTF8")

    @cached_property
    def _has_loose_collations(self) -> bool:
        """Whether the database has a collation under which different texts can be equal."""
        import ibis

        columns = {"collisdeterministic": "boolean"}
        collations = ibis.table(columns, name="pg_collation", database="pg_catalog")
        loose = collations.filter(~collations["collisdeterministic"]).limit(1)
        connection = ibis.get_backend(self.table)
        with closing(connection.raw_sql(connection.compile(loose))) as cursor:
            return cursor.fetchone() is not None

    def _batches(self, query: Query) -> Iterator[pd.DataFrame]:
        table = query.to_native()
        batches = _with_text(table).to_pyarrow_batches(chunk_size=_ROWS_FROM_A_CURSOR)
        return (_with_decimals(pa.Table.from_batches([batch]), table) for batch in batches)

    def _fetch(self, query: Query) -> pd.DataFrame:
        """Batches come from a cursor on the server, which would keep the query on one core."""
        table = query.to_native()
        as_text = _with_text(table)
        with closing(_cursor(as_text)) as cursor:
            rows = pa.array(cursor.fetchall(), pa.struct(as_text.schema().to_pyarrow()))
        return _with_decimals(pa.Table.from_struct_array(rows), table)

    def empty(self, query: Query) -> pd.DataFrame:
        table = query.to_native()
        return _with_decimals(_with_text(table).schema().to_pyarrow().empty_table(), table)

    def is_arithmetic_error(self, error: Exception) -> bool:
        """PostgreSQL raises on overflow and underflow, and cannot cast money to a float."""
        return getattr(error, "sqlstate", None) in (_VALUE_OUT_OF_RANGE, _CANNOT_CAST)


class _IbisSQLite(_Ibis):
    has_nan = False
    has_strict_types = False
    # Its parser has a stack of 100 entries, and a function takes at most 127 arguments.
    max_subqueries = 5
    max_role_columns = 12
    has_exact_text = True

    def exact_text(self, column: Any) -> Any:
        return column + ""  # Only a bare column passes its collation on.

    def _batches(self, query: Query) -> Iterator[pd.DataFrame]:
        """Ibis would read all the rows at once, and cut 2.7 in an INTEGER column to 2."""
        table = query.to_native()
        schema = table.schema().to_pyarrow()
        with closing(_cursor(table)) as cursor:
            while rows := cursor.fetchmany(_ROWS_FROM_A_CURSOR):
                pairs = zip(schema, zip(*rows, strict=True), strict=True)
                yield pd.DataFrame({f.name: _as_declared(cells, f.type) for f, cells in pairs})


_IBIS_BACKENDS: Mapping[str, type[_Ibis]] = {
    "bigquery": _IbisWarehouse,
    "databricks": _IbisSpark,
    "duckdb": _IbisDuckDB,
    "postgres": _IbisPostgres,
    "pyspark": _IbisSpark,
    "snowflake": _IbisWarehouse,
    "sqlite": _IbisSQLite,
}


def ibis_backend(table: Any) -> Backend:
    import ibis
    from ibis.expr.operations import UnboundTable

    if table.op().find(UnboundTable):
        return _IbisDescribed(table)
    return _IBIS_BACKENDS.get(ibis.get_backend(table).name, _Ibis)(table)


def _cursor(table: Any) -> Any:
    """Run the SQL that Ibis writes for a table, and give the driver's own result."""
    connection, sql = _compiled(table)
    return connection.raw_sql(sql)


def _compiled(table: Any) -> tuple[Any, str]:
    """A table's Ibis connection, and SQL that is ready to run on it."""
    import ibis
    from ibis.expr.operations import InMemoryTable, ScalarUDF
    from ibis.expr.operations.udf import InputType

    nodes = table.op().find((InMemoryTable, ScalarUDF))
    if any(getattr(node, "__input_type__", None) != InputType.BUILTIN for node in nodes):
        table.limit(0).to_pyarrow()  # Ibis registers those with the database when it first runs.
    connection = ibis.get_backend(table)
    return connection, connection.compile(table, limit=None)


@cache
def _builtin(name: str, arguments: tuple[str, ...], result: str) -> Any:
    """A function of the database, which Ibis does not offer itself."""
    import ibis

    def one_argument(value: Any) -> Any: ...
    def two_arguments(value: Any, option: Any) -> Any: ...

    signature = one_argument if len(arguments) == 1 else two_arguments
    return ibis.udf.scalar.builtin(signature, name=name, signature=(arguments, result))


def _column(values: pa.Array) -> "pd.Series[Any]":
    return from_arrow(pa.table({"values": values}))["values"]


def _decimal_columns(table: Any) -> dict[str, Any]:
    return {name: each for name, each in table.schema().items() if each.is_decimal()}


def _with_text(table: Any) -> Any:
    """Turn into text the PostgreSQL types that Arrow cannot take from the driver.

    Those are UUIDs, JSON, addresses and unknown types; and decimals, which can be NaN, or have
    more digits than Arrow's.
    """
    texts = {}
    for name, dtype in table.schema().items():
        is_address = dtype.is_inet() or dtype.is_macaddr()
        if dtype.is_decimal():  # Money would otherwise get a currency sign.
            texts[name] = table[name].cast("decimal").cast("string")
        elif dtype.is_uuid() or dtype.is_json() or is_address or dtype.is_unknown():
            texts[name] = table[name].cast("string")
    return table.mutate(**texts) if texts else table


def _with_decimals(rows: pa.Table, table: Any) -> pd.DataFrame:
    """Read the decimals that `_with_text` turned into text. NaN becomes a missing value."""
    frame = from_arrow(rows)
    for name, declared in _decimal_columns(table).items():
        texts = rows[name].to_pylist()
        values = [None if text in (None, "NaN") else Decimal(text) for text in texts]
        if declared.precision is None:
            frame[name] = pd.Series(values, dtype=object)
        else:
            frame[name] = _column(pa.array(values, declared.to_pyarrow()))
    return frame


def _as_declared(cells: Sequence[Any], declared: pa.DataType) -> "pd.Series[Any]":
    """SQLite's values in the type of their column if that changes none, and else as they are."""
    try:
        values = pa.array(cells)
    except pa.ArrowException:
        return pd.Series(cells, dtype=object)
    if pa.types.is_boolean(declared):
        fits = set(cells) <= {0, 1, None}
    elif pa.types.is_temporal(declared):
        fits = not pa.types.is_integer(values.type)  # Nothing says what such a number counts.
    else:
        fits = not (pa.types.is_string(values.type) or pa.types.is_decimal(declared))
    if fits:
        with suppress(pa.ArrowException):
            values = values.cast(declared)
    return _column(values)
