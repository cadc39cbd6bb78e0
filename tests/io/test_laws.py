"""What holds for every file."""

import csv
import io
import random
import unicodedata
import zipfile

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import weightkinds as wk
from weightkinds.io.reading import opened
from weightkinds.io.source import Wanted, decoded

TRICKY = [
    "NA",
    "nan",
    "TRUE",
    "250.1",
    "250.10",
    "1E2",
    "+44",
    "007",
    "1,250",
    "5%",
    "=1+1",
    "#N/A",
]
TRICKY += ["Total", "_x0041_", 'a "b"', '"', "a,b", "a;b", "two\nlines", "a\tb", "Łódź", "---", "."]
# Reading trims text and composes its accents, so these are the labels that it can give.
LABELS = st.sampled_from(TRICKY) | st.text(
    st.characters(categories=["L", "N", "P", "S", "Zs"]), max_size=6
).map(lambda text: unicodedata.normalize("NFC", text).strip() or "x")
COLUMNS = {
    "str": LABELS,
    "Int64": st.integers(-(10**15), 10**15),
    "float64": st.floats(allow_nan=False) | st.sampled_from([1.25, 1.234, 1000.0, 0.001]),
    "boolean": st.booleans(),
}


def cells(frame):
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    return [list(frame), *([(isinstance(cell, bool), cell) for cell in row] for row in rows)]


@st.composite
def tables(draw):
    rows = draw(st.integers(1, 6))

    def column(values, dtype):
        return pd.array(draw(st.lists(values, min_size=rows, max_size=rows)), dtype)

    types = draw(st.dictionaries(LABELS, st.sampled_from(list(COLUMNS)), max_size=4))
    frame = pd.DataFrame({name: column(st.none() | COLUMNS[t], t) for name, t in types.items()})
    frame = frame.assign(y=column(st.integers(0, 3000), "int64"))
    return wk.validate(frame[draw(st.permutations(list(frame)))], wk.Count("y"))


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.xlsx", "t.parquet"])
@settings(max_examples=60)
@given(tables())
def test_what_write_wrote_read_gives_back_or_refuses(tmp_path, name, data):
    """It may first ask about a row that looks like a total, or a cell such as 1.250."""
    wk.write(data, tmp_path / name)
    try:
        back = wk.read(tmp_path / name, data.layout)
    except wk.UnreadableFile as error:
        if "looks like" not in str(error) and "decimal=" not in str(error):
            raise
        text = list(data.frame.select_dtypes("str"))
        back = wk.read(tmp_path / name, data.layout, keep_totals=True, text=text, decimal=".")
    assert cells(back.frame) == cells(data.frame)


@settings(max_examples=40)
@given(
    st.lists(st.text('ab," \n;', max_size=5).map("<{}>".format), min_size=1, max_size=30),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-16"]),
    st.integers(12, 60),
)
def test_where_the_text_is_cut_changes_nothing(tmp_path, monkeypatch, labels, end, encoding, size):
    monkeypatch.setattr("weightkinds.io.text.delimited._BATCH_BYTES", size)
    monkeypatch.setattr("weightkinds.io.text.delimited._BATCHES_IN_A_BLOCK", 1)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([("y", "é"), *enumerate(labels)])
    (path := tmp_path / "t.csv").write_bytes(text.getvalue().replace("\n", end).encode(encoding))
    with opened(path, Wanted(wk.Count("y")), {"delimiter": ","}) as source:
        whole = source.whole()
    assert whole.frame["é"].tolist() == labels
    spans = [1 + label.count("\n") for label in labels]
    assert whole.lines.tolist() == (2 + np.cumsum([0, *spans[:-1]])).tolist()


def test_types_that_change_late_cost_a_few_passes_and_then_hold(tmp_path, monkeypatch):
    monkeypatch.setattr("weightkinds.io.text.delimited._BATCH_BYTES", 500)
    monkeypatch.setattr("weightkinds.io.text.delimited._BATCHES_IN_A_BLOCK", 1)
    late = {f"x{n}": np.where(np.arange(300) > 16 * n, 0.5, np.nan) for n in range(16)}
    pd.DataFrame(late).assign(y=1).to_csv(tmp_path / "t.csv", index=False)
    with opened(tmp_path / "t.csv", Wanted(), {}) as source:
        passes = []

        def job():
            passes.append(None)
            return list(source.map(lambda block: cells(decoded(block.frame))))

        first = source.run(job)
        assert len(passes) < 8 < len(first)
        assert (source.run(job), source.pass_number) == (first, 2)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.zip", "t.parquet", "t.xlsx", "t.sav", "t.dta"])
def test_damage_never_gives_a_bare_exception(tmp_path, beetles, name):
    path = tmp_path / name
    if name == "t.zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("t.csv", beetles.frame.to_csv(index=False))
    elif unchecked := getattr(pyreadstat, f"write_{name[2:]}", None):
        unchecked(beetles.frame.copy(), str(path))
    else:
        wk.write(beetles, path)
    sound, draw, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(40):
        damaged = bytearray(sound)
        damaged[draw.randrange(len(sound))] ^= 1 << draw.randrange(8)
        path.write_bytes(damaged[: draw.choice([None, None, draw.randrange(len(sound))])])
        try:
            back = wk.read(path, beetles.layout)
        except wk.WeightKindsError:
            refused += 1
        else:
            # Stata and SPSS have no checksums, and Parquet has none for its columns' names.
            assert name in ("t.sav", "t.dta") or np.array_equal(back.frame, beetles.frame)
    assert refused
