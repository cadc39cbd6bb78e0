"""Orthonormal polynomials, for `poly` and `contr.poly`.

They come from the QR decomposition of a Newton basis, N = QR, so they are the columns of N R⁻¹.
The basis has its nodes in Leja's order, which keeps it well conditioned (Reichel 1990).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from weightkinds.blocks import Array
from weightkinds.expressions.transform import MAX_DEGREE, Columns, Transform, require_range


@dataclass(frozen=True)
class PolynomialQR:
    """The R of the QR decomposition of a Newton basis, each row weighted by its count.

    Attributes:
        degree: The highest degree that was asked for.
        nodes: The nodes of the basis. There are fewer if the data have few distinct values.
        units: The largest absolute value of each basis polynomial, by which it is divided.
        triangle: R, with a positive diagonal.
    """

    degree: int
    nodes: list[float]
    units: list[float]
    triangle: Array

    @classmethod
    def of(cls, x: Array, degree: int, weigh: Callable[[Array], Array]) -> "PolynomialQR":
        """Decompose the basis at `x`, after `weigh` has multiplied it by the root of the weights.

        Each node is the value at which the previous polynomial is largest (Leja's order).
        """
        from scipy.linalg import qr

        nodes = [float(x.min())]
        units = []
        basis = np.empty((degree + 1, len(x)))
        basis[0] = 1
        for lower, row in pairwise(basis):
            np.subtract(x, nodes[-1], out=row)
            row *= lower
            peak = np.abs(row).argmax()
            if not row[peak]:  # Every distinct value is a node.
                break
            nodes.append(float(x[peak]))
            units.append(float(abs(row[peak])))
            row /= units[-1]
        rows = weigh(basis[: len(nodes)]).T
        triangle = qr(rows, overwrite_a=True, mode="raw", check_finite=False)[1]
        return cls(degree, nodes, units, triangle * np.sign(triangle.diagonal())[:, None])

    def merge(self, other: "PolynomialQR") -> "PolynomialQR":
        """The decomposition for both batches.

        A polynomial is determined by its values at the nodes. So each batch can be replaced by its
        nodes, with a matrix of weights that gives the same sums of squares.
        """
        from scipy.linalg import block_diag

        weights = block_diag(self._node_weights(), other._node_weights())
        return self.of(np.array(self.nodes + other.nodes), self.degree, lambda rows: rows @ weights)

    @property
    def weights(self) -> Array:
        """The orthonormal polynomials of degree 1 and up, as combinations of the Newton basis."""
        return np.linalg.inv(self.triangle).T[1:]

    def _node_weights(self) -> Array:
        basis = newton_basis(np.array(self.nodes), self.nodes, self.units)
        return np.linalg.solve(basis, self.triangle.T)


def newton_basis(x: Array, nodes: Sequence[float], units: Sequence[float]) -> Array:
    """The Newton basis, with one row per degree: N₀ = 1, and Nₖ₊₁ = Nₖ × (x − nodeₖ) / unitₖ.

    The nodes are values of the covariate, so a value far from the rest gives exact zeros. The usual
    three-term recurrence multiplies its rounding error by that distance at each degree.
    """
    basis = np.empty((len(units) + 1, len(x)))
    basis[0] = 1
    for (lower, row), node, unit in zip(pairwise(basis), nodes, units, strict=False):
        np.subtract(x, node, out=row)
        row *= lower
        row /= unit
    return basis


@dataclass(frozen=True)
class Poly(Transform):
    """Orthonormal polynomials, as sums of a Newton basis, or else plain powers."""

    degree: int = 1
    raw: bool = False

    def __post_init__(self) -> None:
        require_range("degree", self.degree, 1, MAX_DEGREE)

    @property
    def is_fitted(self) -> bool:
        return bool(self.raw or self.learnt)

    @property
    def suffixes(self) -> list[str]:
        return [str(power) for power in range(1, self.degree + 1)]

    def observe(self, x: Array, counts: Array) -> PolynomialQR:
        return PolynomialQR.of(
            x, self.degree, lambda rows: np.multiply(rows, np.sqrt(counts), out=rows)
        )

    def after(self, summary: PolynomialQR) -> Self:
        if len(summary.nodes) <= self.degree:
            raise ValueError("the degree must be less than the number of distinct values")
        return self.with_state(
            nodes=summary.nodes[:-1], units=summary.units, weights=summary.weights.flat
        )

    def apply(self, x: Array) -> Columns:
        if self.raw:
            return {name: x ** int(name) for name in self.suffixes}
        return self._combined(newton_basis(x, self.learnt["nodes"], self.learnt["units"]))

    def slope(self, x: Array) -> Columns:
        if self.raw:
            return {name: int(name) * x ** (int(name) - 1) for name in self.suffixes}
        nodes, units = self.learnt["nodes"], self.learnt["units"]
        basis = newton_basis(x, nodes, units)
        slopes = np.zeros_like(basis)
        for k, unit in enumerate(units):
            slopes[k + 1] = (slopes[k] * (x - nodes[k]) + basis[k]) / unit
        return self._combined(slopes)

    def _combined(self, basis: Array) -> Columns:
        weights = np.reshape(self.learnt["weights"], (self.degree, -1))
        return dict(zip(self.suffixes, weights @ basis, strict=True))
