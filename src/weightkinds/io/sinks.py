"""Append rows to an open file, with one class for each format."""

import datetime
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from typing import Any

import numpy as np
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
    WeightKindsError,
)
from weightkinds.extras import require
from weightkinds.io.grids.blank_rows import MISSING_ROW_MARK
from weightkinds.io.source import Block, decoded
from weightkinds.io.stored import KEY, Stored
from weightkinds.io.text.rows import with_prefix
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset
from weightkinds.validation.arrow import ARROW_ERRORS, category_values, plain_arrow
from weightkinds.validation.dataset import unpack

# Columns of these inferred types are written to CSV without quotes.
_UNQUOTED_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
_CSV_ROWS_AT_A_TIME = 1 << 15
# Excel's own limits. One more row holds the header.
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_575, 16_384, 32_767
# A sheet's numbers are doubles, which hold these integers and this many decimal digits exactly.
_LARGEST_EXACT_INTEGER, _EXACT_DIGITS = 2**53, 15
_SHEET_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")  # A sheet would read _x0041_ as A.


@contextmanager
def format_errors() -> Iterator[None]:
    """Turn a library's failure to convert a value into `Unsupported`."""
    try:
        yield
    except WeightKindsError:
        raise
    except ARROW_ERRORS as error:
        reason = printable("; ".join(map(str, error.args))).rstrip(".")
        raise Unsupported(f"The table cannot be written in this format: {reason}.") from error


def _with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """A named index is data, so it is written as columns."""
    named = [name for name in frame.index.names if name is not None and name not in frame]
    return decoded(frame.reset_index(named) if named else frame).rename(columns=str)


def _blank_rows(frame: pd.DataFrame) -> Array:
    """A mask of the rows that have no value. Unless they are marked, they are read as space."""
    blank = np.ones(len(frame), bool)
    # A column of numbers usually settles it at once, so those come first.
    for _, column in sorted(frame.items(), key=lambda each: each[1].dtype.kind not in "biuf"):
        has_value = column.notna().to_numpy()
        if column.dtype.kind not in "biuf":
            has_value = has_value & (column.astype("str").str.strip() != "").to_numpy()
        blank &= ~has_value
        if not blank.any():
            break
    return blank


class Sink(ABC):
    """An open file, which is called to append rows.

    Args:
        stream: Where the bytes go.
        stack: Closes what the sink opens, before it closes the stream.

    Attributes:
        delimiter: The character between fields, for a text format.
    """

    delimiter: str | None = None

    def __init__(self, stream: Any, stack: ExitStack) -> None:
        self.stream, self.stack = stream, stack
        self.has_header = False

    def __call__(self, rows: Dataset[Layout] | pd.DataFrame) -> None:
        with format_errors():
            if isinstance(rows, Dataset):
                frame, layout = _with_index_as_columns(self.frame_of(rows)), rows.layout
            else:
                frame, layout = _with_index_as_columns(rows), None
            if frame.columns.empty:
                raise Unsupported(
                    "The table has no columns, so a file would lose its rows.\n"
                    "Hint: keep a column, or count the rows with wk.compress."
                )
            self.append(frame, layout)

    def copy(self, block: Block, rows: Array, /, **more: Any) -> bool:
        """From text to text, append the marked rows as they were typed, with `more` columns.

        Returns:
            Whether that was possible. If not, nothing was written.
        """
        if block.verbatim is None or block.lines is None or self.delimiter is None:
            return False
        needs_header = not self.has_header
        self.stream.write(block.verbatim(block.lines[rows], self.delimiter, needs_header, more))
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
            typed = {name: text[rows] for name, text in block.texts.items() if name in frame}
            for name, values in (typed | added).items():
                frame[name] = values
            self(frame)

    def frame_of(self, data: Dataset[Layout]) -> pd.DataFrame:
        """Text forgets that a share was a float32, so it gets the digits of a float64."""
        frame, layout = data.frame, data.layout
        if not all(str(name).strip() for name in frame):
            raise Unsupported("A column has no name, and would be read back as a row index.")
        for response in layout.response_layouts().values():
            if "outcome" in response.roles:
                continue
            for name in response.response_columns:
                if frame[name].dtype in ("float16", "float32"):
                    frame[name] = layout.encode(unpack(data)[1])[name]
        return frame

    @abstractmethod
    def append(self, frame: pd.DataFrame, layout: Layout | None) -> None:
        """Write rows whose columns have text names. The frame may be changed."""

    def finish(self) -> None:  # noqa: B027
        """Write anything that was held back. It is called only if all went well."""


