"""`convert` and `expand`, block by block.

Each block is converted by the in-memory code. The blocks share only the numbering of the `id`
column, and a limit on the number of rows.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from weightkinds.conversion.converting import Conversion
from weightkinds.errors import TooLarge
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset

MAX_ROWS_ON_ONE_MACHINE = 10**10


@dataclass(frozen=True)
class ConvertedSize:
    """The size of a converted block. It is small enough to send between machines.

    Attributes:
        rows: The number of rows.
        ids: How many numbers its `id` column uses.
        parts: Ranges of its rows, each of a bounded size.
    """

    rows: int
    ids: int
    parts: Sequence[range]


@dataclass(frozen=True)
class Converting:
    """A conversion to `target`, of at most `max_rows` rows. `destination` says where they go."""

    target: Layout
    id: str | None = None
    max_rows: int = MAX_ROWS_ON_ONE_MACHINE
    destination: str = "a file"

    def prepare(self, data: Dataset[Layout]) -> Conversion[Layout]:
        return Conversion(data, self.target, self.id)

    def size(self, conversion: Conversion[Layout]) -> ConvertedSize:
        self.require_room(conversion.rows)
        return ConvertedSize(conversion.rows, conversion.copies, conversion.parts())

    def stream(self, conversions: Iterable[Conversion[Layout]]) -> Iterator[Dataset[Layout]]:
        """The rows of consecutive blocks, in parts of a bounded size."""
        rows = first_id = 0
        for conversion in conversions:
            size = self.size(conversion)
            rows += size.rows
            self.require_room(rows)
            for part in size.parts:
                yield conversion.part(part, first_id)
            first_id += size.ids

    def require_room(self, rows: int) -> None:
        if rows > self.max_rows:
            raise TooLarge(
                f"The result would have at least {rows:,} rows. The limit for {self.destination} "
                f"is {self.max_rows:,}.\nHint: no fit needs the expanded rows."
            )
