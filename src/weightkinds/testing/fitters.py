"""The checks of a fitter."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from weightkinds.conversion import aggregate, expand
from weightkinds.display import quote, suggestion
from weightkinds.errors import NotEstimable, Unsupported, WeightKindsError
from weightkinds.families import Family
from weightkinds.glm.fitting import Fitter, Problem, Solution
from weightkinds.glm.fitting.registry import find, takes
from weightkinds.glm.results import Fit, fit
from weightkinds.layouts import Layout
from weightkinds.layouts.layout import fresh_name
from weightkinds.records import Trials
from weightkinds.testing.checks import Check, Laws, Nonconforming, close, gather, run_all
from weightkinds.testing.examples import Example, worked_examples
from weightkinds.testing.laws import fitting_laws, require_same
from weightkinds.testing.mistakes import DROPS_OFFSET, likely_mistake
from weightkinds.testing.tables import (
    Table,
    given_tables,
    held_fixed,
    known_family,
    large_table,
    small_tables,
)
from weightkinds.validation import Dataset

_ARRAYS = ("X", "y", "weight", "offset", "copies", "record_weight")
_WRITES = "It probably writes to its input. Copy the array first: np.array(problem.X)."
_ON_COPIES = (
    "It probably ignores problem.weight, or takes it for the size of one record: it is "
    "problem.copies times problem.record_weight."
)


def fitter_checks(
    fitter: str | Fitter,
    *,
    data: Dataset[Layout] | Sequence[Dataset[Layout]] | None = None,
    terms: str | None = None,
    groups: str | None = None,
    rtol: float = 1e-6,
    waive: Mapping[str, str] | None = None,
) -> list[Check]:
    """Every check for the models that a fitter claims, to parametrise a test with.

    ```python
    @pytest.mark.parametrize("check", wk.testing.fitter_checks(MyFitter()), ids=str)
    def test_conforms(check):
        check()
    ```

    Args:
        fitter: An installed fitter's name, or a fitter.
        data: Datasets to try the laws on. A model that takes none of them gets the kit's own.
        terms: The formula for those datasets. The default has every covariate.
        groups: Their column of groups, for a fitter that needs one.
        rtol: How nearly coefficients must agree. A covariance or parameter is allowed 100 times it.
        waive: The laws that do not apply, by name, each with the reason.

    >>> print(wk.testing.fitter_checks("firth")[0])
    binomial/cloglog: recovers a known truth
    """
    found, given = find(fitter), given_tables(data, terms, groups)
    if not found.supports.models:
        raise Nonconforming(f"The fitter {quote(found.name)} claims no model.")
    trials = [_Trial(found, *model, given, rtol) for model in sorted(found.supports.models)]
    for table in given:
        if not any(table is each for trial in trials for each in trial.tables):
            raise Nonconforming(f"None of the fitter's models takes the data in {table.name}.")
    return gather([(trial.name, trial.laws()) for trial in trials], waive)


def check_fitter(fitter: str | Fitter, **options: Any) -> None:
    """Run `fitter_checks`, and raise one `FitterError` that says what is probably wrong.

    >>> wk.testing.check_fitter("firth")
    """
    run_all(f"The fitter {quote(find(fitter).name)}", fitter_checks(fitter, **options))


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
        self.wrote |= not all(map(np.array_equal, before, after))
        self.answered = problem, getattr(solution, "coef", None)
        return solution

    def verdict(self, family: Family, error: object) -> Nonconforming:
        if self.wrote:
            return Nonconforming(_WRITES)
        if self.answered and self.supports.estimator == "ml":
            problem, coef = self.answered
            if np.shape(coef) == (len(problem.terms),) and np.isfinite(coef).all():
                return Nonconforming(likely_mistake(problem, family, np.asarray(coef, float)))
        return Nonconforming(str(error))


class _Trial:
    """The checks of one model. Those that need a table of known design use the kit's own."""

    def __init__(
        self, fitter: Fitter, family: str, link: str, given: list[Table], rtol: float
    ) -> None:
        self.name, self.fitter, self.link, self.rtol = f"{family}/{link}", fitter, link, rtol
        # Having estimated a parameter, the core would hand the fitter the answer as its start.
        self.family = held_fixed(known_family(family))
        if link not in self.family.links:
            hint = suggestion(link, self.family.links, "links")
            raise Nonconforming(f"The family {quote(family)} has no link {quote(link)}.\n{hint}")
        self.maximises = fitter.supports.estimator == "ml"
        self.own = list(filter(self._takes, small_tables(self.family.positive)))
        self.tables = list(filter(self._takes, given)) or self.own
        if not self.tables:
            raise Nonconforming(
                f"The kit has no records that both the fitter and {self.name} take.\n"
                "Hint: check Support(records=), or pass data=."
            )

    def laws(self) -> Laws:
        supports, (table, *others) = self.fitter.supports, self.tables
        if self.maximises:
            yield "finds the maximum", partial(self._run, table)
            yield "fits only an intercept", partial(self._run, replace(table, terms="1"))
        for own in self.own[:1]:
            yield from self._maximum_laws(own) if self.maximises else self._estimator_laws(own)
        if supports.offset and not table.several_outcomes:
            yield "heeds the offset", partial(self._offset, table)
        yield from fitting_laws(self._fit, table, self.rtol, _ON_COPIES)
        if self.family.pools and isinstance(table.records, Trials) and not table.data.layout.survey:
            yield "groups equal their trials", partial(self._trials, table)
        for other in others:
            yield f"takes {other.name}", partial(self._run, other)

    def _maximum_laws(self, own: Table) -> Laws:
        if not own.several_outcomes:
            yield "fits without an intercept", partial(self._run, replace(own, terms="0 + g + x"))
        link = self.family.link(self.link)
        if own.name in ("trials", "counts") and link.bounds[0] == 0:
            yield "leaves separation to the core", partial(self._separation, own)
        for example in worked_examples(self.family.name, self.link):
            table = Table(example.name, example.data, example.terms, None)
            if self._takes(table):
                yield example.name, partial(self._example, example, table)

    def _estimator_laws(self, own: Table) -> Laws:
        if not own.several_outcomes:
            yield "recovers a known truth", partial(self._truth, own.name)
        if own.name == "values" and self.fitter.supports.summary and self.family.name == "gaussian":
            yield "a Summary equals its values", partial(self._summary, own)

    def _takes(self, table: Table) -> bool:
        family, records = self.family, table.records
        return family.takes(records) and takes(self.fitter.supports, family.name, records)

    def _fit(self, table: Table, **options: Any) -> Fit:
        """Any maximum-likelihood answer is also held to the native one."""
        watched = _Watched(self.fitter)
        groups = table.groups if self.fitter.supports.groups else None
        try:
            result = self._by(watched, table, groups=groups, **options)
        except WeightKindsError as error:
            raise watched.verdict(self.family, error) from error
        if watched.wrote or (
            self.maximises
            and not close(result.coef, self._by("native", table, **options).coef, self.rtol)
        ):
            raise watched.verdict(self.family, "Its coefficients are not those of the maximum.")
        return result

    def _by(self, fitter: str | Fitter, table: Table, **options: Any) -> Fit:
        model: dict[str, Any] = {"family": self.family, "link": self.link, "fitter": fitter}
        return fit(table.data, table.terms, **model, **options)

    def _run(self, table: Table) -> None:
        self._fit(table)

    def _example(self, example: Example, table: Table) -> None:
        result = self._fit(table, **example.options)
        for name in ("coef", "se"):
            pairs = zip(getattr(result, name), getattr(example, name).split(), strict=True)
            for got, wanted in pairs:
                if f"{got:.{len(wanted.partition('.')[2])}f}" != wanted:
                    raise Nonconforming(f"It gives {name} {got:.6g}, where {wanted} is right.")

    def _offset(self, table: Table) -> None:
        plain, frame = self._fit(table), table.data.frame
        name, size = fresh_name("offset", frame.columns), plain.predict(unit="link").std() or 1
        offset = np.random.default_rng(1).uniform(0, size / 2, len(frame))
        shifted = self._fit(table.holding(frame.assign(**{name: offset})), offset=name)
        if close(plain.coef, shifted.coef, self.rtol):
            raise Nonconforming(DROPS_OFFSET)

    def _trials(self, table: Table) -> None:
        mistake = (
            "It probably ignores problem.weight, or scales a penalty by the number of rows. If "
            "its model lets the trials of a row depend on each other, waive this law."
        )
        result = self._fit(table)
        for form in (expand, aggregate):
            other = self._fit(replace(table, data=form(table.data)))
            require_same(result, other, self.rtol, mistake, but=["log_likelihood"])

    def _summary(self, own: Table) -> None:
        frame = own.data.frame.drop(columns="w")
        values = own.holding(frame.assign(x=frame["x"].round()), precision=None)
        summary = replace(values, data=aggregate(values.data))
        mistake = "Use problem.copies and problem.scatter, or declare Support(summary=False)."
        require_same(self._fit(values), self._fit(summary), self.rtol, mistake)

    def _truth(self, kind: str) -> None:
        table, truth = large_table(kind, self.family, self.family.link(self.link))
        result, errors = self._fit(table), self._by("native", table).se
        if not ((result.coef - truth).abs() <= np.abs(truth) / 10 + 3 * errors).all():
            raise Nonconforming(
                "On a large table its coefficients are more than a tenth from the true ones. It "
                "probably fits another model, or shrinks too hard for this law."
            )
        try:
            ratio = result.se / errors
        except Unsupported:
            return
        if not ratio.between(0.7, 1.7).all():
            raise Nonconforming(
                "On a large table its standard errors are far from those of maximum likelihood. "
                "Its covariance probably ignores the weights, or lacks a factor."
            )

    def _separation(self, own: Table) -> None:
        frame = own.data.frame
        try:
            self._by(self.fitter, own.holding(frame.assign(y=frame["y"] * (frame["g"] != "c"))))
        except NotEstimable:
            return
        raise Nonconforming("It hides separation, so it is not maximum likelihood.")
