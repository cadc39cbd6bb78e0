"""`describe`: a row of statistics for each variable, or for each of its levels."""

from functools import partial

import numpy as np

from weightkinds.analysis.distribution import select_unweighted
from weightkinds.analysis.intervals import checked_level
from weightkinds.analysis.quantile_table import binary_quantiles, precision_note, summary_reason
from weightkinds.analysis.tabulation import Tabulation, percent, with_interval
from weightkinds.analysis.units import Line, add_note
from weightkinds.analysis.variables import Names, Variable, Variables
from weightkinds.blocks import Array
from weightkinds.display import quote
from weightkinds.glm.inference.tables import Table
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset

_QUARTILES = {"q1": 0.25, "median": 0.5, "q3": 0.75}
_SHARES = np.array(list(_QUARTILES.values()))


def describe(
    data: Dataset[Layout],
    columns: Names | None = None,
    *,
    by: Names | None = None,
    level: float | None = None,
) -> Table:
    """The size, mean, standard error, spread and quartiles of each variable, or of each level.

    Averages are over the units that a row stands for: its frequency, times its trials, exposure
    or n, times its survey weight. A survey's standard errors come from its design.

    Args:
        data: A dataset.
        columns: The variables. By default they are the responses and the covariates.
        by: Columns whose values divide the rows into groups, or a survey into subpopulations.
        level: A confidence level, such as 0.95. It adds the interval from `lower` to `upper`, and
            in a survey the design effect `deff`.

    Returns:
        A table with the columns `variable`, `level`, `n`, `mean`, `se`, `sd`, `q1`, `median`, `q3`
        and `note`, after those of `by`.

    Raises:
        InvalidOption: A column does not exist, or `level` is not between 0 and 1.
        InvalidData: A value is infinite.
        InvalidLayout: A survey's columns contradict its declared design.
        Unsupported: A column is a weight, and not a variable.
        TooLarge: There are more than 100,000 groups.

    >>> wk.describe(wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n")))
    variable    n     mean         se         sd      q1  median     q3
    killed    481  0.60499   0.022313   0.489362       0       1      1
    dose      481  1.79386  0.0028772  0.0631019  1.7552  1.8113  1.861
    Standard errors assume that the n records or trials are independent.
    """
    variables = Variables.of(data)
    level = None if level is None else checked_level(level)
    tabulation = Tabulation(variables, by)
    if columns is None:
        keys = [variables.response_of(key) or key for key in tabulation.keys]
        names = [name for name in variables.all_names() if name not in keys]
    else:
        names = variables.named(columns)

    shown = ["variable", "level", "n", "exposure", "missing", "mean", "se"]
    if level is not None:
        shown += ["lower", "upper", "deff"] if data.layout.survey else ["lower", "upper"]
    frame = tabulation.frame(names, partial(_lines, level), [*shown, "sd", *_QUARTILES, "note"])

    if data.layout.survey:
        notes = tabulation.design_notes()
    else:
        notes = [_assumption(variables.rows_of(name).exposure is not None) for name in names]
    title = "" if level is None else f"Means and shares, with {percent(level)} intervals"
    return tabulation.table(frame, title, notes)


def _assumption(has_exposure: bool) -> str:
    if has_exposure:
        return (
            "Standard errors assume only that the n records are independent. For Poisson "
            "standard errors of a rate, use wk.fit."
        )
    return "Standard errors assume that the n records or trials are independent."


def _lines(level: float | None, variable: Variable) -> list[Line]:
    units, deff = variable.units, level is not None
    if variable.values is not None:
        lines = [_of_numbers(variable, variable.values, deff)]
    elif variable.levels:
        lines = [units.share(part, deff) | {"level": label} for label, part in variable.levels]
    else:
        return [units.sizes | {"note": variable.why_not}]
    if variable.is_binary_response:
        quartiles = binary_quantiles(units, variable.levels[0][1], _SHARES)
        lines[0] |= units.sizes | dict(zip(_QUARTILES, quartiles, strict=True))
    if level is None:
        return lines
    intervals = units.intervals(level)
    is_share = bool(variable.levels) or variable.is_indicator()
    ends = intervals.of_share if is_share else intervals.symmetric
    return [with_interval(line, ends(line["mean"], line["se"]), intervals.df) for line in lines]


def _of_numbers(variable: Variable, values: Array, deff: bool) -> Line:
    units, used = variable.units, variable.used
    line = units.mean(values, variable.scatter, deff)
    if units.weight is None and len(units.groups) == 1 and len(values):
        quartiles = select_unweighted(values, _SHARES)[:, None]
    else:
        quartiles = units.quantiles(units.distribution(values), _SHARES)
    if variable.scatter is not None:
        summarised = variable.scatter > 0
        quartiles = np.where(summarised, np.nan, quartiles)
        line["note"] = add_note(line["note"], summarised, summary_reason(variable, "quartiles"))
    elif variable.is_response and used.exposure is not None:
        note = f"{quote(variable.name)} is for one unit of exposure."
        line["note"] = add_note(line["note"], True, note)
    elif variable.is_response and used.has_precision:
        line["note"] = add_note(line["note"], True, precision_note(variable))
    return line | dict(zip(_QUARTILES, quartiles, strict=True))
