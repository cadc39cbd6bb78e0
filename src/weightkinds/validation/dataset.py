"""`Dataset`: a table that is known to obey its layout."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.display import counted, html_table, html_text, kind_of, text_table
from weightkinds.errors import InvalidLayout, Unsupported
from weightkinds.extras import require
from weightkinds.layouts import Layout, Rows, Violation
from weightkinds.records.base import Records
from weightkinds.rules.rule import HAS_RECORDS, HAS_RECORDS_DEMAND
from weightkinds.rules.violation import BadRows, cell_values
from weightkinds.validation.arrow import to_arrow, to_polars
from weightkinds.validation.columns import assigned, selected
from weightkinds.validation.frames import Frame
from weightkinds.validation.joining import Unmatched, joined
from weightkinds.validation.ownership import read_only
from weightkinds.validation.report import Report, dropped_text, invalid_rows
from weightkinds.validation.sklearn_rows import weighted_rows
from weightkinds.validation.subsets import Condition, rows_meeting, subset

if TYPE_CHECKING:
    import polars as pl

    from weightkinds.validation.checking import Missing

L = TypeVar("L", bound=Layout)
L_co = TypeVar("L_co", bound=Layout, covariant=True)
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_ROWS_SHOWN = 10


class Dataset(Generic[L_co]):
    """A validated table, with the layout that says what its columns mean.

    Get one from `validate` or `read`. It never changes: each method returns a new dataset.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> data.covariates, len(data), len(data.pipe(wk.expand))
    (('dose',), 8, 481)
    """

    _frame: pd.DataFrame
    _layout: L_co
    _dropped: int

    def __init__(self, *arguments: object, **options: object) -> None:
        raise Unsupported("A Dataset comes from wk.validate(frame, layout), which checks it.")

    @property
    def frame(self) -> pd.DataFrame:
        """The table, as a pandas frame. Changing the frame does not change the dataset."""
        return read_only(self._frame)

    @property
    def layout(self) -> L_co:
        """The layout, which says what the columns mean."""
        return self._layout

    @property
    def covariates(self) -> tuple[Any, ...]:
        """The columns that the layout does not name."""
        roles = set(self._layout.columns)
        return tuple(name for name in self._frame.columns.tolist() if name not in roles)

    @property
    def n_dropped(self) -> int:
        """How many rows `missing="drop"` set aside when the table was validated."""
        return self._dropped

    @cached_property
    def _records(self) -> Records:
        return self._layout.decode(self._frame)

    def filter(self, condition: Condition) -> "Dataset[L_co]":
        """Keep the rows that meet a condition.

        In a survey the other rows stay, with a weight of 0, so that the design is complete.

        Args:
            condition: Text in the formula language, or one boolean per row.

        Returns:
            A dataset with the same layout. Its rows keep their labels.

        Raises:
            InvalidData: A missing value leaves the condition undecided, or no record is left.
            InvalidLayout: The condition is neither text nor one boolean per row.
            InvalidModel: The text is not a valid condition.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> data.filter("dose > 1.85").frame
             dose   n  killed
        6  1.8610  62      61
        7  1.8839  60      60
        """
        return _with_records(filter_block(self, condition))

    def select(self, *covariates: Any) -> "Dataset[L_co]":
        """Keep only some covariates.

        Args:
            *covariates: Their names.

        Returns:
            A dataset with these covariates, followed by the layout's columns.

        Raises:
            InvalidLayout: The dataset has no such column.

        >>> data = wk.validate(pd.DataFrame({"y": [2], "a": [1], "b": [5]}), wk.Count("y"))
        >>> data.select("b").frame.columns.tolist()
        ['b', 'y']
        """
        return self._with(selected(self._frame, self._layout, covariates))

    def assign(self, /, **covariates: Any) -> "Dataset[L_co]":
        """Add or replace covariates.

        Args:
            **covariates: For each name, a constant, one value per row, or a function of the
                frame. A function sees the covariates that come before it.

        Returns:
            A dataset with these covariates.

        Raises:
            InvalidLayout: A name is one of the layout's columns, or its values do not match the
                rows.

        >>> data = wk.validate(pd.DataFrame({"y": [2, 0], "cm": [150, 180]}), wk.Count("y"))
        >>> data.assign(m=lambda frame: frame["cm"] / 100, site="north").frame
           y   cm    m   site
        0  2  150  1.5  north
        1  0  180  1.8  north
        """
        return self._with(assigned(self._frame, self._layout, covariates))

    def join(
        self, table: Frame, on: str | Sequence[str], *, unmatched: Unmatched = "raise"
    ) -> "Dataset[L_co]":
        """Add the covariates of a table that has one row for each key.

        Args:
            table: A pandas, Polars or Arrow table. A repeated key would copy records, and raises.
            on: The column or columns of the key. A missing key matches nothing.
            unmatched: For a row with no match: `"raise"`; `"missing"`, to keep it with missing
                covariates; or `"drop"`, which sets it aside as `filter` does.

        Returns:
            A dataset with the same rows in the same order, and the table's other columns.

        Raises:
            InvalidData: The table repeats a key, or a row has no match.
            InvalidLayout: A key column is absent, or both tables have another column in common.
            InvalidOption: `on` is empty, or `unmatched` has another value.

        >>> data = wk.validate(pd.DataFrame({"y": [2, 0], "shop": ["b", "a"]}), wk.Count("y"))
        >>> data.join(pd.DataFrame({"shop": ["a", "b"], "area": [40, 95]}), on="shop").frame
           y shop  area
        0  2    b    95
        1  0    a    40
        """
        informative = self._records.informative()
        frame = joined(self._frame, self._layout, informative, table, on, unmatched)
        return _with_records(self._with(frame))

    @overload
    def response(
        self, response: str, *, missing: "Missing" = "raise", keep_totals: bool = False
    ) -> "Dataset[Layout]": ...
    @overload
    def response(
        self, response: L, *, missing: "Missing" = "raise", keep_totals: bool = False
    ) -> "Dataset[L]": ...
    def response(
        self, response: str | Layout, *, missing: "Missing" = "raise", keep_totals: bool = False
    ) -> "Dataset[Layout]":
        """Choose one response of a table whose layout is `Rows`, or declare a new one.

        Args:
            response: The name of a response, or a layout for some of the covariates.
            missing: For a new response, `"drop"` sets aside the rows that lack it, as in
                `validate`.
            keep_totals: For a new response, accept a last row that looks like its total.

        Returns:
            A dataset with that response, the rows' frequency or sampling weight, and the
            covariates. The columns of the other responses are left out.

        Raises:
            InvalidData: The new response breaks a rule, or the response holds no record.
            InvalidLayout: No response has that name, or the layout cannot take the rows' weight.

        >>> frame = pd.DataFrame({"smokes": [1, 0], "people": [12, 30]})
        >>> wk.validate(frame, wk.Rows(frequency="people")).response(wk.Bernoulli("smokes")).layout
        Bernoulli("smokes", frequency="people")
        """
        from weightkinds.validation.checking import check_block  # That module imports this one.

        layout = _response_layout(self._layout, response)
        others = [name for name in self._layout.columns if name not in layout.columns]
        frame = self._frame.drop(columns=others)
        if isinstance(response, str) and missing == "raise":
            return _with_records(trusted(frame, layout, self._dropped))
        # `validate` has already looked for a total of the frequency and of a declared response.
        is_new = layout not in self._layout.response_layouts().values()
        keep_totals = keep_totals or not is_new or layout.frequency is not None
        report, data = check_block(frame, layout, missing=missing, keep_totals=keep_totals)
        report.require()
        assert data is not None
        return trusted(data._frame, layout, self._dropped + data.n_dropped)

    def to_polars(self) -> "pl.DataFrame":
        """Convert the table to Polars.

        Returns:
            A Polars frame, without the index. Categorical text is an `Enum`, to keep its order.

        Raises:
            Unsupported: Polars is not installed, or has no type for one of the columns.

        >>> wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n")).to_polars().shape
        (8, 3)
        """
        require("polars", "polars", "to_polars")
        frame: pl.DataFrame = to_polars(to_arrow(self._frame))
        return frame

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return to_arrow(self._frame).__arrow_c_stream__(requested_schema)

    def to_sklearn(self) -> tuple[pd.DataFrame, Array, Array]:
        """Convert the data to the arguments of a scikit-learn model's `fit`.

        Trials become one weighted row per outcome, numbered from 0. Counts and amounts become
        rates, weighted by their exposure. Rows with a weight of 0 are left out.

        Returns:
            `X`, `y` and `sample_weight`. Each row of `X` has the label of the row it came from.

        Raises:
            Unsupported: The layout is `Rows`. Choose a `response` first.

        >>> frame = pd.DataFrame({"x": [5], "y": [3], "n": [10]})
        >>> X, y, weight = wk.validate(frame, wk.Binomial("y", trials="n")).to_sklearn()
        >>> X["x"].tolist(), y.tolist(), weight.tolist()
        ([5, 5], [0, 1], [7.0, 3.0])
        """
        self._layout.require_response("to_sklearn")
        rows, response, weight = weighted_rows(self._records)
        covariates = self.frame.drop(columns=list(self._layout.columns))
        return covariates.take(rows), response, weight

    def _with(self, frame: pd.DataFrame) -> "Dataset[L_co]":
        return trusted(frame, self._layout, self._dropped)

    def pipe(
        self,
        function: Callable[Concatenate[Self, Arguments], Result],
        /,
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> Result:
        """Call a function on the dataset, to chain steps from left to right.

        Args:
            function: It takes the dataset as its first argument.
            *arguments: Its other positional arguments.
            **options: Its keyword arguments.

        Returns:
            What the function returns.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> len(data.pipe(wk.aggregate, by=[]))
        1
        """
        return function(self, *arguments, **options)

    def __len__(self) -> int:
        return len(self._frame)

    def __repr__(self) -> str:
        return f"{self._title()}\n{text_table(*self._head(), left=0)}"

    def _repr_html_(self) -> str:
        return html_text(self._title()) + html_table(*self._head())

    def _title(self) -> str:
        title = f"Dataset of {counted(len(self), 'row')}: {self._layout!r}"
        return f"{title}\n{dropped_text(self._dropped, self._layout)}" if self._dropped else title

    def _head(self) -> tuple[list[Any], list[list[str]]]:
        columns = [cell_values(column) for _, column in self._frame.head(_ROWS_SHOWN).items()]
        rows = [[_cell_text(value) for value in row] for row in zip(*columns, strict=True)]
        if len(self) > _ROWS_SHOWN:
            rows.append(["..."] * len(self._frame.columns))
        return list(self._frame.columns), rows


def _cell_text(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def trusted(frame: pd.DataFrame, layout: L, dropped: int = 0) -> Dataset[L]:
    """Wrap a frame that is valid by construction, and that nobody else can write to."""
    data: Dataset[L] = object.__new__(Dataset)
    data._frame = frame
    data._layout = layout
    data._dropped = dropped
    return data


def unpack(data: Dataset[Layout]) -> tuple[pd.DataFrame, Records]:
    """A dataset's own frame and its canonical records, for the layers above to read."""
    require_dataset(data)
    return data._frame, data._records


