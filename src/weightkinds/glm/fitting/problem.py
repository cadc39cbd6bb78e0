"""What a fitter is given."""

from itertools import compress

import numpy as np

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.conversion.grouping.groups import group
from weightkinds.errors import NotEstimable, TooLarge
from weightkinds.glm.fitting.existence import separation
from weightkinds.glm.model.batch import Batch
from weightkinds.glm.model.likelihood import Likelihood
from weightkinds.glm.model.preparing import Prepared
from weightkinds.layouts import Layout
from weightkinds.memory import memory_limit
from weightkinds.records.base import or_ones
from weightkinds.validation import Dataset


class Problem(Likelihood):
    """A model and its data. Its arrays are read-only.

    Attributes:
        terms: The name of each column of `X`.
        aliased: The formula's columns that were dropped to give `X` full rank.
        intercept: The index of the intercept's column, or None.
        family: The family's name, as in `wk.fit`.
        link: The link's name.
        parameters: The family's extra parameters, which stay fixed. The core estimates them.
        start: The coefficients that the user asked to start from, or None.

    >>> class Peek:
    ...     name, supports = "peek", wk.Support(models={("binomial", "logit")})
    ...     def solve(self, problem):
    ...         print(problem.terms, problem.X.shape, problem.weight.sum())
    ...         return wk.fitters()["native"].fitter.solve(problem)
    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> fit = wk.fit(wk.expand(data), "dose", fitter=Peek())
    ('Intercept', 'dose') (8, 2) 481.0
    """

    def __init__(self, prepared: Prepared, start: Array | None = None) -> None:
        likelihood = prepared.likelihood
        super().__init__(model := likelihood.model, likelihood.batches, likelihood.sampled)
        self._prepared = prepared
        self.terms = tuple(model.coefficients.names)
        self.aliased = tuple(compress(model.names, ~model.estimated))
        self.intercept = model.intercept
        self.family = model.family.name
        self.link = model.link.name
        self.parameters = model.family.parameters
        self.start = None if start is None else _frozen(start)

    @property
    def data(self) -> Dataset[Layout]:
        """The validated rows that the model uses, with their layout."""
        return self._batch.rows.data

    @cached_property
    def rows(self) -> Array:
        """The row of `X` for each row of `data`."""
        return _frozen(self._batch.rows.spread(np.arange(self._batch.design.rows)))

    @cached_property
    def X(self) -> Array:
        """The design matrix, dense and of full rank. It is built when first asked for."""
        design = self._batch.design
        size = 8 * design.rows * design.columns
        if size > 2**24 and size > memory_limit() / 4:
            raise TooLarge(
                f"This fitter needs the whole design, {design.rows:,} by {design.columns:,}, which "
                f"takes {size / 1e6:,.0f} MB. The limit is a quarter of the memory.\n"
                'Hint: the fitter "native" never builds it.'
            )
        matrix = design.matrix()
        matrix.flags.writeable = False
        return matrix

    @cached_property
    def y(self) -> Array:
        """The response on the mean's scale: a proportion, a rate or a value."""
        return _frozen(self._batch.response.y)

    @cached_property
    def weight(self) -> Array:
        """`copies` times `record_weight`. In a family that pools, it multiplies the row's score."""
        return _frozen(self._batch.response.total_weight)

    @cached_property
    def copies(self) -> Array:
        """How many records each row stands for, times any sampling weight."""
        rows = self._batch.rows
        return _frozen(rows.pool(or_ones(rows.records.multiplier, len(rows)).astype(float)))

    @cached_property
    def record_weight(self) -> Array:
        """The trials, exposure or precision of one record; their mean, where rows were pooled."""
        rows = self._batch.rows
        return _frozen(rows.each.weight if rows.groups is None else self.weight / self.copies)

    @cached_property
    def scatter(self) -> Array | None:
        """For a `Summary`, the sum of squares within the rows of `data` behind each row."""
        rows = self._batch.rows
        return None if rows.records.scatter is None else _frozen(rows.pool(rows.records.scatter))

    @cached_property
    def groups(self) -> Array | None:
        """Each row's value of `groups=`, as a code from 0; None without that option."""
        name = self._prepared.spec.groups
        return None if name is None else _frozen(group(self._batch.rows.frame, [name]).codes)

    @cached_property
    def offset(self) -> Array:
        """What is added to each row's linear predictor; zeros if the model has no offset."""
        batch = self._batch
        return _frozen(np.zeros(batch.design.rows) if batch.offset is None else batch.offset)

    def require_estimable(self) -> None:
        """Raise `NotEstimable` if the data are separated. Only the first call costs anything."""
        if self._separation:
            raise self._separation from None

    @cached_property
    def _separation(self) -> NotEstimable | None:
        return separation(self._prepared)

    @property
    def _batch(self) -> Batch:
        return self._prepared.batches.whole()


def _frozen(values: Array) -> Array:
    """A copy, so that nothing a fitter does to it can reach the inference."""
    copy = np.array(values)
    copy.flags.writeable = False
    return copy
