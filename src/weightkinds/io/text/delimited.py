"""Read CSV, TSV, and columns aligned by spaces."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import compress, islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from weightkinds.blocks import Array
from weightkinds.display import cell, counted, quote
from weightkinds.errors import InvalidOption, UnreadableFile
from weightkinds.io.grids.blank_rows import marked_and_full, missing_row
from weightkinds.io.grids.cells import Cells
from weightkinds.io.grids.grid import Grid, GridFile
from weightkinds.io.grids.header import (
    HEAD_ROWS,
    column_names,
    count_notes,
    extent,
    find_header,
    is_number,
)
from weightkinds.io.options import ReadOptions, option, unskipped
from weightkinds.io.source import Wanted
from weightkinds.io.text.decoding import texts
from weightkinds.io.text.rows import Dialect, Piece, joined

# The first block is small, so that types are inferred quickly. Later ones grow to this many times.
_BATCH_BYTES, _BATCHES_IN_A_BLOCK = 1 << 18, 32
# Arrow parses fastest in blocks that fit the processor's cache, but a row must fit in one block.
_ARROW_BLOCK_BYTES, _ARROW_BYTES_PER_FIELD = 1 << 20, 1 << 12
_DELIMITERS = "\t;|, "  # In a tie, the first wins.
_NOT_TEXT = {"NA", "NAN", "INF", "TRUE", "FALSE", "E"}  # R writes these letters without quotes.


class TextFile(GridFile):
    """A delimited text file. Its first rows show the delimiter, the header and the quoting."""

    def __init__(self, path: Path, wanted: Wanted, options: ReadOptions) -> None:
        self.path, self._options = path, options
        delimiter = options.get("delimiter", "").replace("\\t", "\t") or self._sniffed(wanted)
        if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
            raise InvalidOption(f"delimiter= must be one character, not {cell(delimiter)}.")
        self._dialect = dialect = Dialect(delimiter)

        head = self._head()
        rows = [(line, dialect.cells(row)) for line, row in head.items()]
        self._header_line, header = find_header(rows, wanted, options.get("header"))
        self._header, self._header_width = head[self._header_line], len(header)
        below = [dialect.fields(row) for line, row in head.items() if line > self._header_line]
        widths = Counter(len(row) for row in below if len(row) >= extent(header))
        self._usual_width = widths.most_common(1)[0][0] if widths else len(header)
        self._missing_row = missing_row(delimiter, self._usual_width)
        missing = dialect.fields(self._missing_row)
        sample = [row for row in below if len(row) == self._usual_width and row != missing]

        # R and `write` put all text in quotes, so that NA is missing and "NA" is Namibia.
        unquoted = [field for row in sample for field in row if not field.startswith('"')]
        words = set(re.findall(r"[^\W\d]+", " ".join(unquoted).upper()))
        self._quotes_all_text = self._header.startswith(b'"') and words <= _NOT_TEXT

        first_column = [row[0] for row in sample]
        if self._usual_width == len(header) + 1 and self._are_row_names(first_column):
            header = ["", *header]
        names, unnamed = column_names((self._header_line, header[: self._usual_width]), wanted)
        self._named_width = extent(header)
        text = set()
        if self._quotes_all_text and any(map(is_number, unquoted)):
            columns = zip(names, zip(*sample, strict=True), strict=False)
            text = {name for name, fields in columns if _are_quoted(fields)}
        indexed = names[0] in text or first_column[:1] in (["0"], ["1"])
        super().__init__(path, names, unnamed, text, indexed, delimiter)

    def _head(self) -> dict[int, bytes]:
        """The first rows, by line. Two pieces are enough, and bound the work on very long rows."""
        pieces = islice((piece for piece in self._pieces(below=0) if len(piece.lines)), 2)
        rows = (row for piece in pieces for row in zip(piece.lines, piece.rows, strict=True))
        return {int(line): row.as_py() for line, row in islice(rows, HEAD_ROWS)}

    def _are_row_names(self, fields: list[str]) -> bool:
        """R's `write.table` and printed frames leave the row names out of the header."""
        if self._quotes_all_text and all(field.startswith('"') for field in fields):
            return True
        row_numbers = [[str(n + start) for n in range(len(fields))] for start in (0, 1)]
        return self._dialect.delimiter in " \t" and fields in row_numbers

    def _sniffed(self, wanted: Wanted) -> str:
        """The delimiter that finds the wanted names, and splits the most lines alike."""
        text, _ = next(self._texts())
        lines = np.array(text.decode().split("\n")[:-1] or [""], object)
        lines = lines[unskipped(np.arange(1, len(lines) + 1), self._options)][:HEAD_ROWS]
        without_quoted = re.sub('"[^"]*"', "_", "\n".join(lines))
        masked_lines = [line for line in without_quoted.split("\n") if line.strip()]

        def score(delimiter: str) -> tuple[bool, float, bool]:
            separator = None if delimiter == " " else delimiter
            found = (wanted.found_in(line.replace('"', "").split(separator)) for line in lines)
            all_widths = (len(line.split(separator)) for line in masked_lines)
            widths = Counter(width for width in all_widths if width > 1)
            alike: float = max(widths.values(), default=0)
            if delimiter == " ":
                # Labels have spaces too. So spaces must split every line, and most lines alike.
                splits_all = widths.total() == len(masked_lines)
                alike = alike - len(masked_lines) / 2 if splits_all else -1
            is_default = delimiter == "," and alike == 0  # The file has one column.
            return len(wanted.names) in found, alike, is_default

        return max(_DELIMITERS, key=score)

    def _texts(self) -> Iterator[tuple[bytes, float]]:
        encoding = self._options.get("encoding", "utf-8")
        return texts(self.path, encoding, _BATCH_BYTES, _BATCH_BYTES * _BATCHES_IN_A_BLOCK)

    def _pieces(self, below: int) -> Iterator[Piece]:
        for piece in self._dialect.pieces(self._texts()):
            yield piece.filter(unskipped(piece.lines, self._options) & (piece.lines > below))

    def grids(self) -> Iterator[tuple[float, Callable[[], Grid]]]:
        for piece in self._pieces(below=self._header_line):
            yield piece.share, partial(self._grid, piece)

    def _grid(self, piece: Piece) -> Grid:
        width = len(self.names)
        if piece.share == 1:
            piece = self._without_notes(piece)
        if piece.multiline and not self._quotes_all_text:
            self._refuse_swallowed_rows(piece)
        block_size = max(_ARROW_BLOCK_BYTES, self._usual_width * _ARROW_BYTES_PER_FIELD)
        columns = self._parsed(piece.text, self._usual_width, block_size, piece.multiline)
        extra_has_text = (pc.any(pc.not_equal(extra, "")).as_py() for extra in columns[width:])
        ragged = not columns or any(extra_has_text)
        if ragged:
            text = b"".join(map(self._with_header_width, piece.lines, piece.rows.to_pylist()))
            columns = self._parsed(text, width, len(text) + 1, piece.multiline)
        na = self._options.get("na", ())
        cells = {name: Cells(raw, na) for name, raw in zip(self.names, columns, strict=False)}
        verbatim = partial(self._verbatim, piece, ragged)
        return Grid(self, cells, piece.lines, verbatim, partial(self._marked_and_full, piece))

    def _marked_and_full(self, piece: Piece) -> tuple[Array, Array]:
        return marked_and_full(piece.rows, self._dialect.delimiter, self._usual_width)

    def _without_notes(self, piece: Piece) -> Piece:
        rows = len(piece.lines)
        backwards = (piece.rows[row].as_py() for row in reversed(range(rows)))
        below_data = takewhile(lambda row: row != self._missing_row, backwards)
        notes = count_notes(map(self._dialect.cells, below_data), self._named_width)
        if notes == 1 and not piece.ends_line:
            notes = 0  # A short last line with no line break may be a row that was cut off.
        return piece.filter(np.arange(rows) < rows - notes)

    def _refuse_swallowed_rows(self, piece: Piece) -> None:
        """Ditto marks and inch marks can pair up as the quotes around one field."""
        breaks = pc.count_substring(piece.rows, "\n").to_numpy()
        delimiters = pc.count_substring(piece.rows, self.delimiter).to_numpy()
        for row in np.flatnonzero((breaks > 1) & (delimiters == breaks * (self._usual_width - 1))):
            if self._is_several_rows(piece.rows[row].as_py()):
                first, last = piece.lines[row], piece.lines[row] + breaks[row] - 1
                raise UnreadableFile(
                    f"Line {first}{self.of_file} has a quote that joins the lines up to {last} "
                    "into one row, though each of them looks like a row.\n"
                    "Hint: remove the quote if it is a stray. If not, save the file with all its "
                    "text in quotes."
                )

    def _is_several_rows(self, row: bytes) -> bool:
        """Whether each of its lines has as many fields as the row, and numbers where it does."""
        fields = self._dialect.fields(row)
        holds_number = [is_number(field) for field in fields]
        for line in row[:-1].decode().split("\n"):
            cells = line.split(self.delimiter)
            filled = [each for each in compress(cells, holds_number) if each.strip()]
            if len(cells) != len(fields) or not filled or not all(map(is_number, filled)):
                return False
        return True

    def _parsed(
        self, text: Any, width: int, block_size: int, multiline: bool
    ) -> list[pa.ChunkedArray]:
        """The columns as text; none if some row has another width, or does not fit in a block."""
        if not len(text):
            return [pa.chunked_array([], pa.string())] * width
        names = [str(position) for position in range(width)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(text),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=block_size, column_names=names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=multiline, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=["NA"],
                    strings_can_be_null=self._quotes_all_text,
                    quoted_strings_can_be_null=False,
                ),
            )
        except pa.ArrowInvalid:
            return []
        return list(table.columns)

    def _with_header_width(self, line: int, row: bytes) -> bytes:
        """Add or remove empty fields at the end of a row, if no named column is affected."""
        fields, width = self._dialect.fields(row), len(self.names)
        if len(fields) == width:
            return row
        filled_width = extent(self._dialect.cells(row))
        if filled_width > width or (filled_width > 0 and len(fields) < self._named_width):
            raise UnreadableFile(
                f"Line {line}{self.of_file} has {counted(len(fields), 'field')}, but the header on "
                f"line {self._header_line} has {self._header_width}: {quote(row.decode()[:-1])}.\n"
                f"Hint: correct it, or pass {option('skip_lines', [int(line)])} if it is not data."
            )
        padded = fields + [""] * width
        return self._dialect.row(padded[:width])

    def _verbatim(
        self,
        piece: Piece,
        ragged: bool,
        lines: Array,
        delimiter: str,
        header: bool,
        more: Mapping[str, Any],
    ) -> bytes:
        """A `Verbatim` for the rows of one piece."""
        if self.delimiter == ";" and delimiter == ",":
            delimiter = ";"  # Semicolons stay in a CSV, because decimal commas may need them.
        rows = piece.rows.take(np.searchsorted(piece.lines, lines))
        if delimiter == self.delimiter and not more:
            return (self._header if header else b"") + bytes(joined(rows))

        output, width = Dialect(delimiter), len(self.names)
        names = self._dialect.fields(self._header)[:width]
        names = ['""'] * (width - len(names)) + names  # R's row names get an empty name.
        names += ['"' + name.replace('"', '""') + '"' for name in more]
        start = output.row(names) if header else b""
        added = [self._as_fields(pa.array(values)) for values in more.values()]
        same_width = not ragged and self._usual_width == self._header_width
        if same_width and delimiter == self.delimiter and delimiter != self.decimal:
            return start + bytes(joined(output.extended(rows, added)))

        added_fields = [column.to_pylist() for column in added]
        written = []
        for position, row in enumerate(map(self._with_header_width, lines, rows.to_pylist())):
            more_fields = [column[position] for column in added_fields]
            written.append(output.row(self._dialect.fields(row) + more_fields))
        return start + b"".join(written)

    def _as_fields(self, values: pa.Array) -> pa.Array:
        """Numbers with the file's decimal mark, or text in quotes."""
        text = values.cast(pa.large_string())
        if pa.types.is_floating(values.type):
            return pc.replace_substring(text, ".", self.decimal)
        escaped = pc.replace_substring(text, '"', '""')
        return pc.replace_substring_regex(escaped, "(?s)^(.+)$", r'"\1"')


def _are_quoted(fields: tuple[str, ...]) -> bool:
    """Whether some fields have quotes, and any others are empty or missing, as NA and NaN are."""
    first_characters = {field[:1] for field in fields}
    return first_characters - {"", "N"} == {'"'}
