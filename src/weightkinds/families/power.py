"""The Gaussian, gamma and inverse Gaussian families, whose variance is a power of the mean.

With Var(y) = φ μᵖ / w, the score and the expected information about η are

    u = w (y − μ) μ′ / μᵖ    and    w μ′² / μᵖ,

where μ′ is the derivative of the mean by η (McCullagh and Nelder 1989).
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from weightkinds.blocks import Array
from weightkinds.families.base import Family, Local
from weightkinds.families.links import Link
from weightkinds.families.response import Response
from weightkinds.families.special import ratio_deviance, stirling_error
from weightkinds.records import Amounts, Records, Values


@dataclass(frozen=True)
class PowerFamily(Family):
    """A family whose variance function is μ to the power `exponent`."""

    exponent: ClassVar[int]

    @property
    def pools(self) -> bool:
        return True

    @abstractmethod
    def kernel(self, y: Array, mean: Array) -> Any:
        """Compute the part of the log density that depends on the mean, for a weight of 1.

        Args:
            y: The responses.
            mean: Their means.

        Returns:
            yθ − b(θ), where θ is the canonical parameter and b is the cumulant function.
        """

    def local(self, link: Link, eta: Array, response: Response, observed: bool = False) -> Local:
        mean, power = link.mean(eta), self.exponent
        if self.positive:
            mean = np.where(mean > 0, mean, np.nan)
        slope = link.slope(eta, mean)
        slope_over_variance = slope / mean**power if power else slope
        multiplier = slope_over_variance * response.weight
        score = (response.y - mean) * multiplier
        information = slope * multiplier
        if observed:
            log_variance_slope = power * slope / mean if power else 0
            information = information - score * (link.curvature(eta) - log_variance_slope)
        return Local(response.weight * self.kernel(response.y, mean), score, information)

    def initial_mean(self, link: Link, response: Response) -> Array:
        y = response.y
        allows_any_mean = link.bounds[0] < 0 and not link.has_pole
        if allows_any_mean or (y > 0).all() or (link.has_pole and (y < 0).all()):
            return y
        small_mean = np.abs(y).mean() / 10 or 1
        return np.asarray(np.maximum(y, small_mean))


@dataclass(frozen=True)
class Gaussian(PowerFamily):
    """The normal distribution: values whose variance does not depend on their mean.

    It has no arguments. Its links are "identity" (the default), "log" and "inverse". Under the
    identity link the fit is weighted least squares.

    >>> data = wk.validate(pd.DataFrame({"y": [1.0, 2.0, 6.0]}), wk.Measurement("y"))
    >>> wk.fit(data, family=wk.families.Gaussian()).coef.round(3).tolist()
    [3.0]
    """

    name = "gaussian"
    records = (Values,)
    links = ("identity", "log", "inverse")
    exponent = 0

    def takes(self, records: Records) -> bool:
        return isinstance(records, self.records)

    def concave(self, link: Link) -> bool:
        return link.name == "identity"

    def kernel(self, y: Array, mean: Array) -> Any:
        return mean * (y - mean / 2)

    def deviance(self, link: Link, eta: Array, response: Response) -> Array:
        return np.asarray(response.weight * (response.y - link.mean(eta)) ** 2)

    def saturated(self, response: Response, dispersion: float) -> Array:
        return np.asarray(np.log(response.weight / (2 * np.pi * dispersion)) / 2)


@dataclass(frozen=True)
class Gamma(PowerFamily):
    """Positive values whose standard deviation is in proportion to their mean.

    It has no arguments. Its links are "log" (the default), "identity" and "inverse".

    >>> data = wk.validate(pd.DataFrame({"y": [1.0, 2.0, 6.0]}), wk.Measurement("y"))
    >>> wk.fit(data, family=wk.families.Gamma()).coef.round(3).tolist()
    [1.099]
    """

    name = "gamma"
    records = (Values, Amounts)
    links = ("log", "identity", "inverse")
    bounds = (0.0, np.inf)
    positive = True
    exponent = 2

    def takes(self, records: Records) -> bool:
        return super().takes(records) and not records.known_dispersion

    def concave(self, link: Link) -> bool:
        return link.name != "identity"

    def kernel(self, y: Array, mean: Array) -> Any:
        return -y / mean - np.log(mean)

    def deviance(self, link: Link, eta: Array, response: Response) -> Array:
        return np.asarray(2 * response.weight * ratio_deviance(response.y, link.mean(eta)))

    def saturated(self, response: Response, dispersion: float) -> Array:
        weight = response.weight
        if weight.min() == weight.max():
            weight = weight[:1]  # One value of the gamma function then serves every row.
        shape = weight / dispersion
        of_shape = np.log(shape / (2 * np.pi)) / 2 - stirling_error(shape)
        return np.asarray(of_shape - np.log(response.y))


@dataclass(frozen=True)
class InverseGaussian(PowerFamily):
    """Positive values whose variance is in proportion to the cube of their mean.

    It has no arguments. Its links are "log" (the default), "identity", "inverse" and
    "inverse_squared".

    >>> data = wk.validate(pd.DataFrame({"y": [1.0, 2.0, 6.0]}), wk.Measurement("y"))
    >>> wk.fit(data, family=wk.families.InverseGaussian()).coef.round(3).tolist()
    [1.099]
    """

    name = "inverse_gaussian"
    records = (Values,)
    links = ("log", "identity", "inverse", "inverse_squared")
    bounds = (0.0, np.inf)
    positive = True
    exponent = 3

    def takes(self, records: Records) -> bool:
        return super().takes(records) and not records.known_dispersion

    def concave(self, link: Link) -> bool:
        return link.has_pole

    def kernel(self, y: Array, mean: Array) -> Any:
        return (1 - y / (2 * mean)) / mean

    def deviance(self, link: Link, eta: Array, response: Response) -> Array:
        mean = link.mean(eta)
        return np.asarray(response.weight * ((response.y - mean) / mean) ** 2 / response.y)

    def saturated(self, response: Response, dispersion: float) -> Array:
        shape = response.weight / dispersion
        return np.asarray((np.log(shape / (2 * np.pi)) - 3 * np.log(response.y)) / 2)
