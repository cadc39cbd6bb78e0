"""Tables that say what they hold, and why a cell is blank."""

from collections.abc import Iterable
from textwrap import fill
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from weightkinds.display import html_table, html_text, printable, text_table
from weightkinds.glm.inference.plots import draw_estimates

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Table(pd.DataFrame):
    """A frame that prints with its `title`, and with its column `note` beneath it.

    Whatever is made from it, such as a slice, is a plain frame.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> wk.fit(data, "dose").anova().title
    'Each term, after all that do not contain it'
    """

    _metadata: ClassVar = ["title", "notes", "baseline"]
    title = ""
    notes: tuple[str, ...] = ()
    baseline: float | None = None

    @classmethod
    def of(cls, frame: pd.DataFrame, title: str, notes: Iterable[str] = ()) -> Self:
        table = cls(frame)
        table.title, table.notes = title, tuple(notes)
        return table

    def plain(self) -> dict[str, Any]:
        """The table as plain values, for JSON. Each row has the labels of its index under `at`."""
        rows = [
            {"at": dict(zip(self.index.names, map(_plain, labels), strict=True))}
            | dict(zip(self.columns, map(_plain, values), strict=True))
            for labels, values in self._rows(list(self.columns))
        ]
        return {"title": self.title, "rows": rows, "notes": list(self.notes)}

    def __repr__(self) -> str:
        title, *notes = self._prose()
        return "\n".join([title, text_table(*self._cells(), self.index.nlevels), *notes])

    def _repr_html_(self) -> str:
        title, *notes = map(html_text, self._prose())
        return "".join([title, html_table(*self._cells()), *notes])

    def _rows(self, columns: list[str]) -> Iterable[tuple[Any, Any]]:
        labels = self.index if isinstance(self.index, pd.MultiIndex) else zip(self.index)
        return zip(labels, self[columns].to_numpy(object), strict=True)

    def _cells(self) -> tuple[list[Any], list[list[Any]]]:
        columns = [name for name in self.columns if name != "note"]
        rows = [[*map(_label, labels), *values] for labels, values in self._rows(columns)]
        return [*self.index.names, *columns], rows

    def _prose(self) -> list[str]:
        """The title, and then the notes."""
        notes = self["note"].items() if "note" in self else ()
        of_rows = [f"{label}: {note}" for label, note in notes if note]
        return [fill(printable(line), 100) for line in (self.title, *self.notes, *of_rows)]


class Averages(Table):
    """What `margins` and `effect` give: a `Table` of `estimate`, `se`, `lower` and `upper`."""

    def plot(self) -> "Figure":  # type: ignore[override]
        """Each estimate with its interval. It needs the extra `plot`.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").margins("dose", at=[1.7, 1.8]).plot().savefig(folder / "a.png")
        """
        return draw_estimates(self, self.title, self.baseline)


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if pd.isna(value) or value in (np.inf, -np.inf):
        return None
    return value if isinstance(value, str | int | float) else str(value)


def _label(value: Any) -> str:
    return "(missing)" if pd.isna(value) else str(value)
