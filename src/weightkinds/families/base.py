"""Exponential families, per unit of weight and at a dispersion of 1."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import digamma, gammaln, xlogy

from weightkinds.blocks import Array
from weightkinds.families.links import Link, ProbabilityLink
from weightkinds.families.response import Response


class Local(NamedTuple):
    """Each row's yθ − b(θ), its derivative by η, and its information about η."""

    kernel: Array
    score: Array
    information: Array


class Family(ABC):
    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]
    units: ClassVar[tuple[str, ...]] = ("mean",)
    discrete: ClassVar[bool] = False
    positive: ClassVar[bool] = False

    @abstractmethod
    def local(self, link: Any, eta: Array, response: Response, observed: bool = False) -> Local:
        """The information is the expected one, unless `observed`."""

    @abstractmethod
    def deviance(self, link: Any, eta: Array, response: Response) -> Array: ...

    @abstractmethod
    def first_mean(self, link: Link, response: Response) -> Array:
        """A mean for each row that is near its response, and that the link can take."""

    def boundary(self, response: Response) -> Array | None:
        """+1 or −1 for the rows whose likelihood keeps rising as η goes that way, else 0."""
        return None

    def ml_dispersion(self, deviance: float, weight: Array, copies: Array) -> float:
        return deviance / float(copies.sum())

    def saturated(self, y: Array, shape: Array) -> Array:
        """A continuous record's log density if its mean were y; `shape` is weight / dispersion."""
        raise NotImplementedError


class Binomial(Family):
    name = "binomial"
    links = ("logit", "probit", "cloglog")
    units = ("probability", "successes")
    discrete = True

    def local(
        self, link: ProbabilityLink, eta: Array, response: Response, observed: bool = False
    ) -> Local:
        y, rest = response.y, response.rest
        log_p, log_q, up, down = link.tails(eta)
        if observed:
            bend = link.curvature(eta)
            information = y * up * (up - bend) + rest * down * (down + bend)
        else:
            information = up * down
        return Local(y * log_p + rest * log_q, y * up - rest * down, information)

    def deviance(self, link: ProbabilityLink, eta: Array, response: Response) -> Array:
        assert response.rest is not None
        smaller = np.minimum(response.y, response.rest)
        best = xlogy(smaller, smaller) + (1 - smaller) * np.log1p(-smaller)
        return np.asarray(2 * (best - self.local(link, eta, response).kernel))

    def first_mean(self, link: Link, response: Response) -> Array:
        mean = (response.y * response.weight + 0.5) / (response.weight + 1)
        return np.asarray(np.minimum(mean, 1 - 1e-15))

    def boundary(self, response: Response) -> Array:
        return np.asarray((response.rest == 0) * 1.0 - (response.y == 0))


class PowerFamily(Family):
    """A family whose variance is a power of its mean."""

    power: ClassVar[int]

    @abstractmethod
    def kernel(self, y: Array, mean: Array, eta: Array) -> Any: ...

    def local(self, link: Link, eta: Array, response: Response, observed: bool = False) -> Local:
        mean = link.mean(eta)
        if self.positive:
            mean = np.where(mean > 0, mean, np.nan)
        slope = link.slope(eta, mean)
        gain = self._gain(slope, mean)
        score, information = (response.y - mean) * gain, slope * gain
        if observed:
            widening = self.power * gain * mean ** (self.power - 1) if self.power else 0
            information = information - score * (link.curvature(eta) - widening)
        return Local(self.kernel(response.y, mean, eta), score, information)

    def _gain(self, slope: Array, mean: Array) -> Any:
        """μ′ / V(μ)."""
        return slope / mean**self.power if self.power else slope

    def first_mean(self, link: Link, response: Response) -> Array:
        y = response.y
        if link.name == "identity" or (y > 0).all() or (link.name == "inverse" and (y < 0).all()):
            return y
        return np.asarray(np.maximum(y, np.abs(y).mean() / 10 or 1))


