"""Symmetric matrices that a factor of many levels would make too large to build.

Each row has one level, so the factor's block of X'WX is diagonal. The other columns are its border.
"""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from scipy import sparse

from weightkinds.blocks import Array
from weightkinds.errors import TooLarge

MANY_LEVELS = 400  # From this many columns on, eliminating a factor is the faster way.
MOST_DENSE = 10_000


@dataclass(frozen=True)
class ArrowheadMatrix:
    """A Gram matrix.

    Attributes:
        levels: The columns whose block is the diagonal matrix of `own`.
        border: The other columns. Their block is `corner`.
        cross: The block of `border` by `levels`.
    """

    __array_ufunc__ = None

    levels: Array
    border: Array
    own: Array
    corner: Array
    cross: Array

    def __len__(self) -> int:
        return len(self.levels) + len(self.border)

    def __add__(self, other: Self) -> Self:
        own, corner = self.own + other.own, self.corner + other.corner
        return replace(self, own=own, corner=corner, cross=self.cross + other.cross)

    def __matmul__(self, matrix: Array) -> Array:
        return np.asarray(matrix.T @ self.factored()).T

    def diagonal(self) -> Array:
        result = np.empty(len(self))
        result[self.levels], result[self.border] = self.own, self.corner.diagonal()
        return result

    def widened(self, edges: Array, corner: Array) -> Self:
        """With more columns at the end: `edges` against the present ones, and their `corner`."""
        near = edges[self.border]
        return replace(
            self,
            border=np.append(self.border, len(self) + np.arange(len(corner))),
            corner=np.block([[self.corner, near], [near.T, corner]]),
            cross=np.vstack([self.cross, edges[self.levels].T]),
        )

    def factored(self) -> "SparsePlusLowRank":
        left, right = np.zeros((2, len(self), len(self.border)))
        left[self.border, np.arange(len(self.border))] = 1
        right[self.border], right[self.levels] = self.corner / 2, self.cross.T
        return SparsePlusLowRank(selection_matrix(self.levels, len(self)), self.own, left, right)


@dataclass(frozen=True)
class SparsePlusLowRank:
    """S′ diag(factors) S + L R′ + R L′, for a sparse S and a narrow L and R."""

    __array_ufunc__ = None

    rows: Any
    factors: Array
    left: Array
    right: Array

    @classmethod
    def of_rows(cls, rows: Any, factors: Array) -> Self:
        nothing = np.zeros((rows.shape[1], 0))
        return cls(sparse.csr_array(rows), factors, nothing, nothing)

    def __len__(self) -> int:
        return len(self.left)

    def __rmul__(self, number: float) -> Self:
        return replace(self, factors=number * self.factors, right=number * self.right)

    def __rsub__(self, other: "Matrix") -> "Matrix":
        if isinstance(other, np.ndarray):
            return np.asarray(other - to_dense(self))
        other = other.factored() if isinstance(other, ArrowheadMatrix) else other
        return SparsePlusLowRank(
            sparse.vstack([other.rows, self.rows], format="csr"),
            np.append(other.factors, -self.factors),
            np.hstack([other.left, self.left]),
            np.hstack([other.right, -self.right]),
        )

    def __sub__(self, other: Self) -> "Matrix":
        return other.__rsub__(self)

    def __rmatmul__(self, matrix: Array) -> Array:
        narrow = (matrix @ self.left) @ self.right.T + (matrix @ self.right) @ self.left.T
        return np.asarray(((matrix @ self.rows.T) * self.factors) @ self.rows + narrow)

    def diagonal(self) -> Array:
        return np.asarray(self.factors @ self.rows**2 + 2 * (self.left * self.right).sum(axis=1))

    def between(self, first: Any, second: Any) -> Array:
        """A M B′, for sparse A and B."""
        spread = (first @ self.rows.T) * self.factors @ (self.rows @ second.T)
        narrow = (first @ self.left) @ (second @ self.right).T
        return np.asarray(narrow + (first @ self.right) @ (second @ self.left).T + spread.toarray())

    def mapped(self, matrix: Any) -> Self:
        """A M A′, for a sparse A."""
        rows = sparse.csr_array(self.rows @ matrix.T)
        return replace(self, rows=rows, left=matrix @ self.left, right=matrix @ self.right)


Matrix: TypeAlias = Array | ArrowheadMatrix | SparsePlusLowRank


def selection_matrix(columns: Array, size: int) -> Any:
    """The sparse matrix whose rows pick these columns."""
    entries = (np.ones(len(columns)), (np.arange(len(columns)), columns))
    return sparse.csr_array(entries, (len(columns), size))


def to_dense(matrix: Matrix) -> Array:
    if isinstance(matrix, np.ndarray):
        return matrix
    require_dense(len(matrix))
    identity = selection_matrix(np.arange(len(matrix)), len(matrix))
    return (matrix.factored() if isinstance(matrix, ArrowheadMatrix) else matrix).between(
        identity, identity
    )


def quadratic_form(matrix: Matrix, directions: Array) -> Array:
    """V M V′, for a few rows V."""
    matrix = matrix.factored() if isinstance(matrix, ArrowheadMatrix) else matrix
    return np.asarray(directions @ matrix @ directions.T)


def plus_diagonal(gram: Array | ArrowheadMatrix, values: Array) -> Array | ArrowheadMatrix:
    if isinstance(gram, np.ndarray):
        return np.asarray(gram + np.diag(values))
    corner = gram.corner + np.diag(values[gram.border])
    return replace(gram, own=gram.own + values[gram.levels], corner=corner)


def leading_block(matrix: Matrix, size: int) -> Any:
    """The first so many rows and columns of a covariance."""
    if isinstance(matrix, SparsePlusLowRank):
        return (
            matrix
            if size == len(matrix)
            else matrix.mapped(selection_matrix(np.arange(size), len(matrix)))
        )
    return to_dense(matrix)[:size, :size]


def require_dense(size: int) -> None:
    if size > MOST_DENSE:
        raise TooLarge(
            f"This needs a full matrix of {size:,} coefficients by as many. The limit is "
            f"{MOST_DENSE:,}.\nHint: each coefficient and its error, predictions and effects need "
            "none, where the model has one linear predictor and one factor of very many levels."
        )


Factored = SparsePlusLowRank  # ALIAS
dense = to_dense  # ALIAS
picking = selection_matrix  # ALIAS
between = quadratic_form  # ALIAS
leading = leading_block  # ALIAS
