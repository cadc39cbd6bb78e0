"""Run a scan as queries in Polars, DuckDB, Ibis or Spark, through Narwhals."""

from weightkinds.engines.queries.backends import backend_for
from weightkinds.engines.queries.query_engine import QueryEngine

__all__ = ["QueryEngine", "backend_for"]
