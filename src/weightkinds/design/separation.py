"""Find separation exactly, by linear programming.

There is no finite estimate if some direction d moves each boundary row towards its own side, or not
at all, and moves no other row. The programme starts from a few rows, and takes in only those that a
trial direction moves the wrong way, so its size does not grow with the data.
"""

from typing import Any

import numpy as np
from scipy import sparse

from weightkinds.blocks import Array
from weightkinds.design.matrix import Design

_TIED = 1e-11
_MOVED = 1e-8


def separated(design: Design, side: Array) -> tuple[Array, Array]:
    """Every row that can be fitted perfectly, and the directions (as columns) that do it."""
    found = np.zeros(design.rows, bool)
    directions = []
    scale = np.sqrt(design.gram(np.ones(design.rows)).diagonal() / design.rows)
    batch = max(200, 3 * design.columns)
    active = _evenly(np.arange(design.rows), batch)
    while (wanted := side * ~found).any():
        gain = design.dot(wanted) / scale
        direction = _best_direction(design.take(active), side[active], gain, scale)
        moved = design.times(direction)
        wrong = np.where(side == 0, np.abs(moved), -side * moved)
        size = design.bound(direction)
        broken = np.flatnonzero(wrong > _TIED * size)
        if len(unheeded := np.setdiff1d(broken, active, assume_unique=True)):
            worst = unheeded[np.argsort(wrong[unheeded])[-batch:]]
            active = np.unique(np.concatenate([active, worst, _evenly(unheeded, batch)]))
            continue
        more = wanted * moved > _MOVED * size
        if len(broken) or not more.any():
            break
        found |= more
        directions.append(direction)
    return found, np.reshape(directions, (-1, design.columns)).T


def _best_direction(design: Design, side: Array, gain: Array, scale: Array) -> Array:
    from scipy.optimize import linprog

    if not gain.any():
        return np.zeros(design.columns)
    signed = design.totals(sparse.diags_array(np.where(side == 0, 1.0, -side))) * (1 / scale)
    rows: Any = sparse.csr_array(signed)
    inside = side == 0
    result = linprog(
        -gain / np.abs(gain).max(),
        A_ub=rows[np.flatnonzero(~inside)],
        b_ub=np.zeros((~inside).sum()),
        A_eq=rows[np.flatnonzero(inside)],
        b_eq=np.zeros(inside.sum()),
        bounds=(-1, 1),
        method="highs-ds",
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    return np.zeros(design.columns) if result.x is None else np.asarray(result.x / scale)


def _evenly(rows: Array, most: int) -> Array:
    return rows[:: -(-len(rows) // most)]
