"""Keep some of a table's rows.

In a survey the other rows stay, with a weight of 0, because standard errors need the whole design.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import kind_of
from weightkinds.errors import InvalidLayout
from weightkinds.layouts import Layout
from weightkinds.rules.violation import BadRows, Finding
from weightkinds.validation.columns import as_column
from weightkinds.validation.frames import index_as_columns

Condition: TypeAlias = str | Iterable[Any]


def subset(frame: pd.DataFrame, layout: Layout, keep: Array) -> pd.DataFrame:
    """The rows that `keep` marks. In a survey, all rows, with a weight of 0 for the others."""
    if keep.all():
        return frame.copy(deep=False)
    if layout.survey is None:
        return frame.take(np.flatnonzero(keep))
    return _overwritten(frame, layout.survey.weights, ~keep, 0)


def without_rows(frame: pd.DataFrame, layout: Layout, broken: Array) -> pd.DataFrame:
    """Set aside the rows that `broken` marks. In a survey their responses become missing too."""
    if layout.survey and broken.any():
        if set(frame.index.names).intersection(layout.columns):
            frame = index_as_columns(frame)
        responses = [name for name in layout.columns if name not in layout.design_columns]
        frame = _overwritten(frame, responses, broken, np.nan)
    return subset(frame, layout, ~broken)


def _overwritten(
    frame: pd.DataFrame, names: Collection[str], rows: Array, value: float
) -> pd.DataFrame:
    """The frame with `value` in the marked rows of these columns, whatever their type."""
    result = frame.copy(deep=False)
    all_names = frame.columns.tolist()
    for name in names:
        if all_names.count(name) != 1:
            continue
        column = frame[name]
        if column.dtype.kind not in "iuf" and not np.isnan(value):
            column = column.astype(object)
        result[name] = column.mask(rows, value)
    return result


def in_whole_table(finding: Finding, positions: Array, n_rows: int) -> Finding:
    """Translate a finding on the rows at these positions into one on the whole table."""
    violation, mask = finding
    whole_mask = np.zeros(n_rows, bool)
    whole_mask[positions] = mask
    cited = tuple(positions[list(violation.rows)].tolist())
    return replace(violation, rows=cited, n_rows=n_rows if cited else 0), whole_mask


def rows_meeting(condition: Condition, frame: pd.DataFrame, informative: Array) -> Array:
    """Mark the rows that meet a condition. Raises `BadRows` for rows that it cannot decide.

    A row that is not `informative` counts as absent, so it does not have to be decided.
    """
    if not isinstance(condition, str):
        return _as_mask(condition, frame.index, informative)
    from weightkinds.expressions.conditions import evaluate_condition

    try:
        return evaluate_condition(condition, frame)
    except BadRows as fault:
        decided = ~fault.marks
        fault.marks = fault.marks & informative
        if fault.marks.any():
            raise
    marks = np.zeros(len(frame), bool)
    marks[decided] = evaluate_condition(condition, frame[decided])
    return marks


def _as_mask(condition: Any, index: "pd.Index[Any]", informative: Array) -> Array:
    expected = 'A condition is text such as "age >= 18", or one boolean for each row'
    if not pd.api.types.is_list_like(condition):
        raise InvalidLayout(f"{expected}, not {kind_of(condition)}.")
    column = as_column(condition, index, "The mask")
    if pd.api.types.infer_dtype(column) not in ("boolean", "empty"):
        raise InvalidLayout(f"{expected}, not values of type {column.dtype}.")
    undecided = column.isna().to_numpy() & informative
    if undecided.any():
        hint = "fill its gaps with True or False."
        raise BadRows("decided-condition", [], "the mask cannot be missing", undecided, hint)
    return column.to_numpy(bool, na_value=False)
