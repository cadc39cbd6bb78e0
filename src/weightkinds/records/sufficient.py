"""Sufficient statistics: all that a likelihood takes from the rows."""

from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any

import numpy as np
from scipy.special import betaln, gammaln, xlogy

from weightkinds.blocks import Array
from weightkinds.grouping.groups import Groups
from weightkinds.records import Events, Trials, Values
from weightkinds.records.base import Records, or_ones, product

EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Statistic:
    """Sums, and how far rounding can have moved them."""

    value: Any
    error: Any = 0.0


@dataclass(frozen=True)
class Sufficient:
    """Statistics for each pattern, and ones that the likelihood needs only in total."""

    by_pattern: dict[str, Statistic]
    in_total: dict[str, Statistic] = field(default_factory=dict)


def over_records(records: Records, values: Any) -> float:
    """The sum of something that each copy of a row has."""
    return float(np.sum(or_ones(records.copies, len(records)) * values))


@singledispatch
def log_constant(records: Records) -> float:
    """The part of the log-likelihood that no parameter touches."""
    raise NotImplementedError


@log_constant.register
def _(records: Trials) -> float:
    if records.trials is None:
        return 0.0
    # log C(m, y), by the beta function, which stays accurate for 1 success in 10⁹.
    terms = -np.log1p(records.trials) - betaln(records.successes + 1.0, records.failures + 1.0)
    return over_records(records, np.where(records.successes * 1.0 * records.failures, terms, 0))


@log_constant.register
def _(records: Events) -> float:
    count = records.count.astype(float)
    exposed = 0 if records.exposure is None else xlogy(count, records.exposure.astype(float))
    return over_records(records, exposed - gammaln(count + 1))


@log_constant.register
def _(records: Values) -> float:
    weight = or_ones(records.weight, len(records)).astype(float)
    return over_records(records, np.log(weight / (2 * np.pi))) / 2


@singledispatch
def sufficient(records: Records, groups: Groups) -> Sufficient:
    raise NotImplementedError


@sufficient.register
def _(records: Trials, groups: Groups) -> Sufficient:
    pooled = records.pooled(groups)
    return Sufficient(
        {"successes": Statistic(pooled.successes), "trials": Statistic(pooled.trials)}
    )


@sufficient.register
def _(records: Events, groups: Groups) -> Sufficient:
    pooled = records.pooled(groups)
    exposure = _summed(or_ones(pooled.exposure, len(groups)), groups)
    return Sufficient({"count": Statistic(pooled.count), "exposure": exposure})


@sufficient.register
def _(records: Values, groups: Groups) -> Sufficient:
    weight, mean, squares = records.moments(groups)
    drift = EPSILON * (4 + groups.sum(None))
    mean_error = 4 * EPSILON * np.abs(mean) + drift * np.sqrt(squares / weight)
    by_pattern = {"weight": _summed(weight, groups), "mean": Statistic(mean, mean_error)}
    # A stored mean has been rounded, which moves the squares about any pooled mean.
    squares_error = 2 * drift * squares + 2 * mean_error * np.sqrt(weight * squares)
    in_total = {
        "records": Statistic(groups.sum(records.copies)),
        "squares": Statistic(squares, squares_error + weight * mean_error**2),
    }
    return Sufficient(by_pattern, in_total)


def beyond_gaussian(records: Values, groups: Groups) -> dict[str, Statistic]:
    """What the gamma and inverse Gaussian likelihoods need besides, for positive values."""
    weight, values = product(records.copies, records.weight), records.mean.astype(float)
    drift = EPSILON * (4 + len(records))
    found = {}
    for name, terms in (("logs", np.log(values)), ("reciprocals", 1 / values)):
        size = groups.sum(product(weight, np.abs(terms)))
        found[name] = Statistic(groups.sum(product(weight, terms)), drift * size)
    return found


def _summed(sums: Array, groups: Groups) -> Statistic:
    if sums.dtype.kind != "f":
        return Statistic(sums)
    return Statistic(sums, EPSILON * (2 + groups.sum(None)) * sums)
