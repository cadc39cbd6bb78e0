import json
import os
import pty
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster
from pandera.pandas import Check, Column, DataFrameSchema

import weightkinds as wk
from weightkinds.layouts.kinds import layout_kinds

GROUPS = "--successes killed --trials n"


def test_the_main_job(cli, beetles):
    assert cli(f"check beetles.csv {GROUPS}").exit_code == 0
    assert (
        json.loads(cli(f"convert beetles.csv rows.parquet {GROUPS} --to expanded --json").stdout)[
            "n_rows"
        ]
        == 481
    )
    cli("convert rows.parquet groups.parquet --to aggregated")
    assert wk.equivalent(wk.read("groups.parquet"), beetles).changed == ()
    printed, fit = (
        json.loads(cli("fit groups.parquet --terms dose --json").stdout),
        wk.fit(beetles, "dose"),
    )
    for name in ("coef", "se"):
        assert printed[name] == pytest.approx(getattr(fit, name).to_dict())
    assert all(hasattr(fit, name) for name in set(printed) - {"layout"})


@pytest.mark.parametrize(
    "to", ["compressed", "binomial", "proportion", "weighted-bernoulli", "target.toml"]
)
@pytest.mark.parametrize("source", [f"beetles.csv {GROUPS}", "rows.parquet"])
def test_every_target(cli, beetles, source, to):
    wk.write(wk.expand(beetles), "rows.parquet")
    Path("target.toml").write_text(wk.Binomial("dead", failures="alive").to_toml())
    assert cli(f"convert {source} out.parquet --to {to}").exit_code == 0
    assert wk.equivalent(wk.read("out.parquet"), beetles)


def test_bad_data_give_one_report_and_status_1(cli):
    Path("bad.csv").write_text("y,n,f\n2.7,5,1\n9,3,1\n,3,1\n1,3,0.5\nmany,3,1\n1,2,1\n")
    layout = "--successes y --trials n --frequency f"
    for command in ("check bad.csv", "fit bad.csv", "convert bad.csv out.csv --to expanded"):
        result = cli(f"{command} {layout} --json")
        assert result.exit_code == 1
        assert sorted(each["lines"] for each in json.loads(result.stdout)["violations"]) == [
            [2],
            [3],
            [4],
            [5],
            [6],
        ]
    assert sorted(os.listdir()) == ["bad.csv", "beetles.csv"]
    assert cli(f"check bad.csv {layout} --rejects rejects.csv --valid valid.parquet").exit_code == 1
    assert (len(pd.read_csv("rejects.csv")), wk.read("valid.parquet").frame.y.tolist()) == (5, [1])


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("convert beetles.csv out.csv --value killed --precision n --to expanded", 1),
        (f"fit beetles.csv {GROUPS} --terms C(dose)", 1),
        ("check beetles.csv --successes dead --trials n", 1),
        (f"check absent.csv {GROUPS}", 2),
        ("check beetles.csv", 2),
        ("check beetles.csv --trials n", 2),
        ("check beetles.csv --count killed --trials n", 2),
        ("check beetles.csv --layout absent.toml", 2),
        (f"check beetles.csv {GROUPS} --sheet a", 2),
        (f"check beetles.csv {GROUPS} --encoding none", 2),
        (f"check beetles.csv {GROUPS} --rejects ./beetles.csv", 2),
        (f"convert beetles.csv beetles.csv {GROUPS} --to expanded", 2),
        (f"convert beetles.csv no/such/folder.csv {GROUPS} --to expanded", 2),
        (f"convert beetles.csv out.doc {GROUPS} --to expanded", 2),
        (f"convert beetles.csv out.csv {GROUPS} --to bigger", 2),
        (f"convert beetles.csv out.csv {GROUPS} --to expanded --by dose", 2),
        (f"fit beetles.csv {GROUPS} --terms doze", 2),
        (f"fit beetles.csv {GROUPS} --start a,b", 2),
        (f"fit beetles.csv {GROUPS} --plot fit.txt", 2),
        (f"fit beetles.csv {GROUPS} --scheduler tcp://127.0.0.1:1", 2),
        ("fit beetles.csv --no-such-flag", 2),
    ],
)
def test_exit_statuses(cli, line, status):
    before = Path("beetles.csv").read_bytes()
    result = cli(line)
    assert (result.exit_code, bool(result.output)) == (status, True)
    assert (os.listdir(), Path("beetles.csv").read_bytes()) == (["beetles.csv"], before)


