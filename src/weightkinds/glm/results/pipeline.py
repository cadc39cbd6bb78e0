"""`fit`: from a dataset to a fitted model, in four steps."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from weightkinds.engines.batches import Batches, Held
from weightkinds.errors import InvalidData, NotEstimable, Unsupported, WeightKindsError
from weightkinds.families import Family
from weightkinds.glm.fitting.contract import Fitter
from weightkinds.glm.fitting.options import specify
from weightkinds.glm.fitting.registry import find
from weightkinds.glm.fitting.solving import solve
from weightkinds.glm.inference.statistics import Inference
from weightkinds.glm.model.preparing import kept_whole, look, prepare
from weightkinds.glm.model.rows import Rows
from weightkinds.glm.results.fitted import Fit
from weightkinds.layouts import Layout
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
    separated: str = "raise",
    start: ArrayLike | Mapping[str, float] | None = None,
    fitter: str | Fitter = "native",
) -> Fit:
    """Fit a generalised linear model, with the inference that the data's layout calls for.

    Args:
        data: A validated dataset.
        terms: The right-hand side of a formula. A left side must be the layout's response.
        family: A name, or an object from `wk.families` that fixes an extra parameter. The
            default follows from the layout.
        link: One of the family's links. The default is logit for trials and outcomes, identity
            for the Gaussian, and otherwise log.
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
    return fit_batches(
        *(Held(data), data, terms),
        family=family,
        link=link,
        offset=offset,
        dispersion=dispersion,
        cov=cov,
        cluster=cluster,
        strata=strata,
        groups=groups,
        missing=missing,
        separated=separated,
        start=start,
        fitter=fitter,
    )


def fit_batches(
    datasets: Batches[Dataset[Layout]],
    head: Dataset[Layout],
    terms: str,
    most_cells: int = 0,
    *,
    start: Any = None,
    fitter: str | Fitter = "native",
    **options: Any,
) -> Fit:
    """`fit`, wherever the rows are. `head` has their columns.

    Streamed rows that compress to at most `most_cells` are fitted in memory, after one pass.
    """
    solver = find(fitter)
    spec = specify(head, terms, solver, **options)
    census = look(datasets, spec, most_cells)

    def of(rows: Batches[Rows]) -> Fit:
        return Fit(Inference(solve(solver, prepare(rows, spec, census), start)))

    if (kept := kept_whole(census, spec)) is None:
        return of(census.rows)
    try:
        return of(kept)
    except (InvalidData, NotEstimable, Unsupported) as refusal:
        # It may cite the compressed rows. The stream meets it too, and cites the source's.
        try:
            return of(census.rows)
        except WeightKindsError as again:
            raise (again if type(again) is type(refusal) else refusal) from None
