"""A log-likelihood, its score and its information at one value of the coefficients.

For a row with the covariates x, the family gives the score u and the information w about the linear
predictor η = x′β. One pass over the rows sums (McCullagh and Nelder 1989)

    the score U = X′u    and    the information I = X′WX.

The sums are taken in the working basis (see `design/basis.py`). Attributes whose names do not say
"working" are for the original coefficients.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.engines.batches import Batches, add
from weightkinds.errors import NotEstimable
from weightkinds.glm.design.cholesky import Cholesky
from weightkinds.glm.design.matrix import DesignBounds
from weightkinds.glm.design.stack import eta_bounds
from weightkinds.glm.design.structured import to_dense
from weightkinds.glm.model.batch import Patterns
from weightkinds.glm.model.model import Model

_CONVERGED = 1e-10  # A step that moves η by less leaves its first ten digits unchanged.
# A step that moves η by less lands on the maximum, and changes a standard error by under 10⁻⁸.
NEGLIGIBLE_MOVEMENT = 2e-8
# η is rounded to about 10⁻¹⁶ of its terms. Adding this share of them to the unit of movement keeps
# that error below `_CONVERGED`.
_SHARE_OF_TERMS = 1e-5


class _Sums(NamedTuple):
    """What one pass gives. The score and the information are in the working basis."""

    kernel: float
    score: Array
    information: Any
    bounds: DesignBounds
    working_bounds: DesignBounds


class Evaluation:
    """The likelihood at some coefficients, for a dispersion of 1.

    `Likelihood.evaluate` makes it. Anything costly is computed when it is first used. If the
    information is `singular`, whatever needs its inverse raises `NotEstimable`.

    Attributes:
        coef: The coefficients.
        log_kernel: The part of the log-likelihood that depends on the mean. It is −∞ if these
            coefficients give some row an impossible mean.

    >>> class FisherScoring:
    ...     name, supports = "scoring", wk.Support(models={("binomial", "logit")})
    ...     def solve(self, problem):
    ...         point = problem.evaluate(problem.guess())
    ...         while not point.settled:
    ...             point = problem.evaluate(point.coef + point.step)
    ...         return wk.Solution(point.coef)
    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> wk.fit(data, "dose", fitter=FisherScoring()).coef.round(2).tolist()
    [-60.72, 34.27]
    """

    def __init__(
        self,
        model: Model,
        batches: Batches[Patterns],
        unit: float,
        coef: Array,
        observed: bool = False,
        sums: _Sums | None = None,
    ) -> None:
        self.model = model
        self.coef = coef
        self.working_coef = model.coef_basis.to_working(coef)
        self._batches = batches
        self._unit = unit
        if sums is None:
            with np.errstate(all="ignore"):
                work = partial(_batch_sums, model, self.working_coef, observed)
                sums = _Sums._make(batches.fold(work, add))
        self._sums = sums
        self.working_information = sums.information
        possible = np.isfinite(sums.kernel) and np.isfinite(sums.score).all()
        self.log_kernel: float = sums.kernel if possible else -np.inf

    @property
    def score(self) -> Array:
        """The gradient of the log-likelihood."""
        return self.model.coef_basis.score_to_original(self._sums.score)

    @property
    def information(self) -> Array:
        """The information matrix, X′WX."""
        to_original = self.model.coef_basis.score_to_original
        return to_original(to_original(to_dense(self.working_information)).T)

    @property
    def singular(self) -> bool:
        """Whether some mean is impossible or the information has no inverse, so no step exists."""
        return self.log_kernel == -np.inf or self._factor.root is None

    @property
    def covariance(self) -> Array:
        """The inverse of the information."""
        return to_dense(self.model.coef_basis.covariance_to_original(self.factor.inverse))

    def solve(self, vector: Array) -> Array:
        """Solve a linear system whose matrix is the information.

        Args:
            vector: The right-hand side, with a number for each coefficient.

        Returns:
            The inverse of the information, times the vector.

        Raises:
            NotEstimable: If the information is singular.
        """
        basis = self.model.coef_basis
        return basis.to_original(self.factor.solve(basis.score_to_working(vector)))

    @property
    def step(self) -> Array:
        """The Fisher scoring or Newton step: the inverse of the information, times the score."""
        return self.model.coef_basis.to_original(self._working_step)

    @property
    def decrement(self) -> float:
        """The Newton decrement: the length of the step, in standard errors."""
        with np.errstate(all="ignore"):
            return float(np.sqrt(abs(self._working_step @ self._sums.score)))

    @cached_property
    def movement(self) -> float:
        """An upper bound on how far the step would change any row's η, free of units."""
        constants, sums = self.model.family.constants, self._sums
        with np.errstate(all="ignore"):
            term_size, _ = eta_bounds(
                sums.bounds, self.model.design_coef(self.working_coef), constants
            )
            of_predictors, of_constants = eta_bounds(
                sums.working_bounds, self._working_step, constants
            )
            movement = of_predictors / (self._unit + _SHARE_OF_TERMS * term_size) + of_constants
        return np.inf if np.isnan(movement) else float(movement)

    @property
    def settled(self) -> bool:
        """Whether the fit has converged: this is the maximum, to about ten digits."""
        return not self.singular and self.movement <= _CONVERGED

    def foresee(self, coef: Array) -> "Evaluation | None":
        """Extrapolate to the end of a negligible step, which saves a pass over the rows.

        Args:
            coef: The coefficients to extrapolate to.

        Returns:
            The evaluation there, if `coef` is `self.coef + self.step` and that step is negligible.
            Otherwise None.
        """
        link_low, link_high = self.model.link.bounds
        family_low, family_high = self.model.family.bounds
        if link_low < family_low or link_high > family_high:
            return None  # Near an impossible mean, a row's weight can change at any speed.
        if self.singular or self.movement > NEGLIGIBLE_MOVEMENT:
            return None
        if not np.array_equal(coef, self.coef + self.step):
            return None
        # These are the values at the maximum of the quadratic approximation.
        kernel = self.log_kernel + self.decrement**2 / 2
        sums = self._sums._replace(kernel=kernel, score=np.zeros_like(self._sums.score))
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
        """The variance of each row's η, x′(X′WX)⁻¹x."""
        return self._batches.whole().working.quadratic_forms(self.factor.inverse)

    @property
    def leverage(self) -> Array:
        """Each row's leverage (hat value), for all of its copies together."""
        weights = self.model.weights(self.linear_predictor[None], self._batches.whole().response)
        return np.asarray(weights * self.predictor_variance)

    @property
    def link_curvature(self) -> Array:
        """Each row's μ″ / μ′, where the derivatives are by η."""
        return np.asarray(self.model.link.curvature(self.linear_predictor))

    @property
    def factor(self) -> Cholesky:
        # The factorisation of the working information. It is not part of the fitter contract.
        if self.singular:
            raise NotEstimable("The information is singular at these coefficients.")
        return self._factor

    @cached_property
    def _factor(self) -> Cholesky:
        return Cholesky(self.working_information)

    @cached_property
    def _working_step(self) -> Array:
        return self.factor.solve(self._sums.score)


def _batch_sums(model: Model, working_coef: Array, observed: bool, patterns: Patterns) -> _Sums:
    kernel, score, information = model.sums(patterns, working_coef, observed)
    return _Sums(kernel, score, information, patterns.design.bounds, patterns.working.bounds)
