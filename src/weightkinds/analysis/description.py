"""`describe`: a row of statistics for each variable, or for each of its levels."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.analysis.units import Line, Units, Used, noting
from weightkinds.blocks import Array, in_parallel
from weightkinds.conversion.grouping.groups import group
from weightkinds.display import quote, suggestion
from weightkinds.errors import InvalidModel, TooLarge, Unsupported
from weightkinds.expressions.level_order import level_order
from weightkinds.expressions.values import as_numbers, holds_labels, kind_of_values
from weightkinds.glm.inference.tables import Table
from weightkinds.layouts import Layout
from weightkinds.layouts.layout import fresh_name
from weightkinds.records import Outcomes, Trials, Values
from weightkinds.records.base import product
from weightkinds.validation import Dataset
from weightkinds.validation.columns import as_names

_MOST_GROUPS = 100_000
_MOST_LEVELS = 100
_QUARTILES = ("q1", "median", "q3")
_COLUMNS = (
    "variable",
    "level",
    "n",
    "exposure",
    "missing",
    "mean",
    "se",
    "sd",
    *_QUARTILES,
    "note",
)


def describe(
    data: Dataset[Layout],
    columns: str | Iterable[Any] | None = None,
    *,
    by: str | Iterable[Any] | None = None,
) -> Table:
    """A frame with the `n`, `mean`, `se`, `sd` and quartiles of each variable, or level.

    Averages are over the units that a row stands for: its frequency, times its trials, exposure
    or n, times its survey weight. A survey's errors come from its design.

    Args:
        data: A dataset.
        columns: The variables; by default, the response and the covariates.
        by: Columns whose values divide the rows into groups, or a survey into subpopulations.

    >>> wk.describe(wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n")))
    variable    n     mean         se         sd      q1  median     q3
    killed    481  0.60499   0.022313   0.489362       0       1      1
    dose      481  1.79386  0.0028772  0.0631019  1.7552  1.8113  1.861
    """
    used = Used.of(data)
    keys, response = _names([] if by is None else by, used), used.layout.response_columns
    if used.records.size is not None and set(keys) & set(response):
        raise Unsupported(
            "by= cannot be the response when a row holds several trials or values.\n"
            "Hint: for trials, first convert to a Bernoulli or Categorical with a frequency."
        )
    if columns is None:
        names = [name for name in (response[0], *data.covariates) if name not in keys]
    else:
        names = _names(columns, used)
    names = list(dict.fromkeys(response[0] if name in response else name for name in names))
    if not names:
        raise InvalidModel("There is no column to describe.")
    labels = used.pick(used.frame[keys])
    groups = group(labels, keys)
    if len(groups) > _MOST_GROUPS:
        raise TooLarge(f"by= makes {len(groups):,} groups. The limit is {_MOST_GROUPS:,}.")
    units = used.units(groups)
    # Found before the threads start, which would each find them.
    _ = units.sums, groups.codes

    def lines_of(name: Any) -> list[Line]:
        with np.errstate(all="ignore"):
            return _response(used, units) if name in response else _covariate(used, units, name)

    found = in_parallel(lines_of, names) if len(names) > 1 else map(lines_of, names)
    return _table([line for lines in found for line in lines], labels.take(groups.first))


def _names(given: Any, used: Used) -> list[Any]:
    names = as_names(given)
    layout, present = used.layout, used.frame.columns.tolist()
    for name in names:
        if name not in present:
            raise InvalidModel(f"There is no column {quote(name)}.\n{suggestion(name, present)}")
        if name in layout.number_columns and name not in layout.response_columns:
            raise Unsupported(
                f"{quote(name)} says what a row stands for, so it is not a variable of the units."
                "\nHint: to treat it as one, copy it with data.assign."
            )
    return names


def _response(used: Used, units: Units) -> list[Line]:
    records, layout = used.records, used.layout
    name = quote(layout.response)
    if isinstance(records, Outcomes):
        return [
            units.outcome(records, records.count_of(place))
            | {"variable": layout.response, "level": level}
            for place, level in enumerate(records.levels)
        ]
    if isinstance(records, Trials):
        line = _trials(units, records) | {"level": layout.outcomes[-1] if layout.labelled else None}
        return [line | {"variable": layout.response}]
    values = records.on_mean_scale().astype(float, copy=False)
    scatter = None if records.scatter is None else units.groups.sum(records.scatter)
    line = units.numbers(values, scatter) | units.quartiles(values)
    if scatter is not None:
        line |= {each: np.where(scatter > 0, np.nan, line[each]) for each in _QUARTILES}
        note = f"The means and standard deviations of {name} do not determine its quartiles."
        line["note"] = noting(line["note"], scatter > 0, note)
    elif used.exposure is not None:
        line["note"] = noting(line["note"], True, f"{name} is for one unit of exposure.")
    elif isinstance(records, Values) and records.weight is not None:
        note = f"Each value of {name} counts once, however precise. A fit weights them."
        line["note"] = noting(line["note"], True, note)
    return [line | {"variable": layout.response}]


def _trials(units: Units, records: Trials) -> Line:
    """Each group's trials are two weighted values: 0 and 1."""
    line = units.outcome(records, records.successes)
    count = len(units.groups)
    pairs = group(pd.DataFrame({0: np.tile(np.arange(count), 2)}), [0])
    if units.each is None:
        both = Units(pairs, np.append(units.sums[0] - line["n"], line["n"]), None)
    else:
        both = Units(pairs, None, np.append(1 - line["mean"], line["mean"]))
    return line | units.sizes | both.quartiles(np.repeat([0.0, 1.0], count))


def _covariate(used: Used, everyone: Units, name: Any) -> list[Line]:
    """A row in which it is missing is left out of this variable alone."""
    column = used.pick(used.frame[name])
    kind = kind_of_values(column)
    values = as_numbers(column) if kind == "numbers" and not holds_labels(column) else None
    known = column.notna().to_numpy() if values is None else np.isfinite(values)
    units = everyone if known.all() else everyone.among(known)
    if values is not None:
        if units is not everyone:
            demand = f"{quote(name)} must be finite to have a mean"
            used.require(~np.isinf(values), "finite", demand, {name: values})
            values = np.where(known, values, values[known.argmax()] if known.any() else 0)
        lines = [units.numbers(values) | units.quartiles(values)]
    elif not known.any():
        lines = [units.sizes]
    elif holds_labels(column) or kind == "mixed values":
        lines = _levels(units, column)
    else:
        lines = [units.sizes | {"note": f"{quote(name)} holds {kind}, which are not averaged."}]
    missing = everyone.sizes["n"] - units.sizes["n"]
    return [line | {"variable": name, "missing": missing} for line in lines]


def _levels(units: Units, column: "pd.Series[Any]") -> list[Line]:
    distinct = group(column.to_frame(), [column.name])
    seen = column.take(distinct.first)
    if (many := seen.count()) > _MOST_LEVELS:
        note = f"{quote(column.name)} has {many:,} levels, too many to list. by= can count them."
        return [units.sizes | {"note": note}]
    levels, ranks = _ranked(seen)
    pairs = pd.DataFrame({0: units.groups.codes, 1: distinct.spread(ranks)}, copy=False)
    cells = group(pairs, [0, 1])
    homes, places = pairs.take(cells.first).to_numpy().T
    sums = np.zeros((len(levels) + 1, len(units.groups), 3))
    np.add.at(sums, (places, homes), replace(units, groups=cells).sums.T)
    lines = []
    for place, level in enumerate(levels):
        count = product(units.count, pairs[1].to_numpy() == place) if units.design else None
        lines.append(units.share(sums[place].T, count) | {"level": level})
    return lines


def _ranked(column: "pd.Series[Any]") -> tuple[list[Any], Array]:
    """The levels in a fit's order, and each row's place among them. A missing value is last."""
    levels = level_order(column)
    places = {level: place for place, level in enumerate(levels)}
    return levels, np.array([places.get(value, len(levels)) for value in column.tolist()], np.int32)


def _table(lines: list[Line], labels: pd.DataFrame) -> Table:
    """The groups in the order of their labels, and within each one the lines."""
    count = len(labels)
    ranks = [_ranked(column)[1] for _, column in labels.items()]
    order = np.lexsort([np.arange(count), *reversed(ranks)])
    table = labels.take(np.repeat(order, len(lines))).reset_index(drop=True)
    table.columns = pd.Index([fresh_name(n, _COLUMNS) if n in _COLUMNS else n for n in labels])
    types = {"variable": object, "level": object, "note": object, "n": int, "missing": int}
    blanks = {"level": None, "missing": 0, "note": ""}
    for name in _COLUMNS:
        cells: Array = np.empty((count, len(lines)), types.get(name, float))
        for place, line in enumerate(lines):
            value = line.get(name, blanks.get(name, np.nan))
            if isinstance(value, np.ndarray):
                cells[:, place] = value
            else:
                cells[:, place].fill(value)
        table[name] = pd.Series(cells[order].ravel(), dtype=cells.dtype)
    absent = {"exposure": table["exposure"].isna().all(), "missing": not table["missing"].any()}
    return Table.of(
        table.drop(columns=[name for name in absent if absent[name]]),
        label_columns=labels.shape[1] + 2,
    )
