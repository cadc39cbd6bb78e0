"""Predictions, with their standard errors and confidence intervals.

A GLM predicts μ = link⁻¹(η), with η = x′β + offset. The interval is a Wald interval for η, whose
ends are then transformed, and the standard error of μ comes from the delta method (McCullagh and
Nelder 1989). With draws of β, both come from the prediction at each draw. A fitter that makes its
own predictions gives no intervals.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.conversion.grouping.groups import group, worth_pooling
from weightkinds.display import cell, listing, printable, quote, suggestion
from weightkinds.errors import InvalidData, InvalidModel, InvalidOption, NotEstimable, Unsupported
from weightkinds.expressions.values import as_numbers
from weightkinds.families.links import LINKS
from weightkinds.glm.design.matrix import DesignMatrix
from weightkinds.glm.design.stack import StackedDesign
from weightkinds.glm.fitting.answer import Predictor
from weightkinds.glm.inference.degrees_of_freedom import prediction_variances
from weightkinds.glm.inference.uncertainty import Uncertainty, tail_probability
from weightkinds.glm.model.model import Model, offset_of
from weightkinds.glm.model.rows import missing_values
from weightkinds.layouts import Layout
from weightkinds.rules.violation import BadRows, first_rows
from weightkinds.validation.report import Report, invalid_rows, report_on

Unit: TypeAlias = Literal["probability", "successes", "rate", "count", "mean", "link"]

# A combination of columns that is 0 in exact arithmetic stays below this share of its terms' size.
_COLLINEARITY_TOLERANCE = 1e-8
_DRAWN_VALUES_AT_ONCE = 1 << 22  # Rows times draws: 32 MB of floats.


@dataclass(frozen=True)
class LinearPredictors:
    """Some rows and their linear predictors.

    Attributes:
        stack: The design, in the working basis. Rows that repeat may be in it only once.
        eta: η for each row of `frame`.
        working_coef: The coefficients that gave it.
        spread: Gives each row of `frame` the value of its row of the design.
    """

    frame: pd.DataFrame
    stack: StackedDesign
    eta: Array
    working_coef: Array
    spread: Callable[[Array], Array] = np.asarray

    def errors(self, uncertainty: Uncertainty, slopes: Array | None = None) -> Array:
        """The standard errors of values with these derivatives by η. By default, those of η."""
        return uncertainty.errors(partial(prediction_variances, self.stack, self.spread, slopes))

    def with_df(self, uncertainty: Uncertainty, slopes: Array | None = None) -> Uncertainty:
        """The uncertainty, with the degrees of freedom of the values that `errors` describes."""
        return uncertainty.for_predictions(self.stack, self.spread, slopes)

    def at_draws(self, rows: Array, design_rows: Array, draws: Array) -> Array:
        """η of some rows at each draw of the working coefficients: predictors, rows, draws."""
        stack, shifts = self.stack, draws - self.working_coef
        X = stack.design.take(design_rows).matrix()
        eta = np.repeat(self.eta[:, rows, None], len(draws), axis=2)
        columns = X.shape[1]
        for predictor in range(stack.count):
            eta[predictor] += X @ shifts[:, predictor * columns : (predictor + 1) * columns].T
        eta[stack.count :] += shifts[:, stack.count * columns :].T[:, None, :]
        return eta


def linear(model: Model, working_coef: Array, frame: pd.DataFrame) -> LinearPredictors:
    """The linear predictors of new rows."""
    design, offset = _encode(model, frame)
    working = model.working(design)
    eta = model.eta(working, offset, working_coef)
    return LinearPredictors(frame, model.stack(working), eta, working_coef)


@dataclass(frozen=True)
class Request:
    """What to predict, and with what.

    The results are a dictionary: the `estimate` and, with an uncertainty, its `se`, `lower` and
    `upper`. Each has a row for each outcome, and a column for each row of the data.

    Attributes:
        source: The working coefficients, or the fitter's own predictor.
        unit: One of the model's units, or "link".
        name: What to call the predictions.
        uncertainty: None if no intervals are wanted.
        lenient: Whether a row that cannot be predicted gets NaN.
    """

    model: Model
    source: Array | Predictor
    unit: str
    name: str
    level: float = 0.95
    uncertainty: Uncertainty | None = None
    lenient: bool = False

    @classmethod
    def checked(
        cls, model: Model, source: Array | Predictor, predicts: str, unit: str | None, invalid: str
    ) -> Self:
        """A request without intervals, from a user's options."""
        is_mean = predicts in ("mean", "conditional")
        # Only a mean is proportional to the trials or the exposure.
        units = list(model.units if is_mean else model.units[:1])
        if not (model.family.outcomes or isinstance(source, Predictor)):
            units.append("link")
        if unit is None:
            unit = units[0]
        elif unit not in units:
            raise InvalidOption(f"unit= must be one of {listing(units)}, not {cell(unit)}.")
        if invalid not in ("raise", "missing"):
            raise InvalidOption(f'invalid= must be "raise" or "missing", not {cell(invalid)}.')
        name = unit if is_mean or unit == "link" else printable(predicts)
        return cls(model, source, unit, name, lenient=invalid == "missing")

    def with_intervals(self, level: float, uncertainty: Uncertainty) -> Self:
        tail_probability(level)  # It checks the level.
        return replace(self, level=level, uncertainty=uncertainty)

    @property
    def columns_needed(self) -> list[str]:
        """The columns that new rows must have."""
        sizes = self.model.layout.size_columns if self.unit in self.model.units[1:] else ()
        return [*self.model.columns, *sizes]

    def of_frame(self, frame: pd.DataFrame) -> dict[str, Array]:
        """Predict new rows."""
        if self.lenient:
            no_faults = report_on(frame, self.model.layout, [])
            return self.of_usable_rows(frame, no_faults)[0]
        return self._of_valid_rows(frame)

    def of_linear(self, rows: LinearPredictors) -> dict[str, Array]:
        """Predict rows whose linear predictors are known."""
        model, uncertainty = self.model, self.uncertainty
        on_link_scale = self.unit == "link"
        with np.errstate(all="ignore"):
            estimate = rows.eta if on_link_scale else self._possible(model.mean(rows.eta))
            if uncertainty is None:
                columns = {"estimate": estimate}
            elif uncertainty.draws is not None:
                columns = self._from_draws(rows, estimate, uncertainty.draws)
            elif on_link_scale:
                errors = rows.errors(uncertainty)
                columns = rows.with_df(uncertainty).interval(estimate, errors, self.level)
            else:
                columns = self._wald_intervals(rows, estimate, uncertainty)
        return self._in_unit(columns, rows.frame)

    def of_usable_rows(
        self, frame: pd.DataFrame, report: Report
    ) -> tuple[dict[str, Array], Report]:
        """Predict with NaN for the rows that cannot be predicted, and report on those.

        `report` has the faults that are known already. Each further fault sets its rows aside too,
        and the other rows are tried again.
        """
        while True:
            good = np.flatnonzero(~report.broken)
            rows = frame if report.ok else frame.take(good)
            try:
                found = self._of_valid_rows(rows)
                break
            except InvalidData as error:
                more = error.report
            except NotEstimable as error:
                if not error.rows:
                    raise
                marks = np.isin(np.arange(len(rows)), error.rows)
                demand = "the prediction must not depend on an aliased coefficient"
                more = self._report(rows, "estimable", demand, marks)
            report = report.with_faults(more, good)
        impossible = np.asarray(np.isnan(found["estimate"]).any(axis=0))
        if impossible.any():
            demand = f"the {self._maker} must give a mean that is possible"
            more = self._report(rows, "possible-mean", demand, impossible)
            report = report.with_faults(more, good)
        if len(good) == len(frame):
            return found, report
        padded = {name: np.full((len(each), len(frame)), np.nan) for name, each in found.items()}
        for name, values in padded.items():
            values[:, good] = found[name]
        return padded, report

    def table(self, columns: dict[str, Array], index: Any) -> "pd.Series[float] | pd.DataFrame":
        """The results as pandas objects."""
        if outcomes := self.model.family.outcomes:
            labels = pd.Index(outcomes, name="outcome")
            frames = {
                name: pd.DataFrame(values.T, index, labels) for name, values in columns.items()
            }
            return pd.concat(frames, axis=1) if self.uncertainty else frames["estimate"]
        if self.uncertainty is None:
            return pd.Series(columns["estimate"][0], index, name=self.name, copy=False)
        return pd.DataFrame({name: each[0] for name, each in columns.items()}, index, copy=False)

    def _of_valid_rows(self, frame: pd.DataFrame) -> dict[str, Array]:
        if not isinstance(self.source, Predictor):
            return self.of_linear(linear(self.model, self.source, frame))
        mean = _own_predictions(self.model, self.source, frame)
        return self._in_unit({"estimate": self._possible(mean)}, frame)

    def _wald_intervals(
        self, rows: LinearPredictors, mean: Array, uncertainty: Uncertainty
    ) -> dict[str, Array]:
        model = self.model
        if model.family.outcomes:
            slopes = model.slopes(rows.eta)
            errors = rows.errors(uncertainty, slopes)
            return rows.with_df(uncertainty, slopes).about(mean, errors, self.level, LINKS["logit"])
        impossible = np.isnan(mean)
        eta = np.where(impossible, np.nan, rows.eta)
        errors = np.where(impossible, np.nan, rows.errors(uncertainty))
        columns = rows.with_df(uncertainty).interval(eta, errors, self.level, model.link)
        for end in ("lower", "upper"):
            columns[end] = columns[end].clip(*model.family.bounds)
        return columns

    def _from_draws(
        self, rows: LinearPredictors, estimate: Array, draws: Array
    ) -> dict[str, Array]:
        """The standard deviation and the quantiles of each row's prediction, over the draws."""
        # Rows with the same row of the design have the same prediction.
        design_row = rows.spread(np.arange(rows.stack.design.rows))
        design_rows, first, place = np.unique(design_row, return_index=True, return_inverse=True)
        figures = np.empty((3, len(estimate), len(first)))
        step = max(_DRAWN_VALUES_AT_ONCE // (len(draws) * len(rows.eta)), 1)
        for start in range(0, len(first), step):
            block = slice(start, start + step)
            values = rows.at_draws(first[block], design_rows[block], draws)
            if self.unit != "link":
                means = self.model.mean(values.reshape(len(values), -1))
                values = means.reshape(len(means), -1, len(draws)).clip(*self.model.family.bounds)
            figures[0, :, block] = values.std(axis=-1, ddof=1)
            figures[1:, :, block] = np.quantile(values, tails(self.level), axis=-1)
        se, lower, upper = np.where(np.isnan(estimate), np.nan, figures[:, :, place])
        return {"estimate": estimate, "se": se, "lower": lower, "upper": upper}

    def _in_unit(self, columns: dict[str, Array], frame: pd.DataFrame) -> dict[str, Array]:
        if self.unit not in self.model.units[1:]:
            return columns
        size = _sizes(self.model.layout, frame, self.unit)
        return {name: size * values for name, values in columns.items()}

    def _possible(self, mean: Array) -> Array:
        impossible = np.asarray(~self.model.family.allows(mean).all(axis=0))
        if not impossible.any():
            return mean
        if self.lenient:
            return np.where(impossible, np.nan, mean)
        row = first_rows(impossible)[0]
        raise Unsupported(
            f"The {self._maker} gives row {row} the impossible mean {mean[0, row]:.4g}: the model "
            "does not reach that far."
        )

    @property
    def _maker(self) -> str:
        if isinstance(self.source, Predictor):
            return f"fitter {quote(self.source.fitter.name)}"
        return f"{self.model.link.name} link"

    def _report(self, rows: pd.DataFrame, rule: str, demand: str, marks: Array) -> Report:
        fault = BadRows(rule, self.model.columns, demand, marks)
        return report_on(rows, self.model.layout, [fault])


def tails(level: float) -> list[float]:
    """The quantiles at which an equal-tailed interval ends."""
    tail = tail_probability(level)
    return [tail, 1 - tail]


def _require_predictor_columns(
    frame: pd.DataFrame, names: list[str], what: str = "The prediction"
) -> None:
    present = frame.columns.tolist()
    for name in names:
        if present.count(name) != 1:
            raise InvalidModel(
                f"{what} needs one column named {quote(name)}.\n{suggestion(name, present)}"
            )


def _encode(model: Model, frame: pd.DataFrame) -> tuple[DesignMatrix, Array | None]:
    """The design and the offset of new rows."""
    _require_predictor_columns(frame, model.columns)
    if faults := missing_values(frame, model.columns):
        raise invalid_rows(frame, model.layout, faults)
    try:
        design, offset = model.encoding.design(frame), offset_of(model.offset, frame)
    except BadRows as fault:
        raise invalid_rows(frame, model.layout, [fault]) from None
    _require_estimable(design, model.null)
    return design, offset


def _own_predictions(model: Model, predictor: Predictor, frame: pd.DataFrame) -> Array:
    """A learner is slow beside grouping, so it predicts each distinct row only once."""
    design, offset = _encode(model, frame)
    if not (len(frame) and worth_pooling(frame, model.columns)):
        return predictor.mean(model, design, offset)
    groups = group(frame, model.columns)
    first = groups.first
    means = predictor.mean(model, design.take(first), None if offset is None else offset[first])
    return np.array([groups.spread(of_outcome) for of_outcome in means])


def _sizes(layout: Layout, frame: pd.DataFrame, unit: str) -> Array | float:
    """Each row's trials or exposure."""
    if not layout.size_columns:
        return 1.0
    _require_predictor_columns(
        frame, list(layout.size_columns), f'A prediction in the unit "{unit}"'
    )
    total = np.zeros(len(frame))
    for name in layout.size_columns:
        values = as_numbers(frame[name])
        bad = ~np.isfinite(values) | (values < 0)
        if bad.any():
            demand = f"{quote(name)} must be a finite number, and not negative"
            raise invalid_rows(frame, layout, [BadRows("non-negative", [name], demand, bad)])
        total += values
    return total


def _require_estimable(design: DesignMatrix, null: Array) -> None:
    """A row that breaks a dependency among the columns would need a dropped coefficient."""
    for combination in null.T:
        allowed = _COLLINEARITY_TOLERANCE * design.bounds.bound(combination)
        breaks = np.abs(design.times(combination)) > allowed
        if breaks.any():
            rows = np.flatnonzero(breaks).tolist()
            raise NotEstimable(
                f"Row {rows[0]} cannot be predicted: the data had no such combination of "
                "covariates, so its mean depends on an aliased coefficient.",
                rows=rows,
            )
