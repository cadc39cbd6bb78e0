"""`crosstab`: the two-way contingency table of the units that the rows stand for."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from weightkinds.analysis.independence import IndependenceTest, pearson_test, rao_scott_test
from weightkinds.analysis.tabulation import Tabulation, label_ranks
from weightkinds.analysis.units import Units, UsedRows
from weightkinds.analysis.variables import MAX_LEVELS, Names, Variables, level_codes
from weightkinds.blocks import Array
from weightkinds.display import cell, counted, kind_of, quote
from weightkinds.errors import InvalidOption, TooLarge, Unsupported
from weightkinds.glm.inference.tables import Table
from weightkinds.layouts import Layout
from weightkinds.layouts.layout import fresh_name
from weightkinds.records.base import product
from weightkinds.validation import Dataset

_MAX_GROUPS = 1000
_MAX_CELLS = 1_000_000
_MAX_SURVEY_CELLS = 2500  # A survey's test inverts a matrix of about cells × cells.
_TESTS_PRINTED = 20
_TEST_COLUMNS = ["statistic", "df", "df_resid", "p_value"]


class Crosstab(Table):
    """What `crosstab` gives: a `Table` with a row for each cell, and the test of independence.

    Attributes:
        tests: A table with the test of each group of `by=`.

    >>> frame = pd.DataFrame({"a": list("xxyy"), "b": list("pqpq"), "n": [30, 10, 20, 40]})
    >>> table = wk.crosstab(wk.validate(frame, wk.Rows(frequency="n")), "a", "b")
    >>> table.pivot(index="a", columns="b", values="count").to_numpy().tolist()
    [[30.0, 10.0], [20.0, 40.0]]
    """

    _metadata: ClassVar = [*Table._metadata, "tests", "_results"]
    tests: Table
    _results: tuple[IndependenceTest | str, ...]

    @property
    def test(self) -> IndependenceTest:
        """The test of independence: Pearson's χ², or in a survey Rao and Scott's F.

        Raises:
            Unsupported: The table has no test, or `by=` made a test for each of several groups.
        """
        if len(self._results) > 1:
            raise Unsupported(
                "Each group of by= has a test of its own.\nHint: read them in .tests."
            )
        result = self._results[0]
        if isinstance(result, str):
            raise Unsupported(result)
        return result


def crosstab(
    data: Dataset[Layout], rows: Any, columns: Any, *, by: Names | None = None
) -> Crosstab:
    """Count the units by two variables, and test whether the two are independent.

    With frequencies or trials, the table and Pearson's χ² are those of the rows written out. In a
    survey the counts estimate the population's, and the test is Rao and Scott's F.

    Args:
        data: A dataset.
        rows: One variable. Each of its values is a level. It can be a response.
        columns: The other variable. A row in which either is missing is left out.
        by: Columns whose values divide the rows into groups, each with its own table and test.

    Returns:
        A table with a row for each pair of levels. It has the columns `n`, `count`, `share`,
        `row_share` and `column_share`, and in a survey `se`, the standard error of `share`. Its
        `test` is the test of independence.

    Raises:
        InvalidOption: A column does not exist, or is named twice.
        InvalidLayout: A survey's columns contradict its declared design.
        Unsupported: The rows have an exposure, or they do not determine the table.
        TooLarge: A variable has more than 100 levels, or there are too many cells or groups.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> wk.crosstab(data.assign(high=data.frame.dose > 1.8), "high", "killed").round(2)
    Counts and shares of "high" by "killed"
    high   killed    n  count  share  row_share  column_share
    False  0       172    172   0.36       0.73          0.91
    False  1        65     65   0.14       0.27          0.22
    True   0        18     18   0.04       0.07          0.09
    True   1       226    226   0.47       0.93          0.78
    Pearson's chi-square 213.84 on 1 df, p = 2e-48
    The test assumes that the n records or trials are independent.
    """
    variables = Variables.of(data)
    tabulation = Tabulation(variables, by)
    names = _two_names(variables, rows, columns, tabulation.keys)
    used = _rows_for(variables, names)
    units, labels = tabulation.grouped(used)
    axes = [_axis(variables, name, used) for name in names]
    _require_few_cells(axes, units)
    with np.errstate(all="ignore"):
        cells = _count(axes, used, units)
        if units.survey:
            errors, results = _survey_results(cells, units)
        else:
            errors, results = None, [_result(pearson_test, counts) for counts in cells.totals]
        order = np.argsort(label_ranks(labels))
        frame = _frame(labels, axes, _figures(cells, units.scale, errors), order)

    labels, results = labels.take(order), [results[place] for place in order]
    notes = _test_notes(labels, results)
    if cells.missing:
        notes.append(f"Left out for a missing value: {counted(cells.missing, 'record')}.")
    if units.survey:
        notes += tabulation.design_notes()
    else:
        notes.append("The test assumes that the n records or trials are independent.")
    title = f"Counts and shares of {quote(names[0])} by {quote(names[1])}"
    notes = [note for note in (*notes, *variables.notes([used])) if note]
    table = Crosstab.of(frame, title, notes, label_columns=len(tabulation.keys) + 2)
    table.tests, table._results = _tests_table(labels, results), tuple(results)
    return table


@dataclass(frozen=True)
class _Axis:
    """A variable's levels. `codes` is None for a response with several trials in a row."""

    name: Any
    levels: list[Any]
    codes: Array | None


