import bz2
import csv
import gzip
import lzma
import re
import sqlite3
import struct
import zipfile
from contextlib import closing
from itertools import starmap

import numpy as np
import openpyxl
import pandas as pd
import pytest

import weightkinds as wk
from weightkinds.io.reading import opened
from weightkinds.io.source import Wanted

LAYOUT = wk.Binomial("killed", trials="n")
CLEAN = (
    "site,country,zip,dose,n,killed\n"
    "Zürich,NA,02134,1.6907,1590,6\n"
    "Orléans,DE,10115,0.25,60,13\n"
    "Köln,FR,75001,1.25,62,18\n"
)
WANTED = pd.DataFrame(
    {
        "site": ["Zürich", "Orléans", "Köln"],
        "country": ["NA", "DE", "FR"],
        "zip": ["02134", "10115", "75001"],
        "dose": [1.6907, 0.25, 1.25],
        "n": [1590, 60, 62],
        "killed": [6, 13, 18],
    }
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "thousands spaces": EUROPEAN.replace("1590", "1\u00a0590"),
    "percent": CLEAN.replace("1.6907", "169.07%").replace("0.25", "25%").replace("1.25", "125 %"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "combining accents": CLEAN.replace("ü", "u\u0308"),
    "title": "Beetles, by site\n\n" + CLEAN,
    "padded title": "Beetles,,,,,\nExported,2024-01-01,,,,\n,,,,,\n" + CLEAN,
    "group names": "where,,,what,,\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "blank rows": CLEAN.replace("\nK", "\n\n   \n,,,,,\nK") + "\n,,\n",
    "spaces": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace(",", ", ").replace("DE", '"DE"'),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace("killed,", "killed"),
    "a note": CLEAN + "Source: ours\n",
    "a block of notes": CLEAN + '"---"\n' + '"A remark, in quotes."\n' * 20,
    "padded notes": CLEAN + ",,,,,\nNotes,,,,,\nDoses are logarithms,,,,,\n",
    "aligned by spaces": "  " + CLEAN.replace(",", "   ").replace("\nK", " \n K"),
    "row numbers": "".join(f"{n or ''},{row}\n" for n, row in enumerate(CLEAN.splitlines())),
    "whole numbers with points": CLEAN.replace(",60,", ",60.0,"),
}


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(save, form):
    path = save(SAVED[form])
    pd.testing.assert_frame_equal(wk.read(path, LAYOUT).frame, WANTED)
    pd.testing.assert_frame_equal(wk.read_table(path), WANTED, check_dtype=False)


def test_a_layout_matches_headers_in_any_case(save):
    path = save(CLEAN.replace("n,killed", " N , Killed"))
    pd.testing.assert_frame_equal(wk.read(path, LAYOUT).frame, WANTED)


def test_compressed_files(save, tmp_path):
    paths = [
        save(m.compress(CLEAN.encode()), f"t.csv.{s}")
        for m, s in ((gzip, "gz"), (bz2, "bz2"), (lzma, "xz"))
    ]
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", CLEAN)
    for path in (*paths, save(gzip.compress(CLEAN.encode())), tmp_path / "t.zip"):
        pd.testing.assert_frame_equal(wk.read_table(path), WANTED)
    with pytest.raises(wk.UnreadableFile):
        wk.read_table(save(gzip.compress(CLEAN.encode())[:-20], "cut.csv.gz"))


@pytest.mark.parametrize(
    ("text", "line", "settle", "rows"),
    [
        ("x;n;killed\n1;1.250;6\n", 2, {"decimal": ","}, 1),
        ("x\tn\tkilled\n1\t5\t1\n1.250\t5\t2\n", 3, {"decimal": "."}, 2),
        ('x,n,killed\n"1,250",5,2\n', 2, {"decimal": ","}, 1),
        ("x,n,killed\n1,950,2\n1,2.000,2\n", 3, {"decimal": ","}, 2),
        (CLEAN + "Bonn,DE,53111,1,5,2,9\n", 5, {"skip_lines": [5]}, 3),
        (CLEAN + "Bonn\n", 5, {"skip_lines": [5]}, 3),
        (CLEAN + "New York\n", 5, {"skip_lines": [5]}, 3),
        (CLEAN + "Frankfurt am Ma", 5, {"skip_lines": [5]}, 3),
        (CLEAN + "\nsite,area\nKöln,405\n", 6, {"skip_lines": ["6-"]}, 3),
        (CLEAN + "\nsite,area\nKöln,405\n", 6, {"skip_lines": [range(6, 8), "2-3"]}, 1),
        (EUROPEAN.replace("1590", "1.590"), 2, {"decimal": ","}, 3),
        ("x\tg\tn\tkilled\n1.250\t1,2\t5\t1\n", 2, {"decimal": ".", "text": ["g"]}, 1),
        ("x;z;n;killed\n0,5;1.250;5;1\n1;1,250;5;1\n", 3, {"decimal": ","}, 2),
        ("g,dead,n\na,1,5\ng,killed,n\nc,1,5\n", 1, {"header": 3}, 1),
        ("g,n,killed\nShell,5,1\nTotal,6,2\nBP,7,3\n", 3, {"keep_totals": True}, 3),
        ("g,n,killed\nTotal,5,1\nHDL,6,2\nTotal,7,3\n", 2, {"keep_totals": True}, 3),
        (CLEAN + "\nTotal,,,,1712,37\n", 6, {"skip_lines": [6]}, 3),
        (CLEAN + ",,,,1712,37\n", 5, {"keep_totals": True}, 4),
        (CLEAN + "All sites,,,,1712,37\n", 5, {"skip_lines": [5]}, 3),
        (CLEAN.replace("\nZ", "\nTotal,,,,1712,37\nZ"), 2, {"skip_lines": [2]}, 3),
        ("x,n,killed\n1,5,1\n2,5,2\nTotal,10,3\n", 4, {"skip_lines": [4]}, 2),
        (",g,killed,n\n0,a,3,20\n1,b,5,20\n2,,8,40\n", 4, {"skip_lines": [4]}, 2),
        (CLEAN + "Yhteensä,,,,1712,37\n", 5, {"skip_lines": [5]}, 3),
        ('g,x,killed,n\n"1,2",1.250,1,2\n', 2, {"text": ["g"]}, 1),
        ('g,x,killed,n\n"1,2",0.5,1,2\n', 2, {"text": ["g"]}, 1),
        (CLEAN.replace("0.25", "low"), 3, {"text": ["dose"]}, 3),
        (CLEAN.replace("0.25", "-"), 3, {"na": ["-"]}, 3),
        (CLEAN.replace("0.25", "25%"), 3, {"skip_lines": [3]}, 2),
        ('x,n,killed\n"two\nlines",5,1\nb,5\n', 4, {"skip_lines": [4]}, 1),
    ],
)
def test_a_doubt_names_its_line_and_an_option_settles_it(save, text, line, settle, rows):
    with pytest.raises(wk.UnreadableFile, match=f"[Ll]ine {line}\\b"):
        wk.read(save(text), LAYOUT)
    assert len(wk.read(save(text), LAYOUT, **settle)) == rows


@pytest.mark.parametrize(
    "text",
    [
        "g,n,killed\nFlu,5,1\nAll other,6,2\nSummer,7,3\n",
        "g,n,killed\na,10,1\nb,10,2\nc,20,3\n",
        'g,n,killed\n5" disk,5,1\n"Big" Joe,6,2\n"a ""b"", c",7,3\n',
        "g,n,killed\nALL,20,10\nAML,25,4\nCML,30,6\n",
        "g,n,killed\n0,5,1\n1-5,6,2\n6+,7,3\n",
        "g,n,killed\n1.250,5,1\n2.500,6,2\n3.750,7,3\n",
    ],
)
def test_ordinary_files_are_not_refused(save, text):
    assert len(wk.read(save(text), LAYOUT)) == 3


@pytest.mark.parametrize(
    "text",
    [
        'n,killed,x\n5,1,"a\n6,2,b\n',
        'n,killed,x\n5,1,"a\n6,2,"b\n7,3,c\n',
        'x,n,killed\n",5,1\n",6,2\nSouth,7,3\n',
        'x\tn\tkilled\n"Heroes\t5\t1\nLow\t6\t2\nSingle 12"\t7\t3\n',
    ],
)
def test_an_unclosed_quote_cannot_swallow_rows(save, text):
    with pytest.raises(wk.UnreadableFile, match="Line 2"):
        wk.read(save(text), LAYOUT)


@pytest.mark.parametrize("content", [b"", b"\n\n", bytes(range(256)) * 9, b"PAR1 and no more"])
def test_what_is_no_table(save, content):
    with pytest.raises((wk.UnreadableFile, wk.InvalidData)):
        wk.read(save(content), LAYOUT)


def test_invalid_rows_are_cited_by_line(save):
    with pytest.raises(wk.InvalidData) as caught:
        wk.read(save("Title\n\nn,killed\n5,1\n\n5,six\n5,9\n"), LAYOUT)
    found = [(each.rule, each.rows, each.lines) for each in caught.value.report.violations]
    assert found == [("numeric", (1,), (6,)), ("successes-at-most-trials", (2,), (7,))]


@pytest.mark.parametrize(
    ("usual", "late", "wanted"),
    [
        ("12", "2.5", [12, 2.5]),
        ("12", "007", ["12", "007"]),
        ("0.5", "007.10", ["0.5", "007.10"]),
        ("12", "1" * 25, ["12", "1" * 25]),
        ("12", '"2,5"', [12, 2.5]),
        ("NA", "3", [-1, 3]),
        ("", "word", [-1, "word"]),
        ("word", '"two\nlines"', ["word", "two\nlines"]),
    ],
)
def test_a_late_cell_changes_the_whole_column(save, usual, late, wanted):
    frame = wk.read_table(save("x,y\n" + f"{usual},{'p' * 500}\n" * 5000 + f"{late},p\n"))
    assert (len(frame), frame.x.astype(object).fillna(-1).iloc[[0, -1]].tolist()) == (5001, wanted)


@pytest.mark.parametrize("late", ["0x1F,p", "twelve,p", "1,p,3"])
def test_a_late_fault_is_cited_by_line(save, late):
    with pytest.raises(wk.UnreadableFile, match=r"ine 5003\b"):
        wk.read_table(save("x,y\n\n" + f"12,{'p' * 500}\n" * 5000 + late))


def test_percent_signs_follow_the_layout(save, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["p", "n"])
    book.active.append([0.25, 10_000])
    book.active["A2"].number_format = "0%"
    book.save(tmp_path / "shown.xlsx")
    for path in (save("p,n\n25%,10000\n"), tmp_path / "shown.xlsx"):
        for percent in (False, True):
            data = wk.read(path, wk.Proportion("p", trials="n", percent=percent))
            assert wk.aggregate(data).frame.successes.item() == 2500


def test_booleans_and_large_identifiers(save):
    frame = wk.read_table(save(f"a,b\nTRUE,{2**55 + 1}\nfalse,NA\n"))
    assert (frame.a.tolist(), frame.b[0]) == ([True, False], 2**55 + 1)


def test_sheets(tmp_path):
    rows = [list(WANTED), *WANTED.to_numpy().tolist()]
    shifted = [["A title"], [], *([None, *row] for row in rows)]
    as_text = list(csv.reader(EUROPEAN.splitlines(), delimiter=";"))
    for sheets in ({"a": rows}, {"notes": [["About"], ["this"]], "a": shifted}, {"a": as_text}):
        path = workbook(tmp_path / "t.xlsx", **sheets)
        pd.testing.assert_frame_equal(wk.read_table(path), WANTED)
    path = workbook(tmp_path / "t.xlsx", first=rows, second=rows[:2])
    with pytest.raises(wk.UnreadableFile, match="--sheet"):
        wk.read(path, LAYOUT)
    assert len(wk.read(path, LAYOUT, sheet="Second")) == 1


def test_a_number_in_a_sheet_is_never_ambiguous(tmp_path):
    path = workbook(tmp_path / "t.xlsx", a=[["x", "y"], [1.234, "0,5"], [1e-7, 2.125]])
    np.testing.assert_array_equal(wk.read_table(path), [[1.234, 0.5], [1e-7, 2.125]])


@pytest.mark.parametrize(
    "text", ['"","y"\n"1",1\n"2",0\n', ",y\n0,1\n1,0\n", '"y"\t"g"\n"1"\t1\t"a"\n"2"\t0\t"b"\n']
)
def test_row_names_from_pandas_and_r(save, text):
    assert wk.read_table(save(text)).y.tolist() == [1, 0]
    assert wk.read(save(text), wk.Bernoulli("y")).frame.y.tolist() == [1, 0]


@pytest.mark.parametrize("text", ["name,,sex,note\nann,x,f,y\nbob,1,m,z\n", "y\n1,5\n2,5\n3,25\n"])
def test_no_row_of_data_is_silently_taken_for_the_header(save, text):
    with pytest.raises(wk.UnreadableFile, match="line 1 or on line 2"):
        wk.read_table(save(text))


@pytest.mark.parametrize("word", ["Tromsø", "España", "£5", "5 €", "µg", "Île"])
def test_windows_text_needs_its_encoding(save, word):
    path = save(f"g;n\n{word};1\nOslo;2\n".encode("cp1252"))
    with pytest.raises(wk.UnreadableFile, match=r"(?s)Line 2 .*cp1252"):
        wk.read_table(path)
    assert wk.read_table(path, encoding="cp1252").g[0] == word


def test_another_code_page_is_named(save):
    assert (
        wk.read_table(save("g;n\nКазань;1\n".encode("cp1251")), encoding="cp1251").g[0] == "Казань"
    )


@pytest.mark.parametrize("last", ['"b"', '"two\n,NA,\nlines"'])
def test_a_bare_na_among_quoted_text_is_missing(save, last):
    frame = wk.read_table(save(f'"g","y"\n"NA",1\nNA,NA\n{last},3\n'))
    assert frame.g.fillna("missing").tolist() == ["NA", "missing", last.strip('"')]
    assert frame.y.isna().tolist() == [False, True, False]


def test_rows_that_only_look_blank_are_not_lost(save, tmp_path):
    paths = [save('y\n1\n""\n3\n')]
    for place, cell in enumerate(("#DIV/0!", "=1/0")):
        paths.append(workbook(tmp_path / f"{place}.xlsx", a=[["y"], [1], [cell], [3], [cell]]))
    for path in paths:
        with pytest.raises(wk.InvalidData, match="line 3"):
            wk.read(path, wk.Measurement("y"))


def test_a_late_padded_quote(save):
    assert set(wk.read_table(save("n,g\n" + "1,b\n" * 300 + '1, "b"\n')).g) == {"b"}


def test_a_bare_na_is_missing_in_a_wide_file_too(save):
    header = ",".join(f'"x{place}"' for place in range(900))
    rows = "".join(label + ",12.5" * 899 + "\n" for label in ('"a"', "NA", '"b"'))
    assert wk.read_table(save(f"{header}\n{rows}")).x0.isna().tolist() == [False, True, False]


@pytest.mark.parametrize(
    "pair", [("250.1", "250.10"), ("44", "+44"), ("1e2", "10E1"), ("1000", "1 000"), ("2", "2.0")]
)
@pytest.mark.parametrize("between", [0, 5000])
def test_two_spellings_never_become_one_key(save, pair, between):
    path = save(f"g,y,z\n{pair[0]},1,p\n" + f"7,1,{'p' * 200}\n" * between + f"{pair[1]},1,p\n")
    with pytest.raises(wk.UnreadableFile, match=f"line {between + 3}") as caught:
        wk.read(path, wk.Count("y"))
    assert all(f'"{each}"' in str(caught.value) for each in pair)
    assert wk.read_table(path, text=["g"]).g.iloc[[0, -1]].tolist() == list(pair)
    assert wk.read_table(path, numbers=["g"]).g.iloc[[0, -1]].nunique() == 1


@pytest.mark.parametrize(
    "pair",
    [
        ("250.1", "250.10"),
        ("250.10", "250.1"),
        ("2", "2.0"),
        ("2", "2."),
        ("-0.5", "-.5"),
        ("4.5", "+4.5"),
        ("1e2", "100"),
        ("1e-05", "0.00001"),
        ("9007199254740992", "9007199254740993"),
    ],
)
def test_two_spellings_are_found_after_any_number_of_others(save, monkeypatch, pair):
    monkeypatch.setattr("weightkinds.io.grids.spellings._FEW", 20)
    monkeypatch.setattr("weightkinds.io.text.delimited._BATCH_BYTES", 200)
    monkeypatch.setattr("weightkinds.io.text.delimited._BATCHES_IN_A_BLOCK", 1)
    others = [f"{n}.25" for n in range(200)]
    cells = [*others[:100], pair[0], *others[100:], pair[1]]
    with pytest.raises(wk.UnreadableFile, match=re.escape(f'"{pair[0]}" and, on line 203')):
        wk.read_table(save("\n".join(["g", *cells])))
    assert len(wk.read_table(save("\n".join(["g", *cells[:-1]])))) == 201


@pytest.mark.parametrize("spell", [repr, "{:.3f}".format, "{:.6g}".format])
def test_numbers_in_one_style_are_not_all_kept_for_comparing(save, spell):
    numbers = [2.0, 1e-7, 0.0, *np.random.default_rng(0).normal(500, 90, 150_000).tolist()]
    with opened(save("\n".join(["x", *map(spell, numbers)])), Wanted(), {}) as source:
        assert len(source.whole().frame) == len(numbers)
    spellings = source._columns["x"].spellings
    assert (spellings.skipped, spellings.mixed) == (True, False)


def test_spellings_that_are_no_doubt(save):
    frame = wk.read(save("x,y\n-0.0,1\n0.0,1.0\n1.50,2\n2,2\n"), wk.Count("y")).frame
    assert frame.to_numpy().tolist() == [[0, 1], [0, 1], [1.5, 2], [2, 2]]
    assert wk.read(save('g,y\na,"1,590"\n'), wk.Count("y")).frame.y.item() == 1590


def test_text_is_text_where_the_file_also_has_numbers(save, tmp_path):
    sheet = workbook(tmp_path / "t.xlsx", a=[["g", "y", "x"], ["1.50", "2", 3]])
    for path in (save('"g","y","x"\n"1.50","2",3\n'), sheet):
        assert wk.read(path, wk.Count("y")).frame.iloc[0].tolist() == ["1.50", 2, 3]
        assert wk.read_table(path, numbers=["g"]).g.item() == 1.5
    assert wk.read_table(save('"g","y"\n"1.50","2"\n')).g.item() == 1.5
    commas = workbook(tmp_path / "t.xlsx", a=[["x", "y"], ["1,5", 3]])
    with pytest.raises(wk.UnreadableFile, match="stored as text"):
        wk.read_table(commas)
    assert wk.read_table(commas, decimal=",").x.item() == 1.5


@pytest.mark.parametrize(
    "label",
    ["Total", "TOTAL:", "Subtotal", "North Total", "Total North", "All", "All ages", "Insgesamt"],
)
@pytest.mark.parametrize("place", [0, 2])
def test_a_labelled_total_needs_the_users_word_though_it_does_not_add_up(save, label, place):
    rows = ["North,1,20", "South,2,30"]
    rows.insert(place, f"{label},,57")
    path = save("\n".join(["g,x,y", *rows]))
    with pytest.raises(wk.UnreadableFile, match=f"Line {place + 2} looks like a total"):
        wk.read(path, wk.Count("y"))
    with pytest.warns(UserWarning, match=f'1 row of totals, labelled "{label}"'):
        frame = wk.read(path, wk.Count("y"), drop_totals=True).frame
    assert (frame.y.tolist(), frame.x.dtype) == ([20, 30], "int64")
    assert len(wk.read(path, wk.Count("y"), keep_totals=True)) == 3


def test_margins_are_dropped_and_bare_sums_and_doubtful_labels_are_not(save):
    margins = "a,b,y\n1,u,3\n1,v,4\n1,Total,7\n2,u,5\n2,v,9\n2,Total,14\nTotal,Total,21\n"
    with pytest.warns(UserWarning, match="3 rows"):
        assert wk.read_table(save(margins), drop_totals=True).a.tolist() == [1, 1, 2, 2]
    with pytest.raises(wk.UnreadableFile, match=r"(?s)Line 5 .*skip_lines"):
        wk.read(save(CLEAN + ",,,,1712,37\n"), LAYOUT, drop_totals=True)
    knees = save("g,y\nPartial knee,1\nTotal knee,2\nTotal,3\n")
    with pytest.raises(wk.UnreadableFile, match="Total knee"):
        wk.read_table(knees, drop_totals=True)
    with pytest.warns(UserWarning, match="1 row"):
        assert len(wk.read_table(knees, drop_totals=True, keep_totals=True)) == 2


@pytest.mark.parametrize(
    "text", ['"g" "y"\n"fiat" "a b" 1\n"ford" "c" 2\n', "   g  y\n0  a  1\n1  c  2\n"]
)
def test_row_names_are_no_covariate_unless_they_are_asked_for(save, text):
    assert list(wk.read_table(save(text))) == ["g", "y"]
    assert list(wk.read_table(save(text), text=["column_1"])) == ["column_1", "g", "y"]


def test_what_only_resembles_an_index_a_note_or_a_title_is_kept(save):
    assert wk.read_table(save(",y\n2001,2\n2002,4\n")).column_1.tolist() == [2001, 2002]
    assert wk.read_table(save("g,y\na,2\n\nNew York,\n")).g.tolist() == ["a", "New York"]
    assert wk.read_table(save("g\nAnn Lee\nBo Ek\n")).g.tolist() == ["Ann Lee", "Bo Ek"]


def test_a_file_that_ends_inside_a_quote(save):
    with pytest.raises(wk.UnreadableFile, match="Line 302"):
        wk.read_table(save("y,g\n" + '1,"abc"\n' * 300 + '1,"ab'))


def test_a_late_bad_byte_is_cited_by_line(save):
    with pytest.raises(wk.UnreadableFile, match="Line 100002 "):
        wk.read_table(save(("g,y\r\n" + "Zürich,12\r\n" * 100_000).encode() + b"Z\xfcrich,1"))


def test_several_files_share_their_types(save, tmp_path):
    save("zip,y\n10115,1\n", "day2.csv"), save("Y;Zip\n2;02134\n", "day10.csv")
    frame = wk.read(tmp_path / "day*.csv", wk.Count("y")).frame
    assert frame.to_dict("list") == {"zip": ["10115", "02134"], "y": [1, 2]}
    with pytest.raises(wk.UnreadableFile, match=r"line 2 of .*b\.csv"):
        wk.read_table([save("g,y\n250.1,1\n", "a.csv"), save("g,y\n250.10,1\n", "b.csv")])


def test_merged_labels_hold_for_their_rows_and_merged_counts_do_not(tmp_path):
    path = workbook(tmp_path / "t.xlsx", a=[["g", "x", "y"], ["a", 5, 1], [None, None, 2]])
    book = openpyxl.load_workbook(path)
    for cells in ("A2:A3", "B2:B3"):
        book.active.merge_cells(cells)
    book.save(path)
    assert wk.read(path, wk.Count("y")).frame.to_numpy().tolist() == [["a", 5, 1], ["a", 5, 2]]
    with pytest.raises(wk.InvalidData, match="missing"):
        wk.read(path, wk.Count("x"))


def test_a_stray_cell_is_refused_only_on_its_own_sheet(tmp_path):
    book = openpyxl.load_workbook(path := workbook(tmp_path / "t.xlsx", a=[["y"], [1]], b=[]))
    book["b"]["XFD1048576"] = " "
    book.save(path)
    assert len(wk.read_table(path, sheet="a")) == 1
    with pytest.raises(wk.OversizedFile, match="row 1,048,576"):
        wk.read_table(path, sheet="b")


def test_a_formula_with_a_placeholder_for_its_result(tmp_path):
    path = workbook(tmp_path / "a.xlsx", a=[["y"], [1], ["=7+8"]])
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>0</v>", old.read(name)))
    with pytest.raises(wk.InvalidData, match="never calculated"):
        wk.read(tmp_path / "b.xlsx", wk.Count("y"))
    with pytest.raises(wk.UnreadableFile, match="never calculated"):
        wk.read_table(workbook(tmp_path / "c.xlsx", a=[["x", "y"], ["=2*B2", 1]]))


def open_document(path, cell, row=""):
    spaces = ("office", "table", "text")
    declared = " ".join(
        f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in spaces
    )
    word = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    ten = '<table:table-cell office:value-type="float" office:value="10"/>'
    rows = f"<table:table-row>{word.format('n')}{word.format('p')}</table:table-row>"
    rows += f"<table:table-row {row}>{ten}<table:table-cell {cell}/></table:table-row>"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {declared}><office:body><office:spreadsheet>"
            f'<table:table table:name="a">{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return path


def test_repeated_cells_are_counted_before_they_are_made(tmp_path):
    cell = 'office:value-type="float" office:value="2" table:number-columns-repeated="95"'
    path = open_document(tmp_path / "t.ods", cell, 'table:number-rows-repeated="1000000"')
    with pytest.raises(wk.OversizedFile, match="row 1,000,001 and column 96"):
        wk.read_table(path)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ('office:value-type="percentage" office:value="0.2"', "percent format"),
        ('table:number-rows-spanned="2"', "merged cells"),
        ('table:formula="of:=7+8"', "never calculated"),
        ('office:value-type="string" calcext:value-type="error"', "error cell"),
    ],
)
def test_what_only_xlsx_can_tell_is_refused_in_other_workbooks(tmp_path, cell, cause):
    layout = wk.Proportion("p", trials="n", percent=True)
    sound = open_document(tmp_path / "a.ods", 'office:value-type="float" office:value="20"')
    assert wk.read(sound, layout).frame.p.item() == 20
    with pytest.raises(wk.UnreadableFile, match=cause):
        wk.read(open_document(tmp_path / "b.ods", cell), layout)


