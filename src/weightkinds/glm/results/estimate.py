"""`Estimate`: all of a fitted model that needs no rows."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import compress
from math import log
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.display import Readable, cell
from weightkinds.errors import InvalidModel, Unsupported
from weightkinds.glm.design.structured import dense
from weightkinds.glm.inference import wald
from weightkinds.glm.inference.goodness import GoodnessOfFit
from weightkinds.glm.inference.statistics import coefficient_errors
from weightkinds.glm.inference.uncertainty import Uncertainty
from weightkinds.glm.model.model import Model
from weightkinds.glm.results import prediction, storing, summary
from weightkinds.glm.results.facts import Facts
from weightkinds.layouts import Layout
from weightkinds.validation import Dataset
from weightkinds.validation.frames import Frame, to_pandas

_PLAIN = (
    *("terms", "family", "link", "fitter", "coef", "se", "parameters", "aliased", "n_obs"),
    *("n_dropped", "df_resid", "dispersion", "deviance", "null_deviance", "pearson_chi2"),
    *("log_likelihood", "log_kernel", "aic", "bic"),
)


class Estimate(Readable):
    """A fitted model without its rows. A statistic that it does not define raises `Unsupported`.

    `load` and `weightkinds.dask.fit` give one. A `Fit` is an estimate that still has its data.
    """

    def __init__(self, model: Model, fact: Facts) -> None:
        self.model, self.fact = model, fact
        self.working_coef = model.change.to_working(fact("coef"))

    @property
    def layout(self) -> Layout:
        """What the columns of the data meant."""
        return self.model.layout

    @property
    def terms(self) -> str:
        """The formula."""
        return str(self.fact("method").terms)

    @property
    def family(self) -> str:
        """The family's name."""
        return self.model.family.name

    @property
    def link(self) -> str:
        """The link's name."""
        return self.model.link.name

    @property
    def fitter(self) -> str:
        """The name of the fitter that found the coefficients."""
        return str(self.fact("method").fitter)

    @property
    def coef(self) -> "pd.Series[float]":
        """The coefficients, on the link's scale. An aliased one is NaN."""
        return self._series(self.fact("coef"), "coef")

    @property
    def se(self) -> "pd.Series[float]":
        """Their standard errors. One that the data do not define is NaN; the summary says why."""
        return self._series(self._errors, "se")

    @property
    def covariance(self) -> pd.DataFrame:
        """Their covariance."""
        matrix = dense(self.model.change.covariance_to_original(self.uncertainty.covariance))
        blank = 0 * self._errors
        return self._matrix((matrix + matrix.T) / 2 + blank + blank[:, None])

    @property
    def parameters(self) -> "pd.Series[float]":
        """The extra parameters of the family or the fitter, such as `theta`, given or estimated."""
        values: dict[str, float] = self.fact("parameters")
        return pd.Series(np.array([*values.values()], float), list(values), name="parameters")

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that were dropped because earlier ones determine them."""
        return tuple(compress(self.model.names, ~self.model.estimated))

    @property
    def n_obs(self) -> int:
        """The number of records."""
        return int(self.fact("n_obs"))

    @property
    def n_dropped(self) -> int:
        """The number of rows that `missing="drop"` left out."""
        return int(self.fact("n_dropped"))

    @property
    def df_resid(self) -> int:
        """Records minus rank; for a survey, its design's degrees of freedom + 1 − rank."""
        return int(self.fact("df_resid"))

    @property
    def dispersion(self) -> float:
        """φ, known or estimated."""
        return float(self.fact("dispersion"))

    @property
    def deviance(self) -> float:
        """The deviance, not divided by φ."""
        return float(self.fact("deviance"))

    @property
    def null_deviance(self) -> float:
        """The deviance with only the offset and, if the model has one, the intercept."""
        return float(self.fact("null_deviance"))

    @property
    def pearson_chi2(self) -> float:
        """Pearson's χ², not divided by φ."""
        return float(self.fact("pearson_chi2"))

    @property
    def log_likelihood(self) -> float:
        """The full log density, at the known dispersion or else the maximum-likelihood one."""
        return float(self.fact("log_likelihood"))

    @property
    def log_kernel(self) -> float:
        """The part of the log-likelihood that depends on the mean, Σ w (yθ − b(θ))."""
        return float(self.fact("log_kernel"))

    @property
    def aic(self) -> float:
        """Akaike's criterion. An estimated dispersion or extra parameter counts as a parameter."""
        return float(2 * self.fact("n_parameters") - 2 * self.log_likelihood)

    @property
    def bic(self) -> float:
        """Schwarz's criterion, on the number of records."""
        return float(log(self.n_obs) * self.fact("n_parameters") - 2 * self.log_likelihood)

    @property
    def uncertainty(self) -> Uncertainty:
        found: Uncertainty = self.fact("uncertainty")
        return found

    def goodness_of_fit(self) -> GoodnessOfFit:
        """The deviance against χ². It needs a known dispersion, and trials in groups."""
        test: GoodnessOfFit = self.fact("goodness_of_fit")
        return test

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """One row for each coefficient, with its test and its interval.

        A logit model adds odds ratios, and a log-link model ratios of risks, rates or means.
        """
        return summary.coefficient_table(self.model, self.uncertainty, self.coef, self.se, level)

    def conf_int(
        self, level: float = 0.95, *, method: Literal["wald", "profile"] = "wald"
    ) -> pd.DataFrame:
        """Intervals, as the columns `lower` and `upper`. A profile needs a `Fit`.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").conf_int(method="profile").loc["dose"].round(2).tolist()
        [28.85, 40.3]
        """
        if method not in ("wald", "profile"):
            raise InvalidModel(f'method= must be "wald" or "profile", not {cell(method)}.')
        return self.table(level)[["lower", "upper"]] if method == "wald" else self._profile(level)

    def test(self, hypothesis: str | Sequence[str]) -> wald.HypothesisTest:
        """A Wald test of a term, such as "a:b", or of linear constraints, such as "x = 2 * z".

        A list is tested jointly. The test is χ² where the fit has z tests, and F where it has t.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "poly(dose, 2)").test("poly(dose, 2)").df
        2
        """
        return wald.test(self.model, self.fact("coef"), self.uncertainty, hypothesis)

    @overload
    def predict(
        self,
        frame: Frame | None = None,
        *,
        unit: str | None = None,
        level: None = None,
        invalid: Literal["raise", "missing"] = "raise",
    ) -> "pd.Series[float]": ...
    @overload
    def predict(
        self,
        frame: Frame | None = None,
        *,
        unit: str | None = None,
        level: float,
        invalid: Literal["raise", "missing"] = "raise",
    ) -> pd.DataFrame: ...
    def predict(
        self,
        frame: Frame | None = None,
        *,
        unit: str | None = None,
        level: float | None = None,
        invalid: Literal["raise", "missing"] = "raise",
    ) -> "pd.Series[float] | pd.DataFrame":
        """The fitted probability, rate or mean of new rows, or of a fit's `data`.

        For several outcomes the result is a frame with a column for each; at a level, one such
        for each of `estimate`, `se`, `lower` and `upper`.

        Args:
            frame: The new rows.
            unit: "probability" or "successes"; "rate" or "count"; "mean"; or "link". Successes
                and counts are for one copy of the row, and need its trials or exposure.
            level: With a level such as 0.95, the result is a frame: the `estimate`, its `se`,
                and the `lower` and `upper` ends of a confidence interval for the mean.
            invalid: "missing" gives NaN for a row that cannot be predicted, such as one with a
                missing value or a level that the fit never saw.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").predict(pd.DataFrame({"dose": [1.8]}), level=0.95).round(3)
           estimate     se  lower  upper
        0     0.725  0.029  0.665  0.778
        """
        request = prediction.Request.of(self.model, unit, level, lambda: self.uncertainty, invalid)
        if frame is None:
            rows = self._fitted_rows()
            return request.table(request.columns(rows), rows.frame.index)
        frame = frame.frame if isinstance(frame, Dataset) else to_pandas(frame)
        return request.table(request.of_frame(self.working_coef, frame), frame.index)

    def summary(self) -> summary.Text:
        """The fit in words and a table, leaving out what the model does not define."""
        return summary.summarise(self.model, self.fact, self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        """Every statistic that the model defines, as plain values under its attribute's name."""
        values: dict[str, Any] = {"layout": self.layout.to_dict()}
        for name in _PLAIN:
            with suppress(Unsupported):
                value = getattr(self, name)
                if isinstance(value, pd.Series):
                    value = {
                        key: each if np.isfinite(each) else None for key, each in value.items()
                    }
                values[name] = value
        with suppress(Unsupported):
            values["goodness_of_fit"] = asdict(self.goodness_of_fit())
        return values

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, which `wk.load` opens in this and every later release.

        The file holds the levels of the model's factors, but no row of the data and no code.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").save(folder / "model.json")
        >>> wk.load(folder / "model.json").predict(pd.DataFrame({"dose": [1.8]})).round(3).tolist()
        [0.725]
        """
        from weightkinds.io.outputs import whole_or_nothing

        text = storing.to_text(self.model, self.fact)
        with whole_or_nothing(path) as draft:
            draft.write_text(text, "ascii", newline="\n")

    def __str__(self) -> str:
        return str(self.summary())

    def _fitted_rows(self) -> prediction.Linear:
        raise Unsupported("This model holds no rows, so predict needs a frame.")

    def _profile(self, level: float) -> pd.DataFrame:
        raise Unsupported("This model holds no rows, and a profile needs them.")

    @cached_property
    def _errors(self) -> Array:
        return coefficient_errors(self.model, self.uncertainty)

    def _widen(self, values: Array) -> Array:
        wide = np.full(len(self.model.names), np.nan)
        wide[self.model.estimated] = values
        return wide

    def _series(self, values: Array, name: str) -> "pd.Series[float]":
        return pd.Series(self._widen(values), self.model.names, name=name)

    def _matrix(self, values: Array) -> pd.DataFrame:
        names, estimated = self.model.names, self.model.estimated
        wide = np.full((len(names), len(names)), np.nan)
        wide[np.ix_(estimated, estimated)] = values
        return pd.DataFrame(wide, names, names, copy=False)


def load(path: str | os.PathLike[str]) -> Estimate:
    """Open a model that `save` wrote. A damaged or newer file raises `UnreadableFile`."""
    return Estimate(*storing.read(Path(path)))
