"""`read` and `read_table`, and the choice of a reader for each format."""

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
from weightkinds.validation.dataset import L
from weightkinds.validation.models import LayoutModel, layout_and_columns

if TYPE_CHECKING:
    from weightkinds.validation.user_schema import Columns

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# The formats, as messages name them, and the options that each takes.
_PARQUET, _STATISTICAL = "Parquet", "a Stata, SPSS or SAS file"
_WORKBOOK, _TEXT = "a workbook", "a text file"
_OPTIONS = {
    _PARQUET: {"keep_totals", "drop_totals"},
    _STATISTICAL: {"encoding", "keep_totals", "drop_totals"},
    _WORKBOOK: set(ReadOptions.__annotations__) - {"encoding", "delimiter"},
    _TEXT: set(ReadOptions.__annotations__) - {"sheet"},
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
    layout: LayoutModel | None = None,
    *,
    columns: "Columns | None" = None,
    missing: Missing = "raise",
    **options: Unpack[ReadOptions],
) -> Dataset[Layout]: ...
def read(
    path: Paths,
    layout: Layout | LayoutModel | None = None,
    *,
    columns: "Columns | None" = None,
    missing: Missing = "raise",
    **options: Unpack[ReadOptions],
) -> Dataset[Layout]:
    """Read a file, or several as one table, and validate it.

    Args:
        path: CSV or other text (plain or compressed), Parquet (a file or a folder), a workbook, or
            a Stata, SPSS or SAS file; or a list or a pattern of them. "-" is standard input.
        layout: What the columns mean: a layout, or a Pandera model from `with_layout`. Parquet
            from `write` stores its own. If that is `Rows` with no response, a layout declares one.
        columns: Your own Pandera schema, as in `check`.
        missing: `"drop"` sets aside the rows that lack a role value, as in `check`.
        **options: See `ReadOptions`.

    Returns:
        The validated table, in memory. For a table that may not fit, use `scan`.

    Raises:
        UnreadableFile: A file is absent or malformed, or can be read in more than one way.
        InvalidData: The rows break a rule. The report cites their lines.
        InvalidLayout: There is no layout, or it contradicts the stored one.
        InvalidOption: An option is unknown, or does not apply to the format.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> wk.write(data, folder / "beetles.parquet")
    >>> wk.read(folder / "beetles.parquet").layout
    Binomial("killed", trials="n")
    """
    if layout is not None:
        layout, columns = layout_and_columns(layout, columns)
    try:
        with opened(path, Wanted(layout).under(columns), options) as source:
            layout, whole = layout_of(source), source.whole()
    except UnlikeFiles:
        paths = named_files(path)
        if len(paths) == 1:
            raise
        return concat([read(p, layout, columns=columns, missing=missing, **options) for p in paths])
    report, data = check_block(
        whole.frame, layout, columns=columns, missing=missing, new_data=not source.has_stored_layout
    )
    whole.located(report).require()
    assert data is not None
    return data


def read_table(path: Paths, **options: Unpack[ReadOptions]) -> pd.DataFrame:
    """Read a file as `read` does, but do not validate it.

    Args:
        path: A file, a folder, a list or a pattern, as in `read`.
        **options: See `ReadOptions`.

    Returns:
        The table as a pandas frame.

    Raises:
        UnreadableFile: A file is absent or malformed, or can be read in more than one way.
        InvalidOption: An option is unknown, or does not apply to the format.

    >>> _ = (folder / "towns.csv").write_text("country;postcode;share\\nNA;02134;12,5%\\n")
    >>> wk.read_table(folder / "towns.csv")
      country postcode  share
    0      NA    02134  0.125
    """
    with opened(path, Wanted(), options) as source:
        return source.whole().frame


def layout_of(source: Source) -> Layout:
    """The source's layout. Raises `InvalidLayout` if none was given or stored."""
    if source.layout is None:
        raise InvalidLayout(
            "The file does not say what its columns mean.\nHint: give a layout, such as "
            'wk.Binomial("killed", trials="n") (--successes killed --trials n).'
        )
    return source.layout


@contextmanager
def opened(path: Paths, wanted: Wanted, options: ReadOptions) -> Iterator[Source]:
    """Open files as one source, and warn of anything unusual once they have been read."""
    check_options(options)
    with ExitStack() as stack:
        try:
            named = [_copied(p, stack) if is_stream(p) else p for p in named_files(path)]
            paths = [part for each in named for part in parts_of(each)]
            formats = list(dict.fromkeys(map(_format, named)))
        except OSError as error:
            name = quote(error.filename or path)
            raise UnreadableFile(f"Cannot open {name}: {error.strerror}.") from error
        require_distinct(paths)
        if len(formats) > 1 and set(formats) != {_WORKBOOK, _TEXT}:
            raise UnlikeFiles(
                f"The files are of two kinds, {formats[0]} and {formats[1]}.\n"
                "Hint: read each by itself, and stack them with wk.concat."
            )
        for name in options:
            if not any(name in _OPTIONS[each] for each in formats):
                raise InvalidOption(f"The option {name}= does not apply to {formats[0]}.")
        source: Source
        if formats == [_PARQUET]:
            source = ParquetSource(paths, partition_root(path), wanted, options)
        elif formats == [_STATISTICAL]:
            source = StatisticalSource(paths, wanted, options)
        else:
            source = GridSource(_grid_files(paths, wanted, options), wanted, options)
        with source.open_files:
            yield source
        source.warn()


def _grid_files(paths: list[Path], wanted: Wanted, options: ReadOptions) -> list[GridFile]:
    files: list[GridFile] = []
    for path in paths:
        reader = SheetFile if path.suffix.lower() in _WORKBOOK_SUFFIXES else TextFile
        files.append(reader(path, wanted, options))
        # The first file's spelling of the names holds for the others.
        wanted = replace(wanted, others=files[0].names)
    return files


def _copied(pipe: Path, stack: ExitStack) -> Path:
    """A pipe is copied to a file, because a late row can call for a second reading."""
    stream = sys.stdin.buffer if str(pipe) == "-" else stack.enter_context(pipe.open("rb"))
    path = Path(stack.enter_context(TemporaryDirectory()), "input" + pipe.suffix)
    with path.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return path


def _format(path: Path) -> str:
    if path.is_dir() or is_parquet(path):
        return _PARQUET
    if path.suffix.lower() in READERS:
        return _STATISTICAL
    return _WORKBOOK if path.suffix.lower() in _WORKBOOK_SUFFIXES else _TEXT
