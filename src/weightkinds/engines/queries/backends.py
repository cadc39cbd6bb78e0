"""What Narwhals does not do in the same way on every engine: names, collations, and fetching rows.

Queries use the names `c0`, `c1` and so on. So no engine can read a user's column name as a pattern,
a path into a struct, or SQL.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from functools import cache
from typing import Any

import narwhals as nw
import pandas as pd
import pyarrow as pa

from weightkinds.conversion.assembly import concatenate
from weightkinds.display import printable
from weightkinds.errors import Unsupported, WeightKindsError
from weightkinds.validation.arrow import from_arrow, plain_arrow
from weightkinds.validation.frames import to_pandas

Query = nw.LazyFrame[Any]

_ROWS_IN_A_BATCH = 1 << 18
# These drivers make a Python object for every cell, so their batches are smaller.
_ROWS_FROM_A_CURSOR = 1 << 15


class Backend(ABC):
    """A user's lazy table.

    Attributes:
        table: The table, as its own library holds it.
        has_nan: Whether a number can be NaN.
        has_strict_types: Whether every value has the type of its column.
        has_exact_text: Whether `numbered` can make text compare byte by byte.
        max_subqueries: How deeply the subqueries of the rules may be nested.
    """

    has_nan = True
    has_strict_types = True
    has_exact_text = True
    max_subqueries = 50

    def __init__(self, table: Any) -> None:
        self.table = table

    @property
    def names(self) -> list[str]:
        with self.running():
            return list(self.table.columns)

    @abstractmethod
    def numbered(self, compared: Collection[int]) -> Query:
        """The table, with the column at each position i called `c{i}`.

        Text at the positions `compared` loses its collation, so that "a" never equals "A".
        Without strict types, `is_text{i}` also marks the text in each of those columns.
        """

    @abstractmethod
    def renamed(self, query: Query, names: Sequence[str]) -> Any:
        """The query as a table of the user's library, whose columns have these names."""

    def batches(self, query: Query) -> Iterator[pd.DataFrame]:
        """Run a query, and give its rows in batches. There is at least one."""
        is_empty = True
        with self.running():
            for frame in self._batches(query):
                is_empty = False
                yield frame
        if is_empty:
            yield self.empty(query)

    def fetch(self, query: Query) -> pd.DataFrame:
        """Run a query whose result is small."""
        with self.running():
            return self._fetch(query)

    @abstractmethod
    def _batches(self, query: Query) -> Iterator[pd.DataFrame]: ...

    @abstractmethod
    def empty(self, query: Query) -> pd.DataFrame:
        """The columns of a query, without reading its rows."""

    @abstractmethod
    def from_arrow(self, rows: pa.Table) -> Any:
        """Rows from this machine as a table of the user's library."""

    def _fetch(self, query: Query) -> pd.DataFrame:
        return concatenate(list(self.batches(query)))

    @contextmanager
    def running(self) -> Iterator[None]:
        """Turn the errors of the library, or of its database driver, into ours."""
        try:
            yield
        except (WeightKindsError, MemoryError):
            raise
        except Exception as error:
            reason = printable(str(error).strip().partition("\n")[0]).rstrip(".")
            raise Unsupported(f"The query failed: {reason}.") from error

    def from_pandas(self, frame: pd.DataFrame) -> Any:
        return self.from_arrow(plain_arrow(frame).replace_schema_metadata())


class _Polars(Backend):
    @property
    def names(self) -> list[str]:
        with self.running():
            return list(self.table.collect_schema())

    def numbered(self, compared: Collection[int]) -> Query:
        return _query(self.renamed(_query(self.table), _numbers(self.names)))

    def renamed(self, query: Query, names: Sequence[str]) -> Any:
        import polars as pl

        return query.to_native().select(pl.nth(at).alias(name) for at, name in enumerate(names))

    def _batches(self, query: Query) -> Iterator[pd.DataFrame]:
        return map(to_pandas, query.to_native().collect_batches(chunk_size=_ROWS_IN_A_BATCH))

    def _fetch(self, query: Query) -> pd.DataFrame:
        return to_pandas(query.to_native().collect(engine="streaming"))

    def empty(self, query: Query) -> pd.DataFrame:
        return to_pandas(query.to_native().collect_schema().to_frame())

    def from_arrow(self, rows: pa.Table) -> Any:
        import polars as pl

        return pl.DataFrame(rows).lazy()


