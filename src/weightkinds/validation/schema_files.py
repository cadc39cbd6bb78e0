"""Load a user's schema from Pandera's YAML or JSON, and tell if it can run block by block."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches
from importlib import import_module
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import Any

import pandera.pandas as pa
import yaml

from weightkinds.display import printable, quote
from weightkinds.errors import InvalidLayout, UnreadableFile, WeightKindsError
from weightkinds.extras import require
from weightkinds.validation.user_schema import Columns, as_schema

_HEADER = {"schema_type", "version", "api", "dataframe_library", "multiindex"}
_CHECK_ALIASES = {"eq", "ne", "gt", "ge", "lt", "le", "between"}


def load_schema(path: str | PathLike[str]) -> Any:
    """The schema, for the backend that wrote it. Nothing in the file runs as code."""
    name = quote(path)
    try:
        stored = yaml.safe_load(Path(path).read_bytes())
    except OSError as error:
        raise UnreadableFile(f"{name} cannot be opened: {error.strerror}.") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        reason = printable(" ".join(str(error).split()))
        raise UnreadableFile(f"{name} is not valid YAML: {reason}") from error
    if not isinstance(stored, Mapping):
        raise InvalidLayout(f"{name} holds no Pandera schema.\nHint: write one with to_yaml.")
    backend = "polars" if stored.get("schema_type") == "polars_dataframe" else "pandas"
    if backend == "polars":
        require("polars", "polars", "A Polars schema")
    try:
        _require_known_words(stored, name)
        schema = import_module(f"pandera.io.{backend}_io").deserialize_schema(stored)
    except WeightKindsError:
        raise
    except Exception as error:
        reason = printable(f"{type(error).__name__}: {error}")
        raise InvalidLayout(f"Pandera cannot read the schema in {name}: {reason}") from error
    for column in schema.columns.values():
        # pandas would guess the order of day and month from the first date of each block.
        if hasattr(column.dtype, "to_datetime_kwargs"):
            column.dtype = replace(column.dtype, to_datetime_kwargs={"format": "ISO8601"})
    return schema


def _require_known_words(stored: Mapping[str, Any], name: str) -> None:
    """Pandera ignores a misspelt key, and calls any attribute of `Check` that a file names."""

    def require_known(words: Any, known: set[str], noun: str) -> None:
        for word in words:
            if word not in known:
                close = get_close_matches(str(word), known, n=1)
                hint = f"\nHint: did you mean {quote(close[0])}?" if close else ""
                raise InvalidLayout(f"{name} has the unknown {noun} {quote(word)}.{hint}")

    checks = _CHECK_ALIASES.union(
        pa.Check.CHECK_FUNCTION_REGISTRY, pa.Check.REGISTERED_CUSTOM_CHECKS
    )
    require_known(stored, _HEADER | _settings_of(pa.DataFrameSchema), "key")
    columns = stored.get("columns") or {}
    parts = list(columns.values() if isinstance(columns, Mapping) else columns)
    parts += stored.get("index") or []
    column_settings = _settings_of(pa.Column)
    for part in parts:
        if part.get("checks") is None:
            require_known(part, column_settings | checks, "key")
        else:
            # Beside a list of checks, Pandera would ignore a check that is written as a key.
            require_known(part, column_settings, "key")
    for part in (stored, *parts):
        require_known(_check_names(part.get("checks") or []), checks, "check")


def _settings_of(pandera_class: type) -> set[str]:
    """The arguments that a file can give. A parser is code, so it is not among them."""
    return set(signature(pandera_class).parameters) - {"parsers"}


def _check_names(checks: Any) -> Iterator[Any]:
    if isinstance(checks, Mapping):
        return iter(checks)
    return (check["options"]["check_name"] for check in checks)


def spans_rows(columns: Columns) -> bool:
    """Whether a row's result can depend on other rows, so that blocks cannot be checked apart."""
    schema = as_schema(columns)
    if schema.index is not None:
        return True
    for part in (schema, *schema.columns.values()):
        if part.unique or not all(map(_is_row_wise, part.checks)):
            return True
        if not all(parser.element_wise for parser in part.parsers):
            return True
    return False


def _is_row_wise(check: Any) -> bool:
    if check.groupby:
        return False
    name = check.registry_name
    return check.element_wise or (pa.Check.is_builtin_check(name) and name != "unique_values_eq")
