"""Detect separation exactly, by linear programming (Konis 2007; Geyer 2009).

Each row has a sign s. It is +1 if the row's likelihood keeps rising with η, as it does for a
success; −1 if it keeps rising as η falls; and 0 if it falls both ways. The data are separated if
this linear programme has a solution d with a positive value:

    maximise Σ s x′d,  subject to  s x′d ≥ 0 where s ≠ 0,  x′d = 0 where s = 0,  and  |d| ≤ 1.

It is solved by constraint generation. The programme starts with a few rows, and adds only those
that a trial direction violates, so its size does not grow with the data. It is then repeated for
the rows that no direction has moved yet.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Any, Self

import numpy as np
from scipy import sparse

from weightkinds.blocks import Array
from weightkinds.engines.batches import Batches, add
from weightkinds.glm.design.cholesky import Cholesky
from weightkinds.glm.design.stack import StackedDesign, eta_bounds

# Directions are scaled to move no η by more than 1.
_ROUNDING = 1e-11  # A smaller violation is rounding error in x′d.
_MOVED = 1e-8  # A row is separated only if it moves well beyond that error.
_SOLVER_TOLERANCE = 1e-10  # The smallest that HiGHS accepts.
_MAX_COLUMNS = 1000  # With more the programme is slow, so the commonest cause is tried first.
_MIN_CONSTRAINTS = 200  # Each round costs a pass over the rows, so it adds at least this many.


@dataclass(frozen=True)
class SignConstraints:
    """The ways in which some rows' η may go to infinity without lowering the likelihood.

    Attributes:
        stack: The rows' design.
        combinations: Each row of this matrix is a combination of the entries of η.
        signs: For each combination and each row: +1 if it may rise, −1 if it may fall, 0 if it must
            stay, and NaN if it is free.
    """

    stack: StackedDesign
    combinations: Array
    signs: Array

    def moves(self, direction: Array) -> Array:
        """How far the direction moves each combination in each row."""
        return np.asarray(self.combinations @ self.stack.times(direction))

    def separated(self, directions: Sequence[Array]) -> Array:
        """Mark the combinations, in each row, that some direction sends to infinity."""
        found = np.zeros(self.signs.shape, bool)
        for direction in directions:
            found |= self.signs * self.moves(direction) > _MOVED
        return found


@dataclass(frozen=True)
class _ActiveSet:
    """Constraints of the programme: each row of `matrix` times d is at most 0, or is exactly 0."""

    matrix: Any
    is_equality: Array
    violations: Array

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            sparse.vstack([part.matrix for part in parts], format="csr"),
            np.concatenate([part.is_equality for part in parts]),
            np.concatenate([part.violations for part in parts]),
        )

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        """A bounded selection from the constraints of several batches."""
        whole = cls.concatenate(parts)
        kept = _select_constraints(whole.violations, whole.matrix.shape[1])
        return cls(whole.matrix[kept], whole.is_equality[kept], whole.violations[kept])

    def worst_violation(self, direction: Array) -> float:
        moves = self.matrix @ direction
        return float(np.where(self.is_equality, np.abs(moves), moves).max(initial=0))


def separating_directions(batches: Batches[SignConstraints], constants: int) -> list[Array]:
    """Directions of the coefficients that together move every separated row. Most data have none.

    With very many columns, the result may be one direction that moves only some of those rows.
    """
    squares, rows, bounds = batches.fold(_column_sizes, add)
    scale = np.sqrt(squares / rows)
    if len(scale) > _MAX_COLUMNS:
        of_levels = _separated_levels(batches)
        if of_levels is not None:
            return [of_levels]
    active = batches.fold(partial(_violated, None, 0.0), _ActiveSet.merge)
    directions: list[Array] = []
    objective = batches.fold(partial(_objective, directions), add) / scale
    while objective.any():
        direction = _solve_programme(active, objective, scale)
        if not direction.any():
            break
        direction = direction / sum(eta_bounds(bounds, direction, constants))
        # The solver meets its own constraints only to its tolerance.
        tolerance = max(_ROUNDING, 2 * active.worst_violation(direction))
        violated = batches.fold(partial(_violated, direction, tolerance), _ActiveSet.merge)
        if len(violated.violations):
            active = _ActiveSet.concatenate([active, violated])
            continue
        if tolerance > 2 * _ROUNDING:
            break  # The direction is feasible only thanks to the solver's tolerance.
        remaining = batches.fold(partial(_objective, [*directions, direction]), add) / scale
        if np.array_equal(remaining, objective):
            break  # It separates no new row.
        directions = [*directions, direction]
        objective = remaining
    return directions


def _column_sizes(batch: SignConstraints) -> list[Any]:
    """Each coefficient's sum of squares, the number of rows, and the design's bounds."""
    stack, rows = batch.stack, batch.stack.design.rows
    of_columns = stack.design.gram(np.ones(rows)).diagonal()
    squares = np.append(np.tile(of_columns, stack.count), np.full(stack.constants, rows))
    return [squares, rows, stack.design.bounds]


def _objective(directions: Sequence[Array], batch: SignConstraints) -> Array:
    """Σ s x over the rows that these directions do not separate."""
    signs = np.where(batch.separated(directions), 0, np.nan_to_num(batch.signs))
    return batch.stack.dot(batch.combinations.T @ signs)


def _violated(direction: Array | None, tolerance: float, batch: SignConstraints) -> _ActiveSet:
    """A selection from the constraints that the direction violates. Without one, from them all."""
    signs, stack = batch.signs, batch.stack
    if direction is None:
        violations = np.where(np.isnan(signs), np.nan, 1.0)
    else:
        moves = batch.moves(direction)
        violations = np.where(signs == 0, np.abs(moves), -signs * moves)
    which, rows = np.nonzero(violations > tolerance)
    kept = _select_constraints(violations[which, rows], stack.size)
    which, rows = which[kept], rows[kept]

    is_equality = signs[which, rows] == 0
    signed = batch.combinations[which].T * np.where(is_equality, 1.0, -signs[which, rows])
    taken = replace(stack, design=stack.design.take(rows))
    positions = np.arange(len(rows))
    matrix = sparse.csr_array(taken.group_sums(signed, positions, len(rows), positions))
    return _ActiveSet(matrix, is_equality, violations[which, rows])


def _select_constraints(violations: Array, columns: int) -> Array:
    """The most violated constraints, and as many more that are spread evenly."""
    count = max(_MIN_CONSTRAINTS, 3 * columns)
    stride = max(ceil(len(violations) / count), 1)
    return np.union1d(np.argsort(violations)[-count:], np.arange(0, len(violations), stride))


def _solve_programme(active: _ActiveSet, objective: Array, scale: Array) -> Array:
    """The best direction under the active constraints, by the dual simplex method."""
    from scipy.optimize import linprog  # Imported late, because few fits need it.

    matrix: Any = sparse.csr_array(active.matrix * (1 / scale))
    inequalities = matrix[np.flatnonzero(~active.is_equality)]
    equalities = matrix[np.flatnonzero(active.is_equality)]
    result = linprog(
        -objective / np.abs(objective).max(),
        A_ub=inequalities,
        b_ub=np.zeros(inequalities.shape[0]),
        A_eq=equalities,
        b_eq=np.zeros(equalities.shape[0]),
        bounds=(-1, 1),
        method="highs-ds",
        options={
            "primal_feasibility_tolerance": _SOLVER_TOLERANCE,
            "dual_feasibility_tolerance": _SOLVER_TOLERANCE,
        },
    )
    return np.zeros(len(scale)) if result.x is None else np.asarray(result.x / scale)


def _separated_levels(batches: Batches[SignConstraints]) -> Array | None:
    """The direction that moves each level of an eliminated factor whose rows all have one sign."""
    by_level = batches.fold(_signs_by_level, add)
    if by_level is None:
        return None
    sign_sums, counts = by_level
    moves = np.where(np.abs(sign_sums) == counts, np.sign(sign_sums), 0)
    if not moves.any():
        return None
    gram, dot = batches.fold(partial(_normal_equations, moves), add)
    direction = Cholesky(gram).solve(dot)
    # Without an intercept, or with a level's column aliased, the design may not make that move.
    violated = batches.fold(partial(_violated, direction, _MOVED), _ActiveSet.merge)
    return None if len(violated.violations) else direction


def _signs_by_level(batch: SignConstraints) -> list[Array] | None:
    """The sum of the signs of each level's rows, and the number of those rows."""
    factor = batch.stack.design.eliminated_part
    if batch.stack.dimension > 1 or factor is None:
        return None
    assert factor.codes is not None
    sign_sums = np.bincount(factor.codes, batch.signs[0], factor.size)
    return [sign_sums, np.bincount(factor.codes, minlength=factor.size)]


def _normal_equations(moves: Array, batch: SignConstraints) -> list[Any]:
    """X′X and X′y, where y is the move of each row's level."""
    design = batch.stack.design
    assert design.eliminated_part is not None
    return [design.gram(np.ones(design.rows)), design.dot(moves[design.eliminated_part.codes])]
