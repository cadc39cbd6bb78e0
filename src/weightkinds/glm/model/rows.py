"""Which rows of a dataset a model uses, and how they pool into covariate patterns.

Three kinds of row occur here. The *source* is the user's dataset. The *used* rows are those that
carry information and have every covariate. A *pattern* is one row of the design, and stands for all
the used rows that have its covariates. Errors always give positions in the source.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from weightkinds.blocks import Array, over_blocks
from weightkinds.caching import cached_property
from weightkinds.conversion.grouping.groups import Groups, group, worth_pooling
from weightkinds.display import quote
from weightkinds.engines.batches import SOURCE_ROWS, Batches, add
from weightkinds.errors import InvalidData, TooLarge
from weightkinds.expressions.level_order import level_order
from weightkinds.families import Response
from weightkinds.glm.model.specification import Specification, distinct
from weightkinds.layouts import Layout
from weightkinds.layouts.exposure import ExposureLayout
from weightkinds.records.base import Records, product
from weightkinds.rules.violation import BadRows
from weightkinds.validation import Dataset, Report
from weightkinds.validation.dataset import take, trusted, unpack
from weightkinds.validation.report import invalid_rows

Item = TypeVar("Item")


def missing_values(
    frame: pd.DataFrame, columns: Sequence[Any], among: Array | bool = True, hint: str = ""
) -> list[BadRows]:
    """A fault for each of these columns that is missing in a row that `among` marks."""
    faults = []
    for name in columns:
        column = frame[name]
        if isinstance(column.dtype, np.dtype) and not _may_have_missing(column.to_numpy()):
            continue
        if column.dtype.kind == "f":
            marks = np.isnan(column.to_numpy(float, na_value=np.nan, copy=False))
        else:
            marks = np.asarray(column.array.isna())
        if not marks.any():
            continue
        marks = marks & among
        if marks.any():
            demand = f"{quote(name)} is in the model, and cannot be missing"
            faults.append(BadRows("covariate-not-missing", [name], demand, marks, hint))
    return faults


def _may_have_missing(values: Array) -> bool:
    """A quick test on threads, which marks no rows. The minimum of floats is NaN if any is."""
    if values.dtype.kind == "f":
        minima = over_blocks(lambda block: values[block].min(initial=0), len(values))
        return bool(np.isnan(list(minima)).any())
    return values.dtype.kind not in "biu"


def count_rows(frame: pd.DataFrame, marks: Array | None = None) -> int:
    """The number of rows, or of marked rows. A row that an engine pooled counts for its sources."""
    if SOURCE_ROWS not in frame:
        return len(frame) if marks is None else int(np.count_nonzero(marks))
    counts = frame[SOURCE_ROWS].to_numpy()
    return int(counts.sum() if marks is None else counts[marks].sum())


@dataclass(frozen=True)
class ModelRows:
    """The rows that a model uses.

    Attributes:
        spec: The model's specification.
        source: All the rows.
        data: The used rows.
        positions: Their positions in `source`, or None if they are all of it.
        dropped: How many rows were left out for a missing covariate.
        separated: How many rows were left out because separation fits them perfectly.
    """

    spec: Specification
    source: Dataset[Layout]
    data: Dataset[Layout]
    positions: Array | None
    dropped: int
    separated: int = 0

    @classmethod
    def select(
        cls,
        spec: Specification,
        source: Dataset[Layout],
        hint: str = 'to leave such rows out, pass missing="drop" (--missing drop).',
    ) -> "ModelRows":
        """Find the used rows. Raises `InvalidData` if a row breaks a demand of the model."""
        frame, records = unpack(source)
        used = records.informative()
        informative = count_rows(frame, used)
        faults = missing_values(frame, spec.columns, used, hint)
        if faults and not spec.drop_missing:
            raise invalid_rows(frame, source.layout, faults)
        for fault in faults:
            used = used & ~fault.marks
        positions = None if used.all() else np.flatnonzero(used)
        data = source if positions is None else take(source, positions)
        rows = cls(spec, source, data, positions, informative - count_rows(frame, used))
        if spec.family.positive and (rows.records.amount <= 0).any():
            name = source.layout.response
            demand = f"{quote(name)} must be above 0 in the {spec.family.name} family"
            raise rows.invalid(BadRows("positive", [name], demand, rows.records.amount <= 0))
        return rows

    def subset(self, marks: Array, spec: Specification) -> "ModelRows":
        """The marked rows, under a specification that may have other sampling weights."""
        # Compressed rows have a frequency that the specification's layout lacks.
        layout = self.data.layout if spec.layout == self.spec.layout else spec.layout
        data = trusted(self.frame.take(np.flatnonzero(marks)), layout)
        return replace(self, spec=spec, data=data, positions=np.flatnonzero(self.in_source(marks)))

    def __len__(self) -> int:
        return len(self.data)

    @property
    def frame(self) -> pd.DataFrame:
        return unpack(self.data)[0]

    @property
    def records(self) -> Records:
        return unpack(self.data)[1]

    @cached_property
    def groups(self) -> Groups | None:
        """The rows grouped by pattern, or None if they are not pooled."""
        if self.spec.pooled:
            return _sorted_groups(self.frame, distinct(*self.spec.predictors, self.spec.groups))
        if has_negative_weights(self.records):
            return None
        if not (self.spec.pools and worth_pooling(self.frame, self.spec.predictors)):
            return None
        groups = group(self.frame, self.spec.predictors)
        return groups if len(groups) < len(self) else None

    @cached_property
    def patterns(self) -> pd.DataFrame:
        """A frame with the predictors, and one row for each pattern."""
        if self.groups is None:
            return self.frame
        return self.frame[self.spec.predictors].take(self.groups.first)

    @property
    def counts(self) -> Array:
        """How many rows each pattern would be if expanded. Transforms are weighted by that."""
        has_exposure = isinstance(self.spec.layout, ExposureLayout)
        if self.spec.pooled and has_exposure and self.groups is not None:
            # Aggregating changes the number of such records, and a pooled fit must not change.
            return np.ones(len(self.groups))
        sizes = product(self.records.frequency, self.records.size)
        if self.groups is not None:
            return self.groups.sum(sizes)
        return np.broadcast_to(1.0, len(self)) if sizes is None else sizes.astype(float)

    @cached_property
    def record_response(self) -> Response:
        """The response of one record of each used row."""
        return Response.of_records(self.records)

    @cached_property
    def response(self) -> Response:
        """The response of each pattern."""
        with np.errstate(all="ignore"):
            response = self.response_of(self.records)
            weight = response.total_weight
            if not (np.isfinite(weight @ response.y).all() and weight.all()):
                raise TooLarge("The weights overflow or underflow a float.\nHint: use other units.")
        return response

    def response_of(self, records: Records) -> Response:
        """The response of each pattern, from these records of the used rows."""
        if self.spec.family.pools and not has_negative_weights(records):
            return Response.pooled(records, self.groups)
        return Response.of_records(records)

    def pool(self, values: Array) -> Array:
        """Sum the values of each pattern's rows, along the last axis."""
        return values if self.groups is None else _along_rows(self.groups.sum, values)

    def spread(self, values: Array) -> Array:
        """Give each row its pattern's value, along the last axis."""
        return values if self.groups is None else _along_rows(self.groups.spread, values)

    def in_source(self, marks: Array) -> Array:
        """Turn marks on the used rows into marks on the rows of `source`."""
        if self.positions is None:
            return marks
        result = np.zeros(len(self.source), bool)
        result[self.positions] = marks
        return result

    def invalid(self, *faults: BadRows) -> InvalidData:
        """The error for faults in the used rows, with their positions in `source`."""
        for fault in faults:
            fault.marks = self.in_source(fault.marks)
        return invalid_rows(unpack(self.source)[0], self.source.layout, faults)

    @contextmanager
    def reporting_rows(self) -> Iterator[None]:
        """Turn a `BadRows` that marks patterns into an `InvalidData` that names their rows."""
        try:
            yield
        except BadRows as fault:
            fault.marks = self.spread(fault.marks)
            raise self.invalid(fault) from None


