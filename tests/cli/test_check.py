"""The reasons for rejected rows, and a tolerance for them."""

import json
from pathlib import Path

import pandas as pd
import pytest

import weightkinds as wk

SOLD = "--successes sold --trials offers"


@pytest.mark.parametrize("source", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("rejects", ["bad.csv", "bad.tsv", "bad.parquet", "bad.xlsx"])
def test_every_rejected_row_has_its_rule(cli, monkeypatch, source, rejects):
    monkeypatch.setattr("weightkinds.io.text.delimited._BATCH_BYTES", 100)
    monkeypatch.setattr("weightkinds.io.parquet._CELLS_IN_A_BLOCK", 100)
    frame = pd.DataFrame({"id": range(100), "sold": [1] * 60 + [9, 0.5, None, 2] * 10, "offers": 3})
    getattr(frame, f"to_{source[2:]}")(source, index=False)
    assert cli(f"check {source} {SOLD} --rejects {rejects} --reasons 'the rule'").exit_code == 1
    bad = wk.read_table(rejects)
    assert bad["the rule"].tolist() == ["successes-at-most-trials", "whole", "not-missing"] * 10
    assert bad.id.tolist() == [row for row in range(60, 100) if row % 4 != 3]


def test_reasons_are_added_to_rows_as_they_were_typed_and_replace_no_column(cli):
    Path("t.csv").write_text("price;sold;offers\n1,50;1;3\n2,50;nine;3\n")
    cli(f"check t.csv {SOLD} --rejects bad.csv --reasons why")
    assert Path("bad.csv").read_text() == 'price;sold;offers;"why"\n2,50;nine;3;"numeric"\n'
    assert cli(f"check t.csv {SOLD} --rejects bad.csv --reasons price").exit_code == 2


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--tolerate 0.29", 0),
        ("--tolerate 0.2899", 1),
        ("--tolerate 0.28 --missing drop", 0),
        ("--tolerate 0", 1),
        ("--tolerate 1 --frequency absent", 1),
        ("--tolerate 29", 2),
        ("--tolerate nan", 2),
    ],
)
def test_a_share_of_bad_rows_is_tolerated_but_no_fault_of_the_table(cli, flags, status):
    pd.DataFrame({"sold": [1] * 71 + [9] * 28 + [None], "offers": 3}).to_csv("t.csv")
    result = cli(f"check t.csv {SOLD} {flags} --json")
    assert result.exit_code == status
    if status < 2:
        printed = json.loads(result.stdout)
        assert (printed["ok"], printed["tolerated"]) == (False, status == 0)


def test_rejected_numbers_beside_words_stay_as_they_were_typed(cli):
    cells = ["9", "x", "7.50", "9007199254740993"]
    Path("t.csv").write_text("y,n\n1,5\n" + "".join(f"{each},5\n" for each in cells))
    cli("check t.csv --successes y --trials n --rejects bad.parquet")
    assert pd.read_parquet("bad.parquet").y.tolist() == cells
