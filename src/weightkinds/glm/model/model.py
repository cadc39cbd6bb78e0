"""A model without its rows: everything that turns a frame and coefficients into means.

A generalised linear model has the linear predictor η = Xβ + offset and the mean μ = g⁻¹(η), where g
is the link (Nelder and Wedderburn 1972). In this module η always has two axes. The first is for the
family's predictors and constants, of which most families have one, and the second is for the rows.
"""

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
    """A family, a link, and the columns of a design.

    Attributes:
        layout: The layout of the data that it is fitted to.
        encoding: Turns a frame into the design's columns, the aliased ones included.
        offset: The name of the offset's column, if there is one.
        family: The distribution of one record.
        link: The link function.
        kept: The columns of the encoding that are not aliased.
        null: Combinations of all the columns that were 0 in every row. A new row can be predicted
            only if they are 0 there too.
        basis: The working basis of the kept columns.
        sign: The sign that η must keep, or 0 if it is free. An inverse link has a pole at η = 0.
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
        """The name of a prediction; and, if it has one, that of a prediction times the weight."""
        return self.layout.record_type.predicted

    @property
    def intercept(self) -> int | None:
        """The intercept's position among the kept columns."""
        kept = self.kept.tolist()
        return kept.index(self.encoding.intercept) if self.encoding.intercept in kept else None

    @cached_property
    def coefficients(self) -> Coefficients:
        """The coefficients that are estimated."""
        names = self.encoding.names
        return self.family.coefficients([names[column] for column in self.kept], self.intercept)

    @cached_property
    def names(self) -> list[str]:
        """The name of every coefficient, aliased or not."""
        return self.family.coefficients(self.encoding.names, self.encoding.intercept).names

    @cached_property
    def estimated(self) -> Array:
        """Marks the `names` that are not aliased."""
        names = set(self.coefficients.names)
        return np.array([name in names for name in self.names])

    @property
    def rank(self) -> int:
        """The number of coefficients that are estimated."""
        return len(self.coefficients.names)

    @cached_property
    def coef_basis(self) -> Basis:
        """The change from the working coefficients to those that users see.

        It combines `basis` with the family's own change, such as that to an ordinal model's
        thresholds.
        """
        matrix = self.coefficients.matrix
        if matrix is None:
            return self._stacked_basis
        return Basis.of(self._stacked_basis.score_to_working(matrix.T).T)

    def design_coef(self, working_coef: Array) -> Array:
        """Each predictor's coefficients for the design's original columns, and the constants."""
        return self._stacked_basis.to_original(working_coef)

    @cached_property
    def _stacked_basis(self) -> Basis:
        return self.basis.repeated(self.family.predictors, self.family.constants)

    @cached_property
    def eliminates(self) -> bool:
        """Whether each level of a factor has one coefficient, so that it can be eliminated."""
        return self.family.predictors == 1 and self.family.coefficients(["1"], 0).matrix is None

    def working(self, design: DesignMatrix) -> DesignMatrix:
        """A design of all the encoding's columns, reduced to the working basis."""
        return self.basis.apply(design.select(self.kept))

    def stack(self, design: DesignMatrix) -> StackedDesign:
        """The design, repeated for each of the family's predictors."""
        return StackedDesign(design, self.family.predictors, self.family.constants, self.eliminates)

    def eta(self, design: DesignMatrix, offset: Array | None, working_coef: Array) -> Array:
        """η for a design in the working basis."""
        return self._add_offset(self.stack(design).times(working_coef), offset)

    def apply(self, method: Callable[..., Result], eta: Array, *rest: object) -> Result:
        """Call a method of the family. A family with one predictor takes an η with one axis."""
        return method(self.link, eta[0] if len(eta) == 1 else eta, *rest)

    def mean(self, eta: Array) -> Array:
        """The means, as outcomes by rows. Most families have one outcome."""
        return np.atleast_2d(self.apply(self.family.mean, eta).T)

    def slopes(self, eta: Array) -> Array:
        """∂μ/∂η, as outcomes by entries of η by rows."""
        outcomes = len(self.family.outcomes) or 1
        return self.apply(self.family.slopes, eta).reshape(outcomes, *eta.shape)

    def linked(self, mean: Array) -> Array:
        """η at these means, which are shaped as a response is."""
        return np.atleast_2d(self.family.linked(self.link, mean))

    def local(self, eta: Array, response: Response, observed: bool = False) -> Local:
        """The log-likelihood and its derivatives by η, for one record of each row."""
        if self.sign:
            eta = np.where(eta * self.sign > 0, eta, np.nan)
        kernel, score, information = self.apply(self.family.local, eta, response, observed)
        return Local(kernel, score.reshape(eta.shape), information.reshape(len(eta), *eta.shape))

    def sums(
        self, patterns: Patterns, working_coef: Array, observed: bool = False
    ) -> tuple[float, Array, Any]:
        """The log-likelihood, the score and the information, in the working basis."""
        stack = self.stack(patterns.working)
        predictors = stack.predictors(working_coef)

        def of_block(block: DesignBlock) -> tuple[float, Array, Array]:
            offset = None if patterns.offset is None else patterns.offset[block.rows]
            response = patterns.response[block.rows]
            local = self.local(self._add_offset(predictors(block), offset), response, observed)
            kernel = float(response.counted(local.kernel).sum())
            return kernel, response.counted(local.score), response.counted(local.information)

        return stack.accumulate(of_block)

    def initial_eta(self, response: Response) -> Array:
        """An η near each row's response, from which to start."""
        with np.errstate(all="ignore"):
            return self.linked(self.family.initial_mean(self.link, response))

    def weights(self, eta: Array, response: Response) -> Array:
        """The IRLS weights: each row's information about its first linear predictor."""

        def of_block(rows: slice) -> Array:
            block = response[rows]
            return block.counted(self.local(eta[:, rows], block).information[0, 0])

        return fill(of_block, len(response), float, SUMMED_ROWS)

    def _add_offset(self, eta: Array, offset: Array | None) -> Array:
        if offset is not None:
            eta[: self.family.predictors] += offset
        return eta


def offset_of(name: str | None, frame: pd.DataFrame) -> Array | None:
    """The values of the offset's column, if there is one."""
    return None if name is None else numbers_of(frame, name)
