"""Check the options of a fit against each other, the layout and the fitter."""

from collections.abc import Mapping, Sequence
from math import inf
from numbers import Real
from typing import Any, Literal, TypeAlias, get_args

from weightkinds.display import cell, kind_of, listing, printable, quote, suggestion
from weightkinds.errors import InvalidModel, InvalidOption, Unsupported
from weightkinds.families import Family
from weightkinds.families.registry import choose
from weightkinds.glm.fitting.contract import Fitter
from weightkinds.glm.fitting.registry import require_support
from weightkinds.glm.fitting.settings import settings_of
from weightkinds.glm.formula.parsing import Formula, named_columns, parse
from weightkinds.glm.model.specification import Specification, distinct
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset
from weightkinds.validation.dataset import unpack

Covariance: TypeAlias = Literal["model", "HC0", "HC1", "HC2", "HC3"]
Dispersion: TypeAlias = Literal["auto", "pearson", "ml"] | float
RaiseOrDrop: TypeAlias = Literal["raise", "drop"]

COLUMN_OPTIONS = ("offset", "cluster", "strata", "groups")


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
    """Check the options of `fit`. Only the layout and columns of `data` are read, not its rows."""
    records, layout = unpack(data)[1], data.layout
    layout.require_response("A fit")
    chosen = choose(family, records, repr(layout))
    link = link or chosen.links[0]
    _require_one_of("link", link, chosen.links, f" for the {chosen.name} family")
    if cov in ("CR0", "CR1", "CR2", "CR3"):
        raise InvalidOption(
            f'cov= takes the names "HC0" to "HC3", also for clusters, not {quote(cov)}.\n'
            f'Hint: for {cov}, pass cov="HC{cov[-1]}" together with cluster=.'
        )
    _require_one_of("cov", cov, get_args(Covariance))
    _require_one_of("missing", missing, get_args(RaiseOrDrop))
    _require_one_of("separated", separated, get_args(RaiseOrDrop))
    columns = {"offset": offset, "cluster": cluster, "strata": strata, "groups": groups}
    require_text(terms, columns)
    formula = _formula(data, terms, columns)
    require_support(
        fitter, chosen.name, link, offset is not None, groups=groups is not None, records=records
    )
    dispersion_rule = _dispersion_rule(dispersion, chosen, records.known_dispersion)
    given = {
        "cov": cov != "model",
        "cluster": cluster is not None,
        "strata": strata is not None,
        "dispersion": dispersion != "auto",
        "separated": separated != "raise",
        "groups": groups is not None,
    }
    _check_against_sampling(layout, given)
    _check_against_fitter(fitter, given)
    if fitter.supports.pooled:
        chosen = _family_that_pools(fitter, chosen)
    return Specification(
        layout=layout,
        terms=terms,
        formula=formula,
        family=chosen,
        link=chosen.link(link),
        offset=offset,
        dispersion=dispersion_rule,
        implied_dispersion=dispersion_rule == 1 and records.known_dispersion,
        cov=cov,
        cluster=_design_column(layout, "cluster", cluster),
        strata=_design_column(layout, "strata", strata),
        groups=groups,
        drop_missing=missing == "drop",
        fitter=fitter.name,
        estimator=fitter.supports.estimator,
        drop_separated=separated == "drop",
        keeps_aliased=fitter.supports.aliased == "keep",
        pooled=fitter.supports.pooled,
        settings=settings_of(fitter),
    )


def require_text(terms: Any, columns: Mapping[str, Any]) -> None:
    """The formula is text, and so is each option that names a column."""
    if not isinstance(terms, str):
        raise InvalidOption(f"terms= must be a formula, not {kind_of(terms)}.")
    for option, name in columns.items():
        if not isinstance(name, str | None):
            raise InvalidOption(f"{option}= must be the name of a column, not {kind_of(name)}.")


def _require_one_of(option: str, value: Any, allowed: Sequence[str], where: str = "") -> None:
    if not isinstance(value, str) or value not in allowed:
        choice = f"one of {listing(allowed)}" if len(allowed) > 1 else listing(allowed)
        raise InvalidOption(f"{option}= must be {choice}{where}, not {cell(value)}.")


