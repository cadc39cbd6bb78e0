"""`scan`, which chooses the engine for a source."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack, overload

from weightkinds.display import kind_of
from weightkinds.engines.engine import Engine, Opener
from weightkinds.engines.files import FileEngine, layout_of_files, open_files
from weightkinds.engines.plan import Plan
from weightkinds.engines.scanning import Scan, require_missing
from weightkinds.errors import InvalidLayout, InvalidOption, Unsupported
from weightkinds.io.options import ReadOptions, check_options
from weightkinds.io.reading import layout_of
from weightkinds.io.source import Source
from weightkinds.layouts import Layout
from weightkinds.validation.checking import Missing
from weightkinds.validation.dataset import L
from weightkinds.validation.models import LayoutModel, layout_and_columns

if TYPE_CHECKING:
    from weightkinds.validation.user_schema import Columns


@overload
def scan(
    source: Any,
    layout: L,
    *,
    columns: "Columns | None" = None,
    missing: Missing = "raise",
    **options: Unpack[ReadOptions],
) -> Scan[L]: ...
@overload
def scan(
    source: Any,
    layout: "LayoutModel | None" = None,
    *,
    columns: "Columns | None" = None,
    missing: Missing = "raise",
    **options: Unpack[ReadOptions],
) -> Scan[Layout]: ...
def scan(
    source: Any,
    layout: "Layout | LayoutModel | None" = None,
    *,
    columns: "Columns | None" = None,
    missing: Missing = "raise",
    **options: Unpack[ReadOptions],
) -> Scan[Layout]:
    """Declare the layout of a table that stays where it is. No rows are read.

    Args:
        source: A path, a pattern or a list of files; a Polars frame; a DuckDB relation; an Ibis
            table; a PySpark frame; or a Dask frame.
        layout: What its columns mean, or a model from `with_layout`. Parquet from `write` carries
            its own.
        columns: Your own Pandera schema, as in `check`. It runs on this machine, batch by batch.
        missing: `"drop"` sets aside the rows that lack a role value, as in `check`.
        **options: For files, see `ReadOptions`.

    Returns:
        A lazy table.

    Raises:
        InvalidLayout: There is no layout.
        InvalidOption: An option has a bad value, or does not apply to the source.
        Unsupported: The source is of another kind.

    >>> import duckdb
    >>> log = duckdb.sql("select i % 2 as arm, (i % 5 = 0)::int as bought from range(1000) t(i)")
    >>> wk.aggregate(wk.scan(log, wk.Bernoulli("bought")), by="arm").frame
       arm  bought  trials
    0    0     100     500
    1    1     100     500
    """
    require_missing(missing)
    if isinstance(source, str) and "://" in source:  # It is not quoted: it may hold a password.
        raise InvalidOption(
            'scan does not take a URL.\nHint: for a database, pass ibis.connect(url).table("name").'
        )
    check_options(options)
    if layout is not None:
        layout, columns = layout_and_columns(layout, columns)
    if isinstance(source, str | os.PathLike | list | tuple):
        opener: Opener = partial(open_files, source, options)
        layout = layout_of_files(source, options, layout)
    elif options:
        raise InvalidOption(f"The option {next(iter(options))}= applies only to files.")
    else:
        opener = partial(_ready, _engine_maker(source))
    if layout is None and isinstance(source, Source):
        layout = layout_of(source)
    if layout is None:
        raise InvalidLayout(
            "The table does not say what its columns mean.\nHint: give a layout, such as "
            'wk.Binomial("killed", trials="n") (--successes killed --trials n).'
        )
    return Scan(opener, Plan(layout, columns, missing))


def _ready(make_engine: Callable[[], Engine], plan: Plan) -> "nullcontext[Engine]":
    """The opener of a source that needs no opening."""
    return nullcontext(make_engine())


def _engine_maker(source: Any) -> Callable[[], Engine]:
    """Choose the engine by the source's library, and import no other library."""
    if isinstance(source, Engine):
        return partial(copy, source)
    if isinstance(source, Source):
        return partial(FileEngine, source)
    library = type(source).__module__.partition(".")[0].lstrip("_")
    if library == "dask" and hasattr(source, "columns"):
        from weightkinds.engines.cluster import DaskEngine

        return partial(DaskEngine, source)
    from weightkinds.engines.queries import QueryEngine, backend_for

    if (backend := backend_for(source)) is not None:
        return partial(QueryEngine, backend)
    raise Unsupported(
        "Expected a path, a Polars frame, a DuckDB relation, an Ibis table, a PySpark frame or a "
        f"Dask frame, not {kind_of(source)}.\nHint: for a table in memory, use wk.validate."
    )
