"""The mean of every row under some scenarios, summed with its gradient.

A scenario sets some columns to one value each. The terms that use none of them are the same in all
scenarios, so one sweep over those terms serves many.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.conversion.grouping.groups import group
from weightkinds.display import cell, quote, suggestion
from weightkinds.engines.batches import add
from weightkinds.errors import InvalidModel, TooLarge, Unsupported
from weightkinds.glm.design.matrix import DesignBlock, DesignMatrix
from weightkinds.glm.model.batch import Batch
from weightkinds.glm.model.keyed_sums import KeyedSums
from weightkinds.glm.model.model import Model, offset_of
from weightkinds.records.base import or_ones
from weightkinds.rules.violation import BadRows

_MOST_AVERAGES = 10_000
_SCENARIOS_IN_A_SWEEP = 16


class _Scene(NamedTuple):
    """The terms that a scenario moves, its offset, and the design's slope if that is wanted."""

    design: DesignMatrix
    offset: Array | None
    slope: DesignMatrix | None
    estimable: bool


@dataclass(frozen=True)
class Scenarios:
    """Each of the `settings` has the same columns. With `slope`, the mean's slope is summed."""

    model: Model
    working_coef: Array
    settings: Sequence[Mapping[str, Any]]
    by: list[str]
    slope: str | None = None

    def sums(self, batch: Batch) -> KeyedSums:
        """For each group: its units, then each scenario's and outcome's sum and gradient.

        They are NaN where the scenario rests on an aliased coefficient.
        """
        rows = batch.rows
        for name in self.by:
            if name not in rows.frame:
                hint = suggestion(name, rows.data.covariates, "covariates")
                raise InvalidModel(f"by= needs a column {quote(name)}, but has none.\n{hint}")
        frame, units = rows.patterns[self.model.columns], or_ones(rows.records.units, len(rows))
        if not self.by:
            whole = self._of_patterns(frame, rows.pool(units.astype(float)))
            return KeyedSums(pd.DataFrame(index=range(1)), whole[None])
        groups, patterns = group(rows.frame, self.by), rows.spread(np.arange(len(frame)))
        require_few(len(groups) * len(self.settings))
        ends, sums = groups.sum(None).cumsum().astype(int), []
        for members in np.split(np.argsort(groups.codes, kind="stable"), ends[:-1]):
            used, places = np.unique(patterns[members], return_inverse=True)
            sums.append(self._of_patterns(frame.take(used), np.bincount(places, units[members])))
        return KeyedSums(rows.frame[self.by].take(groups.first), np.array(sums))

    def merge(self, parts: Sequence[KeyedSums]) -> KeyedSums:
        merged = KeyedSums.merge(parts)
        require_few(len(merged) * len(self.settings))
        return merged

    def _of_patterns(self, frame: pd.DataFrame, units: Array) -> Array:
        formula, changed = self.model.encoding.formula, set(self.settings[0])
        moving = [
            any(changed.intersection(formula.factors[index].columns) for index in term)
            for term in formula.terms
        ]
        fixed = self.model.encoding.design(frame, [not each for each in moving])
        terms = compress(formula.terms, moving)
        read = {name for term in terms for index in term for name in formula.factors[index].columns}
        if not self.slope and read | {self.model.offset} <= changed | {None}:
            frame = frame[:1]  # What moves is the same in every row.
        working, sums = self.model.working(fixed), [units.sum(keepdims=True)]
        for start in range(0, len(self.settings), _SCENARIOS_IN_A_SWEEP):
            settings = self.settings[start : start + _SCENARIOS_IN_A_SWEEP]
            scenes = [self._scene(frame, fixed, moving, setting) for setting in settings]
            sums.append(self._sweep(working, scenes, units).ravel())
        return np.concatenate(sums)

    def _scene(
        self,
        frame: pd.DataFrame,
        fixed: DesignMatrix,
        moving: list[bool],
        setting: Mapping[str, Any],
    ) -> _Scene:
        model, frame, slope = self.model, frame.copy(deep=False), None
        for name, value in setting.items():
            one = pd.Series([value], dtype="category" if isinstance(value, str) else None)
            frame[name] = one.array.repeat(len(frame))
        try:
            design = model.encoding.design(frame, moving)
            offset = offset_of(model.offset, frame)
            if self.slope in model.encoding.formula.columns:
                slope = model.encoding.slope(frame, str(self.slope))
            elif self.slope:
                slope = model.encoding.design(frame, [False] * len(moving))
        except BadRows as fault:
            where = ", ".join(f"{quote(name)} is {cell(each)}" for name, each in setting.items())
            where = f" where {where}" if where else ""
            raise InvalidModel(f"There is no average{where}: {fault.demand}.") from None
        estimable = _vanish(model.null, fixed, design) and (not slope or _vanish(model.null, slope))
        return _Scene(model.working(design), offset, slope and model.working(slope), estimable)

    def _sweep(self, fixed: DesignMatrix, scenes: list[_Scene], units: Array) -> Array:
        model, count = self.model, self.model.family.predictors
        without_constants = self.working_coef.copy()
        without_constants[count * fixed.columns :] = 0

        def eta_of(design: DesignMatrix, rows: slice) -> tuple[DesignBlock, Array]:
            block = DesignBlock(design, rows if design.rows > 1 else slice(0, 1))
            return block, model.stack(design).predictors(without_constants)(block)

        def dots(design: DesignMatrix, block: DesignBlock, by_eta: Array) -> Array:
            """For each outcome, the gradient through one design, from the derivatives by η."""
            by_eta = by_eta if design.rows > 1 else by_eta.sum(axis=-1, keepdims=True)
            found = [[block.dot(u) @ design.coding for u in each[:count]] for each in by_eta]
            return np.reshape(found, (len(by_eta), -1))

        def of_scene(scene: _Scene, block: DesignBlock, eta: Array) -> Array:
            own, moved = eta_of(scene.design, block.rows)
            eta, weight = eta + moved, units[block.rows]
            if scene.offset is not None:
                eta[:count] += scene.offset[own.rows]
            mean, by_eta = model.mean(eta), model.slopes(eta) * weight
            if scene.estimable:
                _require_possible(model, mean)
            total, gradient = mean @ weight, np.zeros(1)
            if scene.slope:
                sloped, along = eta_of(scene.slope, block.rows)
                along[:count] += self.slope == model.offset
                total = np.einsum("cki,ki->c", by_eta, along)
                gradient = dots(scene.slope, sloped, by_eta)
                by_eta = (
                    model.apply(model.family.second_derivative, eta, along).reshape(by_eta.shape)
                    * weight
                )
            gradient = gradient + dots(fixed, block, by_eta) + dots(scene.design, own, by_eta)
            sums = np.column_stack([total, gradient, by_eta[:, count:].sum(axis=-1)])
            return sums if scene.estimable else np.nan * sums

        def work(block: DesignBlock) -> Array:
            eta = predictors(block)
            return np.array([of_scene(scene, block, eta) for scene in scenes])

        stack = model.stack(fixed)
        predictors = stack.predictors(self.working_coef)
        return np.asarray(add(list(fixed.over_blocks(work, stack.dimension**2))))


def require_few(averages: int) -> None:
    if averages > _MOST_AVERAGES:
        raise TooLarge(
            f"That would be {averages:,} averages, and the limit is {_MOST_AVERAGES:,}.\n"
            "Hint: give at= fewer values, or by= a column with fewer."
        )


def _vanish(null: Array, *designs: DesignMatrix) -> bool:
    """Whether the sum of the designs keeps every dependency. A random blend stands for them all."""
    if not null.size:
        return True
    bounds = np.array([sum(d.bounds.bound(each) for d in designs) for each in null.T])
    shares = np.random.default_rng(0).uniform(1, 2, len(bounds)) / np.where(bounds, bounds, 1)
    return bool(np.abs(add([design.times(null @ shares) for design in designs])).max() <= 1e-8)


def _require_possible(model: Model, mean: Array) -> None:
    for extreme in (mean.min(), mean.max()):
        if not model.family.allows(extreme):
            raise Unsupported(
                f"The {model.link.name} link gives a row the impossible mean {extreme:.4g} there: "
                "the model does not reach that far."
            )
