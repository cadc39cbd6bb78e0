"""The base class of the engines. It runs every verb of a scan on blocks of rows.

A subclass supplies the blocks. It may also override a verb that it can run in a better way.
"""

import pickle
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from sys import maxsize
from tempfile import SpooledTemporaryFile
from typing import IO, Any, TypeAlias

import numpy as np
import pandas as pd

from weightkinds.blocks import in_parallel
from weightkinds.conversion.assembly import concatenate
from weightkinds.engines.batches import Batches, Result, add
from weightkinds.engines.converting import Converting
from weightkinds.engines.passes import Outcome, Pass, Streamed
from weightkinds.engines.plan import Plan
from weightkinds.engines.pooling import Pooling, pooling_pass, stack
from weightkinds.errors import InvalidData, NotEstimable, Unsupported
from weightkinds.io.folders import PathLike, Paths
from weightkinds.io.outputs import require_apart, together
from weightkinds.io.source import Block, decoded, stacked
from weightkinds.io.writing import write_parts, writer
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset, Report
from weightkinds.validation.checking import check_block
from weightkinds.validation.dataset import trusted
from weightkinds.validation.report import name_taken
from weightkinds.validation.subsets import without_rows

# Work that takes several passes, such as a fit. It gets the batches, a dataset with their columns
# and no rows, and the number of cells that it may keep in memory.
Job: TypeAlias = Callable[[Batches[Dataset[Layout]], Dataset[Layout], int], Result]

# A fit keeps its rows in memory, and needs only one pass, if they have at most this many cells.
MAX_CELLS_HELD = 1 << 24
# A copy of a source stays in memory up to this size, and then moves to a temporary file.
_BYTES_BEFORE_DISK = 1 << 26


