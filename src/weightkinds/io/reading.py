"""`read` and `read_table`."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Unpack, overload

import pandas as pd

from weightkinds.conversion import concat
from weightkinds.display import quote
from weightkinds.errors import InvalidLayout, InvalidOption, UnreadableFile
from weightkinds.io.folders import (
    Paths,
    is_parquet,
    named_files,
    partition_root,
    parts_of,
    require_distinct,
)
from weightkinds.io.grids.grid import GridFile, GridSource
from weightkinds.io.options import ReadOptions, check_options
from weightkinds.io.outputs import is_stream
from weightkinds.io.parquet import ParquetSource
from weightkinds.io.sheets.sheet import SheetFile
from weightkinds.io.source import Source, UnlikeFiles, Wanted
from weightkinds.io.statistical.reader import READERS, StatisticalSource
from weightkinds.io.text.delimited import TextFile
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset
from weightkinds.validation.checking import Missing, check_block
from weightkinds.validation.dataset import L, require_layout

if TYPE_CHECKING:
    from weightkinds.validation.user_schema import Columns

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_OPTIONS = {
    "Parquet": {"keep_totals", "drop_totals"},
    "a Stata, SPSS or SAS file": {"encoding", "keep_totals", "drop_totals"},
    "a workbook": set(ReadOptions.__annotations__) - {"encoding", "delimiter"},
    "a text file": set(ReadOptions.__annotations__) - {"sheet"},
}


@overload
def read(
    path: Paths,
    layout: L,
    *,
    columns: "Columns | None" = None,
    missing: Missing = "raise",
    **options: Unpack[ReadOptions],
) -> Dataset[L]: ...
@overload
def read(
    path: Paths,
    layout: None = None,
    *,
    columns: "Columns | None" = None,
    missing: Missing = "raise",
    **options: Unpack[ReadOptions],
) -> Dataset[Layout]: ...
def read(
    path: Paths,
    layout: Layout | None = None,
    *,
    columns: "Columns | None" = None,
    missing: Missing = "raise",
    **options: Unpack[ReadOptions],
) -> Dataset[Layout]:
    """Read a file, or several as one table, and validate it.

    Args:
        path: CSV or other text (plain or compressed), Parquet (a file or a folder), a workbook, or
            a Stata, SPSS or SAS file; or a list or a pattern of them. "-" is standard input.
        layout: What its columns mean. Parquet from `write` carries its own.
        columns: Your own Pandera schema, as in `check`.
        missing: `"drop"` sets aside the rows that lack a role value, as in `check`.
        **options: See `ReadOptions`.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> wk.write(data, folder / "beetles.parquet")
    >>> wk.read(folder / "beetles.parquet").layout
    Binomial("killed", trials="n")
    """
    if layout is not None:
        require_layout(layout)
    try:
        with opened(path, Wanted(layout).under(columns), options) as source:
            layout, whole = layout_of(source), source.whole()
    except UnlikeFiles:
        if len(paths := named_files(path)) == 1:
            raise
        return concat([read(p, layout, columns=columns, missing=missing, **options) for p in paths])
    report, data = check_block(whole.frame, layout, columns=columns, missing=missing)
    whole.located(report).require()
    assert data is not None
    return data


def read_table(path: Paths, **options: Unpack[ReadOptions]) -> pd.DataFrame:
    """Read a file as `read` does, but give the plain frame.

    >>> _ = (folder / "towns.csv").write_text("country;postcode;share\\nNA;02134;12,5%\\n")
    >>> wk.read_table(folder / "towns.csv")
      country postcode  share
    0      NA    02134  0.125
    """
    with opened(path, Wanted(), options) as source:
        return source.whole().frame


def layout_of(source: Source) -> Layout:
    if source.layout is None:
        raise InvalidLayout(
            "The file does not say what its columns mean.\nHint: give a layout, such as "
            'wk.Binomial("killed", trials="n") (--successes killed --trials n).'
        )
    return source.layout


@contextmanager
def opened(path: Paths, wanted: Wanted, options: ReadOptions) -> Iterator[Source]:
    check_options(options)
    with ExitStack() as stack:
        try:
            named = [_kept(p, stack) if is_stream(p) else p for p in named_files(path)]
            paths = [part for each in named for part in parts_of(each)]
            kinds = list(dict.fromkeys(map(_kind, named)))
        except OSError as error:
            name = quote(error.filename or path)
            raise UnreadableFile(f"Cannot open {name}: {error.strerror}.") from error
        require_distinct(paths)
        if len(kinds) > 1 and set(kinds) != {"a workbook", "a text file"}:
            raise UnlikeFiles(
                f"The files are of two kinds, {kinds[0]} and {kinds[1]}.\n"
                "Hint: read each by itself, and stack them with wk.concat."
            )
        for name in options:
            if not any(name in _OPTIONS[kind] for kind in kinds):
                raise InvalidOption(f"The option {name}= does not apply to {kinds[0]}.")
        source: Source
        if kinds == ["Parquet"]:
            source = ParquetSource(paths, partition_root(path), wanted, options)
        elif kinds == ["a Stata, SPSS or SAS file"]:
            source = StatisticalSource(paths, wanted, options)
        else:
            files: list[GridFile] = []
            for each in paths:  # The first file's spelling of the names holds for the others.
                spelling = replace(wanted, others=files[0].names) if files else wanted
                reader = SheetFile if each.suffix.lower() in _WORKBOOKS else TextFile
                files.append(reader(each, spelling, options))
            source = GridSource(files, wanted, options)
        with source.open_files:
            yield source
        source.warn()


def _kept(pipe: Path, stack: ExitStack) -> Path:
    """A pipe is kept in a file, because a late row can call for a second reading."""
    stream = sys.stdin.buffer if str(pipe) == "-" else stack.enter_context(pipe.open("rb"))
    path = Path(stack.enter_context(TemporaryDirectory()), "input" + pipe.suffix)
    with path.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return path


def _kind(path: Path) -> str:
    if path.is_dir() or is_parquet(path):
        return "Parquet"
    if path.suffix.lower() in READERS:
        return "a Stata, SPSS or SAS file"
    return "a workbook" if path.suffix.lower() in _WORKBOOKS else "a text file"
