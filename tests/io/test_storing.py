import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandera.pandas import Check, Column, DataFrameModel, Field
from tables import LAYOUTS, frames, table

import weightkinds as wk
from weightkinds.io.reading import opened
from weightkinds.io.source import Wanted, decoded

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("layout", LAYOUTS, ids=repr)
@settings(max_examples=4)
@given(st.data())
def test_parquet_keeps_everything(tmp_path, layout, draw):
    frame = draw.draw(frames(layout)).drop(columns=["object", "arrow text"], errors="ignore")
    data = wk.validate(frame.reset_index(drop=True), layout)
    wk.write(data, tmp_path / "t.parquet")
    back = wk.read(tmp_path / "t.parquet")
    assert back.layout == layout
    pd.testing.assert_frame_equal(back.frame, data.frame)


def test_parquet_keeps_levels_of_any_type(tmp_path):
    levels = {
        "numbers": pd.Categorical([3, None, 1], [3, 2, 1]),
        "bands": pd.cut([1, 5, 9], [0, 4, 8, 12]),
        "days": pd.Categorical(pd.to_datetime(["2020-01-02", "2020-01-01", None])),
    }
    data = table(wk.Count("y"), y=[1, 2, 3], **levels)
    wk.write(data, tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(wk.read(tmp_path / "t.parquet").frame, data.frame)


def test_version_1_files_open_for_all_time():
    """Never write these two files again."""
    data = wk.read(STORED / "version-1.parquet")
    assert data.layout == wk.Proportion(
        "cured", trials="n", percent=True, decimals=0, frequency="f"
    )
    assert data.layout == wk.Layout.from_toml((STORED / "version-1.toml").read_text())
    wanted = {
        "cured": [62.0, np.nan],
        "n": [21, 0],
        "f": [2, 1],
        "grade": pd.Categorical([3, 1], [3, 2, 1], ordered=True),
        "arm": pd.Categorical(["b", None], ["b", "a"]),
        "country": ["NA", "DE"],
    }
    pd.testing.assert_frame_equal(data.frame, pd.DataFrame(wanted))


def test_stored_files_are_not_taken_on_trust(tmp_path, beetles):
    path = tmp_path / "t.parquet"
    wk.write(beetles, path)
    assert wk.read(path, beetles.layout).layout == beetles.layout
    with pytest.raises(wk.InvalidLayout, match="says that it holds"):
        wk.read(path, wk.Count("killed", exposure="n"))
    stored = pq.read_table(path)
    pq.write_table(
        stored.set_column(1, "n", [[1] * 8]).replace_schema_metadata(stored.schema.metadata), path
    )
    with pytest.raises(wk.InvalidData):
        wk.read(path)
    for content, message in ((json.dumps({"version": 2}), "version 2"), ("{", "damaged")):
        pq.write_table(stored.replace_schema_metadata({"weightkinds": content}), path)
        with pytest.raises(wk.UnreadableFile, match=message):
            wk.read(path)


def test_a_folder_is_read_in_natural_order_with_its_partition_keys(tmp_path):
    for part in range(12):
        (folder := tmp_path / f"day={part // 6}").mkdir(exist_ok=True)
        pd.DataFrame({"y": [part]}).to_parquet(folder / f"part.{part}.parquet")
    assert wk.read_table(tmp_path).to_numpy().tolist() == [[part, part // 6] for part in range(12)]


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.xlsx"])
def test_other_formats_keep_every_digit_and_all_text(tmp_path, name):
    text = ["NA", "=1+1", 'a "b", c', "02134"]
    data = table(
        wk.Measurement("y"), y=[0.1 + 0.2, 1 / 3, 1e-300, -5], g=text, k=[1, 2, 3, 2**55 + 1]
    )
    wk.write(data, tmp_path / name)
    pd.testing.assert_frame_equal(
        wk.read(tmp_path / name, data.layout).frame, data.frame, check_exact=True
    )


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_decimals_are_written_as_numbers_and_levels_as_text(tmp_path, name):
    data = table(wk.Count("y"), y=[1], price=[Decimal("1.50")], grade=pd.Categorical(["2"]))
    wk.write(data, tmp_path / name)
    assert wk.read_table(tmp_path / name).iloc[0].tolist() == [1, 1.5, "2"]


def test_float32_shares_keep_their_counts_in_text(tmp_path):
    data = table(wk.Proportion("p", trials="n"), p=np.float32([1 / 3]), n=[3])
    wk.write(data, tmp_path / "t.csv")
    assert wk.equivalent(data, wk.read(tmp_path / "t.csv", data.layout))


def test_text_is_never_a_formula_in_a_sheet(tmp_path):
    wk.write(table(wk.Count("=y"), **{"=y": [1], "g": ["=cmd|' /C calc'!A0"]}), tmp_path / "t.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert [cell.data_type for row in cells for cell in row] == ["s", "s", "n", "s"]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "t.parquet").write_text("old")
    with pytest.raises(wk.Unsupported):
        wk.write(table(wk.Count("y"), y=[1, 2], g=[1, "a"]), path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize(
    ("suffix", "writer"), [("dta", "write_dta"), ("sav", "write_sav"), ("xpt", "write_xport")]
)
def test_a_labelled_count_stays_a_count(tmp_path, suffix, writer):
    frame = pd.DataFrame({"Y": [0, 1, 5], "sex": [2, 1, 2], "age": [30, 40, 99]})
    labels = {"Y": {0: "none"}, "sex": {1: "m", 2: "f"}, "age": {99: "old"}}
    options = {} if suffix == "xpt" else {"variable_value_labels": labels}
    getattr(pyreadstat, writer)(frame, str(path := tmp_path / f"t.{suffix}"), **options)
    back = wk.read(path, wk.Count("y")).frame
    assert (back.y.tolist(), back.age.tolist()) == ([0, 1, 5], [30, 40, 99])
    assert back.sex.tolist() == (["f", "m", "f"] if options else [2, 1, 2])


@pytest.mark.parametrize(
    ("module", "extra", "use"),
    [
        ("openpyxl", "excel", lambda data, folder: wk.write(data, folder / "t.xlsx")),
        ("python_calamine", "excel", lambda data, folder: wk.read_table(folder / "in.xlsx")),
        ("pyreadstat", "statfiles", lambda data, folder: wk.read_table(folder / "in.sav")),
        ("matplotlib", "plot", lambda data, folder: wk.fit(data).plot()),
    ],
)
def test_a_missing_extra_says_what_to_install(monkeypatch, tmp_path, beetles, module, extra, use):
    for name in ("in.xlsx", "in.sav"):
        (tmp_path / name).touch()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(wk.Unsupported, match=rf'pip install "\.\[{extra}\]"'):
        use(beetles, tmp_path)


def test_partitions_keep_their_types_and_an_unnamed_index_is_no_column(tmp_path):
    keys = {"dose": [0.5, 1.0], "code": ["1", "2"], "sick": [False, True]}
    keys |= {"arm": pd.Categorical([2, 1]), "day": pd.to_datetime(["2020-01-01", "2021-01-01"])}
    frame = pd.DataFrame({"y": [1, 2], **keys}, index=[7, 3])
    frame.to_parquet(tmp_path / "a", partition_cols=list(keys))
    pd.testing.assert_frame_equal(wk.read_table(tmp_path / "a"), frame.reset_index(drop=True))
    dd.from_pandas(frame[["y"]], npartitions=2).to_parquet(tmp_path / "b")
    assert list(wk.read_table(tmp_path / "b")) == ["y"]


@pytest.mark.parametrize("keys", [[0.5, 2], ["1.1", "1.10"], ["007", "8"]])
def test_a_key_of_no_stated_type_is_a_number_if_that_changes_nothing(tmp_path, keys):
    for key in keys:
        (tmp_path / f"k={key}").mkdir()
        pq.write_table(pa.table({"y": [1]}), tmp_path / f"k={key}" / "0.parquet")
    for path in (tmp_path, tmp_path / "*" / "*.parquet"):
        assert wk.read_table(path).k.tolist() == keys


def test_links_are_followed_but_never_count_twice_or_vanish(tmp_path):
    for folder in ("lake/k=1", "old"):
        (tmp_path / folder).mkdir(parents=True)
        pd.DataFrame({"y": [1]}).to_parquet(tmp_path / folder / "0.parquet")
    (link := tmp_path / "lake/k=2").symlink_to(tmp_path / "old")
    assert wk.read_table(tmp_path / "lake").k.tolist() == [1, 2]
    for target, cause in (("lake/k=1", "twice"), ("gone", "No such file"), ("lake", "leads back")):
        link.unlink()
        link.symlink_to(tmp_path / target)
        with pytest.raises(wk.UnreadableFile, match=cause):
            wk.read_table(tmp_path / "lake")


def test_a_range_that_no_longer_fits_is_not_invented(tmp_path):
    frame = pd.DataFrame({"y": [1, 2, 3]}, pd.RangeIndex(2000, 2003, name="year"))
    pq.write_table(pa.Table.from_pandas(frame)[1:], tmp_path / "t.parquet")
    assert list(wk.read_table(tmp_path / "t.parquet")) == ["y"]


def test_levels_are_sorted_unless_somebody_ordered_them(tmp_path):
    for place, label in enumerate("ba"):
        types = {"free": pl.Categorical, "fixed": pl.Enum(["b", "c", "a"])}
        pl.DataFrame(dict.fromkeys(types, label), types).write_parquet(tmp_path / f"{place}.pq")
    frame = wk.read_table(tmp_path)
    assert ["".join(frame[name].cat.categories) for name in frame] == ["ab", "bca"]


@pytest.mark.parametrize("distinct", [1, 300])
def test_blocks_are_bounded_in_bytes(tmp_path, monkeypatch, distinct):
    monkeypatch.setattr("weightkinds.io.parquet._BYTES_IN_A_BLOCK", 20_000)
    notes = [f"{row % distinct:1000}" for row in range(300)]
    pd.DataFrame({"note": notes}).to_parquet(tmp_path / "t.parquet")
    with opened(tmp_path / "t.parquet", Wanted(), {}) as source:
        blocks = list(source.map(lambda block: decoded(block.frame).note.tolist()))
    assert max(map(len, blocks)) <= 20
    assert [note for block in blocks for note in block] == notes


def test_files_of_other_formats_and_layouts_are_stacked(tmp_path, beetles):
    wk.write(beetles, tmp_path / "a.parquet")
    wk.write(wk.expand(beetles), tmp_path / "b.parquet")
    wk.write(beetles, tmp_path / "a.csv")
    twice = wk.concat([beetles, beetles])
    assert wk.equivalent(wk.read(tmp_path / "*.parquet"), twice)
    assert wk.equivalent(wk.read(tmp_path / "a.*", beetles.layout), twice)


@pytest.mark.parametrize(
    ("suffix", "cited"),
    [("csv", 'line 3 of "b.csv"'), ("parquet", 'in "b.parquet"'), ("dta", 'in "b.dta"')],
)
def test_a_bad_row_among_several_files_is_cited_with_its_file(cli, suffix, cited):
    save = getattr(pd.DataFrame, "to_stata" if suffix == "dta" else f"to_{suffix}")
    for name, counts in {"a": [1, 2, 3], "b": [4, -5], "c": [6]}.items():
        save(pd.DataFrame({"y": counts}), f"{name}.{suffix}")
    with pytest.raises(wk.InvalidData, match=rf"row 4 \({cited}\)"):
        wk.read(f"?.{suffix}", wk.Count("y"))
    for command in ("check {}", "fit {}", "describe {}", "convert {} out.csv --to aggregated"):
        assert f"row 4 ({cited})" in cli(f"{command.format(f'?.{suffix}')} --count y").output


def test_read_takes_a_schema_and_sets_aside_missing_values(tmp_path):
    (path := tmp_path / "t.csv").write_text("x,y\n1,\n2,5\n9,6\n")
    data = wk.read(path, wk.Count("y"), missing="drop")
    assert (data.frame.y.tolist(), data.n_dropped) == ([5, 6], 1)
    with pytest.raises(wk.InvalidData, match="line 4"):
        wk.read(path, wk.Count("y"), missing="drop", columns={"x": Column(int, Check.lt(5))})


def test_a_date_that_python_cannot_hold_stays_in_parquet_and_is_refused_by_a_sheet(cli):
    days = pa.array([5_000_000], pa.date32())
    pq.write_table(pa.table({"day": days, "y": [1]}), "t.parquet")
    assert "out of range" in cli("convert t.parquet o.xlsx --count y --to expanded").stderr
    cli("convert t.parquet o.parquet --count y --to expanded")
    assert pq.read_table("o.parquet")["day"].combine_chunks() == days


CARRIED = {
    "price": pa.array([Decimal("9.99"), None, Decimal("1234.50")], pa.decimal128(18, 2)),
    "ids": pa.array([{"id": 2**60 + 1}, {"id": None}, None], pa.struct({"id": pa.int64()})),
    "tags": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int32())),
    "sizes": pa.array([[1, None], None, []], pa.list_(pa.int16())),
    "json": pa.array(['{"a":1}', None, "2"], pa.json_()),
    "uuid": pa.array([bytes(16), None, b"a" * 16], pa.uuid()),
    "hash": pa.array([b"\xff", None, b""]),
    "clock": pa.array([1, None, 3], pa.time64("us")),
    "day": pa.array([1, None, 3], pa.date32()),
    "moment": pa.array([1, None, 3], pa.timestamp("ms", "Europe/Oslo")),
    "small": pa.array([1, None, 3], pa.uint8()),
}


@pytest.mark.parametrize("way", ["python", "convert --to expanded", "check --valid"])
def test_columns_that_are_only_carried_keep_their_types_and_values(cli, monkeypatch, way):
    monkeypatch.setattr("weightkinds.io.parquet._CELLS_IN_A_BLOCK", 1)
    pq.write_table(pa.table({"y": [1, 2, 3], **CARRIED}), "in.parquet")
    if way == "python":
        wk.write(wk.read("in.parquet", wk.Count("y")), "out.parquet")
    else:
        command, *flags = way.split()
        assert not cli(f"{command} in.parquet --count y {' '.join(flags)} out.parquet").exit_code
    assert pq.read_table("out.parquet").equals(pq.read_table("in.parquet"))
    assert len(pd.read_parquet("out.parquet")) == 3


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_arrow_decimals_and_dates_are_written_as_numbers_and_dates(tmp_path, name):
    columns = {"y": [1, 2, 3], "price": CARRIED["price"], "day": CARRIED["day"]}
    wk.write(wk.validate(pa.table(columns), wk.Count("y")), tmp_path / name)
    assert wk.read_table(tmp_path / name).iloc[2].tolist() == [3, 1234.5, "1970-01-04"]


def test_a_flipped_bit_in_a_page_is_noticed(tmp_path):
    wk.write(table(wk.Measurement("y"), y=np.arange(3000) / 7), path := tmp_path / "t.parquet")
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 1
    path.write_bytes(content)
    with pytest.raises(wk.UnreadableFile, match="checksum"):
        wk.read(path)


def test_dates_that_a_sheet_cannot_hold_stay_apart(tmp_path):
    days = ["1854-09-01", "1854-09-02", "2020-01-01 00:00:00.000001", "2020-01-01 00:00:00.000002"]
    data = table(wk.Count("y"), y=1, day=pd.to_datetime(days, format="ISO8601"))
    wk.write(data, tmp_path / "t.xlsx")
    assert list(map(pd.Timestamp, wk.read_table(tmp_path / "t.xlsx").day)) == list(data.frame.day)


def test_what_spss_and_stata_say_of_a_column_is_heeded(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"g": [2.0, 8, 9], "site": [3.0, 1, 2], "y": 1.0}),
        str(tmp_path / "t.sav"),
        variable_value_labels={"g": {2: "yes", 8: "unsure", 9: "unsure"}},
        variable_measure=dict.fromkeys(["site", "y"], "nominal"),
    )
    frame = wk.read(tmp_path / "t.sav", wk.Count("y")).frame
    assert frame.g.tolist() == ["yes", "unsure (8)", "unsure (9)"]
    assert (frame.site.dtype, frame.y.dtype) == ("category", "int64")
    shares = pd.DataFrame({"p": np.float32([1 / 3]), "n": 3})
    shares.to_stata(tmp_path / "t.dta", write_index=False)
    assert wk.read(tmp_path / "t.dta", wk.Proportion("p", trials="n")).frame.p.dtype == "float32"


def folder_of(*columns):
    Path("parts").mkdir()
    for place, column in enumerate(columns):
        pd.DataFrame({"k": column, "y": 1}).to_parquet(f"parts/{place}.parquet")
    return "parts"


def read_and_streamed(cli, path):
    """The pooled keys and counts, by `read` and by the command."""
    assert cli(f"convert {path} out.parquet --count y --to aggregated").exit_code == 0
    both = wk.aggregate(wk.read(path, wk.Count("y"))), wk.read("out.parquet")
    return [each.frame[["k", "y"]].to_numpy(object, na_value=None).tolist() for each in both]


@pytest.mark.parametrize("step", [1, -1])
def test_a_part_whose_text_is_all_missing(cli, step):
    path = folder_of(*[[None], ["a", "a"]][::step])
    assert read_and_streamed(cli, path) == [[[None, 1], ["a", 2]][::step]] * 2


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("narrow", "wide", "values"),
    [
        ("Float32", "Float64", [2**24, 2**24 + 1]),
        ("Int8", "Int64", [300, 2**60 + 1]),
        ("Int64", "Float64", [1.5, 2.5]),
        ("float[pyarrow]", "float64", [0.1, 0.2]),
    ],
)
def test_no_part_forces_its_narrower_type_on_the_others(cli, narrow, wide, values, step):
    path = folder_of(*[pd.array([1, None], narrow), pd.array(values, wide)][::step])
    keys = [1, None, *values] if step == 1 else [*values, 1, None]
    assert read_and_streamed(cli, path) == [[[key, 1] for key in keys]] * 2


