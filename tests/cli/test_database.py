"""The commands on a database's table."""

import json
import os
import socket
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import duckdb
import pandas as pd
import pytest

import weightkinds as wk
from weightkinds.cli.database import database_table

GROUPS = "--successes killed --trials n"


@pytest.fixture(params=["sqlite", "duckdb"])
def url(request, cli):
    """A database with the table "beetles", and "spoilt", which has one bad row more."""
    beetles = wk.datasets.beetles()
    spoilt = pd.concat([beetles, pd.DataFrame({"dose": [2.0], "n": [3], "killed": [9]})])
    if request.param == "sqlite":
        with closing(sqlite3.connect("shop.db")) as connection:
            beetles.to_sql("beetles", connection, index=False)
            spoilt.to_sql("spoilt", connection, index=False)
    else:
        with duckdb.connect("shop.db") as connection:
            connection.from_df(beetles).create("beetles")
            connection.from_df(spoilt).create("spoilt")
    return f"{request.param}://shop.db"


def test_a_table_gives_what_its_file_gives_and_is_not_changed(cli, url, beetles):
    before = Path("shop.db").read_bytes()
    for command in (
        "check {}",
        "describe {}",
        "fit {} --terms DOSE --where 'DOSE > 1.7'",
        "convert {} - --to aggregated --by ''",
    ):
        results = [
            cli(f"{command.format(s)} {GROUPS}") for s in (f"{url} --table beetles", "beetles.csv")
        ]
        assert (results[0].exit_code, results[0].output) == (0, results[1].output)
    cli(f"convert {url} rows.parquet --table beetles {GROUPS} --to expanded")
    assert wk.equivalent(wk.read("rows.parquet"), beetles)
    assert Path("shop.db").read_bytes() == before


def test_bad_rows_of_a_table_are_set_aside(cli, url, beetles):
    outputs = "--rejects bad.csv --reasons why --valid good.parquet"
    line = f"check {url} --table main.spoilt {GROUPS} {outputs}"
    assert [cli(line).exit_code, cli(f"{line} --tolerate 0.2").exit_code] == [1, 0]
    assert pd.read_csv("bad.csv").to_numpy().tolist() == [[2, 3, 9, "successes-at-most-trials"]]
    assert wk.equivalent(wk.read("good.parquet"), beetles)


def test_the_connection_cannot_write(url):
    with database_table(url, "beetles") as table:
        run = partial(table.query, "t") if "duckdb" in url else table.get_backend().con.execute
        with pytest.raises(Exception, match=r"read.?only"):
            run("DROP TABLE spoilt")


def test_a_failure_is_named_and_leaves_old_outputs(cli, url):
    Path("good.csv").write_text("yesterday")
    for source, cause in (
        (f"{url} --table beetle --valid good.csv", 'Cannot open the table "beetle"'),
        (f"{url}x --table beetles --valid good.csv", "there is no file"),
        (f"{url} --valid good.csv", "--table NAME"),
        (f"{url} --table beetles --valid shop.db", "would replace"),
    ):
        result = cli(f"check {source} {GROUPS}")
        assert (result.exit_code, cause in result.stderr) == (2, True)
    assert sorted(os.listdir()) == ["beetles.csv", "good.csv", "shop.db"]
    assert Path("good.csv").read_text() == "yesterday"


@pytest.mark.parametrize(
    "command",
    ["check {} --valid old.csv", "convert {} old.csv --to expanded", "fit {} --save old.csv"],
)
def test_a_lost_connection_is_named_and_leaves_old_outputs(cli, monkeypatch, command):
    import ibis

    with closing(sqlite3.connect(":memory:")) as connection:
        wk.datasets.beetles().to_sql("beetles", connection)
        table = ibis.sqlite.from_connection(connection).table("beetles")
    monkeypatch.setattr("ibis.connect", lambda url, **_: Mock(table=lambda name: table))
    Path("old.csv").write_text("yesterday")
    result = cli(
        f"{command.format('postgres://me:hunter2@127.0.0.1/shop')} --table beetles {GROUPS}"
    )
    assert result.exit_code == 2
    assert 'Cannot read the table "beetles" in "postgres://me:***@127.0.0.1/shop"' in result.stderr
    assert Path("old.csv").read_text() == "yesterday"


@pytest.mark.parametrize(
    "address",
    [
        "me:hunter2@{}/shop",
        "me:hunter@hunter%2F+@{}/shop",
        "me:hunter/hunter#hunter@{}/shop",
        "me:" + "hunter " * 50 + "@{}/shop",
        "me@{}/shop?password=hunter2&sslmode=disable",
    ],
    ids=["plain", "symbols", "unencoded", "long", "parameter"],
)
@pytest.mark.parametrize(
    "command",
    [
        "check '{}' --table t --count n --json",
        "check '{}' --count n",
        "check beetles.csv '{}' --count n",
        "convert beetles.csv '{}' --count n --to expanded",
        "diagnose '{}' --response y --weight w",
    ],
)
def test_no_message_holds_the_password(cli, address, command):
    with socket.socket() as ours:  # It is bound and does not listen, so it refuses connections.
        ours.bind(("127.0.0.1", 0))
        url = "postgres://" + address.format(f"127.0.0.1:{ours.getsockname()[1]}")
        result = cli(command.format(url))
    assert (result.exit_code, "hunter" in result.output) == (2, False)


def test_a_password_that_the_driver_repeats_is_hidden(cli, monkeypatch):
    connect = Mock(side_effect=OSError("the password p+q/r is wrong"))
    monkeypatch.setattr("ibis.connect", connect)
    result = cli("check postgres://me:p+q%2Fr@127.0.0.1/shop --table t --count n --json")
    assert json.loads(result.stdout)["message"].endswith("the password *** is wrong.")
    assert connect.call_args.kwargs["password"] == "p+q/r"
    assert "default_transaction_read_only=on" in connect.call_args.kwargs["options"]