@dataclass(frozen=True)
class _Cells:
    """The sums of each cell, as arrays of groups by rows by columns.

    Attributes:
        n: The number of records or trials.
        totals: Their weight.
        missing: How many records are in no cell.
        numbers: Each row's cell, if it has just one.
        weight: Each row's weight in that cell, which is 0 if a value is missing.
    """

    n: Array
    totals: Array
    missing: int
    numbers: Array
    weight: Array


def _two_names(variables: Variables, rows: Any, columns: Any, keys: list[Any]) -> list[Any]:
    for option, name in (("rows", rows), ("columns", columns)):
        if pd.api.types.is_list_like(name):
            raise InvalidOption(
                f"{option}= must be the name of one column, not {kind_of(name)}.\n"
                "Hint: for a third variable, use by=."
            )
    names = variables.named([rows, columns])
    if len(names) < 2 or any((variables.response_of(key) or key) in names for key in keys):
        raise InvalidOption("rows=, columns= and by= must all name different variables.")
    return names


def _rows_for(variables: Variables, names: list[Any]) -> UsedRows:
    """The rows whose units are counted: those of a response, if the table has one."""
    responses = [variables.rows_of(name) for name in names if variables.response_of(name)]
    if len(responses) == 2 and any(each.records.size is not None for each in responses):
        raise Unsupported(
            f"The rows do not say which trials had both {quote(names[0])} and {quote(names[1])}, "
            "so they do not determine the table."
        )
    if any(each.exposure is not None for each in responses or [variables.covariate_rows]):
        raise Unsupported(
            "An exposure is not a count of independent units, so these rows have no crosstab.\n"
            "Hint: wk.totals with by= gives the events and the exposure of each cell, and wk.fit "
            "compares rates. To count the rows, validate the table with wk.Rows."
        )
    return responses[0] if responses else variables.covariate_rows


def _axis(variables: Variables, name: Any, used: UsedRows) -> _Axis:
    own = variables.rows_of(name)
    if variables.response_of(name) is None:
        column = used.frame[name]
    elif own.outcomes:
        binary_counts = own.is_binary and not own.layout.labelled
        levels = [0, 1] if binary_counts else list(own.layout.outcomes or range(own.outcomes))
        counts = own.records.outcome_counts
        assert counts is not None
        return _Axis(name, levels, counts.argmax(axis=1) if own.records.size is None else None)
    elif own.records.size is None:
        column = used.frame[own.layout.response_columns[0]]
    else:
        raise Unsupported(
            f"The rows only summarise {quote(name)}, so its values cannot be counted."
        )
    levels, codes = level_codes(used.pick(column))
    if not levels:
        raise Unsupported(f"{quote(name)} is missing in every row, so there is nothing to count.")
    if len(levels) > MAX_LEVELS:
        raise TooLarge(
            f"{quote(name)} has {len(levels):,} levels. The limit for a crosstab is {MAX_LEVELS}."
            "\nHint: cut a number into bands first, with data.assign."
        )
    return _Axis(name, levels, codes)


def _require_few_cells(axes: list[_Axis], units: Units) -> None:
    size, groups = len(axes[0].levels) * len(axes[1].levels), len(units.groups)
    limits = [(groups, _MAX_GROUPS, "groups"), (size * groups, _MAX_CELLS, "cells in all")]
    if units.survey:
        limits.append((size, _MAX_SURVEY_CELLS, "cells in one table of a survey"))
    for count, limit, what in limits:
        if count > limit:
            raise TooLarge(f"The crosstab has {count:,} {what}. The limit is {limit:,}.")


