"""Predictions, with their errors and intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import cell, listing, quote, suggestion
from weightkinds.errors import InvalidData, InvalidModel, NotEstimable, Unsupported
from weightkinds.expressions.values import as_numbers
from weightkinds.families.links import LINKS
from weightkinds.glm.design.matrix import Design
from weightkinds.glm.design.stack import Stack
from weightkinds.glm.inference.uncertainty import Uncertainty
from weightkinds.glm.model.model import Model, offset_of
from weightkinds.glm.model.rows import missing_values
from weightkinds.layouts import Layout
from weightkinds.rules.violation import BadRows, first_rows
from weightkinds.validation.report import Report, invalid_rows, report_on


@dataclass(frozen=True)
class Linear:
    """Some rows and their η. `spread` gives each row the value of its row of the `stack`."""

    frame: pd.DataFrame
    stack: Stack
    eta: Array
    spread: Callable[[Array], Array] = np.asarray

    def errors(self, uncertainty: Uncertainty, slopes: Array | None = None) -> Array:
        """The errors of values with these derivatives by η; by default, of the first η itself."""

        def variances(matrix: Any) -> Array:
            of_eta = self.spread(self.stack.quadratic(matrix))
            if slopes is None:
                return of_eta[0, :1]
            return np.asarray(np.einsum("cki,kmi,cmi->ci", slopes, of_eta, slopes))

        return uncertainty.errors(variances)


def linear(model: Model, working_coef: Array, frame: pd.DataFrame) -> Linear:
    """The linear predictors of new rows."""
    require_columns(frame, model.columns)
    if faults := missing_values(frame, model.columns):
        raise invalid_rows(frame, model.layout, faults)
    try:
        design, offset = model.encoding.design(frame), offset_of(model.offset, frame)
    except BadRows as fault:
        raise invalid_rows(frame, model.layout, [fault]) from None
    _require_estimable(design, model.null)
    working = model.working(design)
    return Linear(frame, model.stack(working), model.eta(working, offset, working_coef))


@dataclass(frozen=True)
class Request:
    """What to predict: in which unit and, with an `uncertainty`, at which level.

    If `lenient`, a row that cannot be predicted gets NaN.
    """

    model: Model
    unit: str
    level: float
    uncertainty: Uncertainty | None
    lenient: bool = False

    @classmethod
    def of(
        cls,
        model: Model,
        unit: str | None,
        level: float | None,
        uncertainty: Callable[[], Uncertainty],
        invalid: str = "raise",
    ) -> Self:
        units = model.units if model.family.outcomes else (*model.units, "link")
        if unit not in (None, *units):
            raise InvalidModel(f"unit= must be one of {listing(units)}, not {cell(unit)}.")
        if invalid not in ("raise", "missing"):
            raise InvalidModel(f'invalid= must be "raise" or "missing", not {cell(invalid)}.')
        errors = None if level is None else uncertainty()
        return cls(model, unit or units[0], level or 0.0, errors, invalid == "missing")

    def of_frame(self, working_coef: Array, frame: pd.DataFrame) -> dict[str, Array]:
        """`columns` for new rows."""
        if self.lenient:
            no_faults = report_on(frame, self.model.layout, [])
            return self.where_possible(working_coef, frame, no_faults)[0]
        return self.columns(linear(self.model, working_coef, frame))

    def where_possible(
        self, working_coef: Array, frame: pd.DataFrame, report: Report
    ) -> tuple[dict[str, Array], Report]:
        """`columns` with NaN for the rows that cannot be predicted, and the report on those.

        `report` has the faults that are known already. Each further one sets its rows aside too,
        and the rest are tried again.
        """
        model = self.model
        while True:
            good = np.flatnonzero(~report.broken)
            rows = frame if report.ok else frame.take(good)
            try:
                found = self.columns(linear(model, working_coef, rows))
                break
            except InvalidData as error:
                more = error.report
            except NotEstimable as error:
                marks = np.isin(np.arange(len(rows)), error.rows)
                demand = "the prediction must not depend on an aliased coefficient"
                more = self._blame(rows, "estimable", demand, marks)
            report = report.with_faults(more, good)
        if (impossible := np.asarray(np.isnan(found["estimate"]).any(axis=0))).any():
            demand = f"the {model.link.name} link must give a mean that is possible"
            more = self._blame(rows, "possible-mean", demand, impossible)
            report = report.with_faults(more, good)
        if len(good) == len(frame):
            return found, report
        wide = {name: np.full((len(each), len(frame)), np.nan) for name, each in found.items()}
        for name, values in wide.items():
            values[:, good] = found[name]
        return wide, report

    def _blame(self, rows: pd.DataFrame, rule: str, demand: str, marks: Array) -> Report:
        fault = BadRows(rule, self.model.columns, demand, marks)
        return report_on(rows, self.model.layout, [fault])

    def table(self, columns: dict[str, Array], index: Any) -> "pd.Series[float] | pd.DataFrame":
        if outcomes := self.model.family.outcomes:
            labels = pd.Index(outcomes, name="outcome")
            frames = {
                name: pd.DataFrame(values.T, index, labels) for name, values in columns.items()
            }
            return pd.concat(frames, axis=1) if self.uncertainty else frames["estimate"]
        if self.uncertainty is None:
            return pd.Series(columns["estimate"][0], index, name=self.unit, copy=False)
        return pd.DataFrame({name: each[0] for name, each in columns.items()}, index, copy=False)

    def columns(self, rows: Linear) -> dict[str, Array]:
        """The `estimate` and, at a level, its `se`, `lower` and `upper`: a row for each outcome."""
        model, uncertainty = self.model, self.uncertainty
        if self.unit == "link":
            if uncertainty is None:
                return {"estimate": rows.eta}
            return uncertainty.interval(rows.eta, rows.errors(uncertainty), self.level)
        sized = self.unit in model.units[1:]
        size = _sizes(model.layout, rows.frame, self.unit) if sized else 1.0
        with np.errstate(all="ignore"):
            mean = self._possible(model.mean(rows.eta))
            columns = {"estimate": mean}
            if uncertainty and model.family.outcomes:
                errors = rows.errors(uncertainty, model.slopes(rows.eta))
                columns = uncertainty.about(mean, errors, self.level, LINKS["logit"])
            elif uncertainty:
                blank = 0 * mean
                eta, errors = rows.eta + blank, rows.errors(uncertainty) + blank
                columns = uncertainty.interval(eta, errors, self.level, model.link)
                for end in ("lower", "upper"):
                    columns[end] = columns[end].clip(*model.family.bounds)
        return {name: size * values for name, values in columns.items()}

    def _possible(self, mean: Array) -> Array:
        if (impossible := np.asarray(~self.model.family.allows(mean).all(axis=0))).any():
            row = first_rows(impossible)[0]
            if self.lenient:
                return np.where(impossible, np.nan, mean)
            raise Unsupported(
                f"The {self.model.link.name} link gives row {row} the impossible mean "
                f"{mean[0, row]:.4g}: the model does not reach that far."
            )
        return mean


def _sizes(layout: Layout, frame: pd.DataFrame, unit: str) -> Any:
    """Each row's trials or exposure."""
    require_columns(frame, list(layout.size_columns), f'A prediction in the unit "{unit}"')
    total = np.zeros(len(frame)) if layout.size_columns else 1.0
    for name in layout.size_columns:
        values = as_numbers(frame[name])
        if (bad := ~((values >= 0) & (values < np.inf))).any():
            demand = f"{quote(name)} must be a finite number, and not negative"
            raise invalid_rows(frame, layout, [BadRows("non-negative", [name], demand, bad)])
        total += values
    return total


def require_columns(frame: pd.DataFrame, names: list[str], what: str = "The prediction") -> None:
    present = frame.columns.tolist()
    for name in names:
        if present.count(name) != 1:
            raise InvalidModel(
                f"{what} needs one column named {quote(name)}.\n{suggestion(name, present)}"
            )


def _require_estimable(design: Design, null: Array) -> None:
    """A row that breaks a dependency among the columns would rest on a dropped coefficient."""
    for combination in null.T:
        beyond = np.abs(design.times(combination)) > 1e-8 * design.extent.bound(combination)
        if beyond.any():
            rows = np.flatnonzero(beyond).tolist()
            raise NotEstimable(
                f"Row {rows[0]} cannot be predicted: the data had no such combination of "
                "covariates, so its mean depends on an aliased coefficient.",
                rows=rows,
            )
