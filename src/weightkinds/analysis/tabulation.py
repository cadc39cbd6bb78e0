"""What all tabulations share: divide the rows into groups, and lay out each variable's lines."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.analysis.units import Line, Units, UsedRows, add_note
from weightkinds.analysis.variables import Names, Variable, Variables, level_codes
from weightkinds.blocks import Array, in_parallel
from weightkinds.conversion.grouping.groups import group
from weightkinds.errors import InvalidOption, TooLarge, Unsupported
from weightkinds.glm.inference.tables import Table
from weightkinds.layouts.layout import fresh_name

_MAX_GROUPS = 100_000
_TYPES = {"variable": object, "level": object, "note": object, "n": int, "missing": int}
_BLANKS = {"level": None, "missing": 0, "note": ""}
_LABELS = ("variable", "level", "probability")


class Tabulation:
    """A dataset, in the groups that `by=` makes.

    Attributes:
        variables: The dataset's variables.
        keys: The columns of `by=`.
    """

    def __init__(self, variables: Variables, by: Names | None) -> None:
        self.variables = variables
        self.keys = variables.columns([] if by is None else by)
        self._grouped: dict[UsedRows, tuple[Units, pd.DataFrame]] = {}
        for key in self.keys:
            if variables.response_of(key) and variables.rows_of(key).records.size is not None:
                raise Unsupported(
                    "by= cannot be the response when a row holds several trials or values.\n"
                    "Hint: for trials, first convert to a Bernoulli or Categorical with a "
                    "frequency."
                )

    def grouped(self, used: UsedRows) -> tuple[Units, pd.DataFrame]:
        """The units of these rows in their groups, and the labels of each group."""
        if used not in self._grouped:
            labels = used.pick(used.frame[self.keys])
            groups = group(labels, self.keys)
            if len(groups) > _MAX_GROUPS:
                raise TooLarge(f"by= makes {len(groups):,} groups. The limit is {_MAX_GROUPS:,}.")
            self._grouped[used] = used.units(groups), labels.take(groups.first)
        return self._grouped[used]

    def frame(
        self, names: Sequence[Any], lines_of: Callable[[Variable], list[Line]], columns: list[str]
    ) -> pd.DataFrame:
        """The groups in the order of their labels, and within each one the variables' lines."""
        # One of several responses can have no records at all.
        names = [name for name in names if len(self.variables.rows_of(name).records)]
        if not names:
            raise InvalidOption("There is no column to describe.")
        grouped = {name: self.grouped(self.variables.rows_of(name)) for name in names}
        if len(names) > 1:
            # Found before the threads start, or else each thread would find them.
            for units, _ in grouped.values():
                _ = units.n, units.total, units.groups.codes

        def lines_for(name: Any) -> list[Line]:
            with np.errstate(all="ignore"):
                variable = self.variables.read(name, grouped[name][0])
                shared = {"variable": name, "missing": variable.missing}
                return [shared | line for line in lines_of(variable)]

        found = in_parallel(lines_for, names) if len(names) > 1 else map(lines_for, names)
        blocks = [(grouped[name][1], lines) for name, lines in zip(names, found, strict=True)]
        return laid_out(blocks, columns)

    def table(self, frame: pd.DataFrame, title: str, notes: Iterable[str]) -> Table:
        """The frame with its notes, and with those that every table of this dataset needs."""
        labels = len(self.keys) + sum(name in frame for name in _LABELS)
        notes = dict.fromkeys(
            note for note in (*notes, *self.variables.notes(self._grouped)) if note
        )
        return Table.of(frame, title, notes, label_columns=labels)

    def design_notes(self) -> list[str]:
        """Where a survey's standard errors came from."""
        return [units.survey.assumption for units, _ in self._grouped.values() if units.survey]


def laid_out(blocks: list[tuple[pd.DataFrame, list[Line]]], columns: list[str]) -> pd.DataFrame:
    """A row for each group and line. A block is the labels of some groups, and their lines."""
    lines = [(len(labels), line) for labels, its_lines in blocks for line in its_lines]
    labels = pd.concat([labels for labels, _ in blocks], ignore_index=True)
    ends = np.cumsum([len(labels) for labels, _ in blocks])
    label_rows = np.concatenate(
        [
            np.tile(np.arange(end - len(its_labels), end), len(its_lines))
            for end, (its_labels, its_lines) in zip(ends, blocks, strict=True)
        ]
    )
    # The sort is stable, so the lines keep their order within each group.
    order = np.argsort(label_ranks(labels)[label_rows], kind="stable")
    table = labels.take(label_rows[order]).reset_index(drop=True)
    taken = [*columns, *labels]
    table.columns = pd.Index([fresh_name(n, taken) if n in columns else n for n in labels])
    cells = {}
    for name in columns:
        values = np.concatenate([_cells(line, name, groups) for groups, line in lines])[order]
        if name == "exposure" and pd.isna(values).all():
            continue
        if name == "missing" and not values.any():
            continue
        cells[name] = pd.Series(values, dtype=values.dtype)
    return pd.concat([table, pd.DataFrame(cells, copy=False)], axis="columns")


def label_ranks(labels: pd.DataFrame) -> Array:
    """A number for each row of labels, which sorts as the labels do."""
    ranks = np.zeros(len(labels), np.int64)
    for _, column in labels.items():
        levels, codes = level_codes(column)
        ranks = np.unique(ranks * (len(levels) + 1) + codes, return_inverse=True)[1]
    return ranks


def _cells(line: Line, column: str, groups: int) -> Array:
    cells: Array = np.empty(groups, _TYPES.get(column, float))
    value = line.get(column, _BLANKS.get(column, np.nan))
    if isinstance(value, np.ndarray):
        cells[:] = value
    else:
        cells.fill(value)
    return cells


def with_interval(line: Line, ends: tuple[Array, Array], df: Array) -> Line:
    """The line with `lower` and `upper`, and with the reason if it has an error but no interval."""
    no_df = (df == 0) & ~np.isnan(line["se"])
    note = "An interval needs degrees of freedom, and the design has none in these rows."
    return line | {"lower": ends[0], "upper": ends[1], "note": add_note(line["note"], no_df, note)}


def percent(level: float) -> str:
    return f"{100 * level:g}%"
