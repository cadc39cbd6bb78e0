"""How a transform learns from the data. Each row counts `counts` times, as if it were expanded.

A transform is a value: its options, and the numbers that it has learnt. Until it is `ready`, it
observes rows and is replaced by what it becomes `after` the notes on all of them. Rows in memory
are one batch, so there is one way to learn.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np

from weightkinds.blocks import Array

Columns: TypeAlias = dict[str, Array]

MOST_DEGREES = 20


@dataclass(frozen=True)
class Transform(ABC):
    learnt: Mapping[str, tuple[float, ...]] = field(default_factory=dict, kw_only=True)

    @property
    @abstractmethod
    def ready(self) -> bool: ...

    @property
    def suffixes(self) -> list[str] | None:
        """What tells its columns apart, unless it gives just one."""
        return None

    @property
    def jumps(self) -> bool:
        return False

    @property
    def needs_all_rows(self) -> str:
        """What to pass instead, if it cannot learn from batches."""
        return ""

    @abstractmethod
    def observe(self, x: Array, counts: Array) -> Any:
        """A note on some rows, which can `merge` with the note on others."""

    @abstractmethod
    def after(self, note: Any) -> Self: ...

    @abstractmethod
    def apply(self, x: Array) -> Array | Columns: ...

    @abstractmethod
    def slope(self, x: Array) -> Array | Columns: ...

    def knowing(self, **numbers: Iterable[float]) -> Self:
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
