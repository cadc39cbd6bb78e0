"""The flags that several commands share: those of the file, the layout and the choice of rows."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from inspect import Parameter, Signature
from typing import Any

import typer
from typer.core import TyperCommand

from weightkinds.cli.database import without_passwords
from weightkinds.cli.layout_flags import layout_flags
from weightkinds.cli.root import Flag, as_flag
from weightkinds.cli.terminal import MISUSED, say
from weightkinds.display import quote

_FILE_FLAGS = {
    "sheet": Flag(str, "NAME", "The sheet of a workbook."),
    "encoding": Flag(str, "NAME", "The text's encoding, such as cp1252, if it is not UTF-8."),
    "delimiter": Flag(str, "CHAR", r"The character between fields; \t for a tab."),
    "decimal": Flag(str, "CHAR", "The decimal mark: . or ,"),
    "header": Flag(int, "LINE", "The line with the column names."),
    "skip_lines": Flag(list[str], "LINES", "Leave out 7, 5-8 or 40-. Can be repeated."),
    "text": Flag(list[str], "COLUMN", "Keep this column as text. Can be repeated."),
    "numbers": Flag(list[str], "COLUMN", "Read this column as numbers. Can be repeated."),
    "na": Flag(list[str], "TEXT", "Read this cell as a missing value. Can be repeated."),
    "blank_rows": Flag(str, "keep|skip", "Whether a blank row is a row of missing values."),
    "keep_totals": Flag(bool, None, "Read rows that look like totals as data."),
    "drop_totals": Flag(bool, None, "Leave out the rows of totals, and say how many."),
}
_DATASET_FLAGS = {
    "response": Flag(str, "NAME", "Use this one of the layout's several responses.", "selection"),
    "table": Flag(str, "NAME", "The table or view, in the database at the URL.", "database"),
    "columns": Flag(str, "FILE", "Also run this Pandera schema, in YAML.", "selection"),
    "missing": Flag(str, "RULE", "raise, or drop rows that lack a role value.", "selection"),
}
_WHERE = Flag(str, "CONDITION", "Use only these rows. A survey keeps its design.", "selection")
# Only a `Survey` takes these. `fit` also has --strata and --cluster as options of its own.
_SURVEY_FLAGS = {"population", "replicates", "df", "lonely"}


class ReadsFile(TyperCommand):
    """A command with the flags of a file.

    Shared flags are added only when the command runs, so that the top-level help imports nothing.
    Their values reach the command through `context.meta`. A command's own flag hides a shared one.
    """

    flags: dict[str, Flag]
    _shared_options: Sequence[Any] = ()

    def shared_flags(self, arguments: list[str]) -> dict[str, Flag]:
        return _FILE_FLAGS

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = self._own_flags()
        shared = self.shared_flags(args)
        self.flags = {name: flag for name, flag in shared.items() if as_flag(name) not in own}
        self._shared_options = _typer_options(self.flags)
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:  # It may quote an argument, which may be a URL.
            error.message = without_passwords(error.message)
            raise

    def _own_flags(self) -> set[str]:
        return {flag for parameter in self.params for flag in parameter.opts}

    def get_params(self, ctx: Any) -> list[Any]:
        *own, help_option = super().get_params(ctx)
        return [*own, *self._shared_options, help_option]

    def invoke(self, ctx: Any) -> Any:
        hints = list(_comma_hints(self.get_params(ctx), ctx.params))
        for name, flag in self.flags.items():
            value = ctx.params.pop(name)
            if value is not None and value not in ((), []):
                ctx.meta.setdefault(flag.group, {})[name] = value
        layout = ctx.meta.get("layout", {})
        if _SURVEY_FLAGS.intersection(layout):  # Keep the whole design in one place.
            for name in ("strata", "cluster"):
                if ctx.params.get(name):
                    layout[name], ctx.params[name] = ctx.params[name], None
        try:
            return super().invoke(ctx)
        except typer.Exit as stop:
            if hints and stop.exit_code == MISUSED:
                say("\n".join(hints), error=True)
            raise


class ChecksDataset(ReadsFile):
    """A command that also has the flags of the layouts, and can read a database."""

    def shared_flags(self, arguments: list[str]) -> dict[str, Flag]:
        flags = layout_flags(installed=False) | _DATASET_FLAGS | _FILE_FLAGS
        known = {"--where", *map(as_flag, flags), *self._own_flags()}
        given = {each.partition("=")[0] for each in arguments if each.startswith(("--", "-h"))}
        # Plugins are slow to load, so they load only for --help or for an unknown flag.
        return layout_flags(installed=True) | flags if given - known else flags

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
    """A command that also has --where."""

    def shared_flags(self, arguments: list[str]) -> dict[str, Flag]:
        return super().shared_flags(arguments) | {"where": _WHERE}


def _typer_options(flags: Mapping[str, Flag]) -> list[Any]:
    """Typer makes options only from a function's signature, so give it one."""

    def command() -> None:
        pass

    parameters = [
        Parameter(
            name,
            Parameter.KEYWORD_ONLY,
            annotation=flag.type | None,
            default=typer.Option(None, as_flag(name), metavar=flag.metavar, help=flag.help),
        )
        for name, flag in flags.items()
    ]
    vars(command)["__signature__"] = Signature(parameters)
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command()(command)
    return list(typer.main.get_command(app).params)


def _comma_hints(parameters: Sequence[Any], values: Mapping[str, Any]) -> Iterator[str]:
    """Commas do not divide a value, because a name or a label may hold one."""
    for parameter in parameters:
        given = values.get(parameter.name) or []
        if parameter.multiple and len(given) == 1 and "," in str(given[0]).strip(","):
            flag = parameter.opts[0]
            repeated = " ".join(f"{flag} {shlex.quote(p.strip())}" for p in given[0].split(","))
            yield f"Hint: {flag} took {quote(given[0])} as one value. For several, write {repeated}"


def files_in_flags(context: typer.Context) -> list[str]:
    """The files that the shared flags read, such as --layout and --columns."""
    flags = context.command.flags if isinstance(context.command, ReadsFile) else {}
    files = []
    for name, flag in flags.items():
        if flag.metavar == "FILE" and name in context.meta.get(flag.group, {}):
            files.append(context.meta[flag.group][name])
    return files


def number_or_word(text: str) -> Any:
    """A flag's value as a number if it is one. The function that gets it checks any word."""
    with suppress(ValueError):
        return float(text)
    return text
