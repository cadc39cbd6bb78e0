"""Cut delimited text into pieces of whole rows, which can then be parsed on separate threads.

Quotes follow RFC 4180: a quoted field may hold delimiters and line breaks, and doubles any quote.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.errors import OversizedFile, UnreadableFile

LONGEST_ROW = 1 << 24
_OPEN_QUOTED = '"(?:[^"]++|"")*+'  # A field in quotes, without its closing quote.


@dataclass(frozen=True)
class Piece:
    """Some whole rows of a text file.

    Attributes:
        text: Their bytes, in UTF-8.
        lines: The line on which each row starts.
        share: How much of the file has been read: 1 for the last piece.
        ends_line: Whether the text read so far ends with a line break.
        multiline: Whether some field has a line break in it.
    """

    text: Any
    lines: Array
    share: float
    ends_line: bool
    multiline: bool

    @cached_property
    def rows(self) -> pa.Array:
        """Each row as bytes. Most pieces are parsed whole, and never need this."""
        quotes = _positions(self.text, '"') if self.multiline else np.zeros(0, int)
        starts, _ = _row_starts(self.text, quotes)
        buffers = [None, pa.py_buffer(starts), pa.py_buffer(self.text)]
        return pa.Array.from_buffers(pa.large_binary(), len(self.lines), buffers)

    def filter(self, kept: Array) -> "Piece":
        if kept.all():
            return self
        return replace(self, text=joined(self.rows.filter(kept)), lines=self.lines[kept])


def _positions(text: Any, character: str) -> Array:
    return np.flatnonzero(np.frombuffer(text, np.uint8) == ord(character))


def _row_starts(text: Any, quotes: Array) -> tuple[Array, Array]:
    """The offsets at which each row starts and the last ends, and the lines before each offset."""
    line_starts = np.concatenate([[0], _positions(text, "\n") + 1])
    # A line break after an odd number of quotes is inside a field.
    lines_before = np.flatnonzero(np.searchsorted(quotes, line_starts) % 2 == 0)
    return line_starts[lines_before], lines_before


def with_prefix(text: Any, rows: Array, prefix: bytes) -> bytes:
    """The text, with a prefix at the start of the rows at these positions."""
    starts, _ = _row_starts(text, _positions(text, '"'))
    places = np.repeat(starts[rows], len(prefix))
    added = np.frombuffer(prefix * len(rows), np.uint8)
    return np.insert(np.frombuffer(text, np.uint8), places, added).tobytes()


def joined(rows: pa.Array) -> pa.Buffer:
    """The rows' bytes, one after another, with no copy."""
    _, offsets, text = rows.buffers()
    start, stop = np.frombuffer(offsets, np.int64)[[rows.offset, rows.offset + len(rows)]]
    return text.slice(start, stop - start)


