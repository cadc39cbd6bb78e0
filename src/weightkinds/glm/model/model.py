"""A model without its rows: all that turns a frame and coefficients into means."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from weightkinds.blocks import SUMMED_ROWS, Array, fill
from weightkinds.caching import cached_property
from weightkinds.families import Family, Link, Local, Response
from weightkinds.families.base import Coefficients
from weightkinds.glm.design.basis import Basis
from weightkinds.glm.design.matrix import DesignBlock, DesignMatrix
from weightkinds.glm.design.stack import StackedDesign
from weightkinds.glm.formula.encoding import Encoding
from weightkinds.glm.formula.factors import numbers_of
from weightkinds.glm.model.batch import Patterns
from weightkinds.glm.model.specification import distinct
from weightkinds.layouts import Layout

Result = TypeVar("Result")


@dataclass(frozen=True)
class Model:
    """Here η always has two axes: the family's predictors and constants, and the rows.

    Attributes:
        offset: The offset's column.
        kept: The columns of the encoding that are not aliased.
        null: The combinations of all its columns that were 0 in every row.
        basis: The basis of the kept columns in which sums are taken.
        sign: The sign that η must keep, or 0. A step across a link's pole finds nonsense.
        separated: The coefficients that have no estimate because separated rows were left out.
    """

    layout: Layout
    encoding: Encoding
    offset: str | None
    family: Family
    link: Link
    kept: Array
    null: Array
    basis: Basis = field(default_factory=Basis)
    sign: int = 0
    separated: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        """The columns of a frame that decide a row's mean."""
        return distinct(*self.encoding.formula.columns, self.offset)

    @property
    def units(self) -> tuple[str, ...]:
        """What a prediction is called; and, if it has a name, its product with the weight."""
        return self.layout.record_type.predicted

    @property
    def intercept(self) -> int | None:
        """The intercept's place among the kept columns."""
        kept = self.kept.tolist()
        return kept.index(self.encoding.intercept) if self.encoding.intercept in kept else None

    @cached_property
    def coefficients(self) -> Coefficients:
        """Those that are estimated."""
        names = self.encoding.names
        return self.family.coefficients([names[column] for column in self.kept], self.intercept)

    @cached_property
    def names(self) -> list[str]:
        """The name of every coefficient, aliased or not."""
        return self.family.coefficients(self.encoding.names, self.encoding.intercept).names

    @cached_property
    def estimated(self) -> Array:
        """Marks the coefficients that are not aliased."""
        names = set(self.coefficients.names)
        return np.array([name in names for name in self.names])

    @property
    def rank(self) -> int:
        return len(self.coefficients.names)

    @cached_property
    def coef_basis(self) -> Basis:
        """Turns the working coefficients of every predictor into those that users see."""
        if (matrix := self.coefficients.matrix) is None:
            return self._repeated
        return Basis.of(self._repeated.score_to_working(matrix.T).T)

    def unmixed(self, working: Array) -> Array:
        """Each predictor's coefficients for the design's own columns, and the constants."""
        return self._repeated.to_original(working)

    @cached_property
    def _repeated(self) -> Basis:
        return self.basis.repeated(self.family.predictors, self.family.constants)

    @cached_property
    def eliminates(self) -> bool:
        """Whether each level of a factor has one coefficient, so that it can be eliminated."""
        return self.family.predictors == 1 and self.family.coefficients(["1"], 0).matrix is None

    def working(self, design: DesignMatrix) -> DesignMatrix:
        """A design without its aliased columns, in the basis in which sums are taken."""
        return self.basis.apply(design.select(self.kept))

    def stack(self, design: DesignMatrix) -> StackedDesign:
        return StackedDesign(design, self.family.predictors, self.family.constants, self.eliminates)

    def eta(self, design: DesignMatrix, offset: Array | None, working: Array) -> Array:
        """η for a design in the working basis."""
        return self._offset(self.stack(design).times(working), offset)

    def apply(self, method: Callable[..., Result], eta: Array, *rest: object) -> Result:
        """Call a method of the family, which takes a single predictor without its first axis."""
        return method(self.link, eta[0] if len(eta) == 1 else eta, *rest)

    def mean(self, eta: Array) -> Array:
        """A row of means for each outcome. Most families have one."""
        return np.atleast_2d(self.apply(self.family.mean, eta).T)

    def slopes(self, eta: Array) -> Array:
        """The derivative of each outcome's mean by each predictor, in each row."""
        outcomes = len(self.family.outcomes) or 1
        return self.apply(self.family.slopes, eta).reshape(outcomes, *eta.shape)

    def linked(self, mean: Array) -> Array:
        return np.atleast_2d(self.family.linked(self.link, mean))

    def local(self, eta: Array, response: Response, observed: bool = False) -> Local:
        """For one record of each row."""
        if self.sign:
            eta = np.where(eta * self.sign > 0, eta, np.nan)
        kernel, score, information = self.apply(self.family.local, eta, response, observed)
        return Local(kernel, score.reshape(eta.shape), information.reshape(len(eta), *eta.shape))

    def sums(
        self, patterns: Patterns, working: Array, observed: bool = False
    ) -> tuple[float, Array, Any]:
        """The kernel, score and information of some patterns, in the working basis."""
        stack = self.stack(patterns.working)
        predictors = stack.predictors(working)

        def local(block: DesignBlock) -> tuple[float, Array, Array]:
            offset = None if patterns.offset is None else patterns.offset[block.rows]
            response = patterns.response[block.rows]
            found = self.local(self._offset(predictors(block), offset), response, observed)
            kernel, score, information = map(response.counted, found)
            return float(kernel.sum()), score, information

        return stack.accumulate(local)

    def initial_eta(self, response: Response) -> Array:
        """An η near each row's response."""
        with np.errstate(all="ignore"):
            return self.linked(self.family.initial_mean(self.link, response))

    def weights(self, eta: Array, response: Response) -> Array:
        """Each row's weight in the information about its first predictor."""

        def work(rows: slice) -> Array:
            some = response[rows]
            return some.counted(self.local(eta[:, rows], some).information[0, 0])

        return fill(work, len(response), float, SUMMED_ROWS)

    def _offset(self, eta: Array, offset: Array | None) -> Array:
        if offset is not None:
            eta[: self.family.predictors] += offset
        return eta

    change = property(lambda self: self.coef_basis)  # ALIAS
    first_eta = initial_eta  # ALIAS


def offset_of(name: str | None, frame: pd.DataFrame) -> Array | None:
    return None if name is None else numbers_of(frame, name)