class ParquetSink(Sink):
    """The first rows fix the schema, which also stores the layout and the levels of factors."""

    _writer: pq.ParquetWriter | None = None

    def frame_of(self, data: Dataset[Layout]) -> pd.DataFrame:
        return data.frame

    def append(self, frame: pd.DataFrame, layout: Layout | None) -> None:
        categories = {
            str(name): dtype
            for name, dtype in frame.dtypes.items()
            if isinstance(dtype, pd.CategoricalDtype)
        }
        for name, dtype in categories.items():
            # Parquet has dictionaries only for text, so other levels are written as values.
            if not pd.api.types.is_string_dtype(dtype.categories):
                frame[name] = category_values(frame[name])
        table = plain_arrow(frame)
        if self._writer is None:
            fields = list(map(_with_wide_codes, table.schema))
            metadata = table.schema.metadata | {KEY: Stored(layout, categories).to_bytes()}
            schema = pa.schema(fields, metadata)
            parquet = pq.ParquetWriter(self.stream, schema, write_page_checksum=True)
            self._writer = self.stack.enter_context(parquet)
        self._writer.write_table(table.cast(self._writer.schema))


def _with_wide_codes(field: pa.Field) -> pa.Field:
    """A later block may have more levels than the first."""
    if not pa.types.is_dictionary(field.type):
        return field
    return field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))


class CsvSink(Sink):
    delimiter = ","

    def append(self, frame: pd.DataFrame, layout: Layout | None) -> None:
        for name, column in frame.items():
            # Quotes say that a cell is text, so all that is not a number or a boolean gets them.
            if column.dtype != "str" and pd.api.types.infer_dtype(column) not in _UNQUOTED_TYPES:
                frame[name] = column.astype("str")
        table = pa.Table.from_pandas(frame, preserve_index=False)
        blank = _blank_rows(frame)
        if blank.any():  # Taking a null gives a row of nulls, with no empty text in quotes.
            table = table.take(pa.array(np.arange(len(table)), mask=blank))

        def render(rows: slice) -> pa.Buffer | bytes:
            header = rows.start == 0 and not self.has_header
            options = pyarrow.csv.WriteOptions(include_header=header, delimiter=self.delimiter)
            text = pa.BufferOutputStream()
            pyarrow.csv.write_csv(table[rows], text, options)
            if not blank[rows].any():
                return text.getvalue()
            positions = np.flatnonzero(blank[rows]) + (1 if header else 0)
            return with_prefix(text.getvalue(), positions, MISSING_ROW_MARK)

        for text in over_blocks(render, len(table), _CSV_ROWS_AT_A_TIME):
            self.stream.write(text)
        self.has_header = True


class TsvSink(CsvSink):
    delimiter = "\t"


class ExcelSink(Sink):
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
        sheet = book.create_sheet("data")
        try:
            sheet.append([self._cell(sheet, name) for name in self._frames[0].columns])
            for frame in self._frames:
                rows = frame.itertuples(index=False, name=None)
                for row, is_blank in zip(rows, _blank_rows(frame), strict=True):
                    # openpyxl stores this text as the error that stands for a missing value.
                    sheet.append(["#N/A"] if is_blank else [self._cell(sheet, v) for v in row])
        finally:
            book.save(self.stream)  # Only saving removes openpyxl's temporary files.

    def _cell(self, sheet: Any, value: Any) -> Any:
        if pd.api.types.is_scalar(value) and pd.isna(value):
            return None
        if pd.api.types.is_bool(value):
            return bool(value)
        if _is_sheet_date(value):
            return value
        text = str(value)
        illegal = self._openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.search(text)
        if illegal or len(text) > _CELL_CHARACTERS:
            raise Unsupported(f"A sheet cannot hold the text {quote(text)}.\nHint: write Parquet.")
        # Stating the type keeps a leading = from making a formula, and keeps a float's 17th digit.
        cell = self._openpyxl.cell.WriteOnlyCell(sheet, _SHEET_ESCAPE.sub("_x005F_", text))
        cell.data_type = "n" if _is_sheet_number(value) else "s"
        return cell


def _is_sheet_date(value: Any) -> bool:
    """A sheet's dates start in 1900, with a false leap day. They have no zones or fractions."""
    if not isinstance(value, datetime.date) or value.year <= 1900:
        return False
    return not any(getattr(value, part, None) for part in ("tzinfo", "microsecond", "nanosecond"))


def _is_sheet_number(value: Any) -> bool:
    """Whether a sheet can hold it exactly as a number."""
    if pd.api.types.is_integer(value):
        return abs(int(value)) <= _LARGEST_EXACT_INTEGER
    if isinstance(value, Decimal):
        return value.is_finite() and len(value.normalize().as_tuple().digits) <= _EXACT_DIGITS
    return pd.api.types.is_float(value) and math.isfinite(value)
