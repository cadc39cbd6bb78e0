"""What a sandwich cannot see.

The fit makes the total score 0. So where one independent unit has all the rows of a level, no unit
has any score for that level, and the sandwich takes its mean for known. With covariates the error
that is left is not 0, but it is far too small.
"""

from typing import Any

import numpy as np
import pandas as pd

from weightkinds.batches import Batches, add
from weightkinds.blocks import Array
from weightkinds.design.cholesky import Cholesky
from weightkinds.design.structured import Factored, along, plus_diagonal
from weightkinds.grouping.groups import group
from weightkinds.inference.residuals import Residuals
from weightkinds.inference.sandwich import Spread
from weightkinds.model.evaluation import Evaluation
from weightkinds.model.model import Model
from weightkinds.model.specification import distinct

_MARKS = 1 << 12  # So few that sums of their squares are exact.


def unseen(
    point: Evaluation, meat: Spread, batches: Batches[Residuals], dispersion: float
) -> list[Any]:
    """The model's covariances along the columns, and reference levels, that one unit has alone."""
    information, references = point.working_information, _references(point.model)
    sizes = information.diagonal()

    def measured(matrix: Any) -> Array:
        return np.append(matrix.diagonal(), along(matrix, references))

    # Rounding error goes by the terms that cancel, and the rest by how near the maximum this is.
    rounding = 1e-12 * np.append(sizes, references**2 @ sizes)
    noise = dispersion * rounding + 10 * point.decrement**2 * measured(information)
    lone = measured(meat.matrix) <= noise
    if meat.sampled is not None:  # What was taken whole truly does not vary.
        lone &= measured(meat.sampled) > rounding
    if not lone.any():
        return []
    # Ties leave no meat either. But only within one unit do the units' marks have no variance.
    totals = batches.fold(_moments, add)
    count, marks, squares = np.hstack([totals, totals @ references.T])
    lone &= np.abs(count * squares - marks**2) < 1e-12 * marks**2
    columns, levels = np.split(lone, [len(sizes)])
    found = []
    if len(alone := references[levels]):
        found.append(Factored.of_rows(alone, dispersion / along(information, alone)))
    if columns.any():
        # Vast information holds the other columns still.
        held = plus_diagonal(information, np.where(columns, 0, 1e30 * sizes))
        found.append(dispersion * Cholesky(held).inverse)
    return found


def _references(model: Model) -> Array:
    """For each term, the intercept less its columns: a reference level has no column of its own."""
    if model.intercept is None or not model.eliminates:
        return np.zeros((0, model.rank))
    terms = model.encoding.term_columns.values()
    directions = np.zeros((len(terms), model.rank))
    for direction, term in zip(directions, terms, strict=True):
        start, stop = np.searchsorted(model.kept, [term.start, term.stop])
        direction[start:stop] = -1
    directions[:, model.intercept] = 1
    return model.change.to_working(directions.T).T


def _moments(residuals: Residuals) -> Array:
    """Each column's total of 1, of a mark that is drawn for each unit, and of its square."""
    rows, stack = residuals.rows, residuals.stack
    if rows.spec.cluster:
        keys = distinct(rows.spec.strata, rows.spec.cluster)
        units = group(rows.frame, keys)
        labels = rows.frame[keys].take(units.first)
        hashes = pd.util.hash_pandas_object(labels, index=False).to_numpy()
        marks, several = units.spread(1.0 + hashes % _MARKS), np.zeros(1, bool)
    else:
        marks = 1.0 + np.random.default_rng(len(rows)).integers(_MARKS, size=len(rows))
        several = rows.each.counted(np.ones(len(rows))) > 1
    powers = [rows.pool(each) for each in (np.ones(len(rows)), marks, marks**2 + several)]
    totals = stack.design.sweep(lambda block: (0.0, [each[block.rows] for each in powers], []))[1]
    return np.pad(np.tile(totals, stack.count), [(0, 0), (0, stack.constants)])
