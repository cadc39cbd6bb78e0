"""The command that fits a model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from weightkinds.cli.flags import ReadsDataset, files_in_flags, rule_or_number
from weightkinds.cli.root import AsJson, Dispersion, Input, Scheduler, Terms, app, text_flag
from weightkinds.cli.terminal import exit_statuses, require_apart, say, show
from weightkinds.display import quote
from weightkinds.errors import UnwritableFile

if TYPE_CHECKING:
    from weightkinds.glm.results import Fit


@app.command(cls=ReadsDataset)
def fit(
    context: typer.Context,
    file: Input,
    terms: Terms = "1",
    family: Annotated[
        str | None, text_flag("NAME", "Such as negative_binomial, beta_binomial or gamma.")
    ] = None,
    parameter: Annotated[
        list[str] | None,
        text_flag("NAME=VALUE", "Fix a parameter of the family, as in power=1.5."),
    ] = None,
    link: Annotated[
        str | None, text_flag("NAME", "Such as logit, probit, cloglog, log or identity.")
    ] = None,
    offset: Annotated[str | None, text_flag("COLUMN", "Add this to the linear predictor.")] = None,
    dispersion: Dispersion = "auto",
    cov: Annotated[str, text_flag("KIND", "model, or HC0 to HC3 for robust errors.")] = "model",
    cluster: Annotated[str | None, text_flag("COLUMN", "The independent units.")] = None,
    strata: Annotated[str | None, text_flag("COLUMN", "A survey's strata.")] = None,
    groups: Annotated[
        str | None, text_flag("COLUMN", "The groups, for a fitter such as mixed.")
    ] = None,
    missing: Annotated[str, text_flag("RULE", "raise, or drop incomplete rows.")] = "raise",
    start: Annotated[str | None, text_flag("A,B,...", "Coefficients to start from.")] = None,
    fitter: Annotated[str, text_flag("NAME", "One of `weightkinds fitters`.")] = "native",
    effect: Annotated[
        list[str] | None, text_flag("COLUMN", "Add this column's average effect.")
    ] = None,
    effect_scale: Annotated[str, text_flag("SCALE", "difference or ratio.")] = "difference",
    anova: Annotated[bool, typer.Option("--anova", help="Add a test of each term.")] = False,
    save: Annotated[
        str | None, text_flag("FILE", "Save the model as JSON, to predict with.")
    ] = None,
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
      weightkinds fit visits.csv --outcome bought --terms arm --cluster user --effect arm --anova
    """
    names = ("family", "link", "offset", "cov", "cluster", "strata", "groups", "missing")
    options = {name: context.params[name] for name in names}
    options |= {"start": start and start.split(","), "fitter": fitter}
    options["dispersion"] = rule_or_number(dispersion)
    with exit_statuses(as_json):
        from weightkinds.cli.fitted import fitted
        from weightkinds.glm.results import Estimate
        from weightkinds.glm.results.facts import Recorded

        require_apart(file, as_json, plot, save, reads=files_in_flags(context))
        with fitted(context, file, terms, scheduler, bool(plot), parameter or [], options) as live:
            result = Estimate(live.model, Recorded.of(live.fact))
            scale: Any = effect_scale
            effects = [live.effect(_model_column(live, name), scale=scale) for name in effect or []]
            tests = [live.anova()] if anova else []
            if plot:
                _plot(live, plot, plot_x)
        text = "\n\n".join(map(str, [result, *effects, *tests]))
        added: dict[str, Any] = {"effects": [each.plain() for each in effects]} if effects else {}
        added |= {"anova": tests[0].plain()} if tests else {}
        if save:
            result.save(save)
    if save == "-":
        say(text, error=True)
    else:
        show(as_json, lambda: result.to_dict() | added, text)


def _model_column(result: "Fit", name: str) -> str:
    """The column as the model spells it."""
    from weightkinds.io.source import fold

    columns = result.model.columns
    return name if name in columns else {fold(each): each for each in columns}.get(fold(name), name)


def _plot(result: "Fit", path: str, x: str | None) -> None:
    from weightkinds.io.outputs import whole_or_nothing

    figure = result.plot(x and _model_column(result, x))
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UnwritableFile(f"The name {quote(path)} must end in .png, .svg or .pdf.")
    with whole_or_nothing(path) as draft:
        figure.savefig(draft, dpi=150)
