"""`evaluate`: how well some predictions match a dataset.

It gives the mean deviance, actual over expected, and the Gini index of the ordered Lorenz curve:
2 × cov(response, rank of the prediction) / mean response.

Reference: Frees, Meyers and Cummings (2011), "Summarizing insurance scores using a Gini index",
Journal of the American Statistical Association 106.
"""

from collections.abc import Sequence
from difflib import get_close_matches
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import xlogy

from weightkinds.analysis import calibration
from weightkinds.analysis.predictions import predicted
from weightkinds.analysis.units import Line, UsedRows
from weightkinds.blocks import Array
from weightkinds.display import cell, kind_of, quote
from weightkinds.errors import InvalidModel, InvalidOption
from weightkinds.families import Family, Response
from weightkinds.families.registry import choose
from weightkinds.glm.inference.tables import Table
from weightkinds.glm.results import Estimate
from weightkinds.layouts import Layout
from weightkinds.records import Records
from weightkinds.records.base import or_ones
from weightkinds.validation import Dataset
from weightkinds.validation.dataset import unpack

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_BINS = 1000
# "bin", "nbins" and "n_bins" are this similar to "bins", and "baseline" is not.
_SIMILARITY_OF_A_TYPO = 0.75


class Scores(Table):
    """What `evaluate` gives: a frame with a row for each model, or each model and outcome.

    Attributes:
        calibration: The `expected` and `actual` mean in bins of each model's predictions.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> scores = wk.evaluate(data, bins=2, logit=wk.fit(data, "dose"))
    >>> scores.calibration[["bin", "n", "expected", "actual"]].round(3)
       bin    n  expected  actual
    0    1  237     0.294   0.274
    1    2  244     0.907   0.926
    """

    _metadata: ClassVar = [*Table._metadata, "calibration", "_quantity"]
    calibration: Table
    _quantity: str

    def plot(self, *, ax: "Axes | None" = None) -> "Figure":  # type: ignore[override]
        """Draw the calibration: actual against expected, with two standard errors each way.

        Args:
            ax: The Matplotlib axes to draw on. By default, the plot gets a new figure.

        Returns:
            The Matplotlib figure.

        Raises:
            InvalidOption: `ax` is not one Matplotlib Axes.
            Unsupported: The extra `plot` is not installed.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.evaluate(data, wk.fit(data, "dose")).plot().savefig(folder / "calibration.png")
        """
        return calibration.plot(self.calibration, self._quantity, ax)


def evaluate(
    data: Dataset[Layout],
    /,
    *fits: Estimate,
    family: str | Family | None = None,
    bins: int = 10,
    **models: Any,
) -> Scores:
    """The mean `deviance`, `actual_over_expected` and `gini` of each model, and its calibration.

    Args:
        data: The rows to predict. Those with a weight of 0 need no prediction.
        *fits: Fits or loaded models, each of which is named by its formula.
        family: Whose deviance scores all the models. By default it is the one that the fitted
            models share, or else the layout's. Trials are always scored one at a time.
        bins: The most bins in a model's calibration.
        **models: Under any names: fits, loaded models, or each row's predicted probability, rate
            or mean. One number predicts every row. Predictions for the rows of
            `data.to_sklearn()` are accepted too.

    Returns:
        A table with a row for each model, or for each model and outcome. Its `calibration` is a
        second table.

    Raises:
        InvalidOption: `bins` is out of range, or an option is misspelt.
        InvalidModel: A model is of another response, or the family does not suit the data.
        InvalidLayout: Some predictions cannot be matched to the rows.
        InvalidData: A prediction is impossible, such as a probability above 1.
        Unsupported: The data have no single response, or a model does not predict means.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> scores = wk.evaluate(data, logit=wk.fit(data, "dose"), coin=0.5)
    >>> scores["deviance"].round(3).to_dict()
    {'logit': 0.774, 'coin': 1.386}
    """
    frame, all_records = unpack(data)
    data.layout.require_response("evaluate")
    used = UsedRows.of(data.layout, frame, all_records)
    _refuse_misspelt_options(models)
    models = _named(fits, models)
    if not (isinstance(bins, Integral) and 1 <= bins <= _MAX_BINS):
        raise InvalidOption(
            f"bins= must be a whole number from 1 to {_MAX_BINS:,}, not {cell(bins)}."
        )
    records, layout = used.records, used.layout
    family = _family(used, family, models)
    _require_possible_responses(used, family)
    weight = or_ones(records.units, len(records)).astype(float)
    actuals = np.atleast_2d(records.on_mean_scale().T).astype(float)
    sizes = {name: values[0] for name, values in used.units().sizes.items()}
    note = _deviance_note(records, family)
    lines, tables = [], []
    with np.errstate(all="ignore"):
        best = [_best_lift(records, actual, weight) for actual in actuals]
        for name, model in models.items():
            means = predicted(used, name, model, family)
            deviance = _mean_deviance(records, family, means)
            for place, (actual, mean) in enumerate(zip(actuals, means, strict=True)):
                labels = {"model": name}
                if family.outcomes:
                    labels["outcome"] = family.outcomes[place]
                ranks = calibration.ranks(mean, weight)
                line = _scores(actual, mean, weight, ranks, best[place], note)
                lines.append(labels | sizes | {"deviance": deviance} | line)
                tables.append(calibration.table(used, place, mean, ranks, bins, labels))
    scores = Scores.of(pd.DataFrame(lines).set_index("model"), notes=[note])
    label_columns = 3 if family.outcomes else 2
    scores.calibration = Table.of(pd.concat(tables, ignore_index=True), label_columns=label_columns)
    scores._quantity = f"{records.predicted[0]} of {layout.response}"
    return scores


