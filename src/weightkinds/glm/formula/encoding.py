"""An encoding: what a formula learnt from some rows, which turns any rows into a design."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import product
from math import prod
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from weightkinds.display import quote, suggestion
from weightkinds.errors import InvalidModel
from weightkinds.expressions.expression import Expression
from weightkinds.expressions.transform import Transform
from weightkinds.expressions.values import Scope, is_ordered, kind_of_values
from weightkinds.glm.design.matrix import DesignMatrix
from weightkinds.glm.formula.column_types import ColumnType, levels_survive_text
from weightkinds.glm.formula.factors import (
    DesignBuilder,
    Factor,
    ProductColumns,
)
from weightkinds.glm.formula.levels import DistinctValues, from_json, require_width, write_levels
from weightkinds.glm.formula.parsing import Formula, Product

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

    >>> from weightkinds.glm.formula.encoding_fitter import encode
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
        eliminated = max(alone, key=lambda term: self.factors[term[0]].width, default=None)
        dense_columns = 0
        for place, term in enumerate(self.formula.terms):
            name, before = self.formula.name(term), len(self.names)
            if term != eliminated:
                require_width(name, prod(self.factors[index].width for index in term))
            for piece in self.products[place]:
                self._lay_out(place, piece)
            if term != eliminated:
                dense_columns += len(self.names) - before
            require_width(name, dense_columns)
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

    def design_from(self, scope: Scope, values: dict[int, Any]) -> DesignMatrix:
        """The design of the rows that it was learnt from, given each factor's values there."""
        return self._assemble(scope, self._spans, values)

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
        """New rows, in the types of the fit. So `size > "small"` keeps its fitted order."""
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
