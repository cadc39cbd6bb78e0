"""The conformance kit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.conversion import aggregate, convert, expand
from weightkinds.display import quote
from weightkinds.errors import FitterError, NotEstimable, WeightKindsError
from weightkinds.fitting import Fitter, Problem, Solution
from weightkinds.fitting.registry import find
from weightkinds.layouts import Layout
from weightkinds.results import Fit, fit
from weightkinds.testing.examples import Example, sample_table, worked_examples
from weightkinds.testing.suspects import likely_mistake
from weightkinds.validation import Dataset, validate

_ARRAYS = ("X", "y", "weight", "offset")
_WRITES = "It probably writes to its input. Copy the array first: np.array(problem.X)."


class Nonconforming(FitterError, AssertionError):
    """A failed check, which a test runner takes for a failed assertion."""


@dataclass(frozen=True)
class Check:
    """One check of one fitter. Calling it raises `FitterError` if the fitter fails."""

    name: str
    run: Callable[[], None] = field(repr=False)

    def __call__(self) -> None:
        self.run()

    def __str__(self) -> str:
        return self.name


def fitter_checks(fitter: str | Fitter) -> list[Check]:
    """Every check for the models that a fitter claims, to parametrise a test with.

    ```python
    @pytest.mark.parametrize("check", wk.testing.fitter_checks(MyFitter()), ids=str)
    def test_conforms(check):
        check()
    ```

    >>> print(wk.testing.fitter_checks("native")[0])
    binomial/cloglog: finds the maximum
    """
    found = find(fitter)
    if not found.supports.models:
        raise Nonconforming(f"The fitter {quote(found.name)} claims no model.")
    return [
        Check(f"{family}/{link}: {name}", run)
        for family, link in sorted(found.supports.models)
        for name, run in _Trial(found, family, link).checks()
    ]


def check_fitter(fitter: str | Fitter) -> None:
    """Run every check, and raise one `FitterError` that says what the fitter probably got wrong.

    >>> wk.testing.check_fitter("native")
    """
    checks = fitter_checks(fitter)
    failures: dict[str, list[str]] = {}
    for check in checks:
        try:
            check()
        except Nonconforming as failure:
            failures.setdefault(str(failure), []).append(check.name)
    if failures:
        count = sum(map(len, failures.values()))
        lines = [f"The fitter {quote(find(fitter).name)} fails {count} of {len(checks)} checks."]
        for cause, names in failures.items():
            lines += [cause, *(f"  {name}" for name in names)]
        raise Nonconforming("\n".join(lines))


class _Watched:
    """Passes a problem on to a fitter, and notes what it was asked and what it answered."""

    def __init__(self, fitter: Fitter) -> None:
        self.name, self.supports, self._fitter = fitter.name, fitter.supports, fitter
        self.answered: tuple[Problem, Any] | None = None
        self.wrote = False

    def solve(self, problem: Problem) -> Solution:
        before = [np.array(getattr(problem, name)) for name in _ARRAYS]
        try:
            solution = self._fitter.solve(problem)
        except ValueError as error:
            self.wrote = "read-only" in str(error)
            raise
        after = [getattr(problem, name) for name in _ARRAYS]
        self.wrote = not all(map(np.array_equal, before, after))
        self.answered = problem, getattr(solution, "coef", None)
        return solution

    def verdict(self, error: object) -> Nonconforming:
        if self.wrote:
            return Nonconforming(_WRITES)
        if self.answered and self.supports.estimator == "ml":
            problem, coef = self.answered
            if np.shape(coef) == (len(problem.terms),) and np.isfinite(coef).all():
                return Nonconforming(likely_mistake(problem, np.asarray(coef, float)))
        return Nonconforming(str(error))


class _Trial:
    """The checks of one model."""

    def __init__(self, fitter: Fitter, family: str, link: str) -> None:
        self.fitter = fitter
        self.model: dict[str, Any] = {"family": family, "link": link}
        self.frame, self.layout = sample_table(family)
        self.data = validate(self.frame, self.layout)

    def checks(self) -> Iterator[tuple[str, Callable[[], None]]]:
        family, link = self.model.values()
        supports = self.fitter.supports
        if supports.estimator == "ml":
            yield "finds the maximum", partial(self._maximum, "x + g")
            yield "fits only an intercept", partial(self._maximum, "1")
            yield "fits without an intercept", partial(self._maximum, "0 + g + x")
            if supports.offset:
                yield "heeds the offset", partial(self._maximum, "x + g", offset="o")
            if family in ("binomial", "poisson"):
                yield "leaves separation to the core", self._separation
            for example in worked_examples(family, link):
                yield example.name, partial(self._example, example)
        elif supports.offset:
            yield "heeds the offset", self._offset
        yield "frequency equals repetition", self._repetition
        yield "zero equals absence", self._absence
        yield "row order does not matter", self._order
        if family == "binomial":
            yield "groups equal their trials", self._trials

    def _fit(self, data: Dataset[Layout], terms: str = "x + g", **options: Any) -> Fit:
        """Any maximum-likelihood answer is also held to six digits of the native one."""
        watched = _Watched(self.fitter)
        options |= self.model
        try:
            result = fit(data, terms, fitter=watched, **options)
        except WeightKindsError as error:
            raise watched.verdict(error) from error
        likelihood = self.fitter.supports.estimator == "ml"
        if watched.wrote or (likelihood and not _close(result, fit(data, terms, **options))):
            raise watched.verdict("Its coefficients are not those of the maximum.")
        return result

    def _maximum(self, terms: str, **options: Any) -> None:
        self._fit(self.data, terms, **options)

    def _example(self, example: Example) -> None:
        result = self._fit(example.data, example.terms, **example.options)
        for name in ("coef", "se"):
            pairs = zip(getattr(result, name), getattr(example, name).split(), strict=True)
            for got, wanted in pairs:
                if f"{got:.{len(wanted.partition('.')[2])}f}" != wanted:
                    raise Nonconforming(f"It gives {name} {got:.6g}, where {wanted} is right.")

    def _law(self, other: Dataset[Layout], mistake: str) -> None:
        if not _close(self._fit(self.data), self._fit(other)):
            raise Nonconforming(f"The same data in another form give other coefficients. {mistake}")

    def _repetition(self) -> None:
        rows = convert(self.data, replace(self.layout, frequency=None))
        self._law(rows, "It probably ignores problem.weight, or does not take it as a multiplier.")

    def _trials(self) -> None:
        mistake = "It probably ignores problem.weight, or scales a penalty by the number of rows."
        self._law(expand(self.data), mistake)
        self._law(aggregate(self.data), mistake)

    def _absence(self) -> None:
        padded = pd.concat([self.frame.head(5).assign(f=0, g="absent"), self.frame])
        self._law(
            validate(padded, self.layout), "It probably keeps state, or draws unseeded numbers."
        )

    def _order(self) -> None:
        mistake = "It probably stops early, keeps state, or draws unseeded numbers."
        self._law(validate(self.frame[::-1], self.layout), mistake)

    def _offset(self) -> None:
        if _close(self._fit(self.data), self._fit(self.data, offset="o")):
            raise Nonconforming(
                "It probably drops problem.offset. Use it, or declare Support(offset=False)."
            )

    def _separation(self) -> None:
        frame = self.frame.assign(y=self.frame["y"].where(self.frame["g"] != "c", 0))
        try:
            fit(validate(frame, self.layout), "x + g", fitter=self.fitter, **self.model)
        except NotEstimable:
            return
        except WeightKindsError as error:
            raise Nonconforming(str(error)) from error
        raise Nonconforming("It hides separation, so it is not maximum likelihood.")


def _close(a: Fit, b: Fit) -> bool:
    first: Array = a.coef.to_numpy()
    return bool(np.allclose(first, b.coef.to_numpy(), rtol=1e-6, atol=1e-6 * np.abs(first).max()))
