"""Convert a table block by block. Streamed files and Dask both run these functions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from weightkinds.conversion.converting import Conversion
from weightkinds.errors import TooLarge
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset, Report
from weightkinds.validation.checking import check_block


@dataclass(frozen=True)
class Extent:
    """What a block would come to: small enough to send between machines."""

    report: Report
    rows: int = 0
    copies: int = 0
    parts: Sequence[range] = ()


@dataclass(frozen=True)
class Converting:
    """A way to convert a table block by block, into at most `most_rows` rows.

    Attributes:
        target: The result's layout, or a function that chooses it from a block's data.
        destination: What the limit is for, in words.
    """

    layout: Layout
    target: Layout | Callable[[Dataset[Layout]], Layout]
    id: str | None
    most_rows: int
    destination: str

    def of_block(self, frame: pd.DataFrame) -> tuple[Report, Conversion[Layout] | None]:
        """Check a block, and prepare its conversion if its rows are sound."""
        report, data = check_block(frame, self.layout)
        if data is None:
            return report, None
        target = self.target if isinstance(self.target, Layout) else self.target(data)
        return report, Conversion(data, target, self.id)

    def extent(self, report: Report, conversion: Conversion[Layout] | None) -> Extent:
        if conversion is None:
            return Extent(report)
        self.require_room(conversion.rows)
        return Extent(report, conversion.rows, conversion.copies, conversion.parts())

    def stream(
        self, blocks: Iterable[tuple[Report, Conversion[Layout] | None]]
    ) -> Iterator[Dataset[Layout]]:
        """The result of what `of_block` gave, in parts of a bounded size.

        After an invalid row it only checks, and at the end raises `InvalidData` for all blocks.
        """
        place = Placing(self)
        for report, conversion in blocks:
            for part, first_id in place(self.extent(report, conversion)):
                assert conversion is not None
                yield conversion.part(part, first_id)
        place.report().require()

    def require_room(self, rows: int) -> None:
        if rows > self.most_rows:
            raise TooLarge(
                f"The result would have at least {rows:,} rows. The limit for {self.destination} "
                f"is {self.most_rows:,}.\nHint: no fit needs the expanded rows."
            )


class Placing:
    """Places consecutive blocks in the result."""

    def __init__(self, converting: Converting) -> None:
        self._converting = converting
        self._reports: list[Report] = []
        self._rows = self._copies = 0
        self._sound = True

    def __call__(self, extent: Extent) -> list[tuple[range, int]]:
        """The next block's parts, each with its block's first id. None follows an invalid row."""
        self._reports.append(extent.report)
        self._sound &= extent.report.rows_ok
        if not self._sound:
            return []
        first_id = self._copies
        self._rows += extent.rows
        self._copies += extent.copies
        self._converting.require_room(self._rows)
        return [(part, first_id) for part in extent.parts]

    def report(self) -> Report:
        """The report on all the blocks so far."""
        return Report.merge(self._reports)
