"""The Tweedie family: a Poisson number of gamma amounts."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from weightkinds.blocks import Array
from weightkinds.families.base import Family, Local, Parameter
from weightkinds.families.gamma import Gamma
from weightkinds.families.links import Link
from weightkinds.families.response import Response
from weightkinds.families.special import ratio_gap, stirling, tabulated
from weightkinds.records import Amounts


@dataclass(frozen=True)
class Tweedie(Family):
    """Amounts of 0 or more, of variance φ μ^power / exposure. Without `power`, it is estimated.

    >>> frame = pd.DataFrame({"cost": [0, 0, 120, 0, 900.0], "years": [1, 0.5, 1, 1, 2]})
    >>> data = wk.validate(frame, wk.Amount("cost", exposure="years"))
    >>> wk.fit(data, family=wk.families.Tweedie(power=1.5)).predict().round(2)[0].item()
    185.45
    """

    name = "tweedie"
    records = (Amounts,)
    links = ("log",)
    extra: ClassVar = {"power": Parameter(1, 2, [1.5], limit=2.0, simpler="gamma")}
    bounds = (0.0, np.inf)
    infinite_because = "only amounts of 0"

    power: Any = None

    @property
    def pools(self) -> bool:
        return self.power is not None

    @property
    def positive(self) -> bool:  # type: ignore[override]
        return bool(self.power == 2)

    def concave(self, link: Link) -> bool:
        return True

    def local(self, link: Link, eta: Array, response: Response, observed: bool = False) -> Local:
        p = self.power
        if p == 2:
            return Gamma().local(link, eta, response, observed)
        gain = response.weight * np.exp((1 - p) * eta)
        seen, expected = gain * response.y, gain * np.exp(eta)
        information = (p - 1) * seen + (2 - p) * expected if observed else expected
        return Local(seen / (1 - p) - expected / (2 - p), seen - expected, information)

    def deviance(self, link: Link, eta: Array, response: Response) -> Array:
        p = self.power
        if p == 2:
            return Gamma().deviance(link, eta, response)
        result = np.exp((2 - p) * eta) / (2 - p)
        some = np.flatnonzero(response.y)
        log_y = np.log(response.y[some])
        ratio = eta[some] - log_y
        gap = np.expm1((2 - p) * ratio) / (2 - p) - np.expm1((1 - p) * ratio) / (1 - p)
        result[some] = np.exp((2 - p) * log_y) * gap
        return np.asarray(2 * response.weight * result)

    def saturated(self, response: Response, dispersion: float) -> Array:
        p = self.power
        if p == 2:
            return Gamma().saturated(response, dispersion)
        result, some = np.zeros(len(response)), np.flatnonzero(response.y)
        y, shape = response.y[some], (2 - p) / (p - 1)
        claims = response.weight[some] * y ** (2 - p) / (dispersion * (2 - p))
        result[some] = _log_series(claims, shape) + np.log(np.sqrt(shape) / (2 * np.pi * y))
        return result


def _log_series(expected: Array, shape: float) -> Array:
    """The logarithm of the sum over the number of claims, from its largest term outwards.

    The terms form a bell. Where it is wide, every few of them give the sum to the last digit.
    """

    def log_term(claims: Array, expected: Array) -> Array:
        own = tabulated(lambda count: stirling(count) + stirling(shape * count), claims)
        return np.asarray(-own - (1 + shape) * claims * ratio_gap(expected, claims))

    peak, width = np.rint(expected).clip(1), np.sqrt(expected / (1 + shape))
    stride = np.where(width > 8, np.floor(width / 1.5), 1)
    top, total = log_term(peak, expected), np.ones(len(peak))
    for direction in (-1, 1):
        rows, claims = np.arange(len(peak)), peak
        for _ in range(200):
            claims = claims + direction * stride[rows]
            rows, claims = rows[claims >= 1], claims[claims >= 1]
            if not len(rows):
                break
            terms = np.exp(np.minimum(log_term(claims, expected[rows]) - top[rows], 700))
            total[rows] += terms
            rows, claims = rows[terms > 1e-17], claims[terms > 1e-17]
    return np.asarray(top + np.log(total * stride))
