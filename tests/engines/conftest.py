"""Tables in every engine. `.ci/engines` sets the two variables that add the slow ones."""

import itertools
import os
import sqlite3

import dask
import dask.dataframe as dd
import duckdb
import ibis
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

QUERY_ENGINES = ["duckdb", "polars", "sqlite"]
if os.environ.get("WEIGHTKINDS_TEST_POSTGRES"):
    # Ibis is slow to write SQL, so the quick suite runs it on SQLite alone.
    QUERY_ENGINES += ["ibis-duckdb", "postgres"]
if os.environ.get("WEIGHTKINDS_TEST_SPARK"):
    QUERY_ENGINES.append("spark")

_NUMBERS = itertools.count()
_SQL_TYPES = {"string": "text", "large_string": "text", "double": "double precision"}
_SQL_TYPES |= {"int64": "bigint", "bool": "boolean", "float": "real", "date32[day]": "date"}


@pytest.fixture(scope="session")
def postgres():
    if "postgres" not in QUERY_ENGINES:
        pytest.skip("needs the PostgreSQL server that .ci/engines starts")
    connection = ibis.connect(os.environ["WEIGHTKINDS_TEST_POSTGRES"])
    yield connection
    connection.disconnect()


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    if "spark" not in QUERY_ENGINES:
        pytest.skip("needs the PySpark that .ci/engines installs")
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.ui.enabled": "false",
    }
    session = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    yield session
    session.stop()


@pytest.fixture(scope="session")
def duck():
    with duckdb.connect(config={"threads": 1}) as connection:
        yield connection


class Holder:
    """Call it with a pandas or Arrow table, to put that table into one engine."""

    runs_slow_tests = "postgres" in QUERY_ENGINES

    def __init__(self, request):
        self.name, self._fixture = request.param, request.getfixturevalue

    def __call__(self, table):
        if isinstance(table, pd.DataFrame):
            table = pa.Table.from_pandas(table, preserve_index=False).replace_schema_metadata()
        return getattr(self, "_" + self.name.replace("-", "_"))(table, f"t{next(_NUMBERS)}")

    def to_pandas(self, table):
        if self.name == "polars":
            return table.collect().to_pandas()
        if self.name == "parquet":
            return table
        method = {"duckdb": "df", "dask": "compute", "spark": "toPandas"}.get(self.name, "execute")
        return getattr(table, method)()

    def _duckdb(self, table, name):
        return self._fixture("duck").from_arrow(table)

    def _polars(self, table, name):
        return pl.from_arrow(table).lazy()

    def _ibis_duckdb(self, table, name):
        self._fixture("duck").from_arrow(table).create(name)
        return ibis.duckdb.from_connection(self._fixture("duck")).table(name)

    def _sqlite(self, table, name):
        connection = sqlite3.connect(":memory:")
        _insert(connection.cursor(), table, name, "?")
        return ibis.sqlite.from_connection(connection).table(name)

    def _postgres(self, table, name):
        with self._fixture("postgres").con.cursor() as cursor:
            _insert(cursor, table, name := f"{name}_{os.getpid()}", "%s")
        return self._fixture("postgres").table(name)

    def _spark(self, table, name):
        return self._fixture("spark").createDataFrame(table)

    def _parquet(self, table, name):
        pq.write_table(table, path := self._fixture("tmp_path") / f"{name}.parquet")
        return path

    def _dask(self, table, name):
        return dd.from_pandas(table.to_pandas(), npartitions=3)


def _insert(cursor, table, name, placeholder):
    columns = []
    for field in table.schema:
        sql_type = _SQL_TYPES.get(str(field.type), str(field.type).replace("decimal128", "numeric"))
        columns.append('"{}" {}'.format(field.name.replace('"', '""'), sql_type))
    cursor.execute(f"create table {name} ({', '.join(columns)})")
    places = ", ".join([placeholder] * len(columns))
    rows = list(zip(*(column.to_pylist() for column in table.columns), strict=True))
    cursor.executemany(f"insert into {name} values ({places})", rows)


@pytest.fixture(params=[*QUERY_ENGINES, "parquet", "dask"])
def hold(request):
    with dask.config.set(scheduler="synchronous"):
        yield Holder(request)


@pytest.fixture(params=QUERY_ENGINES)
def hold_in_query(request):
    return Holder(request)
