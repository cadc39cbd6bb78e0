"""Why a likelihood has no maximum, in terms of the user's rows and coefficients."""

from collections.abc import Callable, Sequence
from functools import partial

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


def separation_error(prepared: ModelData) -> NotEstimable | None:
    """The error for coefficients that run to infinity, if any do."""
    model, batches = prepared.likelihood.model, prepared.batches
    directions = _directions(prepared)
    report = report_rows(batches, partial(_perfect, model, directions)) if directions else None
    if report is None:
        return None
    sizes = np.append(
        np.sqrt(batches.fold(Batch.squares, add)), np.sqrt(prepared.data_summary.n_rows)
    )
    moves = np.abs(model.coef_basis.to_original(np.transpose(directions)))
    moves *= sizes[model.coefficients.columns, None]
    moving = (moves > 1e-9 * moves.max(axis=0)).any(axis=1)
    terms = [name for name, moves in zip(model.coefficients.names, moving, strict=True) if moves]
    rows = np.flatnonzero(report.broken).tolist()
    hint = "merge the levels or drop the terms concerned"
    if model.family.finite_by:
        hint += f", or pass {model.family.finite_by}, whose estimates are finite"
    return NotEstimable(
        f"There is no finite estimate ({model.family.infinite_because}): the likelihood keeps "
        f"rising as the coefficients of {listing(terms)} run to infinity, fitting "
        f"{counted(len(rows), 'row')} perfectly.\n{evidence(report)}Hint: {hint}.",
        terms,
        rows,
    )


def perfectly_fitted(prepared: ModelData) -> Callable[[Batch], tuple[ModelRows, Array]] | None:
    """What marks the separated rows of a batch, if there are any."""
    directions = _directions(prepared)
    return partial(_perfect, prepared.likelihood.model, directions) if directions else None


def evidence(report: Report) -> str:
    """The first few rows that were cited, a line each."""
    cited = report.violations[0]
    shown = list(zip(cited.rows, cited.evidence, strict=True))[:_ROWS_SHOWN]
    more = f"  and {cited.count - len(shown):,} more\n" if cited.count > len(shown) else ""
    return "".join(f"  row {row}: {text}\n" for row, text in shown) + more


def _directions(prepared: ModelData) -> list[Array]:
    model, batches = prepared.likelihood.model, prepared.batches
    if not batches.fold(partial(_has_slack, model), any):
        return []
    return separating_directions(batches.map(partial(_sides, model)), model.family.constants)


def _has_slack(model: Model, batch: Batch) -> bool:
    slack = model.family.slack(model.link, batch.response)
    return any(np.nan_to_num(each.side).any() for each in slack)


def _sides(model: Model, batch: Batch) -> SignConstraints:
    combinations, sides = zip(*model.family.slack(model.link, batch.response), strict=True)
    return SignConstraints(
        model.stack(batch.working), np.array(combinations, float), np.array(sides)
    )


def _perfect(model: Model, directions: Sequence[Array], batch: Batch) -> tuple[ModelRows, Array]:
    perfect = np.asarray(_sides(model, batch).perfect(directions).any(axis=0))
    return batch.rows, batch.rows.spread(perfect)


separation = separation_error  # ALIAS
