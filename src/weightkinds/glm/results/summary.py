"""The printed summary of a fit. It leaves out what the model does not define."""

from contextlib import suppress
from textwrap import fill
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from weightkinds.display import (
    Readable,
    counted,
    figure,
    listing,
    printable,
    quote,
    text_table,
)
from weightkinds.errors import Unsupported
from weightkinds.glm.fitting.settings import in_words
from weightkinds.glm.inference.goodness import GoodnessOfFit
from weightkinds.glm.inference.statistics import MODEL_BASED

if TYPE_CHECKING:
    from weightkinds.glm.results.estimate import Estimate

Lines: TypeAlias = list[tuple[str, str]]  # Each is a label and a text.

_PAGE_WIDTH = 100
_LABEL_WIDTH = len("Standard errors: ")

# Overdispersion gets a hint when it is both certain and large enough to matter. With many rows, a
# small p-value alone says nothing about the size.
_OVERDISPERSION_P_VALUE = 1e-3
_OVERDISPERSION_RATIO = 1.5


class Text(str):
    """Text that shows as itself at the prompt and in notebooks."""

    __repr__ = str.__str__
    _repr_html_ = Readable._repr_html_


def summarise(fit: "Estimate") -> Text:
    sections = [
        _title(fit),
        _labelled(_data(fit) + _estimator(fit) + _standard_errors(fit)),
        _coefficients(fit),
        _labelled(_notes(fit) + _statistics(fit)),
    ]
    return Text("\n\n".join(section for section in sections if section))


def _title(fit: "Estimate") -> str:
    terms = fit.terms
    has_left_side = "~" in terms.partition("(")[0]
    if has_left_side:
        terms = terms.partition("~")[2].strip()
    family = fit.family.replace("_", " ")
    if fit.statistics.method.quasi:
        family = f"quasi-{family}"
    model = f"{family}, {fit.link} link, fitter {fit.fitter}"
    return printable(f"{fit.layout.response} ~ {terms}  ({model})")


def _data(fit: "Estimate") -> Lines:
    layout, rows = fit.layout, counted(fit.statistics.n_rows, "row")
    lines = [
        ("Weights", "; ".join(layout.meanings()) or "none"),
        ("Records", f"{fit.n_obs:,} in {rows}; a record is {layout.record}"),
    ]
    n_separated = fit.details.n_separated
    dropped = {
        "with a missing covariate": fit.n_dropped - n_separated,
        "that separation fits perfectly": n_separated,
    }
    if fit.n_dropped:
        counts = [f"{counted(count, 'row')} {why}" for why, count in dropped.items() if count]
        lines.append(("Dropped", "; ".join(counts)))
    if fit.model.offset:
        lines.append(("Offset", quote(fit.model.offset)))
    if groups := fit.statistics.method.groups:
        lines.append(("Groups", quote(groups)))
    return lines


def _estimator(fit: "Estimate") -> Lines:
    method, lines = fit.statistics.method, []
    if method.estimator != "ml":
        contrast = "" if _defines(fit, "log_likelihood") else ", not maximum likelihood"
        lines.append(("Estimator", printable(method.estimator) + contrast))
    if fit.settings:
        lines.append(("Settings", in_words(fit.settings)))
    if _defines(fit, "predicts") and fit.predicts != "mean":
        words = {"conditional": "the mean in a group whose random effect is 0"}
        lines.append(("Predicts", words.get(fit.predicts, printable(fit.predicts))))
    if parameters := fit.statistics.parameters:
        texts = [_parameter(fit, name, value) for name, value in parameters.items()]
        lines.append(("Parameters", "; ".join(texts)))
    if _defines(fit, "dispersion") and not fit.layout.survey:
        lines.append(("Dispersion", f"{figure(fit.dispersion)}, {method.dispersion}"))
    return lines


def _parameter(fit: "Estimate", name: str, value: float) -> str:
    text = f"{printable(name)} = {figure(value)}"
    of_family = fit.model.family.extra.get(name)
    if name in fit.statistics.method.estimated:
        text += ", estimated"
    elif of_family:
        text += ", as given" if fit.statistics.method.estimator == "ml" else ", fixed"
    if of_family and value == of_family.limit:
        text += f": on its boundary, so this is the {of_family.simpler} model"
    return text


def _standard_errors(fit: "Estimate") -> Lines:
    try:
        uncertainty = fit.uncertainty
    except Unsupported as reason:
        return [("Standard errors", f"not available. {str(reason).splitlines()[0]}")]
    if uncertainty.draws is not None:
        tests = f"the intervals are quantiles of {len(uncertainty.draws):,} draws"
    elif (df := _common_df(fit)) is None:
        tests = "t tests, with each coefficient's own df"
    elif df == 0:
        tests = (
            "no tests or intervals, because the coefficients use up the design's degrees of freedom"
        )
    elif df == np.inf:
        tests = "z tests"
    else:
        tests = f"t tests on {_degrees(df)} df"
    return [("Standard errors", f"{fit.statistics.method.errors}; {tests}")]


