"""What Narwhals does not do in the same way on every engine: names, collations, and fetching rows.

Queries use the names `c0`, `c1` and so on. So no engine can read a user's column name as a pattern,
a path into a struct, or SQL.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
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

ROWS_IN_A_BATCH = 1 << 18


class ArithmeticFailure(Unsupported):
    """A query failed on a value with which NumPy can compute."""


class Backend(ABC):
    """A user's lazy table.

    Attributes:
        table: The table, as its own library holds it.
        has_nan: Whether a number can be NaN.
        has_strict_types: Whether every value has the type of its column.
        has_exact_text: Whether `numbered` can make text compare byte by byte.
        rounds_mixed_decimals: Whether comparing decimals of two types can drop a digit.
        max_subqueries: How deeply the subqueries of the rules may be nested.
        max_role_columns: The most columns whose rules go into one query.
    """

    has_nan = True
    has_strict_types = True
    has_exact_text = True
    rounds_mixed_decimals = False
    max_subqueries = 50
    max_role_columns = 100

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
            failure = ArithmeticFailure if self.is_arithmetic_error(error) else Unsupported
            raise failure(f"The query failed: {reason}.") from error

    def is_arithmetic_error(self, error: Exception) -> bool:
        return False

    def from_pandas(self, frame: pd.DataFrame) -> Any:
        return self.from_arrow(plain_arrow(frame).replace_schema_metadata())


class PolarsBackend(Backend):
    @property
    def names(self) -> list[str]:
        with self.running():
            return list(self.table.collect_schema())

    def numbered(self, compared: Collection[int]) -> Query:
        return as_query(self.renamed(as_query(self.table), _numbers(self.names)))

    def renamed(self, query: Query, names: Sequence[str]) -> Any:
        import polars as pl

        return query.to_native().select(pl.nth(at).alias(name) for at, name in enumerate(names))

    def _batches(self, query: Query) -> Iterator[pd.DataFrame]:
        return map(_from_polars, query.to_native().collect_batches(chunk_size=ROWS_IN_A_BATCH))

    def _fetch(self, query: Query) -> pd.DataFrame:
        return _from_polars(query.to_native().collect(engine="streaming"))

    def empty(self, query: Query) -> pd.DataFrame:
        return _from_polars(query.to_native().collect_schema().to_frame())

    def from_arrow(self, rows: pa.Table) -> Any:
        import polars as pl

        return pl.DataFrame(rows).lazy()


class DuckDBBackend(Backend):
    def numbered(self, compared: Collection[int]) -> Query:
        from duckdb import ColumnExpression

        table, columns = self.table.set_alias("source"), []
        for at, (name, column_type) in enumerate(zip(self.names, table.types, strict=True)):
            column = ColumnExpression("source", name)
            if at in compared and column_type.id == "varchar":
                column = column.collate("C")
            columns.append(column.alias(f"c{at}"))
        return as_query(table.select(*columns))

    def renamed(self, query: Query, names: Sequence[str]) -> Any:
        from duckdb import ColumnExpression

        pairs = zip(query.columns, names, strict=True)
        return query.to_native().select(*(ColumnExpression(old).alias(new) for old, new in pairs))

    def _batches(self, query: Query) -> Iterator[pd.DataFrame]:
        return as_frames(query.to_native().to_arrow_reader(ROWS_IN_A_BATCH))

    def _fetch(self, query: Query) -> pd.DataFrame:
        return from_arrow(query.to_native().to_arrow_table())

    def empty(self, query: Query) -> pd.DataFrame:
        return self.fetch(query.head(0))

    def from_arrow(self, rows: pa.Table) -> Any:
        import duckdb

        return duckdb.from_arrow(rows)


class SparkBackend(Backend):
    rounds_mixed_decimals = True

    def numbered(self, compared: Collection[int]) -> Query:
        table = self.table.toDF(*_numbers(self.names))
        for at, field in enumerate(table.schema):
            if at in compared and field.dataType.typeName().startswith("string"):
                exact = table[field.name].cast("binary").cast("string")
                table = table.withColumn(field.name, exact)
        return as_query(table)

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
            yield from as_frames(pa.ipc.open_stream(bytes(row["batch"])))

    def _fetch(self, query: Query) -> pd.DataFrame:
        return from_arrow(query.to_native().toArrow())

    def empty(self, query: Query) -> pd.DataFrame:
        return self.fetch(query.head(0))

    def from_arrow(self, rows: pa.Table) -> Any:
        return self.table.sparkSession.createDataFrame(rows)


def as_query(table: Any) -> Query:
    query: Query = nw.from_native(table)
    return query


def _from_polars(frame: Any) -> pd.DataFrame:
    """Arrow has no 128-bit integers, so they become decimals, as they do in DuckDB."""
    import polars as pl

    return to_pandas(frame.with_columns(pl.col(pl.Int128, pl.UInt128).cast(pl.Decimal(38, 0))))


def _numbers(names: Sequence[str]) -> list[str]:
    return [f"c{at}" for at in range(len(names))]


def as_frames(batches: Iterator[pa.RecordBatch]) -> Iterator[pd.DataFrame]:
    return (from_arrow(pa.Table.from_batches([batch])) for batch in batches)
