# ALIAS
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from weightkinds.cli.inputs import scanned, watched  # noqa: F401
from weightkinds.io.source import Block


@contextmanager
def source_of(
    context: Any, path: str, others: Sequence[str] = (), only: bool = False
) -> Iterator[Any]:
    with scanned(context, path, others, only) as table:
        yield SimpleNamespace(layout=table.layout, whole=lambda: Block(table.collect().frame))
