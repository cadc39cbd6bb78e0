"""Where a table starts and ends. Titles may stand above it, and notes below."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, islice, pairwise
from statistics import median
from typing import TypeAlias

from weightkinds.display import quote
from weightkinds.errors import OversizedFile, UnreadableFile
from weightkinds.io.options import option
from weightkinds.io.source import Wanted
from weightkinds.layouts.layout import fresh_name

Row: TypeAlias = tuple[int, Sequence[str]]  # A line's number and its cells.

HEAD_ROWS, MOST_COLUMNS, _MOST_NOTES = 200, 20_000, 1000
_PROSE = re.compile(r": |\S \S+ \S|^[-*#`†]")
_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?%?\s*", re.IGNORECASE)


def find_header(head: Sequence[Row], wanted: Wanted, line: int | None) -> Row:
    """The row of column names. `line` is the user's choice, if they made one."""
    if (widest := max((len(cells) for _, cells in head), default=0)) > MOST_COLUMNS:
        raise OversizedFile(f"The file has {widest:,} columns. The limit is {MOST_COLUMNS:,}.")
    rows = [row for row in head if filled(row[1])]
    if line is not None and not (rows and rows[0][0] == line):
        raise UnreadableFile(f"Line {line} is blank, skipped, or past the end of the file.")
    if not rows:
        raise UnreadableFile("The file is empty.")
    if line is not None:
        return rows[0]
    counts = [filled(cells) for _, cells in rows]
    numbers = [sum(map(is_number, cells)) for _, cells in rows]
    width = max(counts[: len(counts) // 2 + 3])
    # pandas and R leave the column of row names without a name.
    counts = [n + (n == width - 1 and not r[1][0]) for n, r in zip(counts, rows, strict=True)]
    found = [wanted.found_in(cells) for _, cells in rows]
    place = found.index(max(found))
    if found[place] and 2 * counts[place] > median(counts):
        # Of the rows above, one may name groups of columns. Any other that is as wide is data.
        wide = [i for i in range(place) if counts[i] > min(max(2, width / 2), counts[place] - 1)]
        if len(wide) > 1 + (counts[place] <= 2) * HEAD_ROWS or any(numbers[i] for i in wide):
            raise _either(rows[wide[0]], rows[place])
        return rows[place]
    # A title or a note fills at most half of the table's width.
    place = next(place for place, count in enumerate(counts) if 2 * count > width)
    if place and numbers[place] == counts[place]:
        raise _either(rows[place - 1], rows[place])
    # A row with gaps, above a full row of words, may hold the names of groups of columns.
    full_words_next = counts[place + 1 : place + 2] == [width] and not numbers[place + 1]
    if counts[place] < width and full_words_next and any(numbers[place + 2 :]):
        raise _either(rows[place], rows[place + 1])
    return rows[place]


def _either(first: Row, second: Row) -> UnreadableFile:
    return UnreadableFile(
        f"The column names could be on line {first[0]} or on line {second[0]}.\n"
        f"Hint: pass {option('header', first[0])}, or the other line. If the fields were split "
        f"wrongly, name the right character, as in {option('delimiter', ';')}."
    )


def column_names(header: Row, wanted: Wanted) -> tuple[list[str], set[str]]:
    """A name for each column, and those of them that had to be made up."""
    given = wanted.respelt([cell.strip() for cell in header[1]])
    if repeated := [name for name, count in Counter(given).items() if name and count > 1]:
        raise UnreadableFile(
            f"The header on line {header[0]} has two columns named {quote(repeated[0])}."
        )
    taken = set(given)
    names = [name or fresh_name(f"column_{place}", taken) for place, name in enumerate(given, 1)]
    return names, set(names) - taken


def count_notes(backwards: Iterable[Sequence[str]], width: int) -> int:
    """Count the rows of notes at the end of a table, whose rows are given last first.

    Notes start at a blank line or at a line with no separator, and some of them read as prose.
    """
    if width == 1:
        return 0
    count, has_prose = 0, False
    rows = chain(islice(backwards, _MOST_NOTES), [[]])
    for position, (cells, above) in enumerate(pairwise(rows), 1):
        if not _may_be_note(cells, above, width):
            break
        has_prose = has_prose or any(map(_is_prose, cells))
        if has_prose and (len(cells) == 1 or not filled(cells)):
            count = position
    return count


def _may_be_note(cells: Sequence[str], above: Sequence[str], width: int) -> bool:
    """A note fills few cells and has no number, unless a sentence wraps from the line above."""
    if extent(cells) == extent(above) == 1 and _is_prose(above[0]):
        return True
    most_cells = width / 2 if len(cells) < width else 1
    return filled(cells) <= most_cells and not any(map(is_number, cells))


def _is_prose(cell: str) -> bool:
    return _PROSE.search(cell.strip()) is not None


def filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def extent(cells: Sequence[str]) -> int:
    """The number of cells up to the last that is not blank."""
    return max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None