def require_dataset(data: object) -> None:
    """Raise `InvalidLayout` unless this is a dataset."""
    if not isinstance(data, Dataset):
        raise InvalidLayout(
            f"Expected a Dataset, not {kind_of(data)}, which does not say what its "
            "weights mean.\nHint: make one with wk.validate(frame, layout)."
        )


def take(data: Dataset[L], rows: Array) -> Dataset[L]:
    """The rows at these positions."""
    return trusted(data._frame.take(rows), data.layout)


def filter_block(data: Dataset[L], condition: Condition) -> Dataset[L]:
    """`filter` for one block of a larger table, which may be left with no record."""
    frame, records = unpack(data)
    try:
        marks = rows_meeting(condition, frame, records.informative())
    except BadRows as fault:
        raise invalid_rows(frame, data.layout, [fault]) from None
    return data._with(subset(frame, data.layout, marks))


def _response_layout(layout: Layout, response: str | Layout) -> Layout:
    if isinstance(layout, Rows):
        return layout.response_layout(response)
    if response in (layout, layout.response):
        return layout
    raise InvalidLayout(
        f"The dataset has only one response: {layout!r}.\n"
        "Hint: to choose among several responses, validate the table with wk.Rows."
    )


def _with_records(data: Dataset[L]) -> Dataset[L]:
    """The same dataset, if it still holds a record."""
    if not data._records.informative().any():
        hint = "Hint: none of the rows kept holds one."
        violation = Violation(HAS_RECORDS, data.layout.columns, HAS_RECORDS_DEMAND, hint=hint)
        Report.of(data.layout, len(data), [violation], [np.zeros(len(data), bool)]).require()
    return data
