"""Check, select and convert a file block by block, in bounded memory."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Literal

import pandas as pd

from weightkinds.blocks import Array
from weightkinds.conversion.blockwise import Converting
from weightkinds.conversion.partials import Partial, Pooling
from weightkinds.errors import InvalidData
from weightkinds.files.folders import PathLike
from weightkinds.files.outputs import together
from weightkinds.files.reading import layout_of
from weightkinds.files.source import Block, Result, Source, decoded
from weightkinds.files.writing import Sink, write_parts, writer
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset, Report, check
from weightkinds.validation.checking import Missing, check_block
from weightkinds.validation.dataset import filter_block, trusted

MOST_ROWS_WRITTEN = 10**10


@dataclass(frozen=True)
class Selection:
    """A user's own schema, what becomes of missing role values, and a condition on the rows."""

    columns: Any = None
    missing: Missing = "raise"
    where: str | None = None

    @property
    def spans_rows(self) -> bool:
        """Whether the schema compares rows, so that blocks cannot be checked apart."""
        if self.columns is None:
            return False
        from weightkinds.validation.stored import spans_rows

        return spans_rows(self.columns)

    def map(self, source: Source, work: Callable[[Block], Result]) -> Iterator[Result]:
        return iter([work(source.whole())]) if self.spans_rows else source.map(work)

    def check(self, frame: pd.DataFrame, layout: Layout) -> Report:
        frame = frame if self.columns is None else decoded(frame)
        return check(frame, layout, columns=self.columns, missing=self.missing)

    def of_block(self, frame: pd.DataFrame, layout: Layout) -> tuple[Report, pd.DataFrame | None]:
        """The report on a block; and if it is sound, the rows chosen, indexed by their places."""
        frame = decoded(frame).reset_index(drop=True)
        report, data = check_block(frame, layout, columns=self.columns, missing=self.missing)
        if data is None or self.where is None:
            return report, None if data is None else data.frame
        try:
            return report, filter_block(data, self.where).frame
        except InvalidData as error:  # The condition is undecided for some rows.
            places = data.frame.index.to_numpy()
            found = [
                replace(v, rows=tuple(places[list(v.rows)].tolist()))
                for v in error.report.violations
            ]
            return replace(report, violations=tuple(found)), None


class SelectedSource(Source):
    """The chosen rows of another source. If any row is invalid, a pass ends in `InvalidData`.

    `n_dropped` counts the rows that lacked a role value.
    """

    def __init__(self, source: Source, selection: Selection) -> None:
        super().__init__(layout_of(source))
        self.source, self.selection, self.n_dropped = source, selection, 0

    def map(self, work: Callable[[Block], Result]) -> Iterator[Result]:
        def select(block: Block) -> tuple[Report, list[Result]]:
            report, frame = self.selection.of_block(block.frame, layout_of(self))
            if frame is None:
                return block.located(report), []
            lines = None if block.lines is None else block.lines[frame.index]
            return report, [work(Block(frame.reset_index(drop=True), lines))]

        reports, sound = [], True
        for report, results in self.selection.map(self.source, select):
            reports.append(report)
            sound &= bool(results)
            yield from results if sound else ()
        (report := Report.merge(reports)).require()
        self.n_dropped = report.n_dropped


def check_file(
    source: Source, selection: Selection, rejects: PathLike | None, valid: PathLike | None
) -> Report:
    """Check every row, and write the bad ones, the good ones, or both.

    A fault of the whole table, such as an absent column, raises and leaves the outputs alone.
    So does a row whose place in a survey's design is unknown.
    """
    layout = layout_of(source)

    def examine(block: Block) -> tuple[Block, Report]:
        return block, block.located(selection.check(block.frame, layout))

    def job() -> Report:
        reports: list[Report] = []
        mended = True
        with together(), ExitStack() as stack:
            reject, keep = (stack.enter_context(writer(p)) if p else None for p in (rejects, valid))
            for block, report in selection.map(source, examine):
                first, broken = not reports, report.broken
                reports.append(report)
                if reject:
                    reject_rows(block, broken, reject, first, layout.number_columns)
                # A survey's bad rows stay, with a weight of 0, so they cannot be copied as typed.
                if keep and (layout.survey or not copy_rows(block, ~broken, keep, first)):
                    data = check_block(report.set_aside(block.frame), layout)[1]
                    mended = mended and data is not None
                    if data is not None:
                        keep(data)
            report = Report.merge(reports)
            if (reject or keep) and not (mended and all(each.rows for each in report.violations)):
                warnings.warn(
                    "Nothing was written: setting rows aside cannot mend this.", stacklevel=1
                )
                raise InvalidData(report)
        return report

    return source.run(job)


def copy_rows(block: Block, rows: Array, sink: Sink, first: bool, /, **more: Array) -> bool:
    """From text to text, write the rows as they were typed. Say whether that could be done."""
    if block.typed is None or block.lines is None or sink.delimiter is None:
        return False
    sink.stream.write(block.typed(block.lines[rows], sink.delimiter, first, more))
    return True


def reject_rows(block: Block, rows: Array, sink: Sink, first: bool, numbers: Sequence[str]) -> None:
    """A column of `numbers` with words among them becomes text. The others keep their types."""
    if not copy_rows(block, rows, sink, first):
        mixed = [n for n in numbers if n in block.frame and block.frame[n].dtype == "object"]
        sink(block.frame[rows].astype(dict.fromkeys(mixed, "str")))


def pool_file(
    source: Source, verb: Literal["aggregate", "compress"], by: Sequence[Any] | None
) -> Dataset[Layout]:
    pooling = Pooling(layout_of(source), verb, by)

    def pool(block: Block) -> Partial:
        partial = pooling.of_block(block.frame)
        return replace(partial, report=block.located(partial.report))

    data = source.run(lambda: pooling.fold(source.map(pool))).finish()
    return trusted(decoded(data.frame), data.layout)


def convert_file(
    source: Source,
    path: PathLike,
    target: Callable[[Dataset[Layout]], Layout],
    id: str | None = None,
) -> tuple[Layout, int]:
    """Write the rows in the layout that `target` chooses; give that, and the number of rows."""
    converting = Converting(layout_of(source), target, id, MOST_ROWS_WRITTEN, "a file")

    def examine(block: Block) -> tuple[Report, Any]:
        report, conversion = converting.of_block(decoded(block.frame))
        return block.located(report), conversion

    return source.run(lambda: write_parts(converting.stream(source.map(examine)), path))
