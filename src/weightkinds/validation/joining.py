"""Add covariates from a table of keys, without copying or losing a record."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import cell, listing
from weightkinds.errors import InvalidLayout
from weightkinds.layouts import Layout
from weightkinds.rules.violation import BadRows
from weightkinds.validation.columns import as_names, require_columns
from weightkinds.validation.frames import Frame, to_pandas
from weightkinds.validation.report import invalid_rows
from weightkinds.validation.subsets import subset

Unmatched: TypeAlias = Literal["raise", "missing", "drop"]


def joined(
    frame: pd.DataFrame,
    layout: Layout,
    informative: Array,
    table: Frame,
    on: str | Sequence[str],
    unmatched: Unmatched,
) -> pd.DataFrame:
    """A row that is not `informative` is as good as absent, and needs no match."""
    if unmatched not in get_args(Unmatched):
        choices = listing(get_args(Unmatched))
        raise InvalidLayout(f"unmatched= is one of {choices}, not {cell(unmatched)}.")
    other = to_pandas(table)
    keys = as_names(on)
    added = _added_columns(frame, other, keys)

    complete = other[keys].notna().all(axis="columns").to_numpy()
    if (repeated := other.duplicated(keys, keep=False).to_numpy() & complete).any():
        demand = f"the joined table cannot repeat a key {listing(keys)}, which would copy records"
        hint = "these rows are the joined table's. Reduce it to one row for each key."
        raise invalid_rows(other, layout, [BadRows("distinct-key", keys, demand, repeated, hint)])
    other = other[complete]

    places = _keys(other, keys).get_indexer(_keys(frame, keys))
    found = places >= 0
    lost = ~found & informative
    if lost.any() and (unmatched == "raise" or not found.any()):
        demand = f"the joined table must have each row's {listing(keys)}"
        hint = 'to keep such rows pass unmatched="missing", and to set them aside unmatched="drop".'
        if not found.any():
            ours, theirs = (listing(each[keys].dtypes) for each in (frame, other))
            hint = f"no key matches. Their type is {ours} here, and {theirs} in the joined table."
        raise invalid_rows(frame, layout, [BadRows("matched-key", keys, demand, lost, hint)])
    if unmatched == "drop":
        frame = subset(frame, layout, found)
        places = places if layout.survey else places[found]
    columns = pd.DataFrame({name: _take(other[name], places) for name in added}, copy=False)
    return pd.concat([frame, columns.set_axis(frame.index)], axis="columns") if added else frame


def _added_columns(frame: pd.DataFrame, other: pd.DataFrame, keys: list[Any]) -> list[Any]:
    if not keys:
        raise InvalidLayout("on= must name at least one column.")
    require_columns(frame, keys, "The dataset")
    require_columns(other, keys, "The joined table")
    if repeated := other.columns[other.columns.duplicated()].tolist():
        raise InvalidLayout(f"The joined table has more than one column {listing(repeated)}.")
    added = [name for name in other.columns.tolist() if name not in keys]
    if shared := [name for name in added if name in frame.columns]:
        raise InvalidLayout(
            f"Both tables have the column {listing(shared)}, which is not a key.\n"
            "Hint: add it to on=, or rename or remove it in the joined table."
        )
    return added


def _keys(frame: pd.DataFrame, keys: list[Any]) -> "pd.Index[Any]":
    return pd.Index(frame[keys[0]]) if len(keys) == 1 else pd.MultiIndex.from_frame(frame[keys])


def _take(column: "pd.Series[Any]", places: Array) -> "pd.Series[Any]":
    """Missing at -1. Integers and booleans become nullable then, so no identifier is rounded."""
    if column.dtype.kind in "biu" and (places < 0).any():
        column = column.convert_dtypes()
    return column.reset_index(drop=True).reindex(places).reset_index(drop=True).copy()
