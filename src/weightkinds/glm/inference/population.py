"""The units that a margin averages over: those of the fitted rows, or of another dataset."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import kind_of, quote, suggestion
from weightkinds.errors import InvalidModel, InvalidOption, Unsupported
from weightkinds.glm.model.model import Model, offset_of
from weightkinds.glm.model.rows import ModelRows, missing_values
from weightkinds.records.base import or_ones
from weightkinds.rules.violation import BadRows
from weightkinds.validation import Dataset
from weightkinds.validation.dataset import unpack
from weightkinds.validation.report import invalid_rows


@dataclass(frozen=True)
class Population:
    """Some rows, and the trials, exposure or values that each stands for.

    Attributes:
        rows: The rows, with the columns to group by.
        units: How many units each row stands for.
        patterns: The model's columns. Rows with equal values in them may share a pattern.
        pattern_of_row: Each row's position among the patterns.
    """

    rows: pd.DataFrame
    units: Array
    patterns: pd.DataFrame
    pattern_of_row: Array

    @classmethod
    def of_fitted_rows(cls, rows: ModelRows, by: list[str]) -> Self:
        """The rows of one batch of a fit."""
        _require_group_columns(by, rows.frame, rows.data.covariates)
        units = or_ones(rows.records.units, len(rows)).astype(float, copy=False)
        patterns = rows.patterns[rows.spec.predictors]
        return cls(rows.frame, units, patterns, rows.spread(np.arange(len(patterns))))

    @classmethod
    def of_dataset(cls, data: Any, model: Model, changed: Collection[str], by: list[str]) -> Self:
        """The rows of `over=`. They need not have the `changed` columns, which scenarios set."""
        if not isinstance(data, Dataset):
            raise InvalidOption(
                f"over= must be a Dataset, so that its weights have a meaning, not {kind_of(data)}."
                '\nHint: validate it, as in wk.validate(frame, wk.Rows(frequency="people")).'
            )
        frame, records = unpack(data)
        needed = [name for name in model.columns if name not in changed]
        for name in needed:
            if name not in frame:
                raise InvalidModel(
                    f"The model needs a column {quote(name)}, but over= has none.\n"
                    f"Hint: add it, or give it one value with at={{{quote(name)}: ...}}."
                )
        _require_group_columns(by, frame, data.covariates)
        units = or_ones(records.units, len(frame)).astype(float)
        counted = units > 0
        if not counted.any():
            raise Unsupported("No row of over= has any weight, so there is nothing to average.")
        if faults := missing_values(frame, needed, counted):
            raise invalid_rows(frame, data.layout, faults)
        rows = frame[counted]
        try:
            model.encoding.design(rows[needed], [not each for each in terms_using(model, changed)])
            offset_of(model.offset if model.offset in needed else None, rows)
        except BadRows as fault:
            marks = np.zeros(len(frame), bool)
            marks[counted] = fault.marks
            fault.marks = marks
            raise invalid_rows(frame, data.layout, [fault]) from None
        return cls(rows, units[counted], rows[needed], np.arange(len(rows)))


def terms_using(model: Model, columns: Collection[str]) -> list[bool]:
    """Marks the terms of the formula that read any of these columns."""
    formula = model.encoding.formula
    return [
        any(name in columns for index in term for name in formula.factors[index].columns)
        for term in formula.terms
    ]


def _require_group_columns(by: list[str], frame: pd.DataFrame, covariates: Collection[Any]) -> None:
    for name in by:
        if name not in frame:
            hint = suggestion(name, covariates, "covariates")
            raise InvalidModel(f"by= needs a column {quote(name)}, but has none.\n{hint}")
