"""A frame whose notes are printed beneath it."""

from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import html_table, html_text, printable, text_table

_ROWS_SHOWN = 60


class Noted(pd.DataFrame):
    """Its column `note` says why a cell is blank. Whatever is made from it is a plain frame."""

    def text(self, most: int | None = None) -> str:
        """The table, or its first rows, and the notes."""
        header, rows = self._cells(most)
        labels = header.index("n") if "n" in header else 1
        return "\n".join([text_table(header, rows, labels), *self._notes(most)])

    def __repr__(self) -> str:
        return self.text(_ROWS_SHOWN)

    def _repr_html_(self) -> str:
        notes = "\n".join(self._notes(_ROWS_SHOWN))
        return html_table(*self._cells(_ROWS_SHOWN)) + (html_text(notes) if notes else "")

    def _cells(self, most: int | None) -> tuple[list[Any], list[Any]]:
        shown = self.iloc[:most].drop(columns="note", errors="ignore").dropna(axis=1, how="all")
        shown = shown.reset_index(drop=self.index.name is None).astype(object)
        return shown.columns.tolist(), shown.where(shown.notna(), None).to_numpy().tolist()

    def _notes(self, most: int | None) -> list[str]:
        notes = self["note"].dropna().unique() if "note" in self else []
        lines = dict.fromkeys(line for note in notes for line in note.splitlines())
        more = [f"... of {len(self):,} rows"] if most and len(self) > most else []
        return more + [fill(printable(line), 100) for line in lines]


def noting(notes: Any, where: Any, note: str) -> Array:
    """The notes, with one more line where it applies."""
    notes = np.asarray(notes, object)
    return np.where(where, np.where(notes == "", note, notes + f"\n{note}"), notes)
