"""`Fit`: an estimate with its data."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, cast, overload

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import cell, listing, quote
from weightkinds.errors import InvalidOption, Unsupported
from weightkinds.glm.inference import anova, influence, margins, profiles
from weightkinds.glm.inference.statistics import Inference
from weightkinds.glm.inference.tables import Averages, Table
from weightkinds.glm.results import doses, plotting
from weightkinds.glm.results.estimate import Estimate, L_co, OneOutcome
from weightkinds.glm.results.prediction import LinearPredictors, Request
from weightkinds.glm.results.recorded import FitDetails, Recorded
from weightkinds.layouts import Layout, OutcomesLayout
from weightkinds.layouts.layout import fresh_name
from weightkinds.validation import Dataset

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_RESIDUALS = ("deviance", "pearson", "response")


class Fit(Estimate[L_co]):
    """A fitted model with its data, as `wk.fit` returns it.

    It has all that an `Estimate` has, and the results that need the rows.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> fit = wk.fit(data, "dose")
    >>> fit.se.round(4).tolist(), round(fit.deviance, 4), fit.df_resid
    ([5.1807, 2.9121], 11.2322, 6)
    """

    def __init__(self, inference: Inference) -> None:
        super().__init__(inference.model, inference, FitDetails.of(inference.answer))
        self.inference = inference

    @property
    def data(self) -> Dataset[L_co]:
        """The rows that were fitted: those that carry information and were not dropped."""
        return cast(Dataset[L_co], self.inference.prepared.batches.whole().rows.data)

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
        """One row per iteration, from the start: the coefficients and `log_kernel`."""
        iterations, names = self.inference.answer.trace, self.model.names
        if iterations is None:
            raise Unsupported(f"The fitter {quote(self.fitter)} keeps no trace.")
        likelihood = self.inference.prepared.likelihood
        trace = pd.DataFrame([self._with_aliased(coef) for coef in iterations], columns=names)
        kernels = [likelihood.evaluate(coef).log_kernel for coef in iterations]
        trace[fresh_name("log_kernel", names)] = kernels
        return trace.rename_axis("step")

    def without_rows(self) -> Estimate[L_co]:
        """Compute every statistic now, so that the data can be freed.

        Returns:
            The model that `save` and `wk.load` would give.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> round(wk.fit(data, "dose").without_rows().aic, 2)
        41.43
        """
        return Estimate(self.model, Recorded.of(self.statistics), self.details)

    @overload
    def residuals(
        self, kind: Literal["deviance", "pearson"] = "deviance"
    ) -> "pd.Series[float]": ...
    @overload
    def residuals(self: "Fit[OneOutcome]", kind: Literal["response"]) -> "pd.Series[float]": ...
    @overload
    def residuals(self: "Fit[OutcomesLayout]", kind: Literal["response"]) -> pd.DataFrame: ...
    @overload
    def residuals(self, kind: Literal["response"]) -> "pd.Series[float] | pd.DataFrame": ...
    def residuals(
        self, kind: Literal["deviance", "pearson", "response"] = "deviance"
    ) -> "pd.Series[float] | pd.DataFrame":
        """The residual of one copy of each row of `data`. For a `Summary`, that of its mean.

        Args:
            kind: "deviance", "pearson" or "response".

        Returns:
            A series with the index of `data`. For several outcomes, "response" gives a frame with
            a column per outcome.

        Raises:
            InvalidOption: If the kind is wrong.
            Unsupported: If the fitter has a model of its own.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").residuals("pearson").round(2).tolist()[:3]
        [1.41, 1.1, -1.18]
        """
        if kind not in _RESIDUALS:
            raise InvalidOption(f"kind= must be one of {listing(_RESIDUALS)}, not {cell(kind)}.")
        self.inference.require_family("A residual")
        residuals = self.inference.residuals.whole()
        index, outcomes = residuals.rows.frame.index, self.model.family.outcomes
        if kind != "response":
            return pd.Series(residuals.of_rows(kind), index, name=kind)
        if outcomes:
            return pd.DataFrame(residuals.raw.T, index, pd.Index(outcomes, name="outcome"))
        return pd.Series(residuals.raw[0], index, name=kind)

    def margins(
        self,
        variable: str | None = None,
        *,
        by: str | Sequence[str] | None = None,
        at: Any = None,
        over: Dataset[Layout] | None = None,
        level: float = 0.95,
    ) -> Averages:
        """Predictive margins: the average prediction, with a column set to each of its levels.

        The average is over the units that the rows stand for, such as trials or years of exposure.

        Args:
            variable: The column. Without one, the rows stay as they are.
            by: Columns that divide the rows into groups. Each group gets its own averages.
            at: Maps columns to the values to set them to. A bare list is for `variable`.
            over: Another dataset whose units to average over, taken as known. This is direct
                standardisation.
            level: The confidence level.

        Returns:
            One row per average: `estimate`, `se`, `lower` and `upper`.

        Raises:
            InvalidModel: If a column or a value does not suit the model.
            NotEstimable: If every average depends on an aliased coefficient.
            TooLarge: If that would be more than 10,000 averages.
            Unsupported: If the model has no predictions that can be averaged.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").margins("dose", at=[1.7, 1.8])["estimate"].round(3).to_dict()
        {1.7: 0.079, 1.8: 0.725}
        """
        return margins.margins(self.inference, variable, by=by, at=at, level=level, over=over)

    def effect(
        self,
        variable: str,
        *,
        scale: Literal["difference", "ratio"] = "difference",
        by: str | Sequence[str] | None = None,
        at: Any = None,
        between: Any = None,
        over: Dataset[Layout] | None = None,
        level: float = 0.95,
    ) -> Averages:
        """The average marginal effect: each level's margin against that of the reference level.

        For a number it is the average slope. A column of booleans, or of only 0 and 1, has two
        levels.

        Args:
            variable: The column.
            scale: "difference", or "ratio", whose interval is made on the log scale.
            by: As in `margins`.
            at: As in `margins`.
            between: Values of the variable. Each is compared with the first.
            over: As in `margins`.
            level: The confidence level.

        Returns:
            One row per effect: `estimate`, `se`, `lower`, `upper` and `p_value`.

        Raises:
            InvalidModel: If a column, a value or the scale does not suit the model.
            NotEstimable: If every effect depends on an aliased coefficient.
            TooLarge: If that would be more than 10,000 averages.
            Unsupported: If the model has no predictions that can be averaged.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").effect("dose", between=[1.7, 1.8])["estimate"].round(3).to_dict()
        {1.8: 0.646}
        """
        return margins.effect(
            self.inference,
            variable,
            scale=scale,
            by=by,
            at=at,
            between=between,
            level=level,
            over=over,
        )

    def anova(self) -> Table:
        """Type II tests: each term, after all the terms that do not contain it.

        Each is the test that `compare` would make: a likelihood ratio or F, or else Wald's.

        Returns:
            One row per term, with its statistic, degrees of freedom and p-value.

        Raises:
            Unsupported: If the model has no tests.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").anova()["statistic"].round(2).to_dict()
        {'dose': 272.97}
        """
        return anova.anova(self.inference)

    def influence(self) -> pd.DataFrame:
        """Influence measures, for one record of each row of `data`.

        Returns:
            The columns `leverage`, `std_deviance`, `std_pearson` and `cooks_distance`.

        Raises:
            Unsupported: If the model does not define them.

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
        """The value of a covariate at which the probability is `p`, such as the LD50.

        Args:
            p: The probability.
            dose: The covariate, if the model has more than one. The answer is on the column's
                own scale, whatever the formula does to it.
            at: The values of the other covariates.
            level: The confidence level.

        Returns:
            The dose, with its standard error and interval.

        Raises:
            InvalidModel: If an option is wrong, or a covariate has no value in `at`.
            NotEstimable: If the curve reaches `p` at no dose, or at several.
            Unsupported: If the model is not a GLM for trials with a covariance.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> ld50 = wk.fit(data, "dose").effective_dose()
        >>> round(ld50.estimate, 5), round(ld50.se, 6)
        (1.77172, 0.003858)
        """
        return doses.effective_dose(self.inference, p, dose, at or {}, level)

    def plot(
        self, x: str | None = None, *, ax: "Axes | Sequence[Axes] | Array | None" = None
    ) -> "Figure":
        """Plot the data and the fitted curve against a covariate, beside the residuals.

        A fitter with a model of its own, such as a boosted one, has no residuals to plot.

        Args:
            x: The covariate. The default is the formula's first number, or else its first factor.
            ax: The Matplotlib axes to draw on. One gets the data and the curve, and the second of
                a pair gets the residuals. By default, the plot gets a new figure.

        Returns:
            The Matplotlib figure. Save it with its `savefig`.

        Raises:
            InvalidModel: If the model has no such covariate.
            InvalidOption: If `ax` is not Matplotlib axes, or has more than the plot has panels.
            Unsupported: If the extra `plot` is not installed, or the fit has no predictions.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> len(wk.fit(data, "dose").plot("dose").axes)
        2
        """
        return plotting.plot(self.inference, self.request(invalid="missing"), x, ax)

    def _profile(self, level: float) -> pd.DataFrame:
        intervals = profiles.profile_intervals(self.inference, level)
        intervals.loc[self._is_separated, ["lower", "upper"]] = np.nan
        return intervals

    def _predict_data(self, request: Request) -> "pd.Series[float] | pd.DataFrame":
        rows = self.inference.prepared.batches.whole().rows
        if self.details.predictor is not None:
            return request.table(request.of_frame(rows.frame), rows.frame.index)
        residuals = self.inference.residuals.whole()
        known = LinearPredictors(
            frame=rows.frame,
            stack=residuals.stack,
            eta=residuals.eta.copy(),
            working_coef=self.working_coef,
            spread=rows.spread,
        )
        return request.table(request.of_linear(known), rows.frame.index)
