"""The command line. Modules here import the library only inside functions, to start quickly."""

import gc

from weightkinds.cli import commands, fitting  # Each adds its commands to the program.
from weightkinds.cli.root import app

__all__ = ["app", "commands", "fitting", "main"]


def main() -> None:
    # Importing pandas and the rest makes many lasting objects. Sweeping them for garbage, as they
    # are made and again at exit, only slows the command.
    gc.set_threshold(100_000, 50, 50)
    try:
        app(prog_name="weightkinds")
    finally:
        gc.freeze()
