"""`write`, and a writer for each format."""

import datetime
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from weightkinds.blocks import Array, over_blocks
from weightkinds.display import listing, printable, quote
from weightkinds.errors import (
    InvalidOption,
    TooLarge,
    Unsupported,
    UnwritableFile,
    WeightKindsError,
)
from weightkinds.extras import require
from weightkinds.io.folders import PathLike
from weightkinds.io.outputs import is_stream, whole_or_nothing
from weightkinds.io.source import Block, decoded
from weightkinds.io.stored import KEY, Stored
from weightkinds.io.text.decoding import CODECS
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset
from weightkinds.validation.arrow import ARROW_ERRORS, plain_arrow
from weightkinds.validation.dataset import require_dataset, unpack

_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")  # A sheet would read _x0041_ as A.
_BARE = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LETTERS = 1_048_575, 16_384, 32_767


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
    """Write one or more datasets of one layout; give that, and the number of rows."""
    rows = 0
    with writer(path) as append:
        for part in parts:
            append(part)
            layout, rows = part.layout, rows + len(part)
    return layout, rows


def _format(path: PathLike) -> tuple[type["Sink"] | None, str | None]:
    *_, inner, suffix = ["", "", *Path(path).suffixes]
    codec = CODECS.get(suffix.lower())
    default = _Csv if is_stream(path) else None
    return _SINKS.get((inner if codec else suffix).lower(), default), codec


def writes_text(path: PathLike) -> bool:
    return _format(path)[0] in (_Csv, _Tsv)


@contextmanager
def writer(path: PathLike) -> Iterator["Sink"]:
    """A function that appends rows to the file. It has to be called at least once."""
    kind, codec = _format(path)
    if kind is None or (codec and not kind.delimiter):
        raise UnwritableFile(
            f"The name {quote(path)} does not say what to write.\n"
            "Hint: end it in .parquet, .csv, .tsv, .csv.gz or .xlsx."
        )
    with whole_or_nothing(path) as draft, ExitStack() as stack:
        sink = kind(stack.enter_context(pa.output_stream(str(draft), codec)), stack)
        yield sink
        with _in_this_format():
            sink.finish()


@contextmanager
def _in_this_format() -> Iterator[None]:
    """Turn a library's failure to convert a value into `Unsupported`."""
    try:
        yield
    except WeightKindsError:
        raise
    except (*ARROW_ERRORS, NotImplementedError) as error:
        reason = printable("; ".join(map(str, error.args))).rstrip(".")
        raise Unsupported(f"The table cannot be written in this format: {reason}.") from error


def _labelled(frame: pd.DataFrame) -> pd.DataFrame:
    """A named index is data, so it is written as columns."""
    named = [name for name in frame.index.names if name is not None and name not in frame]
    return decoded(frame.reset_index(named) if named else frame).rename(columns=str)


class Sink:
    """Call it to append rows. A text format has a `delimiter`."""

    delimiter: str | None = None

    def __init__(self, stream: Any, stack: ExitStack) -> None:
        self.stream, self.stack = stream, stack
        self.writer: Any = None
        self.has_header = False

    def __call__(self, rows: Dataset[Layout] | pd.DataFrame) -> None:
        with _in_this_format():
            if isinstance(rows, Dataset):
                self.append(_labelled(self.frame_of(rows)), rows.layout)
            else:
                self.append(_labelled(rows), None)

    def copy(self, block: Block, rows: Array, /, **more: Any) -> bool:
        """From text to text, write the rows as they were typed. Say whether that could be done."""
        if block.verbatim is None or block.lines is None or self.delimiter is None:
            return False
        self.stream.write(
            block.verbatim(block.lines[rows], self.delimiter, not self.has_header, more)
        )
        self.has_header = True
        return True

    def reject(
        self,
        block: Block,
        rows: Array,
        numbers: Sequence[str],
        reasons: Mapping[str, Any] | None = None,
    ) -> None:
        """Append rows that break a rule, changing as little as the format allows.

        Args:
            block: The block that was checked.
            rows: Marks the rows to write.
            numbers: The columns that should hold numbers. One with words in it becomes text.
            reasons: Text columns to add, with one value for each marked row.
        """
        added = {name: pd.array(values, dtype="str") for name, values in (reasons or {}).items()}
        if taken := added.keys() & set(block.frame.columns):
            raise InvalidOption(
                f"The table already has a column {listing(taken)}.\n"
                "Hint: choose another name for the reasons."
            )
        if not self.copy(block, rows, **added):
            mixed = [n for n in numbers if n in block.frame and block.frame[n].dtype == "object"]
            frame = block.frame[rows].astype(dict.fromkeys(mixed, "str"))
            for name, values in added.items():
                frame[name] = values
            self(frame)

    def frame_of(self, data: Dataset[Layout]) -> pd.DataFrame:
        """Text forgets that a share was a float32, so it gets the digits of a float64."""
        frame, layout = data.frame, data.layout
        if not all(str(name).strip() for name in frame):
            raise Unsupported("A column has no name, and would be read back as a row index.")
        responses = data.layout.response_layouts().values()
        numbers = [
            n for each in responses if "outcome" not in each.roles for n in each.response_columns
        ]
        for name in numbers:
            if frame[name].dtype in ("float16", "float32"):
                frame[name] = layout.encode(unpack(data)[1])[name]
        return frame

    def append(self, frame: pd.DataFrame, layout: Layout | None) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """Called only if all went well."""


