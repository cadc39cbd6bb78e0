"""`Estimate`: the part of a fitted model that needs no rows."""

import os
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict
from itertools import compress
from math import log
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar, cast, overload

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.caching import cached_property
from weightkinds.display import Readable, cell, kind_of, quote
from weightkinds.errors import InvalidOption, UnreadableFile, Unsupported, UnwritableFile
from weightkinds.glm.design.structured import to_dense
from weightkinds.glm.fitting.contract import Fitter
from weightkinds.glm.inference import wald
from weightkinds.glm.inference.goodness import GoodnessOfFit
from weightkinds.glm.inference.uncertainty import Uncertainty, coefficient_errors
from weightkinds.glm.model.model import Model
from weightkinds.glm.results import storing, summary
from weightkinds.glm.results.prediction import Request, Unit, tails
from weightkinds.glm.results.recorded import FitDetails, Statistics
from weightkinds.layouts import Layout, OutcomesLayout, TrialsLayout, ValuesLayout
from weightkinds.layouts.exposure import ExposureLayout
from weightkinds.validation import Dataset
from weightkinds.validation.frames import Frame, index_as_columns, to_pandas

# The default lets users write `wk.Fit` without a layout. Python has it only from version 3.13.
if TYPE_CHECKING:
    import typing_extensions

    L_co = typing_extensions.TypeVar("L_co", bound=Layout, covariant=True, default=Layout)
else:
    L_co = TypeVar("L_co", bound=Layout, covariant=True)

OneOutcome: TypeAlias = TrialsLayout | ExposureLayout | ValuesLayout
Invalid: TypeAlias = Literal["raise", "missing"]

_ATTRIBUTES_IN_DICT = """
    terms family link fitter settings predicts coef se df parameters aliased separated n_obs
    n_dropped df_resid dispersion deviance null_deviance pearson_chi2 log_likelihood log_kernel
    aic bic
""".split()  # noqa: SIM905