def binary_workbook(path, rows, merged=(), last_row=None):
    """An .xlsb file, record by record. None is the error #REF!, and "" is no cell."""

    def record(kind, body=b""):
        return (
            bytes([kind] if kind < 128 else [kind % 128 + 128, kind // 128])
            + bytes([len(body)])
            + body
        )

    def text(words):
        return struct.pack("<I", len(words)) + words.encode("utf-16-le")

    def cell(column, value):
        place = struct.pack("<2I", column, 0)
        if isinstance(value, str):
            return record(6, place + text(value)) if value else b""
        return (
            record(3, place + b"\x17")
            if value is None
            else record(5, place + struct.pack("<d", value))
        )

    extent = struct.pack("<4I", 0, last_row or len(rows) - 1, 0, len(rows[0]) - 1)
    sheet = record(129) + record(148, extent) + record(145)
    for place, row in enumerate(rows):
        sheet += record(0, struct.pack("<I13x", place)) + b"".join(starmap(cell, enumerate(row)))
    ranges = b"".join(record(176, struct.pack("<4I", *each)) for each in merged)
    sheet += record(146) + record(177, struct.pack("<I", len(merged))) + ranges + record(178)
    tab = record(156, struct.pack("<2I", 0, 1) + text("r1") + text("a"))
    link = '<Relationship Id="r1" Target="worksheets/sheet1.bin"/>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(
            "xl/workbook.bin", record(131) + record(143) + tab + record(144) + record(132)
        )
        archive.writestr("xl/_rels/workbook.bin.rels", f"<Relationships>{link}</Relationships>")
        archive.writestr("xl/worksheets/sheet1.bin", sheet + record(130))
    return path


def test_a_binary_workbook(tmp_path):
    path, rows = tmp_path / "t.xlsb", [["g", "y"], ["a", 1], ["", 2]]
    frame = wk.read_table(binary_workbook(path, rows, merged=[(1, 2, 0, 0)]))
    assert frame.to_numpy().tolist() == [["a", 1], ["a", 2]]
    with pytest.raises(wk.InvalidData, match="#REF"):
        wk.read(binary_workbook(path, [*rows, [None, None]]), wk.Count("y"))
    with pytest.raises(wk.OversizedFile, match="row 1,000,001"):
        wk.read_table(binary_workbook(path, [["y", *[""] * 30]], last_row=10**6))


@pytest.mark.parametrize("end", [",", ";"])
def test_a_blank_line_is_no_row_of_a_single_column(save, end):
    assert wk.read_table(save(f"y\n1{end}\n\n2{end}\n3{end}\n\n")).y.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "text", ["x;y\n-999.0;1\n4.5;2\n", "x;y\n-999,00;1\n4,5;2\n", "x;y\n-9.99e2;1\n4.5;2\n"]
)
def test_a_number_that_means_missing_does_so_in_any_spelling(save, text):
    np.testing.assert_array_equal(wk.read_table(save(text), na=["?", "-999"]).x, [np.nan, 4.5])
    assert wk.read_table(save(text), na=["-999"], text=["x"]).x.notna().all()
    assert wk.read(save(text), wk.Measurement("x"), na=["-999"], missing="drop").n_dropped == 1


