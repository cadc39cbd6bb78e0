"""What each command does, once its flags are parsed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from weightkinds.cli.flags import layout_from, read_options
from weightkinds.cli.targets import POOLED, chooser
from weightkinds.cli.terminal import progress
from weightkinds.display import quote
from weightkinds.errors import InvalidLayout, UnreadableFile
from weightkinds.files.reading import citing, layout_of, opened, read_frame
from weightkinds.files.source import Source, Wanted, fold
from weightkinds.files.streaming import check_file, convert_file, pool_file
from weightkinds.files.writing import whole_or_nothing, writer
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset, Report, validate

if TYPE_CHECKING:
    from weightkinds.diagnosis import Diagnosis
    from weightkinds.results import Fit


@contextmanager
def _source(
    context: typer.Context, path: str, others: Sequence[str] = (), only: bool = False
) -> Iterator[Source]:
    wanted = Wanted(layout_from(context), others, only)
    with opened(path, wanted, read_options(context)) as source, progress(lambda: source.done):
        yield source


def check(
    context: typer.Context, path: str, rejects: str | None, valid: str | None, scheduler: str | None
) -> Report:
    if scheduler and (rejects or valid):
        raise UnreadableFile("--rejects and --valid write from this machine: drop --scheduler.")
    with _source(context, path) as source:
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
        raise InvalidLayout("--by goes with --to aggregated, and --id with --to expanded.")
    by = by and [name for name in by if name]
    with _source(context, path, by or (), only=by is not None) as source:
        if to in POOLED:
            with writer(output) as append:
                append(data := _pool(source, POOLED[to], by, scheduler))
            return data.layout, len(data)
        if scheduler is None:
            return convert_file(source, output, chooser(to), id)
        from weightkinds.cli import cluster

        with cluster.connected(scheduler, source) as frame:
            return cluster.convert(frame, source, output, chooser(to), id)


def _pool(
    source: Source, verb: Any, by: list[str] | None, scheduler: str | None
) -> Dataset[Layout]:
    if scheduler is None:
        return pool_file(source, verb, by)
    from weightkinds.cli import cluster

    data: Dataset[Layout] = cluster.run(verb, scheduler, source, by)
    return data


def fit(
    context: typer.Context, path: str, terms: str, scheduler: str | None, options: dict[str, Any]
) -> "Fit":
    from weightkinds.formula.parsing import named_columns
    from weightkinds.results import fit

    columns, has_dot = named_columns(terms)
    columns += [options[name] for name in ("offset", "cluster", "strata") if options[name]]
    with _source(context, path, columns, only=not has_dot) as source:
        layout = layout_of(source)
        left, tilde, right = terms.partition("~")
        terms = (
            right.strip() if tilde and fold(left.strip(" `")) == fold(layout.response) else terms
        )
        if scheduler or (Path(path).is_dir() and "sampling" not in layout.roles):
            by = None if has_dot else [name for name in columns if name not in layout.columns]
            return fit(_pool(source, "compress", by, scheduler), terms, **options)
        frame, lines = read_frame(source)
        with citing(lines):
            return fit(validate(frame, layout), terms, **options)


def plot(result: "Fit", path: str, x: str | None) -> None:
    from weightkinds.formula.parsing import named_columns

    spellings = {fold(name): name for name in named_columns(result.terms)[0]}
    figure = result.plot(x and spellings.get(fold(x), x))
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UnreadableFile(f"The name {quote(path)} must end in .png, .svg or .pdf.")
    with whole_or_nothing(path) as draft:
        figure.savefig(draft, dpi=150)


def diagnose(context: typer.Context, path: str, options: dict[str, Any]) -> "Diagnosis":
    from weightkinds.diagnosis import diagnose
    from weightkinds.formula.parsing import named_columns

    columns, has_dot = named_columns(options["terms"])
    names = [options["response"], options["weight"], *columns]
    with _source(context, path, names, only=not has_dot) as source:
        frame, lines = read_frame(source)
        with citing(lines):
            return diagnose(frame, **options)
