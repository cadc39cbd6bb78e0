"""Which rows of a dataset a model uses, and how they pool into patterns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import quote
from weightkinds.errors import InvalidData
from weightkinds.grouping.groups import Groups, group, worth_pooling
from weightkinds.layouts import Layout
from weightkinds.records.base import Records
from weightkinds.rules.violation import BadRows, rows_violation
from weightkinds.validation import Dataset, Report
from weightkinds.validation.dataset import take, unpack


def invalid(frame: pd.DataFrame, layout: Layout, faults: Sequence[BadRows]) -> InvalidData:
    violations = [
        rows_violation(f.rule, frame, f.columns, f.demand, f.marks, f.hint and f"Hint: {f.hint}")
        for f in faults
    ]
    return InvalidData(Report.of(layout, len(frame), violations, [f.marks for f in faults]))


def missing_values(
    frame: pd.DataFrame, columns: Sequence[Any], among: Array | bool = True, hint: str = ""
) -> list[BadRows]:
    faults = []
    for name in columns:
        column = frame[name]
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu":
            continue
        if column.dtype.kind == "f":
            marks = np.isnan(column.to_numpy(float, na_value=np.nan, copy=False))
        else:
            marks = np.asarray(column.array.isna())
        if marks.any() and (marks := marks & among).any():
            demand = f"{quote(name)} is in the model, and cannot be missing"
            faults.append(BadRows("covariate-not-missing", [name], demand, marks, hint))
    return faults


@dataclass(frozen=True)
class Rows:
    """The rows of `source` that carry information and are complete.

    Attributes:
        data: Those rows.
        positions: Where they stand in `source`; None if they are all of it.
        dropped: How many rows were left out for a missing covariate.
        groups: Their patterns; None if each row is left as its own.
    """

    source: Dataset[Layout]
    data: Dataset[Layout]
    positions: Array | None
    dropped: int
    groups: Groups | None

    @classmethod
    def select(
        cls,
        source: Dataset[Layout],
        needed: Sequence[Any],
        pool_by: Sequence[Any] | None,
        drop: bool,
    ) -> "Rows":
        frame, records = unpack(source)
        used = records.informative()
        informative = int(np.count_nonzero(used))
        faults = missing_values(frame, needed, used, 'to leave such rows out, pass missing="drop".')
        for fault in faults:
            used = used & ~fault.marks
        count = int(np.count_nonzero(used))
        if faults and not (drop and count):
            for fault in faults:
                fault.hint = "no row would be left without these." if drop else fault.hint
            raise invalid(frame, source.layout, faults)
        positions = None if count == len(frame) else np.flatnonzero(used)
        data = source if positions is None else take(source, positions)
        frame, groups = unpack(data)[0], None
        if pool_by is not None and worth_pooling(frame, pool_by):
            groups = group(frame, pool_by)
            groups = groups if len(groups) < len(frame) else None
        return cls(source, data, positions, informative - count, groups)

    @property
    def frame(self) -> pd.DataFrame:
        return unpack(self.data)[0]

    @property
    def records(self) -> Records:
        return unpack(self.data)[1]

    def patterns(self, columns: Sequence[Any]) -> pd.DataFrame:
        """A frame with these columns, and one row for each pattern."""
        return self.frame if self.groups is None else self.frame[columns].take(self.groups.first)

    def pool(self, values: Array) -> Array:
        """Sum each pattern's rows."""
        return values if self.groups is None else self.groups.sum(values)

    def spread(self, values: Array) -> Array:
        """Give each row its pattern's value."""
        return values if self.groups is None else self.groups.spread(values)

    def in_source(self, marks: Array) -> Array:
        """Carry marks on the used rows over to the rows of `source`."""
        if self.positions is None:
            return marks
        result = np.zeros(len(self.source), bool)
        result[self.positions] = marks
        return result

    def invalid(self, fault: BadRows) -> InvalidData:
        """The error for a fault in the used rows, with positions that the user knows."""
        fault.marks = self.in_source(fault.marks)
        return invalid(unpack(self.source)[0], self.source.layout, [fault])
