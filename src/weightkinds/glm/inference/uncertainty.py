"""Standard errors, p-values and confidence intervals by the delta method.

A value with the gradient g by the coefficients has the variance g′Vg, where V is their covariance.
Its interval is the estimate ± t × the standard error, on the scale of a link.

Reference: Oehlert (1992), A note on the delta method, The American Statistician 46.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from weightkinds.blocks import Array
from weightkinds.display import cell
from weightkinds.errors import InvalidOption
from weightkinds.families.links import LINKS, Link
from weightkinds.glm.design.stack import StackedDesign
from weightkinds.glm.design.structured import SparsePlusLowRank
from weightkinds.glm.inference.degrees_of_freedom import ContrastDf, Spread
from weightkinds.glm.inference.satterthwaite import read_contrast_df
from weightkinds.glm.model.model import Model


@dataclass(frozen=True)
class Uncertainty:
    """The covariance of the coefficients, with all else that tests and intervals need.

    Before a test or an interval, choose the degrees of freedom of the values in question, with
    `for_coefficients`, `for_contrasts` or `for_predictions`.

    Attributes:
        covariance: The covariance of the working coefficients. In their basis, the variance of a
            prediction loses no digits to cancellation.
        df: The degrees of freedom: infinite for z tests, and 0 if there can be no test. It is an
            array after they were chosen for some values.
        floor: A variance that is no larger than this matrix would give is rounding error.
        unseen: A value has no standard error if this matrix gives it a positive variance. Too
            much of it is then determined by a single cluster or record.
        contrast_df: Gives each value its own degrees of freedom. None if all share `df`.
        draws: Posterior or bootstrap draws of the working coefficients, as rows.
    """

    covariance: Array | SparsePlusLowRank
    df: Any = np.inf
    floor: Array | SparsePlusLowRank | None = None
    unseen: Array | SparsePlusLowRank | None = None
    contrast_df: ContrastDf | None = None
    draws: Array | None = None

    def for_coefficients(self) -> Self:
        """With the degrees of freedom of each estimated coefficient."""
        if self.contrast_df is None:
            return self
        return replace(self, df=self.contrast_df.coefficients)

    def for_contrasts(self, gradients: Any) -> Self:
        """With the degrees of freedom of each row of gradients by the working coefficients."""
        if self.contrast_df is None:
            return self
        return replace(self, df=self.contrast_df.of_contrasts(gradients))

    def for_predictions(self, stack: StackedDesign, spread: Spread, slopes: Array | None) -> Self:
        """With the degrees of freedom of each row's η, or of values with these slopes by η."""
        if self.contrast_df is None:
            return self
        return replace(self, df=self.contrast_df.of_predictions(stack, spread, slopes))

    def errors(self, variances: Callable[[Any], Array]) -> Array:
        """The standard errors of some values. `variances` finds theirs from any covariance."""
        found = variances(self.covariance).clip(0)
        if self.floor is not None:
            floor = variances(self.floor)
            found[(found <= floor) & (floor > 0)] = np.nan
        if self.unseen is not None:
            found[variances(self.unseen) > 0] = np.nan
        return np.asarray(np.sqrt(found))

    def delta(self, gradients: Array) -> Array:
        """The standard error of each row of gradients by the working coefficients."""
        return self.errors(lambda matrix: ((gradients @ matrix) * gradients).sum(axis=-1))

    def joint(self, gradients: Array) -> Array:
        """The covariance of those values, with NaN for any that has no standard error."""
        covariance = np.asarray(gradients @ self.covariance @ gradients.T)
        blank = np.isnan(self.delta(gradients))
        covariance[blank, :] = np.nan
        covariance[:, blank] = np.nan
        return covariance

    def quantile(self, level: float) -> Any:
        """How many standard errors an interval of this level reaches on each side."""
        tail = tail_probability(level)
        distinct, places = np.unique(self.df, return_inverse=True)
        quantiles = np.where(
            np.isinf(distinct), special.ndtri(tail), special.stdtrit(distinct, tail)
        )
        return -quantiles[places] if np.ndim(self.df) else -quantiles.item()

    def p_value(self, statistic: Array) -> Array:
        """The two-sided p-value of each t or z statistic."""
        below = -np.abs(statistic)
        return 2 * np.where(np.isinf(self.df), special.ndtr(below), special.stdtr(self.df, below))

    def interval(
        self, centre: Array, se: Array, level: float, link: Link = LINKS["identity"]
    ) -> dict[str, Array]:
        """The `estimate`, `se`, `lower` and `upper`, from a centre and se on a link's scale."""
        with np.errstate(all="ignore"):
            estimate = link.mean(centre)
            half_width = self.quantile(level) * se
            ends = np.array([centre - half_width, centre + half_width])
            if link.has_pole:
                # An interval that reaches η = 0 has no end on that side.
                ends = np.where(ends * centre <= 0, np.copysign(0, centre), ends)
            lower, upper = np.sort(link.mean(ends), axis=0)
            se = se * np.abs(link.slope(centre, estimate))
        return {"estimate": estimate, "se": se, "lower": lower, "upper": upper}

    def about(self, estimate: Array, se: Array, level: float, link: Link) -> dict[str, Array]:
        """The same, from an estimate and its own se. The interval is made on the link's scale."""
        with np.errstate(all="ignore"):
            centre = link.of(estimate)
            found = self.interval(centre, se / np.abs(link.slope(centre, estimate)), level, link)
        ends = {end: np.where(se == 0, estimate, found[end]) for end in ("lower", "upper")}
        return {"estimate": estimate, "se": se, **ends}

    def to_dict(self) -> dict[str, Any]:
        """What a saved model holds: arrays, `SparsePlusLowRank` matrices, numbers and None."""
        parts = {
            "covariance": self.covariance,
            "df": self.df,
            "floor": self.floor,
            "unseen": self.unseen,
            "draws": self.draws,
        }
        return parts if self.contrast_df is None else parts | self.contrast_df.to_dict()

    @classmethod
    def from_dict(
        cls,
        parts: Mapping[str, Any],
        model: Model,
        read_matrix: Callable[[Any], Array | SparsePlusLowRank],
    ) -> Self:
        """The inverse of `to_dict`. Only `covariance` and `df` are required."""
        optional: dict[str, Any] = {}
        for name in ("floor", "unseen"):
            if parts.get(name) is not None:
                optional[name] = read_matrix(parts[name])
        if parts.get("coefficient_df") is not None:
            optional["contrast_df"] = read_contrast_df(
                parts, model.coef_basis, model.rank, read_matrix
            )
        if parts.get("draws") is not None:
            optional["draws"] = np.array(parts["draws"], float).reshape(-1, model.rank)
        return cls(read_matrix(parts["covariance"]), whole_if_possible(parts["df"]), **optional)


def coefficient_errors(model: Model, uncertainty: Uncertainty) -> Array:
    """The standard error of each estimated coefficient."""
    return uncertainty.errors(
        lambda matrix: model.coef_basis.covariance_to_original(matrix).diagonal()
    )


def tail_probability(level: float) -> float:
    """The probability beyond each end of an interval of this level."""
    if not (isinstance(level, float) and 0 < level < 1):
        raise InvalidOption(f"level= must be between 0 and 1, as in 0.95, not {cell(level)}.")
    return (1 - level) / 2


def whole_if_possible(df: Any) -> float:
    """Degrees of freedom as an int if they are whole, so that they print without a point."""
    number = float(df)
    return int(number) if number.is_integer() else number
