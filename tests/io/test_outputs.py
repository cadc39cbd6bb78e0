"""Outputs change together, or not at all."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from pandera.pandas import DataFrameSchema

import weightkinds as wk
from weightkinds.io.outputs import together

GROUPS = "--successes killed --trials n"
CHECK = [sys.executable, "-m", "weightkinds", "check", *GROUPS.split()]


@pytest.mark.parametrize(
    "flags",
    [
        "--successes kiled --trials n --valid a.csv --rejects b.csv",
        f"{GROUPS} --rejects a.csv --valid folder.csv",
        f"{GROUPS} --valid a.csv --rejects folder.csv",
        f"{GROUPS} --rejects a.csv --valid no/b.csv",
        f"{GROUPS} --rejects /dev/full --valid a.csv",
    ],
)
def test_a_failed_run_leaves_every_old_output(cli, flags):
    Path("a.csv").write_text("yesterday")
    Path("folder.csv").mkdir()
    assert cli(f"check beetles.csv {flags}").exit_code
    assert sorted(os.listdir()) == ["a.csv", "beetles.csv", "folder.csv"]
    assert Path("a.csv").read_text() == "yesterday"


def test_nothing_appears_before_the_end(tmp_path, beetles):
    with together():
        wk.write(beetles, tmp_path / "a.csv")
        assert not (tmp_path / "a.csv").exists()
    assert os.listdir(tmp_path) == ["a.csv"]


def test_a_named_pipe_is_written_to_and_not_replaced(tmp_path, beetles):
    os.mkfifo(pipe := tmp_path / "out.csv")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    wk.write(beetles, pipe)
    assert (os.read(reader, 6), pipe.is_fifo()) == (b'"dose"', True)
    os.close(reader)


def test_a_redirected_input_is_not_replaced_and_a_full_disk_gets_a_message(cli):
    with open("beetles.csv") as table, open("/dev/full", "w") as full:
        for arguments, streams, cause in (
            (["-", "--valid", "beetles.csv"], {"stdin": table}, "InvalidOption: The output"),
            (["beetles.csv", "--valid", "-"], {"stdout": full}, 'UnwritableFile: Cannot write "-"'),
            (["beetles.csv"], {"stdout": full}, "UnwritableFile: Cannot write the result"),
        ):
            run = subprocess.run([*CHECK, *arguments], stderr=subprocess.PIPE, text=True, **streams)
            assert (run.returncode, cause in run.stderr) == (2, True)
            assert "Exception" not in run.stderr


def test_sigterm_removes_the_drafts(cli):
    code = (
        "import os, signal, weightkinds.cli as c, weightkinds.io.writing as w\n"
        "w.Sink.finish = lambda sink: os.kill(os.getpid(), signal.SIGTERM)\nc.main()"
    )
    run = subprocess.run(
        [sys.executable, "-c", code, *CHECK[3:], "beetles.csv", "--valid", "a.csv"]
    )
    assert (run.returncode, os.listdir()) == (128 + signal.SIGTERM, ["beetles.csv"])


def test_text_is_copied_as_it_was_typed(cli):
    header, good, bad = "gene;share;killed;n\n", '2310009E13;"5,0%";1;+2\n', "12e3;7,5%;nine;3\n"
    Path("t.csv").write_text(f"A title\n{header}{bad}\n{good}")
    cli(f"check t.csv {GROUPS} --valid good.csv --rejects bad.tsv")
    assert Path("good.csv").read_text() == header + good
    assert Path("bad.tsv").read_text() == (header + bad).replace(";", "\t")


def test_rejected_rows_keep_their_types(cli):
    frame = pl.DataFrame({"y": [1, -1], "hash": [b"\xff", b"\xfe"], "list": [[], [1, 2]]})
    frame.write_parquet("t.parquet")
    cli("check t.parquet --count y --rejects bad.parquet")
    assert pl.read_parquet("bad.parquet").equals(frame.tail(1))
    assert pd.read_parquet("bad.parquet")["list"][0].tolist() == [1, 2]


@pytest.mark.parametrize(
    "line",
    [
        "fit beetles.csv --layout l.toml --save l.toml",
        "fit beetles.csv --layout l.toml --save link.json",
        "fit beetles.csv --layout l.toml --save hard-link.json",
        "fit beetles.csv --count n --columns s.yaml --save ./s.yaml",
        "check beetles.csv --layout l.toml --valid link.csv",
        "convert beetles.csv link.csv --successes killed --trials n --to l.toml",
        "convert lake kept.parquet --to expanded",
    ],
)
def test_no_output_replaces_any_input(cli, beetles, line):
    Path("l.toml").write_text(beetles.layout.to_toml())
    DataFrameSchema({}).to_yaml("s.yaml")
    wk.write(beetles, "kept.parquet")
    Path("lake").mkdir()
    Path("lake/0.parquet").symlink_to("../kept.parquet")
    Path("link.json").symlink_to("l.toml")
    Path("link.csv").symlink_to("l.toml")
    Path("hard-link.json").hardlink_to("l.toml")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    result = cli(line)
    assert (result.exit_code, "would replace" in result.stderr) == (2, True)
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("fit t.csv --count y --drop-totals --save model.json", "model.json"),
        ("check t.csv --count y --drop-totals --rejects - --valid good.csv", "good.csv"),
    ],
)
def test_files_are_written_though_nobody_reads_the_printed_text(cli, line, output):
    Path("t.csv").write_text("g,y\na,1\nb,2\nTotal,3\n")
    reader, writer = os.pipe()
    os.close(reader)
    subprocess.run([*CHECK[:3], *line.split()], stdout=writer, stderr=writer)
    os.close(writer)
    assert sorted(os.listdir()) == sorted(["beetles.csv", "t.csv", output])
