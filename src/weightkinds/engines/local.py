"""The commands' work on this machine, block by block, in bounded memory."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Literal

from weightkinds.engines.blockwise import Converting
from weightkinds.engines.partials import Partial, Pooling
from weightkinds.engines.selection import Selection
from weightkinds.errors import InvalidData
from weightkinds.io.folders import PathLike
from weightkinds.io.outputs import together
from weightkinds.io.reading import layout_of
from weightkinds.io.source import Block, Source, decoded
from weightkinds.io.writing import write_parts, writer
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset, Report
from weightkinds.validation.checking import check_block
from weightkinds.validation.dataset import trusted

_MOST_ROWS_WRITTEN = 10**10


class ThisMachine:
    """Streams a source. `Cluster` does the same jobs on Dask."""

    def check(
        self, source: Source, selection: Selection, rejects: PathLike | None, valid: PathLike | None
    ) -> Report:
        """Check every row, and write the bad ones, the good ones, or both.

        A fault of the whole table, such as an absent column, raises and leaves the outputs alone.
        So does a row whose place in a survey's design is unknown.
        """
        layout = layout_of(source)

        def examine(block: Block) -> tuple[Block, Report]:
            return block, block.located(selection.check(block.frame, layout))

        def job() -> Report:
            reports: list[Report] = []
            mended = True
            with together(), ExitStack() as stack:
                reject, keep = (
                    stack.enter_context(writer(p)) if p else None for p in (rejects, valid)
                )
                for block, report in selection.map(source, examine):
                    broken = report.broken
                    reports.append(report)
                    if reject:
                        reject.reject(block, broken, layout.number_columns)
                    # A survey's bad rows stay with a weight of 0, so they cannot be copied.
                    if keep and (layout.survey or not keep.copy(block, ~broken)):
                        data = check_block(report.set_aside(block.frame), layout)[1]
                        mended = mended and data is not None
                        if data is not None:
                            keep(data)
                report = Report.merge(reports)
                if (reject or keep) and not (
                    mended and all(each.rows for each in report.violations)
                ):
                    warnings.warn(
                        "Nothing was written: setting rows aside cannot mend this.", stacklevel=1
                    )
                    raise InvalidData(report)
            return report

        return source.run(job)

    def pool(
        self, source: Source, verb: Literal["aggregate", "compress"], by: Sequence[Any] | None
    ) -> Dataset[Layout]:
        pooling = Pooling(layout_of(source), verb, by)

        def pool(block: Block) -> Partial:
            partial = pooling.of_block(block.frame)
            return replace(partial, report=block.located(partial.report))

        data = source.run(lambda: pooling.fold(source.map(pool))).finish()
        return trusted(decoded(data.frame), data.layout)

    def convert(
        self,
        source: Source,
        path: PathLike,
        target: Callable[[Dataset[Layout]], Layout],
        id: str | None = None,
    ) -> tuple[Layout, int]:
        """Write the rows in the layout that `target` chooses; give that, and the number of rows."""
        converting = Converting(layout_of(source), target, id, _MOST_ROWS_WRITTEN, "a file")

        def examine(block: Block) -> tuple[Report, Any]:
            report, conversion = converting.of_block(decoded(block.frame))
            return block.located(report), conversion

        return source.run(lambda: write_parts(converting.stream(source.map(examine)), path))
