"""`compare`: information criteria, and tests between nested models."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import null_space

from weightkinds.blocks import Array
from weightkinds.conversion import equivalent
from weightkinds.errors import InvalidModel, Unsupported, WeightKindsError
from weightkinds.glm.design.cholesky import Cholesky
from weightkinds.glm.inference.anova import (
    TEST_COLUMNS,
    as_row,
    by_likelihood,
    has_likelihood_tests,
)
from weightkinds.glm.inference.statistics import Inference
from weightkinds.glm.inference.tables import Table
from weightkinds.glm.inference.wald import HypothesisTest, distance, wald
from weightkinds.glm.results.fitted import Fit
from weightkinds.rules.violation import BadRows

_STATISTICS = ("df_resid", "deviance", "log_likelihood", "aic", "bic")
_NOT_NESTED = "Neither model is nested in the other."


def compare(*fits: Fit) -> Table:
    """One row for each fit, with AIC, BIC and a test against the fit before it.

    There is a test where one of the two is nested in the other; otherwise `note` says why not.
    It is a likelihood ratio, or F if the dispersion is Pearson's. Where the errors are robust,
    clustered or a survey's, or there is no likelihood, it is Wald's, with the larger fit's errors.
    The fits must be of the same records.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> table = wk.compare(wk.fit(data, "dose"), wk.fit(data, "poly(dose, 2)"))
    >>> table[["terms", "aic", "statistic", "p_value"]].round(3)
               terms     aic  statistic  p_value
    0           dose  41.430        NaN      NaN
    1  poly(dose, 2)  35.393      8.037    0.005
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise InvalidModel("compare needs two or more fits, each as its own argument.")
    inferences = [fit.inference for fit in fits]
    rows = []
    for place, fit in enumerate(fits):
        for other in range(place):
            _require_same_records(inferences, other, place)
        row: dict[str, Any] = {"terms": fit.terms, "rank": fit.model.rank, "note": ""}
        for name in _STATISTICS:
            with suppress(Unsupported):
                row[name] = getattr(fit, name)
        rows.append(row | (as_row(partial(_test, inferences, place)) if place else {}))
    table = pd.DataFrame(rows, columns=["terms", "rank", *_STATISTICS, *TEST_COLUMNS])
    return Table.of(table, "Each fit, tested against the one before it")


def _require_same_records(inferences: Sequence[Inference], first: int, second: int) -> None:
    a, b = (inferences[place].residuals.whole().rows for place in (first, second))
    if a.data is b.data:
        return
    used = {*inferences[first].spec.predictors, *inferences[second].spec.predictors}
    shared = [name for name in a.data.covariates if name in used and name in b.data.covariates]
    if a.spec.sampled or b.spec.sampled:
        columns = [*a.data.layout.columns, *shared]
        if a.data.layout == b.data.layout and _values(a.frame, columns).equals(
            _values(b.frame, columns)
        ):
            return
        why = "a survey's fits need one layout, and the same rows in the same order"
    elif (verdict := equivalent(a.data, b.data, on=shared)).same_records:
        return
    else:
        why = (
            "they group the same trials or counts in other ways" if verdict else str(verdict.reason)
        )
    counts = " and ".join(f"{inferences[place].n_obs:,}" for place in (first, second))
    raise Unsupported(
        f"Fits {first} and {second} are not of the same records (they have {counts}): {why}.\n"
        "Hint: fit every model to one Dataset, from which rows with missing values are gone."
    )


def _values(frame: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    return frame[columns].reset_index(drop=True)


def _test(inferences: Sequence[Inference], place: int) -> HypothesisTest:
    small, large = sorted(inferences[place - 1 : place + 1], key=lambda each: each.model.rank)
    if obstacle := _obstacle(small, large):
        raise Unsupported(obstacle)
    if small.model.rank == large.model.rank:
        raise Unsupported("They are the same model.")
    if small.spread and not large.spread:
        raise Unsupported("It needs the larger fit's errors, and only the smaller has robust ones.")
    if not has_likelihood_tests(large):
        return _wald(small, large)
    # As in R, Pearson's dispersion comes from the largest model that contains these two.
    larger = [each for each in inferences if each is large or not _obstacle(large, each)]
    return by_likelihood(small, large, max(larger, key=lambda each: each.model.rank))


def _obstacle(small: Inference, large: Inference) -> str | None:
    """Why the small model is not the large one with fewer terms."""
    for option in ("family", "link", "offset", "dispersion", "estimator", "groups"):
        a, b = (getattr(each.spec, option) for each in (small, large))
        if (a.name != b.name) if option == "link" else (a != b):
            return f"The fits differ in their {option}, and not only in their terms."
    blend = np.random.default_rng(0).uniform(1, 2, (1, len(small.model.kept)))
    return _NOT_NESTED if _reproduced(small, large, blend) is None else None


def _wald(small: Inference, large: Inference) -> HypothesisTest:
    """Test the directions of the large model's coefficients that the small one lacks."""
    model, span = large.model, _reproduced(small, large, np.eye(len(small.model.kept)))
    if span is None:
        raise Unsupported(_NOT_NESTED)
    sizes = np.sqrt(large.residuals.whole().batch.working.gram(_weights(large)).diagonal())
    rows = null_space(span * sizes).T * sizes
    gradients = np.kron(np.eye(model.family.predictors), rows)
    gradients = np.pad(gradients, [(0, 0), (0, model.family.constants)])
    chi2 = distance(large.uncertainty, gradients, gradients @ large.point.working_coef)
    return wald(large.uncertainty, chi2, len(gradients))


def _reproduced(small: Inference, large: Inference, blends: Array) -> Array | None:
    """The large design's working coefficients for blends of the small one's columns, if any."""
    batch = large.residuals.whole().batch
    rows, working, weight = batch.rows, batch.working, _weights(large)
    if not set(small.spec.formula.columns) <= set(rows.frame.columns):
        return None
    try:
        design = small.model.encoding.design(rows.frame).select(small.model.kept)
    except (WeightKindsError, BadRows):
        return None
    design = small.model.basis.apply(design)
    sizes = np.sqrt(design.gram(np.ones(design.rows)).diagonal())
    factor, counts, found = Cholesky(working.gram(weight)), rows.pool(np.ones(len(rows))), []
    for blend in blends:
        wanted = design.times(blend / sizes)
        found.append(factor.solve(working.dot(weight * rows.pool(wanted) / counts)))
        missed = wanted - rows.spread(working.times(found[-1]))
        if not np.abs(missed).max() <= 1e-7 * np.abs(wanted).max():
            return None
    return np.array(found)


def _weights(inference: Inference) -> Array:
    """The weights of the fit keep its working basis well conditioned."""
    eta = np.atleast_2d(inference.point.linear_predictor)
    return inference.model.weights(eta, inference.residuals.whole().batch.response)
