"""Choose and estimate the covariance of the coefficients, with its degrees of freedom.

| The fit has | Covariance | Degrees of freedom |
|---|---|---|
| no option | dispersion × the inverse information | residual, or infinite |
| `cov=` | HC0 to HC3 | the same |
| `cluster=` | CR2, or with `cov=` CR0, CR1 or CR3 | Satterthwaite's, or clusters − 1 |
| a survey | by linearisation or by replicates | the design's + 1 − rank |
| another estimator | the fitter's | the fitter's |
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.display import listing, quote
from weightkinds.engines.batches import Batches, Total, Totals
from weightkinds.errors import Unsupported
from weightkinds.glm.design.structured import leading_block, to_dense
from weightkinds.glm.fitting.answer import Answer
from weightkinds.glm.inference.cluster_leverage import CR2_POWER, LeverageSource
from weightkinds.glm.inference.degrees_of_freedom import ContrastDf
from weightkinds.glm.inference.lone_units import may_have_lone_units, unseen_variance
from weightkinds.glm.inference.replicates import replicated
from weightkinds.glm.inference.residuals import Residuals
from weightkinds.glm.inference.sandwich import (
    BetweenClusters,
    BetweenRecords,
    MeatEstimator,
    RobustVariance,
)
from weightkinds.glm.inference.satterthwaite import Satterthwaite
from weightkinds.glm.inference.surveys import WithinStrata
from weightkinds.glm.inference.uncertainty import Uncertainty, coefficient_errors, whole_if_possible
from weightkinds.glm.model.evaluation import Evaluation

_ROUNDING = 1e-14  # Of a variance, as a share of the terms that cancel in it.


class CovarianceEstimator:
    """The covariance of a maximum-likelihood fit.

    Args:
        answer: The fit.
        residuals: Its residuals.
        numbers: The number of records, times K − 1 if each has K outcomes.

    Attributes:
        point: The likelihood whose information is the bread. In some families it covers the
            extra parameters too, which come after the coefficients.
    """

    def __init__(self, answer: Answer, residuals: Batches[Residuals], numbers: int) -> None:
        self._answer, self._model, self._spec = answer, answer.model, answer.prepared.spec
        self._numbers = numbers
        self.point = _point_for_errors(answer)
        self._shares_residuals = self.point is answer.point
        self._residuals = residuals if self._shares_residuals else self._residuals_at(self.point)
        self._meat: RobustVariance | None = None

    @property
    def is_robust(self) -> bool:
        """Whether the covariance does without the model's variance function."""
        return bool(self._spec.sampled or self._spec.cluster or self._spec.cov != "model")

    def shared_totals(self) -> dict[str, Total]:
        """The sums for the meat, if they can share a pass with the fit's other sums."""
        if self._shares_residuals and self._estimator:
            return {"meat": self._estimator.total}
        return {}

    def estimate(self, shared: Totals) -> RobustVariance | None:
        """The robust covariance, or None if it is model-based. `shared` has `shared_totals`."""
        survey, estimator = self._spec.layout.survey, self._estimator
        if survey and survey.replicates:
            return replicated(survey, self._answer)
        if estimator is None:
            return None
        total = shared["meat"] if self._shares_residuals else self._residuals.fold(*estimator.total)
        self._meat = estimator.finish(total, self._residuals)
        return replace(self._meat, matrix=self.point.factor.sandwich(self._meat.matrix))

    def model_based(self, dispersion: float, df: float) -> Uncertainty:
        """The dispersion times the inverse information."""
        return Uncertainty(dispersion * self._of_coefficients(self.point.factor.inverse), df)

    def robust(self, variance: RobustVariance, dispersion: float, df: float) -> Uncertainty:
        """The result of `estimate`, with the values that have no standard error marked.

        The `dispersion` only sets the scale of rounding errors. Clusters replace `df` with theirs.
        """
        model, factor = self._model, self.point.factor
        sampled = variance.sampled
        scale = factor.rounding_scale if sampled is None else factor.sandwich(sampled)
        floor = _ROUNDING * dispersion * self._of_coefficients(scale)
        if variance.undetermined is not None:
            floor = to_dense(floor) + self._of_coefficients(variance.undetermined)
        df = variance.clusters - 1 if variance.clusters else df
        result = Uncertainty(self._of_coefficients(variance.matrix), df, floor)
        if np.isnan(coefficient_errors(model, result)).all():
            raise Unsupported(
                f"The robust error of {listing(model.coefficients.names)} would be 0: the "
                "independent units behind it are fitted exactly, as a single record or cluster "
                "is.\nHint: merge that level, or use model-based errors."
            )
        if variance.unseen is not None:
            result = replace(result, unseen=self._of_coefficients(variance.unseen))
        meat, leverage = self._meat, variance.leverage
        if meat and (leverage or may_have_lone_units(self.point, meat.matrix, dispersion)):
            unseen = unseen_variance(self._answer.prepared, self._leverage_source, meat)
            result = replace(result, unseen=unseen)
        if leverage and leverage.power == CR2_POWER:
            has_error = ~np.isnan(coefficient_errors(model, result))
            result = replace(
                result, contrast_df=Satterthwaite(model.coef_basis, leverage, has_error)
            )
        return result

    def times_bread(self, gradients: Array) -> Array:
        """The bread times each row of gradients. A row's score times that is its influence."""
        extra = len(self.point.coef) - self._model.rank
        return self.point.factor.solve(np.pad(gradients, [(0, 0), (0, extra)]).T).T

    @property
    def residuals(self) -> Batches[Residuals]:
        """The residuals whose scores go with `point`."""
        return self._residuals

    @cached_property
    def _estimator(self) -> MeatEstimator | None:
        """None if the covariance is model-based, or comes from replicates."""
        spec, numbers = self._spec, self._numbers
        if self.point.singular or not self.is_robust:
            return None
        if survey := spec.layout.survey:
            drawn = self._answer.prepared.data_summary.drawn
            return None if survey.replicates else WithinStrata(spec, drawn)
        if spec.cluster:
            cov = "HC2" if spec.cov == "model" else spec.cov
            return BetweenClusters(spec.cluster, cov, numbers, self._leverage_source)
        inflation = numbers / (numbers - self._model.rank) if spec.cov == "HC1" else 1.0
        return BetweenRecords(spec.cov, spec.layout.record, self.point.factor.inverse, inflation)

    @cached_property
    def _leverage_source(self) -> LeverageSource:
        likelihood = self._answer.prepared.likelihood
        design = (likelihood.sample_patterns or likelihood.batches.whole()).working
        if self._shares_residuals or not self._model.family.extra:
            return LeverageSource(self.point, self._residuals, design, self._numbers)
        # One cluster's observed information about an extra parameter can be negative, and so it
        # defines no leverage. The expected information about the coefficients does.
        point = self._answer.point
        return LeverageSource(
            point, self._residuals_at(point, observed=False), design, self._numbers
        )

    def _residuals_at(self, point: Evaluation, observed: bool | None = None) -> Batches[Residuals]:
        of_batch = partial(Residuals, point.model, point.working_coef, observed=observed)
        return self._answer.prepared.batches.map(of_batch)

    def _of_coefficients(self, matrix: Any) -> Any:
        return leading_block(matrix, self._model.rank)


