"""Ordered outcomes: cumulative links.

The first row of η is x′β less the first threshold, so that the design keeps its intercept and with
it a safe basis. The other rows are how far each later threshold lies above the first.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from weightkinds.blocks import Array
from weightkinds.errors import InvalidModel
from weightkinds.families.base import Coefficients, Local, Recession
from weightkinds.families.links import Link, ProbabilityLink
from weightkinds.families.outcomes import OutcomesFamily, side_of
from weightkinds.families.response import Response
from weightkinds.records import Outcomes, Records


@dataclass(frozen=True)
class Ordinal(OutcomesFamily):
    """P(Y ≤ k) = F(ζₖ − x′β), with a threshold ζ between each outcome and the next.

    The information is always the observed one.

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
        slopes = [place for place in range(len(columns)) if place != intercept]
        names = [f"{low}|{high}" for low, high in pairwise(self.levels)]
        own = np.eye(len(columns) + self.constants)
        thresholds = self._cuts @ own[[intercept, *range(len(columns), len(own))]]
        return Coefficients(
            names + [columns[place] for place in slopes],
            [-1] * len(names) + slopes,
            np.vstack([thresholds, own[slopes]]),
        )

    def log_shares(self, link: Any, eta: Array) -> Array:
        return self._tails(link, eta)[0]

    def local(self, link: Any, eta: Array, response: Response, observed: bool = False) -> Local:
        log_shares, below, above, cuts = self._tails(link, eta)
        counts = response.y.T * response.weight
        # A cut is the upper end of the outcome below it, and the lower end of the one above.
        pull, push = counts[:-1] * below, counts[1:] * above
        score = pull - push
        information, k = np.zeros((len(cuts), *cuts.shape)), np.arange(len(cuts))
        bent = score * link.curvature(cuts)
        information[k, k] = pull * below + push * above - bent
        information[k[1:], k[:-1]] = information[k[:-1], k[1:]] = -push[:-1] * below[1:]
        # The first row of η moves all cuts at once. A narrow outcome's two ends nearly cancel, so
        # they do so before anything is squared.
        moves = np.zeros(counts.shape)
        moves[:-1] -= below
        moves[1:] += above
        information[0] = information[:, 0] = pull * moves[:-1] - push * moves[1:] + bent
        information[0, 0] = (counts * moves**2).sum(axis=0) - bent.sum(axis=0)
        score[0] = (counts * moves).sum(axis=0)
        return Local(self.kernel(log_shares, response), score, information)

    def slopes(self, link: Any, eta: Array) -> Array:
        cuts = self._cuts @ np.atleast_2d(eta)
        return self._between(link.slope(cuts, link.mean(cuts)))

    def second_derivative(self, link: Any, eta: Array, along: Array) -> Array:
        cuts = self._cuts @ np.atleast_2d(eta)
        densities = link.slope(cuts, link.mean(cuts))
        return self._between(densities * link.curvature(cuts) * (self._cuts @ along))

    def _between(self, by_cuts: Array) -> Array:
        """Each outcome's derivatives by η, from that of each P(Y ≤ k) by its own cut."""
        return np.diff(self._cuts[..., None] * by_cuts[:, None], axis=0, prepend=0, append=0)

    def linked(self, link: Link, mean: Array) -> Array:
        cuts = link.of(mean.T[:-1].cumsum(axis=0))
        return np.vstack([-cuts[0], cuts[1:] - cuts[0]])

    def slack(self, link: Link, response: Response) -> list[Recession]:
        """A cut may only move away from the outcomes that occurred beside it."""
        seen = response.y.T > 0
        return [Recession(cut, side_of(seen[k], seen[k + 1])) for k, cut in enumerate(self._cuts)]

    @property
    def _cuts(self) -> Array:
        """The matrix that turns η into each ζₖ − x′β."""
        matrix = np.eye(len(self.levels) - 1)
        matrix[:, 0] = -1
        return matrix

    def _tails(self, link: ProbabilityLink, eta: Array) -> tuple[Array, Array, Array, Array]:
        """The log shares; each cut's density over the share below it, and above it; the cuts."""
        cuts = self._cuts @ np.atleast_2d(eta)
        log_p, log_q, up, down = link.tails(cuts)
        # A share between two cuts comes from the smaller tails, whose difference keeps its digits.
        upper = cuts[:-1] > 0
        larger, smaller = (
            np.where(upper, log_q[:-1], log_p[1:]),
            np.where(upper, log_q[1:], log_p[:-1]),
        )
        between = larger + np.log(-np.expm1(smaller - larger))
        log_shares = np.vstack([log_p[:1], between, log_q[-1:]])
        log_density = np.log(np.where(cuts > 0, down, up)) + np.where(cuts > 0, log_q, log_p)
        below, above = np.exp(log_density - log_shares[:-1]), np.exp(log_density - log_shares[1:])
        # In a far tail the logarithms are vast, and the link's own ratio has more digits.
        below[0], above[-1] = up[0], down[-1]
        return log_shares, below, above, cuts