class _DuckDB(Backend):
    def numbered(self, compared: Collection[int]) -> Query:
        from duckdb import ColumnExpression

        table, columns = self.table.set_alias("source"), []
        for at, (name, column_type) in enumerate(zip(self.names, table.types, strict=True)):
            column = ColumnExpression("source", name)
            if at in compared and column_type.id == "varchar":
                column = column.collate("C")
            columns.append(column.alias(f"c{at}"))
        return _query(table.select(*columns))

    def renamed(self, query: Query, names: Sequence[str]) -> Any:
        from duckdb import ColumnExpression

        pairs = zip(query.columns, names, strict=True)
        return query.to_native().select(*(ColumnExpression(old).alias(new) for old, new in pairs))

    def _batches(self, query: Query) -> Iterator[pd.DataFrame]:
        return _frames(query.to_native().to_arrow_reader(_ROWS_IN_A_BATCH))

    def _fetch(self, query: Query) -> pd.DataFrame:
        return from_arrow(query.to_native().to_arrow_table())

    def empty(self, query: Query) -> pd.DataFrame:
        return self.fetch(query.head(0))

    def from_arrow(self, rows: pa.Table) -> Any:
        import duckdb

        return duckdb.from_arrow(rows)


class _Spark(Backend):
    def numbered(self, compared: Collection[int]) -> Query:
        table = self.table.toDF(*_numbers(self.names))
        for at, field in enumerate(table.schema):
            if at in compared and field.dataType.typeName().startswith("string"):
                exact = table[field.name].cast("binary").cast("string")
                table = table.withColumn(field.name, exact)
        return _query(table)

    def renamed(self, query: Query, names: Sequence[str]) -> Any:
        return query.to_native().toDF(*names)

    def _batches(self, query: Query) -> Iterator[pd.DataFrame]:
        """Spark streams only rows, so each Arrow batch travels as the bytes of one row."""

        # It is nested, and imports for itself, so that the workers need not have weightkinds.
        def as_bytes(batches: Iterator[Any]) -> Iterator[Any]:
            import pyarrow

            for batch in batches:
                stream = pyarrow.BufferOutputStream()
                with pyarrow.ipc.new_stream(stream, batch.schema) as writer:
                    writer.write_batch(batch)
                yield pyarrow.record_batch({"batch": [stream.getvalue().to_pybytes()]})

        for row in query.to_native().mapInArrow(as_bytes, "batch binary").toLocalIterator():
            yield from _frames(pa.ipc.open_stream(bytes(row["batch"])))

    def _fetch(self, query: Query) -> pd.DataFrame:
        return from_arrow(query.to_native().toArrow())

    def empty(self, query: Query) -> pd.DataFrame:
        return self.fetch(query.head(0))

    def from_arrow(self, rows: pa.Table) -> Any:
        return self.table.sparkSession.createDataFrame(rows)


class _Ibis(Backend):
    """An Ibis table on an engine whose collations we cannot remove. Text is compared here."""

    has_exact_text = False

    def numbered(self, compared: Collection[int]) -> Query:
        columns = {}
        for at, name in enumerate(self.names):
            column = self.table[name]
            if at in compared and not self.has_strict_types:
                columns[f"is_text{at}"] = column.typeof().isin(["text", "blob"])
            if at in compared and column.type().is_string():
                column = self.exact_text(column)
            columns[f"c{at}"] = column
        return _query(self.table.select(**columns))

    def exact_text(self, column: Any) -> Any:
        return column

    def renamed(self, query: Query, names: Sequence[str]) -> Any:
        return query.to_native().rename(dict(zip(names, query.columns, strict=True)))

    def _batches(self, query: Query) -> Iterator[pd.DataFrame]:
        return _frames(query.to_native().to_pyarrow_batches(chunk_size=_ROWS_IN_A_BATCH))

    def empty(self, query: Query) -> pd.DataFrame:
        return from_arrow(query.to_native().schema().to_pyarrow().empty_table())

    def from_arrow(self, rows: pa.Table) -> Any:
        import ibis

        return ibis.memtable(rows)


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
        return _frames(_cursor(query.to_native()).to_arrow_reader(_ROWS_IN_A_BATCH))


class _IbisWarehouse(_Ibis):
    """Snowflake and BigQuery, in which the empty collation is the binary one."""

    has_exact_text = True

    def exact_text(self, column: Any) -> Any:
        return _builtin("collate", ("string", "string"), "string")(column, "")


