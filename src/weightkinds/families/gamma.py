"""The gamma family."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from weightkinds.blocks import Array
from weightkinds.families.links import Link
from weightkinds.families.power import PowerFamily
from weightkinds.families.response import Response
from weightkinds.families.special import ratio_gap, stirling
from weightkinds.records import Amounts, Records, Values


@dataclass(frozen=True)
class Gamma(PowerFamily):
    """Positive values whose standard deviation is in proportion to their mean."""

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
        return np.asarray(2 * response.weight * ratio_gap(response.y, link.mean(eta)))

    def saturated(self, response: Response, dispersion: float) -> Array:
        weight = response.weight
        shape = (weight[:1] if weight.min() == weight.max() else weight) / dispersion
        return np.asarray(np.log(shape / (2 * np.pi)) / 2 - stirling(shape) - np.log(response.y))
