"""Find the rows of one table that break each rule.

Most tables are valid, so the work has two steps. One pass over the blocks of rows finds which
rules hold. A mask of the bad rows is then made only for each rule that does not.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from math import isnan
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from weightkinds.blocks import Array, fill, over_blocks
from weightkinds.caching import cached_property
from weightkinds.rules.numbers import Numbers
from weightkinds.rules.rule import MISSING, Rule, is_fractional
from weightkinds.rules.violation import Finding, Violation, absent_column_hint, rows_violation

ReadNumbers: TypeAlias = Callable[["pd.Series[Any]"], Numbers]

_MISSING_HINT = 'to set such rows aside, pass missing="drop" (--missing drop).'
# A hint such as "the two may be swapped" is judged from this many rows, good and bad.
ROWS_FOR_HINTS = 1000
# A block of this many rows stays in the processor's cache while every rule reads it.
_ROWS_IN_CACHE = 1 << 18
# The first rows of a valid table nearly always show that it holds a record.
_FIRST_ROWS = 100


class RuleEvaluator:
    """Applies rules to one table. Each result is computed when it is first needed.

    A cell is blamed once. A rule skips the rows that an earlier rule has blamed, if the two rules
    read a column in common. Rules are identified by their index in `rules`.

    Args:
        columns: A frame, or a dict of columns, which is quicker to make.
        rules: The rules, in the order in which they blame.
        read: Turns a column into numbers.
        n_rows: The number of rows, if a dict of columns may be empty.
    """

    def __init__(
        self,
        columns: "pd.DataFrame | Mapping[str, pd.Series[Any]]",
        rules: Sequence[Rule],
        read: ReadNumbers,
        n_rows: int = 0,
    ) -> None:
        self.rules = rules
        self.columns = columns
        if isinstance(columns, pd.DataFrame):
            self.n_rows = len(columns)
            self._name_counts = Counter(columns.columns.tolist())
        else:
            self.n_rows = max(map(len, columns.values()), default=n_rows)
            self._name_counts = Counter(list(columns))
        self._read = read
        self._numbers: dict[str, Numbers] = {}
        self._blamed: dict[int, Array | None] = {}
        self._holds: dict[int, bool] = {}

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The columns as a frame."""
        if isinstance(self.columns, pd.DataFrame):
            return self.columns
        return pd.DataFrame(self.columns, copy=False)

    def has_column(self, name: str) -> bool:
        """Whether exactly one column has this name."""
        return self._name_counts[name] == 1

    def numbers(self, column: str) -> Numbers:
        """One column as numbers."""
        if column not in self._numbers:
            self._numbers[column] = self._read(self.columns[column])
        return self._numbers[column]

    def broken(self, indices: Sequence[int] | None = None) -> dict[int, Array]:
        """The mask of the rows that each broken rule blames, among these rules or among all."""
        if indices is None:
            indices = range(len(self.rules))
        self._find_which_hold(indices)
        masks = {index: self.blamed(index) for index in indices}
        return {index: mask for index, mask in masks.items() if mask is not None}

    def findings(self, names: Sequence[Any]) -> list[Finding]:
        """Every broken rule. `names` are all of the table's columns, for the hints."""
        findings = []
        for index, mask in self.broken().items():
            rule = self.rules[index]
            if rule.subject in ("name", "table"):
                findings.append((self._table_violation(rule, names), mask))
            else:
                findings.append((self.rows_violation(rule, mask), mask))
        return findings

    def _table_violation(self, rule: Rule, names: Sequence[Any]) -> Violation:
        absent = [name for name in rule.columns if name not in self._name_counts]
        hint = absent_column_hint(absent[0], names) if absent else self._hint(rule, ())
        return Violation(rule.code, rule.columns, rule.demand, hint=hint)

    def rows_violation(self, rule: Rule, broken: Array) -> Violation:
        """The violation of a rule by the marked rows, with their values and the hint."""
        found = rows_violation(rule.code, self.frame, rule.columns, rule.demand, broken, "")
        evidence = found.evidence
        if rule.note:
            notes = [rule.note(*self._block(rule, slice(row, row + 1))) for row in found.rows]
            evidence = tuple(f"{text}: {note}" for text, note in zip(evidence, notes, strict=True))
        return replace(found, evidence=evidence, hint=self._hint(rule, found.rows))

    def _hint(self, rule: Rule, bad_rows: Sequence[int]) -> str:
        if callable(rule.hint):
            sample = set(range(min(self.n_rows, ROWS_FOR_HINTS))).union(bad_rows)
            hint = rule.hint(self.frame.take(sorted(sample)))
        elif rule.code == MISSING:
            hint = rule.hint or _MISSING_HINT
        else:
            hint = rule.hint
        return f"Hint: {hint}" if hint else ""

    def blamed(self, index: int) -> Array | None:
        """The mask of the rows that a rule blames, or None if the rule holds."""
        if index not in self._blamed:
            marks = self._marks(index)
            if marks is not None and self.rules[index].subject == "row":
                marks = self._not_yet_blamed(index, marks)
            self._blamed[index] = marks
        return self._blamed[index]

    def _not_yet_blamed(self, index: int, marks: Array) -> Array | None:
        earlier = earlier_rules(self.rules, index, range(index))
        for blamed in self.broken(earlier).values():
            marks = marks & ~blamed
        return marks if marks.any() else None

    def _marks(self, index: int) -> Array | None:
        """The rows that break a rule, whatever the other rules found; None if it holds."""
        rule = self.rules[index]
        if rule.subject == "name":
            return None if self._has_columns(rule) else np.ones(self.n_rows, bool)
        if not self._has_columns(rule):
            return None
        if rule.subject == "type":
            foreign = self.numbers(rule.columns[0]).foreign
            return foreign if foreign is not None and foreign.any() else None
        if rule.subject == "table":
            return np.zeros(self.n_rows, bool) if self._table_breaks(rule) else None
        self._find_which_hold([index])
        if self._holds[index]:
            return None
        return fill(lambda block: rule.breaks(*self._block(rule, block)), self.n_rows, bool)

    def _table_breaks(self, rule: Rule) -> bool:
        def marks_all(block: slice) -> bool:
            return bool(np.all(rule.breaks(*self._block(rule, block))))

        if rule.new_data_only:
            return self.n_rows > 0 and marks_all(slice(None))
        return self.n_rows == 0 or (marks_all(slice(_FIRST_ROWS)) and marks_all(slice(None)))

    def _find_which_hold(self, indices: Iterable[int]) -> None:
        """Test these rules in one pass, so that each block is read from memory once."""
        to_test: dict[int, list[str]] = {}
        columns: dict[str, Array] = {}
        for index in indices:
            rule = self.rules[index]
            if index in self._holds or rule.subject != "row" or not self._has_columns(rule):
                continue
            columns |= {name: self.numbers(name).values for name in rule.columns}
            extremes = _deciding_extremes(rule, columns[rule.columns[0]].dtype)
            self._holds[index] = True
            if extremes is not None:
                to_test[index] = extremes

        def broken_in(rows: slice) -> list[int]:
            block = _Block({name: values[rows] for name, values in columns.items()})
            return [each for each in to_test if block.breaks(self.rules[each], to_test[each])]

        if to_test and self.n_rows:
            for broken in over_blocks(broken_in, self.n_rows, _ROWS_IN_CACHE):
                self._holds.update(dict.fromkeys(broken, False))

    def _has_columns(self, rule: Rule) -> bool:
        return all(map(self.has_column, rule.columns))

    def _block(self, rule: Rule, block: slice) -> list[Array]:
        return [self.numbers(name).values[block] for name in rule.columns]


