"""Rows that come in batches, and sums over them.

A table in memory is one batch. A scan has many, and each `fold` over them reads the source once.
So the code of a fit is the same for both. Work that goes to a cluster is pickled, so it is never a
lambda.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from weightkinds.errors import Unsupported

Item = TypeVar("Item", covariant=True)
Other = TypeVar("Other")
Result = TypeVar("Result")

# In batches that an engine has pooled, the column that counts the source's rows behind each row.
SOURCE_ROWS = "\0source rows"

# What one batch gives, and how the results of consecutive batches merge.
Total: TypeAlias = tuple[Callable[[Any], Any], Callable[[Sequence[Any]], Any]]


class Batches(ABC, Generic[Item]):
    """A table as a sequence of batches, which can be reduced to one result again and again."""

    @abstractmethod
    def fold(
        self, work: Callable[[Item], Result], merge: Callable[[Sequence[Result]], Result]
    ) -> Result:
        """Apply `work` to each batch, and reduce the results to one.

        `merge` gets the results of consecutive batches, in order. Some may be its own results.
        """

    @abstractmethod
    def map(self, change: Callable[[Item], Other]) -> "Batches[Other]":
        """The batches with `change` applied to each. It may be applied again in every fold."""

    def nonempty(self) -> "Batches[Item]":
        """The batches whose length is not 0."""
        return self

    @property
    def held(self) -> bool:
        """Whether the batches are in memory, so that a fold costs no reading."""
        return False

    def whole(self) -> Item:
        """The only batch, for a result that has a value for each row."""
        raise Unsupported(
            "This needs every row at once, and the rows are too many to be held in memory.\n"
            'Hint: the fitter "native" works in passes, and so does all that it gives but a plot.'
        )


@dataclass(frozen=True)
class Held(Batches[Item]):
    """A single batch in memory."""

    item: Item

    def fold(
        self, work: Callable[[Item], Result], merge: Callable[[Sequence[Result]], Result]
    ) -> Result:
        return work(self.item)

    def map(self, change: Callable[[Item], Other]) -> "Held[Other]":
        return Held(change(self.item))

    @property
    def held(self) -> bool:
        return True

    def whole(self) -> Item:
        return self.item


def add(results: Sequence[Any]) -> Any:
    """The sum of numbers or arrays, or of tuples and lists of them, element by element."""
    first = results[0]
    if isinstance(first, tuple | list):
        return [add(each) for each in zip(*results, strict=True)]
    if first is None:
        return None
    return sum(results[1:], first)


def greatest(results: Sequence[Any]) -> Any:
    """The greatest of numbers, or of sequences of them, element by element."""
    return np.max(results, axis=0)


class Totals:
    """Named totals over some batches.

    In memory, each is computed when it is first asked for. Otherwise they all share one pass.
    """

    def __init__(self, batches: Batches[Any], totals: Mapping[str, Total]) -> None:
        self._batches, self._totals = batches, totals
        self._found: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._found:
            wanted = {name: self._totals[name]} if self._batches.held else self._totals
            together = _SeveralTotals(wanted)
            self._found |= self._batches.fold(together.work, together.merge)
        return self._found[name]


@dataclass(frozen=True)
class _SeveralTotals:
    totals: Mapping[str, Total]

    def work(self, batch: Any) -> dict[str, Any]:
        return {name: work(batch) for name, (work, _) in self.totals.items()}

    def merge(self, results: Sequence[dict[str, Any]]) -> dict[str, Any]:
        return {
            name: merge([each[name] for each in results])
            for name, (_, merge) in self.totals.items()
        }
