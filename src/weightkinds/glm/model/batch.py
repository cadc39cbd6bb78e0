"""Rows as a likelihood sees them: a design, a response and an offset.

Rows that have the same covariates form one *covariate pattern*. Where the family allows it, they
are pooled into one row of the design.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.families import Response
from weightkinds.glm.design.basis import Basis
from weightkinds.glm.design.matrix import DesignMatrix
from weightkinds.glm.model.rows import ModelRows, has_negative_weights

# A subsample is worth having if it gives a good start at a small share of the cost of a pass.
_SAMPLE_SHARE = 1 / 32
_SAMPLE_SHARE_OF_SEVERAL = 1 / 16  # Several predictors have more coefficients, and need more rows.
_MIN_SAMPLE_ROWS = 1 << 13
_MIN_ROWS_PER_COLUMN = 200
_MAX_SAMPLE_SHARE = 1 / 8


@dataclass(frozen=True)
class Patterns:
    """A design, the response and the offset of each of its rows, and its working basis."""

    design: DesignMatrix
    response: Response
    offset: Array | None
    basis: Basis

    @cached_property
    def working(self) -> DesignMatrix:
        """The design in the working basis, which is well conditioned."""
        return self.basis.apply(self.design)

    def squares(self) -> Array:
        """Each column's sum of squares, which gives its scale."""
        return np.asarray(self.design.gram(np.ones(self.design.rows)).diagonal())

    def weighted_design(self) -> tuple[DesignMatrix, Array]:
        """The design, with each row's total weight. A negative replicate weight loses its sign."""
        return self.design, np.abs(self.response.total_weight)

    def with_columns(self, columns: Array, basis: Basis) -> Self:
        """The same rows with only these columns, in this basis."""
        return replace(self, design=self.design.select(columns), basis=basis)

    def take(self, rows: Array) -> "Patterns":
        """The patterns at these positions."""
        offset = None if self.offset is None else self.offset[rows]
        return Patterns(self.design.take(rows), self.response[rows], offset, self.basis)

    def thinned(self, size: int) -> "Patterns":
        """A stratified sample of about so many rows: one from each run of consecutive rows."""
        stride = self.design.rows // size
        if stride < 2:
            return self
        starts = np.arange(0, self.design.rows - stride + 1, stride)
        # The row is random within its run, so that no period in the data can match the stride.
        return self.take(starts + np.random.default_rng(0).integers(stride, size=len(starts)))

    def sample(self, predictors: int) -> "Patterns | None":
        """A subsample that is large enough for a good start. None if it would save too little."""
        rows, columns = self.design.rows, self.design.columns
        share = _SAMPLE_SHARE if predictors == 1 else _SAMPLE_SHARE_OF_SEVERAL
        size = max(int(share * rows), _MIN_ROWS_PER_COLUMN * columns, _MIN_SAMPLE_ROWS)
        return None if size > _MAX_SAMPLE_SHARE * rows else self.thinned(size)


@dataclass(frozen=True)
class Batch(Patterns):
    """Patterns, together with the `rows` that were pooled into them."""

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
