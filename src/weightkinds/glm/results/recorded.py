"""What an `Estimate` knows about a fit, with or without the rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from weightkinds.blocks import Array
from weightkinds.errors import Unsupported
from weightkinds.glm.fitting.answer import Answer, Predictor
from weightkinds.glm.fitting.settings import not_data, raw_settings
from weightkinds.glm.inference.goodness import GoodnessOfFit
from weightkinds.glm.inference.statistics import Method
from weightkinds.glm.inference.uncertainty import Uncertainty


class Statistics(Protocol):
    """The statistics of a fit. One that the model does not define raises `Unsupported`.

    `Inference` computes them from the rows. `Recorded` holds their values.
    """

    @property
    def n_obs(self) -> int: ...
    @property
    def n_rows(self) -> int: ...
    @property
    def n_dropped(self) -> int: ...
    @property
    def n_parameters(self) -> int: ...
    @property
    def df_resid(self) -> int: ...
    @property
    def dispersion(self) -> float: ...
    @property
    def deviance(self) -> float: ...
    @property
    def null_deviance(self) -> float: ...
    @property
    def pearson_chi2(self) -> float: ...
    @property
    def log_likelihood(self) -> float: ...
    @property
    def log_kernel(self) -> float: ...
    @property
    def method(self) -> Method: ...
    @property
    def coef(self) -> Array: ...
    @property
    def parameters(self) -> dict[str, float]: ...
    @property
    def uncertainty(self) -> Uncertainty: ...
    @property
    def goodness_of_fit(self) -> GoodnessOfFit: ...


STATISTICS = tuple(name for name, each in vars(Statistics).items() if isinstance(each, property))


@dataclass(frozen=True)
class Recorded:
    """The `Statistics` as values, which need no rows.

    Attributes:
        values: The statistics that the model defines.
        reasons: For each of the others, why it is not defined.
    """

    values: Mapping[str, Any]
    reasons: Mapping[str, str]

    @classmethod
    def of(cls, statistics: Statistics) -> Self:
        values, reasons = {}, {}
        for name in STATISTICS:
            try:
                values[name] = getattr(statistics, name)
            except Unsupported as reason:
                reasons[name] = str(reason)
        return cls(values, reasons)

    def __getattr__(self, name: str) -> Any:
        if name not in STATISTICS:
            raise AttributeError(name)
        if name in self.reasons:
            raise Unsupported(self.reasons[name])
        return self.values[name]


@dataclass(frozen=True)
class FitDetails:
    """What a fit knows besides its statistics. Most of it comes from the fitter.

    Attributes:
        settings: The fitter's settings, as JSON data.
        predicts: What a prediction is, as in `Support`.
        no_predictions: Why the model makes no predictions, if it makes none.
        predictor: Makes the predictions, if the fitter has its own.
        n_separated: How many of the dropped rows were dropped for separation.
    """

    settings: Mapping[str, Any] = field(default_factory=dict)
    predicts: str = "mean"
    no_predictions: str | None = None
    predictor: Predictor | None = None
    n_separated: int = 0

    @classmethod
    def of(cls, answer: Answer) -> Self:
        settings = answer.prepared.spec.settings
        try:
            predicts = answer.require_predictions()
        except Unsupported as reason:
            return cls(settings, no_predictions=str(reason))
        n_separated = answer.prepared.data_summary.n_separated
        return cls(settings, predicts, predictor=answer.predictor, n_separated=n_separated)

    def not_data(self) -> str | None:
        """Describe what the predictions need and JSON cannot hold. None if there is nothing."""
        if self.predictor is None:
            return None
        if fault := not_data(self.predictor.state):
            return f"its state holds {fault}"
        for name, value in raw_settings(self.predictor.fitter).items():
            if fault := not_data(value):
                return f"its setting {name} holds {fault}"
        return None
