"""The options of `read`."""

import re
from collections.abc import Collection
from typing import Literal, TypedDict, get_args

import numpy as np

from weightkinds.blocks import Array
from weightkinds.display import cell, kind_of, quote, suggestion
from weightkinds.errors import InvalidOption

_BEYOND_ANY_LINE = 10**18


class ReadOptions(TypedDict, total=False):
    """Options for a file that could otherwise be read in more than one way.

    Attributes:
        sheet: The name of the sheet, in a workbook with several tables.
        encoding: The text's encoding, such as "cp1252", if it is not UTF-8.
        delimiter: The character between fields. A space stands for any run of spaces.
        decimal: The decimal mark. The other of the two then groups thousands.
        header: The line with the column names, counted from 1.
        skip_lines: Lines to leave out: numbers, or ranges such as `range(5, 9)`, "5-8" and "40-".
        text: Columns to keep as text, although their cells are numbers.
        numbers: Columns to read as numbers, however they are spelt or stored.
        na: Cells that mean "missing" in every column. In a number column "NA" always does.
        blank_rows: "keep" reads a row of blank cells as missing values, and "skip" leaves it out.
        keep_totals: Take the rows that look like totals for data.
        drop_totals: Leave out the totals, and say in a warning how many there were.

    >>> _ = (folder / "doses.csv").write_text("dose;n\\n1.250;4\\n?;5\\n")
    >>> wk.read_table(folder / "doses.csv", decimal=".", na=["?"])
       dose  n
    0  1.25  4
    1   NaN  5
    """

    sheet: str
    encoding: str
    delimiter: str
    decimal: Literal[".", ","]
    header: int
    skip_lines: Collection[int | range | str]
    text: Collection[str]
    numbers: Collection[str]
    na: Collection[str]
    blank_rows: Literal["keep", "skip"]
    keep_totals: bool
    drop_totals: bool


def check_options(options: ReadOptions) -> None:
    """Raise `InvalidOption` for an unknown option, or for a value of the wrong type."""
    for name, value in options.items():
        if name not in ReadOptions.__annotations__:
            hint = suggestion(name, ReadOptions.__annotations__, "options")
            raise InvalidOption(f"There is no option {quote(name)}.\n{hint}")
        declared = ReadOptions.__annotations__[name]
        if name in ("skip_lines", "text", "numbers", "na"):
            if isinstance(value, str) or not isinstance(value, Collection):
                raise InvalidOption(f"{name}= takes a list, as in {name}=[{cell(value)}].")
        elif isinstance(declared, type) and not isinstance(value, declared):
            raise InvalidOption(f"{name}= takes {kind_of(declared())}, not {cell(value)}.")
        elif (choices := get_args(declared)) and value not in choices:
            allowed = " or ".join(map(quote, choices))
            raise InvalidOption(f"{name}= must be {allowed}, not {cell(value)}.")


def unskipped(lines: Array, options: ReadOptions) -> Array:
    """Mark those of some ascending line numbers that `skip_lines` and `header` leave in."""
    kept = lines >= options.get("header", 0)
    given = options.get("skip_lines", ())
    spans = [given] if isinstance(given, range) else map(_as_range, given)
    for span in spans:
        start, stop = np.searchsorted(lines, [span.start, span.stop])
        kept[start:stop] &= (lines[start:stop] - span.start) % span.step != 0
    return kept


def _as_range(span: int | range | str) -> range:
    if isinstance(span, range):
        return span
    match = re.fullmatch(r"(\d{1,18})(-(\d{0,18}))?", str(span))
    if not match:
        raise InvalidOption(f'skip_lines= takes lines, as in 7 or "5-8", not {cell(span)}.')
    first, has_dash, last = match.groups()
    if not has_dash:
        last = first
    return range(int(first), int(last or _BEYOND_ANY_LINE) + 1)


def option(name: str, value: object) -> str:
    """An option as it is written in Python and on the command line, for a hint."""
    flag = f"--{name.replace('_', '-')}"
    if value is True:
        return f"{name}=True ({flag})"
    if isinstance(value, list):
        return f"{name}=[{cell(value[0])}] ({flag} {cell(value[0])})"
    return f"{name}={cell(value)} ({flag} {cell(value)})"
