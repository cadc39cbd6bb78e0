"""Invert a Gram matrix by Cholesky factorisation, and measure how well it is conditioned.

The matrix is scaled to a unit diagonal and factorised as R′R (Golub and Van Loan 2013). Its inverse
is then UU′, where U is R⁻¹ with the scaling undone.

An arrowhead matrix, with the diagonal block D, the cross block C and the corner A, is inverted by
block elimination. Only the small Schur complement of D is factorised:

    S = A − C D⁻¹ C′ = R′R,    inverse = | D⁻¹ 0 | + UU′,    U = | −D⁻¹C′ | R⁻¹.
                                         | 0   0 |               |    I   |

In regression terms, S is the Gram matrix of the other columns after subtracting their weighted mean
within each level (the Frisch–Waugh–Lovell theorem).
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from weightkinds.blocks import Array, serial_blas
from weightkinds.caching import cached_property
from weightkinds.glm.design.structured import (
    ArrowheadMatrix,
    Matrix,
    SparsePlusLowRank,
    selection_matrix,
    to_dense,
)

_MAX_MAGNIFICATION = 1e7  # It leaves nine of a float's sixteen digits.
_TINY = 1e-300  # A smaller diagonal entry counts as 0, because its inverse would overflow.


class Cholesky:
    """The inverse of a Gram matrix.

    Args:
        gram: The matrix.
        ridge: Added to the scaled diagonal, so that a singular matrix can be factorised.

    Attributes:
        root: U, with a column for each of the `border`. None if the matrix has no inverse.
        border: The columns that were not eliminated.
        ill_conditioned: Marks the columns that are almost combinations of the eliminated and the
            earlier ones.
        magnification: The greatest factor by which a column magnifies rounding errors. It is at
            least the column's variance inflation factor, given the earlier columns.
    """

    def __init__(self, gram: Array | ArrowheadMatrix, ridge: float = 0.0) -> None:
        self.root: Array | None = None
        self.border = np.arange(len(gram))
        self.ill_conditioned = np.ones(len(gram), bool)
        self.magnification = np.inf
        self._levels = np.zeros(0, int)
        self._level_inverse = np.zeros(len(gram))  # The diagonal of D⁻¹, and 0 in the border.
        self._diagonal = gram.diagonal().copy()
        if not isinstance(gram, ArrowheadMatrix):
            self._factorise(gram, gram.diagonal(), ridge)
        elif (gram.level_diagonal > _TINY).all():
            self._eliminate(gram, ridge)

    def _eliminate(self, gram: ArrowheadMatrix, ridge: float) -> None:
        self.border = gram.border
        self._levels = gram.levels
        self._level_inverse[gram.levels] = 1 / gram.level_diagonal
        with np.errstate(all="ignore"), serial_blas(gram.cross.size):
            level_means = gram.cross / gram.level_diagonal
            schur_complement = gram.corner - level_means @ gram.cross.T
            # The corner's diagonal sets the scale, so a column that the levels explain shows up.
            self._factorise(schur_complement, gram.corner.diagonal(), ridge)
            if self.root is not None:
                self.root[gram.levels] = -level_means.T @ self.root[gram.border]

    def _factorise(self, matrix: Array, diagonal: Array, ridge: float) -> None:
        """Set the border's rows of `root`, unless the matrix is not positive definite."""
        is_positive = diagonal > _TINY
        if not np.isfinite(matrix).all() or not (ridge or is_positive.all()):
            return
        scale = 1 / np.sqrt(np.where(is_positive, diagonal, 1))
        scaled = matrix * scale * scale[:, None]
        scaled[np.diag_indices(len(matrix))] += ridge
        inverse_factor = scaled  # LAPACK refuses an empty matrix.
        if len(matrix):
            with serial_blas(matrix.size):
                factor, failed = lapack.dpotrf(scaled.T, overwrite_a=True)
                if failed:
                    return
                inverse_factor = lapack.dtrtri(factor, overwrite_c=True)[0]
        magnifications = np.einsum("ij,ij->j", inverse_factor, inverse_factor)
        self.ill_conditioned[:] = False
        self.ill_conditioned[self.border] = magnifications > _MAX_MAGNIFICATION
        self.magnification = magnifications.max(initial=1)
        self.root = np.empty((len(self._diagonal), len(matrix)))
        self.root[self.border] = inverse_factor * scale[:, None]

    def solve(self, vectors: Array, among: Array | float = 1.0) -> Array:
        """The inverse times a vector, or times each column of a matrix.

        `among` may mark the leading columns of the border. The others are then left out.
        """
        assert self.root is not None
        with serial_blas(self.root.size), np.errstate(all="ignore"):
            solved = self.root @ (among * (self.root.T @ vectors))
            if len(self._levels):
                solved = solved + (self._level_inverse * vectors.T).T
        return np.asarray(solved)

    @property
    def log_determinant(self) -> float:
        """The logarithm of the Gram matrix's determinant."""
        assert self.root is not None
        of_border = 2 * np.log(self.root[self.border].diagonal()).sum()
        of_levels = np.log(self._level_inverse[self._levels]).sum()
        return -float(of_border + of_levels)

    @property
    def square_root(self) -> Array:
        """A dense square matrix L, for which LL′ is the inverse."""
        assert self.root is not None
        levels = selection_matrix(self._levels, len(self.root)).T
        of_levels = levels * np.sqrt(self._level_inverse[self._levels])
        return np.hstack([self.root, of_levels.toarray()])

    @cached_property
    def inverse(self) -> Any:
        """An array, or a `SparsePlusLowRank` if a factor was eliminated."""
        assert self.root is not None
        if len(self._levels):
            rows = selection_matrix(self._levels, len(self.root))
            factors = self._level_inverse[self._levels]
            return SparsePlusLowRank(rows, factors, self.root, self.root / 2)
        with serial_blas(self.root.size):
            return self.root @ self.root.T

    def sandwich(self, meat: Matrix) -> Any:
        """The inverse, times the meat M, times the inverse."""
        assert self.root is not None
        with serial_blas(self.root.size):
            if not len(self._levels):
                return self.inverse @ to_dense(meat) @ self.inverse
            assert not isinstance(meat, np.ndarray)
            if isinstance(meat, ArrowheadMatrix):
                meat = meat.as_low_rank()
            # (D⁻¹ + UU′) M (D⁻¹ + UU′) = D⁻¹MD⁻¹ + UR′ + RU′, where R = D⁻¹MU + UU′MU / 2.
            meat_root = (self.root.T @ meat).T
            right = self._level_inverse[:, None] * meat_root
            right += self.root @ (self.root.T @ meat_root) / 2
            # The meat's low-rank term involves the border, so it vanishes from D⁻¹MD⁻¹.
            rows = sparse.csr_array(meat.rows * self._level_inverse)
            return replace(meat, rows=rows, left=self.root, right=right)

    @property
    def rounding_scale(self) -> Any:
        """The sandwich of the Gram matrix's diagonal. Any sandwich's rounding error scales so."""
        identity = sparse.eye_array(len(self._diagonal))
        return self.sandwich(SparsePlusLowRank.of_rows(identity, self._diagonal))
