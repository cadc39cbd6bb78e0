"""The options of `read`."""

import re
from collections.abc import Collection
from typing import Literal, TypedDict

import numpy as np

from weightkinds.blocks import Array
from weightkinds.display import cell, kind_of, quote, suggestion
from weightkinds.errors import InvalidOption


class ReadOptions(TypedDict, total=False):
    """What settles a text file or a sheet that cannot be read without a guess.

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
        keep_totals: Take the rows that look like totals for data.
        drop_totals: Leave out the totals, and say in a warning how many there were.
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
    keep_totals: bool
    drop_totals: bool


def check_options(options: ReadOptions) -> None:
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
    if options.get("decimal", ".") not in (".", ","):
        raise InvalidOption(f'decimal= must be "." or ",", not {cell(options["decimal"])}.')


def unskipped(lines: Array, options: ReadOptions) -> Array:
    """Marks those of some rising line numbers that `skip_lines` and `header` leave in."""
    kept = lines >= options.get("header", 0)
    given = options.get("skip_lines", ())
    for span in [given] if isinstance(given, range) else given:
        if not isinstance(span, range):
            if not (ends := re.fullmatch(r"(\d{1,18})(-(\d{0,18}))?", str(span))):
                raise InvalidOption(f'skip_lines= takes lines, as in 7 or "5-8", not {cell(span)}.')
            span = range(int(ends[1]), int(ends[3] or 10**18 if ends[2] else ends[1]) + 1)
        start, stop = np.searchsorted(lines, [span.start, span.stop])
        kept[start:stop] &= (lines[start:stop] - span.start) % span.step > 0
    return kept


def option(name: str, value: object) -> str:
    """An option as it is written in Python and on the command line."""
    flag = f"--{name.replace('_', '-')}"
    if value is True:
        return f"{name}=True ({flag})"
    one = value[0] if isinstance(value, list) else value
    shown = quote(one) if isinstance(one, str) else str(one)
    return f"{name}={f'[{shown}]' if isinstance(value, list) else shown} ({flag} {shown})"
