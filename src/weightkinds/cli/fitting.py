"""The command that fits a model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from weightkinds.cli.flags import ReadsDataset, rule_or_number
from weightkinds.cli.root import AsJson, Dispersion, Input, Scheduler, Terms, app, text_flag
from weightkinds.cli.terminal import exit_statuses, require_apart, show
from weightkinds.display import quote
from weightkinds.errors import UnreadableFile

if TYPE_CHECKING:
    from weightkinds.results import Fit


@app.command(cls=ReadsDataset)
def fit(
    context: typer.Context,
    file: Input,
    terms: Terms = "1",
    family: Annotated[str | None, text_flag("NAME", "gaussian, gamma or inverse_gaussian.")] = None,
    link: Annotated[
        str | None, text_flag("NAME", "logit, probit, cloglog, log, identity or inverse.")
    ] = None,
    offset: Annotated[str | None, text_flag("COLUMN", "Add this to the linear predictor.")] = None,
    dispersion: Dispersion = "auto",
    cov: Annotated[str, text_flag("KIND", "model, or HC0 to HC3 for robust errors.")] = "model",
    cluster: Annotated[str | None, text_flag("COLUMN", "The independent units.")] = None,
    strata: Annotated[str | None, text_flag("COLUMN", "A survey's strata.")] = None,
    missing: Annotated[str, text_flag("RULE", "raise, or drop incomplete rows.")] = "raise",
    start: Annotated[str | None, text_flag("A,B,...", "Coefficients to start from.")] = None,
    fitter: Annotated[str, text_flag("NAME", "One of `weightkinds fitters`.")] = "native",
    plot: Annotated[str | None, text_flag("FILE", "Draw the fit as .png, .svg or .pdf.")] = None,
    plot_x: Annotated[str | None, text_flag("COLUMN", "The covariate to draw against.")] = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Fit a generalised linear model.

    \b
    Examples:
      weightkinds fit beetles.csv --successes killed --trials n --terms dose --plot fit.png
      weightkinds fit claims.xlsx --count claims --exposure years --terms "age + region" --json
    """
    names = ("family", "link", "offset", "cov", "cluster", "strata", "missing")
    options = {name: context.params[name] for name in names}
    options |= {"start": start and start.split(","), "fitter": fitter}
    options["dispersion"] = rule_or_number(dispersion)
    with exit_statuses(as_json):
        require_apart(file, as_json, plot)
        result = _fit(context, file, terms, scheduler, options)
        if plot:
            _plot(result, plot, plot_x)
        show(as_json, result.to_dict, result)


def _fit(
    context: typer.Context, path: str, terms: str, scheduler: str | None, options: dict[str, Any]
) -> "Fit":
    from weightkinds.cli.jobs import pooled, source_of
    from weightkinds.files.reading import citing, layout_of, read_frame
    from weightkinds.files.source import fold
    from weightkinds.formula.parsing import named_columns
    from weightkinds.results import fit
    from weightkinds.validation import validate

    columns, has_dot = named_columns(terms)
    columns += [options[name] for name in ("offset", "cluster", "strata") if options[name]]
    with source_of(context, path, columns, only=not has_dot) as source:
        layout = layout_of(source)
        left, tilde, right = terms.partition("~")
        terms = (
            right.strip() if tilde and fold(left.strip(" `")) == fold(layout.response) else terms
        )
        if scheduler or (Path(path).is_dir() and "sampling" not in layout.roles):
            by = None if has_dot else [name for name in columns if name not in layout.columns]
            return fit(pooled(source, "compress", by, scheduler), terms, **options)
        frame, lines = read_frame(source)
        with citing(lines):
            return fit(validate(frame, layout), terms, **options)


def _plot(result: "Fit", path: str, x: str | None) -> None:
    from weightkinds.files.source import fold
    from weightkinds.files.writing import whole_or_nothing
    from weightkinds.formula.parsing import named_columns

    spellings = {fold(name): name for name in named_columns(result.terms)[0]}
    figure = result.plot(x and spellings.get(fold(x), x))
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UnreadableFile(f"The name {quote(path)} must end in .png, .svg or .pdf.")
    with whole_or_nothing(path) as draft:
        figure.savefig(draft, dpi=150)
