"""The flags that several commands share: those of the layout, the file and the choice of rows."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from inspect import Parameter, Signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, get_args, get_origin, get_type_hints

import typer
from typer.core import TyperCommand

from weightkinds.cli.terminal import MISUSED, say
from weightkinds.display import quote
from weightkinds.errors import InvalidLayout, UnreadableFile

if TYPE_CHECKING:
    from weightkinds.io import ReadOptions
    from weightkinds.layouts import Layout
    from weightkinds.layouts.declaration import Declaration


class Flag(NamedTuple):
    """`group` is the key of `context.meta` under which the value arrives."""

    type: Any
    metavar: str | None
    help: str
    group: str = "file"


_FILE_FLAGS = {
    "sheet": Flag(str, "NAME", "The sheet of a workbook."),
    "encoding": Flag(str, "NAME", "The text's encoding, such as cp1252, if it is not UTF-8."),
    "delimiter": Flag(str, "CHAR", r"The character between fields; \t for a tab."),
    "decimal": Flag(str, "CHAR", "The decimal mark: . or ,"),
    "header": Flag(int, "LINE", "The line with the column names."),
    "skip_lines": Flag(list[str], "LINES", "Leave out 7, 5-8 or 40-. Can be repeated."),
    "text": Flag(list[str], "COLUMN", "Keep this column as text. Can be repeated."),
    "numbers": Flag(list[str], "COLUMN", "Read this column as numbers. Can be repeated."),
    "na": Flag(list[str], "TEXT", "Take this cell for a missing value. Can be repeated."),
    "keep_totals": Flag(bool, None, "Take what looks like a row of totals for data."),
    "drop_totals": Flag(bool, None, "Leave out the rows of totals, and say how many."),
}
_CHECK_FLAGS = {
    "columns": Flag(str, "FILE", "Also run this Pandera schema, in YAML.", "selection"),
    "missing": Flag(str, "RULE", "raise, or drop rows that lack a role value.", "selection"),
}
_WHERE = Flag(str, "CONDITION", "Use only these rows. A survey keeps its design.", "selection")


class ReadsFile(TyperCommand):
    """Adds its shared flags only when it runs, so that the top-level help imports nothing.

    Their values reach the command through `context.meta`. A command's own flag hides a shared one.
    """

    _shared: Sequence[Any] = ()
    flags: dict[str, Flag]

    def shared_flags(self, arguments: list[str]) -> dict[str, Flag]:
        return _FILE_FLAGS

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        def holder() -> None:
            """Typer makes options from a function's signature."""

        self.flags, own = self.shared_flags(args), self._own_flags()
        parameters = [
            Parameter(
                name,
                Parameter.KEYWORD_ONLY,
                annotation=kind | None,
                default=typer.Option(None, _spelt(name), metavar=metavar, help=text),
            )
            for name, (kind, metavar, text, _) in self.flags.items()
            if _spelt(name) not in own
        ]
        vars(holder)["__signature__"] = Signature(parameters)
        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        app.command()(holder)
        self._shared = typer.main.get_command(app).params
        return super().parse_args(ctx, args)

    def _own_flags(self) -> set[str]:
        return {flag for parameter in self.params for flag in parameter.opts}

    def get_params(self, ctx: Any) -> list[Any]:
        *own, help_option = super().get_params(ctx)
        return [*own, *self._shared, help_option]

    def invoke(self, ctx: Any) -> Any:
        hints = list(_comma_hints(self.get_params(ctx), ctx.params))
        for parameter in self._shared:
            value = ctx.params.pop(parameter.name)
            if value is not None and value not in ((), []):
                ctx.meta.setdefault(self.flags[parameter.name].group, {})[parameter.name] = value
        layout = ctx.meta.get("layout", {})
        # `fit` has these two as its own. Beside more of a survey's design, they belong to that.
        for name in ("strata", "cluster") if {"population", "replicates"} & set(layout) else ():
            if ctx.params.get(name):
                layout[name], ctx.params[name] = ctx.params[name], None
        try:
            return super().invoke(ctx)
        except typer.Exit as stop:
            if hints and stop.exit_code == MISUSED:
                say("\n".join(hints), error=True)
            raise


class ChecksDataset(ReadsFile):
    """Also has a flag for each argument of each layout. Plugins load only if they are asked for."""

    def shared_flags(self, arguments: list[str]) -> dict[str, Flag]:
        flags = _layout_flags(installed=False) | _CHECK_FLAGS | _FILE_FLAGS
        known = {"--where", *map(_spelt, flags), *self._own_flags()}
        given = {each.partition("=")[0] for each in arguments if each.startswith(("--", "-h"))}
        return _layout_flags(installed=True) | flags if given - known else flags

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        from weightkinds.layouts.kinds import plugin_hints

        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            # Typer does not export the class of this error.
            if type(error).__name__ == "NoSuchOption" and (hints := plugin_hints()):
                ctx.fail(error.format_message() + hints)
            raise


class ReadsDataset(ChecksDataset):
    """Also has --where."""

    def shared_flags(self, arguments: list[str]) -> dict[str, Flag]:
        return super().shared_flags(arguments) | {"where": _WHERE}


