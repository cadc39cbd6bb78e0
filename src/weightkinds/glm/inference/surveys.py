"""The design-based variance of a total. Fits, margins and tabulations all use it.

Any smooth estimate is close to a weighted total of its rows' influence values (Taylor
linearisation), so the variance of a total is all that a design must give. With strata and
clusters it is

    V = Σₕ (1 − Gₕ/Nₕ) × Gₕ/(Gₕ − 1) × Σⱼ (tₕⱼ − t̄ₕ)(tₕⱼ − t̄ₕ)′

where stratum h has Nₕ primary sampling units, Gₕ of them were drawn, and tₕⱼ is the total of
unit j. With replicate weights it is V = Σᵣ cᵣ (θᵣ − θ)(θᵣ − θ)′.

Reference: Wolter (2007), Introduction to Variance Estimation, 2nd edition.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from weightkinds.blocks import Array
from weightkinds.conversion.grouping.groups import group
from weightkinds.display import cell, quote
from weightkinds.engines.batches import Batches, Total, add
from weightkinds.errors import InvalidLayout, Unsupported
from weightkinds.glm.design.matrix import as_array
from weightkinds.glm.inference.residuals import Residuals
from weightkinds.glm.inference.sandwich import (
    ONE_CLUSTER,
    MeatEstimator,
    RobustVariance,
    score_totals,
    squared,
)
from weightkinds.glm.model.batch import Batch
from weightkinds.glm.model.keyed_sums import KeyedSums
from weightkinds.glm.model.preparing import ModelData
from weightkinds.glm.model.specification import Specification, distinct
from weightkinds.layouts import Survey
from weightkinds.layouts.survey import LONELY_TREATMENTS

# R's survey package finds the rank of replicate weights with a tolerance of 1e-5. Cross-products
# are on the squared scale.
_RANK_TOLERANCE = 1e-10
# A stratum that was sampled completely counts as slightly negative information, so that rounding
# error cannot make it look sampled.
_CENSUS_SHARE = -1e-9

# Adds up the squares of a matrix's rows, each times a factor.
Square: TypeAlias = Callable[[Any, Array], Any]


@dataclass(frozen=True)
class DesignTotals:
    """What a stratified design needs to know about some rows.

    Attributes:
        by_unit: The totals by stratum and cluster. Without clusters, by stratum alone.
        row_squares: Without clusters, the sum of the rows' own squares, each times its factor.
        joint: Whether covariances are wanted, and not only variances.
    """

    by_unit: KeyedSums
    row_squares: Any = None
    joint: bool = False


class StratifiedDesign:
    """A design of strata and primary sampling units. A unit is a cluster, or else a row.

    Args:
        survey: The design's columns and options.
        drawn: The number of rows, and of used rows, by stratum, cluster and population. A unit
            with no used row was still drawn.

    Raises:
        InvalidLayout: The population sizes are impossible.
        Unsupported: A stratum has one unit, and the survey does not say how to treat it.
    """

    def __init__(self, survey: Survey, drawn: KeyedSums) -> None:
        self._survey = survey
        self._stratum_keys = distinct(survey.strata)
        self.keys = distinct(survey.strata, survey.cluster)
        if survey.cluster:
            labelled = drawn.keys[survey.cluster].notna().to_numpy()
            drawn = KeyedSums(drawn.keys[labelled], drawn.sums[labelled].clip(max=1))
        self._strata = drawn.by(self._stratum_keys)
        self._drawn, self._used = self._strata.sums.T
        self._in_use = self._used > 0
        unsampled_share = 1 - self._drawn / self._populations(drawn)
        self._lonely = (self._drawn == 1) & (unsampled_share > 0)
        self._require_variation()
        self.stratum_factors = unsampled_share * self._drawn / np.maximum(self._drawn - 1, 1)
        self.has_census = not self.stratum_factors[self._in_use].all()

    @property
    def df(self) -> int:
        """The number of units in use, minus the number of their strata."""
        return self._survey.df or int(self._used.sum() - self._in_use.sum())

    @property
    def description(self) -> str:
        """How the standard errors are found, in words."""
        survey = self._survey
        unit = f"each value of {quote(survey.cluster)}" if survey.cluster else "each row"
        counts = f"{int(self._used.sum()):,} of them"
        if survey.strata:
            strata = int(self._in_use.sum())
            noun = "stratum" if strata == 1 else "strata"
            counts += f", in {strata:,} {noun} of {quote(survey.strata)}"
        text = f"design-based; the independent unit is {unit} ({counts})"
        if survey.population:
            text += f", out of as many as {quote(survey.population)} says"
        if survey.lonely and self._lonely[self._in_use].any():
            text += f"; {LONELY_TREATMENTS[survey.lonely]}"
        return text

    def strata_of(self, frame: pd.DataFrame) -> Array:
        """The number of each row's stratum."""
        return self._strata.find(frame)

    def factors(self, frame: pd.DataFrame) -> Array:
        """(1 − G/N) × G/(G − 1), for each row's stratum."""
        return np.asarray(self.stratum_factors[self.strata_of(frame)])

    def totals(self, frame: pd.DataFrame, influence: Any, joint: bool = False) -> DesignTotals:
        """Sum a batch's weighted influence values, a dense or sparse matrix with a row per row."""
        units = group(frame, self.keys)
        entries = (np.ones(len(frame)), (units.codes, np.arange(len(frame))))
        sums = sparse.csr_array(entries, (len(units), len(frame))) @ influence
        by_unit = KeyedSums(frame[self.keys].take(units.first), sums)
        if self._survey.cluster:
            return DesignTotals(by_unit, None, joint)
        factors = units.spread(self.factors(by_unit.keys))
        return DesignTotals(by_unit, _square(joint)(influence, factors), joint)

    @staticmethod
    def merge(parts: Sequence[DesignTotals]) -> DesignTotals:
        """The totals of several batches."""
        by_unit = KeyedSums.merge([part.by_unit for part in parts])
        return DesignTotals(by_unit, add([part.row_squares for part in parts]), parts[0].joint)

    def variance(
        self,
        totals: DesignTotals,
        *,
        square: Square | None = None,
        in_use: Any = None,
        strata: Array | None = None,
    ) -> Any:
        """The variance of each column's total, or their covariance matrix.

        Args:
            totals: The totals of all the batches.
            square: Replaces the usual sum of squares, to keep a large matrix in factored form.
            in_use: If each column has its own subpopulation, a matrix of columns by strata with
                1 where it has rows. Only a stratum with one unit makes this matter.
            strata: The stratum of each of the totals' units, if the caller knows it.
        """
        square = square or _square(totals.joint)
        if strata is None:
            strata = self.strata_of(totals.by_unit.keys)
        unit_squares = totals.row_squares
        if self._survey.cluster:
            unit_squares = square(totals.by_unit.sums, self.stratum_factors[strata])
        places, codes = np.unique(strata, return_inverse=True)
        summing = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
        stratum_sums = summing @ totals.by_unit.sums
        # Σ (t − t̄)² = Σ t² − (Σ t)² / G, which is 0 for a stratum with one unit.
        variance = unit_squares - square(stratum_sums, (self.stratum_factors / self._drawn)[places])
        if not self._lonely[self._in_use].any():
            return variance
        in_use = self._in_use.astype(float) if in_use is None else in_use
        if self._survey.lonely == "average":
            with np.errstate(all="ignore"):
                inflation = (in_use @ np.ones(len(self._drawn))) / (in_use @ ~self._lonely)
                return (inflation if in_use.ndim == 2 else float(inflation)) * variance
        # A matrix in factored form can be subtracted, but not added.
        return variance - -1.0 * self._lonely_squares(stratum_sums, places, square, in_use)

    def _lonely_squares(self, sums: Any, places: Array, square: Square, in_use: Any) -> Any:
        """The squared distances of the lonely units from the mean of all units."""
        lonely = np.flatnonzero(self._lonely[places])
        grand_mean = sums.sum(axis=0) / np.maximum(in_use @ self._drawn, 1)
        distances = as_array(sums[lonely]) - grand_mean
        if in_use.ndim == 2:
            distances *= as_array(in_use[:, places[lonely]]).T
        return square(sparse.csr_array(distances), self.stratum_factors[places[lonely]])

    def _populations(self, drawn: KeyedSums) -> Any:
        """How many units each stratum has in the population."""
        population = self._survey.population
        if population is None:
            return np.inf
        pairs = drawn.by([*self._stratum_keys, population]).keys
        sizes, places = pairs[population].to_numpy(float), self.strata_of(pairs)
        units = "clusters" if self._survey.cluster else "rows"
        ambiguous = np.flatnonzero(np.bincount(places) > 1)
        if len(ambiguous):
            first, second = sizes[places == ambiguous[0]][:2]
            raise InvalidLayout(
                f"{quote(population)} is both {first:g} and {second:g} in "
                f"{self._name(ambiguous[0])}, but it must be one number: how many {units} that "
                "has in the population."
            )
        too_small = np.flatnonzero(sizes < self._drawn)
        if len(too_small):
            place = too_small[0]
            raise InvalidLayout(
                f"{quote(population)} is {sizes[place]:g} in {self._name(place)}, from which "
                f"{self._drawn[place]:,.0f} {units} were drawn.\nHint: population= is the number "
                f"of {units} to draw from, and not the fraction that was drawn."
            )
        return sizes

    def _name(self, stratum: Any) -> str:
        column = self._survey.strata
        if column is None:
            return "the sample"
        return f"the stratum {cell(self._strata.keys[column].tolist()[stratum])} of {quote(column)}"

    def _require_variation(self) -> None:
        """Refuse a stratum with one unit, unless `lonely=` has other units to work with."""
        survey, lonely = self._survey, np.flatnonzero(self._lonely & self._in_use)
        if not len(lonely):
            return
        if survey.strata is None:
            raise Unsupported(ONE_CLUSTER)
        if survey.lonely == "adjust" and self._in_use.sum() > 1:
            return
        if survey.lonely == "average" and self._in_use.sum() > len(lonely):
            return
        if survey.cluster and (self._drawn == 1).all() and len(self._drawn) > 1:
            hint = "every stratum has one, so strata and clusters may be swapped."
        elif survey.lonely:
            hint = f"lonely={quote(survey.lonely)} needs other strata, and these rows have none."
        else:
            hint = "if rows were taken out of the sample, keep them all and use data.filter. "
            if survey.population is None:
                hint += "If it has no other, say so with Survey(population=). "
            hint += (
                "If only one was drawn, merge the stratum with a similar one, or declare "
                'Survey(lonely="adjust").'
            )
        name = self._name(lonely[0]).removeprefix("the ")
        raise Unsupported(
            f"The {name} has only one cluster, so nothing shows how its clusters vary.\n"
            f"Hint: {hint}"
        )


