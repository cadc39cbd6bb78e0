"""The engine for files, which streams them through the readers of `weightkinds.io`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd

from weightkinds.engines.batches import Result
from weightkinds.engines.engine import Engine
from weightkinds.engines.plan import Plan
from weightkinds.io.folders import Paths, is_parquet, named_files
from weightkinds.io.options import ReadOptions
from weightkinds.io.parquet import ParquetSource
from weightkinds.io.reading import layout_of, opened
from weightkinds.io.source import Block, Source, Wanted
from weightkinds.layouts import Layout


class FileEngine(Engine):
    """Files that are open."""

    def __init__(self, source: Source, files: Sequence[Paths] = ()) -> None:
        self._source, self.files = source, files
        self.has_new_data = not source.has_stored_layout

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


def layout_of_files(path: Paths, options: ReadOptions, layout: Layout | None) -> Layout:
    """The layout that Parquet stores, which must agree with the given one; else the given one."""
    if layout is not None and not any(p.is_dir() or is_parquet(p) for p in _existing(path)):
        return layout
    # Totals are looked for when the rows are read.
    options = options | {"keep_totals": True, "drop_totals": False}
    with opened(path, Wanted(layout), options) as source:
        return layout_of(source)


def _existing(path: Paths) -> list[Path]:
    return [each for each in named_files(path) if each.is_dir() or each.is_file()]


@contextmanager
def open_files(path: Paths, options: ReadOptions, plan: Plan) -> Iterator[Engine]:
    """Open files, to read only the columns that the plan needs."""
    wanted = Wanted(plan.layout, plan.named_columns)
    if wanted.names and not plan.needs_all_columns:  # With no columns there would be no rows.
        wanted = replace(wanted, only=True)
    with opened(path, wanted.under(plan.schema), options) as source:
        yield FileEngine(source, [path])
