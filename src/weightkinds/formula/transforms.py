"""Transforms that learn from the data. Each row counts `counts` times, as if it were expanded.

Each function learns, and returns something that applies what was learnt, to these or to new rows.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from formulaic.transforms import basis_spline, cyclic_cubic_spline, natural_cubic_spline

from weightkinds.blocks import Array, over_blocks

Columns: TypeAlias = dict[str, Array]
Learnt: TypeAlias = Callable[[Array], Array | Columns]

MOST_DEGREES = 20
MOST_SPLINE_COLUMNS = 200


def center(x: Array, counts: Array) -> Learnt:
    return scale(x, counts, scale=False)


def scale(
    x: Array, counts: Array, center: bool | float = True, scale: bool | float = True, ddof: int = 1
) -> Learnt:
    origin = _mean(x, counts) if center is True else float(center)
    if scale is True:
        unit = np.sqrt(counts @ (x - origin) ** 2 / (counts.sum() - ddof))
    else:
        unit = 1.0 if scale is False else scale
    if not 0 < unit < np.inf:
        raise ValueError("the values have no spread to scale by")
    return partial(_shift, origin=origin, unit=unit)


def _mean(x: Array, counts: Array) -> float:
    return float(x[0] + np.average(x - x[0], weights=counts))


def _shift(x: Array, origin: float, unit: float) -> Array:
    return (x - origin) / unit


def poly(x: Array, counts: Array, degree: int = 1, raw: bool = False) -> Learnt:
    """Orthonormal polynomials, from their three-term recurrence."""
    _require_range("degree", degree, 1, MOST_DEGREES)
    if raw:
        return partial(_powers, degree=degree)
    if len(np.unique(x[:1000])) <= degree and len(np.unique(x)) <= degree:
        raise ValueError("the degree must be less than the number of distinct values")
    origin = _mean(x, counts)
    x = x - origin
    first = 1 / np.sqrt(counts.sum())
    older, old, norm = np.zeros_like(x), np.full_like(x, first), 0.0
    steps = []
    for _ in range(degree):
        shift = float(counts @ (x * old * old))
        new = (x - shift) * old - norm * older
        norm = float(np.sqrt(counts @ (new * new)))
        older, old = old, new / norm
        steps.append((shift, norm))
    return partial(_recur, origin=origin, first=first, steps=steps)


def _powers(x: Array, degree: int) -> Columns:
    return {str(power): x**power for power in range(1, degree + 1)}


def _recur(x: Array, origin: float, first: float, steps: Sequence[tuple[float, float]]) -> Columns:
    columns: list[Any] = [0.0, first]
    previous = 0.0
    for shift, norm in steps:
        columns.append(((x - origin - shift) * columns[-1] - previous * columns[-2]) / norm)
        previous = norm
    return {str(degree): column for degree, column in enumerate(columns[2:], 1)}


def bs(
    x: Array,
    counts: Array,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "raise",
) -> Learnt:
    """B-splines, whose knots are quantiles of the expanded rows."""
    _require_range("degree", degree, 0, MOST_DEGREES)
    lower = x.min() if lower_bound is None else lower_bound
    upper = x.max() if upper_bound is None else upper_bound
    if df is not None:
        if knots is not None:
            raise ValueError("give df or knots, not both")
        _require_range("df", df, max(degree + include_intercept, 1), MOST_SPLINE_COLUMNS)
        inside = ((x >= lower) & (x <= upper)) | (extrapolation == "extend")
        shares = np.linspace(0, 1, df - degree - include_intercept + 2)[1:-1]
        knots = _quantiles(x[inside], counts[inside], shares).tolist()
    if not all(lower <= knot <= upper for knot in knots or ()):
        raise ValueError("the knots must lie between the bounds")
    options: dict[str, Any] = {"degree": degree, "include_intercept": include_intercept}
    options |= {"knots": sorted(knots or ()), "lower_bound": lower, "upper_bound": upper}
    return partial(_spline, kind="bs", options=options | {"extrapolation": extrapolation}, state={})


def _quantiles(x: Array, counts: Array, shares: Array) -> Array:
    """What `np.quantile(np.repeat(x, counts), shares)` would give."""
    order = np.argsort(x)
    ends = np.cumsum(counts[order])
    places = shares * (ends[-1] - 1)
    below, above = (
        x[order[np.searchsorted(ends, whole(places), "right")]] for whole in (np.floor, np.ceil)
    )
    return np.asarray(below + (above - below) * (places - np.floor(places)))


def _cubic(
    kind: str,
    x: Array,
    counts: Array,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: str | None = None,
    extrapolation: str = "extend",
) -> Learnt:
    """Cubic regression splines. Their knots come from distinct values, which counts cannot move."""
    if constraints not in (None, "center"):
        raise ValueError('constraints can only be "center"')
    if df is not None:
        _require_range("df", df, 1, MOST_SPLINE_COLUMNS)
        df += bool(constraints)
    options: dict[str, Any] = {"df": df, "knots": knots, "extrapolation": extrapolation}
    options |= {"lower_bound": lower_bound, "upper_bound": upper_bound}
    state: dict[str, Any] = {}
    free = _SPLINES[kind](x, **options, _state=state)
    if constraints:
        state["constraints"] = np.array([[np.average(c, weights=counts) for c in free.values()]])
    return partial(_spline, kind=kind, options=options, state=state)


def _spline(x: Array, kind: str, options: dict[str, Any], state: dict[str, Any]) -> Columns:
    def work(block: slice) -> Any:
        return _SPLINES[kind](x[block], **options, _state=dict(state))

    blocks = list(over_blocks(work, len(x), 1 << 14))
    return {str(name): np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def _require_range(name: str, value: object, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}")


_SPLINES: dict[str, Any] = {
    "bs": basis_spline,
    "cr": natural_cubic_spline,
    "cc": cyclic_cubic_spline,
}

TRANSFORMS: dict[str, Callable[..., Learnt]] = {
    "center": center,
    "scale": scale,
    "poly": poly,
    "bs": bs,
    "cr": partial(_cubic, "cr"),
    "cs": partial(_cubic, "cr"),
    "cc": partial(_cubic, "cc"),
}
