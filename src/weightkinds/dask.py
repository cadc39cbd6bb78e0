"""Short forms of `wk.scan` for Dask frames, with the answers that one machine would give.

Each function validates the rows as it reads them, and uses the current Dask scheduler.
"""

from typing import TYPE_CHECKING, Any

from weightkinds.conversion.lazy import Names
from weightkinds.display import kind_of
from weightkinds.engines import Scan, scan
from weightkinds.engines.pooling import MAX_POOLED_ROWS
from weightkinds.errors import Unsupported
from weightkinds.extras import require
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset, Report

if TYPE_CHECKING:
    from dask.dataframe import DataFrame

    from weightkinds.glm.results import Estimate

__all__ = ["aggregate", "check", "compress", "convert", "expand", "fit"]

_frames = require("dask.dataframe", "dask", "weightkinds.dask")


def check(frame: "DataFrame", layout: Layout) -> Report:
    """Find every rule that a Dask frame breaks.

    Args:
        frame: The Dask frame.
        layout: What its columns mean.

    Returns:
        A report with exact counts, and with positions in the whole frame.

    Raises:
        Unsupported: The frame is not a Dask frame.

    >>> import dask.dataframe as dd
    >>> frame = dd.from_pandas(pd.DataFrame({"y": [0, 1, 1, 2]}), npartitions=2)
    >>> wk.dask.check(frame, wk.Bernoulli("y")).violations[0].rows
    (3,)
    """
    return _scan(frame, layout).check()


def aggregate(
    frame: "DataFrame", layout: Layout, by: Names = None, *, max_rows: int = MAX_POOLED_ROWS
) -> Dataset[Layout]:
    """Pool the rows that have equal covariates, as `wk.aggregate` does.

    Args:
        frame: The Dask frame.
        layout: What its columns mean.
        by: The covariates to keep; all by default.
        max_rows: A limit on the rows of the result.

    Returns:
        A dataset in memory.

    Raises:
        InvalidData: A row breaks a rule.
        InexactConversion: The rows cannot be pooled.
        TooLarge: The result is past `max_rows`.

    >>> import dask.dataframe as dd
    >>> frame = dd.from_pandas(pd.DataFrame({"y": [0, 1, 1]}), npartitions=2)
    >>> wk.dask.aggregate(frame, wk.Bernoulli("y")).frame
       y  trials
    0  2       3
    """
    return _scan(frame, layout).aggregate(by, max_rows=max_rows)


def compress(
    frame: "DataFrame", layout: Layout, by: Names = None, *, max_rows: int = MAX_POOLED_ROWS
) -> Dataset[Layout]:
    """Merge identical rows into a frequency, as `wk.compress` does.

    Args:
        frame: The Dask frame.
        layout: What its columns mean.
        by: The covariates to keep; all by default.
        max_rows: A limit on the rows of the result.

    Returns:
        A dataset in memory. Every statistic of a model on it is that of the full data.

    Raises:
        InvalidData: A row breaks a rule.
        InexactConversion: The rows have sampling weights.
        TooLarge: The result is past `max_rows`.

    >>> import dask.dataframe as dd
    >>> frame = dd.from_pandas(pd.DataFrame({"y": [0, 1, 1]}), npartitions=2)
    >>> wk.fit(wk.dask.compress(frame, wk.Bernoulli("y"))).n_obs
    3
    """
    return _scan(frame, layout).compress(by, max_rows=max_rows)


def expand(frame: "DataFrame", layout: Layout, *, id: str | None = None) -> "DataFrame":
    """Write out each trial or copy as a row, as `wk.expand` does.

    Args:
        frame: The Dask frame.
        layout: What its columns mean.
        id: The name of a new column that numbers each copy of each source row, from 0.

    Returns:
        A lazy Dask frame, as from `convert`.

    Raises:
        InexactConversion: The rows cannot be expanded.

    >>> import dask.dataframe as dd
    >>> frame = dd.from_pandas(wk.datasets.beetles(), npartitions=2)
    >>> len(wk.dask.expand(frame, wk.Binomial("killed", trials="n")))
    481
    """
    return _scan(frame, layout).expand(id=id).to_dask()


def convert(
    frame: "DataFrame", layout: Layout, target: Layout, *, id: str | None = None
) -> "DataFrame":
    """Give the same data another layout, as `wk.convert` does.

    The call reads the input once and counts, so that each new partition has a bounded size. The
    rows are made when the result is computed. That is also when invalid data raise `InvalidData`.

    Args:
        frame: The Dask frame.
        layout: What its columns mean.
        target: The new layout.
        id: As in `expand`.

    Returns:
        A lazy Dask frame. Each partition has its own index.

    Raises:
        InexactConversion: The conversion would lose or invent information.

    >>> import dask.dataframe as dd
    >>> frame = dd.from_pandas(wk.datasets.beetles(), npartitions=2)
    >>> len(wk.dask.convert(frame, wk.Binomial("killed", trials="n"), wk.Bernoulli("dead")))
    481
    """
    return _scan(frame, layout).convert(target, id=id).to_dask()


def fit(frame: "DataFrame", layout: Layout, terms: str = "1", **options: Any) -> "Estimate":
    """Fit a model to the whole frame, as `wk.fit` does.

    Each step of the fit is one pass over the partitions, and only sums leave the workers. A cluster
    that has room keeps the model's columns until the fit ends.

    Args:
        frame: The Dask frame.
        layout: What its columns mean.
        terms: The right-hand side of a formula.
        **options: Those of `wk.fit`.

    Returns:
        An estimate, which holds no rows.

    Raises:
        InvalidData: A row breaks a rule.
        Unsupported: A term, such as knots at quantiles, cannot be learnt from partitions.

    >>> import dask.dataframe as dd
    >>> frame = dd.from_pandas(wk.datasets.beetles(), npartitions=2)
    >>> wk.dask.fit(frame, wk.Binomial("killed", trials="n"), "dose").se.round(4).tolist()
    [5.1807, 2.9121]
    """
    from weightkinds.glm.formula.encoding_fitter import EncodingFitter
    from weightkinds.glm.formula.parsing import parse
    from weightkinds.glm.results import fit as fit_scan

    table = _scan(frame, layout)
    if isinstance(terms, str):
        # This refuses such a term even in a small trial, so that the full job cannot fail on it.
        EncodingFitter(parse(terms, ("x",)))
    estimate: Estimate = fit_scan(table, terms, **options)
    return estimate


def _scan(frame: "DataFrame", layout: Layout) -> Scan[Layout]:
    if not isinstance(frame, _frames.DataFrame):
        raise Unsupported(f"Expected a Dask DataFrame, not {kind_of(frame)}.")
    return scan(frame, layout)
