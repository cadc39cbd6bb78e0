"""Tests of a model against a larger one: `anova`, and what `compare` shares with it."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import null_space

from weightkinds.blocks import Array
from weightkinds.engines.batches import add
from weightkinds.errors import InvalidModel, NotEstimable, TooLarge, Unsupported
from weightkinds.glm.design.basis import Basis, safe_basis
from weightkinds.glm.design.matrix import Design
from weightkinds.glm.fitting.registry import find
from weightkinds.glm.fitting.solving import solve
from weightkinds.glm.formula.parsing import pieces
from weightkinds.glm.inference.statistics import Inference
from weightkinds.glm.inference.tables import Table
from weightkinds.glm.inference.wald import HypothesisTest, distance, require_testable, wald
from weightkinds.glm.model.batch import Patterns
from weightkinds.glm.model.model import Model

TEST_COLUMNS = ["test", "statistic", "df", "p_value", "note"]


def by_likelihood(small: Inference, large: Inference, widest: Inference) -> HypothesisTest:
    """The likelihood ratio; or F, with the dispersion of `widest`, if that is Pearson's."""
    df, spec = large.model.rank - small.model.rank, large.spec
    if _needs_whole_likelihood(large):
        return HypothesisTest.of("LR", 2 * (large.log_likelihood - small.log_likelihood), df)
    chi2 = (small.deviance - large.deviance) / widest.dispersion
    if spec.dispersion == "pearson":
        return HypothesisTest.of("F", chi2, df, widest.df_resid)
    return HypothesisTest.of("LR", chi2, df)


def has_likelihood_tests(inference: Inference) -> bool:
    """Errors that do not trust the model leave the likelihood's tests without their theory."""
    if inference.spread or inference.spec.sampled:
        return False
    try:
        return not _needs_whole_likelihood(inference) or bool(np.isfinite(inference.log_likelihood))
    except Unsupported:
        return False


def _needs_whole_likelihood(inference: Inference) -> bool:
    """Deviances cannot be compared if each fit has its own value of some parameter."""
    spec = inference.spec
    return bool(spec.family.free) or spec.dispersion == "ml" or not spec.maximises


def as_row(test: Callable[[], HypothesisTest]) -> dict[str, Any]:
    """The test, or else the reason why there is none."""
    try:
        found = test()
    except (Unsupported, NotEstimable, TooLarge) as reason:
        return {"note": f"No test. {str(reason).splitlines()[0]}"}
    return {name: getattr(found, name, "") for name in TEST_COLUMNS}


def anova(inference: Inference) -> Table:
    formula, submodels = inference.model.encoding.formula, _Submodels(inference)
    terms = [term for term in formula.terms if term]
    if not terms:
        raise InvalidModel("The model has only an intercept, so there is no term to test.")
    rows = [as_row(partial(submodels.test, term)) for term in terms]
    index = pd.Index(map(formula.name, terms), name="term")
    title = "Each term, after all that do not contain it"
    return Table.of(pd.DataFrame(rows, index, TEST_COLUMNS), title)


class _Submodels:
    """A submodel is named by the columns of the encoding that it lacks."""

    def __init__(self, inference: Inference) -> None:
        self.inference, self.model = inference, inference.model
        self._refit = cache(self._fit_without)
        self._aliases = _aliases(inference)

    def test(self, term: tuple[int, ...]) -> HypothesisTest:
        inference, terms = self.inference, self.model.encoding.formula.terms
        above = [other for other in terms if set(term) < set(other)]
        both = small, large = self._columns([*above, term]), self._columns(above)
        constraints = [self._constraints(lacking) for lacking in both]
        if not (df := len(constraints[0]) - len(constraints[1])):
            raise Unsupported("The other terms determine it.")
        # A refit has only the kept columns, so it will not do where an aliased one would step in.
        dropped = [np.isin(self.model.kept, lacking).sum() for lacking in both]
        plain = [self.model.family.predictors * count for count in dropped]
        refits = list(map(len, constraints)) == plain and dropped[0] < len(self.model.kept)
        if refits and has_likelihood_tests(inference):
            try:
                return by_likelihood(self._refit(small), self._refit(large), inference)
            except (NotEstimable, InvalidModel):
                pass  # The submodel has no maximum, or the fitter was an object and has no name.
        uncertainty, change = inference.uncertainty, self.model.change
        far, near = (
            distance(uncertainty, change.score_to_working(each.T).T, each @ inference.coef)
            for each in constraints
        )
        return wald(uncertainty, far - near, df)

    def _columns(self, dropped: list[tuple[int, ...]]) -> tuple[int, ...]:
        encoding = self.model.encoding
        terms, spans = encoding.formula.terms, list(encoding.term_columns.values())
        rest = {term: encoding.products[k] for k, term in enumerate(terms) if term not in dropped}
        coded = tuple(factor.levels is not None for factor in encoding.factors)
        if list(map(tuple, pieces(tuple(rest), coded))) != list(rest.values()):
            raise Unsupported(
                "Without it another term would gain columns: add the intercept and the "
                "lower-order terms, or use compare."
            )
        return tuple(column for term in dropped for column in spans[terms.index(term)])

    def _constraints(self, lacking: tuple[int, ...]) -> Array:
        """The combinations of the coefficients that are 0 in a submodel."""
        model, (aliased, recipes, sizes) = self.model, self._aliases
        dropped = np.flatnonzero(np.isin(model.kept, lacking))
        require_testable(len(dropped), model)
        stand_ins = recipes[np.ix_(dropped, ~np.isin(aliased, lacking))]
        rows = np.eye(len(dropped))
        if stand_ins.any():
            rows = null_space(stand_ins.T, rcond=1e-7).T * sizes[dropped]
        return _for_each_predictor(model, rows, dropped)

    def _fit_without(self, lacking: tuple[int, ...]) -> Inference:
        prepared, spec = self.inference.prepared, self.inference.spec
        columns = np.flatnonzero(~np.isin(self.model.kept, lacking))
        if len(columns) == len(self.model.kept):
            return self.inference
        basis = safe_basis(prepared.narrowed(columns, Basis()).batches.map(_weighted))
        fitter = find("native" if spec.maximises else spec.fitter)
        return Inference(solve(fitter, prepared.narrowed(columns, basis)))


def _for_each_predictor(model: Model, rows: Array, columns: Array) -> Array:
    """Combinations of some kept columns, as combinations of the coefficients."""
    places = np.flatnonzero(np.isin(model.coefficients.columns, columns))
    wide = np.zeros((model.family.predictors * len(rows), model.rank))
    wide[:, places] = np.kron(np.eye(model.family.predictors), rows)
    return wide


def _aliases(inference: Inference) -> tuple[Array, Array, Array]:
    """The aliased columns; each as a blend of the kept ones over their sizes; and those sizes."""
    model = inference.model
    aliased = np.setdiff1d(np.arange(len(model.null)), model.kept)
    if not len(aliased):
        return aliased, np.zeros((len(model.kept), 0)), np.ones(len(model.kept))
    sizes = np.sqrt(inference.prepared.batches.fold(Patterns.squares, add))
    recipes = sizes[:, None] * model.null[model.kept] @ np.linalg.inv(model.null[aliased])
    recipes /= np.abs(recipes).max(axis=0).clip(1e-300)
    return aliased, np.where(np.abs(recipes) > 1e-7, recipes, 0), sizes


def _weighted(patterns: Patterns) -> tuple[Design, Array]:
    return patterns.design, patterns.response.total_weight
