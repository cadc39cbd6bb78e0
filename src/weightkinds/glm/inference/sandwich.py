"""Sandwich covariances that are robust to heteroskedasticity or to correlation within clusters.

The covariance is B × meat × B. The *bread* B is the inverse information, and the *meat* is the sum
of squares of the independent units' scores. HC1 multiplies the meat by n / (n − k). HC2 and HC3
first divide each score by √(1 − h) or by 1 − h, where h is the unit's leverage.

Reference: Zeileis, Köll and Graham (2020), Various versatile variances, Journal of Statistical
Software 95.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from weightkinds.blocks import Array, serial_blas
from weightkinds.conversion.grouping.groups import group
from weightkinds.display import quote
from weightkinds.engines.batches import Batches, Total, add
from weightkinds.errors import Unsupported
from weightkinds.glm.design import structured
from weightkinds.glm.design.matrix import as_array
from weightkinds.glm.design.structured import SparsePlusLowRank
from weightkinds.glm.inference.cluster_leverage import (
    CR2_POWER,
    CR3_POWER,
    ClusterLeverage,
    LeverageSource,
)
from weightkinds.glm.inference.residuals import Residuals
from weightkinds.glm.model.keyed_sums import KeyedSums
from weightkinds.glm.model.rows import ModelRows, report_rows

ONE_CLUSTER = "There is only one cluster, so nothing shows how clusters vary."
LEAST_COMPLEMENT = 1e-9  # If 1 − leverage is smaller, it is rounding error and no divisor.
_DENSE_SHARE = 1 / 8  # With more nonzero entries than this, a dense product is the faster.


@dataclass(frozen=True)
class RobustVariance:
    """The variance of the score, or of the coefficients, and how it was found.

    Attributes:
        matrix: The variance.
        description: The method, in words.
        design_df: A survey's degrees of freedom, before the coefficients take theirs.
        sampled: If some strata were sampled completely, the information in the others. A
            standard error that depends on none of it is truly 0.
        undetermined: A huge covariance along the directions that some replicate did not determine.
        unseen: With replicate weights, the `unseen` matrix of `Uncertainty`.
        clusters: The number of clusters, outside a survey.
        leverage: Their leverage, if the scores were adjusted for it.
    """

    matrix: Any
    description: str
    design_df: int | None = None
    sampled: Any = None
    undetermined: Array | None = None
    unseen: Any = None
    clusters: int | None = None
    leverage: ClusterLeverage | None = None


class MeatEstimator(ABC):
    """A way to find the meat of a sandwich covariance from batches of rows."""

    @property
    @abstractmethod
    def total(self) -> Total:
        """Two functions: one finds the sums of a batch, and the other merges those of several."""

    @abstractmethod
    def finish(self, total: Any, batches: Batches[Residuals]) -> RobustVariance:
        """The meat, from the sums of all batches."""


@dataclass(frozen=True)
class BetweenRecords(MeatEstimator):
    """HC0 to HC3, where each record is an independent unit.

    Attributes:
        cov: The name of the method.
        record: What a record is, in words.
        bread: The inverse information.
        inflation: Multiplies the meat. It is 1 except in HC1.
    """

    cov: str
    record: str
    bread: Any
    inflation: float

    @property
    def total(self) -> Total:
        return self._of_batch, self._merge

    def _of_batch(self, residuals: Residuals) -> Any:
        """The batch's meat. None if it needs 1 − leverage, and that is 0 for some record."""
        rows, score = residuals.rows, residuals.score
        adjustment = None
        if self.cov in ("HC2", "HC3"):
            complement = _one_minus_leverage(self.bread, residuals)
            if (_smallest_eigenvalues(complement) < LEAST_COMPLEMENT).any():
                return None
            adjustment = _inverse_power(complement, 0.5 if self.cov == "HC2" else 1.0)
            score = np.einsum("kmi,mi->ki", adjustment, score)
        squares = rows.record_response.counted(score[:, None] * score)
        if rows.records.scatter is not None:
            within = rows.records.scatter * residuals.information
            squares += within if adjustment is None else within * adjustment**2
        return residuals.stack.gram(self.inflation * rows.pool(squares))

    def _merge(self, results: Sequence[Any]) -> Any:
        return None if any(each is None for each in results) else add(results)

    def finish(self, total: Any, batches: Batches[Residuals]) -> RobustVariance:
        report = report_rows(batches, self._with_full_leverage) if total is None else None
        if report is not None:
            raise Unsupported(
                f"{self.cov} divides by 1 minus the leverage, and the leverage is 1 in these rows: "
                f"{', '.join(map(str, report.violations[0].rows))}. A coefficient rests on one "
                "record alone.\nHint: merge that level, or use HC1."
            )
        return RobustVariance(total, f"robust ({self.cov}); the independent unit is {self.record}")

    def _with_full_leverage(self, residuals: Residuals) -> tuple[ModelRows, Array]:
        smallest = _smallest_eigenvalues(_one_minus_leverage(self.bread, residuals))
        return residuals.rows, smallest < LEAST_COMPLEMENT


