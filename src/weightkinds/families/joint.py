"""A family whose extra parameters are coefficients too, so that one climb finds them all.

A family only has to give its density. The derivatives by its parameters are differences, taken
on a scale that has no bounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit, logit

from weightkinds.blocks import Array
from weightkinds.families.base import Coefficients, Family, Local, Parameter
from weightkinds.families.response import Response
from weightkinds.families.special import STENCIL, STEP, derivatives


@dataclass(frozen=True)
class JointFamily(Family):
    """Its constants are those of `family`, its free parameters, and any log dispersion."""

    family: Family

    @property
    def joint_errors(self) -> bool:
        return True

    @property
    def added(self) -> int:
        return len(self.family.free) + (not self.family.discrete)

    @property
    def predictors(self) -> int:
        return self.family.predictors

    @property
    def constants(self) -> int:
        return self.family.constants + self.added

    def coefficients(self, columns: Sequence[str], intercept: int | None) -> Coefficients:
        names, sources, matrix = self.family.coefficients(columns, intercept)
        added = [*self.family.free, "dispersion"][: self.added]
        wider = None if matrix is None else block_diag(matrix, np.eye(self.added))
        return Coefficients(names + added, sources + [-1] * self.added, wider)

    def position(self, values: Sequence[float], dispersion: float) -> Array:
        """The added constants at these values of the free parameters."""
        parameters = [self.family.extra[name] for name in self.family.free]
        return np.array([*map(_unbounded, parameters, values), np.log(dispersion)][: self.added])

    def member(self, position: Array) -> tuple[Family, float]:
        """The family and the dispersion at these added constants."""
        pairs = zip(self.family.free, position, strict=False)
        values = {name: _bounded(self.family.extra[name], each) for name, each in pairs}
        dispersion = 1.0 if self.family.discrete else float(np.exp(position[-1]))
        return self.family.at(**values), dispersion

    def local(self, link: Any, eta: Array, response: Response, observed: bool = False) -> Local:
        """Where the information is not `observed`, that about a parameter is its score squared."""
        eta = np.atleast_2d(eta)
        own, position = len(eta) - self.added, eta[len(eta) - self.added :, 0]
        inner = eta[0] if own == 1 else eta[:own]
        score, information = np.empty(eta.shape), np.zeros((len(eta), *eta.shape))

        def density(shift: Any) -> Array:
            family, dispersion = self.member(position + shift)
            return family.log_density(link, inner, response, dispersion)

        def by_eta(shift: Any, observed: bool = False) -> tuple[Array, Array]:
            family, dispersion = self.member(position + shift)
            found = family.local(link, inner, response, observed)
            return found.score / dispersion, found.information / dispersion

        centre, axes = density(0), np.eye(self.added)
        score[:own], information[:own, :own] = by_eta(0, observed)
        curvatures = []
        for k, axis in enumerate(axes, own):
            score[k], curvature = derivatives([centre, *(density(h * axis) for h in STENCIL[1:])])
            curvatures.append(curvature)
            information[k, k] = -curvature if observed else score[k] ** 2
            if observed:
                crossed = (by_eta(-STEP * axis)[0] - by_eta(STEP * axis)[0]) / (2 * STEP)
                information[:own, k] = information[k, :own] = crossed
        for k, m in combinations(range(self.added), 2) if observed else ():
            both = STEP * (axes[k] + axes[m])
            along = (density(both) + density(-both) - 2 * centre) / STEP**2
            crossed = (curvatures[k] + curvatures[m] - along) / 2
            information[own + k, own + m] = information[own + m, own + k] = crossed
        return Local(centre, score, information)

    def deviance(self, link: Any, eta: Array, response: Response) -> Array:
        raise NotImplementedError("A deviance belongs to one member of the family.")


def _unbounded(parameter: Parameter, value: float) -> float:
    lower, upper = parameter.lower, parameter.upper
    if np.isinf(lower):
        return value if np.isinf(upper) else float(np.log(upper - value))
    return float(
        np.log(value - lower) if np.isinf(upper) else logit((value - lower) / (upper - lower))
    )


def _bounded(parameter: Parameter, position: float) -> float:
    lower, upper = parameter.lower, parameter.upper
    if np.isinf(lower) and np.isinf(upper):
        return position
    if np.isinf(lower) or np.isinf(upper):
        distance = np.exp(np.clip(position, -700, 700))
        value = upper - distance if np.isinf(lower) else lower + distance
    else:
        value = lower + (upper - lower) * expit(position)
    return float(np.clip(value, np.nextafter(lower, upper), np.nextafter(upper, lower)))


Joint = JointFamily  # ALIAS
