"""Grids of cells, from text or sheets, as blocks of typed columns."""

import warnings
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from weightkinds.blocks import Array, in_parallel
from weightkinds.display import counted, listing, quote, suggestion
from weightkinds.errors import UnreadableFile
from weightkinds.io.grids.cells import Cells, CellType, mask
from weightkinds.io.grids.columns import Column
from weightkinds.io.grids.spellings import Tails
from weightkinds.io.grids.totals import Sums, labelled_totals
from weightkinds.io.options import ReadOptions, option
from weightkinds.io.source import (
    Block,
    Restart,
    Result,
    Source,
    Typed,
    Wanted,
    fold,
    from_file,
    require_same_columns,
)

_Types = dict[str, CellType]
_Findings = tuple[dict[str, Tails], Sums | None]  # What a first pass checks across the blocks.


@dataclass(eq=False)
class GridFile(ABC):
    """A text file or a sheet whose header has been found.

    Attributes:
        unnamed: The columns whose names are made up.
        text: The columns that it stores as text, while it stores others as numbers.
        indexed: Whether its first column starts as the row index of R or pandas does.
        decimal: The decimal mark that its numbers have shown.
        cited: What follows a line's number in a message, where several files are read.
    """

    path: Path
    names: list[str]
    unnamed: set[str]
    text: set[str]
    indexed: bool
    delimiter: str | None = None
    decimal: str = "."
    cited: str = ""

    @abstractmethod
    def grids(self) -> Iterator[tuple[float, Callable[[], "Grid"]]]:
        """For each piece below the header, the share that is read, and the work of parsing it."""


@dataclass(frozen=True)
class Grid:
    """Some rows of a file. `totals` has the label of each total that was among them."""

    file: GridFile
    columns: dict[str, Cells]
    lines: Array
    typed: Typed | None = None
    totals: Sequence[str] = ()

    def where(self, row: int) -> str:
        return f"line {self.lines[row]}{self.file.cited}"


