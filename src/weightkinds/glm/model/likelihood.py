"""The function that a fitter climbs."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.display import counted
from weightkinds.engines.batches import Batches, Held, add, greatest
from weightkinds.errors import InvalidModel
from weightkinds.families import Family
from weightkinds.glm.design.cholesky import Cholesky
from weightkinds.glm.model.batch import Patterns
from weightkinds.glm.model.evaluation import Evaluation
from weightkinds.glm.model.model import Model


class Likelihood:
    """A log-likelihood as a function of the coefficients, summed in blocks without building X."""

    def __init__(
        self, model: Model, batches: Batches[Patterns], sampled: Patterns | None = None
    ) -> None:
        self.model, self.batches, self.sample_patterns = model, batches, sampled
        self._last: Evaluation | None = None

    def evaluate(self, coef: ArrayLike, *, observed: bool = False) -> Evaluation:
        """The kernel, score and information at `coef`.

        The information is the expected one, or with `observed` minus the second derivative.
        """
        point = np.array(coef, float)
        if point.shape != (self.model.rank,):
            raise InvalidModel(
                f"evaluate needs {counted(self.model.rank, 'coefficient')}, "
                f"not an array of shape {point.shape}."
            )
        point.flags.writeable = False
        if observed:
            return Evaluation(self.model, self.batches, self.unit, point, observed=True)
        last = self._last
        if last is not None and np.array_equal(last.coef, point):
            return last
        # Few rows make a pass cheap, and get every digit.
        foreseen = last.foresee(point) if last and self.sample_patterns else None
        self._last = foreseen or Evaluation(self.model, self.batches, self.unit, point)
        return self._last

    def shortfall(self, point: Evaluation) -> Array | float:
        """By how much the step from `point` will miss, because the likelihood is not quadratic.

        A sample of the rows shows most of that, which often saves a pass. It is 0 without one.
        """
        if self.sample is None or not 1e-5 < point.movement < 10:
            return 0.0
        here = self.sample.evaluate(point.coef, observed=True)
        if here.singular:
            return 0.0
        there = self.sample.evaluate(point.coef + point.step)
        miss = point.step + here.solve(there.score - here.score)
        small = np.abs(miss @ point.score) < point.decrement**2 / 4
        return miss if small else 0.0

    def times(self, coef: ArrayLike) -> Array:
        """X coef, without the offset."""
        return self.batches.whole().design.times(np.asarray(coef, float))

    def dot(self, values: ArrayLike) -> Array:
        """X' values, for one value a row."""
        return self.batches.whole().design.dot(np.asarray(values, float))

    def guess(self) -> Array:
        """Coefficients to start from: a weighted regression of the linked response on X."""
        coef = self._regress(None)
        return self.null_start() if self.evaluate(coef).singular else coef

    def null_start(self) -> Array:
        # Coefficients that give every row the overall mean, moved clear of a bound by any offset.
        total, weight = self.batches.fold(_overall, add)
        side = 1 if self.model.family.bounds[1] < self.model.link.bounds[1] else -1
        offset = side * self.batches.fold(partial(_furthest_offset, side), greatest)
        with np.errstate(all="ignore"):
            return self._regress((self.model.linked(np.array([total / weight])), offset))

    @cached_property
    def sample(self) -> "Likelihood | None":
        """The likelihood of a fixed sample of the rows, for a cheap start; None if few rows."""
        return (
            None
            if self.sample_patterns is None
            else Likelihood(self.model, Held(self.sample_patterns))
        )

    @cached_property
    def unit(self) -> float:
        # A change in η that is large.
        if not self.model.link.has_units:
            return 1.0
        eta = self.model.initial_eta((self.sample_patterns or self.batches.whole()).response)
        sizes = np.abs(eta)
        unit = eta.std() or sizes.max() or 1
        # Where η must stay clear of 0, a change is large well before it gets there.
        if self.model.sign:
            return float(min(unit, sizes.min()))
        return float(min(unit, np.median(sizes)) if self.model.family.positive else unit)

    def with_family(self, family: Family) -> "Likelihood":
        return Likelihood(replace(self.model, family=family), self.batches, self.sample_patterns)

    def _regress(self, level: tuple[Array, float] | None) -> Array:
        model = self.model
        dots, gram, constants, weight = self.batches.fold(partial(_regression, model, level), add)
        factor = Cholesky(gram)
        coefs = [0 * dot if factor.root is None else factor.solve(dot) for dot in dots]
        return model.coef_basis.to_original(np.concatenate([*coefs, constants / weight]))

    sampled = property(lambda self: self.sample_patterns)  # ALIAS
    under = with_family  # ALIAS


def _regression(model: Model, level: tuple[Array, float] | None, patterns: Patterns) -> list[Any]:
    """The sums for a regression of η, which is near each response or else at one level."""
    response, count = patterns.response, model.family.predictors
    offset: Array | float | None
    if level is None:
        eta, offset = model.initial_eta(response), patterns.offset
    else:
        eta, offset = np.repeat(level[0], len(response), axis=1), level[1]
    weight = model.weights(eta, response)
    with np.errstate(all="ignore"):
        targets = weight * (eta[:count] if offset is None else eta[:count] - offset)
        _, dots, (gram,) = patterns.working.accumulate(
            lambda block: (0.0, list(targets[:, block.rows]), [weight[block.rows]])
        )
        return [dots, gram, eta[count:] @ weight, weight.sum()]


def _overall(patterns: Patterns) -> tuple[Array, float]:
    weight = patterns.response.total_weight
    return weight @ patterns.response.y, weight.sum()


def _furthest_offset(side: int, patterns: Patterns) -> float:
    return 0.0 if patterns.offset is None else float((side * patterns.offset).max())