def _refuse_misspelt_options(models: dict[str, Any]) -> None:
    """Any keyword names a model. One that looks like an option, and has its type, is a typo."""
    for name, value in models.items():
        option = "bins" if isinstance(value, Integral) else "family"
        similar = get_close_matches(name.lower(), [option], cutoff=_SIMILARITY_OF_A_TYPO)
        if similar and isinstance(value, Integral | str | Family):
            raise InvalidOption(
                f"evaluate has no option {quote(name)}.\nHint: did you mean {option}=? If this "
                "is a model, give it another name."
            )


def _require_possible_responses(used: UsedRows, family: Family) -> None:
    if family.positive:
        name, amount = used.layout.response, used.records.amount
        demand = f"{quote(name)} must be above 0 in the {family.name} family"
        demand += "".join(f" at {key} {value:g}" for key, value in family.parameters.items())
        used.require(amount > 0, "positive", demand, {name: amount})


def _named(fits: Sequence[object], models: dict[str, Any]) -> dict[str, Any]:
    if not (fits or models):
        raise InvalidModel("evaluate needs a model, as in evaluate(data, fit).")
    named: dict[str, Any] = {}
    for fit in fits:
        if not isinstance(fit, Estimate):
            raise InvalidModel(
                f"Only a fitted model needs no name, and this is {kind_of(fit)}.\n"
                "Hint: name it, as in evaluate(data, forest=predictions)."
            )
        if fit.terms in named or fit.terms in models:
            raise InvalidModel(
                f"Two models would be called {quote(fit.terms)}.\n"
                "Hint: name them, as in evaluate(data, logit=first, probit=second)."
            )
        named[fit.terms] = fit
    return named | models


def _family(used: UsedRows, asked: str | Family | None, models: dict[str, Any]) -> Family:
    """One family for all the models, because the deviances of two families cannot be compared."""
    records, owner = used.records, f"a {type(used.layout).__name__}"
    default = choose(None, records, owner).provisional()
    if asked is None:
        fitted = [each.model.family for each in models.values() if isinstance(each, Estimate)]
        shared = fitted and all(each == fitted[0] and each.takes(records) for each in fitted)
        return fitted[0] if shared and records.outcome_counts is None else default
    family = choose(asked, records, owner)
    if family.free:
        raise InvalidModel(
            f"The {family.name} deviance depends on its {family.free[0]}.\nHint: pass "
            f"family=wk.families.{type(family).__name__}({family.free[0]}=...)."
        )
    if records.outcome_counts is not None and not family.pools:
        raise InvalidModel(f"The {family.name} family cannot score trials one at a time.")
    return family


def _deviance_note(records: Records, family: Family) -> str:
    if records.outcome_counts is not None:
        return "The deviance is that of single trials: twice the log loss."
    given = "".join(f", with {name} {value:.4g}" for name, value in family.parameters.items())
    return f"The deviance is that of the {family.name} family{given}."


def _mean_deviance(records: Records, family: Family, means: Array) -> float:
    response = Response.of_records(records)
    if (counts := records.outcome_counts) is not None:
        shares = means if family.outcomes else np.vstack([1 - means, means])
        each = -2 * xlogy(counts.T, shares).sum(axis=0)
    else:
        link = family.link(family.links[0])
        each = family.deviance(link, family.linked(link, means[0]), response)
        # A mean on a bound has an infinite η: it is either exactly right or impossible.
        bound = np.isin(means[0], family.bounds)
        each = np.where(bound, np.where(response.y == means[0], 0, np.inf), each)
    within = 0 if records.scatter is None else records.scatter.sum()
    return float((response.counted(each).sum() + within) / response.total_weight.sum())


def _lift(actual: Array, weight: Array, ranks: Array) -> float:
    """Twice the covariance with the ranks. Over the mean, that is the Gini of the Lorenz curve."""
    return 2 * float(np.average((actual - actual[0]) * (ranks - 0.5), weights=weight))


def _best_lift(records: Records, actual: Array, weight: Array) -> float:
    """The lift of predicting every trial or record exactly."""
    if records.scatter is not None and records.scatter.any():
        return np.nan
    if records.size is not None and records.outcome_counts is not None:
        share = float(np.average(actual, weights=weight))
        return share * (1 - share)
    return _lift(actual, weight, calibration.ranks(actual, weight))


def _scores(
    actual: Array, mean: Array, weight: Array, ranks: Array, best: float, deviance_note: str
) -> Line:
    seen, expected = (np.average(each, weights=weight) for each in (actual, mean))
    lift, notes = _lift(actual, weight, ranks), [deviance_note]
    ratio, gini = seen / expected, lift / seen
    if actual.min() < 0 or expected < 0:
        ratio = gini = np.nan
        notes.append("A ratio and a Gini are shares of a total, which negative values do not have.")
    if np.isnan(best):
        notes.append("The normalised Gini needs the values themselves, which a summary lacks.")
    elif best == 0:
        notes.append("All the responses are equal, so there is nothing to rank.")
    return {
        "actual": seen,
        "expected": expected,
        "actual_over_expected": ratio,
        "gini": gini,
        "normalised_gini": lift / best if best else np.nan,
        "note": "\n".join(notes),
    }
