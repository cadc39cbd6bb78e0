"""What each command does, once its flags are parsed."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from weightkinds.cli.flags import layout_from, read_options
from weightkinds.cli.targets import POOLED, chooser
from weightkinds.cli.terminal import progress
from weightkinds.engines.local import ThisMachine
from weightkinds.engines.selection import SelectedSource, Selection
from weightkinds.errors import InvalidOption
from weightkinds.io.reading import layout_of, opened
from weightkinds.io.source import Source, Wanted
from weightkinds.io.writing import writer
from weightkinds.layouts import Layout
from weightkinds.validation import Report
from weightkinds.validation.report import dropped_text

if TYPE_CHECKING:
    from weightkinds.analysis.diagnosis import Diagnosis
    from weightkinds.cli.cluster import Cluster


def worker(scheduler: str | None) -> "ThisMachine | Cluster":
    if scheduler is None:
        return ThisMachine()
    from weightkinds.cli.cluster import Cluster

    return Cluster(scheduler)


def _selection(context: typer.Context) -> Selection:
    given = dict(context.meta.get("selection", {}))
    if "columns" in given:
        from weightkinds.validation.schema_files import load_schema

        given["columns"] = load_schema(given["columns"])
    missing = given.setdefault("missing", context.params.get("missing", "raise"))
    if missing not in ("raise", "drop"):
        raise InvalidOption("--missing must be raise or drop.")
    return Selection(**given)


@contextmanager
def watched(context: typer.Context, path: str, wanted: Wanted) -> Iterator[Source]:
    """The open file, with a progress bar."""
    with (
        opened(path, wanted, read_options(context)) as source,
        progress(lambda: source.done, lambda: source.pass_number),
    ):
        yield source


@contextmanager
def source_of(
    context: typer.Context, path: str, others: Sequence[str] = (), only: bool = False
) -> Iterator[Source]:
    """The rows that --columns, --missing and --where leave. See `Wanted` for the arguments."""
    selection = _selection(context)
    if selection.where is not None:
        from weightkinds.expressions.conditions import condition_columns

        others = [*others, *condition_columns(selection.where)]
    wanted = Wanted(layout_from(context), others, only and selection.columns is None)
    with watched(context, path, wanted.under(selection.columns)) as source:
        if selection == Selection():
            yield source
            return
        yield (selected := SelectedSource(source, selection))
    if selected.n_dropped:
        warnings.warn(dropped_text(selected.n_dropped, layout_of(source)), stacklevel=1)


def check(
    context: typer.Context, path: str, rejects: str | None, valid: str | None, scheduler: str | None
) -> Report:
    selection = _selection(context)
    with watched(context, path, Wanted(layout_from(context)).under(selection.columns)) as source:
        return worker(scheduler).check(source, selection, rejects, valid)


def convert(
    context: typer.Context,
    path: str,
    output: str,
    to: str,
    by: list[str] | None,
    id: str | None,
    scheduler: str | None,
) -> tuple[Layout, int]:
    if (by is not None and to not in POOLED) or (id is not None and to != "expanded"):
        raise InvalidOption(
            "--by goes with --to aggregated or compressed, and --id with --to expanded."
        )
    by = by and [name for name in by if name]
    with source_of(context, path, by or (), only=by is not None) as source:
        if to not in POOLED:
            return worker(scheduler).convert(source, output, chooser(to), id)
        with writer(output) as append:
            append(data := worker(scheduler).pool(source, POOLED[to], by))
        return data.layout, len(data)


def diagnose(context: typer.Context, path: str, options: dict[str, Any]) -> "Diagnosis":
    from weightkinds.analysis.diagnosis import diagnose
    from weightkinds.glm.formula.parsing import named_columns

    columns, has_dot = named_columns(options["terms"])
    names = [options["response"], options["weight"], *columns]
    with (
        source_of(context, path, names, only=not has_dot) as source,
        source.whole().cited() as frame,
    ):
        return diagnose(frame, **options)
