"""What each command does, once its flags are parsed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from weightkinds.cli.flags import layout_from, read_options
from weightkinds.cli.targets import POOLED, chooser
from weightkinds.cli.terminal import progress
from weightkinds.errors import InvalidOption
from weightkinds.files.reading import citing, opened, read_frame
from weightkinds.files.source import Source, Wanted
from weightkinds.files.streaming import check_file, convert_file, pool_file
from weightkinds.files.writing import writer
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset, Report

if TYPE_CHECKING:
    from weightkinds.diagnosis import Diagnosis


@contextmanager
def source_of(
    context: typer.Context, path: str, others: Sequence[str] = (), only: bool = False
) -> Iterator[Source]:
    wanted = Wanted(layout_from(context), others, only)
    with opened(path, wanted, read_options(context)) as source, progress(lambda: source.done):
        yield source


def check(
    context: typer.Context, path: str, rejects: str | None, valid: str | None, scheduler: str | None
) -> Report:
    if scheduler and (rejects or valid):
        raise InvalidOption("--rejects and --valid write from this machine: drop --scheduler.")
    with source_of(context, path) as source:
        if scheduler is None:
            return check_file(source, rejects, valid)
        from weightkinds.cli import cluster

        report: Report = cluster.run("check", scheduler, source)
        return report


def convert(
    context: typer.Context,
    path: str,
    output: str,
    to: str,
    by: list[str] | None,
    id: str | None,
    scheduler: str | None,
) -> tuple[Layout, int]:
    if (by is not None and to != "aggregated") or (id is not None and to != "expanded"):
        raise InvalidOption("--by goes with --to aggregated, and --id with --to expanded.")
    by = by and [name for name in by if name]
    with source_of(context, path, by or (), only=by is not None) as source:
        if to in POOLED:
            with writer(output) as append:
                append(data := pooled(source, POOLED[to], by, scheduler))
            return data.layout, len(data)
        if scheduler is None:
            return convert_file(source, output, chooser(to), id)
        from weightkinds.cli import cluster

        with cluster.connected(scheduler, source) as frame:
            return cluster.convert(frame, source, output, chooser(to), id)


def pooled(
    source: Source, verb: Any, by: list[str] | None, scheduler: str | None
) -> Dataset[Layout]:
    if scheduler is None:
        return pool_file(source, verb, by)
    from weightkinds.cli import cluster

    data: Dataset[Layout] = cluster.run(verb, scheduler, source, by)
    return data


def diagnose(context: typer.Context, path: str, options: dict[str, Any]) -> "Diagnosis":
    from weightkinds.diagnosis import diagnose
    from weightkinds.formula.parsing import named_columns

    columns, has_dot = named_columns(options["terms"])
    names = [options["response"], options["weight"], *columns]
    with source_of(context, path, names, only=not has_dot) as source:
        frame, lines = read_frame(source)
        with citing(lines):
            return diagnose(frame, **options)
