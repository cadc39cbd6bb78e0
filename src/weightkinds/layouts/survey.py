"""The design of a survey."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Literal, TypeAlias, cast, get_args

import numpy as np

from weightkinds.blocks import Array
from weightkinds.display import listing, quote
from weightkinds.errors import InvalidLayout, InvalidOption
from weightkinds.layouts.declaration import (
    Declaration,
    Role,
    Setting,
    brief,
    listed,
    positive_number,
)
from weightkinds.layouts.replicate_rules import Vote, replicate_rules
from weightkinds.rules.rule import MISSING, Rule

ReplicateMethod: TypeAlias = Literal["jk1", "brr", "sdr", "bootstrap"]
Lonely: TypeAlias = Literal["adjust", "average"]


_WEIGHT = Role(
    "Column of survey weights.",
    "non-negative",
    empties=True,
    meaning="is a survey weight, and adds no records",
)
_MISSING_LABEL = "every row needs its place in the design, even one with a weight of 0."
_STRATA = Role("Column that labels a survey's strata.", "label", _MISSING_LABEL)
_CLUSTER = Role("Column that labels its clusters.", "label", _MISSING_LABEL)
_POPULATION = Role(
    "Column with the number of clusters, or rows, in the stratum's population.",
    "positive",
    "this is the size of the stratum's population, not the fraction that was drawn.",
)
_SCALES: dict[str, Callable[[int], float]] = {
    "jk1": lambda replicates: (replicates - 1) / replicates,
    "brr": lambda replicates: 1 / replicates,
    "sdr": lambda replicates: 4 / replicates,
    "bootstrap": lambda replicates: 1 / (replicates - 1),
}
LONELY_TREATMENTS = {
    "adjust": "a stratum with one cluster is compared with the mean of all clusters",
    "average": "a stratum with one cluster gets the average variance of the other strata",
}


@dataclass(frozen=True, repr=False)
class Survey(Declaration):
    """How a sample was drawn. Give it to a layout as `sampling=`.

    A row with a weight of 0 is outside the subpopulation, but it stays in the design. It counts
    among its stratum's clusters, and its response may be missing.

    Args:
        weight: The column of survey weights.
        strata: The column that labels the strata.
        cluster: The column that labels the primary sampling units (PSUs).
        population: The column with the number of clusters, or else of rows, in the population
            of each row's stratum. It gives the finite population correction.
        replicates: Columns of complete replicate weights, in place of the three above. They may
            be negative. With R of them, the variance is Σ cᵣ (θᵣ − θ)².
        method: How the replicates were made. It sets c to (R − 1)/R for `"jk1"`, 1/R for
            `"brr"`, 4/R for `"sdr"` and 1/(R − 1) for `"bootstrap"`.
        scale: Sets c directly: one number, or a list with a number for each replicate.
        df: The design's degrees of freedom. The default is the number of clusters minus the
            number of strata, or the rank of the replicate weights minus 1.
        lonely: What to do with a stratum that has one cluster. `"adjust"` compares that cluster
            with the mean of all clusters. `"average"` gives the stratum the average variance of
            the other strata. By default there are no standard errors.

    Raises:
        InvalidLayout: The arguments contradict each other, or one has an impossible value.

    >>> layout = wk.Bernoulli("voted", sampling=wk.Survey("pw", strata="region", cluster="town"))
    >>> layout.columns
    ('voted', 'pw', 'region', 'town')
    >>> wk.Survey("pw", replicates=[f"w{r}" for r in range(80)], method="sdr").variance_scale
    0.05
    """

    weight: Annotated[str, _WEIGHT]
    _: KW_ONLY
    strata: Annotated[str | None, _STRATA] = None
    cluster: Annotated[str | None, _CLUSTER] = None
    population: Annotated[str | None, _POPULATION] = None
    replicates: Annotated[
        Sequence[str], Role("Column of replicate weights.", "real", many=True)
    ] = ()
    method: Annotated[
        ReplicateMethod | None, Setting("How the replicates were made: jk1, brr, sdr or bootstrap.")
    ] = None
    scale: Annotated[
        float | Sequence[float] | None,
        Setting("What multiplies a replicate's squared deviation: one number, or one for each."),
    ] = None
    df: Annotated[int | None, Setting("The survey design's degrees of freedom.")] = None
    lonely: Annotated[
        Lonely | None, Setting("How to treat a stratum with one cluster: adjust or average.")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not _is_one_of(self.method, get_args(ReplicateMethod)):
            raise InvalidOption(
                f"method= must be one of {listing(_SCALES)}, not {brief(self.method)}.\n"
                f"Hint: {_scale_hint(self.method)}"
            )
        if not _is_one_of(self.lonely, get_args(Lonely)):
            raise InvalidOption(f'lonely= must be "adjust" or "average", not {brief(self.lonely)}.')
        if self.df is not None:
            self.settle("df", positive_number("df", self.df))
            if not isinstance(self.df, int):
                raise InvalidOption(f"df= must be a whole number, not {brief(self.df)}.")
        if self.scale is not None:
            self.settle("scale", self._checked_scale())
        if self.replicates or self.method or self.scale is not None:
            self._check_replicates()

    def _checked_scale(self) -> float | tuple[float, ...]:
        if isinstance(self.scale, str) or not isinstance(self.scale, Iterable):
            return positive_number("scale", self.scale)
        given = listed("scale", self.scale, "numbers")
        if len(given) != len(self.replicates):
            raise InvalidOption(
                f"scale= must be one number, or one for each of the {len(self.replicates):,} "
                f"replicates, but it has {len(given):,}."
            )
        # The replicates of a stratum that was sampled completely have a scale of 0.
        scales = tuple(0 if each == 0 else positive_number("scale", each) for each in given)
        if scales and not any(scales):
            raise InvalidOption("scale= must be above 0 for at least one replicate.")
        return scales

    def _check_replicates(self) -> None:
        if len(self.replicates) < 2:
            raise InvalidLayout(
                f"A variance from replicate weights needs at least 2 columns in replicates=, "
                f"not {len(self.replicates)}."
            )
        if not (self.method or self.scale):
            raise InvalidLayout(
                "The variance depends on how the replicates were made, so replicates= needs "
                f"scale= or method=, which is one of {listing(_SCALES)}."
            )
        for name in ("strata", "cluster", "population", "lonely"):
            if getattr(self, name):
                raise InvalidLayout(
                    f"A Survey cannot have both replicates= and {name}=: replicate weights "
                    "already hold the whole design."
                )

    @property
    def weights(self) -> tuple[str, ...]:
        """The column of the weight, and then those of the replicates."""
        return (self.weight, *self.replicates)

    @property
    def variance_scale(self) -> float | tuple[float, ...]:
        """The c of a variance from replicates: one for all, or one for each. 1 without them."""
        if isinstance(self.scale, Sequence):
            return tuple(map(float, self.scale))
        if self.method and not self.scale:
            return _SCALES[self.method](len(self.replicates))
        return float(self.scale or 1)

    def rules(self) -> list[Rule]:
        """The rules that the replicate weights are what the design says they are.

        Returns:
            Rules on the whole table. There are none without replicate weights.

        >>> [rule.code for rule in wk.Survey("pw", replicates=list("abcd"), method="brr").rules()]
        ['replicates-are-weights', 'replicates-match-method']
        """
        if not self.replicates:
            return []
        # A method that is given with a scale is only a label.
        method = self.method if self.scale is None else None
        return replicate_rules(self.weight, tuple(self.replicates), method)

    def votes(self, columns: Sequence[Array]) -> Array:
        """Judge one block of a table by each of the `rules`.

        Args:
            columns: The block's numbers in each of the `weights`.

        Returns:
            A number for each rule. The table breaks a rule if its blocks' numbers add up to more
            than 0.

        >>> survey = wk.Survey("pw", replicates=["a", "b"], scale=1)
        >>> survey.votes([np.array([900]), np.array([0.5]), np.array([1.5])]).tolist()
        [1.0]
        """
        return np.array([cast("Vote", rule.breaks).count(*columns) for rule in self.rules()])

    def relaxed(self, rule: Rule) -> Rule:
        """A layout's rule, made to allow a missing value outside the subpopulation.

        Args:
            rule: A rule of a layout that has this design.

        Returns:
            The same rule, unless it is about a missing value outside the design columns.
        """
        if rule.code != MISSING or rule.columns[0] in self.columns:
            return rule
        return replace(
            rule,
            columns=(*rule.columns, self.weight),
            demand=f"{rule.demand}, unless {quote(self.weight)} is 0",
            breaks=lambda *arrays: rule.breaks(*arrays[:-1]) & (arrays[-1] > 0),
            interval=None,
        )

    def story(self) -> list[str]:
        """The paragraphs of `explain` about the design.

        Returns:
            One string for each paragraph, not yet wrapped.
        """
        weight = (
            f"Sampling: {quote(self.weight)} is the number of population units that the row "
            "represents. It adds no records and leaves no likelihood: errors come from the "
            "design. Doubling it everywhere changes no estimate and no error. A row with a weight "
            "of 0 is outside the subpopulation, but stays in the design."
        )
        if len(self.columns) == 1:
            return [weight]
        design = self._replicates_story() if self.replicates else self._strata_story()
        if self.df:
            design += f". It has {self.df:,} degrees of freedom"
        return [weight, f"Design: {design}."]

    def _replicates_story(self) -> str:
        scale = self.variance_scale
        if isinstance(scale, tuple):
            variance = "the sum of the squared changes in the estimate, each times its own scale"
        else:
            variance = f"{scale:.6g} times the sum of the squared changes in the estimate"
        return (
            f"the fit is repeated with each of {len(self.replicates):,} replicate weights, "
            f"and the variance is {variance}"
        )

    def _strata_story(self) -> str:
        story = f"the clusters in {quote(self.cluster)}" if self.cluster else "the rows"
        story += " were drawn independently"
        if self.strata:
            story += f" within each stratum of {quote(self.strata)}"
        if self.population:
            story += f", without replacement from as many as {quote(self.population)} says"
        if self.lonely:
            story += f"; {LONELY_TREATMENTS[self.lonely]}"
        return story


def _scale_hint(method: object) -> str:
    """How to declare replicate weights whose method has no fixed scale."""
    name = str(method).lower()
    if "fay" in name:
        return (
            "for Fay's method with R replicates, give scale=1 / (R * (1 - rho) ** 2), with the rho "
            "from the survey's guide."
        )
    if name == "jkn":
        return (
            "for a stratified jackknife, give scale= a list with (n - 1) / n for each replicate, "
            "where its stratum has n clusters."
        )
    if name == "jk2":
        return "for a paired jackknife with one replicate for each stratum, give scale=1."
    return "for another method, give the multiplier from the survey's guide as scale=."


def _is_one_of(value: object, choices: Sequence[str]) -> bool:
    return value is None or (isinstance(value, str) and value in choices)


def fate_of_design(source: Survey | None, target: Survey | None) -> str | None:
    """What a conversion would do to the design; None if it would at most rename its columns."""
    if source is None:
        return None if target is None else "invented"
    if target is None:
        return "lost"
    if _shape(source) != _shape(target):
        return "changed"
    # A name that both have must keep its role: strata may not become clusters.
    pairs = zip(source.columns, target.columns, strict=True)
    return "changed" if any(new != old and new in source.columns for old, new in pairs) else None


def _shape(survey: Survey) -> tuple[object, ...]:
    """Everything about a design except the names of its columns."""
    return list(survey.roles), survey.variance_scale, survey.df, survey.lonely


Sampling: TypeAlias = Annotated[str | Survey | None, replace(_WEIGHT, detailed_by=Survey)]
"""The annotation of a layout's `sampling` argument."""
