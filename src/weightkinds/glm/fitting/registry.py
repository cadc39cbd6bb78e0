"""The installed fitters, and whether one can fit a model."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import groupby
from math import isfinite
from types import UnionType
from typing import Any, get_args, get_type_hints

import numpy as np

from weightkinds.display import Readable, cell, kind_of, listing, printable, quote
from weightkinds.errors import (
    FitterError,
    InvalidModel,
    InvalidOption,
    Unsupported,
    WeightKindsError,
)
from weightkinds.families.registry import FAMILIES
from weightkinds.glm.fitting import native
from weightkinds.glm.fitting.contract import Fitter, Support
from weightkinds.hooks import Registry
from weightkinds.records import Amounts, Records, Values


@dataclass(frozen=True, repr=False)
class FitterInfo(Readable):
    """An installed fitter, or why it cannot be used.

    Attributes:
        name: The fitter's name, or that of the entry point that failed.
        source: The distribution that it comes from.
        fitter: The fitter itself, unless there is an error.
        error: What went wrong, if anything did.
    """

    name: str
    source: str
    fitter: Fitter | None = None
    error: str | None = None

    @property
    def supports(self) -> Support | None:
        """What it can fit."""
        return self.fitter.supports if self.fitter else None

    def to_dict(self) -> dict[str, Any]:
        """The same as plain values."""
        supports = self.supports and {
            name: sorted(value) if isinstance(value, frozenset) else value
            for name, value in vars(self.supports).items()
        }
        return {"source": self.source, "supports": supports, "error": self.error}

    def __str__(self) -> str:
        title = f"{printable(self.name)} (from {printable(self.source)})"
        if self.supports is None:
            return f"{title} cannot be used: {self.error}"
        supports = self.supports
        traits = [
            "maximum likelihood" if supports.estimator == "ml" else printable(supports.estimator),
            "with offsets" if supports.offset else "without offsets",
        ]
        if supports.groups:
            traits.append("needs groups")
        if supports.records is not None:
            traits.append("only " + " or ".join(map(printable, sorted(supports.records))))
        if not supports.summary:
            traits.append("no Summary")
        lines = [f"{title}: {', '.join(traits)}"]
        for family, models in groupby(sorted(supports.models), key=lambda model: model[0]):
            lines.append(printable(f"  {family}: {', '.join(link for _, link in models)}"))
        return "\n".join(lines)


def fitters() -> dict[str, FitterInfo]:
    """The installed fitters by name, with what each supports or why it failed to load.

    >>> wk.fitters()["native"].supports.estimator
    'ml'
    """
    found = _REGISTRY.search().items()
    return {name: FitterInfo(it.name, it.source, it.value, it.error) for name, it in found}


def _checked(fitter: Any) -> Fitter:
    if isinstance(fitter, type):
        raise FitterError(f"A fitter is an instance: write {fitter.__name__}().")
    if not (
        isinstance(getattr(fitter, "name", None), str)
        and isinstance(getattr(fitter, "supports", None), Support)
        and callable(getattr(fitter, "solve", None))
    ):
        raise FitterError(
            f"Expected a fitter, not {kind_of(fitter)}. A fitter has a name, a wk.Support called "
            "supports, and a method solve(problem)."
        )
    checked: Fitter = fitter
    return checked


_REGISTRY: Registry[Fitter] = Registry(
    "weightkinds_fitters",
    "fitter",
    built_in=lambda: native,
    name_of=lambda fitter: _checked(fitter).name,
    error=FitterError,
)


def find(fitter: str | Fitter) -> Fitter:
    """The fitter of this name, or this fitter itself."""
    if not isinstance(fitter, str):
        return _checked(fitter)
    found = _REGISTRY.get(fitter)
    if found is None:
        hint = ""
        if fitter in ("firth", "glum", "lightgbm", "meta", "mixed", "sklearn", "statsmodels"):
            hint = f"\nHint: in a clone of weightkinds, run: pip install . ./plugins/{fitter}"
        known = listing(_REGISTRY.working())
        raise InvalidModel(f"There is no fitter {quote(fitter)}. Installed: {known}.{hint}")
    return found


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


def configured(fitter: str | Fitter, options: Iterable[str]) -> Fitter:
    """The fitter, with the settings that texts of the form NAME=VALUE give.

    A value is JSON, such as 0.5, true or [1, 2], or else plain text. It must suit the type of the
    field.
    """
    found = find(fitter)
    current = raw_settings(found)
    changes = {}
    for option in options:
        name, equals, text = option.partition("=")
        if not equals:
            raise InvalidOption(f"A fitter's option has the form NAME=VALUE, not {quote(option)}.")
        if name not in current:
            known = f"it has {listing(current, most=len(current))}" if current else "it has none"
            raise InvalidOption(
                f"The fitter {quote(found.name)} has no setting {quote(name)}: {known}."
            )
        if name in changes:
            raise InvalidOption(f"The fitter's setting {quote(name)} is given twice.")
        changes[name] = _read_setting(found, name, text)
    return with_settings(found, changes)


def with_settings(fitter: Fitter, settings: Mapping[str, Any]) -> Fitter:
    """A copy of the fitter with other values in some of its fields."""
    if not settings:
        return fitter
    current = raw_settings(fitter)
    # JSON has no tuples.
    changes = {
        name: tuple(value) if isinstance(current.get(name), tuple) else value
        for name, value in settings.items()
    }
    original: Any = fitter
    try:
        return _checked(replace(original, **changes))
    except WeightKindsError:
        raise
    except Exception as error:
        reason = printable(error).rstrip(".")
        raise InvalidOption(
            f"The fitter {quote(fitter.name)} refuses these settings: {reason}."
        ) from error


def _read_setting(fitter: Fitter, name: str, text: str) -> Any:
    """Read a value, and check it against a field whose type is a number, a boolean or text."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = {"True": True, "False": False, "None": None}.get(text, text)
        if isinstance(value, str):
            with suppress(ValueError):
                value = float(text)  # JSON does not read ".5" or "inf".
    declared = type(raw_settings(fitter)[name])
    with suppress(NameError):  # An annotation may name a type that is imported only when needed.
        declared = get_type_hints(type(fitter))[name]
    words = {
        bool: "true or false",
        int: "a whole number",
        float: "a number",
        str: "text",
        type(None): "null",
    }
    types = get_args(declared) or (declared,)
    is_simple = declared in words or isinstance(declared, UnionType)
    if not (is_simple and all(each in words for each in types)) or type(value) in types:
        return value
    if type(value) is int and float in types:
        return float(value)
    if str in types:
        return text
    wanted = " or ".join(words[each] for each in types)
    raise InvalidOption(
        f"The setting {quote(name)} of the fitter {quote(fitter.name)} must be {wanted}, "
        f"not {quote(text)}."
    )


