"""Sums by key, which merge across batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from weightkinds.blocks import Array
from weightkinds.conversion.assembly import concatenate
from weightkinds.conversion.grouping.groups import group


@dataclass(frozen=True)
class KeyedSums:
    """`sums` is a matrix, dense or sparse, with a row for each of the distinct `keys`."""

    keys: pd.DataFrame
    sums: Any

    @classmethod
    def of(cls, frame: pd.DataFrame, keys: list[str], columns: Sequence[Array | None]) -> Self:
        """The sums of these columns, where None counts the rows."""
        groups = group(frame, keys)
        sums = np.column_stack([groups.sum(each) for each in columns])
        return cls(frame[keys].take(groups.first), sums)

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        sums = [part.sums for part in parts]
        stacked = sparse.vstack(sums) if sparse.issparse(sums[0]) else np.vstack(sums)
        keys = concatenate([part.keys for part in parts])
        return cls(keys, stacked).by(list(keys.columns))

    def __len__(self) -> int:
        return len(self.keys)

    def by(self, keys: list[str]) -> Self:
        """The sums by some of the keys."""
        groups = group(self.keys, keys)
        entries = (np.ones(len(self)), (groups.codes, np.arange(len(self))))
        adding = sparse.csr_array(entries, (len(groups), len(self)))
        return type(self)(self.keys[keys].take(groups.first), adding @ self.sums)

    def find(self, frame: pd.DataFrame) -> Array:
        """The place among the keys of each row of a frame, which has no other keys."""
        names = list(self.keys.columns)
        groups = group(frame, names)
        both = concatenate([self.keys, frame[names].take(groups.first)])
        return groups.spread(group(both, names).codes[len(self) :])


Keyed = KeyedSums  # ALIAS
