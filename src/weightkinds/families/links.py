"""Link functions. μ is the mean, η the linear predictor, and ′ a derivative by η."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from scipy import special

from weightkinds.blocks import Array


class Link(ABC):
    """Turns a mean into a linear predictor, and back.

    Attributes:
        name: What users pass as `link=`.
        bounds: The least and the greatest mean that it can give.
        has_units: Whether η is in units of the response, so that no size of it is large by itself.
        has_pole: Whether the mean is infinite at η = 0, which no fit and no interval may cross.
    """

    name: ClassVar[str]
    bounds: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    has_units: ClassVar[bool] = False
    has_pole: ClassVar[bool] = False

    @abstractmethod
    def of(self, mean: Any) -> Any:
        """η at this mean."""

    @abstractmethod
    def mean(self, eta: Any) -> Any:
        """The mean at this η."""

    @abstractmethod
    def slope(self, eta: Any, mean: Any) -> Any:
        """μ′."""

    @abstractmethod
    def curvature(self, eta: Any) -> Any:
        """μ″ / μ′."""


class ProbabilityLink(Link):
    """A link that can serve for a probability p, with q = 1 − p."""

    @abstractmethod
    def tails(self, eta: Array) -> tuple[Array, Array, Array, Array]:
        """log p, log q, p′ / p and p′ / q, each to its last digits however small p or q is."""

    def slope(self, eta: Any, mean: Any) -> Any:
        return mean * self.tails(eta)[2]


class Identity(ProbabilityLink):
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
    name = "logit"
    bounds = (0.0, 1.0)

    def of(self, mean: Any) -> Any:
        return special.logit(mean)

    def mean(self, eta: Any) -> Any:
        return special.expit(eta)

    def curvature(self, eta: Any) -> Any:
        return -np.tanh(eta / 2)

    def tails(self, eta: Array) -> tuple[Array, Array, Array, Array]:
        odds = np.exp(np.minimum(eta, 700.0))
        q = 1 / (1 + odds)
        p = odds * q
        log_larger = np.log1p(-np.minimum(p, q))
        return log_larger + np.minimum(eta, 0.0), log_larger - np.maximum(eta, 0.0), q, p


class Probit(ProbabilityLink):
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
    name = "cloglog"
    bounds = (0.0, 1.0)

    def of(self, mean: Any) -> Any:
        return np.log(-np.log1p(-mean))

    def mean(self, eta: Any) -> Any:
        return -np.expm1(-np.exp(np.minimum(eta, 300.0)))

    def curvature(self, eta: Any) -> Any:
        return -np.expm1(np.minimum(eta, 300.0))

    def tails(self, eta: Array) -> tuple[Array, Array, Array, Array]:
        hazard = np.exp(np.clip(eta, -700.0, 300.0))
        p, q = -np.expm1(-hazard), np.exp(-hazard)
        log_p = np.where(p < q, np.log(p), np.log1p(-np.minimum(q, 0.5))) + np.minimum(
            eta + 700.0, 0.0
        )
        return log_p, -hazard, hazard * q / p, hazard


LINKS: dict[str, Link] = {
    link.name: link
    for link in (Logit(), Probit(), Cloglog(), Log(), Identity(), Inverse(), InverseSquared())
}
