"""The model that the user asked for, after its options were checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from weightkinds.families import Family, Link
from weightkinds.glm.formula.parsing import Formula
from weightkinds.layouts import Layout


@dataclass(frozen=True)
class Specification:
    """A model whose options make sense together.

    Attributes:
        dispersion: A known number, or the way to estimate it: "pearson" or "ml".
        implied_dispersion: Whether that number comes from the layout.
        cluster: From the layout's survey, or else from the option; `strata` likewise.
        cov: As the user gave it. With `cluster`, "model" stands for the default, CR2.
        drop_separated: Whether to leave out the rows that separation fits perfectly.
        keeps_aliased: Whether the fitter gets every column, even a collinear one.
        pooled: Whether the fitter needs all the rows pooled and sorted.
        settings: The fitter's settings, as JSON data.
    """

    layout: Layout
    terms: str
    formula: Formula
    family: Family
    link: Link
    offset: str | None
    dispersion: str | float
    implied_dispersion: bool
    cov: str
    cluster: str | None
    strata: str | None
    groups: str | None
    drop_missing: bool
    fitter: str
    estimator: str
    drop_separated: bool = False
    keeps_aliased: bool = False
    pooled: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def predictors(self) -> list[str]:
        """The columns that decide a row's mean."""
        return distinct(*self.formula.columns, self.offset)

    @property
    def columns(self) -> list[str]:
        """Every column that the model reads, besides those of the response and its weights."""
        return distinct(*self.predictors, self.cluster, self.strata, self.groups)

    @property
    def maximises(self) -> bool:
        """Whether the fitter finds the maximum of the family's likelihood."""
        return self.estimator == "ml"

    @property
    def pools(self) -> bool:
        """Whether rows with the same predictors may be pooled.

        That leaves a likelihood unchanged. Another estimator may need each row, so it must ask.
        """
        return self.family.pools and (self.maximises or self.pooled)

    @property
    def sampled(self) -> bool:
        """Whether the rows have sampling weights."""
        return self.layout.survey is not None

    @property
    def estimates_dispersion(self) -> bool:
        return isinstance(self.dispersion, str)

    @property
    def quasi(self) -> bool:
        """Whether a discrete family has a dispersion other than its own, and so no likelihood."""
        return self.family.discrete and not self.implied_dispersion


def distinct(*names: str | None) -> list[str]:
    """The names in order, each once, without None."""
    return [name for name in dict.fromkeys(names) if name is not None]
