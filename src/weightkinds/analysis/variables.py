"""A dataset's responses and covariates, in the one form that every tabulation reads."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from weightkinds.analysis.units import Part, Units, UsedRows
from weightkinds.blocks import Array
from weightkinds.conversion.grouping.groups import group
from weightkinds.display import quote, suggestion
from weightkinds.errors import InvalidOption, Unsupported
from weightkinds.expressions.level_order import level_order
from weightkinds.expressions.values import as_numbers, holds_labels, kind_of_values
from weightkinds.layouts import Layout
from weightkinds.records import Records
from weightkinds.records.base import or_ones
from weightkinds.validation import Dataset
from weightkinds.validation.columns import as_names
from weightkinds.validation.dataset import require_dataset, unpack

Names: TypeAlias = str | Iterable[Any]

MAX_LEVELS = 100

_OF_SURVEYS: "WeakKeyDictionary[Dataset[Layout], Variables]" = WeakKeyDictionary()


class Variables:
    """Finds a dataset's variables by name, and the rows and weights that each one is read with.

    Attributes:
        responses: The used rows of each response.
        covariate_rows: The used rows of the covariates.
    """

    def __init__(self, data: Dataset[Layout]) -> None:
        frame, records = unpack(data)
        self._frame, self._layout, self._covariates = frame, data.layout, data.covariates
        self._n_dropped = data.n_dropped
        of_response: dict[str, Records] = getattr(
            records, "responses", {data.layout.response: records}
        )
        self.responses = {
            name: UsedRows.of(layout, frame, of_response[name])
            for name, layout in data.layout.response_layouts().items()
        }
        self.covariate_rows = self._rows_for_covariates(records)

    @staticmethod
    def of(data: Dataset[Layout]) -> "Variables":
        """A dataset's variables. A survey's are kept, so that its design is worked out once."""
        require_dataset(data)
        if data.layout.survey is None:
            return Variables(data)
        if data not in _OF_SURVEYS:
            _OF_SURVEYS[data] = Variables(data)
        return _OF_SURVEYS[data]

    def notes(self, tabulated: Iterable[UsedRows]) -> list[str]:
        """What a reader must know about these rows, whatever the table."""
        notes = []
        if self._layout.survey and self._n_dropped:
            notes.append(
                f"A missing response or weight gave {self._n_dropped:,} of the "
                f"{len(self._frame):,} rows a weight of 0. Every figure describes only the rest of "
                "the population. To describe all of it, declare the table with wk.Rows."
            )
        if self.responses and any(used not in self.responses.values() for used in tabulated):
            notes.append(
                "The responses have different trials or exposures, so a covariate is counted "
                "once per row."
            )
        return notes

    def all_names(self) -> list[Any]:
        return [*self.responses, *self._covariates]

    def columns(self, given: Names) -> list[Any]:
        """The names of some columns, each of which must be a covariate or hold a response."""
        names, present = list(dict.fromkeys(as_names(given))), self._frame.columns.tolist()
        for name in names:
            if name not in present:
                hint = suggestion(name, dict.fromkeys([*present, *self.responses]))
                raise InvalidOption(f"There is no column {quote(name)}.\n{hint}")
            if name in self._layout.number_columns and self.response_of(name) is None:
                raise Unsupported(
                    f"{quote(name)} says what a row stands for, so it is not a variable of the "
                    "units.\nHint: to treat it as one, copy it with data.assign."
                )
        return names

    def named(self, given: Names) -> list[Any]:
        """The names of some variables. A column of a response stands for that response."""
        names = as_names(given)
        self.columns([name for name in names if name not in self.responses])
        return list(dict.fromkeys(self.response_of(name) or name for name in names))

    def response_of(self, name: Any) -> str | None:
        """The response that has this name or this column."""
        if name in self._covariates:
            return None
        if name in self.responses:
            return str(name)
        for response, used in self.responses.items():
            if name in used.layout.response_columns:
                return response
        return None

    def rows_of(self, name: Any) -> UsedRows:
        response = self.response_of(name)
        return self.covariate_rows if response is None else self.responses[response]

    def read(self, name: Any, units: Units) -> "Variable":
        """A variable, given the units of `rows_of(name)`."""
        used = self.rows_of(name)
        if self.response_of(name) is None:
            return _covariate(name, used, units)
        return _response(name, used, units)

    def _rows_for_covariates(self, records: Records) -> UsedRows:
        """Covariates have the responses' units if those agree, and else the rows' own weight."""
        views = list(self.responses.values())
        if views and all(_same_units(views[0], other) for other in views[1:]):
            # With an exposure the independent unit is the record, which claims less than trials.
            return next((view for view in views if view.exposure is not None), views[0])
        no_responses: dict[str, Any] = {"responses": {}}
        return UsedRows.of(self._layout, self._frame, replace(records, **no_responses))


def _same_units(first: UsedRows, second: UsedRows) -> bool:
    if not np.array_equal(first.marks, second.marks):
        return False
    rows = len(first.records)
    return np.array_equal(or_ones(first.records.units, rows), or_ones(second.records.units, rows))


@dataclass(frozen=True)
class Variable:
    """A variable has `values`, or `levels`, or neither and then perhaps a reason `why_not`.

    Attributes:
        name: Its name.
        used: The rows that it is read from.
        units: The units that have a value.
        is_response: Whether it is a response.
        missing: How many records of each group have no value.
        values: Each row's number. A response is on the scale of a fit's mean.
        scatter: Each group's sum of squares within its rows, if a row summarises several values.
        levels: Each level, with its part of the units. A binary response has only its event.
        why_not: Why it can only be counted.
    """

    name: Any
    used: UsedRows
    units: Units
    is_response: bool = False
    missing: Array | int = 0
    values: Array | None = None
    scatter: Array | None = None
    levels: list[tuple[Any, Part]] = field(default_factory=list)
    why_not: str = ""

    @property
    def is_binary_response(self) -> bool:
        return self.is_response and self.used.is_binary

    def is_indicator(self) -> bool:
        """Whether it is a covariate of only 0 and 1, so that its mean is a share."""
        if self.is_response or self.values is None:
            return False
        # The whole column decides, so that every subpopulation gets the same kind of interval.
        values = as_numbers(self.used.frame[self.name])
        return bool(((values == 0) | (values == 1) | np.isnan(values)).all())


def _response(name: Any, used: UsedRows, units: Units) -> Variable:
    variable, records, layout = Variable(name, used, units, True), used.records, used.layout
    if used.is_binary:
        event = layout.outcomes[-1] if layout.labelled else None
        return replace(variable, levels=[(event, units.with_outcome(records, records.amount))])
    if used.outcomes:
        labels = enumerate(layout.outcomes or range(used.outcomes))
        levels = [(label, units.with_outcome(records, records.count_of(k))) for k, label in labels]
        return replace(variable, levels=levels)
    scatter = None if records.scatter is None else units.groups.sum(records.scatter)
    values = records.on_mean_scale().astype(float, copy=False)
    return replace(variable, values=values, scatter=scatter)


def _covariate(name: Any, used: UsedRows, everyone: Units) -> Variable:
    """A row in which it is missing is left out of this variable alone."""
    column = used.pick(used.frame[name])
    kind = kind_of_values(column)
    values = as_numbers(column) if kind == "numbers" and not holds_labels(column) else None
    known = column.notna().to_numpy() if values is None else np.isfinite(values)
    units = everyone if known.all() else everyone.among(known)
    variable = Variable(name, used, units, missing=(everyone.n - units.n).astype(np.int64))
    if values is not None:
        if units is not everyone:
            demand = f"{quote(name)} must be finite to have a mean"
            used.require(~np.isinf(values), "finite", demand, {name: values})
            # These rows have no weight, so any finite value of a similar size will do.
            values = np.where(known, values, values[known.argmax()] if known.any() else 0)
        return replace(variable, values=values)
    if not known.any():
        return variable
    if not (holds_labels(column) or kind == "mixed values"):
        return replace(variable, why_not=f"{quote(name)} holds {kind}, which can only be counted.")
    labels, codes = level_codes(column)
    if len(labels) > MAX_LEVELS:
        why_not = f"{quote(name)} has {len(labels):,} levels, too many to list. by= can count them."
        return replace(variable, why_not=why_not)
    return replace(
        variable, levels=list(zip(labels, _parts(units, codes, len(labels)), strict=True))
    )


def _parts(units: Units, codes: Array, count: int) -> list[Part]:
    """The part of the units that has each code. One pass serves all the levels."""
    cells = group(pd.DataFrame({0: units.groups.codes, 1: codes}, copy=False), [0, 1])
    in_cells = replace(units, groups=cells)
    sums = np.zeros((count + 1, 3, len(units.groups)))
    found = np.column_stack([in_cells.n, in_cells.total, in_cells.squared_weights])
    sums[codes[cells.first], :, units.groups.codes[cells.first]] = found

    def row_weights(code: int) -> Array:
        return np.where(codes == code, units.full_weight, 0)

    return [
        Part(n, total, squared_weights, partial(row_weights, code))
        for code, (n, total, squared_weights) in enumerate(sums[:count])
    ]


def level_codes(column: "pd.Series[Any]") -> tuple[list[Any], Array]:
    """The levels in a fit's order, and each row's place among them. A missing value is last."""
    distinct = group(column.to_frame(0), [0])
    seen = column.take(distinct.first)
    if isinstance(seen.dtype, pd.ArrowDtype) and kind_of_values(seen) == "mixed values":
        # Arrow cannot sort UUIDs or nested values. A list or a struct is labelled by its text.
        values = seen.tolist()
        seen = pd.Series([v if isinstance(v, Hashable) else str(v) for v in values], dtype=object)
    levels = level_order(seen)
    places = {level: place for place, level in enumerate(levels)}
    codes = np.array([places.get(value, len(levels)) for value in seen.tolist()], np.int32)
    return levels, distinct.spread(codes)
