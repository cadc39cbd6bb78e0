"""What the families share whose variance is a power of the mean."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from weightkinds.blocks import Array
from weightkinds.families.base import Family, Local
from weightkinds.families.links import Link
from weightkinds.families.response import Response


@dataclass(frozen=True)
class PowerFamily(Family):
    exponent: ClassVar[int]

    @property
    def pools(self) -> bool:
        return True

    @abstractmethod
    def kernel(self, y: Array, mean: Array) -> Any:
        """yθ − b(θ)."""

    def local(self, link: Link, eta: Array, response: Response, observed: bool = False) -> Local:
        mean, power = link.mean(eta), self.exponent
        if self.positive:
            mean = np.where(mean > 0, mean, np.nan)
        slope = link.slope(eta, mean)
        gain = slope / mean**power if power else slope
        weighted = gain * response.weight
        score, information = (response.y - mean) * weighted, slope * weighted
        if observed:
            widening = power * slope / mean if power else 0
            information = information - score * (link.curvature(eta) - widening)
        return Local(response.weight * self.kernel(response.y, mean), score, information)

    def initial_mean(self, link: Link, response: Response) -> Array:
        y = response.y
        any_mean = link.bounds[0] < 0 and not link.has_pole
        if any_mean or (y > 0).all() or (link.has_pole and (y < 0).all()):
            return y
        return np.asarray(np.maximum(y, np.abs(y).mean() / 10 or 1))
