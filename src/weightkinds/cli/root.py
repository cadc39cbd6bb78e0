"""The program itself, and the parameters that several commands declare."""

from typing import Annotated, Any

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


def text_flag(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help)


Input = Annotated[
    str, Argument(metavar="FILE", help="A table, a Parquet folder, a pattern, or - for a pipe.")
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

    Exit status: 0 fine; 1 invalid data, a refusal or no estimate; 2 wrong usage or an unreadable
    file.
    """
