"""The rows that --columns, --missing and --where choose from a stream."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from weightkinds.display import quote
from weightkinds.errors import InvalidData, InvalidOption
from weightkinds.io.reading import layout_of
from weightkinds.io.source import Block, Result, Source, decoded
from weightkinds.layouts import Layout, Violation
from weightkinds.rules.rule import HAS_RECORDS
from weightkinds.validation import Report, check
from weightkinds.validation.checking import Missing, check_block
from weightkinds.validation.dataset import filter_block, unpack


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
        from weightkinds.validation.schema_files import spans_rows

        return spans_rows(self.columns)

    def require_blockwise(self) -> None:
        if self.spans_rows:
            raise InvalidOption("The schema in --columns compares rows: drop --scheduler.")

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
            chosen = filter_block(data, self.where)
        except InvalidData as error:  # The condition is undecided for some rows.
            return report.with_faults(error.report, data.frame.index.to_numpy()), None
        if not unpack(chosen)[1].informative().any():
            # Merging drops this again, if another block has a record.
            demand = f"it must hold at least one record that meets --where {quote(self.where)}"
            report = replace(report, violations=(Violation(HAS_RECORDS, layout.columns, demand),))
        return report, chosen.frame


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
            lines, files = (
                None if each is None else each[frame.index] for each in (block.lines, block.files)
            )
            return report, [work(Block(frame.reset_index(drop=True), lines, files))]

        reports, sound = [], True
        for report, results in self.selection.map(self.source, select):
            reports.append(report)
            sound &= bool(results)
            yield from results if sound else ()
        (report := Report.merge(reports)).require()
        self.n_dropped = report.n_dropped
