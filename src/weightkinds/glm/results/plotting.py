"""A picture of a fit: the data with the fitted curve, and the residuals."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.conversion.grouping.groups import group
from weightkinds.display import listing, printable
from weightkinds.errors import InvalidModel, WeightKindsError
from weightkinds.expressions.values import as_numbers
from weightkinds.glm.inference.plots import BAND, canvas, dodge, name_places
from weightkinds.glm.inference.statistics import Inference
from weightkinds.glm.results.prediction import Request
from weightkinds.records.base import or_ones

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 40
_MOST_CURVES = 6
_MOST_RESIDUALS = 5000


def plot(inference: Inference, x: str | None) -> "Figure":
    columns, numeric = inference.spec.formula.columns, inference.model.encoding.numeric_columns
    x = next(iter(numeric + columns), None) if x is None else x
    if x is not None and x not in columns:
        raise InvalidModel(f"x= must be a column of the formula: {listing(columns)}.")
    with canvas(11) as figure:
        left, right = figure.subplots(1, 2, width_ratios=(3, 2))
        _Picture(inference, x, x in numeric).draw(left)
        _draw_residuals(inference, right)
    return figure


class _Picture:
    """One colour for each combination of the other covariates, if there are few enough.

    With several outcomes, one colour for each of those.
    """

    def __init__(self, inference: Inference, x: str | None, numeric: bool) -> None:
        self.inference, self.x, self.numeric = inference, x, numeric
        self.residuals = inference.residuals.whole()
        self.frame, self.each = self.residuals.rows.frame, self.residuals.rows.record_response
        self.others = [name for name in inference.spec.predictors if name != x]
        self.curves = group(self.frame, self.others)
        self.outcomes = inference.model.family.outcomes
        self.separate = len(self.curves) <= (1 if self.outcomes else _MOST_CURVES)
        self.weight = self.each.total_weight
        self.labels: list[Any] = []
        if numeric:
            self.place = as_numbers(self.frame[x])
        else:
            levels = pd.Categorical(self.frame[x] if x else np.full(len(self.frame), "all rows"))
            levels = levels.remove_unused_categories()
            self.place, self.labels = levels.codes.astype(float), levels.categories.tolist()

    def draw(self, axes: Any) -> None:
        series = self._series()
        points = [self._pool(rows, outcome) for _, rows, outcome in series]
        heaviest = max(each["weight"].max() for each in points)
        for number, ((label, rows, outcome), pooled) in enumerate(zip(series, points, strict=True)):
            colour, shift = f"C{number}", 0 if self.numeric else dodge(number, len(series))
            axes.scatter(
                *(pooled["x"] + shift, pooled["y"], 8 + 160 * pooled["weight"] / heaviest),
                color=colour,
                alpha=0.6,
                linewidths=0,
                label=printable(label) or None,
            )
            self._draw_fit(axes, rows, outcome, pooled["x"] + shift, colour)
        if series[0][0]:
            axes.figure.legend(loc="outside lower left", ncols=3, frameon=False, markerscale=0.6)
        if self.labels:
            name_places(axes, self.labels)
        model = self.inference.model
        response = "each outcome" if self.outcomes else printable(model.layout.response)
        axes.set_xlabel(printable(self.x or ""))
        axes.set_ylabel(f"{model.units[0]} of {response}")
        averaged = "" if self.separate else ",\naveraged over the rows at each point"
        axes.set_title(f"Observed (area by weight) and fitted, with 95% band{averaged}", size=10)

    def _series(self) -> list[tuple[str, Array, int]]:
        """Each colour's label, rows and outcome."""
        if self.outcomes or not self.separate:
            labels = [f"outcome = {outcome}" for outcome in self.outcomes] or [""]
            return [(label, np.arange(len(self.frame)), k) for k, label in enumerate(labels)]
        return [
            (
                ", ".join(f"{name} = {self.frame[name].iloc[first]}" for name in self.others),
                np.flatnonzero(self.curves.codes == curve),
                0,
            )
            for curve, first in enumerate(self.curves.first)
        ]

    def _bins(self, rows: Array) -> Array:
        place = self.place[rows]
        values, bins = np.unique(place, return_inverse=True)
        if self.numeric and len(values) > _MOST_POINTS:
            return _quantile_bins(place, _MOST_POINTS // 2)
        return bins

    def _pool(self, rows: Array, outcome: int) -> dict[str, Array]:
        bins, weight = self._bins(rows), self.weight[rows]
        total = np.bincount(bins, weight)
        values = {"x": self.place[rows], "y": np.atleast_2d(self.each.y.T)[outcome, rows]}
        means = {name: np.bincount(bins, weight * each) / total for name, each in values.items()}
        return means | {"weight": total}

    def _draw_fit(self, axes: Any, rows: Array, outcome: int, place: Array, colour: str) -> None:
        if self.separate and self.numeric:
            place = np.linspace(self.place[rows].min(), self.place[rows].max(), 200)
            grid = self.frame[self.others].take(rows[:1].repeat(len(place)))
            mean, lower, upper = self._curve(grid.assign(**{str(self.x): place}))[:, outcome]
        else:
            mean, lower, upper = self._averages(rows, outcome)
        if self.numeric:
            axes.plot(place, mean, color=colour)
            axes.fill_between(place, lower, upper, color=colour, alpha=0.15, linewidth=0)
        else:
            axes.plot(place, mean, "_", color=colour, markersize=14)
            axes.vlines(place, lower, upper, color=colour)

    def _curve(self, grid: pd.DataFrame) -> Array:
        inference = self.inference
        coef = inference.point.working_coef
        request = Request.checked(inference.model, coef, "mean", unit=None, invalid="raise")
        if _has_errors(inference):
            request = request.with_intervals(0.95, inference.uncertainty)
        found = request.of_frame(grid)
        return np.array([found.get(end, found["estimate"]) for end in BAND])

    def _averages(self, rows: Array, outcome: int) -> Array:
        """The weighted mean of the fitted values at each point, with a delta-method interval."""
        inference, model = self.inference, self.inference.model
        bins, eta = self._bins(rows), self.residuals.eta[:, rows]
        share = self.weight[rows] / np.bincount(bins, self.weight[rows])[bins]
        mean = np.bincount(bins, share * model.mean(eta)[outcome])
        if not _has_errors(inference):
            return np.tile(mean, (3, 1))
        stack, uncertainty = self.residuals.stack, inference.uncertainty
        patterns = self.residuals.rows.spread(np.arange(stack.design.rows))[rows]
        slopes = share * model.slopes(eta)[outcome]
        gradients = stack.group_sums(slopes, bins, len(mean), patterns).toarray()
        se = uncertainty.delta(gradients)
        found = uncertainty.for_contrasts(gradients).about(mean, se, 0.95, model.link)
        return np.array([found[end] for end in BAND])


def _quantile_bins(values: Array, most: int) -> Array:
    """Each value's bin, numbered from 0 with none empty."""
    edges = np.unique(np.quantile(values, np.linspace(0, 1, most + 1)[:-1]))
    return np.unique(np.searchsorted(edges, values, "right"), return_inverse=True)[1]


def _has_errors(inference: Inference) -> bool:
    try:
        return bool(inference.uncertainty)
    except WeightKindsError:
        return False


def _draw_residuals(inference: Inference, axes: Any) -> None:
    inference.require_family("A plot of residuals")
    residuals = inference.residuals.whole()
    means = inference.model.mean(residuals.eta)
    rows, title = residuals.rows, "Pearson residuals of each outcome"
    if inference.census.single_trials:
        copies = or_ones(rows.records.copies, len(rows))
        points = [_pooled(*each, copies) for each in zip(means, residuals.raw, strict=True)]
        title = "Pearson residuals of trials pooled by fitted value"
    elif len(means) > 1:
        spread = np.sqrt(means * (1 - means) / rows.record_response.weight).clip(1e-150)
        points = list(np.stack([means, residuals.raw / spread], axis=1))
    else:
        points, title = [np.array([means[0], residuals.of_rows("deviance")])], "Deviance residuals"
    if (count := points[0].shape[1]) > _MOST_RESIDUALS:
        shown = np.random.default_rng(0).choice(count, _MOST_RESIDUALS, replace=False)
        points = [each[:, shown] for each in points]
        title += f",\nin {_MOST_RESIDUALS:,} rows drawn at random"
    axes.axhline(0, color="0.7", linewidth=1)
    for fitted, values in points:
        axes.scatter(fitted, values, 16, alpha=0.7 if len(values) < 300 else 0.25, linewidths=0)
    if inference.model.family.discrete:
        axes.update_datalim([(means[0, 0], -1), (means[0, 0], 1)])  # Rounding error stays flat.
    axes.set_xlabel(f"fitted {inference.model.units[0]}")
    axes.set_title(title, size=10)


def _pooled(fitted: Array, raw: Array, trials: Array) -> Array:
    """Single trials give two bare arcs, so they are pooled into bins of fitted probability."""
    bins = _quantile_bins(fitted, _MOST_POINTS)
    spread = np.sqrt(np.bincount(bins, trials * fitted * (1 - fitted)))
    values = np.bincount(bins, trials * raw) / np.maximum(spread, 1e-150)
    return np.array([np.bincount(bins, trials * fitted) / np.bincount(bins, trials), values])
