"""The plot of a fit: observed and fitted means against a covariate, and the residuals.

Rows are pooled into weighted means, so every layout of the same data gives the same points. The
residuals of single trials are binned, as in Gelman and Hill (2007), Data Analysis Using Regression
and Multilevel/Hierarchical Models.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.conversion.grouping.groups import group
from weightkinds.display import listing
from weightkinds.errors import InvalidModel, WeightKindsError
from weightkinds.expressions.level_order import level_order
from weightkinds.expressions.values import Scope, as_numbers
from weightkinds.glm.formula.encoding import Encoding
from weightkinds.glm.inference import plots
from weightkinds.glm.inference.statistics import Inference
from weightkinds.glm.results.prediction import Request
from weightkinds.records.base import or_ones

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LEVEL = 0.95
_MAX_POINTS = 40  # A number with more distinct values than this is put in bins.
_BINS = 20
_BINS_OF_ALL_CURVES = 48
_MAX_CURVES = 6
_POINTS_IN_A_CURVE = 200
_RESIDUAL_BINS = 40
_MAX_RESIDUALS = 5000
_RESIDUALS_WIDTH = 4.2  # Inches.
_SMALLEST_VARIANCE = 1e-300  # Keeps 0 / 0 at 0 where a fitted probability is exactly 0 or 1.


def plot(
    inference: Inference,
    request: Request,
    x: str | None,
    ax: "Axes | Sequence[Axes] | Array | None",
) -> "Figure":
    """The figure of `Fit.plot`. `request` makes the fit's predictions."""
    columns, encoding = inference.spec.formula.columns, inference.model.encoding
    if x is None:
        frame = inference.prepared.batches.whole().rows.frame
        numbers = [name for name in encoding.numeric_columns if frame[name].dtype.kind != "b"]
        x = next(iter(numbers + columns), None)
    elif x not in columns:
        raise InvalidModel(f"x= must be a column of the formula: {listing(columns)}.")
    if not inference.answer.predictor and _is_defined(lambda: inference.uncertainty):
        request = request.with_intervals(_LEVEL, inference.uncertainty)
    means = _MeansPanel(inference, request, x)
    widths = [plots.width_for(len(means.x.levels))]
    has_residuals = _is_defined(lambda: inference.require_family("A residual"))
    if has_residuals:
        widths.append(_RESIDUALS_WIDTH)
    panels = plots.canvas(ax, widths)
    means.draw(panels[0])
    if len(panels) > 1:
        _draw_residuals(inference, panels[1])
    return plots.figure_of(panels[0])


def _is_defined(statistic: Callable[[], object]) -> bool:
    try:
        statistic()
    except WeightKindsError:
        return False
    return True


@dataclass(frozen=True)
class _Covariate:
    """A column as the model sees it.

    Attributes:
        positions: Each row's number, date in days, or position among the levels.
        levels: The label of each level. Numbers and dates have none.
    """

    name: str
    positions: Array
    levels: Sequence[str] = ()
    is_date: bool = False

    @classmethod
    def of(cls, encoding: Encoding, frame: pd.DataFrame, name: str | None) -> Self:
        if name is None:
            return cls("", np.zeros(len(frame)), ["all rows"])
        column = frame[name]
        users = [factor for factor in encoding.factors if name in factor.expression.columns]
        # A column that enters only as cut(x) has the intervals for levels, not its own values.
        if len(users) == 1 and users[0].levels and users[0].expression.columns == [name]:
            codes = np.asarray(users[0].on(Scope(frame, learnt=dict(encoding.learnt))))
            return cls(name, codes, [plots.label_of(level) for level in users[0].levels])
        if not any(factor.column == name for factor in users):
            if column.dtype.kind == "M":
                return cls(name, plots.as_days(column), is_date=True)
            is_number = encoding.kinds.get(name, "numbers") == "numbers"
            if is_number and column.dtype.kind != "b":
                return cls(name, as_numbers(column))
        levels = level_order(column)
        codes = pd.Index(levels).get_indexer(pd.Index(column))
        return cls(name, codes, [plots.label_of(level) for level in levels])


@dataclass(frozen=True)
class _Series:
    """What is drawn in one colour: some rows, pooled into points.

    Attributes:
        bins: The point that each of the `rows` belongs to.
        shares: Each row's share of the weight of its point.
        weights: The weight of each point.
    """

    label: str
    outcome: int
    rows: Array
    bins: Array
    shares: Array
    weights: Array

    def average(self, values: Array) -> Array:
        """Each point's weighted mean, from a value for each of the `rows`."""
        return np.bincount(self.bins, self.shares * values)


