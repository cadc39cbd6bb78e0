"""The levels of a factor: which there are, in what order, which each row has, and their JSON."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from math import isfinite
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.conversion.grouping.groups import group
from weightkinds.display import cell, quote
from weightkinds.errors import TooLarge, Unsupported
from weightkinds.expressions.level_order import python_scalars, sort_levels
from weightkinds.expressions.same_value import match_levels
from weightkinds.expressions.values import UndefinedRows, kind_of_values, level_listing
from weightkinds.glm.design.structured import MAX_DENSE

MAX_LEVELS = 1_000_000


@dataclass(frozen=True)
class ObservedLevels:
    """The values that a factor took, and the orders of the categoricals that held them."""

    term: str
    values: tuple[Any, ...]
    orders: frozenset[tuple[Any, ...]]

    def merge(self, other: "ObservedLevels") -> "ObservedLevels":
        values = tuple(dict.fromkeys(self.values + other.values))
        require_width(self.term, len(values), MAX_LEVELS)
        return ObservedLevels(self.term, values, self.orders | other.orders)

    def levels(self, asked: Sequence[Any] | None) -> tuple[Any, ...]:
        """The levels in the order that was asked for, or that of the categories, or else sorted."""
        if asked is None:
            return sort_levels(self.values, self.orders)
        # A formula has no way to write a date, say, but as the text of its name.
        named = {str(v): v for v in self.values if not isinstance(v, str | int | float)}
        present = set(self.values)
        wanted = dict.fromkeys(named.get(level, level) for level in asked)
        if not (found := tuple(level for level in wanted if level in present)):
            raise ValueError(f"levels= has none of its values, such as {cell(self.values[0])}")
        return found


class DistinctValues:
    """A column as its distinct values, and each row's place among them."""

    def __init__(self, column: "pd.Series[Any]") -> None:
        self._dtype = column.dtype
        name = column.name if isinstance(column.name, str) else "level"
        self._groups = group(column.to_frame(name), [name])
        self._values = column.take(self._groups.first)

    def seen(self, term: str) -> ObservedLevels:
        require_width(term, len(self._values), MAX_LEVELS)
        if (missing := self._values.isna().to_numpy()).any():
            raise UndefinedRows(self._groups.spread(missing), demand="must have a value")
        return ObservedLevels(term, self.values, self.orders)

    @property
    def values(self) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(python_scalars(self._values)))

    @property
    def orders(self) -> frozenset[tuple[Any, ...]]:
        """A categorical's categories; if they are very many, only those in use."""
        if not isinstance(self._dtype, pd.CategoricalDtype):
            return frozenset()
        categories: Any = self._dtype.categories
        many = len(categories) > MAX_DENSE
        return frozenset([python_scalars(self._values.sort_values() if many else categories)])

    def codes(self, levels: Sequence[Any]) -> Array:
        """Each row's place among the levels. A row that has none of them is undefined."""
        places = {level: place for place, level in enumerate(levels)}
        values = python_scalars(self._values)
        codes = np.array([places.get(value, -1) for value in values], code_type(len(levels)))
        if len(others := np.flatnonzero(codes < 0)):
            codes[others] = match_levels(self._values.take(others), levels)
        if (unknown := codes < 0).any():
            marks, demand = self._groups.spread(unknown), f"must be one of {level_listing(levels)}"
            raise UndefinedRows(
                marks, "known-level", demand, _mismatch(levels, self._values[unknown])
            )
        return self._groups.spread(codes)


def code_type(cells: int) -> type[np.signedinteger[Any]]:
    """The smallest integer type that can number so many cells."""
    if cells < 2**15:
        return np.int16
    return np.int32 if cells < 2**31 else np.int64


def require_width(term: str, columns: int, most: int = MAX_DENSE) -> None:
    if columns > most:
        raise TooLarge(
            f"The term {quote(term)} brings the design to about {columns:,} columns. The limit is "
            f"{MAX_DENSE:,}, besides up to {MAX_LEVELS:,} for one factor by itself with the "
            "default contrasts.\nHint: an identifier is not a category. To allow for the rows that "
            "share one, pass it as cluster=."
        )


def _mismatch(levels: Sequence[Any], unknown: "pd.Series[Any]") -> str:
    fitted, given = kind_of_values(list(levels)), kind_of_values(unknown.dropna().tolist())
    if given in (fitted, "nothing") or fitted == "mixed values":
        return ""
    return f"the levels are {fitted}, but these rows hold {given}. Convert the column."


# Saved models hold these forms, so they never change.
# Each tag has its type, its writer and its reader. A subclass stands before its base.
_TAGGED: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "integer": (int, str, int),
    "float": (float, repr, float),
    "decimal": (Decimal, str, Decimal),
    "fraction": (Fraction, str, lambda text: Fraction(*map(int, text.split("/")))),
    "complex": (complex, repr, complex),
    "timestamp": (
        pd.Timestamp,
        pd.Timestamp.isoformat,
        lambda t: pd.to_datetime(t, format="ISO8601"),
    ),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "duration": (
        pd.Timedelta,
        lambda span: [str(span.to_timedelta64().astype(np.int64)), span.unit],
        lambda parts: pd.Timedelta(np.timedelta64(int(parts[0]), parts[1])),
    ),
    "timedelta": (
        timedelta,
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: timedelta(*parts),
    ),
    "period": (
        pd.Period,
        lambda period: [str(period.ordinal), period.freqstr],
        lambda parts: pd.Period(ordinal=int(parts[0]), freq=parts[1]),
    ),
    "interval": (
        pd.Interval,
        lambda span: [to_json(span.left), to_json(span.right), span.closed],
        lambda parts: pd.Interval(from_json(parts[0]), from_json(parts[1]), parts[2]),
    ),
    "bytes": (bytes, lambda raw: b64encode(raw).decode(), lambda t: b64decode(t, validate=True)),
    "uuid": (UUID, str, UUID),
    "tuple": (tuple, lambda items: list(map(to_json, items)), lambda items: from_json(items)),
}


def to_json(level: Any) -> Any:
    """Text, truth values and ordinary numbers stand for themselves. All else is `{tag: form}`."""
    level = level.item() if isinstance(level, np.number | np.bool_) else level
    if _is_plain(level):
        return level
    for tag, (kind, write, _) in _TAGGED.items():
        if isinstance(level, kind):
            return {tag: write(level)}
    raise TypeError(f"a level is of the type {type(level).__name__}")


def from_json(stored: Any) -> Any:
    """A level, or a list of them as a tuple."""
    if isinstance(stored, dict):
        ((tag, form),) = stored.items()
        return _TAGGED[tag][2](form)
    return tuple(map(from_json, stored)) if isinstance(stored, list | tuple) else stored


def _is_plain(level: Any) -> bool:
    """Whether it survives a tool that reads every JSON number as a float, and writes 1.0 as 1."""
    if type(level) is float:
        return isfinite(level) and not level.is_integer()
    return type(level) in (str, bool) or (type(level) is int and abs(level) <= 2**53)


def write_levels(name: str, levels: Sequence[Any]) -> list[Any]:
    try:
        return [to_json(level) for level in levels]
    except TypeError as error:
        raise Unsupported(
            f"The term {quote(name)} cannot be stored: {error}.\n"
            "Hint: turn the column's values into text."
        ) from error
