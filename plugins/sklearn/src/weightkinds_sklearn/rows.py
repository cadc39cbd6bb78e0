"""A problem's rows in the forms that scikit-learn's estimators need."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# Pooled rows are cut into at most about this many pieces. Settings that count rows are far smaller.
_MAX_PIECES = 100_000
# Where a weight counts nothing, each pooled row is one observation. Very few rows are probably the
# totals of a large table, and so they are cut into pieces all the same.
_FEW_ROWS = 100
_PIECES_OF_FEW_ROWS = 1000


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
    elif len(weight) < _FEW_ROWS:
        total = _PIECES_OF_FEW_ROWS
    else:
        return X, y, weight
    rows, piece_weight = _cut(weight, weight * (total / weight.sum()))
    # Some estimators split their rows by position, so the sorted order must not remain.
    rows = np.random.default_rng(0).permutation(rows)
    return X[rows], y[rows], piece_weight[rows]


def repeated(X: Array, y: Array, weight: Array, copies: Array) -> tuple[Array, Array, Array]:
    """Write out the copies of each row, in place. With very many, one row stands for several."""
    share = min(_MAX_PIECES / copies.sum(), 1)
    rows, piece_weight = _cut(weight, share * copies)
    return X[rows], y[rows], piece_weight[rows]


def _cut(weight: Array, wanted: Array) -> tuple[Array, Array]:
    """Cut each row into about the `wanted` number of equal pieces, and at least one.

    Returns:
        The row of each piece, and for each row the weight of one of its pieces.
    """
    pieces = np.maximum(np.rint(wanted), 1)
    return np.repeat(np.arange(len(weight)), pieces.astype(int)), weight / pieces
