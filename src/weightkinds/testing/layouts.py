"""The checks of a layout."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from weightkinds.conversion import aggregate, convert, equivalent, expand
from weightkinds.display import quote
from weightkinds.errors import InexactConversion
from weightkinds.io import read, write
from weightkinds.layouts import Layout
from weightkinds.records import Amounts, Events, Records, or_ones
from weightkinds.testing.checks import Check, Laws, Nonconforming, close, collect_checks, run_all
from weightkinds.testing.tables import given_tables, small_tables
from weightkinds.validation import Dataset, check, validate

_AWKWARD = (-1.0, 0.0, 0.5, 1.0, 2.0, 1e6, np.nan, np.inf)


def layout_checks(
    data: Dataset[Layout], *, rtol: float = 1e-6, waive: Mapping[str, str] | None = None
) -> list[Check]:
    """Every check for a layout, to parametrise a test with.

    Args:
        data: A small dataset of that layout.
        rtol: How nearly its records must agree after a round trip.
        waive: The laws that do not apply, by name, each with the reason.

    Returns:
        The checks. Calling one raises `FitterError` if the layout fails it.

    Raises:
        InvalidOption: If `data` is no dataset, or `waive` names no law or gives no reason.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> print(wk.testing.layout_checks(data)[0])
    binomial: is stored and read back
    """
    (table,) = given_tables([data], "1", None)
    return collect_checks([(data.layout.kind, _laws(table.data, rtol))], waive)


def check_layout(data: Dataset[Layout], **options: Any) -> None:
    """Run `layout_checks`, and raise one `FitterError` that says what is probably wrong.

    Args:
        data: A small dataset of the layout.
        **options: As in `layout_checks`.

    Raises:
        FitterError: If any check fails.

    >>> wk.testing.check_layout(wk.validate(pd.DataFrame({"y": [3, 0, 5]}), wk.Count("y")))
    """
    checks = layout_checks(data, **options)
    run_all(f"The layout {quote(data.layout.kind)}", checks)


def _laws(data: Dataset[Layout], rtol: float) -> Laws:
    yield "is stored and read back", partial(_stored, data)
    yield "its columns give back its records", partial(_round_trip, data, rtol)
    yield "each row stands alone", partial(_row_by_row, data, rtol)
    yield "its rules stop impossible records", partial(_rules, data)
    if not data.layout.survey:
        yield "expands and aggregates exactly, if at all", partial(_conversions, data)
        yield "refuses records that it cannot hold", partial(_holds, data.layout)


def _stored(data: Dataset[Layout]) -> None:
    with TemporaryDirectory() as folder:
        write(data, path := Path(folder, "table.parquet"))
        layouts = [Layout.from_toml(data.layout.to_toml()), read(path).layout]
    if any(layout != data.layout for layout in layouts):
        raise Nonconforming(
            "It is read back as another layout. Give its class a kind of its own, and keep each "
            "setting as text, a number, a boolean or a tuple of those."
        )


def _round_trip(data: Dataset[Layout], rtol: float) -> None:
    layout, frame = data.layout, data.frame
    records = layout.decode(frame)
    back = validate(frame.assign(**layout.encode(records)), layout)
    if not _same(records, layout.decode(back.frame), rtol):
        raise Nonconforming(
            "to_columns does not undo to_records, so a conversion changes the data."
        )


def _row_by_row(data: Dataset[Layout], rtol: float) -> None:
    records = data.layout.decode(data.frame)
    for rows in (slice(None, 1), slice(1, None), slice(None, None, -1)):
        if not _same(records.take(rows), data.layout.decode(data.frame[rows]), rtol):
            raise Nonconforming(
                "to_records gives a row another record among other rows, so a streamed file would "
                "differ from one in memory."
            )


def _rules(data: Dataset[Layout]) -> None:
    """Spoil one cell at a time. Whatever the rules let pass must be a record of its kind."""
    layout = data.layout
    for name in layout.number_columns:
        for value in _AWKWARD:
            column = data.frame[name].to_numpy(float, na_value=np.nan, copy=True)
            column[0] = value
            frame = data.frame.assign(**{name: column})
            if check(frame, layout) and not _possible(validate(frame, layout)):
                raise Nonconforming(
                    f"It accepts {quote(name)} = {value:g} in the first row, which gives an "
                    "impossible record. Narrow the column's Role, or add a rule in row_rules."
                )


def _possible(data: Dataset[Layout]) -> bool:
    with np.errstate(all="ignore"):
        records = data.layout.decode(data.frame)
    amount, weight = records.amount, or_ones(records.weight, len(records))
    demands = [np.isfinite(amount), np.isfinite(weight), weight >= 0]
    if isinstance(records, Events | Amounts):
        demands += [amount >= 0, (weight > 0) | (amount == 0)]
    counts = amount if isinstance(records, Events) else records.outcome_counts
    if counts is not None:
        demands += [counts >= 0, counts == np.rint(counts)]
    return all(demand.all() for demand in demands)


def _conversions(data: Dataset[Layout]) -> None:
    for form in (expand, aggregate):
        with suppress(InexactConversion):
            if not equivalent(data, form(data)):
                raise Nonconforming(f"{form.__name__} changes what the table says.")


def _holds(layout: Layout) -> None:
    for table in small_tables():
        source = table.with_rows(table.data.frame[list(table.data.layout.columns)]).data
        with suppress(InexactConversion):
            if not equivalent(source, convert(source, layout)):
                raise Nonconforming(
                    f"Converting {source.layout!r} to it changes what the table says. to_columns "
                    "must raise weightkinds.records.refuse(...) for what it has no column for."
                )


def _same(a: Records, b: Records, rtol: float) -> bool:
    ours, theirs = a.arrays(), b.arrays()
    return ours.keys() == theirs.keys() and all(close(ours[k], theirs[k], rtol) for k in ours)
