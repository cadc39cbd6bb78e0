"""The moments of a covariate, in a form that merges and loses no digits.

Sums of powers cancel badly. The same information is held by the three-term recurrence of the
orthonormal polynomials, `norm[k] p[k+1] = (x - origin - shift[k]) p[k] - norm[k-1] p[k-1]`, whose
first shift is the mean and whose first norm is the standard deviation.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from weightkinds.blocks import Array


@dataclass(frozen=True)
class Moments:
    """`distinct` holds the values that were seen, up to one more of them than the degree."""

    degree: int
    total: float
    origin: float
    shifts: tuple[float, ...]
    norms: tuple[float, ...]
    distinct: frozenset[float]

    @classmethod
    def of(cls, x: Array, counts: Array, degree: int) -> "Moments":
        distinct = np.unique(x[:1000])
        if len(distinct) <= degree:
            distinct = np.union1d(distinct, x[~np.isin(x, distinct)])
        # A value from the middle of the data keeps the digits that tell its neighbours apart.
        origin, total = float(distinct[len(distinct) // 2]), float(counts.sum())
        moved = x - origin
        steps = _lanczos(
            lambda v: moved * v, np.sqrt(counts / total), min(degree, len(distinct) - 1)
        )
        return cls(degree, total, origin, *steps, frozenset(distinct[: degree + 1].tolist()))

    def merge(self, other: "Moments") -> "Moments":
        """Each side's Jacobi matrix stands in for its rows, exactly up to twice the degree."""
        total, split = self.total + other.total, len(self.shifts)
        origin = self.origin if self.total >= other.total else other.origin
        diagonal = [shift + (m.origin - origin) for m in (self, other) for shift in m.shifts]
        beside = [*self.norms, 0.0, *other.norms]
        matrix = np.diag(diagonal) + np.diag(beside, 1) + np.diag(beside, -1)
        start = np.zeros(len(matrix))
        start[[0, split]] = np.sqrt([self.total / total, other.total / total])
        distinct = frozenset(sorted(self.distinct | other.distinct)[: self.degree + 1])
        steps = _lanczos(matrix.dot, start, len(distinct) - 1)
        return Moments(self.degree, total, origin, *steps, distinct)

    def about_the_mean(self) -> tuple[float, list[float]]:
        """The float nearest to the mean, and the shifts from there."""
        mean = self.origin + self.shifts[0]
        return mean, [shift - (mean - self.origin) for shift in self.shifts]


def _lanczos(
    times_x: Callable[[Array], Array], start: Array, degree: int
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    shifts: list[float] = []
    norms: list[float] = []
    older, old = start, start
    while True:
        new = times_x(old)
        if norms:
            new -= norms[-1] * older
        shifts.append(float(new @ old))
        if len(norms) == degree:
            break
        new -= shifts[-1] * old
        if not (norm := float(np.sqrt(new @ new))) > 0:
            break
        norms.append(norm)
        new /= norm
        older, old = old, new
    return tuple(shifts), tuple(norms)
