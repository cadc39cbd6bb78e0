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
    """The result of a GROUP BY.

    Attributes:
        keys: The distinct keys, one per row.
        sums: A dense or sparse matrix, with a row for each key.
    """

    keys: pd.DataFrame
    sums: Any

    @classmethod
    def of(cls, frame: pd.DataFrame, keys: list[str], columns: Sequence[Array | None]) -> Self:
        """Sum these columns by the frame's `keys`. A column of None counts the rows."""
        groups = group(frame, keys)
        sums = np.column_stack([groups.sum(each) for each in columns])
        return cls(frame[keys].take(groups.first), sums)

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        """Combine the sums of several batches."""
        sums = [part.sums for part in parts]
        stacked = sparse.vstack(sums) if sparse.issparse(sums[0]) else np.vstack(sums)
        keys = concatenate([part.keys for part in parts])
        return cls(keys, stacked).by(list(keys.columns))

    def __len__(self) -> int:
        return len(self.keys)

    def by(self, keys: list[str]) -> Self:
        """Add up the sums by only some of the key columns."""
        groups = group(self.keys, keys)
        entries = (np.ones(len(self)), (groups.codes, np.arange(len(self))))
        summing = sparse.csr_array(entries, (len(groups), len(self)))
        return type(self)(self.keys[keys].take(groups.first), summing @ self.sums)

    def find(self, frame: pd.DataFrame) -> Array:
        """The position of each of a frame's rows among the keys, which must include them all."""
        names = list(self.keys.columns)
        groups = group(frame, names)
        both = concatenate([self.keys, frame[names].take(groups.first)])
        return groups.spread(group(both, names).codes[len(self) :])
