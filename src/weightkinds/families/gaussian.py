"""The Gaussian family."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from weightkinds.blocks import Array
from weightkinds.families.links import Link
from weightkinds.families.power import PowerFamily
from weightkinds.families.response import Response
from weightkinds.records import Records, Values


@dataclass(frozen=True)
class Gaussian(PowerFamily):
    """Values whose variance does not depend on their mean."""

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