class _Parquet(Sink):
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
        table = plain_arrow(frame)
        if self.writer is None:
            fields = list(map(_with_wide_codes, table.schema))
            metadata = table.schema.metadata | {KEY: Stored(layout, categories).to_bytes()}
            schema = pa.schema(fields, metadata)
            parquet = pq.ParquetWriter(self.stream, schema, write_page_checksum=True)
            self.writer = self.stack.enter_context(parquet)
        self.writer.write_table(table.cast(self.writer.schema))


def _with_wide_codes(field: pa.Field) -> pa.Field:
    """A later block may have more levels than the first."""
    if not pa.types.is_dictionary(field.type):
        return field
    return field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))


class _Csv(Sink):
    delimiter = ","

    def append(self, frame: pd.DataFrame, layout: Layout | None) -> None:
        for name, column in frame.items():
            # Quotes say that a cell is text, so all that is not a number or a boolean gets them.
            if column.dtype != "str" and pd.api.types.infer_dtype(column) not in _BARE:
                frame[name] = column.astype("str")
        table = pa.Table.from_pandas(frame, preserve_index=False)

        def render(rows: slice) -> pa.Buffer:
            header = not self.has_header and not rows.start
            options = pyarrow.csv.WriteOptions(include_header=header, delimiter=self.delimiter)
            text = pa.BufferOutputStream()
            pyarrow.csv.write_csv(table[rows], text, options)
            return text.getvalue()

        for text in over_blocks(render, len(table), 1 << 15):
            self.stream.write(text)
        self.has_header = True


class _Tsv(_Csv):
    delimiter = "\t"


class _Excel(Sink):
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
        # A sheet's dates start in 1900, with a false leap day, and are too coarse for fractions.
        finer = any(getattr(value, part, None) for part in ("tzinfo", "microsecond", "nanosecond"))
        if isinstance(value, datetime.date) and value.year > 1900 and not finer:
            return value
        whole = pd.api.types.is_integer(value) and abs(int(value)) <= 2**53
        short = isinstance(value, Decimal) and len(value.normalize().as_tuple().digits) <= 15
        number = whole or ((short or pd.api.types.is_float(value)) and math.isfinite(value))
        text = str(value)
        illegal = self._openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.search(text)
        if illegal or len(text) > _CELL_LETTERS:
            raise Unsupported(f"A sheet cannot hold the text {quote(text)}.\nHint: write Parquet.")
        # Saying the type keeps a leading = from making a formula, and keeps a float's 17th digit.
        cell = self._openpyxl.cell.WriteOnlyCell(self.writer, _ESCAPE.sub("_x005F_", text))
        cell.data_type = "n" if number else "s"
        return cell


_SINKS: dict[str, type[Sink]] = {
    ".parquet": _Parquet,
    ".pq": _Parquet,
    ".csv": _Csv,
    ".tsv": _Tsv,
    ".xlsx": _Excel,
}
