"""Any scikit-learn classifier or regressor that takes `sample_weight`, as a fitter."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import weightkinds as wk
from weightkinds_sklearn.rows import Array, in_equal_pieces, one_row_per_outcome, repeated

_CLASSIFIED = {("binomial", "logit"), ("multinomial", "logit"), ("ordinal", "logit")}
_REGRESSED = {("poisson", "log"), ("tweedie", "log"), ("gamma", "log"), ("gaussian", "identity")}
# The losses that the mean minimises. They depend on equal rows only through their weighted mean.
_SKLEARN_LOSSES = {"squared_error", "friedman_mse", "poisson", "gamma", "tweedie"}
_LIGHTGBM_LOSSES = {"regression", "regression_l2", "l2", "mse", "rmse", "mean_squared_error"}
_XGBOOST_LOSSES = {"reg:squarederror", "count:poisson", "reg:gamma", "reg:tweedie"}
_LOSSES_OF_THE_MEAN = _SKLEARN_LOSSES | _LIGHTGBM_LOSSES | _XGBOOST_LOSSES
# An estimator with one of these parameters counts rows, and not only their weight.
_COUNTS_ROWS = {
    "min_samples_leaf",
    "min_samples_split",
    "min_child_samples",
    "bootstrap",
    "subsample",
    "early_stopping",
    "batch_size",
    "cv",
}


@dataclass(frozen=True)
class EstimatorFitter:
    """Fits a copy of a scikit-learn estimator, with the right `sample_weight` for the layout.

    The estimator gets the formula's columns without the intercept. A fitted estimator is a Python
    object and not data, so the model predicts, but refuses to be saved.

    Args:
        estimator: A classifier with `predict_proba`, for trials and categorical outcomes; or a
            regressor, for counts, amounts and measurements. It may be the last step of a pipeline.

    Raises:
        InvalidOption: If the estimator is neither of these, or takes no `sample_weight`.

    >>> from sklearn.tree import DecisionTreeClassifier
    >>> data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    >>> fit = wk.fit(data, "dose", fitter=EstimatorFitter(DecisionTreeClassifier(max_depth=1)))
    >>> sorted(set(fit.predict().round(3)))
    [0.274, 0.926]
    """

    estimator: Any

    name = "sklearn"

    def __post_init__(self) -> None:
        from sklearn.base import BaseEstimator, is_regressor
        from sklearn.utils.validation import has_fit_parameter

        estimator = self.estimator
        if not isinstance(estimator, BaseEstimator) or not (
            is_regressor(estimator) or self._classifies
        ):
            raise wk.InvalidOption(
                "EstimatorFitter takes an instance of a scikit-learn regressor, or of a classifier "
                "that has predict_proba."
            )
        last = _last_step(estimator)[1]
        if not has_fit_parameter(last, "sample_weight"):
            raise wk.InvalidOption(
                f"{type(last).__name__}.fit takes no sample_weight, so it would ignore the weights."
            )

    @property
    def supports(self) -> wk.Support:
        """Rows are pooled, unless a regressor needs each value, for its loss or for the noise."""
        parameters = _all_parameters(self.estimator)
        predicts, pooled = "mean", True
        if not self._classifies:
            targets = [_minimiser_of_loss(each) for each in parameters]
            predicts = next((target for target in targets if target != "mean"), "mean")
            pooled = predicts == "mean" and not any(map(_estimates_noise, parameters))
        return wk.Support(
            models=_CLASSIFIED if self._classifies else _REGRESSED,
            estimator=type(_last_step(self.estimator)[1]).__name__,
            offset=False,
            aliased="keep",
            predicts=predicts,
            pooled=pooled,
            summary=pooled,
        )

    def solve(self, problem: wk.Problem) -> wk.Solution:
        """Fit a copy of the estimator, which becomes the state."""
        from sklearn.base import clone

        model = clone(self.estimator)
        # Without a seed, the same data would not give the same model twice.
        for name, value in model.get_params().items():
            if name.rpartition("__")[2] == "random_state" and value is None:
                model.set_params(**{name: 0})

        columns = [place for place in range(problem.X.shape[1]) if place != problem.intercept]
        columns = columns or [0]  # An estimator needs a column, even if it is constant.
        X, y, weight = problem.X[:, columns], problem.y, problem.weight
        layout, pooled = problem.data.layout, self.supports.pooled
        if layout.frequency and not pooled:
            X, y, weight = repeated(X, y, weight, problem.copies)
        if "precision" in layout.roles:
            # Its unit is arbitrary, and must not move a penalty.
            weight = weight * (problem.copies.sum() / weight.sum())
        if self._classifies:
            X, y, weight = one_row_per_outcome(X, y, weight)
        if pooled and any(_COUNTS_ROWS & each.keys() for each in _all_parameters(model)):
            X, y, weight = in_equal_pieces(X, y, weight, self._weight_counts(layout))
        model.fit(X, y, **{f"{_last_step(model)[0]}sample_weight": weight})
        outcomes = problem.y.shape[1] if problem.y.ndim == 2 else None
        return wk.Solution(state={"model": model, "columns": columns, "outcomes": outcomes})

    def predict(self, state: dict[str, Any], X: Array, offset: Array) -> Array:
        """The regressor's prediction, or the classifier's probabilities."""
        model, X = state["model"], X[:, state["columns"]]
        if not self._classifies:
            return np.asarray(model.predict(X))
        # An outcome that never occurred is not among the classifier's classes.
        probabilities = np.zeros((len(X), state["outcomes"] or 2))
        probabilities[:, model.classes_] = model.predict_proba(X)
        return probabilities if state["outcomes"] else probabilities[:, 1]

    def _weight_counts(self, layout: wk.Layout) -> bool:
        """Whether a weight of 1 is one observation. An exposure or a precision has another unit."""
        if self._classifies or layout.kind == "summary":
            return True
        return layout.kind == "measurement" and set(layout.roles) <= {"value", "frequency"}

    @property
    def _classifies(self) -> bool:
        from sklearn.base import is_classifier

        return bool(is_classifier(self.estimator)) and hasattr(self.estimator, "predict_proba")


def _last_step(estimator: Any) -> tuple[str, Any]:
    """The estimator that ends a pipeline, with the prefix of its arguments."""
    prefix = ""
    while hasattr(estimator, "steps"):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def _all_parameters(estimator: Any) -> list[dict[str, Any]]:
    """The parameters of the last step of a pipeline, and of every estimator that it wraps."""
    last = _last_step(estimator)[1]
    inner = [each for each in last.get_params().values() if hasattr(each, "get_params")]
    return [each.get_params(deep=False) for each in [last, *inner]]


def _estimates_noise(parameters: dict[str, Any]) -> bool:
    """Whether a regressor learns from the scatter among rows with the same covariates.

    Cross-validation does, and so do Bayesian regression (`alpha_1`) and information criteria.
    """
    if "cv" in parameters or "alpha_1" in parameters:
        return True
    return parameters.get("criterion") in ("aic", "bic")


def _minimiser_of_loss(parameters: dict[str, Any]) -> str:
    """What a regressor with these parameters predicts, in words."""
    loss = parameters.get("loss") or parameters.get("objective") or parameters.get("criterion")
    if loss is None:
        if parameters.get("strategy") == "median":
            return "median"
        if parameters.get("quantile") is not None:
            return "quantile"
        is_robust = {"epsilon", "nu", "max_subpopulation"} & set(parameters)
        return "robust centre" if is_robust else "mean"
    if loss in _LOSSES_OF_THE_MEAN or loss in ("aic", "bic"):
        return "mean"
    if loss == "absolute_error":
        return "median"
    return "quantile" if "quantile" in str(loss) else "minimiser of its loss"