def _comma_hints(parameters: Sequence[Any], values: Mapping[str, Any]) -> Iterator[str]:
    """Commas do not divide a value, because a name or a label may hold one."""
    for parameter in parameters:
        given: Sequence[str] = values.get(parameter.name) or []
        if parameter.multiple and len(given) == 1 and "," in str(given[0]).strip(","):
            flag = parameter.opts[0]
            repeated = " ".join(f"{flag} {shlex.quote(p.strip())}" for p in given[0].split(","))
            yield f"Hint: {flag} took {quote(given[0])} as one value. For several, write {repeated}"


def _spelt(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _layout_flags(installed: bool) -> dict[str, Flag]:
    from weightkinds.layouts.kinds import layout_kinds

    flags = {"layout": Flag(str, "FILE", "A layout in TOML, for the flags below.", "layout")}
    for kind in layout_kinds(installed).values():
        for name, flag, _ in _arguments(kind):
            flags.setdefault(name, flag)
    return flags


def _arguments(kind: type["Declaration"]) -> Iterator[tuple[str, Flag, str | None]]:
    """A flag for each argument; and for each detail of one, as of a survey, with its owner."""
    from weightkinds.layouts import Role

    hints = get_type_hints(kind)
    for name, setting in kind.settings().items():
        types = {hints[name], *get_args(hints[name])} - {type(None)}
        value: Any = next((each for each in (str, bool, float, int) if each in types), str)
        metavar = {bool: None, float: "NUMBER", int: "N"}.get(value, "LABEL")
        text = setting.help
        if get_origin(hints[name]) in (Sequence, list, tuple):
            value, text = list[str], f"{text} Repeat it for each."
        yield (
            name,
            Flag(value, "COLUMN" if isinstance(setting, Role) else metavar, text, "layout"),
            None,
        )
        if isinstance(setting, Role) and setting.detailed_by:
            _, *details = _arguments(setting.detailed_by)
            yield from ((detail, flag, name) for detail, flag, _ in details)


def read_options(context: typer.Context) -> "ReadOptions":
    options: ReadOptions = context.meta.get("file", {})
    return options


def files_in_flags(context: typer.Context) -> list[str]:
    """The files that the shared flags read, such as --layout and --columns."""
    command = context.command
    flags = command.flags if isinstance(command, ReadsFile) else {}
    given = [
        context.meta.get(f.group, {}).get(name) for name, f in flags.items() if f.metavar == "FILE"
    ]
    return [path for path in given if path]


def layout_from(context: typer.Context) -> "Layout | None":
    given = dict(context.meta.get("layout", {}))
    if not given:
        return None
    if "layout" in given:
        if len(given) > 1:
            raise InvalidLayout("Give either --layout or the layout's own flags, not both.")
        return layout_in(given["layout"])
    kind = _kind_of(set(given))
    if "event" in given and "nonevent" in given:
        given["event"], given["nonevent"] = labels(given["event"], given["nonevent"])
    if "levels" in given:
        given["levels"] = labels(*given["levels"])
    for name, _, owner in _arguments(kind):
        if owner and name in given:
            if owner not in given:
                raise InvalidLayout(f"{_spelt(name)} needs {_spelt(owner)}.")
            if isinstance(given[owner], str):
                first = next(iter(kind.settings()[owner].detailed_by.settings()))  # type: ignore[attr-defined]
                given[owner] = {first: given[owner]}
            given[owner][name] = given.pop(name)
    return kind.from_arguments(given)


def _kind_of(given: set[str]) -> type["Layout"]:
    """Of the layouts whose response is named, the one that the flags fit best."""
    from weightkinds.layouts.kinds import layout_kinds

    def misfit(kind: type["Layout"]) -> int:
        return len(given - {name for name, *_ in _arguments(kind)} | set(kind.required()) - given)

    for installed in (False, True):
        responses = {kind: next(iter(kind.settings())) for kind in layout_kinds(installed).values()}
        named = sorted((kind for kind in responses if responses[kind] in given), key=misfit)
        if named and not misfit(named[0]):
            return named[0]
    if len({responses[kind] for kind in named}) != 1:
        flags = ", ".join(dict.fromkeys(map(_spelt, responses.values())))
        raise InvalidLayout(f"Name the response with exactly one of {flags}.")
    return named[0]


def layout_in(path: str) -> "Layout":
    from weightkinds.layouts import Layout

    try:
        return Layout.from_toml(Path(path).read_text("utf-8-sig"))
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8, as TOML must be")
        raise UnreadableFile(f"Cannot read the layout {quote(path)}: {reason}.") from error


def labels(*given: str | None) -> list[Any]:
    """Labels that are all numbers or booleans are meant as such; any others are text."""
    with suppress(ValueError, RecursionError):
        values = [json.loads(str(label).lower()) for label in given]
        if all(isinstance(value, int | float) for value in values):
            return values
    return list(given)


def rule_or_number(dispersion: str) -> str | float:
    with suppress(ValueError):
        return float(dispersion)
    return dispersion
