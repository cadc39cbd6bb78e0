"""The command that predicts from a saved model."""

from typing import Annotated

import typer
from typer import Argument, Option

from weightkinds.cli.flags import ReadsFile
from weightkinds.cli.root import AsJson, Input, app, text_flag
from weightkinds.cli.terminal import exit_statuses, require_usable_outputs, say, show
from weightkinds.display import counted, listing


@app.command(cls=ReadsFile)
def predict(
    context: typer.Context,
    model: Annotated[str, Argument(metavar="MODEL", help="What `fit --save` wrote.")],
    file: Input,
    output: Annotated[
        str, Argument(metavar="OUTPUT", help="A .parquet, .csv, .tsv or .xlsx file, or -.")
    ],
    rejects: Annotated[
        str | None, text_flag("FILE", "Write here the rows that cannot be predicted, and go on.")
    ] = None,
    unit: Annotated[
        str | None, text_flag("NAME", "Such as probability, successes, rate, count or link.")
    ] = None,
    level: Annotated[
        float | None, Option(metavar="NUMBER", help="Add errors and intervals, as for 0.95.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a table again, with a saved model's predictions.

    \b
    Example:
      weightkinds predict model.json doses.csv predicted.csv --level 0.95 --rejects bad.csv
    """
    with exit_statuses(as_json):
        from weightkinds.cli.inputs import watched
        from weightkinds.glm.results import load
        from weightkinds.glm.results.file_prediction import predict_file, wanted_columns

        require_usable_outputs(file, as_json, output, rejects, reads=[model])
        request = load(model).request(unit=unit, level=level, invalid="missing")
        wanted = wanted_columns(request, [output, rejects] if rejects else [output])
        with watched(context, file, wanted) as source:
            columns, report = predict_file(request, source, wanted, output, rejects)
    rejected = report.n_broken
    rows = report.n_rows - rejected
    text = f"Wrote {counted(rows, 'row')} with {listing(columns)} to {output}."
    if rejects:
        text += f"\nSet aside {counted(rejected, 'row')} in {rejects}."
    if not report.ok:
        text += f"\n\n{report}"
    if "-" not in (output, rejects):
        values = {"path": output, "n_rows": rows, "columns": columns, "n_rejected": rejected}
        show(as_json, lambda: values | {"violations": report.to_dict()["violations"]}, text)
    elif rejects:
        say(text, error=True)
