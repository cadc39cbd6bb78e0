"""Estimates with their intervals, as a picture."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from weightkinds.conversion.grouping.groups import group
from weightkinds.display import printable
from weightkinds.extras import require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BAND = ["estimate", "lower", "upper"]


@contextmanager
def canvas(width: float) -> Iterator["Figure"]:
    """A figure on which the dollar signs in a user's names are text, not mathematics."""
    matplotlib = require("matplotlib", "plot", "A plot")
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):
        figures = require("matplotlib.figure", "plot", "A plot")
        yield figures.Figure(figsize=(width, 4.4), layout="constrained")


def name_places(axes: Any, labels: Sequence[Any]) -> None:
    slant = {"rotation": 45, "ha": "right"} if len(labels) > 6 else {}
    axes.set_xticks(range(len(labels)), map(printable, labels), **slant)
    axes.set_xlim(-0.6, len(labels) - 0.4)


def dodge(series: int, count: int) -> float:
    """How far a series stands from its label, so that the intervals do not hide each other."""
    return 0.6 * ((series + 0.5) / count - 0.5)


def draw_estimates(table: pd.DataFrame, title: str, baseline: float | None) -> "Figure":
    """The label with most values runs along the axis, numbers first. The others are colours."""
    names = list(table.index.names)
    labels = pd.DataFrame({k: table.index.get_level_values(k) for k in range(len(names))})
    curves = [k for k in labels if labels[k].dtype.kind in "if" and labels[k].nunique() > 3]
    curves = [k for k in curves if labels[k].notna().all()]
    x: Any = max(curves or reversed(labels.columns), key=lambda k: labels[k].nunique())
    others = [k for k in range(len(names)) if k != x]
    places, series = group(labels, [x]), group(labels, others)
    with canvas(7) as figure:
        axes = figure.subplots()
        for number, first in enumerate(series.first):
            rows = np.flatnonzero(series.codes == number)
            rows = rows[np.argsort(labels[x].to_numpy()[rows])] if curves else rows
            estimate, lower, upper = table[BAND].to_numpy()[rows].T
            label = ", ".join(printable(f"{names[k]} = {labels[k][first]}") for k in others)
            colour = f"C{number}"
            if curves:
                place = labels[x].to_numpy()[rows]
                axes.fill_between(place, lower, upper, color=colour, alpha=0.15, linewidth=0)
            else:
                place = places.codes[rows] + dodge(number, len(series))
                axes.vlines(place, lower, upper, color=colour)
            axes.plot(place, estimate, ".-" if curves else "o", color=colour, label=label)
        if not curves:
            name_places(axes, labels[x].take(places.first).tolist())
        if baseline is not None:
            axes.axhline(baseline, color="0.7", linewidth=1, zorder=0)
        if others:
            columns = 2 if others[1:] else 3
            figure.legend(loc="outside lower left", ncols=columns, frameon=False)
        axes.set_xlabel(printable(names[x] or ""))
        axes.set_title(fill(printable(title), 80), size=10)
    return figure
