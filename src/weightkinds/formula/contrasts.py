"""The codings of a factor, with the columns and the names that formulaic gives them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from weightkinds.display import cell
from weightkinds.formula.learning import require_numbers
from weightkinds.formula.values import level_listing

_MOST_POLYNOMIAL_LEVELS = 1_000  # The work grows as the cube of their number.

# What each column is called, and its value at each level.
Coding: TypeAlias = tuple[list[str], Any]


class Contrasts:
    def reference(self, levels: Sequence[Any]) -> int:
        """The place of the level that the others are set against."""
        return 0

    def full(self, levels: Sequence[Any]) -> Coding:
        return _names("", levels), sparse.eye_array(len(levels), format="csr")

    def reduced(self, levels: Sequence[Any]) -> Coding:
        raise NotImplementedError


@dataclass(frozen=True)
class Treatment(Contrasts):
    base: Any = None

    _default = 0

    def reference(self, levels: Sequence[Any]) -> int:
        if self.base is None:
            return self._default % len(levels)
        for candidates in (levels, _names("", levels)):
            if self.base in candidates:
                return candidates.index(self.base)
        raise ValueError(f"the reference {cell(self.base)} is not one of {level_listing(levels)}")

    def reduced(self, levels: Sequence[Any]) -> Coding:
        others = np.delete(np.arange(len(levels)), self.reference(levels)).tolist()
        return _names("T.", [levels[i] for i in others]), self.full(levels)[1][:, others]


@dataclass(frozen=True)
class LastAsReference(Treatment):
    _default = -1


@dataclass(frozen=True)
class Sum(Contrasts):
    def reduced(self, levels: Sequence[Any]) -> Coding:
        columns = len(levels) - 1
        last: Any = sparse.csr_array(np.full((1, columns), -1.0))
        return _names("S.", levels[:-1]), sparse.vstack([sparse.eye_array(columns), last])


@dataclass(frozen=True)
class Helmert(Contrasts):
    """Each level against the mean of those before it or, unless `reverse`, of those after it."""

    reverse: bool = True
    scale: bool = False

    def reduced(self, levels: Sequence[Any]) -> Coding:
        row, before = np.ogrid[: len(levels), 1 : len(levels)]
        matrix = np.where(row == before, before, -1.0 * (row < before))
        matrix = matrix / (before + 1) if self.scale else matrix
        if self.reverse:
            return _names("H.", levels[1:]), matrix
        return _names("H.", levels[:-1]), matrix[::-1, ::-1]


@dataclass(frozen=True)
class Difference(Contrasts):
    """Each level against the one before it or, unless `backward`, the one after it."""

    backward: bool = True

    def reduced(self, levels: Sequence[Any]) -> Coding:
        row, before = np.ogrid[: len(levels), 1 : len(levels)]
        matrix = before / len(levels) - (row < before)
        if self.backward:
            return _names("D.", levels[1:]), matrix
        return _names("D.", levels[:-1]), -matrix


@dataclass(frozen=True)
class Polynomial(Contrasts):
    scores: Sequence[float] | None = None

    def reduced(self, levels: Sequence[Any]) -> Coding:
        if (count := len(levels)) > _MOST_POLYNOMIAL_LEVELS:
            raise ValueError(f"contr.poly takes at most {_MOST_POLYNOMIAL_LEVELS:,} levels")
        scores = list(range(count)) if self.scores is None else self.scores
        require_numbers("scores", scores)
        if not len(set(scores)) == len(scores) == count:
            raise ValueError(f"each of the {count} levels needs a score of its own")
        x = np.array(scores) - np.mean(scores)
        basis = np.full((count, count), count**-0.5)
        for degree in range(1, count):
            new, lower = x * basis[degree - 1], basis[:degree]
            for _ in range(2):  # Once leaves rounding errors that grow with the degree.
                new -= (lower @ new) @ lower
            basis[degree] = new / np.linalg.norm(new)
        names = [".L", ".Q", ".C", *(f"^{degree}" for degree in range(4, count))]
        return names[: count - 1], basis[1:].T


@dataclass(frozen=True)
class Custom(Contrasts):
    """A list with a row for each level, or a dictionary of named columns."""

    contrasts: Any
    names: Sequence[Any] | None = None

    def reduced(self, levels: Sequence[Any]) -> Coding:
        given, names = self.contrasts, self.names
        if isinstance(given, dict):
            given, names = list(zip(*given.values(), strict=True)), names or list(given)
        if not isinstance(given, list | tuple) or len(given) != len(levels):
            raise ValueError(f"the contrasts need a row for each of {len(levels)} levels")
        for row in given:
            require_numbers("each row of the contrasts", row)
            if not row or len(row) != len(names or given[0]):
                raise ValueError("each row of the contrasts needs a number for every column")
        return _names("", names or range(1, len(given[0]) + 1)), np.array(given, float)

    full = reduced


def _names(prefix: str, levels: Sequence[Any]) -> list[str]:
    return [f"{prefix}{level}" for level in levels]


CONTRASTS: dict[str, Callable[..., Contrasts]] = {
    "contr.treatment": Treatment,
    "contr.sum": Sum,
    "contr.helmert": Helmert,
    "contr.diff": Difference,
    "contr.poly": Polynomial,
    "contr.SAS": LastAsReference,
    "contr.custom": Custom,
    "Treatment": lambda reference=None: Treatment(reference),
    "Sum": Sum,
    "Helmert": Helmert,
    "Diff": Difference,
    "Poly": Polynomial,
}
