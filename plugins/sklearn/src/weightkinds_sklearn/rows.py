"""A problem's rows in the forms that scikit-learn's estimators need."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# Pooled rows are cut into at most about this many pieces. Settings that count rows are far smaller.
_MAX_PIECES = 100_000
# Where a weight counts nothing, fewer pooled rows than this are cut into this many pieces.
_LEAST_PIECES = 1000


def one_row_per_outcome(X: Array, shares: Array, weight: Array) -> tuple[Array, Array, Array]:
    """Classifiers take no proportions, so a row becomes one weighted row for each outcome.

    `shares` is the share of successes, or has a column for each outcome.
    """
    if shares.ndim == 1:
        shares = np.column_stack([1 - shares, shares])
    rows, outcomes = np.nonzero(shares)
    return X[rows], outcomes, weight[rows] * shares[rows, outcomes]


def in_equal_pieces(
    X: Array, y: Array, weight: Array, weight_counts: bool
) -> tuple[Array, Array, Array]:
    """Cut heavy pooled rows into pieces of about equal weight, which changes no weighted loss.

    Many estimators count rows: for the size of a leaf, a bootstrap sample or a validation set. To
    them a pooled row would be one observation. With `weight_counts`, a piece is one observation.
    """
    if weight_counts:
        total = min(weight.sum(), _MAX_PIECES)
    elif len(weight) < _LEAST_PIECES:
        total = _LEAST_PIECES
    else:
        return X, y, weight
    pieces = np.maximum(np.rint(weight * (total / weight.sum())), 1)
    rows = np.repeat(np.arange(len(y)), pieces.astype(int))
    # Some estimators split their rows by position, so the sorted order must not remain.
    rows = np.random.default_rng(0).permutation(rows)
    return X[rows], y[rows], weight[rows] / pieces[rows]