@pytest.mark.parametrize(
    "text",
    [
        'n,killed,x\n5,1,"Flat 2\n7 High St, Leeds, UK"\n6,2,b\n',
        'n,x,killed\n5,"Flat 2, Mill House\n12, High St",1\n6,b,2\n',
        '"n","killed","x"\n5,1,"a\n7,3,c"\n6,2,"b"\n',
    ],
)
def test_a_field_of_several_lines_may_hold_as_many_separators_as_a_row(save, text):
    assert wk.read(save(text), LAYOUT).frame.n.tolist() == [5, 6]


def test_a_number_that_means_missing_has_its_columns_decimal_mark(save):
    frame = wk.read_table(save("x;y\n1,0;1\n1.000;2\n4,5;3\n"), na=["1.000"])
    np.testing.assert_array_equal(frame.x, [1, np.nan, 4.5])
    assert frame.y.tolist() == [1, 2, 3]


def test_a_percentage_is_not_the_number_that_means_missing(save):
    assert wk.read_table(save("a,b\n100%,5\n50%,6\n"), na=["1"]).a.tolist() == [1, 0.5]


def test_a_level_with_combining_accents_is_found_in_its_own_file(save):
    layout = wk.Categorical("y", levels=["a", "e\u0301", "b"])
    data = wk.read(save("y,x\ne\u0301,1\né,1\na,1\n"), layout)
    assert wk.aggregate(data).frame[list(layout.levels)].to_numpy().tolist() == [[1, 2, 0]]


