"""Symmetric matrices that a factor of many levels would make too large to store in full.

Each row has one level of the factor, so the factor's block of X′WX is a diagonal matrix D:

    X′WX = | D  C′ |
           | C  A  |

This is a block arrowhead matrix, and the other columns are its border. Its inverse, and a sandwich
made from that, are a sparse matrix plus one of low rank (see `cholesky.py`). Both forms take memory
in proportion to levels × border. Fixed-effects software calls this absorbing the factor.
"""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from scipy import sparse

from weightkinds.blocks import Array
from weightkinds.errors import TooLarge

MANY_LEVELS = 400  # From this many levels on, eliminating a factor is faster than a dense matrix.
MAX_DENSE = 10_000  # The most rows of a dense square matrix, which then takes 800 MB.


@dataclass(frozen=True)
class ArrowheadMatrix:
    """A Gram matrix with a diagonal block.

    Attributes:
        levels: The columns of the diagonal block.
        border: The other columns.
        level_diagonal: The diagonal of D.
        corner: A, the block of the border by the border.
        cross: C, the block of the border by the levels.
    """

    __array_ufunc__ = None  # NumPy then leaves operators with an array to this class.

    levels: Array
    border: Array
    level_diagonal: Array
    corner: Array
    cross: Array

    def __len__(self) -> int:
        return len(self.levels) + len(self.border)

    def __add__(self, other: Self) -> Self:
        return replace(
            self,
            level_diagonal=self.level_diagonal + other.level_diagonal,
            corner=self.corner + other.corner,
            cross=self.cross + other.cross,
        )

    def __matmul__(self, matrix: Array) -> Array:
        return np.asarray(matrix.T @ self.as_low_rank()).T

    def diagonal(self) -> Array:
        result = np.empty(len(self))
        result[self.levels] = self.level_diagonal
        result[self.border] = self.corner.diagonal()
        return result

    def extended(self, edges: Array, corner: Array) -> Self:
        """Append columns: `edges` is their block by the present ones, `corner` by themselves."""
        by_border = edges[self.border]
        return replace(
            self,
            border=np.append(self.border, len(self) + np.arange(len(corner))),
            corner=np.block([[self.corner, by_border], [by_border.T, corner]]),
            cross=np.vstack([self.cross, edges[self.levels].T]),
        )

    def as_low_rank(self) -> "SparsePlusLowRank":
        """The same matrix, as D plus a term whose rank is twice the size of the border."""
        left = np.zeros((len(self), len(self.border)))
        left[self.border, np.arange(len(self.border))] = 1
        right = np.zeros_like(left)
        right[self.border] = self.corner / 2
        right[self.levels] = self.cross.T
        rows = selection_matrix(self.levels, len(self))
        return SparsePlusLowRank(rows, self.level_diagonal, left, right)


@dataclass(frozen=True)
class SparsePlusLowRank:
    """S′ diag(f) S + LR′ + RL′.

    Attributes:
        rows: The sparse matrix S.
        factors: f, with a number for each row of S.
        left: L, which has few columns.
        right: R, of the same shape.
    """

    __array_ufunc__ = None

    rows: Any
    factors: Array
    left: Array
    right: Array

    @classmethod
    def of_rows(cls, rows: Any, factors: Array) -> Self:
        """S′ diag(f) S alone."""
        no_columns = np.zeros((rows.shape[1], 0))
        return cls(sparse.csr_array(rows), factors, no_columns, no_columns)

    def __len__(self) -> int:
        return len(self.left)

    def __rmul__(self, number: float) -> Self:
        return replace(self, factors=number * self.factors, right=number * self.right)

    def __rsub__(self, other: "Matrix") -> "Matrix":
        if isinstance(other, np.ndarray):
            return np.asarray(other - to_dense(self))
        other = other.as_low_rank() if isinstance(other, ArrowheadMatrix) else other
        return SparsePlusLowRank(
            sparse.vstack([other.rows, self.rows], format="csr"),
            np.append(other.factors, -self.factors),
            np.hstack([other.left, self.left]),
            np.hstack([other.right, -self.right]),
        )

    def __sub__(self, other: Self) -> "Matrix":
        return other.__rsub__(self)

    def __rmatmul__(self, matrix: Array) -> Array:
        low_rank = (matrix @ self.left) @ self.right.T + (matrix @ self.right) @ self.left.T
        return np.asarray(((matrix @ self.rows.T) * self.factors) @ self.rows + low_rank)

    def diagonal(self) -> Array:
        return np.asarray(self.factors @ self.rows**2 + 2 * (self.left * self.right).sum(axis=1))

    def between(self, first: Any, second: Any) -> Array:
        """AMB′ as an array, for sparse A and B."""
        of_sparse = (first @ self.rows.T) * self.factors @ (self.rows @ second.T)
        left_right = (first @ self.left) @ (second @ self.right).T
        right_left = (first @ self.right) @ (second @ self.left).T
        return np.asarray(left_right + right_left + of_sparse.toarray())

    def mapped(self, matrix: Any) -> Self:
        """AMA′ in the same form, for a sparse A."""
        rows = sparse.csr_array(self.rows @ matrix.T)
        return replace(self, rows=rows, left=matrix @ self.left, right=matrix @ self.right)


Matrix: TypeAlias = Array | ArrowheadMatrix | SparsePlusLowRank


def selection_matrix(columns: Array, size: int) -> Any:
    """These rows of the identity matrix, as a sparse matrix."""
    entries = (np.ones(len(columns)), (np.arange(len(columns)), columns))
    return sparse.csr_array(entries, (len(columns), size))


def to_dense(matrix: Matrix) -> Array:
    """The matrix as an array. Raises `TooLarge` if it has more than `MAX_DENSE` rows."""
    if isinstance(matrix, np.ndarray):
        return matrix
    require_dense(len(matrix))
    if isinstance(matrix, ArrowheadMatrix):
        matrix = matrix.as_low_rank()
    identity = selection_matrix(np.arange(len(matrix)), len(matrix))
    return matrix.between(identity, identity)


def leading_block(matrix: Matrix, size: int) -> Any:
    """The first so many rows and columns of a covariance."""
    if not isinstance(matrix, SparsePlusLowRank):
        return to_dense(matrix)[:size, :size]
    if size == len(matrix):
        return matrix
    return matrix.mapped(selection_matrix(np.arange(size), len(matrix)))


def require_dense(size: int) -> None:
    """Raise `TooLarge` if a dense square matrix of this size is past the limit."""
    if size > MAX_DENSE:
        raise TooLarge(
            f"This needs a full matrix of {size:,} by {size:,} coefficients. The limit is "
            f"{MAX_DENSE:,}.\nHint: coefficients, standard errors, predictions and effects need "
            "no such matrix, if the model has one linear predictor and only one very large factor."
        )
