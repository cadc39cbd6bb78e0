"""Link functions g, which give the linear predictor η = g(μ) for a mean μ.

They are those of McCullagh and Nelder (1989). A prime marks a derivative by η.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from scipy import special

from weightkinds.blocks import Array

MAX_EXPONENT = 700.0  # The exponential of a larger number overflows a float.
_MAX_LOG_HAZARD = 300.0  # The square of the hazard, which the information needs, must fit too.


class Link(ABC):
    """A link function: it turns a mean into a linear predictor, and back.

    A family names its links in `links`. To add a link, subclass this class, and return an instance
    from the family's method `link`.

    Attributes:
        name: What users pass as `link=`.
        bounds: The least and the greatest mean that it can give.
        has_units: Whether η is in units of the response, so that no size of it is large by itself.
        has_pole: Whether the mean is infinite at η = 0, which no fit and no interval may cross.

    >>> logit = wk.families.Binomial().link("logit")
    >>> float(logit.of(0.5)), float(logit.mean(0.0))
    (0.0, 0.5)
    """

    name: ClassVar[str]
    bounds: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    has_units: ClassVar[bool] = False
    has_pole: ClassVar[bool] = False

    @abstractmethod
    def of(self, mean: Any) -> Any:
        """Apply the link function.

        Args:
            mean: The mean μ, as a number or an array.

        Returns:
            The linear predictor η.
        """

    @abstractmethod
    def mean(self, eta: Any) -> Any:
        """Apply the inverse link function.

        Args:
            eta: The linear predictor η, as a number or an array.

        Returns:
            The mean μ.
        """

    @abstractmethod
    def slope(self, eta: Any, mean: Any) -> Any:
        """Differentiate the mean by the linear predictor.

        Args:
            eta: The linear predictor η.
            mean: The mean at that η, which may save work.

        Returns:
            μ′ = dμ/dη.
        """

    @abstractmethod
    def curvature(self, eta: Any) -> Any:
        """Differentiate the logarithm of the slope, as the observed information requires.

        Args:
            eta: The linear predictor η.

        Returns:
            μ″ / μ′.
        """


class ProbabilityLink(Link):
    """A link that can serve for a probability p, with q = 1 − p."""

    @abstractmethod
    def tails(self, eta: Array) -> tuple[Array, Array, Array, Array]:
        """log p, log q, p′ / p and p′ / q, each to full precision however small p or q is."""

    def slope(self, eta: Any, mean: Any) -> Any:
        _, _, slope_over_p, _ = self.tails(eta)
        return mean * slope_over_p


class Identity(ProbabilityLink):
    """η = μ. Coefficients are differences of means, or of risks."""

    name = "identity"
    has_units = True

    def of(self, mean: Any) -> Any:
        return mean

    def mean(self, eta: Any) -> Any:
        return eta

    def slope(self, eta: Any, mean: Any) -> Any:
        return np.ones_like(eta)

    def curvature(self, eta: Any) -> Any:
        return np.zeros_like(eta)

    def tails(self, eta: Array) -> tuple[Array, Array, Array, Array]:
        return np.log(eta), np.log1p(-eta), 1 / eta, 1 / (1 - eta)


class Log(ProbabilityLink):
    """η = log μ. Coefficients are logarithms of rate ratios, or of risk ratios."""

    name = "log"
    bounds = (0.0, np.inf)

    def of(self, mean: Any) -> Any:
        return np.log(mean)

    def mean(self, eta: Any) -> Any:
        return np.exp(eta)

    def slope(self, eta: Any, mean: Any) -> Any:
        return mean

    def curvature(self, eta: Any) -> Any:
        return np.ones_like(eta)

    def tails(self, eta: Array) -> tuple[Array, Array, Array, Array]:
        p, q = np.exp(eta), -np.expm1(eta)
        return eta, np.where(p < q, np.log1p(-p), np.log(q)), np.ones_like(eta), p / q


class Inverse(Link):
    """η = 1 / μ, the canonical link of the gamma family."""

    name = "inverse"
    has_units = has_pole = True

    def of(self, mean: Any) -> Any:
        return 1 / mean

    def mean(self, eta: Any) -> Any:
        return 1 / eta

    def slope(self, eta: Any, mean: Any) -> Any:
        return -mean * mean

    def curvature(self, eta: Any) -> Any:
        return -2 / eta


class InverseSquared(Link):
    """η = 1 / μ², the canonical link of the inverse Gaussian family."""

    name = "inverse_squared"
    bounds = (0.0, np.inf)
    has_units = has_pole = True

    def of(self, mean: Any) -> Any:
        return 1 / (mean * mean)

    def mean(self, eta: Any) -> Any:
        return 1 / np.sqrt(eta)

    def slope(self, eta: Any, mean: Any) -> Any:
        return -(mean**3) / 2

    def curvature(self, eta: Any) -> Any:
        return -1.5 / eta


class Logit(ProbabilityLink):
    """η = log(p / q), for logistic regression. Coefficients are logarithms of odds ratios."""

    name = "logit"
    bounds = (0.0, 1.0)

    def of(self, mean: Any) -> Any:
        return special.logit(mean)

    def mean(self, eta: Any) -> Any:
        return special.expit(eta)

    def curvature(self, eta: Any) -> Any:
        return -np.tanh(eta / 2)

    def tails(self, eta: Array) -> tuple[Array, Array, Array, Array]:
        odds = np.exp(np.minimum(eta, MAX_EXPONENT))
        q = 1 / (1 + odds)
        p = odds * q
        # The larger probability gives one logarithm, and log p − log q = η gives the other.
        log_larger = np.log1p(-np.minimum(p, q))
        log_p = log_larger + np.minimum(eta, 0.0)
        log_q = log_larger - np.maximum(eta, 0.0)
        return log_p, log_q, q, p


class Probit(ProbabilityLink):
    """η = Φ⁻¹(p), where Φ is the standard normal distribution function."""

    name = "probit"
    bounds = (0.0, 1.0)

    def of(self, mean: Any) -> Any:
        return special.ndtri(mean)

    def mean(self, eta: Any) -> Any:
        return special.ndtr(eta)

    def curvature(self, eta: Any) -> Any:
        return -eta

    def tails(self, eta: Array) -> tuple[Array, Array, Array, Array]:
        smaller = special.log_ndtr(-np.abs(eta))
        larger = np.log1p(-np.exp(smaller))
        log_p, log_q = np.where(eta < 0, smaller, larger), np.where(eta < 0, larger, smaller)
        log_density = -0.5 * (eta * eta + np.log(2 * np.pi))
        return log_p, log_q, np.exp(log_density - log_p), np.exp(log_density - log_q)


class Cloglog(ProbabilityLink):
    """η = log(−log q), the complementary log-log. Coefficients are logarithms of hazard ratios."""

    name = "cloglog"
    bounds = (0.0, 1.0)

    def of(self, mean: Any) -> Any:
        return np.log(-np.log1p(-mean))

    def mean(self, eta: Any) -> Any:
        return -np.expm1(-np.exp(np.minimum(eta, _MAX_LOG_HAZARD)))

    def curvature(self, eta: Any) -> Any:
        return -np.expm1(np.minimum(eta, _MAX_LOG_HAZARD))

    def tails(self, eta: Array) -> tuple[Array, Array, Array, Array]:
        hazard = np.exp(np.clip(eta, -MAX_EXPONENT, _MAX_LOG_HAZARD))
        p, q = -np.expm1(-hazard), np.exp(-hazard)
        log_p = np.where(p < q, np.log(p), np.log1p(-np.minimum(q, 0.5)))
        # Where η was clipped from below, log p is η itself.
        log_p = log_p + np.minimum(eta + MAX_EXPONENT, 0.0)
        return log_p, -hazard, hazard * q / p, hazard


LINKS: dict[str, Link] = {
    link.name: link
    for link in (Logit(), Probit(), Cloglog(), Log(), Identity(), Inverse(), InverseSquared())
}
