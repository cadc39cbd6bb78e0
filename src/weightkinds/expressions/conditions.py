"""Conditions on rows, written in the language of formulas."""

import re

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.display import kind_of, printable, quote, suggestion
from weightkinds.errors import InvalidModel
from weightkinds.expressions.expression import (
    Expression,
    hint_for_other_language,
    parse_tree,
    with_logical_words,
)
from weightkinds.expressions.logic import as_truth, is_missing
from weightkinds.expressions.nodes import Node
from weightkinds.expressions.values import Scope
from weightkinds.rules.violation import BadRows


class Condition(Expression):
    noun = "condition"

    @cached_property
    def root(self) -> Node:
        return parse_tree(with_logical_words(self.text.replace("\n", " ")))


def condition_columns(text: str) -> list[str]:
    """The columns that a condition reads.

    >>> condition_columns('age > 40 & `home town` == "Leeds"')
    ['age', 'home town']
    """
    return parse_condition(text).columns


def evaluate_condition(text: str, frame: pd.DataFrame) -> Array:
    """Whether each row meets the condition. No row's answer depends on another row.

    A comparison with a missing value is undecided. Rows that the rest of the condition does not
    decide are `BadRows`, so that none is kept or lost in silence.

    >>> evaluate_condition("is_missing(x) | x > 1", pd.DataFrame({"x": [1, 2, None]})).tolist()
    [False, True, True]
    """
    condition, present = parse_condition(text), frame.columns.tolist()
    for name in condition.columns:
        if present.count(name) > 1:
            raise InvalidModel(f"The condition needs one column {quote(name)}, but has several.")
        if name not in present:
            raise InvalidModel(
                f"The condition needs a column {quote(name)}, but has none. Text goes in quotes.\n"
                + suggestion(name, present)
            )
    with condition.explained(len(frame)):
        truth = as_truth(condition.root.value(Scope(frame)))
    if truth is None:
        raise InvalidModel(
            f"The condition {quote(text)} is not true or false.\n"
            'Hint: compare a column with a value, as in x > 0 or g == "a".'
        )
    if truth.dtype != bool:
        raise _undecided(condition, frame, np.isnan(truth))
    return np.broadcast_to(truth, len(frame)).copy()


def parse_condition(text: str) -> Condition:
    """A condition that is known to be valid. Its `root` is the tree of its operations."""
    if not isinstance(text, str):
        raise InvalidModel(f"A condition must be text, not {kind_of(text)}.")
    try:
        condition = Condition(text, bare=False)
    except (SyntaxError, RecursionError, MemoryError) as error:
        hint = hint_for_other_language(text) or (
            "\nHint: write ==, &, | and ~ (for not), and put a name with spaces in `backticks`."
        )
        raise InvalidModel(f"The condition {quote(text)} is not valid.{hint}") from error
    if not condition.columns:
        raise InvalidModel(
            f"The condition {quote(text)} names no column.\n"
            "Hint: quotes make text. Put a name with spaces in `backticks`."
        )
    if condition.transform_calls:
        raise InvalidModel(
            f"The condition {quote(text)} has a transform that learns from the other rows.\n"
            "Hint: write the numbers out, as in (x - 50) / 10 > 2."
        )
    return condition


def _undecided(condition: Condition, frame: pd.DataFrame, marks: Array) -> BadRows:
    empty = [name for name in condition.columns if (is_missing(frame[name]) & marks).any()]
    hint = "a part of it is not a finite number there. Rule those rows in or out with | or &."
    if empty:
        name = printable(empty[0] if re.fullmatch(r"[^\W\d]\w*", empty[0]) else f"`{empty[0]}`")
        hint = (
            f"a missing value is neither. Keep those rows with is_missing({name}) | (...), "
            f"or leave them out with ~is_missing({name}) & (...)."
        )
    demand = f"{quote(condition.text)} must be true or false"
    return BadRows("decided-condition", condition.columns, demand, marks, hint)
