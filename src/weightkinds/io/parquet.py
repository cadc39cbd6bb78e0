"""Read Parquet files, whole or in blocks of a bounded size."""

import json
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial, reduce
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from weightkinds.blocks import in_parallel
from weightkinds.caching import cached_property
from weightkinds.display import quote
from weightkinds.errors import InvalidLayout
from weightkinds.io.folders import partition_keys
from weightkinds.io.options import ReadOptions
from weightkinds.io.shared_types import SharedTypes
from weightkinds.io.source import (
    Block,
    Result,
    Source,
    UnlikeFiles,
    Wanted,
    decoded,
    file_names,
    reading,
    require_same_columns,
    stacked,
)
from weightkinds.io.stored import Stored
from weightkinds.io.totals import drop_or_refuse
from weightkinds.layouts import Layout, Rows
from weightkinds.validation.arrow import from_arrow, holds_text, sort_categories, unordered_columns
from weightkinds.validation.totals import LastRow, rows_before_blanks, total_label

_CELLS_IN_A_BLOCK, _BYTES_IN_A_BLOCK = 1 << 22, 1 << 25
_MIN_COLUMNS_COUNTED = 4  # A narrow table also needs room for what is computed from each row.
_UNNAMED_INDEX = ("__index_level_", "__null_dask_index__")
_TEXT = (pa.string(), pa.large_string())


