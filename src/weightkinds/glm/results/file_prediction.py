"""Write the rows of a file again with a saved model's predictions, block by block."""

from collections.abc import Collection, Iterable
from contextlib import ExitStack
from dataclasses import dataclass

import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import listing, quote
from weightkinds.errors import Unsupported
from weightkinds.glm.results.prediction import Request
from weightkinds.io.grids.grid import GridSource
from weightkinds.io.source import Block, Source, Wanted, decoded
from weightkinds.io.writing import writer, writes_text
from weightkinds.layouts.layout import fresh_name
from weightkinds.rules.numbers import read_numbers
from weightkinds.rules.violation import BadRows
from weightkinds.validation import Report
from weightkinds.validation.report import report_on


@dataclass(frozen=True)
class _PredictedBlock:
    """A block, its rows as the model read them, their predictions, and why some have none."""

    block: Block
    frame: pd.DataFrame
    values: dict[str, Array]
    report: Report


def wanted_columns(request: Request, outputs: Iterable[str]) -> Wanted:
    """How to read a file: each column as what it was in the fit, whatever its cells look like."""
    encoding, names = request.model.encoding, request.columns_needed
    text = [name for name in encoding.kinds if encoding.reads_as_text(name)]
    numbers = [name for name in names if name not in text]
    as_typed = all(writes_text(path) for path in outputs)
    return Wanted(others=names, as_typed=as_typed, text=text, checked=numbers)


def predict_file(
    request: Request, source: Source, wanted: Wanted, output: str, rejects: str | None
) -> tuple[list[str], Report]:
    """Give the names of the new columns, and the report on the rows that could not be predicted.

    Those rows go to `rejects`. Without it they raise `InvalidData`, and nothing is written.
    """
    if isinstance(source, GridSource):
        _require_labels_that_text_keeps(request)

    def predict_block(block: Block) -> _PredictedBlock:
        frame, faults = _as_numbers(decoded(block.frame), wanted.checked)
        unreadable = report_on(block.frame, request.model.layout, faults)
        values, report = request.of_usable_rows(frame, unreadable)
        return _PredictedBlock(block, frame, values, block.located(report))

    def write_all() -> tuple[list[str], Report]:
        reports = []
        header = source.files[0].names if isinstance(source, GridSource) else []
        with ExitStack() as stack:
            keep = stack.enter_context(writer(output))
            reject = stack.enter_context(writer(rejects)) if rejects else None
            for each in source.map(predict_block):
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

    return source.run(write_all)


def _require_labels_that_text_keeps(request: Request) -> None:
    if columns := request.model.encoding.columns_lost_in_text:
        raise Unsupported(
            f"The model tells apart labels in {listing(columns)} that a text file or a sheet does "
            "not keep apart, such as labels that differ only in their padding.\n"
            "Hint: predict from a Parquet file, or clean the labels and fit again."
        )


def _as_numbers(frame: pd.DataFrame, names: Collection[str]) -> tuple[pd.DataFrame, list[BadRows]]:
    """Read the numbers in columns that also hold words. Those cells become missing, and faults."""
    faults = []
    for name in names:
        if name not in frame or frame[name].dtype not in ("object", "str"):
            continue
        numbers = read_numbers(frame[name], booleans=True)
        if numbers.foreign is not None and numbers.foreign.any():
            demand = f"{quote(name)} must hold numbers"
            faults.append(BadRows("numeric", [name], demand, numbers.foreign))
        frame[name] = numbers.values
    return frame, faults


def _named(request: Request, parts: dict[str, Array], taken: set[str]) -> dict[str, Array]:
    """The values, under the names that `predict` gives them unless those are taken."""
    columns: dict[str, Array] = {}
    for part, values in parts.items():
        for outcome, row in zip(request.model.family.outcomes or [None], values, strict=True):
            if request.uncertainty is None:
                name = request.name if outcome is None else str(outcome)
            else:
                name = part if outcome is None else f"{part}_{outcome}"
            columns[fresh_name(name, taken | set(columns))] = row
    return columns
