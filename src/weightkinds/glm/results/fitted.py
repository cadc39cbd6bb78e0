"""`Fit`: an estimate with its data."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from weightkinds.display import quote
from weightkinds.errors import Unsupported
from weightkinds.glm.inference import anova as nesting
from weightkinds.glm.inference import influence, profiles
from weightkinds.glm.inference import margins as averages
from weightkinds.glm.inference.statistics import Inference
from weightkinds.glm.inference.tables import Averages, Table
from weightkinds.glm.results import doses, plotting
from weightkinds.glm.results.estimate import Estimate
from weightkinds.glm.results.prediction import Linear
from weightkinds.layouts import Layout
from weightkinds.layouts.layout import fresh_name
from weightkinds.validation import Dataset

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Fit(Estimate):
    """A fitted model with its data. It has all that an `Estimate` has, and what needs the rows.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> fit = wk.fit(data, "dose")
    >>> fit.se.round(4).tolist(), round(fit.deviance, 4), fit.df_resid
    ([5.1807, 2.9121], 11.2322, 6)
    """

    def __init__(self, inference: Inference) -> None:
        super().__init__(inference.model, partial(getattr, inference))
        self.inference = inference

    @property
    def data(self) -> Dataset[Layout]:
        """The rows that were fitted: those that carry information and have no missing value."""
        return self.inference.residuals.whole().rows.data

    @property
    def score(self) -> "pd.Series[float]":
        """The gradient of the log-likelihood at the estimate."""
        return self._series(self.inference.point.score / self.dispersion, "score")

    @property
    def information(self) -> pd.DataFrame:
        """The expected information, X′WX / φ."""
        return self._matrix(self.inference.point.information / self.dispersion)

    @property
    def trace(self) -> pd.DataFrame:
        """One row for each iterate from the start: the coefficients and `log_kernel`."""
        iterates, names = self.inference.answer.trace, self.model.names
        if iterates is None:
            raise Unsupported(f"The fitter {quote(self.fitter)} keeps no trace.")
        likelihood = self.inference.prepared.likelihood
        trace = pd.DataFrame([self._widen(coef) for coef in iterates], columns=names)
        kernels = [likelihood.evaluate(coef).log_kernel for coef in iterates]
        trace[fresh_name("log_kernel", names)] = kernels
        return trace.rename_axis("step")

    def residuals(self, kind: Literal["deviance", "pearson", "response"] = "deviance") -> Any:
        """The residual of one copy of each row of `data`; for a `Summary`, that of its mean.

        For several outcomes, `"response"` gives a frame with a column for each.
        """
        self.inference.require_family("A residual")
        residuals = self.inference.residuals.whole()
        index, outcomes = residuals.rows.frame.index, self.model.family.outcomes
        if kind == "response" and outcomes:
            return pd.DataFrame(residuals.raw.T, index, pd.Index(outcomes, name="outcome"))
        values = residuals.raw[0] if kind == "response" else residuals.of_rows(kind)
        return pd.Series(values, index, name=kind)

    def margins(
        self,
        variable: str | None = None,
        *,
        by: str | Sequence[str] | None = None,
        at: Any = None,
        level: float = 0.95,
    ) -> Averages:
        """The average prediction, with a column set to each of its levels in every row.

        The average is over the units that the rows stand for, such as trials or years of exposure.

        Args:
            variable: The column. Without one, the rows stay as they are.
            by: Columns within each of whose values to average.
            at: Maps columns to the values to set them to. A bare list is for `variable`.
            level: The level of the intervals.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").margins("dose", at=[1.7, 1.8])["estimate"].round(3).to_dict()
        {1.7: 0.079, 1.8: 0.725}
        """
        return averages.margins(self.inference, variable, by, at, level)

    def effect(
        self,
        variable: str,
        *,
        scale: Literal["difference", "ratio"] = "difference",
        by: str | Sequence[str] | None = None,
        at: Any = None,
        between: Any = None,
        level: float = 0.95,
    ) -> Averages:
        """Each level's margin against that of the reference; for a number, the average slope.

        A column of booleans, or of only 0 and 1, has two levels.

        Args:
            variable: The column.
            scale: "difference", or "ratio", whose interval is made on the log scale.
            by: As in `margins`.
            at: As in `margins`.
            between: Values of the variable, each to be compared with the first.
            level: The level of the intervals.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").effect("dose", between=[1.7, 1.8])["estimate"].round(3).to_dict()
        {1.8: 0.646}
        """
        return averages.effect(self.inference, variable, scale, by, at, between, level)

    def anova(self) -> Table:
        """A test of each term, after all the terms that do not contain it.

        It is the test that `compare` would make: a likelihood ratio or F, or else Wald's.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").anova()["statistic"].round(2).to_dict()
        {'dose': 272.97}
        """
        return nesting.anova(self.inference)

    def influence(self) -> pd.DataFrame:
        """`leverage`, `std_deviance`, `std_pearson` and `cooks_distance` of one record a row.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").influence()["leverage"].sum().round(6).item()
        2.0
        """
        return influence.influence(self.inference)

    def effective_dose(
        self,
        p: float = 0.5,
        *,
        dose: str | None = None,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
    ) -> doses.EffectiveDose:
        """The value of a covariate at which the probability is `p`.

        Args:
            p: The probability.
            dose: The covariate, if the model has more than one. The answer is on the column's
                own scale, whatever the formula does to it.
            at: The values of the other covariates.
            level: The level of the interval.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> ld50 = wk.fit(data, "dose").effective_dose()
        >>> round(ld50.estimate, 5), round(ld50.se, 6)
        (1.77172, 0.003858)
        """
        return doses.effective_dose(self.inference, p, dose, at or {}, level)

    def plot(self, x: str | None = None) -> "Figure":
        """The data and the fitted curve against the covariate `x`, beside the residuals.

        It needs the extra `plot`. Save the figure with its `savefig`.
        """
        return plotting.plot(self.inference, x)

    def _profile(self, level: float) -> pd.DataFrame:
        return profiles.profile_intervals(self.inference, level)

    def _fitted_rows(self) -> Linear:
        residuals = self.inference.residuals.whole()
        rows = residuals.rows
        return Linear(rows.frame, residuals.stack, residuals.eta.copy(), rows.spread)
