"""Tests that the rows and the columns of a table are independent.

Counts get Pearson's χ² = Σ (observed − expected)² / expected, with no continuity correction. A
survey gets Rao and Scott's second-order correction. With Δ, the matrix of design effects of the
table's interaction contrasts, χ² / tr(Δ) is compared with an F distribution. Its degrees of
freedom are d = tr(Δ)² / tr(Δ²), and d times the design's.

Reference: Rao and Scott (1984), "On chi-squared tests for multiway contingency tables with cell
proportions estimated from survey data", Annals of Statistics 12.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from weightkinds.blocks import Array
from weightkinds.display import Readable, figure
from weightkinds.errors import Unsupported
from weightkinds.glm.inference.goodness import SMALL_COUNT, meets_cochrans_rule

# A mean design effect below this is the rounding error of a variance of 0.
_NO_VARIANCE = 1e-10


@dataclass(frozen=True, repr=False)
class IndependenceTest(Readable):
    """The test of a crosstab. A small `p_value` is evidence that its two variables are related.

    Attributes:
        test: The name of the test.
        statistic: χ², or F in a survey.
        df: Its degrees of freedom. In a survey they need not be whole.
        df_resid: The denominator's degrees of freedom for F. They are infinite for χ².
        p_value: The p-value.
        warning: Why the p-value may be inexact; or None.

    >>> frame = pd.DataFrame({"a": list("xxyy"), "b": list("pqpq"), "n": [30, 10, 20, 40]})
    >>> wk.crosstab(wk.validate(frame, wk.Rows(frequency="n")), "a", "b").test
    Pearson's chi-square 16.6667 on 1 df, p = 4.46e-05
    """

    test: str
    statistic: float
    df: float
    df_resid: float
    p_value: float
    warning: str | None = None

    def __str__(self) -> str:
        df = f"{self.df:.4g}"
        if self.df_resid < np.inf:
            df += f" and {figure(round(self.df_resid, 1))}"
        text = f"{self.test} {figure(self.statistic)} on {df} df, p = {self.p_value:.3g}"
        return f"{text}. {self.warning}" if self.warning else text


def pearson_test(counts: Array) -> IndependenceTest:
    """The test of a matrix of counts. Empty rows and columns are left out."""
    counts = counts[np.ix_(*_occupied(counts))]
    statistic, expected = _chi_square(counts)
    df = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    warning = None
    if not meets_cochrans_rule(expected.min(), float(np.mean(expected < SMALL_COUNT))):
        warning = "Some expected counts are small, so the p-value is only approximate."
    p_value = float(special.chdtrc(df, statistic))
    return IndependenceTest("Pearson's chi-square", statistic, df, np.inf, p_value, warning)


def rao_scott_test(
    totals: Array, covariance: Array, n: float, design_df: float
) -> IndependenceTest:
    """The test of a survey's matrix of totals, given the covariance of its shares, row by row."""
    in_rows, in_columns = _occupied(totals)
    if not design_df:
        raise Unsupported("There is no test: the design has no degrees of freedom in these rows.")
    kept = np.outer(in_rows, in_columns).ravel()
    shares = totals[np.ix_(in_rows, in_columns)] / totals.sum()
    contrasts = np.kron(linalg.helmert(shares.shape[0]), linalg.helmert(shares.shape[1])).T
    # An empty cell has no variance, and takes no part.
    inverse_shares = np.divide(1, shares, out=np.zeros(shares.shape), where=shares > 0).ravel()
    scaled = contrasts * inverse_shares[:, None]
    under_design = scaled.T @ covariance[np.ix_(kept, kept)] @ scaled
    under_simple_sampling = contrasts.T @ scaled / n
    effects = np.linalg.pinv(under_simple_sampling, hermitian=True) @ under_design
    trace = float(np.trace(effects))
    if not trace > _NO_VARIANCE * len(effects):
        raise Unsupported("There is no test: under this design the table has no sampling error.")
    statistic = _chi_square(n * shares)[0] / trace
    df = trace**2 / float((effects * effects.T).sum())
    p_value = float(special.fdtrc(df, df * design_df, statistic))
    return IndependenceTest("Rao-Scott F", statistic, df, df * float(design_df), p_value)


def _occupied(table: Array) -> tuple[Array, Array]:
    rows, columns = table.sum(axis=1) > 0, table.sum(axis=0) > 0
    if rows.sum() < 2 or columns.sum() < 2:
        raise Unsupported("There is no test: each of the two variables needs at least two levels.")
    return rows, columns


def _chi_square(counts: Array) -> tuple[float, Array]:
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    return float(((counts - expected) ** 2 / expected).sum()), expected
