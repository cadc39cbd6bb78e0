"""Every error message, as a user reads it."""

from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock, patch

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pandera.pandas as pa
import polars as pl
import pyarrow.parquet as pq
import pytest
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode
from tables import table

import weightkinds as wk
import weightkinds.dask

# Each file has the mistakes of one area, one a line.
AREAS = sorted(Path(__file__).with_name("messages").glob("*.txt"))


class TextFile(SingleFileSnapshotExtension):
    file_extension = "text"
    _write_mode = WriteMode.TEXT


def file(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def csv(text, layout=None, /, **options):
    return wk.read(file("t.csv", text), layout or wk.Count("y"), **options)


def parquet(name, metadata=None, **columns):
    Path(name).parent.mkdir(exist_ok=True)
    pq.write_table(pl.DataFrame(columns).to_arrow().replace_schema_metadata(metadata), name)
    return name


def book(name, *sheets):
    with pd.ExcelWriter(name, engine="openpyxl") as writer:
        for sheet in sheets:
            wk.datasets.beetles().to_excel(writer, sheet_name=sheet)
    return name


def patched(target, value, work):
    with patch.dict(target, value) if isinstance(value, dict) else patch(target, value):
        work()


def saved(data, name):
    wk.write(data, name)
    return name


def stub(solve, models=(("binomial", "logit"),), **support):
    return SimpleNamespace(name="stub", supports=wk.Support(models, **support), solve=solve)


def namespace(cli):
    beetles = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    values = table(wk.Measurement("y"), y=[1, 4, -2, 9], x=[1, 2, 3, 4], g=list("aabc"))
    survey = table(wk.Measurement("y", sampling="w"), y=[1, 4, 2], w=2, s=list("aab"), one=1)

    def command(line, stdin=None):
        raise SystemExit(cli(line, stdin).stderr.strip())

    names = {name: getattr(wk, name) for name in dir(wk)} | globals()
    names |= {"np": np, "pd": pd, "pa": pa, "dd": dd, "command": command, "Mock": Mock}
    return names | {"beetles": beetles, "values": values, "survey": survey}


@pytest.mark.parametrize("area", AREAS, ids=lambda path: path.stem)
def test_messages(area, cli, monkeypatch, snapshot):
    monkeypatch.setattr("weightkinds.conversion.repeating.memory_limit", lambda: 16 * 10**9)
    monkeypatch.setattr("weightkinds.glm.fitting.problem.memory_limit", lambda: 10**6)
    names, messages = namespace(cli), []
    for code in filter(None, area.read_text("utf-8").splitlines()):
        with pytest.raises((wk.WeightKindsError, SystemExit)) as caught:
            eval(code, names)
        kind = "" if caught.type is SystemExit else f"{caught.type.__name__}: "
        messages.append(f">>> {code}\n{kind}{caught.value}")
    assert "\n\n".join(messages) + "\n" == snapshot.use_extension(TextFile)
