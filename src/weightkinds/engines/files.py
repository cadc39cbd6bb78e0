"""The engine for files, which streams them through the readers of `weightkinds.io`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pandas as pd

from weightkinds.engines.batches import Result
from weightkinds.engines.engine import Engine
from weightkinds.engines.plan import Plan
from weightkinds.io.folders import Paths
from weightkinds.io.options import ReadOptions
from weightkinds.io.parquet import ParquetSource
from weightkinds.io.reading import opened
from weightkinds.io.source import Block, Source, Wanted


class FileEngine(Engine):
    """Files that are open."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.has_new_data = not getattr(source, "has_stored_layout", False)

    def map(self, plan: Plan, work: Callable[[Block], Result]) -> Iterator[Result]:
        return self._source.map(work)

    def run(self, job: Callable[[], Result]) -> Result:
        return self._source.run(job)

    def whole(self, plan: Plan) -> Block:
        return self._source.whole()

    def empty(self, plan: Plan) -> pd.DataFrame:
        if isinstance(self._source, ParquetSource):
            return self._source.empty()
        return self.run(lambda: next(self.map(plan, lambda block: block.frame.head(0))))


@contextmanager
def open_files(path: Paths, options: ReadOptions, plan: Plan) -> Iterator[Engine]:
    """Open files, to read only the columns that the plan needs."""
    wanted = Wanted(plan.layout, plan.named_columns, only=not plan.needs_all_columns)
    with opened(path, wanted.under(plan.schema), options) as source:
        yield FileEngine(source)
