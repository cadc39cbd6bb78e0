"""The command that shows what an unexplained weight column could mean."""

from typing import Annotated

import typer

from weightkinds.cli.flags import ReadsFile, number_or_word
from weightkinds.cli.layout_flags import typed_labels
from weightkinds.cli.root import AsJson, Dispersion, Input, Terms, app, text_flag
from weightkinds.cli.terminal import exit_statuses, show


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
    """Fit the model under each meaning that a weight column could have.

    \b
    Example:
      weightkinds diagnose beetles.csv --response killed --weight n --terms dose
    """
    with exit_statuses(as_json):
        from weightkinds import analysis
        from weightkinds.cli.inputs import watched
        from weightkinds.glm.formula.parsing import named_columns
        from weightkinds.io.source import Wanted

        columns, uses_all_columns = named_columns(terms)
        wanted = Wanted(others=[response, weight, *columns], only=not uses_all_columns)
        success, failure = typed_labels([event, nonevent])
        with watched(context, file, wanted) as source, source.whole().cited() as frame:
            diagnosis = analysis.diagnose(
                frame,
                response=response,
                weight=weight,
                terms=terms,
                dispersion=number_or_word(dispersion),
                event=success,
                nonevent=failure,
            )
    show(as_json, diagnosis.to_dict, diagnosis)
