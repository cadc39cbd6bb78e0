"""Grids of cells, from text or sheets, as blocks of typed columns."""

import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from weightkinds.blocks import Array, in_parallel
from weightkinds.display import counted, listing, quote, suggestion
from weightkinds.errors import UnreadableFile
from weightkinds.files import totals
from weightkinds.files.cells import Cells, CellType, mask
from weightkinds.files.columns import Column
from weightkinds.files.options import ReadOptions
from weightkinds.files.source import (
    Block,
    Restart,
    Result,
    Source,
    Wanted,
    fold,
    require_same_columns,
)


@dataclass
class GridFile(ABC):
    """A text file or a sheet whose header has been found.

    Attributes:
        unnamed: The columns whose names are made up.
        text: The columns that it stores as text, while it stores others as numbers.
        indexed: Whether a first column with no name may be the row index of R or pandas.
        cited: What follows a line's number in a message, where several files are read.
        sum_line: The line of a total that only its numbers gave away, and its label.
    """

    path: Path
    names: list[str]
    unnamed: set[str]
    text: set[str]
    indexed: bool
    delimiter: str | None = None
    cited: str = ""
    sum_line: tuple[int, str] | None = None

    @abstractmethod
    def grids(self) -> Iterator[tuple[float, Callable[[], "Grid"]]]:
        """For each piece below the header, the share that is read, and the work of parsing it."""


@dataclass(frozen=True)
class Grid:
    """Some rows of a file. `dropped` counts the totals that were among them, by their labels."""

    file: GridFile
    columns: dict[str, Cells]
    lines: Array
    typed: Callable[[Array, str, bool], bytes] | None = None
    dropped: Counter[str] = field(default_factory=Counter)

    def where(self, row: int) -> str:
        return f"line {self.lines[row]}{self.file.cited}"


