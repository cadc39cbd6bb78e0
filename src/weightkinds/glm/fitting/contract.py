"""The contract between the core and a fitter."""

from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Protocol

from numpy.typing import ArrayLike

from weightkinds.display import cell
from weightkinds.errors import FitterError
from weightkinds.glm.fitting.problem import Problem


@dataclass(frozen=True)
class Support:
    """What a fitter can fit.

    Attributes:
        models: Pairs of a family's name and a link's name. The family may be a plugin's.
        offset: Whether it heeds `problem.offset`.
        estimator: "ml" for maximum likelihood, or else a name for what it computes.
        groups: Whether it needs `problem.groups`. Without this, `groups=` is refused.
        records: The kinds of record that it takes, if not all that its families take: "trials",
            "events", "amounts", "outcomes", "values", or values of "known_variance". An
            estimator other than "ml" gets amounts in a Poisson model only if it names them.
        summary: Whether the mean, n and sd of a `Summary` will do in place of the values.

    >>> wk.Support(models={("poisson", "log")}, offset=False).covers("poisson", "log", offset=True)
    False
    """

    models: Collection[tuple[str, str]]
    _: KW_ONLY
    offset: bool = True
    estimator: str = "ml"
    groups: bool = False
    records: Collection[str] | None = None
    summary: bool = True

    def __post_init__(self) -> None:
        models = list(self.models)
        for model in models:
            if not (isinstance(model, tuple) and [type(name) for name in model] == [str, str]):
                raise FitterError(
                    'Each of the models is a pair of names, such as ("poisson", "log"), '
                    f"not {cell(model)}."
                )
        if self.groups and self.estimator == "ml":
            raise FitterError(
                'The estimator "ml" maximises the likelihood of independent records, which has no '
                'groups.\nHint: name the estimator, as in estimator="mixed".'
            )
        object.__setattr__(self, "models", frozenset(models))
        if self.records is not None:
            kinds = [self.records] if isinstance(self.records, str) else self.records
            object.__setattr__(self, "records", frozenset(kinds))

    def covers(self, family: str, link: str, *, offset: bool = False) -> bool:
        """Whether this model is among those supported."""
        return (family, link) in self.models and (self.offset or not offset)


@dataclass(frozen=True, eq=False)
class Solution:
    """A fitter's answer. Only `coef` and `trace` are read from a maximum-likelihood fitter.

    Attributes:
        coef: One coefficient for each column of `problem.X`.
        covariance: Their covariance.
        parameters: The other estimates of the fitter's own model, by name. With any, the fit has
            no deviance, residuals or dispersion, which would be those of the plain family.
        log_likelihood: The full log density of the records under the fitter's own model, at its
            maximum over the coefficients and the parameters.
        trace: The coefficients of each iterate, from the start, as rows.

    >>> wk.Solution([0.5, 2.0], parameters={"tau2": 0.3}).coef
    [0.5, 2.0]
    """

    coef: ArrayLike
    _: KW_ONLY
    covariance: ArrayLike | None = None
    parameters: Mapping[str, float] | None = None
    log_likelihood: float | None = None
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