def _design_column(layout: Layout, option: str, given: str | None) -> str | None:
    """The column of the clusters or the strata: the survey's own, or else the fit's option."""
    survey = layout.survey
    if survey is None:
        return given
    declared: str | None = getattr(survey, option)
    is_described = declared or survey.replicates or survey.population
    if is_described and given not in (None, declared):
        raise InvalidOption(
            f"{option}={quote(given)} would change the design that the layout declares, "
            f"{survey!r}.\nHint: describe the whole design in the Survey."
        )
    return declared or given


def _formula(data: Dataset[Layout], terms: str, columns: Mapping[str, str | None]) -> Formula:
    """Parse the formula, and check its columns and those of the options."""
    layout, covariates = data.layout, data.covariates
    in_dot = [name for name in covariates if isinstance(name, str) and name not in columns.values()]
    formula = parse(terms, tuple(in_dot))
    not_text = [name for name in covariates if not isinstance(name, str)]
    if not_text and named_columns(terms)[1]:
        raise InvalidModel(
            f"The . of the formula includes the column {cell(not_text[0])}, whose name is not "
            'text.\nHint: give the columns names, as with frame.add_prefix("x").'
        )
    if formula.response not in (None, layout.response):
        raise InvalidModel(
            f"The formula has {quote(formula.response)} on its left, but the layout's response is "
            f"{quote(layout.response)}.\nHint: give only the right-hand side."
        )
    for name in distinct(*formula.columns, *columns.values()):
        # A response cannot explain itself, and a frequency only says how the rows were stored.
        is_offset_with_a_role = name == columns["offset"] and name in layout.columns
        if name in layout.reserved_columns or is_offset_with_a_role:
            raise InvalidModel(
                f"The model cannot use {quote(name)}: {layout!r} already gives it its meaning."
            )
        if name not in covariates and name not in layout.columns:
            hint = suggestion(name, covariates, "covariates")
            raise InvalidModel(f"The model needs a column {quote(name)}, but has none.\n{hint}")
    return formula


def _dispersion_rule(given: Any, family: Family, is_known: bool) -> str | float:
    """A known dispersion, or the name of the way to estimate it."""
    if isinstance(given, Real) and not isinstance(given, bool) and 0 < float(given) < inf:
        return float(given)
    if not isinstance(given, str) or given not in ("auto", "pearson", "ml"):
        raise InvalidOption(
            f'dispersion= must be "auto", "pearson", "ml" or a number above 0, not {cell(given)}.'
        )
    if given == "ml" and family.discrete:
        raise InvalidOption(
            f"The {family.name} likelihood has no dispersion to maximise.\n"
            'Hint: for overdispersion, pass dispersion="pearson".'
        )
    if given != "auto":
        return given
    return 1.0 if is_known else "pearson"


def _check_against_sampling(layout: Layout, given: Mapping[str, bool]) -> None:
    if layout.survey is None:
        if given["strata"]:
            raise InvalidOption("strata= describes a survey, so it needs a layout with sampling=.")
    elif given["cov"] or given["dispersion"]:
        raise InvalidOption(
            "With sampling weights the standard errors come from the design, so cov= and "
            "dispersion= do not apply.\nHint: describe the design with cluster= and strata=."
        )
    elif given["groups"]:
        raise Unsupported(
            "A model for groups= needs sampling weights for the groups as well as for the rows, "
            "and a layout declares only those of the rows.\n"
            "Hint: name the groups as the cluster= of the Survey."
        )


def _family_that_pools(fitter: Fitter, family: Family) -> Family:
    """Pooled rows cannot estimate a Tweedie power, so it is fixed. Any power estimates the mean."""
    if family.pools:
        return family
    if fitter.supports.estimator != "ml" and family.provisional().pools:
        return family.provisional()
    raise Unsupported(
        f"The fitter {quote(fitter.name)} needs pooled rows, and pooling would change the "
        f"likelihood of the {family.name} family.\n"
        "Hint: choose another family or another fitter."
    )


def _check_against_fitter(fitter: Fitter, given: Mapping[str, bool]) -> None:
    supports = fitter.supports
    if supports.estimator == "ml":
        return
    for option in ("cov", "cluster", "strata", "dispersion", "separated"):
        if given[option]:
            raise Unsupported(
                f"The fitter {quote(fitter.name)} gives {printable(supports.estimator)} estimates, "
                f"and the theory behind {option}= needs a maximum of the likelihood."
            )
