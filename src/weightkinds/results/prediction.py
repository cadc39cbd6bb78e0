"""Predictions, and their inverse: the dose that gives a chosen response."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.design.matrix import Design
from weightkinds.display import cell, listing, quote, suggestion
from weightkinds.errors import InvalidModel, NotEstimable, Unsupported, WeightKindsError
from weightkinds.formula.values import as_numbers, holds_labels
from weightkinds.inference.statistics import Inference
from weightkinds.layouts import Layout
from weightkinds.model.rows import invalid, missing_values
from weightkinds.rules.violation import BadRows, first_rows


class Predictor:
    """The linear predictor of some rows; by default, of those that were fitted."""

    def __init__(self, inference: Inference, frame: pd.DataFrame | None) -> None:
        self._inference, self._new = inference, frame is not None
        model, surface = inference.model, inference.surface
        self.frame = model.rows.frame if frame is None else frame
        if frame is None:
            self._design, self.eta = surface.working, inference.residuals.eta
            return
        _require_columns(frame, model.spec.predictors)
        if faults := missing_values(frame, model.spec.predictors):
            raise invalid(frame, model.rows.data.layout, faults)
        try:
            design, offset = model.encoder.encode(frame), model.offset_of(frame)
        except BadRows as fault:
            raise invalid(frame, model.rows.data.layout, [fault]) from None
        _require_estimable(design, model.null)
        self._design = surface.basis.apply(design.select(model.kept))
        self.eta = self._design.times(surface.basis.to_working(inference.point.coef))
        self.eta += 0 if offset is None else offset

    @property
    def se(self) -> Array:
        se = np.sqrt(self._design.quadratic(self._inference.working_covariance).clip(0))
        return se if self._new else self._inference.model.rows.spread(se)


def predict(
    inference: Inference, frame: pd.DataFrame | None, unit: str | None, level: float | None
) -> pd.DataFrame:
    """A frame with the `estimate` and, if there is a level, its `se`, `lower` and `upper`."""
    family, link = inference.spec.family, inference.spec.link
    units = (*family.units, "link")
    if unit not in (None, *units):
        raise InvalidModel(f"unit= must be one of {listing(units)}, not {cell(unit)}.")
    rows = Predictor(inference, frame)
    eta = rows.eta
    size: Any = 1.0
    if unit in family.units[1:]:
        size = _sizes(inference.model.rows.data.layout, rows.frame, str(unit))
    with np.errstate(all="ignore"):
        mean = eta if unit == "link" else link.mean(eta)
        if (
            unit != "link"
            and (impossible := ~np.isfinite(mean) | (family.positive & (mean <= 0))).any()
        ):
            raise Unsupported(
                f"The {link.name} link gives row {first_rows(impossible)[0]} the impossible mean "
                f"{mean[impossible][0]:.4g}: the model does not reach that far."
            )
        columns = {"estimate": size * mean}
        if level is not None:
            se = rows.se
            ends = eta + np.multiply.outer([-1, 1], inference.quantile(level) * se)
            if unit != "link":
                se = se * np.abs(link.slope(eta, mean))
                if link.name == "inverse":
                    # An interval that reaches η = 0 has no end on that side.
                    ends = np.where(ends * eta > 0, ends, np.copysign(0, eta))
                ends = np.sort(link.mean(ends), axis=0)
            columns |= {"se": size * se, "lower": size * ends[0], "upper": size * ends[1]}
    return pd.DataFrame(columns, index=rows.frame.index, copy=False)


def _sizes(layout: Layout, frame: pd.DataFrame, unit: str) -> Any:
    """Each row's trials or exposure."""
    roles = layout.roles
    names = [roles[role] for role in ("trials", "exposure") if role in roles]
    names = [roles["successes"], roles["failures"]] if "failures" in roles else names
    _require_columns(frame, names, f'A prediction in the unit "{unit}"')
    total = np.zeros(len(frame)) if names else 1.0
    for name in names:
        values = as_numbers(frame[name])
        if (bad := ~((values >= 0) & (values < np.inf))).any():
            demand = f"{quote(name)} must be a finite number, and not negative"
            raise invalid(frame, layout, [BadRows("non-negative", [name], demand, bad)])
        total += values
    return total


def _require_columns(frame: pd.DataFrame, names: list[str], what: str = "The prediction") -> None:
    present = frame.columns.tolist()
    for name in names:
        if present.count(name) != 1:
            raise InvalidModel(
                f"{what} needs one column named {quote(name)}.\n{suggestion(name, present)}"
            )


def _require_estimable(design: Design, null: Array) -> None:
    """A row that breaks a dependency among the columns would rest on a dropped coefficient."""
    for combination in null.T:
        beyond = np.abs(design.times(combination)) > 1e-8 * design.bound(combination)
        if beyond.any():
            rows = np.flatnonzero(beyond).tolist()
            raise NotEstimable(
                f"Row {rows[0]} cannot be predicted: the data had no such combination of "
                "covariates, so its mean depends on an aliased coefficient.",
                rows=rows,
            )


@dataclass(frozen=True)
class EffectiveDose:
    """The value of a covariate that gives a chosen probability, with its error and interval."""

    estimate: float
    se: float
    lower: float
    upper: float

    def __float__(self) -> float:
        return self.estimate


def numeric_covariates(inference: Inference) -> list[str]:
    """The formula's columns that enter only as numbers."""
    model = inference.model
    pairs = zip(model.spec.formula.factors, model.encoder.levels, strict=True)
    coded = {name for factor, levels in pairs if levels for name in factor.columns}
    frame = model.rows.frame
    return [c for c in model.spec.formula.columns if c not in coded and not holds_labels(frame[c])]


def effective_dose(
    inference: Inference, p: float, dose: str | None, at: Mapping[str, Any], level: float
) -> EffectiveDose:
    if inference.spec.family.name != "binomial":
        raise Unsupported("An effective dose needs a model of trials.")
    if not (isinstance(p, float) and 0 < p < 1):
        raise InvalidModel(f"p= must be between 0 and 1, as in 0.5, not {cell(p)}.")
    predictors = inference.spec.predictors
    if not isinstance(at, Mapping) or not all(
        k in predictors and np.ndim(v) == 0 for k, v in at.items()
    ):
        raise InvalidModel(f"at= must map some of {listing(predictors)} to one value each.")
    candidates = [name for name in numeric_covariates(inference) if name not in at]
    dose = candidates[0] if dose is None and len(candidates) == 1 else dose
    if dose is None or dose not in candidates:
        raise InvalidModel(f"dose= must name one numeric covariate: {listing(candidates)}.")
    if unset := [name for name in inference.spec.predictors if name != dose and name not in at]:
        raise InvalidModel(f"The dose depends on {listing(unset)}. Give their values in at=.")
    target = inference.spec.link.of(p)

    def rows(doses: Any) -> Predictor:
        return Predictor(inference, pd.DataFrame({**at, dose: np.atleast_1d(doses)}))

    def gap(doses: Any) -> Array:
        return np.asarray(rows(doses).eta - target)

    seen = as_numbers(inference.model.rows.frame[dose])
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
    se = float(rows(root).se[0])
    reach = inference.quantile(level) * se / slope
    lower, upper = sorted(_follow(gap, root, step, step * slope) for step in (-reach, reach))
    return EffectiveDose(root, se / abs(slope), lower, upper)


def _solve(gap: Callable[[Any], Array], goal: float, low: float, high: float) -> float:
    from scipy.optimize import brentq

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
