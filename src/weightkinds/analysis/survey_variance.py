"""A survey's variances for the totals, means and shares of its subpopulations.

These classes only add up the rows, in few passes. The variance of those sums is the one that fits
use, in `weightkinds.glm.inference.surveys`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.conversion.grouping.groups import Groups, group
from weightkinds.errors import Unsupported
from weightkinds.glm.inference.replicate_leverage import LEAST_SEEN, NOT_SAMPLED
from weightkinds.glm.inference.surveys import (
    DesignTotals,
    ReplicateDesign,
    StratifiedDesign,
    declaration_votes,
    replicate_rank,
    require_declaration,
)
from weightkinds.glm.model.keyed_sums import KeyedSums
from weightkinds.glm.model.specification import distinct
from weightkinds.layouts import Survey

# So many rows nearly always show that replicate weights have full rank, and save reading the rest.
_ROWS_FOR_RANK = 2000
# In any method, a replicate's weights add up to the population within much less than this factor.
_REPLICATE_SIZE_FACTOR = 10


class GroupVariance(ABC):
    """The design-based variances of an estimate in each group.

    Values and weights are given for each used row, already multiplied by its survey weight.

    Attributes:
        assumption: The note that says where the standard errors come from.
        why_blank: The note for a variance that is NaN.
    """

    assumption = ""
    why_blank = ""

    @abstractmethod
    def of_totals(self, values: Array, weight: Array) -> Array:
        """The variance of each group's sum of `values`. Rows with no `weight` are outside."""

    @abstractmethod
    def of_means(self, deviations: Array, weight: Array) -> Array:
        """The variance of each group's mean, given weight × (value − mean)."""

    @abstractmethod
    def of_shares(self, cells: Array, size: int, weight: Array) -> Iterator[Array]:
        """For each group, the covariance matrix of the shares of its `size` cells.

        Cell k of group g has the number g × size + k.
        """

    @abstractmethod
    def df(self, count: Array | None) -> Array:
        """The design's degrees of freedom in each group's rows with a `count`, or in all."""

    def is_census(self, weight: Array) -> Array | bool:
        """Marks the groups that lie wholly in strata that were sampled completely."""
        return False


class TableDesign:
    """A survey's design in one table. What it finds is kept, since most analyses make many tables.

    Args:
        survey: The declaration.
        frame: The whole table. Rows that are not used still count as drawn.
        used: Marks the used rows.
    """

    def __init__(self, survey: Survey, frame: pd.DataFrame, used: Array) -> None:
        self.survey = survey
        self.frame = frame
        self.used = used

    def variance(self, groups: Groups) -> GroupVariance:
        """The variances for these groups of the used rows."""
        if self.survey.replicates:
            require_declaration(self.survey, self._votes)
            return _Replicated(self.survey, self.frame, self.used, groups)
        try:
            return _Linearised(self, groups)
        except Unsupported as reason:
            return _Unavailable(len(groups), str(reason))

    @cached_property
    def units(self) -> Groups:
        """The rows of each unit: a cluster, or without clusters a whole stratum."""
        return group(self.frame, self._keys)

    @cached_property
    def unit_keys(self) -> pd.DataFrame:
        return self.frame[self._keys].take(self.units.first)

    @cached_property
    def stratified(self) -> StratifiedDesign:
        rows = self.units.sum(None)
        counts = np.column_stack([rows, rows if self.used.all() else self.units.sum(self.used)])
        return StratifiedDesign(self.survey, KeyedSums(self.unit_keys, counts))

    @cached_property
    def strata(self) -> Array:
        """The number of each unit's stratum."""
        return self.stratified.strata_of(self.unit_keys)

    @property
    def _keys(self) -> list[str]:
        return distinct(self.survey.strata, self.survey.cluster, self.survey.population)

    @cached_property
    def _votes(self) -> Any:
        return declaration_votes(self.survey, self.frame)


