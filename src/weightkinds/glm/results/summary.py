"""A fit as a table, and in words."""

from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.display import Readable, counted, figure, listing, printable, quote, text_table
from weightkinds.errors import Unsupported
from weightkinds.glm.inference.goodness import GoodnessOfFit
from weightkinds.glm.inference.statistics import MODEL_BASED, Method
from weightkinds.glm.inference.uncertainty import Uncertainty
from weightkinds.glm.model.model import Model
from weightkinds.glm.results.facts import Facts


class Text(str):
    """Text that shows as itself at the prompt and in notebooks."""

    __repr__ = str.__str__
    _repr_html_ = Readable._repr_html_


def coefficient_table(
    model: Model,
    uncertainty: Uncertainty,
    coef: "pd.Series[float]",
    se: "pd.Series[float]",
    level: float,
) -> pd.DataFrame:
    estimate, error = coef.to_numpy(), se.to_numpy()
    interval = uncertainty.interval(estimate, error, level)
    with np.errstate(all="ignore"):
        statistic = estimate / error
        columns = {"coef": estimate, "se": error, "statistic": statistic}
        columns["p_value"] = uncertainty.p_value(statistic)
        columns |= {"lower": interval["lower"], "upper": interval["upper"]}
        of_logs = {"probability": "risk"}.get(model.units[0], model.units[0])
        if ratio := {"logit": "odds", "log": of_logs}.get(model.link.name):
            for name, source in (("", "coef"), ("_lower", "lower"), ("_upper", "upper")):
                columns[f"{ratio}_ratio{name}"] = np.exp(columns[source])
    return pd.DataFrame(columns, coef.index.rename("term"))


def summarise(model: Model, fact: Facts, values: dict[str, Any]) -> Text:
    """`values` has the statistics that the fit defines."""
    method: Method = fact("method")
    terms = method.terms
    right = terms.partition("~")[2].strip() if "~" in terms.partition("(")[0] else ""
    family = ("quasi-" if method.quasi else "") + model.family.name.replace("_", " ")
    title = f"{model.layout.response} ~ {right or terms}"
    sections = [
        printable(f"{title}  ({family}, {model.link.name} link, fitter {method.fitter})"),
        _labelled(_assumptions(model, fact, values)),
        _coefficients(model, fact, values),
        _labelled(_statistics(model, method, values)),
    ]
    return Text("\n\n".join(section for section in sections if section))


def _assumptions(model: Model, fact: Facts, values: dict[str, Any]) -> dict[str, str]:
    layout, method = model.layout, fact("method")
    lines = {
        "Weights": "; ".join(layout.meanings()) or "none",
        "Records": f"{values['n_obs']:,} in {counted(fact('n_rows'), 'row')}; a record is "
        + layout.record,
    }
    if values["n_dropped"]:
        lines["Dropped"] = f"{counted(values['n_dropped'], 'row')} with a missing covariate"
    if model.offset:
        lines["Offset"] = quote(model.offset)
    if method.groups:
        lines["Groups"] = quote(method.groups)
    if method.estimator != "ml":
        contrast = "" if "log_likelihood" in values else ", not maximum likelihood"
        lines["Estimator"] = printable(method.estimator) + contrast
    if parameters := fact("parameters"):
        lines["Parameters"] = "; ".join(
            _parameter(model, name, value, name in method.estimated)
            for name, value in parameters.items()
        )
    if "dispersion" in values and not layout.survey:
        lines["Dispersion"] = f"{figure(values['dispersion'])}, {method.dispersion}"
    try:
        lines["Standard errors"] = f"{method.errors}; {_tests(fact('uncertainty').df)}"
    except Unsupported as reason:
        lines["Standard errors"] = f"not available. {str(reason).splitlines()[0]}"
    return lines


def _parameter(model: Model, name: str, value: float, estimated: bool) -> str:
    text = f"{printable(name)} = {figure(value)}, {'estimated' if estimated else 'as given'}"
    if name in model.family.extra and value == model.family.extra[name].limit:
        return f"{text}: on its boundary, so this is the {model.family.extra[name].simpler} model"
    return text


def _tests(df: float) -> str:
    if not df:
        return "no tests or intervals, because the coefficients use up the design's degrees of freedom"
    return "z tests" if df == np.inf else f"t tests on {df:,} df"


def _coefficients(model: Model, fact: Facts, values: dict[str, Any]) -> str:
    coef = pd.Series(np.asarray(fact("coef"), float), model.coefficients.names)
    if "se" not in values:
        return text_table(["", "coef"], coef.items())
    uncertainty, se = fact("uncertainty"), pd.Series(values["se"], coef.index, float)
    table = coefficient_table(model, uncertainty, coef, se, 0.95)
    header = ["", "coef", "se", "z" if uncertainty.df == np.inf else "t", "p", "[2.5%", "97.5%]"]
    rows = [
        [term, b, error, _digits(z, ".2f"), _digits(p, ".3g") if p else "<1e-300", lower, upper]
        for term, b, error, z, p, lower, upper, *_ in table.itertuples(name=None)
    ]
    return text_table(header, rows)


def _digits(value: float, form: str) -> str:
    return "" if np.isnan(value) else format(value, form)


def _statistics(model: Model, method: Method, values: dict[str, Any]) -> dict[str, str]:
    lines = {}
    if values["aliased"]:
        names = listing(values["aliased"], most=len(values["aliased"]))
        lines["Aliased"] = f"{names}: dropped, because earlier columns determine them"
    errors = values.get("se", {})
    if blank := [t for t, se in errors.items() if se is None and t not in values["aliased"]]:
        lines["Note"] = (
            f"the standard error of {listing(blank)} cannot be estimated. This happens when one "
            "cluster or one record alone determines a coefficient, or a replicate has no "
            "estimate of it."
        )
    if "deviance" in values and not model.layout.survey:
        lines["Deviance"] = f"{figure(values['deviance'])} on {values['df_resid']:,} df"
        if "null_deviance" in values:
            lines["Deviance"] += f"; null deviance {figure(values['null_deviance'])}"
    if "goodness_of_fit" in values:
        test = GoodnessOfFit(**values["goodness_of_fit"])
        warning = f"; {test.warning}" if test.warning else ""
        lines["Goodness of fit"] = f"p = {test.p_value:.3g}{warning}"
        if method.errors == MODEL_BASED and test.p_value < 1e-3 and test.statistic > 1.5 * test.df:
            lines["Hint"] = _overdispersion(model, test)
    if "log_likelihood" in values:
        likelihood, aic, bic = (figure(values[name]) for name in ("log_likelihood", "aic", "bic"))
        lines["Likelihood"] = f"log-likelihood {likelihood}; AIC {aic}; BIC {bic}"
    return lines


def _overdispersion(model: Model, test: GoodnessOfFit) -> str:
    remedies = [*filter(None, [model.family.if_overdispersed]), 'dispersion="pearson"', 'cov="HC3"']
    return (
        f"the data vary {test.statistic / test.df:.2g} times as much as the model allows, so the "
        f"standard errors are too small. If no term is missing, this is overdispersion: pass "
        f"{' or '.join(remedies)}."
    )


def _labelled(lines: dict[str, str]) -> str:
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    return "\n".join(
        fill(text, 100, initial_indent=f"{label}:".ljust(17), subsequent_indent=" " * 17, **options)
        for label, text in lines.items()
    )
