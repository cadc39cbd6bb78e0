"""What a family is: all that a likelihood makes of one record. Nothing else tests its name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from weightkinds.blocks import Array
from weightkinds.display import cell
from weightkinds.errors import InvalidModel, Unsupported
from weightkinds.families.links import LINKS, Link
from weightkinds.families.response import Response
from weightkinds.records import Records

FIRTH = 'fitter="firth" (from the plugin weightkinds-firth)'


class Local(NamedTuple):
    """Each record's likelihood near its linear predictor η, at a dispersion of 1.

    Attributes:
        kernel: The log density, less any terms that do not depend on η.
        score: Its derivative by η.
        information: The information about η.
    """

    kernel: Array
    score: Array
    information: Array


class Recession(NamedTuple):
    """A combination of a row's predictors, and the way that it can run without lowering the fit.

    `side` is +1 or −1 where the likelihood keeps rising that way, 0 where it falls both ways, and
    NaN where the combination does not matter.
    """

    combination: Sequence[float]
    side: Array


class Coefficients(NamedTuple):
    """Their names, the design's column for each (or −1), and them in terms of the predictors'."""

    names: list[str]
    columns: list[int]
    matrix: Array | None = None


class ResponseSummary(Protocol):
    """A whole table's mean response, and whether each of its records is one trial."""

    @property
    def average(self) -> Array: ...

    @property
    def single_trials(self) -> bool: ...


@dataclass(frozen=True)
class Parameter:
    """An extra parameter of a family, which is estimated unless it is given.

    Attributes:
        lower: It lies above this.
        upper: It lies below this.
        starts: Values from which to seek the maximum.
        limit: The bound at which the family becomes a simpler one, if it can be computed there.
        simpler: What that one is called.
    """

    lower: float
    upper: float
    starts: Sequence[float]
    limit: float | None = None
    simpler: str = ""