def test_a_declared_outcome_is_no_total(save):
    layout = wk.Categorical("y", levels=["None", "Some", "All"], frequency="w")
    text = "y,w\nNone,5\nAll,2\nSome,4\n"
    assert wk.read(save(text), layout).frame.w.tolist() == [5, 2, 4]
    with pytest.warns(UserWarning, match='1 row of totals, labelled "Total"'):
        assert len(wk.read(save(text + "Total,11\n"), layout, drop_totals=True)) == 3


@pytest.mark.parametrize(
    "notes",
    [
        '"---"\n"These figures were revised on March 3,"\n"2020."\n"Late reports are left out."\n',
        "Source: the census of\n2011\n",
        ",,,,,\nSource: the census of,,,,,\n2011,,,,,\n",
    ],
)
def test_a_note_may_wrap_onto_a_line_that_is_only_a_number(save, notes):
    pd.testing.assert_frame_equal(wk.read(save(CLEAN + notes), LAYOUT).frame, WANTED)


@pytest.mark.parametrize("end", ["5\nSource: ours\n", "Second batch of doses\n5\n6\n"])
def test_a_number_that_continues_no_sentence_is_not_a_note(save, end):
    with pytest.raises(wk.UnreadableFile, match="Line 5 has 1 field"):
        wk.read(save(CLEAN + end), LAYOUT)


