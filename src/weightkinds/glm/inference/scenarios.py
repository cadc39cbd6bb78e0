"""Predictions under scenarios, and their sums over a population.

A scenario sets some columns to one value in every row. Its predictive margin is

    Σ uᵢ μ(xᵢ) / Σ uᵢ,    with the gradient    Σ uᵢ μ′(xᵢ) xᵢ / Σ uᵢ,

where the row i stands for uᵢ units. The terms that use none of those columns are the same in all
scenarios, so one pass over these terms serves many.

Reference: Graubard and Korn (1999), Predictive margins with survey data, Biometrics 55.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from weightkinds.blocks import Array
from weightkinds.conversion.assembly import concatenate
from weightkinds.conversion.grouping.groups import group
from weightkinds.display import cell, quote
from weightkinds.engines.batches import add
from weightkinds.errors import InvalidModel, TooLarge, Unsupported
from weightkinds.glm.design.matrix import DesignBlock, DesignMatrix
from weightkinds.glm.design.stack import StackedDesign
from weightkinds.glm.fitting.answer import Predictor
from weightkinds.glm.inference.population import Population, terms_using
from weightkinds.glm.model.model import Model, offset_of
from weightkinds.rules.violation import BadRows

_MAX_AVERAGES = 10_000
_MAX_GRADIENT_ENTRIES = 50_000_000  # 600 MB, with their positions.
_SCENARIOS_IN_A_PASS = 16
_BROKEN_DEPENDENCY = 1e-8  # As a share of the terms that should cancel; less is rounding error.

Setting: TypeAlias = Mapping[str, Any]  # The value of each column that a scenario sets.


@dataclass(frozen=True)
class GroupSums:
    """Sums of predictions, each times its row's units.

    Attributes:
        keys: The labels of the groups.
        units: Each group's units.
        totals: Groups × (scenarios and outcomes). NaN if it depends on an aliased coefficient.
        gradients: A sparse row for each of the totals, by the working coefficients.
    """

    keys: pd.DataFrame
    units: Array
    totals: Array
    gradients: Any

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        """The sums of several batches."""
        keys = concatenate([part.keys for part in parts])
        groups = group(keys, list(keys.columns))
        adding = summing_matrix(groups.codes, len(groups))
        totals = adding @ np.vstack([part.totals for part in parts])
        each_total = sparse.kron(adding, sparse.eye_array(totals.shape[1]), format="csr")
        gradients = each_total @ sparse.vstack([part.gradients for part in parts], format="csr")
        _require_few_entries(gradients.nnz)
        units = adding @ np.concatenate([part.units for part in parts])
        return cls(keys.take(groups.first), units, totals, gradients)


class _Changes(NamedTuple):
    """The terms that a scenario changes, its offset, and the design's slope if that is wanted."""

    design: DesignMatrix
    offset: Array | None
    slope: DesignMatrix | None
    estimable: bool


