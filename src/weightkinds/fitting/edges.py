"""Links that let a probability reach 0 or 1, where the maximum may lie on that edge.

Steps that are only halved can jam against the edge though the maximum is inside. So the rows that
press on it are first given a sliver of the other outcome, which holds them off, and the sliver then
shrinks. If their distance from the edge shrinks with it, the maximum is on the edge.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from weightkinds.blocks import Array
from weightkinds.display import counted
from weightkinds.errors import NotEstimable
from weightkinds.fitting.climbing import summit
from weightkinds.fitting.existence import evidence
from weightkinds.model.batch import Batch, Patterns
from weightkinds.model.likelihood import Likelihood
from weightkinds.model.model import Model
from weightkinds.model.preparing import Prepared
from weightkinds.model.rows import Rows, cite

_SLIVERS = (1e-2, 1e-4, 1e-6, 1e-8)


def has_edge(model: Model) -> bool:
    return model.family.discrete and model.link.bounds[1] > model.family.bounds[1]


def approach(likelihood: Likelihood) -> tuple[Array | None, float | None]:
    """Coefficients near the maximum; and, if that is on the edge, how far they are from it."""
    model, batches = likelihood.model, likelihood.batches
    coef, before = None, np.inf
    for sliver in _SLIVERS:
        held_off = Likelihood(model, batches.map(partial(_held_off, sliver)), likelihood.sampled)
        top = summit(held_off, held_off.level() if coef is None else coef, observed=True)[0]
        if top is None:
            return coef, None
        coef = top.coef
        least: float = batches.map(partial(_gaps, model, top.working_coef)).fold(np.min, np.min)
        if least > before / 2 or least == np.inf:
            return coef, None
        before = least
    return coef, before


def start_inside(prepared: Prepared) -> Array | None:
    """Coefficients near the maximum, unless that is on the edge."""
    model = prepared.likelihood.model
    coef, gap = approach(prepared.likelihood)
    if coef is None or gap is None:
        return coef
    gaps = partial(_gaps, model, model.change.to_working(coef))
    report = cite(prepared.batches, partial(_nearest, gaps, 1000 * gap))
    assert report is not None
    raise NotEstimable(
        f"Under the {model.link.name} link the likelihood is greatest where the probability of "
        f"{counted(report.violations[0].count, 'row')} is 0 or 1, and errors do not hold there.\n"
        f"{evidence(report)}Hint: fit the logit link, and take the risk ratio or the difference "
        "from fit.effect.",
        rows=np.flatnonzero(report.broken).tolist(),
    )


def _held_off(sliver: float, patterns: Patterns) -> Patterns:
    response = patterns.response
    assert response.rest is not None
    moved = sliver * (1.0 * (response.y == 0) - (response.rest == 0))
    return replace(
        patterns, response=replace(response, y=response.y + moved, rest=response.rest - moved)
    )


def _gaps(model: Model, working: Array, patterns: Patterns) -> Array:
    """How far each row that presses on an edge is from it; infinite for the others."""
    response = patterns.response
    mean = model.mean(model.eta(patterns.working, patterns.offset, working))[0]
    reaches_0 = model.link.bounds[0] < 0
    below = np.where((response.y == 0) & reaches_0, mean, np.inf)
    return np.where(response.rest == 0, 1 - mean, below)


def _nearest(gaps: partial[Array], within: float, batch: Batch) -> tuple[Rows, Array]:
    return batch.rows, batch.rows.spread(gaps(batch) <= within)
