"""`aggregate` and `compress`: merge rows."""

from dataclasses import replace
from typing import Any, cast, overload

import numpy as np

from weightkinds.conversion.assembly import assemble, refuse_sampling, take_rows
from weightkinds.conversion.grouping.groups import group
from weightkinds.conversion.lazy import AnyTable, LazyTable
from weightkinds.conversion.lazy import Names as Names
from weightkinds.display import quote, suggestion
from weightkinds.errors import InvalidOption
from weightkinds.layouts import Amount, Binomial, Count, Layout, Multinomial, Rows, Summary
from weightkinds.layouts.categories import OutcomesLayout
from weightkinds.layouts.exposure import EventsLayout
from weightkinds.layouts.layout import fresh_name
from weightkinds.layouts.measurements import ValuesLayout
from weightkinds.layouts.trials import TrialsLayout
from weightkinds.validation import Dataset
from weightkinds.validation.columns import as_names
from weightkinds.validation.dataset import L, require_dataset, take, trusted, unpack


@overload
def aggregate(data: AnyTable[TrialsLayout], by: Names = None) -> Dataset[Binomial]: ...
@overload
def aggregate(data: AnyTable[EventsLayout], by: Names = None) -> Dataset[Count]: ...
@overload
def aggregate(data: AnyTable[ValuesLayout], by: Names = None) -> Dataset[Summary]: ...
@overload
def aggregate(data: AnyTable[OutcomesLayout], by: Names = None) -> Dataset[Multinomial]: ...
@overload
def aggregate(data: AnyTable[Amount], by: Names = None) -> Dataset[Amount]: ...
@overload
def aggregate(data: AnyTable[Rows], by: Names = None) -> Dataset[Rows]: ...
@overload
def aggregate(data: AnyTable[Layout], by: Names = None) -> Dataset[Layout]: ...
def aggregate(data: AnyTable[Layout], by: Names = None) -> Dataset[Layout]:
    """Pool the rows with equal covariates into one row that holds their sums.

    Args:
        data: A dataset or a `Scan`.
        by: The covariates to keep; all by default. The others are summed over, and lost.

    Returns:
        A row for each group, in order of first appearance. The layout is a `Binomial`, a
        `Multinomial`, a `Count`, an `Amount` or a `Summary`. `Rows` pool each response in this
        way, and with no response they are compressed.

    Raises:
        InexactConversion: The rows have sampling weights, precisions or known variances.
        InvalidOption: `by` names a column that is not a covariate.
        TooLarge: A total passes 2⁵³, or the largest float.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> wk.aggregate(data, by=[]).frame
         n  killed
    0  481     291
    """
    if not isinstance(data, Dataset) and isinstance(data, LazyTable):
        return data.aggregate(by)
    require_dataset(data)
    refuse_sampling(data.layout, "aggregate")
    keys = chosen_covariates(data, by)
    target = data.layout.aggregated(keys)
    frame, records = unpack(_without_absent_rows(data))
    groups = group(frame, keys)
    columns = take_rows(frame, keys, groups.first)
    kept = {*keys, *data.layout.columns}
    order = [name for name in frame.columns.tolist() if name in kept]
    columns |= target.encode(records.pooled(groups))
    return trusted(assemble(columns, order), target)


def compress(data: AnyTable[L], by: Names = None) -> Dataset[L]:
    """Merge identical rows into one row with a frequency. No statistic changes.

    Args:
        data: A dataset or a `Scan`.
        by: The covariates to keep; all by default. The others are lost.

    Returns:
        The distinct rows, in order of first appearance, in the same layout with a frequency.

    Raises:
        InexactConversion: The rows have sampling weights.
        InvalidOption: `by` names a column that is not a covariate.
        TooLarge: The total frequency passes 2⁵³.

    >>> data = wk.validate(pd.DataFrame({"y": [1, 0, 1]}), wk.Bernoulli("y"))
    >>> wk.compress(data).frame
       y  frequency
    0  1          2
    1  0          1
    """
    if not isinstance(data, Dataset) and isinstance(data, LazyTable):
        return cast(Dataset[L], data.compress(by))
    require_dataset(data)
    refuse_sampling(data.layout, "compress")
    kept = {*chosen_covariates(data, by), *data.layout.columns}
    frame, records = unpack(_without_absent_rows(data))
    names = [name for name in frame.columns.tolist() if name in kept]
    frequency = data.layout.frequency or fresh_name("frequency", names)
    keys = [name for name in names if name != frequency]
    groups = group(frame, keys)
    columns = take_rows(frame, keys, groups.first)
    columns[frequency] = records.counted(groups, None, "copies")
    return trusted(assemble(columns, names), replace(data.layout, frequency=frequency))


def _without_absent_rows(data: Dataset[L]) -> Dataset[L]:
    """The data without the rows whose frequency is 0."""
    frequency = unpack(data)[1].frequency
    return data if frequency is None or frequency.all() else take(data, np.flatnonzero(frequency))


def chosen_covariates(data: Dataset[Layout], names: Names) -> list[Any]:
    """The covariates that an option such as `by=` names; all of them for None."""
    covariates = data.covariates
    chosen = list(covariates) if names is None else as_names(names)
    for name in chosen:
        if name in data.layout.columns:
            raise InvalidOption(f"{quote(name)} is not a covariate: it is part of {data.layout!r}.")
        if name not in covariates:
            hint = suggestion(name, covariates, "covariates")
            raise InvalidOption(f"There is no covariate {quote(name)}.\n{hint}")
    return chosen