@dataclass(frozen=True)
class ReplicateChanges:
    """How far each replicate moves some totals: a row per replicate, and a column per total."""

    changes: Array
    joint: bool = False


@dataclass(frozen=True)
class ReplicateDesign:
    """A design that is given by replicate weights.

    Attributes:
        survey: Its columns and scales.
        rank: The rank of the replicate weights in the used rows, if it has been found.
    """

    survey: Survey
    rank: int | None = None

    @classmethod
    def of(cls, survey: Survey, prepared: ModelData) -> Self:
        """The design of a fit's rows. One pass checks the declaration and finds the rank."""
        votes, products = prepared.batches.fold(partial(_inspect_replicates, survey), add)
        require_declaration(survey, votes)
        return cls(survey, None if survey.df else replicate_rank(products))

    @property
    def df(self) -> int:
        """The rank of the replicate weights, minus 1."""
        if self.survey.df:
            return self.survey.df
        assert self.rank is not None
        return max(self.rank - 1, 0)

    @property
    def description(self) -> str:
        """How the standard errors are found, in words."""
        method = f", {self.survey.method}" if self.survey.method else ""
        return f"design-based; from {len(self.survey.replicates):,} replicate weights{method}"

    def totals(self, frame: pd.DataFrame, influence: Any, joint: bool = False) -> ReplicateChanges:
        """Sum a batch's weighted influence values, a dense or sparse matrix with a row per row."""
        weight = frame[self.survey.weight].to_numpy(float)
        replicates = frame[list(self.survey.replicates)].to_numpy(float)
        relative_changes = replicates / weight[:, None] - 1
        return ReplicateChanges(np.asarray(relative_changes.T @ influence), joint)

    @staticmethod
    def merge(parts: Sequence[ReplicateChanges]) -> ReplicateChanges:
        """The totals of several batches."""
        return ReplicateChanges(add([part.changes for part in parts]), parts[0].joint)

    def variance(self, totals: ReplicateChanges, *, shifts: Array | float = 0.0) -> Array:
        """Each total's variance, or their covariance. `shifts` is added to the changes."""
        return self.variance_of_changes(totals.changes + shifts, totals.joint)

    def variance_of_changes(self, changes: Array, joint: bool = False) -> Array:
        """Σ cᵣ (θᵣ − θ)², from a matrix with θᵣ − θ in each row."""
        scales = np.broadcast_to(self.survey.variance_scale, len(changes))
        return np.asarray(_square(joint)(changes, scales))


