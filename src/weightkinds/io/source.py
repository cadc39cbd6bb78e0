"""What every reader provides: files as blocks of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa

from weightkinds.blocks import Array
from weightkinds.conversion.assembly import concatenate
from weightkinds.display import listing, printable, quote
from weightkinds.errors import InvalidData, UnreadableFile, WeightKindsError
from weightkinds.layouts import Layout
from weightkinds.validation import Report

Result = TypeVar("Result")


@dataclass(frozen=True)
class Wanted:
    """What the caller knows of a table: its layout, and other columns that it will name.

    Attributes:
        only: The columns that it does not name are not needed.
        as_typed: Nor are they if the rows can be had as they were typed.
        text: Those of the others that hold text.
        checked: Those that hold numbers, among which the caller will deal with any word.
    """

    layout: Layout | None = None
    others: Sequence[str] = ()
    only: bool = False
    as_typed: bool = False
    text: Sequence[str] = ()
    checked: Sequence[str] = ()

    def under(self, columns: Any) -> "Wanted":
        """With the covariates that a user's own schema declares as text."""
        if columns is None:
            return self
        from weightkinds.validation.user_schema import text_columns

        declared = [name for name in text_columns(columns) if name not in self.numbers]
        return replace(self, text=[*self.text, *declared])

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*(self.layout.columns if self.layout else ()), *self.others]))

    @property
    def numbers(self) -> Sequence[str]:
        return [*self.checked, *(self.layout.number_columns if self.layout else ())]

    @property
    def responses(self) -> list[Layout]:
        """The layout of each response. `Rows` may have none, or several."""
        return list(self.layout.response_layouts().values()) if self.layout else []

    @property
    def percentages(self) -> list[str]:
        """The columns whose numbers are on the scale of 0 to 100."""
        return [each.response for each in self.responses if each.in_percent]

    def outcomes(self, column: str) -> list[str]:
        """The labels that the layout declares for a column."""
        layouts = [each for each in self.responses if column in each.text_columns]
        return [str(outcome) for each in layouts for outcome in each.outcomes]

    def found_in(self, cells: Sequence[str]) -> int:
        return len(set(map(fold, self.names)).intersection(map(fold, cells)))

    def respelt(self, header: Sequence[str]) -> list[str]:
        """The header, with the caller's spelling where only case or padding differs."""
        names = list(header)
        for name in self.names:
            if name not in names:
                alike = [h for h in names if fold(h) == fold(name) and h not in self.names]
                if len(alike) > 1:
                    raise UnreadableFile(
                        f"{quote(name)} could mean any of the columns {listing(alike)}.\n"
                        "Hint: spell it exactly as the file does."
                    )
                names = [name if each in alike else each for each in names]
        return names

    def needed(self, header: Collection[str]) -> list[str]:
        """If a wanted column is absent, all the others are needed to suggest what was meant."""
        names = set(self.names)
        every = not (self.only and names <= set(header))
        return [name for name in header if every or name in names]


def fold(name: Any) -> str:
    return " ".join(normalize("NFC", str(name)).casefold().split())


class Typed(Protocol):
    def __call__(
        self, lines: Array, delimiter: str, header: bool, more: Mapping[str, Array]
    ) -> bytes:
        """The rows on these lines, for an output with this delimiter, with `more` numbers added."""


@dataclass(frozen=True)
class Block:
    """Some rows. Their text may be dictionary-encoded: see `decoded`.

    Attributes:
        lines: Where they stand in their file, if it has lines.
        files: The name of each one's file, if several are read.
        typed: For one text file, gives rows as they were typed.
    """

    frame: pd.DataFrame
    lines: Array | None = None
    files: Array | None = None
    typed: Typed | None = None

    def located(self, report: Report) -> Report:
        return report.with_lines(self.lines, self.files)

    @contextmanager
    def cited(self) -> Iterator[pd.DataFrame]:
        """The frame. Any `InvalidData` about its rows will say where they stand."""
        try:
            yield self.frame
        except InvalidData as error:
            raise InvalidData(self.located(error.report)) from None


class UnlikeFiles(UnreadableFile):
    """Files have different formats or layouts, and can only be read one by one."""


class Restart(Exception):
    """A late row has changed how the file must be read. The source is ready to start again."""


class Source(ABC):
    """Open files. `layout` is the caller's or else the stored one; `done` runs from 0 to 1.

    Once a job has seen every block, no later one restarts, and each gets the same blocks.
    """

    def __init__(self, layout: Layout | None) -> None:
        self.layout, self.done, self.pass_number = layout, 0.0, 1
        self.passes = ExitStack()  # Closes the files that a failed job has left open.

    @abstractmethod
    def map(self, work: Callable[[Block], Result]) -> Iterator[Result]:
        """Apply `work` to each block, of which there is at least one. Call it inside `run`."""

    def whole(self) -> Block:
        """All the rows, decoded, for a caller that will hold them at once."""
        return stacked(self.run(lambda: list(self.map(_decoded_block))))

    def announce(self) -> None:  # noqa: B027
        """Tell the user of any rows that were left out on their word."""

    def run(self, job: Callable[[], Result]) -> Result:
        """Run a job that maps over the blocks, again if a late row changes a column's type."""
        self.pass_number += self.done == 1
        self.done = 0
        while True:
            try:
                return job()
            except Restart:
                continue


def from_file(path: Path, rows: int, among: Sized) -> Array | None:
    """`Block.files` for the rows of one file among others."""
    return np.broadcast_to(np.array(str(path), object), rows) if len(among) > 1 else None


def stacked(blocks: Sequence[Block]) -> Block:
    lines, files = (
        None if each[0] is None else np.concatenate(each)
        for each in zip(*((block.lines, block.files) for block in blocks), strict=True)
    )
    return Block(concatenate([block.frame for block in blocks]), lines, files)


def _decoded_block(block: Block) -> Block:
    return Block(decoded(block.frame), block.lines, block.files)


def decoded(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with ordinary text columns. Dictionaries only make grouping a stream fast."""
    frame = frame.copy(deep=False)
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype):
            text = pa.array(frame[name].array).cast(pa.large_string())
            frame[name] = pd.array(text, dtype="str")
    return frame


def require_same_columns(paths: Sequence[Path], headers: Sequence[Collection[str]]) -> None:
    for path, header in zip(paths, headers, strict=True):
        if odd := sorted(set(header) ^ set(headers[0])):
            has, lacks = (path, paths[0]) if odd[0] in header else (paths[0], path)
            raise UnreadableFile(
                f"{quote(has)} has the column {quote(odd[0])}, but {quote(lacks)} does not."
            )


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """A damaged file can make a library raise anything, down to a panic in Rust."""
    try:
        yield
    except (WeightKindsError, MemoryError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:
        reason = printable(error).rstrip(".") or type(error).__name__
        raise UnreadableFile(f"{quote(path.name)} cannot be read as {kind}: {reason}.") from error
