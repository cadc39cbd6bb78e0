"""The commands' work on a Dask cluster."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

import weightkinds.dask as on_dask
from weightkinds.display import printable, quote
from weightkinds.errors import ClusterFailure, InvalidOption
from weightkinds.extras import require
from weightkinds.files.parquet import ParquetSource
from weightkinds.files.reading import layout_of
from weightkinds.files.source import Source
from weightkinds.files.writing import whole_or_nothing, write, writer
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset
from weightkinds.validation.checking import check_block
from weightkinds.validation.dataset import trusted

_dask = require("dask", "dask", "--scheduler")
_frames = require("dask.dataframe", "dask", "--scheduler")
_distributed = require("distributed", "dask", "--scheduler")


@contextmanager
def connected(address: str, source: Source) -> Iterator[Any]:
    """The source as a Dask frame. The workers must see its files under the same paths."""
    if not isinstance(source, ParquetSource):
        raise InvalidOption("--scheduler reads Parquet: a file, or a folder of files.")
    try:
        # A default client that failed to connect would make every later computation wait for it.
        client = _distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InvalidOption(f"No Dask scheduler answers at {quote(address)}.") from error
    with client, _dask.config.set({"dataframe.convert-string": False, "scheduler": client}):
        parts = [_dask.delayed(source.read_part)(*part) for part in source.parts()]
        try:
            yield _frames.from_delayed(parts, meta=source.empty(), verify_meta=False)
        except (_distributed.KilledWorker, _distributed.CancelledError, OSError) as error:
            raise ClusterFailure(
                f"The cluster did not finish the job: {printable(error)}"
            ) from error


def run(verb: str, address: str, source: Source, *arguments: Any) -> Any:
    """What the function of this name in `weightkinds.dask` gives for the source."""
    with connected(address, source) as frame:
        return getattr(on_dask, verb)(frame, layout_of(source), *arguments)


def convert(
    frame: Any,
    source: Source,
    output: str,
    choose: Callable[[Dataset[Layout]], Layout],
    id: str | None,
) -> tuple[Layout, int]:
    """The workers write a folder of parts. A name with a suffix is one file, written here."""
    layout = layout_of(source)
    empty = check_block(frame._meta, layout)[1]
    target = layout if empty is None else choose(empty)
    parts = on_dask.convert(frame, layout, target, id=id).to_delayed()
    if Path(output).suffix or output == "-":
        rows = 0
        with writer(output) as append:
            for part in parts:
                append(data := trusted(part.compute(), target))
                rows += len(data)
        return target, rows
    with whole_or_nothing(output) as folder:
        folder.mkdir()
        paths = (folder / f"part.{place}.parquet" for place in range(len(parts)))
        jobs = [_dask.delayed(_write)(*each, target) for each in zip(parts, paths, strict=True)]
        return target, sum(_dask.compute(*jobs))


def _write(part: pd.DataFrame, path: Path, layout: Layout) -> int:
    write(trusted(part, layout), path)
    return len(part)