def test_parts_with_periods_of_unlike_lengths_are_refused(cli):
    path = folder_of(*(pd.period_range("2024", periods=2, freq=unit) for unit in "MQ"))
    command = [sys.executable, "-m", "weightkinds", "check", path, "--count", "y"]
    # Only a fresh process has not yet taught Arrow the types of pandas.
    assert '"k" has unlike' in subprocess.run(command, capture_output=True, text=True).stderr
    with pytest.raises(wk.UnreadableFile, match=r"\bk\b"):
        wk.read(path, wk.Count("y"))


def test_parts_keep_the_order_of_their_levels_however_many_each_has(cli):
    levels = ["z", "a", *map(str, range(200))]
    path = folder_of(pd.Categorical(["a", "z"], levels[:2]), pd.Categorical(levels, levels))
    assert wk.read_table(path).k.cat.categories.tolist() == levels


def test_parts_that_agree_on_no_type(cli):
    for name, column in {"a": pd.array([1], "Int8"), "b": pd.array([300], "Int64")}.items():
        pd.DataFrame({"y": column}).to_parquet(f"{name}.parquet")
    assert wk.read_table("?.parquet").y.tolist() == [1, 300]


def test_a_code_and_its_label_in_another_file_never_become_two_keys(tmp_path):
    labels = {"k": {1: "north", 2: "south"}}
    for name, codes in {"a": [1, 2], "b": [2, 2], "c": [1, 9]}.items():
        frame = pd.DataFrame({"k": codes, "y": 1})
        frame.to_stata(tmp_path / f"{name}.dta", write_index=False, value_labels=labels)
    assert wk.read_table(tmp_path / "[ab].dta").k.tolist() == ["north", *["south"] * 3]
    with pytest.raises(wk.UnreadableFile, match=r'"k" holds text in .*b.dta", but numbers in'):
        wk.read(tmp_path / "*.dta", wk.Count("y"))


