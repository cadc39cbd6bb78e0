"""The contract between the core and a fitter."""

from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Protocol, TypeAlias, get_args, runtime_checkable

from numpy.typing import ArrayLike

from weightkinds.blocks import Array
from weightkinds.display import cell, listing
from weightkinds.errors import FitterError
from weightkinds.glm.fitting.problem import Problem

Aliased: TypeAlias = Literal["drop", "keep", "refuse"]


@dataclass(frozen=True)
class Support:
    """What a fitter can fit, and how it wants the data.

    Args:
        models: Pairs of a family's name and a link's name. The family may be a plugin's.
        offset: Whether the fitter uses `problem.offset`.
        estimator: "ml" for maximum likelihood. Any other text names what the fitter computes.
        groups: Whether it needs `problem.groups`. Without this, `groups=` is refused.
        records: The kinds of record that it takes: "trials", "events", "amounts", "outcomes",
            "values", or values of "known_variance". The default is all that its families take.
            An estimator other than "ml" gets amounts in a Poisson model only if it names them.
        summary: Whether it can use the mean, n and sd of a `Summary` in place of the values.
        predicts: What a prediction is: "mean"; "conditional", the mean in a group whose random
            effect is 0; or other words, such as "median", that label it.
        aliased: What to do with collinear columns: "drop", "keep" or "refuse". The default is
            "drop" for maximum likelihood, and "refuse" for other estimators.
        pooled: Whether the core first pools the rows that have the same covariates, and sorts
            them. Grouped and expanded data then reach the fitter as the same arrays.
        streams: Whether the fitter works from `problem.evaluate` alone, so that the rows need
            not be in memory.
        any_family: Whether it also fits every family that `models` does not list.

    Raises:
        FitterError: If an argument has the wrong form, or contradicts the estimator.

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
    predicts: str | None = None
    aliased: Aliased | None = None
    pooled: bool = False
    streams: bool = False
    any_family: bool = False

    def __post_init__(self) -> None:
        models = list(self.models)
        for model in models:
            if not (isinstance(model, tuple) and [type(name) for name in model] == [str, str]):
                raise FitterError(
                    'Each of the models is a pair of names, such as ("poisson", "log"), '
                    f"not {cell(model)}."
                )
        object.__setattr__(self, "models", frozenset(models))
        if self.records is not None:
            kinds = [self.records] if isinstance(self.records, str) else self.records
            object.__setattr__(self, "records", frozenset(kinds))
        if self.aliased not in (None, *get_args(Aliased)):
            raise FitterError(
                f"aliased= must be one of {listing(get_args(Aliased))}, not {cell(self.aliased)}."
            )
        if self.predicts is not None and not (isinstance(self.predicts, str) and self.predicts):
            raise FitterError(f'predicts= must be text, such as "mean", not {cell(self.predicts)}.')
        if self.pooled and self.streams:
            raise FitterError("pooled=True sorts all the rows in memory, so it excludes streams=.")
        if self.estimator == "ml":
            self._check_maximum_likelihood()

    def covers(self, family: str, link: str, *, offset: bool = False) -> bool:
        """Whether the fitter supports a model.

        Args:
            family: The family's name.
            link: The link's name.
            offset: Whether the model has an offset.

        Returns:
            True if the fitter can be asked to fit it.

        >>> wk.Support(models={("poisson", "log")}).covers("gamma", "log")
        False
        """
        if offset and not self.offset:
            return False
        return self.any_family or (family, link) in self.models

    def _check_maximum_likelihood(self) -> None:
        if self.groups:
            raise FitterError(
                'The estimator "ml" maximises the likelihood of independent records, which has no '
                'groups.\nHint: name the estimator, as in estimator="mixed".'
            )
        if self.aliased == "keep":
            raise FitterError(
                'The estimator "ml" has no unique estimate with collinear columns, so it cannot '
                'keep them.\nHint: name the estimator, as in estimator="ridge".'
            )
        if self.predicts not in (None, "mean"):
            raise FitterError(
                'The estimator "ml" predicts the mean of its family.\n'
                'Hint: name the estimator, as in estimator="quantile regression".'
            )


@dataclass(frozen=True, eq=False)
class Solution:
    """A fitter's answer. Only `coef` and `trace` are read from a maximum-likelihood fitter.

    Args:
        coef: One coefficient for each column of `problem.X`. It is optional with a `state`.
        covariance: The covariance of the coefficients.
        df: The degrees of freedom of t tests: one number, or one for each coefficient.
        draws: Posterior or bootstrap draws of the coefficients, one draw per row. Intervals are
            then their quantiles, there are no p-values, and `covariance` is not read.
        state: What the fitter's own method `predict(state, X, offset)` needs. The model can be
            saved if the state is JSON data. Any other object predicts, but cannot be saved.
        parameters: The other estimates of the fitter's own model, by name. With any, the fit has
            no deviance, residuals or dispersion, which would be those of the plain family.
        statistics: Figures that follow from the estimates, by name. They are shown with the
            parameters, but do not count in the AIC.
        log_likelihood: The full log density of the records under the fitter's own model, at its
            maximum over the coefficients and the parameters.
        trace: The coefficients at each iteration, from the start, one iteration per row.

    >>> wk.Solution([0.5, 2.0], parameters={"tau2": 0.3}).coef
    [0.5, 2.0]
    """

    coef: ArrayLike | None = None
    _: KW_ONLY
    covariance: ArrayLike | None = None
    df: ArrayLike | None = None
    draws: ArrayLike | None = None
    state: Any = None
    parameters: Mapping[str, float] | None = None
    statistics: Mapping[str, float] | None = None
    log_likelihood: float | None = None
    trace: ArrayLike | None = None


class Fitter(Protocol):
    """Any object with a name, a `Support` and a method `solve`.

    If it is a dataclass, its fields are its settings. They are printed and saved with the model,
    and `--fitter-option` sets them.

    >>> wk.fitters()["native"].fitter.name
    'native'
    """

    @property
    def name(self) -> str:
        """What users pass as `fitter=`."""

    @property
    def supports(self) -> Support:
        """What it can fit."""

    def solve(self, problem: Problem) -> Solution:
        """Fit the model. Import any heavy backend here, not at the top of the module.

        Args:
            problem: The model and its data.

        Returns:
            The estimates.
        """


@runtime_checkable
class PredictingFitter(Fitter, Protocol):
    """A fitter that returns a `state`, and makes its own predictions from it."""

    def predict(self, state: Any, X: Array, offset: Array) -> ArrayLike:
        """Predict on the scale of the mean: a probability, a rate or a value.

        Args:
            state: The state of the `Solution`.
            X: New rows, with the columns of `problem.X`.
            offset: Their offset; zeros if the model has none.

        Returns:
            One number per row. For several outcomes, a column for each outcome.
        """
