"""Drop aliased columns, and make nearly aliased ones safe to compute with.

Forming X'WX squares the condition number. So a column that earlier ones almost explain (a Unix
time beside an intercept) is replaced, for computing only, by what they leave unexplained. That
gives the accuracy of a QR factorisation, and costs nothing where no column needs it.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg import lapack, lu_factor, lu_solve

from weightkinds.batches import Batches, add, greatest
from weightkinds.blocks import Array, serial_blas
from weightkinds.caching import cached_property
from weightkinds.design.matrix import Design
from weightkinds.errors import TooLarge
from weightkinds.memory import memory_limit

_FRAGILE = 1e7  # The factor by which a column may magnify rounding errors.
_ALIASED = 1e-12  # What is left of an aliased column, relative to the terms that cancelled.
_RIDGE = 1e-11
_ROUNDS = 8


class Cholesky:
    """The inverse factor U of a Gram matrix G, so that G⁻¹ = U U'. None if there is none."""

    def __init__(self, gram: Array, ridge: float = 0.0) -> None:
        self.root: Array | None = None
        self.fragile = np.ones(len(gram), bool)
        diagonal = gram.diagonal()
        if not np.isfinite(gram).all() or not (ridge or (diagonal > 1e-300).all()):
            return
        scale = 1 / np.sqrt(np.where(diagonal > 1e-300, diagonal, 1))
        scaled = gram * scale * scale[:, None]
        scaled.flat[:: len(gram) + 1] += ridge
        with serial_blas(gram.size):
            factor, failed = lapack.dpotrf(scaled.T, overwrite_a=True)
            if not failed:
                inverse = lapack.dtrtri(factor, overwrite_c=True)[0]
                self.fragile = np.einsum("ij,ij->j", inverse, inverse) > _FRAGILE
                self.root = inverse * scale[:, None]

    def solve(self, vector: Array) -> Array:
        assert self.root is not None
        with serial_blas(self.root.size), np.errstate(all="ignore"):
            return np.asarray(self.root @ (vector @ self.root))

    @cached_property
    def inverse(self) -> Array:
        assert self.root is not None
        with serial_blas(self.root.size):
            return np.asarray(self.root @ self.root.T)


@dataclass(frozen=True)
class Basis:
    """The working design is X T, so coefficients are T times the working ones. None is I."""

    transform: Array | None = None

    def apply(self, design: Design) -> Design:
        if self.transform is None:
            return design
        changed = np.flatnonzero((self.transform != np.eye(design.columns)).any(axis=0))
        return design.replacing(changed, self.transform[:, changed])

    def to_working(self, coef: Array) -> Array:
        return coef if self.transform is None else lu_solve(self._lu, coef, check_finite=False)

    def to_original(self, coef: Array) -> Array:
        return coef if self.transform is None else self.transform @ coef

    def score_to_working(self, score: Array) -> Array:
        return score if self.transform is None else self.transform.T @ score

    def score_to_original(self, score: Array) -> Array:
        return score if self.transform is None else lu_solve(self._lu, score, 1, check_finite=False)

    def covariance_to_original(self, covariance: Array) -> Array:
        return self.to_original(self.to_original(covariance).T)

    def covariance_to_working(self, covariance: Array) -> Array:
        return self.to_working(self.to_working(covariance).T)

    @property
    def log_determinant(self) -> float:
        return 0.0 if self.transform is None else np.log(np.abs(self._lu[0].diagonal())).sum()

    @cached_property
    def _lu(self) -> Any:
        assert self.transform is not None
        return lu_factor(self.transform, check_finite=False)


# Designs, each with its rows' weights.
Weighted: TypeAlias = Batches[tuple[Design, Array]]


def full_rank(designs: Weighted, columns: int) -> tuple[Array, Array, Basis]:
    """The columns to keep, the combinations of all columns that vanish, and a safe basis."""
    kept = np.arange(columns)
    null = np.zeros((columns, 0))
    while len(kept):
        basis, aliased, combinations = _condition(designs.map(partial(_select, kept)))
        if not len(aliased):
            return kept, null, basis
        found = np.zeros((columns, len(aliased)))
        found[kept] = combinations
        kept, null = np.delete(kept, aliased), np.hstack([null, found])
    return kept, null, Basis()


def safe_basis(designs: Weighted) -> Basis:
    """A basis for a design of full rank, under other weights."""
    return _condition(designs)[0]


def _condition(designs: Weighted) -> tuple[Basis, Array, Array]:
    """Improve the basis until it is safe, or until some columns prove to be aliased."""
    basis = Basis()
    for _ in range(_ROUNDS):
        gram = designs.fold(partial(_gram, basis), add)
        columns, residuals = _fragile_columns(gram)
        if not len(columns):
            break
        combinations = basis.to_original(residuals)
        rows, bounds, left = designs.fold(partial(_largest, combinations), greatest)
        if (aliased := left <= _ALIASED * bounds).any():
            return basis, columns[aliased], combinations[:, aliased]
        if 8 * rows[0] * len(columns) > memory_limit() / 4:
            raise TooLarge(
                f"Nearly aliased columns of the design number {len(columns):,}, and keeping them "
                "accurate would take more than a quarter of the memory.\n"
                "Hint: a covariate far from 0 in an interaction does that. Put it in center()."
            )
        transform = np.eye(len(gram)) if basis.transform is None else basis.transform.copy()
        transform[:, columns] = combinations / left
        basis = Basis(transform)
    return basis, np.zeros(0, int), np.zeros((len(gram), 0))


def _select(columns: Array, batch: tuple[Design, Array]) -> tuple[Design, Array]:
    design, weight = batch
    return batch if len(columns) == design.columns else (design.select(columns), weight)


def _gram(basis: Basis, batch: tuple[Design, Array]) -> Array:
    return basis.apply(batch[0]).gram(batch[1])


def _largest(combinations: Array, batch: tuple[Design, Array]) -> Array:
    """The rows; and for each combination, how large it could be and how large it is."""
    design = batch[0]
    found = [
        (design.rows, design.extent.bound(each), np.abs(design.times(each)).max())
        for each in combinations.T
    ]
    return np.array(found).T


def _fragile_columns(gram: Array) -> tuple[Array, Array]:
    """The columns that earlier ones almost explain, and for each the combination that is left."""
    # The ridge lets the factorisation run on past an aliased column.
    factor = Cholesky(gram, _RIDGE)
    if factor.root is None:
        raise TooLarge(
            "The squares of the covariates, times the weights, overflow a float.\n"
            "Hint: use larger units."
        )
    columns = np.flatnonzero(factor.fragile)
    residuals = factor.root[:, columns] / factor.root[columns, columns]
    earlier = np.arange(len(gram))[:, None] < columns
    # One step of refinement takes the ridge's bias out again.
    with serial_blas(gram.size):
        residuals -= factor.root @ (earlier * (factor.root.T @ (gram @ residuals)))
    return columns, residuals