@pytest.mark.parametrize(
    ("suffix", "writer", "form", "hour"),
    [
        ("sav", "write_sav", "TIME8", 3600),
        ("xpt", "write_xport", "TIME", 3600),
        ("dta", "write_dta", "%tcHH:MM:SS", 3_600_000),
    ],
)
def test_a_duration_keeps_its_days(tmp_path, suffix, writer, form, hour):
    hours = pd.DataFrame({"stay": [1, 25, -23, np.nan], "clock": [1, 2, 23, np.nan]})
    path, forms = tmp_path / f"t.{suffix}", dict.fromkeys(hours, form)
    getattr(pyreadstat, writer)(hours * hour, str(path), variable_format=forms)
    back = wk.read_table(path)
    stay = back.stay - pd.Timestamp("1960") if suffix == "dta" else back.stay
    np.testing.assert_array_equal(stay / pd.Timedelta(hours=1), hours.stay)
    assert [each.hour for each in back.clock[:3]] == [1, 2, 23]


def test_numbers_are_stacked_though_only_one_file_calls_them_nominal(tmp_path):
    for measure in ("nominal", "scale"):
        frame, path = pd.DataFrame({"g": [1.0, 2]}), str(tmp_path / f"{measure}.sav")
        pyreadstat.write_sav(frame, path, variable_measure={"g": measure})
    assert wk.read_table(tmp_path / "*.sav").g.tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize("values", [[np.inf], [-np.inf, np.nan, np.inf], [1.5, np.inf]])