@dataclass(frozen=True)
class _File:
    """A file, and how its rows become a frame.

    Attributes:
        path: The file.
        schema: The columns to read, with the types that all the files share.
        types: Brings the file's columns to those types.
        stored: What `write` stored beside the columns.
        names: Every column of the frame, in order, and the caller's spelling of it.
        keys: The value of each `key=value` folder above the file.
        ranges: Each named index of evenly spaced integers, which pandas stores as its ends.
        total_row: The position of a row that is a total, and is left out.
    """

    path: Path
    schema: pa.Schema
    types: SharedTypes
    stored: Stored
    names: dict[str, str]
    keys: dict[str, pa.Array]
    ranges: dict[str, range]
    total_row: int | None = None

    def open(self, **options: Any) -> pq.ParquetFile:
        return pq.ParquetFile(self.path, page_checksum_verification=True, **options)

    def whole(self) -> pd.DataFrame:
        with reading(self.path, "Parquet"), self.open() as parquet:
            return self.frame(parquet.read(self.schema.names), start=0, decode=True)

    def row_groups(self, groups: list[int], start: int = 0) -> pd.DataFrame:
        """Some row groups, whose first row is the file's row `start`."""
        with reading(self.path, "Parquet"), self.open() as parquet:
            return decoded(self.frame(parquet.read_row_groups(groups, self.schema.names), start))

    def frame(self, table: pa.Table, start: int, decode: bool = False) -> pd.DataFrame:
        """Rows from `start` on, with the columns that the file only implies.

        Unless `decode`, text that was read as a dictionary stays one.
        """
        rows = len(table)
        with reading(self.path, "Parquet"):
            columns: dict[Any, Any] = {}
            for name in self.text:
                if not decode and pa.types.is_dictionary(table[name].type):
                    columns[name] = pd.arrays.ArrowExtensionArray(table[name].combine_chunks())
            others = [field for field in self.schema if field.name not in columns]
            schema = pa.schema(others, self.schema.metadata)
            columns |= self.stored.restore(from_arrow(self.types.cast(table, schema)))
            for name, value in self.keys.items():
                key = self.stored.restore(from_arrow(pa.table({name: value})))
                columns.setdefault(name, key[name].array.repeat(rows))
            for name, values in self.ranges.items():
                columns[name] = values.start + values.step * np.arange(start, start + rows)
        frame = pd.DataFrame({new: columns[old] for old, new in self.names.items()}, copy=False)
        if self.total_row is not None and start <= self.total_row < start + rows:
            return frame.drop(index=self.total_row - start).reset_index(drop=True)
        return frame

    @cached_property
    def text(self) -> list[str]:
        """Text with no order of levels. A stream reads it as dictionaries, which are small."""
        unordered = unordered_columns(self.schema)
        types = {f.name: f.type.value_type if f.name in unordered else f.type for f in self.schema}
        return [name for name, arrow_type in types.items() if arrow_type in _TEXT]

    def tables(self) -> Iterator[tuple[pa.Table, int, float]]:
        """Blocks that are bounded in cells and in bytes, with their start and the share read."""
        names, start = self.schema.names, 0
        options = {"buffer_size": 1 << 20, "pre_buffer": False, "read_dictionary": self.text}
        with reading(self.path, "Parquet"), self.open(**options) as parquet:
            total = parquet.metadata.num_rows
            if not total:
                yield parquet.read(names), 0, 1
            rows = _rows_in_a_block(parquet.metadata, len(names))
            for table in _even_blocks(parquet.iter_batches(rows, columns=names), rows, self.text):
                yield table, start, (start + len(table)) / total
                start += len(table)

    def last_texts(self, layout: Layout) -> list[str]:
        """The text in the last row that has numbers, except for outcomes. It need not be wanted."""
        with reading(self.path, "Parquet"):
            with self.open() as parquet:
                metadata, schema = parquet.metadata, parquet.schema_arrow
            end = metadata.num_rows
            if end and self._may_end_in_blanks(metadata, layout):
                end = self.last_row(layout).n_rows
            if not end:
                return []
            names = [field.name for field in schema if holds_text(field.type)]
            sizes = [metadata.row_group(each).num_rows for each in range(metadata.num_row_groups)]
            group = int(np.searchsorted(np.cumsum(sizes), end))
            with self.open(metadata=metadata, read_dictionary=names) as parquet:
                table = parquet.read_row_group(group, names).slice(0, end - sum(sizes[:group]))
            columns = dict(zip(table.column_names, table.columns, strict=True)) | self.keys
            skipped = layout.text_columns
            kept = [each for name, each in columns.items() if self.names.get(name) not in skipped]
            return [each[-1].as_py() or "" for each in kept if holds_text(each.type)]

    def _may_end_in_blanks(self, metadata: pq.FileMetaData, layout: Layout) -> bool:
        """Whether the statistics of the last row group show a gap in the layout's numbers."""
        group = metadata.row_group(metadata.num_row_groups - 1)
        names = {old for old, new in self.names.items() if new in layout.number_columns}
        columns = map(group.column, range(group.num_columns))
        statistics = [column.statistics for column in columns if column.path_in_schema in names]
        return any(each is None or each.null_count != 0 for each in statistics)

    def last_row(self, layout: Layout) -> LastRow:
        """The last row that has numbers in the layout's columns, beside their sums."""
        names = {old: new for old, new in self.names.items() if new in layout.number_columns}
        schema = pa.schema([f for f in self.schema if f.name in names], self.schema.metadata)
        file = replace(self, schema=schema, names=names)
        last_row = LastRow.of(pd.DataFrame(), layout)
        for table, start, _ in file.tables():
            frame = file.frame(table, start, decode=True)
            if end := rows_before_blanks(frame, layout):
                later = LastRow.of(frame.iloc[:end], layout)
                last_row = replace(last_row.followed_by(later), n_rows=start + end)
        return last_row


def _rows_in_a_block(metadata: pq.FileMetaData, columns: int) -> int:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    row_bytes = max((g.total_byte_size / g.num_rows for g in groups if g.num_rows), default=1)
    by_cells = _CELLS_IN_A_BLOCK // max(columns, _MIN_COLUMNS_COUNTED)
    # The stored size is only a rough guide. `_even_blocks` enforces the limit on text.
    by_bytes = int(2 * _BYTES_IN_A_BLOCK / max(row_bytes, 1))
    return max(min(by_cells, by_bytes), 1)


def _even_blocks(
    batches: Iterator[pa.RecordBatch], rows: int, text: list[str]
) -> Iterator[pa.Table]:
    """A batch ends with its row group, so join the small ones, and cut those with much text."""
    waiting: list[pa.RecordBatch] = []
    filled = 0.0  # The share of a block that is waiting.
    for batch in batches:
        blocks_of_text = _text_bytes(batch, text) / _BYTES_IN_A_BLOCK
        rows_in_part = ceil(len(batch) / max(blocks_of_text, 1))
        for part in pa.Table.from_batches([batch]).to_batches(rows_in_part):
            share = max(len(part) / rows, blocks_of_text * len(part) / len(batch))
            if waiting and filled + share > 1:
                yield pa.Table.from_batches(waiting)
                waiting, filled = [], 0
            waiting.append(part)
            filled += share
    if waiting:
        yield pa.Table.from_batches(waiting)