class Poisson(PowerFamily):
    name = "poisson"
    links = ("log",)
    units = ("rate", "count")
    discrete = True
    power = 1

    def kernel(self, y: Array, mean: Array, eta: Array) -> Any:
        return y * eta - mean

    def _gain(self, slope: Array, mean: Array) -> float:
        return 1.0

    def deviance(self, link: Link, eta: Array, response: Response) -> Array:
        y, mean = response.y, link.mean(eta)
        # η is the logarithm of the mean even where the mean itself underflows.
        gap = np.where(mean < y / 2, mean / y - 1 - eta + np.log(y), _gamma_gap(mean, y))
        return np.asarray(2 * np.where(y > 0, y * gap, mean))

    def first_mean(self, link: Link, response: Response) -> Array:
        events = response.y * response.weight
        prior = min(0.5, events.mean()) or 0.5
        return np.asarray((events + prior) / (response.weight + prior / (response.average or 1)))

    def boundary(self, response: Response) -> Array:
        return np.asarray(-1.0 * (response.y == 0))


class Gaussian(PowerFamily):
    name = "gaussian"
    links = ("identity", "log", "inverse")
    power = 0

    def kernel(self, y: Array, mean: Array, eta: Array) -> Any:
        return mean * (y - mean / 2)

    def deviance(self, link: Link, eta: Array, response: Response) -> Array:
        return np.asarray((response.y - link.mean(eta)) ** 2)

    def saturated(self, y: Array, shape: Array) -> Array:
        return np.asarray(np.log(shape / (2 * np.pi)) / 2)


class InverseGaussian(PowerFamily):
    name = "inverse_gaussian"
    links = ("log", "identity", "inverse")
    positive = True
    power = 3

    def kernel(self, y: Array, mean: Array, eta: Array) -> Any:
        return (1 - y / (2 * mean)) / mean

    def deviance(self, link: Link, eta: Array, response: Response) -> Array:
        mean = link.mean(eta)
        return np.asarray(((response.y - mean) / mean) ** 2 / response.y)

    def saturated(self, y: Array, shape: Array) -> Array:
        return np.asarray((np.log(shape / (2 * np.pi)) - 3 * np.log(y)) / 2)


class Gamma(PowerFamily):
    name = "gamma"
    links = ("log", "identity", "inverse")
    positive = True
    power = 2

    def kernel(self, y: Array, mean: Array, eta: Array) -> Any:
        return -y / mean - np.log(mean)

    def deviance(self, link: Link, eta: Array, response: Response) -> Array:
        return 2 * _gamma_gap(response.y, link.mean(eta))

    def saturated(self, y: Array, shape: Array) -> Array:
        # Past a shape of 1,000 the three terms cancel, and Stirling's series is exact to a float.
        series = np.log(shape / (2 * np.pi)) / 2 - (1 - 1 / (30 * shape**2)) / (12 * shape)
        direct = shape * np.log(shape) - shape - gammaln(shape)
        return np.asarray(np.where(shape > 1e3, series, direct) - np.log(y))

    def ml_dispersion(self, deviance: float, weight: Array, copies: Array) -> float:
        """Solves Σ w (log ν − ψ(ν)) = deviance / 2 for φ, where ν = w / φ."""
        from scipy.optimize import brentq

        weights, index = np.unique(weight, return_inverse=True)
        totals = weights * np.bincount(index, copies)
        normal = super().ml_dispersion(deviance, weight, copies)

        def excess(ratio: float) -> float:
            shape = weights / (ratio * normal)
            series = (1 + (1 - 1 / (10 * shape**2)) / (6 * shape)) / (2 * shape)
            gap = np.where(shape > 1e3, series, np.log(shape) - digamma(shape))
            return float(2 * (totals @ gap) / deviance - 1)

        # 1 / 2ν < log ν − ψ(ν) < 1 / ν, so the root is between half and all of the normal answer.
        return normal * brentq(excess, 0.49, 1.01, xtol=1e-15)


def _gamma_gap(a: Array, b: Array) -> Array:
    """a / b − 1 − log(a / b), without cancellation where a is near b or far below it."""
    excess = (a - b) / b
    return np.asarray(excess - np.where(excess > -0.5, np.log1p(excess), np.log(a / b)))


FAMILIES: dict[str, Family] = {
    each.name: each for each in (Binomial(), Poisson(), Gaussian(), Gamma(), InverseGaussian())
}
