"""The commands that check, convert and diagnose a table."""

from typing import Annotated

import typer
from typer import Argument

from weightkinds.cli.flags import (
    ChecksDataset,
    ReadsDataset,
    ReadsFile,
    files_in_flags,
    labels,
    rule_or_number,
)
from weightkinds.cli.root import AsJson, Dispersion, Input, Scheduler, Terms, app, text_flag
from weightkinds.cli.terminal import REFUSED, exit_statuses, require_apart, say, show
from weightkinds.display import counted


@app.command(cls=ChecksDataset)
def check(
    context: typer.Context,
    file: Input,
    rejects: Annotated[str | None, text_flag("FILE", "Write the rows that break a rule.")] = None,
    valid: Annotated[str | None, text_flag("FILE", "Write the other rows.")] = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Report every rule that a table breaks.

    \b
    Examples:
      weightkinds check beetles.csv --successes killed --trials n
      weightkinds check log.csv.gz --layout log.toml --rejects bad.csv --valid good.parquet
    """
    with exit_statuses(as_json):
        from weightkinds.cli import jobs

        require_apart(file, as_json, rejects, valid, reads=files_in_flags(context))
        report = jobs.check(context, file, rejects, valid, scheduler)
        if "-" in (rejects, valid):
            say(report, error=True)
        else:
            show(as_json, report.to_dict, report)
    raise typer.Exit(0 if report.ok else REFUSED)


@app.command(cls=ReadsDataset)
def convert(
    context: typer.Context,
    file: Input,
    output: Annotated[
        str, Argument(metavar="OUTPUT", help="A .parquet, .csv, .tsv or .xlsx file, or -.")
    ],
    to: Annotated[
        str,
        text_flag(
            "FORM",
            "expanded, compressed, aggregated, binomial, proportion, weighted-bernoulli, "
            "multinomial, weighted-categorical, or a layout in a .toml file.",
        ),
    ],
    by: Annotated[
        list[str] | None,
        text_flag("COLUMN", 'Keep only this covariate. Can be repeated; "" for none.'),
    ] = None,
    id: Annotated[str | None, text_flag("COLUMN", "Number each expanded copy of each row.")] = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Write a table in another form, exactly or not at all.

    \b
    Examples:
      weightkinds convert beetles.csv rows.parquet --successes killed --trials n --to expanded
      weightkinds convert rows.parquet groups.csv --to aggregated --by dose
    """
    with exit_statuses(as_json):
        from weightkinds.cli import jobs

        target_file = [to] if to.lower().endswith(".toml") else []
        require_apart(file, as_json, output, reads=[*files_in_flags(context), *target_file])
        layout, rows = jobs.convert(context, file, output, to, by, id, scheduler)
    if output != "-":
        values = {"path": output, "n_rows": rows, "layout": layout.to_dict()}
        show(as_json, lambda: values, f"Wrote {counted(rows, 'row')} of {layout!r} to {output}.")


@app.command(cls=ReadsFile)
def diagnose(
    context: typer.Context,
    file: Input,
    response: Annotated[str, text_flag("COLUMN", "The response.")],
    weight: Annotated[str, text_flag("COLUMN", "The weight whose meaning is unknown.")],
    terms: Terms = "1",
    dispersion: Dispersion = "auto",
    event: Annotated[str | None, text_flag("LABEL", "The response that is a success.")] = None,
    nonevent: Annotated[str | None, text_flag("LABEL", "The response that is a failure.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show every reading of an unexplained weight column.

    \b
    Example:
      weightkinds diagnose beetles.csv --response killed --weight n --terms dose
    """
    options = {
        "response": response,
        "weight": weight,
        "terms": terms,
        "dispersion": rule_or_number(dispersion),
    }
    options |= dict(zip(("event", "nonevent"), labels(event, nonevent), strict=True))
    with exit_statuses(as_json):
        from weightkinds.cli import jobs

        diagnosis = jobs.diagnose(context, file, options)
    show(as_json, diagnosis.to_dict, diagnosis)


@app.command()
def fitters(as_json: AsJson = False) -> None:
    """List the installed fitters, and any plugin that failed to load.

    \b
    Example:
      weightkinds fitters --json
    """
    from weightkinds.glm.fitting import fitters

    found = fitters()
    values = {name: info.to_dict() for name, info in found.items()}
    show(as_json, lambda: values, "\n".join(map(str, found.values())))
