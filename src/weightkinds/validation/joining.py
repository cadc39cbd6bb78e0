"""Add covariates from a table of keys, without copying or losing a record."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import cell, listing, quote
from weightkinds.errors import InvalidLayout, InvalidOption
from weightkinds.expressions.logic import is_missing
from weightkinds.expressions.same_value import shared_codes
from weightkinds.layouts import Layout
from weightkinds.rules.violation import BadRows
from weightkinds.validation.columns import as_names, require_columns
from weightkinds.validation.frames import Frame, index_as_columns, to_pandas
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
    """The frame with the table's other columns, matched on the keys `on`.

    A row that is not `informative`, such as one with a weight of 0, needs no match.
    """
    if unmatched not in get_args(Unmatched):
        choices = listing(get_args(Unmatched))
        raise InvalidOption(f"unmatched= is one of {choices}, not {cell(unmatched)}.")
    other = index_as_columns(to_pandas(table))
    keys = as_names(on)
    added = _added_columns(frame, other, keys)

    our_codes, their_codes = _key_codes(frame, other, keys, layout)
    complete = their_codes >= 0
    repeated = pd.Index(their_codes).duplicated(keep=False) & complete
    if repeated.any():
        demand = f"the joined table cannot repeat a key {listing(keys)}, which would copy records"
        hint = "these rows are the joined table's. Reduce it to one row for each key."
        raise invalid_rows(other, layout, [BadRows("distinct-key", keys, demand, repeated, hint)])
    other = other[complete]

    places = pd.Index(their_codes[complete]).get_indexer(pd.Index(our_codes))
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
        raise InvalidOption("on= must name at least one column.")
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


def _key_codes(
    frame: pd.DataFrame, other: pd.DataFrame, keys: list[Any], layout: Layout
) -> list[Array]:
    """For each table, a code for each row's key. It is -1 where a part of the key is missing."""
    combined = np.zeros(len(frame) + len(other), np.int64)
    complete = np.ones(len(combined), bool)
    for key in keys:
        try:
            ours, theirs = shared_codes(frame[key], other[key])
        except (TypeError, NotImplementedError) as error:
            raise InvalidLayout(
                f"The column {quote(key)} cannot be a key, because its cells are not single values."
            ) from error
        _require_readable(frame, key, ours, layout)
        _require_readable(other, key, theirs, layout)
        codes = np.concatenate([ours, theirs])
        complete &= codes >= 0
        # Numbering the pairs again keeps the codes small enough for the next product.
        combined = pd.factorize(combined * (codes.max(initial=0) + 2) + codes)[0]
    return np.split(np.where(complete, combined, -1), [len(frame)])


def _require_readable(table: pd.DataFrame, key: Any, codes: Array, layout: Layout) -> None:
    """Refuse text that is matched with dates or times, but does not clearly stand for one."""
    unreadable = (codes < 0) & ~is_missing(table[key])
    if unreadable.any():
        demand = f"the text in {quote(key)} must have just one reading as the other table's key"
        hint = 'convert the column, or write a date with its year first, as in "2024-01-31".'
        raise invalid_rows(table, layout, [BadRows("matched-key", [key], demand, unreadable, hint)])


def _take(column: "pd.Series[Any]", places: Array) -> "pd.Series[Any]":
    """The cells at `places`, and a missing value where a place is -1."""
    # Integers and booleans become nullable, because floats would round long identifiers.
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu" and (places < 0).any():
        column = column.convert_dtypes()
    return column.reset_index(drop=True).reindex(places).reset_index(drop=True).copy()
