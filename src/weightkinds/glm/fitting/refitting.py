"""The same model, fitted afresh under another column of sampling weights."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from weightkinds.blocks import Array
from weightkinds.errors import NotEstimable
from weightkinds.glm.design.basis import full_rank
from weightkinds.glm.design.matrix import DesignMatrix
from weightkinds.glm.fitting.boundary import follow_barrier_path, has_boundary
from weightkinds.glm.fitting.existence import perfectly_fitted
from weightkinds.glm.fitting.native import NativeFitter
from weightkinds.glm.fitting.solving import solve
from weightkinds.glm.model.batch import Batch
from weightkinds.glm.model.data_summary import DataSummary
from weightkinds.glm.model.likelihood import Likelihood
from weightkinds.glm.model.model import Model, offset_of
from weightkinds.glm.model.preparing import ModelData
from weightkinds.glm.model.rows import ModelRows
from weightkinds.glm.model.specification import Specification
from weightkinds.validation.dataset import trusted

Choice: TypeAlias = Callable[[Batch], Array]  # It marks some of a batch's rows.


def refit(
    prepared: ModelData, weights: str, start: Array | None = None
) -> tuple[Array, Likelihood]:
    """Coefficients at the highest maximum, and the likelihood of the rows that decide them.

    Any that those rows leave open are 0.
    """
    layout: Any = prepared.spec.layout
    spec = replace(prepared.spec, layout=replace(layout, sampling=weights))
    some = _subset(prepared, spec, partial(_has_weight, weights))
    if not some.data_summary.n_rows:
        raise NotEstimable("No row has any weight.")
    try:
        return _maximum(some, start), some.likelihood
    except NotEstimable:
        perfect = perfectly_fitted(some)
        # With several outcomes, a row that is fitted perfectly in one still informs the others.
        if perfect is None or some.likelihood.model.family.outcomes:
            raise
        rest = _subset(some, spec, partial(_unmarked, perfect))
        if not rest.data_summary.n_rows:
            raise
    return _maximum(rest, start), rest.likelihood


def _maximum(prepared: ModelData, start: Array | None) -> Array:
    model = prepared.likelihood.model
    prepared.spec.family.require(prepared.data_summary)
    kept, _, basis = full_rank(prepared.batches.map(_weighted), len(model.kept))
    if not len(kept):
        return np.zeros(model.rank)
    narrow = prepared.with_columns(kept, basis)
    is_kept = np.isin(model.coefficients.names, narrow.likelihood.model.coefficients.names)
    try:
        found = solve(NativeFitter(), narrow, None if start is None else start[is_kept]).point.coef
    except NotEstimable as error:
        if error.terms or not has_boundary(model):
            raise
        # A maximum on the edge has no errors of its own, but it is as good an estimate as any.
        near, gap = follow_barrier_path(narrow.likelihood)
        if near is None or gap is None:
            raise
        found = near
    coef = np.zeros(model.rank)
    coef[is_kept] = found
    return coef


def _subset(prepared: ModelData, spec: Specification, choice: Choice) -> ModelData:
    """Some of the rows, with the columns that were learnt from all."""
    model, sample = prepared.likelihood.model, prepared.likelihood.sample_patterns
    rows = prepared.batches.map(partial(_chosen, spec, choice))
    census = DataSummary(rows, spec, {})
    if not census.n_rows:
        return replace(prepared, data_summary=census)
    batches = rows.nonempty().map(partial(_encoded, model))
    if batches.held:
        sample = batches.whole().sample(model.family.predictors)
    elif isinstance(sample, Batch) and len(sampled := _chosen(spec, choice, sample)):
        sample = _encoded(model, sampled)
    return ModelData(spec, census, batches, Likelihood(model, batches, sample))


def _chosen(spec: Specification, choice: Choice, batch: Batch) -> ModelRows:
    rows, marks = batch.rows, choice(batch)
    data = trusted(rows.frame.take(np.flatnonzero(marks)), spec.layout)
    return replace(rows, spec=spec, data=data, positions=np.flatnonzero(rows.in_source(marks)))


def _encoded(model: Model, rows: ModelRows) -> Batch:
    design = model.encoding.design(rows.patterns).select(model.kept)
    return Batch(design, rows.response, offset_of(model.offset, rows.patterns), model.basis, rows)


def _has_weight(weights: str, batch: Batch) -> Array:
    return np.asarray(batch.rows.frame[weights].to_numpy(float) != 0)


def _unmarked(marked: Callable[[Batch], tuple[ModelRows, Array]], batch: Batch) -> Array:
    return ~marked(batch)[1]


def _weighted(batch: Batch) -> tuple[DesignMatrix, Array]:
    return batch.design, np.abs(batch.response.total_weight)
