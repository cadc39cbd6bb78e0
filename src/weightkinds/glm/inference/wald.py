"""Wald tests of linear constraints on the coefficients.

For q constraints with the values v and the covariance V, the statistic is Q = v′V⁻¹v. It is
compared with χ² on q degrees of freedom, or Q / q with an F distribution. Under CR2, V has η
degrees of freedom of its own, and the approximate Hotelling test (HTZ) compares

    Q (η − q + 1) / (η q)    with    F(q, η − q + 1).

Reference: Pustejovsky and Tipton (2018), Journal of Business & Economic Statistics 36.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import chdtrc, fdtrc

from weightkinds.blocks import Array
from weightkinds.display import Readable, counted, figure
from weightkinds.errors import Unsupported
from weightkinds.glm.inference.hypotheses import read_constraints
from weightkinds.glm.inference.uncertainty import Uncertainty
from weightkinds.glm.model.model import Model

_SINGULAR = 1e-10  # The least eigenvalue of a correlation matrix that is more than rounding error.


@dataclass(frozen=True, repr=False)
class HypothesisTest(Readable):
    """The result of a χ² test or an F test.

    Attributes:
        test: Its name, such as "Wald", "Wald F", "LR" or "F".
        statistic: χ² if `df_resid` is infinite, and otherwise F.
        df: The number of constraints.
        df_resid: The denominator degrees of freedom. With clusters they can be fractional.
        p_value: The probability of a statistic as large, if the hypothesis is true.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> wk.fit(data, "dose").test("dose = 30")
    Wald chi-square 2.15029 on 1 df, p = 0.143
    """

    test: str
    statistic: float
    df: int
    df_resid: float
    p_value: float

    @classmethod
    def of(cls, test: str, chi2: float, df: int, df_resid: float = np.inf) -> Self:
        """The test of a statistic on the χ² scale. With finite `df_resid`, F is `chi2 / df`."""
        chi2 = max(float(chi2), 0.0)
        if df_resid == np.inf:
            return cls(test, chi2, df, df_resid, float(chdtrc(df, chi2)))
        return cls(test, chi2 / df, df, df_resid, float(fdtrc(df, df_resid, chi2 / df)))

    def __str__(self) -> str:
        name, df = f"{self.test} chi-square", f"{self.df:,}"
        if self.df_resid < np.inf:
            name, df = self.test, f"{df} and {round(self.df_resid, 2):,}"
        return f"{name} {figure(self.statistic)} on {df} df, p = {self.p_value:.3g}"


def test(model: Model, coef: Array, uncertainty: Uncertainty, hypothesis: Any) -> HypothesisTest:
    """The Wald test of a hypothesis that is given as text."""
    constraints = read_constraints(model, hypothesis)
    gradients = model.coef_basis.score_to_working(constraints[:, :-1].T).T
    return joint_test(uncertainty, gradients, constraints @ np.append(coef, 1))


def joint_test(uncertainty: Uncertainty, gradients: Array, values: Array) -> HypothesisTest:
    """Test that some values are 0. The rows of `gradients` are by the working coefficients."""
    if uncertainty.draws is not None:
        raise Unsupported(
            "The fitter gives draws of the coefficients, which define intervals but no test.\n"
            "Hint: use conf_int or effect."
        )
    count = len(values)
    _, standardised = whiten(uncertainty, gradients, values)
    chi2, df = float(standardised @ standardised), uncertainty.df
    if uncertainty.contrast_df is not None:
        df = uncertainty.contrast_df.of_joint_test(gradients)
        if uncertainty.contrast_df.hotelling:
            if not df > count - 1:
                raise Unsupported(
                    f"The clusters are too few, or too unequal, to test {count} values at once: "
                    "no degrees of freedom are left.\nHint: test fewer values."
                )
            chi2, df = chi2 * (df - count + 1) / df, df - count + 1
    return HypothesisTest.of("Wald" if df == np.inf else "Wald F", chi2, count, df)


def whiten(uncertainty: Uncertainty, gradients: Array, values: Array) -> tuple[Array, Array]:
    """The same constraints, recombined so that their covariance is the identity."""
    if not uncertainty.df:
        raise Unsupported("The coefficients use up the design's degrees of freedom.")
    # Orthogonal gradients, in units of standard errors, leave V singular only if the covariance is.
    errors = uncertainty.errors(lambda matrix: matrix.diagonal())
    units = np.where(errors > 0, errors, 1)
    axes, triangle = np.linalg.qr((gradients * units).T)
    orthogonal = axes.T / units
    covariance = uncertainty.joint(orthogonal)
    if (covariance.diagonal() > 0).all():
        se = np.sqrt(covariance.diagonal())
        variances, vectors = np.linalg.eigh(covariance / np.outer(se, se))
        rotation = vectors.T / se
        if variances[0] > _SINGULAR and uncertainty.delta(rotation @ orthogonal).min() > 0:
            scaling = rotation / np.sqrt(variances[:, None])
            return scaling @ orthogonal, scaling @ solve_triangular(triangle, values, trans="T")
    raise Unsupported(
        f"The independent units do not show how {counted(len(values), 'value')} under test would "
        "vary: the covariance is singular, as when there are too few clusters, or an effect "
        "belongs to one cluster or one record."
    )
