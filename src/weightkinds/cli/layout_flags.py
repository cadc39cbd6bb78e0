"""A flag for each argument of each layout, and the layout that the given flags describe."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, get_args, get_origin, get_type_hints

import typer

from weightkinds.cli.root import Flag, as_flag
from weightkinds.display import quote
from weightkinds.errors import InvalidLayout, UnreadableFile

if TYPE_CHECKING:
    from weightkinds.layouts import Layout
    from weightkinds.layouts.declaration import Declaration

_METAVARS = {str: "LABEL", bool: None, float: "NUMBER", int: "N"}
_LISTS = (Sequence, list, tuple)


class _Argument(NamedTuple):
    """An argument of a layout, or of a declaration inside it such as a `Survey`.

    Attributes:
        name: The argument's name.
        flag: Its flag.
        owner: For an inner argument, the layout's argument that holds it, such as "sampling".
        takes_one_or_many: It is a list only if its flag is repeated.
    """

    name: str
    flag: Flag
    owner: str | None = None
    takes_one_or_many: bool = False


def layout_flags(installed: bool) -> dict[str, Flag]:
    """The flags of the built-in layouts, and of the `installed` plugins if asked."""
    from weightkinds.layouts.kinds import layout_kinds

    flags = {
        "layout": Flag(str, "FILE", "A layout in TOML, in place of the flags below.", "layout")
    }
    for kind in layout_kinds(installed).values():
        for argument in _arguments(kind):
            flags.setdefault(argument.name, argument.flag)
    return flags


def _arguments(kind: type["Declaration"]) -> Iterator[_Argument]:
    from weightkinds.layouts import Role

    hints = get_type_hints(kind)
    for name, setting in kind.settings().items():
        types = [hints[name], *get_args(hints[name])]
        value_type: Any = next((each for each in _METAVARS if each in types), str)
        metavar = "COLUMN" if isinstance(setting, Role) else _METAVARS[value_type]
        is_list = get_origin(hints[name]) in _LISTS
        may_be_list = not is_list and any(get_origin(each) in _LISTS for each in types)
        if is_list or may_be_list:
            item_type: Any = str if is_list else value_type
            flag = Flag(list[item_type], metavar, f"{setting.help} Repeat it for each.", "layout")
        else:
            flag = Flag(value_type, metavar, setting.help, "layout")
        yield _Argument(name, flag, takes_one_or_many=may_be_list)
        if isinstance(setting, Role) and setting.detailed_by:
            # The first inner argument is the column that the owner's own flag names.
            _, *inner = _arguments(setting.detailed_by)
            yield from (argument._replace(owner=name) for argument in inner)


def declared_layout(context: typer.Context) -> "Layout | None":
    """The layout from --layout or from the layouts' own flags; None if neither is given."""
    from weightkinds.layouts import Rows

    given = dict(context.meta.get("layout", {}))
    if "layout" not in given:
        return _from_flags(given) if given else None
    path = given.pop("layout")
    if not given:
        return layout_in(path)
    with suppress(UnreadableFile):
        rows = layout_in(path)
        if isinstance(rows, Rows) and not rows.responses:
            return rows.response_layout(_from_flags(given))
    raise InvalidLayout("Give either --layout or the layout's own flags, not both.")


def _from_flags(given: dict[str, Any]) -> "Layout":
    kind = _kind_of(set(given))
    if "event" in given and "nonevent" in given:
        given["event"], given["nonevent"] = typed_labels([given["event"], given["nonevent"]])
    if "levels" in given:
        given["levels"] = typed_labels(given["levels"])
    for name, _, owner, takes_one_or_many in _arguments(kind):
        if name not in given:
            continue
        if takes_one_or_many and len(given[name]) == 1:
            given[name] = given[name][0]
        if owner is None:
            continue
        if owner not in given:
            raise InvalidLayout(f"{as_flag(name)} needs {as_flag(owner)}.")
        if isinstance(given[owner], str):
            role: Any = kind.settings()[owner]
            given[owner] = {_first_argument(role.detailed_by): given[owner]}
        given[owner][name] = given.pop(name)
    return kind.from_arguments(given)


def _first_argument(kind: type["Declaration"]) -> str:
    """For a layout, this names the response."""
    return next(iter(kind.settings()))


def _kind_of(given: set[str]) -> type["Layout"]:
    """The layout that fits the flags best. Plugins are loaded only if no built-in one fits."""
    from weightkinds.layouts import Rows
    from weightkinds.layouts.kinds import layout_kinds

    def mismatches(kind: type["Layout"]) -> int:
        unknown = given - {argument.name for argument in _arguments(kind)}
        absent = set(kind.required()) - given
        return len(unknown) + len(absent)

    if mismatches(Rows) == 0:  # The flags give only a frequency or a survey design.
        return Rows
    for installed in (False, True):
        kinds = list(layout_kinds(installed).values())
        named = sorted((kind for kind in kinds if _first_argument(kind) in given), key=mismatches)
        if named and mismatches(named[0]) == 0:
            return named[0]
    if len({_first_argument(kind) for kind in named}) != 1:
        flags = dict.fromkeys(as_flag(_first_argument(kind)) for kind in kinds)
        raise InvalidLayout(f"Name the response with exactly one of {', '.join(flags)}.")
    return named[0]  # Its constructor will say what is wrong.


def layout_in(path: str) -> "Layout":
    """The layout in a TOML file."""
    from weightkinds.layouts import Layout

    try:
        return Layout.from_toml(Path(path).read_text("utf-8-sig"))
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8, as TOML must be")
        raise UnreadableFile(f"Cannot read the layout {quote(path)}: {reason}.") from error


def typed_labels(given: Sequence[str | None]) -> list[Any]:
    """Labels that are all numbers or booleans are meant as such. Any others are text."""
    with suppress(ValueError, RecursionError):
        values = [json.loads(str(label).lower()) for label in given]
        if all(isinstance(value, int | float) for value in values):
            return values
    return list(given)
