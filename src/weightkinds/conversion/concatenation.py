"""`concat`: stack datasets."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from weightkinds.conversion.assembly import assemble, merged_levels
from weightkinds.conversion.converting import convert
from weightkinds.display import kind_of, listing, quote
from weightkinds.errors import InexactConversion, InvalidLayout, WeightKindsError
from weightkinds.layouts import Layout
from weightkinds.layouts.outcome_matching import require_same_outcomes
from weightkinds.layouts.rows import paired_responses
from weightkinds.records.base import refuse
from weightkinds.rules.numbers import LARGEST_COUNT
from weightkinds.validation import Dataset, validate
from weightkinds.validation.dataset import L, require_dataset
from weightkinds.validation.frames import from_arrow

Column: TypeAlias = "pd.Series[Any]"

_RETYPE = "give it one type in every table, with assign"
_KINDS = {
    "string": "text",
    "integer": "numbers",
    "floating": "numbers",
    "mixed-integer-float": "numbers",
    "boolean": "booleans",
    "date": "dates",
    "datetime64": "times",
    "timedelta64": "durations",
}


def concat(datasets: Iterable[Dataset[L]]) -> Dataset[L]:
    """Stack datasets, converting each exactly to the layout of the first.

    All must have the same covariates, each of one kind throughout. What would change a value or
    a claim raises `InexactConversion`. The result has a fresh index.

    >>> monday = wk.validate(pd.DataFrame({"y": [3], "n": [9]}), wk.Binomial("y", trials="n"))
    >>> tuesday = wk.validate(pd.DataFrame({"p": [0.5], "m": [4]}), wk.Proportion("p", trials="m"))
    >>> wk.concat([monday, tuesday]).frame
       y  n
    0  3  9
    1  2  4
    """
    if isinstance(datasets, str | pd.DataFrame) or not isinstance(datasets, Iterable):
        raise InvalidLayout(f"concat takes a list of datasets, not {kind_of(datasets)}.")
    parts = list(datasets)
    if not parts:
        raise InvalidLayout("concat needs at least one dataset.")
    for place, part in enumerate(parts):
        require_dataset(part)
        _require_same_covariates(parts[0], part, place)
    layout = parts[0].layout
    frames = [_in_layout(part, layout).frame for part in parts]
    labels = {*parts[0].covariates, *layout.design_columns}
    stacked = {}
    for name in frames[0]:
        columns = [frame[name] for frame in frames]
        try:
            stacked[name] = pd.concat(_alike(columns) if name in labels else columns).array
        except WeightKindsError:
            raise
        except ValueError as error:
            raise _unlike(columns[0], "no one type holds all of its values", _RETYPE) from error
    # Some rules span rows, and the layout chooses how its columns are stored.
    return validate(assemble(stacked, list(stacked), sum(map(len, frames))), layout, copy=False)


def _require_same_covariates(first: Dataset[Layout], other: Dataset[Layout], place: int) -> None:
    for has, lacks, sides in ((first, other, (0, place)), (other, first, (place, 0))):
        if lone := [name for name in has.covariates if name not in lacks.covariates]:
            raise refuse(
                "stack tables whose covariates differ",
                f"table {sides[0]} has {listing(lone)}, but table {sides[1]} does not",
                "keep the shared covariates with select, or add the others with assign",
            )


def _in_layout(data: Dataset[Layout], layout: Layout) -> Dataset[Layout]:
    """`convert` may rename outcomes when asked to. Here nobody has asked."""
    if data.layout == layout:
        return data
    converted = convert(data, layout)
    for ours, theirs in paired_responses(layout, data.layout).values():
        require_same_outcomes(ours, theirs)
    return converted


def _alike(columns: Sequence[Column]) -> list[Column]:
    """The pieces of a column, in types that stack without changing a value or its meaning."""
    columns = [_decoded(column) for column in columns]
    filled = {place: column for place, column in enumerate(columns) if column.notna().any()}
    start, model = next(iter(filled.items()), (0, columns[0]))
    for place, column in filled.items():
        if (ours := kind_held(model)) != (theirs := kind_held(column)):
            why = f"table {start} has {ours} there, but table {place} has {theirs}"
            raise _unlike(model, why, _RETYPE)
    # A piece with no values has no type of its own.
    columns = [
        column if place in filled or column.dtype == model.dtype else _missing(model, len(column))
        for place, column in enumerate(columns)
    ]
    _require_exact_integers(columns)
    if isinstance(model.dtype, pd.CategoricalDtype):
        return _same_levels(columns, model.dtype)
    if kind_held(model) == "text":
        return [column.astype(model.dtype) for column in columns]
    if isinstance(model.dtype, pd.DatetimeTZDtype):
        return [column.dt.tz_convert(model.dtype.tz) for column in columns]
    return list(columns)


def _decoded(column: Column) -> Column:
    """An Arrow dictionary as a categorical, whose levels can be merged."""
    stored = getattr(column.dtype, "pyarrow_dtype", None)
    if stored is None or not pa.types.is_dictionary(stored):
        return column
    decoded = from_arrow(pa.table({"values": pa.array(column)}))["values"]
    decoded.name = column.name
    return decoded


def _missing(like: Column, rows: int) -> Column:
    nullable = like.iloc[:1].convert_dtypes() if like.dtype.kind in "biu" else like
    return nullable.iloc[:0].reindex(range(rows))


def _require_exact_integers(columns: Sequence[Column]) -> None:
    """Integers become floats beside floats, and so do signed and unsigned ones together."""
    pieces = [c.cat.categories if isinstance(c.dtype, pd.CategoricalDtype) else c for c in columns]
    if len({piece.dtype.kind for piece in pieces}) == 1:
        return
    whole = [piece.dropna() for piece in pieces if piece.dtype.kind in "iu"]
    if any(len(each) and max(int(each.max()), -int(each.min())) > LARGEST_COUNT for each in whole):
        raise _unlike(columns[0], "its integers past 2^53 would be rounded to floats", _RETYPE)


def kind_held(column: Column) -> str:
    """What a column holds, in words. Categories of text are text: both are factors."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        kind = kind_held(column.dtype.categories.to_series())
        return kind if kind == "text" else f"categories of {kind}"
    inferred = pd.api.types.infer_dtype(column)
    zoned = getattr(getattr(column.dtype, "pyarrow_dtype", column.dtype), "tz", None) is not None
    kind = _KINDS.get(inferred, f"{inferred} values")
    return f"{kind} with a zone" if zoned else kind


def _same_levels(columns: Sequence[Column], dtype: pd.CategoricalDtype) -> list[Column]:
    columns = [column.astype("category") for column in columns]
    levels = merged_levels([dtype.categories, *(column.cat.categories for column in columns)])
    if dtype.ordered:
        levels = dtype.categories
        for column in columns:
            known = levels.get_indexer(column.cat.remove_unused_categories().cat.categories)
            if (known < 0).any() or (column.cat.ordered and (known[1:] < known[:-1]).any()):
                why = "its levels are ordered, and the tables do not agree on them"
                raise _unlike(column, why, "give it the same categories in every table")
    return [column.cat.set_categories(levels, dtype.ordered) for column in columns]


def _unlike(column: Column, why: str, instead: str) -> InexactConversion:
    return refuse(f"stack the column {quote(column.name)}", why, instead)
