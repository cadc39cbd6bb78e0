"""Columns as a formula reads them: as numbers, or as labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from weightkinds.blocks import Array
from weightkinds.display import cell, quote
from weightkinds.errors import InvalidModel
from weightkinds.expressions.transform import Transform
from weightkinds.rules.numbers import read_numbers

_KINDS = {
    "text": "string",
    "numbers": "integer floating mixed-integer-float integer-na decimal boolean",
    "dates": "date datetime datetime64",
    "durations": "timedelta timedelta64",
    "times of day": "time",
    "periods": "period",
    "intervals": "interval",
    "nothing": "empty",
}
_KIND_OF_INFERRED = {name: kind for kind, names in _KINDS.items() for name in names.split()}
_ARROW_KINDS = {
    "text": (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view),
    "numbers": (
        pa.types.is_integer,
        pa.types.is_floating,
        pa.types.is_decimal,
        pa.types.is_boolean,
    ),
    "dates": (pa.types.is_date, pa.types.is_timestamp),
    "durations": (pa.types.is_duration,),
    "times of day": (pa.types.is_time,),
    "nothing": (pa.types.is_null,),
}


@dataclass
class Scope:
    """The rows on which expressions are evaluated.

    Attributes:
        frame: The rows.
        counts: How many rows each stands for. It is given only while transforms are being fitted.
        learnt: The fitted transforms, by the key of their call.
        columns: The columns that have been looked up, or that replace those of the frame.
        short_floats: The type of each column that was float32 or float16 in the fit.
    """

    frame: pd.DataFrame
    counts: Array | None = None
    learnt: dict[str, Transform] = field(default_factory=dict)
    columns: dict[str, "pd.Series[Any]"] = field(default_factory=dict)
    short_floats: dict[str, str] = field(default_factory=dict)

    def __getitem__(self, name: str) -> "pd.Series[Any]":
        if name not in self.columns:  # pandas would build a new Series each time.
            self.columns[name] = self.frame[name]
        return self.columns[name]


class UndefinedRows(Exception):
    """Some rows have no value. `demand` completes a sentence that starts with the term."""

    def __init__(
        self,
        marks: Array,
        rule: str = "finite-term",
        demand: str = "must be a finite number",
        hint: str = "",
    ) -> None:
        self.marks = marks
        self.rule = rule
        self.demand = demand
        self.hint = hint


def kind_of_values(values: Any) -> str:
    """What a column or a list holds, in words: "text", "numbers", "dates" and so on."""
    if isinstance(values, pd.Series):
        dtype: Any = values.dtype
        if dtype.kind in "biuf":
            return "numbers"
        if isinstance(dtype, pd.CategoricalDtype):
            values = dtype.categories
        elif isinstance(dtype, pd.ArrowDtype):
            return _kind_of_arrow_type(dtype.pyarrow_dtype)
    return _KIND_OF_INFERRED.get(pd.api.types.infer_dtype(values), "mixed values")


def _kind_of_arrow_type(arrow_type: pa.DataType) -> str:
    if pa.types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    for kind, tests in _ARROW_KINDS.items():
        if any(test(arrow_type) for test in tests):
            return kind
    return "mixed values"


def is_categorical(column: "pd.Series[Any]") -> bool:
    if isinstance(column.dtype, pd.ArrowDtype):
        return bool(pa.types.is_dictionary(column.dtype.pyarrow_dtype))
    return isinstance(column.dtype, pd.CategoricalDtype)


def is_ordered(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    return isinstance(dtype, pd.CategoricalDtype) and bool(dtype.ordered)


def holds_labels(column: "pd.Series[Any]") -> bool:
    """Whether a column is a factor without `C()`: that is, whether it is text or categorical."""
    return column.dtype.kind not in "biuf" and (
        is_categorical(column) or kind_of_values(column) == "text"
    )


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
        raise UndefinedRows(~good)
    return values


def level_listing(levels: Sequence[Any], most: int = 12) -> str:
    """Some levels, for a message. Only text is in quotes, so that 1 and "1" look different."""
    shown = [cell(level) for level in levels[:most]]
    if len(levels) > most:
        shown.append("and more")
    return ", ".join(shown)


def _not_numbers(column: "pd.Series[Any]", foreign: Array) -> str:
    name, example = quote(column.name), quote(column.iloc[int(foreign.argmax())])
    if kind_of_values(column) in ("dates", "durations", "times of day", "periods"):
        return (
            f"{name} holds dates or times, which have no unit as numbers.\n"
            "Hint: add a column in the unit that you mean, such as days, or use C() for levels."
        )
    as_read = pd.to_numeric(column[foreign].astype(str), errors="coerce")
    if kind_of_values(column) == "text" and as_read.notna().all():
        return (
            f"{name} is used as a number, but holds text, such as {example}.\n"
            f"Hint: convert the column, or read the file with numbers=[{name}] (--numbers {name})."
        )
    return (
        f"{name} is used as a number, but holds {example}.\n"
        "Hint: correct the column, or use C() to take its values as levels."
    )
