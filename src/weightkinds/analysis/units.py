"""The units that rows stand for, and their means, spreads and errors in groups."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from weightkinds.analysis.quartiles import quartiles
from weightkinds.analysis.survey_variance import Design
from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.conversion.grouping.groups import Groups, group
from weightkinds.layouts import Layout
from weightkinds.records import Amounts, Events, Records
from weightkinds.records.base import exact_total, or_ones, product
from weightkinds.rules.violation import BadRows
from weightkinds.validation import Dataset
from weightkinds.validation.dataset import unpack
from weightkinds.validation.report import invalid_rows

# One line of a table: for each of its columns, a value for each group or one for them all.
Line: TypeAlias = dict[str, Any]


def noting(notes: Any, where: Any, note: str) -> Array:
    """The notes, with one more line where it applies."""
    notes = np.asarray(notes, object)
    return np.where(where, np.where(notes == "", note, notes + f"\n{note}"), notes)


@dataclass(frozen=True)
class Used:
    """A dataset's whole `frame`, the `marks` on the rows that carry anything, and their records."""

    layout: Layout
    frame: pd.DataFrame
    marks: Array
    records: Records

    @classmethod
    def of(cls, data: Dataset[Layout]) -> Self:
        frame, records = unpack(data)
        marks = records.informative()
        return cls(data.layout, frame, marks, records if marks.all() else records.take(marks))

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

    @property
    def exposure(self) -> Array | None:
        return self.records.weight if isinstance(self.records, Events | Amounts) else None

    def units(self, groups: Groups | None = None) -> "Units":
        """By default, all in one group."""
        records, survey = self.records, self.layout.survey
        groups = group(self.pick(self.frame[[]]), []) if groups is None else groups
        exact_total(len(records), records.frequency, records.size, what="records")
        count = product(records.frequency, records.size)
        # Only the ratios of survey weights matter, and their squares must not overflow.
        sampling = None if records.sampling is None else records.sampling / records.sampling.max()
        return Units(
            groups,
            None if count is None else count.astype(float, copy=False),
            product(self.exposure, sampling),
            Design(survey, self.frame, self.marks, groups) if survey else None,
        )


@dataclass(frozen=True)
class Units:
    """Each row is `count` records or trials, and `each` of them has this part in an average.

    That part is its exposure times its survey weight. None stands for ones.
    """

    groups: Groups
    count: Array | None
    each: Array | None
    design: Design | None = None

    @cached_property
    def weight(self) -> Array | None:
        return product(self.count, self.each)

    @cached_property
    def sums(self) -> Array:
        """Each group's count, its weight, and the sum of the squares of its units' weights."""
        n = self.groups.sum(self.count)
        if self.each is None:
            return np.array([n, n, n])
        squares = product(self.weight, self.each)
        return np.array([n, self.groups.sum(self.weight), self.groups.sum(squares)])

    @cached_property
    def sizes(self) -> Line:
        return self._sizes(self.sums)

    def among(self, marks: Array) -> Self:
        return replace(self, count=product(self.count, marks))

    def numbers(self, values: Array, scatter: Array | None = None) -> Line:
        """The mean, se and sd. `scatter` is each group's sum of squares within its rows."""
        _, mean, squares = self.groups.moments(values, self.weight)
        if scatter is not None:
            squares = squares + scatter
        if self.each is None:
            return self.sizes | self._spread(mean, squares, squares)
        gaps = values - self.groups.spread(mean)
        if self.design:
            return self.sizes | self._spread(mean, squares, gaps=gaps * self.weight)
        noise = self.groups.sum(product(self.count, (self.each * gaps) ** 2))
        return self.sizes | self._spread(mean, squares, noise)

    def quartiles(self, values: Array) -> Line:
        total = self.sums[1]
        found = quartiles(values, self.groups, self.weight, total, counted=self.each is None)
        return dict(zip(("q1", "median", "q3"), np.where(total > 0, found, np.nan), strict=True))

    def share(self, sums: Array, count: Array | None) -> Line:
        """The share of the units that have these `sums`. A survey needs each row's `count` too."""
        (_, weight, squares), (_, total, all_squares) = sums, self.sums
        mean, rest = weight / total, (total - weight).clip(0) / total
        if self.design:
            gaps = product(count, self.each) - self.groups.spread(mean) * self.weight
            return self._sizes(sums) | self._spread(mean, weight * rest, gaps=gaps)
        noise = squares * rest**2 + (all_squares - squares).clip(0) * mean**2
        return self._sizes(sums) | self._spread(mean, weight * rest, noise)

    def outcome(self, records: Records, counts: Array) -> Line:
        """The share of the trials that had an outcome, so many times in one copy of each row."""
        part = replace(self, count=product(records.frequency, counts))
        return self.share(part.sums, part.count)

    def _sizes(self, sums: Array) -> Line:
        exposed = self.each is not None and not self.design
        return {"n": sums[0].astype(np.int64)} | ({"exposure": sums[1]} if exposed else {})

    def _spread(self, mean: Array, squares: Array, noise: Any = None, gaps: Any = None) -> Line:
        """`squares` is Σ w (x − mean)² over the units, and `noise` is Σ w² (x − mean)²."""
        n, total, _ = self.sums
        unbiased = np.where(n > 1, n / (n - 1), np.nan)
        note = noting("", n < 2, "Fewer than two records show no spread and no error.")
        if self.design:
            errors = self.design.errors(gaps, or_ones(self.weight, len(gaps)))
            se = np.where(n > 1, errors, np.nan)
            note = noting(note, np.isnan(se) & (n > 1), self.design.reason)
        else:
            se = np.sqrt(noise * unbiased) / total
        return {"mean": mean, "se": se, "sd": np.sqrt(squares / total * unbiased), "note": note}
