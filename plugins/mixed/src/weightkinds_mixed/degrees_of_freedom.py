"""Between-within degrees of freedom.

A coefficient that compares groups has G − p₁, for G groups and p₁ independent columns that are
constant within each group. Any other has n − G − p₂, for n trials or counts and p₂ other columns.

Reference: Li and Redden (2015), Comparing denominator degrees of freedom approximations for the
generalized linear mixed model, BMC Medical Research Methodology 15.
"""

import numpy as np

import weightkinds as wk
from weightkinds_mixed.marginal import Array

_ROUNDING = 1e-9  # Of a share of a sum of squares.
_MOSTLY = 0.5  # A coefficient compares groups if more than this share of it lies between them.


def between_within(problem: wk.Problem, group_sums: Array, to_original: Array) -> Array:
    """The degrees of freedom of each coefficient.

    Args:
        problem: The data.
        group_sums: Each group's weighted sums of the orthonormal columns, over the square root of
            its weight.
        to_original: Turns coefficients of the orthonormal columns into the problem's.
    """
    # Each eigenvalue is the share of a direction's sum of squares that lies between the groups.
    shares, directions = np.linalg.eigh(group_sums.T @ group_sums)
    is_constant = shares > 1 - _ROUNDING
    loadings = (to_original @ directions) ** 2
    loadings /= loadings.sum(axis=1, keepdims=True)
    compares_groups = loadings[:, is_constant].sum(axis=1) > _ROUNDING
    compares_groups |= loadings @ shares > _MOSTLY
    if problem.intercept is not None:  # A covariate far from 0 can hide its loading.
        compares_groups[problem.intercept] = True

    groups = len(group_sums)
    size = (problem.weight if problem.family == "binomial" else problem.copies).sum()
    between = max(groups - is_constant.sum(), 1)
    within = max(size - groups - (~is_constant).sum(), between)
    return np.where(compares_groups, float(between), float(within))
