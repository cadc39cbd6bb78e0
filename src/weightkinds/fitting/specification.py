"""Check the options of a fit against each other and against the layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from numbers import Real
from typing import Any

from weightkinds.display import cell, kind_of, listing, quote, suggestion
from weightkinds.errors import InvalidModel, Unsupported
from weightkinds.families.base import FAMILIES, Family
from weightkinds.families.links import LINKS, Link
from weightkinds.fitting.contract import Fitter
from weightkinds.fitting.registry import find, require_support
from weightkinds.formula.parsing import Formula, named_columns, parse
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset
from weightkinds.validation.dataset import unpack

_COVARIANCES = ("model", "HC0", "HC1", "HC2", "HC3")


@dataclass(frozen=True)
class Specification:
    """A model whose options make sense together. `dispersion` is "pearson", "ml" or a number."""

    terms: str
    formula: Formula
    family: Family
    link: Link
    offset: str | None
    dispersion: str | float
    cov: str
    cluster: str | None
    strata: str | None
    drop_missing: bool
    fitter: str
    estimator: str

    @property
    def predictors(self) -> list[str]:
        """The columns that decide a row's mean."""
        return _distinct(*self.formula.columns, self.offset)

    @property
    def columns(self) -> list[str]:
        """Every column that the model reads, besides those of the layout."""
        return _distinct(*self.predictors, self.cluster, self.strata)

    @property
    def quasi(self) -> bool:
        return self.family.discrete and self.dispersion != 1


def specify(
    data: Dataset[Layout],
    terms: str,
    *,
    family: str | None,
    link: str | None,
    offset: str | None,
    dispersion: str | float,
    cov: str,
    cluster: str | None,
    strata: str | None,
    missing: str,
    fitter: str | Fitter,
) -> tuple[Specification, Fitter]:
    records, layout = unpack(data)[1], data.layout
    only_gaussian = records.known_dispersion or records.size is not None
    families = records.families[:1] if only_gaussian else records.families
    chosen = FAMILIES[_one_of("family", family or families[0], families, f" for {layout!r}")]
    link = _one_of("link", link or chosen.links[0], chosen.links, f" for the {chosen.name} family")
    _one_of("cov", cov, _COVARIANCES)
    _one_of("missing", missing, ("raise", "drop"))
    formula = _formula(data, terms, {"offset": offset, "cluster": cluster, "strata": strata})
    solver = find(fitter)
    require_support(solver, chosen.name, link, offset is not None)
    rule = _dispersion(dispersion, chosen, records.known_dispersion)
    sampled = records.sampling is not None
    _check_errors(sampled, dispersion != "auto", cov, cluster, strata)
    if (estimator := solver.supports.estimator) != "ml":
        asked = {"cov=": cov != "model", "cluster=": cluster, "dispersion=": dispersion != "auto"}
        for option, given in (asked | {"sampling weights": sampled}).items():
            if given:
                raise Unsupported(
                    f"The fitter {quote(solver.name)} gives {estimator} estimates, and the theory "
                    f"behind {option} needs a maximum of the likelihood."
                )
    drop = missing == "drop"
    specification = Specification(
        *(terms, formula, chosen, LINKS[link], offset, rule, cov, cluster, strata, drop),
        fitter=solver.name,
        estimator=estimator,
    )
    return specification, solver


def _distinct(*names: str | None) -> list[str]:
    return [name for name in dict.fromkeys(names) if name is not None]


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
    if (odd := [name for name in covariates if not isinstance(name, str)]) and named_columns(terms)[
        1
    ]:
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
    barred = {layout.roles.get(role) for role in ("frequency", "failures")} | {layout.response}
    for name in _distinct(*formula.columns, *options.values()):
        if name in barred or (name == options["offset"] and name in layout.columns):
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
    if cluster and cov not in ("model", "HC0"):
        raise InvalidModel(
            f"Clustered errors are HC0 on the clusters' totals, so they cannot also be {cov}.\n"
            "Hint: leave out cov= or cluster=."
        )
