"""An encoding as plain JSON, and back.

The form holds each factor's text with what was learnt about it, and each term's products of
factors. Reading it needs no formula parser, so a later formulaic cannot change its meaning.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from weightkinds.display import quote
from weightkinds.errors import Unsupported
from weightkinds.formula.columns import Kind
from weightkinds.formula.expressions import Expression
from weightkinds.formula.factors import Factor
from weightkinds.formula.learning import Transform
from weightkinds.formula.nodes import Column
from weightkinds.formula.parsing import Piece
from weightkinds.formula.scalars import from_json, to_json


def write_factor(factor: Factor, learnt: Mapping[str, Transform]) -> dict[str, Any]:
    expression = factor.expression
    levels = None if factor.levels is None else _write_levels(expression.text, factor.levels)
    transforms = [
        {name: list(numbers) for name, numbers in learnt[learner.key].learnt.items()}
        for learner in expression.learners
    ]
    return {
        "text": expression.text,
        "bare": expression.bare,
        "levels": levels,
        "learnt": transforms,
    }


def read_factor(stored: Any, learnt: dict[str, Transform]) -> Factor:
    """The factor. What its transforms learnt is added to `learnt`."""
    text, bare, levels, transforms = fields(stored, "text", "bare", "levels", "learnt")
    require(isinstance(text, str) and isinstance(bare, bool), "a factor has no text")
    expression, name = Expression(text, bare), quote(text)
    require(len(items(transforms, dict)) == len(expression.learners), f"{name} lacks a transform")
    for learner, numbers in zip(expression.learners, transforms, strict=True):
        for each in fields(numbers, *learner.untaught.sizes):
            items(each, float, int)
        transform = learner.untaught.knowing(**numbers)
        require(learnt.setdefault(learner.key, transform) == transform, f"{name} was learnt twice")
    if not isinstance(expression.root, Column):
        require(
            expression.always_has_levels == (levels is not None), f"the levels do not suit {name}"
        )
    return Factor(expression, None if levels is None else _read_levels(levels))


def write_kind(column: str, kind: Kind) -> Any:
    return kind if isinstance(kind, str) else _write_levels(column, kind)


def read_kind(stored: Any) -> Kind:
    kind: Kind = stored if stored in ("numbers", "labels") else _read_levels(stored)
    return kind


def _write_levels(name: str, levels: Sequence[Any]) -> list[Any]:
    try:
        return [to_json(level) for level in levels]
    except TypeError as error:
        raise Unsupported(
            f"The term {quote(name)} cannot be stored: {error}.\n"
            "Hint: turn the column's values into text."
        ) from error


def _read_levels(stored: Any) -> tuple[Any, ...]:
    levels = tuple(from_json(level) for level in items(stored, str, bool, int, float, dict))
    require(0 < len(levels) == len(set(levels)), "a factor has no levels, or one twice")
    return levels


def write_term(term: Sequence[int], pieces: Sequence[Piece]) -> dict[str, Any]:
    return {"factors": list(term), "products": [[list(pair) for pair in each] for each in pieces]}


def read_term(stored: Any, factors: Sequence[Factor]) -> tuple[tuple[int, ...], tuple[Piece, ...]]:
    term, products = fields(stored, "factors", "products")
    known = set(items(term, int)) & set(range(len(factors)))
    require(len(known) == len(term), "a term has a factor that does not exist")
    numeric = {index for index in term if factors[index].levels is None}
    for piece in items(products, list):
        for index, reduced in items(piece, list):
            valid = type(index) is int and index in term and isinstance(reduced, bool)
            require(valid and not (reduced and index in numeric), "a product is not of its term")
        indices = {index for index, _ in piece}
        require(len(indices) == len(piece) and numeric <= indices, "a product is not of its term")
    return tuple(term), tuple(tuple(map(tuple, piece)) for piece in products)


def fields(stored: Any, *names: str) -> list[Any]:
    expected = ", ".join(names)
    require(isinstance(stored, dict) and set(stored) == set(names), f"it should have {expected}")
    return [stored[name] for name in names]


def items(stored: Any, *kinds: type) -> list[Any]:
    valid = isinstance(stored, list) and all(type(item) in kinds for item in stored)
    require(valid, f"a list of {kinds[0].__name__} is something else")
    return list(stored)


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
