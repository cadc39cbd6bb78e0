"""Refuse a total in the last row of a Parquet, Stata, SPSS or SAS file.

These files have typed columns, so the data model's rule for frames applies: the row has a total's
label, and equals the sum of the others. Text files and sheets have a stricter rule, in `grids`.
"""

import warnings
from pathlib import Path

from weightkinds.display import quote
from weightkinds.errors import UnreadableFile
from weightkinds.io.options import ReadOptions, option


def drop_or_refuse(path: Path, label: str, options: ReadOptions) -> None:
    """Deal with a file whose last row is a total. If this returns, the caller drops the row."""
    if not options.get("drop_totals"):
        where = f"The last row of {quote(path)}"
        raise total_refusal(where, label, option("drop_totals", True))
    message = f"Left out the last row of {quote(path)}, a total labelled {quote(label)}."
    warnings.warn(message, stacklevel=2)


def total_refusal(where: str, label: str, remedy: str) -> UnreadableFile:
    """The error for a row that looks like a total. `remedy` is the option that leaves it out."""
    labelled = f"labelled {quote(label)}" if label else "with no label"
    return UnreadableFile(
        f"{where[0].upper()}{where[1:]} looks like a total, {labelled}. Read as data, a total "
        f"would count other rows twice.\nHint: pass {remedy} to leave such rows out, or "
        f"{option('keep_totals', True)} if they are data."
    )
