"""The conditions of `filter` as parts of a query.

Only what a query answers exactly as memory does is translated: `is_missing`, and a column that is
compared with a constant of its own kind. Any other condition runs on this machine.
"""

from dataclasses import dataclass
from functools import reduce
from operator import and_, or_
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from weightkinds.engines.queries.columns import QueryColumns
from weightkinds.engines.queries.symbolic import Untranslatable
from weightkinds.expressions import nodes
from weightkinds.expressions.conditions import parse_condition
from weightkinds.expressions.logic import COMPARISONS, ORDER_COMPARISONS
from weightkinds.expressions.same_value import read_text
from weightkinds.expressions.values import Scope
from weightkinds.rules.numbers import LARGEST_COUNT

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


@dataclass(frozen=True)
class Truth:
    """Marks the rows where a condition is true, and where it is false. Elsewhere it is unknown."""

    true: Any
    false: Any


def translate_condition(text: str, columns: QueryColumns) -> Truth:
    return _truth(parse_condition(text).root, columns)


def _truth(node: nodes.Node, columns: QueryColumns) -> Truth:
    if isinstance(node, nodes.Column) and columns.kind(_name(node, columns)) == "boolean":
        return _compared(node, "==", True, columns)
    if not isinstance(node, nodes.Test):
        raise Untranslatable
    if node.operator in ("and", "or", "not"):
        return _connected(node.operator, [_truth(each, columns) for each in node.operands])
    first = node.operands[0]
    if node.operator == "is_missing":
        missing = columns.is_missing(_name(first, columns))
        return Truth(missing, ~missing)
    if node.operator == "in":
        return _connected("or", [_compared(first, "==", each, columns) for each in node.members])
    if isinstance(first, nodes.Column):
        return _compared(first, node.operator, _constant(node.operands[1]), columns)
    return _compared(node.operands[1], _MIRRORED[node.operator], _constant(first), columns)


def _connected(word: str, parts: list[Truth]) -> Truth:
    """Kleene's logic of three values."""
    if not parts:
        raise Untranslatable
    trues, falses = [part.true for part in parts], [part.false for part in parts]
    if word == "not":
        return Truth(falses[0], trues[0])
    if word == "and":
        return Truth(reduce(and_, trues), reduce(or_, falses))
    return Truth(reduce(or_, trues), reduce(and_, falses))


def _compared(node: nodes.Node, symbol: str, constant: Any, columns: QueryColumns) -> Truth:
    name, test = _name(node, columns), COMPARISONS[symbol]
    kind, dtype = columns.kind(name), columns.dtype(name)
    is_ranked = symbol in ORDER_COMPARISONS
    holds: Any
    if kind == "text" and isinstance(constant, str) and not is_ranked:
        holds = columns.marks(test(columns.text(name), constant))
    elif kind == "boolean" and constant in (0, 1) and not is_ranked:
        holds = columns.marks(test(columns.column(name), bool(constant)))
    elif kind == "time" and isinstance(constant, str) and columns.backend.has_strict_types:
        holds = columns.marks(test(columns.column(name), nw.lit(_date(constant, dtype))))
    elif dtype.is_numeric() and isinstance(constant, int | float):
        # A float32 and a decimal each have their own rule for when they equal a constant.
        if dtype == nw.Float32 or dtype.is_decimal() or not abs(constant) < LARGEST_COUNT:
            raise Untranslatable
        numbers = columns.numbers(name)
        known, holds = ~np.isnan(numbers), test(numbers, constant)
        return Truth(holds & known, ~holds & known)
    else:
        raise Untranslatable
    return Truth(holds, columns.marks(~holds.expression))


def _date(text: str, dtype: Any) -> Any:
    """A date in the type of its column. A column with a time zone is left to this machine."""
    time = read_text(text, "dates")
    if time is None or time.tzinfo is not None or time.nanosecond:
        raise Untranslatable
    if dtype == nw.Date and time == time.normalize():
        return time.date()
    if dtype == nw.Datetime and dtype.time_zone is None and time == time.floor("s"):
        return time.to_pydatetime()
    raise Untranslatable


def _name(node: nodes.Node, columns: QueryColumns) -> str:
    if not (isinstance(node, nodes.Column) and node.name in columns):
        raise Untranslatable
    return node.name


def _constant(node: nodes.Node) -> Any:
    """The value of a part that names no column, such as `-1` or `"east"`."""
    if isinstance(node, nodes.Constant):
        return node.constant
    if any(isinstance(each, nodes.Column) for each in node.walk()):
        raise Untranslatable
    with np.errstate(all="ignore"):
        return np.asarray(node.value(Scope(pd.DataFrame(index=[0])))).item()