def leverages(bread: Any, residuals: Residuals) -> Array:
    """Each record's information times the variance of its η. The trace is its leverage."""
    variances = residuals.rows.spread(residuals.stack.quadratic_forms(bread))
    return np.asarray(np.einsum("kmi,mni->kni", residuals.information, variances))


def _one_minus_leverage(bread: Any, residuals: Residuals) -> Array:
    """With several linear predictors, this is a matrix for each record."""
    return np.asarray(np.eye(residuals.stack.dimension)[..., None] - leverages(bread, residuals))


def _smallest_eigenvalues(matrices: Array) -> Array:
    if len(matrices) == 1:
        return np.asarray(matrices[0, 0])
    return np.asarray(np.linalg.eigvals(matrices.T).real.min(axis=1))


def _inverse_power(matrices: Array, power: float) -> Array:
    if len(matrices) == 1:
        return matrices**-power
    values, vectors = np.linalg.eig(matrices.T)
    return np.asarray(((vectors * values[:, None] ** -power) @ np.linalg.inv(vectors)).real.T)


@dataclass(frozen=True)
class BetweenClusters(MeatEstimator):
    """CR0 to CR3: the sum of squares of the total scores of G clusters.

    CR0 multiplies it by G / (G − 1), and CR1 by (n − 1) / (n − k) as well. CR2 and CR3 adjust each
    total for the cluster's leverage.

    Attributes:
        cluster: The column that holds the clusters.
        cov: "HC0" to "HC3", for CR0 to CR3.
        numbers: n, the number of records, times K − 1 if each has K outcomes.
        source: Finds the leverage.
    """

    cluster: str
    cov: str
    numbers: int
    source: LeverageSource

    @property
    def total(self) -> Total:
        # Unlike bound methods, these do not take `source` along to other processes.
        return partial(score_totals, keys=[self.cluster]), KeyedSums.merge

    def finish(self, total: KeyedSums, batches: Batches[Residuals]) -> RobustVariance:
        count, scores, leverage = len(total), total.sums, None
        if count == 1:
            raise Unsupported(ONE_CLUSTER)
        factor = 1.0
        if self.cov in ("HC2", "HC3"):
            power = CR2_POWER if self.cov == "HC2" else CR3_POWER
            leverage = self.source.of_clusters([self.cluster], count, power)
            scores = sparse.csr_array(scores)[total.find(leverage.keys)]
            scores = scores + leverage.adjustment(scores)
        else:
            factor = count / (count - 1)
        if self.cov == "HC1":
            factor *= (self.numbers - 1) / (self.numbers - self.source.point.model.rank)
        description = (
            f"clustered ({self.cov.replace('HC', 'CR')}); the independent unit is each value of "
            f"{quote(self.cluster)} ({count:,} of them)"
        )
        meat = squared(scores, np.full(count, factor))
        return RobustVariance(meat, description, clusters=count, leverage=leverage)


def score_totals(residuals: Residuals, keys: list[str]) -> KeyedSums:
    """Σ score × x for each value of the keys, as a sparse matrix."""
    rows, stack = residuals.rows, residuals.stack
    units = group(rows.frame, keys)
    patterns = rows.spread(np.arange(stack.design.rows))
    scores = rows.record_response.counted(residuals.score)
    totals = stack.group_sums(scores, units.codes, len(units), patterns)
    return KeyedSums(rows.frame[keys].take(units.first), sparse.csr_array(totals))


def squared(totals: Any, factors: Array) -> Any:
    """S′FS, for a sparse matrix S of `totals` and a diagonal matrix F of `factors`."""
    if totals.shape[1] >= structured.MANY_LEVELS:
        return SparsePlusLowRank.of_rows(totals, factors)
    totals = sparse.diags_array(np.sqrt(factors)) @ totals
    if totals.nnz > _DENSE_SHARE * totals.shape[0] * totals.shape[1]:
        totals = totals.toarray()
    with serial_blas(totals.size):
        return as_array(totals.T @ totals)
