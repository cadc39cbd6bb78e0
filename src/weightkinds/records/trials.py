"""Successes out of trials."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from weightkinds.blocks import Array
from weightkinds.records.base import Records, product
from weightkinds.records.sufficient import Grouping, Statistic, Sufficient


@dataclass(frozen=True, kw_only=True)
class Trials(Records):
    """Successes out of trials. `Bernoulli`, `Binomial` and `Proportion` have these records.

    Args:
        successes: The successes in each row.
        trials: The trials in each row. None means one trial per row.

    >>> import numpy as np
    >>> wk.records.Trials(successes=np.array([2]), trials=np.array([5])).failures.tolist()
    [3]
    """

    noun = "trials"
    predicted = ("probability", "successes")
    pooling_changes = ("beta-binomial fits",)

    successes: Array
    trials: Array | None = None

    @property
    def amount(self) -> Array:
        return self.successes

    @property
    def weight(self) -> Array | None:
        return self.trials

    @property
    def size(self) -> Array | None:
        return self.trials

    @property
    def failures(self) -> Array:
        return (1 if self.trials is None else self.trials) - self.successes

    @property
    def outcome_counts(self) -> Array:
        return np.column_stack([self.failures, self.successes])

    def count_of(self, place: int) -> Array:
        return self.successes if place == 1 else self.failures

    def flipped(self) -> Self:
        """The same trials, with the failures counted as the successes."""
        return replace(self, successes=self.failures)

    def pooled(self, groups: Grouping) -> Self:
        trials = self.counted(groups, self.trials, "trials")
        successes = groups.sum(product(self.frequency, self.successes))
        return type(self)(successes=successes.astype(np.int64), trials=trials)

    def sufficient(self, groups: Grouping) -> Sufficient:
        pooled = self.pooled(groups)
        return Sufficient(
            {"successes": Statistic(pooled.successes), "trials": Statistic(pooled.trials)}
        )

    def log_constant(self) -> float:
        if self.trials is None:
            return 0.0
        return self.over_records(log_choose(self.trials, self.successes))


def log_choose(trials: Array, chosen: Array) -> Array:
    """The log of the binomial coefficient: log C(m, y) = −log(m + 1) − log B(y + 1, m − y + 1).

    Unlike a difference of log-gammas, the beta function stays accurate for 1 success in 10⁹.
    """
    from scipy.special import betaln

    rest = trials - chosen
    if not (mixed := (chosen > 0) & (rest > 0)).any():
        return np.zeros(mixed.shape)
    size = int(trials.max()) + 1
    if rest.dtype.kind == "i" and size**2 < rest.size:
        # Few pairs are possible, so each is worked out once.
        pairs = np.indices((size, size), float).reshape(2, -1)
        return np.asarray(log_choose(*pairs).take(trials.astype(int) * size + chosen))
    return np.where(mixed, -np.log1p(trials) - betaln(chosen + 1.0, rest + 1.0), 0)
