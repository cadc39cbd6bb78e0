"""The counts behind a quotient that may have been rounded: a share of trials, or a rate."""

from abc import abstractmethod
from typing import Annotated, Any, TypeAlias

import numpy as np

from weightkinds.blocks import Array, fill
from weightkinds.display import quote
from weightkinds.errors import InvalidLayout
from weightkinds.layouts.declaration import Setting, brief
from weightkinds.layouts.layout import Layout
from weightkinds.records import refuse
from weightkinds.rules.numbers import EPSILON, LARGEST_COUNT
from weightkinds.rules.rule import MISSING, Hint, Rule

_MOST_DECIMALS = 15

Decimals: TypeAlias = Annotated[
    int | None, Setting("The shares or rates were rounded to this many places.")
]


class QuotientLayout(Layout):
    """A response that is a count divided by a size, and from which the count must be recovered."""

    decimals: int | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.decimals is not None:
            whole = np.isscalar(self.decimals) and self.decimals in range(_MOST_DECIMALS + 1)
            if isinstance(self.decimals, bool) or not whole:
                raise InvalidLayout(
                    f"decimals= must be a whole number from 0 to {_MOST_DECIMALS}, "
                    f"not {brief(self.decimals)}."
                )
            self.settle("decimals", int(self.decimals))

    @abstractmethod
    def count_range(self, quotients: Array, sizes: Array) -> tuple[Array, Array]:
        """The least and the greatest count that give each quotient. If none does, they cross."""

    @property
    def rounding(self) -> float:
        """How far rounding can have moved a quotient."""
        return 0 if self.decimals is None else 0.5 * 10.0**-self.decimals

    def rounded(self, quotients: Array) -> Array:
        return quotients if self.decimals is None else quotients.round(self.decimals)

    def within(
        self, quotients: Array, sizes: Array, per: float, error: Array
    ) -> tuple[Array, Array]:
        """The least and the greatest count whose quotient is within rounding and this `error`."""
        # The cap keeps a product that overflows out of the subtraction.
        centre, spread = (
            np.minimum(each * sizes / per, 2.0 * LARGEST_COUNT)
            for each in (quotients, self.rounding + error)
        )
        return np.maximum(np.ceil(centre - spread), 0), np.floor(centre + spread)

    def has_more_places(self, quotients: Array, error: Array) -> Any:
        return self.decimals is not None and np.abs(quotients - self.rounded(quotients)) > error

    def counts(self, quotients: Array, sizes: Array) -> Array:
        """The count behind each valid quotient."""
        return fill(lambda b: self.count_range(quotients[b], sizes[b])[0], len(sizes), np.int64)

    def require_counts(self, counts: Array, quotients: Array, sizes: Array, instead: str) -> None:
        """Refuse to write quotients from which these counts would not come back."""
        least, most = self.count_range(quotients, sizes)
        if (lost := (least != counts) | (most != counts)).any():
            row = lost.argmax()
            raise refuse(
                f"write {counts[row]:,} of {sizes[row]:,} as {quotients[row]}",
                f"the count would be lost, as {self._verdict(quotients[[row]], sizes[[row]])}",
                instead,
            )

    def missing_rule(self) -> Rule:
        quotient, size = both = self.columns[:2]
        demand = f"{quote(quotient)} can be missing only where {quote(size)} is 0"
        return Rule(MISSING, both, demand, lambda q, size: np.isnan(q) & (size != 0))

    def count_rule(self, code: str, demand: str, hint: Hint) -> Rule:
        def breaks(quotients: Array, sizes: Array) -> Any:
            return np.not_equal(*self.count_range(quotients, sizes))

        return Rule(code, self.columns[:2], demand, breaks, hint, self._verdict)

    def decimals_hint(self, quotients: Array) -> str:
        """Points to `decimals` if the values seem to have been rounded otherwise than declared."""
        quotients = quotients[np.isfinite(quotients)].astype(float)
        places = [
            d for d in range(7) if np.allclose(quotients, quotients.round(d), rtol=1e-7, atol=0)
        ]
        if places and places[0] != self.decimals:
            return f"if the column was rounded, declare decimals={places[0]}."
        return ""

    def _verdict(self, quotient: Array, size: Array) -> str:
        with np.errstate(all="ignore"):
            least, most = (int(end[0]) for end in self.count_range(quotient, size))
        return "no count does" if least > most else f"any of {least:,} to {most:,} would give it"


def epsilon_of(values: Array) -> float:
    """The relative spacing of the values' own type; of a float64 if they are integers."""
    return float(np.finfo(values.dtype).eps) if values.dtype.kind == "f" else EPSILON
