"""Successes out of trials."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from weightkinds.blocks import Array
from weightkinds.records.base import Grouping, Records, product


@dataclass(frozen=True, kw_only=True)
class Trials(Records):
    families = ("binomial",)
    noun = "trials"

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

    def pooled(self, groups: Grouping) -> Self:
        trials = self.counted(groups, self.trials, "trials")
        successes = groups.sum(product(self.frequency, self.successes, dtype=np.int64))
        return type(self)(successes=successes.astype(np.int64), trials=trials)
