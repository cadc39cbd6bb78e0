"""A change of basis for the design's columns, which keeps X′WX well conditioned.

Forming X′WX squares the condition number of X. So a column that earlier ones almost explain, such
as a Unix time beside an intercept, is replaced by its residual from them. That is one step of
Gram–Schmidt orthogonalisation, and gives the accuracy of a QR factorisation (Björck 1996). It costs
nothing where no column needs it.

Sums are taken on the *working* design XT. Its coefficients γ give the *original* ones as β = Tγ,
which are all that users see. `aliasing.py` chooses T.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag, lu_factor, lu_solve

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.glm.design.matrix import DesignMatrix, DesignPart
from weightkinds.glm.design.structured import SparsePlusLowRank, selection_matrix

_SAME_ORIGIN_RTOL = 1e-15  # A few units in the last place: the origins must be the same number.


@dataclass(frozen=True)
class Basis:
    """The matrix T. It is the identity, except that its `columns` hold the `combinations`."""

    columns: Array = field(default_factory=lambda: np.zeros(0, int))
    combinations: Array = field(default_factory=lambda: np.zeros((0, 0)))

    @classmethod
    def of(cls, matrix: Array) -> Self:
        """The basis whose T is this square matrix."""
        columns = np.flatnonzero((matrix != np.eye(len(matrix))).any(axis=0))
        return cls(columns, matrix[:, columns])

    def __bool__(self) -> bool:
        """Whether T differs from the identity."""
        return bool(len(self.columns))

    def replacing(self, columns: Array, combinations: Array) -> "Basis":
        """The basis with these columns of T replaced."""
        if not self:
            return Basis(columns, combinations)
        stays = ~np.isin(self.columns, columns)
        columns = np.append(self.columns[stays], columns)
        combinations = np.hstack([self.combinations[:, stays], combinations])
        order = np.argsort(columns)
        return Basis(columns[order], combinations[:, order])

    def repeated(self, predictors: int, constants: int) -> "Basis":
        """The basis for a `StackedDesign`: T for each predictor, and 1 for each constant."""
        if not self:
            return self
        starts = len(self.combinations) * np.arange(predictors)
        blocks = [self.combinations] * predictors + [np.zeros((constants, 0))]
        return Basis(np.add.outer(starts, self.columns).ravel(), block_diag(*blocks))

    def apply(self, design: DesignMatrix) -> DesignMatrix:
        """The working design XT."""
        return _replace_columns(design, self.columns, self.combinations) if self else design

    def to_working(self, coef: Array) -> Array:
        """T⁻¹β."""
        if not self:
            return coef
        replaced = lu_solve(self._lu, coef[self.columns], check_finite=False)
        result: Array = coef - self.combinations @ replaced
        result[self.columns] = replaced
        return result

    def to_original(self, coef: Array) -> Array:
        """Tγ."""
        if not self:
            return coef
        return np.asarray(self._unreplaced(coef) + self.combinations @ coef[self.columns])

    def score_to_working(self, score: Array) -> Array:
        """T′U, for a gradient U by the original coefficients."""
        if not self:
            return score
        result = np.array(score, float)
        result[self.columns] = self.combinations.T @ score
        return result

    def score_to_original(self, score: Array) -> Array:
        """(T′)⁻¹U, for a gradient U by the working coefficients."""
        if not self:
            return score
        result = self._unreplaced(score)
        remainder = score[self.columns] - self.combinations.T @ result
        result[self.columns] = lu_solve(self._lu, remainder, trans=1, check_finite=False)
        return result

    def covariance_to_original(self, covariance: Any) -> Any:
        """TVT′."""
        if isinstance(covariance, SparsePlusLowRank):
            # Only columns of the border are ever replaced, and the sparse term has nothing there.
            left, right = self.to_original(covariance.left), self.to_original(covariance.right)
            return replace(covariance, left=left, right=right)
        return self.to_original(self.to_original(covariance).T)

    def covariance_to_working(self, covariance: Array) -> Array:
        """T⁻¹V(T′)⁻¹."""
        return self.to_working(self.to_working(covariance).T)

    @property
    def log_determinant(self) -> float:
        """log |det T|."""
        return float(np.log(np.abs(self._lu[0].diagonal())).sum()) if self else 0.0

    def _unreplaced(self, values: Array) -> Array:
        """A copy of the values, with 0 at the replaced columns."""
        result = np.array(values, float)
        result[self.columns] = 0
        return result

    @cached_property
    def _lu(self) -> Any:
        """The LU factorisation of the only block of T that needs inverting."""
        return lu_factor(self.combinations[self.columns], check_finite=False)


def _replace_columns(design: DesignMatrix, columns: Array, combinations: Array) -> DesignMatrix:
    """The design with these columns replaced by combinations of its columns.

    The terms of a combination must cancel in each row, before anything is squared. So it becomes a
    new part of Z, and not just a new column of the coding K.
    """
    coded = design.coding @ combinations
    placement = selection_matrix(columns, design.columns)

    is_unchanged = ~np.isin(np.arange(design.columns), columns)
    unchanged_coding = sparse.csr_array(sparse.csr_array(design.coding) * is_unchanged)
    unchanged = [
        (part, unchanged_coding[rows])
        for part, rows in zip(design.parts, design.part_rows, strict=True)
        if unchanged_coding[rows].count_nonzero()
    ]

    # Centring a covariate that is crossed with a factor replaces many columns by one factor part.
    centred = []
    is_dense = np.ones(len(columns), bool)
    for part, rows, origin, which in _centred_factors(design, coded):
        assert part.values is not None
        coding = sparse.csr_array(coded[rows, which]) @ placement[which]
        centred.append((_with_values(part, part.values - origin), coding))
        is_dense[which] = False

    dense = [
        (_with_values(DesignPart(), design.times(combinations[:, k])), placement[[k]])
        for k in np.flatnonzero(is_dense)
    ]
    pairs = dense + unchanged + centred
    parts = [part for part, _ in pairs]
    return DesignMatrix(design.rows, parts, sparse.vstack([coding for _, coding in pairs]))


def _centred_factors(
    design: DesignMatrix, coded: Array
) -> Iterator[tuple[DesignPart, slice, float, Array]]:
    """Find the combinations of the form (x − origin) × a factor's columns.

    Yields the part that has x, its rows of the coding, the origin, and those combinations.
    """
    factors = list(zip(design.factors, design.spans, strict=True))
    terms = (coded != 0).sum(axis=0)
    for part, rows in factors:
        for plain, plain_rows in factors:
            if part.values is None or plain.values is not None or plain.codes is not part.codes:
                continue
            slopes, shifts = coded[rows], coded[plain_rows]
            has_no_other_term = terms == 2 * (slopes != 0).sum(axis=0)
            which = np.flatnonzero(has_no_other_term & shifts.any(axis=0))
            if not len(which):
                continue
            cell = np.abs(slopes[:, which[0]]).argmax()
            origin = -shifts[cell, which[0]] / slopes[cell, which[0]]
            expected = -origin * slopes[:, which]
            same = np.isclose(shifts[:, which], expected, rtol=_SAME_ORIGIN_RTOL, atol=0)
            yield part, rows, origin, which[same.all(axis=0)]


def _with_values(part: DesignPart, values: Array) -> DesignPart:
    return replace(part, values=values, max_abs=float(np.abs(values).max(initial=0)))
