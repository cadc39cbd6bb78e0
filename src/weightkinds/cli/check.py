"""The command that checks a table."""

from fractions import Fraction
from typing import TYPE_CHECKING, Annotated

import typer

from weightkinds.cli.flags import ChecksDataset, files_in_flags
from weightkinds.cli.root import AsJson, Scheduler, TableInput, app, text_flag
from weightkinds.cli.terminal import REFUSED, exit_statuses, require_usable_outputs, say, show
from weightkinds.display import counted
from weightkinds.errors import InvalidOption

if TYPE_CHECKING:
    from weightkinds.validation import Report


@app.command(cls=ChecksDataset)
def check(
    context: typer.Context,
    file: TableInput,
    rejects: Annotated[str | None, text_flag("FILE", "Write the rows that break a rule.")] = None,
    reasons: Annotated[
        str | None, text_flag("NAME", "Add this column to --rejects, with each row's rule.")
    ] = None,
    valid: Annotated[str | None, text_flag("FILE", "Write the other rows.")] = None,
    tolerate: Annotated[
        float | None, text_flag("SHARE", "Exit with 0 if at most this share of the rows is bad.")
    ] = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Report every rule that a table breaks.

    \b
    Examples:
      weightkinds check beetles.csv --successes killed --trials n
      weightkinds check log.csv.gz --layout log.toml --rejects bad.csv --valid good.parquet
      weightkinds check postgres://me@host/shop --table offers --layout l.toml --tolerate 0.001
    """
    with exit_statuses(as_json):
        from weightkinds.cli.inputs import scanned

        if reasons is not None and not (rejects and reasons.strip()):
            raise InvalidOption("--reasons needs the name of a column, and --rejects to hold it.")
        if tolerate is not None and not 0 <= tolerate <= 1:
            raise InvalidOption("--tolerate takes a share from 0 to 1, such as 0.01 for 1%.")
        if (rejects or valid) and "response" in context.meta.get("selection", {}):
            raise InvalidOption("--rejects and --valid write whole rows: drop --response.")
        require_usable_outputs(file, as_json, rejects, valid, reads=files_in_flags(context))
        with scanned(context, file, scheduler=scheduler, warn_of_dropped=False) as table:
            report = table.write_checked(rejects=rejects, valid=valid, reasons=reasons)

    passes, text, document = report.ok, str(report), report.to_dict()
    if tolerate is not None:
        passes, verdict = _tolerated(report, tolerate)
        document |= {"n_broken": report.n_broken, "tolerated": passes}
        if not report.ok:
            text += f"\n\n{verdict}"
    if "-" in (rejects, valid):
        say(text, error=True)
    else:
        show(as_json, lambda: document, text)
    raise typer.Exit(0 if passes else REFUSED)


def _tolerated(report: "Report", share: float) -> tuple[bool, str]:
    """Whether the bad rows are few enough, and a sentence that says so."""
    if report.table_faults:
        return False, "Not tolerated: the table as a whole breaks a rule."
    bad = report.n_broken - report.n_dropped  # The user has already accepted dropped rows.
    # The share is taken as it was typed: in floating point, 0.29 × 100 is less than 29.
    allowed = int(Fraction(str(share)) * report.n_rows)
    verdict = "Tolerated" if bad <= allowed else "Not tolerated"
    found = f"{counted(bad, 'bad row')} in {report.n_rows:,}"
    return bad <= allowed, f"{verdict}: {found}, and --tolerate allows {allowed:,}."
