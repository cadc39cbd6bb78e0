"""Profile-likelihood intervals: the values of a coefficient that a likelihood's test would keep."""

from operator import methodcaller

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.engines.batches import add
from weightkinds.errors import Unsupported
from weightkinds.glm.inference.dispersion import at_best_dispersion
from weightkinds.glm.inference.statistics import Inference, coefficient_errors
from weightkinds.glm.inference.tables import Table
from weightkinds.glm.model.evaluation import Evaluation

_MOST_STEPS = 60
_CLOSE = 1e-6


def profile_intervals(inference: Inference, level: float) -> Table:
    inference.require_maximum("A profile")
    if inference.spread:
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
        coef, tuned = inference.coef, inference.answer.tuned
        if tuned and inference.model.family.discrete:
            self.likelihood = self.likelihood.under(tuned.joint)
            coef = np.append(coef, tuned.point.coef[len(coef) :])
        self.top = self._evaluate(coef)

    def end(self, place: int, se: float, goal: float) -> float:
        """The root of the statistic is nearly straight, so secants find where it meets the goal."""
        centre, point = self.top.coef[place], self.top
        inside, outside, reach = 0.0, np.inf, goal  # In standard errors from the centre.
        last_reach = last_height = 0.0
        for _ in range(_MOST_STEPS):
            found = self._held(point, place, centre + reach * se)
            height = np.inf if found is None else self._root_statistic(found)
            if reach > 1.5 * last_reach and abs(height - last_height) < _CLOSE:
                return float(np.copysign(np.inf, se))
            guess = reach + (goal - height) * np.divide(reach - last_reach, height - last_height)
            if abs(height - goal) < _CLOSE:
                return float(centre + guess * se)
            if found:
                point, last_reach, last_height = found, reach, height
            inside, outside = (reach, outside) if height < goal else (inside, reach)
            if outside - inside < _CLOSE / 1000:
                break
            furthest = min(outside, 4 * reach)
            reach = guess if inside < guess < furthest else (inside + furthest) / 2
        return np.nan

    def _held(self, point: Evaluation, place: int, value: float) -> Evaluation | None:
        """The maximum with one coefficient at this value, by Newton's method. None if it jams."""
        axis = np.asarray(np.arange(len(point.coef)) == place, float)
        for _ in range(_MOST_STEPS):
            gap, along = value - point.coef[place], point.solve(axis)
            step = point.step + along * (gap - point.step[place]) / along[place]
            step[place] = gap
            if not gap and abs(step @ point.score) < 1e-9 * self.inference.dispersion:
                return point
            floor = -np.inf if gap else point.log_kernel - 1e-12 * abs(point.log_kernel)
            for halvings in range(20):
                coef = point.coef + step / 2**halvings
                coef[place] = coef[place] if halvings else value
                trial = self._evaluate(coef)
                if not trial.singular and trial.log_kernel >= floor:
                    break
            else:
                return None
            point = trial
        return None

    def _evaluate(self, coef: Array) -> Evaluation:
        point = self.likelihood.evaluate(coef, observed=True)
        return self.likelihood.evaluate(coef) if point.singular else point

    def _root_statistic(self, point: Evaluation) -> float:
        inference, gain = self.inference, 2 * max(self.top.log_kernel - point.log_kernel, 0)
        if inference.spec.dispersion != "ml":
            return float(np.sqrt(gain / inference.dispersion))

        def saturated(dispersions: Array) -> Array:
            return np.asarray(inference.residuals.fold(methodcaller("saturated", dispersions), add))

        held = at_best_dispersion(saturated, inference.deviance + gain, inference.n_obs)[1]
        return float(np.sqrt(2 * max(inference.log_likelihood - held, 0)))
