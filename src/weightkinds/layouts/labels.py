"""What the layouts of two outcomes and of several share: labels, and groups cut by outcome."""

import re
from collections.abc import Sequence
from decimal import Decimal
from math import isfinite
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from weightkinds.blocks import Array, empty
from weightkinds.display import cell
from weightkinds.errors import InexactConversion, InvalidLayout
from weightkinds.layouts.declaration import brief
from weightkinds.layouts.layout import Layout
from weightkinds.records import Label, Outcomes, Records, Trials, refuse
from weightkinds.records.base import exact_total, or_ones
from weightkinds.rules.numbers import Numbers

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def plain_label(argument: str, label: object) -> Label:
    label = label.item() if isinstance(label, np.generic) else label
    if not isinstance(label, Label) or (isinstance(label, float) and not isfinite(label)):
        raise InvalidLayout(
            f"{argument} must be text, a finite number or a boolean, not {brief(label)}."
        )
    return label


def read_labels(column: "pd.Series[Any]", labels: Sequence[Label]) -> Numbers:
    """Each cell's place among the labels. A cell that is none of them is foreign."""
    codes = np.zeros(len(column), np.min_scalar_type(len(labels)))
    for place, label in enumerate(labels, 1):
        equal = column == label
        # Text that was read from a file has its accents composed.
        if isinstance(label, str) and (composed := normalize("NFC", label)) not in labels:
            equal |= column == composed
        codes += equal.to_numpy(bool, na_value=False) * codes.dtype.type(place)
    if codes.all():
        return Numbers(codes - 1)
    return Numbers(np.where(codes, codes - 1.0, np.nan), (codes == 0) & column.notna().to_numpy())


def write_labels(codes: Array, labels: Sequence[Label]) -> Any:
    return pd.Series(labels).array.take(codes.astype(np.int64, copy=False))


def name_of(label: Label) -> str | Decimal:
    """What 1, 1.0, True and the column "1" have in common, or "Yes" and "yes"."""
    text = normalize("NFC", str(label)).strip().casefold()
    text = {"false": "0", "true": "1"}.get(text, text)
    return Decimal(text) if _NUMBER.fullmatch(text) else text


def names(layout: Layout) -> list[str | Decimal]:
    return [name_of(label) for label in layout.outcomes if label is not None]


def places_of(target: Layout, source: Layout) -> list[int]:
    """Where each of the target's outcomes stands in the source: by name, or else by position."""
    ours, theirs = target.outcomes, source.outcomes
    if len(ours) != len(theirs):
        raise refuse(
            f"convert {len(theirs)} outcomes to {len(ours)}",
            f"an outcome would be {'lost' if len(ours) < len(theirs) else 'invented'}",
            "give both layouts the same outcomes",
        )
    for spelt in (str, name_of):
        known = {spelt(label): place for place, label in enumerate(theirs) if label is not None}
        found = [-1 if label is None else known.get(spelt(label), -1) for label in ours]
        if sorted(found) == list(range(len(ours))):
            return found
    # Where a layout says which is the success, its numbers are only codes, as in 0/1 beside 1/2.
    coded = Trials in (target.record_type, source.record_type)
    for place, (label, theirs_at) in enumerate(zip(ours, found, strict=True)):
        if label is None or theirs_at in (-1, place):
            continue
        if not coded or isinstance(name_of(label), str):
            lost = "would be given the counts of another outcome, and its own be lost"
            raise _unmatched(f"{cell(label)} {lost}")
    for layout in (target, source):
        if layout.record_type is Outcomes and names(layout) == [1, 0]:
            raise _unmatched(f"{cell(layout.outcomes[0])} would count as the failure")
    return list(range(len(ours)))


def _unmatched(why: str) -> InexactConversion:
    return refuse(
        "match outcomes by position, as their names differ",
        why,
        "list the outcomes in the same order. Of two, the second is the success",
    )


def cut_groups(
    records: Records, counts: Sequence[Array], keep_single: bool
) -> tuple[Array, Array | None]:
    """Cut each group of trials into a piece for each of these counts.

    Gives each piece's copies, and with `keep_single` marks the pieces to keep so that a group of
    one trial stays one row.
    """
    rows = len(records)
    copies = empty(len(counts) * rows, np.int64).reshape(rows, len(counts))
    for place, count in enumerate(counts):
        copies[:, place] = count
    kept = None
    if keep_single:
        is_group = or_ones(records.size, rows) != 1
        kept = ((copies > 0) | is_group[:, None]).ravel()
    if records.frequency is not None:
        exact_total(rows, records.frequency, records.size, what="trials")
        copies *= records.frequency[:, None]
    return copies.ravel(), kept
