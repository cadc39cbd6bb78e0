"""The `Rule` class, and the rules that many layouts share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import quote
from weightkinds.rules.numbers import LARGEST_COUNT

Hint: TypeAlias = str | Callable[[pd.DataFrame], str]
Domain: TypeAlias = Literal["real", "non-negative", "positive", "count"]

# The code of the rules whose rows `missing="drop"` sets aside.
MISSING = "not-missing"
# The code of the one rule that a block of a valid table may break.
HAS_RECORDS = "has-records"
HAS_RECORDS_DEMAND = "it must hold at least one record"


@dataclass(frozen=True)
class Rule:
    """One requirement on the columns that a layout names.

    Args:
        code: The rule's stable name.
        columns: The columns that it reads.
        demand: What it requires, in words.
        breaks: A function that marks the rows that break it. It gets one block of each column,
            as a NumPy array of numbers.
        hint: The likely cause, or a function that finds the cause in a sample of the rows.
        note: A function that says more about one bad row, given that row's numbers.
        subject: What the rule judges: a column's `"name"` or `"type"` (`breaks` is not used),
            each `"row"`, or the whole `"table"` (it is broken if `breaks` marks every row).
        interval: Set it if the values that pass form an interval of reals or of integers. A
            column then passes if its minimum and its maximum do, which is faster to test.
        new_data_only: For a rule on the whole table. It is not applied to blocks of a larger
            table, nor to files, which may have been stored before the rule existed.

    >>> rule = wk.Rule("runs-forwards", ("after", "before"), "a meter cannot run back", np.less)
    >>> rule.breaks(np.array([12, 3]), np.array([10, 5])).tolist()
    [False, True]
    """

    code: str
    columns: tuple[str, ...]
    demand: str
    breaks: Callable[..., Any] = np.isnan
    hint: Hint = ""
    note: Callable[..., str] | None = None
    subject: Literal["name", "type", "row", "table"] = "row"
    interval: Literal["real", "integer"] | None = None
    new_data_only: bool = False


def is_fractional(values: Array) -> Array:
    """Mark the values that are not whole numbers. NaN and infinity are not marked."""
    if values.dtype.kind != "f":
        return np.zeros(len(values), bool)
    fractional: Array = np.floor(values) < values
    return fractional


def presence(column: str) -> Rule:
    """The rule that the table has exactly one column of this name."""
    demand = f"it must have one column named {quote(column)}"
    return Rule("column-present", (column,), demand, subject="name")


def numeric(column: str) -> Rule:
    """The rule that a column holds numbers."""
    return Rule("numeric", (column,), f"{quote(column)} must hold numbers", subject="type")


def not_missing(column: str) -> Rule:
    """The rule that a column has no missing value."""
    return Rule(MISSING, (column,), f"{quote(column)} cannot be missing", interval="real")


def outcome_rules(column: str, demand: str, hint: Hint = "") -> list[Rule]:
    """The rules on a column in which every cell must be one of the declared outcomes."""
    labels = Rule("outcome-labels", (column,), demand, hint=hint, subject="type")
    return [presence(column), labels, not_missing(column)]


def within(column: str, domain: Domain, hint: Hint = "") -> list[Rule]:
    """The rules that keep a column in its domain. `hint` goes to "positive" or to "whole"."""

    def rule(code: str, demand: str, breaks: Callable[[Array], Array], hint: Hint = "") -> Rule:
        interval: Literal["real", "integer"] = "integer" if code == "whole" else "real"
        return Rule(code, (column,), f"{quote(column)} {demand}", breaks, hint, interval=interval)

    rules = [rule("finite", "must be finite", np.isinf)]
    if domain == "positive":
        rules.append(rule("positive", "must be above 0", lambda x: x <= 0, hint))
    elif domain != "real":
        rules.append(rule("non-negative", "cannot be negative", lambda x: x < 0))
    if domain == "count":
        rules.append(rule("whole", "must be a whole number", is_fractional, hint))
        rules.append(rule("count-limit", "cannot exceed 2^53", lambda x: x > _limit_for(x)))
    return rules


def _limit_for(values: Array) -> Any:
    """The largest count, in a type that compares exactly with these values."""
    return np.float64(LARGEST_COUNT) if values.dtype.kind == "f" else LARGEST_COUNT
