"""The command that fits a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from weightkinds.cli.flags import ReadsDataset, files_in_flags, number_or_word
from weightkinds.cli.root import AsJson, Dispersion, Scheduler, TableInput, Terms, app, text_flag
from weightkinds.cli.terminal import exit_statuses, require_usable_outputs, say, show
from weightkinds.display import listing, quote
from weightkinds.errors import InvalidOption, UnwritableFile

if TYPE_CHECKING:
    from weightkinds.families import Family
    from weightkinds.glm.results import Fit
    from weightkinds.layouts import Layout


@app.command(cls=ReadsDataset)
def fit(
    context: typer.Context,
    file: TableInput,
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
    cov: Annotated[
        str, text_flag("KIND", "model, or HC0 to HC3 for robust standard errors.")
    ] = "model",
    cluster: Annotated[
        str | None, text_flag("COLUMN", "The independent units. Gives CR2, unless --cov is set.")
    ] = None,
    strata: Annotated[str | None, text_flag("COLUMN", "A survey's strata.")] = None,
    groups: Annotated[
        str | None, text_flag("COLUMN", "The groups, for a fitter such as mixed.")
    ] = None,
    missing: Annotated[str, text_flag("RULE", "raise, or drop incomplete rows.")] = "raise",
    separated: Annotated[
        str, text_flag("RULE", "raise, or drop the rows that separation fits perfectly.")
    ] = "raise",
    start: Annotated[str | None, text_flag("A,B,...", "Coefficients to start from.")] = None,
    fitter: Annotated[str, text_flag("NAME", "One of `weightkinds fitters`.")] = "native",
    fitter_option: Annotated[
        list[str] | None,
        text_flag("NAME=VALUE", "A setting of the fitter, as in alpha=0.1. Can be repeated."),
    ] = None,
    effect: Annotated[
        list[str] | None, text_flag("COLUMN", "Add this column's average marginal effect.")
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
      weightkinds fit metrics.parquet --response ctr --terms arm
    """
    with exit_statuses(as_json):
        from weightkinds.cli.inputs import require_one_response, scanned
        from weightkinds.glm.fitting.registry import configured
        from weightkinds.glm.formula.parsing import named_columns
        from weightkinds.glm.results.pipeline import fitted_scan

        require_usable_outputs(file, as_json, plot, save, reads=files_in_flags(context))
        if plot and Path(plot).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise UnwritableFile(f"The name {quote(plot)} must end in .png, .svg or .pdf.")
        column_options = {"offset": offset, "cluster": cluster, "strata": strata, "groups": groups}
        options: dict[str, Any] = column_options | {
            "link": link,
            "dispersion": number_or_word(dispersion),
            "cov": cov,
            "missing": missing,
            "separated": separated,
            "start": start.split(",") if start else None,
            "fitter": configured(fitter, fitter_option or []),
        }
        columns, uses_all_columns = named_columns(terms)
        columns += [name for name in column_options.values() if name]

        with scanned(context, file, columns, not uses_all_columns, scheduler) as table:
            layout = table.layout
            require_one_response(layout, "A fit")
            options["family"] = _family(layout, family, parameter) if parameter else family
            right_side = _without_response(terms, layout)
            with fitted_scan(table, right_side, all_rows=bool(plot), **options) as live:
                result = live.without_rows()
                scale: Any = effect_scale  # `effect` checks it.
                effects = [live.effect(_as_in_model(live, n), scale=scale) for n in effect or []]
                tests = live.anova() if anova else None
                if plot:
                    _plot(live, plot, plot_x)

        parts: list[object] = [result, *effects]
        added: dict[str, Any] = {}
        if effects:
            added["effects"] = [each.plain() for each in effects]
        if tests is not None:
            parts.append(tests)
            added["anova"] = tests.plain()
        text = "\n\n".join(map(str, parts))
        if save:
            result.save(save)
    if save == "-":
        say(text, error=True)
    else:
        show(as_json, lambda: result.to_dict() | added, text)


def _without_response(terms: str, layout: "Layout") -> str:
    """Remove a left side that names the response, in any case."""
    from weightkinds.io.source import name_key

    left, tilde, right = terms.partition("~")
    if tilde and name_key(left.strip(" `")) == name_key(layout.response):
        return right.strip()
    return terms


def _family(layout: "Layout", name: str | None, parameters: Sequence[str]) -> "Family":
    """The family, with the values that --parameter gives."""
    import numpy as np
    import pandas as pd

    from weightkinds.families.registry import choose

    no_rows = pd.DataFrame(dict.fromkeys(layout.columns, np.zeros(0, int)))
    family = choose(name, layout.decode(no_rows), repr(layout))
    for text in parameters:
        parameter, _, value = text.partition("=")
        if parameter not in family.extra:
            raise InvalidOption(
                f"The {family.name} family has no parameter {quote(parameter)}: "
                f"it has {listing(family.extra)}."
            )
        family = family.at(**{parameter: number_or_word(value)})
    return family


def _as_in_model(result: "Fit", name: str) -> str:
    """A column's name as the model spells it."""
    from weightkinds.io.source import name_key

    columns = result.model.columns
    if name in columns:
        return name
    return next((each for each in columns if name_key(each) == name_key(name)), name)


def _plot(result: "Fit", path: str, x: str | None) -> None:
    from weightkinds.io.outputs import whole_or_nothing

    figure = result.plot(_as_in_model(result, x) if x else None)
    with whole_or_nothing(path) as draft:
        figure.savefig(draft, dpi=150)