class GridSource(Source):
    """Types are decided on the first block. A later cell that changes one restarts the job."""

    def __init__(self, files: Sequence[GridFile], wanted: Wanted, options: ReadOptions) -> None:
        super().__init__(wanted.layout)
        self._wanted = wanted
        self.files, self._options, first = files, options, files[0]
        for file in files if len(files) > 1 else ():
            file.cited = f" of {quote(file.path)}"
        require_same_columns([file.path for file in files], [file.names for file in files])
        declared = [*options.get("text", ()), *options.get("numbers", ())]
        for name in declared:
            if fold(name) not in map(fold, first.names):
                hint = suggestion(name, first.names)
                raise UnreadableFile(f"The file has no column {quote(name)}.\n{hint}")
        text = set().union(*(file.text for file in files))
        self._columns = {name: Column(name, wanted, options, name in text) for name in first.names}
        if wanted.as_typed and len(files) == 1 and first.delimiter:
            wanted = replace(wanted, only=True)
        self._needed = {name: self._columns[name] for name in wanted.needed(first.names)}
        self._unasked = first.unnamed - {*wanted.names, *declared}
        self.dropped: Counter[str] = Counter()
        self._started = self._settled = self._types_changed = False

    def map(self, work: Callable[[Block], Result]) -> Iterator[Result]:
        def process(each: tuple[Grid, _Types]) -> tuple[Grid, _Types, Result, _Findings]:
            grid, types = each
            block = self._block(grid, types)
            findings = ({}, None) if self._settled else self._findings(grid, types, block.frame)
            return grid, types, work(block), findings

        self._types_changed = False
        self.dropped.clear()
        for column in self._needed.values():
            column.spellings.forget()
        sums: dict[GridFile, Sums] = defaultdict(Sums)
        for grid, types, result, (tails, its_sums) in in_parallel(process, self._typed_grids()):
            for name, each in tails.items():
                self._needed[name].watch(grid.columns[name], types[name], each, grid.where)
            for name, cell_type in types.items():
                if cell_type.kind == "text" and not self._settled:
                    self._needed[name].collect_labels(grid.columns[name])
            if its_sums:
                sums[grid.file].add(its_sums)
            self.dropped.update(grid.totals)
            yield result
        spellings = (column.spellings for column in self._needed.values())
        if self._types_changed or any(each.skipped and each.mixed for each in spellings):
            raise Restart
        for total in sums.values():
            total.refuse_a_total()
        self._settled = True

    def _typed_grids(self) -> Iterator[tuple[Grid, _Types]]:
        """Each grid with the types of its columns, up to the first grid that changes a type."""
        pieces = self.passes.enter_context(closing(self._pieces()))
        grids = in_parallel(self._parsed, pieces)
        for position, grid in enumerate(grids):
            if self._learn(grid, self._needed):
                self._types_changed = True
                # Learning from as many grids again keeps the total time linear in the file's
                # length, however many types change.
                for later in islice(grids, position):
                    self._learn(later, self._needed)
                return
            yield grid, {name: column.type for name, column in self._needed.items()}

    def _parsed(self, parse: Callable[[], Grid]) -> Grid:
        grid = self._screened(parse())
        for name, column in self._needed.items():
            column.fits(grid.columns[name])  # The cells cache this work, so do it on a thread.
        return grid

    def announce(self) -> None:
        if self.dropped:
            rows, labels = counted(self.dropped.total(), "row"), listing(self.dropped)
            warnings.warn(f"Left out {rows} of totals, labelled {labels}.", stacklevel=5)
        for name, column in self._needed.items():
            if pair := column.labels_alike():
                warnings.warn(
                    f"The column {quote(name)} has both {quote(pair[0])} and {quote(pair[1])}, "
                    "which are read as two labels.\nHint: correct the file if they are one, or "
                    f"pass {option('text', [name])} if they differ.",
                    stacklevel=5,
                )

    def _pieces(self) -> Generator[Callable[[], Grid]]:
        for place, file in enumerate(self.files):
            for share, parse in file.grids():
                self.done = (place + share) / len(self.files)
                if not self._started:
                    self._learn(self._screened(parse()), self._columns)
                    self._started = True
                yield parse

    def _findings(self, grid: Grid, types: _Types, frame: pd.DataFrame) -> _Findings:
        tails = {
            name: column.spellings.tails(grid.columns[name], types[name])
            for name, column in self._needed.items()
            if column.is_key(types[name])
        }
        if self._options.get("keep_totals") or not len(grid.lines):
            return tails, None
        last = [c.raw[-1].as_py() or "" for n, c in grid.columns.items() if n not in self._unasked]
        return tails, Sums.of(frame, self.layout, grid.where(-1), last)

    def _learn(self, grid: Grid, columns: dict[str, Column]) -> bool:
        """Take in any new kind of cell; say whether that changes a type."""
        surprised = [each for name, each in columns.items() if not each.fits(grid.columns[name])]
        if not surprised:
            return False
        for column in surprised:
            column.learn(grid.columns[column.name], grid.where)
        marks = {mark for column in self._columns.values() for mark in column.marks}
        grid.file.decimal = self._options.get("decimal", "," if marks == {","} else ".")
        changed = False
        for column in self._needed.values():
            decided = column.decide(marks, grid.file.delimiter)
            changed, column.type = changed or decided != column.type, decided
        return changed

    def _screened(self, grid: Grid) -> Grid:
        """The grid less its blank rows and its totals, which must not shape any type."""
        blank, worded = np.ones(len(grid.lines), bool), {}
        for name, cells in grid.columns.items():
            numbers = self._columns[name].plain(cells) if name in self._needed else None
            if numbers is None and cells.has_words:
                worded[name] = cells
            if numbers is not None and not numbers.null_count:
                blank[:] = False
        for cells in grid.columns.values():
            if blank.any():
                blank &= mask(pc.equal(pc.utf8_trim_whitespace(cells.raw), ""))
        totals = labelled_totals(worded, self._wanted, self._options, grid.where)
        if not totals and not blank.any():
            return grid
        kept = ~blank
        kept[list(totals)] = False
        columns = {name: cells.filter(kept) for name, cells in grid.columns.items()}
        return replace(grid, columns=columns, lines=grid.lines[kept], totals=list(totals.values()))

    def _block(self, grid: Grid, types: _Types) -> Block:
        columns = {
            name: grid.columns[name].read(cell_type)
            for name, cell_type in types.items()
            if name not in self._unasked or self._is_data(name, cell_type)
        }
        # Files that are read together may differ in the order of their columns.
        typed = grid.typed if len(self.files) == 1 else None
        files = from_file(grid.file.path, len(grid.lines), self.files)
        return Block(pd.DataFrame(columns, copy=False), grid.lines, files, typed)

    def _is_data(self, unnamed: str, cell_type: CellType) -> bool:
        first = self.files[0]
        index = cell_type.kind == "integer" or unnamed in first.text
        return cell_type.kind != "blank" and not (
            index and first.indexed and unnamed == first.names[0]
        )
