"""`fit`: from a dataset to a fitted model, in four steps."""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from weightkinds.batches import Held
from weightkinds.families import Family
from weightkinds.fitting.contract import Fitter
from weightkinds.fitting.options import specify
from weightkinds.fitting.registry import find
from weightkinds.fitting.solving import solve
from weightkinds.inference.statistics import Inference
from weightkinds.layouts import Layout
from weightkinds.model.preparing import prepare
from weightkinds.results.fitted import Fit
from weightkinds.validation import Dataset


def fit(
    data: Dataset[Layout],
    terms: str = "1",
    *,
    family: str | Family | None = None,
    link: str | None = None,
    offset: str | None = None,
    dispersion: str | float = "auto",
    cov: str = "model",
    cluster: str | None = None,
    strata: str | None = None,
    groups: str | None = None,
    missing: str = "raise",
    start: ArrayLike | Mapping[str, float] | None = None,
    fitter: str | Fitter = "native",
) -> Fit:
    """Fit a generalised linear model, with the inference that the data's layout calls for.

    Args:
        data: A validated dataset.
        terms: The right-hand side of a formula. A left side must be the layout's response.
        family: It follows from the layout. Only a `Measurement` has a choice: "gaussian",
            "gamma" or "inverse_gaussian".
        link: "logit", "probit" or "cloglog" for trials; "log" for counts; "identity", "log" or
            "inverse" for measurements. The default is logit, identity for the Gaussian, else log.
        offset: A column that is added to the linear predictor.
        dispersion: "auto", "pearson", "ml" or a known number.
        cov: "model", or "HC0" to "HC3" for errors that are robust between records.
        cluster: A column whose values are the independent units.
        strata: A column with a survey's strata.
        groups: A column that says which rows belong together, for a fitter such as "mixed".
        missing: "raise", or "drop" to leave out the rows with a missing covariate.
        start: Coefficients to start from, in order or by name.
        fitter: An installed fitter's name, or a fitter.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> wk.fit(data, "dose").goodness_of_fit()
    deviance 11.2322 on 6 df, p = 0.0815
    """
    solver = find(fitter)
    spec = specify(
        *(data, terms, solver),
        family=family,
        link=link,
        offset=offset,
        dispersion=dispersion,
        cov=cov,
        cluster=cluster,
        strata=strata,
        groups=groups,
        missing=missing,
    )
    return Fit(Inference(solve(solver, prepare(Held(data), spec), start)))