def _common_df(fit: "Estimate") -> float | None:
    """The degrees of freedom of every coefficient. None if they differ."""
    distinct = fit.df.dropna().unique()
    return float(distinct[0]) if len(distinct) == 1 else None


def _coefficients(fit: "Estimate") -> str:
    if not _defines(fit, "coef"):
        return ""
    estimated = fit.coef.notna().to_numpy()
    if not _defines(fit, "se"):
        return text_table(["", "coef"], fit.coef[estimated].items())
    table = fit.table()[estimated]
    columns: dict[str, Any] = {"": table.index, "coef": table["coef"], "se": table["se"]}
    if "p_value" in table:
        df = _common_df(fit)
        statistics = [_digits(value, ".2f") for value in table["statistic"]]
        columns["z" if df == np.inf else "t"] = statistics
        if df is None:
            columns["df"] = [_digits(value, ".1f") for value in fit.df[estimated]]
        columns["p"] = [_digits(p, ".3g") if p else "<1e-300" for p in table["p_value"]]
    columns["[2.5%"] = table["lower"]
    columns["97.5%]"] = table["upper"]
    return text_table(list(columns), zip(*columns.values(), strict=True))


def _notes(fit: "Estimate") -> Lines:
    lines = []
    if fit.aliased:
        names = listing(fit.aliased, most=len(fit.aliased))
        lines.append(("Aliased", f"{names}: dropped, because earlier columns determine them"))
    if fit.separated:
        text = f"{listing(fit.separated)}: no finite estimate, because of separation"
        lines.append(("Separated", text))
    with suppress(Unsupported):
        errors = fit.se[fit.coef.notna()]
        if errors.isna().any():
            text = (
                f"the standard error of {listing(errors.index[errors.isna()])} cannot be "
                "estimated. This happens when one cluster or one record alone determines a "
                "coefficient, or a replicate has no estimate of it."
            )
            lines.append(("Note", text))
    return lines + [("Note", note) for note in fit.statistics.method.notes]


def _statistics(fit: "Estimate") -> Lines:
    lines = []
    if _defines(fit, "deviance") and not fit.layout.survey:
        text = figure(fit.deviance)
        with suppress(Unsupported):
            text += f" on {fit.df_resid:,} df"
        with suppress(Unsupported):
            text += f"; null deviance {figure(fit.null_deviance)}"
        lines.append(("Deviance", text))
    with suppress(Unsupported):
        lines += _goodness_of_fit(fit, fit.goodness_of_fit())
    with suppress(Unsupported):
        criteria = f"AIC {figure(fit.aic)}; BIC {figure(fit.bic)}"
        lines.append(("Likelihood", f"log-likelihood {figure(fit.log_likelihood)}; {criteria}"))
    return lines


def _goodness_of_fit(fit: "Estimate", test: GoodnessOfFit) -> Lines:
    warning = f"; {test.warning}" if test.warning else ""
    lines = [("Goodness of fit", f"p = {test.p_value:.3g}{warning}")]
    ratio = test.statistic / test.df
    overdispersed = test.p_value < _OVERDISPERSION_P_VALUE and ratio > _OVERDISPERSION_RATIO
    if overdispersed and fit.statistics.method.errors == MODEL_BASED:
        remedies = ['dispersion="pearson"', 'cov="HC3"']
        if of_family := fit.model.family.if_overdispersed:
            remedies.insert(0, of_family)
        hint = (
            f"the data vary {ratio:.2g} times as much as the model allows, so the standard errors "
            "are too small. If no term is missing, this is overdispersion: pass "
            f"{' or '.join(remedies)}."
        )
        lines.append(("Hint", hint))
    return lines


def _defines(fit: "Estimate", attribute: str) -> bool:
    try:
        getattr(fit, attribute)
    except Unsupported:
        return False
    return True


def _degrees(df: float) -> str:
    return f"{df:,.0f}" if df.is_integer() else f"{df:,.1f}"


def _digits(value: float, form: str) -> str:
    return "" if np.isnan(value) else format(value, form)


def _labelled(lines: Lines) -> str:
    paragraphs = [
        fill(
            text,
            _PAGE_WIDTH,
            initial_indent=f"{label}:".ljust(_LABEL_WIDTH),
            subsequent_indent=" " * _LABEL_WIDTH,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for label, text in lines
    ]
    return "\n".join(paragraphs)
