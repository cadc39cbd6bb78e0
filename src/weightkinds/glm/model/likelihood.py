"""The log-likelihood that a fitter maximises, and starting values for it.

The usual start is the first iteration of IRLS (McCullagh and Nelder 1989). Each row
gets a mean μ₀ near its response, and g(μ₀) is regressed on X with the IRLS weights at μ₀:

    β₀ = (X′WX)⁻¹ X′W (g(μ₀) − offset).

Large data also have a fixed subsample. Its maximum is a better start, and its likelihood corrects
the first steps on all the rows.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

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

# A step is corrected only between these movements. A shorter one needs no correction, and a longer
# one is too far from quadratic for one to help.
_MIN_CORRECTED = 1e-5
_MAX_CORRECTED = 10


class _ConstantStart(NamedTuple):
    """The η of the overall mean, and the offset to allow for."""

    eta: Array
    offset: float


class Likelihood:
    """A log-likelihood as a function of the coefficients. It sums in blocks, and never builds X.

    A fitter gets one as its `Problem`.

    Args:
        model: The family, the link and the columns.
        batches: The rows.
        sample_patterns: A subsample of the rows, or None if they are few.

    >>> class Peek:
    ...     name, supports = "peek", wk.Support(models={("binomial", "logit")})
    ...     def solve(self, problem):
    ...         print(problem.evaluate([0, 0]).score.round(1))
    ...         return wk.fitters()["native"].fitter.solve(problem)
    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> fit = wk.fit(data, "1 + center(dose)", fitter=Peek())
    [50.5 10.2]
    """

    def __init__(
        self, model: Model, batches: Batches[Patterns], sample_patterns: Patterns | None = None
    ) -> None:
        self.model = model
        self.batches = batches
        self.sample_patterns = sample_patterns
        self._last: Evaluation | None = None

    def evaluate(self, coef: ArrayLike, *, observed: bool = False) -> Evaluation:
        """Compute the log-likelihood, the score and the information, in one pass over the rows.

        Args:
            coef: A number for each coefficient.
            observed: Whether to give the observed information, which is minus the Hessian. The
                default is the expected (Fisher) information.

        Returns:
            The likelihood at `coef`.

        Raises:
            InvalidModel: If `coef` has the wrong shape.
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
        extrapolated = None
        # With few rows a pass is cheap, and gives every digit.
        if last is not None and self.sample_patterns is not None:
            extrapolated = last.foresee(point)
        self._last = extrapolated or Evaluation(self.model, self.batches, self.unit, point)
        return self._last

    def third_order_correction(self, point: Evaluation) -> Array | float:
        """Estimate how far a Newton step will miss, because the likelihood is not quadratic.

        This is the correction of Chebyshev's third-order method, computed on the subsample. It
        often saves a pass over all the rows.

        Args:
            point: Where the step starts.

        Returns:
            What to add to `point.step`. It is 0 if there is no subsample.
        """
        if self.sample is None or not _MIN_CORRECTED < point.movement < _MAX_CORRECTED:
            return 0.0
        before = self.sample.evaluate(point.coef, observed=True)
        if before.singular:
            return 0.0
        after = self.sample.evaluate(point.coef + point.step)
        # For a quadratic likelihood, the second term would be exactly minus the step.
        correction = point.step + before.solve(after.score - before.score)
        is_small = np.abs(correction @ point.score) < point.decrement**2 / 4
        return correction if is_small else 0.0

    def times(self, coef: ArrayLike) -> Array:
        """Multiply X by a vector.

        Args:
            coef: A number for each column of X.

        Returns:
            X coef, without the offset.

        Raises:
            Unsupported: If the rows are streamed.
        """
        return self.batches.whole().design.times(np.asarray(coef, float))

    def dot(self, values: ArrayLike) -> Array:
        """Multiply the transpose of X by a vector.

        Args:
            values: A number for each row of X.

        Returns:
            X′ values.

        Raises:
            Unsupported: If the rows are streamed.
        """
        return self.batches.whole().design.dot(np.asarray(values, float))

    def guess(self) -> Array:
        """Find starting values, by a weighted regression of the linked response on X.

        Returns:
            The regression's coefficients. If they give an impossible mean, coefficients that give
            every row the overall mean.
        """
        coef = self._regress(None)
        return self.null_start() if self.evaluate(coef).singular else coef

    @cached_property
    def sample(self) -> "Likelihood | None":
        """The likelihood of a fixed subsample, for a cheap start. None if the rows are few."""
        if self.sample_patterns is None:
            return None
        return Likelihood(self.model, Held(self.sample_patterns))

    # The API page lists the members that have docstrings. The rest serve only our own optimiser.

    def null_start(self) -> Array:
        # Coefficients that give every row the overall mean. The offset that lies furthest towards
        # an impossible mean is subtracted, so that no row crosses that bound.
        total, weight = self.batches.fold(_response_totals, add)
        side = 1 if self.model.family.bounds[1] < self.model.link.bounds[1] else -1
        offset = side * self.batches.fold(partial(_furthest_offset, side), greatest)
        with np.errstate(all="ignore"):
            eta = self.model.linked(np.array([total / weight]))
            return self._regress(_ConstantStart(eta, offset))

    @cached_property
    def unit(self) -> float:
        # The size of a large change in η, which is the unit of `Evaluation.movement`.
        if not self.model.link.has_units:
            return 1.0
        patterns = self.sample_patterns or self.batches.whole()
        eta = self.model.initial_eta(patterns.response)
        sizes = np.abs(eta)
        unit = eta.std() or sizes.max() or 1
        # Where η must stay clear of 0, a change is large well before it gets there.
        if self.model.sign:
            return float(min(unit, sizes.min()))
        if self.model.family.positive:
            return float(min(unit, np.median(sizes)))
        return float(unit)

    def with_family(self, family: Family) -> "Likelihood":
        return Likelihood(replace(self.model, family=family), self.batches, self.sample_patterns)

    def _regress(self, constant: _ConstantStart | None) -> Array:
        """Regress an initial η on X. A constant of the family gets its weighted mean."""
        work = partial(_normal_equations, self.model, constant)
        dots, gram, constants, weight = self.batches.fold(work, add)
        factor = Cholesky(gram)
        coefs = [np.zeros_like(dot) if factor.root is None else factor.solve(dot) for dot in dots]
        return self.model.coef_basis.to_original(np.concatenate([*coefs, constants / weight]))


def _normal_equations(
    model: Model, constant: _ConstantStart | None, patterns: Patterns
) -> list[Any]:
    """X′Wη for each predictor, X′WX, Σwη for each constant, and Σw."""
    response, count = patterns.response, model.family.predictors
    offset: Array | float | None
    if constant is None:
        eta, offset = model.initial_eta(response), patterns.offset
    else:
        eta, offset = np.repeat(constant.eta, len(response), axis=1), constant.offset
    weight = model.weights(eta, response)
    with np.errstate(all="ignore"):
        targets = weight * (eta[:count] if offset is None else eta[:count] - offset)
        _, dots, grams = patterns.working.accumulate(
            lambda block: (0.0, list(targets[:, block.rows]), [weight[block.rows]])
        )
        return [dots, grams[0], eta[count:] @ weight, weight.sum()]


def _response_totals(patterns: Patterns) -> tuple[Array, float]:
    weight = patterns.response.total_weight
    return weight @ patterns.response.y, weight.sum()


def _furthest_offset(side: int, patterns: Patterns) -> float:
    return 0.0 if patterns.offset is None else float((side * patterns.offset).max())
