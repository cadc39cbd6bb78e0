"""The beta-binomial family."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import digamma, expit, logit, polygamma

from weightkinds.blocks import Array
from weightkinds.errors import Unsupported
from weightkinds.families.base import Family, Local, Parameter, ResponseSummary
from weightkinds.families.binomial import Binomial, log_choices
from weightkinds.families.links import LINKS, Link, ProbabilityLink
from weightkinds.families.response import Response
from weightkinds.families.special import SERIES_FROM, stirling
from weightkinds.records import Trials

_RHOS = expit([-2, 2, 0, *range(-4, -24, -2)]).tolist()


@dataclass(frozen=True)
class BetaBinomial(Family):
    """Groups of trials whose probabilities vary. Without `rho`, it is estimated.

    A group's probability has a beta distribution with the shapes a and b, and rho = 1 / (1 + a + b)
    is the correlation between two of its trials.

    >>> frame = pd.DataFrame({"y": [0, 1, 5, 9, 10], "n": 10})
    >>> data = wk.validate(frame, wk.Binomial("y", trials="n"))
    >>> wk.fit(data, family="beta_binomial").parameters.round(3).to_dict()
    {'rho': 0.579}
    """

    name = "beta_binomial"
    records = (Trials,)
    links = ("logit", "probit", "cloglog")
    extra: ClassVar = {"rho": Parameter(0, 1, _RHOS, limit=0.0, simpler="binomial")}
    bounds = (0.0, 1.0)
    discrete = True

    rho: Any = None

    @property
    def joint_errors(self) -> bool:
        return bool(self.rho != 0)

    def require(self, table: ResponseSummary) -> None:
        if self.rho is None and table.single_trials:
            raise Unsupported(
                "Every record is one trial, and single trials cannot show how groups differ.\n"
                "Hint: fit the groups themselves, as aggregate gives them."
            )

    def local(
        self, link: ProbabilityLink, eta: Array, response: Response, observed: bool = False
    ) -> Local:
        """The information that is not `observed` is that of the quasi-likelihood."""
        if self.rho == 0:
            return Binomial().local(link, eta, response, observed)
        tails = link.tails(eta)
        up, down = tails[2:]
        successes, failures = self._sides(tails, response)
        first, second = _effective(*successes), _effective(*failures)
        score = first * up - second * down
        if observed:
            information = _bent(*successes) * up**2 + _bent(*failures) * down**2
            information -= score * link.curvature(eta)
        else:
            information = response.weight * up * down / self._inflation(response)
        return Local(self._kernel(tails, response), score, information)

    def log_density(self, link: Any, eta: Array, response: Response, dispersion: float) -> Array:
        if self.rho == 0:
            return Binomial().log_density(link, eta, response, dispersion)
        return np.asarray(self._kernel(link.tails(eta), response) + log_choices(response))

    def deviance(self, link: Any, eta: Array, response: Response) -> Array:
        if self.rho == 0:
            return Binomial().deviance(link, eta, response)
        return np.asarray(2 * (self._best(response) - self._kernel(link.tails(eta), response)))

    def pearson(self, link: Any, eta: Array, response: Response) -> Array:
        return np.asarray(Binomial().pearson(link, eta, response) / self._inflation(response))

    def initial_mean(self, link: Link, response: Response) -> Array:
        return Binomial().initial_mean(link, response)

    def _inflation(self, response: Response) -> Array:
        return np.asarray(1 + (response.weight - 1) * self.rho)

    def _sides(self, tails: Sequence[Array], response: Response) -> list[tuple[Array, Array]]:
        """The shape a with the successes, and the shape b with the failures."""
        successes, size = np.rint(response.weight * response.y), 1 / self.rho - 1
        shapes = (size * np.exp(np.maximum(each, -600)) for each in tails[:2])
        return list(zip(shapes, (successes, response.weight - successes), strict=True))

    def _kernel(self, tails: Sequence[Array], response: Response) -> Array:
        (a, successes), (b, failures) = self._sides(tails, response)
        rising = _excess(a, successes) + _excess(b, failures)
        rising -= _excess(np.array([1 / self.rho - 1]), response.weight)
        return np.asarray(successes * tails[0] + failures * tails[1] + rising)

    def _best(self, response: Response) -> Array:
        """The kernel at each record's best mean, which is not quite its share."""
        best, link = np.zeros(len(response)), LINKS["logit"]
        assert isinstance(link, ProbabilityLink)
        mixed = response[(inside := np.flatnonzero(response.y * response.rest))]
        eta = logit(mixed.y)
        for _ in range(100):
            # The effective counts are in the ratio of the odds at the top.
            sides = self._sides(link.tails(eta), mixed)
            (first, second), bent = [_effective(*s) for s in sides], [_bent(*s) for s in sides]
            slope = expit(-eta) * bent[0] / first + expit(eta) * bent[1] / second
            step = (np.log(first / second) - eta) / slope
            eta = eta + step.clip(-1, 1)
            if not (np.abs(step) > 1e-8).any():
                break
        best[inside] = self._kernel(link.tails(eta), mixed)
        return best


# For a shape a and a count k, sums over j < k. Each is 0 or k where the shape is infinite.


def _excess(a: Array, k: Array) -> Array:
    """Σ log(1 + j / a)."""
    return np.asarray((a + k - 0.5) * np.log1p(k / a) - k + stirling(a + k) - stirling(a))


def _effective(a: Array, k: Array) -> Array:
    """Σ a / (a + j)."""

    def beyond_log(x: Array) -> Array:
        u = 1 / (x * x)
        return np.asarray(-(0.5 + (1 / 12 - u * (1 / 120 - u * (1 / 252 - u / 240))) / x) / x)

    result = a * (np.log1p(k / a) + beyond_log(a + k) - beyond_log(a))
    small = a < SERIES_FROM
    a, k = a[small], k[small]
    result[small] = np.where(k > 0, 1 + a * (digamma(a + k) - digamma(a + 1)), 0)
    return np.asarray(result)


def _bent(a: Array, k: Array) -> Array:
    """Σ (a / (a + j))²."""

    def beyond_inverse(x: Array) -> Array:
        u = 1 / (x * x)
        return np.asarray(u * (0.5 + (1 / 6 - u * (1 / 30 - u * (1 / 42 - u / 30))) / x))

    result = a * (k / (a + k) + a * (beyond_inverse(a) - beyond_inverse(a + k)))
    small = a < SERIES_FROM
    a, k = a[small], k[small]
    result[small] = np.where(k > 0, 1 + a * a * (polygamma(1, a + 1) - polygamma(1, a + k)), 0)
    return np.asarray(result)
