"""Drop aliased columns, and make nearly aliased ones safe to compute with.

Forming X'WX squares the condition number. So a column that earlier ones almost explain (a Unix
time beside an intercept) is replaced, for computing only, by what they leave unexplained. That
gives the accuracy of a QR factorisation, and costs nothing where no column needs it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from scipy.linalg import block_diag, lu_factor, lu_solve

from weightkinds.blocks import Array, serial_blas
from weightkinds.caching import cached_property
from weightkinds.engines.batches import Batches, add, greatest
from weightkinds.errors import TooLarge
from weightkinds.glm.design import centring
from weightkinds.glm.design.cholesky import Cholesky
from weightkinds.glm.design.matrix import DesignBounds, DesignMatrix
from weightkinds.glm.design.structured import ArrowheadMatrix, SparsePlusLowRank
from weightkinds.memory import memory_limit

_ALIASED = 1e-12  # What is left of an aliased column, relative to the terms that cancelled.
# A column's term in a combination, relative to the largest. R's QR also overlooks less than 1e-7.
_ANY_SHARE, _FAIR_SHARE = 1e-7, 1e-2
_VAST = 1e8  # Terms this much larger than their sum leave it half of its digits.
_RIDGE = 1e-11
_ROUNDS, _FEW = 10, 3


@dataclass(frozen=True)
class Basis:
    """The working design is X T, so coefficients are T times the working ones.

    T is the identity but for its `columns`, which hold the `combinations`.
    """

    columns: Array = field(default_factory=lambda: np.zeros(0, int))
    combinations: Array = field(default_factory=lambda: np.zeros((0, 0)))

    @classmethod
    def of(cls, matrix: Array) -> Self:
        columns = np.flatnonzero((matrix != np.eye(len(matrix))).any(axis=0))
        return cls(columns, matrix[:, columns])

    def __bool__(self) -> bool:
        """Whether it changes anything."""
        return bool(len(self.columns))

    def replacing(self, columns: Array, combinations: Array) -> "Basis":
        if not self:
            return Basis(columns, combinations)
        stay = ~np.isin(self.columns, columns)
        columns = np.append(self.columns[stay], columns)
        order = np.argsort(columns)
        return Basis(
            columns[order], np.hstack([self.combinations[:, stay], combinations])[:, order]
        )

    def repeated(self, times: int, more: int) -> "Basis":
        """The basis of so many sets of coefficients, followed by `more` that it leaves alone."""
        if not self:
            return self
        starts = len(self.combinations) * np.arange(times)
        combinations = block_diag(*[self.combinations] * times, np.zeros((more, 0)))
        return Basis(np.add.outer(starts, self.columns).ravel(), combinations)

    def apply(self, design: DesignMatrix) -> DesignMatrix:
        return centring.replacing(design, self.columns, self.combinations) if self else design

    def to_working(self, coef: Array) -> Array:
        if not self:
            return coef
        own = lu_solve(self._lu, coef[self.columns], check_finite=False)
        result: Array = coef - self.combinations @ own
        result[self.columns] = own
        return result

    def to_original(self, coef: Array) -> Array:
        return self._others(coef) + self.combinations @ coef[self.columns] if self else coef

    def score_to_working(self, score: Array) -> Array:
        if not self:
            return score
        result = np.array(score, float)
        result[self.columns] = self.combinations.T @ score
        return result

    def score_to_original(self, score: Array) -> Array:
        if not self:
            return score
        result = self._others(score)
        own = score[self.columns] - self.combinations.T @ result
        result[self.columns] = lu_solve(self._lu, own, 1, check_finite=False)
        return result

    def covariance_to_original(self, covariance: Any) -> Any:
        if isinstance(covariance, SparsePlusLowRank):
            # Only the border is ever replaced, and the sparse rows have nothing there.
            left, right = self.to_original(covariance.left), self.to_original(covariance.right)
            return replace(covariance, left=left, right=right)
        return self.to_original(self.to_original(covariance).T)

    def covariance_to_working(self, covariance: Array) -> Array:
        return self.to_working(self.to_working(covariance).T)

    @property
    def log_determinant(self) -> float:
        return float(np.log(np.abs(self._lu[0].diagonal())).sum()) if self else 0.0

    def _others(self, values: Array) -> Array:
        result = np.array(values, float)
        result[self.columns] = 0
        return result

    @cached_property
    def _lu(self) -> Any:
        return lu_factor(self.combinations[self.columns], check_finite=False)


# Designs, each with its rows' weights.
Weighted: TypeAlias = Batches[tuple[DesignMatrix, Array]]


class Reduction(NamedTuple):
    """The columns to keep, the combinations of all columns that vanish, and a safe basis."""

    kept: Array
    null: Array
    basis: Basis


def full_rank(designs: Weighted, columns: int) -> Reduction:
    """Of columns that are aliased, the last is dropped, unless the rest are poor stand-ins for it.

    A time that is constant within levels can stand in for a level, but only by a vast multiple of
    itself. If another time leans on that level the multiples multiply, and no digit is left.
    """
    usual = _reduce(designs, columns, _ANY_SHARE)
    if len(usual.kept) == columns or not usual.basis:
        return usual
    sturdy = _reduce(designs, columns, _FAIR_SHARE)
    if np.array_equal(usual.kept, sturdy.kept):
        return usual
    if len(usual.kept) != len(sturdy.kept):
        return sturdy
    allowed = max(_VAST, 100 * _magnification(designs, sturdy))
    return usual if _magnification(designs, usual) <= allowed else sturdy


def safe_basis(designs: Weighted) -> Basis:
    """A basis for a design of full rank, under other weights."""
    return _condition(designs, _ANY_SHARE)[0]


def _reduce(designs: Weighted, columns: int, share: float) -> Reduction:
    kept = np.arange(columns)
    null = np.zeros((columns, 0))
    while len(kept):
        basis, aliased, combinations = _condition(designs.map(partial(_select, kept)), share)
        if not len(aliased):
            return Reduction(kept, null, basis)
        found = np.zeros((columns, len(aliased)))
        found[kept] = combinations
        kept, null = np.delete(kept, aliased), np.hstack([null, found])
    return Reduction(kept, null, Basis())


def _magnification(designs: Weighted, reduction: Reduction) -> float:
    """How much larger than a column of the basis its terms can be."""
    if not reduction.basis:
        return 1.0
    kept = designs.map(partial(_select, reduction.kept))
    _, bounds, left = kept.fold(partial(_largest, reduction.basis.combinations), greatest)
    return float((bounds / left).max())


def _condition(designs: Weighted, share: float) -> tuple[Basis, Array, Array]:
    """Improve the basis until it is safe, or until some columns prove to be aliased."""
    basis, singled_out = Basis(), False
    for _ in range(_ROUNDS):
        gram, extent = designs.fold(partial(_gram, basis), add)
        columns, residuals = _fragile_columns(gram)
        if not len(columns):
            break
        if not basis:
            sizes = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
            if basis := _centred(designs):
                continue
        combinations = basis.to_original(residuals)
        rows, bounds, left = designs.fold(partial(_largest, combinations), greatest)
        if (aliased := left <= _ALIASED * bounds).any():
            return basis, *_to_drop(combinations[:, aliased], left[aliased], extent, sizes, share)
        if len(columns) > _FEW and not singled_out:
            # One such column can make all that follow it seem so, so it goes first and alone.
            columns, combinations, left = columns[:1], combinations[:, :1], left[:1]
            singled_out = True
        if 8 * rows[0] * len(columns) > memory_limit() / 4:
            raise TooLarge(
                f"Nearly aliased columns of the design number {len(columns):,}, and keeping them "
                "accurate would take more than a quarter of the memory.\n"
                "Hint: products of covariates that lie far from 0 do that. Put them in center()."
            )
        # Scaling by a power of 2 rounds nothing, so what cancels in a combination does so exactly.
        basis = basis.replacing(columns, np.ldexp(combinations, -np.frexp(left)[1]))
    return basis, np.zeros(0, int), np.zeros((len(gram), 0))


def _centred(designs: Weighted) -> Basis:
    outline, ranges = designs.fold(_outline, _merge_outlines)
    return Basis(*centring.centring(outline, ranges))


def _outline(batch: tuple[DesignMatrix, Array]) -> tuple[DesignMatrix, Array]:
    return batch[0].take(np.zeros(0, int)), centring.value_ranges(batch[0])


def _merge_outlines(outlines: Sequence[tuple[DesignMatrix, Array]]) -> tuple[DesignMatrix, Array]:
    return outlines[0][0], greatest([ranges for _, ranges in outlines])


def _to_drop(
    combinations: Array, left: Array, extent: DesignBounds, sizes: Array, share: float
) -> tuple[Array, Array]:
    """The last column that has a `share` in each combination, and those combinations.

    One may only seem to vanish, beside vast terms that it borrowed from an earlier one. So each is
    judged again once the columns already dropped are taken out of it.
    """
    dropped: dict[int, int] = {}
    for place, each in enumerate(combinations.T):
        if dropped and not left[place] <= _ALIASED * extent.bound(each):
            continue
        terms = np.abs(each) * sizes
        dropped[place] = last = np.flatnonzero(terms >= share * terms.max())[-1]
        later = place + 1 + np.flatnonzero(combinations[last, place + 1 :])
        multiples = combinations[last, later] / each[last]
        combinations[:, later] -= np.outer(each, multiples)
        left[later] += np.abs(multiples) * left[place]
    return np.array(list(dropped.values())), combinations[:, list(dropped)]


def _select(columns: Array, batch: tuple[DesignMatrix, Array]) -> tuple[DesignMatrix, Array]:
    design, weight = batch
    return batch if len(columns) == design.columns else (design.select(columns), weight)


def _gram(basis: Basis, batch: tuple[DesignMatrix, Array]) -> Any:
    design, weight = batch
    return [basis.apply(design).gram(weight), design.bounds]


def _largest(combinations: Array, batch: tuple[DesignMatrix, Array]) -> Array:
    """The rows; and for each combination, how large it could be and how large it is."""
    design = batch[0]
    found = [
        (design.rows, design.bounds.bound(each), np.abs(design.times(each)).max())
        for each in combinations.T
    ]
    return np.array(found).T


def _fragile_columns(gram: Array | ArrowheadMatrix) -> tuple[Array, Array]:
    """The columns that earlier ones almost explain, and for each the combination that is left."""
    # The ridge lets the factorisation run on past an aliased column.
    factor = Cholesky(gram, _RIDGE)
    if factor.root is None:
        raise TooLarge(
            "The squares of the covariates, times the weights, overflow a float.\n"
            "Hint: use larger units."
        )
    places = np.flatnonzero(factor.ill_conditioned[factor.border])
    columns = factor.border[places]
    residuals = factor.root[:, places] / factor.root[columns, places]
    if len(columns):
        # One step of refinement takes the ridge's bias out again.
        earlier = np.arange(len(factor.border))[:, None] < places
        with serial_blas(factor.root.size):
            residuals -= factor.solve(gram @ residuals, earlier)
        # A column whose term is only rounding error has no part in the combination.
        terms = np.abs(residuals) * np.sqrt(gram.diagonal())[:, None]
        residuals[terms < _ALIASED * terms.max(axis=0)] = 0
    return columns, residuals
