"""An encoding: what a formula learnt from some rows, which turns any rows into a design.

`encode` learns it from rows in memory, and an `EncodingFitter` from rows that come in batches. In
both, `counts` says how many rows each row stands for, and is above 0.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from math import prod
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.display import quote, suggestion
from weightkinds.errors import InvalidModel, Unsupported
from weightkinds.expressions.expression import Expression
from weightkinds.expressions.nodes import Node, TransformCall
from weightkinds.expressions.transform import Transform
from weightkinds.expressions.values import Scope, is_categorical, is_ordered, kind_of_values
from weightkinds.glm.design.matrix import DesignMatrix
from weightkinds.glm.formula.column_types import ColumnType, levels_survive_text
from weightkinds.glm.formula.factors import (
    DesignBuilder,
    Factor,
    ProductColumns,
    distinct,
    has_levels,
)
from weightkinds.glm.formula.levels import DistinctValues, from_json, require_width, write_levels
from weightkinds.glm.formula.parsing import Formula, Product, pieces

# A tuple has the ordered categories of a column that the formula compares by their order.
Kind: TypeAlias = Literal["numbers", "labels"] | tuple[Any, ...]


@dataclass(frozen=True)
class Encoding:
    """A formula with its levels, centres and knots. It holds no rows.

    Attributes:
        factors: Each factor of the formula, with its levels.
        learnt: The transforms, by the key of their call.
        products: For each term, the products of factors that keep the design of full rank.
        kinds: Whether each column held numbers or labels.
        types: More about each column's type. Models saved in format version 1 have none.
        names: The name of each column of the design.

    >>> from weightkinds.glm.formula.parsing import parse
    >>> rows = pd.DataFrame({"x": [1.0, 2.0, 6.0], "g": ["b", "a", "b"]})
    >>> encoding, _ = encode(parse("center(x) + g", ()), rows, np.ones(3))
    >>> encoding.names
    ['Intercept', 'center(x)', 'g[T.b]']
    >>> Encoding.from_dict(encoding.to_dict()).design(rows[2:]).matrix().round(9).tolist()
    [[1.0, 3.0, 1.0]]
    """

    formula: Formula
    factors: tuple[Factor, ...]
    learnt: Mapping[str, Transform] = field(hash=False)
    products: tuple[tuple[Product, ...], ...]
    kinds: Mapping[str, Kind] = field(hash=False)
    types: Mapping[str, ColumnType] = field(hash=False)
    names: list[str] = field(default_factory=list, init=False, compare=False)
    _spans: list[ProductColumns] = field(
        default_factory=list, init=False, compare=False, repr=False
    )

    def __post_init__(self) -> None:
        # The widest term that is a factor by itself can be eliminated, and so has no limit here.
        alone = [t for t in self.formula.terms if len(t) == 1 and self.factors[t[0]].is_dummy_coded]
        apart = max(alone, key=lambda term: self.factors[term[0]].width, default=None)
        counted = 0
        for place, term in enumerate(self.formula.terms):
            name, before = self.formula.name(term), len(self.names)
            if term != apart:
                require_width(name, prod(self.factors[index].width for index in term))
            for piece in self.products[place]:
                self._lay_out(place, piece)
            counted += 0 if term == apart else len(self.names) - before
            require_width(name, counted)
        if not self.names:
            raise InvalidModel("The formula leaves no coefficient to estimate.")
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise InvalidModel(
                f"Two coefficients would be called {quote(repeated[0])}.\nHint: rename the column."
            )

    def _lay_out(self, term: int, piece: Product) -> None:
        """Add the columns of a product of factors, with the first factor varying fastest."""
        labels = [self.factors[index].names(reduced) for index, reduced in piece]
        start = len(self.names)
        self.names.extend(":".join(each[::-1]) or "Intercept" for each in product(*labels[::-1]))
        places = np.arange(start, len(self.names)).reshape(list(map(len, labels)), order="F")
        self._spans.append(ProductColumns(term, piece, places))

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoding, (
            self.formula,
            self.factors,
            self.learnt,
            self.products,
            self.kinds,
            self.types,
        )

    @property
    def intercept(self) -> int | None:
        return next((int(span.places) for span in self._spans if not span.piece), None)

    @property
    def term_columns(self) -> dict[str, range]:
        """Each term's columns, in the order of `formula.terms`."""
        widths = [0] * len(self.products)
        for span in self._spans:
            widths[span.term] += span.places.size
        ends = np.cumsum(widths).tolist()
        return {
            self.formula.name(term): range(end - width, end)
            for term, width, end in zip(self.formula.terms, widths, ends, strict=True)
        }

    @property
    def numeric_columns(self) -> list[str]:
        """The columns that enter only as numbers, and so in no factor that has levels."""
        coded = {name for f in self.factors if f.levels for name in f.expression.columns}
        return [
            name for name, kind in self.kinds.items() if kind == "numbers" and name not in coded
        ]

    def levels_of(self, column: str) -> list[Any] | None:
        """A column's levels, the reference first, if it enters only bare or as `C(column)`."""
        users = [factor for factor in self.factors if column in factor.expression.columns]
        if users and all(factor.column == column for factor in users):
            return users[0].reference_first
        return None

    def reads_as_text(self, column: str) -> bool:
        """Whether a text file's cells must reach the formula as text, not as numbers."""
        if column in self.types:
            return self.types[column].holds != "numbers" or self.types[column].long_integers
        kind = self.kinds[column]
        if kind == "numbers":
            return False
        levels = kind if isinstance(kind, tuple) else self.levels_of(column)
        return not levels or kind_of_values(list(levels)) != "numbers"

    @property
    def columns_lost_in_text(self) -> list[str]:
        """The columns with labels that this formula tells apart, but a text file does not."""
        names = [name for name, each in self.types.items() if not each.plain_labels]
        for factor in self.factors:
            if factor.column and not levels_survive_text(factor.levels or ()):
                names.append(factor.column)
        return list(dict.fromkeys(names))

    def design(self, frame: pd.DataFrame, terms: Sequence[bool] | None = None) -> DesignMatrix:
        """The design of these rows. Those that cannot have one are `BadRows`.

        If `terms` marks some, the others are not computed, and have 0 in their columns.
        """
        spans = [span for span in self._spans if terms is None or terms[span.term]]
        return self._assemble(self._scope(frame), spans, {})

    def slope(self, frame: pd.DataFrame, column: str) -> DesignMatrix:
        """The derivative of each column of the design by a numeric column of the frame."""
        if column not in self.formula.columns:
            hint = suggestion(column, self.formula.columns)
            raise InvalidModel(f"The formula has no column {quote(column)}.\n{hint}")
        scope = self._scope(frame)
        slopes = {
            index: factor.slope(scope, column)
            for index, factor in enumerate(self.factors)
            if column in factor.expression.columns
        }
        moving = [span for span in self._spans if any(index in slopes for index, _ in span.piece)]
        return self._assemble(scope, moving, {}, slopes)

    def _assemble(
        self, scope: Scope, spans: list[ProductColumns], known: dict[int, Any], slopes: Any = None
    ) -> DesignMatrix:
        """`known` has the values of the factors that were already computed."""
        needed = sorted({index for span in spans for index, _ in span.piece} - set(known))
        builder = DesignBuilder(
            self.factors, known | {i: self.factors[i].on(scope) for i in needed}
        )
        for span in spans:
            builder.add(span, slopes)
        return builder.design(len(scope.frame), len(self.names))

    def _scope(self, frame: pd.DataFrame) -> Scope:
        """There `size > "small"` means what it did, whatever the column's type is now."""
        scope = Scope(frame, learnt=dict(self.learnt))
        for name, fitted_type in self.types.items():
            if fitted_type.short_float:
                scope.short_floats[name] = fitted_type.short_float
            elif fitted_type.long_integers or name in self.formula.compared:
                with Expression(name, bare=True).explained(len(frame)):
                    scope.columns[name] = fitted_type.restore(scope[name])
        for name in self.formula.ranked:
            if isinstance(order := self.kinds[name], tuple):
                with Expression(name, bare=True).explained(len(frame)):
                    codes = DistinctValues(scope[name]).codes(order)
                column = pd.Categorical.from_codes(codes, dtype=pd.CategoricalDtype([*order], True))
                scope.columns[name] = pd.Series(column, frame.index, name=name)
            elif is_ordered(scope[name]):
                scope.columns[name] = scope[name].cat.as_unordered()
        return scope

    def to_dict(self) -> dict[str, Any]:
        """What JSON can hold, from which `from_dict` gives an equal encoding.

        It holds the terms multiplied out, so a later formulaic cannot change its meaning.
        """
        factors = [
            {
                "text": factor.expression.text,
                "bare": factor.expression.bare,
                "levels": factor.levels and write_levels(factor.expression.text, factor.levels),
                "learnt": [
                    dict(self.learnt[n.key].learnt) for n in factor.expression.transform_calls
                ],
            }
            for factor in self.factors
        ]
        kinds = {
            name: kind if isinstance(kind, str) else write_levels(name, kind)
            for name, kind in self.kinds.items()
        }
        return {
            "response": self.formula.response,
            "factors": factors,
            "terms": self.formula.terms,
            "products": self.products,
            "columns": kinds,
            "types": {name: asdict(each) for name, each in self.types.items()},
            "names": list(self.names),
        }

    @classmethod
    def from_dict(cls, form: Any) -> "Encoding":
        """It trusts the form: a saved model's checksum is what finds damage."""
        factors, learnt = [], {}
        for each in form["factors"]:
            expression = Expression(each["text"], each["bare"])
            factors.append(Factor(expression, each["levels"] and from_json(each["levels"])))
            for call, numbers in zip(expression.transform_calls, each["learnt"], strict=True):
                learnt[call.key] = call.unfitted.with_state(**numbers)
        expressions = tuple(factor.expression for factor in factors)
        formula = Formula(form["response"], expressions, from_json(form["terms"]))
        kinds = {name: from_json(form["columns"][name]) for name in formula.columns}
        types = {name: ColumnType(**each) for name, each in form.get("types", {}).items()}
        encoding = cls(formula, tuple(factors), learnt, from_json(form["products"]), kinds, types)
        if encoding.names != form["names"]:
            raise ValueError("the names of its coefficients are not those of its terms")
        return encoding


