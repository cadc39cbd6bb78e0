"""Comparisons and logical connectives in Kleene's three-valued logic, as SQL has it.

A truth value is an array of booleans. If some rows are undecided, it holds 0, 1 and NaN instead.
"""

import operator
import re
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import cell, quote
from weightkinds.expressions.same_value import (
    READERS,
    as_timestamps,
    comparable_numbers,
    constants_for,
    decoded,
    read_text,
    short_float_type,
    time_zone,
)
from weightkinds.expressions.values import (
    as_numbers,
    is_ordered,
    kind_of_values,
    level_listing,
)
from weightkinds.rules.numbers import LARGEST_COUNT

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
ORDER_COMPARISONS = ("<", "<=", ">", ">=")
NOT_COMPARISONS = "&, | and ~ join comparisons, each in its own brackets"
_ONE_OF = {"text": "text", "numbers": "a number", "dates": "a date"}
_NUMBER_OR_DATE = re.compile(
    r"\s*([-+.]?\d|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w*\W+\d)", re.IGNORECASE
)
# With each digit as 0: whole numbers, and dates and times with the largest unit first.
_SORTS_AS_TEXT = re.compile(r"0+|0000([-/]00){1,2}|(0000-00-00[ T])?00:00(:00(\.0+)?)?Z?")
_DIGITS_AS_ZEROS = str.maketrans("123456789", "0" * 9)


def as_truth(value: Any) -> Array | None:
    """The value as truth values, or None if it holds anything but true, false and missing."""
    if isinstance(value, np.ndarray) and value.dtype == bool:
        return value
    if _kind(value) not in ("numbers", "nothing"):
        return None
    numbers = as_numbers(value)
    true, undecided = numbers == 1, np.isnan(numbers)
    return _truth(true, undecided) if (true | undecided | (numbers == 0)).all() else None


def connect(word: str, values: Sequence[Any]) -> Array:
    """`and`, `or` or `not`. False and anything is false; true or anything is true."""
    truths = [truth for value in values if (truth := as_truth(value)) is not None]
    if len(truths) < len(values):
        raise ValueError(NOT_COMPARISONS)
    if word == "not":
        return np.asarray(~truths[0] if truths[0].dtype == bool else 1 - truths[0])
    join = np.logical_and if word == "and" else np.logical_or
    if all(truth.dtype == bool for truth in truths):
        return np.asarray(reduce(join, truths))
    surely = reduce(join, [truth == 1 for truth in truths])
    possibly = reduce(join, [truth != 0 for truth in truths])
    return _truth(surely, possibly & ~surely)


def is_missing(value: Any) -> Array:
    """Whether a cell is empty, or what was computed from it is no finite number."""
    if isinstance(value, pd.Series):
        if value.dtype.kind == "f":
            return np.asarray(np.isnan(as_numbers(value)))
        return value.isna().to_numpy()
    return np.asarray(~np.isfinite(value) if isinstance(value, np.ndarray) else False)


def compare(symbol: str, left: Any, right: Any) -> Array:
    """The truth of `left symbol right` for each row."""
    test, ranked = COMPARISONS[symbol], symbol in ORDER_COMPARISONS
    undecided = is_missing(left) | is_missing(right)
    left_kind, right_kind = _kind(left), _kind(right)
    if ranked and left_kind == right_kind == "text" and not any(map(is_ordered, (left, right))):
        _require_order_of_characters(left, right)
    if left_kind == right_kind == "numbers" and not (
        ranked and any(map(is_ordered, (left, right)))
    ):
        sides = _as_comparable_numbers(left, right)
    else:
        sides = [
            _comparable(left, left_kind, right, right_kind, ranked),
            _comparable(right, right_kind, left, left_kind, ranked),
        ]
    return _truth(_as_booleans(test(*sides)), undecided)


def is_member(value: Any, members: Sequence[Any]) -> Array:
    """The truth of `value in members` for each row."""
    kind = _kind(value)
    wanted = [_comparable(member, _kind(member), value, kind) for member in members]
    column = pd.Series(value if kind == "text" else _comparable(value, kind, value, kind))
    dtype: Any = column.dtype
    if kind == "numbers" and any(map(_is_long, members)):
        column = _as_python_numbers(pd.Series(value)).map(set(members).__contains__)
        return _truth(_as_booleans(column), is_missing(value))
    if dtype.kind == "f":
        column, wanted = pd.Series(as_numbers(column)), constants_for(value, wanted)
    elif dtype.kind == "b":
        column = column.astype("Int8")
    return _truth(_as_booleans(column.isin(wanted)), is_missing(value))


