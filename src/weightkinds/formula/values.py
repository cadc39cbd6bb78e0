"""What the parts of a formula evaluate to."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import quote
from weightkinds.errors import InvalidModel
from weightkinds.formula.transforms import Learnt
from weightkinds.rules.numbers import read_numbers


@dataclass
class Scope:
    """The rows to evaluate on. Only the rows of a fit have `counts`, and teach the transforms."""

    frame: pd.DataFrame
    counts: Array | None = None
    learnt: dict[str, Learnt] = field(default_factory=dict)


@dataclass(frozen=True)
class Categories:
    """A column that is to be coded by its levels."""

    values: "pd.Series[Any]"
    contrasts: Any = None
    levels: list[Any] | None = None


class Undefined(Exception):
    """Some rows have no finite value."""

    def __init__(self, marks: Array) -> None:
        self.marks = marks


def holds_labels(column: "pd.Series[Any]") -> bool:
    """Whether a bare column is a factor. What is neither text nor numbers has to be declared."""
    dtype = column.dtype
    if dtype.kind in "biuf":
        return False
    if isinstance(dtype, pd.CategoricalDtype) or "dictionary<" in str(dtype):
        return True
    return pd.api.types.infer_dtype(column) == "string" or pd.api.types.is_string_dtype(column)


def as_numbers(value: Any) -> Any:
    """A value as floats, so that no integer type can overflow."""
    if isinstance(value, pd.Series):
        numbers = read_numbers(value, booleans=True)
        if numbers.foreign is not None and numbers.foreign.any():
            raise InvalidModel(_not_numbers(value, numbers.foreign))
        value = numbers.values
    if not isinstance(value, np.ndarray | np.generic | int | float):
        raise TypeError("only a single column of numbers can stand here")
    return np.asarray(value, float)


def finite(values: Array) -> Array:
    if not (good := np.isfinite(values)).all():
        raise Undefined(~good)
    return values


def _not_numbers(column: "pd.Series[Any]", foreign: Array) -> str:
    name, example = quote(column.name), quote(column.iloc[int(foreign.argmax())])
    if pd.api.types.infer_dtype(column).startswith(("date", "time", "period")):
        return (
            f"{name} holds dates or times, which have no unit as numbers.\n"
            "Hint: add a column in the unit that you mean, such as days, or use C() for levels."
        )
    return (
        f"{name} is used as a number, but holds {example}.\n"
        "Hint: correct the column, or use C() to take its values as levels."
    )
