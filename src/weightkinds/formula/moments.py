"""The moments of a covariate, in forms that merge and lose no digits, as sums of powers would."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import linalg

from weightkinds.blocks import Array


@dataclass(frozen=True)
class Spread:
    """The mean is `origin + remainder`, which is exact even for a covariate far from 0."""

    total: float
    origin: float
    remainder: float
    squares: float

    @classmethod
    def of(cls, x: Array, counts: Array) -> "Spread":
        total = counts.sum()
        origin = x[0] + counts @ (x - x[0]) / total
        moved = x - origin
        remainder = counts @ moved / total
        moved -= remainder
        return cls(total, origin, remainder, counts @ np.square(moved, out=moved))

    def merge(self, other: "Spread") -> "Spread":
        if other.total > self.total:
            return other.merge(self)
        total = self.total + other.total
        gap = (other.origin - self.origin) + (other.remainder - self.remainder)
        step = self.remainder + gap * other.total / total
        origin = self.origin + step
        squares = self.squares + other.squares + gap * gap * self.total * other.total / total
        return Spread(total, origin, step - (origin - self.origin), squares)


@dataclass(frozen=True)
class Moments:
    """The R of a QR decomposition of the rows' `newton` basis, each row weighted by its count."""

    degree: int
    nodes: list[float]
    units: list[float]
    triangle: Array

    @classmethod
    def of(cls, x: Array, degree: int, weigh: Callable[[Array], Array]) -> "Moments":
        """Each node is the value at which the last polynomial is largest (Leja's order)."""
        basis, nodes, units = np.ones((degree + 1, len(x))), [float(x.min())], []
        for lower, row in pairwise(basis):
            np.multiply(lower, x - nodes[-1], out=row)
            peak = np.abs(row).argmax()
            if not row[peak]:  # Every distinct value is a node.
                break
            nodes.append(float(x[peak]))
            units.append(float(abs(row[peak])))
            row /= units[-1]
        rows = weigh(basis[: len(nodes)]).T
        triangle = linalg.qr(rows, overwrite_a=True, mode="raw", check_finite=False)[1]
        return cls(degree, nodes, units, triangle * np.sign(triangle.diagonal())[:, None])

    def merge(self, other: "Moments") -> "Moments":
        """A polynomial's values at the nodes settle its sum of squares, so they stand for rows."""
        weights = linalg.block_diag(self._node_weights(), other._node_weights())
        return self.of(np.array(self.nodes + other.nodes), self.degree, lambda rows: rows @ weights)

    @property
    def weights(self) -> Array:
        """The orthonormal polynomials of degree 1 and up, as sums of the `newton` basis."""
        return np.linalg.inv(self.triangle).T[1:]

    def _node_weights(self) -> Array:
        basis = newton(np.array(self.nodes), self.nodes, self.units)
        return np.asarray(linalg.solve_triangular(basis, self.triangle.T, check_finite=False))


def newton(x: Array, nodes: Sequence[float], units: Sequence[float]) -> Array:
    """A row for each degree: 1, and then the row before times (x - node) / unit.

    The nodes are values of the covariate, so a value far from the rest gives exact zeros. The usual
    three-term recurrence multiplies its rounding error by that distance at each degree.
    """
    basis = np.ones((len(units) + 1, len(x)))
    for degree, unit in enumerate(units):
        np.multiply(basis[degree], x - nodes[degree], out=basis[degree + 1])
        basis[degree + 1] /= unit
    return basis
