"""Delimited text, cut into whole rows whose quotes are in order."""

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
_QUOTED = '"(?:[^"]++|"")*+'  # A field in quotes, up to its closing one.


@dataclass(frozen=True)
class Piece:
    """The text of some whole rows, and the line on which each starts.

    Attributes:
        share: How much of the file has been read.
        ended: Whether the text read so far ends with a line break.
        multiline: Whether some field has a line break in it.
    """

    text: Any
    lines: Array
    share: float
    ended: bool
    multiline: bool

    @cached_property
    def rows(self) -> pa.Array:
        """Each row as bytes. Most pieces are parsed whole, and never need this."""
        quotes = _places(self.text, '"') if self.multiline else np.zeros(0, int)
        starts = _row_starts(self.text, quotes)[0]
        buffers = [None, pa.py_buffer(starts), pa.py_buffer(self.text)]
        return pa.Array.from_buffers(pa.large_binary(), len(self.lines), buffers)

    def filter(self, kept: Array) -> "Piece":
        if kept.all():
            return self
        return replace(self, text=joined(self.rows.filter(kept)), lines=self.lines[kept])


def _places(text: Any, character: str) -> Array:
    return np.flatnonzero(np.frombuffer(text, np.uint8) == ord(character))


def _row_starts(text: Any, quotes: Array) -> tuple[Array, Array]:
    """Where each row starts and the last ends, and how many lines come before each such place."""
    starts = np.concatenate([[0], _places(text, "\n") + 1])
    # A break after an odd number of quotes is inside a field.
    before = np.flatnonzero(np.searchsorted(quotes, starts) % 2 == 0)
    return starts[before], before


def joined(rows: pa.Array) -> pa.Buffer:
    """The rows' bytes, one after another, with no copy."""
    _, offsets, text = rows.buffers()
    start, stop = np.frombuffer(offsets, np.int64)[[rows.offset, rows.offset + len(rows)]]
    return text.slice(start, stop - start)


class Dialect:
    """Fields between delimiters. A space as the delimiter stands for any run of spaces."""

    def __init__(self, delimiter: str) -> None:
        self.delimiter, mark = delimiter, re.escape(delimiter)
        self._field = re.compile(f'({_QUOTED}"|[^{mark}]*){mark}')
        self._needs_quotes = re.compile(f'(?!").*{mark}')
        start, end, pad = f"(?<![^{mark}\n])", f"(?=[{mark}\n])", "" if delimiter == " " else " *+"
        self._with_quote = re.compile(
            f'{start}(?:{pad}(?P<sound>{_QUOTED}(?:"|\\Z)){pad}(?:{end}|\\Z)'
            f'|(?P<runaway>{pad}"(?:[^"\n]++|"")*+\n)|[^{mark}\n"]*+"[^{mark}\n]*)'.encode()
        )
        self._spaces = re.compile(f'({start}{_QUOTED}"?)|(?m:^ +| +$)|( ) +'.encode())
        self._borders = np.isin(np.arange(256), list(f'{delimiter}\n"'.encode()))

    def fields(self, row: bytes) -> list[str]:
        """One row's fields, in their quotes if they have any."""
        return self._field.findall(row[:-1].decode() + self.delimiter)

    def cells(self, row: bytes) -> list[str]:
        return [f[1:-1].replace('""', '"') if f[:1] == '"' else f for f in self.fields(row)]

    def row(self, fields: Iterable[str]) -> bytes:
        quoted = (f'"{field}"' if self._needs_quotes.match(field) else field for field in fields)
        return f"{self.delimiter.join(quoted)}\n".encode()

    def extended(self, rows: pa.Array, columns: list[pa.Array]) -> pa.Array:
        """The rows with more fields, none of which needs quotes."""
        mark, end, nothing = (pa.scalar(s, pa.large_binary()) for s in (self.delimiter, "\n", ""))
        fields = [pc.binary_slice(rows, 0, -1), *(each.cast(pa.large_binary()) for each in columns)]
        return pc.binary_join_element_wise(pc.binary_join_element_wise(*fields, mark), end, nothing)

    def pieces(self, texts: Iterable[tuple[bytes, float]]) -> Iterator[Piece]:
        rest, line = b"", 1
        for more, share in texts:
            text = rest + more
            ended = text[-1:] in b"\n"
            text += b"\n" * (share == 1 and not ended)
            cut = text.rfind(b"\n") + 1
            whole, quotes = self._regular(text, cut, line)
            if len(quotes):
                starts, before = _row_starts(whole, quotes)
                end, lines = starts[-1], line + before
            else:
                breaks = np.count_nonzero(np.frombuffer(whole, np.uint8) == ord("\n"))
                end, lines = len(whole), np.arange(line, line + breaks + 1)
            rest, line = bytes(whole[end:]) + text[cut:], int(lines[-1])
            if len(quotes) % 2 and (share == 1 or len(rest) > LONGEST_ROW):
                raise _unclosed(line)
            if len(rest) > LONGEST_ROW:
                raise OversizedFile(
                    f"Line {line} is longer than the limit of {LONGEST_ROW:,} bytes."
                )
            yield Piece(whole[:end], lines[:-1], share, ended, lines[-1] - lines[0] >= len(lines))

    def _regular(self, text: bytes, cut: int, line: int) -> tuple[bytes | memoryview, Array]:
        """The text up to `cut`, with quotes only where Arrow takes them as such; and their places.

        Spaces around a quoted field go, and a field such as `5" disk` gets quotes of its own.
        """
        whole: bytes | memoryview = memoryview(text)[:cut]
        if self.delimiter == " ":
            whole = self._spaces.sub(rb"\1\2", text[:cut])
        if b'"' not in text:
            return whole, np.zeros(0, int)
        codes, quotes = np.frombuffer(whole, np.uint8), _places(whole, '"')
        if all(self._borders[codes[at]].all() for at in (quotes[::2] - 1, quotes[1::2] + 1)):
            return whole, quotes

        def mended(field: re.Match[bytes]) -> bytes:
            if field["runaway"]:
                raise _unclosed(line + bytes(whole[: field.start()]).count(b"\n"))
            return field["sound"] or b'"%s"' % field[0].replace(b'"', b'""')

        whole = self._with_quote.sub(mended, bytes(whole))
        return whole, _places(whole, '"')


def _unclosed(line: int) -> UnreadableFile:
    return UnreadableFile(
        f"Line {line} has a quote that is not closed at the end of its field.\n"
        "Hint: the file may be cut short. Inside a quoted field, a quote is written twice."
    )
