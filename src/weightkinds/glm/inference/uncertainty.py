"""From a value and its gradient to an error, a test and an interval."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from weightkinds.blocks import Array
from weightkinds.display import cell
from weightkinds.errors import InvalidModel
from weightkinds.families.links import LINKS, Link
from weightkinds.glm.design.structured import Factored


@dataclass(frozen=True)
class Uncertainty:
    """How far to trust the coefficients.

    Attributes:
        covariance: That of the working coefficients, where predictions lose no digits to it.
        df: The degrees of freedom of tests: infinite for z, and 0 if there can be none.
        floor: A variance that is no more than this matrix would give has no meaning.
        unseen: Nor has one to which this matrix would give a positive variance.
    """

    covariance: Array | Factored
    df: float = np.inf
    floor: Array | Factored | None = None
    unseen: Array | Factored | None = None

    def errors(self, variances: Callable[[Any], Array]) -> Array:
        """The errors of some values, given what any covariance would make their variances."""
        found = variances(self.covariance).clip(0)
        if self.floor is not None:
            floor = variances(self.floor)
            found[(found <= floor) & (floor > 0)] = np.nan
        if self.unseen is not None:
            found[variances(self.unseen) > 0] = np.nan
        return np.asarray(np.sqrt(found))

    def delta(self, gradients: Array) -> Array:
        """The errors of values with these gradients by the working coefficients, as rows."""
        return self.errors(lambda matrix: ((gradients @ matrix) * gradients).sum(axis=-1))

    def joint(self, gradients: Array) -> Array:
        """The covariance of those values. One that has no error has NaN in its row and column."""
        blank = 0 * self.delta(gradients)
        return np.asarray(gradients @ self.covariance @ gradients.T + blank + blank[:, None])

    def quantile(self, level: float) -> float:
        """How many standard errors an interval of this level reaches each way."""
        if not (isinstance(level, float) and 0 < level < 1):
            raise InvalidModel(f"level= must be between 0 and 1, as in 0.95, not {cell(level)}.")
        tail = (1 - level) / 2
        return -float(special.stdtrit(self.df, tail) if self.df < np.inf else special.ndtri(tail))

    def p_value(self, statistic: Array) -> Array:
        below = -np.abs(statistic)
        return 2 * (special.stdtr(self.df, below) if self.df < np.inf else special.ndtr(below))

    def interval(
        self, centre: Array, se: Array, level: float, link: Link = LINKS["identity"]
    ) -> dict[str, Array]:
        """The `estimate`, `se`, `lower` and `upper`, from a centre and error on a link's scale."""
        with np.errstate(all="ignore"):
            estimate = link.mean(centre)
            ends = centre + np.multiply.outer([-1, 1], self.quantile(level) * se)
            if link.has_pole:
                # An interval that reaches η = 0 has no end on that side.
                ends = np.where(ends * centre <= 0, np.copysign(0, centre), ends)
            lower, upper = np.sort(link.mean(ends), axis=0)
            se = se * np.abs(link.slope(centre, estimate))
        return {"estimate": estimate, "se": se, "lower": lower, "upper": upper}

    def about(self, estimate: Array, se: Array, level: float, link: Link) -> dict[str, Array]:
        """The same from an estimate and its own error. The interval is made on the link's scale."""
        with np.errstate(all="ignore"):
            centre = link.of(estimate)
            found = self.interval(centre, se / np.abs(link.slope(centre, estimate)), level, link)
        ends = {end: np.where(se == 0, estimate, found[end]) for end in ("lower", "upper")}
        return {"estimate": estimate, "se": se, **ends}
