"""Average predictions, their differences and ratios, and the standard errors of these.

| The fit has | The standard error comes from |
|---|---|
| a covariance | the delta method, with the covariates held fixed |
| draws of the coefficients | the average at each draw |
| replicate weights | the average with each replicate's weights and coefficients |
| another survey design | the design's variance of the total influence |

A survey estimates a population's average m, so its covariates are sampled too. A row with the
weighted units u, the prediction μ and the score s has the influence

    g′Bs + u (μ − m) / Σu,

where g is the gradient of m, and B is the inverse information.

Reference: Graubard and Korn (1999), Predictive margins with survey data, Biometrics 55.
"""

from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse

from weightkinds.blocks import Array
from weightkinds.engines.batches import Batches, Held, add
from weightkinds.expressions.level_order import level_order
from weightkinds.glm.inference.population import Population
from weightkinds.glm.inference.replicates import ReplicateSpread
from weightkinds.glm.inference.residuals import Residuals
from weightkinds.glm.inference.scenarios import Scenarios, linear_predictors, summing_matrix
from weightkinds.glm.inference.statistics import Inference
from weightkinds.glm.inference.surveys import ReplicateDesign, StratifiedDesign, design_of
from weightkinds.glm.model.keyed_sums import KeyedSums
from weightkinds.layouts import Survey

_ENTRIES_AT_ONCE = 1 << 22  # 32 MB for each array of rows × draws, or of rows × estimates.
_ESTIMATES_IN_A_STREAMED_PASS = 32


@dataclass(frozen=True)
class Comparison:
    """Which estimates to make of the averages, by their positions in one flat list.

    Each estimate is the average at one of the `positions`, or its difference from, or ratio to,
    the average at the matching one of the `references`.
    """

    scale: Literal["average", "difference", "ratio"]
    positions: Array
    references: Array

    def of(self, averages: Array) -> Array:
        """The estimates. The averages are along the first axis."""
        if self.scale == "average":
            return np.asarray(averages[self.positions])
        compare = np.subtract if self.scale == "difference" else np.divide
        return np.asarray(compare(averages[self.positions], averages[self.references]))

    def jacobian(self, averages: Array) -> Any:
        """The derivatives of the estimates by the averages, as a sparse matrix."""
        identity = sparse.csr_array(sparse.eye_array(len(averages)))
        own, reference = identity[self.positions], identity[self.references]
        if self.scale == "average":
            return own
        if self.scale == "difference":
            return own - reference
        ratios = sparse.diags_array(self.of(averages))
        return sparse.diags_array(1 / averages[self.references]) @ (own - ratios @ reference)


@dataclass(frozen=True)
class AveragePredictions:
    """The average of each group, scenario and outcome, in that order.

    Attributes:
        scenarios: What was averaged.
        groups: The labels of the groups, in the order of their levels, with their units as `sums`.
        values: The averages.
        gradients: Their gradients by the working coefficients, as sparse rows.
    """

    scenarios: Scenarios
    groups: KeyedSums
    values: Array
    gradients: Any

    @classmethod
    def of(cls, scenarios: Scenarios, population: Batches[Population]) -> Self:
        """Average over a population, in one pass."""
        sums = population.fold(scenarios.sums, scenarios.merge)
        ranks = [_level_ranks(sums.keys[name]) for name in reversed(scenarios.by)]
        order = np.lexsort([np.arange(len(sums.units)), *ranks])
        places = np.arange(sums.totals.size).reshape(sums.totals.shape)[order].ravel()
        units = sums.units.repeat(sums.totals.shape[1])[places]
        return cls(
            scenarios,
            KeyedSums(sums.keys.take(order), sums.units[order]),
            sums.totals.ravel()[places] / units,
            sparse.diags_array(1 / units) @ sparse.csr_array(sums.gradients)[places],
        )

    def at_coefficients(
        self, population: Batches[Population], coefs: Array, survey: Survey | None = None
    ) -> Array:
        """The averages again, in a column for each row of working coefficients.

        With a `survey`, each row of coefficients goes with one of its replicate weights.
        """
        of_batch = partial(_sums_at, self.scenarios, self.groups, coefs, survey)
        totals, units = population.fold(of_batch, add)
        with np.errstate(all="ignore"):
            return np.asarray(totals / units[:, None, None]).reshape(-1, len(coefs))


def population_of(inference: Inference, scenarios: Scenarios, over: Any) -> Batches[Population]:
    """The fitted rows, or else those of the dataset `over`."""
    if over is not None:
        changed = scenarios.settings[0]
        return Held(Population.of_dataset(over, inference.model, changed, scenarios.by))
    rows = inference.prepared.batches.map(attrgetter("rows"))
    return rows.map(partial(Population.of_fitted_rows, by=scenarios.by))


