"""The command that describes a table."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from weightkinds.cli.flags import ReadsDataset
from weightkinds.cli.root import AsJson, TableInput, app, text_flag
from weightkinds.cli.terminal import exit_statuses, show

if TYPE_CHECKING:
    from weightkinds.engines import Scan
    from weightkinds.errors import InvalidData
    from weightkinds.glm.inference.tables import Table
    from weightkinds.layouts import Layout
    from weightkinds.validation import Dataset


@app.command(cls=ReadsDataset)
def describe(
    context: typer.Context,
    file: TableInput,
    variable: Annotated[
        list[str] | None, text_flag("COLUMN", "Describe only this column. Can be repeated.")
    ] = None,
    by: Annotated[
        list[str] | None, text_flag("COLUMN", "Divide the rows by this column. Can be repeated.")
    ] = None,
    level: Annotated[
        float | None,
        typer.Option(metavar="LEVEL", help="Give confidence intervals, such as 0.95."),
    ] = None,
    totals: Annotated[
        bool, typer.Option("--totals", help="Give the total of each --variable.")
    ] = False,
    quantile: Annotated[
        list[float] | None,
        typer.Option(metavar="P", help="Give this quantile of each --variable. Can be repeated."),
    ] = None,
    crosstab: Annotated[
        bool, typer.Option("--crosstab", help="Count by two --variable, and test independence.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Give weighted means, standard errors, totals, quantiles or a crosstab.

    \b
    Examples:
      weightkinds describe beetles.csv --successes killed --trials n
      weightkinds describe people.csv --layout survey.toml --variable income --by region --json
      weightkinds describe people.csv --sampling pw --variable income --quantile 0.5
      weightkinds describe people.csv --sampling pw --variable sex --variable vote --crosstab
    """
    with exit_statuses(as_json):
        from weightkinds.cli.inputs import scanned
        from weightkinds.errors import InvalidData

        tabulate = _tabulation(variable or [], by, level, totals, quantile or [], crosstab)
        named = [*(variable or []), *(by or [])]
        with scanned(context, file, named, only=bool(variable)) as rows:
            data = rows.collect()
            try:
                table = tabulate(data)
            except InvalidData as error:
                raise _with_lines(error, rows, tabulate) from None
    show(as_json, lambda: _document(data, table), table.text())


def _tabulation(
    variables: list[str],
    by: list[str] | None,
    level: float | None,
    totals: bool,
    shares: list[float],
    crosstab: bool,
) -> Callable[["Dataset[Layout]"], "Table"]:
    """The function that the flags ask for. Wrong flags are refused before the file is read."""
    from weightkinds import analysis
    from weightkinds.errors import InvalidOption

    flags = {"--totals": totals, "--quantile": shares, "--crosstab": crosstab}
    chosen = [flag for flag, given in flags.items() if given]
    if not chosen:
        return partial(analysis.describe, columns=variables or None, by=by, level=level)
    if len(chosen) > 1:
        raise InvalidOption(f"{chosen[0]} and {chosen[1]} make different tables. Give one of them.")
    if crosstab:
        if len(variables) != 2:
            raise InvalidOption("--crosstab needs --variable twice: the rows, then the columns.")
        if level is not None:
            raise InvalidOption("A crosstab has no intervals, so it takes no --level.")
        return partial(analysis.crosstab, rows=variables[0], columns=variables[1], by=by)
    if not variables:
        raise InvalidOption(f"{chosen[0]} needs at least one --variable.")
    level = 0.95 if level is None else level
    if totals:
        return partial(analysis.totals, columns=variables, by=by, level=level)
    return partial(analysis.quantiles, columns=variables, at=shares, by=by, level=level)


def _with_lines(
    error: "InvalidData", rows: "Scan[Layout]", tabulate: Callable[["Dataset[Layout]"], "Table"]
) -> "InvalidData":
    """The same fault, found again in the file's blocks. Only these know their line numbers."""
    from weightkinds.errors import InvalidData, WeightKindsError

    def try_block(block: "Dataset[Layout]") -> bool:
        try:
            tabulate(block)
        except InvalidData:
            raise
        except WeightKindsError:
            pass  # A block alone need not be a valid design, or have any rows to describe.
        return True

    try:
        with rows.in_passes(lambda batches, head, cells: batches.fold(try_block, all), None):
            return error
    except InvalidData as located:
        return located


def _document(data: "Dataset[Layout]", table: "Table") -> dict[str, Any]:
    from weightkinds.analysis import Crosstab

    document = {"layout": data.layout.to_dict()} | table.plain()
    if isinstance(table, Crosstab):
        document["tests"] = table.tests.plain()["rows"]
    return document
