"""The laws of every fit: the same records in another form give the same results."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from weightkinds.errors import Unsupported
from weightkinds.glm.results import Fit
from weightkinds.testing.checks import Laws, Nonconforming, close
from weightkinds.testing.tables import Table

# Each statistic, and how many times the tolerance it is allowed: an optimiser that has the
# coefficients to six digits may have a flat direction or a second derivative to only four.
_STATISTICS = {
    "coef": ("other coefficients", 1),
    "covariance": ("another covariance", 100),
    "parameters": ("other parameters", 100),
    "log_likelihood": ("another log-likelihood", 1),
}


def fitting_laws(fit: Callable[[Table], Fit], table: Table, rtol: float, on_copies: str) -> Laws:
    """`on_copies` is the likely mistake if a frequency does not equal repetition."""

    def law(change: Callable[[Table], Table], mistake: str) -> None:
        require_same(fit(table), fit(change(table)), rtol, mistake)

    if table.data.layout.frequency:
        yield "frequency equals repetition", partial(law, _repeated, on_copies)
        stateful = "It probably keeps state, or draws unseeded numbers."
        yield "zero equals absence", partial(law, _padded, stateful)
    by_place = "It probably stops early, keeps state, or reads a row's neighbours."
    yield "row order does not matter", partial(law, _reversed, by_place)


def require_same(a: Fit, b: Fit, rtol: float, mistake: str, but: Collection[str] = ()) -> None:
    """Each statistic that the fits define must agree."""
    for name, (words, slack) in _STATISTICS.items():
        with suppress(Unsupported):
            if name not in but and not close(getattr(a, name), getattr(b, name), slack * rtol):
                raise Nonconforming(f"The same data in another form give {words}. {mistake}")


def _repeated(table: Table) -> Table:
    frame, copies = table.data.frame, table.data.layout.frequency
    rows = np.repeat(np.arange(len(frame)), frame[copies])
    return table.holding(frame.take(rows).drop(columns=copies), frequency=None)


def _padded(table: Table) -> Table:
    frame = table.data.frame
    texts = [name for name in table.data.covariates if frame[name].dtype == "str"]
    absent = dict.fromkeys(texts, "absent") | {str(table.data.layout.frequency): 0}
    return table.holding(pd.concat([frame.head(5).assign(**absent), frame]))


def _reversed(table: Table) -> Table:
    return table.holding(table.data.frame[::-1])