class Dialect:
    """Splits and joins fields. A space as the delimiter stands for any run of spaces."""

    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter
        escaped = re.escape(delimiter)
        self._field = re.compile(f'({_OPEN_QUOTED}"|[^{escaped}]*){escaped}')
        self._needs_quotes = re.compile(f'(?!").*{escaped}')

        field_start, field_end = f"(?<![^{escaped}\n])", f"(?:(?=[{escaped}\n])|\\Z)"
        padding = "" if delimiter == " " else " *+"
        # The text may end inside a quoted field, which the next piece then completes.
        quoted = f'{padding}(?P<quoted>{_OPEN_QUOTED}(?:"|\\Z)){padding}{field_end}'
        unclosed = f'(?P<unclosed>{padding}"(?:[^"\n]++|"")*+\n)'
        quote_inside = f'[^{escaped}\n"]*+"[^{escaped}\n]*'
        self._field_with_quote = re.compile(
            f"{field_start}(?:{quoted}|{unclosed}|{quote_inside})".encode()
        )
        # The groups capture what stays: a quoted field, and the first space of a run.
        self._spaces = re.compile(f'({field_start}{_OPEN_QUOTED}"?)|(?m:^ +| +$)|( ) +'.encode())
        self._may_border_quote = np.isin(np.arange(256), list(f'{delimiter}\n"'.encode()))

    def fields(self, row: bytes) -> list[str]:
        """One row's fields, in their quotes if they have any."""
        return self._field.findall(row[:-1].decode() + self.delimiter)

    def cells(self, row: bytes) -> list[str]:
        """One row's fields, without their quotes."""
        return [f[1:-1].replace('""', '"') if f[:1] == '"' else f for f in self.fields(row)]

    def row(self, fields: Iterable[str]) -> bytes:
        """The opposite of `fields`."""
        quoted = (f'"{field}"' if self._needs_quotes.match(field) else field for field in fields)
        return f"{self.delimiter.join(quoted)}\n".encode()

    def extended(self, rows: pa.Array, columns: list[pa.Array]) -> pa.Array:
        """The rows with more fields, which already have any quotes that they need."""
        binary = pa.large_binary()
        without_break = pc.binary_slice(rows, 0, -1)
        added = [column.cast(binary) for column in columns]
        # Arrow takes the last argument as the separator.
        rows = pc.binary_join_element_wise(without_break, *added, pa.scalar(self.delimiter, binary))
        return pc.binary_join_element_wise(rows, pa.scalar("\n", binary), pa.scalar("", binary))

    def pieces(self, texts: Iterable[tuple[bytes, float]]) -> Iterator[Piece]:
        """Cut the text again, at the ends of rows. Each text comes with the share read so far."""
        rest, first_line = b"", 1
        for more, share in texts:
            text = rest + more
            is_last = share == 1
            ends_line = not text or text.endswith(b"\n")
            if is_last and not ends_line:
                text += b"\n"
            cut = text.rfind(b"\n") + 1
            regular, quotes = self._regular(text, cut, first_line)
            # `lines` ends with the line after the last whole row.
            if len(quotes):
                starts, lines_before = _row_starts(regular, quotes)
                end, lines = starts[-1], first_line + lines_before
            else:
                breaks = np.count_nonzero(np.frombuffer(regular, np.uint8) == ord("\n"))
                end, lines = len(regular), np.arange(first_line, first_line + breaks + 1)
            rest, first_line = bytes(regular[end:]) + text[cut:], int(lines[-1])
            if len(quotes) % 2 == 1 and (is_last or len(rest) > LONGEST_ROW):
                raise _unclosed(first_line)
            if len(rest) > LONGEST_ROW:
                raise OversizedFile(
                    f"Line {first_line} is longer than the limit of {LONGEST_ROW:,} bytes."
                )
            multiline = lines[-1] - lines[0] > len(lines) - 1
            yield Piece(regular[:end], lines[:-1], share, ends_line, multiline)

    def _regular(self, text: bytes, cut: int, first_line: int) -> tuple[bytes | memoryview, Array]:
        """The text up to `cut`, with quotes only where Arrow expects them; and their positions.

        Spaces around a quoted field are removed, and a field such as `5" disk` is put in quotes.
        """
        regular: bytes | memoryview = memoryview(text)[:cut]
        if self.delimiter == " ":
            regular = self._spaces.sub(rb"\1\2", text[:cut])
        if b'"' not in text:
            return regular, np.zeros(0, int)
        characters, quotes = np.frombuffer(regular, np.uint8), _positions(regular, '"')
        before_opening, after_closing = characters[quotes[::2] - 1], characters[quotes[1::2] + 1]
        allowed = self._may_border_quote
        if allowed[before_opening].all() and allowed[after_closing].all():
            return regular, quotes

        def repaired(field: re.Match[bytes]) -> bytes:
            if field["unclosed"]:
                raise _unclosed(first_line + bytes(regular[: field.start()]).count(b"\n"))
            return field["quoted"] or b'"%s"' % field[0].replace(b'"', b'""')

        regular = self._field_with_quote.sub(repaired, bytes(regular))
        return regular, _positions(regular, '"')


def _unclosed(line: int) -> UnreadableFile:
    return UnreadableFile(
        f"Line {line} has a quote that is not closed at the end of its field.\n"
        "Hint: the file may be cut short. Inside a quoted field, a quote is written twice."
    )