def _as_comparable_numbers(left: Any, right: Any) -> list[Any]:
    if isinstance(left, pd.Series) and isinstance(right, pd.Series):
        return comparable_numbers(left, right)
    if _is_long(left) or _is_long(right):
        return [_as_python_numbers(left), _as_python_numbers(right)]
    sides = []
    for side, other in ((left, right), (right, left)):
        if short_float_type(side) is not None:
            sides.append(as_numbers(decoded(side)))
        elif isinstance(side, int | float):
            sides.extend(constants_for(other, [side]))
        else:
            sides.append(_comparable(side, "numbers", other, "numbers", ranked=True))
    return sides


def _is_long(side: Any) -> bool:
    """Whether it is a constant so large that NumPy could round it, or the column that it meets."""
    return isinstance(side, int | float) and LARGEST_COUNT <= abs(side) < np.inf


def _as_python_numbers(side: Any) -> Any:
    """Python compares its integers, floats and decimals with each other exactly."""
    if isinstance(side, pd.Series):
        return side.astype(object).where(side.notna(), 0)  # A missing value is undecided anyway.
    return side.astype(object) if isinstance(side, np.ndarray) else side


def _require_order_of_characters(*sides: Any) -> None:
    """Refuse to order numbers or dates as text, unless that gives their true order.

    As text, "10" is less than "9", and "31/12/2020" is more than "01/01/2021".
    """
    texts: list[str] = []
    for side in sorted(sides, key=np.ndim):  # A constant most often settles it.
        values = [side] if isinstance(side, str) else side.dropna().unique().tolist()
        if not any(map(_NUMBER_OR_DATE.match, values)):
            return
        texts += values
    shapes = {text.translate(_DIGITS_AS_ZEROS): text for text in reversed(texts)}
    if len(shapes) > 1 or not _SORTS_AS_TEXT.fullmatch(min(shapes)):
        raise ValueError(
            f"it would order texts such as {level_listing(list(shapes.values())[:2])} by their "
            'characters. Convert the column, or give all one shape, such as "007" or "2024-01-31"'
        )


def _truth(true: Any, undecided: Any) -> Array:
    return np.where(undecided, np.nan, true) if undecided.any() else np.asarray(true)


def _as_booleans(result: Any) -> Array:
    if isinstance(result, pd.Series):
        return result.to_numpy(bool, na_value=False)
    return np.asarray(result, bool)


def _kind(side: Any) -> str:
    if isinstance(side, dict):
        raise TypeError("only a single column can stand here")
    if isinstance(side, pd.Series):
        return kind_of_values(side)
    return "text" if isinstance(side, str) else "numbers"


def _comparable(side: Any, kind: str, other: Any, other_kind: str, ranked: bool = False) -> Any:
    """One side of a comparison, in a form that can be compared with the other side.

    `ranked` says that the comparison is about order. NaN makes every row undecided.
    """
    if isinstance(side, str) and other_kind in READERS:
        return _read(side, other, other_kind)
    other_will_be_read = isinstance(other, str) and kind in READERS
    if kind != other_kind and not other_will_be_read and "mixed values" not in (kind, other_kind):
        # A column with no value at all has whatever type its reader guessed.
        if is_missing(side).all() or is_missing(other).all():
            return np.nan
        raise ValueError(_mismatch(side, other))
    if kind == "nothing":
        return np.nan
    if not isinstance(side, pd.Series):
        return side
    return _comparable_column(side, kind, other, ranked)


def _comparable_column(column: "pd.Series[Any]", kind: str, other: Any, ranked: bool) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype):
        other_is_constant = np.ndim(other) == 0
        if ranked and column.dtype.ordered:
            if other_is_constant and other not in column.dtype.categories:
                known = level_listing(column.dtype.categories.tolist())
                raise ValueError(f"{cell(other)} has no place in the order {known}")
            return column
        if other_is_constant and not ranked and kind not in READERS:
            return column  # pandas then compares only the categories.
    column = decoded(column)
    if kind == "dates":
        return as_timestamps(column)
    # Whole numbers stay as they are, because a float would confuse long identifiers.
    exact = column.dtype.kind in "biuf" or pd.api.types.infer_dtype(column) == "integer"
    return as_numbers(column) if kind == "numbers" and not exact else column


def _read(text: str, column: "pd.Series[Any]", kind: str) -> Any:
    """The date or time that a text stands for. A date is on the column's own clock."""
    value = read_text(text, kind, time_zone(column) if kind == "dates" else None)
    if value is None:
        example = ', such as "2024-01-31"' if kind == "dates" else ""
        raise ValueError(f"{quote(column.name)} holds {kind}{example}, and {cell(text)} is not one")
    return value


def _mismatch(left: Any, right: Any) -> str:
    """Say which kinds were compared, and name a column if one side is a column."""
    other, named = sorted([left, right], key=lambda x: (isinstance(x, pd.Series), np.ndim(x)))
    first = _ONE_OF.get(_kind(other), _kind(other))
    second = _ONE_OF.get(_kind(named), _kind(named))
    if isinstance(named, pd.Series):
        return f"it compares {first} with {quote(named.name)}, which is {second}"
    return f"it compares {first} with {second}"
