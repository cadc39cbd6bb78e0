"""Margins and effects: predictions, averaged over the units that the rows stand for."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import prod
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like, is_scalar

from weightkinds.blocks import Array
from weightkinds.display import cell, quote, suggestion
from weightkinds.errors import InvalidModel, NotEstimable, Unsupported
from weightkinds.expressions.level_order import level_order
from weightkinds.expressions.values import as_numbers
from weightkinds.families.links import LINKS, Link
from weightkinds.glm.inference.scenarios import Scenarios, require_few
from weightkinds.glm.inference.statistics import Inference
from weightkinds.glm.inference.tables import Averages
from weightkinds.glm.inference.uncertainty import Uncertainty
from weightkinds.glm.model.batch import Batch
from weightkinds.glm.model.keyed_sums import KeyedSums
from weightkinds.layouts.layout import fresh_name

_ALIASED = (
    "the data had no such combination of covariates, so the average rests on an aliased coefficient"
)


@dataclass(frozen=True)
class _Found:
    """`values` has an axis for the groups, one for each column of the `grid`, and the outcomes.

    Along its last axis come the average, and then its gradient by the working coefficients.
    """

    inference: Inference
    groups: pd.DataFrame
    grid: dict[str, list[Any]]
    values: Array

    @classmethod
    def of(
        cls, inference: Inference, grid: dict[str, list[Any]], by: Any, slope: str | None = None
    ) -> Self:
        model, shape = inference.model, [len(values) for values in grid.values()]
        if inference.spec.groups and model.link.name != "identity":
            raise Unsupported(
                f"This fit predicts for a value of {quote(inference.spec.groups)} whose own effect "
                f"is 0, and under the {model.link.name} link that is not the average over them.\n"
                "Hint: for averages, fit with cluster= in place of groups=."
            )
        by = _listed([] if by is None else by)
        for name in by:
            if not isinstance(name, str) or name in model.layout.barred or by.count(name) > 1:
                raise InvalidModel(f"by= must name covariates, each once, not {cell(name)}.")
        require_few(prod(shape))
        settings = [dict(zip(grid, each, strict=True)) for each in product(*grid.values())]
        scenarios = Scenarios(model, inference.point.working_coef, settings, by, slope)
        found = inference.prepared.batches.fold(scenarios.sums, scenarios.merge)
        order = np.lexsort([np.arange(len(found)), *(_ranks(found.keys[n]) for n in by[::-1])])
        values = found.sums[order, 1:] / found.sums[order, :1]
        values = values.reshape(len(found), *shape, -1, 1 + model.rank)
        return cls(inference, found.keys.take(order), grid, values)

    def table(
        self, title: str, level: float, link: Link, baseline: float | None = None
    ) -> Averages:
        """The interval is made on the link's scale, and so is the test against a `baseline`."""
        values = self.values.reshape(-1, self.values.shape[-1])
        estimate, notes = values[:, 0], []
        if np.isnan(estimate).all():
            raise NotEstimable(f"There is no estimate: {_ALIASED}.")
        if np.isnan(estimate).any():
            notes.append(f"Where there is no estimate, {_ALIASED}.")
        try:
            uncertainty = self.inference.uncertainty
            se = uncertainty.delta(values[:, 1:])
            if (np.isnan(se) & ~np.isnan(estimate)).any():
                notes.append("Where there is no error, the independent units do not show one.")
            if not uncertainty.df:
                notes.append("There are no intervals: the design has no degrees of freedom left.")
        except Unsupported as reason:
            uncertainty, se = Uncertainty(np.zeros((0, 0))), np.nan * estimate
            notes.append(str(reason).splitlines()[0])
        columns = uncertainty.about(estimate, se, level, link)
        if baseline is None:
            for end in ("lower", "upper"):
                columns[end] = columns[end].clip(*self.inference.model.family.bounds)
        else:
            with np.errstate(all="ignore"):
                centre = link.of(estimate)
                columns["p_value"] = uncertainty.p_value(centre * link.slope(centre, estimate) / se)
        title = f"{title}, with {100 * level:g}% intervals"
        table = Averages.of(pd.DataFrame(columns, self._index()), title, notes)
        table.baseline = baseline
        return table

    def _index(self) -> "pd.Index[Any]":
        axes = dict(self.grid)
        if outcomes := self.inference.model.family.outcomes:
            axes[fresh_name("outcome", [*axes, *self.groups])] = list(outcomes)
        places = np.indices([len(self.groups), *map(len, axes.values())]).reshape(1 + len(axes), -1)
        labels = [
            pd.Index(column.take(places[0]), name=f"{name} (observed)" if name in axes else name)
            for name, column in self.groups.items()
        ]
        for (name, values), place in zip(axes.items(), places[1:], strict=True):
            labels.append(pd.Index(values, name=name).take(place))
        labels = labels or [pd.Index(["all"], name="rows")]
        return pd.MultiIndex.from_arrays(labels) if labels[1:] else labels[0]


def margins(
    inference: Inference, variable: str | None, by: Any, at: Any, level: float, over: Any = None
) -> Averages:
    if over is not None:
        raise Unsupported("over= is not available.")
    grid = _grid(inference, variable, at)
    if variable is not None:
        grid[variable] = grid.pop(variable, []) or _levels(inference, variable)[0]
        if not grid[variable]:
            raise InvalidModel(
                f"{quote(variable)} is a number, so it has no levels to average at.\n"
                f"Hint: choose its values, as in at={{{quote(variable)}: [1, 2, 3]}}."
            )
    found = _Found.of(inference, grid, by)
    return found.table(f"Average {_predicted(inference)}", level, inference.model.link)