@pytest.mark.parametrize(
    "title",
    [
        "ring toss results from fair (2001)\nrange(metres), #throws, #hits\n",
        "Fair results 2001\n",
        "Table 2 of the report\n\n",
        "A plot of killed against n\n",
    ],
)
def test_the_line_with_the_layouts_names_is_the_header_below_any_title(save, title):
    data = wk.read(save(f"{title}x n killed\n2 140 130\n3 70 55\n4 45 30\n"), LAYOUT)
    assert data.frame.to_dict("list") == {
        "x": [2, 3, 4],
        "n": [140, 70, 45],
        "killed": [130, 55, 30],
    }


def test_rows_of_words_above_a_cell_with_the_layouts_name_are_not_titles(save):
    path = save("arm,answer\na,n\nb,y\na,n\nb,y\n")
    with pytest.raises(wk.UnreadableFile, match="line 1 or on line 3"):
        wk.read(path, wk.Bernoulli("y", event="y", nonevent="n"))


@pytest.mark.parametrize("first", ["1,20,3", ",2019,2020", "0.5 20 3"])
def test_a_header_of_only_numbers_may_be_data(save, tmp_path, first):
    delimiter = "," if "," in first else " "
    rows = [first.split(delimiter), ["7", "30", "4"], ["8", "35", "6"]]
    text = save("".join(delimiter.join(row) + "\n" for row in rows))
    for path in (text, workbook(tmp_path / "t.xlsx", a=rows)):
        with pytest.raises(wk.UnreadableFile, match="Line 1 holds only numbers"):
            wk.read_table(path)
        assert len(wk.read_table(path, header=1)) == 2
        assert len(wk.read(path, wk.Count(rows[0][2]))) == 2


