"""Contrast codings of a factor (Chambers and Hastie 1992), with formulaic's columns and names.

Each is a function of its options, as a formula writes them, and of the `levels`. They import
SciPy only when called, so that checking or filtering a table does not wait for it.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from weightkinds.display import cell
from weightkinds.expressions.polynomials import PolynomialQR, newton_basis
from weightkinds.expressions.transform import require_numbers
from weightkinds.expressions.values import level_listing

_MAX_POLYNOMIAL_LEVELS = 1_000  # The work grows as the cube of their number.

Levels: TypeAlias = Sequence[Any]
# What each column is called, and its value at each level.
Coding: TypeAlias = tuple[list[str], Any]


def indicators(*, levels: Levels) -> Coding:
    from scipy import sparse

    return _names("", levels), sparse.eye_array(len(levels), format="csr")


def treatment(base: Any = None, *, levels: Levels) -> Coding:
    names, matrix = indicators(levels=levels)
    base = levels[0] if base is None else base
    if base not in levels and base not in names:
        raise ValueError(f"the reference {cell(base)} is not one of {level_listing(levels)}")
    reference = levels.index(base) if base in levels else names.index(base)
    others = np.delete(np.arange(len(levels)), reference)
    return [f"T.{names[place]}" for place in others.tolist()], matrix[:, others]


def _patsy_treatment(reference: Any = None, *, levels: Levels) -> Coding:
    return treatment(reference, levels=levels)


def _last_as_reference(base: Any = None, *, levels: Levels) -> Coding:
    return treatment(levels[-1] if base is None else base, levels=levels)


def _sum(*, levels: Levels) -> Coding:
    from scipy import sparse

    last: Any = sparse.csr_array(np.full((1, len(levels) - 1), -1.0))
    return _names("S.", levels[:-1]), sparse.vstack([sparse.eye_array(len(levels) - 1), last])


def _helmert(reverse: bool = True, scale: bool = False, *, levels: Levels) -> Coding:
    """Each level against the mean of those before it or, unless `reverse`, of those after it."""
    row, before = np.ogrid[: len(levels), 1 : len(levels)]
    matrix = np.select([row < before, row == before], [-1.0, before], 0.0)
    if scale:
        matrix = matrix / (before + 1)
    if reverse:
        return _names("H.", levels[1:]), matrix
    return _names("H.", levels[:-1]), matrix[::-1, ::-1]


def _difference(backward: bool = True, *, levels: Levels) -> Coding:
    """Each level against the one before it or, unless `backward`, the one after it."""
    row, before = np.ogrid[: len(levels), 1 : len(levels)]
    matrix = before / len(levels) - np.where(row < before, 1, 0)
    if backward:
        return _names("D.", levels[1:]), matrix
    return _names("D.", levels[:-1]), -matrix


def _polynomial(scores: Sequence[float] | None = None, *, levels: Levels) -> Coding:
    if (count := len(levels)) > _MAX_POLYNOMIAL_LEVELS:
        raise ValueError(f"contr.poly takes at most {_MAX_POLYNOMIAL_LEVELS:,} levels")
    scores = list(range(count)) if scores is None else scores
    require_numbers("scores", scores)
    if not len(set(scores)) == len(scores) == count:
        raise ValueError(f"each of the {count} levels needs a score of its own")
    x = np.array(scores, float)
    decomposition = PolynomialQR.of(x, count - 1, lambda rows: rows)
    matrix = decomposition.weights @ newton_basis(x, decomposition.nodes, decomposition.units)
    return [".L", ".Q", ".C", *_names("^", range(4, count))][: count - 1], matrix.T


def custom(contrasts: Any, names: Sequence[Any] | None = None, *, levels: Levels) -> Coding:
    """A list with a row for each level, or a dictionary of named columns."""
    rows = contrasts
    if isinstance(contrasts, dict):
        rows = list(zip(*contrasts.values(), strict=True))
        names = names or list(contrasts)
    if not isinstance(rows, list | tuple) or len(rows) != len(levels):
        raise ValueError(f"the contrasts need a row for each of {len(levels)} levels")
    for row in rows:
        require_numbers("each row of the contrasts", row)
        if not row or len(row) != len(names or rows[0]):
            raise ValueError("each row of the contrasts needs a number for every column")
    return _names("", names or range(1, len(rows[0]) + 1)), np.array(rows, float)


def _names(prefix: str, levels: Iterable[Any]) -> list[str]:
    return [f"{prefix}{level}" for level in levels]


WITH_A_REFERENCE = (treatment, _patsy_treatment, _last_as_reference)
CONTRASTS: dict[str, Callable[..., Coding]] = {
    "contr.treatment": treatment,
    "contr.sum": _sum,
    "contr.helmert": _helmert,
    "contr.diff": _difference,
    "contr.poly": _polynomial,
    "contr.SAS": _last_as_reference,
    "contr.custom": custom,
    "Treatment": _patsy_treatment,
    "Sum": _sum,
    "Helmert": _helmert,
    "Diff": _difference,
    "Poly": _polynomial,
}
