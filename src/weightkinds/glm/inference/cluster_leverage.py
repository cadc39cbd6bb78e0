"""What a sandwich cannot see.

The fit makes the total score 0. So where one independent unit has all the rows of a level, no unit
has any score for that level, and the sandwich takes its mean for known. With covariates the error
that is left is not 0, but it is far too small.
"""

from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.conversion.grouping.groups import group
from weightkinds.engines.batches import Batches, add
from weightkinds.glm.design.cholesky import Cholesky
from weightkinds.glm.design.structured import Factored, between, plus_diagonal
from weightkinds.glm.inference.residuals import Residuals
from weightkinds.glm.inference.sandwich import Spread
from weightkinds.glm.model.evaluation import Evaluation
from weightkinds.glm.model.model import Model
from weightkinds.glm.model.specification import distinct

# With this share of its variance missed, an error is a quarter too small.
_TOO_MUCH = 0.45


def unseen(point: Evaluation, meat: Spread, batches: Batches[Residuals], dispersion: float) -> Any:
    """A matrix that gives a value a positive variance if the sandwich misses too much of it.

    None if no unit has a column, or a reference level, to itself.
    """
    information, references = point.working_information, _references(point.model)
    sizes = information.diagonal()
    rounding = _rounding(information, references)
    noise = dispersion * rounding + 10 * point.decrement**2 * _along(information, references)
    lone = _along(meat.matrix, references) <= noise
    if meat.sampled is not None:  # What was taken whole truly does not vary.
        lone &= _along(meat.sampled, references) > rounding
    if lone.any():  # Ties among several units leave no meat either.
        lone &= _in_one_unit(point.model, batches, references)
    if not lone.any():
        return None
    columns, levels = np.split(lone, [len(sizes)])
    # Vast information holds the other columns still.
    missed = Cholesky(plus_diagonal(information, np.where(columns, 0, 1e30 * sizes))).inverse
    allowed = _TOO_MUCH * point.factor.inverse
    if len(alone := references[levels]):
        root = Cholesky(between(information, alone)).root
        assert root is not None
        allowed = allowed - Factored.of_rows(root.T @ alone, np.ones(len(alone)))
    return missed - allowed


def _along(matrix: Any, references: Array) -> Array:
    """v′Mv for each column, and then for each of the references."""
    return np.append(matrix.diagonal(), between(matrix, references).diagonal())


def _rounding(matrix: Any, references: Array) -> Array:
    """A bound on the rounding error of that, which goes by the terms that cancel."""
    sizes: Array = 1e-12 * matrix.diagonal()
    return np.append(sizes, references**2 @ sizes)


def _in_one_unit(model: Model, batches: Batches[Residuals], references: Array) -> Array:
    """Marks the coefficients, and then the references, that have no row outside one unit."""
    records, *marked = batches.fold(_grams, add)
    references = references[:, : len(records)]
    count, rounding = _along(records, references), _rounding(records, references)
    if marked:  # Only within one cluster do the marks have no variance.
        marks, squares = (_along(each, references) for each in marked)
        alone = np.abs(count * squares - marks**2) < count * rounding
    else:
        alone = np.abs(count - 1) < rounding
    columns, levels = np.split(alone, [len(records)])
    constants = np.zeros(model.family.constants, bool)
    return np.concatenate([np.tile(columns, model.family.predictors), constants, levels])


def _references(model: Model) -> Array:
    """A reference level has no column, but is the intercept less the columns of its factor.

    Likewise its slope is a number's column less that number's products with the factor.
    """
    if not model.eliminates:
        return np.zeros((0, model.rank))
    spans = model.encoding.term_columns.values()
    kept = [range(*np.searchsorted(model.kept, [span.start, span.stop])) for span in spans]
    columns = dict(zip(map(frozenset, model.encoding.formula.terms), kept, strict=True))
    directions = []
    for term, own in columns.items():
        for factor in term if own else ():
            if len(whole := columns.get(term - {factor}, range(0))) == 1:
                direction = np.zeros(model.rank)
                direction[whole.start], direction[own.start : own.stop] = 1, -1
                directions.append(model.change.to_working(direction))
    return np.reshape(directions, (-1, model.rank))


def _grams(residuals: Residuals) -> list[Any]:
    """X'X over the records; with clusters, also weighted by a mark of each, and by its square."""
    rows, design = residuals.rows, residuals.stack.design
    weights = [rows.each.counted(np.ones(len(rows)))]
    if rows.spec.cluster:
        keys = distinct(rows.spec.strata, rows.spec.cluster)
        clusters = group(rows.frame, keys)
        labels = rows.frame[keys].take(clusters.first)
        hashes = pd.util.hash_pandas_object(labels, index=False).to_numpy()
        marks = clusters.spread((hashes >> 44) / 2**20)  # So few digits that their sums are exact.
        weights += [weights[0] * marks, weights[0] * marks**2]
    pooled = [rows.pool(each) for each in weights]
    return design.sweep(lambda block: (0.0, [], [each[block.rows] for each in pooled]))[2]
