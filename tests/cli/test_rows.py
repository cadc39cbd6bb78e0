"""Tables with no response, or with several."""

import json
from pathlib import Path

import pandas as pd
import pytest

import weightkinds as wk

METRICS = wk.Rows(
    {"ctr": wk.Binomial("clicks", trials="visits"), "sales": wk.Amount("sales", exposure="visits")}
)


@pytest.mark.parametrize("source", ["t.csv --layout t.toml", "t.parquet"])
def test_several_responses(cli, source):
    frame = pd.DataFrame({"arm": list("aabb"), "visits": [4, 4, 5, 9], "clicks": [1, 1, 2, 5]})
    data = wk.validate(frame.assign(sales=[0, 2.5, 3, 8]), METRICS)
    wk.write(data, source.split()[0])
    Path("t.toml").write_text(METRICS.to_toml())
    assert cli(f"check {source}").exit_code == 0
    cli(f"convert {source} pooled.parquet --to aggregated")
    assert wk.read("pooled.parquet").frame.equals(wk.aggregate(data).frame)
    cli(f"convert {source} rows.parquet --response ctr --to expanded")
    assert wk.read("rows.parquet").frame.equals(wk.expand(data.response("ctr")).frame)
    printed = json.loads(cli(f"fit {source} --response ctr --terms . --json").stdout)
    assert printed["coef"] == pytest.approx(wk.fit(data.response("ctr"), "arm").coef.to_dict())
    for flags, hint in (("", '"ctr", "sales" with --response'), ("--response crt", "Hint")):
        refused = cli(f"fit {source} {flags}")
        assert (refused.exit_code, hint in refused.stderr) == (2, True)


def test_a_frequency_table_needs_no_response(cli):
    Path("t.csv").write_text("hair,smokes,Freq\ndark,1,2\nfair,0,1\n")
    expanded = cli("convert t.csv - --frequency Freq --to expanded").stdout
    assert expanded.split() == ['"hair","smokes"', '"dark",1', '"dark",1', '"fair",0']


@pytest.mark.parametrize("source", ["t.csv --layout t.toml", "t.parquet"])
def test_flags_declare_the_response_of_a_survey_file(cli, source):
    design = wk.Survey("pw", cluster="psu")
    Path("t.csv").write_text("psu,pw,voted\n1,2,1\n1,3,0\n2,5,1\n3,1,0\n")
    Path("t.toml").write_text(wk.Rows(sampling=design).to_toml())
    cli("check t.csv --sampling pw --cluster psu --valid t.parquet")
    assert wk.read("t.parquet").layout == wk.Rows(sampling=design)
    printed = json.loads(cli(f"fit {source} --outcome voted --json").stdout)
    wanted = wk.fit(wk.read("t.csv", wk.Bernoulli("voted", sampling=design)))
    assert printed["se"] == pytest.approx(wanted.se.to_dict())
