"""The units that rows stand for, and their means, spreads and standard errors in groups.

A mean is Σ w x / Σ w over the units. Outside a survey, its variance is that of a ratio of totals
over n independent records, n/(n − 1) × Σ w² (x − mean)² / (Σ w)², which is sd² / n if every w is 1.

Reference: Cochran (1977), Sampling Techniques, 3rd edition.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from weightkinds.analysis.distribution import Distribution
from weightkinds.analysis.intervals import Intervals
from weightkinds.analysis.survey_variance import GroupVariance, TableDesign
from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.conversion.grouping.groups import Groups, group
from weightkinds.layouts import Layout
from weightkinds.records import Records
from weightkinds.records.base import exact_total, or_ones, product
from weightkinds.rules.violation import BadRows
from weightkinds.validation.report import invalid_rows

# One line of a table: for each of its columns, a value for each group or one for them all.
Line: TypeAlias = dict[str, Any]


def add_note(notes: Any, where: Any, note: str) -> Array:
    """Each group's notes, with one more line where it applies."""
    notes = np.asarray(notes, object)
    return np.where(where, np.where(notes == "", note, notes + f"\n{note}"), notes)


@dataclass(frozen=True, eq=False)
class UsedRows:
    """The rows of a dataset that have any weight.

    Attributes:
        layout: What the rows mean.
        frame: The whole table. A survey's design needs the other rows too.
        marks: Marks the used rows of the frame.
        records: The records of the used rows.
    """

    layout: Layout
    frame: pd.DataFrame
    marks: Array
    records: Records

    @classmethod
    def of(cls, layout: Layout, frame: pd.DataFrame, records: Records) -> Self:
        marks = records.informative()
        return cls(layout, frame, marks, records if marks.all() else records.take(marks))

    def pick(self, rows: Any) -> Any:
        """The used rows of an array, a column or a frame."""
        return rows if len(rows) == len(self.records) else rows[self.marks]

    def require(self, good: Array, rule: str, demand: str, shown: dict[Any, Array]) -> None:
        """Refuse the used rows that are not good, by their numbers in the whole frame."""
        if not good.all():
            marks = self.marks.copy()
            marks[self.marks] = ~good
            values = pd.DataFrame(shown).take(self.marks.cumsum() - 1).set_axis(self.frame.index)
            raise invalid_rows(values, self.layout, [BadRows(rule, list(shown), demand, marks)])

    @cached_property
    def exposure(self) -> Array | None:
        """The units of one record, if they are not just a count of its trials or values."""
        per_copy = replace(self.records, frequency=None, sampling=None).units
        size = self.records.size
        if per_copy is None or size is None:
            return per_copy
        return None if per_copy is size or np.array_equal(per_copy, size) else per_copy / size

    @property
    def outcomes(self) -> int:
        """How many outcomes a trial can have; 0 if the records are not trials."""
        counts = self.records.take(slice(1)).outcome_counts
        return 0 if counts is None else counts.shape[1]

    @property
    def is_binary(self) -> bool:
        """Whether the response is one count of successes, and not a count for each outcome."""
        return self.outcomes == 2 and self.records.take(slice(1)).amount.ndim == 1

    @property
    def has_precision(self) -> bool:
        """Whether the records have a weight that is not a number of units."""
        per_copy = replace(self.records, frequency=None, sampling=None).units
        return self.records.weight is not None and per_copy is None

    @cached_property
    def _design(self) -> TableDesign:
        assert self.layout.survey is not None
        return TableDesign(self.layout.survey, self.frame, self.marks)

    def units(self, groups: Groups | None = None) -> "Units":
        """The units of these groups of the used rows. By default all are in one group."""
        if groups is None or len(groups) == 1:
            return self._ungrouped
        return self._units_of(groups)

    @cached_property
    def _ungrouped(self) -> "Units":
        return self._units_of(group(self.pick(self.frame[[]]), []))

    def _units_of(self, groups: Groups) -> "Units":
        records, survey = self.records, self.layout.survey
        exact_total(len(records), records.frequency, records.size, what="records")
        count = product(records.frequency, records.size)
        if count is not None:
            count = count.astype(float, copy=False)
        if survey is None or records.sampling is None or not len(records):
            return Units(groups, count, self.exposure)
        # The squares of the weights must not overflow. Dividing by a power of 2 is exact.
        scale = float(np.ldexp(1.0, np.frexp(records.sampling.max())[1] - 1))
        sampling = np.divide(records.sampling, scale, dtype=float)
        variance = self._design.variance(groups)
        return Units(groups, count, product(self.exposure, sampling), variance, sampling, scale)


