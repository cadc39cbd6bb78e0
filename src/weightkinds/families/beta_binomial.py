"""The beta-binomial family (Williams 1975).

A group of n trials has a probability from a beta distribution with the mean p and the shapes
a = ps and b = (1 − p)s, where s = 1/rho − 1. With k successes, its log-likelihood is

    k log p + (n − k) log(1 − p) + R(a, k) + R(b, n − k) − R(s, n),

where R(a, k) is the sum of log(1 + j/a) over j < k. Unlike the usual beta functions, this form
stays accurate as rho goes to 0, where it becomes the binomial.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import digamma, expit, logit, polygamma

from weightkinds.blocks import Array
from weightkinds.errors import Unsupported
from weightkinds.families.base import Family, Local, Parameter, ResponseSummary
from weightkinds.families.binomial import Binomial, log_binomial_coefficient
from weightkinds.families.links import Link, Logit, ProbabilityLink
from weightkinds.families.response import Response
from weightkinds.families.special import SERIES_FROM, stirling_error
from weightkinds.records import Trials

# Starting values from 10⁻¹⁰ to 0.88, evenly spaced on the logit scale.
_RHO_STARTS = expit([-2, 2, 0, *range(-4, -24, -2)]).tolist()
_MIN_LOG_PROBABILITY = -600  # It keeps a shape above 0, and a count divided by it finite.
_MAX_STEPS = 100  # For the saturated model, which needs about five.
_CONVERGED = 1e-8  # At a maximum, an error in η of this size changes no digit of the kernel.


@dataclass(frozen=True)
class BetaBinomial(Family):
    """Overdispersed trials: each group's probability varies about the model's mean.

    Its links are "logit" (the default), "probit" and "cloglog".

    Args:
        rho: The correlation between two trials of one group, at least 0 and below 1. If the beta
            distribution has the shapes a and b, it is 1 / (1 + a + b). By default it is estimated.

    Raises:
        InvalidOption: If `rho` lies outside that range.

    >>> frame = pd.DataFrame({"y": [0, 1, 5, 9, 10], "n": 10})
    >>> data = wk.validate(frame, wk.Binomial("y", trials="n"))
    >>> wk.fit(data, family="beta_binomial").parameters.round(3).to_dict()
    {'rho': 0.579}
    """

    name = "beta_binomial"
    records = (Trials,)
    links = ("logit", "probit", "cloglog")
    extra: ClassVar = {"rho": Parameter(0, 1, _RHO_STARTS, limit=0.0, simpler="binomial")}
    bounds = (0.0, 1.0)
    discrete = True

    rho: float | None = None

    @property
    def _rho(self) -> float:
        """The core gives the parameter a value before it computes anything."""
        assert self.rho is not None
        return self.rho

    @property
    def joint_errors(self) -> bool:
        return bool(self.rho != 0)

    def require(self, table: ResponseSummary) -> None:
        if self.rho is None and table.single_trials:
            raise Unsupported(
                "Every record is one trial, and single trials cannot show how groups differ.\n"
                "Hint: fit the groups themselves, as aggregate gives them."
            )

    def local(
        self, link: ProbabilityLink, eta: Array, response: Response, observed: bool = False
    ) -> Local:
        # The expected information has no closed form, so that of the quasi-likelihood stands in.
        if self.rho == 0:
            return Binomial().local(link, eta, response, observed)
        tails = link.tails(eta)
        _, _, slope_over_p, slope_over_q = tails
        successes, failures = self._outcomes(tails, response)
        score = successes.effective_count() * slope_over_p
        score -= failures.effective_count() * slope_over_q
        if observed:
            information = successes.effective_information() * slope_over_p**2
            information += failures.effective_information() * slope_over_q**2
            information -= score * link.curvature(eta)
        else:
            information = response.weight * slope_over_p * slope_over_q / self._inflation(response)
        return Local(self._kernel(tails, response), score, information)

    def log_density(self, link: Any, eta: Array, response: Response, dispersion: float) -> Array:
        if self.rho == 0:
            return Binomial().log_density(link, eta, response, dispersion)
        kernel = self._kernel(link.tails(eta), response)
        return np.asarray(kernel + log_binomial_coefficient(response))

    def deviance(self, link: Any, eta: Array, response: Response) -> Array:
        if self.rho == 0:
            return Binomial().deviance(link, eta, response)
        kernel = self._kernel(link.tails(eta), response)
        return np.asarray(2 * (self._saturated_kernel(response) - kernel))

    def pearson(self, link: Any, eta: Array, response: Response) -> Array:
        return np.asarray(Binomial().pearson(link, eta, response) / self._inflation(response))

    def initial_mean(self, link: Link, response: Response) -> Array:
        return Binomial().initial_mean(link, response)

    def _inflation(self, response: Response) -> Array:
        """The variance, as a multiple of the binomial's."""
        return np.asarray(1 + (response.weight - 1) * self._rho)

    def _outcomes(self, tails: Sequence[Array], response: Response) -> tuple["_Outcome", ...]:
        """The successes with the shape a, and the failures with the shape b."""
        size = 1 / self._rho - 1
        a, b = (size * np.exp(np.maximum(each, _MIN_LOG_PROBABILITY)) for each in tails[:2])
        successes = np.rint(response.weight * response.y)
        return _Outcome(a, successes), _Outcome(b, response.weight - successes)

    def _kernel(self, tails: Sequence[Array], response: Response) -> Array:
        log_p, log_q = tails[:2]
        successes, failures = self._outcomes(tails, response)
        trials = _Outcome(np.array([1 / self._rho - 1]), response.weight)
        correction = successes.log_rising() + failures.log_rising() - trials.log_rising()
        return np.asarray(successes.k * log_p + failures.k * log_q + correction)

    def _saturated_kernel(self, response: Response) -> Array:
        """The kernel at each record's best mean, which is not quite its proportion.

        At that mean, the odds equal the ratio of the effective counts. Newton's method solves that.
        """
        link = Logit()
        rows = np.flatnonzero(response.y * response.rest)  # With one outcome, the kernel reaches 0.
        mixed = response[rows]
        eta = logit(mixed.y)
        for _ in range(_MAX_STEPS):
            successes, failures = self._outcomes(link.tails(eta), mixed)
            first, second = successes.effective_count(), failures.effective_count()
            slope = expit(-eta) * successes.effective_information() / first
            slope += expit(eta) * failures.effective_information() / second
            step = (np.log(first / second) - eta) / slope
            eta = eta + step.clip(-1, 1)
            if not (np.abs(step) > _CONVERGED).any():
                break
        kernel = np.zeros(len(response))
        kernel[rows] = self._kernel(link.tails(eta), mixed)
        return kernel


