"""Parquet files."""

import json
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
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
from weightkinds.validation.frames import from_arrow, sort_levels, unordered_columns

_CELLS_IN_A_BLOCK, _BYTES_IN_A_BLOCK = 1 << 22, 1 << 25
_UNNAMED_INDEX = ("__index_level_", "__null_dask_index__")


@dataclass(frozen=True)
class _File:
    """A file, and how its rows become a frame.

    Attributes:
        schema: The columns to read, with the types that all the files share.
        names: Every column of the frame, in order, and the caller's spelling of it.
        keys: The value of each `key=value` folder above it.
        ranges: A named index of evenly spaced integers, which pandas stores as its ends.
    """

    path: Path
    schema: pa.Schema
    stored: Stored
    names: dict[str, str]
    keys: dict[str, pa.Array]
    ranges: dict[str, range]

    def open(self, **options: Any) -> pq.ParquetFile:
        return pq.ParquetFile(self.path, page_checksum_verification=True, **options)

    def whole(self) -> pd.DataFrame:
        with reading(self.path, "Parquet"), self.open() as parquet:
            return self.frame(parquet.read(self.schema.names), 0, whole=True)

    def read(self, groups: list[int], start: int = 0) -> pd.DataFrame:
        """Some row groups, of which the first row is `start`."""
        with reading(self.path, "Parquet"), self.open() as parquet:
            return decoded(self.frame(parquet.read_row_groups(groups, self.schema.names), start))

    def frame(self, table: pa.Table, start: int, whole: bool = False) -> pd.DataFrame:
        types, rows = None if whole else _steady_type, len(table)
        with reading(self.path, "Parquet"):
            for dates in (column for column in table.columns if pa.types.is_date(column.type)):
                pc.min_max(dates).as_py()  # Fails here, and not later, past the year 9999.
            coded = [n for n in self.text if not whole and pa.types.is_dictionary(table[n].type)]
            columns: dict[Any, Any] = {
                n: pd.arrays.ArrowExtensionArray(table[n].combine_chunks()) for n in coded
            }
            rest = pa.schema([f for f in self.schema if f.name not in coded], self.schema.metadata)
            columns |= self.stored.restore(from_arrow(table.select(rest.names).cast(rest), types))
            for name, value in self.keys.items():
                key = self.stored.restore(from_arrow(pa.table({name: value}), types))
                columns.setdefault(name, key[name].array.repeat(rows))
            for name, values in self.ranges.items():
                columns[name] = values.start + values.step * np.arange(start, start + rows)
        return pd.DataFrame({new: columns[old] for old, new in self.names.items()}, copy=False)

    @cached_property
    def text(self) -> list[str]:
        """Text with no order of levels. A stream reads it as dictionaries, which are small."""
        unordered = unordered_columns(self.schema)
        types = {f.name: f.type.value_type if f.name in unordered else f.type for f in self.schema}
        return [name for name, kind in types.items() if kind in (pa.string(), pa.large_string())]

    def tables(self) -> Iterator[tuple[pa.Table, int, float]]:
        """Blocks that are bounded in cells and in bytes, with their start and the share read."""
        names, start = self.schema.names, 0
        options = {"buffer_size": 1 << 20, "pre_buffer": False, "read_dictionary": self.text}
        with reading(self.path, "Parquet"), self.open(**options) as parquet:
            about = parquet.metadata
            groups = map(about.row_group, range(about.num_row_groups))
            stored = max((g.total_byte_size / g.num_rows for g in groups if g.num_rows), default=1)
            rows = min(
                _CELLS_IN_A_BLOCK // max(len(names), 4), int(2 * _BYTES_IN_A_BLOCK / max(stored, 1))
            )
            if not about.num_rows:
                yield parquet.read(names), 0, 1
            batches = parquet.iter_batches(max(rows, 1), columns=names)
            for table in _evened(batches, rows, self.text):
                yield table, start, (start + len(table)) / about.num_rows
                start += len(table)


def _evened(batches: Iterator[pa.RecordBatch], rows: int, text: list[str]) -> Iterator[pa.Table]:
    """A batch ends with its row group, so join the small ones, and cut those with much text."""
    waiting: list[pa.RecordBatch] = []
    filled = 0.0  # The share of a block that is waiting.
    for batch in batches:
        size = _text_bytes(batch, text) / _BYTES_IN_A_BLOCK
        for part in pa.Table.from_batches([batch]).to_batches(ceil(len(batch) / max(size, 1))):
            share = max(len(part) / max(rows, 1), size * len(part) / len(batch))
            if waiting and filled + share > 1:
                yield pa.Table.from_batches(waiting)
                waiting, filled = [], 0
            waiting.append(part)
            filled += share
    if waiting:
        yield pa.Table.from_batches(waiting)


def _text_bytes(batch: pa.RecordBatch, names: list[str]) -> int:
    """What the text would take once decoded, or an upper bound if that is small."""
    coded = [name for name in names if pa.types.is_dictionary(batch[name].type)]
    lengths = {name: pc.binary_length(batch[name].dictionary) for name in coded}
    most: int = len(batch) * sum(pc.max(n).as_py() or 0 for n in lengths.values())
    if most < _BYTES_IN_A_BLOCK:
        return most
    return sum(pc.sum(n.take(batch[name].indices)).as_py() or 0 for name, n in lengths.items())


