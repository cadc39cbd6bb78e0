"""Degrees of freedom that differ from one coefficient to the next.

A fitter may give each coefficient its own. A combination of coefficients then takes the smallest
among those that it involves. `satterthwaite.py` has the rules for clusters.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from weightkinds.blocks import Array
from weightkinds.glm.design.basis import Basis
from weightkinds.glm.design.stack import StackedDesign

# From here on, t quantiles differ by about 0.1%, which is not worth a search through each row.
_MANY_DF = 1000
_ROWS_AT_ONCE = 1 << 16
_DENSE_ENTRIES = 1 << 18  # 2 MB.

Spread: TypeAlias = Callable[[Array], Array]  # Gives each row the value of its row of the design.


def for_dense_rows(function: Callable[[Array], Array], matrix: Any) -> Array:
    """One result for each row of a matrix. A sparse one is made dense a few rows at a time."""
    if isinstance(matrix, np.ndarray):
        return function(matrix)
    step = max(_DENSE_ENTRIES // matrix.shape[1], 1)
    starts = range(0, matrix.shape[0], step)
    return np.concatenate([function(matrix[start : start + step].toarray()) for start in starts])


def prediction_variances(
    stack: StackedDesign, spread: Spread, slopes: Array | None, covariance: Any
) -> Array:
    """Outcomes × rows: the variances of values with these `slopes` by η, or else of η itself."""
    of_eta = spread(stack.quadratic_forms(covariance))
    if slopes is None:
        return of_eta[0, :1]
    return np.asarray(np.einsum("cki,kmi,cmi->ci", slopes, of_eta, slopes))


class ContrastDf:
    """The degrees of freedom of the coefficients, and of linear combinations of them.

    Args:
        basis: Turns working coefficients into those that users see.
        coefficients: The degrees of freedom of each coefficient.

    Attributes:
        hotelling: Whether the covariance is a sum of squares between clusters. A joint test then
            follows Hotelling's T² distribution, and not a plain F distribution.
    """

    hotelling = False

    def __init__(self, basis: Basis, coefficients: Array) -> None:
        self.basis, self._coefficients = basis, coefficients

    @property
    def coefficients(self) -> Array:
        """The degrees of freedom of each estimated coefficient."""
        return self._coefficients

    def to_dict(self) -> dict[str, Any]:
        """What a saved model holds."""
        return {"coefficient_df": self.coefficients}

    def of_contrasts(self, gradients: Any) -> Array:
        """The degrees of freedom of each row of gradients by the working coefficients."""

        def smallest(rows: Array) -> Array:
            return np.asarray(np.where(self._involved(rows), self.coefficients, np.inf).min(axis=1))

        return for_dense_rows(smallest, gradients)

    def of_joint_test(self, gradients: Array) -> float:
        """The degrees of freedom of the covariance of several contrasts."""
        return float(self.of_contrasts(gradients).min())

    def of_predictions(
        self, stack: StackedDesign, spread: Spread, slopes: Array | None
    ) -> Array | float:
        """The degrees of freedom of the values that `prediction_variances` describes."""
        working = self._of_working_coefficients()
        if working.min() >= _MANY_DF:
            return float(working.min())
        design, first_constant = stack.design, stack.size - stack.constants
        of_columns = working[:first_constant].reshape(stack.count, -1).min(axis=0)
        of_columns = np.minimum(of_columns, working[first_constant:].min(initial=np.inf))
        df = np.full(design.rows, of_columns.max())
        for first in range(0, design.rows, _ROWS_AT_ONCE):
            rows = np.arange(first, min(first + _ROWS_AT_ONCE, design.rows))
            entries = design.take(rows).group_sums(sparse.eye_array(len(rows))).tocoo()
            used = entries.data != 0
            np.minimum.at(df, rows[entries.row[used]], of_columns[entries.col[used]])
        return spread(df)

    def _involved(self, gradients: Array) -> Array:
        """For each row of gradients, marks the coefficients in it."""
        return np.asarray(self.basis.score_to_original(gradients.T).T != 0)

    def _of_working_coefficients(self) -> Array:
        df = self.coefficients
        working = df.copy()
        if self.basis:
            involved = self.basis.combinations != 0
            working[self.basis.columns] = np.where(involved, df[:, None], np.inf).min(axis=0)
        return working
