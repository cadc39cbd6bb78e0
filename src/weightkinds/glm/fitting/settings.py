"""A fitter's settings: the fields of a fitter that is a dataclass, as JSON data and as text."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from math import isfinite
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from weightkinds.display import cell, listing, printable, quote
from weightkinds.errors import InvalidOption, WeightKindsError
from weightkinds.glm.fitting.contract import Fitter

_TYPES_IN_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    NoneType: "null",
}


def settings_of(fitter: Fitter) -> dict[str, Any]:
    """The fields of a fitter that is a dataclass. One that is not JSON data is given as text."""
    return {
        name: json.loads(json.dumps(value)) if not_data(value) is None else _as_text(value)
        for name, value in raw_settings(fitter).items()
    }


def raw_settings(fitter: Fitter) -> dict[str, Any]:
    """The fields of a fitter that is a dataclass, with NumPy's numbers as Python's."""
    if not is_dataclass(fitter):
        return {}
    settings = {}
    for each in fields(fitter):
        if each.init and each.name not in ("name", "supports"):
            value = getattr(fitter, each.name)
            settings[each.name] = value.item() if isinstance(value, np.generic) else value
    return settings


def in_words(settings: Mapping[str, Any]) -> str:
    return "; ".join(f"{printable(name)} = {cell(value)}" for name, value in settings.items())


def _as_text(value: Any) -> str:
    name = getattr(value, "__qualname__", None)  # The repr of a function has its address.
    return str(name) if name else " ".join(repr(value).split())


def not_data(value: Any) -> str | None:
    """Describe the first part of a value that JSON cannot hold. None if it can hold it all."""
    if isinstance(value, float):
        return None if isfinite(value) else f"the number {value}"
    if value is None or isinstance(value, str | int):
        return None
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                return f"the key {cell(key)}, which is not text"
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return f"an object of type {type(value).__name__}"
    for part in value:
        if (fault := not_data(part)) is not None:
            return fault
    return None


def read_settings(fitter: Fitter, options: Iterable[str]) -> dict[str, Any]:
    """Read texts of the form NAME=VALUE.

    A value is JSON, such as 0.5, true or [1, 2], or else plain text. It must suit the type of the
    field.
    """
    names = list(raw_settings(fitter))
    settings = {}
    for option in options:
        name, equals, text = option.partition("=")
        if not equals:
            raise InvalidOption(f"A fitter's option has the form NAME=VALUE, not {quote(option)}.")
        if name not in names:
            raise InvalidOption(
                f"The fitter {quote(fitter.name)} has no setting {quote(name)}: it has "
                f"{listing(names, most=len(names))}."
            )
        if name in settings:
            raise InvalidOption(f"The fitter's setting {quote(name)} is given twice.")
        settings[name] = _read_value(fitter, name, text)
    return settings


def with_settings(fitter: Fitter, settings: Mapping[str, Any]) -> Fitter:
    """A copy of the fitter with other values in some of its fields."""
    if not settings:
        return fitter
    current, changes = raw_settings(fitter), dict(settings)
    for name, value in settings.items():
        if isinstance(value, list) and isinstance(current[name], tuple):
            changes[name] = tuple(value)  # JSON has no tuples.
    original: Any = fitter
    try:
        changed: Fitter = replace(original, **changes)
    except WeightKindsError:
        raise
    except Exception as error:
        reason = printable(error).rstrip(".")
        raise InvalidOption(
            f"The fitter {quote(fitter.name)} refuses these settings: {reason}."
        ) from error
    return changed


def _read_value(fitter: Fitter, name: str, text: str) -> Any:
    """Read a value. If the field's type is a simple one, check the value against it."""
    value, declared = _parse(text), _declared_type(fitter, name)
    types = get_args(declared) if get_origin(declared) in (UnionType, Union) else (declared,)
    if get_origin(declared) is Literal:
        for choice in get_args(declared):
            if choice in (value, text):
                return choice
        wanted = f"one of {listing(get_args(declared))}"
    elif type(value) in types or not all(each in _TYPES_IN_WORDS for each in types):
        return value
    elif type(value) is int and float in types:
        return float(value)
    elif str in types:
        return text
    else:
        wanted = " or ".join(_TYPES_IN_WORDS[each] for each in types)
    raise InvalidOption(
        f"The setting {quote(name)} of the fitter {quote(fitter.name)} must be {wanted}, "
        f"not {quote(text)}."
    )


def _parse(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError):
        return float(text)  # JSON does not read ".5" or "inf".
    return {"True": True, "False": False, "None": None}.get(text, text)


def _declared_type(fitter: Fitter, name: str) -> Any:
    try:
        return get_type_hints(type(fitter))[name]
    except NameError:  # An annotation may name a type that only a type checker imports.
        return Any
