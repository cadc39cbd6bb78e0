"""The program itself, and the parameters that several commands declare."""

from typing import Annotated, Any, NamedTuple

import typer
from typer import Argument, Option

from weightkinds import __version__
from weightkinds.cli.terminal import say

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


class Flag(NamedTuple):
    """A flag that several commands share. Its value arrives in `context.meta[group]`."""

    type: Any
    metavar: str | None
    help: str
    group: str = "file"


def as_flag(name: str) -> str:
    """The flag for an argument's name, as --skip-lines is for skip_lines."""
    return f"--{name.replace('_', '-')}"


def text_flag(metavar: str, help: str) -> Any:
    """A command's own flag that takes a value."""
    return Option(metavar=metavar, help=help)


Input = Annotated[
    str, Argument(metavar="FILE", help="A table, a Parquet folder, a pattern, or - for a pipe.")
]
TableInput = Annotated[
    str,
    Argument(
        metavar="FILE",
        help="A table, a Parquet folder, a pattern, - for a pipe, or a database's URL.",
    ),
]
Output = Annotated[
    str, Argument(metavar="OUTPUT", help="A .parquet, .csv, .tsv or .xlsx file, or -.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Scheduler = Annotated[str | None, text_flag("ADDRESS", "Work on this Dask cluster.")]
Terms = Annotated[str, text_flag("FORMULA", "The right-hand side of the model's formula.")]
Dispersion = Annotated[str, text_flag("RULE", "auto, pearson, ml, or a known number.")]


def _version(asked: bool) -> None:
    if asked:
        say(f"weightkinds {__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Declare what a weight column means; then check, convert and fit.

    \b
    Example:
      weightkinds fit beetles.csv --successes killed --trials n --terms dose

    Exit status: 0 fine; 1 invalid data, a refusal or no estimate; 2 wrong usage or a file or
    database that cannot be read.
    """
