"""Fit a file in passes, on this machine or on a cluster."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import typer

from weightkinds.cli.flags import rule_or_number
from weightkinds.cli.jobs import source_of
from weightkinds.display import listing, quote
from weightkinds.engines.selection import SelectedSource, Selection
from weightkinds.engines.streaming import Outcome, Pass, Streamed
from weightkinds.errors import InvalidOption
from weightkinds.families import Family
from weightkinds.families.registry import choose
from weightkinds.glm.fitting.options import COLUMN_OPTIONS
from weightkinds.glm.formula.parsing import named_columns
from weightkinds.glm.results import Fit
from weightkinds.glm.results.pipeline import fit_batches
from weightkinds.io.parquet import ParquetSource
from weightkinds.io.reading import layout_of
from weightkinds.io.source import Block, Source, fold
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset, Report
from weightkinds.validation.dataset import trusted

_MOST_CELLS_HELD = 1 << 24


@contextmanager
def fitted(
    context: typer.Context,
    path: str,
    terms: str,
    scheduler: str | None,
    all_rows: bool,
    parameters: Sequence[str],
    options: dict[str, Any],
) -> Iterator[Fit]:
    """The fit, while its file is still open. `all_rows` says that they must be in memory."""
    columns, has_dot = named_columns(terms)
    columns += [options[name] for name in COLUMN_OPTIONS if options[name]]
    with source_of(context, path, columns, only=not has_dot) as source:
        layout = layout_of(source)
        left, tilde, right = terms.partition("~")
        if tilde and fold(left.strip(" `")) == fold(layout.response):
            terms = right.strip()
        if parameters:
            options = options | {"family": _family(layout, options["family"], parameters)}
        chosen = (
            source if isinstance(source, SelectedSource) else SelectedSource(source, Selection())
        )
        examine = partial(_examine, chosen.selection, layout)
        all_rows = all_rows or options["fitter"] != "native"
        if scheduler:
            from weightkinds.cli.cluster import connected
            from weightkinds.dask import fit_partitions

            chosen.selection.require_blockwise()
            with connected(scheduler, chosen.source) as frame:
                yield fit_partitions(frame, examine, terms, all_rows, **options)
        else:
            batches: Any = Streamed(partial(_run, chosen), examine)
            head = batches.head(_columns(chosen.source))
            most_cells = sys.maxsize if all_rows else _MOST_CELLS_HELD
            yield fit_batches(batches, head, terms, most_cells, **options)


def _run(chosen: SelectedSource, each: Pass[Any]) -> Outcome[Any]:
    def work(block: Block) -> Outcome[Any]:
        outcome = each.of_block(block.frame)
        return replace(outcome, report=block.located(outcome.report))

    outcome = chosen.source.run(lambda: each.fold(chosen.selection.map(chosen.source, work)))
    chosen.n_dropped = outcome.report.n_dropped
    return outcome


def _columns(source: Source) -> pd.DataFrame:
    """The file's columns, with no rows."""
    if isinstance(source, ParquetSource):
        return source.empty()
    return source.run(lambda: next(source.map(lambda block: block.frame.head(0))))


def _family(layout: Layout, name: str | None, parameters: Sequence[str]) -> Family:
    """The family, with the values that --parameter gives."""
    records = layout.decode(pd.DataFrame(dict.fromkeys(layout.columns, np.zeros(0, int))))
    family = choose(name, records, repr(layout))
    for text in parameters:
        parameter, _, value = text.partition("=")
        if parameter not in family.extra:
            raise InvalidOption(
                f"The {family.name} family has no parameter {quote(parameter)}: "
                f"it has {listing(family.extra)}."
            )
        family = family.at(**{parameter: rule_or_number(value)})
    return family


def _examine(
    selection: Selection, layout: Layout, frame: pd.DataFrame
) -> tuple[Report, Dataset[Layout] | None]:
    report, chosen = selection.of_block(frame, layout)
    return report, None if chosen is None else trusted(chosen, layout)