def effect(
    inference: Inference,
    variable: str,
    scale: str,
    by: Any,
    at: Any,
    between: Any,
    level: float,
    over: Any = None,
) -> Averages:
    if over is not None:
        raise Unsupported("over= is not available.")
    if scale not in ("difference", "ratio"):
        raise InvalidModel(f'scale= must be "difference" or "ratio", not {cell(scale)}.')
    _require_variable(inference, variable)
    grid, (levels, reference) = _grid(inference, variable, at), _levels(inference, variable)
    if between is not None:
        if variable in grid:
            raise InvalidModel(
                f"Give the values of {quote(variable)} in between= or at=, not both."
            )
        levels = _values(variable, between)
    elif levels:
        levels = grid.pop(variable, []) or sorted(levels, key=lambda each: each != reference)
    elif scale == "difference" and _is_smooth(inference, variable):
        found = _Found.of(inference, grid, by, variable)
        if not (grid or len(found.groups.columns)):
            found = replace(found, grid={"slope in": [variable]})
        title = f"Average slope of the {_predicted(inference)} in {quote(variable)}"
        return found.table(title, level, LINKS["identity"], 0.0)
    else:
        why = "a slope is no ratio" if _is_smooth(inference, variable) else "it moves in steps"
        raise InvalidModel(
            f"{quote(variable)} is a number, and {why}.\n"
            "Hint: name the values to compare, as in between=[1, 2]."
        )
    if len(levels) < 2:
        raise InvalidModel(f"An effect needs two values of {quote(variable)}, but there is one.")
    found = _Found.of(inference, grid | {variable: levels}, by)
    first, others = found.values[..., :1, :, :], found.values[..., 1:, :, :]
    values = others - first if scale == "difference" else _ratios(others, first)
    found = replace(found, grid=grid | {variable: levels[1:]}, values=values)
    title = (
        f"{scale.capitalize()} {'in' if scale == 'difference' else 'of'} the average "
        f"{_predicted(inference)}, against {quote(variable)} = {cell(levels[0])}"
    )
    link, baseline = ("identity", 0.0) if scale == "difference" else ("log", 1.0)
    return found.table(title, level, LINKS[link], baseline)


def _ratios(above: Array, below: Array) -> Array:
    if (above[..., 0] <= 0).any() or (below[..., 0] <= 0).any():
        raise Unsupported('A ratio needs averages above 0.\nHint: use scale="difference".')
    ratio = above[..., :1] / below[..., :1]
    return np.concatenate([ratio, (above - ratio * below)[..., 1:] / below[..., :1]], axis=-1)


def _predicted(inference: Inference) -> str:
    model = inference.model
    what = "each outcome" if model.family.outcomes else quote(model.layout.response)
    return f"{'value' if model.units[0] == 'mean' else model.units[0]} of {what}"


def _grid(inference: Inference, variable: str | None, at: Any) -> dict[str, list[Any]]:
    """The values of each column in `at`. Bare values are those of the variable."""
    if variable is not None:
        _require_variable(inference, variable)
    if not (at is None or isinstance(at, Mapping)):
        if variable is None:
            raise InvalidModel('at= must map columns to values, as in at={"age": [40, 60]}.')
        at = {variable: at}
    for name in at or {}:
        _require_variable(inference, name)
    return {name: _values(name, values) for name, values in (at or {}).items()}


def _require_variable(inference: Inference, name: Any) -> None:
    if not isinstance(name, str) or name not in inference.model.columns:
        hint = suggestion(name, inference.model.columns)
        raise InvalidModel(f"The model uses no column {cell(name)}.\n{hint}")


def _listed(values: Any) -> list[Any]:
    if isinstance(values, np.ndarray):
        values = pd.Series(list(np.atleast_1d(values)))
    return list(values) if is_list_like(values) else [values]


def _values(name: str, given: Any) -> list[Any]:
    values = _listed(given)
    if not values or not all(is_scalar(each) and pd.notna(each) for each in values):
        raise InvalidModel(
            f"{quote(name)} must be set to one or more values, none of them missing."
        )
    return values


def _is_smooth(inference: Inference, variable: str) -> bool:
    encoding = inference.model.encoding
    return variable in encoding.numeric_columns or variable not in encoding.kinds


def _levels(inference: Inference, variable: str) -> tuple[list[Any], Any]:
    """A column's levels, and the reference. A number has none, unless it is only 0 or 1."""
    encoding, batches = inference.model.encoding, inference.prepared.batches
    for factor in encoding.factors:
        if factor.column == variable and factor.levels:
            return list(factor.levels), factor.reference_first[0]
    numbers = encoding.kinds.get(variable, "numbers") == "numbers"
    if numbers and not batches.fold(partial(_is_indicator, variable), all):
        return [], None
    levels = level_order(batches.fold(partial(_distinct, variable), KeyedSums.merge).keys[variable])
    return levels, levels[0]


def _is_indicator(variable: str, batch: Batch) -> bool:
    values = as_numbers(batch.rows.patterns[variable])
    return bool(((values == 0) | (values == 1)).all())


def _distinct(variable: str, batch: Batch) -> KeyedSums:
    return KeyedSums.of(batch.rows.patterns, [variable], [None])


def _ranks(column: "pd.Series[Any]") -> Array:
    """Each value's place in the order of levels. A missing one comes last."""
    places = {level: place for place, level in enumerate(level_order(column))}
    return np.array([places.get(value, len(places)) for value in column.tolist()])
