"""What all plots share (the figure, labels, colours and legend), and the plot of estimates.

Matplotlib is optional, so it is imported only when something is drawn. Pyplot is never used: it
would choose a backend, and keep every figure until the user closes it.
"""

from collections.abc import Collection, Sequence
from datetime import datetime, time
from functools import partial
from io import BytesIO
from itertools import pairwise
from math import ceil
from textwrap import fill
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.conversion.grouping.groups import group
from weightkinds.display import kind_of, printable
from weightkinds.errors import InvalidOption
from weightkinds.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BAND = ["estimate", "lower", "upper"]
GREY = "0.55"

# Dollar signs in a user's names are text, not mathematics.
_AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_HEIGHT = 4.6  # Inches.
# About how much text fits in an inch, at Matplotlib's default size of 10 points.
_LETTERS_PER_INCH = 13
_DIGITS_PER_INCH = 11
_UPRIGHT_LABELS_PER_INCH = 6
_SLANTED_LABELS_PER_INCH = 3
_LONGEST_LABEL = 70
_LINE_IN_A_LABEL = 28
_MAX_LINES_IN_A_LABEL = 4
_MAX_LEGEND_ENTRIES = 15
_COLOURS_IN_THE_CYCLE = 10
_FEWEST_POINTS_IN_A_CURVE = 4


def _require(module: str) -> ModuleType:
    return require(module, "plot", "A plot")


def canvas(ax: "Axes | Sequence[Axes] | Array | None", widths: Sequence[float]) -> list["Axes"]:
    """The axes to draw on: the user's, or else those of a new figure.

    Args:
        ax: The user's axes, for all the panels or only for the first ones.
        widths: The width of each panel of a new figure, in inches.
    """
    _require("matplotlib")
    if ax is None:
        figure = _require("matplotlib.figure").Figure(
            figsize=(sum(widths), _HEIGHT), layout="constrained"
        )
        # Text is wrapped before the layout is made, so start close to the final margins.
        figure.subplotpars.update(left=0.07, right=0.99, wspace=0.12)
        # Jupyter learns to show figures only when pyplot starts, but it shows whatever has this.
        figure._repr_png_ = partial(_as_png, figure)
        return list(figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0])
    given: list[Any] = np.array(ax, object).ravel().tolist()
    wanted = "one Matplotlib Axes" if len(widths) == 1 else "a Matplotlib Axes, or a pair of them"
    for each in given:
        if not isinstance(each, _require("matplotlib.axes").Axes):
            raise InvalidOption(f"ax= must be {wanted}, not {kind_of(each)}.")
    if not 1 <= len(given) <= len(widths):
        raise InvalidOption(f"ax= must be {wanted}, but it has {len(given)}.")
    return given


def _as_png(figure: "Figure") -> bytes:
    image = BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()


def figure_of(axes: "Axes") -> "Figure":
    """The whole figure, even if the axes are in a subfigure."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    return figure


def width_for(levels: int) -> float:
    """The inches that a panel needs for a factor with so many levels."""
    return float(np.clip(levels / 4, 6.8, 13))


def label_of(value: Any) -> str:
    """A level as text."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "(missing)"
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    text = f"{value:.12g}" if isinstance(value, float) else printable(value)
    return _shortened(text, _LONGEST_LABEL)


def _shortened(text: str, most: int) -> str:
    """Long text loses its middle, because levels often differ only at the end."""
    if len(text) <= most:
        return text
    half = most // 2
    return f"{text[: half - 1]}…{text[-half:]}"


def _size_in_inches(axes: "Axes") -> tuple[float, float]:
    """The width and the height that are left for the plot, after a legend beside it."""
    width, height = axes.bbox.size
    legend = axes.get_legend()
    if legend is not None and _makes_room(axes):
        width -= legend.get_window_extent().width
    return width / axes.figure.dpi, height / axes.figure.dpi


def _makes_room(axes: "Axes") -> bool:
    """Whether the figure will shrink the axes to fit what is beside them."""
    return figure_of(axes).get_layout_engine() is not None


def set_titles(axes: "Axes", title: str, x: str, y: str) -> None:
    """Name the plot and its two axes. Long names are wrapped to fit."""
    across, down = (max(int(inches * _LETTERS_PER_INCH), 20) for inches in _size_in_inches(axes))
    axes.set_title(fill(printable(title), across), size=10, **_AS_TEXT)
    axes.set_xlabel(fill(printable(x), across), **_AS_TEXT)
    axes.set_ylabel(fill(printable(y), down), **_AS_TEXT)