def test_an_infinite_float_comes_back_from_a_workbook(tmp_path, values):
    data = table(wk.Count("y"), x=values, y=1)
    wk.write(data, tmp_path / "t.xlsx")
    pd.testing.assert_frame_equal(wk.read(tmp_path / "t.xlsx", data.layout).frame, data.frame)


@pytest.mark.parametrize(
    ("others", "value"), [([], 8), (["9"], 8), (["0.5"], 8.0), (["007"], "8"), (["east"], "8")]
)
def test_a_partition_column_does_not_depend_on_which_files_match(tmp_path, others, value):
    for folder in ["year=1/k=8", *(f"year=2/k={other}" for other in others)]:
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(pa.table({"y": [1]}), tmp_path / folder / "0.parquet")
    whole, file = wk.read_table(tmp_path), tmp_path / "year=1/k=8/0.parquet"
    assert (whole.k.tolist()[0], type(whole.k.tolist()[0])) == (value, type(value))
    for some in (tmp_path / "*=1/*/*.parquet", tmp_path / "year=1/k=8/*", tmp_path / "*=1", [file]):
        pd.testing.assert_frame_equal(wk.read_table(some), whole.head(1))
    assert list(wk.read_table(file)) == ["y"]


@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.xlsx"])
def test_each_of_several_responses_is_read_by_its_own_layout(tmp_path, name):
    responses = {
        "share": wk.Proportion("p", trials="n"),
        "answer": wk.Categorical("a", levels=["None", "All"]),
    }
    layout = wk.Rows(responses, frequency="f")
    data = table(layout, p=np.float32([1 / 3, 1]), n=3, a=["None", "All"], f=[2, 5])
    wk.write(data, tmp_path / name)
    back = wk.read(tmp_path / name, None if name == "t.parquet" else layout)
    assert (back.layout, list(back.layout.responses)) == (layout, ["share", "answer"])
    assert back.frame.a.tolist() == ["None", "All"]
    assert wk.aggregate(back, by=[]).frame.equals(wk.aggregate(data, by=[]).frame)


