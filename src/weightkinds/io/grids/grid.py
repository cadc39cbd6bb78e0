"""Turn grids of cells, from text files or sheets, into blocks of typed columns."""

import warnings
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from weightkinds.blocks import Array, in_parallel
from weightkinds.display import counted, listing, quote, suggestion
from weightkinds.errors import UnreadableFile
from weightkinds.io.grids.blank_rows import unclear_blank_row
from weightkinds.io.grids.cells import Cells, CellType, mask
from weightkinds.io.grids.columns import Column
from weightkinds.io.grids.spellings import FractionLengths
from weightkinds.io.grids.totals import ColumnSums, labelled_totals
from weightkinds.io.options import ReadOptions, option
from weightkinds.io.source import (
    Block,
    Restart,
    Result,
    Source,
    Verbatim,
    Wanted,
    file_names,
    is_among,
    require_same_columns,
)

_Types: TypeAlias = dict[str, CellType]


@dataclass(eq=False)
class GridFile(ABC):
    """A text file or a sheet whose header has been found.

    Attributes:
        path: The file.
        names: The names of its columns.
        unnamed: The columns whose names are made up.
        text: The columns that it stores as text, while it stores others as numbers.
        indexed: Whether its first column starts as the row index of R or pandas does.
        delimiter: The character between fields; None for a sheet.
        decimal: The decimal mark that its numbers have shown.
        of_file: What follows a line's number in a message, where several files are read.
    """

    path: Path
    names: list[str]
    unnamed: set[str]
    text: set[str]
    indexed: bool
    delimiter: str | None = None
    decimal: str = "."
    of_file: str = ""

    @abstractmethod
    def grids(self) -> Iterator[tuple[float, Callable[[], "Grid"]]]:
        """For each piece below the header: the share read so far, and a function to parse it."""


@dataclass(frozen=True)
class Grid:
    """Some rows of a file, as text.

    Attributes:
        file: The file.
        columns: The cells of each column.
        lines: Each row's line.
        verbatim: For a text file, gives the rows as they were typed.
        marked_and_full: For a text file, gives the masks of `blank_rows.marked_and_full`.
        totals: The label of each total that was left out.
        unclear_line: The first blank row that was left out, though it may be data.
    """

    file: GridFile
    columns: dict[str, Cells]
    lines: Array
    verbatim: Verbatim | None = None
    marked_and_full: Callable[[], tuple[Array, Array]] | None = None
    totals: Sequence[str] = ()
    unclear_line: int | None = None

    def where(self, row: int) -> str:
        return f"line {self.lines[row]}{self.file.of_file}"


@dataclass(frozen=True)
class _Findings:
    """What one grid adds to the checks that span the whole file. Only a first pass needs them."""

    grid: Grid
    types: _Types
    fraction_lengths: dict[str, FractionLengths] = field(default_factory=dict)
    sums: ColumnSums | None = None


