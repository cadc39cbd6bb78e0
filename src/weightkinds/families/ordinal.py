"""Ordinal regression, by cumulative link models (McCullagh 1980).

    P(Y ≤ k) = F(cₖ),  with the cut point cₖ = ζₖ − x′β.

Under the logit link this is the proportional odds model. The first entry of η is x′β − ζ₁, so that
the design keeps its intercept, which a well-conditioned basis needs. The other entries are the
constants ζₖ − ζ₁.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from weightkinds.blocks import Array
from weightkinds.errors import InvalidModel
from weightkinds.families.base import Coefficients, Local, Recession
from weightkinds.families.links import Link, ProbabilityLink
from weightkinds.families.outcomes import OutcomesFamily, recession_sign
from weightkinds.families.response import Response
from weightkinds.records import Outcomes, Records


class _Cuts(NamedTuple):
    """The cut points of each row, and what the likelihood needs of them.

    Attributes:
        values: The cut points.
        log_probabilities: Each outcome's log probability.
        below: The density at each cut, over the probability of the outcome below it.
        above: The density at each cut, over the probability of the outcome above it.
    """

    values: Array
    log_probabilities: Array
    below: Array
    above: Array


@dataclass(frozen=True)
class Ordinal(OutcomesFamily):
    """Ordered outcomes: P(Y ≤ k) = F(ζₖ − x′β), with a threshold ζ between adjacent outcomes.

    Its links are "logit" (the default, for proportional odds), "probit" and "cloglog". Standard
    errors come from the observed information.

    Args:
        levels: The outcomes, in order. A fit takes them from the layout, so leave this out.

    >>> frame = pd.DataFrame({"low": [10, 4], "mid": [6, 6], "high": [4, 10], "treated": [0, 1]})
    >>> data = wk.validate(frame, wk.Multinomial(["low", "mid", "high"], ordered=True))
    >>> wk.fit(data, "treated").coef.round(3).to_dict()
    {'low|mid': 0.0, 'mid|high': 1.386, 'treated': 1.386}
    """

    name = "ordinal"
    links = ("logit", "probit", "cloglog")

    def takes(self, records: Records) -> bool:
        return isinstance(records, Outcomes) and records.ordered

    @property
    def constants(self) -> int:
        return len(self.levels) - 2

    def coefficients(self, columns: Sequence[str], intercept: int | None) -> Coefficients:
        if intercept is None:
            raise InvalidModel(
                "The thresholds of an ordered outcome take the place of the intercept.\n"
                "Hint: leave the 0 or the - 1 out of the formula."
            )
        slopes = [column for column in range(len(columns)) if column != intercept]
        names = [f"{low}|{high}" for low, high in pairwise(self.levels)]
        identity = np.eye(len(columns) + self.constants)
        thresholds = self._cut_matrix @ np.vstack([identity[intercept], identity[len(columns) :]])
        return Coefficients(
            names + [columns[column] for column in slopes],
            [-1] * len(names) + slopes,
            np.vstack([thresholds, identity[slopes]]),
        )

    def log_probabilities(self, link: Any, eta: Array) -> Array:
        return self._cuts(link, eta).log_probabilities

    def local(self, link: Any, eta: Array, response: Response, observed: bool = False) -> Local:
        cuts, log_probabilities, below, above = self._cuts(link, eta)
        counts = response.y.T * response.weight

        # First the derivatives by the cuts. Raising a cut helps the outcome below it, and harms the
        # one above. The information is tridiagonal, because an outcome involves two adjacent cuts.
        gain, loss = counts[:-1] * below, counts[1:] * above
        score = gain - loss
        curvature_term = score * link.curvature(cuts)
        information = np.zeros((len(cuts), *cuts.shape))
        k = np.arange(len(cuts))
        information[k, k] = gain * below + loss * above - curvature_term
        information[k[1:], k[:-1]] = information[k[:-1], k[1:]] = -loss[:-1] * below[1:]

        # Then those by the first entry of η, which lowers every cut. The terms of a rare outcome's
        # two cuts nearly cancel, so they are added before anything is squared.
        log_slopes = np.zeros(counts.shape)
        log_slopes[:-1] -= below
        log_slopes[1:] += above
        mixed = gain * log_slopes[:-1] - loss * log_slopes[1:] + curvature_term
        information[0] = information[:, 0] = mixed
        information[0, 0] = (counts * log_slopes**2).sum(axis=0) - curvature_term.sum(axis=0)
        score[0] = (counts * log_slopes).sum(axis=0)
        return Local(self.kernel(log_probabilities, response), score, information)

    def slopes(self, link: Any, eta: Array) -> Array:
        cuts = self._cut_matrix @ np.atleast_2d(eta)
        return self._outcome_derivatives(link.slope(cuts, link.mean(cuts)))

    def second_derivative(self, link: Any, eta: Array, along: Array) -> Array:
        cuts = self._cut_matrix @ np.atleast_2d(eta)
        density_slopes = link.slope(cuts, link.mean(cuts)) * link.curvature(cuts)
        return self._outcome_derivatives(density_slopes * (self._cut_matrix @ along))

    def _outcome_derivatives(self, by_cuts: Array) -> Array:
        """Each outcome's derivatives by η, from the derivative of each P(Y ≤ k) by its own cut."""
        cumulative = self._cut_matrix[..., None] * by_cuts[:, None]
        return np.diff(cumulative, axis=0, prepend=0, append=0)

    def linked(self, link: Link, mean: Array) -> Array:
        cuts = link.of(mean.T[:-1].cumsum(axis=0))
        return np.vstack([-cuts[0], cuts[1:] - cuts[0]])

    def recessions(self, link: Link, response: Response) -> list[Recession]:
        """A cut may move without limit only away from the outcomes that occurred beside it."""
        occurred = response.y.T > 0
        return [
            Recession(cut, recession_sign(occurred[k], occurred[k + 1]))
            for k, cut in enumerate(self._cut_matrix)
        ]

    @property
    def _cut_matrix(self) -> Array:
        """The matrix that turns η into the cut points."""
        matrix = np.eye(len(self.levels) - 1)
        matrix[:, 0] = -1
        return matrix

    def _cuts(self, link: ProbabilityLink, eta: Array) -> _Cuts:
        cuts = self._cut_matrix @ np.atleast_2d(eta)
        log_p, log_q, slope_over_p, slope_over_q = link.tails(cuts)
        # The probability between two cuts is a difference of tails. The smaller pair keeps digits.
        use_upper_tails = cuts[:-1] > 0
        larger = np.where(use_upper_tails, log_q[:-1], log_p[1:])
        smaller = np.where(use_upper_tails, log_q[1:], log_p[:-1])
        between = larger + np.log(-np.expm1(smaller - larger))
        log_probabilities = np.vstack([log_p[:1], between, log_q[-1:]])

        slope_over_tail = np.where(cuts > 0, slope_over_q, slope_over_p)
        log_density = np.log(slope_over_tail) + np.where(cuts > 0, log_q, log_p)
        below = np.exp(log_density - log_probabilities[:-1])
        above = np.exp(log_density - log_probabilities[1:])
        # For the two outer outcomes, the link's own ratio is more accurate in a far tail.
        below[0], above[-1] = slope_over_p[0], slope_over_q[-1]
        return _Cuts(cuts, log_probabilities, below, above)