@pytest.mark.parametrize(
    "cells", [("192.168.100.200", "192.168.100.201"), ("1.100.200", "2.000.100")]
)
@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_dotted_labels_are_not_read_as_thousands(save, cells, options):
    path = save("id;y\n{};1\n{};2\n".format(*cells))
    with pytest.raises(wk.UnreadableFile, match="line 2, which could be a label"):
        wk.read_table(path, **options)
    assert wk.read_table(path, text=["id"], **options).id.tolist() == list(cells)
    numbers = [int(cell.replace(".", "")) for cell in cells]
    assert wk.read_table(path, numbers=["id"], **options).id.tolist() == numbers
    assert wk.read(path, wk.Count("id"), **options).frame.id.tolist() == numbers


def test_dots_separate_thousands_among_numbers_of_other_sizes(save):
    assert wk.read_table(save("x;y\n1.234.567;1\n950;2\n")).x.tolist() == [1234567, 950]


@pytest.mark.parametrize("options", [{}, {"delimiter": ",", "encoding": "latin-1"}])
def test_a_binary_file_gets_no_hint_to_try_a_code_page(tmp_path, options):
    WANTED.to_feather(tmp_path / "t.arrow")
    with closing(sqlite3.connect(tmp_path / "t.db")) as connection:
        WANTED.to_sql("t", connection)
    for name in ("t.arrow", "t.db"):
        with pytest.raises(wk.UnreadableFile, match="not a text file") as caught:
            wk.read_table(tmp_path / name, **options)
        assert "cp1252" not in str(caught.value)


