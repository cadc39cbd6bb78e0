"""A specification applied to data: the rows, their design, and the problem for a fitter."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.design.basis import Basis, Cholesky, full_rank
from weightkinds.display import listing, quote
from weightkinds.errors import InvalidModel, TooLarge, Unsupported
from weightkinds.families.response import Response
from weightkinds.fitting.problem import Problem
from weightkinds.fitting.specification import Specification
from weightkinds.formula.encoding import Encoder
from weightkinds.formula.expressions import Expression
from weightkinds.formula.factors import Numeric, evaluate
from weightkinds.formula.values import Scope
from weightkinds.layouts import Layout
from weightkinds.model.evaluation import Surface
from weightkinds.model.likelihood import sample_rows
from weightkinds.model.rows import Rows
from weightkinds.records.base import exact_total, product
from weightkinds.rules.violation import BadRows
from weightkinds.validation import Dataset


class Model:
    """Everything about a fit that does not depend on its coefficients.

    Attributes:
        kept: The columns of the formula's design that are not aliased.
        null: The combinations of all its columns that are 0 in every row.
    """

    def __init__(self, data: Dataset[Layout], specification: Specification) -> None:
        self.spec = spec = specification
        # Only a likelihood is unchanged by pooling: another estimator may need each row.
        pool_by = spec.predictors if spec.estimator == "ml" else None
        self.rows = rows = Rows.select(data, spec.columns, pool_by, spec.drop_missing)
        records = rows.records
        self.n_obs = exact_total(len(records), records.copies, what="records")
        self._check_response()
        self.encoder = Encoder(spec.formula)
        patterns = rows.patterns(spec.predictors)
        sizes = product(records.frequency, records.size)
        if rows.groups is not None:
            counts = rows.groups.sum(sizes)
        else:
            counts = np.broadcast_to(1.0, len(records)) if sizes is None else sizes.astype(float)
        try:
            design = self.encoder.encode(patterns, counts)
            offset = self.offset_of(patterns)
        except BadRows as fault:
            fault.marks = rows.spread(fault.marks)
            raise rows.invalid(fault) from None
        with np.errstate(all="ignore"):
            response = Response.pooled(records, rows.groups)
            if not (np.isfinite(response.weight @ response.y) and response.weight.all()):
                raise TooLarge("The weights overflow or underflow a float.\nHint: use other units.")
        surface = Surface(design, response, offset, spec.family, spec.link)
        self.kept, self.null, basis = _independent_columns(surface)
        if not len(self.kept):
            raise InvalidModel("Every column of the design is 0, so there is nothing to estimate.")
        self.surface = replace(surface, design=design.select(self.kept), basis=basis)

    @property
    def names(self) -> list[str]:
        return self.encoder.names

    @property
    def rank(self) -> int:
        return len(self.kept)

    @property
    def sampled(self) -> bool:
        return self.rows.records.sampling is not None

    @cached_property
    def each_record(self) -> Response:
        """One record of each row."""
        return Response.of_records(self.rows.records)

    @property
    def single_trials(self) -> bool:
        """Whether every record is one trial."""
        trials = self.rows.records.weight
        return self.spec.family.name == "binomial" and (trials is None or bool((trials == 1).all()))

    def offset_of(self, frame: pd.DataFrame) -> Array | None:
        if self.spec.offset is None:
            return None
        offset = evaluate(Expression(self.spec.offset, bare=True), Scope(frame), None)
        assert isinstance(offset, Numeric)
        return offset.columns[0]

    def problem(self, start: Any) -> Problem:
        terms = [self.names[column] for column in self.kept]
        kept, intercept = self.kept.tolist(), self.encoder.intercept
        place = kept.index(intercept) if intercept in kept else None
        aliased = np.delete(self.names, self.kept).tolist()
        return Problem(self.surface, self.rows, terms, place, self._start(start, terms), aliased)

    def _start(self, start: Any, terms: list[str]) -> Array | None:
        if start is None:
            return None
        try:
            if isinstance(start, Mapping | pd.Series) and set(terms) <= set(start.keys()):
                start = [start[term] for term in terms]
            values = np.array(start, float)
        except (TypeError, ValueError):
            values = np.array(np.nan)
        values = values[self.kept] if values.shape == (len(self.names),) else values
        if values.shape != (self.rank,) or not np.isfinite(values).all():
            raise InvalidModel(f"start= needs a finite number for each of {listing(self.names)}.")
        return values

    def _check_response(self) -> None:
        spec, values = self.spec, self.rows.records.amount
        if spec.family.positive and (values <= 0).any():
            name = self.rows.data.layout.response
            demand = f"{quote(name)} must be above 0 in the {spec.family.name} family"
            raise self.rows.invalid(BadRows("positive", [name], demand, values <= 0))
        if spec.dispersion == "pearson" and self.single_trials:
            raise Unsupported(
                "Every record is one trial, and single trials cannot show overdispersion.\n"
                "Hint: fit the groups themselves; or keep them with expand(id=...), and pass that "
                "column as cluster=."
            )


def _independent_columns(surface: Surface) -> tuple[Array, Array, Basis]:
    """A design whose sample has safely independent columns needs no look at the other rows."""
    if (rows := sample_rows(surface)) is not None:
        sample = surface.take(rows)
        if not Cholesky(sample.design.gram(sample.first_step()[1])).fragile.any():
            columns = surface.design.columns
            return np.arange(columns), np.zeros((columns, 0)), Basis()
    return full_rank(surface.design, surface.first_step()[1])
