"""`compare`: information criteria, and tests between nested models.

One model is nested in another if every column of its design is a linear combination of the other's
columns. That is checked by regression, so the two formulas may spell their terms in any way. The
tests are those of R's `anova.glm`. With robust standard errors it is a Wald test of the directions
that the smaller model lacks, as in `lmtest::waldtest`.
"""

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
    has_likelihood_tests,
    likelihood_test,
)
from weightkinds.glm.inference.statistics import Inference
from weightkinds.glm.inference.tables import Table
from weightkinds.glm.inference.wald import HypothesisTest, joint_test
from weightkinds.glm.model.batch import Batch
from weightkinds.glm.results.fitted import Fit
from weightkinds.rules.violation import BadRows

_STATISTICS = ("df_resid", "deviance", "log_likelihood", "aic", "bic")
_NOT_NESTED = "Neither model is nested in the other."

# A column is in a design's span if a regression on it misses by less than this share of its size.
# The normal equations keep about half of a float's digits.
_SPAN_TOLERANCE = 1e-7


def compare(*fits: Fit) -> Table:
    """Compare fits by AIC and BIC, and test each against the fit before it.

    There is a test where one of the two is nested in the other. Otherwise `note` says why not. It
    is a likelihood-ratio test, or F if the dispersion is Pearson's. Where the standard errors are
    robust, clustered or a survey's, or there is no likelihood, it is a Wald test with the larger
    fit's covariance.

    Args:
        *fits: Two or more fits of the same records.

    Returns:
        One row per fit.

    Raises:
        InvalidModel: If there are fewer than two fits, or one has no rows.
        Unsupported: If the fits are not of the same records.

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
        for earlier in range(place):
            _require_same_records(inferences, earlier, place)
        row: dict[str, Any] = {"terms": fit.terms, "note": ""}
        if fit.inference.answer.evaluation is not None:
            row["rank"] = fit.model.rank
        for name in _STATISTICS:
            with suppress(Unsupported):
                row[name] = getattr(fit, name)
        if place > 0:
            row |= as_row(partial(_test, inferences, place))
        rows.append(row)
    table = pd.DataFrame(rows, columns=["terms", "rank", *_STATISTICS, *TEST_COLUMNS])
    return Table.of(table, "Each fit, tested against the one before it")


def _require_same_records(inferences: Sequence[Inference], first: int, second: int) -> None:
    a, b = inferences[first], inferences[second]
    if reason := _difference_in_records(a, b):
        raise Unsupported(
            f"Fits {first} and {second} are not of the same records (they have {a.n_obs:,} and "
            f"{b.n_obs:,}): {reason}.\n"
            "Hint: fit every model to one Dataset, from which rows with missing values are gone."
        )


def _difference_in_records(first: Inference, second: Inference) -> str | None:
    a, b = _batch(first).rows, _batch(second).rows
    if a.data is b.data:
        return None
    used = {*first.spec.predictors, *second.spec.predictors}
    shared = [name for name in a.data.covariates if name in used and name in b.data.covariates]
    if first.spec.sampled or second.spec.sampled:
        columns = [*a.data.layout.columns, *shared]
        same_layout = a.data.layout == b.data.layout
        if same_layout and _values(a.frame, columns).equals(_values(b.frame, columns)):
            return None
        return "a survey's fits need one layout, and the same rows in the same order"
    verdict = equivalent(a.data, b.data, on=shared)
    if verdict.same_records:
        return None
    return "they group the same trials or counts in other ways" if verdict else str(verdict.reason)


def _values(frame: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    return frame[columns].reset_index(drop=True)


def _test(inferences: Sequence[Inference], place: int) -> HypothesisTest:
    small, large = sorted(inferences[place - 1 : place + 1], key=_rank)
    if reason := _why_not_nested(small, large):
        raise Unsupported(reason)
    if _rank(small) == _rank(large):
        raise Unsupported("They are the same model.")
    if small.robust and not large.robust:
        raise Unsupported(
            "The test needs the larger fit's standard errors, and only the smaller has robust ones."
        )
    if not has_likelihood_tests(large):
        return _wald_test(small, large)
    # As in R, Pearson's dispersion comes from the largest model that contains these two.
    containing = [each for each in inferences if each is large or not _why_not_nested(large, each)]
    return likelihood_test(small, large, max(containing, key=_rank))


def _why_not_nested(small: Inference, large: Inference) -> str | None:
    """Why the small model is not the large one with fewer terms. None if it is."""
    a, b = small.spec, large.spec
    agree = {
        "family": a.family == b.family,
        "link": a.link.name == b.link.name,
        "offset": a.offset == b.offset,
        "dispersion": a.dispersion == b.dispersion,
        "estimator": a.estimator == b.estimator,
        "groups": a.groups == b.groups,
        "settings": a.maximises or a.settings == b.settings,
    }
    for option, same in agree.items():
        if not same:
            return f"The fits differ in their {option}, and not only in their terms."
    if small.answer.evaluation is None or large.answer.evaluation is None:
        return "A test needs coefficients, and the fitter gives none."
    # One random combination of the columns stands for them all.
    combination = np.random.default_rng(0).uniform(1, 2, (1, len(small.model.kept)))
    return _NOT_NESTED if _regress(small, large, combination) is None else None


def _wald_test(small: Inference, large: Inference) -> HypothesisTest:
    """Test the directions of the large model's coefficients that the small one lacks."""
    span = _regress(small, large, np.eye(len(small.model.kept)))
    if span is None:
        raise Unsupported(_NOT_NESTED)
    # With every column scaled to length 1, the null space does not depend on the units.
    sizes = np.sqrt(_batch(large).working.gram(_weights(large)).diagonal())
    constraints = null_space(span * sizes).T * sizes
    # They hold for each linear predictor, and leave an ordinal model's thresholds free.
    family = large.model.family
    gradients = np.kron(np.eye(family.predictors), constraints)
    gradients = np.pad(gradients, [(0, 0), (0, family.constants)])
    return joint_test(large.uncertainty, gradients, gradients @ large.point.working_coef)


def _regress(small: Inference, large: Inference, combinations: Array) -> Array | None:
    """Regress combinations of the small design's columns on the large design.

    The result has the working coefficients of each. It is None if one is not fitted exactly.
    """
    rows, working, weight = _batch(large).rows, _batch(large).working, _weights(large)
    if not set(small.spec.formula.columns) <= set(rows.frame.columns):
        return None
    try:
        design = small.model.working(small.model.encoding.design(rows.frame))
    except (WeightKindsError, BadRows):
        return None
    factor = Cholesky(working.gram(weight))
    if factor.root is None:
        raise Unsupported("A test needs a design without collinear columns.")
    sizes = np.sqrt(design.gram(np.ones(design.rows)).diagonal())
    rows_in_pattern = rows.pool(np.ones(len(rows)))
    coefficients = []
    for combination in combinations:
        target = design.times(combination / sizes)
        coef = factor.solve(working.dot(weight * rows.pool(target) / rows_in_pattern))
        residual = target - rows.spread(working.times(coef))
        if not np.abs(residual).max() <= _SPAN_TOLERANCE * np.abs(target).max():
            return None
        coefficients.append(coef)
    return np.array(coefficients)


def _weights(inference: Inference) -> Array:
    """The fit's working weights. Under them its working basis is well conditioned."""
    eta = np.atleast_2d(inference.point.linear_predictor)
    return inference.model.weights(eta, _batch(inference).response)


def _batch(inference: Inference) -> Batch:
    return inference.prepared.batches.whole()


def _rank(inference: Inference) -> int:
    return inference.model.rank
