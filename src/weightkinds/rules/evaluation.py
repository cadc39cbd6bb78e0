"""Find the rows of one frame that break each rule."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from math import isnan
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array, fill, over_blocks
from weightkinds.caching import cached_property
from weightkinds.display import suggestion
from weightkinds.rules.numbers import Numbers
from weightkinds.rules.rule import MISSING, Rule
from weightkinds.rules.violation import Finding, Violation, rows_violation

_MISSING_HINT = 'to set such rows aside, pass missing="drop" (--missing drop).'
_ROWS_FOR_HINTS = 1000
_ROWS_IN_CACHE = 1 << 18


class RuleEvaluator:
    """The rules' verdicts on one frame, each worked out when first asked for.

    A cell is blamed once: a rule passes over the rows where an earlier rule has already found
    fault with the columns that it reads.
    """

    def __init__(
        self,
        columns: "pd.DataFrame | Mapping[str, pd.Series[Any]]",
        rules: Sequence[Rule],
        read: Callable[["pd.Series[Any]"], Numbers],
    ) -> None:
        """Loose columns will do, which spares each of Pandera's checks the making of a frame."""
        self.rules = rules
        self._columns = columns
        self._names = Counter(iter(columns))
        some = columns if isinstance(columns, pd.DataFrame) else next(iter(columns.values()), ())
        self._rows = len(some)
        self._read = read
        self._numbers: dict[str, Numbers] = {}
        self._broken: dict[int, Array | None] = {}
        self._holds: dict[int, bool] = {}

    @cached_property
    def frame(self) -> pd.DataFrame:
        columns = self._columns
        return columns if isinstance(columns, pd.DataFrame) else pd.DataFrame(columns)

    def has_column(self, name: str) -> bool:
        return self._names[name] == 1

    def numbers(self, column: str) -> Numbers:
        if column not in self._numbers:
            self._numbers[column] = self._read(self._columns[column])
        return self._numbers[column]

    def broken(self, places: Sequence[int] | None = None) -> dict[int, Array]:
        """The place of each of these rules, or of all, that is broken, with the rows it blames."""
        places = range(len(self.rules)) if places is None else places
        self._survey(places)
        masks = {place: self.blamed(place) for place in places}
        return {place: mask for place, mask in masks.items() if mask is not None}

    def findings(self, names: Sequence[Any]) -> list[Finding]:
        """Every rule that is broken. `names` are the table's columns, read or not."""
        broken = self.broken().items()
        return [(self._describe(self.rules[place], mask, names), mask) for place, mask in broken]

    def _describe(self, rule: Rule, broken: Array, names: Sequence[Any]) -> Violation:
        if rule.subject in ("name", "table"):
            absent = [name for name in rule.columns if name not in self._names]
            hint = suggestion(absent[0], names) if absent else ""
            return Violation(rule.code, rule.columns, rule.demand, hint=hint)
        found = rows_violation(rule.code, self.frame, rule.columns, rule.demand, broken, "")
        evidence = found.evidence
        if rule.note:
            evidence = tuple(
                f"{text}: {rule.note(*self._block(rule, slice(row, row + 1)))}"
                for text, row in zip(evidence, found.rows, strict=True)
            )
        if isinstance(rule.hint, str):
            hint = rule.hint or (_MISSING_HINT if rule.code == MISSING else "")
        else:
            sample = sorted({*range(min(len(broken), _ROWS_FOR_HINTS)), *found.rows})
            hint = rule.hint(self.frame.take(sample))
        return replace(found, evidence=evidence, hint=hint and f"Hint: {hint}")

    def blamed(self, place: int) -> Array | None:
        """The mask of rows that this rule blames, or None if it holds."""
        if place not in self._broken:
            rule = self.rules[place]
            marks = self._marks(place)
            if marks is not None and rule.subject == "row":
                shared = [p for p in range(place) if {*self.rules[p].columns} & {*rule.columns}]
                for blamed in self.broken(shared).values():
                    marks = marks & ~blamed
                marks = marks if marks.any() else None
            self._broken[place] = marks
        return self._broken[place]

    def _marks(self, place: int) -> Array | None:
        rule, rows = self.rules[place], self._rows
        if not self._has_columns(rule):
            return np.ones(rows, bool) if rule.subject == "name" else None
        if rule.subject == "name":
            return None
        if rule.subject == "type":
            foreign = self.numbers(rule.columns[0]).foreign
            return foreign if foreign is not None and foreign.any() else None

        def breaks(block: slice) -> Any:
            return rule.breaks(*self._block(rule, block))

        if rule.subject == "table":
            empty = not rows or (np.all(breaks(slice(100))) and np.all(breaks(slice(None))))
            return np.zeros(rows, bool) if empty else None
        self._survey([place])
        return None if self._holds[place] else fill(breaks, rows, bool)

    def _survey(self, places: Iterable[int]) -> None:
        """Find out which rules hold, in one pass: each block is read from memory once."""
        rules = {place: self.rules[place] for place in places if place not in self._holds}
        rules = {p: r for p, r in rules.items() if r.subject == "row" and self._has_columns(r)}
        if not rules:
            return
        columns = {name: self.numbers(name).values for r in rules.values() for name in r.columns}
        ends = {p: _telling_ends(r, columns[r.columns[0]].dtype) for p, r in rules.items()}
        unsure = {place: each for place, each in ends.items() if each is not None}

        def broken_in(block: slice) -> set[int]:
            parts = {name: values[block] for name, values in columns.items()}
            found: dict[tuple[str, str], Any] = {}
            return {p for p, its in unsure.items() if _is_broken(rules[p], parts, its, found)}

        rows = self._rows
        blocks = over_blocks(broken_in, rows, _ROWS_IN_CACHE) if rows and unsure else ()
        broken = set().union(*blocks)
        self._holds |= {place: place not in broken for place in rules}

    def _has_columns(self, rule: Rule) -> bool:
        return all(map(self.has_column, rule.columns))

    def _block(self, rule: Rule, block: slice) -> list[Array]:
        return [self.numbers(name).values[block] for name in rule.columns]


def _telling_ends(rule: Rule, dtype: np.dtype[Any]) -> list[str] | None:
    """Which of a column's "min" and "max" settle the rule: neither, if each value must be judged.

    An end tells nothing if the furthest value that the type can hold on that side passes. The
    result is None if every value of the type does.
    """
    whole = dtype.kind in "iu"
    if not rule.interval or (rule.interval == "integer" and not whole):
        return []
    limits = [np.iinfo(dtype).min, np.iinfo(dtype).max] if whole else [-np.inf, np.inf]
    if ends := list(compress(["min", "max"], rule.breaks(np.array(limits, float)))):
        return ends
    return None if whole else ["min"]  # Either end shows a NaN.


def _is_broken(
    rule: Rule, parts: dict[str, Array], ends: list[str], found: dict[tuple[str, str], Any]
) -> bool:
    """`found` keeps the ends of these parts for the other rules."""
    name = rule.columns[0]
    for end in ends:
        if (name, end) not in found:
            found[name, end] = getattr(parts[name], end)()
    if ends and not isnan(found[name, ends[0]]):
        return bool(rule.breaks(np.array([found[name, end] for end in ends])).any())
    return bool(rule.breaks(*(parts[name] for name in rule.columns)).any())
