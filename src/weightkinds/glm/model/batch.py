"""A batch: some rows as a likelihood sees them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.families import Response
from weightkinds.glm.design.basis import Basis
from weightkinds.glm.design.matrix import DesignMatrix
from weightkinds.glm.model.rows import ModelRows, has_negative_weights


@dataclass(frozen=True)
class Patterns:
    """A design, with the response and the offset of each of its rows."""

    design: DesignMatrix
    response: Response
    offset: Array | None
    basis: Basis

    @cached_property
    def working(self) -> DesignMatrix:
        """The design in the basis that is safe to compute with."""
        return self.basis.apply(self.design)

    def squares(self) -> Array:
        """Each column's sum of squares, which says on what scale it is."""
        return np.asarray(self.design.gram(np.ones(self.design.rows)).diagonal())

    def with_columns(self, columns: Array, basis: Basis) -> Self:
        return replace(self, design=self.design.select(columns), basis=basis)

    def take(self, rows: Array) -> "Patterns":
        offset = None if self.offset is None else self.offset[rows]
        return Patterns(self.design.take(rows), self.response[rows], offset, self.basis)

    def thinned(self, size: int) -> "Patterns":
        """About so many rows, one from each stretch: sorted data are covered evenly."""
        stretch = self.design.rows // size
        if stretch < 2:
            return self
        starts = np.arange(0, self.design.rows - stretch + 1, stretch)
        # A random row of each, so that no period in the data can match the step.
        return self.take(starts + np.random.default_rng(0).integers(stretch, size=len(starts)))

    def sample(self, predictors: int) -> "Patterns | None":
        """Enough rows for a good start; None if that would save too little."""
        share = 32 if predictors == 1 else 16  # More coefficients start further from the top.
        size = max(self.design.rows // share, 200 * self.design.columns, 1 << 13)
        return None if size > self.design.rows // 8 else self.thinned(size)


@dataclass(frozen=True)
class Batch(Patterns):
    """Patterns with the `rows` behind them, in which copies and weight are still apart."""

    rows: ModelRows

    def with_sampling_weights(self, weights: Array) -> Patterns:
        """The same rows under other sampling weights, with the design in the working basis."""
        records = replace(self.rows.records, sampling=weights)
        if has_negative_weights(records):
            patterns = Patterns(self.working, self.response, self.offset, Basis())
            if self.rows.groups is not None:
                patterns = patterns.take(self.rows.groups.codes)
            return replace(patterns, response=Response.of_records(records))
        with np.errstate(invalid="ignore"):
            response = self.rows.response_of(records)
        if self.rows.groups is not None:
            # A pattern with no weight has no mean of its own, so any possible mean will do.
            empty = response.weight == 0
            response.y[empty] = self.response.y[empty]
            if response.rest is not None:
                response.rest[empty] = 1 - response.y[empty]
        return Patterns(self.working, response, self.offset, Basis())
