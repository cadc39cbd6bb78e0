"""The statistics of a fit, worked out and kept, so that its rows can go."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from weightkinds.errors import Unsupported

# Gives a statistic by its name in `Inference`, or raises Unsupported.
Facts: TypeAlias = Callable[[str], Any]

COUNTS = ("n_obs", "n_rows", "n_dropped", "n_parameters", "df_resid")
NUMBERS = (
    *("dispersion", "deviance", "null_deviance", "pearson_chi2", "log_likelihood", "log_kernel"),
)
NAMES = (*COUNTS, *NUMBERS, "method", "coef", "parameters", "uncertainty", "goodness_of_fit")


@dataclass(frozen=True)
class Recorded:
    """Each statistic's value, or else the reason why it has none."""

    values: Mapping[str, Any]
    reasons: Mapping[str, str]

    @classmethod
    def of(cls, fact: Facts) -> Self:
        values, reasons = {}, {}
        for name in NAMES:
            try:
                values[name] = fact(name)
            except Unsupported as reason:
                reasons[name] = str(reason)
        return cls(values, reasons)

    def __call__(self, name: str) -> Any:
        if name in self.reasons:
            raise Unsupported(self.reasons[name])
        return self.values[name]
