"""The commands' work on a Dask cluster."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import weightkinds.dask as on_dask
from weightkinds.display import printable, quote
from weightkinds.engines.selection import SelectedSource, Selection
from weightkinds.errors import ClusterFailure, InvalidOption
from weightkinds.extras import require
from weightkinds.io.outputs import is_stream, whole_or_nothing
from weightkinds.io.parquet import ParquetSource
from weightkinds.io.reading import layout_of
from weightkinds.io.source import Source
from weightkinds.io.writing import write_parts
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset, Report
from weightkinds.validation.checking import check_block
from weightkinds.validation.dataset import trusted

_dask = require("dask", "dask", "--scheduler")
_frames = require("dask.dataframe", "dask", "--scheduler")
_distributed = require("distributed", "dask", "--scheduler")


@contextmanager
def connected(address: str, source: Source) -> Iterator[Any]:
    """The source as a Dask frame. The workers must see its files under the same paths."""
    if isinstance(source, SelectedSource):
        with connected(address, source.source) as frame:
            yield _selected(frame, source)
        return
    if not isinstance(source, ParquetSource):
        raise InvalidOption("--scheduler reads Parquet: a file, or a folder of files.")
    try:
        # A default client that failed to connect would make every later computation wait for it.
        client = _distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InvalidOption(f"No Dask scheduler answers at {quote(address)}.") from error
    with client, _dask.config.set({"dataframe.convert-string": False, "scheduler": client}):
        parts = [_dask.delayed(part)() for part in source.parts()]
        try:
            yield _frames.from_delayed(parts, meta=source.empty(), verify_meta=False)
        except (_distributed.KilledWorker, _distributed.CancelledError, OSError) as error:
            raise ClusterFailure(
                f"The cluster did not finish the job: {printable(error)}"
            ) from error


def _selected(frame: Any, source: SelectedSource) -> Any:
    """All the rows are checked first, so that an error cites them as the files have them."""
    source.selection.require_blockwise()
    choose = partial(source.selection.of_block, layout=layout_of(source))
    report = on_dask.fold_partitions(frame, lambda part: choose(part)[0], Report.merge)
    report.require()
    source.n_dropped, meta = report.n_dropped, choose(frame._meta)[1]
    return frame.map_partitions(lambda part: choose(part)[1], meta=meta, enforce_metadata=False)


@dataclass(frozen=True)
class Cluster:
    """The jobs of `ThisMachine`, done by the workers of the scheduler at this address."""

    address: str

    def check(
        self, source: Source, selection: Selection, rejects: str | None, valid: str | None
    ) -> Report:
        if rejects or valid:
            raise InvalidOption("--rejects and --valid write from this machine: drop --scheduler.")
        selection.require_blockwise()
        examine = partial(selection.check, layout=layout_of(source))
        with connected(self.address, source) as frame:
            return on_dask.fold_partitions(frame, examine, Report.merge)

    def pool(self, source: Source, verb: str, by: list[str] | None) -> Dataset[Layout]:
        pool = on_dask.aggregate if verb == "aggregate" else on_dask.compress
        with connected(self.address, source) as frame:
            return pool(frame, layout_of(source), by)

    def convert(
        self,
        source: Source,
        output: str,
        choose: Callable[[Dataset[Layout]], Layout],
        id: str | None,
    ) -> tuple[Layout, int]:
        """The workers write a folder of parts. A name with a suffix is one file, written here."""
        layout = layout_of(source)
        with connected(self.address, source) as frame:
            empty = check_block(frame._meta, layout)[1]
            target = layout if empty is None else choose(empty)
            parts = on_dask.convert(frame, layout, target, id=id).to_delayed()
            if Path(output).suffix or is_stream(output):
                return write_parts((trusted(part.compute(), target) for part in parts), output)
            with whole_or_nothing(output) as folder:
                folder.mkdir()
                jobs = [
                    _dask.delayed(_write)(part, folder / f"part.{place}.parquet", target)
                    for place, part in enumerate(parts)
                ]
                return target, sum(_dask.compute(*jobs))


def _write(part: pd.DataFrame, path: Path, layout: Layout) -> int:
    return write_parts([trusted(part, layout)], path)[1]
