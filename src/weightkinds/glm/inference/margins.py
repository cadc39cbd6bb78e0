"""`margins` and `effect`: read their options, and lay out their tables.

A margin is the average prediction with some columns set to chosen values. An effect is a difference
or a ratio of two margins, or the average slope (the average marginal effect). `averaging.py` has
the standard errors.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import prod
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like, is_scalar

from weightkinds.blocks import Array
from weightkinds.display import cell, quote, suggestion
from weightkinds.engines.batches import Batches
from weightkinds.errors import InvalidModel, InvalidOption, NotEstimable, Unsupported
from weightkinds.expressions.level_order import level_order
from weightkinds.expressions.values import as_numbers
from weightkinds.families.links import LINKS
from weightkinds.glm.inference.averaging import (
    AveragePredictions,
    Comparison,
    population_of,
    survey_errors,
)
from weightkinds.glm.inference.degrees_of_freedom import for_dense_rows
from weightkinds.glm.inference.population import Population
from weightkinds.glm.inference.scenarios import Scenarios, require_few
from weightkinds.glm.inference.statistics import Inference
from weightkinds.glm.inference.tables import Averages
from weightkinds.glm.inference.uncertainty import Uncertainty, tail_probability
from weightkinds.glm.model.batch import Batch
from weightkinds.glm.model.keyed_sums import KeyedSums
from weightkinds.layouts.layout import fresh_name

Grid: TypeAlias = dict[str, list[Any]]  # The values of each column. Each combination is a scenario.

_NO_SUCH_COMBINATION = (
    "the data had no such combination of covariates, so the average needs an aliased coefficient"
)


def margins(
    inference: Inference, variable: str | None, by: Any, at: Any, level: float, over: Any = None
) -> Averages:
    """The table of `Fit.margins`."""
    grid = _grid(inference, variable, at)
    if variable is not None:
        grid[variable] = grid.pop(variable, []) or _levels(inference, variable)[0]
        if not grid[variable]:
            raise InvalidModel(
                f"{quote(variable)} is a number, so it has no levels to average at.\n"
                f"Hint: choose its values, as in at={{{quote(variable)}: [1, 2, 3]}}."
            )
    estimates = _Estimates.of(inference, grid, by, over)
    return estimates.table(f"Average {_predicted(inference)}", level)


def effect(
    inference: Inference,
    variable: str,
    scale: Literal["difference", "ratio"],
    by: Any,
    at: Any,
    between: Any,
    level: float,
    over: Any = None,
) -> Averages:
    """The table of `Fit.effect`."""
    if scale not in ("difference", "ratio"):
        raise InvalidOption(f'scale= must be "difference" or "ratio", not {cell(scale)}.')
    _require_variable(inference, variable)
    grid = _grid(inference, variable, at)
    levels, reference = _levels(inference, variable)
    if between is not None:
        if variable in grid:
            raise InvalidOption(
                f"Give the values of {quote(variable)} in between= or at=, not both."
            )
        levels = _values(variable, between)
    elif levels:
        reference_first = sorted(levels, key=lambda each: each != reference)
        levels = grid.pop(variable, []) or reference_first
    else:
        _require_slope(inference, variable, scale)
        slopes = _Estimates.of(inference, grid, by, over, slope=variable)
        if not (grid or slopes.averages.scenarios.by):
            slopes = replace(slopes, grid={"slope in": [variable]})
        title = f"Average slope of the {_predicted(inference)} in {quote(variable)}"
        return slopes.table(title, level, baseline=0.0)
    if len(levels) < 2:
        raise InvalidModel(f"An effect needs two values of {quote(variable)}, but there is one.")
    estimates = _Estimates.of(inference, grid | {variable: levels}, by, over)
    compared = estimates.against_first(variable, scale)
    subject = f"the average {_predicted(inference)}, against {quote(variable)} = {cell(levels[0])}"
    if scale == "difference":
        table = compared.table(f"Difference in {subject}", level, baseline=0.0)
    else:
        table = compared.table(f"Ratio of {subject}", level, baseline=1.0)
    table.reference = (variable, levels[0])
    return table


@dataclass(frozen=True)
class _Estimates:
    """The rows of a table: one for each group, combination of the `grid`, and outcome.

    Attributes:
        is_sample: Whether the population is a survey's sample, and so has a sampling error.
    """

    inference: Inference
    population: Batches[Population]
    is_sample: bool
    averages: AveragePredictions
    comparison: Comparison
    grid: Grid

    @classmethod
    def of(
        cls, inference: Inference, grid: Grid, by: Any, over: Any, slope: str | None = None
    ) -> Self:
        _require_averages(inference)
        model, predictor = inference.model, inference.answer.predictor
        by = _listed([] if by is None else by)
        for name in by:
            is_reserved = (
                over is None and isinstance(name, str) and name in model.layout.reserved_columns
            )
            if not isinstance(name, str) or is_reserved or by.count(name) > 1:
                raise InvalidOption(f"by= must name covariates, each once, not {cell(name)}.")
        require_few(prod(map(len, grid.values())))
        settings = [dict(zip(grid, each, strict=True)) for each in product(*grid.values())]
        coef = np.zeros(0) if predictor else inference.point.working_coef
        scenarios = Scenarios(model, predictor, coef, settings, by, slope)
        population = population_of(inference, scenarios, over)
        averages = AveragePredictions.of(scenarios, population)
        positions = np.arange(len(averages.values))
        comparison = Comparison("average", positions, positions)
        is_sample = inference.spec.sampled and over is None
        return cls(inference, population, is_sample, averages, comparison, grid)

    def against_first(self, variable: str, scale: Literal["difference", "ratio"]) -> Self:
        """Compare each value of the grid's last column, `variable`, with its first value."""
        if scale == "ratio" and (self.averages.values <= 0).any():
            raise Unsupported('A ratio needs averages above 0.\nHint: use scale="difference".')
        levels, outcomes = self.grid[variable], self.averages.scenarios.outcomes
        positions = self.comparison.positions.reshape(-1, len(levels), outcomes)
        others = positions[:, 1:]
        first = np.broadcast_to(positions[:, :1], others.shape)
        comparison = Comparison(scale, others.ravel(), first.ravel())
        return replace(self, comparison=comparison, grid=self.grid | {variable: levels[1:]})

    def table(self, title: str, level: float, baseline: float | None = None) -> Averages:
        """The estimates with their intervals. An effect is also tested against its `baseline`."""
        estimate, notes = self.comparison.of(self.averages.values), []
        if np.isnan(estimate).all():
            raise NotEstimable(f"There is no estimate: {_NO_SUCH_COMBINATION}.")
        if np.isnan(estimate).any():
            notes.append(f"Where there is no estimate, {_NO_SUCH_COMBINATION}.")
        tail = tail_probability(level)
        try:
            uncertainty = self._uncertainty()
        except Unsupported as reason:
            notes.append(str(reason).splitlines()[0])
            blank = ["se", "lower", "upper"] + ([] if baseline is None else ["p_value"])
            columns = {"estimate": estimate} | dict.fromkeys(blank, np.full(len(estimate), np.nan))
        else:
            if uncertainty.draws is None:
                columns = self._wald_columns(estimate, uncertainty, level, baseline)
            else:
                columns = self._quantile_columns(estimate, uncertainty.draws, tail)
            if (np.isnan(columns["se"]) & ~np.isnan(estimate)).any():
                notes.append(
                    "A standard error is blank if one cluster or record alone determines much of "
                    "the estimate, or if some replicate leaves out all of its rows."
                )
            if not uncertainty.df:
                notes.append("There are no intervals: the design has no degrees of freedom.")
        if not np.isnan(columns["lower"]).all():
            title = f"{title}, with {100 * level:g}% intervals"
        table = Averages.of(pd.DataFrame(columns, self._index()), title, notes)
        table.baseline = baseline
        encoding = self.inference.model.encoding
        table.factors = tuple(
            name for name in encoding.kinds if name not in encoding.numeric_columns
        )
        return table

    def _uncertainty(self) -> Uncertainty:
        inference = self.inference
        if inference.answer.predictor:
            raise Unsupported(
                f"The fitter {quote(inference.spec.fitter)} makes its own predictions, so there "
                "are no standard errors."
            )
        if inference.robust and inference.robust.design_df is not None:
            return replace(inference.uncertainty, df=inference.robust.design_df)
        return inference.uncertainty

    def _wald_columns(
        self, estimate: Array, uncertainty: Uncertainty, level: float, baseline: float | None
    ) -> dict[str, Array]:
        model, averages = self.inference.model, self.averages
        gradients = (self.comparison.jacobian(averages.values) @ averages.gradients).tocsr()
        se = np.where(np.isnan(estimate), np.nan, for_dense_rows(uncertainty.delta, gradients))
        if self.is_sample:
            with_covariates = survey_errors(self.inference, averages, self.comparison)
            se = np.where(np.isnan(se), np.nan, with_covariates)
        uncertainty = uncertainty.for_contrasts(gradients)
        if baseline is None:
            columns = uncertainty.about(estimate, se, level, model.link)
            for end in ("lower", "upper"):
                columns[end] = columns[end].clip(*model.family.bounds)
            return columns
        link = LINKS["log" if self.comparison.scale == "ratio" else "identity"]
        with np.errstate(all="ignore"):
            centre = link.of(estimate)
            p_value = uncertainty.p_value(centre * link.slope(centre, estimate) / se)
        return uncertainty.about(estimate, se, level, link) | {"p_value": p_value}

    def _quantile_columns(self, estimate: Array, draws: Array, tail: float) -> dict[str, Array]:
        of_draws = self.comparison.of(self.averages.at_coefficients(self.population, draws))
        of_draws[np.isnan(estimate)] = np.nan
        lower, upper = np.quantile(of_draws, [tail, 1 - tail], axis=1)
        se = of_draws.std(axis=1, ddof=1)
        return {"estimate": estimate, "se": se, "lower": lower, "upper": upper}

    def _index(self) -> "pd.Index[Any]":
        axes, groups = dict(self.grid), self.averages.groups.keys
        if outcomes := self.inference.model.family.outcomes:
            axes[fresh_name("outcome", [*axes, *groups])] = list(outcomes)
        shape = [len(groups)] + [len(values) for values in axes.values()]
        places = np.indices(shape).reshape(len(shape), -1)
        labels = [
            pd.Index(column.take(places[0]), name=f"{name} (observed)" if name in axes else name)
            for name, column in groups.items()
        ]
        for (name, values), place in zip(axes.items(), places[1:], strict=True):
            labels.append(pd.Index(values, name=name).take(place))
        if not labels:
            return pd.Index(["all"], name="rows")
        return pd.MultiIndex.from_arrays(labels) if len(labels) > 1 else labels[0]


