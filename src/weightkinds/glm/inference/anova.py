"""Tests of a model against a larger one: `anova`, and the likelihood tests of `compare`.

`anova` makes type II tests: each term is tested after all the terms that do not contain it. If the
standard errors are model-based, the statistic is the fall in deviance over the dispersion.
Otherwise it is Wald's, for the part of the term that is uncorrelated with those that contain it.

Reference: Fox (2016), Applied Regression Analysis and Generalized Linear Models, 3rd edition.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy.linalg import null_space

from weightkinds.blocks import Array
from weightkinds.engines.batches import add
from weightkinds.errors import InvalidModel, NotEstimable, TooLarge, Unsupported
from weightkinds.families import Family
from weightkinds.glm.design.aliasing import well_conditioned_basis
from weightkinds.glm.design.basis import Basis
from weightkinds.glm.fitting.native import NativeFitter
from weightkinds.glm.fitting.registry import find
from weightkinds.glm.fitting.solving import solve
from weightkinds.glm.formula.parsing import pieces
from weightkinds.glm.inference.hypotheses import require_testable
from weightkinds.glm.inference.statistics import Inference
from weightkinds.glm.inference.tables import Table
from weightkinds.glm.inference.wald import HypothesisTest, joint_test, whiten
from weightkinds.glm.model.batch import Patterns
from weightkinds.glm.model.model import Model
from weightkinds.glm.model.preparing import ModelData

TEST_COLUMNS = ["test", "statistic", "df", "p_value", "note"]
_NO_SHARE = 1e-7  # A smaller share in a dependency among columns is rounding error, as in R.

Term: TypeAlias = tuple[int, ...]  # The positions of its factors in the formula.
Columns: TypeAlias = tuple[int, ...]  # Positions among the columns of the encoding.


def likelihood_test(small: Inference, large: Inference, widest: Inference) -> HypothesisTest:
    """The likelihood-ratio test, or the F test if the dispersion is Pearson's.

    The dispersion, and a Tweedie's power, are those of `widest`, which contains both models.
    """
    df = large.model.rank - small.model.rank
    if _needs_whole_likelihood(large):
        return HypothesisTest.of("LR", 2 * (large.log_likelihood - small.log_likelihood), df)
    family = widest.model.family
    chi2 = (_deviance_in(family, small) - _deviance_in(family, large)) / widest.dispersion
    if large.spec.dispersion == "pearson":
        return HypothesisTest.of("F", chi2, df, widest.df_resid)
    return HypothesisTest.of("LR", chi2, df)


def has_likelihood_tests(inference: Inference) -> bool:
    """Whether likelihood tests hold. They need the model's variance, as robust errors do not."""
    if inference.robust or inference.spec.sampled:
        return False
    try:
        return not _needs_whole_likelihood(inference) or bool(np.isfinite(inference.log_likelihood))
    except Unsupported:
        return False


def _needs_whole_likelihood(inference: Inference) -> bool:
    """Whether each fit has its own value of some parameter, so that deviances do not compare."""
    spec = inference.spec
    if not spec.maximises or spec.dispersion == "ml":
        return True
    # A Tweedie's likelihood has a dispersion of its own, which is not that of the standard errors.
    return bool(spec.family.free) and spec.family.discrete


def _deviance_in(family: Family, inference: Inference) -> float:
    """The least deviance of a fit's terms, with the extra parameters fixed at those of `family`."""
    if inference.model.family == family:
        return inference.deviance
    return Inference(solve(NativeFitter(), _with_family(inference, family))).deviance


def _with_family(inference: Inference, family: Family) -> ModelData:
    data = replace(inference.prepared, spec=replace(inference.spec, family=family))
    return data.with_model(replace(inference.model, family=family))


def as_row(test: Callable[[], HypothesisTest]) -> dict[str, Any]:
    """A row of `TEST_COLUMNS`: the test, or else the reason why there is none."""
    try:
        found = test()
    except (Unsupported, NotEstimable, TooLarge) as reason:
        return {"note": f"No test. {str(reason).splitlines()[0]}"}
    return {name: getattr(found, name, "") for name in TEST_COLUMNS}


def anova(inference: Inference) -> Table:
    """A test of each term."""
    formula, submodels = inference.model.encoding.formula, _Submodels(inference)
    terms = [term for term in formula.terms if term]
    if not terms:
        raise InvalidModel("The model has only an intercept, so there is no term to test.")
    rows = [as_row(partial(submodels.test, term)) for term in terms]
    index = pd.Index(map(formula.name, terms), name="term")
    title = "Each term, after all that do not contain it"
    return Table.of(pd.DataFrame(rows, index, TEST_COLUMNS), title)


class _Aliases(NamedTuple):
    """The aliased `columns`, each as a combination of the kept ones over their `lengths`."""

    columns: Array
    combinations: Array
    lengths: Array


