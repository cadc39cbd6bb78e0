"""Actual against expected, in bins of the prediction: the table and its plot.

A row goes to the bin ⌊bins × r⌋, where r is the weighted mid-rank of its prediction. A bin compares
its weighted mean response with its weighted mean prediction, as Hosmer and Lemeshow (1980) do.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from weightkinds.analysis.units import UsedRows
from weightkinds.blocks import Array
from weightkinds.conversion.grouping.groups import group
from weightkinds.glm.inference import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Predictions that agree to this share differ only by the order of their arithmetic.
_TIE_TOLERANCE = 1e-14
# A rank exactly on the edge of a bin goes to the upper bin, however the weights were rounded.
_EDGE_TOLERANCE = 1e-9


def ranks(values: Array, weight: Array) -> Array:
    """Weighted mid-ranks: the share of the weight below each value, plus half of its ties'.

    Equal rows can get predictions that differ in their last digits, and those are ties too.
    """
    order = np.argsort(values)
    ordered = values[order]
    runs = np.append(0, np.cumsum(np.diff(ordered) > _TIE_TOLERANCE * np.abs(ordered[1:])))
    tied = np.bincount(runs, weight[order])
    through = tied.cumsum()
    result = np.empty(len(values))
    result[order] = ((through - tied / 2) / through[-1])[runs]
    return result


def table(
    used: UsedRows, outcome: int, mean: Array, ranked: Array, bins: int, labels: dict[str, Any]
) -> pd.DataFrame:
    """Bins of about equal weight. Ties stay together, so there can be fewer than were asked for."""
    places = np.minimum(ranked * bins + _EDGE_TOLERANCE, bins - 1).astype(np.int32)
    groups = group(pd.DataFrame({0: places}, copy=False), [0])
    units, records = used.units(groups), used.records
    if used.outcomes:
        counts = records.amount if used.is_binary else records.count_of(outcome)
        line = units.share(units.with_outcome(records, counts))
    else:
        scatter = None if records.scatter is None else groups.sum(records.scatter)
        line = units.mean(records.on_mean_scale().astype(float), scatter)
    columns = {"bin": places[groups.first]} | units.sizes
    columns |= {"expected": groups.moments(mean, units.weight)[1], "actual": line["mean"]}
    found = pd.DataFrame(labels | columns | {"se": line["se"], "note": line["note"]})
    return found.sort_values("bin").assign(bin=np.arange(1, len(found) + 1))


def plot(bins: pd.DataFrame, quantity: str, ax: "Axes | None") -> "Figure":
    """Draw a line for each model and outcome. A well calibrated one follows the diagonal."""
    (axes,) = plots.canvas(ax, [6.4])
    keys = [name for name in ("model", "outcome") if name in bins]
    series, entries = bins.groupby(keys, sort=False), []
    for (labels, rows), colour in zip(series, plots.colours(len(series)), strict=True):
        drawn = axes.errorbar(
            rows["expected"],
            rows["actual"],
            yerr=2 * rows["se"],
            color=colour,
            marker="o",
            markersize=4,
            elinewidth=0.7,
        )
        entries.append((drawn, ": ".join(map(plots.label_of, labels))))
    start = bins["expected"].min()
    axes.axline((start, start), slope=1, color=plots.GREY, linewidth=1, linestyle="--", zorder=0)
    plots.add_legend(axes, entries)
    title = "Calibration in bins of the prediction, ± 2 standard errors"
    plots.set_titles(axes, title, f"expected {quantity}", f"actual {quantity}")
    return plots.figure_of(axes)