def test_a_percent_sign_follows_the_layout_of_its_own_response(tmp_path):
    (path := tmp_path / "t.csv").write_text("p,q,n\n25%,50%,4\n")
    shares = {name: wk.Proportion(name, trials="n", percent=name == "p") for name in "pq"}
    assert wk.read(path, wk.Rows(shares)).frame.iloc[0].tolist() == [25, 0.5, 4]


ARMS = pd.DataFrame({"arm": ["a", "b", "Total"], "y": [1, 2, 3], "n": [5, 5, 10]})
CLICKS = wk.Binomial("y", trials="n")
WITH_A_TOTAL = {
    "t.parquet": lambda path: ARMS.to_parquet(path, row_group_size=1),
    "named-index.parquet": lambda path: ARMS.set_index("arm").to_parquet(path),
    "index.parquet": lambda path: ARMS.set_index("arm").rename_axis(None).to_parquet(path),
    "polars.parquet": lambda path: pl.from_pandas(ARMS.astype({"arm": "category"})).write_parquet(
        path
    ),
    "folder": lambda path: ARMS.assign(arm=["A", "B", "Total"]).to_parquet(
        path, partition_cols=["arm"]
    ),
    "t.dta": lambda path: ARMS.to_stata(path, write_index=False),
}


@pytest.mark.parametrize("name", WITH_A_TOTAL)
def test_a_total_in_another_programs_file_needs_the_users_word(cli, name):
    WITH_A_TOTAL[name](name)
    with pytest.raises(wk.UnreadableFile, match=r'last row .* labelled "Total"'):
        wk.read(name, CLICKS)
    assert wk.read(name, CLICKS, keep_totals=True).frame.n.tolist() == [5, 5, 10]
    with pytest.warns(UserWarning, match="Left out the last row"):
        assert wk.read(name, CLICKS, drop_totals=True).frame.n.tolist() == [5, 5]
    line = f"convert {name} - --successes y --trials n --to aggregated --by ''"
    assert "looks like a total" in cli(line).stderr
    assert cli(f"{line} --drop-totals").stdout.split()[1] == "3,10"