class Engine(ABC):
    """A source of blocks of rows, and the verbs that run on them.

    Attributes:
        has_positions: Whether every reading gives the same rows in the same order. If not, a
            report cites no positions, and a job of several passes works on a copy.
        has_new_data: False for rows that we stored or converted. The rules on how replicate
            weights are declared do not apply to those.
        files: The files that are read, which no output may replace.
        max_pooled_rows: The default limit on the result of `aggregate` and `compress`.
        n_dropped: How many rows `missing="drop"` set aside in the latest pass.
    """

    has_positions = True
    has_new_data = True
    files: Sequence[Paths] = ()
    max_pooled_rows: int | None = None
    n_dropped = 0

    # The blocks

    @abstractmethod
    def map(self, plan: Plan, work: Callable[[Block], Result]) -> Iterator[Result]:
        """Apply `work` to each block, in order. There is at least one. Call it inside `run`."""

    @abstractmethod
    def empty(self, plan: Plan) -> pd.DataFrame:
        """The columns of the blocks, with no rows."""

    def run(self, job: Callable[[], Result]) -> Result:
        """Run a job that maps over the blocks. A file may have to start it again."""
        return job()

    def whole(self, plan: Plan) -> Block:
        """All the rows as one block."""
        return stacked(list(self.map(plan, lambda block: block)))

    def blocks(self, plan: Plan, work: Callable[[Block], Result]) -> Iterator[Result]:
        """`map`, but with a single block if the user's schema compares rows."""
        if plan.compares_rows:
            return iter([work(self.whole(plan))])
        return self.map(plan, work)

    def reduce(self, plan: Plan, one_pass: Pass[Result]) -> Outcome[Result]:
        """Take a pass over the blocks."""
        return self.run(lambda: one_pass.reduce(self.blocks(plan, one_pass.of_block)))

    def result_of(self, plan: Plan, one_pass: Pass[Any]) -> Any:
        """Take a pass, and give its result. Raises `InvalidData` if a row is invalid."""
        outcome = self.reduce(plan, one_pass)
        self.require_valid(outcome.report)
        return outcome.result

    def require_valid(self, report: Report) -> None:
        self.n_dropped = report.n_dropped
        self.for_user(report).require()

    def for_user(self, report: Report) -> Report:
        """Finish the merged report on all the blocks."""
        if self.has_new_data:
            report = report.with_replicate_rules()
        return report if self.has_positions else report.without_positions()

    def head(self, plan: Plan) -> Dataset[Layout]:
        """A dataset with the plan's columns and no rows, so that a refusal needs no reading."""
        report, data = plan.apply(self.empty(plan))
        if data is None:
            self.check(plan).require()  # This gives the whole report.
            raise InvalidData(report)
        return data

    def each_result(
        self, plan: Plan, work: Callable[[Dataset[Layout]], Result]
    ) -> Iterator[Result]:
        """Apply `work` to the chosen rows of each block, in order. Call it inside `run`.

        After an invalid row it only checks, and at the end it raises `InvalidData` for all blocks.
        """
        reports, all_valid = [], True
        for outcome in self.blocks(plan, Pass[Result](plan.apply, [work]).of_block):
            reports.append(outcome.report)
            all_valid = all_valid and outcome.report.rows_ok
            if all_valid and outcome.result is not None:
                yield outcome.result
        self.require_valid(Report.merge(reports))

    def datasets(self, plan: Plan) -> Iterator[Dataset[Layout]]:
        """The chosen rows of each block. Call it inside `run`."""
        return self.each_result(plan, lambda data: data)

    # The verbs

    def check(self, plan: Plan) -> Report:
        if not plan.chooses_rows:
            return self.for_user(self.reduce(plan, Pass(partial(_report_only, plan))).report)
        outcome: Outcome[int] = self.reduce(plan, Pass(plan.apply, [len], add))
        report = self.for_user(outcome.report)
        return valid_report(plan, outcome.result or 0, report.n_dropped) if report.ok else report

    def collect(self, plan: Plan) -> Dataset[Layout]:
        data = stack(self.run(lambda: list(self.datasets(plan))))
        return trusted(data.frame, data.layout, self.n_dropped)

    def pool(self, plan: Plan, pooling: Pooling) -> Dataset[Layout]:
        pooled = self.result_of(plan, pooling_pass(pooling, plan.apply_encoded))
        return trusted(decoded(pooled.frame), pooled.layout)

    def write(self, plan: Plan, path: PathLike) -> tuple[Layout, int]:
        require_apart([path], self.files)
        return self.run(lambda: write_parts(self.datasets(plan), path))

    def converted(self, plan: Plan, converting: Converting) -> "Engine":
        """An engine whose rows are the plan's rows in another layout."""
        return _Converted(self, plan, converting)

    def to_dask(self, plan: Plan) -> Any:
        raise Unsupported("Only a scan of a Dask frame can give a Dask frame.")

    def rejects(self, plan: Plan, name: str) -> Any:
        """The bad rows as a pandas frame, whose index holds their positions."""
        self.require_rejects(plan, name)

        def job() -> pd.DataFrame:
            parts, positions, start = [], [], 0
            for rows, part in self.blocks(plan, partial(_size_and_rejects, plan, name)):
                parts.append(part)
                positions.append(part.index + start)
                start += rows
            return concatenate(parts).set_axis(positions[0].append(positions[1:]))

        return self.run(job)

    def require_rejects(self, plan: Plan, name: str) -> None:
        """Refuse to list bad rows if a column is absent, or if `name` is taken."""
        columns = self.head(replace(plan, response=None)).frame.columns
        # Many engines and file formats ignore the case of a name.
        if taken := [each for each in columns if str(each).lower() == name.lower()]:
            raise name_taken(taken[0])

    def write_checked(
        self, plan: Plan, rejects: PathLike | None, valid: PathLike | None, reasons: str | None
    ) -> Report:
        """Check every row, and write the bad ones, the good ones, or both, in one pass."""
        require_apart([rejects, valid], self.files)
        layout = plan.layout

        def examine(block: Block) -> tuple[Block, Report]:
            return block, block.located(plan.check(block.frame))

        def job() -> Report:
            reports, repaired = [], True
            with together(), ExitStack() as outputs:
                bad_rows = outputs.enter_context(writer(rejects)) if rejects else None
                good_rows = outputs.enter_context(writer(valid)) if valid else None
                for block, report in self.blocks(plan, examine):
                    reports.append(report)
                    broken = report.broken
                    if bad_rows is not None:
                        added = {reasons: report.reasons[broken]} if reasons else None
                        bad_rows.reject(block, broken, layout.number_columns, added)
                    # A survey's bad rows stay with a weight of 0, so they cannot be copied.
                    if good_rows is None or (not layout.survey and good_rows.copy(block, ~broken)):
                        continue
                    data = check_block(without_rows(block.frame, layout, broken), layout)[1]
                    if data is None:
                        repaired = False
                    else:
                        good_rows(data)
                report = self.for_user(Report.merge(reports))
                if report.table_faults or not repaired:
                    warnings.warn(
                        "Nothing was written: setting rows aside cannot mend this.", stacklevel=1
                    )
                    raise InvalidData(report)
            return report

        return self.run(job)

    @contextmanager
    def in_passes(self, plan: Plan, job: Job[Result], all_rows: bool) -> Iterator[Result]:
        """Run a job of several passes. More passes can be taken until the context ends."""
        head = self.head(plan)
        with self.repeatable(plan) as engine, self.citing_no_positions():
            batches: Streamed[Any] = Streamed(partial(engine.result_of, plan), plan.apply)
            result = job(batches, head, self.max_cells(all_rows))
            self.n_dropped = engine.n_dropped
            yield result

    @contextmanager
    def citing_no_positions(self) -> Iterator[None]:
        """Remove from errors the positions of rows in a local copy, which the user cannot see."""
        try:
            yield
        except InvalidData as error:
            if self.has_positions:
                raise
            raise InvalidData(error.report.without_positions()) from None
        except NotEstimable as error:
            if self.has_positions or not error.rows:
                raise
            note = "The rows are numbered as they were fetched, and identical rows may be merged."
            raise NotEstimable(f"{error}\n{note}", error.terms) from None

    def max_cells(self, all_rows: bool) -> int:
        """How many cells a job may keep in memory, by choice or because it needs `all_rows`."""
        return maxsize if all_rows else MAX_CELLS_HELD

    @contextmanager
    def repeatable(self, plan: Plan) -> Iterator["Engine"]:
        """An engine that gives the same rows in every pass."""
        if self.has_positions:
            yield self
        else:
            with local_copy(self.map(plan, lambda block: block.frame)) as copy:
                copy.has_new_data = self.has_new_data
                yield copy