def _text_bytes(batch: pa.RecordBatch, names: list[str]) -> int:
    """The size of the text once it is decoded, or an upper bound if that is small."""
    encoded = [name for name in names if pa.types.is_dictionary(batch[name].type)]
    lengths = {name: pc.binary_length(batch[name].dictionary) for name in encoded}
    bound: int = len(batch) * sum(pc.max(each).as_py() or 0 for each in lengths.values())
    if bound < _BYTES_IN_A_BLOCK:
        return bound
    return sum(pc.sum(lengths[name].take(batch[name].indices)).as_py() or 0 for name in encoded)


class ParquetSource(Source):
    """Parquet files, read as one table.

    Args:
        paths: The files.
        root: Only the `key=value` folders below this path are columns. With None, all are.
        wanted: The columns to read.
        options: What to do with a total.
    """

    def __init__(
        self, paths: Sequence[Path], root: Path | None, wanted: Wanted, options: ReadOptions
    ) -> None:
        self.paths = list(paths)
        schemas, stored, ranges = zip(*map(_describe, paths), strict=True)
        for path, its in zip(paths, stored, strict=True):
            if its.layout != stored[0].layout:
                raise UnlikeFiles(
                    f"{quote(path)} has another layout than {quote(paths[0])}.\n"
                    "Hint: read each by itself, and stack them with wk.concat."
                )
        require_same_columns(paths, [[*s.names, *r] for s, r in zip(schemas, ranges, strict=True)])
        numbers = Wanted(stored[0].layout or wanted.layout).numbers
        with reading(root or paths[0].absolute().parent, "one table"):
            shared = SharedTypes.of(paths, schemas, numbers)
            schema = shared.schema
            recorded = _shared_pandas_metadata(schemas)
            types = {column["name"]: column["pandas_type"] for column in recorded["columns"]}
            keys = partition_keys(paths, root, types)
            index = [name for name in recorded["index_columns"] if name in schema.names]

        header = list(dict.fromkeys([*ranges[0], *index, *schema.names, *keys]))
        spelt = dict(zip(header, wanted.respelt(header), strict=True))
        stored_layout = stored[0].layout.renamed(spelt) if stored[0].layout else None
        super().__init__(_agreed_layout(stored_layout, wanted.layout))
        self.has_stored_layout = stored_layout is not None
        needed = set(Wanted(self.layout, wanted.others, wanted.only).needed(spelt.values()))
        names = {old: new for old, new in spelt.items() if new in needed}

        metadata = dict(schema.metadata or {})
        if schema.pandas_metadata:
            # An index that has a name is data, and is read as any other column.
            metadata[b"pandas"] = json.dumps(recorded | {"index_columns": [], "column_indexes": []})
        schema = pa.schema([field for field in schema if field.name in names], metadata)
        self._unordered = [names[name] for name in unordered_columns(schema)]
        self._files = []
        for position, path in enumerate(paths):
            its_keys = {name: values[position : position + 1] for name, values in keys.items()}
            file = _File(path, schema, shared, stored[position], names, its_keys, ranges[position])
            self._files.append(file)
        if self.layout and not options.get("keep_totals"):
            self._settle_totals(self.layout, options)

    def _settle_totals(self, layout: Layout, options: ReadOptions) -> None:
        """Look at the last row of each file from another program. Sum only if it has a label."""

        def label_of(file: _File) -> str | None:
            if file.stored.is_ours:
                return None
            return total_label(file.last_texts(layout))

        files = list(self._files)
        for position, label in enumerate(list(in_parallel(label_of, files))):
            if label is None:
                continue
            file = files[position]
            last_row = file.last_row(layout)
            is_total = last_row.is_sum
            if not is_total and position == len(files) - 1:  # It may be the total of all files.
                earlier = [each.last_row(layout) for each in self._files[:-1]]
                is_total = reduce(LastRow.followed_by, [*earlier, last_row]).is_sum
            if is_total:
                drop_or_refuse(file.path, label, options)
                self._files[position] = replace(file, total_row=last_row.n_rows - 1)

    def map(self, work: Callable[[Block], Result]) -> Iterator[Result]:
        tables = self.open_files.enter_context(closing(self._tables()))

        def process(each: tuple[_File, pa.Table, int]) -> Result:
            file, table, start = each
            return work(self._block(file, file.frame(table, start)))

        return in_parallel(process, tables)

    def _tables(self) -> Generator[tuple[_File, pa.Table, int]]:
        for position, file in enumerate(self._files):
            for table, start, share in file.tables():
                self.done = (position + share) / len(self._files)
                yield file, table, start

    def _block(self, file: _File, frame: pd.DataFrame) -> Block:
        return Block(frame, files=file_names(file.path, len(frame), self._files))

    def whole(self) -> Block:
        whole = stacked([self._block(file, file.whole()) for file in self._files])
        for name in self._unordered:
            whole.frame[name] = sort_categories(whole.frame[name])
        return whole

    def parts(self) -> Iterator[Callable[[], pd.DataFrame]]:
        """A function that reads each row group, to share out among workers."""
        for file in (replace(each, path=each.path.absolute()) for each in self._files):
            metadata, start = pq.read_metadata(file.path), 0
            if not metadata.num_row_groups:
                yield partial(file.row_groups, [])
            for group in range(metadata.num_row_groups):
                yield partial(file.row_groups, [group], start)
                start += metadata.row_group(group).num_rows

    def empty(self) -> pd.DataFrame:
        """The table's columns, with no rows."""
        return self._files[0].row_groups([])