def test_parquet_that_we_stored_or_that_does_not_add_up_has_no_total(tmp_path):
    wk.write(wk.validate(ARMS, CLICKS, keep_totals=True), tmp_path / "ours.parquet")
    ARMS.assign(n=10).to_parquet(tmp_path / "oil.parquet")
    assert [len(wk.read(path, CLICKS)) for path in tmp_path.iterdir()] == [3, 3]


def test_read_takes_a_model_with_a_layout(tmp_path):
    @wk.with_layout(CLICKS)
    class Clicks(DataFrameModel):
        store: str = Field(unique=True)

    (path := tmp_path / "t.csv").write_text("store,y,n\n10,1,5\n11,2,5\n")
    data = wk.read(path, Clicks)
    assert (data.layout, data.frame.store.tolist()) == (CLICKS, ["10", "11"])
    path.write_text("store,y,n\n10,1,5\n10,9,5\n")
    with pytest.raises(wk.InvalidData) as caught:
        wk.read(path, Clicks)
    assert [each.lines for each in caught.value.report.violations] == [(3,), (2, 3)]


def test_a_layout_declares_the_response_of_stored_rows(tmp_path):
    wk.write(table(wk.Rows(frequency="n"), y=[1, 0], n=[3, 4]), path := tmp_path / "t.parquet")
    assert wk.read(path, wk.Bernoulli("y")).layout == wk.Bernoulli("y", frequency="n")
    for contradiction in (wk.Count("n"), wk.Rows(sampling="n")):
        with pytest.raises(wk.InvalidLayout):
            wk.read(path, contradiction)


