"""Read the files of Stata, SPSS and SAS."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from weightkinds.conversion.common_type import kind_held
from weightkinds.display import quote
from weightkinds.errors import UnreadableFile
from weightkinds.extras import require
from weightkinds.io.options import ReadOptions
from weightkinds.io.source import (
    Block,
    Result,
    Source,
    Wanted,
    file_names,
    reading,
    require_same_columns,
    stacked,
)
from weightkinds.io.totals import drop_or_refuse
from weightkinds.validation.totals import LastRow, rows_before_blanks

READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
_STATA_EPOCH = pd.Timestamp("1960-01-01")  # Stata has no durations, only moments since then.


class StatisticalSource(Source):
    """Files that are read whole, as one block.

    A covariate is categorical if it is nominal, or if its every value has a label.
    """

    def __init__(self, paths: Sequence[Path], wanted: Wanted, options: ReadOptions) -> None:
        super().__init__(wanted.layout)
        frames = [_frame(path, wanted, options) for path in paths]
        require_same_columns(paths, [frame.columns for frame in frames])
        _require_same_kinds(paths, frames)
        files = (file_names(p, len(frame), paths) for p, frame in zip(paths, frames, strict=True))
        self._all = stacked([Block(f, files=its) for f, its in zip(frames, files, strict=True)])

    def map(self, work: Callable[[Block], Result]) -> Iterator[Result]:
        yield work(self._all)


def _require_same_kinds(paths: Sequence[Path], frames: Sequence[pd.DataFrame]) -> None:
    """A code in one file and its label in another would be two keys."""
    if len(frames) == 1:
        return
    for name in frames[0]:
        columns = zip(paths, (frame[name] for frame in frames), strict=True)
        filled = ((path, column) for path, column in columns if column.notna().any())
        kinds = {kind_held(column).removeprefix("categories of "): path for path, column in filled}
        if len(kinds) > 1:
            held = ", but ".join(f"{kind} in {quote(path)}" for kind, path in kinds.items())
            raise UnreadableFile(
                f"The column {quote(name)} holds {held}.\n"
                "Hint: a column with labels is text only if every value has one. Read each file by "
                "itself, give the column one type, and stack them with wk.concat."
            )


def _frame(path: Path, wanted: Wanted, options: ReadOptions) -> pd.DataFrame:
    with reading(path, f"a {path.suffix} file"):
        frame, metadata = _read(path, options.get("encoding"))
    columns = {}
    header = wanted.respelt(frame.columns.tolist())
    for (name, column), spelt in zip(frame.items(), header, strict=True):
        has_numbers = column.dtype.kind in "if"
        if pd.api.types.is_string_dtype(column):
            column = column.mask(column == "")
        elif not has_numbers and pd.api.types.infer_dtype(column) == "integer":
            column, has_numbers = column.astype("Int64"), True
        labels = metadata.variable_value_labels.get(name, {})
        is_nominal = has_numbers and metadata.variable_measure.get(name) == "nominal"
        is_labelled = labels and column.dropna().isin(labels).all()
        if (is_nominal or is_labelled) and spelt not in wanted.numbers:
            # Among numbers, Stata also labels its kinds of missing value, ".a" to ".z".
            codes = [code for code in labels if isinstance(code, str) != has_numbers]
            column = _categorical(column, {code: labels[code] for code in codes})
        elif has_numbers and metadata.readstat_variable_types.get(name) == "float":
            column = column.astype("float32")
        columns[spelt] = column
    frame = pd.DataFrame(columns)
    if wanted.layout and not options.get("keep_totals"):
        end = rows_before_blanks(frame, wanted.layout)
        last_row = LastRow.of(frame.iloc[:end], wanted.layout)
        if last_row.label and last_row.is_sum:
            drop_or_refuse(path, last_row.label, options)
            return frame.drop(index=end - 1)
    return frame


def _read(path: Path, encoding: str | None) -> tuple[pd.DataFrame, Any]:
    """pyreadstat's frame and metadata, with times that keep their days."""
    pyreadstat = require("pyreadstat", "statfiles", "Reading a Stata, SPSS or SAS file")
    read = partial(getattr(pyreadstat, READERS[path.suffix.lower()]), str(path))
    if encoding is not None:
        read = partial(read, encoding=encoding)
    frame, metadata = read()
    times = [name for name in frame if pd.api.types.infer_dtype(frame[name]) == "time"]
    if times:
        ticks, _ = read(usecols=times, disable_datetime_conversion=True)
        is_stata = path.suffix.lower() == ".dta"
        for name in times:
            spans = pd.to_timedelta(ticks[name].dropna(), "ms" if is_stata else "s")
            if spans.dt.days.any():  # As a time of day, 25 hours would be 1 hour.
                frame[name] = _STATA_EPOCH + spans if is_stata else spans
    return frame, metadata


def _categorical(column: "pd.Series[Any]", labels: dict[Any, str]) -> Any:
    """Levels are in the order of their codes. Two codes with one label stay two levels."""
    codes = sorted({*column.dropna().unique().tolist(), *labels})
    values = pd.Categorical(column, codes)
    if not labels:
        return values
    code_texts = {code: str(code).removesuffix(".0") for code in codes}
    names = {code: labels.get(code, code_texts[code]) for code in codes}
    uses = Counter(names.values())
    for code, name in names.items():
        if uses[name] > 1:
            names[code] = f"{name} ({code_texts[code]})"
    return values.rename_categories(names)
