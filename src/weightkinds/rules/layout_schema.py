"""What a layout's schemas add to Pandera's, whatever the backend."""

from copy import copy
from functools import cache
from typing import Any

from weightkinds.display import printable_lines
from weightkinds.rules.checks import all_pass
from weightkinds.rules.violation import warn_of_shrinking


class LayoutSchema:
    """Comes before a backend's `DataFrameSchema` among the bases."""

    columns: dict[Any, Any]
    is_survey = False

    @classmethod
    def get_backend(cls, *arguments: Any, **options: Any) -> Any:
        """Pandera registers its backends for its own classes, and not for their subclasses."""
        theirs: Any = cls.__mro__[cls.__mro__.index(LayoutSchema) + 1]
        backend: type = type(theirs.get_backend(*arguments, **options))
        return _scanning(backend)()

    def __repr__(self) -> str:
        return printable_lines(super().__repr__() + self._column_checks())

    def __str__(self) -> str:
        return printable_lines(super().__str__() + self._column_checks())

    def _column_checks(self) -> str:
        """Pandera prints the checks of the frame only."""
        return "".join(
            f"\nChecks of {name!r}:" + "".join(f"\n    {check}" for check in column.checks)
            for name, column in self.columns.items()
            if column.checks
        )

    def mind_the_design(self, given: Any, checked: Any) -> None:
        if self.is_survey and len(checked) < len(given):
            warn_of_shrinking("drop_invalid_rows")


class _Scanning:
    """Comes before a Pandera backend. A column that passes one scan is spared a call a rule."""

    def run_schema_component_checks(
        self, table: Any, schema: Any, components: list[Any], *rest: Any, **options: Any
    ) -> Any:
        """Pandera has parsed, coerced and sampled the table by now."""
        theirs: Any = super()
        components = [_unless_passed(each, table) for each in components]
        return theirs.run_schema_component_checks(table, schema, components, *rest, **options)


@cache
def _scanning(backend: type) -> type:
    return type(backend.__name__, (_Scanning, backend), {})


def _unless_passed(column: Any, table: Any) -> Any:
    """The column less its checks if they pass, and Pandera would hand them these very values."""
    if not getattr(column, "checks", None) or getattr(column, "regex", True):
        return column
    if column.parsers or column.default is not None or not all_pass(column, table):
        return column
    passed = copy(column)
    passed.checks = []
    return passed
