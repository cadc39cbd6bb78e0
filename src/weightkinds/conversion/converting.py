"""`convert` and `expand`: rewrite or split rows, and never merge them."""

from dataclasses import replace
from typing import Any, Generic, overload

import numpy as np

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.conversion.assembly import assemble, refuse_sampling
from weightkinds.conversion.lazy import Lazy, LazyTable
from weightkinds.conversion.repeating import Runs, bytes_needed, repeat_rows, require_room
from weightkinds.display import quote
from weightkinds.errors import InvalidOption
from weightkinds.layouts import Bernoulli, Categorical, Layout, Rows
from weightkinds.layouts.categories import OutcomesLayout
from weightkinds.layouts.trials import TrialsLayout
from weightkinds.records.base import exact_total, or_ones, refuse
from weightkinds.validation import Dataset
from weightkinds.validation.dataset import L, require_dataset, trusted, unpack
from weightkinds.validation.models import require_layout

# The limits on one part of a result that is written in parts.
_PART_ROWS = 1_000_000
_PART_BYTES = 1 << 26
# The column of ids and the three arrays from which it is made.
_ID_BYTES_PER_ROW = 32


@overload
def convert(data: Dataset[Layout], layout: L) -> Dataset[L]: ...
@overload
def convert(data: LazyTable[Layout, Lazy], layout: Layout) -> Lazy: ...
def convert(data: Dataset[Layout] | LazyTable[Layout, Any], layout: Layout) -> Any:
    """Write the same data in another layout, under that layout's column names.

    Rows are rewritten, split or repeated, and never merged. Outcomes keep their names: if the
    layout swaps the success and the failure, the counts are swapped with them.

    Args:
        data: A dataset or a `Scan`.
        layout: The layout of the result.

    Returns:
        A dataset with a fresh index, or a `Scan` if `data` is one.

    Raises:
        InexactConversion: Information would be lost or invented.
        TooLarge: The result would take more than half of the memory.

    >>> data = wk.validate(pd.DataFrame({"y": [8], "n": [20]}), wk.Binomial("y", trials="n"))
    >>> wk.convert(data, wk.Bernoulli("y", frequency="copies")).frame
       y  copies
    0  1       8
    1  0      12
    """
    if not isinstance(data, Dataset) and isinstance(data, LazyTable):
        return data.convert(layout)
    return Conversion(data, layout).whole()


@overload
def expand(data: Dataset[TrialsLayout], *, id: str | None = None) -> Dataset[Bernoulli]: ...
@overload
def expand(data: Dataset[OutcomesLayout], *, id: str | None = None) -> Dataset[Categorical]: ...
@overload
def expand(data: Dataset[L], *, id: str | None = None) -> Dataset[L]: ...
@overload
def expand(data: LazyTable[Layout, Lazy], *, id: str | None = None) -> Lazy: ...
def expand(data: Dataset[Layout] | LazyTable[Layout, Any], *, id: str | None = None) -> Any:
    """Write out one row for each trial or copy.

    A group's successes come first. Several outcomes come in their order.

    Args:
        data: A dataset or a `Scan`.
        id: The name of a new column that numbers each copy of each source row, from 0.

    Returns:
        A dataset with no frequency and a fresh index, or a `Scan` if `data` is one.

    Raises:
        InexactConversion: The rows cannot be divided without inventing information, as with an
            exposure, a precision, a survey weight or the trials of several responses.
        InvalidOption: `id` is not the name of a new column.
        TooLarge: The result would take more than half of the memory.

    >>> data = wk.validate(pd.DataFrame({"y": [1, 1], "n": [2, 1]}), wk.Binomial("y", trials="n"))
    >>> wk.expand(data, id="litter").frame
       y  litter
    0  1       0
    1  0       0
    2  1       1
    """
    if not isinstance(data, Dataset) and isinstance(data, LazyTable):
        return data.expand(id=id)
    return Conversion(data, expanded_layout(data), id).whole()


def expanded_layout(data: Dataset[Layout]) -> Layout:
    """The layout that `expand` gives these data."""
    require_dataset(data)
    refuse_sampling(data.layout, "expand")
    return data.layout.expanded(data.covariates)