def test_stored_replicate_weights_open_though_new_ones_would_be_refused(tmp_path):
    multipliers = {f"r{k}": 2.0 * ((np.arange(40) >> k) % 2) for k in range(4)}
    frame = pd.DataFrame({"y": np.arange(40) % 3, "w": 500.0 + np.arange(40), **multipliers})
    layout = wk.Count("y", sampling=wk.Survey("w", replicates=list(multipliers), method="brr"))
    stored = {
        "weightkinds": json.dumps({"version": 1, "layout": layout.to_dict(), "categories": {}})
    }
    pq.write_table(pa.table(frame).replace_schema_metadata(stored), tmp_path / "old.parquet")
    frame.to_parquet(tmp_path / "new.parquet")
    for declared in (None, layout):
        pd.testing.assert_frame_equal(wk.read(tmp_path / "old.parquet", declared).frame, frame)
    with pytest.raises(wk.InvalidData, match="replicates-are-weights"):
        wk.read(tmp_path / "new.parquet", layout)


def parts_with(*columns):
    Path("parts").mkdir()
    for place, column in enumerate(columns):
        pq.write_table(pa.table({"k": column, "y": [1] * len(column)}), f"parts/{place}.parquet")
    return "parts"


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("first", "second", "key", "count"),
    [
        (pa.array([0.1], pa.float32()), pa.array([0.1]), 0.1, 2),
        (pa.array(np.float16([0.1])), pa.array([0.1], pa.float32()), 0.1, 2),
        (pa.array([0.1], pa.float32()), pa.array([0.10000000149011612]), 0.10000000149011612, 2),
        (pa.array([2.0**30], pa.float32()), pa.array([2**30]), 2**30, 2),
        (pa.array([Decimal(2**53 + 1)]), pa.array([None], pa.float64()), 2**53 + 1, 1),
        (pa.array([Decimal(2**53 + 1)]), pa.array([np.nan]), 2**53 + 1, 1),
        (pa.array([Decimal("0.3")]), pa.array([0.3]), 0.3, 2),
        (pa.array([Decimal(2**53 + 1)]), pa.array([2**53 + 1]), 2**53 + 1, 2),
        (pa.array(["a"]), pa.array([None], pa.float64()), "a", 1),
    ],
)
def test_parts_have_the_keys_that_concat_gives(cli, first, second, key, count, step):
    path = parts_with(*[first, second][::step])
    stacked = wk.concat([wk.read(f"parts/{place}.parquet", wk.Count("y")) for place in (0, 1)])
    wanted = wk.aggregate(stacked).frame[["k", "y"]].to_numpy(object, na_value=None).tolist()
    assert [key, count] in wanted
    assert read_and_streamed(cli, path) == [wanted] * 2


@pytest.mark.parametrize(
    "columns",
    [
        ([Decimal(2**53 + 1), Decimal(2**53)], [0.5]),
        ([Decimal(2**53 + 1)], [np.nan, 0.5]),
        ([Decimal(1), Decimal(2**53 + 1)], [0.5]),
        ([1, 2**53 + 1], [0.5]),
        (["a"], [b"a"]),
        ([[Decimal(2**53 + 1)]], [[0.5]]),
    ],
)
def test_parts_whose_values_could_change_are_refused(cli, columns):
    with pytest.raises((wk.UnreadableFile, wk.InexactConversion), match='column "k"'):
        wk.read(parts_with(*columns), wk.Count("y"))