def test_every_fit_option_reaches_the_fit(cli):
    frame = pd.read_csv(Path(__file__).parents[1] / "reference" / "table.csv")
    frame.loc[0, "x"] = np.nan
    frame.to_csv("t.csv", index=False)
    cases = [
        (
            "precision",
            {"family": "gamma", "link": "inverse", "cov": "HC2", "dispersion": 2, "offset": "o"},
        ),
        ("sampling", {"cluster": "site", "strata": "stratum", "fitter": "statsmodels"}),
    ]
    for role, options in cases:
        flags = " ".join(f"--{name} {value}" for name, value in options.items())
        result = cli(
            f"fit t.csv --value v --{role} w --terms x --missing drop --start 1,0 {flags} --json"
        )
        data = wk.validate(frame, wk.Measurement("v", **{role: "w"}))
        wanted = wk.fit(data, "x", missing="drop", **options).se.to_dict()
        assert json.loads(result.stdout)["se"] == pytest.approx(wanted)


def test_names_match_in_any_case_and_come_out_as_typed(cli):
    text = " Log Dose ;N;KILLED;note\n1,5;10;2;7\n2,5;10;7;n.d.\n"
    printed = json.loads(cli(f"fit - {GROUPS} --terms '`log dose`' --json", text).stdout)
    assert list(printed["coef"]) == ["Intercept", "log dose"]
    piped = cli(f"convert - - {GROUPS} --to aggregated --by 'LOG DOSE'", text).stdout
    assert piped.splitlines() == ['"LOG DOSE","n","killed"', "1.5,10,2", "2.5,10,7"]


@pytest.mark.parametrize("labels", [("Yes", "No"), ("2", "1"), ("01", "02"), ("FALSE", "TRUE")])
def test_labels(cli, labels):
    text = "y\n{0}\n{0}\n{1}\n".format(*labels)
    result = cli("fit - --outcome y --event {} --nonevent {} --json".format(*labels), text)
    assert json.loads(result.stdout)["coef"]["Intercept"] == pytest.approx(np.log(2))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_streams_give_what_whole_tables_give(cli, monkeypatch, suffix):
    monkeypatch.setattr("weightkinds.io.text.delimited._BATCH_BYTES", 2000)
    monkeypatch.setattr("weightkinds.io.parquet._CELLS_IN_A_BLOCK", 1000)
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"y": random.integers(3, size=3000), "n": 2, "f": random.integers(3, size=3000)}
    )
    frame = frame.assign(
        g=np.repeat([f"g{i}" for i in range(30)], 100), x=np.append(np.ones(2999), 0.5)
    )
    frame.loc[:600, "f"] = 0
    data = wk.validate(frame, wk.Binomial("y", trials="n", frequency="f"))
    wk.write(data, f"in.{suffix}")
    flags = "--successes y --trials n --frequency f"
    for to, wanted in {
        "aggregated": wk.aggregate(data),
        "compressed": wk.compress(data),
        "expanded --id copy": wk.expand(data, id="copy"),
    }.items():
        cli(f"convert in.{suffix} out.parquet {flags} --to {to}")
        pd.testing.assert_frame_equal(wk.read("out.parquet").frame, wanted.frame)
    report = json.loads(
        cli(
            f"check in.{suffix} --count x --exposure f --json"
            if suffix == "csv"
            else f"check in.{suffix} --json"
        ).stdout
    )
    whole = wk.check(frame, wk.Layout.from_dict(report["layout"]))
    assert [(v["count"], tuple(v["rows"])) for v in report["violations"]] == [
        (v.count, v.rows) for v in whole.violations
    ]


def test_an_endless_expansion_is_refused(cli):
    result = cli(
        "convert - out.parquet --successes y --trials n --to expanded", f"y,n\n1,{10**15}\n"
    )
    assert (result.exit_code, os.listdir()) == (1, ["beetles.csv"])


