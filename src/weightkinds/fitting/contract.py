"""The contract between the core and a fitter."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from typing import Protocol

from numpy.typing import ArrayLike

from weightkinds.errors import FitterError
from weightkinds.families.base import FAMILIES
from weightkinds.fitting.problem import Problem
from weightkinds.hooks import hookimpl as hookimpl

MODELS = tuple((name, link) for name, family in FAMILIES.items() for link in family.links)


@dataclass(frozen=True)
class Support:
    """What a fitter can fit.

    Attributes:
        models: Pairs of a family's name and a link's name.
        offset: Whether it heeds `problem.offset`.
        estimator: "ml" for maximum likelihood, or else a name for what it computes.

    >>> wk.Support(models={("poisson", "log")}, offset=False).covers("poisson", "log", offset=True)
    False
    """

    models: Collection[tuple[str, str]]
    _: KW_ONLY
    offset: bool = True
    estimator: str = "ml"

    def __post_init__(self) -> None:
        if unknown := [model for model in self.models if model not in MODELS]:
            known = ", ".join(map(str, MODELS))
            raise FitterError(f"Support names {unknown[0]!r}, but the models are {known}.")
        object.__setattr__(self, "models", frozenset(self.models))

    def covers(self, family: str, link: str, *, offset: bool = False) -> bool:
        """Whether this model is among those supported."""
        return (family, link) in self.models and (self.offset or not offset)


@dataclass(frozen=True, eq=False)
class Solution:
    """A fitter's answer.

    Attributes:
        coef: One coefficient for each column of `problem.X`.
        covariance: Their covariance, from an estimator other than maximum likelihood.
        trace: The coefficients of each iterate, from the start, as rows.

    >>> wk.Solution([0.5, 2.0]).coef
    [0.5, 2.0]
    """

    coef: ArrayLike
    _: KW_ONLY
    covariance: ArrayLike | None = None
    trace: ArrayLike | None = None


class Fitter(Protocol):
    """Anything with a name, a `Support`, and a way to find coefficients."""

    @property
    def name(self) -> str:
        """What users pass as `fitter=`."""

    @property
    def supports(self) -> Support:
        """What it can fit."""

    def solve(self, problem: Problem) -> Solution:
        """Find the coefficients. Import any heavy backend here, not at the top of the module."""
