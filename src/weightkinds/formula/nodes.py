"""The tree of an expression. Each node gives its value on some rows, and its derivative."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.formula import logic
from weightkinds.formula.bins import Bins
from weightkinds.formula.contrasts import Contrasts
from weightkinds.formula.functions import FUNCTIONS
from weightkinds.formula.learning import Transform
from weightkinds.formula.values import Scope, as_numbers, finite


class Jump(Exception):
    """The value moves in steps, so it has no slope."""


@dataclass(frozen=True)
class Node:
    operands: tuple["Node", ...]

    def value(self, scope: Scope) -> Any:
        """A column of the frame, an array, a constant, or a dictionary of arrays."""
        raise NotImplementedError

    def slope(self, scope: Scope, column: str) -> Any:
        """The derivative by a column that it `uses`."""
        raise Jump

    def walk(self) -> Iterator["Node"]:
        """Every node, each after its operands."""
        for operand in self.operands:
            yield from operand.walk()
        yield self

    def uses(self, column: str) -> bool:
        return any(isinstance(node, Column) and node.name == column for node in self.walk())

    def numbers(self, scope: Scope) -> Array:
        return np.broadcast_to(as_numbers(self.value(scope)), len(scope.frame))


@dataclass(frozen=True)
class Constant(Node):
    constant: Any

    def value(self, scope: Scope) -> Any:
        return self.constant


@dataclass(frozen=True)
class Column(Node):
    name: str

    def value(self, scope: Scope) -> Any:
        return scope.frame[self.name]

    def slope(self, scope: Scope, column: str) -> Any:
        return 1.0


@dataclass(frozen=True)
class Call(Node):
    function: str

    def value(self, scope: Scope) -> Any:
        return np.asarray(FUNCTIONS[self.function].apply(*self._arguments(scope)))

    def slope(self, scope: Scope, column: str) -> Any:
        arguments, total = self._arguments(scope), 0.0
        for operand, partial in zip(self.operands, FUNCTIONS[self.function].partials, strict=True):
            if operand.uses(column):
                if partial is None:
                    raise Jump
                total = total + _chain(partial(*arguments), operand.slope(scope, column))
        return total

    def _arguments(self, scope: Scope) -> list[Array]:
        return [as_numbers(operand.value(scope)) for operand in self.operands]


@dataclass(frozen=True)
class Comparison(Node):
    test: Callable[[Any, Any], Any]

    @property
    def ranks(self) -> bool:
        return self.test not in (operator.eq, operator.ne)

    def value(self, scope: Scope) -> Any:
        left, right = (operand.value(scope) for operand in self.operands)
        return logic.compare(self.test, left, right, self.ranks)


@dataclass(frozen=True)
class Membership(Node):
    members: tuple[Any, ...]

    def value(self, scope: Scope) -> Any:
        return logic.is_member(self.operands[0].value(scope), self.members)


@dataclass(frozen=True)
class Connective(Node):
    word: str

    def value(self, scope: Scope) -> Any:
        return logic.connect(self.word, [operand.value(scope) for operand in self.operands])


@dataclass(frozen=True)
class IsMissing(Node):
    def value(self, scope: Scope) -> Any:
        return logic.is_missing(self.operands[0].value(scope))


@dataclass(frozen=True)
class Cut(Node):
    bins: Bins

    def value(self, scope: Scope) -> Any:
        intervals = self.bins.apply(self.operands[0].numbers(scope))
        return pd.Series(intervals, scope.frame.index, name="cut()", copy=False)


@dataclass(frozen=True)
class Categories(Node):
    """`C()`: its operand is to be coded by its levels."""

    contrasts: Contrasts
    levels: tuple[Any, ...] | None

    def value(self, scope: Scope) -> Any:
        raise TypeError("C() makes a whole factor, and cannot stand inside an expression")


@dataclass(frozen=True)
class Learner(Node):
    """A transform. Calls with the same `key` share what they learn."""

    key: str
    untaught: Transform

    def transform(self, scope: Scope) -> Transform:
        return scope.learnt.get(self.key, self.untaught)

    def argument(self, scope: Scope) -> Array:
        return finite(self.operands[0].numbers(scope))

    def value(self, scope: Scope) -> Any:
        x = self.argument(scope)
        while not (transform := self.transform(scope)).ready:
            assert scope.counts is not None
            scope.learnt[self.key] = transform.after(transform.observe(x, scope.counts))
        return transform.apply(x)

    def slope(self, scope: Scope, column: str) -> Any:
        if (transform := self.transform(scope)).jumps:
            raise Jump
        inner, outer = self.operands[0].slope(scope, column), transform.slope(self.argument(scope))
        if isinstance(outer, dict):
            return {name: _chain(each, inner) for name, each in outer.items()}
        return _chain(outer, inner)


def _chain(outer: Any, inner: Any) -> Any:
    """The chain rule. A branch that a row does not take may be undefined there."""
    if isinstance(inner, float) and inner == 1:
        return outer
    return np.where((outer == 0) | (inner == 0), 0.0, outer * inner)
