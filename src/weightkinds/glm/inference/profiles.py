"""Profile-likelihood intervals: the values of a coefficient that a likelihood test would keep.

With the coefficient fixed at b and the others estimated again, the root statistic is

    r(b) = √(2 (ℓ̂ − ℓ(b)) / φ).

It is nearly linear in b, so a safeguarded secant method finds where it equals the t or z quantile.

Reference: Venzon and Moolgavkar (1988), A method for computing profile-likelihood-based confidence
intervals, Applied Statistics 37.
"""

import numpy as np
import pandas as pd

from weightkinds.errors import Unsupported
from weightkinds.glm.fitting.newton import evaluate_observed, maximise_with_fixed
from weightkinds.glm.inference.dispersion import maximise_dispersion
from weightkinds.glm.inference.statistics import Inference
from weightkinds.glm.inference.tables import Table
from weightkinds.glm.inference.uncertainty import coefficient_errors
from weightkinds.glm.model.evaluation import Evaluation

_MAX_STEPS = 60
_CLOSE = 1e-6  # In the root statistic. One more secant step then gives about ten digits.
_NARROWEST_BRACKET = 1e-9  # In standard errors. The profile ends there, at an impossible mean.
_GAIN_TOLERANCE = 1e-9  # In the log-likelihood, for the maximum over the other coefficients.
_MAX_GROWTH = 4  # A trial goes at most this many times as far as the one before.


def profile_intervals(inference: Inference, level: float) -> Table:
    """The interval of each coefficient."""
    inference.require_maximum("A profile")
    if inference.robust:
        raise Unsupported(
            f"A profile trusts the likelihood, and these errors are {inference.method.errors}.\n"
            "Hint: use the Wald intervals of conf_int()."
        )
    model, profile = inference.model, _Profile(inference)
    goal = inference.uncertainty.quantile(level)
    errors = coefficient_errors(model, inference.uncertainty)
    ends = np.full((len(model.names), 2), np.nan)
    with np.errstate(all="ignore"):
        ends[model.estimated] = [
            [profile.end(k, side * se, goal) for side in (-1, 1)] for k, se in enumerate(errors)
        ]
    note = "Where an end is blank, some row's mean reaches the edge of what is possible before it."
    frame = pd.DataFrame(ends, pd.Index(model.names, name="term"), ["lower", "upper"])
    notes = [note] if np.isnan(ends[model.estimated]).any() else []
    return Table.of(frame, f"{100 * level:g}% profile-likelihood intervals", notes)


class _Profile:
    """The extra parameters of a distribution of counts are maximised along with the rest."""

    def __init__(self, inference: Inference) -> None:
        self.inference, self.likelihood = inference, inference.prepared.likelihood
        coef, joint_maximum = inference.coef, inference.answer.joint_maximum
        if joint_maximum and inference.model.family.discrete:
            self.likelihood = self.likelihood.with_family(joint_maximum.joint)
            coef = np.append(coef, joint_maximum.point.coef[len(coef) :])
        self.top = evaluate_observed(self.likelihood, coef)

    def end(self, place: int, se: float, goal: float) -> float:
        """The end of a coefficient's interval, on the side that the sign of `se` gives."""
        centre, point = self.top.coef[place], self.top
        tolerance = _GAIN_TOLERANCE * self.inference.dispersion
        inside, outside, distance = 0.0, np.inf, goal  # In standard errors from the centre.
        last_distance = last_statistic = 0.0
        for _ in range(_MAX_STEPS):
            value = centre + distance * se
            found = maximise_with_fixed(self.likelihood, point, place, value, tolerance=tolerance)
            statistic = np.inf if found is None else self._root_statistic(found)
            is_flat = distance > 1.5 * last_distance and abs(statistic - last_statistic) < _CLOSE
            if is_flat:
                return float(np.copysign(np.inf, se))
            inverse_slope = np.divide(distance - last_distance, statistic - last_statistic)
            guess = distance + (goal - statistic) * inverse_slope
            if abs(statistic - goal) < _CLOSE:
                return float(centre + guess * se)
            if found is not None:
                point, last_distance, last_statistic = found, distance, statistic
            if statistic < goal:
                inside = distance
            else:
                outside = distance
            if outside - inside < _NARROWEST_BRACKET:
                break
            furthest = min(outside, _MAX_GROWTH * distance)
            distance = guess if inside < guess < furthest else (inside + furthest) / 2
        return np.nan

    def _root_statistic(self, point: Evaluation) -> float:
        inference = self.inference
        rise = 2 * max(self.top.log_kernel - point.log_kernel, 0)  # In the deviance.
        if inference.spec.dispersion != "ml":
            return float(np.sqrt(rise / inference.dispersion))
        deviance = inference.deviance + rise
        _, log_likelihood = maximise_dispersion(inference.saturated, deviance, inference.n_obs)
        return float(np.sqrt(2 * max(inference.log_likelihood - log_likelihood, 0)))
