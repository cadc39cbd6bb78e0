"""Find separation exactly, by linear programming.

There is no finite estimate if some direction moves each boundary row towards its own side, or not
at all, and moves no other row. The programme starts from a few rows, and takes in only those that a
trial direction moves the wrong way, so its size does not grow with the data.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from weightkinds.blocks import Array
from weightkinds.engines.batches import Batches, add
from weightkinds.glm.design.cholesky import Cholesky
from weightkinds.glm.design.stack import StackedDesign, bounds

_TIED = 1e-11
_MOVED = 1e-8
_MOST_FOR_A_PROGRAMME = 1000  # With more columns, the commonest cause is looked for first.


@dataclass(frozen=True)
class SignConstraints:
    """Combinations of each row's predictors, as rows of a matrix, and the side of each in each row.

    A side is +1 or −1 if the combination may run that way, 0 if it must stay, and NaN if free.
    """

    stack: StackedDesign
    combinations: Array
    sides: Array

    def moved(self, direction: Array) -> Array:
        return np.asarray(self.combinations @ self.stack.times(direction))

    def perfect(self, directions: Sequence[Array]) -> Array:
        """Marks what these directions, which move nothing by more than 1, fit perfectly."""
        found = np.zeros(self.sides.shape, bool)
        for direction in directions:
            found |= self.sides * self.moved(direction) > _MOVED
        return found


@dataclass(frozen=True)
class _Constraints:
    """Each row of `matrix`, times a direction, must be 0 if `equal`, and else at most 0."""

    matrix: Any
    equal: Array
    excess: Array

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        matrix = sparse.vstack([part.matrix for part in parts], format="csr")
        equal = np.concatenate([part.equal for part in parts])
        return cls(matrix, equal, np.concatenate([part.excess for part in parts]))

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        whole = cls.joined(parts)
        kept = _telling(whole.excess, whole.matrix.shape[1])
        return cls(whole.matrix[kept], whole.equal[kept], whole.excess[kept])

    def worst(self, direction: Array) -> float:
        moved = self.matrix @ direction
        return float(np.where(self.equal, np.abs(moved), moved).max(initial=0))


def separating_directions(batches: Batches[SignConstraints], constants: int) -> list[Array]:
    """The directions that together fit every row perfectly that can be. Most data have none."""
    squares, rows, extent = batches.fold(_sizes, add)
    scale = np.sqrt(squares / rows)
    if len(scale) > _MOST_FOR_A_PROGRAMME and (direction := _one_sided_levels(batches)) is not None:
        return [direction]
    active = batches.fold(partial(_broken, None, 0.0), _Constraints.merge)
    directions: list[Array] = []
    gain = batches.fold(partial(_gain, directions), add) / scale
    while gain.any():
        direction = _best_direction(active, gain, scale)
        if not direction.any():
            break
        direction = direction / sum(bounds(extent, direction, constants))
        # The programme holds its own rows only to its tolerance.
        tolerated = max(_TIED, 2 * active.worst(direction))
        broken = batches.fold(partial(_broken, direction, tolerated), _Constraints.merge)
        if len(broken.excess):
            active = _Constraints.joined([active, broken])
            continue
        if tolerated > 2 * _TIED:
            break
        less = batches.fold(partial(_gain, [*directions, direction]), add) / scale
        if np.array_equal(less, gain):
            break
        directions, gain = [*directions, direction], less
    return directions


def _one_sided_levels(batches: Batches[SignConstraints]) -> Array | None:
    """The direction that moves each level of an eliminated factor whose rows all have one side."""
    sums = batches.fold(_by_level, add)
    if sums is None or not (moves := np.fix(sums[0] / sums[1])).any():
        return None
    gram, dot = batches.fold(partial(_regression, moves), add)
    direction = Cholesky(gram).solve(dot)
    # Without an intercept, or with a level's column aliased, the design may not make that move.
    broken = batches.fold(partial(_broken, direction, _MOVED), _Constraints.merge)
    return None if len(broken.excess) else direction


def _by_level(batch: SignConstraints) -> list[Array] | None:
    """The sum of the sides of each level's rows, and their number."""
    if batch.stack.dimension > 1 or (factor := batch.stack.design.many_levelled) is None:
        return None
    assert factor.codes is not None
    return [np.bincount(factor.codes, each, factor.size) for each in (batch.sides[0], None)]


def _regression(moves: Array, batch: SignConstraints) -> list[Any]:
    design = batch.stack.design
    assert design.many_levelled is not None
    return [design.gram(np.ones(design.rows)), design.dot(moves[design.many_levelled.codes])]


def _sizes(batch: SignConstraints) -> list[Any]:
    stack, rows = batch.stack, batch.stack.design.rows
    squares = stack.design.gram(np.ones(rows)).diagonal()
    of_all = np.append(np.tile(squares, stack.count), np.full(stack.constants, rows))
    return [of_all, rows, stack.design.bounds]


def _gain(directions: Sequence[Array], batch: SignConstraints) -> Array:
    """The gradient of how far the rows that are not yet fitted perfectly move to their sides."""
    wanted = np.nan_to_num(batch.sides) * ~batch.perfect(directions)
    return batch.stack.dot(batch.combinations.T @ wanted)


def _broken(direction: Array | None, tolerated: float, batch: SignConstraints) -> _Constraints:
    """The most telling constraints among those that the direction breaks, or among all."""
    sides, stack = batch.sides, batch.stack
    if direction is None:
        excess = 1 + 0 * sides
    else:
        moved = batch.moved(direction)
        excess = np.where(sides == 0, np.abs(moved), -sides * moved)
    which, rows = np.nonzero(excess > tolerated)
    kept = _telling(excess[which, rows], stack.size)
    which, rows, places = which[kept], rows[kept], np.arange(len(kept))
    side = sides[which, rows]
    signed = batch.combinations[which].T * np.where(side == 0, 1.0, -side)
    taken = replace(stack, design=stack.design.take(rows))
    matrix = sparse.csr_array(taken.group_sums(signed, places, len(kept), places))
    return _Constraints(matrix, side == 0, excess[which, rows])


def _telling(excess: Array, columns: int) -> Array:
    """The worst constraints, and as many again that are spread evenly."""
    most = max(200, 3 * columns)
    evenly = np.arange(0, len(excess), max(-(-len(excess) // most), 1))
    return np.union1d(np.argsort(excess)[-most:], evenly)


def _best_direction(active: _Constraints, gain: Array, scale: Array) -> Array:
    from scipy.optimize import linprog

    rows: Any = sparse.csr_array(active.matrix * (1 / scale))
    result = linprog(
        -gain / np.abs(gain).max(),
        A_ub=rows[np.flatnonzero(~active.equal)],
        b_ub=np.zeros((~active.equal).sum()),
        A_eq=rows[np.flatnonzero(active.equal)],
        b_eq=np.zeros(active.equal.sum()),
        bounds=(-1, 1),
        method="highs-ds",
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    return np.zeros(len(scale)) if result.x is None else np.asarray(result.x / scale)
