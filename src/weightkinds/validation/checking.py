"""`check` and `validate`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pandera.pandas as pa
from pandera.config import ValidationDepth, config_context

from weightkinds.blocks import Array, fill
from weightkinds.display import listing, printable, quote
from weightkinds.errors import InvalidLayout
from weightkinds.layouts import Layout, Violation
from weightkinds.rules.rule import Rule
from weightkinds.rules.scan import Scan
from weightkinds.rules.schema import sharing
from weightkinds.rules.violation import rows_violation
from weightkinds.validation.dataset import Dataset, L, require_layout, trusted
from weightkinds.validation.frames import Frame, to_pandas
from weightkinds.validation.report import Report

Columns: TypeAlias = Mapping[str, pa.Column]


def check(frame: Frame, layout: Layout, *, columns: Columns | None = None) -> Report:
    """Find every rule that a table breaks. Bad data never make it raise.

    Args:
        frame: A pandas, Polars or Arrow table. It is not changed.
        layout: What its columns mean.
        columns: Pandera columns of your own, checked along with the layout's rules.

    >>> print(wk.check(pd.DataFrame({"y": [2.7], "n": [5]}), wk.Binomial("y", trials="n")))
    1 of 1 row breaks the rule "whole": "y" must be a whole number.
      row 0: y = 2.7
    """
    return _run(to_pandas(frame), layout, columns)[0]


def validate(frame: Frame, layout: L, *, columns: Columns | None = None) -> Dataset[L]:
    """Turn a table into a `Dataset`, or raise `InvalidData` with every rule that it breaks.

    The arguments are those of `check`. The dataset owns a copy of the role columns, with counts
    as `int64`.

    >>> wk.validate(wk.datasets.beetles().head(2), wk.Binomial("killed", trials="n"))
    Dataset of 2 rows: Binomial("killed", trials="n")
      dose   n  killed
    1.6907  59       6
    1.7242  60      13
    """
    report, scan, checked = _run(to_pandas(frame), layout, columns)
    report.require()
    return _own(checked, layout, scan)


def check_block(frame: pd.DataFrame, layout: L) -> tuple[Report, Dataset[L] | None]:
    """Check one block of a larger table, and give its data if its rows are sound."""
    report, scan, _ = _run(frame, layout, None)
    return report, _own(frame, layout, scan) if report.rows_ok else None


@lru_cache(maxsize=64)
def _prepared(layout: Layout, toml: str) -> tuple[pa.DataFrameSchema, list[Rule]]:
    """The text is part of the key because the labels 1, 1.0 and True are equal."""
    return layout.schema(), layout.rules()


def _run(
    frame: pd.DataFrame, layout: Layout, columns: Columns | None
) -> tuple[Report, Scan, pd.DataFrame]:
    require_layout(layout)
    schema, rules = _prepared(layout, layout.to_toml())
    scan = Scan(frame, rules, layout.read, every_rule=True)
    repeated = [name for name, count in Counter(frame.columns.tolist()).items() if count > 1]
    # Pandera marks the frame that it is given, and the environment can switch it off.
    checked = frame.copy(deep=False)
    with config_context(True, ValidationDepth.SCHEMA_AND_DATA):
        with sharing(scan):
            try:
                schema.validate(checked, lazy=True, inplace=True)
                errors = []
            except pa.errors.SchemaErrors as failure:
                errors = failure.schema_errors
        # Our checks leave their findings in the scan. One that could not run must not pass.
        crashed = [e for e in errors if e.reason_code == pa.errors.SchemaErrorReason.CHECK_ERROR]
        reported = {violation.rule for violation in scan.violations}
        found = [_foreign_violation(e, frame) for e in crashed if e.check.error not in reported]
        if columns and not repeated:
            checked, theirs = _check_columns(frame, columns)
            found += theirs
    if covariates := [name for name in repeated if name not in layout.columns]:
        demand = f"no column's name may be repeated, as is {listing(covariates)}"
        found.append((Violation("distinct-names", (), demand), np.ones(len(frame), bool)))
    violations = [*scan.violations, *(violation for violation, _ in found)]
    masks = [*scan.masks(), *(mask for _, mask in found)]
    return Report.of(layout, len(frame), violations, masks), scan, checked


def _check_columns(
    frame: pd.DataFrame, columns: Columns
) -> tuple[pd.DataFrame, list[tuple[Violation, Array]]]:
    """The user's columns run apart from ours, so that their coercion cannot hide 2.7."""
    if not isinstance(columns, Mapping) or not all(
        isinstance(column, pa.Column) for column in columns.values()
    ):
        raise InvalidLayout("columns= must map names to pandera.pandas.Column objects.")
    schema = pa.DataFrameSchema(dict(columns))
    for column in schema.columns.values():
        column.drop_invalid_rows = False
    try:
        checked = schema.validate(frame.reset_index(drop=True), lazy=True)
    except pa.errors.SchemaErrors as failure:
        return frame, [_foreign_violation(error, frame) for error in failure.schema_errors]
    return checked.set_axis(frame.index), []


def _foreign_violation(error: Any, frame: pd.DataFrame) -> tuple[Violation, Array]:
    """One of Pandera's own errors, on a frame whose index is its positions."""
    check = error.check
    rule = str(getattr(check, "error", None) or getattr(check, "name", check))
    name = getattr(error, "column_name", None) or getattr(error.schema, "name", None)
    broken = np.zeros(len(frame), bool)
    broken[list(_failed_rows(error))] = True
    if name in frame.columns and broken.any():
        demand = f"{quote(name)} must pass your own check"
        return rows_violation(rule, frame, [name], demand, broken, ""), broken
    demand = printable(str(error).partition("\n")[0].rstrip("."))
    return Violation(rule, (name,) if name else (), demand), np.ones(len(frame), bool)


def _failed_rows(error: Any) -> Iterator[int]:
    # The check's own output is whole even where n_failure_cases cuts the list short.
    if isinstance(error.check_output, pd.Series):
        yield from error.check_output.index[~error.check_output.to_numpy(bool)]
    elif isinstance(error.failure_cases, pd.DataFrame):
        with suppress(KeyError):
            yield from error.failure_cases["index"].dropna().astype(int)


def _own(frame: pd.DataFrame, layout: L, scan: Scan) -> Dataset[L]:
    """Copy the role columns: copy-on-write does not guard against writes to a source array."""
    owned = frame.copy(deep=False)
    for name in layout.columns:
        column, values = scan.frame[name], scan.numbers(name).values
        dtype = layout.stored_type(column, values)
        if dtype is None:
            owned[name] = column.copy()
        else:
            copy = fill(values.__getitem__, len(values), dtype)
            owned[name] = pd.Series(copy, frame.index, copy=False)
    return trusted(owned, layout)
