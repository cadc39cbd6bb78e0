"""Check the options of a fit against each other and against the layout."""

from collections.abc import Sequence
from math import inf
from numbers import Real
from typing import Any

from weightkinds.display import cell, kind_of, listing, quote, suggestion
from weightkinds.errors import InvalidModel, Unsupported
from weightkinds.families import Family
from weightkinds.families.registry import choose
from weightkinds.glm.fitting.contract import Fitter
from weightkinds.glm.fitting.registry import require_support, settings_of
from weightkinds.glm.formula.parsing import Formula, named_columns, parse
from weightkinds.glm.model.specification import Specification, distinct
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset
from weightkinds.validation.dataset import unpack

COLUMN_OPTIONS = ("offset", "cluster", "strata", "groups")
_COVARIANCES = ("model", "HC0", "HC1", "HC2", "HC3")


def specify(
    data: Dataset[Layout],
    terms: str,
    fitter: Fitter,
    *,
    family: str | Family | None = None,
    link: str | None = None,
    offset: str | None = None,
    dispersion: str | float = "auto",
    cov: str = "model",
    cluster: str | None = None,
    strata: str | None = None,
    groups: str | None = None,
    missing: str = "raise",
    separated: str = "raise",
) -> Specification:
    """Only the layout and the columns of `data` are read, so it may have no rows."""
    records, layout = unpack(data)[1], data.layout
    chosen = choose(family, records, repr(layout))
    link = _one_of("link", link or chosen.links[0], chosen.links, f" for the {chosen.name} family")
    _one_of("cov", cov, _COVARIANCES)
    _one_of("missing", missing, ("raise", "drop"))
    _one_of("separated", separated, ("raise", "drop"))
    named = dict(zip(COLUMN_OPTIONS, (offset, cluster, strata, groups), strict=True))
    formula = _formula(data, terms, named)
    require_support(
        fitter, chosen.name, link, offset is not None, groups=groups is not None, records=records
    )
    rule = _dispersion(dispersion, chosen, records.known_dispersion)
    sampled = layout.survey is not None
    _check_errors(sampled, dispersion != "auto", cov, cluster, strata)
    if sampled and groups is not None:
        raise Unsupported(
            "A model for groups= needs sampling weights for the groups as well as for the rows, "
            "and a layout declares only those of the rows.\n"
            "Hint: name the groups as the cluster= of the Survey."
        )
    if fitter.supports.pooled and not chosen.pools:
        raise Unsupported(
            f"The fitter {quote(fitter.name)} needs pooled rows, and pooling would change the "
            f"likelihood of the {chosen.name} family."
        )
    if (estimator := fitter.supports.estimator) != "ml":
        asked = {
            "cov=": cov != "model",
            "cluster=": cluster is not None,
            "strata=": strata is not None,
            "dispersion=": dispersion != "auto",
            "separated=": separated != "raise",
        }
        for option, given in asked.items():
            if given:
                raise Unsupported(
                    f"The fitter {quote(fitter.name)} gives {estimator} estimates, and the theory "
                    f"behind {option} needs a maximum of the likelihood."
                )
    return Specification(
        layout=layout,
        terms=terms,
        formula=formula,
        family=chosen,
        link=chosen.link(link),
        offset=offset,
        dispersion=rule,
        implied_dispersion=rule == 1 and records.known_dispersion,
        cov=cov,
        cluster=_of_design(layout, "cluster", cluster),
        strata=_of_design(layout, "strata", strata),
        groups=groups,
        drop_missing=missing == "drop",
        fitter=fitter.name,
        estimator=estimator,
        drop_separated=separated == "drop",
        keeps_aliased=fitter.supports.aliased == "keep",
        pooled=fitter.supports.pooled,
        settings=settings_of(fitter),
    )


def _of_design(layout: Layout, option: str, given: str | None) -> str | None:
    """A column of the design: the survey's own, or else the one that the fit was given."""
    survey = layout.survey
    own: str | None = getattr(survey, option, None)
    if survey and given not in (None, own) and (own or survey.replicates or survey.population):
        raise InvalidModel(
            f"{option}={quote(given)} would change the design that the layout declares, "
            f"{survey!r}.\nHint: describe the whole design in the Survey."
        )
    return own or given


def _one_of(option: str, value: Any, allowed: Sequence[str], where: str = "") -> str:
    if not isinstance(value, str) or value not in allowed:
        choice = "one of " * (len(allowed) > 1) + listing(allowed)
        raise InvalidModel(f"{option}= must be {choice}{where}, not {cell(value)}.")
    return value


def _formula(data: Dataset[Layout], terms: str, options: dict[str, Any]) -> Formula:
    layout = data.layout
    for option, name in {"terms": terms, **options}.items():
        if not isinstance(name, str) and (name is not None or option == "terms"):
            kind = "a formula" if option == "terms" else "the name of a column"
            raise InvalidModel(f"{option}= must be {kind}, not {kind_of(name)}.")
    covariates = data.covariates
    others = [name for name in covariates if isinstance(name, str) and name not in options.values()]
    formula = parse(terms, tuple(others))
    odd = [name for name in covariates if not isinstance(name, str)]
    if odd and named_columns(terms)[1]:
        raise InvalidModel(
            f"The . of the formula includes the column {cell(odd[0])}, whose name is not text.\n"
            'Hint: give the columns names, as with frame.add_prefix("x").'
        )
    if formula.response not in (None, layout.response):
        raise InvalidModel(
            f"The formula has {quote(formula.response)} on its left, but the layout's response is "
            f"{quote(layout.response)}.\nHint: give only the right-hand side."
        )
    # How a row was written down, or what happened in it, cannot explain what happened in it.
    for name in distinct(*formula.columns, *options.values()):
        if name in layout.barred or (name == options["offset"] and name in layout.columns):
            raise InvalidModel(
                f"The model cannot use {quote(name)}: {layout!r} already gives it its meaning."
            )
        if name not in covariates and name not in layout.columns:
            hint = suggestion(name, covariates, "covariates")
            raise InvalidModel(f"The model needs a column {quote(name)}, but has none.\n{hint}")
    return formula


def _dispersion(rule: Any, family: Family, known: bool) -> str | float:
    if isinstance(rule, Real) and not isinstance(rule, bool) and 0 < float(rule) < inf:
        return float(rule)
    if not isinstance(rule, str) or rule not in ("auto", "pearson", "ml"):
        raise InvalidModel(
            f'dispersion= must be "auto", "pearson", "ml" or a number above 0, not {cell(rule)}.'
        )
    if rule == "ml" and family.discrete:
        raise InvalidModel(
            f"The {family.name} likelihood has no dispersion to maximise.\n"
            'Hint: for overdispersion, pass dispersion="pearson".'
        )
    return rule if rule != "auto" else 1.0 if known else "pearson"


def _check_errors(
    sampled: bool, has_dispersion: bool, cov: str, cluster: str | None, strata: str | None
) -> None:
    if sampled and (cov != "model" or has_dispersion):
        raise InvalidModel(
            "With sampling weights the errors come from the design, so cov= and dispersion= do "
            "not apply.\nHint: describe the design with cluster= and strata=."
        )
    if strata and not sampled:
        raise InvalidModel("strata= describes a survey, so it needs a layout with sampling=.")
