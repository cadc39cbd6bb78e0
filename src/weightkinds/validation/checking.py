"""`check` and `validate`."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import cell, listing
from weightkinds.errors import InvalidOption
from weightkinds.layouts import Layout, Violation
from weightkinds.rules.checks import rules_of
from weightkinds.rules.evaluation import RuleEvaluator
from weightkinds.rules.rule import MISSING
from weightkinds.rules.violation import Finding
from weightkinds.validation.dataset import Dataset, L, trusted
from weightkinds.validation.frames import Frame, InputTable, index_as_columns
from weightkinds.validation.models import LayoutModel, layout_and_columns
from weightkinds.validation.ownership import copy_frame
from weightkinds.validation.report import Report
from weightkinds.validation.subsets import in_whole_table, subset
from weightkinds.validation.totals import find_total

if TYPE_CHECKING:
    from weightkinds.validation.user_schema import Columns

Missing: TypeAlias = Literal["raise", "drop"]


def check(
    frame: Frame,
    layout: Layout | LayoutModel,
    *,
    columns: "Columns | None" = None,
    missing: Missing = "raise",
    keep_totals: bool = False,
) -> Report:
    """Find every rule that a table breaks. Bad data never make it raise.

    Args:
        frame: A pandas, Polars or Arrow table. It is not changed. A named index counts as columns.
        layout: What its columns mean: a layout, or a Pandera model from `with_layout`.
        columns: Your own Pandera `DataFrameSchema`, `DataFrameModel` or dict of `Column`s, for
            pandas or Polars. All of it runs along with the layout's rules.
        missing: `"drop"` sets aside the rows with a missing value in one of the layout's columns,
            and counts them in `n_dropped`. In a survey they stay, with a weight of 0.
        keep_totals: Accept a last row that is labelled as a total and equals the sum of the others.

    Returns:
        A report, which is true if the table is valid.

    Raises:
        InvalidLayout: `layout` is not a layout, or a parser in `columns` moves rows.
        InvalidOption: An option has a value that it cannot take.
        Unsupported: `frame` is not a table.

    >>> print(wk.check(pd.DataFrame({"y": [2.7], "n": [5]}), wk.Binomial("y", trials="n")))
    1 of 1 row breaks the rule "whole": "y" must be a whole number.
      row 0: y = 2.7
    """
    layout, columns = layout_and_columns(layout, columns)
    checker = _Checker(layout, columns, missing, keep_totals=keep_totals, new_data=True)
    return checker.examine(frame, keep_covariates=False).report


@overload
def validate(
    frame: Frame,
    layout: L,
    *,
    columns: "Columns | None" = None,
    missing: Missing = "raise",
    keep_totals: bool = False,
    copy: bool = True,
) -> Dataset[L]: ...
@overload
def validate(
    frame: Frame,
    layout: LayoutModel,
    *,
    missing: Missing = "raise",
    keep_totals: bool = False,
    copy: bool = True,
) -> Dataset[Layout]: ...
def validate(
    frame: Frame,
    layout: Layout | LayoutModel,
    *,
    columns: "Columns | None" = None,
    missing: Missing = "raise",
    keep_totals: bool = False,
    copy: bool = True,
) -> Dataset[Layout]:
    """Turn a table into a `Dataset`, if it breaks no rule.

    Args:
        frame: A pandas, Polars or Arrow table. It is not changed. A named index becomes columns.
        layout: What its columns mean: a layout, or a Pandera model from `with_layout`.
        columns: Your own Pandera schema, as in `check`. The dataset has the covariates as the
            schema coerced, filled and parsed them.
        missing: `"drop"` sets aside the rows with a missing value, as in `check`.
        keep_totals: Accept a last row that looks like a total, as in `check`.
        copy: `False` shares the covariates with `frame`. You must then leave their arrays alone.

    Returns:
        A dataset that owns a copy of the table, with counts as `int64`.

    Raises:
        InvalidData: The table breaks rules. The error's `report` lists all of them.
        InvalidLayout: `layout` is not a layout, or a parser in `columns` moves rows.
        InvalidOption: An option has a value that it cannot take.
        Unsupported: `frame` is not a table, or pandas cannot hold one of its columns.

    >>> wk.validate(wk.datasets.beetles().head(2), wk.Binomial("killed", trials="n"))
    Dataset of 2 rows: Binomial("killed", trials="n")
      dose   n  killed
    1.6907  59       6
    1.7242  60      13
    """
    layout, columns = layout_and_columns(layout, columns)
    checker = _Checker(layout, columns, missing, keep_totals=keep_totals, new_data=True)
    examined = checker.examine(frame, keep_covariates=True)
    examined.report.require()
    return examined.dataset(layout, copy="all" if copy else "roles")


def check_rows(
    frame: Frame, layout: Layout, *, columns: "Columns | None" = None, missing: Missing = "raise"
) -> Report:
    """`check` for a block of a larger table. It leaves out the same rules as `check_block`."""
    checker = _Checker(layout, columns, missing, keep_totals=True, new_data=False)
    return checker.examine(frame, keep_covariates=False).report


def check_block(
    frame: pd.DataFrame,
    layout: L,
    *,
    columns: "Columns | None" = None,
    missing: Missing = "raise",
    new_data: bool = False,
    keep_totals: bool = True,
) -> tuple[Report, Dataset[L] | None]:
    """Check a block of a larger table, or a file. If its rows are valid, give them without a copy.

    By default it does not look for a total, and leaves out the rules that are `new_data_only`.
    """
    checker = _Checker(layout, columns, missing, keep_totals=keep_totals, new_data=new_data)
    examined = checker.examine(frame, keep_covariates=True)
    if not examined.report.rows_ok:
        return examined.report, None
    return examined.report, examined.dataset(layout, copy="nothing")


@dataclass(frozen=True)
class _Examined:
    """A checked table.

    Attributes:
        evaluator: Holds the layout's columns as they were given.
        parsed: The table as the user's schema left it, if there was one.
    """

    report: Report
    evaluator: RuleEvaluator
    parsed: pd.DataFrame | None

    def dataset(self, layout: L, copy: Literal["all", "roles", "nothing"]) -> Dataset[L]:
        given = self.evaluator.frame
        frame = (given if self.parsed is None else self.parsed).copy(deep=False)
        types = {}
        for name in layout.columns:
            column = given[name]
            values = self.evaluator.numbers(name).values
            dtype = layout.stored_type(column, values)
            if dtype is not None:
                column = pd.Series(values, copy=False)
                types[name] = dtype
            frame[name] = column.set_axis(frame.index)

        if copy == "all":
            return trusted(copy_frame(frame, types), layout, self.report.n_dropped)
        to_copy = list(layout.columns)
        if copy == "nothing":
            to_copy = [name for name, dtype in types.items() if frame[name].dtype != dtype]
        if to_copy:
            frame[to_copy] = copy_frame(frame[to_copy], types)
        return trusted(frame, layout, self.report.n_dropped)


@dataclass(frozen=True)
class _Checker:
    """What a table is checked against."""

    layout: Layout
    columns: "Columns | None"
    missing: Missing
    keep_totals: bool
    new_data: bool

    def __post_init__(self) -> None:
        if self.missing not in ("raise", "drop"):
            raise InvalidOption(f'missing= is "raise" or "drop", not {cell(self.missing)}.')

    def examine(self, frame: Frame, keep_covariates: bool) -> _Examined:
        """Apply every rule. Without `keep_covariates`, only the columns it reads are converted."""
        layout = self.layout
        needs_all = keep_covariates or self.columns is not None
        table = InputTable.of(frame, None if needs_all else layout.columns)
        if keep_covariates:
            evaluator = self._evaluator(index_as_columns(table.to_pandas()))
        else:
            evaluator = self._evaluator(table.role_columns(layout.columns))
        n_rows = evaluator.n_rows
        names = table.names
        if isinstance(table.source, pd.DataFrame):
            names = evaluator.frame.columns.tolist()  # These include a named index.
        total = None if self.keep_totals else find_total(table, evaluator, layout)

        dropped = _rows_with_missing_values(evaluator) if self.missing == "drop" else None
        if dropped is not None:
            evaluator = self._evaluator(subset(evaluator.frame, layout, ~dropped))
            if not layout.survey:
                table = replace(table, rows=np.flatnonzero(~dropped))

        findings = evaluator.findings(names)
        parsed = None
        if len(set(names)) < len(names):
            findings += _repeated_names(names, layout, evaluator.n_rows)
        elif self.columns is not None:
            from weightkinds.validation.user_schema import run_schema  # It is slow to import.

            excused = _rows_outside_survey(evaluator, layout)
            outcome = run_schema(self.columns, table, layout.columns, excused, keep_covariates)
            findings += outcome.findings
            if outcome.frame is not None:
                parsed = index_as_columns(outcome.frame)
        if table.rows is not None:
            findings = [in_whole_table(finding, table.rows, n_rows) for finding in findings]
        if total is not None:
            _, total_rows = total
            total_was_dropped = dropped is not None and dropped[total_rows][-1]
            if not total_was_dropped:
                findings.append(total)

        violations = [violation for violation, _ in findings]
        masks = [mask for _, mask in findings]
        votes = None if self.new_data else _replicate_votes(evaluator, layout)
        report = Report.of(layout, n_rows, violations, masks, dropped, self.columns, votes)
        return _Examined(report, evaluator, parsed)

    def _evaluator(self, columns: Any) -> RuleEvaluator:
        rules = rules_of(self.layout, self.layout.to_toml())
        if not self.new_data:
            rules = [rule for rule in rules if not rule.new_data_only]
        return RuleEvaluator(columns, rules, self.layout.read)


def _repeated_names(names: list[Any], layout: Layout, n_rows: int) -> list[Finding]:
    """The finding on covariates that share a name. A rule of the layout covers its own columns."""
    repeated = [name for name, count in Counter(names).items() if count > 1]
    covariates = [name for name in repeated if name not in layout.columns]
    if not covariates:
        return []
    demand = f"no column's name may be repeated, as is {listing(covariates)}"
    return [(Violation("distinct-names", (), demand), np.ones(n_rows, bool))]


def _replicate_votes(evaluator: RuleEvaluator, layout: Layout) -> Array | None:
    survey = layout.survey
    if not (survey and survey.replicates and all(map(evaluator.has_column, survey.weights))):
        return None
    return survey.votes([evaluator.numbers(name).values for name in survey.weights])


def _rows_outside_survey(evaluator: RuleEvaluator, layout: Layout) -> Array:
    """Mark a survey's rows with a weight of 0, which are there only to complete the design."""
    if layout.survey and evaluator.has_column(layout.survey.weight):
        return np.asarray(evaluator.numbers(layout.survey.weight).values == 0)
    return np.zeros(evaluator.n_rows, bool)


def _rows_with_missing_values(evaluator: RuleEvaluator) -> Array | None:
    """Mark the rows that break a rule "not-missing"; None if no row does."""
    broken = evaluator.broken()
    masks = [mask for index, mask in broken.items() if evaluator.rules[index].code == MISSING]
    return np.logical_or.reduce(masks) if masks else None
