"""Gradient-boosted trees from LightGBM (Ke and others, 2017), fitted to pooled rows.

Each loss here depends on rows with the same covariates only through their total weight and their
weighted mean. So the core can pool such rows first, and every form of a table gives one model.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import weightkinds as wk

Array: TypeAlias = NDArray[np.float64]

_OBJECTIVES = {
    ("binomial", "logit"): "cross_entropy",
    ("poisson", "log"): "poisson",
    ("tweedie", "log"): "tweedie",
    ("gamma", "log"): "gamma",
    ("gaussian", "identity"): "regression",
}
# LightGBM's default. It multiplies the second derivative of the Poisson loss by e to this power.
_POISSON_DAMPING = 0.7
# An exposure or a precision counts nothing, so there each pooled row is one observation. Very few
# rows are probably the totals of a large table, and so they are taken for many observations.
_FEW_ROWS = 100
_OBSERVATIONS_OF_FEW_ROWS = 10_000


@dataclass(frozen=True)
class LightGBMFitter:
    """Boosted trees for trials, counts with an exposure, amounts and measurements.

    Args:
        n_estimators: The number of trees.
        learning_rate: The factor that shrinks each tree.
        num_leaves: The most leaves in one tree.
        max_depth: The greatest depth of a tree, or None for no limit.
        min_child_samples: The least weight of a leaf, as a number of observations.
        colsample_bytree: The share of the columns that each tree may use.
        max_bin: The most intervals into which a numeric column is cut.
        seed: The seed for the choice of columns, and of the rows that set the intervals.

    Raises:
        InvalidOption: If a setting is out of its range.

    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> fit = wk.fit(data, "dose", fitter=LightGBMFitter(n_estimators=200))
    >>> fit.predict().round(2).tolist()[:3]
    [0.1, 0.22, 0.29]
    """

    n_estimators: int = 100
    learning_rate: float = 0.1
    num_leaves: int = 31
    max_depth: int | None = None
    min_child_samples: float = 20.0
    colsample_bytree: float = 1.0
    max_bin: int = 255
    seed: int = 0

    name = "lightgbm"
    supports = wk.Support(
        models=_OBJECTIVES, estimator="boosted trees", aliased="keep", pooled=True
    )

    def __post_init__(self) -> None:
        demands = {
            "n_estimators must be at least 1": self.n_estimators >= 1,
            "learning_rate must be above 0 and at most 1": 0 < self.learning_rate <= 1,
            "num_leaves must be from 2 to 131,072": 2 <= self.num_leaves <= 131_072,
            "max_depth must be at least 1": self.max_depth is None or self.max_depth >= 1,
            "min_child_samples must be above 0": self.min_child_samples > 0,
            "colsample_bytree must be above 0 and at most 1": 0 < self.colsample_bytree <= 1,
            "max_bin must be at least 2": self.max_bin >= 2,
        }
        for demand, met in demands.items():
            if not met:
                raise wk.InvalidOption(f"For the fitter lightgbm, {demand}.")

    def solve(self, problem: wk.Problem) -> wk.Solution:
        """Grow the trees. The state holds them in LightGBM's text format."""
        import lightgbm

        # LightGBM keeps its labels and weights as float32, so both are brought near 1.
        weight = problem.weight / problem.weight.mean()
        start, scale = _constant_fit(problem)
        if problem.link == "identity":
            label, offset = (problem.y - problem.offset - start) / scale, None
        elif problem.link == "log":
            label = problem.y / np.average(problem.y, weights=weight)
            offset = problem.offset + start - np.log(np.average(problem.y, weights=weight))
        else:
            label, offset = problem.y, problem.offset + start

        trees = None
        if np.ptp(problem.X, axis=0).any():
            rows = lightgbm.Dataset(problem.X, label, weight=weight, init_score=offset)
            parameters = self._parameters(problem)
            booster = lightgbm.train(
                parameters, rows, self.n_estimators, keep_training_booster=True
            )
            trees = booster.model_to_string()
            if problem.link == "log":
                # Boosting does not keep the total of the responses, so the start restores it.
                start -= float(np.log(_average_fitted(booster, weight)))
        state = {"link": problem.link, "start": start, "scale": scale, "trees": trees}
        return wk.Solution(state=state)

    def predict(self, state: dict[str, Any], X: Array, offset: Array) -> Array:
        """The mean of each row."""
        from scipy.special import expit

        eta: Array = state["start"] + offset
        if state["trees"] is not None:
            eta = eta + state["scale"] * _booster(state["trees"]).predict(X, raw_score=True)
        if state["link"] == "identity":
            return eta
        return np.exp(eta) if state["link"] == "log" else np.asarray(expit(eta))

    def _parameters(self, problem: wk.Problem) -> dict[str, Any]:
        observations = _observations(problem)
        leaf_share = self.min_child_samples / observations
        if leaf_share > 0.5:
            raise wk.NotEstimable(
                f"No tree can split: a leaf needs {self.min_child_samples:g} observations, and "
                f"the data count as {observations:,.0f}.\nHint: lower min_child_samples."
            )
        parameters = {
            "objective": _OBJECTIVES[problem.family, problem.link],
            "learning_rate": self.learning_rate,
            "num_leaves": self.num_leaves,
            "max_depth": self.max_depth or -1,
            "feature_fraction": self.colsample_bytree,
            "max_bin": self.max_bin,
            "seed": self.seed,
            # One pooled row may stand for many, so leaves are limited by weight, and not by rows.
            "min_data_in_leaf": 0,
            "min_data_in_bin": 1,
            "min_sum_hessian_in_leaf": leaf_share * _total_hessian(problem),
            "poisson_max_delta_step": _POISSON_DAMPING,
            "boost_from_average": False,
            "deterministic": True,
            "force_col_wise": True,
            "metric": "None",
            "verbosity": -1,
        }
        if problem.link != "identity":
            # A Newton step overshoots where a leaf's mean is far above its fitted mean. So no tree
            # moves a linear predictor by more than 1.
            parameters["max_delta_step"] = 1 / self.learning_rate
        if problem.family == "tweedie":
            parameters["tweedie_variance_power"] = problem.parameters["power"]
        return parameters


