"""What the layouts of two outcomes and of several share: labels, and splitting by outcome."""

from collections.abc import Sequence
from math import isfinite
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from weightkinds.blocks import Array, empty
from weightkinds.errors import InvalidLayout
from weightkinds.layouts.declaration import brief
from weightkinds.records import Label, Records
from weightkinds.records.base import exact_total, or_ones
from weightkinds.rules.numbers import Numbers


def plain_label(argument: str, label: object) -> Label:
    """An outcome's label as a plain Python value that TOML can store."""
    label = label.item() if isinstance(label, np.generic) else label
    if not isinstance(label, Label) or (isinstance(label, float) and not isfinite(label)):
        raise InvalidLayout(
            f"{argument} must be text, a finite number or a boolean, not {brief(label)}."
        )
    return label


def read_labels(column: "pd.Series[Any]", labels: Sequence[Label]) -> Numbers:
    """Each cell's position among the labels. A cell that is none of them is marked as foreign."""
    # The codes start at 1, so that 0 marks a cell that matches no label.
    codes = np.zeros(len(column), np.min_scalar_type(len(labels)))
    for place, label in enumerate(labels, 1):
        equal = column == label
        # Text that was read from a file has its accents composed.
        if isinstance(label, str) and (composed := normalize("NFC", label)) not in labels:
            equal |= column == composed
        # A product is several times as fast as assigning through a mask.
        codes += equal.to_numpy(bool, na_value=False) * codes.dtype.type(place)
    if codes.all():
        return Numbers(codes - 1)
    return Numbers(np.where(codes, codes - 1.0, np.nan), (codes == 0) & column.notna().to_numpy())


def write_labels(codes: Array, labels: Sequence[Label]) -> Any:
    """The label at each of these positions."""
    return pd.Series(labels).array.take(codes.astype(np.int64, copy=False))


def split_by_outcome(
    records: Records, counts: Sequence[Array], keep_single: bool
) -> tuple[Array, Array | None]:
    """Split each group of trials into one piece for each outcome.

    Args:
        records: The groups.
        counts: For each outcome, its count in each group.
        keep_single: Whether a group of one trial is to stay one row.

    Returns:
        The copies of each piece, and with `keep_single` a mask of the pieces to keep.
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
