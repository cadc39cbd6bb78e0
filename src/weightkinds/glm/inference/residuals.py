"""Residuals, scores and their sums, for the records of one batch.

The deviance residual of a record is ±√d, where d is its term of the deviance. The Pearson residual
is (y − μ) / √(V(μ) / w).

Reference: McCullagh and Nelder (1989), Generalized Linear Models, 2nd edition.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from weightkinds.blocks import SUMMED_ROWS, Array, fill, over_blocks
from weightkinds.caching import cached_property
from weightkinds.glm.model.batch import Batch
from weightkinds.glm.model.model import Model
from weightkinds.records.base import or_ones


class Residuals:
    """Arrays have the rows on their last axis, and a value is that of one of the row's records.

    A Summary row's records differ from each other. Its value is that of their mean, and the
    scatter about that mean is added to every sum of squares.
    """

    def __init__(
        self, model: Model, working_coef: Array, batch: Batch, observed: bool | None = None
    ) -> None:
        """`observed` chooses the information. By default it is that of the family's errors."""
        self._observed = model.family.joint_errors if observed is None else observed
        self.model, self.batch, self.rows = model, batch, batch.rows
        self.stack = model.stack(batch.working)
        self._coef = working_coef

    @classmethod
    def about_constant(cls, model: Model, eta: Array, batch: Batch) -> "Residuals":
        """The residuals about one η for all rows."""
        residuals = cls(model, np.zeros(0), batch)
        residuals.eta = np.broadcast_to(eta, (len(eta), len(batch.rows)))
        return residuals

    @cached_property
    def eta(self) -> Array:
        return self.rows.spread(self.model.eta(self.batch.working, self.batch.offset, self._coef))

    @cached_property
    def score(self) -> Array:
        """The derivative of the record's log-likelihood by η."""
        return self._derivative("score")

    @cached_property
    def information(self) -> Array:
        """Minus the second derivative, or its expectation."""
        return self._derivative("information")

    @cached_property
    def deviances(self) -> Array:
        return self._of_each_record(self.model.family.deviance).clip(0)

    @cached_property
    def pearsons(self) -> Array:
        return self._of_each_record(self.model.family.pearson)

    @property
    def raw(self) -> Array:
        """The response less its mean, for each outcome."""
        return np.asarray(self.rows.record_response.y.T - self.model.mean(self.eta))

    def of_rows(self, kind: Literal["deviance", "pearson"]) -> Array:
        """Deviance or Pearson residuals. A Summary's is that of its mean, whose weight is n."""
        squares = self.deviances if kind == "deviance" else self.pearsons
        records = self.rows.records
        if records.scatter is not None:
            squares = squares * or_ones(records.size, len(squares))
        # Among several outcomes, a residual is positive if the later ones exceed their means.
        raw = self.raw
        return np.asarray(np.copysign(np.sqrt(squares), np.arange(1, len(raw) + 1) @ raw))

    def deviance(self) -> float:
        return self._with_scatter(self.deviances)

    def pearson_chi2(self) -> float:
        return self._with_scatter(self.pearsons)

    def log_density(self) -> float:
        """The log-likelihood of a family that has no dispersion."""
        return self.total(self._of_each_record(self.model.family.log_density, 1.0))

    def saturated(self, dispersions: Array) -> Array:
        """The log-likelihood at each dispersion, if every mean were its response."""
        family, each = self.model.family, self.rows.record_response
        with np.errstate(all="ignore"):
            return np.array([self.total(family.saturated(each, value)) for value in dispersions])

    def extremes(self) -> tuple[float, float]:
        """The largest residual and the largest response."""
        scatter = self.rows.records.scatter
        if scatter is not None and scatter.any():
            return np.inf, 0.0
        return float(np.abs(self.raw).max()), float(np.abs(self.rows.record_response.y).max())

    def total(self, values: Array) -> float:
        """The sum over all records of what each has."""
        return float(self.rows.record_response.counted(values).sum())

    def _with_scatter(self, values: Array) -> float:
        scatter = self.rows.records.scatter
        return self.total(values) + (0 if scatter is None else float(scatter.sum()))

    def _of_each_record(self, method: Callable[..., Array], *arguments: object) -> Array:
        eta, each = self.eta, self.rows.record_response

        def work(rows: slice) -> Array:
            return self.model.apply(method, eta[:, rows], each[rows], *arguments)

        return fill(work, len(each), float, SUMMED_ROWS)

    def _derivative(self, name: Literal["score", "information"]) -> Array:
        eta, each, observed = self.eta, self.rows.record_response, self._observed

        def work(rows: slice) -> Array:
            local = self.model.local(eta[:, rows], each[rows], observed)
            return local.score if name == "score" else local.information

        return np.concatenate(list(over_blocks(work, len(each), SUMMED_ROWS)), axis=-1)
