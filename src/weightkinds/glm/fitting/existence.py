"""Whether the maximum-likelihood estimate exists, in terms of the user's rows and coefficients.

It does not exist under complete or quasi-complete separation (Albert and Anderson 1984): along some
direction of the coefficients, the fit of some rows keeps improving and that of no row gets worse.
`design/separation.py` finds those directions. This module turns them into rows and an error.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress

import numpy as np

from weightkinds.blocks import Array
from weightkinds.display import counted, listing
from weightkinds.engines.batches import add
from weightkinds.errors import NotEstimable
from weightkinds.glm.design.separation import SignConstraints, separating_directions
from weightkinds.glm.model.batch import Batch
from weightkinds.glm.model.model import Model
from weightkinds.glm.model.preparing import ModelData
from weightkinds.glm.model.rows import ModelRows, report_rows
from weightkinds.validation import Report

_ROWS_SHOWN = 5
_NEGLIGIBLE = 1e-9  # A term this small, beside the largest in a direction, is rounding error.


def separation_error(data: ModelData) -> NotEstimable | None:
    """The error for coefficients that run to infinity, or None if the data are not separated."""
    model = data.likelihood.model
    directions = _directions(data)
    if not directions:
        return None
    report = report_rows(data.batches, partial(_improving_rows, model, directions))
    if report is None:
        return None
    terms = _diverging_terms(data, directions)
    rows = np.flatnonzero(report.broken).tolist()
    return NotEstimable(
        f"There is no finite estimate ({model.family.infinite_because}): the likelihood keeps "
        f"rising as the coefficients of {listing(terms)} run to infinity, fitting "
        f"{counted(len(rows), 'row')} perfectly.\n{evidence(report)}"
        f"Hint: {_hint(data, directions)}",
        terms,
        rows,
    )


def perfectly_fitted(data: ModelData) -> Callable[[Batch], Array] | None:
    """A function that marks the rows of a batch that separation fits perfectly, if any are.

    Such rows say nothing about the finite coefficients, so leaving them out loses nothing.
    """
    directions = _directions(data)
    return partial(_perfect_rows, data.likelihood.model, directions) if directions else None


def evidence(report: Report) -> str:
    """The first few rows of a report from `report_rows`, one per line."""
    violation = report.violations[0]
    shown = list(zip(violation.rows, violation.evidence, strict=True))[:_ROWS_SHOWN]
    lines = [f"  row {row}: {text}\n" for row, text in shown]
    if violation.count > len(shown):
        lines.append(f"  and {violation.count - len(shown):,} more\n")
    return "".join(lines)


def _hint(data: ModelData, directions: Sequence[Array]) -> str:
    model = data.likelihood.model
    remedy = "merge the levels or drop the terms concerned"
    if model.family.finite_by:
        remedy += f", or pass {model.family.finite_by}, whose estimates are finite"
    counts = data.batches.fold(partial(_row_counts, model, directions), add)
    improving, perfect, total = counts
    if perfect == total:
        return f'{remedy}. separated="drop" would leave no row.'
    if perfect < improving:
        return (
            f'{remedy}. separated="drop" cannot leave out rows that lack some outcomes but still '
            "inform the others."
        )
    return f'pass separated="drop" (--separated drop) to leave these rows out. Or {remedy}.'


def _diverging_terms(data: ModelData, directions: Sequence[Array]) -> list[str]:
    """The coefficients that move along any direction, each judged on its column's scale."""
    model = data.likelihood.model
    norms = np.sqrt(data.batches.fold(Batch.squares, add))
    # A threshold has the column −1, and acts as a column of ones.
    norms = np.append(norms, np.sqrt(data.data_summary.n_rows))
    moves = np.abs(model.coef_basis.to_original(np.transpose(directions)))
    moves *= norms[model.coefficients.columns, None]
    moving = (moves > _NEGLIGIBLE * moves.max(axis=0)).any(axis=1)
    return list(compress(model.coefficients.names, moving))


def _directions(data: ModelData) -> list[Array]:
    model = data.likelihood.model
    if not data.batches.fold(partial(_may_separate, model), any):
        return []
    constraints = data.batches.map(partial(_constraints, model))
    return separating_directions(constraints, model.family.constants)


def _may_separate(model: Model, batch: Batch) -> bool:
    """Whether any response lies on a bound of the family, as a count of 0 does."""
    recessions = model.family.recessions(model.link, batch.response)
    return any(np.nan_to_num(each.sign).any() for each in recessions)


def _constraints(model: Model, batch: Batch) -> SignConstraints:
    recessions = model.family.recessions(model.link, batch.response)
    combinations = np.array([each.combination for each in recessions], float)
    signs = np.array([each.sign for each in recessions])
    return SignConstraints(model.stack(batch.working), combinations, signs)


def _improving_rows(
    model: Model, directions: Sequence[Array], batch: Batch
) -> tuple[ModelRows, Array]:
    """Mark the rows whose fit keeps improving along some direction."""
    improving = _constraints(model, batch).separated(directions).any(axis=0)
    return batch.rows, batch.rows.spread(np.asarray(improving))


def _perfect_rows(model: Model, directions: Sequence[Array], batch: Batch) -> Array:
    """Mark the rows whose fit becomes perfect. With several outcomes, others only improve."""
    constraints = _constraints(model, batch)
    perfect = (constraints.separated(directions) | np.isnan(constraints.signs)).all(axis=0)
    return batch.rows.spread(np.asarray(perfect))


def _row_counts(model: Model, directions: Sequence[Array], batch: Batch) -> tuple[int, int, int]:
    """How many rows keep improving, how many become perfect, and how many there are."""
    improving = _improving_rows(model, directions, batch)[1]
    perfect = _perfect_rows(model, directions, batch)
    return int(improving.sum()), int(perfect.sum()), len(batch.rows)