class _IbisPostgres(_Ibis):
    has_exact_text = True

    def exact_text(self, column: Any) -> Any:
        # Adding "" turns an enum or a citext into text. Bytes have no collation to pass on.
        as_bytes = _builtin("convert_to", ("string", "string"), "binary")(column + "", "UTF8")
        return _builtin("convert_from", ("binary", "string"), "string")(as_bytes, "UTF8")

    def _batches(self, query: Query) -> Iterator[pd.DataFrame]:
        """A decimal travels as text, because it can be NaN or have more digits than Arrow's."""
        table = query.to_native()
        decimals = {name: each for name, each in table.schema().items() if each.is_decimal()}
        as_text = table.cast(dict.fromkeys(decimals, "string")) if decimals else table
        for batch in as_text.to_pyarrow_batches(chunk_size=_ROWS_FROM_A_CURSOR):
            rows = pa.Table.from_batches([batch])
            frame = from_arrow(rows)
            for name, declared in decimals.items():
                frame[name] = _decimals(rows[name].to_pylist(), declared)
            yield frame


class _IbisSQLite(_Ibis):
    has_nan = False
    has_strict_types = False
    max_subqueries = 5  # Its parser has a stack of 100 entries.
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
    "duckdb": _IbisDuckDB,
    "postgres": _IbisPostgres,
    "snowflake": _IbisWarehouse,
    "sqlite": _IbisSQLite,
}


def backend_for(table: Any) -> Backend | None:
    """The backend of a lazy table, or None if it is not one.

    Raises:
        Unsupported: Two columns have the same name.
    """
    backend: Backend
    kinds = nw.dependencies
    if kinds.is_polars_lazyframe(table) or kinds.is_polars_dataframe(table):
        return _Polars(table.lazy())
    if kinds.is_duckdb_relation(table):
        backend = _DuckDB(table)
    elif kinds.is_pyspark_dataframe(table) or kinds.is_pyspark_connect_dataframe(table):
        return _Spark(table)
    elif kinds.is_ibis_table(table):
        return _ibis_backend(table)
    else:
        return None
    # DuckDB finds a column by its name in any case, and would take the first of two.
    if len({name.lower() for name in backend.names}) < len(backend.names):
        raise Unsupported("Two columns of the query have the same name.\nHint: rename one.")
    return backend


def _ibis_backend(table: Any) -> Backend:
    import ibis
    from ibis.expr.operations import UnboundTable

    if table.op().find(UnboundTable):
        return _IbisDescribed(table)
    return _IBIS_BACKENDS.get(ibis.get_backend(table).name, _Ibis)(table)


def _cursor(table: Any) -> Any:
    """Run the SQL that Ibis writes for a table, and give the driver's own result."""
    import ibis
    from ibis.expr.operations import InMemoryTable, ScalarUDF
    from ibis.expr.operations.udf import InputType

    nodes = table.op().find((InMemoryTable, ScalarUDF))
    if any(getattr(node, "__input_type__", None) != InputType.BUILTIN for node in nodes):
        table.limit(0).to_pyarrow()  # Ibis registers those with the database when it first runs.
    connection = ibis.get_backend(table)
    return connection.raw_sql(connection.compile(table, limit=None))


@cache
def _builtin(name: str, arguments: tuple[str, ...], result: str) -> Any:
    """A function of the database, which Ibis does not offer itself."""
    import ibis

    def one_argument(value: Any) -> Any: ...
    def two_arguments(value: Any, option: Any) -> Any: ...

    signature = one_argument if len(arguments) == 1 else two_arguments
    return ibis.udf.scalar.builtin(signature, name=name, signature=(arguments, result))


def _query(table: Any) -> Query:
    query: Query = nw.from_native(table)
    return query


def _numbers(names: Sequence[str]) -> list[str]:
    return [f"c{at}" for at in range(len(names))]


def _frames(batches: Iterator[pa.RecordBatch]) -> Iterator[pd.DataFrame]:
    return (from_arrow(pa.Table.from_batches([batch])) for batch in batches)


def _column(values: pa.Array) -> "pd.Series[Any]":
    return from_arrow(pa.table({"values": values}))["values"]


def _decimals(texts: Sequence[str | None], declared: Any) -> "pd.Series[Any]":
    values = [None if text in (None, "NaN") else Decimal(str(text)) for text in texts]
    if declared.precision is None:
        return pd.Series(values, dtype=object)
    return _column(pa.array(values, declared.to_pyarrow()))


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
