"""The inverse Gaussian family."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from weightkinds.blocks import Array
from weightkinds.families.links import Link
from weightkinds.families.power import PowerFamily
from weightkinds.families.response import Response
from weightkinds.records import Records, Values


@dataclass(frozen=True)
class InverseGaussian(PowerFamily):
    """Positive values whose variance is in proportion to the cube of their mean."""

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
