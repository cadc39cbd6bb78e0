"""The design of a survey."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, TypeAlias

from weightkinds.display import listing, quote
from weightkinds.errors import InvalidLayout
from weightkinds.layouts.declaration import Declaration, Role, Setting, brief, positive_number
from weightkinds.rules.rule import MISSING, Rule

_WEIGHT = Role(
    "Column of survey weights.",
    "non-negative",
    empties=True,
    meaning="is a survey weight, and adds no records",
)
_PLACED = "every row needs its place in the design, even one with a weight of 0."
_SCALES: dict[str, Callable[[int], float]] = {
    "jk1": lambda replicates: (replicates - 1) / replicates,
    "brr": lambda replicates: 1 / replicates,
    "sdr": lambda replicates: 4 / replicates,
    "bootstrap": lambda replicates: 1 / (replicates - 1),
}


@dataclass(frozen=True, repr=False)
class Survey(Declaration):
    """How a sample was drawn. Give it to a layout as `sampling=`.

    A row with a weight of 0 is outside the subpopulation and inside the design: it counts among
    its stratum's clusters, and its response may be missing.

    Attributes:
        weight: The column of survey weights.
        strata: The column of labels of the strata.
        cluster: The column of labels of the clusters that were drawn first.
        population: The column with the number of clusters, or else of rows, in the population
            of each row's stratum.
        replicates: Columns of complete replicate weights, in place of the three above. With R
            of them, the variance is c Σ (θᵣ − θ)².
        method: Sets c: (R − 1)/R for `"jk1"`, 1/R for `"brr"`, 4/R for `"sdr"` and 1/(R − 1) for
            `"bootstrap"`.
        scale: Sets c outright.

    >>> layout = wk.Bernoulli("voted", sampling=wk.Survey("pw", strata="region", cluster="town"))
    >>> layout.columns
    ('voted', 'pw', 'region', 'town')
    >>> wk.Survey("pw", replicates=[f"w{r}" for r in range(80)], method="sdr").variance_scale
    0.05
    """

    weight: Annotated[str, _WEIGHT]
    _: KW_ONLY
    strata: Annotated[
        str | None, Role("Column that labels a survey's strata.", "label", _PLACED)
    ] = None
    cluster: Annotated[str | None, Role("Column that labels its clusters.", "label", _PLACED)] = (
        None
    )
    population: Annotated[
        str | None,
        Role(
            "Column with the number of clusters, or rows, in the stratum's population.",
            "positive",
            "this is the size of the stratum's population, not the fraction that was drawn.",
        ),
    ] = None
    replicates: Annotated[
        Sequence[str], Role("Column of replicate weights.", "non-negative", many=True)
    ] = ()
    method: Annotated[
        str | None, Setting("How the replicates were made: jk1, brr, sdr or bootstrap.")
    ] = None
    scale: Annotated[
        float | None, Setting("What multiplies the replicates' sum of squared deviations.")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method is not None and not (
            isinstance(self.method, str) and self.method in _SCALES
        ):
            raise InvalidLayout(
                f"method= must be one of {listing(_SCALES)}, not {brief(self.method)}.\n"
                "Hint: for another method, give the multiplier from the survey's guide as scale=."
            )
        if self.scale is not None:
            self.settle("scale", positive_number("scale", self.scale))
        if self.replicates or self.method or self.scale:
            self._check_replicates()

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
        if given := [name for name in ("strata", "cluster", "population") if getattr(self, name)]:
            raise InvalidLayout(
                f"A Survey cannot have both replicates= and {given[0]}=: replicate weights "
                "already hold the whole design."
            )

    @property
    def weights(self) -> tuple[str, ...]:
        """The column of the weight, and then those of the replicates."""
        return (self.weight, *self.replicates)

    @property
    def variance_scale(self) -> float:
        """The c of a variance from replicates; 1 if there are none."""
        if self.method and not self.scale:
            return _SCALES[self.method](len(self.replicates))
        return float(self.scale or 1)

    def relaxed(self, rule: Rule) -> Rule:
        """A layout's rule, made to allow a missing value outside the subpopulation."""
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
        """The paragraphs of `explain` about the design."""
        weight = (
            f"Sampling: {quote(self.weight)} is the number of population units that the row "
            "represents. It adds no records and leaves no likelihood: errors come from the "
            "design. Doubling it everywhere changes no estimate and no error. A row with a weight "
            "of 0 is outside the subpopulation, but stays in the design."
        )
        if self.replicates:
            design = (
                f"the fit is repeated with each of {len(self.replicates):,} replicate weights, "
                f"and the variance is {self.variance_scale:.6g} times the sum of the squared "
                "changes in the estimate"
            )
        else:
            design = f"the clusters in {quote(self.cluster)}" if self.cluster else "the rows"
            design += " were drawn independently"
            if self.strata:
                design += f" within each stratum of {quote(self.strata)}"
            if self.population:
                design += f", without replacement from as many as {quote(self.population)} says"
        return [weight, f"Design: {design}."] if len(self.columns) > 1 else [weight]


def fate_of_design(source: Survey | None, target: Survey | None) -> str | None:
    """What a conversion would do to the design; None if it would at most rename its columns."""
    if (source is None) != (target is None):
        return "lost" if source else "invented"
    if source is None or target is None:
        return None
    if list(source.roles) != list(target.roles) or source.variance_scale != target.variance_scale:
        return "changed"
    # A name that both have must keep its part: strata may not become clusters.
    pairs = zip(source.columns, target.columns, strict=True)
    return "changed" if any(new != old and new in source.columns for old, new in pairs) else None


Sampling: TypeAlias = Annotated[str | Survey | None, replace(_WEIGHT, detailed_by=Survey)]
"""The annotation of a layout's `sampling` argument."""
