"""`check` and `validate`."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import cell, listing
from weightkinds.errors import InvalidLayout
from weightkinds.layouts import Layout, Violation
from weightkinds.rules.checks import rules_of
from weightkinds.rules.evaluation import RuleEvaluator
from weightkinds.rules.rule import MISSING
from weightkinds.validation.dataset import Dataset, L, require_layout, trusted
from weightkinds.validation.frames import Frame, Table
from weightkinds.validation.ownership import copy_frame
from weightkinds.validation.report import Report
from weightkinds.validation.subsets import among, subset

if TYPE_CHECKING:
    from weightkinds.validation.user_schema import Columns

Missing: TypeAlias = Literal["raise", "drop"]


def check(
    frame: Frame, layout: Layout, *, columns: "Columns | None" = None, missing: Missing = "raise"
) -> Report:
    """Find every rule that a table breaks. Bad data never make it raise.

    Args:
        frame: A pandas, Polars or Arrow table. It is not changed.
        layout: What its columns mean.
        columns: Your own Pandera `DataFrameSchema`, `DataFrameModel` or dict of `Column`s, for
            pandas or Polars. All of it runs along with the layout's rules.
        missing: `"drop"` sets aside the rows that lack a role value, and counts them in
            `n_dropped`. In a survey they stay, with a weight of 0.

    >>> print(wk.check(pd.DataFrame({"y": [2.7], "n": [5]}), wk.Binomial("y", trials="n")))
    1 of 1 row breaks the rule "whole": "y" must be a whole number.
      row 0: y = 2.7
    """
    return _examine(frame, layout, columns, missing, whole=False).report


def validate(
    frame: Frame,
    layout: L,
    *,
    columns: "Columns | None" = None,
    missing: Missing = "raise",
    copy: bool = True,
) -> Dataset[L]:
    """Turn a table into a `Dataset`, or raise `InvalidData` with every rule that it breaks.

    The arguments are those of `check`. The dataset owns a copy of the table, with counts as
    `int64`. `copy=False` shares the covariates instead, whose arrays you must then leave alone.

    >>> wk.validate(wk.datasets.beetles().head(2), wk.Binomial("killed", trials="n"))
    Dataset of 2 rows: Binomial("killed", trials="n")
      dose   n  killed
    1.6907  59       6
    1.7242  60      13
    """
    examined = _examine(frame, layout, columns, missing, whole=True)
    examined.report.require()
    return examined.dataset(layout, "all" if copy else "roles")


def check_block(
    frame: pd.DataFrame, layout: L, *, columns: "Columns | None" = None, missing: Missing = "raise"
) -> tuple[Report, Dataset[L] | None]:
    """Check one block of a larger table, and give its data, uncopied, if its rows are sound."""
    examined = _examine(frame, layout, columns, missing, whole=True)
    report = examined.report
    return report, examined.dataset(layout, copy=None) if report.rows_ok else None


@dataclass(frozen=True)
class _Examined:
    """`scan` holds the role columns as given; `frame` the covariates as `columns=` left them."""

    report: Report
    scan: RuleEvaluator
    frame: pd.DataFrame

    def dataset(self, layout: L, copy: Literal["all", "roles"] | None) -> Dataset[L]:
        owned, types = self.frame.copy(deep=False), {}
        for name in layout.columns:
            column, values = self.scan.frame[name], self.scan.numbers(name).values
            if (dtype := layout.stored_type(column, values)) is not None:
                column, types[name] = pd.Series(values, copy=False), dtype
            owned[name] = column.set_axis(owned.index)
        roles = [n for n in layout.columns if copy or (n in types and owned[n].dtype != types[n])]
        if copy == "all":
            owned = copy_frame(owned, types)
        elif roles:
            owned[roles] = copy_frame(owned[roles], types)
        return trusted(owned, layout, self.report.n_dropped)


def _examine(
    frame: Frame, layout: Layout, columns: "Columns | None", missing: Missing, whole: bool
) -> _Examined:
    """Unless the `whole` table is wanted, only the columns that are read become pandas."""
    require_layout(layout)
    if missing not in ("raise", "drop"):
        raise InvalidLayout(f'missing= is "raise" or "drop", not {cell(missing)}.')
    read = None if whole else layout.columns
    table = Table.of(frame, read if columns is None else None)
    rules = rules_of(layout, layout.to_toml())
    scan = RuleEvaluator(table.to_pandas(read), rules, layout.read)
    rows = len(scan.frame)

    aside = _lacking(scan) if missing == "drop" else None
    if aside is not None:
        scan = RuleEvaluator(subset(scan.frame, layout, ~aside), rules, layout.read)
        table = table if layout.survey else replace(table, rows=np.flatnonzero(~aside))

    findings, parsed = scan.findings(table.names), None
    repeated = [name for name, count in Counter(table.names).items() if count > 1]
    if covariates := [name for name in repeated if name not in layout.columns]:
        demand = f"no column's name may be repeated, as is {listing(covariates)}"
        findings.append((Violation("distinct-names", (), demand), np.ones(len(scan.frame), bool)))
    if columns is not None and not repeated:
        from weightkinds.validation.user_schema import run_schema

        outcome = run_schema(columns, table, layout.columns, _outside(scan, layout), parse=whole)
        findings, parsed = findings + outcome.findings, outcome.frame
    if table.rows is not None:
        findings = [among(finding, table.rows, rows) for finding in findings]

    violations, masks = [v for v, _ in findings], [mask for _, mask in findings]
    report = Report.of(layout, rows, violations, masks, aside)
    return _Examined(report, scan, scan.frame if parsed is None else parsed)


def _outside(scan: RuleEvaluator, layout: Layout) -> Array:
    """Marks a survey's rows with a weight of 0, which are there only to keep the design whole."""
    if layout.survey and scan.has_column(layout.survey.weight):
        return np.asarray(scan.numbers(layout.survey.weight).values == 0)
    return np.zeros(len(scan.frame), bool)


def _lacking(scan: RuleEvaluator) -> Array | None:
    """Marks the rows that lack a role value; None if there are none."""
    masks = [mask for place, mask in scan.broken().items() if scan.rules[place].code == MISSING]
    return np.logical_or.reduce(masks) if masks else None