def _agreed_layout(stored: Layout | None, given: Layout | None) -> Layout | None:
    if stored is None or given is None or stored == given:
        return stored or given
    if isinstance(stored, Rows) and not stored.responses and not isinstance(given, Rows):
        return stored.response_layout(given)  # It declares a response among the covariates.
    raise InvalidLayout(
        f"The file says that it holds {stored!r}, not {given!r}.\n"
        "Hint: give no layout, to use the stored one. To declare another on purpose, "
        "validate the frame from wk.read_table."
    )


def _describe(path: Path) -> tuple[pa.Schema, Stored, dict[str, range]]:
    """A file's columns without any unnamed index, what `write` stored, and its named ranges."""
    with reading(path, "Parquet"), pq.ParquetFile(path) as parquet:
        schema = parquet.schema_arrow
        ranges = {}
        for index in (schema.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(index, dict) and index["name"] not in (None, *schema.names):
                values = range(index["start"], index["stop"], index["step"])
                # A range of another length was left behind when rows were filtered or split.
                if len(values) == parquet.metadata.num_rows:
                    ranges[str(index["name"])] = values
        fields = [field for field in schema if not field.name.startswith(_UNNAMED_INDEX)]
        return pa.schema(fields, schema.metadata), Stored.of(schema), ranges


def _shared_pandas_metadata(schemas: Sequence[pa.Schema]) -> dict[str, Any]:
    """What pandas recorded, without the types on which the files differ: the widest one holds."""
    recorded = schemas[0].pandas_metadata or {"index_columns": [], "columns": []}
    first_fields = {field.name: field for field in schemas[0]}
    widened = set()
    for schema in schemas[1:]:
        for field in schema:
            first = first_fields.get(field.name, field)
            if _extension_metadata(field) != _extension_metadata(first):
                raise ValueError(f"the column {quote(field.name)} has unlike units or types")
            if field.type != first.type and not pa.types.is_dictionary(first.type):
                widened.add(field.name)
    columns = [each for each in recorded["columns"] if each.get("field_name") not in widened]
    return recorded | {"columns": columns}


def _extension_metadata(field: pa.Field) -> bytes | None:
    metadata: dict[bytes, bytes] = field.metadata or {}
    return metadata.get(b"ARROW:extension:metadata")