def label_levels(axes: "Axes", labels: Sequence[str]) -> None:
    """Label the positions 0, 1, 2 and so on of the x axis, so that no labels overlap.

    They are level if there is room, or else slanted, or else upright. If even that is too tight,
    only some are shown.
    """
    inches, count = max(_size_in_inches(axes)[0], 1), len(labels)
    room = max(int(inches * _DIGITS_PER_INCH / count) - 1, 1)  # One character is the gap.
    wrapped = [
        fill(label, room, break_long_words=False, break_on_hyphens=False) for label in labels
    ]
    if _fit_side_by_side(wrapped, room):
        axes.set_xticks(range(count), wrapped, **_AS_TEXT)
    elif count <= inches * _SLANTED_LABELS_PER_INCH:
        slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        if count <= inches * _SLANTED_LABELS_PER_INCH / 2:  # There is room for a second line.
            labels = [fill(label, _LINE_IN_A_LABEL) for label in labels]
        else:
            labels = [_shortened(label, _LINE_IN_A_LABEL) for label in labels]
        axes.set_xticks(range(count), labels, size="small", **slant, **_AS_TEXT)
    else:
        step = ceil(count / (inches * _UPRIGHT_LABELS_PER_INCH))
        shown = [_shortened(label, _LINE_IN_A_LABEL) for label in labels[::step]]
        axes.set_xticks(range(0, count, step), shown, size="small", rotation=90, **_AS_TEXT)
    axes.set_xlim(-0.6, count - 0.4)


def _fit_side_by_side(labels: list[str], room: int) -> bool:
    """Whether wrapped labels fit in `room` characters each. A short neighbour leaves more."""
    if any(label.count("\n") >= _MAX_LINES_IN_A_LABEL for label in labels):
        return False
    widths = [max(map(len, label.split("\n"))) for label in labels]
    return all(left + right <= 2 * room for left, right in pairwise(widths))


def as_days(dates: "pd.Series[Any]") -> Array:
    """Dates as positions on an axis, by the clock of their own time zone."""
    return np.asarray(
        _require("matplotlib.dates").date2num(pd.DatetimeIndex(dates).tz_localize(None))
    )


def label_dates(axes: "Axes") -> None:
    """Label an x axis whose positions came from `as_days`."""
    dates = _require("matplotlib.dates")
    locator = dates.AutoDateLocator()
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def colours(count: int) -> list[Any]:
    """A different colour for each series."""
    if count <= _COLOURS_IN_THE_CYCLE:
        return [f"C{number}" for number in range(count)]
    return list(_require("matplotlib").colormaps["viridis"](np.linspace(0, 0.9, count)))


def add_legend(axes: "Axes", entries: Sequence[tuple[Any, str]], title: str = "") -> None:
    """Name the series. Each entry is something that was drawn, and its label."""
    title = fill(printable(title), _LINE_IN_A_LABEL)
    step = ceil(len(entries) / _MAX_LEGEND_ENTRIES)
    if step > 1:
        title += f"\n({len(entries[::step])} of {len(entries):,} are listed)"
    handles = [drawn for drawn, _ in entries[::step]]
    labels = [fill(label, _LINE_IN_A_LABEL) for _, label in entries[::step]]
    position: dict[str, Any] = {"loc": "best"}
    if _makes_room(axes):
        position = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    legend = axes.legend(
        handles,
        labels,
        title=title,
        alignment="left",
        fontsize="small",
        title_fontsize="small",
        **position,
    )
    for text in [legend.get_title(), *legend.get_texts()]:
        text.set(**_AS_TEXT)


def dodge(series: int, count: int) -> float:
    """How far a series stands from its label, so that the intervals do not hide each other."""
    spread = min(0.15 * count, 0.7)
    return spread * ((series + 0.5) / count - 0.5)


def draw_band(axes: "Axes", x: Array, band: Array, colour: Any) -> Any:
    """Draw a curve with its confidence band, and return the line. `band` has the rows of `BAND`."""
    estimate, lower, upper = band
    axes.fill_between(x, lower, upper, color=colour, alpha=0.15, linewidth=0)
    return axes.plot(x, estimate, color=colour)[0]


