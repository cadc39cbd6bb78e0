"""Delimited text, cut into whole rows whose quotes are in order."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weightkinds.blocks import Array
from weightkinds.errors import OversizedFile, UnreadableFile

LONGEST_ROW = 1 << 24
_QUOTED = '"(?:[^"]++|"")*+'  # A field in quotes, up to its closing one.


@dataclass(frozen=True)
class Piece:
    """Rows as bytes, and the line on which each starts.

    Attributes:
        share: How much of the file has been read.
        ended: Whether the text read so far ends with a line break.
        multiline: Whether some field has a line break in it.
    """

    rows: pa.Array
    lines: Array
    share: float
    ended: bool
    multiline: bool

    def filter(self, kept: Array) -> "Piece":
        return replace(self, rows=self.rows.filter(kept), lines=self.lines[kept])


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
            breaks = np.flatnonzero(np.frombuffer(whole, np.uint8) == ord("\n"))
            starts = np.concatenate([[0], breaks + 1])
            lines = np.arange(line, line + len(starts))
            if len(quotes):  # A break after an odd number of quotes is inside a field.
                outside = np.concatenate([[True], np.searchsorted(quotes, breaks) % 2 == 0])
                starts, lines = starts[outside], lines[outside]
            rest, line = bytes(whole[starts[-1] :]) + text[cut:], int(lines[-1])
            if len(quotes) % 2 and (share == 1 or len(rest) > LONGEST_ROW):
                raise _unclosed(line)
            if len(rest) > LONGEST_ROW:
                raise OversizedFile(
                    f"Line {line} is longer than the limit of {LONGEST_ROW:,} bytes."
                )
            buffers = [None, pa.py_buffer(starts), pa.py_buffer(whole)]
            rows = pa.Array.from_buffers(pa.large_binary(), len(starts) - 1, buffers)
            yield Piece(rows, lines[:-1], share, ended, len(starts) <= len(breaks))

    def _regular(self, text: bytes, cut: int, line: int) -> tuple[bytes | memoryview, Array]:
        """The text up to `cut`, with quotes only where Arrow takes them as such; and their places.

        Spaces around a quoted field go, and a field such as `5" disk` gets quotes of its own.
        """
        whole: bytes | memoryview = memoryview(text)[:cut]
        if self.delimiter == " ":
            whole = self._spaces.sub(rb"\1\2", text[:cut])
        if b'"' not in text:
            return whole, np.zeros(0, int)
        codes = np.frombuffer(whole, np.uint8)
        quotes = np.flatnonzero(codes == ord('"'))
        if all(self._borders[codes[at]].all() for at in (quotes[::2] - 1, quotes[1::2] + 1)):
            return whole, quotes

        def mended(field: re.Match[bytes]) -> bytes:
            if field["runaway"]:
                raise _unclosed(line + bytes(whole[: field.start()]).count(b"\n"))
            return field["sound"] or b'"%s"' % field[0].replace(b'"', b'""')

        whole = self._with_quote.sub(mended, bytes(whole))
        return whole, np.flatnonzero(np.frombuffer(whole, np.uint8) == ord('"'))


def _unclosed(line: int) -> UnreadableFile:
    return UnreadableFile(
        f"Line {line} has a quote that is not closed at the end of its field.\n"
        "Hint: the file may be cut short. Inside a quoted field, a quote is written twice."
    )
