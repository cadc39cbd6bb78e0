"""The command line: flags and printing. To start quickly, commands import the library late."""

import gc
import os
import signal
import sys

# Each module adds its command to `app`.
from weightkinds.cli import check, convert, describe, diagnose, fit, fitters, predict  # noqa: F401
from weightkinds.cli.root import app

__all__ = ["app", "main"]


def main() -> None:
    """Run the command in `sys.argv`."""
    # Importing pandas and the rest makes many lasting objects. Sweeping them for garbage, as they
    # are made and again at exit, only slows the command.
    gc.set_threshold(100_000, 50, 50)
    # Arrow's allocator would set a gigabyte aside at once, which counts against a limit on memory.
    os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "128MiB")
    # Leaving by an exception removes the drafts of the outputs, as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        # On Windows, Typer would take the ~ of a formula for the home folder.
        app(prog_name="weightkinds", windows_expand_args=False)
    finally:
        gc.freeze()
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:  # It has been dealt with, and Python would report it again at exit.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
