"""Levels as plain JSON, and back. Stored models hold these forms, so they never change."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from math import isfinite
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from weightkinds.display import quote
from weightkinds.errors import Unsupported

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
    """Whether it outlasts a tool that takes every JSON number for a float, and writes 1.0 as 1."""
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
