"""`check` in a query: count the rows that break each rule, and fetch a few of them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from operator import and_

import narwhals as nw
import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.engines.batches import SOURCE_ROWS
from weightkinds.engines.engine import valid_report
from weightkinds.engines.plan import Plan
from weightkinds.engines.queries.backends import Query
from weightkinds.engines.queries.symbolic import Symbol, any_of, is_true
from weightkinds.engines.queries.translation import TranslatedPlan
from weightkinds.layouts import Violation
from weightkinds.rules.evaluation import (
    ROWS_FOR_HINTS,
    RuleEvaluator,
    earlier_rules,
    sampled_violation,
)
from weightkinds.rules.rule import MISSING, Rule
from weightkinds.rules.violation import ROWS_SHOWN
from weightkinds.validation import Report


def report_if_valid(translated: TranslatedPlan, plan: Plan) -> Report | None:
    """Run every rule in one query. Give None if a row needs a closer look, or none has a record."""
    counted = np.True_ if plan.layout.survey else translated.kept
    masks = {"doubtful": translated.doubtful, "has_record": translated.has_record}
    masks |= {"counted": counted, "lacking": translated.lacking}
    # Counting a constant needs no column. The others are counted where they are not NULL.
    symbols = {name: mask for name, mask in masks.items() if isinstance(mask, Symbol)}
    counts = {name: nw.when(mask.expression).then(1).count() for name, mask in symbols.items()}
    query = translated.columns.trace.query.select(n_rows=nw.len(), **counts)
    row = translated.columns.backend.fetch(query).iloc[0]
    found = {name: int(row["n_rows"]) if mask else 0 for name, mask in _constants(masks).items()}
    found |= {name: int(row[name]) for name in symbols}
    if found["doubtful"] or not found["has_record"]:
        return None
    return valid_report(plan, found["counted"], found["lacking"])


def report_by_pattern(translated: TranslatedPlan, plan: Plan, empty: pd.DataFrame) -> Report:
    """Count the rows that have each pattern of broken rules, and fetch samples.

    The patterns are few, so the choice of the rule to blame is made on this machine.
    """
    backend, rules = translated.columns.backend, translated.rules
    symbols = {p: mask for p, mask in translated.marks.items() if isinstance(mask, Symbol)}
    flags = {f"rule{position}": is_true(mask) for position, mask in symbols.items()}
    query = translated.columns.trace.query
    counting = query.select(**flags).group_by(*flags).agg(n=nw.len()) if flags else None
    patterns = backend.fetch(query.select(n=nw.len()) if counting is None else counting)

    marks = {position: np.ones(len(patterns), bool) for position in translated.marks}
    marks |= {position: patterns[f"rule{position}"].to_numpy(bool) for position in symbols}
    blamed: dict[int, Array] = {}
    for position, mask in marks.items():
        if rules[position].subject == "row":
            mask = mask & ~any_of(blamed[p] for p in earlier_rules(rules, position, blamed))
        blamed[position] = mask
    tally = _Tally(plan, rules)
    blamed = tally.add(blamed, patterns["n"].to_numpy(np.int64))

    def rows_of(query: Query, limit: int) -> pd.DataFrame:
        names = list(translated.numbers)
        rows = backend.fetch(query.select(translated.columns.aliases(names)).head(limit))
        return rows.set_axis(names, axis="columns")

    for position in tally.counts:
        if rules[position].subject == "name":
            continue
        matches = []
        for row in np.flatnonzero(blamed[position])[:ROWS_SHOWN]:
            varying = {p: each for p, each in symbols.items() if marks[p].any()}
            tests = [each if marks[p][row] else ~each for p, each in varying.items()]
            matches.append(reduce(and_, tests, np.True_))
        matching = any_of(matches)
        sample = query.filter(matching.expression) if isinstance(matching, Symbol) else query
        tally.samples[position] = rows_of(sample, ROWS_SHOWN)
    if any(callable(rules[position].hint) for position in tally.samples):
        tally.first_rows = rows_of(query, ROWS_FOR_HINTS)
    return tally.report(empty)


def report_on_distinct_rows(
    frames: Iterable[pd.DataFrame], plan: Plan, empty: pd.DataFrame
) -> Report:
    """Run the NumPy rules on the distinct rows, each of which counts for its `SOURCE_ROWS`."""
    rules = [rule for rule in plan.layout.rules() if not rule.new_data_only]
    tally = _Tally(plan, rules)
    for frame in frames:
        blamed = RuleEvaluator(frame, rules, plan.layout.read).broken()
        for position, rule in enumerate(rules):
            if rule.subject == "table" and set(rule.columns) <= set(frame.columns):
                columns = [plan.layout.read(frame[name]).values for name in rule.columns]
                blamed[position] = np.broadcast_to(rule.breaks(*columns), len(frame))
        blamed = tally.add(blamed, frame[SOURCE_ROWS].to_numpy(np.int64))
        for position in blamed.keys() & tally.counts.keys() - tally.samples.keys():
            tally.samples[position] = frame[blamed[position]].head(ROWS_SHOWN)
        if tally.first_rows is None:
            tally.first_rows = frame.head(ROWS_FOR_HINTS)
    return tally.report(empty)


class _Tally:
    """Counts over rows that each stand for several rows of the source."""

    def __init__(self, plan: Plan, rules: list[Rule]) -> None:
        self._plan, self._rules = plan, rules
        self.counts: Counter[int] = Counter()
        self.samples: dict[int, pd.DataFrame] = {}
        self.first_rows: pd.DataFrame | None = None
        self._n_rows = self._n_broken = self._n_dropped = 0
        self._table_rules_met: set[int] = set()

    def add(self, blamed: Mapping[int, Array], counts: Array) -> dict[int, Array]:
        """Count the rows that each rule blames. Give their masks, without the dropped rows."""
        dropped = np.zeros(len(counts), bool)
        if self._plan.missing == "drop":
            dropped |= any_of(m for p, m in blamed.items() if self._rules[p].code == MISSING)
        remaining = {}
        for position, rule in enumerate(self._rules):
            mask = blamed.get(position, np.False_)
            if rule.subject == "table":
                if counts[~mask & ~dropped].sum():
                    self._table_rules_met.add(position)
            elif count := int(counts[mask & ~dropped].sum()):
                self.counts[position] += count
                remaining[position] = mask & ~dropped
        self._n_rows += int(counts.sum())
        self._n_dropped += int(counts[dropped].sum())
        self._n_broken += int(counts[any_of(remaining.values()) | dropped].sum())
        return remaining

    def report(self, empty: pd.DataFrame) -> Report:
        """`empty` has the table's columns. Its own report words the faults of the whole table."""
        worded = {(v.rule, v.columns): v for v in self._plan.check(empty).violations}
        violations = []
        for position, rule in enumerate(self._rules):
            if rule.subject in ("name", "table"):
                key = (rule.code, rule.columns)
                if key in worded and position not in self._table_rules_met:
                    violations.append(worded[key])
            elif position in self.counts:
                violations.append(self._violation(rule, position))
        layout = self._plan.layout
        return Report.from_counts(layout, self._n_rows, violations, self._n_broken, self._n_dropped)

    def _violation(self, rule: Rule, position: int) -> Violation:
        sample = self.samples[position]
        if callable(rule.hint) and self.first_rows is not None:
            rule = replace(rule, hint=rule.hint(pd.concat([self.first_rows, sample])))
        read = self._plan.layout.read
        return sampled_violation(rule, read, sample, self.counts[position], self._n_rows)


def _constants(masks: Mapping[str, object]) -> dict[str, bool]:
    return {name: bool(mask) for name, mask in masks.items() if not isinstance(mask, Symbol)}
