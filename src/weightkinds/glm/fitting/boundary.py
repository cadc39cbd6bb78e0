"""A log-barrier method for binomial links that can leave [0, 1], such as the log and the identity.

Under such a link the maximum may lie on the boundary, where a probability is 0 or 1. Even if it is
inside, step halving can stall against the boundary. Only a row with a single outcome can go there,
so each such row is given a small share ε of the other outcome. A row of only successes then has
the kernel

    n ((1 − ε) log p + ε log(1 − p)),

whose last term is a logarithmic barrier (Boyd and Vandenberghe 2004). The fit is repeated as ε
shrinks. If the distance to the boundary shrinks with ε, the maximum is on it.
"""

from collections.abc import Sequence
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

_BARRIERS = (1e-2, 1e-4, 1e-6, 1e-8)  # The values of ε. A smaller one would be lost in rounding.
_AS_NEAR = 1000  # Rows within this multiple of the least distance are on the boundary too.
_ALMOST_ON = 1e-4  # A failed fit is blamed on the boundary if some probability is this near it.
_MAX_FEASIBILITY_STEPS = 20  # The search is piecewise quadratic, so it ends in a few steps.
_INSIDE_WEIGHT = 1e-6  # In that search, just enough to give the information an inverse.


def has_boundary(model: Model) -> bool:
    """Whether the link can give a probability above 1."""
    return model.family.discrete and model.link.bounds[1] > model.family.bounds[1]


def follow_barrier_path(likelihood: Likelihood) -> tuple[Array | None, float | None]:
    """Maximise under a shrinking barrier.

    Returns:
        Coefficients near the maximum, or None if none give every row a probability. And, if the
        maximum is on the boundary, their distance from it; otherwise None.
    """
    coef = None
    previous_distance = np.inf
    for barrier in _BARRIERS:
        with_barrier = _with_barrier(likelihood, barrier)
        start = _feasible_start(with_barrier) if coef is None else coef
        point, _ = local_maximum(with_barrier, start, observed=True)
        if point is None:
            return coef, None
        coef = point.coef
        work = partial(_least_distance, likelihood.model, point.working_coef)
        distance = likelihood.batches.fold(work, _least)
        if distance > previous_distance / 2 or distance == np.inf:
            return coef, None
        previous_distance = distance
    return coef, previous_distance


def interior_start(data: ModelData) -> Array | None:
    """Coefficients near the maximum. Raises `NotEstimable` if that is not inside the boundary."""
    model = data.likelihood.model
    coef, distance = follow_barrier_path(data.likelihood)
    if coef is None:
        nearest = _feasible_start(_with_barrier(data.likelihood, _BARRIERS[0]))
        problem = (
            "no coefficients keep every probability between 0 and 1: that of {rows} reaches {bound}"
        )
        _refuse_rows(data, _NearBoundary(model, nearest, 0.0), problem)
    elif distance is not None:
        near = _NearBoundary(model, coef, _AS_NEAR * distance, single_outcome=True)
        _refuse_rows(data, near, _maximum_where("is"))
    return coef


def refuse_near_boundary(data: ModelData, coef: Array) -> None:
    """Explain a failed fit, if heavier rows force some row almost onto the boundary."""
    near = _NearBoundary(data.likelihood.model, coef, _ALMOST_ON)
    _refuse_rows(data, near, _maximum_where(f"is within {_ALMOST_ON:g} of"))


def _maximum_where(relation: str) -> str:
    where = "the probability of {rows} " + relation + " {bound}"
    return f"the likelihood is greatest where {where}, and standard errors are not valid there"


