"""The engine for lazy tables. Each verb takes the first of three routes that is exact.

1. The query does all the work, and returns counts or sums.
2. The query merges identical rows, and the NumPy code runs on the distinct rows.
3. The query returns every row, in batches.

A query may give other rows, or another order, each time that it runs. So no result is ever matched
with another by position.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from weightkinds.blocks import in_parallel
from weightkinds.conversion.aggregation import chosen_covariates
from weightkinds.engines.batches import SOURCE_ROWS, Result
from weightkinds.engines.engine import Engine, Job, local_copy
from weightkinds.engines.passes import Streamed
from weightkinds.engines.plan import Plan
from weightkinds.engines.pooling import MAX_POOLED_ROWS, Pooling, pooling_pass
from weightkinds.engines.queries.backends import ArithmeticFailure, Backend, Query
from weightkinds.engines.queries.columns import QueryColumns
from weightkinds.engines.queries.counting import (
    report_by_pattern,
    report_if_valid,
    report_on_distinct_rows,
)
from weightkinds.engines.queries.sums import aggregate_in_query
from weightkinds.engines.queries.symbolic import Symbol, Untranslatable, as_condition, first_match
from weightkinds.engines.queries.translation import TranslatedPlan
from weightkinds.errors import InvalidData
from weightkinds.io.source import Block
from weightkinds.layouts import Layout
from weightkinds.layouts.layout import fresh_name
from weightkinds.records.base import exact_total
from weightkinds.rules.rule import MISSING
from weightkinds.validation import Dataset, Report
from weightkinds.validation.dataset import trusted, unpack


class QueryEngine(Engine):
    """A Polars frame, a DuckDB relation, an Ibis table or a PySpark frame."""

    has_positions = False
    max_pooled_rows = MAX_POOLED_ROWS

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._can_translate = True

    def run(self, job: Callable[[], Result]) -> Result:
        """If the engine's arithmetic fails on an extreme value, leave all arithmetic to NumPy."""
        try:
            return job()
        except ArithmeticFailure:
            if not self._can_translate:
                raise
            self._can_translate = False
        return job()

    def map(self, plan: Plan, work: Callable[[Block], Result]) -> Iterator[Result]:
        names = plan.columns_to_read(self._backend.names)
        columns = QueryColumns(self._backend, ())
        query = columns.trace.query.select(columns.aliases(names))
        return in_parallel(work, map(Block, self._batches(query, names)))

    def empty(self, plan: Plan) -> pd.DataFrame:
        names = plan.columns_to_read(self._backend.names)
        columns = QueryColumns(self._backend, ())
        empty = self._backend.empty(columns.trace.query.select(columns.aliases(names)))
        return empty.set_axis(names, axis="columns")

    def datasets(self, plan: Plan) -> Iterator[Dataset[Layout]]:
        with self._whole_report(plan):
            narrowed = self._narrowed(plan)
            yield from narrowed.each_result(plan, lambda data: data)
            self.n_dropped = narrowed.n_dropped

    def check(self, plan: Plan) -> Report:
        return self.run(partial(self._check, plan))

    def pool(self, plan: Plan, pooling: Pooling) -> Dataset[Layout]:
        return self.run(partial(self._pool, plan, pooling))

    def _check(self, plan: Plan) -> Report:
        votes_on_replicates = any(rule.new_data_only for rule in plan.layout.rules())
        names_are_known = set(plan.named_columns) <= set(self._backend.names)
        if plan.schema is not None or votes_on_replicates or not names_are_known:
            return super().check(plan)
        translated = self._translated(plan)
        if translated is not None and (report := report_if_valid(translated, plan)) is not None:
            return report
        # A survey's rows that are set aside stay in the table, and are checked again.
        checks_twice = plan.layout.survey and (plan.sets_aside or plan.missing == "drop")
        on_rules = None if checks_twice else self._report_on_rules(plan, translated)
        if on_rules is None:
            return super().check(plan)
        rules_are_met = on_rules.ok or (plan.sets_aside and not on_rules.table_faults)
        if not (rules_are_met and plan.chooses_rows):
            return on_rules
        # What is left is a condition that is undecided, keeps no record, or needs this machine.
        report = Engine.check(self._narrowed(plan), plan)
        return report if report.ok else _restated(report, on_rules.n_rows, report.n_broken)

    def _pool(self, plan: Plan, pooling: Pooling) -> Dataset[Layout]:
        head = self.head(plan)
        pooling.pool(head)  # With no rows, so that a refusal comes before any work.
        keys = chosen_covariates(head, pooling.by)
        pooling, plan = replace(pooling, by=keys), plan.wanting(keys)
        pooled = self._aggregated(plan, pooling, keys) if pooling.verb == "aggregate" else None
        if pooled is None:
            pooled = self._pooled_from_distinct_rows(plan, pooling)
        if pooling.verb == "compress":  # Several of its rows can have the same covariates.
            return _sorted(pooled, [*keys, *head.layout.columns])
        return _sorted(pooled, keys)

    def rejects(self, plan: Plan, name: str) -> Any:
        self.require_rejects(plan, name)
        translated = self._translated(replace(plan, conditions=(), response=None))
        if translated is None:
            return self._backend.from_pandas(super().rejects(plan, name))
        masks = [(translated.lacking, MISSING)]
        for position, mask in translated.marks.items():
            if translated.rules[position].subject != "table":
                masks.append((mask, translated.rules[position].code))
        reason = first_match(masks, nw.String)
        broken = np.False_ if plan.sets_aside else translated.broken
        query = translated.columns.trace.query.with_columns(reason=reason, bad=as_condition(broken))
        names = plan.columns_shown(self._backend.names)
        query = query.filter(nw.col("bad")).select(*translated.columns.aliases(names), "reason")
        return self._backend.renamed(query, [*names, name])

    @contextmanager
    def in_passes(self, plan: Plan, job: Job[Result], all_rows: bool) -> Iterator[Result]:
        """Read the source once, with identical rows merged, and take the passes over that copy."""
        with ExitStack() as stack:
            yield self.run(lambda: stack.enter_context(self._in_passes(plan, job, all_rows)))

    @contextmanager
    def _in_passes(self, plan: Plan, job: Job[Result], all_rows: bool) -> Iterator[Result]:
        head = self.head(plan)
        frames = self._distinct_rows(plan) if _rows_can_repeat(head) else None
        if frames is None:
            narrowed = self._narrowed(plan)
            passes = Engine.in_passes(narrowed, plan, job, all_rows)
            with self._whole_report(plan), passes as result:
                self.n_dropped = narrowed.n_dropped
                yield result
            return
        with local_copy(frames) as copy, self.citing_no_positions():
            run, examine = partial(copy.result_of, plan), partial(_apply_to_distinct_rows, plan)
            try:
                result = job(Streamed(run, examine), head, self.max_cells(all_rows))
            except InvalidData as error:
                # Its counts are those of merged rows.
                self.check(plan).require()
                if len(error.report.violations) == 1:
                    raise InvalidData(_unmerged(error.report, copy, plan)) from None
                # A report does not say which rows each of several rules blames, so run again.
                with Engine.in_passes(self._narrowed(plan), plan, job, all_rows):
                    raise
            self.n_dropped = copy.n_dropped
            yield result

    # The routes

    def _aggregated(self, plan: Plan, pooling: Pooling, keys: list[Any]) -> Dataset[Layout] | None:
        """Route 1 of `aggregate`. None says to take the next."""
        translated = self._translated(plan, keys)
        if translated is None or not translated.columns.can_group(keys):
            return None
        try:
            result = aggregate_in_query(translated, plan, pooling, keys)
        except Untranslatable:
            return None
        if result is None:
            self.check(plan).require()
            return None
        pooled, self.n_dropped = result
        # The query keeps NaN apart from NULL, and memory does not.
        has_gaps = any(pooled.frame[name].hasnans for name in keys)
        return pooling.pool(pooled) if has_gaps else pooled

    def _pooled_from_distinct_rows(self, plan: Plan, pooling: Pooling) -> Dataset[Layout]:
        frames = self._distinct_rows(plan)
        if frames is None:
            one_pass = pooling_pass(pooling, plan.apply)
            outcomes = self._narrowed(plan).blocks(plan, one_pass.of_block)
        else:
            one_pass = pooling_pass(pooling, partial(_apply_to_distinct_rows, plan))
            outcomes = in_parallel(one_pass.of_block, map(Block, frames))
        outcome = one_pass.reduce(outcomes)
        with self._whole_report(plan):
            self.require_valid(outcome.report)
        assert outcome.result is not None
        return outcome.result

    def _report_on_rules(self, plan: Plan, translated: TranslatedPlan | None) -> Report | None:
        """The report on the layout's rules alone, by route 1 or 2."""
        rules_only = Plan(plan.layout, missing=plan.missing, wanted=())
        translated = translated or self._translated(rules_only)
        if translated is not None:
            return report_by_pattern(translated, rules_only, self.empty(rules_only))
        frames = self._distinct_rows(rules_only)
        if frames is None:
            return None
        return report_on_distinct_rows(frames, rules_only, self.empty(rules_only))

    def _distinct_rows(self, plan: Plan) -> Iterator[pd.DataFrame] | None:
        """Batches of the distinct rows, with their counts; None if rows must not be merged."""
        names = plan.columns_to_read(self._backend.names)
        backend = self._narrowed(plan)._backend
        columns = QueryColumns(backend, names)
        if plan.schema is not None or not columns.can_group(names):
            return None
        query = columns.trace.query.group_by(*columns.aliases(names)).agg(n=nw.len())
        return self._batches(query, [*names, SOURCE_ROWS])

    def _narrowed(self, plan: Plan) -> "QueryEngine":
        """This table without the rows that the plan is sure to leave out, and need not count."""
        leaves_rows_out = (plan.conditions or plan.sets_aside) and not plan.layout.survey
        translated = self._translated(plan) if leaves_rows_out else None
        if translated is None:
            return self
        needed = translated.kept | translated.doubtful | translated.lacking
        if not isinstance(needed, Symbol):
            return self
        names = self._backend.names
        query = translated.columns.trace.query.filter(needed.expression)
        table = self._backend.renamed(query.select(translated.columns.aliases(names)), names)
        return QueryEngine(type(self._backend)(table))

    def _translated(self, plan: Plan, keys: list[Any] | None = None) -> TranslatedPlan | None:
        if not self._can_translate:
            return None
        try:
            return TranslatedPlan(self._backend, plan, keys or ())
        except Untranslatable:
            return None

    @contextmanager
    def _whole_report(self, plan: Plan) -> Iterator[None]:
        """Replace a report on narrowed or merged rows by the one on the rows of the source."""
        try:
            yield
        except InvalidData:
            self.check(plan).require()
            raise

    def _batches(self, query: Query, names: list[Any]) -> Iterator[pd.DataFrame]:
        return (frame.set_axis(names, axis="columns") for frame in self._backend.batches(query))


