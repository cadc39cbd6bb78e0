"""The tree of an expression. Each node gives its value on some rows, and its derivative."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from math import inf
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import counted
from weightkinds.expressions import logic
from weightkinds.expressions.contrasts import custom, treatment
from weightkinds.expressions.functions import Function
from weightkinds.expressions.same_value import as_short_floats, constants_for, short_float_type
from weightkinds.expressions.transform import Transform
from weightkinds.expressions.values import Scope, UndefinedRows, as_numbers, finite


class NotDifferentiable(Exception):
    """The value is a step function of the column, so it has no derivative."""


@dataclass(frozen=True)
class Node:
    """One operation of an expression.

    The fields of `Cut` and `Categories` that are not keyword-only are the options of `cut` and `C`.
    """

    operands: tuple["Node", ...] = field(default=(), kw_only=True)

    def value(self, scope: Scope) -> Any:
        """A column of the frame, an array, a constant, or a dictionary of arrays."""
        raise NotImplementedError

    def slope(self, scope: Scope, column: str) -> Any:
        """The derivative by a column that it `uses`."""
        raise NotDifferentiable

    def walk(self) -> Iterator["Node"]:
        """Every node, each after its operands."""
        for operand in self.operands:
            yield from operand.walk()
        yield self

    def uses(self, column: str) -> bool:
        return any(isinstance(node, Column) and node.name == column for node in self.walk())

    def floats(self, scope: Scope) -> Any:
        """The value as floats, for arithmetic."""
        value = self.value(scope)
        return value if isinstance(value, dict) else as_numbers(value)

    def numbers(self, scope: Scope) -> Array:
        """The value as one float for each row."""
        return np.broadcast_to(as_numbers(self.floats(scope)), len(scope.frame))


@dataclass(frozen=True)
class Constant(Node):
    constant: Any

    def value(self, scope: Scope) -> Any:
        return self.constant


@dataclass(frozen=True)
class Column(Node):
    name: str

    def value(self, scope: Scope) -> Any:
        return scope[self.name]

    def floats(self, scope: Scope) -> Any:
        column, fitted_type = scope[self.name], scope.short_floats.get(self.name)
        if fitted_type is None or short_float_type(column) is not None:
            return as_numbers(column)
        return as_short_floats(as_numbers(column), fitted_type)

    def slope(self, scope: Scope, column: str) -> Any:
        return 1.0


@dataclass(frozen=True)
class Call(Node):
    """A call of a row-wise function, or an arithmetic operator."""

    function: Function

    def value(self, scope: Scope) -> Any:
        return np.asarray(self.function.apply(*self._arguments(scope)))

    def slope(self, scope: Scope, column: str) -> Any:
        arguments, total = self._arguments(scope), 0.0
        for operand, derivative in zip(self.operands, self.function.partials, strict=True):
            if operand.uses(column):
                if derivative is None:
                    raise NotDifferentiable
                total = total + _chain(derivative(*arguments), operand.slope(scope, column))
        return total

    def _arguments(self, scope: Scope) -> list[Array]:
        return [as_numbers(operand.floats(scope)) for operand in self.operands]


@dataclass(frozen=True)
class Test(Node):
    """A comparison, a logical connective or `is_missing`, whose value is true, false or unknown.

    Attributes:
        operator: One of `==`, `!=`, `<`, `<=`, `>`, `>=`, `in`, `and`, `or`, `not`, `is_missing`.
        members: For `in`, the values on its right.
    """

    operator: str
    members: tuple[Any, ...] = ()

    @property
    def compares_order(self) -> bool:
        return self.operator in logic.ORDER_COMPARISONS

    def value(self, scope: Scope) -> Any:
        values = [operand.value(scope) for operand in self.operands]
        if self.operator == "is_missing":
            return logic.is_missing(values[0])
        if self.operator == "in":
            return logic.is_member(values[0], self.members)
        if self.operator in logic.COMPARISONS:
            return logic.compare(self.operator, values[0], values[1])
        return logic.connect(self.operator, values)


@dataclass(frozen=True)
class Cut(Node):
    """`cut`: a factor of intervals.

    With `right`, an inner edge belongs to the interval below it. Both outer edges are included.
    """

    edges: Sequence[float]
    right: bool = True
    labels: Sequence[str] | None = None

    def __post_init__(self) -> None:
        edges, labels = self.edges, self.labels
        if not isinstance(edges, list | tuple) or not all(type(e) in (int, float) for e in edges):
            raise ValueError("the edges must be a list of numbers, such as [0, 18, 65, inf]")
        if len(edges) < 3:
            raise ValueError("it needs the outer edges and one between, as in [-inf, 0, inf]")
        if not all(float(low) < float(high) for low, high in pairwise(edges)):
            raise ValueError("the edges must rise")
        if not isinstance(self.right, bool):
            raise ValueError("right must be True or False")
        if labels is not None and not (
            isinstance(labels, list | tuple)
            and all(isinstance(label, str) for label in labels)
            and len(set(labels)) == len(labels) == len(edges) - 1
        ):
            raise ValueError(f"labels must be {counted(len(edges) - 1, 'different text')}")

    @property
    def names(self) -> list[str]:
        if self.labels:
            return list(self.labels)
        names = []
        for low, high in pairwise(self.edges):
            includes_low = low > -inf and (low == self.edges[0] or not self.right)
            includes_high = high < inf and (high == self.edges[-1] or self.right)
            opening = "[" if includes_low else "("
            closing = "]" if includes_high else ")"
            names.append(f"{opening}{low}, {high}{closing}")
        return names

    def value(self, scope: Scope) -> Any:
        """A missing number stays missing."""
        given = self.operands[0].value(scope)
        x = np.broadcast_to(as_numbers(given), len(scope.frame))
        edges = np.array(constants_for(given, self.edges), float)
        first, last = self.edges[0], self.edges[-1]
        if (outside := (x < edges[0]) | (x > edges[-1]) | np.isinf(x)).any():
            raise UndefinedRows(
                outside,
                "within-bounds",
                f"must have finite values between the edges {first} and {last}",
                "the outer edges can be -inf and inf.",
            )
        codes = np.searchsorted(edges[1:-1], x, "left" if self.right else "right")
        codes[np.isnan(x)] = -1
        bins = pd.Categorical.from_codes(codes, pd.Index(self.names), ordered=True, validate=False)
        return pd.Series(bins, scope.frame.index, name="cut()", copy=False)


@dataclass(frozen=True)
class Categories(Node):
    """`C()`: its operand is to be coded by its levels."""

    contrasts: Any = None
    levels: Sequence[Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.levels, list | tuple | None):
            raise ValueError("levels must be a list")
        matrix = self.contrasts and isinstance(self.contrasts, list | tuple | dict)
        if not matrix and not isinstance(self.contrasts, partial | None):
            raise ValueError("C() takes contrasts such as contr.sum, or a matrix as a list of rows")

    @property
    def coder(self) -> partial[Any]:
        if isinstance(self.contrasts, partial):
            return self.contrasts
        return partial(custom, self.contrasts) if self.contrasts else partial(treatment)

    def value(self, scope: Scope) -> Any:
        raise TypeError("C() makes a whole factor, and cannot stand inside an expression")


@dataclass(frozen=True)
class TransformCall(Node):
    """A call of a stateful transform. Calls with the same `key` share what they learn."""

    key: str
    unfitted: Transform

    def transform(self, scope: Scope) -> Transform:
        return scope.learnt.get(self.key, self.unfitted)

    def argument(self, scope: Scope) -> Array:
        return finite(self.operands[0].numbers(scope))

    def value(self, scope: Scope) -> Any:
        x = self.argument(scope)
        while not (transform := self.transform(scope)).is_fitted:
            assert scope.counts is not None
            scope.learnt[self.key] = transform.after(transform.observe(x, scope.counts))
        return transform.apply(x)

    def slope(self, scope: Scope, column: str) -> Any:
        if (transform := self.transform(scope)).is_step_function:
            raise NotDifferentiable
        inner = self.operands[0].slope(scope, column)
        outer = transform.slope(self.argument(scope))
        if isinstance(outer, dict):
            return {name: _chain(each, inner) for name, each in outer.items()}
        return _chain(outer, inner)


def _chain(outer: Any, inner: Any) -> Any:
    """The chain rule, with 0 × NaN = 0: a branch that a row does not take may be undefined."""
    if isinstance(inner, float) and inner == 1:
        return outer
    return np.where((outer == 0) | (inner == 0), 0.0, outer * inner)
