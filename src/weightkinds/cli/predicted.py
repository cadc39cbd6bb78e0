"""Predict the rows of a file, block by block."""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass

import pandas as pd
import typer

from weightkinds.blocks import Array
from weightkinds.cli.jobs import watched
from weightkinds.display import listing, quote
from weightkinds.errors import Unsupported
from weightkinds.glm.results import load
from weightkinds.glm.results.prediction import Request
from weightkinds.io.grids.grid import GridSource
from weightkinds.io.source import Block, Wanted, decoded
from weightkinds.io.writing import writer, writes_text
from weightkinds.layouts.layout import fresh_name
from weightkinds.rules.numbers import read_numbers
from weightkinds.rules.violation import BadRows
from weightkinds.validation import Report
from weightkinds.validation.report import report_on


@dataclass(frozen=True)
class _Predicted:
    """`frame` has the block's words as missing numbers, and `report` says why rows lack values."""

    block: Block
    frame: pd.DataFrame
    values: dict[str, Array]
    report: Report


def predict_file(
    context: typer.Context,
    model: str,
    path: str,
    output: str,
    rejects: str | None,
    unit: str | None,
    level: float | None,
) -> tuple[list[str], Report]:
    """Give the names of the new columns, and the report on the rows that were rejected."""
    estimate = load(model)
    request = Request.of(estimate.model, unit, level, lambda: estimate.uncertainty, "missing")
    wanted = _wanted(request, as_typed=all(map(writes_text, filter(None, [output, rejects]))))

    def work(block: Block) -> _Predicted:
        frame, words = _as_numbers(decoded(block.frame), wanted.checked)
        unread = report_on(block.frame, estimate.layout, words)
        values, report = request.where_possible(estimate.working_coef, frame, unread)
        return _Predicted(block, frame, values, block.located(report))

    def job() -> tuple[list[str], Report]:
        reports = []
        if isinstance(source, GridSource):
            _require_labels_that_text_keeps(request)
        header = source.files[0].names if isinstance(source, GridSource) else []
        with ExitStack() as stack:
            keep = stack.enter_context(writer(output))
            reject = stack.enter_context(writer(rejects)) if rejects else None
            for each in source.map(work):
                good = ~each.report.broken
                named = _named(request, each.values, {*header, *each.frame.columns})
                columns = {name: values[good] for name, values in named.items()}
                if not keep.copy(each.block, good, **columns):
                    added = pd.DataFrame(columns, each.frame.index[good])
                    keep(pd.concat([each.frame[good], added], axis=1))
                if reject:
                    reject.reject(each.block, ~good, wanted.checked)
                reports.append(each.report)
            report = Report.merge(reports)
            if not reject:
                report.require()
        return list(columns), report

    with watched(context, path, wanted) as source:
        return source.run(job)


def _wanted(request: Request, as_typed: bool) -> Wanted:
    """Each column is read as what it was in the fit, whatever its cells here look like."""
    model, encoding = request.model, request.model.encoding
    sizes = model.layout.size_columns if request.unit in model.units[1:] else ()
    names = [*model.columns, *sizes]
    text = [name for name in encoding.kinds if encoding.reads_as_text(name)]
    numbers = [name for name in names if name not in text]
    return Wanted(others=names, as_typed=as_typed, text=text, checked=numbers)


def _require_labels_that_text_keeps(request: Request) -> None:
    if columns := request.model.encoding.columns_lost_in_text:
        raise Unsupported(
            f"The model tells apart labels in {listing(columns)} that a text file or a sheet does "
            "not keep apart, such as labels that differ only in their padding.\n"
            "Hint: predict from a Parquet file, or clean the labels and fit again."
        )


def _as_numbers(frame: pd.DataFrame, names: Collection[str]) -> tuple[pd.DataFrame, list[BadRows]]:
    words = []
    for name in (
        name for name in names if name in frame and frame[name].dtype in ("object", "str")
    ):
        numbers = read_numbers(frame[name], booleans=True)
        if numbers.foreign is not None and numbers.foreign.any():
            words.append(
                BadRows("numeric", [name], f"{quote(name)} must hold numbers", numbers.foreign)
            )
        frame[name] = numbers.values
    return frame, words


def _named(request: Request, parts: dict[str, Array], taken: set[str]) -> dict[str, Array]:
    """The values, under the names that `predict` gives them unless those are taken."""
    columns: dict[str, Array] = {}
    for part, values in parts.items():
        for outcome, row in zip(request.model.family.outcomes or [None], values, strict=True):
            if request.uncertainty is None:
                name = request.unit if outcome is None else str(outcome)
            else:
                name = part if outcome is None else f"{part}_{outcome}"
            columns[fresh_name(name, taken | set(columns))] = row
    return columns
