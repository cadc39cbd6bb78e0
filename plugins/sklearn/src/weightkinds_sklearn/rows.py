"""A problem's rows in the form that scikit-learn's classifiers take."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def one_row_per_outcome(X: Array, shares: Array, weight: Array) -> tuple[Array, Array, Array]:
    """Classifiers take no proportions, so a row becomes one weighted row for each outcome.

    `shares` is the share of successes, or has a column for each outcome.
    """
    if shares.ndim == 1:
        shares = np.column_stack([1 - shares, shares])
    rows, outcomes = np.nonzero(shares)
    return X[rows], outcomes, weight[rows] * shares[rows, outcomes]
