"""What was asked for."""

from dataclasses import dataclass

from weightkinds.families import Family, Link
from weightkinds.glm.formula.parsing import Formula
from weightkinds.layouts import Layout


@dataclass(frozen=True)
class Specification:
    """A model whose options make sense together.

    Attributes:
        dispersion: "pearson", "ml" or a number.
        implied_dispersion: Whether that number comes from the layout.
        cluster: From the layout's survey, or else from the option; `strata` likewise.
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
        """Only a likelihood can be unchanged by pooling: another estimator may need each row."""
        return self.maximises and self.family.pools

    @property
    def sampled(self) -> bool:
        return self.layout.survey is not None

    @property
    def estimates_dispersion(self) -> bool:
        return isinstance(self.dispersion, str)

    @property
    def quasi(self) -> bool:
        return self.family.discrete and not self.implied_dispersion


def distinct(*names: str | None) -> list[str]:
    return [name for name in dict.fromkeys(names) if name is not None]