def _require_averages(inference: Inference) -> None:
    """A conditional prediction is also the average one only under the identity link."""
    if inference.answer.require_predictions() != "conditional":
        return
    link, groups = inference.model.link.name, inference.spec.groups
    if link != "identity" or inference.answer.predictor:
        subject = f"a value of {quote(groups)}" if groups else "a group"
        cause = "with the fitter's own model" if link == "identity" else f"under the {link} link"
        raise Unsupported(
            f"This fit predicts for {subject} whose own effect is 0, and {cause} that is not the "
            "average over them.\nHint: for averages, fit with cluster= in place of groups=."
        )


def _require_slope(inference: Inference, variable: str, scale: str) -> None:
    if not _is_smooth(inference, variable):
        obstacle = "it moves in steps"
    elif scale == "ratio":
        obstacle = "a slope is no ratio"
    elif inference.answer.predictor:
        obstacle = f"the predictions of the fitter {quote(inference.spec.fitter)} have no slope"
    else:
        return
    raise InvalidModel(
        f"{quote(variable)} is a number, and {obstacle}.\n"
        "Hint: name the values to compare, as in between=[1, 2]."
    )


def _predicted(inference: Inference) -> str:
    model = inference.model
    what = "each outcome" if model.family.outcomes else quote(model.layout.response)
    predicts = inference.answer.require_predictions()
    if predicts not in ("mean", "conditional"):
        return f"predicted {predicts} of {what}"
    return f"{'value' if model.units[0] == 'mean' else model.units[0]} of {what}"


def _grid(inference: Inference, variable: str | None, at: Any) -> Grid:
    """The values of each column in `at`. Bare values are those of the variable."""
    if variable is not None:
        _require_variable(inference, variable)
    if not (at is None or isinstance(at, Mapping)):
        if variable is None:
            raise InvalidOption('at= must map columns to values, as in at={"age": [40, 60]}.')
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