@dataclass(frozen=True)
class _NearBoundary:
    """Finds the rows within a `distance` of 0 or 1, or only those with a single outcome."""

    model: Model
    coef: Array
    distance: float
    single_outcome: bool = False

    def patterns(self, batch: Batch) -> Array:
        """Mark the patterns that are near 0, and those that are near 1."""
        distances = _distances(self.model, self.model.coef_basis.to_working(self.coef), batch)
        if self.single_outcome:
            distances = _of_single_outcomes(distances, batch.response)
        return distances <= self.distance

    def rows(self, batch: Batch) -> tuple[ModelRows, Array]:
        return batch.rows, batch.rows.spread(np.asarray(self.patterns(batch).any(axis=0)))

    def bounds_reached(self, batch: Batch) -> Array:
        return np.asarray(self.patterns(batch).any(axis=1))


def _refuse_rows(data: ModelData, near: _NearBoundary, problem: str) -> None:
    """Raise if any row is near the boundary. `problem` has the fields {rows} and {bound}."""
    report = report_rows(data.batches, near.rows)
    if report is None:
        return
    reached = data.batches.fold(near.bounds_reached, greatest)
    bound = " or ".join(compress(["0", "1"], reached))
    rows = counted(report.violations[0].count, "row")
    raise NotEstimable(
        f"Under the {near.model.link.name} link {problem.format(rows=rows, bound=bound)}.\n"
        f"{evidence(report)}"
        "Hint: fit the logit link, and take the risk ratio or the difference from fit.effect.",
        rows=np.flatnonzero(report.broken).tolist(),
    ) from None


@dataclass(frozen=True)
class _Infeasibility(Binomial):
    """Its kernel is minus half the squared distance from η to where p is `margin` inside."""

    margin: float = 0.0

    def local(self, link: Any, eta: Array, response: Response, observed: bool = False) -> Local:
        to_inside = eta.clip(link.of(self.margin), link.of(1 - self.margin)) - eta
        information = np.where(to_inside == 0, _INSIDE_WEIGHT, 1.0)
        return Local(-(to_inside**2) / 2, to_inside, information)


def _feasible_start(likelihood: Likelihood) -> Array:
    """Coefficients that give every row a probability, or the nearest to that (phase I).

    The overall mean will do, unless an offset or the lack of an intercept prevents it.
    """
    coef = likelihood.null_start()
    for margin in _BARRIERS:
        if not likelihood.evaluate(coef).singular:
            break
        steps = newton_steps(likelihood.with_family(_Infeasibility(margin)), coef)
        for point, converged in islice(steps, _MAX_FEASIBILITY_STEPS):
            coef = point.coef
            if converged:
                break
    return coef


def _with_barrier(likelihood: Likelihood, barrier: float) -> Likelihood:
    batches = likelihood.batches.map(partial(_add_other_outcome, barrier))
    return Likelihood(likelihood.model, batches, likelihood.sample_patterns)


def _add_other_outcome(share: float, patterns: Patterns) -> Patterns:
    """Give each row that has a single outcome this share of the other one."""
    response = patterns.response
    assert response.rest is not None
    shift = np.select([response.y == 0, response.rest == 0], [share, -share], default=0.0)
    shifted = replace(response, y=response.y + shift, rest=response.rest - shift)
    return replace(patterns, response=shifted)


def _distances(model: Model, working_coef: Array, patterns: Patterns) -> Array:
    """Each row's distance from 0, and from 1. It is infinite if the link cannot get there."""
    mean = model.mean(model.eta(patterns.working, patterns.offset, working_coef))[0]
    return np.array([np.where(model.link.bounds[0] < 0, mean, np.inf), 1 - mean])


def _of_single_outcomes(distances: Array, response: Response) -> Array:
    """The distances from 0 of rows without successes, and from 1 of rows without failures."""
    return np.where([response.y == 0, response.rest == 0], distances, np.inf)


def _least(distances: Sequence[float]) -> float:
    return float(np.min(distances))


def _least_distance(model: Model, working_coef: Array, patterns: Patterns) -> float:
    distances = _distances(model, working_coef, patterns)
    return float(_of_single_outcomes(distances, patterns.response).min())
