"""What a fitter is given."""

from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.conversion.grouping.groups import group
from weightkinds.errors import NotEstimable, TooLarge
from weightkinds.glm.fitting.existence import separation_error
from weightkinds.glm.fitting.newton import maximise
from weightkinds.glm.model.batch import Batch, Patterns
from weightkinds.glm.model.likelihood import Likelihood
from weightkinds.glm.model.preparing import ModelData
from weightkinds.layouts import Layout
from weightkinds.memory import memory_limit
from weightkinds.records.base import or_ones
from weightkinds.validation import Dataset

# The share of the memory that a dense design may take. Backends make copies of it.
_MEMORY_SHARE = 0.25
_ALWAYS_ALLOWED_BYTES = 1 << 24

# A sum of floats depends on the order of its terms, in its last few bits. Pooled sums keep this
# many of their 53 bits (about 10 digits), so that the order leaves no trace in them.
_POOLED_BITS = 34


class Problem(Likelihood):
    """A model and its data, as a fitter receives them. The arrays are read-only.

    The core builds a problem. Each array has one entry per row of `X`, and is computed when it is
    first used. With `Support(pooled=True)` a row is the total of all the records with its
    covariates: `copies` is 1, and `record_weight` equals `weight`. For an estimator other than
    maximum likelihood, sampling weights are rescaled to a mean of 1.

    Attributes:
        terms: The name of each column of `X`.
        aliased: The formula's columns that were dropped because they are collinear.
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

    def __init__(self, prepared: ModelData, start: Array | None = None) -> None:
        likelihood = prepared.likelihood
        model = likelihood.model
        batches, sample = likelihood.batches, likelihood.sample_patterns
        # A penalty or a prior must not depend on the unit of the sampling weights.
        self.rescaled = prepared.spec.sampled and not prepared.spec.maximises
        self._weight_scale = 1.0
        if self.rescaled:
            self._weight_scale = 1 / prepared.data_summary.mean_sampling_weight
            rescale = partial(_rescaled, self._weight_scale)
            batches = batches.map(rescale)
            sample = None if sample is None else rescale(sample)
        super().__init__(model, batches, sample)
        self._prepared = prepared
        self._pooled = prepared.spec.pooled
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
        """The design matrix, dense. It has full rank, unless the fitter keeps collinear columns."""
        design = self._batch.design
        size = 8 * design.rows * design.columns
        if size > _ALWAYS_ALLOWED_BYTES and size > _MEMORY_SHARE * memory_limit():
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
        """The response on the mean's scale: a proportion, a rate or a value.

        For several outcomes it has their shares, with one column per outcome.
        """
        y = self._batch.response.y
        if not self._has_rounded_sums:
            return _frozen(y)
        # Values far from 0 keep the digits of their differences.
        size = np.minimum(np.abs(y), np.ptp(y) or np.inf)
        if self.model.family.bounds[0] < 0:
            # A mean near 0 has the rounding error of the larger values that cancelled in it.
            size = size.max()
        return _frozen(_rounded(y, size))

    @cached_property
    def weight(self) -> Array:
        """`copies` times `record_weight`. In a family that pools, it multiplies the row's score."""
        weight = self.batches.whole().response.total_weight
        return _frozen(_rounded(weight, weight) if self._has_rounded_sums else weight)

    @cached_property
    def copies(self) -> Array:
        """How many records each row stands for, times any sampling weight."""
        if self._pooled:
            return _frozen(np.ones(self._batch.design.rows))
        rows = self._batch.rows
        copies = or_ones(rows.records.multiplier, len(rows)) * self._weight_scale
        return _frozen(rows.pool(copies))

    @cached_property
    def record_weight(self) -> Array:
        """The trials, exposure or precision of one record; their mean, where rows were pooled."""
        rows = self._batch.rows
        if rows.groups is None:
            return _frozen(rows.record_response.weight)
        return _frozen(self.weight / self.copies)

    @cached_property
    def scatter(self) -> Array | None:
        """For a `Summary`, the sum of squares within the rows of `data` behind each row.

        It is None for other layouts, and with `Support(pooled=True)`.
        """
        rows = self._batch.rows
        if rows.records.scatter is None or self._pooled:
            return None
        return _frozen(rows.pool(rows.records.scatter))

    @cached_property
    def groups(self) -> Array | None:
        """Each row's value of `groups=`, as a code from 0; None without that option."""
        name, rows = self._prepared.spec.groups, self._batch.rows
        if name is None:
            return None
        frame = rows.frame[[name]]
        if rows.groups is not None:
            frame = frame.take(rows.groups.first)
        return _frozen(group(frame, [name]).codes)

    @cached_property
    def offset(self) -> Array:
        """What is added to each row's linear predictor; zeros if the model has no offset."""
        batch = self._batch
        return _frozen(np.zeros(batch.design.rows) if batch.offset is None else batch.offset)

    def maximise(self) -> Array:
        """Maximise the likelihood by Fisher scoring (IRLS), from `start` if there is one.

        It never builds `X`. Another estimator can use the result as its starting point.

        Returns:
            The coefficients at each iteration, one iteration per row. The last is the maximum.

        Raises:
            NotEstimable: If there is no maximum, or it was not found.

        >>> class Mine:
        ...     name, supports = "mine", wk.Support(models={("binomial", "logit")})
        ...     def solve(self, problem):
        ...         return wk.Solution(problem.maximise()[-1])
        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose", fitter=Mine()).coef.round(2).tolist()
        [-60.72, 34.27]
        """
        return np.array(maximise(self, self.start, self.require_estimable))

    def require_estimable(self) -> None:
        """Check for separation. Only the first call costs anything.

        Raises:
            NotEstimable: If some coefficients have no finite maximum-likelihood estimate.
        """
        if self._separation:
            raise self._separation from None

    @cached_property
    def _separation(self) -> NotEstimable | None:
        return separation_error(self._prepared)

    @property
    def _has_rounded_sums(self) -> bool:
        """Whether the fitter wants pooled rows, whose sums need not be whole numbers."""
        of_trials = self.model.family.discrete and self.model.family.bounds == (0, 1)
        return self._pooled and (self._prepared.spec.sampled or not of_trials)

    @property
    def _batch(self) -> Batch:
        return self._prepared.batches.whole()


def _rescaled(scale: float, patterns: Patterns) -> Patterns:
    """The patterns, with their sampling weights multiplied by `scale`."""
    response = patterns.response
    if response.copies is None:  # In a family that pools, they are part of the weight.
        return replace(patterns, response=replace(response, weight=response.weight * scale))
    return replace(patterns, response=replace(response, copies=response.copies * scale))


def _rounded(values: Array, size: Array) -> Array:
    """Round the values to the last of the `_POOLED_BITS` bits that a number of this size has."""
    # Sizes that differ by rounding error must get the same step, and powers of 2 are common sizes.
    # The factor moves the boundary between two steps away from them.
    exponent = np.frexp(size * np.sqrt(0.5))[1] - _POOLED_BITS
    return np.asarray(np.ldexp(np.rint(np.ldexp(values, -exponent)), exponent))


def _frozen(values: Array) -> Array:
    """A copy, so that nothing a fitter does to it can reach the inference."""
    copy = np.array(values)
    copy.flags.writeable = False
    return copy
