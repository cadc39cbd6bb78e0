"""Fit the kit's tables with the fitter under test, and explain a wrong answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from weightkinds.display import quote, suggestion
from weightkinds.errors import WeightKindsError
from weightkinds.families import Family
from weightkinds.glm.fitting import Fitter, Problem, Solution
from weightkinds.glm.fitting.registry import takes
from weightkinds.glm.results import Fit, fit
from weightkinds.testing.checks import Nonconforming, close
from weightkinds.testing.mistakes import likely_mistake
from weightkinds.testing.tables import TableToFit, known_family, small_tables

_ARRAYS = ("X", "y", "weight", "offset", "copies", "record_weight")
_WRITES = "It probably writes to its input. Copy the array first: np.array(problem.X)."


class RecordingFitter:
    """Passes a problem on to a fitter, and records the problem and the solution."""

    def __init__(self, fitter: Fitter) -> None:
        self.name = fitter.name
        self.supports = fitter.supports
        self.problem: Problem | None = None
        self.solution: Any = None
        self.wrote_to_input = False
        self._fitter = fitter
        if hasattr(fitter, "predict"):
            self.predict = fitter.predict

    def solve(self, problem: Problem) -> Solution:
        before = [np.array(getattr(problem, name)) for name in _ARRAYS]
        try:
            solution = self._fitter.solve(problem)
        except ValueError as error:
            self.wrote_to_input = "read-only" in str(error)
            raise
        after = [getattr(problem, name) for name in _ARRAYS]
        self.wrote_to_input = not all(map(np.array_equal, before, after))
        self.problem, self.solution = problem, solution
        return solution

    def failure(self, family: Family, error: object) -> Nonconforming:
        """The likely mistake behind an error, or else the error itself."""
        if self.wrote_to_input:
            return Nonconforming(_WRITES)
        if self.problem is not None and self.supports.estimator == "ml":
            coef: Any = getattr(self.solution, "coef", None)
            if np.shape(coef) == (len(self.problem.terms),) and np.isfinite(coef).all():
                return Nonconforming(likely_mistake(self.problem, family, np.asarray(coef, float)))
        return Nonconforming(str(error))


class Runner:
    """One of a fitter's models, and the tables to try it on.

    Attributes:
        kit_tables: The kit's own small tables, one for each kind of record that the model takes.
        tables: The author's tables that the model takes, or else `kit_tables`.
    """

    def __init__(
        self, fitter: Fitter, family: str, link: str, given: Sequence[TableToFit], rtol: float
    ) -> None:
        self.name = f"{family}/{link}"
        self.fitter = fitter
        self.rtol = rtol
        # If the core estimated a parameter, it would hand the fitter the answer as its start.
        self.family = known_family(family).provisional()
        if link not in self.family.links:
            hint = suggestion(link, self.family.links, "links")
            raise Nonconforming(f"The family {quote(family)} has no link {quote(link)}.\n{hint}")
        self.link = self.family.link(link)
        self.kit_tables = list(filter(self.takes, small_tables(self.family.positive)))
        self.tables = list(filter(self.takes, given)) or self.kit_tables
        if not self.tables:
            raise Nonconforming(
                f"The kit has no records that both the fitter and {self.name} take.\n"
                "Hint: check Support(records=), or pass data=."
            )

    @property
    def is_maximum_likelihood(self) -> bool:
        return self.fitter.supports.estimator == "ml"

    def takes(self, table: TableToFit) -> bool:
        """Whether both the family and the fitter take this table's kind of record."""
        family, records = self.family, table.records
        return family.takes(records) and takes(self.fitter.supports, family.name, records)

    def fit(self, table: TableToFit, **options: Any) -> Fit:
        """The fitter's fit. A maximum-likelihood answer must equal the native one."""
        return self.recorded_fit(table, **options)[0]

    def recorded_fit(self, table: TableToFit, **options: Any) -> tuple[Fit, RecordingFitter]:
        """`fit`, with what the fitter was asked and what it answered."""
        recorder = RecordingFitter(self.fitter)
        groups = table.groups if self.fitter.supports.groups else None
        try:
            result = self.fit_with(recorder, table, groups=groups, **options)
        except WeightKindsError as error:
            raise recorder.failure(self.family, error) from error
        if recorder.wrote_to_input:
            raise Nonconforming(_WRITES)
        if self.is_maximum_likelihood:
            maximum = self.fit_with("native", table, **options)
            if not close(result.coef, maximum.coef, self.rtol):
                raise recorder.failure(
                    self.family, "Its coefficients are not those of the maximum."
                )
        return result, recorder

    def fit_with(self, fitter: str | Fitter, table: TableToFit, **options: Any) -> Fit:
        """This model's fit by any fitter, with no checks."""
        model: dict[str, Any] = {"family": self.family, "link": self.link.name, "fitter": fitter}
        return fit(table.data, table.terms, **model, **options)