def encode(formula: Formula, frame: pd.DataFrame, counts: Array) -> tuple[Encoding, DesignMatrix]:
    """Learn from rows in memory, and give their design."""
    _require_rows(len(frame))
    scope = Scope(frame, counts)
    factors: list[Factor] = []
    values: dict[int, Any] = {}
    for index, expression in enumerate(formula.factors):
        if has_levels(expression, scope):
            with expression.explained(len(frame)):
                found = distinct(expression, scope)
                factors.append(Factor.learn(expression, found.seen(expression.text)))
                values[index] = found.codes(factors[index].levels or ())
        else:
            factors.append(Factor(expression))
            values[index] = factors[index].on(scope)
    encoding = _finish(
        formula, factors, scope.learnt, _kinds(formula, scope), _types(formula, scope)
    )
    return encoding, encoding._assemble(scope, encoding._spans, values)


@dataclass(frozen=True)
class Notes:
    """What some rows show: about each transform by its key, and each factor by its place."""

    rows: int = 0
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    about: Mapping[str | int, Any] = field(default_factory=dict)
    types: Mapping[str, ColumnType] = field(default_factory=dict)


def merge_notes(notes: Sequence[Notes]) -> Notes:
    """The notes on all these batches' rows."""
    batches = [each for each in notes if each.rows]
    if not batches:
        return Notes()
    first, about = batches[0], dict(batches[0].about)
    for later in batches[1:]:
        if changed := [name for name, kind in first.kinds.items() if later.kinds[name] != kind]:
            raise InvalidModel(
                f"{quote(changed[0])} has one type in some batches, and another in others.\n"
                "Hint: give the column one type throughout."
            )
        with np.errstate(all="ignore"):
            about = {key: summary.merge(later.about[key]) for key, summary in about.items()}
    types = {
        name: ColumnType.common([each.types[name] for each in batches]) for name in first.types
    }
    return Notes(sum(each.rows for each in batches), first.kinds, about, types)