class GridSource(Source):
    """Types are decided on the first block. A later cell that changes one restarts the job."""

    def __init__(self, files: Sequence[GridFile], wanted: Wanted, options: ReadOptions) -> None:
        super().__init__(wanted.layout)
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
        self._needed = {name: self._columns[name] for name in wanted.needed(first.names)}
        self._unasked = first.unnamed - {*wanted.names, *declared}
        self.dropped: Counter[str] = Counter()
        self._started = self._settled = False

    def map(self, work: Callable[[Block], Result]) -> Iterator[Result]:
        for place, file in enumerate(self.files):
            pieces = self.passes.enter_context(closing(self._pieces(file, place)))
            self.dropped = self.dropped if place else Counter()
            yield from self._map_file(work, pieces, patience=2 * place)
        self._settled = True

    def announce(self) -> None:
        if self.dropped:
            rows, labels = counted(self.dropped.total(), "row"), listing(self.dropped)
            warnings.warn(f"Left out {rows} of totals, labelled {labels}.", stacklevel=5)

    def _pieces(self, file: GridFile, place: int) -> Generator[Callable[[], Grid]]:
        for share, parse in file.grids():
            self.done = (place + share) / len(self.files)
            if not self._started:
                self._learn(self._screened(parse()), self._columns)
                self._started = True
            yield parse

    def _map_file(
        self, work: Callable[[Block], Result], pieces: Iterator[Callable[[], Grid]], patience: int
    ) -> Iterator[Result]:
        restart_at: int | None = None

        def process(grid: Grid) -> tuple[Block, dict[str, float], Result]:
            block = self._block(grid)
            return (
                block,
                {} if self._settled else totals.sums(block.frame, self.layout),
                work(block),
            )

        def attempt(parse: Callable[[], Grid]) -> tuple[Grid, Any]:
            grid = self._screened(parse())
            fits = all(column.fits(grid.columns[name]) for name, column in self._needed.items())
            return grid, process(grid) if fits and restart_at is None else None

        rows, last = 0, None
        sums: Counter[str] = Counter()
        for place, (grid, outcome) in enumerate(in_parallel(attempt, pieces)):
            if self._learn(grid, self._needed) and restart_at is None:
                # Learning from as much again keeps the time linear, however many types change.
                restart_at = 2 * place + patience
            if restart_at is not None:
                if place >= restart_at:
                    break
                continue
            for name, column in self._needed.items() if not self._settled else ():
                column.watch(grid.columns[name], grid.where)
            block, its_sums, result = outcome or process(grid)
            self.dropped.update(grid.dropped)
            sums.update(its_sums)
            rows, last = rows + len(grid.lines), (grid, block) if len(grid.lines) else last
            yield result
        if restart_at is not None or (last and rows > 2 and self._ends_in_a_sum(*last, sums)):
            for column in self._needed.values():
                column.forget_spellings()
            raise Restart

    def _ends_in_a_sum(self, grid: Grid, block: Block, sums: Any) -> bool:
        """Whether the file's last row is a total that must now be left out."""
        drop = self._options.get("drop_totals")
        if grid.file.sum_line or self._options.get("keep_totals"):
            return False
        if (label := totals.label_of_a_sum(block.frame.tail(1), sums)) is None:
            return False
        if not drop:
            raise totals.refusal(grid.where(-1), label, self._options)
        grid.file.sum_line = int(grid.lines[-1]), label
        return True

    def _learn(self, grid: Grid, columns: dict[str, Column]) -> bool:
        """Take in any new kind of cell; say whether that changes a type."""
        surprised = [each for name, each in columns.items() if not each.fits(grid.columns[name])]
        if not surprised:
            return False
        for column in surprised:
            column.learn(grid.columns[column.name], grid.where)
        marks = {m for each in self._columns.values() if each.numeric for m in ".," if m in each}
        changed = any("decorated" in each and each.type.kind == "integer" for each in surprised)
        for column in self._needed.values():
            decided = column.decide(marks, grid.file.delimiter)
            changed, column.type = changed or decided != column.type, decided
        return changed

    def _screened(self, grid: Grid) -> Grid:
        """The grid less its blank rows and its totals, which must not shape any type."""
        blank = np.ones(len(grid.lines), bool)
        total, dropped = ~blank, Counter[str]()
        if grid.file.sum_line and (total := grid.lines == grid.file.sum_line[0]).any():
            dropped[grid.file.sum_line[1]] = 1
        refused = []
        for name, cells in grid.columns.items():
            numbers = self._columns[name].plain(cells) if name in self._needed else None
            if numbers is not None and not numbers.null_count:
                blank[:] = False
            elif numbers is None and cells.has_letters:
                drop, refuse = totals.total_labels(cells, self._options)
                refused += [(cells, refuse[cells.places])] if refuse.any() else []
                if drop.any():
                    rows = drop[cells.places] & ~total
                    dropped.update(cells.values.take(cells.places[rows]).to_pylist())
                    total |= rows
        for cells, marks in refused:
            for row in np.flatnonzero(marks & ~total)[:1]:
                label = cells.values[cells.places[row]].as_py()
                raise totals.refusal(grid.where(row), label, self._options)
        for cells in grid.columns.values():
            if blank.any():
                blank &= mask(pc.equal(pc.utf8_trim_whitespace(cells.raw), ""))
        if (kept := ~(blank | total)).all():
            return grid
        columns = {name: cells.filter(kept) for name, cells in grid.columns.items()}
        return replace(grid, columns=columns, lines=grid.lines[kept], dropped=dropped)

    def _block(self, grid: Grid) -> Block:
        columns = {
            name: grid.columns[name].read(column.type)
            for name, column in self._needed.items()
            if name not in self._unasked or self._is_data(name, column.type)
        }
        # Files that are read together may differ in the order of their columns.
        typed = grid.typed if len(self.files) == 1 else None
        return Block(pd.DataFrame(columns, copy=False), grid.lines, typed)

    def _is_data(self, unnamed: str, cell_type: CellType) -> bool:
        first = self.files[0]
        index = cell_type.kind == "integer" or unnamed in first.text
        return not (
            cell_type.kind == "blank" or (index and first.indexed and unnamed == first.names[0])
        )