def test_a_wrong_encoding_is_named_and_not_suggested_again(save):
    with pytest.raises(wk.UnreadableFile, match="it is not CP1252") as caught:
        wk.read_table(save("g,y\nLiège,3\n".encode("mac_roman")), encoding="cp1252")
    assert "encoding=" not in str(caught.value)


@pytest.mark.parametrize("pair", [("North", "north"), ("ÉCOLE", "École")])
@pytest.mark.parametrize("between", [0, 5000])
def test_labels_that_differ_only_in_case_are_kept_and_mentioned(save, recwarn, pair, between):
    path = save(f"g,y\n{pair[0]},1\n" + f"{'p' * 200},1\n" * between + f"{pair[1]},1\n")
    assert wk.read_table(path, text=["g"]).g.iloc[[0, -1]].tolist() == list(pair)
    assert not recwarn
    with pytest.warns(UserWarning, match='"g" has both "{}" and "{}"'.format(*pair)):
        assert wk.read(path, wk.Count("y")).frame.g.iloc[[0, -1]].tolist() == list(pair)


def test_a_stray_null_in_a_cell_does_not_make_a_file_binary(save):
    assert wk.read_table(save("g,y\na\0b,1\n")).g.item() == "a\0b"


@pytest.mark.parametrize(
    "text",
    [
        "hair,\nred,3\ndark,4\n",
        "hair,\nred,NA\ndark,4\n",
        "hair,\nred,long\ndark,short\n",
        "hair,,\nred,a,3\ndark,b,4\n",
    ],
)
def test_a_header_with_gaps_is_not_taken_for_a_title(save, tmp_path, text):
    rows = [line.split(",") for line in text.splitlines()]
    for path in (save(text), workbook(tmp_path / "t.xlsx", a=rows)):
        with pytest.raises(wk.UnreadableFile, match="line 1 or on line 2"):
            wk.read(path, wk.Rows())
        assert wk.read(path, wk.Rows(), header=1).frame.hair.tolist() == ["red", "dark"]


