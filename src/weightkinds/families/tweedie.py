"""The Tweedie family: the sum of a Poisson number of gamma amounts (compound Poisson-gamma).

For a power p between 1 and 2, the kernel of an amount y with the mean μ is

    y μ^(1 − p) / (1 − p) − μ^(2 − p) / (2 − p).

The density has no closed form. It is summed as a series over the number of claims (Dunn and Smyth
2005).
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from weightkinds.blocks import Array
from weightkinds.families.base import Family, Local, Parameter
from weightkinds.families.links import MAX_EXPONENT, Link
from weightkinds.families.power import Gamma
from weightkinds.families.response import Response
from weightkinds.families.special import ratio_deviance, stirling_error, tabulated
from weightkinds.records import Amounts

_NEGLIGIBLE_TERM = 1e-17  # Beside the largest term, a smaller one changes no digit.
_MAX_TERMS = 200  # On each side of the largest. About 70 reach a negligible term at the most.
# The terms form a bell curve. If its standard deviation is above this, one term in every two thirds
# of a standard deviation gives the sum to the last digit (the trapezoidal rule).
_WIDE = 8


@dataclass(frozen=True)
class Tweedie(Family):
    """Amounts that can be exactly 0, such as insurance losses. Its link is "log".

    The variance of an amount per unit of exposure is φ μ^power / exposure.

    Args:
        power: The power of the mean in the variance, above 1 and at most 2. A power of 2 gives the
            gamma family. By default it is estimated.

    Raises:
        InvalidOption: If `power` lies outside that range.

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

    power: float | None = None

    @property
    def _power(self) -> float:
        """The core gives the parameter a value before it computes anything."""
        assert self.power is not None
        return self.power

    @property
    def pools(self) -> bool:
        return self.power is not None

    @property
    def positive(self) -> bool:  # type: ignore[override]
        return bool(self.power == 2)

    def concave(self, link: Link) -> bool:
        return True

    def local(self, link: Link, eta: Array, response: Response, observed: bool = False) -> Local:
        p = self._power
        if p == 2:
            return Gamma().local(link, eta, response, observed)
        multiplier = response.weight * np.exp((1 - p) * eta)
        actual, expected = multiplier * response.y, multiplier * np.exp(eta)
        information = (p - 1) * actual + (2 - p) * expected if observed else expected
        return Local(actual / (1 - p) - expected / (2 - p), actual - expected, information)

    def deviance(self, link: Link, eta: Array, response: Response) -> Array:
        p = self._power
        if p == 2:
            return Gamma().deviance(link, eta, response)
        result = np.exp((2 - p) * eta) / (2 - p)  # Half the unit deviance where y is 0.
        nonzero = np.flatnonzero(response.y)
        log_y = np.log(response.y[nonzero])
        # Written in log(μ / y), it keeps its digits when p is near 1 or 2.
        log_ratio = eta[nonzero] - log_y
        relative = np.expm1((2 - p) * log_ratio) / (2 - p) - np.expm1((1 - p) * log_ratio) / (1 - p)
        result[nonzero] = np.exp((2 - p) * log_y) * relative
        return np.asarray(2 * response.weight * result)

    def saturated(self, response: Response, dispersion: float) -> Array:
        p = self._power
        if p == 2:
            return Gamma().saturated(response, dispersion)
        result = np.zeros(len(response))
        nonzero = np.flatnonzero(response.y)
        y = response.y[nonzero]
        shape = (2 - p) / (p - 1)  # That of one claim's gamma distribution.
        claims = response.weight[nonzero] * y ** (2 - p) / (dispersion * (2 - p))
        result[nonzero] = _log_series(claims, shape) + np.log(np.sqrt(shape) / (2 * np.pi * y))
        return result


def _log_series(expected: Array, shape: float) -> Array:
    """The logarithm of the series, given each row's `expected` number of claims.

    It is summed outwards from its largest term, until the terms are negligible.
    """

    def log_term(claims: Array, expected: Array) -> Array:
        errors = tabulated(lambda n: stirling_error(n) + stirling_error(shape * n), claims)
        return np.asarray(-errors - (1 + shape) * claims * ratio_deviance(expected, claims))

    peak = np.rint(expected).clip(1)
    width = np.sqrt(expected / (1 + shape))
    stride = np.where(width > _WIDE, np.floor(width / 1.5), 1)
    log_largest = log_term(peak, expected)
    total = np.ones(len(peak))  # In units of the largest term.
    for direction in (-1, 1):
        rows, claims = np.arange(len(peak)), peak
        for _ in range(_MAX_TERMS):
            claims = claims + direction * stride[rows]
            rows, claims = rows[claims >= 1], claims[claims >= 1]
            if not len(rows):
                break
            log_terms = log_term(claims, expected[rows]) - log_largest[rows]
            terms = np.exp(np.minimum(log_terms, MAX_EXPONENT))
            total[rows] += terms
            matters = terms > _NEGLIGIBLE_TERM
            rows, claims = rows[matters], claims[matters]
    return np.asarray(log_largest + np.log(total * stride))
