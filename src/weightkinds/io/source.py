"""What every reader provides: files as blocks of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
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
    """The columns that the caller wants from a file, and what it knows about them.

    Attributes:
        layout: The table's layout, unless the file stores it.
        others: More columns that the caller will use, such as the terms of a model.
        only: The columns that are not named here need not be read.
        as_typed: Nor need they be, if the rows can be copied verbatim.
        text: Those of `others` that hold text.
        checked: Those of `others` that hold numbers. The caller reports any word among them.
    """

    layout: Layout | None = None
    others: Sequence[str] = ()
    only: bool = False
    as_typed: bool = False
    text: Sequence[str] = ()
    checked: Sequence[str] = ()

    def under(self, columns: Any) -> "Wanted":
        """Also read as text the covariates that the user's Pandera schema declares as text."""
        if columns is None:
            return self
        from weightkinds.validation.user_schema import text_columns

        declared = [name for name in text_columns(columns) if name not in self.numbers]
        return replace(self, text=[*self.text, *declared])

    @property
    def names(self) -> list[str]:
        """Every column that is named, once."""
        roles = self.layout.columns if self.layout else ()
        return list(dict.fromkeys([*roles, *self.others]))

    @property
    def numbers(self) -> list[str]:
        """The columns that must hold numbers."""
        roles = self.layout.number_columns if self.layout else ()
        return [*self.checked, *roles]

    @property
    def labels(self) -> list[str]:
        """The columns that must be read as text."""
        roles = self.layout.text_columns if self.layout else ()
        return [*self.text, *roles]

    @property
    def percentages(self) -> list[str]:
        """The columns whose numbers are on the scale of 0 to 100."""
        return [each.response for each in self._responses if each.in_percent]

    def outcomes(self, column: str) -> list[str]:
        """The labels that the layout declares for a column."""
        layouts = [each for each in self._responses if column in each.text_columns]
        return [str(outcome) for each in layouts for outcome in each.outcomes]

    @property
    def _responses(self) -> list[Layout]:
        return list(self.layout.response_layouts().values()) if self.layout else []

    def found_in(self, cells: Sequence[str]) -> int:
        """How many of the names are among these cells."""
        return len(set(map(name_key, self.names)).intersection(map(name_key, cells)))

    def respelt(self, header: Sequence[str]) -> list[str]:
        """The header, with the caller's spelling where only case or padding differs."""
        names, wanted = list(header), self.names
        for name in wanted:
            if name in names:
                continue
            key = name_key(name)
            alike = [each for each in names if name_key(each) == key and each not in wanted]
            if len(alike) > 1:
                raise UnreadableFile(
                    f"{quote(name)} could mean any of the columns {listing(alike)}.\n"
                    "Hint: spell it exactly as the file does."
                )
            names = [name if each in alike else each for each in names]
        return names

    def needed(self, header: Collection[str]) -> list[str]:
        """The columns to read. If a named one is absent, all are read to suggest what was meant."""
        names = set(self.names)
        if self.only and names <= set(header):
            return [name for name in header if name in names]
        return list(header)


def name_key(name: Any) -> str:
    """What is left of a name without its case, its padding and the form of its accents."""
    return " ".join(normalize("NFC", str(name)).casefold().split())


def is_among(name: str, names: Iterable[str]) -> bool:
    """Whether a name is one of these, in any case and padding."""
    return name_key(name) in map(name_key, names)


class Verbatim(Protocol):
    """Gives rows of a text file as they were typed."""

    def __call__(
        self, lines: Array, delimiter: str, header: bool, more: Mapping[str, Any]
    ) -> bytes:
        """The rows on these lines, for an output with this delimiter, and with `more` columns."""


@dataclass(frozen=True)
class Block:
    """Some consecutive rows of a source.

    Attributes:
        frame: The rows. Their text may be dictionary-encoded: see `decoded`.
        lines: Each row's line in its file, if the file has lines.
        files: The name of each row's file, if several are read.
        verbatim: For a single text file, gives the rows as they were typed.
        texts: For each number column that also has words, its cells as they were typed.
    """

    frame: pd.DataFrame
    lines: Array | None = None
    files: Array | None = None
    verbatim: Verbatim | None = None
    texts: Mapping[str, Any] = field(default_factory=dict)

    def located(self, report: Report) -> Report:
        """A report on these rows, with the line and the file of each row that it cites."""
        return report.with_lines(self.lines, self.files)

    @contextmanager
    def cited(self) -> Iterator[pd.DataFrame]:
        """Give the frame. Any `InvalidData` raised inside will cite lines and files."""
        try:
            yield self.frame
        except InvalidData as error:
            raise InvalidData(self.located(error.report)) from None