class ParquetSource(Source):
    def __init__(self, paths: Sequence[Path], root: Path | None, wanted: Wanted) -> None:
        self.paths = list(paths)
        schemas, stored, ranges = zip(*map(_describe, paths), strict=True)
        for path, its in zip(paths, stored, strict=True):
            if its.layout != stored[0].layout:
                raise UnlikeFiles(
                    f"{quote(path)} has another layout than {quote(paths[0])}.\n"
                    "Hint: read each by itself, and stack them with wk.concat."
                )
        require_same_columns(paths, [[*s.names, *r] for s, r in zip(schemas, ranges, strict=True)])
        with reading(root or paths[0].absolute().parent, "one table"):
            schema = pa.unify_schemas(schemas, promote_options="permissive")
            about = _shared_description(schemas)
            types = {column["name"]: column["pandas_type"] for column in about["columns"]}
            keys = partition_keys(paths, root, types)
            index = [name for name in about["index_columns"] if name in schema.names]
        header = list(dict.fromkeys([*ranges[0], *index, *schema.names, *keys]))
        spelt = dict(zip(header, wanted.respelt(header), strict=True))
        layout = stored[0].layout and stored[0].layout.renamed(spelt)
        if wanted.layout and layout and wanted.layout != layout:
            raise InvalidLayout(
                f"The file says that it holds {layout!r}, not {wanted.layout!r}.\n"
                "Hint: give no layout, to use the stored one. To declare another on purpose, "
                "validate the frame from wk.read_table."
            )
        super().__init__(layout or wanted.layout)
        needed = set(Wanted(self.layout, wanted.others, wanted.only).needed(spelt.values()))
        names = {old: new for old, new in spelt.items() if new in needed}
        # An index that has a name is data, and is read as any other column.
        metadata = dict(schema.metadata or {})
        if schema.pandas_metadata:
            metadata[b"pandas"] = json.dumps(about | {"index_columns": [], "column_indexes": []})
        schema = pa.schema([field for field in schema if field.name in names], metadata)
        self._unordered = [names[name] for name in unordered_columns(schema)]
        self._files = []
        for at, path in enumerate(paths):
            its_keys = {name: values[at : at + 1] for name, values in keys.items()}
            self._files.append(_File(path, schema, stored[at], names, its_keys, ranges[at]))

    def map(self, work: Callable[[Block], Result]) -> Iterator[Result]:
        tables = self.open_files.enter_context(closing(self._tables()))

        def process(each: tuple[_File, pa.Table, int]) -> Result:
            file, table, start = each
            return work(self._block(file, file.frame(table, start)))

        return in_parallel(process, tables)

    def _tables(self) -> Generator[tuple[_File, pa.Table, int]]:
        for place, file in enumerate(self._files):
            for table, start, share in file.tables():
                self.done = (place + share) / len(self._files)
                yield file, table, start

    def _block(self, file: _File, frame: pd.DataFrame) -> Block:
        return Block(frame, files=file_names(file.path, len(frame), self._files))

    def whole(self) -> Block:
        whole = stacked([self._block(file, file.whole()) for file in self._files])
        for name in self._unordered:
            whole.frame[name] = sort_levels(whole.frame[name])
        return whole

    def parts(self) -> Iterator[Callable[[], pd.DataFrame]]:
        """The work of reading each row group, to share out among workers."""
        for file in (replace(each, path=each.path.absolute()) for each in self._files):
            about, start = pq.read_metadata(file.path), 0
            if not about.num_row_groups:
                yield partial(file.read, [])
            for place in range(about.num_row_groups):
                yield partial(file.read, [place], start)
                start += about.row_group(place).num_rows

    def empty(self) -> pd.DataFrame:
        return self._files[0].read([])


def _describe(path: Path) -> tuple[pa.Schema, Stored, dict[str, range]]:
    """A range of another length than its file was left behind when rows were filtered or split."""
    with reading(path, "Parquet"), pq.ParquetFile(path) as parquet:
        schema = parquet.schema_arrow
        ranges = {
            str(each["name"]): range(each["start"], each["stop"], each["step"])
            for each in (schema.pandas_metadata or {}).get("index_columns", ())
            if isinstance(each, dict) and each["name"] not in (None, *schema.names)
        }
        ranges = {name: r for name, r in ranges.items() if len(r) == parquet.metadata.num_rows}
        fields = [field for field in schema if not field.name.startswith(_UNNAMED_INDEX)]
        return pa.schema(fields, schema.metadata), Stored.of(schema), ranges


def _shared_description(schemas: Sequence[pa.Schema]) -> dict[str, Any]:
    """What pandas recorded, less the types on which the files differ: Arrow's wider one holds."""
    about = schemas[0].pandas_metadata or {"index_columns": [], "columns": []}
    first, widened = {field.name: field for field in schemas[0]}, set()
    for other in (field for schema in schemas[1:] for field in schema if field.name in first):
        field = first[other.name]
        if len({(f.metadata or {}).get(b"ARROW:extension:metadata") for f in (field, other)}) > 1:
            raise ValueError(f"the column {quote(field.name)} has unlike units or types")
        if other.type != field.type and not pa.types.is_dictionary(field.type):
            widened.add(field.name)
    return about | {"columns": [c for c in about["columns"] if c.get("field_name") not in widened]}


def _steady_type(kind: pa.DataType) -> pd.ArrowDtype | None:
    """As Python objects, these would have a type that depends on the values in each block."""
    names = ("decimal", "date", "time", "binary", "large_binary", "fixed_size_binary", "nested")
    return pd.ArrowDtype(kind) if any(getattr(pa.types, f"is_{n}")(kind) for n in names) else None
