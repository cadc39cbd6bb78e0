"""A picture of a fit: the data with the fitted curve, and the residuals."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import listing, printable
from weightkinds.errors import InvalidModel, WeightKindsError
from weightkinds.extras import require
from weightkinds.formula.values import as_numbers
from weightkinds.grouping.groups import group
from weightkinds.inference.statistics import Inference
from weightkinds.records.base import or_ones
from weightkinds.results.prediction import Request, linear

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 40
_MOST_CURVES = 6
_MOST_RESIDUALS = 5000
_BAND = ("estimate", "lower", "upper")


def plot(inference: Inference, x: str | None) -> "Figure":
    matplotlib = require("matplotlib", "plot", "A plot")
    columns, numeric = (
        inference.spec.formula.columns,
        list(inference.model.encoding.numeric_columns),
    )
    x = next(iter(numeric + columns), None) if x is None else x
    if x is not None and x not in columns:
        raise InvalidModel(f"x= must be a column of the formula: {listing(columns)}.")
    # Dollar signs in a user's names are text, not mathematics.
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):
        figure: Figure = require("matplotlib.figure", "plot", "A plot").Figure(
            figsize=(11, 4.4), layout="constrained"
        )
        left, right = figure.subplots(1, 2, width_ratios=(3, 2))
        _Picture(inference, x, x in numeric).draw(left)
        _draw_residuals(inference, right)
    return figure


class _Picture:
    """One colour for each combination of the other covariates, if there are few enough."""

    def __init__(self, inference: Inference, x: str | None, numeric: bool) -> None:
        self.inference, self.x, self.numeric = inference, x, numeric
        self.residuals = inference.residuals.whole()
        self.frame, self.each = self.residuals.rows.frame, self.residuals.rows.each
        self.others = [name for name in inference.spec.predictors if name != x]
        self.curves = group(self.frame, self.others)
        self.weight = self.each.total_weight
        self.labels: list[Any] = []
        if numeric:
            self.place = as_numbers(self.frame[x])
        else:
            levels = pd.Categorical(self.frame[x] if x else np.full(len(self.frame), "all rows"))
            levels = levels.remove_unused_categories()
            self.place, self.labels = levels.codes.astype(float), levels.categories.tolist()

    def draw(self, axes: Any) -> None:
        separate = len(self.curves) <= _MOST_CURVES
        curves = self.curves.codes if separate else np.zeros(len(self.frame), int)
        members = [np.flatnonzero(curves == curve) for curve in range(curves.max() + 1)]
        points = [self._pool(rows) for rows in members]
        heaviest = max(each["weight"].max() for each in points)
        for curve, (rows, pooled) in enumerate(zip(members, points, strict=True)):
            colour = f"C{curve}"
            shift = 0 if self.numeric else 0.6 * ((curve + 0.5) / len(members) - 0.5)
            row = self.frame[self.others].take(rows[:1])
            label = ", ".join(printable(f"{name} = {row[name].iloc[0]}") for name in self.others)
            axes.scatter(
                *(pooled["x"] + shift, pooled["y"], 8 + 160 * pooled["weight"] / heaviest),
                color=colour,
                alpha=0.6,
                linewidths=0,
                label=label if separate and label else None,
            )
            self._draw_fit(axes, row, rows, colour, shift, separate)
        if separate and self.others:
            axes.figure.legend(loc="outside lower left", ncols=3, frameon=False, markerscale=0.6)
        if self.labels:
            slant = {"rotation": 45, "ha": "right"} if len(self.labels) > 6 else {}
            axes.set_xticks(range(len(self.labels)), map(printable, self.labels), **slant)
            axes.set_xlim(-0.6, len(self.labels) - 0.4)
        response = printable(self.inference.model.layout.response)
        axes.set_xlabel(printable(self.x or ""))
        axes.set_ylabel(f"{self.inference.model.units[0]} of {response}")
        averaged = "" if separate else ",\naveraged over the rows at each point"
        axes.set_title(f"Observed (area by weight) and fitted, with 95% band{averaged}", size=10)

    def _bins(self, rows: Array) -> Array:
        place = self.place[rows]
        values = np.unique(place)
        if self.numeric and len(values) > _MOST_POINTS:
            values = np.unique(np.quantile(place, np.linspace(0, 1, _MOST_POINTS // 2 + 1)[:-1]))
        return np.unique(np.searchsorted(values, place, "right"), return_inverse=True)[1]

    def _pool(self, rows: Array) -> dict[str, Array]:
        bins, weight = self._bins(rows), self.weight[rows]
        total = np.bincount(bins, weight)
        values = {"x": self.place[rows], "y": self.each.y[rows]}
        means = {name: np.bincount(bins, weight * each) / total for name, each in values.items()}
        return means | {"weight": total}

    def _draw_fit(
        self, axes: Any, row: pd.DataFrame, rows: Array, colour: str, shift: float, separate: bool
    ) -> None:
        if separate and self.numeric:
            place = np.linspace(self.place[rows].min(), self.place[rows].max(), 200)
            grid = row.take([0] * len(place)).assign(**{str(self.x): place})
            mean, lower, upper = self._curve(grid)
        else:
            place, (mean, lower, upper) = self._pool(rows)["x"] + shift, self._averages(rows)
        if self.numeric:
            axes.plot(place, mean, color=colour)
            axes.fill_between(place, lower, upper, color=colour, alpha=0.15, linewidth=0)
        else:
            axes.plot(place, mean, "_", color=colour, markersize=14)
            axes.vlines(place, lower, upper, color=colour)

    def _curve(self, grid: pd.DataFrame) -> Array:
        inference = self.inference
        level = 0.95 if _has_errors(inference) else None
        request = Request.of(inference.model, None, level, lambda: inference.uncertainty)
        found = request.columns(linear(inference.model, inference.point.working_coef, grid))
        return np.vstack([found.get(end, found["estimate"]) for end in _BAND])

    def _averages(self, rows: Array) -> Array:
        """The weighted mean of the fitted values at each point, with a delta-method interval."""
        inference, link = self.inference, self.inference.spec.link
        bins, eta = self._bins(rows), self.residuals.eta[0, rows]
        share = self.weight[rows] / np.bincount(bins, self.weight[rows])[bins]
        fitted = link.mean(eta)
        mean = np.bincount(bins, share * fitted)
        if not _has_errors(inference):
            return np.tile(mean, (3, 1))
        stack, uncertainty = self.residuals.stack, inference.uncertainty
        patterns = self.residuals.rows.spread(np.arange(stack.design.rows))[rows]
        slopes = share * link.slope(eta, fitted)
        se = uncertainty.delta(stack.totals(slopes[None], bins, len(mean), patterns).toarray())
        found = uncertainty.about(mean, se, 0.95, link)
        return np.array([found[end] for end in _BAND])


def _has_errors(inference: Inference) -> bool:
    try:
        return bool(len(inference.uncertainty.covariance))
    except WeightKindsError:
        return False


def _draw_residuals(inference: Inference, axes: Any) -> None:
    """Single trials give two bare arcs, so they are pooled into bins of fitted probability."""
    inference.require_family("A plot of residuals")
    residuals = inference.residuals.whole()
    records, fitted = residuals.rows.records, inference.model.mean(residuals.eta)[0]
    if inference.census.single_trials:
        copies = or_ones(records.copies, len(records))
        edges = np.unique(np.quantile(fitted, np.linspace(0, 1, _MOST_POINTS + 1)[:-1]))
        bins = np.unique(np.searchsorted(edges, fitted, "right"), return_inverse=True)[1]
        spread = np.sqrt(np.bincount(bins, copies * fitted * (1 - fitted)))
        values = np.bincount(bins, copies * residuals.raw[0]) / np.maximum(spread, 1e-150)
        fitted = np.bincount(bins, copies * fitted) / np.bincount(bins, copies)
        title = "Pearson residuals of trials pooled by fitted value"
    else:
        values, title = residuals.of_rows("deviance"), "Deviance residuals"
        if len(values) > _MOST_RESIDUALS:
            shown = np.random.default_rng(0).choice(len(values), _MOST_RESIDUALS, replace=False)
            values, fitted = values[shown], fitted[shown]
            title += f" of {_MOST_RESIDUALS:,} rows drawn at random"
    axes.axhline(0, color="0.7", linewidth=1)
    axes.scatter(fitted, values, 16, alpha=0.7 if len(values) < 300 else 0.25, linewidths=0)
    axes.set_xlabel(f"fitted {inference.model.units[0]}")
    axes.set_title(title, size=10)
