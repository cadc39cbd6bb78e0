"""B-splines, and natural and cyclic cubic regression splines, with formulaic's columns.

`bs` is the B-spline basis (de Boor 1978). `cr` and `cc` are the cardinal bases of Wood (2017),
section 5.3: column j is the interpolating cubic spline that is 1 at knot j and 0 at the others.
SciPy evaluates all three.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from weightkinds.blocks import Array, extremes, over_blocks
from weightkinds.caching import cached_property
from weightkinds.display import counted
from weightkinds.expressions.transform import (
    MAX_DEGREE,
    Columns,
    Transform,
    require_numbers,
    require_range,
)
from weightkinds.expressions.values import UndefinedRows

_MAX_COLUMNS = 200
_EXTRAPOLATIONS = ("raise", "extend", "clip", "zero", "na")
_ROWS_AT_ONCE = 1 << 14  # SciPy builds a dense matrix for each block.


@dataclass(frozen=True)
class _Range:
    """The least and greatest value. Quantiles cannot be merged, so only a whole table has them."""

    least: float
    most: float
    quantiles: Sequence[float] = ()

    def merge(self, other: "_Range") -> "_Range":
        return _Range(min(self.least, other.least), max(self.most, other.most))


@dataclass(frozen=True)
class _Sums:
    """The total count, and the weighted sum of each column of a basis."""

    total: float
    columns: Array

    def merge(self, other: "_Sums") -> "_Sums":
        return _Sums(self.total + other.total, self.columns + other.columns)


class _Spline(Transform):
    """What the splines share: inner knots between two bounds, and a rule for rows outside."""

    df: int | None
    knots: Sequence[float] | None
    lower_bound: float | None
    upper_bound: float | None
    extrapolation: str
    include_intercept = False

    @property
    @abstractmethod
    def _least_df(self) -> int:
        """The number of columns with no inner knot. Each such knot adds one."""

    @abstractmethod
    def _quantiles(self, x: Array, counts: Array, inside: Array, shares: Array) -> Array:
        """The inner knots at these shares. `inside` marks the values between the bounds."""

    @abstractmethod
    def _basis(self, derivative: int) -> Any:
        """A function from values to a matrix, with a row for each."""

    def __post_init__(self) -> None:
        if self.df is not None:
            if self.knots is not None:
                raise ValueError("give df or knots, not both")
            require_range("df", self.df, max(self._least_df, 1), _MAX_COLUMNS)
        require_numbers("knots", () if self.knots is None else self.knots)
        require_numbers("the bounds", [self.lower_bound or 0, self.upper_bound or 0])
        if self.extrapolation not in _EXTRAPOLATIONS:
            raise ValueError('extrapolation must be "raise", "extend", "clip" or "zero"')
        if not self.suffixes:
            raise ValueError("it has no columns without knots")
        if self._edges[0] >= self._edges[-1]:
            raise ValueError("the lower bound must be below the upper one")
        if (np.diff(self._edges) < 0).any():
            raise ValueError("the knots must lie between the bounds")

    @cached_property
    def _edges(self) -> Array:
        """The lower bound, the inner knots and the upper bound. One not yet learnt is NaN."""
        if self.df:
            inner = [np.nan] * (self.df - self._least_df)
        else:
            inner = self._sorted(self.knots or ())
        given = [self.lower_bound, *inner, self.upper_bound]
        return np.array(self.learnt.get("knots", given), float)

    def _sorted(self, knots: Sequence[float]) -> list[float]:
        return sorted(knots)

    @property
    def suffixes(self) -> list[str]:
        first = 0 if self.include_intercept else 1
        inner_knots = len(self._edges) - 2
        return [str(first + place) for place in range(self._least_df + inner_knots)]

    @property
    def is_fitted(self) -> bool:
        return not np.isnan(self._edges).any()

    @property
    def advice_for_batches(self) -> str:
        if not (missing := int(np.isnan(self._edges[1:-1]).sum())):
            return ""
        return f"in place of df={self.df}, pass knots=[...] with {counted(missing, 'value')}"

    def observe(self, x: Array, counts: Array) -> Any:
        bounds = self._edges[[0, -1]]
        lower, upper = np.where(np.isnan(bounds), extremes(x), bounds).tolist()
        if not self.advice_for_batches:
            return _Range(lower, upper)
        if not (inside := (x >= lower) & (x <= upper)).any():
            raise ValueError("no value lies between the bounds")
        shares = np.linspace(0, 1, len(self._edges))[1:-1]
        return _Range(lower, upper, self._quantiles(x, counts, inside, shares).tolist())

    def after(self, summary: Any) -> Self:
        return self.with_state(
            knots=[summary.least, *(summary.quantiles or self._edges[1:-1]), summary.most]
        )

    def apply(self, x: Array) -> Columns:
        return dict(zip(self.suffixes, self._columns(x, 0), strict=True))

    def slope(self, x: Array) -> Columns:
        return dict(zip(self.suffixes, self._columns(x, 1), strict=True))

    def _columns(self, x: Array, derivative: int) -> Array:
        lower, upper = self._edges[[0, -1]].tolist()
        outside = (x < lower) | (x > upper)
        if self.extrapolation in ("raise", "na") and outside.any():
            raise UndefinedRows(
                outside,
                "within-bounds",
                f"must have its values between the bounds {lower:.15g} and {upper:.15g}",
                'fit with a wider lower_bound= and upper_bound=, or extrapolation="extend".',
            )
        basis = self._basis(derivative)
        x = x if self.extrapolation == "extend" else x.clip(lower, upper)
        columns = np.empty((basis(np.array([lower])).shape[1], len(x)))

        def work(block: slice) -> None:
            columns[:, block] = basis(x[block]).T

        if len(x):
            list(over_blocks(work, len(x), _ROWS_AT_ONCE))
        if self.extrapolation == "zero" or (self.extrapolation == "clip" and derivative):
            columns[:, outside] = 0
        return columns


@dataclass(frozen=True)
class BSpline(_Spline):
    """`bs`. With `df=`, its knots are quantiles of the expanded rows."""

    df: int | None = None
    knots: Sequence[float] | None = None
    degree: int = 3
    include_intercept: bool = False
    lower_bound: float | None = None
    upper_bound: float | None = None
    extrapolation: str = "raise"

    def __post_init__(self) -> None:
        require_range("degree", self.degree, 0, MAX_DEGREE)
        super().__post_init__()

    @property
    def _least_df(self) -> int:
        return self.degree + 1 if self.include_intercept else self.degree

    @property
    def is_step_function(self) -> bool:
        return self.degree == 0

    def _quantiles(self, x: Array, counts: Array, inside: Array, shares: Array) -> Array:
        """What `np.quantile(np.repeat(x, counts), shares)` would give."""
        if self.extrapolation != "extend":
            x, counts = x[inside], counts[inside]
        order = np.argsort(x)
        ends = np.cumsum(counts[order])
        places = shares * (ends[-1] - 1)
        below = x[order[np.searchsorted(ends, np.floor(places), "right")]]
        above = x[order[np.searchsorted(ends, np.ceil(places), "right")]]
        return np.asarray(below + (above - below) * (places - np.floor(places)))

    def _basis(self, derivative: int) -> Any:
        from scipy import interpolate

        knots = self._edges
        # An inner knot on a bound adds only a column of zeros.
        first = int((knots == knots[0]).sum()) - 1
        last = int((knots < knots[-1]).sum())
        padded = np.pad(knots[first : last + 1], self.degree, "edge")
        coefficients = np.eye(len(knots) + self.degree - 1)[first : last + self.degree]
        if not self.include_intercept:
            coefficients = coefficients[:, 1:]
        spline = interpolate.BSpline(padded, coefficients, self.degree)
        return lambda x: spline(x, derivative)


@dataclass(frozen=True)
class NaturalSpline(_Spline):
    """`cr`. Each column is 1 at one knot and 0 at the others, and linear beyond the bounds.

    The knots are quantiles of the distinct values, which counts cannot move.
    """

    df: int | None = None
    knots: Sequence[float] | None = None
    lower_bound: float | None = None
    upper_bound: float | None = None
    constraints: str | None = None
    extrapolation: str = "extend"

    _free_bounds = 2  # How many of the bounds have a column of their own.

    def __post_init__(self) -> None:
        if self.constraints not in (None, "center"):
            raise ValueError('constraints can only be "center"')
        if self.df is None and self.knots is None:
            raise ValueError("give df or knots")
        super().__post_init__()
        if not np.diff(self._edges).all():
            raise ValueError("the knots must differ from each other and from the bounds")

    def _sorted(self, knots: Sequence[float]) -> list[float]:
        return sorted(set(knots))

    @property
    def _least_df(self) -> int:
        return self._free_bounds - 1 if self.constraints else self._free_bounds

    @property
    def is_fitted(self) -> bool:
        return "means" in self.learnt if self.constraints else super().is_fitted

    def _quantiles(self, x: Array, counts: Array, inside: Array, shares: Array) -> Array:
        return np.asarray(np.quantile(np.unique(x[inside]), shares))

    def observe(self, x: Array, counts: Array) -> Any:
        if not super().is_fitted:
            return super().observe(x, counts)
        return _Sums(float(counts.sum()), self._columns(x, 0) @ np.ascontiguousarray(counts))

    def after(self, summary: Any) -> Self:
        if isinstance(summary, _Sums):
            if not summary.columns.any():
                raise ValueError("no value lies between the bounds")
            return self.with_state(means=summary.columns / summary.total)
        return super().after(summary)

    def _at_knots(self) -> Array:
        """Each column's value at each knot.

        For `constraints="center"`, a Householder reflection moves all the columns' means into the
        first column, which is then left out.
        """
        columns = len(self.suffixes)
        values = np.eye(columns + 1 if self.constraints else columns)
        if "means" not in self.learnt:
            return values
        normal = np.array(self.learnt["means"])
        normal[0] += np.copysign(np.linalg.norm(normal), normal[0])
        return np.asarray(values - 2 * np.outer(normal, normal) / (normal @ normal))[:, 1:]

    def _basis(self, derivative: int) -> Any:
        from scipy.interpolate import CubicSpline

        knots = self._edges
        spline = CubicSpline(knots, self._at_knots(), bc_type="natural")

        def basis(x: Array) -> Array:
            near = x.clip(knots[0], knots[-1])
            values = spline(near, derivative)
            if not derivative and (far := x != near).any():
                values[far] += (x - near)[far, None] * spline(near[far], 1)
            return values

        return basis


@dataclass(frozen=True)
class CyclicSpline(NaturalSpline):
    """`cc`: a periodic spline, whose upper bound is the same point as its lower one."""

    _free_bounds = 1

    def _basis(self, derivative: int) -> Any:
        from scipy.interpolate import CubicSpline

        values = self._at_knots()
        spline = CubicSpline(self._edges, np.vstack([values, values[0]]), bc_type="periodic")
        return lambda x: spline(x, derivative)
