"""Stateful transforms: functions in a formula that learn from the data, such as `scale` and `bs`.

A transform is an immutable value with its options and its learnt state. It is fitted in passes.
In each pass it summarises every batch of rows, the summaries are merged, and `after` gives the
transform with what the merged summary shows. Rows in memory are one batch, so there is only one
way to learn. Each row counts `counts` times, as if the table were expanded.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np

from weightkinds.blocks import Array

Columns: TypeAlias = dict[str, Array]

# The highest degree of a polynomial or a spline.
MAX_DEGREE = 20


@dataclass(frozen=True)
class Transform(ABC):
    """A function of one column. Saved models store `learnt`, so its keys never change."""

    learnt: Mapping[str, tuple[float, ...]] = field(default_factory=dict, kw_only=True)

    @property
    @abstractmethod
    def is_fitted(self) -> bool:
        """Whether it needs no further pass over the rows."""

    @property
    def suffixes(self) -> list[str] | None:
        """The endings of its columns' names, or None if it gives one column."""
        return None

    @property
    def is_step_function(self) -> bool:
        """Whether it has no derivative."""
        return False

    @property
    def advice_for_batches(self) -> str:
        """What the user can pass instead, if it cannot learn from batches. Otherwise empty."""
        return ""

    @abstractmethod
    def observe(self, x: Array, counts: Array) -> Any:
        """A summary of some rows. Its method `merge` combines it with the summary of others."""

    @abstractmethod
    def after(self, summary: Any) -> Self:
        """The transform after a pass, given the summary of all the rows."""

    @abstractmethod
    def apply(self, x: Array) -> Array | Columns:
        """Its values, as one column or as one for each suffix."""

    @abstractmethod
    def slope(self, x: Array) -> Array | Columns:
        """The derivative of `apply`."""

    def with_state(self, **numbers: Iterable[float]) -> Self:
        """A copy that has also learnt these numbers."""
        learnt = {name: tuple(map(float, values)) for name, values in numbers.items()}
        if not all(np.isfinite(values).all() for values in learnt.values()):
            raise ValueError("the values are too large to learn from")
        return replace(self, learnt={**self.learnt, **learnt})


def require_range(name: str, value: object, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}")


def require_numbers(name: str, values: object) -> None:
    if not isinstance(values, list | tuple):
        raise ValueError(f"{name} must be a list of numbers")
    if not all(isinstance(each, int | float) and abs(each) < np.inf for each in values):
        raise ValueError(f"{name} must be finite numbers")
