"""`write`. A file appears whole, or not at all."""

import datetime
import math
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from weightkinds.blocks import over_blocks
from weightkinds.display import printable, quote
from weightkinds.errors import TooLarge, Unsupported, UnwritableFile
from weightkinds.extras import require
from weightkinds.files.reading import PathLike
from weightkinds.files.source import decoded
from weightkinds.files.stored import KEY, Stored
from weightkinds.files.text import CODECS
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset
from weightkinds.validation.dataset import require_dataset, unpack

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LETTERS = 1_048_575, 16_384, 32_767


def write(data: Dataset[Layout], path: PathLike) -> None:
    """Write Parquet, CSV, TSV or Excel, as the file's name says. Only Parquet keeps the layout.

    >>> data = wk.validate(wk.datasets.beetles().head(1), wk.Binomial("killed", trials="n"))
    >>> wk.write(data, folder / "beetles.csv")
    >>> print((folder / "beetles.csv").read_text())
    "dose","n","killed"
    1.6907,59,6
    """
    require_dataset(data)
    with writer(path) as append:
        append(data)


@contextmanager
def whole_or_nothing(path: PathLike) -> Iterator[Path]:
    """Somewhere to write, which becomes `path` if all goes well. "-" is standard output."""
    piped = str(path) == "-"
    target = Path(gettempdir(), "out.csv") if piped else Path(os.path.realpath(path))
    try:
        with TemporaryDirectory(prefix=".weightkinds-", dir=target.parent) as folder:
            draft = Path(folder, target.name)
            yield draft
            if piped:
                with draft.open("rb") as stream:
                    shutil.copyfileobj(stream, sys.stdout.buffer)
                return
            if target.is_file():
                shutil.copymode(target, draft)
            draft.replace(target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UnwritableFile(f"Cannot write {quote(path)}: {error.strerror or error}.") from error


@contextmanager
def writer(path: PathLike) -> Iterator[Callable[[Dataset[Layout] | pd.DataFrame], None]]:
    """A function that appends rows to the file. It has to be called at least once."""
    *_, inner, suffix = ["", "", *Path("out.csv" if str(path) == "-" else path).suffixes]
    codec = CODECS.get(suffix.lower())
    kind = _SINKS.get((inner if codec else suffix).lower())
    if kind is None or (codec and not issubclass(kind, _Csv)):
        raise UnwritableFile(
            f"The name {quote(path)} does not say what to write.\n"
            "Hint: end it in .parquet, .csv, .tsv, .csv.gz or .xlsx."
        )
    with whole_or_nothing(path) as draft, ExitStack() as stack:
        sink = kind(stack.enter_context(pa.output_stream(str(draft), codec)), stack)

        def append(rows: Dataset[Layout] | pd.DataFrame) -> None:
            try:
                if isinstance(rows, Dataset):
                    sink.append(_labelled(sink.frame_of(rows)), rows.layout)
                else:
                    sink.append(_labelled(rows), None)
            except (pa.ArrowException, OverflowError, UnicodeError) as error:
                reason = printable("; ".join(map(str, error.args)))
                raise Unsupported(
                    f"The table cannot be written in this format: {reason}."
                ) from error

        yield append
        sink.finish()


def _labelled(frame: pd.DataFrame) -> pd.DataFrame:
    """A named index is data, so it is written as columns."""
    named = [name for name in frame.index.names if name is not None and name not in frame]
    return decoded(frame.reset_index(named) if named else frame).rename(columns=str)


class _Sink:
    def __init__(self, stream: Any, stack: ExitStack) -> None:
        self.stream, self.stack = stream, stack
        self.writer: Any = None

    def frame_of(self, data: Dataset[Layout]) -> pd.DataFrame:
        """Text forgets that a share was a float32, so it gets the digits of a float64."""
        frame, layout = data.frame, data.layout
        response = frame[layout.response]
        if response.dtype in ("float16", "float32") and "outcome" not in layout.roles:
            frame[layout.response] = layout.encode(unpack(data)[1])[layout.response]
        return frame

    def append(self, frame: pd.DataFrame, layout: Layout | None) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """Called only if all went well."""


class _Parquet(_Sink):
    def frame_of(self, data: Dataset[Layout]) -> pd.DataFrame:
        return data.frame

    def append(self, frame: pd.DataFrame, layout: Layout | None) -> None:
        categories = {
            str(name): dtype
            for name, dtype in frame.dtypes.items()
            if isinstance(dtype, pd.CategoricalDtype)
        }
        for name, dtype in categories.items():
            if not pd.api.types.is_string_dtype(dtype.categories):
                levels: Any = dtype.categories
                levels = pd.array(levels) if frame[name].hasnans else levels.array
                frame[name] = levels.take(frame[name].cat.codes.to_numpy(), allow_fill=True)
        table = pa.Table.from_pandas(frame, preserve_index=False)
        if self.writer is None:
            fields = [
                field.with_type(
                    pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered)
                )
                if pa.types.is_dictionary(field.type)
                else field
                for field in table.schema
            ]
            metadata = table.schema.metadata | {KEY: Stored(layout, categories).to_bytes()}
            schema = pa.schema(fields, metadata)
            self.writer = self.stack.enter_context(pq.ParquetWriter(self.stream, schema))
        self.writer.write_table(table.cast(self.writer.schema))


