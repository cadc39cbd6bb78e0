"""What a layout's schemas add to Pandera's, whatever the backend."""

import warnings
from typing import Any

from weightkinds.display import printable_lines


class LayoutSchema:
    """Comes before a backend's `DataFrameSchema` among the bases."""

    columns: dict[Any, Any]
    is_survey = False

    @classmethod
    def get_backend(cls, *arguments: Any, **options: Any) -> Any:
        """Pandera registers its backends for its own classes, and not for their subclasses."""
        theirs: Any = cls.__mro__[cls.__mro__.index(LayoutSchema) + 1]
        return theirs.get_backend(*arguments, **options)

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


def warn_of_shrinking(route: str) -> None:
    warnings.warn(
        f"Removing a survey's rows by {route} shrinks its design, and its standard errors come "
        "out wrong.\nHint: wk.check(frame, layout).set_aside(frame) gives them a weight of 0.",
        stacklevel=3,
    )
