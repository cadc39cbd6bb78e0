"""Robust, clustered and design-based covariances."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from weightkinds.blocks import Array, serial_blas
from weightkinds.design.matrix import Design, as_array
from weightkinds.display import cell, counted, quote
from weightkinds.errors import Unsupported
from weightkinds.fitting.model import Model
from weightkinds.grouping.groups import Groups, group
from weightkinds.inference.residuals import Residuals
from weightkinds.rules.violation import first_rows


@dataclass(frozen=True)
class Meat:
    """The variance of the score, how it was found, and a survey's degrees of freedom."""

    matrix: Array
    description: str
    df: int | None = None


def meat(model: Model, design: Design, bread: Array, residuals: Residuals) -> Meat | None:
    """None if the errors are model-based."""
    if not model.sampled and not model.spec.cluster and model.spec.cov == "model":
        return None
    if model.n_obs <= model.rank:
        raise no_degrees_of_freedom(model, "Robust errors")
    if model.sampled or model.spec.cluster:
        return _between_clusters(model, design, residuals)
    return _between_records(model, design, bread, residuals)


def no_degrees_of_freedom(model: Model, what: str) -> Unsupported:
    return Unsupported(
        f"{what} cannot be estimated: {counted(model.n_obs, 'record')} and "
        f"{counted(model.rank, 'coefficient')} leave no residual degrees of freedom.\n"
        "Hint: fit fewer terms, or use model-based errors with a known dispersion=."
    )


def _between_records(model: Model, design: Design, bread: Array, residuals: Residuals) -> Meat:
    cov, squares = model.spec.cov, residuals.squared_scores
    if cov == "HC1":
        squares = squares * (model.n_obs / (model.n_obs - model.rank))
    elif cov != "HC0":
        left = 1 - residuals.information * model.rows.spread(design.quadratic(bread))
        if (alone := left < 1e-9).any():
            rows = ", ".join(map(str, first_rows(model.rows.in_source(alone))))
            raise Unsupported(
                f"{cov} divides by 1 minus the leverage, and the leverage is 1 in these rows: "
                f"{rows}. A coefficient rests on one record alone.\n"
                "Hint: merge that level, or use HC1."
            )
        squares = squares / left ** (1 if cov == "HC2" else 2)
    description = f"robust ({cov}); the independent unit is {model.rows.data.layout.record}"
    return Meat(design.gram(model.rows.pool(squares)), description)


def _between_clusters(model: Model, design: Design, residuals: Residuals) -> Meat:
    """Σ over strata of G / (G − 1) × the scatter of the G clusters' total scores."""
    spec, rows = model.spec, model.rows
    within = [spec.strata] if spec.strata else []
    strata = group(rows.frame, within)
    clusters = group(rows.frame, [*within, spec.cluster]) if spec.cluster else None
    stratum = strata.codes if clusters is None else strata.codes[clusters.first]
    sizes = (
        _clusters_drawn(model, strata)
        if model.sampled and rows.positions is not None
        else np.bincount(stratum)
    )
    if (sizes == 1).any():
        raise _lone_cluster(model, int(strata.first[sizes.argmin()]))
    inflation = sizes / (sizes - 1)
    scores = residuals.total_scores
    if clusters is None:
        matrix = design.gram(rows.pool(inflation[stratum] * scores**2))
    else:
        matrix = _squared_totals(
            model, design, np.sqrt(inflation)[strata.codes] * scores, clusters.codes
        )
    unit = f"each value of {quote(spec.cluster)}" if spec.cluster else "each row"
    if not model.sampled:
        return Meat(matrix, f"clustered; the independent unit is {unit} ({len(stratum):,} of them)")
    centring = np.sqrt(inflation / sizes)[strata.codes]
    matrix -= _squared_totals(model, design, centring * scores, strata.codes)
    df = len(stratum) - len(sizes) + 1 - model.rank
    if df <= 0:
        raise Unsupported(
            f"The design has {counted(len(stratum) - len(sizes), 'degree')} of freedom "
            f"(clusters minus strata), too few for {counted(model.rank, 'coefficient')}.\n"
            "Hint: fit fewer terms."
        )
    where = f", in {len(sizes):,} strata of {quote(spec.strata)}" if spec.strata else ""
    text = f"design-based; the independent unit is {unit} ({len(stratum):,} of them{where})"
    return Meat(matrix, text, df)


def _clusters_drawn(model: Model, strata: Groups) -> Array:
    """Each stratum's clusters in the whole sample: one with no usable row was still drawn."""
    spec, rows = model.spec, model.rows
    assert rows.positions is not None
    frame, within = rows.source.frame, [spec.strata] if spec.strata else []
    stratum = group(frame, within).codes
    drawn = np.arange(len(frame))
    if spec.cluster:
        drawn = group(frame, [*within, spec.cluster]).first
        drawn = drawn[frame[spec.cluster].notna().to_numpy()[drawn]]
    return np.bincount(stratum[drawn])[stratum[rows.positions[strata.first]]]


def _squared_totals(model: Model, design: Design, scores: Array, units: Array) -> Array:
    """S'S, where each row of S is one unit's Σ score × x."""
    patterns = model.rows.spread(np.arange(design.rows))
    totals = design.totals(sparse.coo_array((scores, (units, patterns))))
    if totals.nnz > totals.shape[0] * totals.shape[1] / 8:
        totals = totals.toarray()
    with serial_blas(totals.size):
        squares = totals.T @ totals
    return as_array(squares)


def _lone_cluster(model: Model, row: int) -> Unsupported:
    strata = model.spec.strata
    if strata is None:
        return Unsupported("There is only one cluster, so nothing shows how clusters vary.")
    label = cell(model.rows.frame[strata].tolist()[row])
    return Unsupported(
        f"The stratum {label} of {quote(strata)} has only one cluster, so nothing shows how its "
        "clusters vary.\nHint: merge it with a similar stratum."
    )