# Opens a source for a plan. Each verb gets an engine of its own, so a scan holds no open file.
Opener: TypeAlias = Callable[[Plan], AbstractContextManager[Engine]]


class _Converted(Engine):
    """The rows of another engine, converted block by block."""

    def __init__(self, source: Engine, plan: Plan, converting: Converting) -> None:
        self._source, self._source_plan, self._converting = source, plan, converting
        self.has_positions, self.has_new_data = source.has_positions, False
        self.files = source.files

    def map(self, plan: Plan, work: Callable[[Block], Result]) -> Iterator[Result]:
        return (work(Block(part.frame)) for part in self._parts())

    def run(self, job: Callable[[], Result]) -> Result:
        return self._source.run(job)

    def empty(self, plan: Plan) -> pd.DataFrame:
        return self._converting.prepare(self._source.head(self._source_plan)).whole().frame

    def datasets(self, plan: Plan) -> Iterator[Dataset[Layout]]:
        if plan == Plan(self._converting.target):  # Converted rows need no second check.
            return self._parts()
        return super().datasets(plan)

    def _parts(self) -> Iterator[Dataset[Layout]]:
        conversions = self._source.each_result(self._source_plan, self._converting.prepare)
        return self._converting.stream(conversions)


class _LocalCopy(Engine):
    """The blocks of one reading of a query, kept in a temporary file that has no name."""

    def __init__(self, file: IO[bytes], n_blocks: int) -> None:
        self._file, self._n_blocks = file, n_blocks

    def map(self, plan: Plan, work: Callable[[Block], Result]) -> Iterator[Result]:
        self._file.seek(0)
        return in_parallel(work, (Block(pickle.load(self._file)) for _ in range(self._n_blocks)))

    def empty(self, plan: Plan) -> pd.DataFrame:
        return next(self.map(plan, lambda block: block.frame.head(0)))


@contextmanager
def local_copy(frames: Iterator[pd.DataFrame]) -> Iterator[Engine]:
    """Read these blocks once, and give an engine that can repeat them."""
    with SpooledTemporaryFile(_BYTES_BEFORE_DISK) as file:
        n_blocks = 0
        for frame in frames:
            pickle.dump(frame, file, pickle.HIGHEST_PROTOCOL)
            n_blocks += 1
        yield _LocalCopy(file, n_blocks)


def valid_report(plan: Plan, n_chosen: int, n_dropped: int) -> Report:
    """The report on a valid scan that has this many rows after its steps."""
    n_rows = n_chosen if plan.layout.survey else n_chosen + n_dropped
    return Report.from_counts(plan.result_layout, n_rows, [], n_dropped, n_dropped)


def rejects_of(plan: Plan, name: str, frame: pd.DataFrame) -> pd.DataFrame:
    """The bad rows of one block, with the first rule that each breaks in the column `name`."""
    report = plan.check(frame)
    # Rows that the plan sets aside are no longer in the scan, so it has no rejects.
    broken = np.zeros(report.n_rows, bool) if plan.sets_aside else report.broken
    columns = plan.columns_shown(frame.columns.tolist())
    rejects = decoded(frame.loc[broken, columns])
    rejects[name] = pd.Series(report.reasons[broken]).astype("str").array
    return rejects


def _size_and_rejects(plan: Plan, name: str, block: Block) -> tuple[int, pd.DataFrame]:
    return len(block.frame), rejects_of(plan, name, block.frame.reset_index(drop=True))


def _report_only(plan: Plan, frame: pd.DataFrame) -> tuple[Report, None]:
    return plan.check(frame), None
