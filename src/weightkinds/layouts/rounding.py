"""Recover the count behind a share or a rate that may have been rounded.

A quotient q of a size m, per `per` units and with an error of at most e, can come from any whole
count in [(q − e) m / per, (q + e) m / per]. It is valid if that interval holds exactly one.
"""

from abc import abstractmethod
from typing import Annotated, Any, TypeAlias

import numpy as np

from weightkinds.blocks import Array, fill
from weightkinds.display import quote
from weightkinds.errors import InvalidOption
from weightkinds.layouts.declaration import Setting, brief
from weightkinds.layouts.layout import Layout
from weightkinds.records import refuse
from weightkinds.rules.numbers import EPSILON, LARGEST_COUNT
from weightkinds.rules.rule import MISSING, Hint, Rule

# A float holds no more decimal digits than this.
_MAX_DECIMALS = 15
# A hint looks for rounding to at most so many places, and allows the error of a float32.
_MAX_GUESSED_DECIMALS = 6
_FLOAT32_ERROR = 1e-7

Decimals: TypeAlias = Annotated[
    int | None, Setting("The shares or rates were rounded to this many places.")
]


class QuotientLayout(Layout):
    """A response that is a count divided by a size, and from which the count must be recovered."""

    decimals: int | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.decimals is not None:
            whole = np.isscalar(self.decimals) and self.decimals in range(_MAX_DECIMALS + 1)
            if isinstance(self.decimals, bool) or not whole:
                raise InvalidOption(
                    f"decimals= must be a whole number from 0 to {_MAX_DECIMALS}, "
                    f"not {brief(self.decimals)}."
                )
            self.settle("decimals", int(self.decimals))

    @abstractmethod
    def count_range(self, quotients: Array, sizes: Array) -> tuple[Array, Array]:
        """The least and the greatest count that give each quotient.

        If no count does, the least is above the greatest.

        Args:
            quotients: The shares or rates.
            sizes: Their trials or exposures.

        Returns:
            Two arrays: the least counts and the greatest.
        """

    @property
    def rounding(self) -> float:
        """How far rounding can have moved a quotient."""
        return 0 if self.decimals is None else 0.5 * 10.0**-self.decimals

    def rounded(self, quotients: Array) -> Array:
        """The quotients, rounded as declared.

        Args:
            quotients: The shares or rates.

        Returns:
            The rounded values; the same values if `decimals` is None.
        """
        return quotients if self.decimals is None else quotients.round(self.decimals)

    def counts_within(
        self, quotients: Array, sizes: Array, per: float, error: Array
    ) -> tuple[Array, Array]:
        """The least and the greatest count whose quotient is within rounding and this `error`.

        Args:
            quotients: The shares or rates.
            sizes: Their trials or exposures.
            per: The units of size that a quotient refers to, such as 100 for percentages.
            error: The floating-point error that each quotient may have.

        Returns:
            Two arrays: the least counts and the greatest.
        """
        # The cap keeps a product that overflows out of the subtraction.
        cap = 2.0 * LARGEST_COUNT
        centre = np.minimum(quotients * sizes / per, cap)
        spread = np.minimum((self.rounding + error) * sizes / per, cap)
        return np.maximum(np.ceil(centre - spread), 0), np.floor(centre + spread)

    def has_more_places(self, quotients: Array, error: Array) -> Any:
        """Marks the quotients that have more decimal places than were declared.

        Args:
            quotients: The shares or rates.
            error: The floating-point error that each quotient may have.

        Returns:
            One boolean for each quotient, or False if `decimals` is None.
        """
        return self.decimals is not None and np.abs(quotients - self.rounded(quotients)) > error

    def counts(self, quotients: Array, sizes: Array) -> Array:
        """The count behind each valid quotient.

        Args:
            quotients: The shares or rates.
            sizes: Their trials or exposures.

        Returns:
            The counts, as `int64`.
        """

        def of_block(block: slice) -> Array:
            least, _ = self.count_range(quotients[block], sizes[block])
            return least

        return fill(of_block, len(sizes), np.int64)

    def require_counts(self, counts: Array, quotients: Array, sizes: Array, instead: str) -> None:
        """Refuse to write quotients from which these counts would not come back.

        Args:
            counts: The true counts.
            quotients: The shares or rates that would be written.
            sizes: Their trials or exposures.
            instead: The hint for the error.

        Raises:
            InexactConversion: A quotient does not determine its count.
        """
        least, most = self.count_range(quotients, sizes)
        if (lost := (least != counts) | (most != counts)).any():
            row = lost.argmax()
            possible = self._possible_counts(quotients[[row]], sizes[[row]])
            raise refuse(
                f"write {counts[row]:,} of {sizes[row]:,} as {quotients[row]}",
                f"the count would be lost, as {possible}",
                instead,
            )

    def missing_rule(self) -> Rule:
        """The rule that a quotient may be missing only where its size is 0.

        Returns:
            A rule on the quotient and its size.
        """
        quotient, size = both = self.columns[:2]
        demand = f"{quote(quotient)} can be missing only where {quote(size)} is 0"
        return Rule(MISSING, both, demand, lambda q, size: np.isnan(q) & (size != 0))

    def count_rule(self, code: str, demand: str, hint: Hint) -> Rule:
        """The rule that exactly one count gives each quotient.

        Args:
            code: The name of the rule.
            demand: What it demands, in words.
            hint: The likely cause of a violation.

        Returns:
            A rule on the quotient and its size.
        """

        def breaks(quotients: Array, sizes: Array) -> Any:
            least, most = self.count_range(quotients, sizes)
            return least != most

        return Rule(code, self.columns[:2], demand, breaks, hint, self._possible_counts)

    def decimals_hint(self, quotients: Array) -> str:
        """A hint to set `decimals`, if the values seem rounded to other places than declared.

        Args:
            quotients: A sample of the shares or rates.

        Returns:
            The hint, or an empty string.
        """
        quotients = quotients[np.isfinite(quotients)].astype(float)
        for places in range(_MAX_GUESSED_DECIMALS + 1):
            if np.allclose(quotients, quotients.round(places), rtol=_FLOAT32_ERROR, atol=0):
                if places == self.decimals:
                    return ""
                return f"if the column was rounded, declare decimals={places}."
        return ""

    def _possible_counts(self, quotient: Array, size: Array) -> str:
        with np.errstate(all="ignore"):
            least, most = (int(end[0]) for end in self.count_range(quotient, size))
        return "no count does" if least > most else f"any of {least:,} to {most:,} would give it"


def epsilon_of(values: Array) -> float:
    """The relative spacing of the values' own type; of a float64 if they are integers."""
    return float(np.finfo(values.dtype).eps) if values.dtype.kind == "f" else EPSILON
