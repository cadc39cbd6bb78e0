"""Give each column one type in several Parquet files, by the rules of `concat`.

Only a column whose type differs between the files is looked at.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from weightkinds.blocks import Array
from weightkinds.conversion.common_type import WHOLE_DECIMAL, Column, in_common_type
from weightkinds.display import printable, quote
from weightkinds.errors import InexactConversion, UnreadableFile
from weightkinds.io.source import is_among, reading
from weightkinds.rules.numbers import printed_decimals
from weightkinds.validation.arrow import from_arrow

_SHORT_FLOATS = (pa.float16(), pa.float32())


@dataclass(frozen=True)
class SharedTypes:
    """The types that some files share.

    Attributes:
        schema: Each column, with a type that holds its values in every file.
        floats: For each column that becomes a float64 by the rules of `concat`, and not by a cast,
            the floats to stack each block with. They include every value that is a float32 after
            a plain cast, such as 0.10000000149 for 0.1.
    """

    schema: pa.Schema
    floats: dict[str, Array]

    @classmethod
    def of(
        cls, paths: Sequence[Path], schemas: Sequence[pa.Schema], numbers: Sequence[str]
    ) -> "SharedTypes":
        """Raise `UnreadableFile` if a column holds two kinds of value.

        The layout's `numbers` are quantities and never keys, so they may mix kinds of number.
        """
        files: dict[str, dict[pa.DataType, list[Path]]] = defaultdict(lambda: defaultdict(list))
        for path, schema in zip(paths, schemas, strict=True):
            for field in schema:
                files[field.name][field.type].append(path)
        shared, floats = schemas[0], {}
        for name, by_type in files.items():
            if len(by_type) == 1:
                continue
            # Files with no value in a column have no say in its type.
            examples = {each: found for each in by_type if (found := _example(by_type[each], name))}
            may_be_key = not is_among(name, numbers)
            if may_be_key and not _arrow_widens_safely(list(examples)):
                _require_one_kind(name, list(examples.values()))
            types = list(examples) or [pa.null()]
            if len(types) > 1 and any(each in _SHORT_FLOATS for each in types):
                others = [each for each in types if each not in _SHORT_FLOATS]
                if may_be_key:
                    floats[name] = _plain_casts([p for t in others for p in by_type[t]], name)
                types = [pa.float64(), *others]
            elif may_be_key and pa.float64() in types:
                floats[name] = np.zeros(1)
            elif any(map(pa.types.is_decimal, types)):
                types = [WHOLE_DECIMAL if pa.types.is_integer(each) else each for each in types]
            position = shared.get_field_index(name)
            alternatives = [pa.schema({name: each}) for each in types]
            widest = pa.unify_schemas(alternatives, promote_options="permissive").types[0]
            shared = shared.set(position, shared.field(position).with_type(widest))
        return cls(pa.schema([f.with_nullable(True) for f in shared], shared.metadata), floats)

    def cast(self, table: pa.Table, schema: pa.Schema) -> pa.Table:
        """Rows of one file, in `schema`, which has some of the shared columns."""
        table = table.select(schema.names)
        for position, (field, column) in enumerate(zip(schema, table.columns, strict=True)):
            if column.type == field.type:
                continue
            if pc.all(column.is_null(nan_is_null=True), min_count=0).as_py():
                table = table.set_column(position, field, pa.nulls(len(column), field.type))
            elif field.name in self.floats:
                values = from_arrow(pa.table({field.name: column}))[field.name]
                values, _ = in_common_type([values, pd.Series(self.floats[field.name])])
                table = table.set_column(position, field.name, pa.array(values))
        return table.cast(schema)


def _arrow_widens_safely(types: Sequence[pa.DataType]) -> bool:
    """Whether these are lists or structs that Arrow either widens exactly, or refuses to.

    It would round decimals to floats, and turn text into bytes, without an error.
    """
    return all(pa.types.is_nested(each) and not _holds_decimals_or_bytes(each) for each in types)


def _holds_decimals_or_bytes(arrow_type: pa.DataType) -> bool:
    if pa.types.is_decimal(arrow_type) or arrow_type in (pa.binary(), pa.large_binary()):
        return True
    inner = (arrow_type.field(place).type for place in range(arrow_type.num_fields))
    return any(map(_holds_decimals_or_bytes, inner))


def _values(path: Path, name: str) -> Iterator[pa.Array]:
    """One column of a file, in batches, without its missing values."""
    with reading(path, "Parquet"), pq.ParquetFile(path) as parquet:
        for batch in parquet.iter_batches(columns=[name]):
            yield batch[name].filter(pc.invert(batch[name].is_null(nan_is_null=True)))


def _example(paths: Iterable[Path], name: str) -> tuple[Path, Column] | None:
    """The first value of a column in these files, and the file that has it."""
    for path in paths:
        for values in _values(path, name):
            if len(values):
                return path, from_arrow(pa.table({name: values[:1]}))[name]
    return None


def _require_one_kind(name: str, examples: Sequence[tuple[Path, Column]]) -> None:
    for path, column in examples[1:]:
        first_path, first = examples[0]
        try:
            in_common_type([first, column])
        except InexactConversion as error:
            raise UnreadableFile(
                f"The column {quote(name)} holds {printable(first.dtype)} in {quote(first_path)}, "
                f"but {printable(column.dtype)} in {quote(path)}, and one type for both could "
                "change a value.\nHint: read each file by itself, give the column one type, and "
                "stack them with wk.concat."
            ) from error


def _plain_casts(paths: Iterable[Path], name: str) -> Array:
    """The column's values that equal a float32, but not the decimal that it prints as."""
    found = [np.zeros(1)]  # Never empty, because `concat` ignores the type of an empty column.
    for path in paths:
        for batch in _values(path, name):
            values = batch.cast(pa.float64(), safe=False).to_numpy()
            with np.errstate(over="ignore"):
                short = values.astype(np.float32)
            short = np.unique(short[short == values])
            found.append(short[printed_decimals(short) != short])
    return np.unique(np.concatenate(found))
