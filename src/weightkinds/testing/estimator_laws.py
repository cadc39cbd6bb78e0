"""The laws for fitters that do not maximise the likelihood.

Their answers cannot be compared with the native fitter's digit by digit. So each law uses a table
on which any sensible estimator is near maximum likelihood, and a misread weight is far from it.
"""

import json
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from weightkinds.blocks import Array
from weightkinds.conversion import aggregate
from weightkinds.errors import Unsupported
from weightkinds.glm.fitting.settings import not_data
from weightkinds.glm.results import Fit
from weightkinds.records.base import or_ones, product
from weightkinds.testing.checks import Laws, Nonconforming, close
from weightkinds.testing.laws import defined, predictions, require_same
from weightkinds.testing.runner import Runner
from weightkinds.testing.tables import TableToFit, large_table, skewed_table, uneven_table

# A coefficient may be this share of itself, and three standard errors, from the true one.
_SHRINKAGE_ALLOWED = 0.1
# The range of standard errors, as multiples of those of maximum likelihood.
_ERROR_RATIOS = (0.7, 1.7)
# A model without coefficients must explain this share of the variance of the true means. A tree
# with a single split explains more.
_LEAST_EXPLAINED = 0.3
# How far a fit may lean from the middle rows of `uneven_table` towards the light or heavy rows.
# Each misuse of the weights that the law names leans at least twice as far.
_LEAN_ALLOWED = 0.25
# How far the average prediction may be from the average response, as a share of it. A median, or
# a mean that leaves out extra zeros, is several times as far on `skewed_table`.
_BIAS_ALLOWED = 0.1
# A power of 2, so that rescaling rounds nothing.
_PRECISION_FACTOR = 1024


def estimator_laws(runner: Runner) -> Laws:
    """The laws that use the kit's own tables, for every kind of record that the model takes."""
    if not runner.kit_tables:
        return
    supports, first = runner.fitter.supports, runner.kit_tables[0]
    by_kind = {table.name: table for table in runner.kit_tables}
    if not first.several_outcomes:
        yield "recovers a known truth", partial(_recovers_truth, runner, first.name)
    yield "uneven weights give the weighted fit", partial(_uneven_weights, runner)
    if not supports.groups and first.name != "known variances":
        yield "uneven sampling weights give the weighted fit", partial(_uneven_sampling, runner)
    if "values" in by_kind:
        values = by_kind["values"]
        yield "rescaling precisions changes nothing", partial(_rescaled_precisions, runner, values)
        if supports.summary and runner.family.name == "gaussian":
            yield "a Summary equals its values", partial(_summary_equals_values, runner, values)
    with_exposure = [by_kind[kind] for kind in ("counts", "amounts") if kind in by_kind]
    if with_exposure and runner.family.pools:
        yield "counts equal their aggregate", partial(_aggregated_counts, runner, with_exposure)
    if supports.predicts in (None, "mean") and not first.several_outcomes:
        yield "predictions are means", partial(_predicts_means, runner, first.name)
    if hasattr(runner.fitter, "predict"):
        yield "saved predictions equal live ones", partial(_saved_predictions, runner, first)


def _recovers_truth(runner: Runner, kind: str) -> None:
    table, truth = large_table(kind, runner.family, runner.link)
    result, maximum = runner.fit(table), runner.fit_with("native", table)
    coef = defined(result, "coef")
    if coef is None:
        _require_trend(
            result,
            maximum,
            "It probably predicts on another scale than the mean's. Or it shrinks too hard for "
            "this law, or not at all.",
        )
        frame = table.data.frame
        coarse = table.with_rows(
            frame.assign(x=np.floor(frame["x"] / 4), z=np.floor(frame["z"] / 4))
        )
        _require_trend(
            runner.fit(coarse),
            runner.fit_with("native", coarse),
            "The table has only 36 distinct rows, so it probably limits a leaf by its rows. Limit "
            "it by its weight.",
        )
        return
    if not ((coef - truth).abs() <= _SHRINKAGE_ALLOWED * np.abs(truth) + 3 * maximum.se).all():
        raise Nonconforming(
            "On a large table its coefficients are more than a tenth from the true ones. It "
            "probably fits another model, uses an exposure both as a weight and as an offset, or "
            "shrinks too hard for this law."
        )
    _require_standard_errors(result, maximum)
    if kind == "counts" and defined(result, "se") is not None:
        table = large_table(kind, runner.family, runner.link, fractional=True)[0]
        _require_standard_errors(runner.fit(table), runner.fit_with("native", table))


def _require_standard_errors(result: Fit, maximum: Fit) -> None:
    errors = defined(result, "se")
    if errors is not None and not (errors / maximum.se).between(*_ERROR_RATIOS).all():
        raise Nonconforming(
            "On a large table its standard errors are far from those of maximum likelihood. "
            "Its covariance probably ignores or rounds the weights, or lacks a factor."
        )


def _require_trend(result: Fit, maximum: Fit, mistake: str) -> None:
    best = maximum.predict().to_numpy()
    error = np.mean((result.predict() - best) ** 2)
    if not error <= (1 - _LEAST_EXPLAINED) * best.var():
        raise Nonconforming(
            f"On a large table its predictions are far from the true means. {mistake}"
        )


def _uneven_weights(runner: Runner) -> None:
    for small in runner.kit_tables:
        _require_weighted_fit(runner, uneven_table(small.name, runner.family), "problem.weight")


