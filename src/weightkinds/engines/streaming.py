"""Batches that are read, checked and encoded afresh in each pass: a file's, or a Dask frame's."""

from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeAlias

import pandas as pd

from weightkinds.engines.batches import Batches, Item, Other, Result
from weightkinds.errors import InvalidData
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset, Report

# Checks a block. If it leaves rows out, the index of the others is their places in the block.
Examine: TypeAlias = Callable[[pd.DataFrame], tuple[Report, Dataset[Layout] | None]]


@dataclass(frozen=True)
class Outcome(Generic[Result]):
    """What some consecutive blocks came to: a result, unless none of them had a row to give one."""

    report: Report
    results: list[Result]


@dataclass(frozen=True)
class Pass(Generic[Result]):
    """One reading of all the blocks. Invalid rows do not stop it, so that their count is exact."""

    examine: Examine
    steps: Sequence[Callable[[Any], Any]]
    merge_results: Callable[[Sequence[Result]], Result]

    def of_block(self, frame: pd.DataFrame) -> Outcome[Result]:
        report, data = self.examine(frame)
        value: Any = data
        try:
            for step in self.steps[:-1]:
                value = None if value is None else step(value)
            results = [] if value is None else [self.steps[-1](value)]
        except InvalidData as error:
            assert data is not None
            report, results = _in_block(error.report, data, len(frame)), []
        return Outcome(report, results)

    def merge(self, outcomes: Sequence[Outcome[Result]]) -> Outcome[Result]:
        report = Report.merge([outcome.report for outcome in outcomes])
        results = [each for outcome in outcomes for each in outcome.results if report.rows_ok]
        return Outcome(report, [self.merge_results(results)] if results[1:] else results)

    def fold(self, outcomes: Iterable[Outcome[Result]]) -> Outcome[Result]:
        """Merge a stream as a counter carries: few results wait, and each is merged seldom."""
        waiting: list[Outcome[Result]] = []
        for count, outcome in enumerate(outcomes, 1):
            waiting.append(outcome)
            while count % 2 == 0:
                waiting[-2:], count = [self.merge(waiting[-2:])], count // 2
        return self.merge(waiting)


@dataclass(frozen=True)
class Streamed(Batches[Item]):
    """`run` takes a pass over the blocks, on this machine or on a cluster."""

    run: Callable[[Pass[Any]], Outcome[Any]]
    examine: Examine
    steps: tuple[Callable[[Any], Any], ...] = ()

    def fold(
        self, work: Callable[[Item], Result], merge: Callable[[Sequence[Result]], Result]
    ) -> Result:
        outcome: Outcome[Result] = self.run(Pass(self.examine, (*self.steps, work), merge))
        outcome.report.require()
        return outcome.results[0]

    def map(self, change: Callable[[Item], Other]) -> "Streamed[Other]":
        return Streamed(self.run, self.examine, (*self.steps, change))

    def head(self, columns: pd.DataFrame) -> Dataset[Layout]:
        """A dataset with these columns and no rows."""
        report, data = self.examine(columns)
        if data is None:
            self.fold(bool, any)  # A pass gives the whole report.
            raise InvalidData(report)
        return data

    def nonempty(self) -> "Streamed[Item]":
        return replace(self, steps=(*self.steps, _unless_empty))


def _unless_empty(batch: Sized) -> Sized | None:
    return batch if len(batch) else None


def _in_block(report: Report, data: Dataset[Layout], rows: int) -> Report:
    """A report on the rows that were chosen from a block, as one on the block."""
    if len(data) == rows:
        return report
    return Report.of(report.layout, rows, [], []).with_faults(report, data.frame.index.to_numpy())
