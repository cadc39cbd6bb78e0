"""`weightkinds predict`."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import weightkinds as wk

FRAME = pd.DataFrame(
    {"x": np.arange(60) / 8, "g": ["1", "2", "2"] * 20, "n": 9, "y": np.arange(60) % 7}
)


@pytest.fixture
def model(cli, monkeypatch):
    monkeypatch.setattr("weightkinds.io.text.delimited._BATCH_BYTES", 100)
    monkeypatch.setattr("weightkinds.io.parquet._CELLS_IN_A_BLOCK", 100)
    fit = wk.fit(wk.validate(FRAME, wk.Binomial("y", trials="n")), "x + g")
    fit.save("m.json")
    return fit


@pytest.mark.parametrize("source", ["t.csv", "t.parquet"])
@pytest.mark.parametrize("output", ["o.csv", "o.tsv", "o.parquet"])
def test_the_rows_come_back_with_the_models_predictions(cli, model, source, output):
    FRAME.to_csv("t.csv", index=False)
    FRAME.to_parquet("t.parquet")
    printed = cli(f"predict m.json {source} {output} --unit successes --level 0.9 --json").stdout
    assert json.loads(printed)["n_rows"] == 60
    wanted = FRAME.join(model.predict(FRAME, unit="successes", level=0.9))
    back = wk.read_table(output, **({} if output == "o.parquet" else {"text": ["g"]}))
    pd.testing.assert_frame_equal(back, wanted, rtol=1e-12)


@pytest.mark.parametrize(
    ("header", "row", "start", "mark"),
    [
        ("X,g,probability,note", "0.50,1,5%,7\n0.50,1,5%,n.d.", None, "."),
        ("x;g;probability", "0,50;1;5%", None, ","),
        ("x,g,probability", "0.50,1,5%,", "0.50,1,5%", "."),
    ],
)
def test_text_stays_as_typed_and_no_column_is_overwritten(cli, model, header, row, start, mark):
    lines = cli("predict m.json - -", f"{header}\n{row}\n").stdout.splitlines()
    delimiter = header[1]
    assert lines[0] == f'{header}{delimiter}"probability_2"'
    typed, _, value = lines[1].rpartition(delimiter)
    assert (typed, value[1]) == (start or row.splitlines()[0], mark)
    wanted = model.predict(pd.DataFrame({"x": [0.5], "g": "1"})).item()
    assert float(value.replace(",", ".")) == pytest.approx(wanted, rel=1e-12)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_bad_rows_stop_the_run_or_are_set_aside(cli, model, suffix):
    bad = FRAME.astype({"x": object})
    bad.loc[5, "x"], bad.loc[30, "g"], bad.loc[59, "x"] = None, "3", "high"
    bad.to_csv("t.csv", index=False)
    result = cli(f"predict m.json t.csv o.{suffix} --json")
    cited = [(each["rows"], each["lines"]) for each in json.loads(result.stdout)["violations"]]
    assert result.exit_code == 1
    assert ([5], [7]) in cited
    assert ([59], [61]) in cited
    assert sorted(os.listdir()) == ["beetles.csv", "m.json", "t.csv"]
    result = cli(f"predict m.json t.csv o.{suffix} --rejects r.{suffix} --json")
    assert (result.exit_code, json.loads(result.stdout)["n_rejected"]) == (0, 3)
    wanted = model.predict(FRAME.drop([5, 30, 59]))
    np.testing.assert_allclose(wk.read_table(f"o.{suffix}").probability, wanted, rtol=1e-12)
    options = {"text": ["x"]} if suffix == "csv" else {}
    assert wk.read_table(f"r.{suffix}", **options).y.tolist() == FRAME.y[[5, 30, 59]].tolist()


@pytest.mark.parametrize("rows", ["", "1,9\n"])
def test_a_file_with_no_row_to_predict(cli, model, rows):
    result = cli("predict m.json - - --rejects r.csv", f"x,g\n{rows}")
    assert (result.stdout, Path("r.csv").read_text()) == ('x,g,"probability"\n', f"x,g\n{rows}")


def test_several_outcomes_get_a_column_each(cli):
    frame = FRAME.assign(y=FRAME.y.mod(3).map(dict(enumerate("abc"))))
    fit = wk.fit(wk.validate(frame, wk.Categorical("y", levels=list("abc"))), "x")
    fit.save("m.json")
    frame.to_parquet("t.parquet")
    cli("predict m.json t.parquet o.parquet")
    np.testing.assert_allclose(wk.read_table("o.parquet")[list("abc")], fit.predict(frame))
    cli("predict m.json t.parquet o.parquet --level 0.9")
    wanted = fit.predict(frame, level=0.9)["lower", "b"]
    np.testing.assert_allclose(wk.read_table("o.parquet").lower_b, wanted)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("m.csv beetles.csv m.csv", "would replace"),
        ("m.json beetles.csv o.csv", 'column named "x"'),
        ("m.json t.csv o.csv --unit count", "unit="),
        ("m.json t.csv o.csv --level 95", "level"),
        ("t.csv beetles.csv o.csv", "UnreadableFile"),
    ],
)
def test_mistakes(cli, model, line, cause):
    FRAME.to_csv("t.csv", index=False)
    result = cli(f"predict {line}")
    assert (result.exit_code, cause in result.stderr, Path("o.csv").exists()) == (2, True, False)
