"""Inverse prediction: the dose that gives a chosen probability, such as the LD50.

The dose d solves η(d) = link(p), and is found by Brent's method. Its standard error comes from the
delta method, se(η(d)) / |η′(d)|, as in `dose.p` of R's MASS. The interval ends at the doses where η
is t × se(η(d)) above and below link(p). Under log(dose) that is the delta method's interval for the
logarithm, transformed back.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import cell, listing, quote
from weightkinds.errors import InvalidOption, NotEstimable, Unsupported, WeightKindsError
from weightkinds.expressions.values import as_numbers
from weightkinds.glm.inference.statistics import Inference
from weightkinds.glm.results.prediction import LinearPredictors, linear

Gap: TypeAlias = Callable[[Any], Array]  # η − link(p), at one dose or at several.

# The slope is a difference over which η moves by less than this. The curve is straight there, and
# the difference still has about 12 digits.
_MAX_RISE = 1e-4
_MAX_NARROWINGS = 30
_MAX_STEPS = 200  # Enough to double a step past any dose, and then to halve it to nothing.
_GRID_INSIDE, _GRID_OUTSIDE = 257, 2000  # Doses at which to look for a crossing.
_NEAREST, _FURTHEST = 1e-3, 1e15  # How far outside to look, as multiples of the observed range.
_LARGEST_DIVISOR = 1e12  # Towards 0, the search ends at the least dose divided by this.
# Brent's method runs to the last digit, so it has no absolute tolerance to speak of.
_ROOT_ATOL, _ROOT_RTOL = 1e-300, 1e-15
_MAX_ROOT_STEPS = 2000


@dataclass(frozen=True)
class EffectiveDose:
    """The value of a covariate that gives a chosen probability.

    Attributes:
        estimate: The dose. `float()` gives it too.
        se: Its standard error.
        lower: The lower end of its confidence interval.
        upper: The upper end.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> round(float(wk.fit(data, "dose").effective_dose(0.9)), 3)
    1.836
    """

    estimate: float
    se: float
    lower: float
    upper: float

    def __float__(self) -> float:
        return self.estimate


def effective_dose(
    inference: Inference, p: float, dose: str | None, at: Mapping[str, Any], level: float
) -> EffectiveDose:
    _require_curve(inference)
    if not (isinstance(p, float) and 0 < p < 1):
        raise InvalidOption(f"p= must be between 0 and 1, as in 0.5, not {cell(p)}.")
    column = _dose_column(inference, dose, at)
    uncertainty, target = inference.uncertainty, inference.spec.link.of(p)

    def rows(doses: Any) -> LinearPredictors:
        frame = pd.DataFrame({**at, column: np.atleast_1d(doses)})
        return linear(inference.model, inference.point.working_coef, frame)

    def gap(doses: Any) -> Array:
        return np.asarray(rows(doses).eta[0] - target)

    observed = as_numbers(inference.prepared.batches.whole().rows.frame[column])
    low, high = _bracket(gap, observed.min(), observed.max(), column, p)
    root = _solve(gap, 0, low, high)
    slope = _slope(gap, root, low, high)
    if slope is None:
        raise NotEstimable(f"The curve jumps past {p} where {quote(column)} is {root:.6g}.")
    at_root = rows(root)
    se_of_eta = float(at_root.errors(uncertainty)[0, 0])
    quantile = np.asarray(at_root.with_df(uncertainty).quantile(level)).item()
    margin = quantile * se_of_eta
    lower, upper = sorted(_follow(gap, root, goal / slope, goal) for goal in (-margin, margin))
    return EffectiveDose(root, se_of_eta / abs(slope), lower, upper)


def _require_curve(inference: Inference) -> None:
    answer = inference.answer
    if inference.model.units[0] != "probability" or inference.model.family.outcomes:
        raise Unsupported("An effective dose needs a model of trials.")
    answer.require_predictions()
    if answer.predictor is not None or answer.draws is not None:
        gives = "draws" if answer.predictor is None else "its own predictions"
        raise Unsupported(
            "An effective dose needs a linear predictor and a covariance, and the fitter "
            f"{quote(inference.spec.fitter)} gives {gives}.\nHint: use predict on a grid of doses."
        )


def _dose_column(inference: Inference, dose: str | None, at: Mapping[str, Any]) -> str:
    """The covariate to solve for. Every other one must have a value in `at`."""
    predictors = inference.spec.predictors
    is_valid = isinstance(at, Mapping) and all(
        name in predictors and np.ndim(value) == 0 for name, value in at.items()
    )
    if not is_valid:
        raise InvalidOption(f"at= must map some of {listing(predictors)} to one value each.")
    candidates = [name for name in inference.model.encoding.numeric_columns if name not in at]
    if dose is None and len(candidates) == 1:
        dose = candidates[0]
    if dose is None or dose not in candidates:
        raise InvalidOption(f"dose= must name one numeric covariate: {listing(candidates)}.")
    if unset := [name for name in predictors if name != dose and name not in at]:
        raise InvalidOption(f"The dose depends on {listing(unset)}. Give their values in at=.")
    return dose


def _solve(gap: Gap, goal: float, low: float, high: float) -> float:
    """The dose between `low` and `high` at which the gap equals `goal`, to full precision."""
    from scipy.optimize import brentq

    def miss(dose: float) -> float:
        return float(gap(dose)[0] - goal)

    at_low, at_high = miss(low), miss(high)
    if at_low * at_high >= 0:  # The root is at an end, and only rounding error put it inside.
        return float(low if abs(at_low) < abs(at_high) else high)
    return brentq(miss, low, high, xtol=_ROOT_ATOL, rtol=_ROOT_RTOL, maxiter=_MAX_ROOT_STEPS)


def _slope(gap: Gap, root: float, low: float, high: float) -> float | None:
    """The derivative of η at the root, by a central difference. None if η jumps there.

    The difference stays inside the bracket, so it cannot leave a transform's domain. It narrows
    until the curve is straight, however small the root is beside the observed doses.
    """
    for narrowings in range(_MAX_NARROWINGS):
        half_width = (high - low) * 0.1**narrowings
        left, right = np.clip([root - half_width, root + half_width], low, high)
        at_left, at_right = gap([left, right])
        rise = float(at_right - at_left)
        if abs(rise) < _MAX_RISE:
            return rise / float(right - left) if rise else None
    return None


def _follow(gap: Gap, dose: float, step: float, goal: float) -> float:
    """Follow the curve from `dose` until η has moved by `goal`. `step` is a first guess.

    The steps double until they leave the domain of a transform, and then halve. The result is the
    end of the domain if η never gets there, or infinite if the curve turns back.
    """
    if not np.isfinite(goal):
        return np.nan
    unbounded = float(np.copysign(np.inf, step))
    step /= 4
    progress, met_end_of_domain = 0.0, False
    for _ in range(_MAX_STEPS):
        try:
            share = gap(dose + step)[0] / goal
        except WeightKindsError:
            step /= 2
            met_end_of_domain = True
            continue
        if share >= 1:
            return _solve(gap, goal, dose, dose + step)
        if share <= progress and not met_end_of_domain:
            return unbounded
        dose += step
        progress = share
        if not met_end_of_domain:
            step *= 2
    return dose if met_end_of_domain else unbounded


def _bracket(gap: Gap, least: float, most: float, column: str, p: float) -> tuple[float, float]:
    """Two doses around the only crossing: among the observed doses, or else beyond them."""
    inside = np.linspace(least, most, _GRID_INSIDE)
    distances = (most - least) * np.geomspace(_NEAREST, _FURTHEST, _GRID_OUTSIDE)
    grids = [inside, np.append(most, most + distances), np.append(least, least - distances)]
    if least > 0:  # Under log(dose) the search can only go towards 0.
        grids.append(least / np.geomspace(1, _LARGEST_DIVISOR, _GRID_OUTSIDE))
    for grid in grids:
        try:
            above = gap(grid) > 0
        except WeightKindsError:
            if grid is inside:
                raise
            continue
        crossings = np.flatnonzero(np.diff(above))
        if len(crossings) > 1:
            raise NotEstimable(f"The curve reaches {p} at more than one value of {quote(column)}.")
        if len(crossings) == 1:
            low, high = sorted(grid[crossings[0] : crossings[0] + 2])
            return low, high
    raise NotEstimable(f"The curve does not reach {p} at any value of {quote(column)}.")
