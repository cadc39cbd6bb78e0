"""A formula's factors on actual rows: columns of numbers, or the codes of levels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from scipy import sparse

from weightkinds.blocks import Array, extremes
from weightkinds.caching import cached_property
from weightkinds.display import listing, quote
from weightkinds.errors import TooLarge
from weightkinds.formula.expressions import Expression
from weightkinds.formula.parsing import MOST_COLUMNS
from weightkinds.formula.values import Categories, Scope, Undefined, as_numbers, holds_labels
from weightkinds.grouping.groups import group
from weightkinds.rules.violation import BadRows


@dataclass(frozen=True)
class Numeric:
    """One or more columns, with the largest absolute value of each."""

    names: list[str]
    columns: list[Array]
    reaches: list[float]


@dataclass(frozen=True)
class Levels:
    """The levels that a factor has in a fit, and their contrasts."""

    expression: Expression
    values: list[Any]
    contrasts: Any

    def coding(self, reduced: bool) -> tuple[list[str], Any]:
        """The name of each column, and its value at each level."""
        return self._reduced if reduced else self._code(False)

    @cached_property
    def _reduced(self) -> tuple[list[str], Any]:
        return self._code(True) if len(self.values) > 1 else ([], sparse.csr_array((1, 0)))

    def _code(self, reduced: bool) -> tuple[list[str], Any]:
        try:
            matrix = self.contrasts.get_coding_matrix(self.values, reduced, sparse=True)
            fields = self.contrasts.get_coding_column_names(self.values, reduced)
            if matrix.shape[0] != len(self.values):
                raise ValueError(f"the contrasts need a row for each of {len(self.values)} levels")
            matrix = sparse.csr_array(matrix, dtype=float)
        except (ValueError, TypeError, IndexError) as error:
            raise self.expression.failure(error) from error
        pattern = self.contrasts.get_factor_format(self.values, reduced)
        return [pattern.format(name=self.expression.text, field=each) for each in fields], matrix


@dataclass(frozen=True)
class Coded:
    levels: Levels
    codes: Array


def evaluate(expression: Expression, scope: Scope, known: Levels | None) -> Numeric | Coded:
    """`known` has the levels from the fit, if these are new rows and the factor had levels."""
    try:
        value = expression.evaluate(scope)
        learning = scope.counts is not None
        if isinstance(value, pd.Series) and (holds_labels(value) if learning else known):
            value = Categories(value)
        if isinstance(value, Categories):
            return _coded(expression, value, known)
        return _numeric(expression, value, len(scope.frame))
    except Undefined as fault:
        demand = f"{quote(expression.text)} must be a finite number"
        marks = np.broadcast_to(fault.marks, len(scope.frame))
        if not expression.columns:
            raise expression.failure(ValueError("it is not a finite number")) from None
        raise BadRows("finite-term", expression.columns, demand, marks) from None
    except (TypeError, ValueError) as error:
        raise expression.failure(error) from error


def _numeric(expression: Expression, value: Any, rows: int) -> Numeric:
    if isinstance(value, dict):
        named = {f"{expression.text}[{name}]": column for name, column in value.items()}
    else:
        named = {expression.text: np.broadcast_to(as_numbers(value), rows)}
    reaches = [float(np.abs(extremes(each)).max()) if rows else 0.0 for each in named.values()]
    if not np.isfinite(reaches).all():
        raise Undefined(np.asarray(~np.isfinite(list(named.values())).all(axis=0)))
    return Numeric(list(named), list(named.values()), reaches)


def _coded(expression: Expression, factor: Categories, known: Levels | None) -> Coded:
    groups = group(factor.values.to_frame("level"), ["level"])
    if known is None and len(groups) > MOST_COLUMNS:
        raise too_wide(expression.text, len(groups))
    seen = factor.values.take(groups.first)
    levels = known or _learn(expression, factor, seen)
    places = {level: place for place, level in enumerate(levels.values)}
    codes = np.array([places.get(level, -1) for level in seen.tolist()], np.int16)
    if (codes < 0).any():
        demand = f"{quote(expression.text)} must be one of {listing(levels.values)}"
        raise BadRows("known-level", expression.columns, demand, groups.spread(codes < 0))
    return Coded(levels, groups.spread(codes))


def _learn(expression: Expression, factor: Categories, seen: "pd.Series[Any]") -> Levels:
    values = list(dict.fromkeys(seen.tolist()))
    if factor.levels is not None:
        present = set(values)
        values = [level for level in dict.fromkeys(factor.levels) if level in present]
    elif isinstance(seen.dtype, pd.CategoricalDtype):
        values = seen.sort_values().tolist()
    else:
        try:
            values.sort()
        except TypeError:
            values.sort(key=str)
    contrasts = TreatmentContrasts() if factor.contrasts is None else factor.contrasts
    if not isinstance(contrasts, Contrasts):
        contrasts = CustomContrasts(contrasts)
    return Levels(expression, values, contrasts)


def too_wide(term: str, columns: int) -> TooLarge:
    return TooLarge(
        f"The term {quote(term)} brings the design to about {columns:,} columns. The limit is "
        f"{MOST_COLUMNS:,}.\nHint: an identifier is not a category. To allow for the rows that "
        "share one, pass it as cluster=."
    )
