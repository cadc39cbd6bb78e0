"""What each column of a formula held when it was learnt, so that new rows are read alike."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import pandas as pd

from weightkinds.formula.expressions import Expression
from weightkinds.formula.levels import Distinct
from weightkinds.formula.parsing import Formula
from weightkinds.formula.values import is_categorical, kind_of_values

# A tuple has the ordered categories of a column that the formula compares by their order.
Kind: TypeAlias = Literal["numbers", "labels"] | tuple[Any, ...]


def column_kinds(formula: Formula, frame: pd.DataFrame) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    ranked = formula.ranked
    for name in formula.columns:
        column = frame[name]
        if name in ranked and _is_ordered(column):
            kinds[name] = tuple(column.cat.categories.tolist())
        else:
            plain = kind_of_values(column) == "numbers" and not is_categorical(column)
            kinds[name] = "numbers" if plain else "labels"
    return kinds


def as_learnt(formula: Formula, kinds: Mapping[str, Kind], frame: pd.DataFrame) -> pd.DataFrame:
    """The frame, with `size > "small"` meaning what it did, whatever the column's type is now."""
    for name in formula.ranked:
        if isinstance(order := kinds[name], tuple):
            with Expression(name, bare=True).explained(len(frame)):
                codes = Distinct(frame[name]).codes(order)
            frame = frame.copy(deep=False)
            frame[name] = pd.Categorical.from_codes(
                codes, dtype=pd.CategoricalDtype([*order], True)
            )
        elif _is_ordered(frame[name]):
            frame = frame.copy(deep=False)
            frame[name] = frame[name].cat.as_unordered()
    return frame


def _is_ordered(column: "pd.Series[Any]") -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype) and bool(column.dtype.ordered)