@dataclass(frozen=True)
class Scenarios:
    """What to average.

    Attributes:
        model: The model.
        predictor: The fitter's own predictions. If it is None, they come from `working_coef`.
        working_coef: The coefficients, in the working basis.
        settings: The scenarios. All set the same columns.
        by: The columns whose values are the groups.
        slope: A column. If given, the slope of the mean in it takes the place of the mean.
    """

    model: Model
    predictor: Predictor | None
    working_coef: Array
    settings: Sequence[Setting]
    by: list[str]
    slope: str | None = None

    @property
    def outcomes(self) -> int:
        """How many predictions each row has."""
        return len(self.model.family.outcomes) or 1

    def sums(self, population: Population) -> GroupSums:
        """The sums of one batch."""
        groups = group(population.rows, self.by)
        require_few(len(groups) * len(self.settings))
        keys, units = population.rows[self.by].take(groups.first), groups.sum(population.units)
        # The units of each group in each pattern.
        places = (groups.codes, population.pattern_of_row)
        if len(groups) == 1:
            table = sparse.csr_array(np.bincount(places[1], population.units)[None])
        else:
            table = sparse.csr_array((population.units, places))
        if self.predictor:
            means = [self._own_predictions(population.patterns, each) for each in self.settings]
            totals = np.hstack([table @ mean for mean in means])
            return GroupSums(keys, units, totals, sparse.csr_array((totals.size, 0)))
        pieces, gradients, entries = [], [], 0
        for start, stop in zip(table.indptr[:-1], table.indptr[1:], strict=True):
            patterns = population.patterns
            if stop - start < len(patterns):
                patterns = patterns.take(table.indices[start:stop])
            for sums in self._sums_with_gradients(patterns, table.data[start:stop]):
                pieces.append(sums[:, 0].copy())
                gradients.append(sparse.csr_array(sums[:, 1:]))
                entries += gradients[-1].nnz
                _require_few_entries(entries)
        totals = np.concatenate(pieces).reshape(len(groups), -1)
        return GroupSums(keys, units, totals, sparse.vstack(gradients, format="csr"))

    def merge(self, parts: Sequence[GroupSums]) -> GroupSums:
        """The sums of several batches."""
        merged = GroupSums.merge(parts)
        require_few(len(merged.keys) * len(self.settings))
        return merged

    def predictions(self, patterns: pd.DataFrame, setting: Setting) -> Callable[[Array], Array]:
        """A function from rows of working coefficients to outcomes × patterns × those rows."""
        model, count = self.model, self.model.family.predictors
        everything = [True] * len(model.encoding.formula.terms)
        changes = self._changes(patterns, None, everything, setting)

        def predict(coefs: Array) -> Array:
            eta = linear_predictors(model.stack(changes.design), coefs)
            if changes.offset is not None:
                eta[:count] += changes.offset[:, None]
            shape = (self.outcomes, *eta.shape[1:])
            eta = eta.reshape(len(eta), -1)
            if changes.slope is None:
                return model.mean(eta).reshape(shape)
            eta_slope = linear_predictors(model.stack(changes.slope), coefs)[:count]
            if self.slope == model.offset:
                eta_slope += 1
            by_eta = model.slopes(eta)[:, :count]
            return np.asarray((by_eta * eta_slope.reshape(count, -1)).sum(axis=1).reshape(shape))

        return predict

    def _own_predictions(self, patterns: pd.DataFrame, setting: Setting) -> Array:
        """Patterns × outcomes."""
        assert self.predictor is not None
        model, frame = self.model, _with_setting(patterns, setting)
        with _explaining_bad_values(setting):
            design, offset = model.encoding.design(frame), offset_of(model.offset, frame)
        if not _keeps_dependencies(model.null, [design]):
            return np.full((len(frame), self.outcomes), np.nan)
        return self.predictor.mean(model, design, offset).T

    def _sums_with_gradients(self, frame: pd.DataFrame, units: Array) -> Iterator[Array]:
        """For a few scenarios at a time, a row for each outcome: the sum, then its gradient."""
        model, changed = self.model, set(self.settings[0])
        formula, changing = model.encoding.formula, terms_using(model, changed)
        fixed = model.encoding.design(frame, [not each for each in changing])
        read = set() if model.offset is None else {model.offset}
        for term in compress(formula.terms, changing):
            read.update(name for index in term for name in formula.factors[index].columns)
        if not self.slope and read <= changed:
            frame = frame[:1]  # The changing terms are the same in every row.
        working = model.working(fixed)
        for start in range(0, len(self.settings), _SCENARIOS_IN_A_PASS):
            settings = self.settings[start : start + _SCENARIOS_IN_A_PASS]
            changes = [self._changes(frame, fixed, changing, setting) for setting in settings]
            yield self._accumulate(working, changes, units)

    def _changes(
        self, frame: pd.DataFrame, fixed: DesignMatrix | None, terms: list[bool], setting: Setting
    ) -> _Changes:
        model, slope = self.model, None
        frame = _with_setting(frame, setting)
        with _explaining_bad_values(setting):
            design = model.encoding.design(frame, terms)
            offset = offset_of(model.offset, frame)
            if self.slope in model.encoding.formula.columns:
                slope = model.encoding.slope(frame, str(self.slope))
            elif self.slope:  # It is the offset, which is in no term.
                slope = model.encoding.design(frame, [False] * len(terms))
        estimable = _keeps_dependencies(model.null, [design] if fixed is None else [fixed, design])
        if slope is not None:
            estimable = estimable and _keeps_dependencies(model.null, [slope])
            slope = model.working(slope)
        return _Changes(model.working(design), offset, slope, estimable)

    def _accumulate(self, fixed: DesignMatrix, scenarios: list[_Changes], units: Array) -> Array:
        stack = self.model.stack(fixed)
        fixed_eta = stack.predictors(self.working_coef)

        def of_block(block: DesignBlock) -> Array:
            eta, weight = fixed_eta(block), units[block.rows]
            return np.vstack([self._of_block(fixed, block, eta, weight, s) for s in scenarios])

        return np.asarray(add(list(fixed.over_blocks(of_block, stack.dimension**2))))

    def _of_block(
        self, fixed: DesignMatrix, block: DesignBlock, eta: Array, units: Array, changes: _Changes
    ) -> Array:
        """One scenario's sum and gradient for each outcome. `eta` is that of the `fixed` terms."""
        model, count = self.model, self.model.family.predictors
        if not changes.estimable:
            return np.column_stack(
                [np.full(self.outcomes, np.nan), np.zeros((self.outcomes, model.rank))]
            )
        changed_block, changed_eta = self._terms_at(changes.design, block.rows)
        eta = eta + changed_eta
        if changes.offset is not None:
            eta[:count] += changes.offset[changed_block.rows]
        mean, by_eta = model.mean(eta), model.slopes(eta) * units
        _require_possible(model, mean)
        total, gradient = mean @ units, np.zeros(1)
        if changes.slope is not None:
            slope_block, eta_slope = self._terms_at(changes.slope, block.rows)
            if self.slope == model.offset:
                eta_slope[:count] += 1
            total = np.einsum("cki,ki->c", by_eta, eta_slope)
            gradient = _gradient(changes.slope, slope_block, by_eta[:, :count])
            second = model.apply(model.family.second_derivative, eta, eta_slope)
            by_eta = second.reshape(by_eta.shape) * units
        gradient = gradient + _gradient(fixed, block, by_eta[:, :count])
        gradient = gradient + _gradient(changes.design, changed_block, by_eta[:, :count])
        return np.column_stack([total, gradient, by_eta[:, count:].sum(axis=-1)])

    def _terms_at(self, design: DesignMatrix, rows: slice) -> tuple[DesignBlock, Array]:
        """A block of some terms, and their part of η. A design of one row stands for every row."""
        stack = self.model.stack(design)
        without_constants = self.working_coef.copy()
        without_constants[stack.size - stack.constants :] = 0
        block = DesignBlock(design, rows if design.rows > 1 else slice(0, 1))
        return block, stack.predictors(without_constants)(block)


