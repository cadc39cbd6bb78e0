"""Every error that weightkinds raises."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from weightkinds.validation.report import Report

__all__ = [
    "ClusterFailure",
    "FitterError",
    "InexactConversion",
    "InvalidData",
    "InvalidLayout",
    "InvalidModel",
    "InvalidOption",
    "NotEstimable",
    "OversizedFile",
    "TooLarge",
    "UnreadableFile",
    "Unsupported",
    "UnwritableFile",
    "WeightKindsError",
]


class WeightKindsError(Exception):
    """The root of all our errors.

    >>> try:
    ...     wk.Binomial("killed")
    ... except wk.WeightKindsError as error:
    ...     print(error)
    Binomial needs exactly one of trials= and failures=.
    """


class InvalidLayout(WeightKindsError, ValueError):
    """A layout contradicts itself, a stored layout, or the call that it was given to."""


class InvalidData(WeightKindsError, ValueError):
    """The data break rules. `report` is the `Report` that lists them all."""

    def __init__(self, report: "Report") -> None:
        super().__init__(report)
        self.report = report


class InexactConversion(WeightKindsError, ValueError):
    """A conversion would invent or lose information."""


class InvalidModel(WeightKindsError, ValueError):
    """The formula or the family is wrong."""


class InvalidOption(InvalidLayout, InvalidModel):
    """An option or a flag does not exist, has a value that it cannot take, or clashes with another.

    Options belong to layouts and to models, so `except InvalidLayout` and `except InvalidModel`
    both catch it.
    """


class NotEstimable(WeightKindsError):
    """No finite estimate exists, or none was found.

    Under separation, `terms` names the coefficients that run to infinity, and `rows` holds the
    positions of the rows that they fit perfectly.
    """

    def __init__(self, message: str, terms: Sequence[str] = (), rows: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.terms = tuple(terms)
        self.rows = tuple(rows)


class Unsupported(WeightKindsError):
    """A fitter, a statistic or this installation cannot serve these data."""


class ClusterFailure(Unsupported):
    """A Dask cluster did not finish a job."""


class FitterError(WeightKindsError):
    """A fitter failed, or gave a wrong answer."""


class TooLarge(WeightKindsError):
    """The job is past a stated limit."""


class UnreadableFile(WeightKindsError):
    """A file cannot be opened, is malformed, or can be read in more than one way."""


class OversizedFile(TooLarge, UnreadableFile):
    """A file is past a stated limit on its lines, its columns or its sheets."""


class UnwritableFile(UnreadableFile):
    """An output cannot be opened or written. Every old output is as it was."""
