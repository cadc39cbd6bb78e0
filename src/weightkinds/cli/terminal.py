"""Output, progress and exit statuses."""

import json
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import typer

from weightkinds.cli.database import database_file, is_url, without_passwords
from weightkinds.display import printable_lines, quote
from weightkinds.errors import (
    InvalidData,
    InvalidLayout,
    InvalidModel,
    InvalidOption,
    TooLarge,
    UnreadableFile,
    WeightKindsError,
)

REFUSED, MISUSED = 1, 2  # Exit statuses.


def say(text: object, *, error: bool = False) -> None:
    """Print plain text: no markup is read from it, and no control character gets through."""
    stream = sys.stderr if error else sys.stdout
    if stream is None:  # The program was started with this stream closed.
        return
    inert = printable_lines(text)
    encoding = stream.encoding or "utf-8"
    try:
        print(inert.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except BrokenPipeError:
        pass  # Nobody is reading any more, but the job still has its files to finish.
    except OSError as failure:
        if not error:
            say(f"UnwritableFile: Cannot write the result: {failure.strerror}.", error=True)
        raise typer.Exit(MISUSED) from None


def show(as_json: bool, document: Callable[[], Any], text: object) -> None:
    """Print a command's result, as JSON or as text."""
    say(json.dumps(document(), default=str) if as_json else text)


@contextmanager
def exit_statuses(as_json: bool) -> Iterator[None]:
    """Turn our errors into a message and a status. With --json, they are an object as well.

    The outputs that are written inside change together, at the end.
    """
    from weightkinds.io.outputs import together

    try:
        try:
            with warnings.catch_warnings(), together():
                warnings.showwarning = lambda message, *_, **__: say(message, error=True)
                yield
        except MemoryError as error:
            raise TooLarge("The job ran out of memory.") from error
    except WeightKindsError as error:
        name, message = type(error).__name__, str(error)
        if not isinstance(error, InvalidData):  # A URL in the wrong place is quoted as a path.
            message = without_passwords(message)
        say(f"{name}: {message}", error=True)
        if as_json:
            report = error.report.to_dict() if isinstance(error, InvalidData) else {}
            say(json.dumps({"error": name, "message": message, **report}, default=str))
        misused = isinstance(error, InvalidLayout | InvalidModel | InvalidOption | UnreadableFile)
        raise typer.Exit(MISUSED if misused else REFUSED) from None


@contextmanager
def progress(
    done: Callable[[], float], pass_number: Callable[[], int] = lambda: 1
) -> Iterator[None]:
    """On a terminal, a bar that appears once the work has taken a second."""
    if not sys.stderr.isatty():
        yield
        return
    from time import monotonic

    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    start = monotonic()

    def bar() -> Any:
        if monotonic() - start < 1:
            return ""
        line = Table.grid(padding=(0, 1))
        shown = ProgressBar(total=1, completed=done(), width=40, pulse=not 0 < done() < 1)
        line.add_row(shown, f"pass {pass_number()}" if pass_number() > 1 else "")
        return line

    console = Console(stderr=True)
    with Live(get_renderable=bar, console=console, transient=True, redirect_stdout=False):
        yield


def require_usable_outputs(
    source: str, as_json: bool, *outputs: str | None, reads: Sequence[str] = ()
) -> None:
    """Refuse outputs that clash with each other, the source, or the other files that are read."""
    from weightkinds.io import outputs as files

    for path in (*outputs, *reads):
        if path and is_url(path):
            raise InvalidOption(f"{quote(without_passwords(path))} must be a file, not a URL.")
    uses_of_stdout = outputs.count("-")
    if uses_of_stdout > 1 or (uses_of_stdout == 1 and as_json):
        raise InvalidOption("Standard output can hold one table or the JSON, and no more.")
    files.require_apart(outputs, [database_file(source) or source, *reads])
