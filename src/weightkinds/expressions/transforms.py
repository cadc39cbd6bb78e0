"""Centres, scales and polynomials, and the table of all transforms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from weightkinds.blocks import Array
from weightkinds.expressions.learning import (
    MOST_DEGREES,
    Columns,
    Moments,
    Spread,
    Transform,
    newton,
    require_numbers,
    require_range,
)
from weightkinds.expressions.splines import BSpline, CyclicSpline, NaturalSpline


@dataclass(frozen=True)
class Scale(Transform):
    center: bool | float = True
    scale: bool | float = True
    ddof: float = 1

    def __post_init__(self) -> None:
        require_numbers("center, scale and ddof", [self.center, self.scale, self.ddof])
        if not isinstance(self.scale, bool) and not self.scale > 0:
            raise ValueError("scale must be above 0")

    @property
    def ready(self) -> bool:
        return bool(self.learnt) or (self.center is not True and self.scale is not True)

    def observe(self, x: Array, counts: Array) -> Spread:
        return Spread.of(x, counts)

    def after(self, note: Spread) -> Self:
        if self.center is True:
            centred, bias = self.knowing(origin=[note.origin, note.remainder]), 0.0
        else:
            centred, bias = self, note.origin - self.center + note.remainder
        if self.scale is not True:
            return centred
        unit = np.sqrt((note.squares + note.total * bias * bias) / (note.total - self.ddof))
        if not 0 < unit < np.inf:
            raise ValueError("the values have no spread to scale by")
        return centred.knowing(unit=[unit])

    @property
    def _unit(self) -> float:
        return self.learnt["unit"][0] if self.scale is True else float(self.scale or 1)

    def apply(self, x: Array) -> Array:
        origin, remainder = self.learnt.get("origin", (float(self.center), 0.0))
        result = x - origin
        result -= remainder
        if self.scale is not False:
            result /= self._unit
        return result

    def slope(self, x: Array) -> Array:
        return np.broadcast_to(1 / self._unit, len(x))


def center() -> Scale:
    return Scale(scale=False)


@dataclass(frozen=True)
class Poly(Transform):
    """Orthonormal polynomials, as sums of a Newton basis, or else plain powers."""

    degree: int = 1
    raw: bool = False

    def __post_init__(self) -> None:
        require_range("degree", self.degree, 1, MOST_DEGREES)

    @property
    def ready(self) -> bool:
        return bool(self.raw or self.learnt)

    @property
    def suffixes(self) -> list[str]:
        return [str(power) for power in range(1, self.degree + 1)]

    def observe(self, x: Array, counts: Array) -> Moments:
        return Moments.of(x, self.degree, lambda rows: np.multiply(rows, np.sqrt(counts), out=rows))

    def after(self, note: Moments) -> Self:
        if len(note.nodes) <= self.degree:
            raise ValueError("the degree must be less than the number of distinct values")
        return self.knowing(nodes=note.nodes[:-1], units=note.units, weights=note.weights.flat)

    def apply(self, x: Array) -> Columns:
        if self.raw:
            return {name: x ** int(name) for name in self.suffixes}
        return self._combined(newton(x, self.learnt["nodes"], self.learnt["units"]))

    def slope(self, x: Array) -> Columns:
        if self.raw:
            return {name: int(name) * x ** (int(name) - 1) for name in self.suffixes}
        nodes, units = self.learnt["nodes"], self.learnt["units"]
        basis = newton(x, nodes, units)
        slopes = np.zeros_like(basis)
        for k, unit in enumerate(units):
            slopes[k + 1] = (slopes[k] * (x - nodes[k]) + basis[k]) / unit
        return self._combined(slopes)

    def _combined(self, basis: Array) -> Columns:
        weights = np.reshape(self.learnt["weights"], (self.degree, -1))
        return dict(zip(self.suffixes, weights @ basis, strict=True))


TRANSFORMS: dict[str, Callable[..., Transform]] = {
    "center": center,
    "scale": Scale,
    "poly": Poly,
    "bs": BSpline,
    "cr": NaturalSpline,
    "cs": NaturalSpline,
    "cc": CyclicSpline,
}
