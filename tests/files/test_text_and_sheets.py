import bz2
import csv
import gzip
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import weightkinds as wk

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
        (CLEAN + "Bad Honn", 5, {"skip_lines": [5]}, 3),
        (CLEAN + "\nsite,area\nKöln,405\n", 6, {"skip_lines": ["6-"]}, 3),
        (CLEAN + "\nsite,area\nKöln,405\n", 6, {"skip_lines": [range(6, 8), "2-3"]}, 1),
        (EUROPEAN.replace("1590", "1.590"), 2, {"decimal": ","}, 3),
        ("x\tg\tn\tkilled\n1.250\t1,2\t5\t1\n", 2, {"decimal": ".", "text": ["g"]}, 1),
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
    "text", ['n,killed,x\n5,1,"a\n6,2,b\n', 'n,killed,x\n5,1,"a\n6,2,"b\n7,3,c\n']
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
