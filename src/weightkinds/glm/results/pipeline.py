"""`fit`: from a dataset to a fitted model.

The steps are to check the options (`specify`), summarise the rows, build the design (`prepare`),
run the fitter (`solve`), and set up the inference.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, TypedDict, TypeVar, Unpack, overload

from numpy.typing import ArrayLike

from weightkinds.engines import Scan
from weightkinds.engines.batches import Batches, Held
from weightkinds.errors import InvalidData, NotEstimable, Unsupported, WeightKindsError
from weightkinds.families import Family
from weightkinds.glm.fitting.contract import Fitter
from weightkinds.glm.fitting.options import (
    COLUMN_OPTIONS,
    Covariance,
    Dispersion,
    RaiseOrDrop,
    require_text,
    specify,
)
from weightkinds.glm.fitting.refitting import solve_dropping_separated
from weightkinds.glm.fitting.registry import find
from weightkinds.glm.formula.parsing import named_columns
from weightkinds.glm.inference.statistics import Inference
from weightkinds.glm.model.preparing import prepare, rows_in_memory, summarise_rows
from weightkinds.glm.model.rows import ModelRows
from weightkinds.glm.results.estimate import Estimate
from weightkinds.glm.results.fitted import Fit
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset

L = TypeVar("L", bound=Layout)


class FitOptions(TypedDict, total=False):
    """The keyword arguments of `fit`."""

    family: str | Family | None
    link: str | None
    offset: str | None
    dispersion: Dispersion
    cov: Covariance
    cluster: str | None
    strata: str | None
    groups: str | None
    missing: RaiseOrDrop
    separated: RaiseOrDrop
    start: ArrayLike | Mapping[str, float] | None
    fitter: str | Fitter


@overload
def fit(data: Dataset[L], terms: str = "1", **options: Unpack[FitOptions]) -> Fit[L]: ...
@overload
def fit(data: Scan[L], terms: str = "1", **options: Unpack[FitOptions]) -> Estimate[L]: ...
def fit(
    data: Dataset[Layout] | Scan[Layout],
    terms: str = "1",
    *,
    family: str | Family | None = None,
    link: str | None = None,
    offset: str | None = None,
    dispersion: Dispersion = "auto",
    cov: Covariance = "model",
    cluster: str | None = None,
    strata: str | None = None,
    groups: str | None = None,
    missing: Literal["raise", "drop"] = "raise",
    separated: Literal["raise", "drop"] = "raise",
    start: ArrayLike | Mapping[str, float] | None = None,
    fitter: str | Fitter = "native",
) -> Estimate:
    """Fit a generalised linear model, with the inference that the data's layout calls for.

    Args:
        data: A validated dataset, or a `Scan`.
        terms: The right-hand side of a formula. A left side must be the layout's response.
        family: A name, or an object from `wk.families` that fixes an extra parameter. The
            default follows from the layout.
        link: One of the family's links. The default is logit for trials and outcomes, identity
            for the Gaussian, and otherwise log.
        offset: A column that is added to the linear predictor.
        dispersion: "auto", "pearson", "ml" or a known number.
        cov: "model", or "HC0" to "HC3" for robust standard errors. With `cluster`, the default
            and "HC2" give CR2, and the others follow R's `sandwich::vcovCL`.
        cluster: A column whose values are the independent units.
        strata: A column with a survey's strata.
        groups: A column that says which rows belong together, for a fitter such as "mixed".
        missing: "raise", or "drop" to leave out the rows with a missing covariate.
        separated: "raise", or "drop" to leave out the rows that separation fits perfectly.
        start: Coefficients to start from, in order or by name.
        fitter: An installed fitter's name, or a fitter.

    Returns:
        A `Fit`. For a `Scan` it is an `Estimate`, which holds no rows.

    Raises:
        InvalidData: If a covariate is missing, or a value does not suit the model.
        InvalidModel: If the formula, the family or an option is wrong.
        NotEstimable: If there is no finite estimate, as under separation.
        Unsupported: If the fitter cannot fit this model, or the data have no single response.
        FitterError: If the fitter fails, or gives a wrong answer.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> wk.fit(data, "dose").goodness_of_fit()
    deviance 11.2322 on 6 df, p = 0.0815
    """
    options = FitOptions(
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
    if isinstance(data, Scan):
        with fitted_scan(data, terms, **options) as live:
            return live.without_rows()
    return fit_batches(Held(data), head=data, terms=terms, **options)


@contextmanager
def fitted_scan(
    scan: Scan[Layout], terms: str, *, all_rows: bool = False, **options: Any
) -> Iterator[Fit]:
    """The fit of a scan, while its source is still open. `all_rows` keeps them in memory."""
    require_text(terms, {name: options.get(name) for name in COLUMN_OPTIONS})
    columns, has_dot = named_columns(terms)
    columns += [options[name] for name in COLUMN_OPTIONS if options.get(name) is not None]
    streams = find(options.get("fitter", "native")).supports.streams

    def job(datasets: Batches[Dataset[Layout]], head: Dataset[Layout], most_cells: int) -> Fit:
        return fit_batches(datasets, head, terms, most_cells, **options)

    needed = None if has_dot else columns
    with scan.in_passes(job, needed, all_rows=all_rows or not streams) as live:
        yield live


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
    data_summary = summarise_rows(datasets, spec, most_cells)

    def fit_rows(rows: Batches[ModelRows]) -> Fit:
        answer = solve_dropping_separated(solver, prepare(rows, spec, data_summary), start)
        return Fit(Inference(answer))

    compressed = rows_in_memory(data_summary, spec)
    if compressed is None:
        return fit_rows(data_summary.rows)
    try:
        return fit_rows(compressed)
    except (InvalidData, NotEstimable, Unsupported) as refusal:
        # Its row numbers are those of the compressed rows. The stream meets the same refusal, with
        # the row numbers of the source.
        try:
            return fit_rows(data_summary.rows)
        except WeightKindsError as again:
            if type(again) is type(refusal):
                raise again from None
            raise refusal from None
