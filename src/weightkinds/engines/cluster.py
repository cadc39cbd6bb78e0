"""The engine for Dask frames. The workers take each pass, and merge its results in a tree."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from weightkinds.blocks import serially
from weightkinds.conversion.converting import Conversion
from weightkinds.display import printable, quote
from weightkinds.engines.batches import Result
from weightkinds.engines.converting import ConvertedSize, Converting
from weightkinds.engines.engine import Engine, rejects_of
from weightkinds.engines.passes import Outcome, Pass
from weightkinds.engines.plan import Plan
from weightkinds.engines.pooling import MAX_POOLED_ROWS, Pooling
from weightkinds.errors import ClusterFailure, InvalidData, InvalidOption
from weightkinds.extras import require
from weightkinds.io.folders import PathLike
from weightkinds.io.outputs import is_stream, whole_or_nothing
from weightkinds.io.parquet import ParquetSource
from weightkinds.io.source import Block, Source
from weightkinds.io.writing import write_parts
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset, Report
from weightkinds.validation.frames import index_as_columns

_dask = require("dask", "dask", "Work on Dask")
_frames = require("dask.dataframe", "dask", "Work on Dask")

_FAN_IN = 8  # How many results one task merges.
_PARTITIONS_MEASURED = 4  # About this many are measured, to estimate the size of all.
_MAX_CONVERTED_ROWS = 10**11
_SECONDS_TO_CONNECT = 10
# The cells that a fit may send to the caller: by choice, and if it needs every row at once.
MAX_CELLS_SENT = 1 << 21
MAX_CELLS_GATHERED = 1 << 27


class DaskEngine(Engine):
    """A Dask frame. Its work runs on the current Dask scheduler."""

    max_pooled_rows = MAX_POOLED_ROWS

    def __init__(self, frame: Any, has_new_data: bool = True) -> None:
        self.frame, self.has_new_data = frame, has_new_data
        self._persisted: list[Any] = []
        # If the rows come from a conversion, the plan that would change nothing in them.
        self._plan_as_converted: Plan | None = None

    def map(self, plan: Plan, work: Callable[[Block], Result]) -> Iterator[Result]:
        """The partitions come to this machine one at a time."""
        return (work(_block(_compute(partition)[0])) for partition in self._partitions(plan))

    def empty(self, plan: Plan) -> pd.DataFrame:
        return _block(self._narrowed(plan)._meta).frame

    def reduce(self, plan: Plan, one_pass: Pass[Result]) -> Outcome[Result]:
        level = self._outcomes(plan, one_pass)
        while len(level) > 1:
            starts = range(0, len(level), _FAN_IN)
            level = [_dask.delayed(one_pass.merge)(level[at : at + _FAN_IN]) for at in starts]
        outcome: Outcome[Result] = _compute(level[0])[0]
        return outcome

    def pool(self, plan: Plan, pooling: Pooling) -> Dataset[Layout]:
        pooling.pool(self.head(plan))  # With no rows, so that a refusal comes before any work.
        return super().pool(plan, pooling)

    def rejects(self, plan: Plan, name: str) -> Any:
        self.require_rejects(plan, name)
        find = partial(_rejects, plan, name)
        parts = [_dask.delayed(find)(partition) for partition in self._partitions(plan)]
        return _lazy_frame(parts, find(self.empty(plan)))

    def write(self, plan: Plan, path: PathLike) -> tuple[Layout, int]:
        """The workers write a folder of parts. A name with a suffix is one file, written here."""
        if Path(path).suffix or is_stream(path):
            return super().write(plan, path)
        with whole_or_nothing(path) as folder:
            folder.mkdir()
            jobs = []
            for number, partition in enumerate(self._partitions(plan)):
                write = partial(_write, folder / f"part.{number}.parquet")
                jobs.append(_on_worker(Pass(plan.apply, [write]), partition))
            outcomes = _dask.compute(*jobs)
            self.require_valid(Report.merge([outcome.report for outcome in outcomes]))
        return plan.result_layout, sum(outcome.result for outcome in outcomes)

    def write_checked(
        self, plan: Plan, rejects: PathLike | None, valid: PathLike | None, reasons: str | None
    ) -> Report:
        raise InvalidOption("--rejects and --valid write from this machine: drop --scheduler.")

    def converted(self, plan: Plan, converting: Converting) -> "DaskEngine":
        """Read the rows once and count, so that the new partitions have a bounded size."""
        converting = replace(converting, max_rows=_MAX_CONVERTED_ROWS, destination="a lazy frame")
        meta = converting.prepare(self.head(plan)).whole().frame
        measuring: Pass[ConvertedSize] = Pass(plan.apply, [converting.prepare, converting.size])
        sizes = _compute(*self._outcomes(plan, measuring))
        report = self.for_user(Report.merge([outcome.report for outcome in sizes]))
        self.n_dropped = report.n_dropped
        if not report.ok:
            return _converted([_dask.delayed(report.require)()], meta, converting.target)
        converting.require_room(sum(outcome.result.rows for outcome in sizes))
        conversions = self._outcomes(plan, Pass(plan.apply, [converting.prepare]))
        parts, first_id = [], 0
        for conversion, outcome in zip(conversions, sizes, strict=True):
            for rows in outcome.result.parts:
                parts.append(_dask.delayed(_converted_rows)(conversion, rows, first_id))
            first_id += outcome.result.ids
        return _converted(parts, meta, converting.target)

    def to_dask(self, plan: Plan) -> Any:
        if plan == self._plan_as_converted:
            return self.frame
        return self.converted(plan, Converting(plan.result_layout)).frame

    def max_cells(self, all_rows: bool) -> int:
        return MAX_CELLS_GATHERED if all_rows else MAX_CELLS_SENT

    @contextmanager
    def repeatable(self, plan: Plan) -> Iterator[Engine]:
        self._persisted = _persisted_if_room(self._partitions(plan))
        try:
            yield self
        finally:
            self._persisted = []  # Otherwise a traceback would keep them on the workers.

    def _narrowed(self, plan: Plan) -> Any:
        names = list(self.frame.columns)
        index = [name for name in self.frame._meta.index.names if name is not None]
        needed = plan.columns_to_read([*names, *index])
        if set(names) <= set(needed):
            return self.frame
        return self.frame[[name for name in names if name in needed] or names[:1]]

    def _partitions(self, plan: Plan) -> list[Any]:
        if plan.compares_rows:
            raise InvalidOption(
                "The schema in columns= (--columns) compares rows, so Dask cannot check each "
                "partition alone.\nHint: scan the files themselves, or drop --scheduler."
            )
        return self._persisted or list(self._narrowed(plan).to_delayed())

    def _outcomes(self, plan: Plan, one_pass: Pass[Any]) -> list[Any]:
        return [_on_worker(one_pass, partition) for partition in self._partitions(plan)]


@contextmanager
def on_cluster(address: str, source: Source) -> Iterator[Engine]:
    """Connect to a Dask scheduler, and give open Parquet files in a form that `scan` takes.

    The workers must see the files under the same paths.

    Raises:
        InvalidOption: The files are not Parquet, or no scheduler answers.
        ClusterFailure: The cluster did not finish a job inside the context.
    """
    distributed = require("distributed", "dask", "--scheduler")
    if not isinstance(source, ParquetSource):
        raise InvalidOption("--scheduler reads Parquet: a file, or a folder of files.")
    try:
        # A default client that failed to connect would make every later computation wait for it.
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InvalidOption(f"No Dask scheduler answers at {quote(address)}.") from error
    with client, _dask.config.set({"dataframe.convert-string": False, "scheduler": client}):
        try:
            frame = _lazy_frame([_dask.delayed(read)() for read in source.parts()], source.empty())
            yield DaskEngine(frame, has_new_data=not source.has_stored_layout)
        except (distributed.KilledWorker, distributed.CancelledError, OSError) as error:
            reason = printable(error)
            raise ClusterFailure(f"The cluster did not finish the job: {reason}") from error


def _converted(parts: Sequence[Any], meta: pd.DataFrame, layout: Layout) -> DaskEngine:
    engine = DaskEngine(_lazy_frame(parts, meta), has_new_data=False)
    engine._plan_as_converted = Plan(layout)
    return engine


def _persisted_if_room(partitions: list[Any]) -> list[Any]:
    """Have a cluster keep the partitions between passes, if that leaves half of its memory free."""
    client: Any = getattr(_dask.base.get_scheduler(), "__self__", None)
    if not hasattr(client, "scheduler_info"):
        return partitions
    workers = client.scheduler_info()["workers"].values()  # It may list only some of them.
    spare = [(each["memory_limit"] or 0) / 2 - each["metrics"]["memory"] for each in workers]
    room = min(spare, default=0) * len(client.nthreads())
    measured = client.persist(partitions[:: max(len(partitions) // _PARTITIONS_MEASURED, 1)])
    sizes = _dask.compute(*map(_dask.delayed(_dask.sizeof.sizeof), measured))
    if fmean(sizes) * len(partitions) < room:
        return list(client.persist(partitions))
    return partitions


def _lazy_frame(parts: Sequence[Any], meta: pd.DataFrame) -> Any:
    with _dask.config.set({"dataframe.convert-string": False}):
        return _frames.from_delayed(parts, meta=meta, verify_meta=False)


def _compute(*tasks: Any) -> tuple[Any, ...]:
    try:
        return tuple(_dask.compute(*tasks))
    except OSError as error:  # Such as a partition whose file is gone.
        raise ClusterFailure(f"Dask did not finish the job: {printable(error)}") from error


def _on_worker(one_pass: Pass[Any], partition: Any) -> Any:
    return _dask.delayed(partial(_outcome, one_pass))(partition)


# The functions below run on the workers.


def _block(partition: pd.DataFrame) -> Block:
    return Block(index_as_columns(partition))


def _outcome(one_pass: Pass[Result], partition: pd.DataFrame) -> Outcome[Result]:
    return serially(one_pass.of_block, _block(partition))


def _rejects(plan: Plan, name: str, partition: pd.DataFrame) -> pd.DataFrame:
    return rejects_of(plan, name, _block(partition).frame)


def _converted_rows(
    outcome: Outcome[Conversion[Layout]], rows: range, first_id: int
) -> pd.DataFrame:
    if outcome.result is None:  # The source has changed since it was counted.
        raise InvalidData(outcome.report)
    return outcome.result.part(rows, first_id).frame


def _write(path: Path, data: Dataset[Layout]) -> int:
    return write_parts([data], path)[1]
