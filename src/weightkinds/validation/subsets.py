"""Keep some rows. In a survey the others stay, with a weight of 0, so that the design is whole."""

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

Condition: TypeAlias = str | Iterable[Any]


def subset(frame: pd.DataFrame, layout: Layout, keep: Array) -> pd.DataFrame:
    if keep.all():
        return frame.copy(deep=False)
    if layout.survey is None:
        return frame.take(np.flatnonzero(keep))
    return overwritten(frame, layout.survey.weights, ~keep, 0)


def overwritten(frame: pd.DataFrame, names: Collection[str], rows: Array, by: Any) -> pd.DataFrame:
    """The frame with `by` in the marked rows of these columns, whatever else they hold."""
    result = frame.copy(deep=False)
    labels = frame.columns.tolist()
    for name in (name for name in names if labels.count(name) == 1):
        column = frame[name]
        fits = pd.isna(by) or (column.dtype.kind in "iuf")
        result[name] = (column if fits else column.astype(object)).mask(rows, by)
    return result


def among(finding: Finding, positions: Array, rows: int) -> Finding:
    """Carry a finding on the rows at these positions over to the table that the user knows."""
    violation, mask = finding
    spread = np.zeros(rows, bool)
    spread[positions] = mask
    cited = tuple(positions[list(violation.rows)].tolist())
    return replace(violation, rows=cited, n_rows=rows if cited else 0), spread


def marks_of(condition: Condition, frame: pd.DataFrame, informative: Array) -> Array:
    """The rows that meet a condition. Raises `BadRows` for those that it cannot decide.

    A row that carries no information is as good as absent, so it need not be decided.
    """
    if not isinstance(condition, str):
        return _mask(condition, frame.index, informative)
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


def _mask(condition: Any, index: "pd.Index[Any]", informative: Array) -> Array:
    expected = 'A condition is text such as "age >= 18", or one boolean for each row'
    if not pd.api.types.is_list_like(condition):
        raise InvalidLayout(f"{expected}, not {kind_of(condition)}.")
    column = as_column(condition, index, "The mask")
    if pd.api.types.infer_dtype(column) not in ("boolean", "empty"):
        raise InvalidLayout(f"{expected}, not values of type {column.dtype}.")
    if (undecided := column.isna().to_numpy() & informative).any():
        hint = "fill its gaps with True or False."
        raise BadRows("decided-condition", [], "the mask cannot be missing", undecided, hint)
    return column.to_numpy(bool, na_value=False)
