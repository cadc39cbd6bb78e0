"""What a scan does to each block of rows: check them, and then choose rows and columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from weightkinds.display import quote
from weightkinds.errors import InvalidData
from weightkinds.expressions.conditions import condition_columns
from weightkinds.io.source import decoded
from weightkinds.layouts import Layout, Violation
from weightkinds.rules.rule import HAS_RECORDS, HAS_RECORDS_DEMAND
from weightkinds.validation import Dataset, Report
from weightkinds.validation.checking import Missing, check_block, check_rows
from weightkinds.validation.columns import selected
from weightkinds.validation.dataset import filter_block, trusted, unpack
from weightkinds.validation.subsets import without_rows

if TYPE_CHECKING:
    from weightkinds.validation.user_schema import Columns


@dataclass(frozen=True)
class Plan:
    """The steps of a scan, in the order in which they run. It can be pickled for Dask.

    Attributes:
        layout: What the source's columns mean.
        schema: The user's own Pandera schema.
        missing: What becomes of a row that lacks a role value.
        sets_aside: Whether a row that breaks a rule is left out, and raises no error.
        conditions: The conditions that a row must meet.
        response: The layout of the one response that is kept, if the source has several.
        covariates: The covariates that `select` kept; None for all.
        wanted: The covariates that the running verb uses; None for all. The others need not be
            read, but it does no harm if they are.
    """

    layout: Layout
    schema: "Columns | None" = None
    missing: Missing = "raise"
    sets_aside: bool = False
    conditions: tuple[str, ...] = ()
    response: Layout | None = None
    covariates: tuple[Any, ...] | None = None
    wanted: tuple[Any, ...] | None = None

    @property
    def result_layout(self) -> Layout:
        return self.layout if self.response is None else self.response

    @property
    def chooses_rows(self) -> bool:
        """Whether a valid source can lose rows or records, other than by `missing="drop"`."""
        return self.sets_aside or bool(self.conditions) or self.response is not None

    @property
    def compares_rows(self) -> bool:
        """Whether the user's schema compares rows, so that blocks cannot be checked apart."""
        if self.schema is None:
            return False
        from weightkinds.validation.schema_files import spans_rows

        return spans_rows(self.schema)

    @property
    def named_columns(self) -> list[Any]:
        """The columns that the steps and the verb name, apart from those of the layout."""
        names = [name for text in self.conditions for name in condition_columns(text)]
        names += [*(self.covariates or ()), *(self.wanted or ())]
        return [name for name in dict.fromkeys(names) if name not in self.layout.columns]

    @property
    def needs_all_columns(self) -> bool:
        return self.schema is not None or (self.covariates is None and self.wanted is None)

    def columns_to_read(self, names: Sequence[Any]) -> list[Any]:
        """Choose among a source's columns. If one is absent, all are read, to suggest another."""
        needed = {*self.layout.columns, *self.named_columns}
        if self.needs_all_columns or not needed <= set(names):
            return list(names)
        # A table with no columns would have no rows.
        return [name for name in names if name in needed] or list(names[:1])

    def columns_shown(self, names: Sequence[Any]) -> list[Any]:
        """The columns of a rejected row: the selected covariates, and all that were checked."""
        if self.covariates is None:
            return list(names)
        return [name for name in names if name in (*self.covariates, *self.layout.columns)]

    def wanting(self, columns: Sequence[Any] | None) -> Self:
        """The plan for a verb that uses only these covariates; None for all."""
        return replace(self, wanted=None if columns is None else tuple(columns))

    def check(self, frame: pd.DataFrame) -> Report:
        """Check one block against the layout and the schema, and take no further step."""
        if self.schema is not None:
            frame = decoded(frame)
        return check_rows(frame, self.layout, columns=self.schema, missing=self.missing)

    def apply(self, frame: pd.DataFrame) -> tuple[Report, Dataset[Layout] | None]:
        """Take all the steps on one block.

        Returns:
            The report on the block, and the chosen rows, or None if a row is invalid. The index
            of the chosen rows holds their positions in the block.
        """
        return self.apply_encoded(decoded(frame))

    def apply_encoded(self, frame: pd.DataFrame) -> tuple[Report, Dataset[Layout] | None]:
        """`apply`, but text may stay dictionary-encoded, which makes grouping fast."""
        if self.schema is not None or self.conditions:
            frame = decoded(frame)
        report, data = self._validate(frame.reset_index(drop=True))
        if data is None:
            return report, None
        for condition in self.conditions:
            try:
                data = filter_block(data, condition)
            except InvalidData as undecided:
                positions = data.frame.index.to_numpy()
                return report.with_faults(undecided.report, positions), None
        data = self._chosen_columns(data)
        if self.chooses_rows and not unpack(data)[1].informative().any():
            # Merging the reports drops this again, if another block has a record.
            others = [each for each in report.violations if each.rule != HAS_RECORDS]
            report = replace(report, violations=(*others, self._no_records()))
        return report, data

    def _validate(self, frame: pd.DataFrame) -> tuple[Report, Dataset[Layout] | None]:
        report, data = check_block(frame, self.layout, columns=self.schema, missing=self.missing)
        absent_columns = [name for name in self.layout.columns if name not in frame.columns]
        if data is not None or not self.sets_aside or absent_columns:
            return report, data
        remaining = without_rows(frame, self.layout, report.broken)
        second_report, data = check_block(remaining, self.layout, columns=self.schema)
        if data is None:  # Such as a survey's row whose place in the design is unknown.
            return report, None
        return replace(report, violations=second_report.violations), data

    def _chosen_columns(self, data: Dataset[Layout]) -> Dataset[Layout]:
        if self.response is None and self.covariates is None:
            return data
        frame, layout = data.frame, self.result_layout
        other_responses = [name for name in self.layout.columns if name not in layout.columns]
        frame = frame.drop(columns=other_responses)
        if self.covariates is not None:
            frame = selected(frame, layout, self.covariates)
        return trusted(frame, layout)

    def _no_records(self) -> Violation:
        demand = HAS_RECORDS_DEMAND
        if self.conditions:
            demand += " that meets " + " and ".join(map(quote, self.conditions))
        return Violation(HAS_RECORDS, self.result_layout.columns, demand)