class _Submodels:
    """The models with fewer terms. Each is named by the columns that it lacks."""

    def __init__(self, inference: Inference) -> None:
        self.inference, self.model, self.coef = inference, inference.model, inference.coef
        self._refit = cache(self._fit_without)
        self._aliases = _find_aliases(inference)

    def test(self, term: Term) -> HypothesisTest:
        containing = [each for each in self.model.encoding.formula.terms if set(term) < set(each)]
        small, large = self._columns([*containing, term]), self._columns(containing)
        of_small, of_large = self._constraints(small), self._constraints(large)
        if len(of_small) == len(of_large):
            raise Unsupported("The other terms determine it.")
        can_refit = self._can_refit(small, of_small) and self._can_refit(large, of_large)
        if can_refit and has_likelihood_tests(self.inference):
            try:
                return likelihood_test(self._refit(small), self._refit(large), self.inference)
            except (NotEstimable, InvalidModel):
                pass  # The submodel has no maximum, or the fitter was an object and has no name.
        return self._wald_test(of_small, of_large)

    def _wald_test(self, of_small: Array, of_large: Array) -> HypothesisTest:
        """Test those constraints of the small model that are uncorrelated with the large one's."""
        uncertainty, basis = self.inference.uncertainty, self.model.coef_basis
        gradients, values = basis.score_to_working(of_small.T).T, of_small @ self.coef
        if len(of_large):
            gradients, values = whiten(uncertainty, gradients, values)
            given = basis.score_to_working(of_large.T).T
            given, _ = whiten(uncertainty, given, of_large @ self.coef)
            correlations = given @ uncertainty.covariance @ gradients.T
            uncorrelated = np.linalg.svd(correlations)[2][len(given) :]
            gradients, values = uncorrelated @ gradients, uncorrelated @ values
        return joint_test(uncertainty, gradients, values)

    def _can_refit(self, lacking: Columns, constraints: Array) -> bool:
        """A refit has only the kept columns, so no aliased one may take a dropped one's place."""
        dropped = int(np.isin(self.model.kept, lacking).sum())
        is_plain = len(constraints) == self.model.family.predictors * dropped
        return is_plain and dropped < len(self.model.kept)

    def _columns(self, dropped: list[Term]) -> Columns:
        encoding = self.model.encoding
        terms, spans = encoding.formula.terms, list(encoding.term_columns.values())
        rest = {term: encoding.products[k] for k, term in enumerate(terms) if term not in dropped}
        has_levels = tuple(factor.levels is not None for factor in encoding.factors)
        if list(map(tuple, pieces(tuple(rest), has_levels))) != list(rest.values()):
            raise Unsupported(
                "Without it another term would gain columns: add the intercept and the "
                "lower-order terms, or use compare."
            )
        return tuple(column for term in dropped for column in spans[terms.index(term)])

    def _constraints(self, lacking: Columns) -> Array:
        """The combinations of the coefficients that are 0 in a submodel."""
        model, aliases = self.model, self._aliases
        dropped = np.flatnonzero(np.isin(model.kept, lacking))
        require_testable(len(dropped), model)
        substitutes = aliases.combinations[np.ix_(dropped, ~np.isin(aliases.columns, lacking))]
        rows = np.eye(len(dropped))
        if substitutes.any():
            rows = null_space(substitutes.T, rcond=_NO_SHARE).T * aliases.lengths[dropped]
        return _for_each_predictor(model, rows, dropped)

    def _fit_without(self, lacking: Columns) -> Inference:
        inference = self.inference
        columns = np.flatnonzero(~np.isin(self.model.kept, lacking))
        if len(columns) == len(self.model.kept):
            return inference
        data = inference.prepared
        if not _needs_whole_likelihood(inference):
            data = _with_family(inference, self.model.family)
        basis = well_conditioned_basis(
            data.with_columns(columns, Basis()).batches.map(Patterns.weighted_design)
        )
        fitter = NativeFitter() if inference.spec.maximises else find(inference.spec.fitter)
        return Inference(solve(fitter, data.with_columns(columns, basis)))


def _for_each_predictor(model: Model, rows: Array, columns: Array) -> Array:
    """Combinations of some kept columns, as combinations of the coefficients."""
    places = np.flatnonzero(np.isin(model.coefficients.columns, columns))
    wide = np.zeros((model.family.predictors * len(rows), model.rank))
    wide[:, places] = np.kron(np.eye(model.family.predictors), rows)
    return wide


def _find_aliases(inference: Inference) -> _Aliases:
    model = inference.model
    aliased = np.setdiff1d(np.arange(len(model.null)), model.kept)
    if not len(aliased):
        return _Aliases(aliased, np.zeros((len(model.kept), 0)), np.ones(len(model.kept)))
    lengths = np.sqrt(inference.prepared.batches.fold(Patterns.squares, add))
    inverse = np.linalg.pinv(model.null[aliased], rcond=0)
    combinations = lengths[:, None] * model.null[model.kept] @ inverse
    largest = np.abs(combinations).max(axis=0)
    combinations /= np.where(largest > 0, largest, 1)
    return _Aliases(aliased, np.where(np.abs(combinations) > _NO_SHARE, combinations, 0), lengths)
