"""The laws of every fit: the same records in another form give the same results."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from weightkinds.errors import Unsupported
from weightkinds.glm.results import Fit
from weightkinds.testing.checks import Laws, Nonconforming, close
from weightkinds.testing.tables import TableToFit

# Each statistic, and how many times the tolerance it is allowed: an optimiser that has the
# coefficients to six digits may have a flat direction or a second derivative to only four.
_STATISTICS = {
    "coef": ("other coefficients", 1),
    "covariance": ("another covariance", 100),
    "parameters": ("other parameters", 100),
    "log_likelihood": ("another log-likelihood", 1),
}
# A prediction adds up the errors of several coefficients.
_PREDICTION_SLACK = 100


def fitting_laws(
    fit: Callable[[TableToFit], Fit], table: TableToFit, rtol: float, on_copies: str
) -> Laws:
    """`on_copies` is the likely mistake if a frequency does not equal repetition."""

    def law(change: Callable[[TableToFit], TableToFit], mistake: str) -> None:
        require_same(fit(table), fit(change(table)), table, rtol, mistake)

    if table.data.layout.frequency:
        yield "frequency equals repetition", partial(law, _repeated, on_copies)
        mistake = "It probably keeps state, or draws unseeded numbers."
        yield "zero equals absence", partial(law, _with_absent_rows, mistake)
    mistake = "It probably stops early, keeps state, or reads a row's neighbours."
    yield "row order does not matter", partial(law, _reversed, mistake)


def require_same(
    a: Fit, b: Fit, table: TableToFit, rtol: float, mistake: str, but: Collection[str] = ()
) -> None:
    """The statistics that both fits define must agree, as must their predictions for `table`."""
    for name, (words, slack) in _STATISTICS.items():
        first, second = defined(a, name), defined(b, name)
        if name in but or first is None or second is None:
            continue
        if not close(first, second, slack * rtol):
            raise Nonconforming(f"The same data in another form give {words}. {mistake}")
    first, second = predictions(a, table), predictions(b, table)
    if first is not None and not close(first, second, _PREDICTION_SLACK * rtol):
        raise Nonconforming(f"The same data in another form give other predictions. {mistake}")


def defined(result: Fit, statistic: str) -> Any:
    """A statistic of a fit, or None if its fitter does not define it."""
    try:
        return getattr(result, statistic)
    except Unsupported:
        return None


def predictions(result: Fit, table: TableToFit) -> Any:
    """A fit's predictions for the rows of a table that count, or None if it has none."""
    try:
        return result.predict(table.data.frame[table.records.informative()], invalid="missing")
    except Unsupported:
        return None


def _repeated(table: TableToFit) -> TableToFit:
    frame, copies = table.data.frame, table.data.layout.frequency
    rows = np.repeat(np.arange(len(frame)), frame[copies])
    return table.with_rows(frame.take(rows).drop(columns=copies), frequency=None)


def _with_absent_rows(table: TableToFit) -> TableToFit:
    frame = table.data.frame
    texts = [name for name in table.data.covariates if frame[name].dtype == "str"]
    absent = dict.fromkeys(texts, "absent") | {str(table.data.layout.frequency): 0}
    return table.with_rows(pd.concat([frame.head(5).assign(**absent), frame]))


def _reversed(table: TableToFit) -> TableToFit:
    return table.with_rows(table.data.frame[::-1])