@dataclass(frozen=True)
class Units:
    """Weighted rows in groups. An array that is None stands for ones.

    Attributes:
        groups: The rows' groups.
        count: How many records or trials each row is.
        record_weight: The weight of one of those: its exposure times its survey weight.
        survey: The variances of a survey's design.
        sampling: The survey weights, divided by `scale`, as they are in every other weight.
        scale: What turns a sum of weights into a total of the population.
    """

    groups: Groups
    count: Array | None
    record_weight: Array | None
    survey: GroupVariance | None = None
    sampling: Array | None = None
    scale: float = 1.0

    @cached_property
    def weight(self) -> Array | None:
        """The weight of each whole row."""
        return product(self.count, self.record_weight)

    @property
    def full_weight(self) -> Array:
        """The same, with ones written out."""
        return or_ones(self.weight, len(self.groups.codes))

    @cached_property
    def n(self) -> Array:
        """Each group's number of records or trials."""
        return self.groups.sum(self.count)

    @cached_property
    def total(self) -> Array:
        """Each group's weight."""
        return self.n if self.record_weight is None else self.groups.sum(self.weight)

    @cached_property
    def squared_weights(self) -> Array:
        """Each group's sum of the squares of its records' weights."""
        if self.record_weight is None:
            return self.n
        return self.groups.sum(product(self.weight, self.record_weight))

    @property
    def sizes(self) -> Line:
        """The columns `n` and, if there is one, `exposure`."""
        return self._sizes(self.n, self.total)

    def among(self, marks: Array) -> Self:
        """The units of the marked rows alone."""
        return replace(self, count=product(self.count, marks))

    def with_outcome(self, records: Records, counts: Array) -> "Part":
        """The trials that had an outcome, which one copy of each row had `counts` times."""
        part = replace(self, count=product(records.frequency, counts))
        return Part(part.n, part.total, part.squared_weights, lambda: part.full_weight)

    def mean(self, values: Array, scatter: Array | None = None, deff: bool = False) -> Line:
        """The mean, se and sd. `scatter` is each group's sum of squares within its rows."""
        _, mean, squares = self.groups.moments(values, self.weight)
        if scatter is not None:
            squares = squares + scatter
        line = self.sizes | self._mean_and_sd(mean, squares)
        if self.record_weight is None:
            return line | self._independent_se(squares)
        deviations = values - self.groups.spread(mean)
        if self.survey:
            return line | self.design_se(deviations * self.full_weight, deff)
        weighted = product(self.count, (self.record_weight * deviations) ** 2)
        return line | self._independent_se(self.groups.sum(weighted))

    def share(self, part: "Part", deff: bool = False) -> Line:
        """The share of the units that are in a part, with its se and sd."""
        # The same weights, added in another order, must still make a share of exactly 1.
        inside = np.where(part.n == self.n, self.total, part.total)
        share, rest = inside / self.total, (self.total - inside).clip(0) / self.total
        line = self._sizes(part.n, inside) | self._mean_and_sd(share, inside * rest)
        if self.survey:
            deviations = part.row_weights() - self.groups.spread(share) * self.full_weight
            return line | self.design_se(deviations, deff)
        others = (self.squared_weights - part.squared_weights).clip(0)
        return line | self._independent_se(part.squared_weights * rest**2 + others * share**2)

    def design_se(self, deviations: Array, deff: bool = False) -> Line:
        """A survey's standard error of a mean, from each row's weight × (value − mean).

        The design effect divides the variance by that of a simple random sample of n rows, drawn
        with replacement.
        """
        assert self.survey is not None
        variance = self.survey.of_means(deviations, self.full_weight)
        variance = np.where(self.n > 1, variance, np.nan)
        note = add_note(self._size_note, np.isnan(variance) & (self.n > 1), self.survey.why_blank)
        line = {"se": np.sqrt(variance), "note": note}
        if deff:
            population = self.groups.sum(product(self.count, self.sampling))
            squares = self.groups.sum(deviations**2 / self.sampling)
            simple = squares * population / self.total**2 / (self.n - 1)
            line["deff"] = np.where(simple > 0, variance / simple, np.nan)
        return line

    def distribution(self, values: Array) -> Distribution:
        return Distribution(values, self.groups, self.weight, self.total)

    def quantiles(self, distribution: Distribution, shares: Array) -> Array:
        """A row for each share, with a column for each group."""
        if self.record_weight is None:
            return distribution.interpolated(shares[:, None])
        return distribution.least_reaching(shares[:, None])

    def intervals(self, level: float) -> Intervals:
        df = self.survey.df(self.count) if self.survey else self.n - 1
        return Intervals(level, df, self.n, self._effective_n, counted=self.record_weight is None)

    def _effective_n(self) -> Array:
        """Kish's effective sample size, (Σw)² / Σw². It is infinite in a census."""
        is_census = self.survey.is_census(self.full_weight) if self.survey else False
        return np.where(is_census, np.inf, self.total**2 / self.squared_weights)

    def _sizes(self, n: Array, total: Array) -> Line:
        if self.record_weight is None or self.survey:
            return {"n": n.astype(np.int64)}
        return {"n": n.astype(np.int64), "exposure": total}

    @property
    def _bessel(self) -> Array:
        """n / (n − 1), which makes a variance unbiased."""
        return np.where(self.n > 1, self.n / (self.n - 1), np.nan)

    @property
    def _size_note(self) -> Array:
        return add_note("", self.n < 2, "A spread or a standard error needs at least two records.")

    def _mean_and_sd(self, mean: Array, squares: Array) -> Line:
        return {"mean": mean, "sd": np.sqrt(squares / self.total * self._bessel)}

    def _independent_se(self, squares: Array) -> Line:
        """`squares` is Σ w² (x − mean)² over the records."""
        return {"se": np.sqrt(squares * self._bessel) / self.total, "note": self._size_note}


@dataclass(frozen=True)
class Part:
    """Some of the units of each group: those with one level or outcome.

    Attributes:
        n: As in `Units`, and so are `total` and `squared_weights`.
        row_weights: Finds how much of each row's weight is in the part. Only a survey asks.
    """

    n: Array
    total: Array
    squared_weights: Array
    row_weights: Callable[[], Array]
