"""The table of results: a pandas frame that prints with its title and notes."""

from collections.abc import Iterable
from textwrap import fill
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from weightkinds.display import html_table, html_text, printable, text_table
from weightkinds.glm.inference.plots import draw_estimates

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ROWS_SHOWN = 60
_LINE_WIDTH = 100


class Table(pd.DataFrame):
    """A pandas frame that prints with a title above it and notes beneath it.

    A column named `note` is printed beneath the table too. `round` keeps the title and the notes.
    Anything else that is made from a table, such as a slice, is a plain frame.

    Attributes:
        title: What the table holds. It may be empty.
        notes: Remarks on the whole table.
        label_columns: How many of the first columns label the rows, in place of the index. Such
            a table can be long, so it prints only its first 60 rows, and no empty column.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> wk.fit(data, "dose").margins().round(2).title
    'Average probability of "killed", with 95% intervals'
    """

    _metadata: ClassVar = ["title", "notes", "label_columns"]
    title = ""
    notes: tuple[str, ...] = ()
    label_columns = 0

    @classmethod
    def of(
        cls, frame: pd.DataFrame, title: str = "", notes: Iterable[str] = (), label_columns: int = 0
    ) -> Self:
        """Make a table.

        Args:
            frame: The cells.
            title: The line above them.
            notes: The lines beneath them.
            label_columns: How many of the first columns label the rows, in place of the index.

        Returns:
            A table of the same cells.

        >>> wk.Table.of(pd.DataFrame({"arm": ["a"], "n": [3]}), "Sizes", label_columns=1)
        Sizes
        arm  n
        a    3
        """
        table = cls(frame)
        table.title, table.notes, table.label_columns = title, tuple(notes), label_columns
        return table

    def round(self, decimals: Any = 0, *args: Any, **kwargs: Any) -> Self:
        """Round the numbers, as `pandas.DataFrame.round` does.

        Args:
            decimals: The number of decimal places, for all the columns or for each one.
            *args: Passed to pandas.
            **kwargs: Passed to pandas.

        Returns:
            A table with the same title and notes.

        >>> table = wk.Table.of(pd.DataFrame({"se": [0.1234]}), "Errors")
        >>> table.round(2).title, table.round(2)["se"].tolist()
        ('Errors', [0.12])
        """
        rounded = type(self)(pd.DataFrame(self).round(decimals, *args, **kwargs))
        for name in self._metadata:
            setattr(rounded, name, getattr(self, name))
        return rounded

    def plain(self) -> dict[str, Any]:
        """The table as values that JSON can hold.

        Returns:
            The `title`, the `rows` and the `notes`. If the index labels the rows, each row has
            its labels under `at`. A missing or infinite number is None.

        >>> wk.Table.of(pd.DataFrame({"arm": ["a"], "n": [3]}), label_columns=1).plain()
        {'title': '', 'rows': [{'arm': 'a', 'n': 3}], 'notes': []}
        """
        rows = []
        for labels, values in zip(self._index_labels(), self.to_numpy(object), strict=True):
            row = dict(zip(self.columns, map(_plain, values), strict=True))
            at = dict(zip(self.index.names, map(_plain, labels), strict=True))
            rows.append(row if self.label_columns else {"at": at} | row)
        return {"title": self.title, "rows": rows, "notes": list(self.notes)}

    def text(self, most: int | None = None) -> str:
        """The table as it is printed.

        Args:
            most: How many rows to show. By default, all.

        Returns:
            The title, the aligned cells and the notes.

        >>> print(wk.Table.of(pd.DataFrame({"arm": ["a", "b"]}), label_columns=1).text(1))
        arm
        a
        ... of 2 rows
        """
        header, rows, labels = self._cells(most)
        return "\n".join([*self._heading(), text_table(header, rows, labels), *self._footer(most)])

    def __repr__(self) -> str:
        return self.text(self._rows_shown())

    def _repr_html_(self) -> str:
        most = self._rows_shown()
        header, rows, _ = self._cells(most)
        above, below = map(html_text, self._heading()), map(html_text, self._footer(most))
        return "".join([*above, html_table(header, rows), *below])

    def _rows_shown(self) -> int | None:
        return _ROWS_SHOWN if self.label_columns else None

    def _index_labels(self) -> Iterable[tuple[Any, ...]]:
        return self.index if isinstance(self.index, pd.MultiIndex) else zip(self.index)

    def _cells(self, most: int | None) -> tuple[list[Any], list[list[Any]], int]:
        """The header, the rows, and how many of the first columns are labels."""
        shown = self.iloc[:most].drop(columns="note", errors="ignore")
        if self.label_columns:
            filled = shown.notna().any().to_numpy()
            shown = shown.loc[:, filled].astype(object)
            rows = shown.where(shown.notna(), None).to_numpy().tolist()
            return shown.columns.tolist(), rows, int(filled[: self.label_columns].sum())
        pairs = zip(self._index_labels(), shown.to_numpy(object), strict=False)
        rows = [[*map(_label, labels), *values] for labels, values in pairs]
        return [*self.index.names, *shown.columns], rows, self.index.nlevels

    def _heading(self) -> list[str]:
        return [_wrapped(self.title)] if self.title else []

    def _footer(self, most: int | None) -> list[str]:
        """The notes, each one once. A row's note names its row if the index labels the rows."""
        lines = [f"... of {len(self):,} rows"] if most and len(self) > most else []
        lines += self.notes
        row_notes = self["note"].dropna() if "note" in self else pd.Series([])
        if self.label_columns:
            row_notes = row_notes.drop_duplicates()
        for label, note in row_notes.items():
            prefix = "" if self.label_columns else f"{label}: "
            lines += [prefix + line for line in note.splitlines() if line not in self.notes]
        return [_wrapped(line) for line in dict.fromkeys(lines)]


class Averages(Table):
    """What `margins` and `effect` give: a `Table` of `estimate`, `se`, `lower` and `upper`.

    Attributes:
        baseline: For an effect, the value that means no effect: 0 or 1.
        reference: For an effect, the column and its value that the others are compared with. The
            table has no row for that value. A slope has no reference.
        factors: The columns that the model treats as factors, even if they hold numbers.
    """

    _metadata: ClassVar = [*Table._metadata, "baseline", "reference", "factors"]
    baseline: float | None = None
    reference: tuple[str, Any] | None = None
    factors: tuple[str, ...] = ()

    def plot(self, *, ax: "Axes | None" = None) -> "Figure":  # type: ignore[override]
        """Draw each estimate with its interval: a factor as points, and a number as a curve.

        Args:
            ax: The Matplotlib axes to draw on. By default, the plot gets a new figure.

        Returns:
            The Matplotlib figure.

        Raises:
            InvalidOption: `ax` is not one Matplotlib Axes.
            Unsupported: The extra `plot` is not installed.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").margins("dose", at=[1.7, 1.8]).plot().savefig(folder / "a.png")
        """
        return draw_estimates(
            self,
            self.title,
            baseline=self.baseline,
            reference=self.reference,
            factors=self.factors,
            ax=ax,
        )


def _wrapped(line: str) -> str:
    return fill(printable(line), _LINE_WIDTH)


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if pd.api.types.is_scalar(value) and (pd.isna(value) or value in (np.inf, -np.inf)):
        return None
    return value if isinstance(value, str | int | float) else str(value)


def _label(value: Any) -> str:
    return "(missing)" if pd.isna(value) else str(value)
