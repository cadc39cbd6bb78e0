"""`quantiles`, with Woodruff's confidence intervals in a survey.

The share of the population at or below an estimated quantile is a mean, so the design gives it an
interval, share ± t × se. The quantiles at those two shares are the quantile's interval.

Reference: Woodruff (1952), "Confidence intervals for medians and other position measures",
Journal of the American Statistical Association 47.
"""

from collections.abc import Iterable
from functools import partial
from numbers import Real

import numpy as np
import pandas as pd

from weightkinds.analysis.distribution import Distribution
from weightkinds.analysis.intervals import checked_level
from weightkinds.analysis.tabulation import Tabulation, percent, with_interval
from weightkinds.analysis.units import Line, Part, Units, add_note
from weightkinds.analysis.variables import Names, Variable, Variables
from weightkinds.blocks import Array
from weightkinds.conversion.grouping.groups import group
from weightkinds.display import cell, quote
from weightkinds.errors import InvalidOption, Unsupported
from weightkinds.glm.inference.tables import Table
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset

_MAX_QUANTILES = 1001  # Every tenth of a percent, from 0 to 1.


def quantiles(
    data: Dataset[Layout],
    columns: Names,
    at: float | Iterable[float] = (0.25, 0.5, 0.75),
    *,
    by: Names | None = None,
    level: float = 0.95,
) -> Table:
    """Medians, percentiles and other quantiles of the units that the rows stand for.

    With frequencies or trials, they are NumPy's and R's default quantiles of the rows written out.
    With a survey weight or an exposure, each is the least value that reaches its share of the
    weight.

    Args:
        data: A dataset.
        columns: The variables. They must be numbers.
        at: The probabilities, from 0 to 1. 0.5 gives the median.
        by: Columns whose values divide the rows into groups, or a survey into subpopulations.
        level: The confidence level of a survey's intervals.

    Returns:
        A table with the columns `variable`, `probability`, `n`, `estimate` and `note`, after those
        of `by`. A survey's table also has `lower` and `upper`.

    Raises:
        InvalidOption: A column does not exist, or `at` or `level` is out of range.
        InvalidData: A value is infinite.
        InvalidLayout: A survey's columns contradict its declared design.
        Unsupported: A variable is not a number, or the rows only summarise its values.
        TooLarge: There are more than 100,000 groups.

    >>> frame = pd.DataFrame({"rooms": [1, 2, 3, 6], "homes": [10, 25, 60, 5]})
    >>> wk.quantiles(wk.validate(frame, wk.Rows(frequency="homes")), "rooms", at=[0.2, 0.5])
    Quantiles
    variable  probability    n  estimate
    rooms     0.2          100         2
    rooms     0.5          100         3
    """
    variables = Variables.of(data)
    lines = partial(_lines, _checked_shares(at), checked_level(level))
    tabulation = Tabulation(variables, by)
    shown, title = ["variable", "probability", "n", "exposure", "missing", "estimate"], "Quantiles"
    if data.layout.survey:
        shown += ["lower", "upper"]
        title += f", with Woodruff's {percent(level)} intervals"
    frame = tabulation.frame(variables.named(columns), lines, [*shown, "note"])
    return tabulation.table(frame, title, tabulation.design_notes())


def _checked_shares(at: object) -> Array:
    given = list(at) if isinstance(at, Iterable) and not isinstance(at, str) else [at]
    if not 1 <= len(given) <= _MAX_QUANTILES:
        raise InvalidOption(
            f"at= must have from 1 to {_MAX_QUANTILES:,} probabilities, not {len(given):,}."
        )
    for share in given:
        if isinstance(share, bool) or not isinstance(share, Real) or not 0 <= float(share) <= 1:
            raise InvalidOption(
                f"at= takes probabilities from 0 to 1, such as 0.5 for the median, not "
                f"{cell(share)}."
            )
    return np.array(given, float)


def _lines(shares: Array, level: float, variable: Variable) -> list[Line]:
    units, values = variable.units, variable.values
    if variable.is_binary_response and variable.used.records.size is None:
        values = variable.used.records.amount.astype(float)
    lines = [units.sizes | {"probability": share, "note": _note(variable)} for share in shares]
    if values is not None:
        if variable.scatter is not None and variable.scatter.any():
            raise Unsupported(summary_reason(variable, "quantiles"))
        distribution = units.distribution(values)
        estimates = units.quantiles(distribution, shares)
        if units.survey:
            lines = _woodruff(lines, units, values, distribution, estimates, level)
    elif variable.is_binary_response:
        estimates = binary_quantiles(units, variable.levels[0][1], shares)
    elif variable.levels or variable.why_not:
        raise Unsupported(
            f"{quote(variable.name)} does not hold numbers, so it has no quantiles.\n"
            "Hint: wk.describe gives the share of each level."
        )
    else:
        return lines
    return [line | {"estimate": each} for line, each in zip(lines, estimates, strict=True)]


def _woodruff(
    lines: list[Line],
    units: Units,
    values: Array,
    distribution: Distribution,
    estimates: Array,
    level: float,
) -> list[Line]:
    """The lines of a survey's quantiles, with their intervals."""
    intervals, weight = units.intervals(level), units.full_weight
    errors, share_ends = [], []
    for estimate in estimates:
        above = weight * (values > units.groups.spread(estimate))
        share_above = units.groups.sum(above) / units.total
        error = units.design_se(above - units.groups.spread(share_above) * weight)
        lower, upper = intervals.symmetric(1 - share_above, error["se"])
        # At the greatest value the standard error is 0, but the share is not certain.
        unseen = np.where(np.isnan(error["se"]), np.nan, 1 - intervals.unseen_share())
        share_ends.append([np.where(share_above == 0, unseen, lower), upper])
        errors.append(error)

    wanted = np.reshape(share_ends, (-1, len(units.groups)))
    possible = (wanted >= 0) & (wanted <= 1)
    ends = np.where(possible, distribution.least_reaching(np.where(possible, wanted, 0.5)), np.nan)
    outside = ~possible & ~np.isnan(wanted)
    results = []
    for place, (line, error) in enumerate(zip(lines, errors, strict=True)):
        pair = slice(2 * place, 2 * place + 2)
        note = add_note(error["note"], line["note"] != "", line["note"])
        note = add_note(note, outside[pair].any(axis=0), "A blank end lies beyond all the values.")
        lower, upper = ends[pair]
        results.append(with_interval(line | error | {"note": note}, (lower, upper), intervals.df))
    return results


def binary_quantiles(units: Units, successes: Part, shares: Array) -> Array:
    """The quantiles of trials. Each group's trials are two weighted values, 0 and 1."""
    count = len(units.groups)
    pairs = group(pd.DataFrame({0: np.tile(np.arange(count), 2)}), [0])
    failures = np.where(successes.n == units.n, 0, units.total - successes.total)
    weights = np.append(failures, successes.total)
    return units.quantiles(
        Distribution(np.repeat([0.0, 1.0], count), pairs, weights, units.total), shares
    )


def _note(variable: Variable) -> str:
    if variable.used.exposure is not None:
        if variable.is_response:
            return f"{quote(variable.name)} is for one unit of exposure, and weighted by exposure."
        return f"{quote(variable.name)} is weighted by exposure."
    return precision_note(variable) if variable.used.has_precision else ""


def precision_note(variable: Variable) -> str:
    return f"Each value of {quote(variable.name)} counts once, however precise. A fit weights them."


def summary_reason(variable: Variable, what: str) -> str:
    name = quote(variable.name)
    return f"The means and standard deviations of {name} do not determine its {what}."