class GridSource(Source):
    """Text files and sheets, read as one table.

    Types are inferred from the first block. A later cell that changes one restarts the job.
    """

    def __init__(self, files: Sequence[GridFile], wanted: Wanted, options: ReadOptions) -> None:
        super().__init__(wanted.layout)
        self.files, self._wanted, self._options = files, wanted, options
        first = files[0]
        if len(files) > 1:
            for file in files:
                file.of_file = f" of {quote(file.path)}"
        require_same_columns([file.path for file in files], [file.names for file in files])
        declared = [*options.get("text", ()), *options.get("numbers", ())]
        for name in declared:
            if not is_among(name, first.names):
                hint = suggestion(name, first.names)
                raise UnreadableFile(f"The file has no column {quote(name)}.\n{hint}")
        text = {name for file in files for name in file.text}
        self._columns = {name: Column(name, wanted, options, name in text) for name in first.names}
        if wanted.as_typed and len(files) == 1 and first.delimiter:
            wanted = replace(wanted, only=True)
        self._needed = {name: self._columns[name] for name in wanted.needed(first.names)}
        self._unnamed = first.unnamed - {*wanted.names, *declared}
        self._dropped_totals: Counter[str] = Counter()
        self._has_first_types = False
        self._types_changed = False
        self._has_been_checked = False  # A whole pass has ended without a restart.

    def map(self, work: Callable[[Block], Result]) -> Iterator[Result]:
        def process(typed_grid: tuple[Grid, _Types]) -> tuple[Result, _Findings]:
            grid, types = typed_grid
            block = self._block(grid, types)
            findings = self._findings(grid, types, block.frame)
            return work(block), findings

        self._types_changed = False
        self._dropped_totals.clear()
        spellings = [column.spellings for column in self._needed.values()]
        for each in spellings:
            each.start_pass()
        sums: dict[GridFile, ColumnSums] = defaultdict(ColumnSums)
        for result, findings in in_parallel(process, self._typed_grids()):
            self._dropped_totals.update(findings.grid.totals)
            if not self._has_been_checked:
                self._compare_spellings(findings)
            if findings.sums:
                sums[findings.grid.file].add(findings.sums)
            yield result
        if self._types_changed or any(each.skipped and each.mixed for each in spellings):
            raise Restart
        for file_sums in sums.values():
            file_sums.refuse_a_total()
        self._has_been_checked = True

    def warn(self) -> None:
        if self._dropped_totals:
            rows = counted(self._dropped_totals.total(), "row")
            labels = listing(self._dropped_totals)
            warnings.warn(f"Left out {rows} of totals, labelled {labels}.", stacklevel=5)
        for name, column in self._needed.items():
            if pair := column.labels.clash():
                warnings.warn(
                    f"The column {quote(name)} has both {quote(pair[0])} and {quote(pair[1])}, "
                    "which are read as two labels.\nHint: correct the file if they are one, or "
                    f"pass {option('text', [name])} if they differ.",
                    stacklevel=5,
                )

    def _typed_grids(self) -> Iterator[tuple[Grid, _Types]]:
        """Each grid with the types of its columns, up to the first grid that changes a type."""
        parsers = self.open_files.enter_context(closing(self._parsers()))
        grids = _without_unclear_rows(in_parallel(self._parsed, parsers))
        for position, grid in enumerate(grids):
            if self._learn(grid, self._needed):
                self._types_changed = True
                # Learning from as many grids again keeps the total time linear in the file's
                # length, however many types change.
                for later in islice(grids, position):
                    self._learn(later, self._needed)
                return
            yield grid, {name: column.type for name, column in self._needed.items()}

    def _parsers(self) -> Generator[Callable[[], Grid]]:
        for position, file in enumerate(self.files):
            for share, parse in file.grids():
                self.done = (position + share) / len(self.files)
                if not self._has_first_types:
                    # Even a column that is not needed can show the file's decimal mark.
                    self._learn(self._data_rows(parse()), self._columns)
                    self._has_first_types = True
                yield parse

    def _parsed(self, parse: Callable[[], Grid]) -> Grid:
        grid = self._data_rows(parse())
        for name, column in self._needed.items():
            column.fits(grid.columns[name])  # The cells cache this work, so do it on a thread.
        return grid

    def _learn(self, grid: Grid, columns: dict[str, Column]) -> bool:
        """Take in any new shape of cell. Return whether that changes a type."""
        with_news = [each for name, each in columns.items() if not each.fits(grid.columns[name])]
        if not with_news:
            return False
        for column in with_news:
            column.learn(grid.columns[column.name], grid.where)
        marks = {mark for column in self._columns.values() for mark in column.marks}
        grid.file.decimal = self._options.get("decimal", "," if marks == {","} else ".")
        changed = False
        for column in self._needed.values():
            new_type = column.infer_type(marks, grid.file.delimiter)
            if new_type != column.type:
                column.type = new_type
                changed = True
        return changed

    def _data_rows(self, grid: Grid) -> Grid:
        """The grid without its blank rows and its totals, which must not affect any type."""
        blank = np.ones(len(grid.lines), bool)
        with_words = {}
        for name, cells in grid.columns.items():
            numbers = self._needed[name].plain_numbers(cells) if name in self._needed else None
            if numbers is None and cells.has_words:
                with_words[name] = cells
            if numbers is not None and not numbers.null_count:
                blank[:] = False
        for cells in grid.columns.values():
            if blank.any():
                blank &= mask(pc.equal(pc.utf8_trim_whitespace(cells.raw), ""))
        totals = labelled_totals(with_words, self._wanted, self._options, grid.where)
        if not totals and not blank.any():
            return grid
        spacers, unclear_line = self._spacers(grid, blank)
        kept = ~spacers
        kept[list(totals)] = False
        columns = {name: cells.filter(kept) for name, cells in grid.columns.items()}
        grid = replace(grid, columns=columns, lines=grid.lines[kept])
        return replace(grid, totals=list(totals.values()), unclear_line=unclear_line)

    def _spacers(self, grid: Grid, blank: Array) -> tuple[Array, int | None]:
        """The blank rows to leave out, and the line of the first that may be data."""
        marked, full = np.zeros_like(blank), blank
        if grid.marked_and_full and blank.any():
            marked, full = grid.marked_and_full()
        spacers, choice = blank & ~marked, self._options.get("blank_rows")
        if choice == "keep":
            return spacers & ~full, None
        requires_no_value = self.layout is not None and not self.layout.columns
        may_be_data = choice is None and (requires_no_value or len(grid.columns) == 1)
        lines = grid.lines[spacers & full]
        return spacers, int(lines[0]) if may_be_data and len(lines) else None

    def _block(self, grid: Grid, types: _Types) -> Block:
        columns = {
            name: grid.columns[name].read(cell_type)
            for name, cell_type in types.items()
            if not self._is_filler(name, cell_type)
        }
        # Files that are read together may differ in the order of their columns.
        verbatim = grid.verbatim if len(self.files) == 1 else None
        files = file_names(grid.file.path, len(grid.lines), self.files)
        mixed = [name for name, cell_type in types.items() if cell_type.kind == "mixed"]
        texts = {name: grid.columns[name].read(CellType("text")) for name in mixed}
        return Block(pd.DataFrame(columns, copy=False), grid.lines, files, verbatim, texts)

    def _is_filler(self, name: str, cell_type: CellType) -> bool:
        """Whether the column has no name, and is empty or the row index of R or pandas."""
        if name not in self._unnamed:
            return False
        file = self.files[0]
        may_be_index = file.indexed and name == file.names[0]
        if may_be_index and (cell_type.kind == "integer" or name in file.text):
            return True
        return cell_type.kind == "blank"

    def _findings(self, grid: Grid, types: _Types, frame: pd.DataFrame) -> _Findings:
        if self._has_been_checked:
            return _Findings(grid, types)
        lengths = {
            name: column.spellings.fraction_lengths(grid.columns[name], types[name])
            for name, column in self._needed.items()
            if column.may_be_key(types[name])
        }
        if self._options.get("keep_totals") or not len(grid.lines):
            return _Findings(grid, types, lengths)
        named = [cells for name, cells in grid.columns.items() if name not in self._unnamed]
        last_row = [cells.raw[-1].as_py() or "" for cells in named]
        sums = ColumnSums.of(frame, self.layout, grid.where(-1), last_row)
        return _Findings(grid, types, lengths, sums)

    def _compare_spellings(self, findings: _Findings) -> None:
        grid = findings.grid
        for name, cell_type in findings.types.items():
            column, cells = self._needed[name], grid.columns[name]
            if cell_type.kind == "text":
                column.labels.add(cells)
            elif name in findings.fraction_lengths:
                lengths = findings.fraction_lengths[name]
                column.refuse_second_spelling(cells, cell_type, lengths, grid.where)


def _without_unclear_rows(grids: Iterator[Grid]) -> Iterator[Grid]:
    """Raise `UnreadableFile` if data follows a blank row that may be data too."""
    unclear: dict[GridFile, int | None] = {}
    for grid in grids:
        line = unclear[grid.file] = unclear.get(grid.file) or grid.unclear_line
        if line and len(grid.lines) and grid.lines[-1] > line:
            raise unclear_blank_row(f"line {line}{grid.file.of_file}")
        yield grid