SurveyDesign: TypeAlias = StratifiedDesign | ReplicateDesign


def design_of(prepared: ModelData) -> SurveyDesign:
    """The design of the rows of a survey's fit."""
    survey = _survey_of(prepared.spec)
    if survey.replicates:
        return ReplicateDesign.of(survey, prepared)
    return StratifiedDesign(survey, prepared.data_summary.drawn)


def _survey_of(spec: Specification) -> Survey:
    """The layout's survey, with any strata and clusters that were given as options of the fit."""
    assert spec.layout.survey is not None
    survey = copy(spec.layout.survey)
    # Unlike the roles of a layout, the two options may name the same column.
    survey.settle("strata", spec.strata)
    survey.settle("cluster", spec.cluster)
    return survey


def replicate_rank(products: Array) -> int:
    """The rank of some replicate weights, from the matrix of their cross-products."""
    lengths = np.sqrt(products.diagonal())
    lengths = np.where(lengths > 0, lengths, 1)
    eigenvalues = np.linalg.eigvalsh(products / np.outer(lengths, lengths))
    return int(np.count_nonzero(eigenvalues > _RANK_TOLERANCE))


def declaration_votes(survey: Survey, frame: pd.DataFrame) -> Array:
    """Some rows' votes on each of the survey's rules for replicate weights."""
    return survey.votes([frame[name].to_numpy() for name in survey.weights])