@dataclass(frozen=True)
class Family(ABC):
    """A distribution for one record. Subclass it as a frozen dataclass.

    Its methods take the `link`, the linear predictor `eta` and the `response` of some rows, and
    give a value for one record of each. The core counts the copies.

    Attributes:
        name: What users pass as `family=`.
        records: The kinds of record that it takes.
        links: The names of its links, the default first.
        extra: Its extra parameters. Each is also a field, whose default of None means "estimate".
        bounds: The mean lies between these.
        discrete: Whether it is a distribution of counts, and so has no dispersion.
        positive: Whether every response must be above 0.
    """

    name: ClassVar[str]
    records: ClassVar[tuple[type[Records], ...]]
    links: ClassVar[tuple[str, ...]]
    extra: ClassVar[Mapping[str, Parameter]] = {}
    bounds: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    discrete: ClassVar[bool] = False
    positive: ClassVar[bool] = False

    # Words for messages: why an estimate can be infinite, the option that keeps it finite, and
    # the option that allows for more variance.
    infinite_because: ClassVar[str] = "separation"
    finite_by: ClassVar[str] = ""
    if_overdispersed: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for name, parameter in self.extra.items():
            if (value := getattr(self, name)) is None:
                continue
            number = float(value) if isinstance(value, Real) else np.nan
            if not (parameter.lower < number < parameter.upper or number == parameter.limit):
                upper = f" and below {parameter.upper:g}" if parameter.upper < np.inf else ""
                raise InvalidModel(
                    f"{name}= must be above {parameter.lower:g}{upper}, not {cell(value)}."
                )
            object.__setattr__(self, name, number)

    @abstractmethod
    def local(self, link: Any, eta: Array, response: Response, observed: bool = False) -> Local:
        """The information is the expected one, unless `observed`. An impossible mean gives NaN."""

    @abstractmethod
    def deviance(self, link: Any, eta: Array, response: Response) -> Array:
        """Twice the kernel's shortfall from its greatest value."""

    def saturated(self, response: Response, dispersion: float) -> Array:
        """The log density at the mean that makes it greatest."""
        raise NotImplementedError(f"The {self.name} family needs saturated or log_density.")

    def log_density(self, link: Any, eta: Array, response: Response, dispersion: float) -> Array:
        """The log density. A discrete family may write this in place of `saturated`."""
        deviance = self.deviance(link, eta, response)
        return self.saturated(response, dispersion) - deviance / (2 * dispersion)

    def pearson(self, link: Any, eta: Array, response: Response) -> Array:
        """(y − μ)² / Var(y). In an exponential family, the score squared over the information."""
        _, score, information = self.local(link, eta, response)
        return np.where(score == 0, 0, score * (score / information))

    @property
    def pools(self) -> bool:
        """Whether records with the same covariates act as one, with their total weight."""
        return False

    @property
    def joint_errors(self) -> bool:
        """Whether errors come from the observed information, about the free parameters too.

        Otherwise they come from the expected information, with those at their estimates.
        """
        return False

    def concave(self, link: Link) -> bool:
        """Whether the kernel is concave in η. If not, a fit searches for the highest maximum."""
        return False

    def allows(self, mean: Array) -> Array:
        """Marks the means that it can have."""
        low, high = self.bounds
        above = mean > low if self.positive else mean >= low
        return np.asarray(np.isfinite(mean) & above & (mean <= high))

    def takes(self, records: Records) -> bool:
        """Whether it is a distribution for these records. A `Summary` needs a word of its own."""
        return isinstance(records, self.records) and records.scatter is None

    def link(self, name: str) -> Link:
        """The link of this name."""
        return LINKS[name]

    def initial_mean(self, link: Link, response: Response) -> Array:
        """A mean for each row that is near its response, and that the link can take."""
        return np.asarray((response.y + response.average) / 2 + (0 if response.y.any() else 0.1))

    def slack(self, link: Link, response: Response) -> list[Recession]:
        """Where the likelihood has no maximum: a response on a bound that η reaches at infinity."""
        low, high = (ours == its for ours, its in zip(self.bounds, link.bounds, strict=True))
        if self.positive or not (low and np.isfinite(self.bounds[0])):
            return []
        side = -1.0 * (response.y == self.bounds[0])
        if high and response.rest is not None:
            side += response.rest == 0
        return [Recession([1.0], side)]

    def require(self, table: ResponseSummary) -> None:
        """Refuse a table that, as a whole, cannot be fitted."""
        return

    @property
    def parameters(self) -> dict[str, float]:
        """The extra parameters that have a value."""
        return {name: getattr(self, name) for name in self.extra if name not in self.free}

    @property
    def free(self) -> list[str]:
        """The extra parameters that have none yet."""
        return [name for name in self.extra if getattr(self, name) is None]

    def at(self, **values: Any) -> Self:
        return replace(self, **values)

    def provisional(self) -> Self:
        """The family with each free parameter at its first start."""
        return self.at(**{name: self.extra[name].starts[0] for name in self.free})

    # What follows matters only to a family with several outcomes or several linear predictors.
    # Its η, score and information have a first axis, or two, for the predictors and constants.

    def for_records(self, records: Records) -> Self:
        return self

    @property
    def outcomes(self) -> tuple[Any, ...]:
        return ()

    @property
    def predictors(self) -> int:
        """How many linear predictors have a coefficient for each column of the design."""
        return 1

    @property
    def constants(self) -> int:
        """How many more are the same in every row."""
        return 0

    def coefficients(self, columns: Sequence[str], intercept: int | None) -> Coefficients:
        return Coefficients(list(columns), list(range(len(columns))))

    def linked(self, link: Link, mean: Array) -> Array:
        """η at this mean, which is shaped as a response is."""
        return np.asarray(link.of(mean))

    def mean(self, link: Any, eta: Array) -> Array:
        """The mean at this η, shaped as a response is."""
        return np.asarray(link.mean(eta))

    def slopes(self, link: Any, eta: Array) -> Array:
        """The derivative of each outcome's mean by each predictor, in each row."""
        return np.asarray(link.slope(eta, link.mean(eta)))

    def second_derivative(self, link: Any, eta: Array, along: Array) -> Array:
        """The derivative of `slopes` as the predictors move `along` this, which is shaped as η."""
        if type(self).slopes is not Family.slopes:
            raise Unsupported(
                f"The {self.name} family has slopes of its own, and so needs second_derivative."
            )
        return np.asarray(self.slopes(link, eta) * link.curvature(eta) * along)

    bend = property(lambda self: self.second_derivative)  # ALIAS