def _count(axes: list[_Axis], used: UsedRows, units: Units) -> _Cells:
    shape = (len(units.groups), len(axes[0].levels), len(axes[1].levels))
    known = np.ones(len(used.records), bool)
    numbers = units.groups.codes
    for axis, size in zip(axes, shape[1:], strict=True):
        numbers = numbers * size
        if axis.codes is not None:
            known &= axis.codes < size
            numbers += np.minimum(axis.codes, size - 1)
    present = units if known.all() else units.among(known)
    missing = int(units.n.sum() - present.n.sum())

    def sums(values: Array | None) -> Array:
        return np.bincount(numbers, values, np.prod(shape)).astype(float).reshape(shape)

    if axes[0].codes is not None and axes[1].codes is not None:
        n = sums(present.count)
        totals = n if units.record_weight is None else sums(present.weight)
        return _Cells(n, totals, missing, numbers, present.full_weight)
    # The rows all stand at the response's first outcome. Each outcome's trials move to their own.
    records = used.records
    response_axis = 1 if axes[0].codes is None else 2
    outcomes = []
    for outcome in range(shape[response_axis]):
        trials = product(records.frequency, records.count_of(outcome), known)
        outcomes.append(sums(trials).take(0, axis=response_axis))
    n = np.stack(outcomes, axis=response_axis)
    return _Cells(n, n, missing, numbers, present.full_weight)


def _survey_results(cells: _Cells, units: Units) -> tuple[Array, list[IndependenceTest | str]]:
    """The standard errors of the shares, and each group's test."""
    assert units.survey is not None
    df = units.survey.df(cells.weight)
    errors: list[Array] = []
    results: list[IndependenceTest | str] = []
    covariances = units.survey.of_shares(cells.numbers, cells.n[0].size, cells.weight)
    for place, covariance in enumerate(covariances):
        n = cells.n[place].sum()
        errors.append(np.sqrt(covariance.diagonal().clip(0)))
        if n < 2:
            errors[-1] = np.full(len(covariance), np.nan)
            results.append("There is no test: it needs at least two records.")
        elif not np.isfinite(covariance).all():
            results.append(f"There is no test. {units.survey.why_blank}")
        else:
            results.append(_result(rao_scott_test, cells.totals[place], covariance, n, df[place]))
    return np.reshape(errors, cells.n.shape), results


def _result(test: Any, *arguments: Any) -> IndependenceTest | str:
    """The test, or the reason why there is none."""
    try:
        result: IndependenceTest = test(*arguments)
    except Unsupported as reason:
        return str(reason)
    return result


def _figures(cells: _Cells, scale: float, errors: Array | None) -> dict[str, Array]:
    totals = cells.totals
    figures = {"n": cells.n.astype(np.int64), "count": scale * totals}
    figures["share"] = totals / totals.sum(axis=(1, 2), keepdims=True)
    if errors is not None:
        figures["se"] = errors
    figures["row_share"] = totals / totals.sum(axis=2, keepdims=True)
    figures["column_share"] = totals / totals.sum(axis=1, keepdims=True)
    return figures


def _frame(
    labels: pd.DataFrame, axes: list[_Axis], figures: dict[str, Array], order: Array
) -> pd.DataFrame:
    groups, *places = np.indices(figures["n"].shape).reshape(3, -1)
    columns = dict(labels.take(order[groups]).reset_index(drop=True).items())
    for axis, place in zip(axes, places, strict=True):
        columns[axis.name] = pd.Series(axis.levels).take(place).reset_index(drop=True)
    frame = _without_clashes(pd.DataFrame(columns), [*figures, "note"])
    return frame.assign(**{name: values[order].ravel() for name, values in figures.items()})


def _without_clashes(labels: pd.DataFrame, reserved: list[str]) -> pd.DataFrame:
    taken = [*reserved, *labels]
    names = [fresh_name(name, taken) if name in reserved else name for name in labels]
    return labels.set_axis(names, axis=1)


def _test_notes(labels: pd.DataFrame, results: list[IndependenceTest | str]) -> list[str]:
    if len(results) > _TESTS_PRINTED:
        return [f"The {len(results):,} tests are in .tests."]
    notes = []
    for values, result in zip(labels.to_numpy(object), results, strict=True):
        where = ", ".join(f"{name} = {cell(v)}" for name, v in zip(labels, values, strict=True))
        notes += (f"{where}: {result}" if where else str(result)).splitlines()
    return notes


def _tests_table(labels: pd.DataFrame, results: list[IndependenceTest | str]) -> Table:
    rows = [
        {"note": result} if isinstance(result, str) else vars(result) | {"note": result.warning}
        for result in results
    ]
    figures = pd.DataFrame(rows, columns=[*_TEST_COLUMNS, "note"]).fillna({"note": ""})
    labels = _without_clashes(labels.reset_index(drop=True), [*_TEST_COLUMNS, "note"])
    frame = pd.concat([labels, figures], axis=1)
    return Table.of(frame, "Tests of independence", label_columns=len(labels.columns))
