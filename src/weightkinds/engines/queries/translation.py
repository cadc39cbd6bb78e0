"""A plan as expressions: the rows that break each rule, and the rows that its steps keep."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from weightkinds.engines.plan import Plan
from weightkinds.engines.queries.backends import Backend
from weightkinds.engines.queries.columns import QueryColumns
from weightkinds.engines.queries.conditions import translate_condition
from weightkinds.engines.queries.symbolic import Untranslatable, any_of, as_mask
from weightkinds.expressions.conditions import condition_columns
from weightkinds.rules.evaluation import earlier_rules
from weightkinds.rules.rule import HAS_RECORDS, MISSING, Rule


class TranslatedPlan:
    """Every mask here is a boolean `Symbol`, or a constant.

    Attributes:
        columns: The table. Its `trace.query` has the columns that the masks read.
        rules: The layout's rules.
        numbers: What the layout reads from each of its columns that the table has.
        marks: For the position of each rule that a row can break, the rows that break it. A row
            may break several. For a rule on the whole table, see `Rule.subject`.
        broken: The rows that break a rule.
        lacking: The rows that `missing="drop"` sets aside.
        kept: The valid rows that meet the conditions.
        doubtful: The rows that may make the scan invalid, and need a closer look.
        has_record: The kept rows that carry information.

    Raises:
        Untranslatable: A rule, a condition or the user's schema needs this machine.
    """

    def __init__(self, backend: Backend, plan: Plan, keys: Collection[Any] = ()) -> None:
        if plan.schema is not None or len(plan.layout.columns) > backend.max_role_columns:
            raise Untranslatable
        layout = plan.layout
        in_conditions = [name for text in plan.conditions for name in condition_columns(text)]
        self.columns = QueryColumns(backend, {*layout.columns, *in_conditions, *keys})
        self.rules = [rule for rule in layout.rules() if not rule.new_data_only]
        present = [name for name in layout.columns if name in self.columns]
        self.numbers = {name: self.columns.read(layout, name) for name in present}

        marks = {position: self._marks(rule) for position, rule in enumerate(self.rules)}
        self.marks = {position: mask for position, mask in marks.items() if mask is not np.False_}
        of_rows = {p: mask for p, mask in self.marks.items() if self.rules[p].subject != "table"}
        self.broken = any_of(of_rows.values())
        self.lacking = self._lacking(of_rows) if plan.missing == "drop" else np.False_

        excused = self.broken if plan.sets_aside else self.lacking
        if layout.survey or len(present) < len(layout.columns):
            excused = np.False_  # A survey's rows stay with a weight of 0, and are checked again.
        self.doubtful = np.False_ if excused is self.broken else self.broken & ~excused
        self.kept = ~excused
        for condition in plan.conditions:
            truth = translate_condition(condition, self.columns)
            self.doubtful = self.doubtful | (self.kept & ~(truth.true | truth.false))
            self.kept = self.kept & truth.true

        table_rules = [rule for rule in plan.result_layout.rules() if rule.subject == "table"]
        table_rules = [rule for rule in table_rules if not rule.new_data_only]
        if [rule.code for rule in table_rules] != [HAS_RECORDS]:
            raise Untranslatable
        self.has_record = self.kept & ~self._marks(table_rules[0])

    def _marks(self, rule: Rule) -> Any:
        if not all(name in self.numbers for name in rule.columns):
            return np.bool_(rule.subject == "name")
        if rule.subject == "name":
            return np.False_
        if rule.subject == "type":
            return self.numbers[rule.columns[0]].foreign
        try:
            return as_mask(rule.breaks(*(self.numbers[name].values for name in rule.columns)))
        except Exception as error:
            # A plugin's rule can do anything with an array. On rows it works, or fails in the open.
            raise Untranslatable from error

    def _lacking(self, marks: Mapping[int, Any]) -> Any:
        missing = [position for position in marks if self.rules[position].code == MISSING]
        return any_of(
            marks[position] & ~any_of(marks[p] for p in earlier_rules(self.rules, position, marks))
            for position in missing
        )
