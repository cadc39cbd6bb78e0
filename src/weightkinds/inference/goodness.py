"""The deviance test of fit."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from weightkinds.display import Readable
from weightkinds.errors import Unsupported
from weightkinds.inference.statistics import Inference
from weightkinds.records.base import or_ones


@dataclass(frozen=True, repr=False)
class GoodnessOfFit(Readable):
    """The deviance, over the known dispersion, against χ².

    Attributes:
        statistic: The scaled deviance.
        df: Its degrees of freedom.
        p_value: The chance of a deviance as large, if the model is right.
        warning: Why not to trust that, if expected counts are small; otherwise None.
    """

    statistic: float
    df: int
    p_value: float
    warning: str | None = None

    def __str__(self) -> str:
        text = f"deviance {self.statistic:.6g} on {self.df:,} df, p = {self.p_value:.3g}"
        return f"{text} ({self.warning})" if self.warning else text


def goodness_of_fit(inference: Inference) -> GoodnessOfFit:
    inference.require_maximum("The deviance test")
    obstacles = {
        "sampling weights leave no likelihood": inference.sampled,
        "every record is one trial, so the deviance does not follow χ². Aggregate the rows first": (
            inference.model.single_trials
        ),
        "the dispersion was estimated from the same residuals": inference.estimated,
        "the model has a coefficient for every record": inference.df_resid == 0,
    }
    for reason, applies in obstacles.items():
        if applies:
            raise Unsupported(f"There is no deviance test: {reason}.")
    statistic = inference.residuals.deviance / inference.dispersion
    p_value = float(chdtrc(inference.df_resid, statistic))
    return GoodnessOfFit(statistic, inference.df_resid, p_value, _small_counts(inference))


def _small_counts(inference: Inference) -> str | None:
    """Cochran's rule: no expected count below 1, and at most a fifth of them below 5."""
    if not inference.spec.family.discrete:
        return None
    each, records = inference.model.each_record, inference.model.rows.records
    expected = each.weight * inference.spec.link.mean(inference.residuals.eta)
    cells = np.array([expected] if each.rest is None else [expected, each.weight - expected])
    share = np.average((cells < 5).mean(axis=0), weights=or_ones(records.copies, len(records)))
    if share <= 0.2 and cells.min() >= 1:
        return None
    return (
        f"expected counts are too small to trust this: {share:.0%} are below 5, "
        f"and the least is {max(cells.min(), 0):.2g}"
    )