class _Csv(_Sink):
    delimiter = ","
    _started = False

    def append(self, frame: pd.DataFrame, layout: Layout | None) -> None:
        for name, column in frame.items():
            if column.dtype.kind not in "biuf" and column.dtype != "str":
                frame[name] = column.astype("str")
        table = pa.Table.from_pandas(frame, preserve_index=False)

        def render(rows: slice) -> pa.Buffer:
            header = not self._started and not rows.start
            options = pyarrow.csv.WriteOptions(include_header=header, delimiter=self.delimiter)
            text = pa.BufferOutputStream()
            pyarrow.csv.write_csv(table[rows], text, options)
            return text.getvalue()

        for text in over_blocks(render, len(table), 1 << 15):
            self.stream.write(text)
        self._started = True


class _Tsv(_Csv):
    delimiter = "\t"


class _Excel(_Sink):
    """Holds the rows until the end, so that too many are refused before the slow part."""

    def __init__(self, stream: Any, stack: ExitStack) -> None:
        super().__init__(stream, stack)
        self._openpyxl = require("openpyxl", "excel", "Writing a workbook")
        self._frames: list[pd.DataFrame] = []

    def append(self, frame: pd.DataFrame, layout: Layout | None) -> None:
        self._frames.append(frame)
        if sum(map(len, self._frames)) > _SHEET_ROWS or frame.shape[1] > _SHEET_COLUMNS:
            raise TooLarge(
                f"A sheet holds at most {_SHEET_ROWS:,} rows of {_SHEET_COLUMNS:,} columns.\n"
                "Hint: write Parquet or CSV."
            )

    def finish(self) -> None:
        book = self._openpyxl.Workbook(write_only=True)
        self.writer = book.create_sheet("data")
        try:
            self.writer.append([self._cell(name) for name in self._frames[0].columns])
            for frame in self._frames:
                for row in frame.itertuples(index=False, name=None):
                    self.writer.append([self._cell(value) for value in row])
        finally:
            book.save(self.stream)

    def _cell(self, value: Any) -> Any:
        if pd.api.types.is_scalar(value) and pd.isna(value):
            return None
        if pd.api.types.is_bool(value):
            return bool(value)
        if isinstance(value, datetime.date) and not getattr(value, "tzinfo", None):
            return value
        whole = pd.api.types.is_integer(value) and abs(int(value)) <= 2**53
        number = whole or (pd.api.types.is_float(value) and math.isfinite(value))
        text = str(value)
        illegal = self._openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.search(text)
        if illegal or len(text) > _CELL_LETTERS:
            raise Unsupported(f"A sheet cannot hold the text {quote(text)}.\nHint: write Parquet.")
        # Saying the type keeps a leading = from making a formula, and keeps a float's 17th digit.
        cell = self._openpyxl.cell.WriteOnlyCell(self.writer, text)
        cell.data_type = "n" if number else "s"
        return cell


_SINKS: dict[str, type[_Sink]] = {
    ".parquet": _Parquet,
    ".pq": _Parquet,
    ".csv": _Csv,
    ".tsv": _Tsv,
    ".xlsx": _Excel,
}
