"""How a transform learns from the data. Each row counts `counts` times, as if it were expanded.

A transform is a value: its options, and the numbers that it has learnt. Until it is `ready`, it
observes rows and is replaced by what it becomes `after` the notes on all of them. Rows in memory
are one batch, so there is one way to learn. The notes merge without the digits that sums of
powers would lose.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self, TypeAlias

import numpy as np

from weightkinds.blocks import Array

Columns: TypeAlias = dict[str, Array]

MOST_DEGREES = 20


@dataclass(frozen=True)
class Transform(ABC):
    learnt: Mapping[str, tuple[float, ...]] = field(default_factory=dict, kw_only=True)

    @property
    @abstractmethod
    def ready(self) -> bool: ...

    @property
    def suffixes(self) -> list[str] | None:
        """What tells its columns apart, unless it gives just one."""
        return None

    @property
    def jumps(self) -> bool:
        return False

    @property
    def needs_all_rows(self) -> str:
        """What to pass instead, if it cannot learn from batches."""
        return ""

    @abstractmethod
    def observe(self, x: Array, counts: Array) -> Any:
        """A note on some rows, which can `merge` with the note on others."""

    @abstractmethod
    def after(self, note: Any) -> Self: ...

    @abstractmethod
    def apply(self, x: Array) -> Array | Columns: ...

    @abstractmethod
    def slope(self, x: Array) -> Array | Columns: ...

    def knowing(self, **numbers: Iterable[float]) -> Self:
        learnt = {name: tuple(map(float, values)) for name, values in numbers.items()}
        if not all(np.isfinite(values).all() for values in learnt.values()):
            raise ValueError("the values are too large to learn from")
        return replace(self, learnt={**self.learnt, **learnt})


def require_range(name: str, value: object, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}")


def require_numbers(name: str, values: object) -> None:
    if not isinstance(values, list | tuple):
        raise ValueError(f"{name} must be a list of numbers")
    if not all(isinstance(each, int | float) and abs(each) < np.inf for each in values):
        raise ValueError(f"{name} must be finite numbers")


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
    """The R of a QR decomposition of the rows' `newton` basis, each row weighted by its count.

    `weigh` turns the basis at some values into columns whose squares add up as the rows' do.
    """

    degree: int
    nodes: list[float]
    units: list[float]
    triangle: Array

    @classmethod
    def of(cls, x: Array, degree: int, weigh: Callable[[Array], Array]) -> "Moments":
        """Each node is the value at which the last polynomial is largest (Leja's order)."""
        from scipy.linalg import qr

        basis, nodes, units = np.empty((degree + 1, len(x))), [float(x.min())], []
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

    def merge(self, other: "Moments") -> "Moments":
        """A polynomial's values at the nodes settle its sum of squares, so they stand for rows."""
        from scipy.linalg import block_diag

        weights = block_diag(self._node_weights(), other._node_weights())
        return self.of(np.array(self.nodes + other.nodes), self.degree, lambda rows: rows @ weights)

    @property
    def weights(self) -> Array:
        """The orthonormal polynomials of degree 1 and up, as sums of the `newton` basis."""
        return np.linalg.inv(self.triangle).T[1:]

    def _node_weights(self) -> Array:
        basis = newton(np.array(self.nodes), self.nodes, self.units)
        return np.linalg.solve(basis, self.triangle.T)


def newton(x: Array, nodes: Sequence[float], units: Sequence[float]) -> Array:
    """A row for each degree: 1, and then the row before times (x - node) / unit.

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