def draw_intervals(axes: "Axes", x: Array, band: Array, colour: Any, marker: str) -> Any:
    """Draw points with their confidence intervals, and return the points."""
    estimate, lower, upper = band
    axes.vlines(x, lower, upper, color=colour)
    return axes.plot(x, estimate, marker, color=colour)[0]


def draw_estimates(
    table: pd.DataFrame,
    title: str,
    *,
    baseline: float | None,
    reference: tuple[str, Any] | None,
    factors: Collection[str],
    ax: "Axes | None",
) -> "Figure":
    """Plot a table of `Averages`. One level of its index is the x axis, and the others are colours.

    The reference has no row in the table. It is a hollow point if its column is on the x axis, and
    otherwise the line of no effect stands for it.
    """
    labels = table.index.to_frame(index=False)
    names = [str(name) for name in labels.columns]
    sizes = labels.nunique(dropna=False).to_dict()
    if reference is not None:
        sizes[reference[0]] += 1
    numbers = [name for name in names if _is_continuous(labels[name], factors)]
    # A number is the better axis, unless that gives too many curves to tell apart.
    preferred = [name for name in numbers if len(labels) <= _COLOURS_IN_THE_CYCLE * sizes[name]]
    x = max(preferred or names[::-1], key=lambda name: sizes[name])
    others, is_curve = [name for name in names if name != x], x in numbers
    (axes,) = canvas(ax, [width_for(0 if is_curve else sizes[x])])

    reference_on_axis = [reference[1]] if reference is not None and reference[0] == x else []
    if is_curve:
        positions, reference_at = labels[x].to_numpy(float), reference_on_axis
    else:
        positions, reference_at = _place_levels(axes, labels[x], reference_on_axis)

    series, bands, entries = group(labels, others), table[BAND].to_numpy(float), []
    for number, colour in enumerate(colours(len(series))):
        rows = np.flatnonzero(series.codes == number)
        at, band = positions[rows], bands[rows].T
        if is_curve:
            if reference_at:  # The curve passes through it, with an interval of no width.
                at = np.append(at, reference_at)
                band = np.column_stack([band, np.full(len(BAND), baseline)])
            order = np.argsort(at)
            drawn = draw_band(axes, at[order], band[:, order], colour)
            drawn.set_marker(".")
        else:
            drawn = draw_intervals(axes, at + dodge(number, len(series)), band, colour, "o")
        if others:
            values = [label_of(labels[name].iloc[rows[0]]) for name in others]
            entries.append((drawn, ", ".join(values)))

    if baseline is not None:
        drawn = axes.axhline(baseline, color=GREY, linewidth=1, linestyle="--", zorder=0)
        if reference_at:
            (drawn,) = axes.plot(reference_at, [baseline], "o", color="0.2", markerfacecolor="w")
        has_tick_label = reference_at and not is_curve
        if reference is not None and not has_tick_label:
            entries.insert(0, (drawn, _reference_label(reference[1])))
    if entries:
        add_legend(axes, entries, ", ".join(others))
    set_titles(axes, title, x, "estimate")
    return figure_of(axes)


def _is_continuous(values: "pd.Series[Any]", factors: Collection[str]) -> bool:
    column = str(values.name).removesuffix(" (observed)")  # It is both set and grouped by.
    if column in factors or values.dtype.kind not in "iuf" or values.isna().any():
        return False
    return values.nunique() >= _FEWEST_POINTS_IN_A_CURVE


def _reference_label(value: Any) -> str:
    return f"{label_of(value)} (reference)"


def _place_levels(
    axes: "Axes", values: "pd.Series[Any]", reference: list[Any]
) -> tuple[Array, list[int]]:
    """Label the x axis. Return each value's position, and the reference's if there is one.

    Numbers and dates are sorted. Other levels keep their order, after the reference.
    """
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    labels = [*map(_reference_label, reference), *map(label_of, distinct)]
    order = np.arange(len(labels))
    if values.dtype.kind in "iufM":
        order = pd.Series([*reference, *distinct]).sort_values().index.to_numpy()
    label_levels(axes, [labels[each] for each in order])
    positions = np.argsort(order)
    return positions[codes + len(reference)], positions[: len(reference)].tolist()