def test_diagnose_and_plot(cli):
    readings = json.loads(
        cli("diagnose beetles.csv --response KILLED --weight n --terms dose --json").stdout
    )["readings"]
    trials = next(each for each in readings if each["name"] == "trials behind a count")
    assert (trials["declaration"], round(trials["se"]["dose"], 4)) == (
        'wk.Binomial("KILLED", trials="n")',
        2.9121,
    )
    cli(f"fit beetles.csv {GROUPS} --terms dose --plot fit.png")
    assert Path("fit.png").read_bytes().startswith(b"\x89PNG")


def test_markup_and_escapes_are_printed_as_text(cli):
    output = cli("check - --count y", "y\n[red]a[/red]\x1b[2J\n").output
    assert "[red]a[/red]\\x1b[2J" in output


def test_help_has_examples_and_imports_no_heavy_library(cli):
    for command in ("check", "convert", "fit", "predict", "diagnose", "fitters"):
        assert (
            f"  weightkinds {command} " in cli(f"{command} --help").stdout.partition("Example")[2]
        )
    code = "import sys, weightkinds.cli; print({'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_long_work_shows_progress_on_a_terminal():
    ours, theirs = pty.openpty()
    code = (
        "import time\nfrom weightkinds.cli.terminal import progress\n"
        "with progress(lambda: 0.5, lambda: 3): time.sleep(1.4)"
    )
    subprocess.run(
        [sys.executable, "-c", code],
        stderr=theirs,
        check=True,
        env=os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"},
    )
    shown = os.read(ours, 65536).decode()
    assert "━" in shown
    assert "pass 3" in shown


def test_columns_that_parquet_only_implies_survive_a_stream(cli, monkeypatch):
    monkeypatch.setattr("weightkinds.io.parquet._CELLS_IN_A_BLOCK", 8)
    columns = {
        "day": [None, None, date(2020, 1, 2)],
        "price": [Decimal("1.50"), None, Decimal("123.50")],
    }
    frame = pd.DataFrame({"year": [2000, 2002, 2004], "y": 1, **columns}).set_index("year")
    for key in ("02134", "2134", "__HIVE_DEFAULT_PARTITION__"):
        Path(f"in/zip={key}").mkdir(parents=True)
        frame.to_parquet(f"in/zip={key}/part.parquet")
    Path("in/README.txt").write_text("About these files")
    for to in ("expanded", "aggregated"):
        assert cli(f"convert in out.parquet --count y --to {to}").exit_code == 0
        result = wk.read("out.parquet").frame
        assert result.year.tolist() == [2000, 2002, 2004] * 3
        assert result["zip"].fillna("none").tolist()[::3] == ["02134", "2134", "none"]
        assert (result.price[2], result.day[2]) == (Decimal("123.50"), date(2020, 1, 2))


def test_the_left_side_and_the_plots_axis_match_in_any_case(cli):
    assert (
        cli(
            f"fit beetles.csv {GROUPS} --terms 'KILLED ~ dose' --plot p.svg --plot-x DOSE"
        ).exit_code
        == 0
    )


@pytest.mark.parametrize(
    ("flags", "layout"),
    [
        ("--amount w --exposure n", wk.Amount("w", exposure="n")),
        (
            "--rate r --exposure n --per 100 --decimals 0",
            wk.Rate("r", exposure="n", per=100, decimals=0),
        ),
        ("--outcome g --levels b --levels a", wk.Categorical("g", levels=["b", "a"])),
        (
            "--outcome y --levels 1 --levels 0 --ordered",
            wk.Categorical("y", levels=[1, 0], ordered=True),
        ),
        ("--counts y --counts n", wk.Multinomial(["y", "n"])),
        (
            "--outcome y --sampling w --strata g --cluster r --population n",
            wk.Bernoulli("y", sampling=wk.Survey("w", strata="g", cluster="r", population="n")),
        ),
        (
            "--count y --sampling w --replicates r --replicates n --scale 0.5",
            wk.Count("y", sampling=wk.Survey("w", replicates=["r", "n"], scale=0.5)),
        ),
    ],
    ids=repr,
)
def test_a_layout_travels_as_flags_toml_and_parquet(cli, flags, layout):
    Path("t.csv").write_text("g,y,n,r,w\na,1,10,20,1.5\nb,0,10,30,2.5\n")
    Path("t.toml").write_text(layout.to_toml())
    for given in (flags, "--layout t.toml"):
        assert cli(f"check t.csv {given} --valid t.parquet").exit_code == 0
        assert wk.read("t.parquet").layout == layout
    assert cli("check t.parquet --valid again.csv").exit_code == 0
    assert wk.read("again.csv", layout).frame.equals(wk.read("t.csv", layout).frame)


