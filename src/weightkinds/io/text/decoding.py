"""Turn a file, which may be compressed, into UTF-8 text."""

import codecs
import io
import lzma
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count, islice
from pathlib import Path
from typing import IO

import pyarrow as pa

from weightkinds.display import quote
from weightkinds.errors import UnreadableFile
from weightkinds.io.options import option
from weightkinds.io.source import reading

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_GZIP_SIGNATURE = b"\x1f\x8b"
_BYTES_TESTED_FOR_NULLS = 1024  # Binary formats have null bytes in their own headers.
# UTF-32 is tested first, because one of its marks starts like one of UTF-16's.
_BYTE_ORDER_MARKS = {
    "utf-8-sig": (codecs.BOM_UTF8,),
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


def texts(
    path: Path, encoding: str, first_size: int, largest_size: int
) -> Iterator[tuple[bytes, float]]:
    """Read a file in parts that double in size, with every line break as a line feed.

    Args:
        path: The file.
        encoding: Its encoding, unless it starts with a byte-order mark.
        first_size: The bytes to read first.
        largest_size: The most bytes to read at a time.

    Yields:
        Some text in UTF-8, and the share of the file that has been read: exactly 1 at the end.
    """
    with reading(path, "text"), ExitStack() as stack:
        file = stack.enter_context(pa.OSFile(str(path)))
        stream, size = _decompressed(path, file, stack), first_size
        raw = stream.read(size)
        declared = (name for name, marks in _BYTE_ORDER_MARKS.items() if raw.startswith(marks))
        encoding = next(declared, encoding)
        "text".encode(encoding)  # Refuses an unknown name, and a codec that is not for text.
        if _is_binary(raw[:_BYTES_TESTED_FOR_NULLS].decode(encoding, "replace")):
            raise _not_text(path)
        decoder = io.IncrementalNewlineDecoder(
            codecs.getincrementaldecoder(encoding)(), translate=True
        )
        for parts_done in count():
            size = min(2 * size, largest_size)
            ahead = stream.read(size)
            # A short end joins the part before it, so that any notes are all in the last part.
            is_last = len(ahead) < size
            try:
                text = decoder.decode(raw + ahead if is_last else raw, is_last).encode()
            except UnicodeDecodeError as error:
                earlier = islice(texts(path, encoding, first_size, largest_size), parts_done)
                breaks = sum(each.count(b"\n") for each, _ in earlier)
                before = error.object[: error.start].decode(encoding, "replace")
                line = 1 + breaks + len(re.findall("\r\n?|\n", before))
                raise _undecodable(path, line, encoding) from error
            if is_last:
                yield text, 1
                return
            yield text, 0.99 * file.tell() / file.size()
            raw = ahead


def _decompressed(path: Path, file: pa.NativeFile, stack: ExitStack) -> IO[bytes]:
    suffix = ".gz" if file.read_at(2, 0) == _GZIP_SIGNATURE else path.suffix.lower()
    file.seek(0)
    if suffix == ".zip":
        archive = stack.enter_context(zipfile.ZipFile(path))
        names = [n for n in archive.namelist() if n[-1] != "/" and not n.startswith("__MACOSX")]
        if len(names) != 1:
            raise UnreadableFile(f"The archive holds {len(names)} files, where one is expected.")
        return stack.enter_context(archive.open(names[0]))
    stream: IO[bytes] = pa.CompressedInputStream(file, CODECS[suffix]) if suffix in CODECS else file
    return stack.enter_context(lzma.LZMAFile(stream)) if suffix == ".xz" else stream


def _is_binary(start: str) -> bool:
    """Text can have a stray null in a cell, but not in its header or among undecodable bytes."""
    first_line = start.partition("\n")[0]
    return "\0" in first_line or ("\0" in start and "\N{REPLACEMENT CHARACTER}" in start)


def _not_text(path: Path) -> UnreadableFile:
    return UnreadableFile(
        f"{quote(path.name)} holds null bytes, so it is not a text file. Nor is it Parquet, a "
        "workbook, or a Stata, SPSS or SAS file.\n"
        "Hint: give a database to wk.scan (on the command line, its URL and --table). Load "
        "another format, such as Arrow, with its own library, and call wk.validate. For UTF-16 "
        f"text with no byte-order mark, pass {option('encoding', 'utf-16-le')}."
    )


def _undecodable(path: Path, line: int, encoding: str) -> UnreadableFile:
    if encoding == "utf-8":
        hint = (
            "name the file's encoding. From Windows in Western Europe or the Americas, that is "
            f"{option('encoding', 'cp1252')}"
        )
    else:
        hint = "the file has another encoding, or is damaged. Save it again as UTF-8"
    return UnreadableFile(
        f"Line {line} of {quote(path.name)} cannot be read as text: it is not "
        f"{encoding.upper().removesuffix('-SIG')}.\nHint: {hint}."
    )
