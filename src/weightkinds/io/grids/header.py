"""Find where a table starts and ends. It may have titles above it, and notes below."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, islice, pairwise, zip_longest
from statistics import median, mode
from typing import TypeAlias

from weightkinds.display import quote
from weightkinds.errors import OversizedFile, UnreadableFile
from weightkinds.io.grids.cells import MISSING_MARKERS
from weightkinds.io.options import option
from weightkinds.io.source import Wanted
from weightkinds.layouts.layout import fresh_name

Row: TypeAlias = tuple[int, Sequence[str]]  # A line's number and its cells.

HEAD_ROWS = 200  # The header must be among these first rows.
MAX_COLUMNS = 20_000
_MAX_NOTES = 1000
# Prose has a colon, or three words, or starts with the sign of a list or a footnote.
_PROSE = re.compile(r": |\S \S+ \S|^[-*#`†]")
_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?%?\s*", re.IGNORECASE)


def find_header(head: Sequence[Row], wanted: Wanted, line: int | None) -> Row:
    """The row of column names. `line` is the user's choice, if they made one."""
    if (widest := max((len(cells) for _, cells in head), default=0)) > MAX_COLUMNS:
        raise OversizedFile(f"The file has {widest:,} columns. The limit is {MAX_COLUMNS:,}.")
    rows = [row for row in head if filled(row[1])]
    if line is not None and not (rows and rows[0][0] == line):
        raise UnreadableFile(f"Line {line} is blank, skipped, or past the end of the file.")
    if not rows:
        raise UnreadableFile("The file is empty.")
    if line is not None:
        return rows[0]
    header = _row_with_names(rows, wanted) or _first_full_row(rows)
    if not wanted.found_in(header[1]) and filled(header[1]) == _numbers(header[1]):
        raise UnreadableFile(
            f"Line {header[0]} holds only numbers, so it may be data and not the column names.\n"
            f"Hint: add a line of names above it, or pass {option('header', header[0])} if these "
            "numbers are the names."
        )
    return header


def _row_with_names(rows: Sequence[Row], wanted: Wanted) -> Row | None:
    """The row that has the most of the wanted names. The rows above it must not be data."""
    # A title may mention the names too, but then it is usually longer than the table's rows.
    usual_length = mode([len(cells) for _, cells in rows if len(cells) > 1] or [1])
    scores = [(wanted.found_in(cells), extent(cells) <= usual_length) for _, cells in rows]
    position = scores.index(max(scores))
    header = rows[position]
    width = filled(header[1])
    if not wanted.found_in(header[1]) or 2 * width <= median(filled(cells) for _, cells in rows):
        return None
    wide = [row for row in rows[:position] if filled(row[1]) >= min(3, width)]
    if wide:
        columns = _column_patterns(rows[position + 1 :])
        if any(_likeness(cells, columns) > 0 for _, cells in wide):
            raise _either(wide[0], header)
    return header


def _pattern(cell: str) -> str:
    """The cell, with every number written alike, and every missing value blank."""
    if cell.strip() in MISSING_MARKERS:
        return ""
    return "0" if is_number(cell) else cell.strip()


def _column_patterns(rows: Sequence[Row]) -> list[set[str]]:
    patterns = (map(_pattern, cells) for _, cells in rows)
    return [set(column) - {""} for column in zip_longest(*patterns, fillvalue="")]


def _likeness(cells: Sequence[str], columns: Sequence[set[str]]) -> int:
    """Positive if a row looks like data, negative if it does not, and 0 if nothing tells.

    It counts the cells that match their column, less the words where it has numbers or has ended.
    """
    matches = misfits = 0
    for pattern, column in zip_longest(map(_pattern, cells), columns):
        if column and pattern in column:
            matches += 1
        elif pattern and column in (None, {"0"}):
            misfits += 1
    return matches - misfits


def _first_full_row(rows: Sequence[Row]) -> Row:
    """The first row that fills more than half of the table's width, as no title does."""
    counts = [filled(cells) for _, cells in rows]
    numbers = [_numbers(cells) for _, cells in rows]
    width = max(counts[: len(counts) // 2 + 3])  # The rows near the end may be notes.
    for position, (_, cells) in enumerate(rows):
        if counts[position] == width - 1 and not cells[0]:
            counts[position] = width  # pandas and R give the column of row names no name.
    first = next(position for position, count in enumerate(counts) if 2 * count > width)
    if first > 0 and (numbers[first] == counts[first] or _may_follow_header(rows, first)):
        raise _either(rows[first - 1], rows[first])
    # A row with gaps, above a full row of words, may hold the names of groups of columns.
    second = first + 1
    next_is_all_words = second < len(rows) and counts[second] == width and not numbers[second]
    if counts[first] < width and next_is_all_words and any(numbers[second + 1 :]):
        raise _either(rows[first], rows[second])
    return rows[first]


def _may_follow_header(rows: Sequence[Row], position: int) -> bool:
    """Whether a row may be data, and the line above it a header that leaves columns unnamed."""
    (line_above, above), (line, cells) = rows[position - 1], rows[position]
    if len(above) < extent(cells) - 1:  # A header has every field, except one for R's row names.
        return False
    likeness = _likeness(cells, _column_patterns(rows[position + 1 :]))
    is_set_apart = line > line_above + 1  # A title often has a blank line below it.
    return likeness > 0 or (likeness == 0 and not is_set_apart)


def _numbers(cells: Sequence[str]) -> int:
    return len([cell for cell in cells if is_number(cell)])


def _either(first: Row, second: Row) -> UnreadableFile:
    return UnreadableFile(
        f"The column names could be on line {first[0]} or on line {second[0]}.\n"
        f"Hint: pass {option('header', first[0])} or {option('header', second[0])}. If the fields "
        f"were split wrongly, name the right character, as in {option('delimiter', ';')}."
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
    rows = chain(islice(backwards, _MAX_NOTES), [[]])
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
    max_cells = width / 2 if len(cells) < width else 1
    return filled(cells) <= max_cells and not any(map(is_number, cells))


def _is_prose(cell: str) -> bool:
    return _PROSE.search(cell.strip()) is not None


def filled(cells: Sequence[str]) -> int:
    """The number of cells that are not blank."""
    return len([cell for cell in cells if cell.strip()])


def extent(cells: Sequence[str]) -> int:
    """The number of cells up to the last that is not blank."""
    return max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None
