"""Drop aliased columns, and make nearly aliased ones safe to compute with.

Forming X'WX squares the condition number. So a column that earlier ones almost explain (a Unix
time beside an intercept) is replaced, for computing only, by what they leave unexplained. That
gives the accuracy of a QR factorisation, and costs nothing where no column needs it.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, solve_triangular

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
    """The working design is X T, for an upper triangular T. None is the identity."""

    transform: Array | None = None

    def apply(self, design: Design) -> Design:
        if self.transform is None:
            return design
        changed = np.flatnonzero((self.transform != np.eye(design.columns)).any(axis=0))
        return design.replacing(changed, self.transform[:, changed])

    def to_working(self, coef: Array) -> Array:
        if self.transform is None:
            return coef
        return solve_triangular(self.transform, coef, check_finite=False)

    def to_original(self, coef: Array) -> Array:
        return coef if self.transform is None else self.transform @ coef

    def score_to_working(self, score: Array) -> Array:
        return score if self.transform is None else self.transform.T @ score

    def score_to_original(self, score: Array) -> Array:
        if self.transform is None:
            return score
        return solve_triangular(self.transform, score, trans="T", check_finite=False)

    def covariance_to_original(self, covariance: Array) -> Array:
        return self.to_original(self.to_original(covariance).T)


def full_rank(design: Design, weight: Array) -> tuple[Array, Array, Basis]:
    """The columns to keep, the combinations of all columns that vanish, and a safe basis."""
    kept = np.arange(design.columns)
    null = np.zeros((design.columns, 0))
    while len(kept):
        basis, aliased, combinations = _condition(design.select(kept), weight)
        if not len(aliased):
            return kept, null, basis
        found = np.zeros((design.columns, len(aliased)))
        found[kept] = combinations
        kept, null = np.delete(kept, aliased), np.hstack([null, found])
    return kept, null, Basis()


def safe_basis(design: Design, weight: Array) -> Basis:
    """A basis for a design of full rank, under other weights."""
    return _condition(design, weight)[0]


def _condition(design: Design, weight: Array) -> tuple[Basis, Array, Array]:
    """Improve the basis until it is safe, or until some columns prove to be aliased."""
    basis = Basis()
    for _ in range(_ROUNDS):
        columns, residuals = _fragile_columns(basis.apply(design).gram(weight))
        if not len(columns):
            break
        combinations = basis.to_original(residuals)
        bounds = np.array([design.bound(each) for each in combinations.T])
        left = np.array([np.abs(design.times(each)).max() for each in combinations.T])
        if (aliased := left <= _ALIASED * bounds).any():
            return basis, columns[aliased], combinations[:, aliased]
        if 8 * design.rows * len(columns) > memory_limit() / 4:
            raise TooLarge(
                f"Nearly aliased columns of the design number {len(columns):,}, and keeping them "
                "accurate would take more than a quarter of the memory.\n"
                "Hint: a covariate far from 0 in an interaction does that. Put it in center()."
            )
        transform = np.eye(design.columns) if basis.transform is None else basis.transform.copy()
        transform[:, columns] = combinations / left
        basis = Basis(transform)
    return basis, np.zeros(0, int), np.zeros((design.columns, 0))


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
