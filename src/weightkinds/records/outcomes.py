"""Trials that each have one of several outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from weightkinds.blocks import Array
from weightkinds.records.base import Records, product, refuse
from weightkinds.records.sufficient import Grouping, Statistic, Sufficient
from weightkinds.records.trials import Trials, log_choose

Label: TypeAlias = str | int | float | bool


@dataclass(frozen=True, kw_only=True)
class Outcomes(Records):
    """Trials with one of several outcomes. `Categorical` and `Multinomial` have these records.

    Args:
        levels: The labels of the outcomes.
        ordered: Whether they run from low to high.
        codes: For single trials, the position of each one's outcome in `levels`.
        counts: For groups, in place of `codes`: an array of rows by levels.
        trials: For groups, the sum of each row of `counts`.

    >>> import numpy as np
    >>> wk.records.Outcomes(levels=("a", "b", "c"), codes=np.array([2])).amount.tolist()
    [[0, 0, 1]]
    """

    noun = "outcomes in categories"
    predicted = ("probability", "count")

    levels: tuple[Label, ...]
    ordered: bool = False
    codes: Array | None = None
    counts: Array | None = None
    trials: Array | None = None

    @property
    def amount(self) -> Array:
        """The counts, as rows by levels. For single trials they are made at each call."""
        if self.counts is not None:
            return self.counts
        counts = np.zeros((len(self), len(self.levels)), np.int64)
        counts[np.arange(len(self)), self.codes] = 1
        return counts

    @property
    def outcome_counts(self) -> Array:
        return self.amount

    @property
    def weight(self) -> Array | None:
        return self.trials

    @property
    def size(self) -> Array | None:
        return self.trials

    def __len__(self) -> int:
        return len(self.amount if self.codes is None else self.codes)

    def count_of(self, place: int) -> Array:
        """Each row's count of one outcome."""
        if self.codes is None:
            return self.amount[:, place]
        return np.asarray(self.codes == place).view(np.uint8)

    def on_mean_scale(self) -> Array:
        """The shares, as rows by levels."""
        return self.amount / (1.0 if self.trials is None else self.trials[:, None])

    def pooled(self, groups: Grouping) -> Self:
        # The trials come first because their total bounds every other.
        trials = self.counted(groups, self.trials, "trials")
        counts = np.empty((len(trials), len(self.levels)), np.int64)
        for place in range(len(self.levels)):
            counts[:, place] = groups.sum(product(self.frequency, self.count_of(place)))
        return type(self)(levels=self.levels, ordered=self.ordered, counts=counts, trials=trials)

    def sufficient(self, groups: Grouping) -> Sufficient:
        counts = zip(self.levels, self.pooled(groups).amount.T, strict=True)
        return Sufficient({str(level): Statistic(count) for level, count in counts})

    def log_constant(self) -> float:
        """m! / (y₁! y₂! ...) is the product of C(y₁ + ... + yₖ, yₖ) over k."""
        if self.counts is None:
            return 0.0
        terms = log_choose(self.counts.cumsum(axis=1)[:, 1:], self.counts[:, 1:])
        return self.over_records(terms.sum(axis=1))

    def rearranged(self, places: Sequence[int]) -> Self:
        """The same trials, with the outcome at `places[k]` now the k-th."""
        if list(places) == sorted(places):
            return self
        return replace(
            self,
            levels=tuple(self.levels[place] for place in places),
            codes=None if self.codes is None else np.argsort(places)[self.codes],
            counts=None if self.counts is None else self.counts[:, places],
        )

    def as_kind(self, kind: type[Records]) -> Records:
        """Two outcomes are a failure and a success."""
        if kind is not Trials:
            return super().as_kind(kind)
        if len(self.levels) != 2:
            raise refuse(
                f"convert {len(self.levels)} outcomes to successes and failures",
                "the outcomes that are merged would be lost",
                "merge them in the table, and validate it again",
            )
        return Trials(successes=self.count_of(1), trials=self.trials, **self.row_weights())

    @classmethod
    def made_from(cls, records: Records) -> Self:
        if not isinstance(records, Trials):
            return super().made_from(records)
        single = records.trials is None
        return cls(
            levels=(0, 1),
            codes=records.successes if single else None,
            counts=None if single else records.outcome_counts,
            trials=records.trials,
            **records.row_weights(),
        )