def test_tables_of_outcomes_go_from_long_to_wide_and_back(cli):
    Path("t.csv").write_text("x,y,f\n1,lo,2\n1,hi,3\n2,mid,4\n")
    long = "--outcome y --levels lo --levels mid --levels hi --frequency f"
    cli(f"convert t.csv wide.parquet {long} --to aggregated")
    assert wk.read("wide.parquet").frame[["lo", "mid", "hi"]].sum().tolist() == [2, 4, 3]
    for to, kind in (("weighted-categorical", wk.Categorical), ("multinomial", wk.Multinomial)):
        cli(f"convert wide.parquet long.parquet --to {to}")
        assert type(wk.read("long.parquet").layout) is kind
        assert wk.equivalent(wk.read("long.parquet"), wk.read("wide.parquet"))


@pytest.fixture
def long_file(cli, monkeypatch):
    """Several blocks. Line 12 lacks its count, and line 402 repeats an id."""
    monkeypatch.setattr("weightkinds.io.text.delimited._BATCH_BYTES", 200)
    frame = pd.DataFrame({"id": [*range(400), 0], "x": np.arange(401) % 4, "w": 2})
    frame["y"] = (frame.x + 1).mask(frame.id == 10)
    frame.to_csv("t.csv", index=False)
    return frame


def test_where_and_missing_choose_the_rows(cli, long_file):
    line = "convert t.csv o.parquet --count y --to aggregated --by '' --where 'X >= 2'"
    assert "line 12" in cli(line).stderr
    assert "Set aside: 1 row" in cli(f"{line} --missing drop").stderr
    assert wk.read("o.parquet").frame.y.item() == long_file.y[long_file.x >= 2].sum()
    undecided = cli("convert t.csv o.csv --count x --to expanded --where 'y > 1' --json")
    assert json.loads(undecided.stdout)["violations"][0]["lines"] == [12]
    assert json.loads(cli("check t.csv --count y --missing drop --json").stdout)["n_dropped"] == 1


@pytest.mark.parametrize(
    "command",
    ["fit t.csv", "fit t.csv --sampling w", "describe t.csv", "convert t.csv - --to compressed"],
)
def test_a_condition_that_no_record_meets_is_named(cli, long_file, command):
    line = f"{command} --count x --where"
    refused = cli(f"{line} 'id > 999'")
    assert (refused.exit_code, 'meets "id > 999"' in refused.stderr) == (1, True)
    assert cli(f"{line} 'id > 390'").exit_code == 0


@pytest.mark.parametrize("output", ["good.csv", "good.parquet"])
def test_setting_rows_aside_keeps_a_surveys_design(cli, long_file, output):
    cli(f"check t.csv --count y --sampling w --strata x --valid {output}")
    weights = wk.read(output, wk.Count("y", sampling=wk.Survey("w", strata="x"))).frame.w
    assert weights.tolist() == [2] * 10 + [0] + [2] * 390
    refused = cli("check t.csv --count x --sampling w --strata y --valid never.csv")
    assert (refused.exit_code, Path("never.csv").exists()) == (1, False)


@pytest.mark.parametrize(
    ("column", "lines"),
    [(Column(int, Check.lt(399)), [401]), (Column(int, unique=True), [2, 402])],
)
def test_a_schema_in_yaml_sees_the_whole_file(cli, long_file, column, lines):
    DataFrameSchema({"id": column}).to_yaml("s.yaml")
    for command in ("check t.csv", "convert t.csv o.csv --to aggregated --by ''", "fit t.csv"):
        report = json.loads(cli(f"{command} --count x --columns s.yaml --json").stdout)
        assert [each["lines"] for each in report["violations"]] == [lines]


