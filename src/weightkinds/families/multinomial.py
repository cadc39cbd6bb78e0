"""Unordered outcomes: baseline-category logits."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from weightkinds.blocks import Array
from weightkinds.families.base import Coefficients, Local, Recession
from weightkinds.families.links import Link
from weightkinds.families.outcomes import OutcomesFamily, rest_of, side_of
from weightkinds.families.response import Response


@dataclass(frozen=True)
class Multinomial(OutcomesFamily):
    """Each outcome but the first has its own coefficients, for its log odds against the first.

    >>> frame = pd.DataFrame({"bus": [10], "car": [30], "bike": [5]})
    >>> wk.fit(wk.validate(frame, wk.Multinomial(["bus", "car", "bike"]))).coef.round(3).to_dict()
    {'car: Intercept': 1.099, 'bike: Intercept': -0.693}
    """

    name = "multinomial"
    links = ("logit",)

    @property
    def predictors(self) -> int:
        return len(self.levels) - 1

    def coefficients(self, columns: Sequence[str], intercept: int | None) -> Coefficients:
        names = [f"{level}: {column}" for level in self.levels[1:] for column in columns]
        return Coefficients(names, list(range(len(columns))) * self.predictors)

    def log_shares(self, link: Any, eta: Array) -> Array:
        logits = np.vstack([np.zeros(eta.shape[-1]), eta])
        logits -= logits.max(axis=0)
        # Leaving out the largest term, which is 1, keeps the digits of the others.
        others = (np.exp(logits) - (logits == 0)).sum(axis=0) + ((logits == 0).sum(axis=0) - 1)
        return np.asarray(logits - np.log1p(others))

    def local(self, link: Any, eta: Array, response: Response, observed: bool = False) -> Local:
        log_shares = self.log_shares(link, eta)
        shares, y = np.exp(log_shares), response.y.T
        rest = rest_of(shares)[1:]
        score = response.weight * (y[1:] * rest - shares[1:] * rest_of(y)[1:])
        weighted, diagonal = response.weight * shares[1:], np.arange(len(rest))
        information = -weighted[:, None] * shares[1:]
        information[diagonal, diagonal] = weighted * rest
        return Local(self.kernel(log_shares, response), score, information)

    def slopes(self, link: Any, eta: Array) -> Array:
        return _covariance(np.exp(self.log_shares(link, eta)))[:, 1:]

    def second_derivative(self, link: Any, eta: Array, along: Array) -> Array:
        shares, moves = np.exp(self.log_shares(link, eta)), np.vstack([0 * along[0], along])
        moves -= (shares * moves).sum(axis=0)
        return np.asarray(
            _covariance(shares)[:, 1:] * moves[:, None] - shares[:, None] * (shares * moves)[1:]
        )

    def linked(self, link: Link, mean: Array) -> Array:
        return np.asarray(np.log(mean.T[1:] / mean.T[0]))

    def slack(self, link: Link, response: Response) -> list[Recession]:
        """An outcome that occurred may only gain on one that did not."""
        logits, seen = np.eye(len(self.levels))[:, 1:], response.y.T > 0
        pairs = combinations(range(len(self.levels)), 2)
        return [Recession(logits[k] - logits[m], side_of(seen[k], seen[m])) for k, m in pairs]


def _covariance(shares: Array) -> Array:
    """diag(p) − pp′ in each row."""
    result = -shares[:, None] * shares
    diagonal = np.arange(len(shares))
    result[diagonal, diagonal] += shares
    return np.asarray(result)
