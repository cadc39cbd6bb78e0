"""The records of rows that have no response, or several."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from weightkinds.blocks import Array
from weightkinds.display import listing, quote
from weightkinds.errors import Unsupported
from weightkinds.records.base import Records, or_ones, product
from weightkinds.records.sufficient import Grouping, Statistic, Sufficient


@dataclass(frozen=True, kw_only=True)
class RowRecords(Records):
    """The records of a `Rows` layout: the weight of each row, and the records of each response.

    Args:
        rows: The number of rows.
        responses: The records of each response, by name. Each has the rows' weight too.

    >>> frame = pd.DataFrame({"hair": ["red", "dark"], "n": [2, 3]})
    >>> wk.Rows(frequency="n").decode(frame).units.tolist()
    [2, 3]
    """

    noun = "rows with no single response"

    rows: int
    responses: Mapping[str, Records]

    def __len__(self) -> int:
        return self.rows

    @property
    def amount(self) -> Array:
        raise needs_one_response("This calculation", self.responses)

    @property
    def weight(self) -> Array | None:
        return self._common([each.weight for each in self.responses.values()])

    @property
    def units(self) -> Array | None:
        if not self.responses:
            return self.multiplier
        return self._common([each.units for each in self.responses.values()])

    def _common(self, sizes: list[Array | None]) -> Array | None:
        """The sizes of the rows, on which all the responses must agree."""
        if not sizes:
            return None
        first = or_ones(sizes[0], self.rows)
        if not all(np.array_equal(first, or_ones(other, self.rows)) for other in sizes[1:]):
            raise needs_one_response("Weighting rows by their trials or exposure", self.responses)
        return sizes[0]

    def informative(self) -> Array:
        if self.responses:
            marks = [each.informative() for each in self.responses.values()]
            return np.asarray(np.logical_or.reduce(marks))
        return or_ones(product(self.frequency, self.sampling), self.rows) > 0

    def take(self, rows: Array | slice) -> Self:
        count = len(or_ones(None, self.rows)[rows])
        responses = {name: each.take(rows) for name, each in self.responses.items()}
        return replace(super().take(rows), rows=count, responses=responses)

    def pooled(self, groups: Grouping) -> Self:
        shared = _SharedSums(groups, self.responses.values())
        responses = {name: each.pooled(shared) for name, each in self.responses.items()}
        # With no response, the frequency is all that there is to add up.
        frequency = None if responses else self.counted(groups, None, "copies")
        return type(self)(rows=len(groups.first), responses=responses, frequency=frequency)

    def sufficient(self, groups: Grouping) -> Sufficient:
        if self.responses:
            raise needs_one_response("A likelihood", self.responses)
        return Sufficient({"copies": Statistic(self.counted(groups, None, "copies"))})

    def identifying_columns(self, other: Self) -> list[list[Array]]:
        """Rows with no response differ only in their covariates."""
        return [[], []]

    def log_constant(self) -> float:
        return sum((each.log_constant() for each in self.responses.values()), 0.0)


class _SharedSums:
    """A grouping that sums a column only once, even if several responses have it."""

    def __init__(self, groups: Grouping, responses: Iterable[Records]) -> None:
        self.first = groups.first
        self.moments = groups.moments
        self._groups = groups
        self._columns = {id(column) for each in responses for column in each.arrays().values()}
        self._sums: dict[int, Array] = {}

    def sum(self, values: Array | None) -> Array:
        key = id(values)
        if key not in self._columns:
            return self._groups.sum(values)
        if key not in self._sums:
            self._sums[key] = self._groups.sum(values)
        return self._sums[key]


def needs_one_response(what: str, responses: Mapping[str, object]) -> Unsupported:
    """The error to raise when `what` needs a single response, and the rows have these."""
    if responses:
        first = quote(next(iter(responses)))
        return Unsupported(
            f"{what} needs a single response, but the rows have named responses: "
            f"{listing(responses)}.\nHint: choose one with data.response({first}), or with "
            f"--response on the command line."
        )
    return Unsupported(
        f"{what} needs a response, but the rows have none.\n"
        'Hint: declare one with data.response(layout), such as data.response(wk.Bernoulli("y")).'
    )
