"""What a lazy table, such as a `Scan`, offers so that the conversion verbs can hand work to it."""

from collections.abc import Iterable
from typing import Any, Protocol, TypeAlias, TypeVar, runtime_checkable

from weightkinds.layouts import Layout
from weightkinds.validation import Dataset

Names: TypeAlias = str | Iterable[Any] | None

L_co = TypeVar("L_co", bound=Layout, covariant=True)
Lazy = TypeVar("Lazy")
Lazy_co = TypeVar("Lazy_co", covariant=True)


@runtime_checkable
class LazyTable(Protocol[L_co, Lazy_co]):
    """A table whose rows have not been read.

    The type arguments are its layout, and the lazy table that `expand` and `convert` give.
    """

    @property
    def layout(self) -> L_co: ...

    def aggregate(self, by: Names = None) -> Dataset[Layout]: ...

    def compress(self, by: Names = None) -> Dataset[Layout]: ...

    def expand(self, *, id: str | None = None) -> Lazy_co: ...

    def convert(self, layout: Layout) -> Lazy_co: ...


# A table in memory, or a lazy one.
AnyTable: TypeAlias = Dataset[L_co] | LazyTable[L_co, Any]
