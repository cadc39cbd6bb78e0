"""Choose and add covariates. The layout's own columns are never changed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from weightkinds.display import counted, kind_of, quote
from weightkinds.errors import InvalidLayout
from weightkinds.layouts import Layout
from weightkinds.rules.violation import absent_column_hint
from weightkinds.validation.frames import to_pandas
from weightkinds.validation.ownership import copy_frame, read_only


def as_names(names: Any) -> list[Any]:
    """The name of one column, or the names of several, as a list without repeats."""
    given = list(names) if pd.api.types.is_list_like(names) else [names]
    for name in given:
        if not pd.api.types.is_hashable(name):
            raise InvalidLayout(f"Expected the name of a column, not {kind_of(name)}.")
    return list(dict.fromkeys(given))


def require_columns(frame: pd.DataFrame, names: Sequence[Any], whose: str) -> None:
    """Raise `InvalidLayout` unless the frame, called `whose` in the message, has these columns."""
    known = frame.columns.tolist()
    known_set = set(known)
    for name in names:
        if name not in known_set:
            hint = absent_column_hint(name, known)
            raise InvalidLayout(f"{whose} has no column {quote(name)}.\n{hint}")


def selected(frame: pd.DataFrame, layout: Layout, covariates: Sequence[Any]) -> pd.DataFrame:
    """These covariates, followed by the layout's columns."""
    names = as_names(covariates)
    require_columns(frame, names, "The dataset")
    roles = set(layout.columns)
    chosen = [name for name in names if name not in roles]
    return frame[chosen + [name for name in frame.columns.tolist() if name in roles]]


def assigned(frame: pd.DataFrame, layout: Layout, covariates: Mapping[str, Any]) -> pd.DataFrame:
    """The frame with these covariates added or replaced. A function sees the ones before it."""
    roles = set(layout.columns)
    new = _NewColumns(frame)
    for name, value in covariates.items():
        if name in roles:
            raise InvalidLayout(
                f"{quote(name)} is a role column of {layout!r}, which assign never changes.\n"
                "Hint: change it in the .frame, and validate that."
            )
        values = value(read_only(new.frame())) if callable(value) else value
        if pd.api.types.is_scalar(values):
            values = pd.Series(values, frame.index)
        new.add(name, as_column(values, frame.index, quote(name)))
    return new.frame()


class _NewColumns:
    """Collects copies of new columns for a frame.

    Each operation of pandas takes time for every block of a frame, and inserting a column adds
    a block. So the columns are joined in batches, and batches of a like size are merged.
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        self._original = frame
        self._waiting: dict[str, pd.Series[Any]] = {}
        self._batches: list[pd.DataFrame] = []
        self._replaced: list[str] = []

    def add(self, name: str, column: "pd.Series[Any]") -> None:
        self._waiting[name] = column
        if name in self._original.columns:
            self._replaced.append(name)

    def frame(self) -> pd.DataFrame:
        """The original frame, with every column that was added so far."""
        if self._waiting:
            parts = [pd.DataFrame(self._waiting, self._original.index, copy=False)]
            width = len(self._waiting)
            while self._batches and self._batches[-1].shape[1] <= width:
                width += self._batches[-1].shape[1]
                parts.insert(0, self._batches.pop())
            self._batches.append(copy_frame(pd.concat(parts, axis="columns")))
            self._waiting = {}
        if not self._replaced:
            return pd.concat([self._original, *self._batches], axis="columns")
        kept = self._original.drop(columns=self._replaced)
        result = pd.concat([kept, *self._batches], axis="columns")
        return result[self._original.columns.append(result.columns).unique()]


def as_column(values: Any, index: "pd.Index[Any]", subject: str) -> "pd.Series[Any]":
    """One value for each row. A pandas Series is matched by label, anything else by position."""
    if isinstance(values, pd.Series):
        return _aligned(values, index, subject)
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


def _aligned(values: "pd.Series[Any]", index: "pd.Index[Any]", subject: str) -> "pd.Series[Any]":
    if values.index.equals(index):
        return values.set_axis(index)
    if not (values.index.is_unique and index.isin(values.index).all()):
        raise InvalidLayout(
            f"{subject} is a Series whose index does not give one value for each row.\n"
            "Hint: compute it from the dataset's .frame, or pass its .to_numpy()."
        )
    if values.index.equals(pd.RangeIndex(len(index))):
        raise InvalidLayout(
            f"{subject} is a Series numbered 0, 1, 2 and so on, and the rows have those "
            "labels in another order, so it could be meant either way.\n"
            "Hint: pass its .to_numpy() by position, or .loc[data.frame.index] by label."
        )
    return values.reindex(index)
