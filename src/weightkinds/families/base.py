"""The base class of the families. A family is the distribution of one record.

The fitting code asks a family for everything that depends on it, and never tests its name. Most
families are exponential dispersion models (Jørgensen 1987). For a response y with the mean μ, the
weight w and the dispersion φ, their log density is

    log f(y; μ, φ) = log f(y; y, φ) − w d(y, μ) / 2φ,

where d is the unit deviance. `saturated` gives the first term, and `deviance` gives w d(y, μ).
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from weightkinds.blocks import Array
from weightkinds.display import cell
from weightkinds.errors import InvalidOption, Unsupported
from weightkinds.families.links import LINKS, Link
from weightkinds.families.response import Response
from weightkinds.records import Records

FIRTH = 'fitter="firth" (from the plugin weightkinds-firth)'


class Local(NamedTuple):
    """Each record's log-likelihood and its derivatives by η, for a dispersion of 1.

    Attributes:
        kernel: The log density, without any terms that do not depend on η.
        score: Its derivative by η.
        information: The information about η, which is the record's IRLS weight.

    >>> family = wk.families.Poisson()
    >>> response = wk.families.Response(y=np.array([3.0]), weight=np.ones(1))
    >>> family.local(family.link("log"), np.zeros(1), response)
    Local(kernel=array([-1.]), score=array([2.]), information=array([1.]))
    """

    kernel: Array
    score: Array
    information: Array


class Recession(NamedTuple):
    """A direction of recession: a way for η to go to infinity without lowering the likelihood.

    Attributes:
        combination: A combination of the entries of η.
        sign: For each row, +1 if the likelihood keeps rising as the combination rises, and −1 if it
            does as the combination falls. It is 0 if the likelihood falls both ways, and NaN if the
            combination does not matter.
    """

    combination: Sequence[float]
    sign: Array


class Coefficients(NamedTuple):
    """The coefficients that users see.

    Attributes:
        names: Their names.
        columns: The design's column for each, or −1 for one that has none, such as a threshold.
        matrix: Gives them from the coefficients of η. None if they are those same coefficients.
    """

    names: list[str]
    columns: list[int]
    matrix: Array | None = None


class ResponseSummary(Protocol):
    """What a family may ask about the response of a whole table."""

    @property
    def average(self) -> Array:
        """The mean response."""

    @property
    def single_trials(self) -> bool:
        """Whether every record is one trial."""


@dataclass(frozen=True)
class Parameter:
    """An extra parameter of a family. It is estimated unless the user gives its value.

    Args:
        lower: The parameter lies above this.
        upper: The parameter lies below this.
        starts: Starting values for the search for the maximum. The first is the main one.
        limit: A bound at which the family becomes a simpler one, if it can be computed there.
        simpler: The name of that simpler family, for the summary.

    >>> wk.families.Tweedie.extra["power"]
    Parameter(lower=1, upper=2, starts=[1.5], limit=2.0, simpler='gamma')
    """

    lower: float
    upper: float
    starts: Sequence[float]
    limit: float | None = None
    simpler: str = ""


@dataclass(frozen=True)
class Family(ABC):
    """A distribution for one record. Subclass it as a frozen dataclass.

    Its methods work on many rows at once, and give a value for one record of each. The core
    multiplies by the number of copies.

    Attributes:
        name: What users pass as `family=`.
        records: The kinds of record that it takes.
        links: The names of its links, with the default first.
        extra: Its extra parameters. Each is also a field, whose default of None means "estimate".
        bounds: The mean lies between these.
        discrete: Whether it is a distribution of counts, and so has no dispersion.
        positive: Whether every response must be above 0.

    Raises:
        InvalidOption: If an extra parameter lies outside its bounds.

    >>> family = wk.families.Poisson()
    >>> response = wk.families.Response(y=np.array([2.0, 1.0]), weight=np.ones(2))
    >>> family.deviance(family.link("log"), np.zeros(2), response).round(3).tolist()
    [0.773, 0.0]
    """

    name: ClassVar[str]
    records: ClassVar[tuple[type[Records], ...]]
    links: ClassVar[tuple[str, ...]]
    extra: ClassVar[Mapping[str, Parameter]] = {}
    bounds: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    discrete: ClassVar[bool] = False
    positive: ClassVar[bool] = False

    # Words for messages.
    infinite_because: ClassVar[str] = "separation"  # Why an estimate can be infinite.
    finite_by: ClassVar[str] = ""  # The option that keeps the estimates finite.
    if_overdispersed: ClassVar[str] = ""  # The option that allows for more variance.

    def __post_init__(self) -> None:
        for name, parameter in self.extra.items():
            value = getattr(self, name)
            if value is None:
                continue
            number = float(value) if isinstance(value, Real) else np.nan
            if not (parameter.lower < number < parameter.upper or number == parameter.limit):
                upper = f" and below {parameter.upper:g}" if parameter.upper < np.inf else ""
                raise InvalidOption(
                    f"{name}= must be above {parameter.lower:g}{upper}, not {cell(value)}."
                )
            object.__setattr__(self, name, number)

    @abstractmethod
    def local(self, link: Any, eta: Array, response: Response, observed: bool = False) -> Local:
        """Compute the log-likelihood and its derivatives by η, for a dispersion of 1.

        Args:
            link: The link function.
            eta: Each row's linear predictor.
            response: One record of each row.
            observed: Whether to give the observed information, and not the expected.

        Returns:
            The kernel, score and information of each row. An impossible mean gives NaN.
        """

    @abstractmethod
    def deviance(self, link: Any, eta: Array, response: Response) -> Array:
        """Compute the deviance, for a dispersion of 1.

        Args:
            link: The link function.
            eta: Each row's linear predictor.
            response: One record of each row.

        Returns:
            For each row, twice the difference between the greatest kernel and that at `eta`.
        """

    def saturated(self, response: Response, dispersion: float) -> Array:
        """Compute the log density of the saturated model.

        Args:
            response: One record of each row.
            dispersion: The dispersion φ.

        Returns:
            Each row's log density, at the mean that makes it greatest.

        Raises:
            NotImplementedError: If the family defines neither this nor `log_density`.
        """
        raise NotImplementedError(f"The {self.name} family needs saturated or log_density.")

    def log_density(self, link: Any, eta: Array, response: Response, dispersion: float) -> Array:
        """Compute the log density. A discrete family may define this in place of `saturated`.

        Args:
            link: The link function.
            eta: Each row's linear predictor.
            response: One record of each row.
            dispersion: The dispersion φ.

        Returns:
            Each row's log density, with all its constants.
        """
        deviance = self.deviance(link, eta, response)
        return self.saturated(response, dispersion) - deviance / (2 * dispersion)

    def pearson(self, link: Any, eta: Array, response: Response) -> Array:
        """Compute the squared Pearson residuals.

        The default is right for an exponential family: the squared score over the information.

        Args:
            link: The link function.
            eta: Each row's linear predictor.
            response: One record of each row.

        Returns:
            Each row's (y − μ)² / Var(y), for a dispersion of 1.
        """
        _, score, information = self.local(link, eta, response)
        return np.where(score == 0, 0, score * (score / information))

    @property
    def pools(self) -> bool:
        """Whether records with the same covariates act as one record with their total weight."""
        return False

    @property
    def joint_errors(self) -> bool:
        """Whether standard errors allow for the estimation of the extra parameters.

        If so, they come from the joint observed information. Otherwise they come from the expected
        information, with the extra parameters fixed at their estimates.
        """
        return False

    def concave(self, link: Link) -> bool:
        """Say whether the log-likelihood has only one maximum.

        Args:
            link: The link function.

        Returns:
            Whether the kernel is concave in η. If not, a fit searches from many starts.
        """
        return False

    def allows(self, mean: Array) -> Array:
        """Mark the means that are possible.

        Args:
            mean: Some means.

        Returns:
            True where a mean is finite and within `bounds`.
        """
        low, high = self.bounds
        above = mean > low if self.positive else mean >= low
        return np.asarray(np.isfinite(mean) & above & (mean <= high))

    def takes(self, records: Records) -> bool:
        """Say whether the family can model some data.

        Args:
            records: The data's records.

        Returns:
            By default, whether they are of a kind in `self.records` and are not from a `Summary`.
        """
        return isinstance(records, self.records) and records.scatter is None

    def link(self, name: str) -> Link:
        """Find a link. Override this to add a link of your own.

        Args:
            name: One of `links`.

        Returns:
            The link of this name.
        """
        return LINKS[name]

    def initial_mean(self, link: Link, response: Response) -> Array:
        """Choose the means from which a fit starts.

        Args:
            link: The link function.
            response: One record of each row.

        Returns:
            For each row, a mean that is near its response and is possible for the link.
        """
        mean = (response.y + response.average) / 2
        # If every response is 0, a log link needs some mean above that.
        return np.asarray(mean if response.y.any() else mean + 0.1)

    def recessions(self, link: Link, response: Response) -> list[Recession]:
        """List the ways in which each row's η can go to infinity, for the test of separation.

        By default a row can do so if its response lies on a bound that the mean reaches only there.

        Args:
            link: The link function.
            response: One record of each row.

        Returns:
            The directions of recession. There are none if the data cannot be separated.
        """
        low, high = self.bounds
        link_low, link_high = link.bounds
        if self.positive or low != link_low or not np.isfinite(low):
            return []
        sign = np.where(response.y == low, -1.0, 0.0)
        if high == link_high and response.rest is not None:
            sign[response.rest == 0] = 1
        return [Recession([1.0], sign)]

    def require(self, table: ResponseSummary) -> None:
        """Refuse a response that, taken as a whole, cannot be fitted. By default, any can be.

        Args:
            table: What is known about the response of all the rows.

        Raises:
            WeightKindsError: In a subclass, with the reason why there can be no fit.
        """
        return

    @property
    def parameters(self) -> dict[str, float]:
        """The extra parameters that have a value."""
        return {name: getattr(self, name) for name in self.extra if name not in self.free}

    @property
    def free(self) -> list[str]:
        """The names of the extra parameters that are still to be estimated."""
        return [name for name in self.extra if getattr(self, name) is None]

    def at(self, **values: Any) -> Self:
        """Copy the family, with other values in some fields.

        Args:
            **values: The new values, by the name of their field.

        Returns:
            The copy.

        Raises:
            InvalidOption: If an extra parameter lies outside its bounds.
        """
        return replace(self, **values)

    def provisional(self) -> Self:
        """Fix the parameters that are still to be estimated.

        Returns:
            The family with each free parameter at its first starting value.
        """
        return self.at(**{name: self.extra[name].starts[0] for name in self.free})

    # The rest matters only to a family with several outcomes or several linear predictors. Its η
    # and score have a first axis for the predictors and constants, and its information has two.

    def for_records(self, records: Records) -> Self:
        """Learn what the family needs to know about the data, such as their outcomes.

        Args:
            records: The data's records.

        Returns:
            The family for these data. By default it is unchanged.
        """
        return self

    @property
    def outcomes(self) -> tuple[Any, ...]:
        """The names of the outcomes, if each row has a mean for each of several."""
        return ()

    @property
    def predictors(self) -> int:
        """How many entries of η have a coefficient for each column of the design."""
        return 1

    @property
    def constants(self) -> int:
        """How many more entries of η are the same in every row."""
        return 0

    def coefficients(self, columns: Sequence[str], intercept: int | None) -> Coefficients:
        """Name the coefficients of a design.

        Args:
            columns: The names of the design's columns.
            intercept: The position of its intercept, or None.

        Returns:
            The coefficients that users see. By default there is one for each column.
        """
        return Coefficients(list(columns), list(range(len(columns))))

    def linked(self, link: Link, mean: Array) -> Array:
        """Apply the link function.

        Args:
            link: The link function.
            mean: The means, shaped as a response is.

        Returns:
            η at these means.
        """
        return np.asarray(link.of(mean))

    def mean(self, link: Any, eta: Array) -> Array:
        """Apply the inverse link function.

        Args:
            link: The link function.
            eta: Each row's linear predictor.

        Returns:
            The means, shaped as a response is.
        """
        return np.asarray(link.mean(eta))

    def slopes(self, link: Any, eta: Array) -> Array:
        """Differentiate the mean by the linear predictor.

        Args:
            link: The link function.
            eta: Each row's linear predictor.

        Returns:
            ∂μ/∂η: the derivative of each outcome's mean by each entry of η, in each row.
        """
        return np.asarray(link.slope(eta, link.mean(eta)))

    def second_derivative(self, link: Any, eta: Array, along: Array) -> Array:
        """Differentiate `slopes` in one direction.

        Args:
            link: The link function.
            eta: Each row's linear predictor.
            along: The direction in which η moves. It has the shape of `eta`.

        Returns:
            The directional derivative, shaped as the result of `slopes` is.

        Raises:
            Unsupported: If a subclass defines `slopes`, but not this method.
        """
        if type(self).slopes is not Family.slopes:
            raise Unsupported(
                f"The {self.name} family defines slopes, so it must define second_derivative too."
            )
        return np.asarray(self.slopes(link, eta) * link.curvature(eta) * along)