def linear_predictors(stack: StackedDesign, coefs: Array) -> Array:
    """η at each row of `coefs`, without the offset: predictors × patterns × rows of `coefs`."""
    design, slopes = stack.design, stack.size - stack.constants
    eta = np.empty((stack.dimension, design.rows, len(coefs)))
    for k, of_predictor in enumerate(np.split(coefs[:, :slopes], stack.count, axis=1)):
        eta[k] = DesignMatrix(design.rows, design.parts, design.coding @ of_predictor.T).matrix()
    eta[stack.count :] = coefs[:, slopes:].T[:, None]
    return eta


def summing_matrix(codes: Array, count: int) -> Any:
    """The sparse matrix that adds up the rows of each of `count` groups."""
    entries: Any = (np.ones(len(codes)), codes, np.arange(len(codes) + 1))
    return sparse.csc_array(entries, shape=(count, len(codes)))


def require_few(averages: int) -> None:
    """Refuse a table with too many rows."""
    if averages > _MAX_AVERAGES:
        raise TooLarge(
            f"That would be {averages:,} averages, and the limit is {_MAX_AVERAGES:,}.\n"
            "Hint: give at= fewer values, or by= a column with fewer."
        )


def _require_few_entries(entries: int) -> None:
    if entries > _MAX_GRADIENT_ENTRIES:
        raise TooLarge(
            "The standard errors of these averages need too much memory: the number of averages "
            f"times the coefficients that each involves is over {_MAX_GRADIENT_ENTRIES:,}.\n"
            "Hint: ask for some of the values in at= at a time, or for fewer groups in by=."
        )


def _gradient(design: DesignMatrix, block: DesignBlock, by_eta: Array) -> Array:
    """For each outcome, the gradient through one design, from the derivatives by η."""
    if design.rows == 1:
        by_eta = by_eta.sum(axis=-1, keepdims=True)
    found = [[block.dot(each) @ design.coding for each in outcome] for outcome in by_eta]
    return np.reshape(found, (len(by_eta), -1))


def _with_setting(frame: pd.DataFrame, setting: Setting) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for name, value in setting.items():
        one = pd.Series([value], dtype="category" if isinstance(value, str) else None)
        frame[name] = one.array.repeat(len(frame))
    return frame


@contextmanager
def _explaining_bad_values(setting: Setting) -> Iterator[None]:
    try:
        yield
    except BadRows as fault:
        values = ", ".join(f"{quote(name)} is {cell(value)}" for name, value in setting.items())
        where = f" where {values}" if values else ""
        raise InvalidModel(f"There is no average{where}: {fault.demand}.") from None


def _keeps_dependencies(null: Array, designs: list[DesignMatrix]) -> bool:
    """Whether the sum of the designs has the fitted rows' dependencies among its columns.

    A random combination of the dependencies stands for them all.
    """
    if not null.size:
        return True
    bounds = np.array([sum(design.bounds.bound(each) for design in designs) for each in null.T])
    shares = np.random.default_rng(0).uniform(1, 2, len(bounds)) / np.where(bounds, bounds, 1)
    left_over = add([design.times(null @ shares) for design in designs])
    return bool(np.abs(left_over).max() <= _BROKEN_DEPENDENCY)


def _require_possible(model: Model, mean: Array) -> None:
    for extreme in (mean.min(), mean.max()):
        if not model.family.allows(extreme):
            raise Unsupported(
                f"The {model.link.name} link gives a row the impossible mean {extreme:.4g} there: "
                "the model does not reach that far."
            )
