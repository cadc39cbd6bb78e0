"""`compare`: information criteria, and tests between nested models."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from weightkinds.conversion import equivalent
from weightkinds.design.basis import Cholesky
from weightkinds.errors import InvalidModel, Unsupported, WeightKindsError
from weightkinds.inference.statistics import Inference
from weightkinds.results.fitted import Fit
from weightkinds.rules.violation import BadRows

_COLUMNS = "terms rank df_resid deviance log_likelihood aic bic test statistic df p_value"


def compare(*fits: Fit) -> pd.DataFrame:
    """One row for each fit, with AIC, BIC and a test against the fit before it.

    There is a test where one of the two is nested in the other, and they share a family, a link,
    an offset and a dispersion rule, with model-based errors. It is an F test if the dispersion
    is Pearson's, and a likelihood-ratio test otherwise. The fits must be of the same records.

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
    for place, inference in enumerate(inferences):
        inference.require_maximum("A comparison")
        if inference.spec.sampled:
            raise Unsupported("Fits with sampling weights have no likelihood to compare.")
        for other in range(place):
            _require_same_records(inferences, other, place)
    rows = []
    for place, fit in enumerate(fits):
        row: dict[str, Any] = {"terms": fit.terms, "rank": fit.model.rank}
        for name in ("df_resid", "deviance", "log_likelihood", "aic", "bic"):
            with suppress(Unsupported):
                row[name] = getattr(fit, name)
        rows.append(row | (_test(inferences, place) if place else {}))
    return pd.DataFrame(rows, columns=_COLUMNS.split())


def _require_same_records(inferences: Sequence[Inference], first: int, second: int) -> None:
    a, b = (inferences[place].residuals.whole().rows for place in (first, second))
    if a.data is b.data:
        return
    used = {*inferences[first].spec.predictors, *inferences[second].spec.predictors}
    shared = [name for name in a.data.covariates if name in used and name in b.data.covariates]
    verdict = equivalent(a.data, b.data, on=shared)
    if not verdict.same_records:
        counts = " and ".join(f"{inferences[place].n_obs:,}" for place in (first, second))
        why = "they group the same trials or counts in other ways" if verdict else verdict.reason
        raise Unsupported(
            f"Fits {first} and {second} are not of the same records (they have {counts}): {why}.\n"
            "Hint: fit every model to one Dataset, from which rows with missing values are gone."
        )


def _test(inferences: Sequence[Inference], place: int) -> dict[str, Any]:
    small, large = sorted(inferences[place - 1 : place + 1], key=lambda each: each.model.rank)
    df = large.model.rank - small.model.rank
    if not df or not _nested(small, large):
        return {}
    gain = max(small.deviance - large.deviance, 0.0)
    if large.spec.dispersion == "pearson":
        # As in R, the dispersion comes from the largest model that contains these two.
        larger = [each for each in inferences if each is large or _nested(large, each)]
        widest = max(larger, key=lambda each: each.model.rank)
        test, statistic = "F", gain / df / widest.dispersion
        p_value = fdtrc(df, widest.df_resid, statistic)
    else:
        test, statistic = "LR", gain / large.dispersion
        if large.spec.dispersion == "ml":
            statistic = max(2 * (large.log_likelihood - small.log_likelihood), 0.0)
        p_value = chdtrc(df, statistic)
    return {"test": test, "statistic": statistic, "df": df, "p_value": float(p_value)}


def _nested(small: Inference, large: Inference) -> bool:
    """Whether the large design can reproduce a random combination of the small one's columns."""
    kinds = [
        (each.spec.family, each.spec.link.name, each.spec.offset, each.spec.dispersion)
        for each in (small, large)
    ]
    batch = large.residuals.whole().batch
    rows = batch.rows
    if kinds[0] != kinds[1] or small.spread or large.spread:
        return False
    if not set(small.spec.formula.columns) <= set(rows.frame.columns):
        return False
    try:
        design = small.model.encoding.design(rows.frame).select(small.model.kept)
    except (WeightKindsError, BadRows):
        return False
    design = small.model.basis.apply(design)
    sizes = np.sqrt(design.gram(np.ones(design.rows)).diagonal())
    wanted = design.times(np.random.default_rng(0).uniform(1, 2, design.columns) / sizes)
    # The weights of the fit keep its working basis well conditioned.
    working, eta = batch.working, np.atleast_2d(large.point.linear_predictor)
    weight = large.model.weights(eta, batch.response)
    target = rows.pool(wanted) / rows.pool(np.ones(len(wanted)))
    coef = Cholesky(working.gram(weight)).solve(working.dot(weight * target))
    missed = wanted - rows.spread(working.times(coef))
    return bool(np.abs(missed).max() <= 1e-7 * np.abs(wanted).max())