def require_declaration(survey: Survey, votes: Array) -> None:
    """Refuse wrongly declared replicate weights. Stored data open without this check."""
    for rule, vote in zip(survey.rules(), votes, strict=True):
        if vote > 0:
            raise InvalidLayout(
                f"The standard errors would be wrong, because the replicate weights break the "
                f"rule {quote(rule.code)}: {rule.demand}.\nHint: {rule.hint} Then validate "
                "data.frame again."
            )


def _inspect_replicates(survey: Survey, batch: Batch) -> tuple[Array, Array | None]:
    """A batch's votes, and the cross-products of its replicate weights if their rank is needed."""
    frame, products = batch.rows.frame, None
    if not survey.df:
        weights = frame[list(survey.replicates)].to_numpy(float)
        products = weights.T @ weights
    return declaration_votes(survey, frame), products


def _square(joint: bool) -> Square:
    return _outer_squares if joint else _column_squares


def _outer_squares(matrix: Any, factors: Array) -> Array:
    return as_array(matrix.T @ (matrix * factors[:, None]))


def _column_squares(matrix: Any, factors: Array) -> Array:
    return np.asarray(factors @ (matrix * matrix))


class WithinStrata(MeatEstimator):
    """The meat of a survey's sandwich covariance: the design's variance of the total score."""

    def __init__(self, spec: Specification, drawn: KeyedSums) -> None:
        self._clustered = spec.cluster is not None
        self._design = StratifiedDesign(_survey_of(spec), drawn)

    @property
    def total(self) -> Total:
        return self._of_batch, StratifiedDesign.merge

    def _of_batch(self, residuals: Residuals) -> DesignTotals:
        by_unit = score_totals(residuals, self._design.keys)
        if self._clustered:
            return DesignTotals(by_unit, joint=True)
        rows = residuals.rows
        score = rows.record_response.counted(residuals.score)
        squares = self._design.factors(rows.frame) * score[:, None] * score
        return DesignTotals(by_unit, residuals.stack.gram(rows.pool(squares)), joint=True)

    def finish(self, total: DesignTotals, batches: Batches[Residuals]) -> RobustVariance:
        design = self._design
        sampled = batches.fold(self._sampled_information, add) if design.has_census else None
        meat = design.variance(total, square=squared)
        return RobustVariance(meat, design.description, design_df=design.df, sampled=sampled)

    def _sampled_information(self, residuals: Residuals) -> Any:
        """The information in the strata that were not sampled completely."""
        rows = residuals.rows
        shares = np.where(self._design.factors(rows.frame) > 0, 1, _CENSUS_SHARE)
        return residuals.stack.gram(
            rows.pool(shares * rows.record_response.counted(residuals.information))
        )