class Conversion(Generic[L]):
    """A conversion that is known to be exact. Its result can be made whole or in parts.

    Each source row is split into the same number of pieces, such as its successes and its
    failures. Each piece is then repeated, 0 or more times, to make the rows of the result.

    Attributes:
        rows: The number of rows in the result.
    """

    def __init__(self, data: Dataset[Layout], target: L, id: str | None = None) -> None:
        require_dataset(data)
        require_layout(target)
        data = in_form_of(target, data)
        self._frame, self._records = unpack(data)
        records = target.adopt(data.layout, self._records)
        carried = {new: self._frame[old].array for new, old in target.carried(data.layout).items()}
        require_free_names(data, target, id, "id")
        self._target, self._id = target, id
        pieces, kept = target.split(records)
        self._pieces_per_row = len(pieces) // len(self._records) if len(pieces) else 1
        # A layout with a frequency writes each piece once. Any other writes out its copies.
        self._repeats = or_ones(kept if target.frequency else pieces.frequency, len(pieces))
        self.rows = exact_total(len(pieces), self._repeats, what="rows once expanded")
        self._runs = Runs.of(self._repeats)
        if not target.frequency:
            pieces = replace(pieces, frequency=None)
        only_renamed = len(carried) == len(target.columns)
        self._roles = carried if only_renamed else carried | target.encode(pieces)
        self._covariates = {name: self._frame[name].array for name in data.covariates}

    @property
    def copies(self) -> int:
        """How many numbers `id` uses."""
        return exact_total(len(self._records), self._records.frequency, what="copies")

    @cached_property
    def size(self) -> float:
        """The bytes that the whole result would take."""
        size = sum(bytes_needed(array, self._runs, 1) for array in self._roles.values())
        size += sum(
            bytes_needed(a, self._runs, self._pieces_per_row) for a in self._covariates.values()
        )
        if self._id:
            size += _ID_BYTES_PER_ROW * self.rows
        return size

    def whole(self) -> Dataset[L]:
        """The whole result, if it fits in memory."""
        if self.rows > len(self._repeats):
            require_room(self.rows, self.size)
        return self.part(range(self.rows))

    def parts(self) -> list[range]:
        """Stretches of the result that are each of a bounded size. There is at least one."""
        rows_that_fit = int(_PART_BYTES * self.rows / max(self.size, 1))
        step = max(min(_PART_ROWS, rows_that_fit), 1)
        starts = range(0, max(self.rows, 1), step)
        return [range(start, min(start + step, self.rows)) for start in starts]

    def part(self, rows: range, first_id: int = 0) -> Dataset[L]:
        """These rows of the result. The numbers in the column `id` start at `first_id`."""
        columns = repeat_rows(self._runs, rows, self._roles, self._covariates, self._pieces_per_row)
        if self._id:
            columns[self._id] = first_id + self._ids(rows)
        return trusted(assemble(columns, self._frame.columns.tolist(), len(rows)), self._target)

    def _ids(self, rows: range) -> Array:
        """A piece's rows are shared evenly, and in order, among the copies of its source row."""
        pieces = self._runs.pieces(rows.start, rows.stop)
        sources = pieces // self._pieces_per_row
        copies = self._records.frequency
        if copies is None:
            return sources
        place = np.arange(rows.start, rows.stop) - self._runs.bounds[pieces]
        within = place // (self._repeats[pieces] // copies[sources])
        return np.asarray(Runs.of(copies).bounds[sources] + within)


def in_form_of(target: Layout, data: Dataset[Layout]) -> Dataset[Layout]:
    """The same data, declared as `Rows` if the target is, and else with an ordinary layout.

    `Rows` with one response say the same as that response's layout.
    """
    source = data.layout
    if isinstance(source, Rows) == isinstance(target, Rows):
        return data
    ours, theirs = target.response_layouts(), source.response_layouts()
    if len(ours) != len(theirs):
        fate = "lost" if len(theirs) > len(ours) else "invented"
        raise refuse(
            f"convert {source!r} to {target!r}",
            f"a response would be {fate}",
            "choose or declare a response with data.response(...), or reshape several with stack",
        )
    (name,), (response,) = ours.keys(), theirs.values()
    layout = Rows.of_one(name, response) if isinstance(target, Rows) else response
    return trusted(data.frame, layout)


def require_free_names(
    data: Dataset[Layout], target: Layout, new: str | None, argument: str
) -> None:
    """Refuse to overwrite a covariate with a target's column, or the `new` one of an `argument`."""
    is_name = isinstance(new, str) and new != ""
    if new is not None and (not is_name or new in target.columns):
        raise InvalidOption(f"{argument}= must be the name of a new column, not {quote(new)}.")
    covariates = set(data.covariates)
    for name in (*target.columns, new):
        if name is not None and name in covariates:
            raise refuse(
                f"name a new column {quote(name)}",
                "the covariate of that name would be lost",
                "choose another name",
            )
