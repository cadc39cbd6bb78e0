"""The arguments of a layout as TOML text, and back."""

import json
import re
import tomllib
from collections.abc import Mapping
from typing import Any

from weightkinds.errors import InvalidLayout

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


def write_toml(arguments: Mapping[str, Any], prefix: str = "") -> str:
    """TOML for scalars, lists and nested tables. The names of the tables start with `prefix`."""
    tables = {key: value for key, value in arguments.items() if isinstance(value, dict)}
    text = "".join(
        f"{key} = {_literal(value)}\n" for key, value in arguments.items() if key not in tables
    )
    for key, table in tables.items():
        name = prefix + (key if _BARE_KEY.fullmatch(key) else _literal(key))
        # A table that holds only tables needs no header of its own.
        if not all(isinstance(value, dict) for value in table.values()):
            text += f"\n[{name}]\n"
        text += write_toml(table, f"{name}.")
    return text


def read_toml(text: str) -> dict[str, Any]:
    """The arguments in a layout's TOML."""
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InvalidLayout("The layout's TOML is nested too deeply to be read.") from None
    except ValueError as error:
        raise InvalidLayout(f"The layout is not valid TOML: {error}.") from error


def _literal(value: object) -> str:
    """A JSON scalar or list is also valid TOML, once the character DEL is escaped."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