def _point_for_errors(answer: Answer) -> Evaluation:
    if not answer.model.family.joint_errors:
        return answer.point
    likelihood, joint, coef = answer.prepared.likelihood, answer.joint_maximum, answer.point.coef
    if joint is None:
        return likelihood.evaluate(coef, observed=True)
    with_extra = np.append(coef, joint.joint_coef[len(coef) :])
    return likelihood.with_family(joint.joint).evaluate(with_extra, observed=True)


def fitter_uncertainty(answer: Answer) -> Uncertainty:
    """The covariance, degrees of freedom and draws from a fitter that is not maximum likelihood."""
    spec, basis = answer.prepared.spec, answer.model.coef_basis
    if answer.covariance is None:
        cause = f"gives no covariance for its {spec.estimator} estimates"
        if spec.sampled:
            cause = f"gives {spec.estimator} estimates, whose design-based variance is not known"
        raise Unsupported(
            f"The fitter {quote(spec.fitter)} {cause}, so there are no standard errors."
        )
    result = Uncertainty(basis.covariance_to_working(answer.covariance))
    if answer.draws is not None:
        result = replace(result, draws=basis.to_working(answer.draws.T).T)
    if answer.df is not None:
        result = replace(result, df=whole_if_possible(answer.df.min()))
        if answer.df.max() > answer.df.min():
            result = replace(result, contrast_df=ContrastDf(basis, answer.df))
    return result