def earlier_rules(rules: Sequence[Rule], position: int, among: Iterable[int]) -> list[int]:
    """The rules that come before this one and read one of its columns."""
    columns = set(rules[position].columns)
    return [p for p in among if p < position and columns.intersection(rules[p].columns)]


def sampled_violation(
    rule: Rule, read: ReadNumbers, sample: pd.DataFrame, count: int, n_rows: int
) -> Violation:
    """The violation of a rule by `count` of `n_rows` rows that have no positions.

    `sample` holds some of the rows that break the rule, and `read` is the layout's.
    """
    evaluator = RuleEvaluator(sample, [rule], read)
    found = evaluator.rows_violation(rule, np.ones(len(sample), bool))
    return replace(found, rows=(), count=count, n_rows=n_rows)


def _deciding_extremes(rule: Rule, dtype: np.dtype[Any]) -> list[str] | None:
    """Which of a column's "min" and "max" decide whether it lies in a rule's interval.

    The list is empty if the rule has no interval. The result is None if no value of this type can
    break the rule. An extreme is not needed if the type's own limit on that side passes.
    """
    if rule.interval is None:
        return []
    is_integer = dtype.kind in "iu"
    limits = [np.iinfo(dtype).min, np.iinfo(dtype).max] if is_integer else [-np.inf, np.inf]
    lowest_breaks, highest_breaks = rule.breaks(np.array(limits, float))
    extremes = []
    if lowest_breaks:
        extremes.append("min")
    if highest_breaks:
        extremes.append("max")
    if extremes:
        return extremes
    return None if is_integer else ["min"]  # The minimum is NaN if any value is.


class _Block:
    """Some rows of each column. A column's minimum and maximum are found once for all rules."""

    def __init__(self, columns: dict[str, Array]) -> None:
        self._columns = columns
        self._extremes: dict[tuple[str, str], Any] = {}

    def breaks(self, rule: Rule, extremes: list[str]) -> bool:
        """Whether any row breaks the rule, given the extremes that decide it."""
        if extremes:
            name = rule.columns[0]
            if self._passes_from_zero(rule, name):
                return False
            values = [self._extreme(name, which) for which in extremes]
            if not isnan(values[0]):
                if rule.breaks(np.array(values)).any():
                    return True
                return rule.interval == "integer" and self._has_fractions(name)
        return bool(rule.breaks(*(self._columns[name] for name in rule.columns)).any())

    def _passes_from_zero(self, rule: Rule, name: str) -> bool:
        """Bound integers on both sides in one pass, which is enough for counts and outcomes.

        Read as unsigned, a negative integer is larger than any other. So if the unsigned maximum
        is not such a value, all values lie between 0 and that maximum.
        """
        dtype = self._columns[name].dtype
        if dtype.kind != "i" or not dtype.isnative:
            return False
        largest = self._extreme(name, "unsigned max")
        if largest > np.iinfo(dtype).max:
            return False
        return not rule.breaks(np.array([0, largest], dtype)).any()

    def _has_fractions(self, name: str) -> bool:
        values = self._columns[name]
        return values.dtype.kind == "f" and bool(is_fractional(values).any())

    def _extreme(self, name: str, which: str) -> Any:
        if (name, which) not in self._extremes:
            values = self._columns[name]
            if which == "unsigned max":
                values = values.view(f"u{values.itemsize}")
            self._extremes[name, which] = values.min() if which == "min" else values.max()
        return self._extremes[name, which]