class _MeansPanel:
    """Observed and fitted means against one covariate.

    Each combination of the other covariates has its own colour, if there are few. Otherwise the
    fitted means are averaged over them. With several outcomes, the colours are the outcomes.

    Attributes:
        is_pooled: Whether a colour has rows with different values of the other covariates.
        is_averaged: Whether the fit is shown by its average over the rows of each point.
    """

    def __init__(self, inference: Inference, request: Request, x: str | None) -> None:
        self.inference, self.request, self.model = inference, request, inference.model
        rows = inference.prepared.batches.whole().rows
        self.frame, self.response = rows.frame[inference.spec.predictors], rows.record_response
        encoding = self.model.encoding
        self.x = _Covariate.of(encoding, self.frame, x)
        self.others = [
            _Covariate.of(encoding, self.frame, name)
            for name in inference.spec.predictors
            if name != x
        ]
        positions = {other.name: other.positions for other in self.others}
        self.combinations = group(pd.DataFrame(positions, range(len(rows))), list(positions))
        most = 1 if self.model.family.outcomes else _MAX_CURVES
        self.is_pooled = len(self.combinations) > most
        # A learner's curve is too jagged to read, so it is averaged as the observations are.
        is_learner = inference.answer.predictor is not None
        self.is_averaged = self.is_pooled or self.x.is_date or (is_learner and not self.x.levels)

    def draw(self, axes: "Axes") -> None:
        all_series, entries = self._all_series(), []
        heaviest = max(series.weights.max() for series in all_series)
        observed = np.atleast_2d(self.response.y.T)
        for number, colour in enumerate(plots.colours(len(all_series))):
            series = all_series[number]
            x = series.average(self.x.positions[series.rows])
            if self.x.levels:
                x += plots.dodge(number, len(all_series))
            y = series.average(observed[series.outcome, series.rows])
            areas = 8 + self._largest_area() * series.weights.clip(0) / heaviest
            axes.scatter(x, y, areas, color=colour, alpha=0.45, linewidths=0)
            entries.append((self._draw_fitted(axes, series, x, colour), series.label))
        if self.x.levels:
            plots.label_levels(axes, self.x.levels)
        elif self.x.is_date:
            plots.label_dates(axes)
        outcomes = self.model.family.outcomes
        if len(entries) > 1:
            names = "outcome" if outcomes else ", ".join(other.name for other in self.others)
            plots.add_legend(axes, entries, names)
        response = "each outcome" if outcomes else self.model.layout.response
        plots.set_titles(axes, self._title(), self.x.name, f"{self.model.units[0]} of {response}")

    def _largest_area(self) -> float:
        """In square points. With many levels, the circles shrink so that they stay apart."""
        return 160 if len(self.x.levels) <= _MAX_POINTS else 30

    def _title(self) -> str:
        predicts = self.inference.answer.require_predictions()
        title = "Observed (circles, area by weight) and fitted"
        if predicts == "conditional":
            title += " for a group whose own effect is 0"
        elif predicts != "mean":
            title += f" {predicts}"
        if self.request.uncertainty is not None:
            title += f", with {_LEVEL:.0%} intervals"
        if self.is_averaged:
            title += ", averaged over the rows at each point"
        return title

    def _all_series(self) -> list[_Series]:
        every_row = np.arange(len(self.frame))
        if outcomes := self.model.family.outcomes:
            return [
                self._series(plots.label_of(each), k, every_row) for k, each in enumerate(outcomes)
            ]
        if self.is_pooled:
            return [self._series("", 0, every_row)]
        first_rows = self.combinations.first.tolist()
        first_rows.sort(key=lambda row: [other.positions[row] for other in self.others])
        codes = self.combinations.codes
        return [
            self._series(self._label(row), 0, np.flatnonzero(codes == codes[row]))
            for row in first_rows
        ]

    def _label(self, row: int) -> str:
        """The values of the other covariates in a row."""
        labels = []
        for other in self.others:
            if other.levels:
                labels.append(other.levels[other.positions[row]])
            else:
                labels.append(plots.label_of(self.frame[other.name].iloc[row]))
        return ", ".join(labels)

    def _series(self, label: str, outcome: int, rows: Array) -> _Series:
        weight = self.response.total_weight[rows]
        values, bins = np.unique(self.x.positions[rows], return_inverse=True)
        if not self.x.levels and len(values) > _MAX_POINTS:
            curves = 1 if self.is_pooled else len(self.combinations)
            bins = _merge_bins(bins, weight, min(_BINS, _BINS_OF_ALL_CURVES // curves))
        totals = np.bincount(bins, weight)
        return _Series(label, outcome, rows, bins, weight / totals[bins], totals)

    def _draw_fitted(self, axes: "Axes", series: _Series, x: Array, colour: Any) -> Any:
        """Draw the fit of one series, whose points are at `x`. Return it for the legend."""
        if self.is_averaged:
            band = self._averaged_predictions(series)
        elif self.x.levels:
            # All the rows of a point have the same prediction.
            first = np.unique(series.bins, return_index=True)[1]
            band = self._predictions(self.frame.take(series.rows[first]), series.outcome)
        else:
            positions = self.x.positions[series.rows]
            x = np.unique(np.linspace(positions.min(), positions.max(), _POINTS_IN_A_CURVE))
            grid = self.frame.take(np.repeat(series.rows[0], len(x)))
            grid[self.x.name] = x
            band = self._predictions(grid, series.outcome)
        if not self.x.levels and len(x) > 1:
            return plots.draw_band(axes, x, band, colour)
        drawn = plots.draw_intervals(axes, x, band, colour, "_")
        drawn.set(markersize=self._largest_area() ** 0.5 + 2, markeredgewidth=1.5)
        return drawn

    def _predictions(self, frame: pd.DataFrame, outcome: int) -> Array:
        """The estimates and the ends of their intervals. What the fit cannot give is NaN."""
        found = self.request.of_frame(frame)
        missing = np.full_like(found["estimate"], np.nan)
        return np.array([found.get(name, missing)[outcome] for name in plots.BAND])

    def _averaged_predictions(self, series: _Series) -> Array:
        """The weighted mean of the fitted values at each point, with a delta-method interval."""
        uncertainty, rows, model = self.request.uncertainty, series.rows, self.model
        if uncertainty is None:
            band = self._predictions(self.frame.take(rows), series.outcome)
            return np.array([series.average(values) for values in band])
        residuals = self.inference.residuals.whole()
        eta, stack = residuals.eta[:, rows], residuals.stack
        mean = series.average(model.mean(eta)[series.outcome])
        patterns = residuals.rows.spread(np.arange(stack.design.rows))[rows]
        slopes = series.shares * model.slopes(eta)[series.outcome]
        gradients = stack.group_sums(slopes, series.bins, len(mean), patterns).toarray()
        se = uncertainty.delta(gradients)
        found = uncertainty.for_contrasts(gradients).about(mean, se, _LEVEL, model.link)
        return np.array([found[name] for name in plots.BAND]).clip(*model.family.bounds)


def _merge_bins(bins: Array, weight: Array, most: int) -> Array:
    """Merge neighbouring bins into a few of about equal weight, numbered from 0 with none empty."""
    totals = np.bincount(bins, np.abs(weight))  # A calibrated survey weight can be negative.
    mid_ranks = (totals.cumsum() - totals / 2) / totals.sum()
    merged = np.unique(np.floor(mid_ranks * most), return_inverse=True)[1]
    return np.asarray(merged[bins])


def _draw_residuals(inference: Inference, axes: "Axes") -> None:
    title, points = _residual_points(inference)
    count = max(each.shape[1] for each in points)
    if count > _MAX_RESIDUALS:
        shown = np.random.default_rng(0).choice(count, _MAX_RESIDUALS, replace=False)
        points = [each[:, shown] for each in points]
        title += f", in {_MAX_RESIDUALS:,} rows drawn at random"
    axes.axhline(0, color=plots.GREY, linewidth=1)
    # The outcomes have the colours of the other panel. One outcome has none of its colours.
    colours = plots.colours(len(points)) if len(points) > 1 else ["0.25"]
    opacity = 0.7 if count < 300 else 0.25
    for (fitted, values), colour in zip(points, colours, strict=True):
        axes.scatter(fitted, values, 16, color=colour, alpha=opacity, linewidths=0)
    if inference.model.family.discrete:
        # Show at least −1 to 1, so that the rounding errors of an exact fit look flat.
        somewhere = points[0][0, 0]
        axes.update_datalim([(somewhere, -1), (somewhere, 1)])
    axes.locator_params(axis="x", nbins=5)
    plots.set_titles(axes, title, f"fitted {inference.model.units[0]}", "residual")


def _residual_points(inference: Inference) -> tuple[str, list[Array]]:
    """A title and, for each outcome, a row of fitted values above a row of residuals."""
    residuals = inference.residuals.whole()
    rows, means = residuals.rows, inference.model.mean(residuals.eta)
    if inference.data_summary.single_trials:
        weight, copies = rows.record_response.total_weight, or_ones(rows.records.copies, len(rows))
        points = [
            _binned_residuals(fitted, raw, weight, copies)
            for fitted, raw in zip(means, residuals.raw, strict=True)
        ]
        return "Pearson residuals of trials, pooled by fitted value", points
    if len(means) == 1:
        return "Deviance residuals", [np.array([means[0], residuals.of_rows("deviance")])]
    variance = means * (1 - means) / rows.record_response.weight
    pearson = residuals.raw / np.sqrt(variance.clip(_SMALLEST_VARIANCE))
    return "Pearson residuals of each outcome", list(np.stack([means, pearson], axis=1))


def _binned_residuals(fitted: Array, raw: Array, weight: Array, copies: Array) -> Array:
    """Single trials give two bare arcs, so they are pooled into bins of fitted probability.

    A bin's residual is Σ w (y − p) / √Σ w² p (1 − p), over its trials. Here w is the sampling
    weight, or 1. The `weight` of a row is w times its `copies`.
    """
    values, bins = np.unique(fitted, return_inverse=True)
    if len(values) > _RESIDUAL_BINS:
        bins = _merge_bins(bins, weight, _RESIDUAL_BINS)
    variance = np.bincount(bins, weight**2 / copies * fitted * (1 - fitted))
    pearson = np.bincount(bins, weight * raw) / np.sqrt(variance.clip(_SMALLEST_VARIANCE))
    return np.array([np.bincount(bins, weight * fitted) / np.bincount(bins, weight), pearson])
