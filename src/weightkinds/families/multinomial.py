"""Multinomial logistic regression, by baseline-category logits (Agresti 2013).

    log(pₖ / p₀) = ηₖ = x′βₖ,  for each outcome k after the first.

For n trials the score is n (yₖ − pₖ), and the information is n (diag(p) − pp′).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from weightkinds.blocks import Array
from weightkinds.families.base import Coefficients, Local, Recession
from weightkinds.families.links import Link
from weightkinds.families.outcomes import OutcomesFamily, complements, recession_sign
from weightkinds.families.response import Response


@dataclass(frozen=True)
class Multinomial(OutcomesFamily):
    """Unordered outcomes: multinomial logistic regression. Its link is "logit".

    Each outcome after the first has its own coefficients, for its log odds against the first.

    Args:
        levels: The outcomes. A fit takes them from the layout, so leave this out.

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

    def log_probabilities(self, link: Any, eta: Array) -> Array:
        logits = np.vstack([np.zeros(eta.shape[-1]), eta])
        logits -= logits.max(axis=0)
        # The denominator is 1 + others. Leaving out that 1 keeps the digits of the others.
        is_largest = logits == 0
        ties = np.count_nonzero(is_largest, axis=0) - 1
        others = np.where(is_largest, 0, np.exp(logits)).sum(axis=0) + ties
        return np.asarray(logits - np.log1p(others))

    def local(self, link: Any, eta: Array, response: Response, observed: bool = False) -> Local:
        log_probabilities = self.log_probabilities(link, eta)
        probabilities, y = np.exp(log_probabilities), response.y.T
        p, q = probabilities[1:], complements(probabilities)[1:]
        # This is y − p, in a form that keeps its digits when both are near 1.
        score = response.weight * (y[1:] * q - p * complements(y)[1:])
        expected = response.weight * p
        information = -expected[:, None] * p
        diagonal = np.arange(len(p))
        information[diagonal, diagonal] = expected * q
        return Local(self.kernel(log_probabilities, response), score, information)

    def slopes(self, link: Any, eta: Array) -> Array:
        return _covariance(np.exp(self.log_probabilities(link, eta)))[:, 1:]

    def second_derivative(self, link: Any, eta: Array, along: Array) -> Array:
        p = np.exp(self.log_probabilities(link, eta))
        # Each log probability changes by its own move, minus the average move.
        moves = np.vstack([np.zeros_like(along[0]), along])
        moves -= (p * moves).sum(axis=0)
        return np.asarray(_covariance(p)[:, 1:] * moves[:, None] - p[:, None] * (p * moves)[1:])

    def linked(self, link: Link, mean: Array) -> Array:
        return np.asarray(np.log(mean.T[1:] / mean.T[0]))

    def recessions(self, link: Link, response: Response) -> list[Recession]:
        """An outcome that occurred may gain without limit on one that did not."""
        logits = np.eye(len(self.levels))[:, 1:]
        occurred = response.y.T > 0
        return [
            Recession(logits[k] - logits[m], recession_sign(occurred[k], occurred[m]))
            for k, m in combinations(range(len(self.levels)), 2)
        ]


def _covariance(p: Array) -> Array:
    """diag(p) − pp′ in each row."""
    result = -p[:, None] * p
    diagonal = np.arange(len(p))
    result[diagonal, diagonal] += p
    return np.asarray(result)