class Estimate(Readable, Generic[L_co]):
    """A fitted model without its rows.

    `wk.load` gives one, and so does `wk.fit` of a `Scan`. A `Fit` is an estimate that still has
    its data. A statistic that the model does not define raises `Unsupported`, with the reason.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> wk.fit(data, "dose").without_rows().coef.round(2).to_dict()
    {'Intercept': -60.72, 'dose': 34.27}
    """

    def __init__(
        self, model: Model, statistics: Statistics, details: FitDetails | None = None
    ) -> None:
        self.model = model
        self.statistics = statistics
        self.details = details or FitDetails()

    @property
    def layout(self) -> L_co:
        """What the columns of the data meant."""
        return cast(L_co, self.model.layout)

    @property
    def terms(self) -> str:
        """The formula."""
        return self.statistics.method.terms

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
        """The fitter's name."""
        return self.statistics.method.fitter

    @property
    def settings(self) -> dict[str, Any]:
        """The fitter's settings, such as a penalty. One that is not JSON data is given as text."""
        return deepcopy(dict(self.details.settings))

    @property
    def predicts(self) -> str:
        """What a prediction is: "mean", "conditional", or a label such as "median"."""
        if self.details.no_predictions is not None:
            raise Unsupported(self.details.no_predictions)
        return self.details.predicts

    @property
    def coef(self) -> "pd.Series[float]":
        """The coefficients, on the link's scale. An aliased or separated one is NaN."""
        return self._series(self.statistics.coef, "coef")

    @property
    def se(self) -> "pd.Series[float]":
        """Their standard errors. One that cannot be estimated is NaN, and the summary says why."""
        return self._series(self._errors, "se")

    @property
    def df(self) -> "pd.Series[float]":
        """The degrees of freedom of each coefficient's test. They are infinite for z tests."""
        if self.uncertainty.draws is not None:
            raise Unsupported(
                f"The fitter {quote(self.fitter)} gives draws, so there are no tests and no "
                "degrees of freedom."
            )
        df = self.uncertainty.for_coefficients().df
        return self._series(np.broadcast_to(df, self.model.rank), "df")

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the coefficients."""
        working = self.uncertainty.covariance
        matrix = to_dense(self.model.coef_basis.covariance_to_original(working))
        matrix = (matrix + matrix.T) / 2
        unknown = np.isnan(self._errors)
        matrix[unknown, :] = np.nan
        matrix[:, unknown] = np.nan
        return self._matrix(matrix)

    @property
    def parameters(self) -> "pd.Series[float]":
        """The extra parameters of the family or the fitter, such as `theta`, given or estimated."""
        values = self.statistics.parameters
        return pd.Series(np.array(list(values.values()), float), list(values), name="parameters")

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that were dropped because earlier ones determine them."""
        dropped = compress(self.model.names, ~self.model.estimated)
        return tuple(name for name in dropped if name not in self.model.separated)

    @property
    def separated(self) -> tuple[str, ...]:
        """The coefficients that have no finite estimate, whose rows `separated="drop"` left out."""
        return self.model.separated

    @property
    def n_obs(self) -> int:
        """The number of records."""
        return self.statistics.n_obs

    @property
    def n_dropped(self) -> int:
        """The number of rows that `missing="drop"` and `separated="drop"` left out."""
        return self.statistics.n_dropped

    @property
    def df_resid(self) -> int:
        """Records minus rank. For a survey, the design's degrees of freedom + 1 − rank."""
        _ = self.statistics.coef  # A model without coefficients has no rank.
        return int(self.statistics.df_resid)

    @property
    def dispersion(self) -> float:
        """The dispersion φ, known or estimated."""
        return float(self.statistics.dispersion)

    @property
    def deviance(self) -> float:
        """The deviance, not divided by φ."""
        return float(self.statistics.deviance)

    @property
    def null_deviance(self) -> float:
        """The deviance with only the offset and, if the model has one, the intercept."""
        return float(self.statistics.null_deviance)

    @property
    def pearson_chi2(self) -> float:
        """Pearson's χ², not divided by φ."""
        return float(self.statistics.pearson_chi2)

    @property
    def log_likelihood(self) -> float:
        """The full log density, at the known dispersion or else the maximum-likelihood one."""
        return float(self.statistics.log_likelihood)

    @property
    def log_kernel(self) -> float:
        """The part of the log-likelihood that depends on the mean, Σ w (yθ − b(θ))."""
        return float(self.statistics.log_kernel)

    @property
    def aic(self) -> float:
        """Akaike's criterion. An estimated dispersion or extra parameter counts as a parameter."""
        return 2 * self.statistics.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with the number of records as the sample size."""
        return log(self.n_obs) * self.statistics.n_parameters - 2 * self.log_likelihood

    @property
    def uncertainty(self) -> Uncertainty:
        return self.statistics.uncertainty

    @cached_property
    def working_coef(self) -> Array:
        return self.model.coef_basis.to_working(self.statistics.coef)

    def goodness_of_fit(self) -> GoodnessOfFit:
        """Test the deviance against χ².

        Returns:
            The statistic, its degrees of freedom and the p-value.

        Raises:
            Unsupported: If the dispersion is not known, or every record is a single trial.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").goodness_of_fit()
        deviance 11.2322 on 6 df, p = 0.0815
        """
        return self.statistics.goodness_of_fit

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """The coefficient table.

        Args:
            level: The confidence level.

        Returns:
            One row per coefficient: `coef`, `se`, `statistic`, `p_value`, `lower` and `upper`. A
            logit model adds odds ratios, and a log link adds ratios of risks, rates or means. A
            model with draws has no `statistic` and no `p_value`.

        Raises:
            InvalidOption: If the level is not between 0 and 1.
            Unsupported: If the model has no standard errors.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").table().loc["dose", ["lower", "upper"]].round(2).tolist()
        [28.56, 39.98]
        """
        uncertainty = self.uncertainty.for_coefficients()
        coef, se = self.statistics.coef, self._errors
        columns = {"coef": coef, "se": se}
        with np.errstate(all="ignore"):
            if uncertainty.draws is None:
                interval = uncertainty.interval(coef, se, level)
                columns["statistic"] = coef / se
                columns["p_value"] = uncertainty.p_value(columns["statistic"])
                columns["lower"], columns["upper"] = interval["lower"], interval["upper"]
            else:
                draws = self.model.coef_basis.to_original(uncertainty.draws.T)
                columns["lower"], columns["upper"] = np.quantile(draws, tails(level), axis=1)
            if ratio := self._ratio:
                columns[ratio] = np.exp(coef)
                columns[f"{ratio}_lower"] = np.exp(columns["lower"])
                columns[f"{ratio}_upper"] = np.exp(columns["upper"])
        padded = {name: self._with_aliased(values) for name, values in columns.items()}
        return pd.DataFrame(padded, pd.Index(self.model.names, name="term"))

    def conf_int(
        self, level: float = 0.95, *, method: Literal["wald", "profile"] = "wald"
    ) -> pd.DataFrame:
        """Confidence intervals for the coefficients.

        Args:
            level: The confidence level.
            method: "wald" gives the intervals of `table`. "profile" inverts the likelihood-ratio
                test, and needs a `Fit`.

        Returns:
            One row per coefficient, with the columns `lower` and `upper`.

        Raises:
            InvalidOption: If the level or the method is wrong.
            Unsupported: If the model does not define such intervals.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").conf_int(method="profile").loc["dose"].round(2).tolist()
        [28.85, 40.3]
        """
        if method == "wald":
            return self.table(level)[["lower", "upper"]]
        if method == "profile":
            return self._profile(level)
        raise InvalidOption(f'method= must be "wald" or "profile", not {cell(method)}.')

    def test(self, hypothesis: str | Sequence[str]) -> wald.HypothesisTest:
        """A Wald test. It is χ² where the fit has z tests, and F where it has t tests.

        Args:
            hypothesis: A term, such as "a:b", or a linear constraint, such as "x = 2 * z". A list
                of them is tested jointly.

        Returns:
            The statistic, its degrees of freedom and the p-value.

        Raises:
            InvalidModel: If the hypothesis is neither a term nor a linear constraint.
            Unsupported: If the model has no standard errors, or has draws.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "poly(dose, 2)").test("poly(dose, 2)").df
        2
        """
        return wald.test(self.model, self.statistics.coef, self.uncertainty, hypothesis)

    @overload
    def predict(
        self,
        frame: Frame | None = None,
        *,
        unit: Unit | None = None,
        level: float,
        invalid: Invalid = "raise",
    ) -> pd.DataFrame: ...
    @overload
    def predict(
        self: "Estimate[OneOutcome]",
        frame: Frame | None = None,
        *,
        unit: Unit | None = None,
        level: None = None,
        invalid: Invalid = "raise",
    ) -> "pd.Series[float]": ...
    @overload
    def predict(
        self: "Estimate[OutcomesLayout]",
        frame: Frame | None = None,
        *,
        unit: Unit | None = None,
        level: None = None,
        invalid: Invalid = "raise",
    ) -> pd.DataFrame: ...
    @overload
    def predict(
        self,
        frame: Frame | None = None,
        *,
        unit: Unit | None = None,
        level: float | None = None,
        invalid: Invalid = "raise",
    ) -> "pd.Series[float] | pd.DataFrame": ...
    def predict(
        self,
        frame: Frame | None = None,
        *,
        unit: Unit | None = None,
        level: float | None = None,
        invalid: Invalid = "raise",
    ) -> "pd.Series[float] | pd.DataFrame":
        """Predict the probability, rate or mean.

        Args:
            frame: The new rows. The default is the `data` of a `Fit`.
            unit: "probability" or "successes"; "rate" or "count"; "mean"; or "link". Successes
                and counts are for one copy of the row, and need its trials or exposure.
            level: A confidence level, such as 0.95, to get intervals for the mean.
            invalid: "missing" gives NaN for a row that cannot be predicted, such as one with a
                missing value or a level that the fit never saw.

        Returns:
            A series with the frame's index. With a level, a frame with the columns `estimate`,
            `se`, `lower` and `upper`. For several outcomes, each of these has a column per outcome.

        Raises:
            InvalidData: If a row has a missing value or an unknown level.
            InvalidModel: If a column is absent, or an option is wrong.
            NotEstimable: If a prediction depends on an aliased coefficient.
            Unsupported: If a mean is impossible, or the model has no predictions or intervals.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").predict(pd.DataFrame({"dose": [1.8]}), level=0.95).round(3)
           estimate     se  lower  upper
        0     0.725  0.029  0.665  0.778
        """
        request = self.request(unit=unit, level=level, invalid=invalid)
        if frame is None:
            return self._predict_data(request)
        frame = frame.frame if isinstance(frame, Dataset) else to_pandas(frame)
        needs_index = any(name not in frame.columns for name in request.columns_needed)
        rows = index_as_columns(frame) if needs_index else frame
        return request.table(request.of_frame(rows), frame.index)

    def request(
        self, *, unit: str | None = None, level: float | None = None, invalid: str = "raise"
    ) -> Request:
        # The options of `predict`, checked once for any number of blocks of rows.
        predicts, predictor = self.predicts, self.details.predictor
        source = self.working_coef if predictor is None else predictor
        request = Request.checked(self.model, source, predicts, unit, invalid)
        if level is None:
            return request
        if predictor is not None:
            raise Unsupported(
                f"The fitter {quote(self.fitter)} makes its own predictions, which have no "
                "standard errors or intervals.\nHint: leave out level=."
            )
        return request.with_intervals(level, self.uncertainty)

    def summary(self) -> summary.Text:
        """Describe the fit in words and a table. Printing the fit does the same.

        Returns:
            The text. It leaves out what the model does not define.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").summary().splitlines()[0]
        'killed ~ dose  (binomial, logit link, fitter native)'
        """
        return summary.summarise(self)

    def to_dict(self) -> dict[str, Any]:
        """Give the results as JSON data.

        Returns:
            Every statistic that the model defines, under its attribute's name. In a series, a
            value that is not finite becomes None.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").to_dict()["df_resid"]
        6
        """
        values: dict[str, Any] = {"layout": self.layout.to_dict()}
        for name in _ATTRIBUTES_IN_DICT:
            with suppress(Unsupported):
                value = getattr(self, name)
                values[name] = _finite_or_none(value) if isinstance(value, pd.Series) else value
        with suppress(Unsupported):
            values["goodness_of_fit"] = asdict(self.goodness_of_fit())
        return values

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, which `wk.load` opens in this and every later release.

        The file holds the levels of the model's factors and any state of its fitter. It holds no
        code, and the core writes no row of the data to it.

        Args:
            path: The file. It is replaced only if all goes well.

        Raises:
            Unsupported: If the family is not installed, or the fitter's state is not JSON data.
            UnwritableFile: If `path` is not a path, or cannot be written.

        >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
        >>> wk.fit(data, "dose").save(folder / "model.json")
        >>> wk.load(folder / "model.json").predict(pd.DataFrame({"dose": [1.8]})).round(3).tolist()
        [0.725]
        """
        from weightkinds.io.outputs import whole_or_nothing

        if not isinstance(path, str | os.PathLike):
            raise UnwritableFile(f"save needs the path of a file, not {kind_of(path)}.")
        text = storing.to_text(self.model, self.statistics, self.details)
        with whole_or_nothing(path) as draft:
            draft.write_text(text, "ascii", newline="\n")

    def __str__(self) -> str:
        return str(self.summary())

    def _predict_data(self, request: Request) -> "pd.Series[float] | pd.DataFrame":
        raise Unsupported("This model holds no rows, so predict needs a frame.")

    def _profile(self, level: float) -> pd.DataFrame:
        raise Unsupported("This model holds no rows, and a profile needs them.")

    @cached_property
    def _errors(self) -> Array:
        return coefficient_errors(self.model, self.uncertainty)

    @cached_property
    def _is_separated(self) -> Array:
        separated = set(self.separated)
        return np.array([name in separated for name in self.model.names])

    @property
    def _ratio(self) -> str | None:
        """What the exponential of a coefficient is, if it has a meaning."""
        if self.link == "logit":
            return "odds_ratio"
        if self.link != "log":
            return None
        unit = self.model.units[0]
        return "risk_ratio" if unit == "probability" else f"{unit}_ratio"

    def _with_aliased(self, values: Array) -> Array:
        """Widen values of the estimated coefficients, with NaN for aliased and separated ones."""
        padded = np.full(len(self.model.names), np.nan)
        padded[self.model.estimated] = values
        padded[self._is_separated] = np.nan
        return padded

    def _series(self, values: Array, name: str) -> "pd.Series[float]":
        return pd.Series(self._with_aliased(values), self.model.names, name=name)

    def _matrix(self, values: Array) -> pd.DataFrame:
        names, estimated = self.model.names, self.model.estimated
        padded = np.full((len(names), len(names)), np.nan)
        padded[np.ix_(estimated, estimated)] = values
        padded[self._is_separated, :] = np.nan
        padded[:, self._is_separated] = np.nan
        return pd.DataFrame(padded, names, names, copy=False)


def _finite_or_none(series: "pd.Series[float]") -> dict[Any, float | None]:
    return {key: value if np.isfinite(value) else None for key, value in series.items()}


def load(path: str | os.PathLike[str], *, fitter: Fitter | None = None) -> Estimate:
    """Open a model that `save` wrote, in this release or an earlier one.

    Args:
        path: The file.
        fitter: For a model that makes its own predictions, its fitter, if that is not installed
            as a plugin. It gets the saved settings.

    Returns:
        The model, with the standard errors and tests that it was saved with.

    Raises:
        UnreadableFile: If the file is absent, damaged or from a newer release, or needs a plugin
            that is not installed.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> wk.fit(data, "dose").save(folder / "model.json")
    >>> wk.load(folder / "model.json").n_obs
    8
    """
    if not isinstance(path, str | os.PathLike):
        raise UnreadableFile(f"load needs the path of a file, not {kind_of(path)}.")
    model, statistics, details = storing.read(Path(path), fitter)
    return Estimate(model, statistics, details)
