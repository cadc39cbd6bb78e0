"""`center` and `scale`: (x − mean) / standard deviation.

Batches are merged by the pairwise update of Chan, Golub and LeVeque (1983):
S = S₁ + S₂ + (mean₂ − mean₁)² n₁n₂ / (n₁ + n₂), where S is the sum of squared deviations.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from weightkinds.blocks import Array
from weightkinds.expressions.transform import Transform, require_numbers


@dataclass(frozen=True)
class MeanAndSquares:
    """The total count, the mean and the sum of squared deviations of some values.

    The mean is kept in two parts, `origin + remainder`, so that a covariate far from 0, such as a
    Unix time, keeps all of its digits.
    """

    total: float
    origin: float
    remainder: float
    squares: float

    @classmethod
    def of(cls, x: Array, counts: Array) -> "MeanAndSquares":
        total = counts.sum()
        origin = x[0] + counts @ (x - x[0]) / total
        deviations = x - origin
        remainder = counts @ deviations / total
        deviations -= remainder
        return cls(total, origin, remainder, counts @ np.square(deviations, out=deviations))

    def merge(self, other: "MeanAndSquares") -> "MeanAndSquares":
        if other.total > self.total:
            return other.merge(self)
        total = self.total + other.total
        gap = (other.origin - self.origin) + (other.remainder - self.remainder)
        step = self.remainder + gap * other.total / total
        origin = self.origin + step
        squares = self.squares + other.squares + gap * gap * self.total * other.total / total
        return MeanAndSquares(total, origin, step - (origin - self.origin), squares)


@dataclass(frozen=True)
class Scale(Transform):
    """`center` and `scale` are each a number, True to learn it, or False to skip the step."""

    center: bool | float = True
    scale: bool | float = True
    ddof: float = 1

    def __post_init__(self) -> None:
        require_numbers("center, scale and ddof", [self.center, self.scale, self.ddof])
        if not isinstance(self.scale, bool) and not self.scale > 0:
            raise ValueError("scale must be above 0")

    @property
    def is_fitted(self) -> bool:
        return bool(self.learnt) or (self.center is not True and self.scale is not True)

    def observe(self, x: Array, counts: Array) -> MeanAndSquares:
        return MeanAndSquares.of(x, counts)

    def after(self, summary: MeanAndSquares) -> Self:
        centred = self
        squares = summary.squares
        if self.center is True:
            centred = self.with_state(origin=[summary.origin, summary.remainder])
        else:
            distance = summary.origin - self.center + summary.remainder
            squares += summary.total * distance * distance
        if self.scale is not True:
            return centred
        unit = np.sqrt(squares / (summary.total - self.ddof))
        if not 0 < unit < np.inf:
            raise ValueError("the values have no spread to scale by")
        return centred.with_state(unit=[unit])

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
