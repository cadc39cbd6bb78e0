"""Robust and clustered covariances: bread, meat, bread."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from weightkinds.blocks import Array, serial_blas
from weightkinds.conversion.grouping.groups import group
from weightkinds.display import quote
from weightkinds.engines.batches import Batches, add
from weightkinds.errors import Unsupported
from weightkinds.glm.design import structured
from weightkinds.glm.design.matrix import as_array
from weightkinds.glm.design.structured import Factored
from weightkinds.glm.inference.residuals import Residuals
from weightkinds.glm.model.keyed_sums import Keyed
from weightkinds.glm.model.rows import Rows, cite


@dataclass(frozen=True)
class Spread:
    """The variance of the score, or of the coefficients, and how it was found.

    Attributes:
        design_df: A survey's degrees of freedom, before the coefficients take theirs.
        sampled: If some strata were taken whole, the information in the others. An error that
            rests on none of it is truly 0.
        undetermined: A vast covariance along the directions that some replicate did not determine.
    """

    matrix: Any
    description: str
    design_df: int | None = None
    sampled: Any = None
    undetermined: Array | None = None


class Recipe(ABC):
    """A way to find the meat: what each batch gives, how that merges, and what it comes to."""

    @abstractmethod
    def work(self, residuals: Residuals) -> Any: ...

    @abstractmethod
    def merge(self, results: Sequence[Any]) -> Any: ...

    @abstractmethod
    def finish(self, total: Any, batches: Batches[Residuals]) -> Spread: ...


@dataclass(frozen=True)
class BetweenRecords(Recipe):
    """HC0 to HC3. `inflation` is the factor of HC1."""

    cov: str
    record: str
    bread: Any
    inflation: float

    def work(self, residuals: Residuals) -> Any:
        """None if some record has a leverage of 1."""
        rows, score = residuals.rows, residuals.score
        shrunk = None
        if self.cov in ("HC2", "HC3"):
            left = _complement(self.bread, residuals)
            if (_least_root(left) < 1e-9).any():
                return None
            shrunk = _inverse_power(left, 0.5 if self.cov == "HC2" else 1.0)
            score = np.einsum("kmi,mi->ki", shrunk, score)
        squares = rows.each.counted(score[:, None] * score)
        if rows.records.scatter is not None:
            within = rows.records.scatter * residuals.information
            squares += within if shrunk is None else within * shrunk**2
        return residuals.stack.gram(self.inflation * rows.pool(squares))

    def merge(self, results: Sequence[Any]) -> Any:
        return None if any(each is None for each in results) else add(results)

    def finish(self, total: Any, batches: Batches[Residuals]) -> Spread:
        report = cite(batches, self._alone) if total is None else None
        if report is not None:
            raise Unsupported(
                f"{self.cov} divides by 1 minus the leverage, and the leverage is 1 in these rows: "
                f"{', '.join(map(str, report.violations[0].rows))}. A coefficient rests on one "
                "record alone.\nHint: merge that level, or use HC1."
            )
        description = f"robust ({self.cov}); the independent unit is {self.record}"
        return Spread(total, description)

    def _alone(self, residuals: Residuals) -> tuple[Rows, Array]:
        return residuals.rows, _least_root(_complement(self.bread, residuals)) < 1e-9


def leverages(bread: Any, residuals: Residuals) -> Array:
    """Each record's W Z B Z'. Its trace is the leverage."""
    variances = residuals.rows.spread(residuals.stack.quadratic(bread))
    return np.asarray(np.einsum("kmi,mni->kni", residuals.information, variances))


def _complement(bread: Any, residuals: Residuals) -> Array:
    """1 minus the leverage. With several predictors, that is a matrix for each record."""
    return np.asarray(np.eye(residuals.stack.height)[..., None] - leverages(bread, residuals))


def _least_root(matrices: Array) -> Array:
    if len(matrices) == 1:
        return np.asarray(matrices[0, 0])
    return np.asarray(np.linalg.eigvals(matrices.T).real.min(axis=1))


def _inverse_power(matrices: Array, power: float) -> Array:
    if len(matrices) == 1:
        return matrices**-power
    roots, vectors = np.linalg.eig(matrices.T)
    return np.asarray(((vectors * roots[:, None] ** -power) @ np.linalg.inv(vectors)).real.T)


@dataclass(frozen=True)
class BetweenClusters(Recipe):
    """G / (G − 1) × the sum of squares of the G clusters' total scores."""

    cluster: str

    def work(self, residuals: Residuals) -> Keyed:
        return score_totals(residuals, [self.cluster])

    def merge(self, results: Sequence[Keyed]) -> Keyed:
        return Keyed.merge(results)

    def finish(self, total: Keyed, batches: Batches[Residuals]) -> Spread:
        if len(total) == 1:
            raise Unsupported(ONE_CLUSTER)
        matrix = squared(total.sums, np.full(len(total), len(total) / (len(total) - 1)))
        unit = f"each value of {quote(self.cluster)} ({len(total):,} of them)"
        return Spread(matrix, f"clustered; the independent unit is {unit}")


ONE_CLUSTER = "There is only one cluster, so nothing shows how clusters vary."


def score_totals(residuals: Residuals, keys: list[str]) -> Keyed:
    """Σ score × x for each value of the keys, as a sparse matrix."""
    rows, stack = residuals.rows, residuals.stack
    units = group(rows.frame, keys)
    patterns = rows.spread(np.arange(stack.design.rows))
    totals = stack.totals(rows.each.counted(residuals.score), units.codes, len(units), patterns)
    return Keyed(rows.frame[keys].take(units.first), sparse.csr_array(totals))


def squared(totals: Any, factors: Array) -> Any:
    """S'FS, for a sparse S and a diagonal F."""
    if totals.shape[1] >= structured.MANY_LEVELS:
        return Factored.of_rows(totals, factors)
    totals = sparse.diags_array(np.sqrt(factors)) @ totals
    if totals.nnz > totals.shape[0] * totals.shape[1] / 8:
        totals = totals.toarray()
    with serial_blas(totals.size):
        return as_array(totals.T @ totals)
