"""Fit a model again on some of its rows: without the separated ones, or under a replicate weight.

The encoding stays as it was learnt from all the rows, so each coefficient keeps its meaning. The
columns that the remaining rows no longer determine are dropped, as aliased columns are.

Leaving out the rows that separation fits perfectly does not change the coefficients that have a
finite estimate (Geyer 2009; Correia, Guimarães and Zylkin 2019).
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from weightkinds.blocks import Array
from weightkinds.engines.batches import add
from weightkinds.errors import NotEstimable
from weightkinds.glm.design import structured
from weightkinds.glm.design.aliasing import Reduction, full_rank
from weightkinds.glm.design.basis import Basis
from weightkinds.glm.fitting.answer import Answer
from weightkinds.glm.fitting.boundary import follow_barrier_path, has_boundary
from weightkinds.glm.fitting.contract import Fitter
from weightkinds.glm.fitting.existence import perfectly_fitted
from weightkinds.glm.fitting.native import NativeFitter
from weightkinds.glm.fitting.solving import solve
from weightkinds.glm.model.batch import Batch
from weightkinds.glm.model.data_summary import DataSummary
from weightkinds.glm.model.likelihood import Likelihood
from weightkinds.glm.model.model import Model, offset_of
from weightkinds.glm.model.preparing import ModelData, check_response
from weightkinds.glm.model.rows import ModelRows, count_rows
from weightkinds.glm.model.specification import Specification

# Chooses some of a batch's rows.
RowFilter: TypeAlias = Callable[[ModelRows], ModelRows]

_NEGLIGIBLE = 1e-7  # A smaller share of a linear dependency is rounding error, as in R's QR.


def solve_dropping_separated(fitter: Fitter, data: ModelData, start: Any = None) -> Answer:
    """`solve`, which leaves out the separated rows if the fit has `separated="drop"`."""
    while True:
        try:
            return solve(fitter, data, start)
        except NotEstimable as error:
            if not (data.spec.drop_separated and error.terms):
                raise
            # With very many columns, one search may not find all the separated rows.
            remaining = _without_separated(data)
            if remaining is None:
                raise
        check_response(remaining.spec, remaining.data_summary)
        data = _with_finite_coefficients(remaining, data)


def refit(data: ModelData, weights: str, start: Array | None = None) -> tuple[Array, Likelihood]:
    """Fit the model under another column of sampling weights, which may be negative.

    Args:
        data: The data of the full sample's fit.
        weights: The name of the column.
        start: The coefficients to start from.

    Returns:
        The coefficients at the highest maximum, with 0 for any that the rows do not determine;
        and the likelihood of the rows that were used.

    Raises:
        NotEstimable: If the replicate has no maximum, even without its separated rows.
    """
    layout: Any = data.spec.layout
    spec = replace(data.spec, layout=replace(layout, sampling=weights))
    weighted = _subset(data, spec, partial(_rows_with_weight, spec, weights))
    if weighted is None:
        raise NotEstimable("No row has any weight.")
    try:
        return _maximum(weighted, start), weighted.likelihood
    except NotEstimable:
        remaining = _without_separated(weighted)
        if remaining is None:
            raise
    return _maximum(remaining, start), remaining.likelihood


def _maximum(data: ModelData, start: Array | None) -> Array:
    model = data.likelihood.model
    data.spec.family.require(data.data_summary)
    coef = np.zeros(model.rank)
    reduction = _reduce_to_full_rank(data)
    if not len(reduction.kept):
        return coef
    reduced = data.with_columns(reduction.kept, reduction.basis)
    is_kept = np.isin(model.coefficients.names, reduced.likelihood.model.coefficients.names)
    try:
        answer = solve(NativeFitter(), reduced, None if start is None else start[is_kept])
        coef[is_kept] = answer.point.coef
    except NotEstimable as error:
        if error.terms or not has_boundary(model):
            raise
        # A maximum on the boundary has no standard errors, but it is still a valid estimate.
        nearest, distance = follow_barrier_path(reduced.likelihood)
        if nearest is None or distance is None:
            raise
        coef[is_kept] = nearest
    return coef


def _with_finite_coefficients(remaining: ModelData, whole: ModelData) -> ModelData:
    """Drop the columns that the `remaining` rows do not determine, and record what was lost."""
    model = remaining.likelihood.model
    kept, null, basis = _reduce_to_full_rank(remaining)
    if not len(kept):
        raise NotEstimable("Without the separated rows, no coefficient is left to estimate.")

    # A coefficient is determined only if its column has no part in any new dependency. When the
    # reference level is separated, that rules out the intercept and all the other levels.
    norms = np.sqrt(whole.batches.fold(Batch.squares, add))
    shares = np.abs(null) * norms[:, None]
    is_lost = (shares > _NEGLIGIBLE * shares.max(axis=0)).any(axis=1)
    is_lost[np.setdiff1d(np.arange(len(norms)), kept)] = True
    lost = []
    for name, column in zip(model.coefficients.names, model.coefficients.columns, strict=True):
        # Thresholds have no column, and take the place of the intercept.
        if is_lost[column if column >= 0 else model.intercept]:
            lost.append(name)

    null_of_all_columns = np.zeros((len(model.null), null.shape[1]))
    null_of_all_columns[model.kept] = null
    model = replace(
        model,
        null=np.hstack([model.null, null_of_all_columns]),
        separated=tuple(dict.fromkeys([*model.separated, *lost])),
    )
    return remaining.with_model(model).with_columns(kept, basis)


def _reduce_to_full_rank(data: ModelData) -> Reduction:
    """`full_rank` for a design that has lost rows, so that many of its columns may be all 0."""
    columns = len(data.likelihood.model.kept)
    is_empty = data.batches.fold(Batch.squares, add) == 0
    filled, empty = np.flatnonzero(~is_empty), np.flatnonzero(is_empty)
    designs = data.with_columns(filled, Basis()).batches.map(Batch.weighted_design)
    kept, null_of_filled, basis = full_rank(designs, len(filled))

    null = np.zeros((columns, null_of_filled.shape[1]))
    null[filled] = null_of_filled
    return Reduction(filled[kept], np.hstack([null, _null_of_empty(empty, columns)]), basis)


def _null_of_empty(empty: Array, columns: int) -> Array:
    """The combinations of columns that say that each of the `empty` ones is 0."""
    if len(empty) < structured.MANY_LEVELS:
        null = np.zeros((columns, len(empty)))
        null[empty, np.arange(len(empty))] = 1
        return null
    # One combination per level would take quadratic memory. A single one with random weights is 0
    # in just the same rows.
    null = np.zeros((columns, 1))
    null[empty, 0] = np.random.default_rng(0).uniform(1, 2, len(empty))
    return null


def _without_separated(data: ModelData) -> ModelData | None:
    """The data without the perfectly fitted rows. None if that would be all the rows, or none."""
    is_perfect = perfectly_fitted(data)
    if is_perfect is None:
        return None
    remaining = _subset(data, data.spec, partial(_unseparated, data.likelihood.model, is_perfect))
    if remaining is None or remaining.data_summary.n_rows == data.data_summary.n_rows:
        return None
    return remaining


def _subset(data: ModelData, spec: Specification, choose: RowFilter) -> ModelData | None:
    """The rows that `choose` keeps, with the model's present columns. None if it keeps no row."""
    model = data.likelihood.model
    rows = data.batches.map(_rows_of).map(choose)
    # A stream is counted at its source. The batches may be compressed, and omit unused clusters.
    source = data.data_summary.rows
    summary = DataSummary(rows if source.held else source.map(choose), spec, {})
    if not summary.n_rows:
        return None
    batches = rows.nonempty().map(partial(_encode, model))
    sample = data.likelihood.sample_patterns
    if batches.held:
        sample = batches.whole().sample(model.family.predictors)
    elif isinstance(sample, Batch):
        sample_rows = choose(sample.rows)
        if len(sample_rows):
            sample = _encode(model, sample_rows)
    return ModelData(spec, summary, batches, Likelihood(model, batches, sample))


def _rows_with_weight(spec: Specification, weights: str, rows: ModelRows) -> ModelRows:
    return rows.subset(rows.frame[weights].to_numpy(float) != 0, spec)


def _unseparated(model: Model, is_perfect: Callable[[Batch], Array], rows: ModelRows) -> ModelRows:
    if not len(rows):
        return rows
    perfect = is_perfect(_encode(model, rows))
    remaining = rows.subset(~perfect, rows.spec)
    return replace(remaining, separated=rows.separated + count_rows(rows.frame, perfect))


def _encode(model: Model, rows: ModelRows) -> Batch:
    design = model.encoding.design(rows.patterns).select(model.kept)
    return Batch(design, rows.response, offset_of(model.offset, rows.patterns), model.basis, rows)


def _rows_of(batch: Batch) -> ModelRows:
    return batch.rows
