"""A family whose extra parameters count as coefficients, so that one Newton fit estimates them all.

Each free parameter is mapped to the whole real line, by a logarithm or a logit, and becomes a
constant entry of η. The log dispersion of a continuous family does too. A family needs to give only
its density, because the derivatives by these entries are central finite differences (Nocedal and
Wright 2006).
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
from weightkinds.families.links import MAX_EXPONENT
from weightkinds.families.response import Response
from weightkinds.families.special import STENCIL, STEP, derivatives


@dataclass(frozen=True)
class JointFamily(Family):
    """The joint likelihood of the coefficients and the free parameters of `family`.

    The values of the added entries of η are called a *position*.
    """

    family: Family

    @property
    def joint_errors(self) -> bool:
        return True

    @property
    def added_names(self) -> list[str]:
        """The names of the entries that are added to η."""
        return self.family.free if self.family.discrete else [*self.family.free, "dispersion"]

    @property
    def added(self) -> int:
        """The number of entries that are added to η."""
        return len(self.added_names)

    @property
    def predictors(self) -> int:
        return self.family.predictors

    @property
    def constants(self) -> int:
        return self.family.constants + self.added

    def coefficients(self, columns: Sequence[str], intercept: int | None) -> Coefficients:
        inner = self.family.coefficients(columns, intercept)
        matrix = None if inner.matrix is None else block_diag(inner.matrix, np.eye(self.added))
        return Coefficients(
            inner.names + self.added_names, inner.columns + [-1] * self.added, matrix
        )

    def position(self, values: Sequence[float], dispersion: float) -> Array:
        """The position of these values of the free parameters, and of this dispersion."""
        position = [
            _to_real_line(self.family.extra[name], value)
            for name, value in zip(self.family.free, values, strict=True)
        ]
        if not self.family.discrete:
            position.append(np.log(dispersion))
        return np.array(position)

    def member(self, position: Array) -> tuple[Family, float]:
        """The family and the dispersion at this position."""
        values = {
            name: _from_real_line(self.family.extra[name], position[k])
            for k, name in enumerate(self.family.free)
        }
        dispersion = 1.0 if self.family.discrete else float(np.exp(position[-1]))
        return self.family.at(**values), dispersion

    def local(self, link: Any, eta: Array, response: Response, observed: bool = False) -> Local:
        """Unless it is `observed`, the information about a parameter is its squared score."""
        eta = np.atleast_2d(eta)
        inner = len(eta) - self.added  # The number of the family's own entries.
        inner_eta = eta[0] if inner == 1 else eta[:inner]
        position = eta[inner:, 0]

        def density(shift: Any) -> Array:
            family, dispersion = self.member(position + shift)
            return family.log_density(link, inner_eta, response, dispersion)

        def inner_derivatives(shift: Any, observed: bool = False) -> tuple[Array, Array]:
            family, dispersion = self.member(position + shift)
            local = family.local(link, inner_eta, response, observed)
            return local.score / dispersion, local.information / dispersion

        kernel = density(0)
        score = np.empty(eta.shape)
        information = np.zeros((len(eta), *eta.shape))
        score[:inner], information[:inner, :inner] = inner_derivatives(0, observed)

        axes = np.eye(self.added)
        second_derivatives = []
        for k, axis in enumerate(axes, inner):
            values = [kernel] + [density(shift * axis) for shift in STENCIL[1:]]
            score[k], second = derivatives(values)
            second_derivatives.append(second)
            information[k, k] = -second if observed else score[k] ** 2
        if not observed:
            return Local(kernel, score, information)

        for k, axis in enumerate(axes, inner):
            score_below, _ = inner_derivatives(-STEP * axis)
            score_above, _ = inner_derivatives(STEP * axis)
            mixed = (score_below - score_above) / (2 * STEP)
            information[:inner, k] = information[k, :inner] = mixed
        for k, m in combinations(range(self.added), 2):
            # Along the diagonal, the second derivative is f_kk + 2 f_km + f_mm.
            shift = STEP * (axes[k] + axes[m])
            along_diagonal = (density(shift) + density(-shift) - 2 * kernel) / STEP**2
            mixed = (second_derivatives[k] + second_derivatives[m] - along_diagonal) / 2
            information[inner + k, inner + m] = information[inner + m, inner + k] = mixed
        return Local(kernel, score, information)

    def deviance(self, link: Any, eta: Array, response: Response) -> Array:
        raise NotImplementedError("A deviance belongs to one member of the family.")


def _to_real_line(parameter: Parameter, value: float) -> float:
    lower, upper = parameter.lower, parameter.upper
    if np.isinf(lower) and np.isinf(upper):
        return value
    if np.isinf(lower):
        return float(np.log(upper - value))
    if np.isinf(upper):
        return float(np.log(value - lower))
    return float(logit((value - lower) / (upper - lower)))


def _from_real_line(parameter: Parameter, position: float) -> float:
    """The inverse of `_to_real_line`. Rounding never puts the result on a bound."""
    lower, upper = parameter.lower, parameter.upper
    if np.isinf(lower) and np.isinf(upper):
        return position
    if np.isinf(lower) or np.isinf(upper):
        distance = np.exp(np.clip(position, -MAX_EXPONENT, MAX_EXPONENT))
        value = upper - distance if np.isinf(lower) else lower + distance
    else:
        value = lower + (upper - lower) * expit(position)
    return float(np.clip(value, np.nextafter(lower, upper), np.nextafter(upper, lower)))
