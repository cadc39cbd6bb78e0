"""Find the rows of one frame that break each rule."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array, fill, over_blocks
from weightkinds.display import suggestion
from weightkinds.rules.numbers import Numbers
from weightkinds.rules.rule import Rule
from weightkinds.rules.violation import Violation, rows_violation

_ROWS_FOR_HINTS = 1000
_ROWS_IN_CACHE = 1 << 18


class Scan:
    """The rules' verdicts on one frame, each worked out when first asked for.

    A cell is blamed once: a rule passes over the rows where an earlier rule has already found
    fault with the columns that it reads.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        rules: Sequence[Rule],
        read: Callable[["pd.Series[Any]"], Numbers],
        every_rule: bool = False,
    ) -> None:
        """`every_rule` says that all the rules will be asked about, so they can share a pass."""
        self.frame = frame
        self.rules = rules
        self._names = list(frame.columns)
        self._read = read
        self._numbers: dict[str, Numbers] = {}
        self._broken: dict[int, Array | None] = {}
        self._holds: dict[int, bool] = {}
        self._found: dict[int, Violation] = {}
        self._every_rule = every_rule

    def numbers(self, column: str) -> Numbers:
        if column not in self._numbers:
            self._numbers[column] = self._read(self.frame[column])
        return self._numbers[column]

    def check(self, code: str) -> list[Violation]:
        """How the frame breaks the rules with this code. `violations` collects the answers."""
        places = [place for place, rule in enumerate(self.rules) if rule.code == code]
        masks = {place: self._blamed(place) for place in places}
        found = {p: self._describe(self.rules[p], m) for p, m in masks.items() if m is not None}
        self._found |= found
        return list(found.values())

    @property
    def violations(self) -> list[Violation]:
        return [self._found[place] for place in sorted(self._found)]

    def masks(self) -> list[Array]:
        """The rows blamed so far, rule by rule."""
        return [mask for mask in self._broken.values() if mask is not None]

    def _describe(self, rule: Rule, broken: Array) -> Violation:
        if rule.subject in ("name", "table"):
            absent = [name for name in rule.columns if name not in self._names]
            hint = suggestion(absent[0], self._names) if absent else ""
            return Violation(rule.code, rule.columns, rule.demand, hint=hint)
        found = rows_violation(rule.code, self.frame, rule.columns, rule.demand, broken, "")
        evidence = found.evidence
        if rule.note:
            evidence = tuple(
                f"{text}: {rule.note(*self._block(rule, slice(row, row + 1)))}"
                for text, row in zip(evidence, found.rows, strict=True)
            )
        if isinstance(rule.hint, str):
            hint = rule.hint
        else:
            sample = sorted({*range(min(len(broken), _ROWS_FOR_HINTS)), *found.rows})
            hint = rule.hint(self.frame.take(sample))
        return replace(found, evidence=evidence, hint=hint and f"Hint: {hint}")

    def _blamed(self, place: int) -> Array | None:
        """The mask of rows that this rule blames, or None if it holds."""
        if place not in self._broken:
            rule = self.rules[place]
            marks = self._marks(place)
            if marks is not None and rule.subject == "row":
                for earlier, other in enumerate(self.rules[:place]):
                    if set(other.columns) & set(rule.columns):
                        blamed = self._blamed(earlier)
                        marks = marks if blamed is None else marks & ~blamed
                marks = marks if marks.any() else None
            self._broken[place] = marks
        return self._broken[place]

    def _marks(self, place: int) -> Array | None:
        rule, rows = self.rules[place], len(self.frame)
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
        if place not in self._holds:
            self._survey(range(len(self.rules)) if self._every_rule else [place])
        return None if self._holds[place] else fill(breaks, rows, bool)

    def _survey(self, places: Iterable[int]) -> None:
        """Find out which rules hold, in one pass: each block is read from memory once."""
        rules = {place: self.rules[place] for place in places}
        rules = {p: r for p, r in rules.items() if r.subject == "row" and self._has_columns(r)}
        columns = {name: self.numbers(name).values for r in rules.values() for name in r.columns}

        def broken_in(block: slice) -> set[int]:
            parts = {name: values[block] for name, values in columns.items()}
            ends = {name: np.array([part.min(), part.max()]) for name, part in parts.items()}
            return {place for place, rule in rules.items() if _is_broken(rule, parts, ends)}

        rows = len(self.frame)
        broken = set().union(*over_blocks(broken_in, rows, _ROWS_IN_CACHE)) if rows else set()
        self._holds |= {place: place not in broken for place in rules}

    def _has_columns(self, rule: Rule) -> bool:
        return all(self._names.count(name) == 1 for name in rule.columns)

    def _block(self, rule: Rule, block: slice) -> list[Array]:
        return [self.numbers(name).values[block] for name in rule.columns]


def _is_broken(rule: Rule, parts: dict[str, Array], ends: dict[str, Array]) -> bool:
    first = ends[rule.columns[0]]
    floats = first.dtype.kind == "f"
    if rule.interval and not (floats and (rule.interval == "integer" or np.isnan(first[0]))):
        return bool(rule.breaks(first).any())
    return bool(rule.breaks(*(parts[name] for name in rule.columns)).any())