class _Linearised(GroupVariance):
    why_blank = "There is no standard error or interval if all the rows are in one cluster."

    def __init__(self, design: TableDesign, groups: Groups) -> None:
        self._survey, self._groups = design.survey, groups
        self._design, self._strata = design.stratified, design.strata
        self._units, self._unit_keys = design.units, design.unit_keys
        self._unit_factors = self._design.stratum_factors[self._strata]
        all_used = bool(design.used.all())
        self._used = slice(None) if all_used else design.used
        self.assumption = f"Standard errors are {self._design.description}."

        # A "part" is the rows of one group in one unit.
        if all_used and len(groups) == 1:
            self._parts, self._unit_of_part = self._units, np.arange(len(self._units))
        else:
            pairs = pd.DataFrame({0: self._unit_codes, 1: groups.codes}, copy=False)
            self._parts = group(pairs, [0, 1])
            self._unit_of_part = self._unit_codes[self._parts.first]
        self._group_of_part = groups.codes[self._parts.first]

    def of_totals(self, values: Array, weight: Array) -> Array:
        by_unit = KeyedSums(self._unit_keys, self._by_unit(self._parts.sum(values)))
        row_squares = None
        if not self._survey.cluster:
            row_squares = self._by_group(self._part_factors * self._parts.sum(values**2))
        in_use = self._strata_in_use(self._parts.sum(weight)) if self._survey.lonely else None
        totals = DesignTotals(by_unit, row_squares)
        variance = self._design.variance(totals, in_use=in_use, strata=self._strata)
        return np.asarray(variance.clip(0))

    def of_means(self, deviations: Array, weight: Array) -> Array:
        part_weights = self._parts.sum(weight)
        variance = self.of_totals(deviations, weight) / self._by_group(part_weights) ** 2
        return np.where(self._in_one_cluster(part_weights), np.nan, variance)

    def of_shares(self, cells: Array, size: int, weight: Array) -> Iterator[Array]:
        pieces = group(pd.DataFrame({0: self._unit_codes, 1: cells}, copy=False), [0, 1])
        units, columns = self._unit_codes[pieces.first], cells[pieces.first]
        shape = (len(self._units), len(self._groups) * size)
        totals: Any = sparse.csc_array((pieces.sum(weight), (units, columns)), shape)
        squares = None
        if not self._survey.cluster:
            terms = self._unit_factors[units] * pieces.sum(weight**2)
            squares = np.bincount(columns, terms, shape[1]).reshape(-1, size)
        part_weights = self._parts.sum(weight)
        in_one_cluster = self._in_one_cluster(part_weights)
        in_use = self._strata_in_use(part_weights)
        for place in range(len(self._groups)):
            by_unit = sparse.csr_array(totals[:, place * size : (place + 1) * size])
            row_squares = None if squares is None else np.diag(squares[place])
            covariance = self._design.variance(
                DesignTotals(KeyedSums(self._unit_keys, by_unit), row_squares, joint=True),
                in_use=in_use[[place]].toarray()[0],
                strata=self._strata,
            )
            # The delta method, from the cells' totals T to their shares T / ΣT.
            sums = by_unit.sum(axis=0)
            shares, with_total = sums / sums.sum(), covariance.sum(axis=1)
            covariance = covariance - np.outer(shares, with_total) - np.outer(with_total, shares)
            covariance += with_total.sum() * np.outer(shares, shares)
            yield covariance / (np.nan if in_one_cluster[place] else sums.sum() ** 2)

    def df(self, count: Array | None) -> Array:
        if self._survey.df:
            return np.full(len(self._groups), self._survey.df)
        rows = self._parts.sum(None if count is None else count > 0)
        units = self._by_group(rows > 0 if self._survey.cluster else rows)
        return np.asarray(units - self._strata_in_use(rows).sum(axis=1))

    def is_census(self, weight: Array) -> Array | bool:
        return self._design.has_census and self._in_census(self._parts.sum(weight))

    @cached_property
    def _unit_codes(self) -> Array:
        return self._units.codes[self._used]

    @property
    def _part_factors(self) -> Array:
        return np.asarray(self._unit_factors[self._unit_of_part])

    def _by_group(self, part_values: Array) -> Array:
        return np.bincount(self._group_of_part, part_values, len(self._groups))

    def _by_unit(self, part_values: Array) -> Any:
        places = (self._unit_of_part, self._group_of_part)
        return sparse.csr_array((part_values, places), (len(self._units), len(self._groups)))

    def _strata_in_use(self, part_weights: Array) -> Any:
        """A sparse matrix of groups by strata, with 1 where the group has any weight."""
        places = (self._group_of_part, self._strata[self._unit_of_part])
        shape = (len(self._groups), len(self._design.stratum_factors))
        return (sparse.csr_array((part_weights, places), shape) > 0).astype(float)

    def _in_census(self, part_weights: Array) -> Array:
        return np.asarray(self._by_group(self._part_factors * part_weights) == 0)

    def _in_one_cluster(self, part_weights: Array) -> Array:
        """One cluster's deviations add up to 0, which is a true variance only in a census."""
        if not self._survey.cluster:
            return np.zeros(len(self._groups), bool)
        return np.asarray((self._by_group(part_weights > 0) == 1) & ~self._in_census(part_weights))