def _apply_to_distinct_rows(
    plan: Plan, distinct: pd.DataFrame
) -> tuple[Report, Dataset[Layout] | None]:
    """`plan.apply` for distinct rows. Their counts multiply the frequency."""
    counts = distinct[SOURCE_ROWS].to_numpy(np.int64)
    report, data = plan.apply(distinct.drop(columns=SOURCE_ROWS))
    if data is None:
        return report, None
    if report.n_dropped:
        lacking = np.asarray(report.reasons == MISSING)
        report = replace(report, n_dropped=int(counts[lacking].sum()))
    frame, records = unpack(data)
    counts = counts[frame.index]
    exact_total(len(frame), records.frequency, counts, what="copies")
    name = data.layout.frequency or fresh_name("frequency", frame.columns.tolist())
    frame = frame.copy(deep=False)
    frame[name] = counts if records.frequency is None else counts * records.frequency
    frame[SOURCE_ROWS] = counts
    return report, trusted(frame, replace(data.layout, frequency=name))


def _unmerged(report: Report, distinct_rows: Engine, plan: Plan) -> Report:
    """A report of one violation by distinct rows, with the counts of the rows behind them."""
    blocks = distinct_rows.map(plan, lambda block: block.frame[SOURCE_ROWS].to_numpy(np.int64))
    counts = np.concatenate(list(blocks))
    n_broken = int(counts[report.broken].sum())
    violation = replace(report.violations[0], count=n_broken)
    return _restated(replace(report, violations=(violation,)), int(counts.sum()), n_broken)


def _restated(report: Report, n_rows: int, n_broken: int) -> Report:
    """The same violations, in a table that has this many rows."""
    violations = [
        replace(each, rows=(), n_rows=n_rows) if each.is_about_rows else each
        for each in report.violations
    ]
    return Report.from_counts(report.layout, n_rows, violations, n_broken, report.n_dropped)


def _rows_can_repeat(head: Dataset[Layout]) -> bool:
    """Merging pays if the response is discrete. A survey's rows must stand alone."""
    frame, layout = head.frame, head.layout
    is_continuous = any(frame[name].dtype.kind == "f" for name in layout.response_columns)
    return not layout.survey and not is_continuous


def _sorted(data: Dataset[Layout], keys: list[Any]) -> Dataset[Layout]:
    """Put the groups in order, so that the result does not change from run to run."""
    frame = data.frame
    with suppress(TypeError, NotImplementedError):  # Lists and mixed values have no order.
        frame = frame.sort_values(keys, ignore_index=True)
    return trusted(frame, data.layout)