def _uneven_sampling(runner: Runner) -> None:
    table = uneven_table(runner.kit_tables[0].name, runner.family, sampled=True)
    try:
        _require_weighted_fit(runner, table, "the sampling weights in problem.weight")
    except Nonconforming as failure:
        if not isinstance(failure.__cause__, Unsupported):  # A fitter may refuse a survey.
            raise


def _require_weighted_fit(runner: Runner, table: TableToFit, weights: str) -> None:
    maximum = runner.fit_with("native", table)
    by_tier = runner.fit_with("native", replace(table, terms="tier"))
    tier = table.data.frame["tier"].to_numpy()
    light, heavy = (_last_column(by_tier.predict())[tier == name][0] for name in ("light", "heavy"))

    fitted = _fitted_means(runner, runner.fit(table), table)
    records = table.records
    weight = or_ones(product(records.multiplier, records.weight), len(records))
    gap = np.average(fitted - _last_column(maximum.predict()), weights=weight)
    lean = gap / ((light - heavy) / 2)  # About 1 at the light rows, and -1 at the heavy ones.
    if abs(lean) <= _LEAN_ALLOWED:
        return
    if lean > 0:
        raise Nonconforming(
            f"On {table.name} with very uneven weights, it follows the light rows. It probably "
            f"ignores {weights}, divides by them, caps them, or takes their square root. With "
            "pooled=True, problem.copies is always 1."
        )
    raise Nonconforming(
        f"On {table.name} with very uneven weights, it follows the few heaviest rows. It probably "
        f"squares {weights}, or rounds them down. They multiply the loss, not the rows of X."
    )


def _fitted_means(runner: Runner, result: Fit, table: TableToFit) -> Array:
    """The predictions or, for a fitter that has none, what its coefficients would predict."""
    predicted = predictions(result, table)
    if predicted is not None:
        return _last_column(predicted)
    coef = result.coef.to_numpy()
    return np.asarray(runner.link.mean(coef[0] + coef[1] * table.data.frame["x"].to_numpy()))


def _last_column(predicted: Any) -> Array:
    """The only prediction of each row, or that of its last outcome."""
    values = np.asarray(predicted, float)
    return values if values.ndim == 1 else values[:, -1]


def _rescaled_precisions(runner: Runner, table: TableToFit) -> None:
    frame = table.data.frame
    rescaled = table.with_rows(frame.assign(w=frame["w"] * _PRECISION_FACTOR))
    mistake = (
        "The unit of a precision is arbitrary, so divide the loss by problem.weight.sum() before "
        "adding a penalty, and estimate the residual variance."
    )
    first, second = runner.fit(table), runner.fit(rescaled)
    require_same(first, second, table, runner.rtol, mistake, but=["parameters", "log_likelihood"])


def _summary_equals_values(runner: Runner, table: TableToFit) -> None:
    frame = table.data.frame.drop(columns="w")
    values = table.with_rows(frame.assign(x=frame["x"].round()), precision=None)
    summary = replace(values, data=aggregate(values.data))
    mistake = "Use problem.copies and problem.scatter, or declare Support(summary=False)."
    require_same(runner.fit(values), runner.fit(summary), values, runner.rtol, mistake)


def _aggregated_counts(runner: Runner, tables: list[TableToFit]) -> None:
    mistake = (
        "It probably scales a penalty by the number of rows or of copies, which aggregating "
        "changes. Use problem.weight.sum(), or declare Support(pooled=True)."
    )
    for table in tables:
        result = runner.fit(table)
        # A model with parameters of its own, such as a dispersion, learns from single records.
        if len(result.parameters) > len(runner.family.parameters):
            return
        pooled = runner.fit(replace(table, data=aggregate(table.data)))
        require_same(result, pooled, table, runner.rtol, mistake, but=["log_likelihood"])


def _predicts_means(runner: Runner, kind: str) -> None:
    table = skewed_table(kind, runner.family)
    predicted = predictions(runner.fit(table), table)
    if predicted is None:
        return
    average, observed = predicted.mean(), table.records.on_mean_scale().mean()
    if not abs(average - observed) <= _BIAS_ALLOWED * observed:
        raise Nonconforming(
            f"On skewed {kind} its predictions average {average:.3g}, but the responses average "
            f"{observed:.3g}. If it predicts something else, say so, as in "
            'Support(predicts="median"). If its mean is not link⁻¹(Xβ), give it a method predict.'
        )


def _saved_predictions(runner: Runner, table: TableToFit) -> None:
    """Predict as a loaded model would: from JSON, for a few rows, and after another fit."""
    recorder = runner.recorded_fit(table)[1]
    problem, state = recorder.problem, recorder.solution.state
    if problem is None or state is None:
        return
    X, offset = problem.X, problem.offset
    live = np.array(recorder.predict(state, X, offset))

    rows = slice(len(X) // 4)
    if not close(live[rows], recorder.predict(state, X[rows], offset[rows]), runner.rtol):
        raise Nonconforming(
            "A row's prediction depends on the other rows. It probably centres or scales the new "
            "rows by their own statistics. Keep those of the fit in the state."
        )
    if not_data(state) is None:  # Any other state predicts, and refuses to be saved.
        state = json.loads(json.dumps(state))
    runner.fit(table.with_rows(table.data.frame.iloc[::2]))
    mistake = (
        "Its predictions change once the state has been saved and another model has been fitted. "
        "It probably keeps a part of the model on the fitter. Put it all in Solution(state=), and "
        "remember that JSON turns a tuple into a list."
    )
    try:
        later = recorder.predict(state, X, offset)
    except Exception as error:
        raise Nonconforming(mistake) from error
    if not close(live, later, runner.rtol):
        raise Nonconforming(mistake)