def survey_errors(
    inference: Inference, averages: AveragePredictions, comparison: Comparison
) -> Array:
    """The standard errors of a survey's estimates, with the sampling of the covariates."""
    robust, survey = inference.robust, inference.spec.layout.survey
    if isinstance(robust, ReplicateSpread):
        assert survey is not None
        population = population_of(inference, averages.scenarios, None)
        coefs = inference.point.working_coef + robust.shifts
        with np.errstate(all="ignore"):
            replicates = comparison.of(averages.at_coefficients(population, coefs, survey))
            changes = replicates.T - comparison.of(averages.values)
            return np.asarray(np.sqrt(ReplicateDesign(survey).variance_of_changes(changes)))

    design, covariance = design_of(inference.prepared), inference.covariance
    assert isinstance(design, StratifiedDesign)
    jacobian = sparse.csr_array(comparison.jacobian(averages.values))
    step = _ESTIMATES_IN_A_STREAMED_PASS
    if covariance.residuals.held:
        step = max(_ENTRIES_AT_ONCE // max(inference.n_rows, inference.model.rank), 1)
    variances = []
    for first in range(0, jacobian.shape[0], step):
        some = jacobian[first : first + step]
        directions = covariance.times_bread((some @ averages.gradients).toarray())
        influence = _Influence(replace(averages, gradients=None), some, directions, design)
        variances.append(design.variance(covariance.residuals.fold(influence.totals, design.merge)))
    return np.asarray(np.sqrt(np.concatenate(variances).clip(0)))


@dataclass(frozen=True)
class _Influence:
    """The influence of a survey's rows on some estimates.

    Attributes:
        jacobian: The derivatives of the estimates by the averages.
        directions: The inverse information times each estimate's gradient.
    """

    averages: AveragePredictions
    jacobian: Any
    directions: Array
    design: StratifiedDesign

    def totals(self, residuals: Residuals) -> Any:
        """The totals of one batch, by sampling unit."""
        rows, scenarios = residuals.rows, self.averages.scenarios
        population = Population.of_fitted_rows(rows, scenarios.by)
        eta = linear_predictors(residuals.stack, self.directions)[:, population.pattern_of_row]
        influence = np.einsum("ki,kij->ij", rows.record_response.counted(residuals.score), eta)
        self._add_covariates(population, influence)
        return self.design.totals(rows.frame, influence)

    def _add_covariates(self, population: Population, influence: Array) -> None:
        scenarios = self.averages.scenarios
        groups = self.averages.groups
        values = self.averages.values
        group_of_row = groups.find(population.rows)
        shares = population.units / groups.sums[group_of_row]
        places = np.arange(len(values)).reshape(len(groups), -1, scenarios.outcomes)
        involved = np.isin(places, self.jacobian.indices).any(axis=(0, 2))
        for scenario in np.flatnonzero(involved).tolist():
            predict = scenarios.predictions(population.patterns, scenarios.settings[scenario])
            predictions = predict(scenarios.working_coef[None])[:, population.pattern_of_row, 0]
            for predicted, of_groups in zip(predictions, places[:, scenario].T, strict=True):
                # An average that has no estimate must not spread its NaN to the other groups.
                deviations = np.nan_to_num(shares * (predicted - values[of_groups][group_of_row]))
                derivatives = self.jacobian[:, of_groups].toarray().T
                for estimate in np.flatnonzero(derivatives.any(axis=0)):
                    influence[:, estimate] += deviations * derivatives[group_of_row, estimate]


def _sums_at(
    scenarios: Scenarios,
    groups: KeyedSums,
    coefs: Array,
    survey: Survey | None,
    population: Population,
) -> list[Array]:
    """A batch's totals, as groups × scenarios × outcomes × coefficients, and their units."""
    adding = summing_matrix(groups.find(population.rows), len(groups))
    totals = np.empty((len(groups), len(scenarios.settings), scenarios.outcomes, len(coefs)))
    total_units = np.empty((len(groups), len(coefs)))
    step = max(_ENTRIES_AT_ONCE // (len(population.units) * scenarios.outcomes), 1)
    for scenario, setting in enumerate(scenarios.settings):
        predict = scenarios.predictions(population.patterns, setting)
        for first in range(0, len(coefs), step):
            some, units = slice(first, first + step), population.units[:, None]
            if survey is not None:
                weights = population.rows[list(survey.replicates[some])].to_numpy(float)
                units = units * weights / population.rows[[survey.weight]].to_numpy(float)
            with np.errstate(all="ignore"):
                predictions = predict(coefs[some])[:, population.pattern_of_row]
                # A row that a replicate leaves out may have no possible mean in it.
                weighted = np.where(units == 0, 0, units * predictions)
            totals[:, scenario, :, some] = np.stack([adding @ each for each in weighted], axis=1)
            total_units[:, some] = adding @ units
    return [totals, total_units]


def _level_ranks(column: "pd.Series[Any]") -> Array:
    """Each value's place in the order of levels. A missing one comes last."""
    places = {level: place for place, level in enumerate(level_order(column))}
    return np.array([places.get(value, len(places)) for value in column.tolist()])
