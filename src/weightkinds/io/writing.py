"""`write`, and the choice of a format from the name of a file."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol, runtime_checkable

import pyarrow as pa
import pyarrow.csv

from weightkinds.display import quote
from weightkinds.errors import (
    UnwritableFile,
)
from weightkinds.io.folders import PathLike
from weightkinds.io.outputs import is_stream, whole_or_nothing
from weightkinds.io.sinks import CsvSink, ExcelSink, ParquetSink, Sink, TsvSink, format_errors
from weightkinds.io.text.decoding import CODECS
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset
from weightkinds.validation.dataset import require_dataset

_SINKS: dict[str, type[Sink]] = {
    ".parquet": ParquetSink,
    ".pq": ParquetSink,
    ".csv": CsvSink,
    ".tsv": TsvSink,
    ".xlsx": ExcelSink,
}


@runtime_checkable
class Writable(Protocol):
    """A lazy table that streams itself to a file, as a `Scan` does."""

    @property
    def layout(self) -> Layout:
        """What its columns mean."""

    def write_to(self, path: PathLike) -> tuple[Layout, int]:
        """Write the rows. Return their layout and their number."""


def write(data: Dataset[Layout] | Writable, path: PathLike) -> None:
    """Write a table as Parquet, CSV, TSV or Excel. The file appears whole or not at all.

    Args:
        data: A `Dataset`, or a `Scan`, which is validated and written block by block.
        path: The file, whose suffix chooses the format. Only Parquet keeps the layout and every
            type. "-" is CSV on standard output.

    Raises:
        UnwritableFile: The suffix names no format, or the file cannot be written.
        Unsupported: The format cannot hold one of the columns.
        TooLarge: The table does not fit on a sheet.
        InvalidData: The rows of a `Scan` break a rule.

    >>> data = wk.validate(wk.datasets.beetles().head(1), wk.Binomial("killed", trials="n"))
    >>> wk.write(data, folder / "beetles.csv")
    >>> print((folder / "beetles.csv").read_text())
    "dose","n","killed"
    1.6907,59,6
    """
    if isinstance(data, Writable):
        data.write_to(path)
    else:
        require_dataset(data)
        write_parts([data], path)


def write_parts(parts: Iterable[Dataset[Layout]], path: PathLike) -> tuple[Layout, int]:
    """Write one or more datasets that share a layout. Return it, and the number of rows."""
    rows = 0
    with writer(path) as append:
        for part in parts:
            append(part)
            layout, rows = part.layout, rows + len(part)
    return layout, rows


def _format(path: PathLike) -> tuple[type[Sink] | None, str | None]:
    """The sink and the compression that a name such as "a.csv.gz" asks for."""
    name = Path(path)
    codec = CODECS.get(name.suffix.lower())
    suffix = Path(name.stem).suffix if codec else name.suffix
    return _SINKS.get(suffix.lower(), CsvSink if is_stream(path) else None), codec


def writes_text(path: PathLike) -> bool:
    """Whether the name asks for CSV or TSV."""
    sink_type, _ = _format(path)
    return sink_type is not None and sink_type.delimiter is not None


@contextmanager
def writer(path: PathLike) -> Iterator[Sink]:
    """Give a sink, which must be called at least once. The file appears only if all goes well."""
    sink_type, codec = _format(path)
    if sink_type is None or (codec and sink_type.delimiter is None):
        raise UnwritableFile(
            f"The name {quote(path)} does not say what to write.\n"
            "Hint: end it in .parquet, .csv, .tsv, .csv.gz or .xlsx."
        )
    with whole_or_nothing(path) as draft, ExitStack() as stack:
        sink = sink_type(stack.enter_context(pa.output_stream(str(draft), codec)), stack)
        yield sink
        with format_errors():
            sink.finish()