def test_a_role_column_may_be_decimal_in_only_some_parts(cli):
    path = parts_with([Decimal("1.5")], [0.5])
    assert wk.read(path, wk.Measurement("k")).frame.k.tolist() == [1.5, 0.5]


@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.xlsx"])
def test_rows_with_no_columns_are_not_written(tmp_path, name):
    data = wk.validate(pd.DataFrame({"g": list("aab")}), wk.Rows()).select()
    with pytest.raises(wk.Unsupported, match="no columns"):
        wk.write(data, tmp_path / name)
    assert not list(tmp_path.iterdir())
    wk.write(wk.compress(data), tmp_path / name)
    assert wk.read_table(tmp_path / name).to_numpy().tolist() == [[3]]


@pytest.mark.parametrize(
    "values", [pa.array([2**53 + 1, 2**53, None]), pa.array([1, 2, None], pa.decimal128(18, 2))]
)
def test_levels_with_a_gap_keep_their_type(tmp_path, values):
    data = wk.validate(pa.table({"k": values.dictionary_encode(), "y": [1, 2, 3]}), wk.Count("y"))
    wk.write(data, path := tmp_path / "t.parquet")
    assert pq.read_table(path)["k"].combine_chunks().equals(values)
    assert pa.table(wk.read(path))["k"].combine_chunks().dictionary_decode().equals(values)


@pytest.mark.parametrize("name", ["t.parquet", "t.dta"])
def test_a_total_is_found_above_blank_rows(tmp_path, monkeypatch, name):
    monkeypatch.setattr("weightkinds.io.parquet._CELLS_IN_A_BLOCK", 8)
    frame = pd.DataFrame({"g": ["a", "b", "Total", "", "Source"], "y": [1, 2, 3, None, None]})
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=2)
    frame.to_stata(tmp_path / "t.dta", write_index=False)
    with pytest.raises(wk.UnreadableFile, match="Total"):
        wk.read(tmp_path / name, wk.Count("y"), missing="drop")
    with pytest.warns(UserWarning, match="Total|missing"):
        data = wk.read(tmp_path / name, wk.Count("y"), missing="drop", drop_totals=True)
    assert (data.frame.y.tolist(), data.n_dropped) == ([1, 2], 2)


def write_files(folder, *tables):
    for number, columns in enumerate(tables):
        pq.write_table(pa.table(columns), folder / f"{number}.parquet")


@pytest.mark.parametrize("large", [np.float32([123456792]), np.float16([65504])], ids=str)
def test_a_large_whole_number_in_a_short_float_keeps_its_digits(tmp_path, large):
    parts = [{"k": large, "y": large}, {"k": [5], "y": [5]}]
    write_files(tmp_path, *parts)
    exact = int(large[0])
    expected = {"k": [exact, 5], "y": [exact, 5]}
    assert wk.read(tmp_path, wk.Count("y")).frame.to_dict("list") == expected
    datasets = [wk.validate(pd.DataFrame(part), wk.Count("y")) for part in parts]
    assert wk.concat(datasets).frame.to_dict("list") == expected
    assert len(datasets[0].filter(f"k == {exact}")) == 1


def test_a_measurement_may_be_a_float32_in_one_file_and_a_long_decimal_in_another(tmp_path):
    write_files(tmp_path, {"y": np.float32([0.5])}, {"y": [Decimal("0." + "3" * 21)]})
    values = wk.read(tmp_path, wk.Measurement("y")).frame["y"].tolist()
    assert values == pytest.approx([0.5, 1 / 3], rel=1e-15)


def test_lists_of_integers_and_of_floats_in_two_files_are_one_column(tmp_path):
    write_files(tmp_path, {"k": [[1]], "y": [1]}, {"k": [[1.5]], "y": [2]})
    assert wk.read(tmp_path, wk.Count("y")).frame["k"].tolist() == [[1.0], [1.5]]


def test_a_long_integer_in_a_list_is_not_rounded_to_a_float(tmp_path):
    write_files(tmp_path, {"k": [[2**53 + 1]], "y": [1]}, {"k": [[1.5]], "y": [2]})
    with pytest.raises(wk.UnreadableFile):
        wk.read(tmp_path, wk.Count("y"))
