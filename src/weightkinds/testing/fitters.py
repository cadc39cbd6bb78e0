"""The checks of a fitter."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from weightkinds.conversion import aggregate, expand
from weightkinds.display import quote
from weightkinds.errors import NotEstimable
from weightkinds.glm.fitting import Fitter
from weightkinds.glm.fitting.registry import find
from weightkinds.layouts import Layout
from weightkinds.layouts.layout import fresh_name
from weightkinds.testing.checks import Check, Laws, Nonconforming, close, collect_checks, run_all
from weightkinds.testing.estimator_laws import estimator_laws
from weightkinds.testing.examples import Example, worked_examples
from weightkinds.testing.laws import defined, fitting_laws, require_same
from weightkinds.testing.mistakes import DROPS_OFFSET
from weightkinds.testing.runner import Runner
from weightkinds.testing.tables import (
    TableToFit,
    given_tables,
)
from weightkinds.validation import Dataset

_ON_COPIES = (
    "It probably ignores problem.weight, or takes it for the size of one record: it is "
    "problem.copies times problem.record_weight. Or it scales a penalty, or standardises a column, "
    "by the rows and not by their weights."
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

    Returns:
        The checks. Calling one raises `FitterError` if the fitter fails it.

    Raises:
        FitterError: If the fitter claims no model, or none that takes one of the datasets.
        InvalidOption: If `data` holds no datasets, or `waive` names no law or gives no reason.

    >>> print(wk.testing.fitter_checks("firth")[0])
    binomial/cloglog: recovers a known truth
    """
    found = find(fitter)
    given = given_tables(data, terms, groups)
    if not found.supports.models:
        raise Nonconforming(f"The fitter {quote(found.name)} claims no model.")
    runners = [
        Runner(found, family, link, given, rtol) for family, link in sorted(found.supports.models)
    ]
    used = [table for runner in runners for table in runner.tables]
    for table in given:
        if not any(table is each for each in used):
            raise Nonconforming(f"None of the fitter's models takes the data in {table.name}.")
    return collect_checks([(runner.name, _laws(runner)) for runner in runners], waive)


def check_fitter(fitter: str | Fitter, **options: Any) -> None:
    """Run `fitter_checks`, and raise one `FitterError` that says what is probably wrong.

    Args:
        fitter: An installed fitter's name, or a fitter.
        **options: As in `fitter_checks`.

    Raises:
        FitterError: If any check fails. It names each likely mistake.

    >>> wk.testing.check_fitter("firth")
    """
    run_all(f"The fitter {quote(find(fitter).name)}", fitter_checks(fitter, **options))


def _laws(runner: Runner) -> Laws:
    """The laws of one model. Those that need a known answer use the kit's own tables."""
    table, *others = runner.tables
    if runner.is_maximum_likelihood:
        yield from _maximum_likelihood_laws(runner)
    else:
        yield from estimator_laws(runner)
    if runner.fitter.supports.offset and not table.several_outcomes:
        yield "heeds the offset", partial(_heeds_offset, runner, table)
    yield from fitting_laws(runner.fit, table, runner.rtol, _ON_COPIES)
    has_trials = table.records.outcome_counts is not None
    if runner.family.pools and has_trials and not table.data.layout.survey:
        yield "groups equal their trials", partial(_groups_equal_trials, runner, table)
    for other in others:
        yield f"takes {other.name}", partial(runner.fit, other)


def _maximum_likelihood_laws(runner: Runner) -> Laws:
    table = runner.tables[0]
    yield "finds the maximum", partial(runner.fit, table)
    yield "fits only an intercept", partial(runner.fit, replace(table, terms="1"))
    if not runner.kit_tables:
        return
    table = runner.kit_tables[0]
    if not table.several_outcomes:
        yield "fits without an intercept", partial(runner.fit, replace(table, terms="0 + g + x"))
    if table.name in ("trials", "counts") and runner.link.bounds[0] == 0:
        yield "leaves separation to the core", partial(_leaves_separation, runner, table)
    for example in worked_examples(runner.family.name, runner.link.name):
        table = TableToFit(example.name, example.data, example.terms, None)
        if runner.takes(table):
            yield example.name, partial(_matches_example, runner, example, table)


def _matches_example(runner: Runner, example: Example, table: TableToFit) -> None:
    result = runner.fit(table, **example.options)
    for name, values, figures in (
        ("coef", result.coef, example.coef),
        ("se", result.se, example.se),
    ):
        for value, figure in zip(values, figures.split(), strict=True):
            decimals = len(figure.partition(".")[2])
            if f"{value:.{decimals}f}" != figure:
                raise Nonconforming(f"It gives {name} {value:.6g}, where {figure} is right.")


def _leaves_separation(runner: Runner, table: TableToFit) -> None:
    frame = table.data.frame
    separated = table.with_rows(frame.assign(y=frame["y"].mask(frame["g"] == "c", 0)))
    try:
        runner.fit_with(runner.fitter, separated)
    except NotEstimable:
        return
    raise Nonconforming("It hides separation, so it is not maximum likelihood.")


def _heeds_offset(runner: Runner, table: TableToFit) -> None:
    frame = table.data.frame
    name = fresh_name("offset", frame.columns)
    size = runner.fit_with("native", table).predict(unit="link").std() or 1
    offset = np.random.default_rng(1).uniform(0, size / 2, len(frame))
    with_offset = table.with_rows(frame.assign(**{name: offset}))
    without = table.with_rows(frame.assign(**{name: 0.0}))
    plain, shifted = runner.fit(without, offset=name), runner.fit(with_offset, offset=name)
    if defined(plain, "coef") is not None and close(plain.coef, shifted.coef, runner.rtol):
        raise Nonconforming(DROPS_OFFSET)
    if not hasattr(runner.fitter, "predict"):
        return
    at_zero = shifted.predict(without.data.frame)
    if close(plain.predict(without.data.frame), at_zero, runner.rtol):
        raise Nonconforming(DROPS_OFFSET)
    if close(shifted.predict(with_offset.data.frame), at_zero, runner.rtol):
        raise Nonconforming("Its method predict probably drops the offset of the new rows.")


def _groups_equal_trials(runner: Runner, table: TableToFit) -> None:
    mistake = (
        "It probably ignores problem.weight, or scales a penalty by the number of rows. If "
        "its model lets the trials of a row depend on each other, waive this law."
    )
    result = runner.fit(table)
    for data in (expand(table.data), aggregate(table.data)):
        other = runner.fit(replace(table, data=data))
        require_same(result, other, table, runner.rtol, mistake, but=["log_likelihood"])
