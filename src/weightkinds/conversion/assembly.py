"""Put the columns of a result together."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import BLOCK_ROWS, CACHED_ROWS, Array, empty, in_parallel
from weightkinds.layouts import Layout
from weightkinds.records.base import refuse


def assemble(
    columns: Mapping[Any, Any], order: Sequence[Any], rows: int | None = None
) -> pd.DataFrame:
    """A frame with the columns that `order` names in that order, and then the new ones.

    `rows` is needed only if there may be no column.
    """
    if not columns:
        return pd.DataFrame(index=pd.RangeIndex(rows or 0), columns=pd.Index([], dtype="str"))
    known = set(order)
    names = [name for name in order if name in columns]
    names += [name for name in columns if name not in known]
    # Saying the type stops pandas from turning objects into text or dates.
    series = {
        place: pd.Series(array, dtype=object, copy=False) if _holds_objects(array) else array
        for place, array in enumerate(columns[name] for name in names)
    }
    frame = pd.DataFrame(series, copy=False)
    frame.columns = pd.Index(names, tupleize_cols=False)
    return frame


def take_rows(frame: pd.DataFrame, names: Sequence[Any], rows: Array) -> dict[Any, Any]:
    """The values of these columns at these positions, as an array for each name."""
    # Taking rows releases the interpreter's lock, so threads help if there are many.
    each = in_parallel if len(rows) > CACHED_ROWS else map
    taken = each(lambda array: array.take(rows), [frame[name].array for name in names])
    return dict(zip(names, taken, strict=True))


def _holds_objects(array: Any) -> bool:
    if isinstance(array.dtype, pd.ArrowDtype):
        return False
    return bool(getattr(array.dtype, "numpy_dtype", array.dtype) == np.dtype(object))


def concatenate(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Stack frames, keeping a categorical column so even where the frames' levels differ."""
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    for name in frames[0]:
        types = [frame[name].dtype for frame in frames]
        levels = [each.categories for each in types if isinstance(each, pd.CategoricalDtype)]
        if len(levels) == len(types) and not all(levels[0].equals(each) for each in levels):
            union = merged_levels(levels)
            frames = [frame.copy(deep=False) for frame in frames]
            for frame in frames:
                frame[name] = frame[name].cat.set_categories(union)
    names = frames[0].columns
    alike = names.is_unique and all(names.equals(frame.columns) for frame in frames)
    if sum(map(len, frames)) <= BLOCK_ROWS or names.empty or not alike:
        return pd.concat(frames, ignore_index=True)
    columns = in_parallel(_stacked, ([frame[name] for frame in frames] for name in names))
    return assemble(dict(enumerate(columns)), []).set_axis(names, axis="columns")


def _stacked(pieces: Sequence["pd.Series[Any]"]) -> Any:
    """`pd.concat` has one thread, and spends most of its time on page faults."""
    dtype = pieces[0].dtype
    if not isinstance(dtype, np.dtype) or any(piece.dtype != dtype for piece in pieces):
        return pd.concat([piece.to_frame(0) for piece in pieces], ignore_index=True)[0].array
    values = empty(sum(map(len, pieces)), dtype)
    return np.concatenate([piece.to_numpy() for piece in pieces], out=values)


def merged_levels(lists: Sequence["pd.Index[Any]"]) -> "pd.Index[Any]":
    """The levels of several tables, in order of appearance; sorted if each table's are."""
    levels = lists[0].append(list(lists[1:])).unique()
    if all(each.is_monotonic_increasing and each.dtype == levels.dtype for each in lists):
        with suppress(TypeError):
            return levels.sort_values()
    return levels


def refuse_sampling(layout: Layout, verb: str) -> None:
    """Refuse to merge or to repeat the rows of a survey."""
    if layout.survey:
        instead = "fit the rows as they are"
        if len(layout.design_columns) == 1:
            instead += ", with cluster= and strata= if the design has them"
        raise refuse(
            f"{verb} rows with sampling weights",
            "a survey weight counts neither copies nor trials, and the errors depend on each "
            "sampled row, so merging rows would lose the design and repeating them would invent "
            "respondents",
            instead,
        )
