"""A frame that is known to obey its layout."""

from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

import pandas as pd

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.display import counted, html_table, html_text, kind_of, text_table
from weightkinds.errors import InvalidLayout, Unsupported
from weightkinds.layouts import Layout
from weightkinds.records.base import Records

L = TypeVar("L", bound=Layout)
L_co = TypeVar("L_co", bound=Layout, covariant=True)
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_ROWS_SHOWN = 10


class Dataset(Generic[L_co]):
    """Validated data, with the layout that gives them their meaning. `validate` makes one.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> data.covariates, len(data), len(data.pipe(wk.expand))
    (('dose',), 8, 481)
    """

    _frame: pd.DataFrame
    _layout: L_co

    def __init__(self, *arguments: object, **options: object) -> None:
        raise Unsupported("A Dataset comes from wk.validate(frame, layout), which checks it.")

    @property
    def frame(self) -> pd.DataFrame:
        """The table. Changing it does not change the dataset."""
        return self._frame.copy(deep=False)

    @property
    def layout(self) -> L_co:
        """What its columns mean."""
        return self._layout

    @property
    def covariates(self) -> tuple[Any, ...]:
        """The columns that the layout does not name."""
        roles = self._layout.columns
        return tuple(name for name in self._frame.columns.tolist() if name not in roles)

    @cached_property
    def _records(self) -> Records:
        return self._layout.decode(self._frame)

    def pipe(
        self,
        function: Callable[Concatenate[Self, Arguments], Result],
        /,
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> Result:
        """Call `function(self, ...)`, to chain steps from left to right."""
        return function(self, *arguments, **options)

    def __len__(self) -> int:
        return len(self._frame)

    def __repr__(self) -> str:
        return f"{self._title()}\n{text_table(*self._head(), left=0)}"

    def _repr_html_(self) -> str:
        return html_text(self._title()) + html_table(*self._head())

    def _title(self) -> str:
        return f"Dataset of {counted(len(self), 'row')}: {self._layout!r}"

    def _head(self) -> tuple[list[Any], list[list[str]]]:
        head = self._frame.head(_ROWS_SHOWN).itertuples(index=False, name=None)
        rows = [[f"{v:.10g}" if isinstance(v, float) else str(v) for v in row] for row in head]
        more = [["..."] * self._frame.shape[1]] * (len(self) > _ROWS_SHOWN)
        return list(self._frame.columns), rows + more


def trusted(frame: pd.DataFrame, layout: L) -> Dataset[L]:
    """Wrap a frame that is valid by construction, and that nobody else can write to."""
    data: Dataset[L] = object.__new__(Dataset)
    data._frame, data._layout = frame, layout
    return data


def unpack(data: Dataset[Layout]) -> tuple[pd.DataFrame, Records]:
    """A dataset's own frame and its canonical records, for the layers above to read."""
    require_dataset(data)
    return data._frame, data._records


def require_dataset(data: object) -> None:
    if not isinstance(data, Dataset):
        raise InvalidLayout(
            f"Expected a Dataset, not {kind_of(data)}, which does not say what its "
            "weights mean.\nHint: make one with wk.validate(frame, layout)."
        )


def require_layout(layout: object) -> None:
    if not isinstance(layout, Layout):
        raise InvalidLayout(
            f'Expected a layout, such as wk.Binomial("killed", trials="n"), not {kind_of(layout)}.'
        )


def take(data: Dataset[L], rows: Array) -> Dataset[L]:
    """The rows at these positions."""
    return trusted(data._frame.take(rows), data.layout)
