"""The likelihood with each group's intercept integrated out, and its derivatives.

A row has η = x′β + offset + σu, where its group's u is standard normal. θ is β followed by σ. The
likelihood of a group is ∫ Π f(y | η) φ(u) du, which is found by adaptive quadrature. The observed
information follows from Louis's identity: E(information | y) − Var(score | y).

Reference: Louis (1982), Finding the observed information matrix when using the EM algorithm,
Journal of the Royal Statistical Society B 44.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

import weightkinds as wk

Array = NDArray[np.float64]

_FAMILIES = {"binomial": wk.families.Binomial(), "poisson": wk.families.Poisson()}
_MAX_STEPS_TO_A_MODE, _BISECTIONS = 200, 7
_NEGLIGIBLE = 25.0  # A fall in the log of the integrand, to 1e-11 of its peak.
_MODE_TOLERANCE = 1e-14  # The squared step, in posterior standard deviations.


@dataclass(frozen=True)
class Point:
    """The log-likelihood's kernel at θ, its gradient, and minus its second derivative."""

    theta: Array
    kernel: float
    score: Array
    information: Array


class Marginal:
    """A problem's marginal likelihood, on the design `X`, which spans the problem's own."""

    def __init__(self, problem: wk.Problem, X: Array) -> None:
        assert problem.groups is not None
        self._problem, self._X = problem, X
        self._family = _FAMILIES[problem.family]
        self._link = self._family.link(problem.link)
        # Copies share their group, so they multiply the kernel just as trials and exposure do.
        self._response = self._weighted(problem.weight)
        self._group, rows = problem.groups, len(X)
        self._members = sparse.csr_array((np.ones(rows), (self._group, np.arange(rows))))

    def sum(self, values: Array) -> Array:
        """Each group's total."""
        return np.asarray(self._members @ values)

    def constant(self, eta: Array) -> float:
        """What the kernel lacks of the log density. It is the same at any η."""
        each = self._weighted(self._problem.record_weight)
        density = self._family.log_density(self._link, eta, each, 1.0)
        kernel = self._family.local(self._link, eta, each).kernel
        return float(self._problem.copies @ (density - kernel))

    def evaluate(self, theta: Array, nodes: int) -> Point:
        """By the trapezoid rule, over the stretch of u that matters to each group.

        For a normal shape it is as exact as Gauss–Hermite. It also follows the steep fall that a
        group with no successes has on one side. The kernel is NaN if terms overflow.
        """
        sd, eta = theta[-1], self._X @ theta[:-1] + self._problem.offset
        mode, information = self._modes(eta, sd)
        curvature = 1 + sd**2 * self.sum(information)
        low, high = (self._limit(eta, sd, mode, curvature, side) for side in (-1, 1))
        u, width = np.linspace(low, high, nodes, retstep=True)
        logs = np.array([self._log_integrand(eta, sd, each) for each in u])
        logs += np.log(width / np.sqrt(2 * np.pi))
        totals = special.logsumexp(logs, axis=0)
        # Let the nodes move with their mode, by σ × drift for each unit of θ. Were they still, the
        # information of a large group would be a small difference between two huge terms.
        mode_derivatives = [self.sum(information[:, None] * self._X), self.sum(information) * mode]
        drift = -np.column_stack(mode_derivatives) / curvature[:, None]
        score, observed = self._derivatives(eta, sd, u, np.exp(logs - totals), drift)
        return Point(theta, float(totals.sum()), score, observed)

    def _derivatives(
        self, eta: Array, sd: float, u: Array, posterior: Array, drift: Array
    ) -> tuple[Array, Array]:
        """Posterior means: of the score, and of the information less the score's variance."""
        X = self._X + sd**2 * drift[self._group, :-1]
        mean, squares = np.zeros_like(drift), np.zeros((drift.shape[1],) * 2)
        moments, centre = np.zeros((3, len(eta))), (posterior * u).sum(axis=0)
        for node, probability in zip(u, posterior, strict=True):
            # Far out in a tail the terms can overflow, where they have no probability.
            node = np.where(probability > 0, node, centre)
            _, score, information = self._local(eta, sd * node)
            by_sd = node + sd**2 * drift[:, -1]
            slopes = np.column_stack([self.sum(score[:, None] * X), self.sum(score) * by_sd])
            slopes -= sd * node[:, None] * drift
            mean += probability[:, None] * slopes
            squares += slopes.T * probability @ slopes
            moments += information * (probability * by_sd ** np.arange(3)[:, None])[:, self._group]
        across = moments[1] @ X
        expected = np.block([[X.T * moments[0] @ X, across[:, None]], [across, moments[2].sum()]])
        mixed_derivative = centre @ drift
        expected[-1] -= mixed_derivative
        expected[:, -1] -= mixed_derivative
        return mean.sum(axis=0), expected + sd**2 * drift.T @ drift - (squares - mean.T @ mean)

    def _modes(self, eta: Array, sd: float) -> tuple[Array, Array]:
        """Each group's most likely u, and each row's information there."""
        mode = np.zeros(self._members.shape[0])
        for _ in range(_MAX_STEPS_TO_A_MODE):
            _, score, information = self._local(eta, sd * mode)
            curvature = 1 + sd**2 * self.sum(information)
            step = (sd * self.sum(score) - mode) / curvature
            if not (step**2 * curvature > _MODE_TOLERANCE).any():
                return mode, information
            # Shortened so that the curvature, which can grow as fast as exp(η), cannot outrun it.
            mode = mode + step / special.exprel(np.log1p(np.abs(sd * step)))
        return mode * np.nan, information

    def _limit(self, eta: Array, sd: float, mode: Array, curvature: Array, side: int) -> Array:
        """Where the integrand has become negligible on one side of each mode, by bisection."""
        floor = self._log_integrand(eta, sd, mode) - _NEGLIGIBLE
        # The normal density alone falls that much within this distance.
        far = np.full_like(mode, np.sqrt(2 * _NEGLIGIBLE))
        near = far / np.sqrt(curvature) / 20
        for _ in range(_BISECTIONS):
            middle = np.sqrt(near * far)
            inside = self._log_integrand(eta, sd, mode + side * middle) > floor
            near, far = np.where(inside, middle, near), np.where(inside, far, middle)
        return mode + side * far

    def _log_integrand(self, eta: Array, sd: float, u: Array) -> Array:
        """The logarithm of each group's integrand."""
        return self.sum(self._local(eta, sd * u).kernel) - u**2 / 2

    def _local(self, eta: Array, intercepts: Array) -> wk.families.Local:
        eta = eta + intercepts[self._group]
        return self._family.local(self._link, eta, self._response, observed=True)

    def _weighted(self, weight: Array) -> wk.families.Response:
        y = self._problem.y
        return wk.families.Response(y, weight, 1 - y if self._family.name == "binomial" else None)