def has_negative_weights(records: Records) -> bool:
    """Whether a sampling weight is negative, as a replicate weight may be.

    Such rows are never pooled: their weights could cancel while their responses do not.
    """
    return records.sampling is not None and bool(records.sampling.min(initial=0) < 0)


def _sorted_groups(frame: pd.DataFrame, columns: list[str]) -> Groups:
    """Groups in the order of their values, so that the order of the rows does not matter."""
    groups = group(frame, columns)
    if len(groups) == 1:
        return groups
    keys = []
    for name in reversed(columns):  # lexsort sorts by its last key first.
        values = frame[name].take(groups.first)
        if values.dtype.kind in "biuf":
            keys.append(values.to_numpy())
        else:
            keys.append(pd.Index(level_order(values)).get_indexer(pd.Index(values)))
    return Groups(groups.codes, len(groups), groups.first[np.lexsort(keys)])


def _along_rows(function: Callable[[Array], Array], values: Array) -> Array:
    """Apply a function of one-dimensional arrays along the last axis."""
    results = [function(each) for each in values.reshape(-1, values.shape[-1])]
    stacked = results[0] if len(results) == 1 else np.array(results)
    return stacked.reshape(*values.shape[:-1], -1)


def report_rows(
    batches: Batches[Item], marked: Callable[[Item], tuple[ModelRows, Array]]
) -> Report | None:
    """A report of the rows that `marked` marks in each batch, or None if it marks none.

    Each batch raises `InvalidData`, because the engines merge those errors across batches and
    number their rows as the source does.
    """
    try:
        batches.fold(partial(_refuse, marked), add)
    except InvalidData as error:
        report: Report = error.report
        return report
    return None


def _refuse(marked: Callable[[Item], tuple[ModelRows, Array]], batch: Item) -> None:
    rows, marks = marked(batch)
    if marks.any():
        layout = rows.spec.layout
        shown = [name for name in layout.columns if name not in layout.design_columns[1:]]
        raise rows.invalid(BadRows("cited", shown, "", marks))