class UnlikeFiles(UnreadableFile):
    """Files have different formats or layouts, and can only be read one by one."""


class Restart(Exception):
    """A late row has changed how the file must be read. The source is ready to start again."""


class Source(ABC):
    """Open files, read as one table.

    Once a job has seen every block, no later job restarts, and each gets the same blocks.

    Attributes:
        layout: The caller's layout, or else the stored one.
        has_stored_layout: The layout was stored in the files, so newer rules do not apply.
        done: The share of the present pass that has been read, for a progress bar.
        pass_number: Counts the passes from 1.
        open_files: Closes the files that a failed job has left open.
    """

    def __init__(self, layout: Layout | None) -> None:
        self.layout = layout
        self.has_stored_layout = False
        self.done = 0.0
        self.pass_number = 1
        self.open_files = ExitStack()

    @abstractmethod
    def map(self, work: Callable[[Block], Result]) -> Iterator[Result]:
        """Apply `work` to each block, of which there is at least one. Call it inside `run`."""

    def whole(self) -> Block:
        """All the rows, decoded, for a caller that will hold them at once."""
        return stacked(self.run(lambda: list(self.map(_decoded_block))))

    def warn(self) -> None:  # noqa: B027
        """Warn of what the reading found, such as totals that were left out."""

    def run(self, job: Callable[[], Result]) -> Result:
        """Run a job that maps over the blocks, again if a late row changes a column's type."""
        if self.done == 1:
            self.pass_number += 1
        self.done = 0
        while True:
            try:
                return job()
            except Restart:
                continue


def file_names(path: Path, rows: int, among: Sized) -> Array | None:
    """`Block.files` for the rows of one file among others."""
    return np.broadcast_to(np.array(str(path), object), rows) if len(among) > 1 else None


def stacked(blocks: Sequence[Block]) -> Block:
    """Consecutive blocks as one."""
    lines = [block.lines for block in blocks if block.lines is not None]
    files = [block.files for block in blocks if block.files is not None]
    return Block(
        concatenate([block.frame for block in blocks]),
        np.concatenate(lines) if lines else None,
        np.concatenate(files) if files else None,
    )


def _decoded_block(block: Block) -> Block:
    return Block(decoded(block.frame), block.lines, block.files)


def decoded(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with ordinary text columns. Dictionaries only make grouping a stream fast."""
    frame = frame.copy(deep=False)
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.ArrowDtype) and _is_encoded_text(dtype.pyarrow_dtype):
            text = pa.array(frame[name].array).cast(pa.large_string())
            frame[name] = pd.array(text, dtype="str")
    return frame


def _is_encoded_text(arrow_type: pa.DataType) -> bool:
    if not pa.types.is_dictionary(arrow_type):
        return False
    return not arrow_type.ordered and arrow_type.value_type in (pa.string(), pa.large_string())


def require_same_columns(paths: Sequence[Path], headers: Sequence[Collection[str]]) -> None:
    """Raise `UnreadableFile` unless the files have the same columns, in any order."""
    for path, header in zip(paths, headers, strict=True):
        if unshared := set(header) ^ set(headers[0]):
            name = min(unshared)
            has, lacks = (path, paths[0]) if name in header else (paths[0], path)
            raise UnreadableFile(
                f"{quote(has)} has the column {quote(name)}, but {quote(lacks)} does not."
            )


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn a library's error into `UnreadableFile`.

    A damaged file can make a library raise anything, even a panic in Rust, which is no `Exception`.
    """
    try:
        yield
    except (WeightKindsError, MemoryError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:
        reason = printable(error).rstrip(".") or type(error).__name__
        raise UnreadableFile(f"{quote(path.name)} cannot be read as {kind}: {reason}.") from error