@dataclass(frozen=True)
class EncodingFitter:
    """Learns an encoding from batches, in rounds. Every batch is observed once in each round.

    >>> from weightkinds.glm.formula.parsing import parse
    >>> batches = [pd.DataFrame({"g": ["b"]}), pd.DataFrame({"g": ["c", "a"]})]
    >>> fitter = EncodingFitter(parse("g", ()))
    >>> while not fitter.done:
    ...     notes = [fitter.observe(rows, np.ones(len(rows))) for rows in batches]
    ...     fitter = fitter.after(merge_notes(notes))
    >>> fitter.encoding.names
    ['Intercept', 'g[T.b]', 'g[T.c]']
    """

    formula: Formula
    learnt: Mapping[str, Transform] = field(default_factory=dict)
    factors: Mapping[int, Factor] = field(default_factory=dict)
    kinds: Mapping[str, Kind] | None = None
    types: Mapping[str, ColumnType] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for expression in self.formula.factors:
            for call in expression.transform_calls:
                if advice := call.unfitted.advice_for_batches:
                    raise Unsupported(
                        f"The term {quote(expression.text)} has knots at quantiles, which cannot "
                        f"be found exactly from batches of rows.\nHint: {advice}."
                    )

    @property
    def done(self) -> bool:
        return self.kinds is not None and len(self.factors) == len(self.formula.factors)

    @cached_property
    def encoding(self) -> Encoding:
        assert self.done
        factors = [self.factors[index] for index in range(len(self.factors))]
        return _finish(self.formula, factors, self.learnt, self.kinds or {}, self.types)

    def observe(self, frame: pd.DataFrame, counts: Array) -> Notes:
        if not len(frame):
            return Notes()
        scope = Scope(frame, learnt=dict(self.learnt))
        about: dict[str | int, Any] = {}
        for index, expression in self._open():
            with expression.explained(len(frame)):
                for call in self._next_calls(expression):
                    if call.key not in about:
                        x = call.argument(scope)
                        about[call.key] = call.transform(scope).observe(x, counts)
                if self._knows(expression.root) and has_levels(expression, scope):
                    about[index] = distinct(expression, scope).seen(expression.text)
        return Notes(len(frame), _kinds(self.formula, scope), about, _types(self.formula, scope))

    def after(self, notes: Notes) -> "EncodingFitter":
        """The fitter after a round, given the merged notes on all the batches."""
        _require_rows(notes.rows)
        learnt, factors = dict(self.learnt), dict(self.factors)
        for _, expression in self._open():
            with expression.explained():
                for call in self._next_calls(expression):
                    transform = self.learnt.get(call.key, call.unfitted)
                    learnt[call.key] = transform.after(notes.about[call.key])
        later = replace(self, learnt=learnt)
        for index, expression in self._open():
            if index in notes.about:
                factors[index] = Factor.learn(expression, notes.about[index])
            elif later._knows(expression.root) and not expression.always_has_levels:
                factors[index] = Factor(expression)
        return replace(later, factors=factors, kinds=notes.kinds, types=notes.types)

    def _open(self) -> Iterator[tuple[int, Expression]]:
        return (each for each in enumerate(self.formula.factors) if each[0] not in self.factors)

    def _next_calls(self, expression: Expression) -> list[TransformCall]:
        """The transforms that have more to learn, and whose argument is known."""
        return [
            n
            for n in expression.transform_calls
            if self._knows(n.operands[0]) and not self._knows(n)
        ]

    def _knows(self, node: Node) -> bool:
        transform_calls = (each for each in node.walk() if isinstance(each, TransformCall))
        return all(self.learnt.get(each.key, each.unfitted).is_fitted for each in transform_calls)


def _require_rows(rows: int) -> None:
    if not rows:
        raise InvalidModel("There are no rows to fit.")


def _finish(
    formula: Formula,
    factors: Sequence[Factor],
    learnt: Mapping[str, Transform],
    kinds: Mapping[str, Kind],
    types: Mapping[str, ColumnType],
) -> Encoding:
    products = pieces(formula.terms, tuple(factor.levels is not None for factor in factors))
    return Encoding(formula, tuple(factors), learnt, tuple(map(tuple, products)), kinds, types)


def _types(formula: Formula, scope: Scope) -> dict[str, ColumnType]:
    return {name: ColumnType.of(scope[name], name in formula.compared) for name in formula.columns}


def _kinds(formula: Formula, scope: Scope) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    for name in formula.columns:
        column = scope[name]
        if name in formula.ranked and is_ordered(column):
            kinds[name] = tuple(column.cat.categories.tolist())
        else:
            plain = kind_of_values(column) == "numbers" and not is_categorical(column)
            kinds[name] = "numbers" if plain else "labels"
    return kinds
