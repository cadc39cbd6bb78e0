"""Centres, scales and polynomials, and the table of all transforms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from weightkinds.blocks import Array
from weightkinds.formula.learning import (
    MOST_DEGREES,
    Columns,
    Transform,
    require_numbers,
    require_range,
)
from weightkinds.formula.moments import Moments
from weightkinds.formula.splines import BSpline, CyclicSpline, NaturalSpline


@dataclass(frozen=True)
class Scale(Transform):
    """The origin is a sum of two floats, so that it is exact for a covariate far from 0."""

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

    def observe(self, x: Array, counts: Array) -> Moments:
        return Moments.of(x, counts, int(self.scale is True))

    def after(self, note: Moments) -> Self:
        mean, shifts = note.about_the_mean()
        bias = 0.0 if self.center is True else mean - self.center + shifts[0]
        spread = np.hypot(sum(note.norms), bias)
        unit = spread * np.sqrt(np.divide(note.total, note.total - self.ddof))
        if self.scale is True and not 0 < unit < np.inf:
            raise ValueError("the values have no spread to scale by")
        centred = self.knowing(origin=[mean, shifts[0]]) if self.center is True else self
        return centred.knowing(unit=[unit]) if self.scale is True else centred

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
    """Orthonormal polynomials, from their three-term recurrence, or else plain powers."""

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
        return Moments.of(x, counts, self.degree)

    def after(self, note: Moments) -> Self:
        if len(note.norms) < self.degree:
            raise ValueError("the degree must be less than the number of distinct values")
        mean, shifts = note.about_the_mean()
        return self.knowing(origin=[mean], shifts=shifts[:-1], norms=[note.total**0.5, *note.norms])

    def apply(self, x: Array) -> Columns:
        if self.raw:
            return {name: x ** int(name) for name in self.suffixes}
        return dict(zip(self.suffixes, self._recur(x, 1 / self.learnt["norms"][0]), strict=True))

    def slope(self, x: Array) -> Columns:
        if self.raw:
            return {name: int(name) * x ** (int(name) - 1) for name in self.suffixes}
        values = [1 / self.learnt["norms"][0], *self.apply(x).values()]
        return dict(zip(self.suffixes, self._recur(x, 0.0, values), strict=True))

    def _recur(self, x: Array, first: float, added: Sequence[Any] = ()) -> list[Array]:
        """The derivatives follow the same recurrence, with each polynomial `added` at its step."""
        x, norms = x - self.learnt["origin"][0], self.learnt["norms"]
        columns: list[Any] = [0.0, first]
        for step, shift in enumerate(self.learnt["shifts"]):
            new = (x - shift) * columns[-1] - norms[step] * columns[-2]
            columns.append((new + added[step] if added else new) / norms[step + 1])
        return columns[2:]


TRANSFORMS: dict[str, Callable[..., Transform]] = {
    "center": center,
    "scale": Scale,
    "poly": Poly,
    "bs": BSpline,
    "cr": NaturalSpline,
    "cs": NaturalSpline,
    "cc": CyclicSpline,
}
