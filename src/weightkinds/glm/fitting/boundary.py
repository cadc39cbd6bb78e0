"""Links that let a probability reach 0 or 1, where the maximum may lie on that edge.

Steps that are only halved can jam against the edge though the maximum is inside. So the rows that
press on it are first given a sliver of the other outcome, which holds them off, and the sliver then
shrinks. If their distance from the edge shrinks with it, the maximum is on the edge.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, islice
from typing import Any

import numpy as np

from weightkinds.blocks import Array
from weightkinds.display import counted
from weightkinds.engines.batches import greatest
from weightkinds.errors import NotEstimable
from weightkinds.families import Local, Response
from weightkinds.families.binomial import Binomial
from weightkinds.glm.fitting.existence import evidence
from weightkinds.glm.fitting.newton import local_maximum, newton_steps
from weightkinds.glm.model.batch import Batch, Patterns
from weightkinds.glm.model.likelihood import Likelihood
from weightkinds.glm.model.model import Model
from weightkinds.glm.model.preparing import ModelData
from weightkinds.glm.model.rows import ModelRows, report_rows

_SLIVERS = (1e-2, 1e-4, 1e-6, 1e-8)
_STEPS_INWARD = 20
_ALMOST = 1e-4


def has_boundary(model: Model) -> bool:
    return model.family.discrete and model.link.bounds[1] > model.family.bounds[1]


def follow_barrier_path(likelihood: Likelihood) -> tuple[Array | None, float | None]:
    """Coefficients near the maximum; and, if that is on the edge, how far they are from it."""
    model, batches = likelihood.model, likelihood.batches
    coef, before = None, np.inf
    for sliver in _SLIVERS:
        held_off = _holding_off(likelihood, sliver)
        top = local_maximum(held_off, _possible(held_off) if coef is None else coef, observed=True)[
            0
        ]
        if top is None:
            return coef, None
        coef = top.coef
        gaps = batches.map(partial(_pressing_gaps, model, top.working_coef))
        least: float = gaps.fold(np.min, np.min)
        if least > before / 2 or least == np.inf:
            return coef, None
        before = least
    return coef, before


def interior_start(prepared: ModelData) -> Array | None:
    """Coefficients near the maximum, unless that is on the edge."""
    model = prepared.likelihood.model
    coef, gap = follow_barrier_path(prepared.likelihood)
    if coef is None:
        nearest = _possible(_holding_off(prepared.likelihood, _SLIVERS[0]))
        fault = (
            "no coefficients keep every probability between 0 and 1: that of {rows} reaches {edge}"
        )
        _refuse_any(prepared, _Near(model, nearest, 0.0), fault)
    elif gap is not None:
        _refuse_any(prepared, _Near(model, coef, 1000 * gap, pressing=True), _greatest_where("is"))
    return coef


def refuse_near_boundary(prepared: ModelData, coef: Array) -> None:
    """Refuse a fit that failed, if heavier rows force some row almost onto the edge."""
    near = _Near(prepared.likelihood.model, coef, _ALMOST)
    _refuse_any(prepared, near, _greatest_where(f"is within {_ALMOST:g} of"))


def _greatest_where(relation: str) -> str:
    where = "the probability of {rows} " + relation + " {edge}"
    return f"the likelihood is greatest where {where}, and errors do not hold there"


@dataclass(frozen=True)
class _Near:
    """Finds the rows that lie `within` so much of an edge; or only those `pressing` on it."""

    model: Model
    coef: Array
    within: float
    pressing: bool = False

    def marks(self, batch: Batch) -> Array:
        """The patterns that are near 0, and those near 1."""
        gaps = _gaps(self.model, self.model.coef_basis.to_working(self.coef), batch)
        return (_pressing(gaps, batch.response) if self.pressing else gaps) <= self.within

    def rows(self, batch: Batch) -> tuple[ModelRows, Array]:
        return batch.rows, batch.rows.spread(np.asarray(self.marks(batch).any(axis=0)))


def _refuse_any(prepared: ModelData, near: _Near, fault: str) -> None:
    """Raise if any row is near an edge. The `fault` has the fields {rows} and {edge}."""
    if (report := report_rows(prepared.batches, near.rows)) is None:
        return
    reached = prepared.batches.map(near.marks).fold(partial(np.any, axis=1), greatest)
    rows, edge = counted(report.violations[0].count, "row"), " or ".join(compress("01", reached))
    raise NotEstimable(
        f"Under the {near.model.link.name} link {fault.format(rows=rows, edge=edge)}.\n"
        f"{evidence(report)}"
        "Hint: fit the logit link, and take the risk ratio or the difference from fit.effect.",
        rows=np.flatnonzero(report.broken).tolist(),
    ) from None


@dataclass(frozen=True)
class _Inward(Binomial):
    """Its kernel is minus half the square of how far η strays into a margin along the edges."""

    margin: float = 0.0

    def local(self, link: Any, eta: Array, response: Response, observed: bool = False) -> Local:
        back = eta.clip(link.of(self.margin), link.of(1 - self.margin)) - eta
        # The rows that are inside weigh just enough to give the information an inverse.
        return Local(-(back**2) / 2, back, np.where(back == 0, 1e-6, 1.0))


def _possible(likelihood: Likelihood) -> Array:
    """Coefficients that give every row a probability, or the nearest if there are none.

    The overall mean serves, unless an offset or the lack of an intercept stands in its way.
    """
    coef = likelihood.null_start()
    for margin in _SLIVERS:
        if not likelihood.evaluate(coef).singular:
            break
        inward = likelihood.with_family(_Inward(margin))
        for point, arrived in islice(newton_steps(inward, coef), _STEPS_INWARD):
            coef = point.coef
            if arrived:
                break
    return coef


def _holding_off(likelihood: Likelihood, sliver: float) -> Likelihood:
    batches = likelihood.batches.map(partial(_held_off, sliver))
    return Likelihood(likelihood.model, batches, likelihood.sample_patterns)


def _held_off(sliver: float, patterns: Patterns) -> Patterns:
    response = patterns.response
    assert response.rest is not None
    moved = sliver * (1.0 * (response.y == 0) - (response.rest == 0))
    return replace(
        patterns, response=replace(response, y=response.y + moved, rest=response.rest - moved)
    )


def _gaps(model: Model, working: Array, patterns: Patterns) -> Array:
    """How far each row is from 0, and from 1. That is infinite if the link cannot get there."""
    mean = model.mean(model.eta(patterns.working, patterns.offset, working))[0]
    return np.array([np.where(model.link.bounds[0] < 0, mean, np.inf), 1 - mean])


def _pressing(gaps: Array, response: Response) -> Array:
    """The gaps of the rows that press on an edge, for they have only that outcome."""
    return np.where([response.y == 0, response.rest == 0], gaps, np.inf)


def _pressing_gaps(model: Model, working: Array, patterns: Patterns) -> Array:
    return _pressing(_gaps(model, working, patterns), patterns.response)


has_edge = has_boundary  # ALIAS
approach = follow_barrier_path  # ALIAS
start_inside = interior_start  # ALIAS
blame_edge = refuse_near_boundary  # ALIAS
