"""`Fit`: what a user asks of a fitted model."""

from collections.abc import Mapping
from math import log
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import Readable, quote
from weightkinds.errors import Unsupported
from weightkinds.inference import goodness
from weightkinds.inference.statistics import Inference
from weightkinds.layouts import Layout
from weightkinds.layouts.layout import fresh_name
from weightkinds.model.likelihood import Likelihood
from weightkinds.results import plotting, prediction, summary
from weightkinds.validation import Dataset
from weightkinds.validation.frames import Frame, to_pandas

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Fit(Readable):
    """A fitted model. A statistic that it does not define raises `Unsupported` with the reason.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> fit = wk.fit(data, "dose")
    >>> fit.se.round(4).tolist(), round(fit.deviance, 4), fit.df_resid
    ([5.1807, 2.9121], 11.2322, 6)
    """

    def __init__(self, inference: Inference) -> None:
        self._inference, self._model = inference, inference.model

    @property
    def data(self) -> Dataset[Layout]:
        """The rows that were fitted: those that carry information and have no missing value."""
        return self._model.rows.data

    @property
    def terms(self) -> str:
        """The formula."""
        return self._model.spec.terms

    @property
    def family(self) -> str:
        """The family's name."""
        return self._model.spec.family.name

    @property
    def link(self) -> str:
        """The link's name."""
        return self._model.spec.link.name

    @property
    def fitter(self) -> str:
        """The name of the fitter that found the coefficients."""
        return self._model.spec.fitter

    @property
    def coef(self) -> "pd.Series[float]":
        """The coefficients, on the link's scale. An aliased one is NaN."""
        return self._series(self._inference.point.coef, "coef")

    @property
    def se(self) -> "pd.Series[float]":
        """Their standard errors."""
        return self._series(self._inference.se, "se")

    @property
    def covariance(self) -> pd.DataFrame:
        """Their covariance."""
        return self._matrix(self._inference.covariance)

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that were dropped because earlier ones determine them."""
        return tuple(self.coef.index[self.coef.isna()])

    @property
    def n_obs(self) -> int:
        """The number of records."""
        return self._model.n_obs

    @property
    def n_dropped(self) -> int:
        """The number of rows that `missing="drop"` left out."""
        return self._model.rows.dropped

    @property
    def df_resid(self) -> int:
        """Records minus rank; for a survey, clusters − strata + 1 − rank."""
        return self._inference.df_resid

    @property
    def dispersion(self) -> float:
        """φ, known or estimated."""
        return self._inference.dispersion

    @property
    def deviance(self) -> float:
        """The deviance, not divided by φ."""
        return self._inference.residuals.deviance

    @property
    def null_deviance(self) -> float:
        """The deviance with only the offset and, if the model has one, the intercept."""
        return self._inference.null_deviance

    @property
    def pearson_chi2(self) -> float:
        """Pearson's χ², not divided by φ."""
        return self._inference.residuals.pearson_chi2

    @property
    def log_likelihood(self) -> float:
        """The full log density, at the known dispersion or else the maximum-likelihood one."""
        return self._inference.log_likelihood

    @property
    def log_kernel(self) -> float:
        """The part of the log-likelihood that depends on the mean, Σ w (yθ − b(θ))."""
        return self._inference.point.log_kernel

    @property
    def aic(self) -> float:
        """Akaike's criterion. An estimated dispersion counts as a parameter."""
        return 2 * self._inference.parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """Schwarz's criterion, on the number of records."""
        return log(self.n_obs) * self._inference.parameters - 2 * self.log_likelihood

    @property
    def score(self) -> "pd.Series[float]":
        """The gradient of the log-likelihood at the estimate."""
        return self._series(self._inference.point.score / self.dispersion, "score")

    @property
    def information(self) -> pd.DataFrame:
        """The expected information, X′WX / φ."""
        return self._matrix(self._inference.point.information / self.dispersion)

    @property
    def trace(self) -> pd.DataFrame:
        """One row for each iterate from the start: the coefficients and `log_kernel`."""
        iterates, names = self._inference.answer.trace, self._model.names
        if iterates is None:
            raise Unsupported(f"The fitter {quote(self.fitter)} keeps no trace.")
        likelihood = Likelihood(self._inference.surface)
        trace = pd.DataFrame([self._widen(coef) for coef in iterates], columns=names)
        trace[fresh_name("log_kernel", names)] = [
            likelihood.evaluate(c).log_kernel for c in iterates
        ]
        return trace.rename_axis("step")

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """One row for each coefficient, with its test and its interval.

        A logit model adds odds ratios, and a log-link model rate ratios or ratios of means.
        """
        return summary.coefficient_table(self._inference, self.coef, self.se, level)

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        """Wald intervals, as the columns `lower` and `upper`."""
        return self.table(level)[["lower", "upper"]]

    @overload
    def predict(
        self, frame: Frame | None = None, *, unit: str | None = None, level: None = None
    ) -> "pd.Series[float]": ...
    @overload
    def predict(
        self, frame: Frame | None = None, *, unit: str | None = None, level: float
    ) -> pd.DataFrame: ...
    def predict(
        self, frame: Frame | None = None, *, unit: str | None = None, level: float | None = None
    ) -> "pd.Series[float] | pd.DataFrame":
        """The fitted probability, rate or mean of new rows, or of `data`.

        Args:
            frame: The new rows.
            unit: "probability" or "successes"; "rate" or "count"; "mean"; or "link". Successes
                and counts are for one copy of the row, and need its trials or exposure.
            level: With a level such as 0.95, the result is a frame: the `estimate`, its `se`,
                and the `lower` and `upper` ends of a confidence interval for the mean.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").predict(pd.DataFrame({"dose": [1.8]}), level=0.95).round(3)
           estimate     se  lower  upper
        0     0.725  0.029  0.665  0.778
        """
        frame = frame.frame if isinstance(frame, Dataset) else frame
        rows = None if frame is None else to_pandas(frame)
        table = prediction.predict(self._inference, rows, unit, level)
        name = unit or self._model.spec.family.units[0]
        return table["estimate"].rename(name) if level is None else table

    def residuals(
        self, kind: Literal["deviance", "pearson", "response"] = "deviance"
    ) -> "pd.Series[float]":
        """The residual of one copy of each row of `data`; for a `Summary`, that of its mean."""
        values = self._inference.residuals.of_rows(kind)
        return pd.Series(values, self._model.rows.frame.index, name=kind)

    def goodness_of_fit(self) -> goodness.GoodnessOfFit:
        """The deviance against χ². It needs a known dispersion, and trials in groups."""
        return goodness.goodness_of_fit(self._inference)

    def effective_dose(
        self,
        p: float = 0.5,
        *,
        dose: str | None = None,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
    ) -> prediction.EffectiveDose:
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
        return prediction.effective_dose(self._inference, p, dose, at or {}, level)

    def plot(self, x: str | None = None) -> "Figure":
        """The data and the fitted curve against the covariate `x`, beside the residuals.

        It needs the extra `plot`. Save the figure with its `savefig`.
        """
        return plotting.plot(self._inference, x)

    def summary(self) -> summary.Text:
        """The fit in words and a table, leaving out what the model does not define."""
        return summary.summarise(self._inference, self.coef, self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        """Every statistic that the model defines, as plain values under its attribute's name."""
        return summary.plain_values(self)

    def __str__(self) -> str:
        return str(self.summary())

    def _widen(self, values: Array) -> Array:
        wide = np.full(len(self._model.names), np.nan)
        wide[self._model.kept] = values
        return wide

    def _series(self, values: Array, name: str) -> "pd.Series[float]":
        return pd.Series(self._widen(values), self._model.names, name=name)

    def _matrix(self, values: Array) -> pd.DataFrame:
        names, kept = self._model.names, self._model.kept
        wide = np.full((len(names), len(names)), np.nan)
        wide[np.ix_(kept, kept)] = values
        return pd.DataFrame(wide, names, names, copy=False)