@pytest.mark.parametrize(
    "text",
    ["Survey,\nhair,n\nred,3\n", "Survey,\n,\nhair,eye\nred,blue\n", "Survey\nhair,1,2\nred,3,4\n"],
)
def test_a_title_is_skipped_though_the_layout_names_no_column(save, text):
    assert wk.read(save(text), wk.Rows()).frame.hair.tolist() == ["red"]


def test_integers_that_fit_in_64_bits_keep_every_digit(save):
    ids = [1234567890123456789, 1234567890123456788, 2**63 - 1, -(2**63)]
    text = "id\n" + "".join(f"{each}\n" for each in ids)
    assert wk.read_table(save(text), numbers=["id"]).id.tolist() == ids
    for larger in (2**63, -(2**63) - 1, 10**19):
        assert wk.read_table(save(f"id\n{larger}\n"), numbers=["id"]).id[0] == float(larger)


def test_codes_that_look_like_powers_of_ten_are_not_guessed(save):
    path = save("g,y\n1E5,1E1\n2E3,2E1\n")
    with pytest.raises(wk.UnreadableFile, match='"1E5" on line 2, which could be a label'):
        wk.read(path, wk.Count("y"))
    assert wk.read(path, wk.Count("y"), text=["g"]).frame.g.tolist() == ["1E5", "2E3"]
    assert wk.read(path, wk.Count("y"), numbers=["g"]).frame.g.tolist() == [1e5, 2e3]
    for number in ("1e5", "1E+05", "1.0E5"):
        assert wk.read_table(save(f"g\n{number}\n")).g.tolist() == [1e5]


@pytest.mark.parametrize(
    ("text", "layout"),
    [("y\n1\n\n3\n", wk.Count("y")), ("y\n1\n\n3\n", wk.Rows()), ("y,g\n1,a\n,\n3,b\n", wk.Rows())],
)
def test_a_blank_row_that_may_be_data_is_not_guessed(save, tmp_path, text, layout):
    rows = [line.split(",") for line in text.splitlines()]
    for path in (save(text), workbook(tmp_path / "t.xlsx", a=rows)):
        with pytest.raises(wk.UnreadableFile, match="line 3 is blank"):
            wk.read(path, layout)
        assert len(wk.read(path, layout, blank_rows="skip")) == 2
        assert len(wk.read(path, wk.Rows(), blank_rows="keep")) == 3
        with pytest.raises(wk.InvalidData, match="line 3"):
            wk.read(path, wk.Count("y"), blank_rows="keep")


def test_a_blank_row_is_noticed_wherever_the_text_is_cut(save, monkeypatch):
    monkeypatch.setattr("weightkinds.io.text.delimited._BATCH_BYTES", 16)
    monkeypatch.setattr("weightkinds.io.text.delimited._BATCHES_IN_A_BLOCK", 1)
    for rows in range(10, 20):
        start = "y\n" + "1\n" * rows + "\n" * 40
        assert len(wk.read_table(save(start))) == rows
        with pytest.raises(wk.UnreadableFile, match=f"line {rows + 2} is blank"):
            wk.read_table(save(start + "3\n"))


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        ("y,g\n1,a\n\n  \n3,b\n,\n,\n", wk.Rows()),
        ('"y","g"\n"1","a"\n"",""\n"3","b"\n', wk.Count("y")),
        ("y\n1\n3\n\n\n", wk.Count("y")),
    ],
)
def test_blank_rows_that_are_only_space(save, text, layout):
    assert wk.read(save(text), layout).frame.y.tolist() == [1, 3]


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.xlsx"])
@pytest.mark.parametrize(
    "columns",
    [
        {"g": ["a", None, "b"], "h": [1, None, 2]},
        {"h": [None, 1.5, None], "g": [None, "two\n\nlines", None]},
        {"h": [*[None] * 300, 1], "k": [*[None] * 300, 2]},
        {"g": ["a", None, "not a note at all"], "h": [1, None, None]},
        {"g": ["a", "", " "], "h": ["b", "", None]},
        {"g": [None, "a", None]},
        {"h": [None, None]},
    ],
)
def test_rows_of_missing_values_are_read_back(tmp_path, name, columns):
    frame = pd.DataFrame(columns)
    wk.write(wk.validate(frame, wk.Rows()), path := tmp_path / name)
    wanted = frame.replace(["", " "], None).to_numpy(object, na_value=None).tolist()
    for back in (wk.read(path, wk.Rows()).frame, wk.read_table(path)):
        assert back.astype(object).to_numpy(na_value=None).tolist() == wanted
