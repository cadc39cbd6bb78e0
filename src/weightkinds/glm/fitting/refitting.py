"""The same model, fitted afresh under another column of sampling weights."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from weightkinds.blocks import Array
from weightkinds.errors import NotEstimable
from weightkinds.glm.design.basis import full_rank
from weightkinds.glm.design.matrix import Design
from weightkinds.glm.fitting.boundary import approach, has_edge
from weightkinds.glm.fitting.existence import perfectly_fitted
from weightkinds.glm.fitting.native import NativeFitter
from weightkinds.glm.fitting.solving import solve
from weightkinds.glm.model.batch import Batch
from weightkinds.glm.model.data_summary import DataSummary
from weightkinds.glm.model.likelihood import Likelihood
from weightkinds.glm.model.model import Model, offset_of
from weightkinds.glm.model.preparing import Prepared
from weightkinds.glm.model.rows import Rows
from weightkinds.glm.model.specification import Specification
from weightkinds.validation.dataset import trusted

Choice: TypeAlias = Callable[[Batch], Array]  # It marks some of a batch's rows.


def refit(prepared: Prepared, weights: str) -> tuple[Array, Likelihood]:
    """Coefficients at the highest maximum, and the likelihood of the rows that decide them.

    Any that those rows leave open are 0.
    """
    layout: Any = prepared.spec.layout
    spec = replace(prepared.spec, layout=replace(layout, sampling=weights))
    some = _subset(prepared, spec, partial(_has_weight, weights))
    if not some.census.n_rows:
        raise NotEstimable("No row has any weight.")
    try:
        return _maximum(some), some.likelihood
    except NotEstimable:
        perfect = perfectly_fitted(some)
        # With several outcomes, a row that is fitted perfectly in one still informs the others.
        if perfect is None or some.likelihood.model.family.outcomes:
            raise
        rest = _subset(some, spec, partial(_unmarked, perfect))
        if not rest.census.n_rows:
            raise
    return _maximum(rest), rest.likelihood


def _maximum(prepared: Prepared) -> Array:
    model = prepared.likelihood.model
    prepared.spec.family.require(prepared.census)
    kept, _, basis = full_rank(prepared.batches.map(_weighted), len(model.kept))
    if not len(kept):
        return np.zeros(model.rank)
    narrow = prepared.narrowed(kept, basis)
    try:
        found = solve(NativeFitter(), narrow).point.coef
    except NotEstimable as error:
        if error.terms or not has_edge(model):
            raise
        # A maximum on the edge has no errors of its own, but it is as good an estimate as any.
        near, gap = approach(narrow.likelihood)
        if near is None or gap is None:
            raise
        found = near
    coef = np.zeros(model.rank)
    coef[np.isin(model.coefficients.names, narrow.likelihood.model.coefficients.names)] = found
    return coef


def _subset(prepared: Prepared, spec: Specification, choice: Choice) -> Prepared:
    """Some of the rows, with the columns that were learnt from all."""
    model, sample = prepared.likelihood.model, prepared.likelihood.sampled
    rows = prepared.batches.map(partial(_chosen, spec, choice))
    census = DataSummary(rows, spec, {})
    if not census.n_rows:
        return replace(prepared, census=census)
    batches = rows.nonempty().map(partial(_encoded, model))
    if batches.held:
        sample = batches.whole().sample(model.family.predictors)
    elif isinstance(sample, Batch) and len(sampled := _chosen(spec, choice, sample)):
        sample = _encoded(model, sampled)
    return Prepared(spec, census, batches, Likelihood(model, batches, sample))


def _chosen(spec: Specification, choice: Choice, batch: Batch) -> Rows:
    rows, marks = batch.rows, choice(batch)
    data = trusted(rows.frame.take(np.flatnonzero(marks)), spec.layout)
    return replace(rows, spec=spec, data=data, positions=np.flatnonzero(rows.in_source(marks)))


def _encoded(model: Model, rows: Rows) -> Batch:
    design = model.encoding.design(rows.patterns).select(model.kept)
    return Batch(design, rows.response, offset_of(model.offset, rows.patterns), model.basis, rows)


def _has_weight(weights: str, batch: Batch) -> Array:
    return np.asarray(batch.rows.frame[weights].to_numpy(float) > 0)


def _unmarked(marked: Callable[[Batch], tuple[Rows, Array]], batch: Batch) -> Array:
    return ~marked(batch)[1]


def _weighted(batch: Batch) -> tuple[Design, Array]:
    return batch.design, batch.response.total_weight
