"""CSV, TSV, and columns aligned by spaces."""

import codecs
import io
import lzma
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import compress, count, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from weightkinds.blocks import Array
from weightkinds.display import cell, counted, quote
from weightkinds.errors import InvalidOption, UnreadableFile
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
from weightkinds.io.source import Wanted, reading
from weightkinds.io.text.rows import Dialect, Piece, joined

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_BATCH_BYTES, _BATCHES_IN_A_BLOCK = 1 << 18, 32
_BYTES_TESTED_FOR_NULLS = 1024  # Binary formats have null bytes in their own headers.
_MARKS = {
    (codecs.BOM_UTF8,): "utf-8-sig",
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}
_NO_WORDS = {"NA", "NAN", "INF", "TRUE", "FALSE", "E"}


class TextFile(GridFile):
    """The text is cut into whole rows, which Arrow parses on any thread."""

    def __init__(self, path: Path, wanted: Wanted, options: ReadOptions) -> None:
        self.path, self._options = path, options
        delimiter = options.get("delimiter", "").replace("\\t", "\t") or self._sniffed(wanted)
        if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
            raise InvalidOption(f"delimiter= must be one character, not {cell(delimiter)}.")
        self._dialect = dialect = Dialect(delimiter)
        pieces = islice((piece for piece in self._pieces(0) if len(piece.lines)), 2)
        rows = (row for piece in pieces for row in zip(piece.lines, piece.rows, strict=True))
        typed: dict[int, bytes] = {int(line): row.as_py() for line, row in islice(rows, HEAD_ROWS)}
        head = [(line, dialect.cells(row)) for line, row in typed.items()]
        self._line, header = find_header(head, wanted, options.get("header"))
        self._header, self._header_width = typed[self._line], len(header)
        below = [dialect.fields(row) for line, row in typed.items() if line > self._line]
        widths = Counter(len(row) for row in below if len(row) >= extent(header))
        self._fields = max(widths, key=widths.__getitem__, default=len(header))
        below = [row for row in below if len(row) == self._fields]
        # R and `write` put all text in quotes, so that NA is missing and "NA" is Namibia.
        bare = [field for row in below for field in row if field[:1] != '"']
        words = set(re.findall(r"[^\W\d]+", " ".join(bare).upper()))
        self._quotes_text = self._header.startswith(b'"') and words <= _NO_WORDS
        if self._fields == len(header) + 1 and self._has_row_names([row[0] for row in below]):
            header = ["", *header]
        names, unnamed = column_names((self._line, header[: self._fields]), wanted)
        self._named, text = extent(header), set()
        if self._quotes_text and any(map(is_number, bare)):
            starts = [{field[:1] for field in column} for column in zip(*below, strict=True)]
            text = {n for n, s in zip(names, starts, strict=False) if s - {"", "N"} == {'"'}}
        indexed = bool(text.intersection(names[:1])) or any(r[0] in ("0", "1") for r in below[:1])
        super().__init__(path, names, unnamed, text, indexed, delimiter)

    def _has_row_names(self, firsts: list[str]) -> bool:
        """R's `write.table` and printed frames leave the row names out of the header."""
        if self._quotes_text and all(first.startswith('"') for first in firsts):
            return True
        counting = [[str(n + start) for n in range(len(firsts))] for start in (0, 1)]
        return self._dialect.delimiter in " \t" and firsts in counting

    def _sniffed(self, wanted: Wanted) -> str:
        """The delimiter that finds the wanted names, and splits the most lines alike."""
        lines = np.array(next(self._texts())[0].decode().split("\n")[:-1] or [""], object)
        lines = lines[unskipped(np.arange(1, len(lines) + 1), self._options)][:HEAD_ROWS]
        unquoted = list(filter(str.strip, re.sub('"[^"]*"', "_", "\n".join(lines)).split("\n")))

        def merit(delimiter: str) -> tuple[bool, float, bool]:
            split: Any = partial(str.split, sep=delimiter.strip(" ") or None)
            found = (wanted.found_in(split(line.replace('"', ""))) for line in lines)
            widths = Counter(width for line in unquoted if (width := len(split(line))) > 1)
            alike: float = max(widths.values(), default=0)
            if delimiter == " ":  # Words have spaces too, which must split all lines, most alike.
                alike = alike - len(unquoted) / 2 if widths.total() == len(unquoted) else -1
            return len(wanted.names) in found, alike, not alike and delimiter == ","

        return max("\t;|, ", key=merit)

    def _texts(self) -> Iterator[tuple[bytes, float]]:
        """The text as UTF-8 in growing pieces, each with the share that is read: 1 at the end."""
        with reading(self.path, "text"), ExitStack() as stack:
            file = stack.enter_context(pa.OSFile(str(self.path)))
            stream, size = _unpacked(self.path, file, stack), _BATCH_BYTES
            raw = stream.read(size)
            declared = (name for marks, name in _MARKS.items() if raw.startswith(marks))
            encoding = next(declared, self._options.get("encoding", "utf-8"))
            "text".encode(encoding)  # Refuses an unknown name, and a codec that is not for text.
            if "\0" in raw[:_BYTES_TESTED_FOR_NULLS].decode(encoding, "replace"):
                raise self._not_text()
            decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
            for done in count():
                size = min(2 * size, _BATCH_BYTES * _BATCHES_IN_A_BLOCK)
                # A short end joins the piece before it, so that any notes are all in the last.
                last = len(ahead := stream.read(size)) < size
                try:
                    text = decoder.decode(raw + ahead if last else raw, last).encode()
                except UnicodeDecodeError as error:
                    before = error.object[: error.start].decode(encoding, "replace")
                    line = 1 + len(re.findall("\r\n?|\n", before))
                    line += sum(text.count(b"\n") for text, _ in islice(self._texts(), done))
                    raise self._undecodable(line, encoding) from error
                yield text, 1 if last else 0.99 * file.tell() / file.size()
                if last:
                    return
                raw = ahead

    def _not_text(self) -> UnreadableFile:
        return UnreadableFile(
            f"{quote(self.path.name)} holds null bytes, so it is not a text file. Nor is it "
            "Parquet, a workbook, or a Stata, SPSS or SAS file.\n"
            "Hint: give a database to wk.scan (on the command line, its URL and --table). Load "
            "another format, such as Arrow, with its own library, and call wk.validate. For UTF-16 "
            f"text with no byte-order mark, pass {option('encoding', 'utf-16-le')}."
        )

    def _undecodable(self, line: int, encoding: str) -> UnreadableFile:
        if encoding == "utf-8":
            hint = (
                "name the file's encoding. From Windows in Western Europe or the Americas, that "
                f"is {option('encoding', 'cp1252')}"
            )
        else:
            hint = "the file has another encoding, or is damaged. Save it again as UTF-8"
        return UnreadableFile(
            f"Line {line} of {quote(self.path.name)} cannot be read as text: it is not "
            f"{encoding.upper().removesuffix('-SIG')}.\nHint: {hint}."
        )

    def _pieces(self, below: int) -> Iterator[Piece]:
        for piece in self._dialect.pieces(self._texts()):
            yield piece.filter(unskipped(piece.lines, self._options) & (piece.lines > below))

    def grids(self) -> Iterator[tuple[float, Callable[[], Grid]]]:
        for piece in self._pieces(self._line):
            yield piece.share, partial(self._grid, piece)

    def _grid(self, piece: Piece) -> Grid:
        if piece.share == 1:
            places = range(len(piece.lines))
            backwards = (self._dialect.cells(piece.rows[at].as_py()) for at in reversed(places))
            notes = count_notes(backwards, self._named)
            # A last line that is short and has no end may be what is left of a row.
            notes *= piece.ended or notes > 1
            piece = piece.filter(np.arange(len(places)) < len(places) - notes)
        if piece.multiline and not self._quotes_text:
            self._refuse_swallowed_rows(piece)
        if len(self.names) == 1:  # Arrow could not tell an empty line from "".
            piece = piece.filter(pc.binary_length(piece.rows).to_numpy() > 1)
        # Arrow works in blocks that fit the processor's cache, but a row must fit a block.
        size = max(1 << 20, self._fields << 12)
        columns = self._parsed(piece.text, self._fields, size, piece.multiline)
        spilt = (pc.any(pc.not_equal(extra, "")).as_py() for extra in columns[len(self.names) :])
        if uneven := not columns or any(spilt):
            text = b"".join(map(self._fitted, piece.lines, piece.rows.to_pylist()))
            columns = self._parsed(text, len(self.names), len(text) + 1, piece.multiline)
        if len(self.names) == 1:  # Empty lines are gone, so this was "": a missing value.
            columns = [pc.if_else(pc.equal(columns[0], ""), None, columns[0])]
        na = self._options.get("na", ())
        cells = {name: Cells(raw, na) for name, raw in zip(self.names, columns, strict=False)}
        return Grid(self, cells, piece.lines, partial(self._typed, piece, uneven))

    def _refuse_swallowed_rows(self, piece: Piece) -> None:
        """Ditto marks and inch marks can pair up as the quotes around one field."""
        breaks, marks = (
            pc.count_substring(piece.rows, c).to_numpy() for c in ("\n", self.delimiter)
        )
        for at in np.flatnonzero((breaks > 1) & (marks == breaks * (self._fields - 1))):
            if self._is_several_rows(piece.rows[at].as_py()):
                first, last = piece.lines[at], piece.lines[at] + breaks[at] - 1
                raise UnreadableFile(
                    f"Line {first}{self.cited} has a quote that joins the lines up to {last} into "
                    "one row, though each of them looks like a row.\n"
                    "Hint: remove the quote if it is a stray. If not, save the file with all its "
                    "text in quotes."
                )

    def _is_several_rows(self, row: bytes) -> bool:
        """Whether each of its lines has all of its fields, and numbers where it has them."""
        fields = self._dialect.fields(row)
        lines = [line.split(self.delimiter) for line in row[:-1].decode().split("\n")]
        if any(len(line) != len(fields) for line in lines):
            return False
        numbers = list(map(is_number, fields))
        filled = (list(filter(str.strip, compress(line, numbers))) for line in lines)
        return all(cells and all(map(is_number, cells)) for cells in filled)

    def _parsed(self, text: Any, width: int, size: int, multiline: bool) -> list[pa.ChunkedArray]:
        """No columns, if some row has another width or does not fit a block of this size."""
        names = [str(place) for place in range(width)]
        if not len(text):
            return [pa.chunked_array([], pa.string())] * width
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(text),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=size, column_names=names),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=multiline, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=["NA"],
                    strings_can_be_null=self._quotes_text,
                    quoted_strings_can_be_null=False,
                ),
            )
        except pa.ArrowInvalid:
            return []
        return list(table.columns)

    def _fitted(self, line: int, row: bytes) -> bytes:
        """Separators at the end of a line are harmless where no named column is concerned."""
        fields, width = self._dialect.fields(row), len(self.names)
        if len(fields) == width:
            return row
        last = extent(self._dialect.cells(row))
        if last > width or (last and len(fields) < self._named):
            raise UnreadableFile(
                f"Line {line}{self.cited} has {counted(len(fields), 'field')}, but the header on "
                f"line {self._line} has {self._header_width}: {quote(row.decode()[:-1])}.\n"
                f"Hint: correct it, or pass {option('skip_lines', [int(line)])} if it is not data."
            )
        return self._dialect.row([*fields, *[""] * width][:width])

    def _typed(
        self,
        piece: Piece,
        uneven: bool,
        lines: Array,
        delimiter: str,
        header: bool,
        more: Mapping[str, Array],
    ) -> bytes:
        """Semicolons stay in a CSV, because its decimal commas may need them."""
        delimiter = ";" if (self.delimiter, delimiter) == (";", ",") else delimiter
        rows = piece.rows.take(np.searchsorted(piece.lines, lines))
        added = [self._as_fields(pa.array(values)) for values in more.values()]
        even = not uneven and self._fields == self._header_width and self.decimal != delimiter
        if self.delimiter == delimiter and not more:
            return self._header * header + bytes(joined(rows))
        out, width = Dialect(delimiter), len(self.names)
        names = self._dialect.fields(self._header)[:width]
        names = ['""'] * (width - len(names)) + names  # The column of R's row names gets its place.
        start = out.row([*names, *('"{}"'.format(n.replace('"', '""')) for n in more)]) * header
        if self.delimiter == delimiter and even:
            return start + bytes(joined(out.extended(rows, added)))
        fitted = map(self._dialect.fields, map(self._fitted, lines, rows.to_pylist()))
        ends = zip(fitted, *(text.to_pylist() for text in added), strict=True)
        return start + b"".join(out.row([*fields, *end]) for fields, *end in ends)

    def _as_fields(self, values: pa.Array) -> pa.Array:
        """Numbers with the file's decimal mark, or text in quotes."""
        text = values.cast(pa.large_string())
        if pa.types.is_floating(values.type):
            return pc.replace_substring(text, ".", self.decimal)
        return pc.replace_substring_regex(
            pc.replace_substring(text, '"', '""'), "(?s)^(.+)$", r'"\1"'
        )


def _unpacked(path: Path, file: pa.NativeFile, stack: ExitStack) -> IO[bytes]:
    suffix = ".gz" if file.read_at(2, 0) == b"\x1f\x8b" else path.suffix.lower()
    file.seek(0)
    if suffix == ".zip":
        archive = stack.enter_context(zipfile.ZipFile(path))
        names = [n for n in archive.namelist() if n[-1] != "/" and not n.startswith("__MACOSX")]
        if len(names) != 1:
            raise UnreadableFile(f"The archive holds {len(names)} files, where one is expected.")
        return stack.enter_context(archive.open(names[0]))
    stream: IO[bytes] = pa.CompressedInputStream(file, CODECS[suffix]) if suffix in CODECS else file
    return stack.enter_context(lzma.LZMAFile(stream)) if suffix == ".xz" else stream
