"""One pass over the blocks of a table: check each block, work on it, and merge the results.

This is a map-reduce. Checking, pooling and every step of a fit are passes, on every engine.
"""

from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeAlias

import pandas as pd

from weightkinds.engines.batches import Batches, Item, Other, Result
from weightkinds.errors import InvalidData
from weightkinds.io.source import Block
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset, Report

# Checks a block. If it leaves rows out, the index of the others holds their positions in the block.
Examine: TypeAlias = Callable[[pd.DataFrame], tuple[Report, Dataset[Layout] | None]]


@dataclass(frozen=True)
class Outcome(Generic[Result]):
    """The report on some consecutive blocks, and their result.

    The result is None if a row is invalid, or if no block had a row to give one.
    """

    report: Report
    result: Result | None


@dataclass(frozen=True)
class Pass(Generic[Result]):
    """One reading of all the blocks. Invalid rows do not stop it, so that their count is exact.

    Attributes:
        examine: Checks a block, and gives its data.
        steps: Functions that are applied to the data in turn. One that returns None skips the
            block. They go to Dask's workers, so they must be picklable.
        merge_results: Merges the results of consecutive blocks, which may be its own results.
        fan_in: How many results wait on this machine before they are merged.
    """

    examine: Examine
    steps: Sequence[Callable[[Any], Any]] = ()
    merge_results: Callable[[Sequence[Result]], Any] = list
    fan_in: int = 2

    def of_block(self, block: Block) -> Outcome[Result]:
        report, data = self.examine(block.frame)
        value: Any = data
        try:
            for step in self.steps:
                if value is not None:
                    value = step(value)
        except InvalidData as error:
            assert data is not None
            report, value = _on_block(error.report, data, len(block.frame)), None
        return Outcome(block.located(report), value)

    def merge(self, outcomes: Sequence[Outcome[Result]]) -> Outcome[Result]:
        report = Report.merge([outcome.report for outcome in outcomes])
        results = [outcome.result for outcome in outcomes if outcome.result is not None]
        if not results or not report.rows_ok:
            return Outcome(report, None)
        return Outcome(report, results[0] if len(results) == 1 else self.merge_results(results))

    def reduce(self, outcomes: Iterable[Outcome[Result]]) -> Outcome[Result]:
        """Merge a stream in a balanced tree. Of n results, only about log n wait at any time."""
        waiting: list[Outcome[Result]] = []
        for count, outcome in enumerate(outcomes, 1):
            waiting.append(outcome)
            while count % self.fan_in == 0:
                waiting[-self.fan_in :] = [self.merge(waiting[-self.fan_in :])]
                count //= self.fan_in
        return self.merge(waiting)


@dataclass(frozen=True)
class Streamed(Batches[Item]):
    """Batches that are read, checked and encoded again in each pass.

    Attributes:
        run: Takes a pass over the blocks, and raises `InvalidData` if a row is invalid.
    """

    run: Callable[[Pass[Any]], Any]
    examine: Examine
    steps: tuple[Callable[[Any], Any], ...] = ()

    def fold(
        self, work: Callable[[Item], Result], merge: Callable[[Sequence[Result]], Result]
    ) -> Result:
        result: Result = self.run(Pass(self.examine, (*self.steps, work), merge))
        return result

    def map(self, change: Callable[[Item], Other]) -> "Streamed[Other]":
        return Streamed(self.run, self.examine, (*self.steps, change))

    def nonempty(self) -> "Streamed[Item]":
        return replace(self, steps=(*self.steps, _unless_empty))


def _unless_empty(batch: Sized) -> Sized | None:
    return batch if len(batch) else None


def _on_block(report: Report, data: Dataset[Layout], rows: int) -> Report:
    """Turn a report on the rows that were chosen from a block into one on the block."""
    if len(data) == rows:
        return report
    return Report.of(report.layout, rows, [], []).with_faults(report, data.frame.index.to_numpy())
