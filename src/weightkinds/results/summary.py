"""A fit as a table, as plain values, and in words."""

from contextlib import suppress
from dataclasses import asdict
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.display import Readable, counted, figure, listing, printable, quote, text_table
from weightkinds.errors import Unsupported
from weightkinds.inference.goodness import GoodnessOfFit
from weightkinds.inference.statistics import Inference

_ATTRIBUTES = (
    *("terms", "family", "link", "fitter", "coef", "se", "aliased", "n_obs", "n_dropped"),
    *("df_resid", "dispersion", "deviance", "null_deviance", "pearson_chi2", "log_likelihood"),
    *("log_kernel", "aic", "bic"),
)
_MEANINGS = {
    "trials": "counts binomial trials",
    "failures": "counts the trials that failed",
    "exposure": "is the exposure, so the model is for the rate",
    "precision": "is a relative precision, and adds no records",
    "variance": "is each value's known variance",
    "standard_error": "is each value's known standard error",
    "n": "counts the values behind each mean",
    "frequency": "counts copies of the row",
    "sampling": "is a survey weight, and adds no records",
}


class Text(str):
    """Text that shows as itself at the prompt and in notebooks."""

    __repr__ = str.__str__
    _repr_html_ = Readable._repr_html_


def coefficient_table(
    inference: Inference, coef: "pd.Series[float]", se: "pd.Series[float]", level: float
) -> pd.DataFrame:
    estimate, error = coef.to_numpy(), se.to_numpy()
    reach = inference.quantile(level) * error
    with np.errstate(all="ignore"):
        statistic = estimate / error
        columns = {
            "coef": estimate,
            "se": error,
            "statistic": statistic,
            "p_value": inference.p_value(statistic),
            "lower": estimate - reach,
            "upper": estimate + reach,
        }
        spec = inference.spec
        of_logs = "rate_ratio" if spec.family.discrete else "mean_ratio"
        if ratio := {"logit": "odds_ratio", "log": of_logs}.get(spec.link.name):
            for name, source in (("", "coef"), ("_lower", "lower"), ("_upper", "upper")):
                columns[ratio + name] = np.exp(columns[source])
    return pd.DataFrame(columns, coef.index.rename("term"))


def plain_values(fit: Any) -> dict[str, Any]:
    values = {"layout": fit.data.layout.to_dict()}
    for name in _ATTRIBUTES:
        with suppress(Unsupported):
            value = getattr(fit, name)
            if isinstance(value, pd.Series):
                value = {term: None if np.isnan(each) else each for term, each in value.items()}
            values[name] = value
    with suppress(Unsupported):
        values["goodness_of_fit"] = asdict(fit.goodness_of_fit())
    return values


def summarise(inference: Inference, coef: "pd.Series[float]", values: dict[str, Any]) -> Text:
    spec, layout = inference.spec, inference.model.rows.data.layout
    right = spec.terms.partition("~")[2].strip() if "~" in spec.terms.partition("(")[0] else ""
    family = ("quasi-" if spec.quasi else "") + spec.family.name.replace("_", " ")
    title = f"{printable(layout.response)} ~ {printable(right or spec.terms)}"
    sections = [
        f"{title}  ({family}, {spec.link.name} link, fitter {printable(spec.fitter)})",
        _labelled(_assumptions(inference, values)),
        _coefficients(inference, coef, values),
        _labelled(_statistics(inference, values)),
    ]
    return Text("\n\n".join(section for section in sections if section))


def _assumptions(inference: Inference, values: dict[str, Any]) -> dict[str, str]:
    spec, rows = inference.spec, inference.model.rows
    layout = rows.data.layout
    weights = [f"{quote(c)} {_MEANINGS[a]}" for a, c in layout.roles.items() if a in _MEANINGS]
    lines = {
        "Weights": "; ".join(weights) or "none",
        "Records": f"{values['n_obs']:,} in {counted(len(rows.data), 'row')}; a record is "
        + layout.record,
    }
    if rows.dropped:
        lines["Dropped"] = f"{counted(rows.dropped, 'row')} with a missing covariate"
    if spec.offset:
        lines["Offset"] = quote(spec.offset)
    if spec.estimator != "ml":
        lines["Estimator"] = f"{printable(spec.estimator)}, not maximum likelihood"
    if "dispersion" in values and not inference.sampled:
        implied = spec.dispersion == 1 and rows.records.known_dispersion
        source = {
            "pearson": f"estimated as Pearson's chi-square over {values['df_resid']:,} df",
            "ml": "estimated by maximum likelihood",
        }.get(str(spec.dispersion), "fixed by the layout" if implied else "as given")
        lines["Dispersion"] = f"{figure(values['dispersion'])}, {source}"
    if "se" in values:
        errors = "model-based" if spec.estimator == "ml" else "from the fitter"
        tests = f"t tests on {values['df_resid']:,} df" if inference.uses_t else "z tests"
        lines["Errors"] = f"{inference.meat.description if inference.meat else errors}; {tests}"
    else:
        try:
            _ = inference.covariance
        except Unsupported as reason:
            lines["Errors"] = f"none. {str(reason).splitlines()[0]}"
    return lines


def _coefficients(inference: Inference, coef: "pd.Series[float]", values: dict[str, Any]) -> str:
    kept = coef.notna().to_numpy()
    if "se" not in values:
        return text_table(["", "coef"], coef[kept].items())
    table = coefficient_table(inference, coef[kept], pd.Series(inference.se), 0.95)
    header = ["", "coef", "se", "t" if inference.uses_t else "z", "p", "[2.5%", "97.5%]"]
    rows = [
        [term, b, error, f"{z:.2f}", f"{p:.3g}" if p else "<1e-300", lower, upper]
        for term, b, error, z, p, lower, upper, *_ in table.itertuples(name=None)
    ]
    return text_table(header, rows)


def _statistics(inference: Inference, values: dict[str, Any]) -> dict[str, str]:
    lines = {}
    if values["aliased"]:
        names = listing(values["aliased"], most=len(values["aliased"]))
        lines["Aliased"] = f"{names}: dropped, being determined by earlier columns"
    if not inference.sampled:
        lines["Deviance"] = f"{figure(values['deviance'])} on {values['df_resid']:,} df"
        if "null_deviance" in values:
            lines["Deviance"] += f"; null deviance {figure(values['null_deviance'])}"
    if "goodness_of_fit" in values:
        test = GoodnessOfFit(**values["goodness_of_fit"])
        lines["Test of fit"] = f"p = {test.p_value:.3g}" + f"; {test.warning}" * bool(test.warning)
    if "log_likelihood" in values:
        likelihood, aic, bic = (figure(values[name]) for name in ("log_likelihood", "aic", "bic"))
        lines["Likelihood"] = f"log-likelihood {likelihood}; AIC {aic}; BIC {bic}"
    return lines


def _labelled(lines: dict[str, str]) -> str:
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    return "\n".join(
        fill(text, 100, initial_indent=f"{label}:".ljust(13), subsequent_indent=" " * 13, **options)
        for label, text in lines.items()
    )