def require_support(
    fitter: Fitter,
    family: str,
    link: str,
    offset: bool,
    *,
    groups: bool = False,
    records: Records | None = None,
) -> None:
    """Refuse what the fitter does not claim, and name the fitters that do."""

    def lack(supports: Support) -> str | None:
        if not supports.covers(family, link, offset=offset):
            model = f"{printable(family)} model with the {printable(link)} link"
            return f"cannot fit a {model}{' and an offset' if offset else ''}"
        if groups and not supports.groups:
            return "has no model for groups=; for errors that allow for groups, pass cluster="
        if records is not None and not takes(supports, family, records):
            if supports.records is None:
                return "fits this model to counts, and does not say that it takes amounts"
            kinds = " or ".join(map(_in_words, sorted(supports.records)))
            return f"takes only {kinds}, and these are {_in_words(_kind(records))}"
        if records is not None and records.scatter is not None and not supports.summary:
            return "needs each value, and a Summary has only their mean, n and sd"
        return None

    name = quote(fitter.name)
    if reason := lack(fitter.supports):
        able = [
            other
            for other, each in _REGISTRY.working().items()
            if not lack(each.supports) and each.supports.groups == groups
        ]
        hint = f"these can: {listing(able)}" if able else "no installed fitter can"
        raise Unsupported(f"The fitter {name} {reason}.\nHint: {hint}.")
    if fitter.supports.groups and not groups:
        raise InvalidModel(
            f"The fitter {name} needs groups=, the column that says which rows belong together."
        )


def takes(supports: Support, family: str, records: Records) -> bool:
    """Whether a fitter takes records of this kind."""
    if supports.records is not None:
        return _kind(records) in supports.records
    if supports.estimator == "ml" or not isinstance(records, Amounts):
        return True
    # Errors that a fitter worked out for counts would be far too small for amounts of money.
    return not getattr(FAMILIES.get(family), "discrete", False)


def _kind(records: Records) -> str:
    known = isinstance(records, Values) and records.known_dispersion
    return "known_variance" if known else type(records).__name__.lower()


def _in_words(kind: str) -> str:
    words = {
        "known_variance": "values with a known variance= or standard_error=",
        "values": "values of unknown variance",
    }
    return words.get(kind, printable(kind))
