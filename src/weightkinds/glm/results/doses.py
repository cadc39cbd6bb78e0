"""The inverse of a prediction: the dose that gives a chosen response."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import cell, listing, quote
from weightkinds.errors import InvalidModel, NotEstimable, Unsupported, WeightKindsError
from weightkinds.expressions.values import as_numbers
from weightkinds.glm.inference.statistics import Inference
from weightkinds.glm.results.prediction import Linear, linear
from weightkinds.records import Trials


@dataclass(frozen=True)
class EffectiveDose:
    """The value of a covariate that gives a chosen probability, with its error and interval."""

    estimate: float
    se: float
    lower: float
    upper: float

    def __float__(self) -> float:
        return self.estimate


def effective_dose(
    inference: Inference, p: float, dose: str | None, at: Mapping[str, Any], level: float
) -> EffectiveDose:
    model, uncertainty = inference.model, inference.uncertainty
    if model.layout.record_type is not Trials:
        raise Unsupported("An effective dose needs a model of trials.")
    if not (isinstance(p, float) and 0 < p < 1):
        raise InvalidModel(f"p= must be between 0 and 1, as in 0.5, not {cell(p)}.")
    predictors = inference.spec.predictors
    if not isinstance(at, Mapping) or not all(
        k in predictors and np.ndim(v) == 0 for k, v in at.items()
    ):
        raise InvalidModel(f"at= must map some of {listing(predictors)} to one value each.")
    candidates = [name for name in model.encoding.numeric_columns if name not in at]
    dose = candidates[0] if dose is None and len(candidates) == 1 else dose
    if dose is None or dose not in candidates:
        raise InvalidModel(f"dose= must name one numeric covariate: {listing(candidates)}.")
    if unset := [name for name in inference.spec.predictors if name != dose and name not in at]:
        raise InvalidModel(f"The dose depends on {listing(unset)}. Give their values in at=.")
    target = inference.spec.link.of(p)

    def rows(doses: Any) -> Linear:
        frame = pd.DataFrame({**at, dose: np.atleast_1d(doses)})
        return linear(model, inference.point.working_coef, frame)

    def gap(doses: Any) -> Array:
        return np.asarray(rows(doses).eta[0] - target)

    seen = as_numbers(inference.prepared.batches.whole().rows.frame[dose])
    low, high = _bracket(gap, seen.min(), seen.max(), dose, p)
    root = _solve(gap, 0, low, high)
    # A difference inside the bracket cannot leave a transform's domain. Narrow it until the curve
    # is straight there, however small the root is beside the doses that were given.
    for reach in (high - low) * 0.1 ** np.arange(30):
        near = np.clip([root - reach, root + reach], low, high)
        if abs(rise := float(np.diff(gap(near))[0])) < 1e-4:
            break
    if not 0 < abs(rise) < 1e-4:
        raise NotEstimable(f"The curve jumps past {p} where {quote(dose)} is {root:.6g}.")
    slope = rise / float(near[1] - near[0])
    se = float(rows(root).errors(uncertainty)[0, 0])
    reach = uncertainty.quantile(level) * se / slope
    lower, upper = sorted(_follow(gap, root, step, step * slope) for step in (-reach, reach))
    return EffectiveDose(root, se / abs(slope), lower, upper)


def _solve(gap: Callable[[Any], Array], goal: float, low: float, high: float) -> float:
    from scipy.optimize import brentq

    ends = {float(gap(end)[0] - goal): end for end in (low, high)}
    if min(ends) * max(ends) >= 0:  # The root is at an end, and only rounding put it inside.
        return float(ends[min(ends, key=abs)])
    return brentq(lambda x: gap(x)[0] - goal, low, high, xtol=1e-300, rtol=1e-15, maxiter=2000)


def _follow(gap: Callable[[Any], Array], dose: float, step: float, goal: float) -> float:
    """Follow the curve from `dose` until η has moved by `goal`, or the doses come to an end.

    Under log(dose) that is the delta method's interval for the logarithm, transformed back.
    """
    if not np.isfinite(goal):
        return np.nan
    step, growth, moved = step / 4, 2.0, 0.0
    for _ in range(200):
        try:
            share = gap(dose + step)[0] / goal
        except WeightKindsError:
            step, growth = step / 2, 1.0
            continue
        if share >= 1:
            return _solve(gap, goal, dose, dose + step)
        if share <= moved and growth > 1:
            return float(np.copysign(np.inf, step))
        dose, step, moved = dose + step, step * growth, share
    return dose if growth == 1 else float(np.copysign(np.inf, step))


def _bracket(gap: Any, least: float, most: float, dose: str, p: float) -> tuple[float, float]:
    """Two doses around the only crossing: among the doses given, or else beyond them."""
    grids = [np.linspace(least, most, 257)]
    steps = np.geomspace(1e-3, 1e15, 2000)
    grids.append(np.append(most, most + (most - least) * steps))
    grids.append(np.append(least, least - (most - least) * steps))
    if least > 0:
        grids.append(least / np.geomspace(1, 1e12, 2000))
    for place, grid in enumerate(grids):
        try:
            signs = gap(grid) > 0
        except WeightKindsError:
            if not place:
                raise
            continue
        crossings = np.flatnonzero(np.diff(signs))
        if len(crossings) > 1:
            raise NotEstimable(f"The curve reaches {p} at more than one value of {quote(dose)}.")
        if len(crossings):
            low, high = sorted(grid[crossings[0] : crossings[0] + 2])
            return low, high
    raise NotEstimable(f"The curve does not reach {p} at any value of {quote(dose)}.")
