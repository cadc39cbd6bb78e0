"""Dask frames, with the answers that one machine would give.

Dask runs the per-block functions that streamed files use, and merges their results in a tree. Each
function validates as it goes, and uses the current Dask scheduler.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from weightkinds.blocks import Result, serially
from weightkinds.conversion.aggregation import Names
from weightkinds.conversion.converting import Conversion, expanded_layout
from weightkinds.display import kind_of
from weightkinds.engines.blockwise import Converting, Extent, Placing
from weightkinds.engines.partials import Pooling
from weightkinds.errors import Unsupported
from weightkinds.extras import require
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset, Report
from weightkinds.validation import check as check_frame
from weightkinds.validation.checking import check_block
from weightkinds.validation.columns import as_names
from weightkinds.validation.dataset import require_layout

if TYPE_CHECKING:
    from dask.dataframe import DataFrame

    from weightkinds.engines.streaming import Examine
    from weightkinds.glm.results import Estimate, Fit

__all__ = ["aggregate", "check", "compress", "convert", "expand", "fit"]

_dask = require("dask", "dask", "weightkinds.dask")
_frames = require("dask.dataframe", "dask", "weightkinds.dask")

_FAN_IN = 8
_SIZED = 4  # About how many partitions are measured, to judge the size of all.
_MOST_LOCAL_ROWS = 5_000_000
_MOST_ROWS_MADE = 10**11
# The cells that a fit may send to the caller: by choice, and for what needs every row at once.
_MOST_SENT, _MOST_GATHERED = 1 << 21, 1 << 27


def check(frame: "DataFrame", layout: Layout) -> Report:
    """A `Report` with exact counts, and positions in the whole frame.

    >>> import dask.dataframe as dd
    >>> frame = dd.from_pandas(pd.DataFrame({"y": [0, 1, 1, 2]}), npartitions=2)
    >>> wk.dask.check(frame, wk.Bernoulli("y")).violations[0].rows
    (3,)
    """
    require_layout(layout)
    return fold_partitions(frame, partial(check_frame, layout=layout), Report.merge)


def aggregate(
    frame: "DataFrame", layout: Layout, by: Names = None, *, max_rows: int = _MOST_LOCAL_ROWS
) -> Dataset[Layout]:
    """`wk.aggregate` of the whole frame, as a local dataset of at most `max_rows` rows.

    >>> import dask.dataframe as dd
    >>> frame = dd.from_pandas(pd.DataFrame({"y": [0, 1, 1]}), npartitions=2)
    >>> wk.dask.aggregate(frame, wk.Bernoulli("y")).frame
       y  trials
    0  2       3
    """
    return _pool(frame, layout, "aggregate", by, max_rows)


def compress(
    frame: "DataFrame", layout: Layout, by: Names = None, *, max_rows: int = _MOST_LOCAL_ROWS
) -> Dataset[Layout]:
    """`wk.compress` of the role columns and the covariates `by`, as a local dataset.

    Every statistic of a model on those covariates is that of the full data.

    >>> import dask.dataframe as dd
    >>> frame = dd.from_pandas(pd.DataFrame({"y": [0, 1, 1]}), npartitions=2)
    >>> wk.fit(wk.dask.compress(frame, wk.Bernoulli("y"))).n_obs
    3
    """
    return _pool(frame, layout, "compress", by, max_rows)


def expand(frame: "DataFrame", layout: Layout, *, id: str | None = None) -> "DataFrame":
    """The rows of `wk.expand`, as a lazy frame. See `convert`."""
    empty = _empty(frame, layout)
    return convert(frame, layout, layout if empty is None else expanded_layout(empty), id=id)


def convert(
    frame: "DataFrame", layout: Layout, target: Layout, *, id: str | None = None
) -> "DataFrame":
    """The rows of `wk.convert`, as a lazy frame whose partitions have a bounded size.

    To bound them, the call reads the input once and counts. The rows are made on computing, and
    that is also when invalid data raise `InvalidData`.

    >>> import dask.dataframe as dd
    >>> frame = dd.from_pandas(wk.datasets.beetles(), npartitions=2)
    >>> len(wk.dask.convert(frame, wk.Binomial("killed", trials="n"), wk.Bernoulli("dead")))
    481
    """
    converting = Converting(layout, target, id, _MOST_ROWS_MADE, "a lazy frame")
    empty = _empty(frame, layout)
    meta = frame._meta if empty is None else Conversion(empty, target, id).whole().frame
    partitions = frame.to_delayed()
    extents = _dask.compute(*(_dask.delayed(_extent)(converting, each) for each in partitions))
    place, parts = Placing(converting), []
    for partition, extent in zip(partitions, extents, strict=True):
        prepared = _dask.delayed(converting.of_block)(partition)
        parts += [_dask.delayed(_rows)(prepared, *each) for each in place(extent)]
    report = place.report()
    return _lazy(parts if report.ok else [_dask.delayed(report.require)()], meta)


def fit(frame: "DataFrame", layout: Layout, terms: str = "1", **options: Any) -> "Estimate":
    """`wk.fit` of the whole frame, with the same options, as an estimate that holds no rows.

    Each step of the fit is one pass over the partitions, and only sums leave the workers. A cluster
    that has room keeps the model's columns until the fit ends.

    >>> import dask.dataframe as dd
    >>> frame = dd.from_pandas(wk.datasets.beetles(), npartitions=2)
    >>> wk.dask.fit(frame, wk.Binomial("killed", trials="n"), "dose").se.round(4).tolist()
    [5.1807, 2.9121]
    """
    from weightkinds.glm.fitting.options import COLUMN_OPTIONS
    from weightkinds.glm.formula.encoding import EncodingFitter
    from weightkinds.glm.formula.parsing import named_columns, parse
    from weightkinds.glm.results import Estimate
    from weightkinds.glm.results.facts import Recorded

    _require_frame(frame)
    require_layout(layout)
    if isinstance(terms, str):
        # What a small trial can fit, the whole frame can too: so knots at quantiles never pass.
        EncodingFitter(parse(terms, ("x",)))
        named, has_dot = named_columns(terms)
        needed = {*layout.columns, *named}
        needed |= {str(options[each]) for each in COLUMN_OPTIONS if options.get(each) is not None}
        if not has_dot and needed <= set(frame.columns):
            frame = frame[[name for name in frame.columns if name in needed]]
    all_rows = options.get("fitter", "native") != "native"
    live = fit_partitions(frame, partial(check_block, layout=layout), terms, all_rows, **options)
    return Estimate(live.model, Recorded.of(live.fact))


def fit_partitions(
    frame: "DataFrame", examine: "Examine", terms: str, all_rows: bool, **options: Any
) -> "Fit":
    """A fit whose later sums are passes too. With `all_rows`, they are gathered if they can be."""
    from weightkinds.engines.streaming import Streamed
    from weightkinds.glm.results.pipeline import fit_batches

    partitions = cache(lambda: _kept_if_room(frame.to_delayed()))
    batches: Any = Streamed(lambda each: _fold(partitions(), each.of_block, each.merge), examine)
    most_cells = _MOST_GATHERED if all_rows else _MOST_SENT
    try:
        return fit_batches(batches, batches.head(frame._meta), terms, most_cells, **options)
    except BaseException:
        partitions.cache_clear()  # The traceback would hold them on the workers.
        raise


def fold_partitions(
    frame: "DataFrame",
    work: Callable[[pd.DataFrame], Result],
    merge: Callable[[Sequence[Result]], Result],
) -> Result:
    """Run `work` on each partition, and `merge` on neighbouring results until one is left.

    Both must be picklable. `merge` gets a list in the order of the rows, which may hold its own
    results. It is not called for a frame of one partition.
    """
    _require_frame(frame)
    return _fold(frame.to_delayed(), work, merge)


def _fold(
    partitions: Sequence[Any],
    work: Callable[[pd.DataFrame], Result],
    merge: Callable[[Sequence[Result]], Result],
) -> Result:
    level = [_dask.delayed(partial(serially, work))(partition) for partition in partitions]
    while len(level) > 1:
        level = [
            _dask.delayed(merge)(level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)
        ]
    result: Result = level[0].compute()
    return result


def _kept_if_room(partitions: list[Any]) -> list[Any]:
    """Have a cluster keep the partitions between passes, if that leaves half of its memory free."""
    client: Any = getattr(_dask.base.get_scheduler(), "__self__", None)
    if not hasattr(client, "scheduler_info"):
        return partitions
    workers = client.scheduler_info()["workers"].values()  # It may list only some of them.
    spare = [(each["memory_limit"] or 0) / 2 - each["metrics"]["memory"] for each in workers]
    room = min(spare, default=0) * len(client.nthreads())
    some = client.persist(partitions[:: max(len(partitions) // _SIZED, 1)])
    size = fmean(_dask.compute(*map(_dask.delayed(_dask.sizeof.sizeof), some))) * len(partitions)
    return list(client.persist(partitions)) if size < room else partitions


def _extent(converting: Converting, partition: pd.DataFrame) -> Extent:
    return converting.extent(*converting.of_block(partition))


def _rows(prepared: tuple[Report, Conversion[Layout]], part: range, first_id: int) -> pd.DataFrame:
    report, conversion = prepared
    if not report.rows_ok:  # The source has changed since it was counted.
        report.require()
    return conversion.part(part, first_id).frame


def _lazy(parts: Sequence[Any], meta: pd.DataFrame) -> "DataFrame":
    with _dask.config.set({"dataframe.convert-string": False}):
        frame: DataFrame = _frames.from_delayed(parts, meta=meta, verify_meta=False)
    return frame


def _empty(frame: "DataFrame", layout: Layout) -> Dataset[Layout] | None:
    """The frame's columns with no rows, so that a refusal comes before any work."""
    _require_frame(frame)
    return check_block(frame._meta, layout)[1]


def _require_frame(frame: object) -> None:
    if not isinstance(frame, _frames.DataFrame):
        raise Unsupported(f"Expected a Dask DataFrame, not {kind_of(frame)}.")


def _pool(
    frame: "DataFrame", layout: Layout, verb: Literal["aggregate", "compress"], by: Names, most: int
) -> Dataset[Layout]:
    _require_frame(frame)
    pooling = Pooling(layout, verb, None if by is None else as_names(by), most)
    pooling.of_block(frame._meta)  # With no rows, so that a refusal comes before any work.
    if pooling.by is not None and set(layout.columns) <= set(frame.columns):
        frame = frame[[name for name in frame.columns if name in (*layout.columns, *pooling.by)]]
    return fold_partitions(frame, pooling.of_block, pooling.merge).finish()
