"""Run a scan as queries in Polars, DuckDB, Ibis or Spark, through Narwhals."""

from typing import Any

from narwhals import dependencies

from weightkinds.engines.queries.backends import Backend, DuckDBBackend, PolarsBackend, SparkBackend
from weightkinds.engines.queries.ibis_backends import ibis_backend
from weightkinds.engines.queries.query_engine import QueryEngine
from weightkinds.errors import Unsupported

__all__ = ["QueryEngine", "backend_for"]


def backend_for(table: Any) -> Backend | None:
    """The backend of a lazy table, or None if it is not one. No library is imported to find out.

    Raises:
        Unsupported: Two columns have the same name.
    """
    if dependencies.is_polars_lazyframe(table) or dependencies.is_polars_dataframe(table):
        return PolarsBackend(table.lazy())
    if dependencies.is_ibis_table(table):
        return ibis_backend(table)
    if dependencies.is_duckdb_relation(table):
        backend = DuckDBBackend(table)
        # DuckDB finds a column by its name in any case, and would take the first of two.
        _require_distinct([name.lower() for name in backend.names])
        return backend
    if dependencies.is_pyspark_dataframe(table) or dependencies.is_pyspark_connect_dataframe(table):
        _require_distinct(table.columns)
        return SparkBackend(table)
    return None


def _require_distinct(names: list[str]) -> None:
    if len(set(names)) < len(names):
        raise Unsupported("Two columns of the query have the same name.\nHint: rename one.")