class _Outcome(NamedTuple):
    """A count k with its shape a. Each method is a sum over j < k, in closed form."""

    a: Array
    k: Array

    def log_rising(self) -> Array:
        """R(a, k) = Σ log(1 + j / a), the logarithm of the rising factorial over aᵏ."""
        a, k = self
        leading = (a + k - 0.5) * np.log1p(k / a) - k
        return np.asarray(leading + stirling_error(a + k) - stirling_error(a))

    def effective_count(self) -> Array:
        """Σ a / (a + j). It takes the place of the count in the binomial's score."""
        a, k = self
        result = a * (np.log1p(k / a) + _digamma_remainder(a + k) - _digamma_remainder(a))
        small = a < SERIES_FROM
        a, k = a[small], k[small]
        result[small] = np.where(k > 0, 1 + a * (digamma(a + k) - digamma(a + 1)), 0)
        return np.asarray(result)

    def effective_information(self) -> Array:
        """Σ (a / (a + j))². It takes the place of the count in the observed information."""
        a, k = self
        result = a * (k / (a + k) + a * (_trigamma_remainder(a) - _trigamma_remainder(a + k)))
        small = a < SERIES_FROM
        a, k = a[small], k[small]
        result[small] = np.where(k > 0, 1 + a * a * (polygamma(1, a + 1) - polygamma(1, a + k)), 0)
        return np.asarray(result)


def _digamma_remainder(x: Array) -> Array:
    """ψ(x) − log x, by its asymptotic series (Abramowitz and Stegun 1964)."""
    u = 1 / (x * x)
    return np.asarray(-(0.5 + (1 / 12 - u * (1 / 120 - u * (1 / 252 - u / 240))) / x) / x)


def _trigamma_remainder(x: Array) -> Array:
    """ψ′(x) − 1 / x, by its asymptotic series (Abramowitz and Stegun 1964)."""
    u = 1 / (x * x)
    return np.asarray(u * (0.5 + (1 / 6 - u * (1 / 30 - u * (1 / 42 - u / 30))) / x))
