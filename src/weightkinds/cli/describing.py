"""The command that describes a table."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from weightkinds.cli.flags import ReadsDataset
from weightkinds.cli.root import AsJson, Input, app, text_flag
from weightkinds.cli.terminal import exit_statuses, show

if TYPE_CHECKING:
    import pandas as pd


@app.command(cls=ReadsDataset)
def describe(
    context: typer.Context,
    file: Input,
    variable: Annotated[
        list[str] | None, text_flag("COLUMN", "Describe only this column. Can be repeated.")
    ] = None,
    by: Annotated[
        list[str] | None, text_flag("COLUMN", "Divide the rows by this column. Can be repeated.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Give the mean, error, spread and quartiles of each column, as its weights mean them.

    \b
    Examples:
      weightkinds describe beetles.csv --successes killed --trials n
      weightkinds describe people.csv --layout survey.toml --variable income --by region --json
    """
    with exit_statuses(as_json):
        from weightkinds.analysis import describe
        from weightkinds.cli.jobs import source_of
        from weightkinds.io.reading import layout_of
        from weightkinds.validation import validate

        named = [*(variable or []), *(by or [])]
        with (
            source_of(context, file, named, only=bool(variable)) as source,
            source.whole().cited() as frame,
        ):
            data = validate(frame, layout_of(source))
            table = describe(data, variable or None, by=by)
    show(as_json, lambda: {"layout": data.layout.to_dict(), "rows": _rows(table)}, table.text())


def _rows(table: "pd.DataFrame") -> Any:
    """JSON has no NaN and no infinity."""
    known = table.notna() & ~table.isin([float("inf"), -float("inf")])
    return table.astype(object).where(known, None).to_dict("records")