def _constant_fit(problem: wk.Problem) -> tuple[float, float]:
    """The linear predictor from which boosting starts, and the unit of the trees' values."""
    y, weight, offset = problem.y, problem.weight, problem.offset
    if problem.link == "identity":
        mean = np.average(y - offset, weights=weight)
        deviation = np.sqrt(np.average((y - offset - mean) ** 2, weights=weight))
        return float(mean), float(deviation or 1)
    mean = np.average(y, weights=weight)
    if mean == 0 or (problem.link == "logit" and mean == 1):
        raise wk.NotEstimable(f"Every response is {mean:g}, so the trees have nothing to learn.")
    if problem.link == "log":
        return float(np.log(mean / np.average(np.exp(offset), weights=weight))), 1.0
    return float(np.log(mean / (1 - mean)) - np.average(offset, weights=weight)), 1.0


def _observations(problem: wk.Problem) -> float:
    """How many observations the pooled rows are taken for. It is the same for every form."""
    layout = problem.data.layout
    least = len(problem.y) if len(problem.y) >= _FEW_ROWS else _OBSERVATIONS_OF_FEW_ROWS
    if problem.family == "poisson":
        return max(least, float(problem.weight @ problem.y))
    unweighted = layout.kind == "measurement" and set(layout.roles) <= {"value", "frequency"}
    if problem.family == "binomial" or layout.kind == "summary" or unweighted:
        return float(problem.weight.sum())
    return least


def _average_fitted(booster: Any, weight: Array) -> float:
    """The weighted mean of the training rows' predictions, which LightGBM already holds."""

    def average(fitted: Array, rows: Any) -> tuple[str, float, bool]:
        return "average", float(np.average(fitted, weights=weight)), False

    return float(booster.eval_train(average)[-1][2])


def _total_hessian(problem: wk.Problem) -> float:
    """The sum of LightGBM's second derivatives at the start, with weights whose mean is 1."""
    rows = len(problem.y)
    if problem.family == "binomial":
        share = float(np.average(problem.y, weights=problem.weight))
        return rows * share * (1 - share)
    return rows * float(np.exp(_POISSON_DAMPING)) if problem.family == "poisson" else rows


@lru_cache(maxsize=4)
def _booster(trees: str) -> Any:
    """Margins predict many times from one model, so its text is parsed once."""
    import lightgbm

    return lightgbm.Booster(model_str=trees)


@wk.hookimpl
def weightkinds_fitters() -> list[wk.Fitter]:
    return [LightGBMFitter()]
