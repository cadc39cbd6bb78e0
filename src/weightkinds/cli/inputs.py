"""Open the table that a command reads: files, a cluster's view of them, or a database."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import typer

from weightkinds.cli.database import database_table, is_url, without_passwords
from weightkinds.cli.layout_flags import declared_layout
from weightkinds.cli.root import as_flag
from weightkinds.cli.terminal import progress
from weightkinds.display import listing, quote
from weightkinds.engines import Scan, scan
from weightkinds.errors import InvalidLayout, InvalidOption
from weightkinds.expressions.conditions import condition_columns
from weightkinds.io.reading import layout_of, opened
from weightkinds.io.source import Source, Wanted
from weightkinds.layouts import Layout, Rows
from weightkinds.validation.report import dropped_text

_RESPONSE_FLAGS_HINT = (
    "Hint: declare the response with a flag such as --outcome, --count or --value."
)


@contextmanager
def watched(context: typer.Context, path: str, wanted: Wanted) -> Iterator[Source]:
    """Open files with the options in the flags, and show a progress bar while they are read."""
    if is_url(path):
        raise InvalidOption(
            f"{quote(without_passwords(path))} is a URL, not a file on this machine.\n"
            "Hint: check, convert, fit and describe read a database's table with --table NAME."
        )
    with (
        opened(path, wanted, context.meta.get("file", {})) as source,
        progress(lambda: source.done, lambda: source.pass_number),
    ):
        yield source


@contextmanager
def scanned(
    context: typer.Context,
    path: str,
    names: Sequence[str] = (),
    only: bool = False,
    scheduler: str | None = None,
    warn_of_dropped: bool = True,
) -> Iterator[Scan[Layout]]:
    """Scan a table, with the layout, the response and the rows that the shared flags choose.

    Args:
        context: Holds the values of the shared flags.
        path: A file, a folder, a pattern, "-" or a database's URL.
        names: The covariates that the command names. They match the table's in any case.
        only: Whether the other covariates need not be read.
        scheduler: The address of a Dask cluster to work on.
        warn_of_dropped: Say at the end how many rows `--missing drop` set aside.
    """
    selection = context.meta.get("selection", {})
    where, response = selection.get("where"), selection.get("response")
    # `fit` has its own --missing, which also covers the covariates.
    missing = selection.get("missing", context.params.get("missing", "raise"))
    if missing not in ("raise", "drop"):
        raise InvalidOption("--missing must be raise or drop.")
    schema = None
    if "columns" in selection:
        from weightkinds.validation.schema_files import load_schema

        schema = load_schema(selection["columns"])
    if where is not None:
        names = [*names, *condition_columns(where)]
    wanted = Wanted(declared_layout(context), names, only and schema is None).under(schema)

    with ExitStack() as stack:
        source, layout = _open(context, path, wanted, scheduler, stack)
        table = scan(source, layout, columns=schema, missing=missing)
        if response is not None:
            table = _with_response(table, response)
        if where is not None:
            table = table.filter(where)
        yield table
    if warn_of_dropped and table.n_dropped:
        warnings.warn(dropped_text(table.n_dropped, table.layout), stacklevel=1)


def _open(
    context: typer.Context, path: str, wanted: Wanted, scheduler: str | None, stack: ExitStack
) -> tuple[Any, Layout | None]:
    """Something that `scan` takes, and its layout."""
    table_name = context.meta.get("database", {}).get("table")
    if table_name is None:
        source = stack.enter_context(watched(context, path, wanted))
        layout = layout_of(source)
        if scheduler is None:
            return source, layout
        from weightkinds.engines.cluster import on_cluster

        return stack.enter_context(on_cluster(scheduler, source)), layout

    file_flags = [*context.meta.get("file", {}), *(["scheduler"] if scheduler else [])]
    if file_flags:
        raise InvalidOption(f"{as_flag(file_flags[0])} applies to files, and not to a database.")
    table = stack.enter_context(database_table(path, table_name))
    header = list(table.columns)
    pairs = zip(wanted.respelt(header), header, strict=True)
    if renamed := {old: new for new, old in pairs if new != old}:
        import narwhals

        table = narwhals.from_native(table).rename(renamed).to_native()
    return table, wanted.layout


def _with_response(table: Scan[Layout], name: str) -> Scan[Layout]:
    layout = table.layout
    if not isinstance(layout, Rows) and name == layout.response:
        return table
    if not layout.response_layouts():
        raise InvalidLayout(f"{layout!r} has no response to choose.\n{_RESPONSE_FLAGS_HINT}")
    return table.response(name)


def require_one_response(layout: Layout, job: str) -> None:
    """Refuse `Rows`, with a hint that names flags. `job` starts the sentence."""
    if not isinstance(layout, Rows):
        return
    if not layout.responses:
        raise InvalidLayout(
            f"{job} needs a response, and {layout!r} has none.\n{_RESPONSE_FLAGS_HINT}"
        )
    raise InvalidLayout(
        f"{job} needs a single response.\n"
        f"Hint: choose one of {listing(layout.responses)} with --response."
    )
