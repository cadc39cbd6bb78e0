"""Solve with a Gram matrix, and say how far to trust the answer."""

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

_FRAGILE = 1e7  # The factor by which a column may magnify rounding errors.


class Cholesky:
    """The inverse of a Gram matrix, as U U′ and a diagonal for any factor that was eliminated.

    Attributes:
        root: U, with a column for each of the `border`; None if there is no inverse.
        border: The columns that were not eliminated.
        fragile: Marks the columns that the factor and the earlier ones almost explain.
        magnification: The greatest factor by which a column magnifies rounding errors.
    """

    def __init__(self, gram: Array | ArrowheadMatrix, ridge: float = 0.0) -> None:
        self.root: Array | None = None
        self.ill_conditioned, self.magnification = np.ones(len(gram), bool), np.inf
        self.border, self._levels = np.arange(len(gram)), np.zeros(0, int)
        self._own, self._diagonal = np.zeros(len(gram)), gram.diagonal().copy()
        if not isinstance(gram, ArrowheadMatrix):
            self._invert(gram, gram.diagonal(), ridge)
        elif (gram.own > 1e-300).all():
            self._eliminate(gram, ridge)

    def _eliminate(self, gram: ArrowheadMatrix, ridge: float) -> None:
        self.border, self._levels = gram.border, gram.levels
        self._own[gram.levels] = 1 / gram.own
        with np.errstate(all="ignore"), serial_blas(gram.cross.size):
            shares = gram.cross / gram.own
            self._invert(gram.corner - shares @ gram.cross.T, gram.corner.diagonal(), ridge)
            if self.root is not None:
                self.root[gram.levels] = -shares.T @ self.root[gram.border]

    def _invert(self, matrix: Array, diagonal: Array, ridge: float) -> None:
        if not np.isfinite(matrix).all() or not (ridge or (diagonal > 1e-300).all()):
            return
        scale = 1 / np.sqrt(np.where(diagonal > 1e-300, diagonal, 1))
        inverse = matrix * scale * scale[:, None]
        inverse.flat[:: len(matrix) + 1] += ridge
        if len(matrix):
            with serial_blas(matrix.size):
                factor, failed = lapack.dpotrf(inverse.T, overwrite_a=True)
                if failed:
                    return
                inverse = lapack.dtrtri(factor, overwrite_c=True)[0]
        self.ill_conditioned[:] = False
        magnifications = np.einsum("ij,ij->j", inverse, inverse)
        self.ill_conditioned[self.border] = magnifications > _FRAGILE
        self.magnification = magnifications.max(initial=1)
        self.root = np.empty((len(self.ill_conditioned), len(matrix)))
        self.root[self.border] = inverse * scale[:, None]

    def solve(self, vectors: Array, among: Array | float = 1.0) -> Array:
        """The inverse times a vector, or columns of them. `among` marks the border to use."""
        assert self.root is not None
        with serial_blas(self.root.size), np.errstate(all="ignore"):
            solved = self.root @ (among * (self.root.T @ vectors))
            return np.asarray(solved + (self._own * vectors.T).T if len(self._levels) else solved)

    @property
    def log_determinant(self) -> float:
        """That of the Gram matrix."""
        assert self.root is not None
        of_border = 2 * np.log(self.root[self.border].diagonal()).sum()
        return -float(of_border + np.log(self._own[self._levels]).sum())

    @property
    def square_root(self) -> Array:
        """A square matrix whose product with its transpose is the inverse."""
        assert self.root is not None
        own = selection_matrix(self._levels, len(self.root)).T * np.sqrt(self._own[self._levels])
        return np.hstack([self.root, own.toarray()])

    @cached_property
    def inverse(self) -> Any:
        assert self.root is not None
        if len(self._levels):
            rows = selection_matrix(self._levels, len(self.root))
            return SparsePlusLowRank(rows, self._own[self._levels], self.root, self.root / 2)
        with serial_blas(self.root.size):
            return self.root @ self.root.T

    def sandwich(self, meat: Matrix) -> Any:
        """The inverse, times the meat, times the inverse."""
        assert self.root is not None
        with serial_blas(self.root.size):
            if not len(self._levels):
                return self.inverse @ to_dense(meat) @ self.inverse
            assert not isinstance(meat, np.ndarray)
            meat = meat.factored() if isinstance(meat, ArrowheadMatrix) else meat
            # A meat's narrow part lies in the border, so only its rows reach the levels' block.
            through = (self.root.T @ meat).T
            right = self._own[:, None] * through + self.root @ (self.root.T @ through) / 2
            rows = sparse.csr_array(meat.rows * self._own)
            return replace(meat, rows=rows, left=self.root, right=right)

    @property
    def rounding_scale(self) -> Any:
        """The sandwich of the Gram matrix's diagonal. A sandwich's rounding error goes by this."""
        identity = sparse.eye_array(len(self._diagonal))
        return self.sandwich(SparsePlusLowRank.of_rows(identity, self._diagonal))

    fragile = property(lambda self: self.ill_conditioned)  # ALIAS
    uncancelled = property(lambda self: self.rounding_scale)  # ALIAS
