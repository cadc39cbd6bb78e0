"""`totals`: sums over the units, and in a survey the Horvitz–Thompson estimate Σ w x.

Reference: Horvitz and Thompson (1952), Journal of the American Statistical Association 47.
"""

from functools import partial

import numpy as np

from weightkinds.analysis.intervals import Intervals, checked_level
from weightkinds.analysis.tabulation import Tabulation, percent, with_interval
from weightkinds.analysis.units import Line, Part, Units, add_note
from weightkinds.analysis.variables import Names, Variable, Variables
from weightkinds.blocks import Array
from weightkinds.display import quote
from weightkinds.errors import Unsupported
from weightkinds.glm.inference.tables import Table
from weightkinds.layouts import Layout
from weightkinds.records.base import finite, product
from weightkinds.validation import Dataset


def totals(
    data: Dataset[Layout], columns: Names, *, by: Names | None = None, level: float = 0.95
) -> Table:
    """The total of each number, and the count of each level, over the units of the rows.

    With frequencies or trials, they are the totals of the rows written out. In a survey they
    estimate the totals of the population, and have standard errors from the design.

    Args:
        data: A dataset.
        columns: The variables. The total of a response is its successes, events or amount.
        by: Columns whose values divide the rows into groups, or a survey into subpopulations.
        level: The confidence level of a survey's intervals.

    Returns:
        A table with the columns `variable`, `level`, `n`, `total` and `note`, after those of `by`.
        A survey's table also has `se`, `lower` and `upper`.

    Raises:
        InvalidOption: A column does not exist, or `level` is not between 0 and 1.
        InvalidData: A value is infinite.
        InvalidLayout: A survey's columns contradict its declared design.
        Unsupported: The kind of weight defines no such total, as with precision weights.
        TooLarge: There are more than 100,000 groups.

    >>> frame = pd.DataFrame({"rooms": [1, 2, 4], "kind": ["flat", "flat", "house"], "homes": 10})
    >>> wk.totals(wk.validate(frame, wk.Rows(frequency="homes")), ["rooms", "kind"])
    Totals
    variable  level   n  total
    rooms            30     70
    kind      flat   20     20
    kind      house  10     10
    """
    variables = Variables.of(data)
    lines = partial(_lines, checked_level(level))
    tabulation = Tabulation(variables, by)
    shown, title = ["variable", "level", "n", "exposure", "missing", "total"], "Totals"
    if data.layout.survey:
        shown += ["se", "lower", "upper"]
        title = f"Population totals, with {percent(level)} intervals"
    frame = tabulation.frame(variables.named(columns), lines, [*shown, "note"])
    return tabulation.table(frame, title, tabulation.design_notes())


def _lines(level: float, variable: Variable) -> list[Line]:
    _require_total(variable)
    units, note = variable.units, _note(variable)
    intervals = units.intervals(level) if units.survey else None
    if variable.values is not None:
        weighted = _weighted_values(variable, variable.values)
        total = finite(units.scale * units.groups.sum(weighted))
        line = units.sizes | {"total": np.where(units.n > 0, total, np.nan), "note": note}
        return [_with_se(line, units, weighted, intervals) if intervals else line]
    lines = []
    for label, part in variable.levels:
        n = units.n if variable.is_binary_response else part.n
        line = {"level": label, "n": n, "total": units.scale * part.total, "note": note}
        lines.append(_count_with_se(line, units, part, intervals) if intervals else line)
    return lines or [units.sizes]


def _weighted_values(variable: Variable, values: Array) -> Array | None:
    """What each row adds to the total."""
    units = variable.units
    if variable.is_response and variable.used.exposure is not None:
        # The amount itself is exact, where the rate times the exposure would be rounded.
        return product(units.count, units.sampling, variable.used.records.amount)
    return product(units.weight, values)


def _with_se(line: Line, units: Units, weighted: Array | None, intervals: Intervals) -> Line:
    assert units.survey is not None
    assert weighted is not None
    se = units.scale * np.sqrt(units.survey.of_totals(weighted, units.full_weight))
    note = add_note(line["note"], np.isnan(se), units.survey.why_blank)
    se = np.where(units.n > 0, se, np.nan)
    line = line | {"se": se, "note": note}
    return with_interval(line, intervals.symmetric(line["total"], se), intervals.df)


def _count_with_se(line: Line, units: Units, part: Part, intervals: Intervals) -> Line:
    """A level that nobody in a group's sample has can still occur in its population."""
    line = _with_se(line, units, part.row_weights(), intervals)
    unseen = units.scale * units.total * intervals.unseen_share()
    return line | {"upper": np.where(part.n == 0, unseen, line["upper"])}


def _require_total(variable: Variable) -> None:
    name, used = quote(variable.name), variable.used
    if used.has_precision:
        raise Unsupported(
            f"{name} has no total under precision weights or known variances. They say how exact "
            "a value is, and not how many units a row stands for.\n"
            "Hint: for plain sums, validate the table with wk.Rows()."
        )
    if variable.why_not:
        raise Unsupported(f"There is no total. {variable.why_not}")
    if variable.values is not None and not variable.is_response and used.exposure is not None:
        raise Unsupported(
            f"{name} has no total under an exposure. It could be an amount for the whole row, or "
            "a value that holds for each unit of exposure.\n"
            "Hint: to add it up by row, validate the table with wk.Rows."
        )


def _note(variable: Variable) -> str:
    if variable.used.exposure is None:
        return ""
    if variable.is_response:
        return f"The total of {quote(variable.name)} is over all the exposure, and is not a rate."
    return f"The total of a level of {quote(variable.name)} is its exposure."