def test_a_cluster_chooses_the_same_rows(cli, long_file):
    long_file.to_parquet("t.parquet", row_group_size=140)
    DataFrameSchema({"x": Column(int, Check.lt(4))}).to_yaml("s.yaml")
    convert = "convert t.parquet - --count y --where 'x == 1' --columns s.yaml --to"
    lines = [f"{convert} expanded", "check t.parquet --count y --missing drop --columns s.yaml"]
    lines += [f"{convert} {to} --missing drop" for to in ("expanded", "aggregated --by x")]
    lines += ["fit t.parquet --count x --where 'x > 9'"]
    lines += ["convert t.parquet - --count x --where 'x > 9' --to expanded"]
    with LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster:
        for line in lines:
            assert cli(f"{line} --scheduler {cluster.scheduler_address}").output == cli(line).output


def test_a_plugins_layout_has_flags(cli, monkeypatch):
    @dataclass(frozen=True, repr=False)
    class Sightings(wk.Count):
        kind = "sightings"
        at_night: Annotated[bool, wk.Setting("Counted in the dark.")] = False

    kinds = layout_kinds()
    monkeypatch.setattr(
        "weightkinds.layouts.kinds.layout_kinds",
        lambda installed=False: kinds | ({"sightings": Sightings} if installed else {}),
    )
    assert 'Sightings("n", at_night=True)' in cli("check beetles.csv --count n --at-night").stdout
    assert "Counted in the dark." in cli("check --help").stdout


def test_a_sum_is_noticed_whichever_columns_are_used(cli):
    Path("t.csv").write_text("g,y\na,20\nb,30\n,50\n")
    assert "Line 4 looks like a total" in cli("fit t.csv --count y").stderr


def test_a_pattern_and_dropped_totals(cli):
    for day in (1, 2):
        Path(f"day{day}.csv").write_text(f"g,y\na,{day}\nTotal,{day}\n")
    result = cli("convert 'day*.csv' - --count y --to aggregated --drop-totals")
    assert result.stdout.splitlines()[1] == '"a",3,2'
    assert result.stderr == 'Left out 2 rows of totals, labelled "Total".\n'
    assert cli("check 'day*.csv' --count y --keep-totals --valid day2.csv").exit_code == 2


def test_a_name_may_hold_a_comma(cli):
    Path("t.csv").write_text('y,"town, state"\n1,a\n2,b\n')
    result = cli("describe t.csv --count y --by 'town, state'")
    assert (result.exit_code, result.stderr) == (0, "")


def test_an_unknown_flag_mentions_a_plugin_that_did_not_load(cli, monkeypatch):
    line = "check beetles.csv --count n --at-night"
    assert "plugin" not in cli(line).stderr
    broken = EntryPoint("sightings", "absent_module", "weightkinds")
    monkeypatch.setattr("importlib.metadata.entry_points", lambda group: [broken])
    result = cli(line)
    assert result.exit_code == 2
    assert "No such option: --at-night" in result.stderr
    assert 'the plugin "sightings" did not load: ModuleNotFoundError' in result.stderr


@pytest.mark.parametrize("rejects", ["", "--rejects bad.csv"])
@pytest.mark.parametrize("block", [16, 10**6])
def test_predict_counts_every_cause_of_a_bad_row(cli, monkeypatch, rejects, block):
    monkeypatch.setattr("weightkinds.io.text.delimited._BATCH_BYTES", block)
    frame = pd.DataFrame({"y": [1, 3, 4, 2], "x": [1, 2, 3, 1], "g": list("aaab")})
    data = wk.validate(frame, wk.Measurement("y"))
    wk.fit(data, "g * x", family="gamma", link="identity").save("m.json")
    Path("t.csv").write_text("x,g\n1,a\nhigh,a\n,a\n1,z\n5,b\n-9,a\n2,z\n" + "2,a\n" * 30)
    line = f"predict m.json t.csv o.csv {rejects}"
    printed = json.loads(cli(f"{line} --json").stdout)
    assert {each["rule"]: (each["count"], each["lines"]) for each in printed["violations"]} == {
        "numeric": (1, [3]),
        "covariate-not-missing": (1, [4]),
        "known-level": (2, [5, 8]),
        "estimable": (1, [6]),
        "possible-mean": (1, [7]),
    }
    result = cli(line)
    assert '2 of 37 rows break the rule "known-level"' in result.output
    assert '(line 3): x = "high"' in result.output
    assert result.exit_code == (0 if rejects else 1)
    assert ("Wrote 31 rows" in result.output) == bool(rejects)
