"""A likelihood's value and derivatives at one point."""

from functools import partial
from typing import Any

import numpy as np

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.engines.batches import Batches, add
from weightkinds.errors import NotEstimable
from weightkinds.glm.design.cholesky import Cholesky
from weightkinds.glm.design.stack import eta_bounds
from weightkinds.glm.design.structured import to_dense
from weightkinds.glm.model.batch import Patterns
from weightkinds.glm.model.model import Model

_SETTLED, FORESEEN = 1e-10, 2e-8


class Evaluation:
    """What `evaluate` gives, at a dispersion of 1. Anything costly is worked out on first use.

    Attributes:
        coef: Where the likelihood was evaluated.
        log_kernel: The part of the log-likelihood that depends on the mean; −∞ where these
            coefficients give an impossible mean.
        working_information: X'WX in the working basis.
    """

    def __init__(
        self,
        model: Model,
        batches: Batches[Patterns],
        unit: float,
        coef: Array,
        observed: bool = False,
        sums: list[Any] | None = None,
    ) -> None:
        self.model, self._batches, self._unit, self.coef = model, batches, unit, coef
        self.working_coef = model.coef_basis.to_working(coef)
        with np.errstate(all="ignore"):
            sums = sums or batches.fold(partial(_sums, model, self.working_coef, observed), add)
        kernel, self._score, self.working_information, self._extent, self._working_extent = sums
        possible = np.isfinite(kernel) and np.isfinite(self._score).all()
        self.log_kernel: float = kernel if possible else -np.inf

    @property
    def score(self) -> Array:
        """The gradient of the kernel."""
        return self.model.coef_basis.score_to_original(self._score)

    @property
    def information(self) -> Array:
        """X'WX."""
        back = self.model.coef_basis.score_to_original
        return back(back(to_dense(self.working_information)).T)

    @property
    def singular(self) -> bool:
        """Whether the information has no inverse here, so that there is no step."""
        return self.log_kernel == -np.inf or self._factor.root is None

    @property
    def covariance(self) -> Array:
        """The inverse of the information."""
        return to_dense(self.model.coef_basis.covariance_to_original(self.factor.inverse))

    def solve(self, vector: Array) -> Array:
        """The inverse of the information, times a vector."""
        change = self.model.coef_basis
        return change.to_original(self.factor.solve(change.score_to_working(vector)))

    @property
    def step(self) -> Array:
        """The scoring step: the inverse of the information, times the score."""
        return self.model.coef_basis.to_original(self._step)

    @property
    def decrement(self) -> float:
        """The length of the step, in standard errors."""
        with np.errstate(all="ignore"):
            return float(np.sqrt(abs(self._step @ self._score)))

    @cached_property
    def movement(self) -> float:
        """A bound on how far the step would move any row's linear predictor, free of units."""
        constants = self.model.family.constants
        with np.errstate(all="ignore"):
            # η is only known to the rounding error of its terms, however small the unit is.
            terms = eta_bounds(self._extent, self.model.unmixed(self.working_coef), constants)[0]
            of_predictors, of_constants = eta_bounds(self._working_extent, self._step, constants)
            movement = of_predictors / (self._unit + 1e-5 * terms) + of_constants
        return np.inf if np.isnan(movement) else float(movement)

    @property
    def settled(self) -> bool:
        """Whether this is the maximum, to about ten digits."""
        return not self.singular and self.movement <= _SETTLED

    def foresee(self, coef: Array) -> "Evaluation | None":
        """The evaluation at `coef` without a pass, if that is the end of a very short step.

        So short a step lands on the maximum, and moves no error by 1 part in 10⁸. That fails near
        an η that gives an impossible mean, where a row's weight can change at any speed.
        """
        (low, high), (least, most) = self.model.link.bounds, self.model.family.bounds
        if self.singular or low < least or high > most or self.movement > FORESEEN:
            return None
        if not np.array_equal(coef, self.coef + self.step):
            return None
        top = self.log_kernel + self.decrement**2 / 2
        sums = [top, 0 * self._score, self.working_information, self._extent, self._working_extent]
        return Evaluation(self.model, self._batches, self._unit, coef, sums=sums)

    @cached_property
    def linear_predictor(self) -> Array:
        """Each row's η, with the offset."""
        patterns = self._batches.whole()
        eta = self.model.eta(patterns.working, patterns.offset, self.working_coef)
        return eta[0] if len(eta) == 1 else eta

    @property
    def log_determinant(self) -> float:
        """The logarithm of the determinant of the information."""
        return self.factor.log_determinant - 2 * self.model.coef_basis.log_determinant

    @property
    def predictor_variance(self) -> Array:
        """The variance of each row's η, x′ (X′WX)⁻¹ x."""
        return self._batches.whole().working.quadratic_forms(self.factor.inverse)

    @property
    def leverage(self) -> Array:
        """Each row's leverage, all of its copies together."""
        weights = self.model.weights(self.linear_predictor[None], self._batches.whole().response)
        return np.asarray(weights * self.predictor_variance)

    @property
    def link_curvature(self) -> Array:
        """Each row's μ″ / μ′, the derivatives being by η."""
        return np.asarray(self.model.link.curvature(self.linear_predictor))

    @property
    def factor(self) -> Cholesky:
        if self.singular:
            raise NotEstimable("The information is singular at these coefficients.")
        return self._factor

    @cached_property
    def _factor(self) -> Cholesky:
        return Cholesky(self.working_information)

    @cached_property
    def _step(self) -> Array:
        return self.factor.solve(self._score)


def _sums(model: Model, working: Array, observed: bool, patterns: Patterns) -> list[Any]:
    sums = model.sums(patterns, working, observed)
    return [*sums, patterns.design.bounds, patterns.working.bounds]
