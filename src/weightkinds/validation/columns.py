"""Choose and add covariates. A role column is never touched."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from weightkinds.display import counted, kind_of, quote, suggestion
from weightkinds.errors import InvalidLayout
from weightkinds.layouts import Layout
from weightkinds.validation.frames import to_pandas
from weightkinds.validation.ownership import copy_frame, read_only


def as_names(names: Any) -> list[Any]:
    """The name of one column, or those of several, as a list without repeats."""
    given = list(names) if pd.api.types.is_list_like(names) else [names]
    for name in given:
        if not pd.api.types.is_hashable(name):
            raise InvalidLayout(f"Expected the name of a column, not {kind_of(name)}.")
    return list(dict.fromkeys(given))


def require_columns(frame: pd.DataFrame, names: Sequence[Any], whose: str) -> None:
    known = frame.columns.tolist()
    for name in names:
        if name not in known:
            raise InvalidLayout(f"{whose} has no column {quote(name)}.\n{suggestion(name, known)}")


def selected(frame: pd.DataFrame, layout: Layout, covariates: Sequence[Any]) -> pd.DataFrame:
    names = as_names(covariates)
    require_columns(frame, names, "The dataset")
    roles = [name for name in frame.columns.tolist() if name in layout.columns]
    return frame[[name for name in names if name not in roles] + roles]


def assigned(frame: pd.DataFrame, layout: Layout, covariates: Mapping[str, Any]) -> pd.DataFrame:
    result = frame.copy(deep=False)
    for name, value in covariates.items():
        if name in layout.columns:
            raise InvalidLayout(
                f"{quote(name)} is a role column of {layout!r}, which assign never changes.\n"
                "Hint: change it in the .frame, and validate that."
            )
        values = value(read_only(result)) if callable(value) else value
        if pd.api.types.is_scalar(values):
            values = pd.Series(values, frame.index)
        column = copy_frame(as_column(values, frame.index, quote(name)).to_frame(name))
        if name in result.columns:
            result[name] = column[name]
        else:
            # Inserting would make pandas warn of a table with many replicate weights.
            result = pd.concat([result, column], axis="columns")
    return result


def as_column(values: Any, index: "pd.Index[Any]", subject: str) -> "pd.Series[Any]":
    """One value for each row: by label from a pandas Series, and else by position."""
    if isinstance(values, pd.Series):
        if values.index.equals(index):
            return values.set_axis(index)
        if values.index.is_unique and index.isin(values.index).all():
            if values.index.equals(pd.RangeIndex(len(index))):
                raise InvalidLayout(
                    f"{subject} is a Series numbered 0, 1, 2 and so on, and the rows have those "
                    "labels in another order, so it could be meant either way.\n"
                    "Hint: pass its .to_numpy() by position, or .loc[data.frame.index] by label."
                )
            return values.reindex(index)
        raise InvalidLayout(
            f"{subject} is a Series whose index does not give one value for each row.\n"
            "Hint: compute it from the dataset's .frame, or pass its .to_numpy()."
        )
    column: pd.Series[Any]
    if isinstance(values, pa.Array | pa.ChunkedArray):
        column = to_pandas(pa.table({"values": values})).iloc[:, 0]
    elif hasattr(values, "__arrow_c_stream__") and hasattr(values, "to_frame"):
        column = to_pandas(values.to_frame()).iloc[:, 0]
    elif isinstance(values, Sequence) or (hasattr(values, "dtype") and np.ndim(values) == 1):
        column = pd.Series(values, copy=False)
    else:
        shape = f" of shape {values.shape}" if hasattr(values, "shape") else ""
        raise InvalidLayout(
            f"{subject} must hold one value for each row, not {kind_of(values)}{shape}."
        )
    if len(column) != len(index):
        raise InvalidLayout(
            f"{subject} has {counted(len(column), 'value')}, for {counted(len(index), 'row')}."
        )
    return column.set_axis(index)