class _Replicated(GroupVariance):
    why_blank = (
        "There is no standard error or interval if all the rows are in one cluster, or if some "
        "replicate leaves them all out."
    )

    def __init__(self, survey: Survey, frame: pd.DataFrame, used: Array, groups: Groups) -> None:
        self._survey, self._frame, self._groups = survey, frame, groups
        self._used = slice(None) if used.all() else np.flatnonzero(used)
        self._design = ReplicateDesign(survey)
        self._full = self._column(survey.weight)
        self._known_df: dict[bytes, Array] = {}
        self.assumption = f"Standard errors are {self._design.description}."

    def of_totals(self, values: Array, weight: Array) -> Array:
        self._require_same_size()
        unit_values = values / self._full
        changes = [
            self._groups.sum((other - self._full) * unit_values) for other in self._replicates()
        ]
        return self._design.variance_of_changes(np.array(changes))

    def of_means(self, deviations: Array, weight: Array) -> Array:
        # These are per unit of survey weight, so that a replicate's weights can multiply them.
        unit_deviations, unit_weight = deviations / self._full, weight / self._full
        changes, sizes = [], []
        for other in self._replicates():
            size = self._groups.sum(other * unit_weight)
            changes.append(self._groups.sum(other * unit_deviations) / size)
            sizes.append(size)
        variance = self._design.variance_of_changes(np.array(changes))
        blank = ~np.isfinite(variance) | self._in_one_cluster(weight, np.array(sizes))
        return np.where(blank, np.nan, variance)

    def of_shares(self, cells: Array, size: int, weight: Array) -> Iterator[Array]:
        unit_weight, length = weight / self._full, len(self._groups) * size

        def cell_totals(weights: Array) -> Array:
            return np.bincount(cells, weights * unit_weight, length).reshape(-1, size)

        def shares(totals: Array) -> Array:
            return np.asarray(totals / totals.sum(axis=-1, keepdims=True))

        totals = np.array([cell_totals(other) for other in self._replicates()])
        changes = shares(totals) - shares(cell_totals(self._full))
        changes[:, self._in_one_cluster(weight, totals.sum(axis=-1))] = np.nan
        for place in range(len(self._groups)):
            yield self._design.variance_of_changes(changes[:, place], joint=True)

    def _in_one_cluster(self, weight: Array, sizes: Array) -> Array:
        """Marks the groups whose weights all rise and fall together, as in `replicate_leverage`.

        Args:
            weight: Each row's weight in the full sample.
            sizes: The groups' weights, with a row for each replicate.
        """
        full_sizes = self._groups.sum(weight)
        ratios = sizes / full_sizes
        mean_ratio = ratios.mean(axis=0)
        missed = self._design.variance_of_changes(ratios - mean_ratio)
        possible = missed > NOT_SAMPLED * mean_ratio**2
        # A replicate that leaves out nearly all of a group shows how much depends on that part.
        possible &= ratios.min(axis=0) > LEAST_SEEN * mean_ratio
        scales = np.broadcast_to(self._survey.variance_scale, len(sizes))
        seen = np.zeros(len(self._groups))
        for scale, ratio, other in zip(scales, ratios, self._replicates(), strict=True):
            # The sum only grows, so a few replicates rule out most groups.
            if not possible.any():
                break
            differences = other / self._full - self._groups.spread(ratio)
            seen += scale * self._groups.sum(weight * differences**2) / full_sizes
            possible &= seen < LEAST_SEEN * (seen + missed)
        return np.asarray(possible)

    def df(self, count: Array | None) -> Array:
        if self._survey.df:
            return np.full(len(self._groups), self._survey.df)
        # Most variables have the same rows, so they share the search for the ranks.
        marks = np.ones(len(self._full), bool) if count is None else count > 0
        key = np.packbits(marks).tobytes()
        if key not in self._known_df:
            self._known_df[key] = np.maximum(self._ranks(np.flatnonzero(marks)) - 1, 0)
        return self._known_df[key]

    def _ranks(self, rows: Array) -> Array:
        codes = self._groups.codes[rows]
        positions = np.arange(len(self._frame))[self._used][rows[np.argsort(codes, kind="stable")]]
        ends = np.bincount(codes, minlength=len(self._groups)).cumsum()
        columns = [self._frame[name].to_numpy() for name in self._survey.replicates]

        def rank(chosen: Array) -> int:
            weights = np.array([column[chosen] for column in columns], float)
            return replicate_rank(weights @ weights.T)

        ranks = []
        for members in np.split(positions, ends[:-1]):
            step = len(members) // _ROWS_FOR_RANK + 1
            found = rank(members[::step])
            ranks.append(found if step == 1 or found == len(columns) else rank(members))
        return np.array(ranks)

    def _require_same_size(self) -> None:
        """A mean ignores the scale of a replicate's weights, but a total does not."""
        ratio = np.mean([other.sum() for other in self._replicates()]) / self._full.sum()
        if ratio > 0 and not 1 / _REPLICATE_SIZE_FACTOR < ratio < _REPLICATE_SIZE_FACTOR:
            raise Unsupported(
                f"The replicate weights add up to {ratio:.3g} times the survey weights, so they "
                "give no standard error for a total.\nHint: if one of the two was rescaled, "
                "rescale the other too."
            )

    def _column(self, name: str) -> Array:
        return np.asarray(self._frame[name].to_numpy()[self._used], float)

    def _replicates(self) -> Iterator[Array]:
        return map(self._column, self._survey.replicates)


class _Unavailable(GroupVariance):
    """A design that gives no variances. The estimates themselves are still shown."""

    def __init__(self, groups: int, reason: str) -> None:
        self._blank, self.why_blank = np.full(groups, np.nan), reason

    def of_totals(self, values: Array, weight: Array) -> Array:
        return self._blank

    def of_means(self, deviations: Array, weight: Array) -> Array:
        return self._blank

    def of_shares(self, cells: Array, size: int, weight: Array) -> Iterator[Array]:
        return (np.broadcast_to(np.nan, (size, size)) for _ in self._blank)

    def df(self, count: Array | None) -> Array:
        return self._blank
