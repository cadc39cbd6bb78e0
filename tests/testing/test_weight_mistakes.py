"""Penalised fitters and learners that misread a weight fail the kit, each for its own reason."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest

import weightkinds as wk

# For each kind of weight: a model for it, and the records that carry it.
KINDS = {
    "trials": (("binomial", "logit"), "trials"),
    "exposure": (("poisson", "log"), "events"),
    "exposure of amounts": (("poisson", "log"), "amounts"),
    "precision": (("gaussian", "identity"), "values"),
    "variance": (("gaussian", "identity"), "known_variance"),
}
UNEVEN = "uneven weights give the weighted fit"


def mean_and_slope(family, eta):
    if family == "gaussian":
        return eta, np.ones_like(eta)
    if family == "poisson":
        return np.exp(eta), np.exp(eta)
    chance = 1 / (1 + np.exp(-eta))
    return chance, chance * (1 - chance)


@dataclass(frozen=True)
class Ridge:
    kind: str
    weight: object = lambda problem: problem.weight
    total: object = None
    support: dict = field(default_factory=dict)

    name = "ridge"

    @property
    def supports(self):
        model, records = KINDS[self.kind]
        return wk.Support({model}, estimator="ridge", records={records}, **self.support)

    def solve(self, problem):
        X, weight, coef = problem.X, self.weight(problem), problem.guess()
        total = self.total(problem) if self.total else weight.sum()
        penalty = np.diag(1e-3 * total * (np.arange(len(coef)) != problem.intercept))
        for _ in range(15):
            mean, slope = mean_and_slope(problem.family, X @ coef + problem.offset)
            score = X.T @ (weight * (problem.y - mean)) - penalty @ coef
            coef = coef + np.linalg.solve(X.T * (weight * slope) @ X + penalty, score)
        return wk.Solution(coef)


class Bins:
    """A learner without coefficients: the mean response on each side of a cut in one column."""

    name = "bins"
    supports = wk.Support(
        {("poisson", "log")}, estimator="tree", pooled=True, aliased="keep", records={"events"}
    )

    def solve(self, problem):
        cut = float(np.median(problem.X[:, 1]))
        sides = (problem.X[:, 1] <= cut, problem.X[:, 1] > cut)
        expected = self.weight(problem) * np.exp(self.offset(problem.offset))
        events = self.weight(problem) * problem.y
        rates = [float(events[side].sum() / expected[side].sum()) for side in sides]
        return wk.Solution(state={"cut": cut, "rates": rates})

    def weight(self, problem):
        return problem.weight

    def offset(self, offset):
        return offset

    def predict(self, state, X, offset):
        return np.where(X[:, 1] <= state["cut"], *state["rates"]) * np.exp(offset)


class Unweighted(Bins):
    def weight(self, problem):
        return np.ones(len(problem.y))


class Squared(Bins):
    def weight(self, problem):
        return problem.weight**2


class CountsRows(Bins):
    def solve(self, problem):
        state = super().solve(problem).state
        return wk.Solution(state=state | ({"cut": 1e9} if len(problem.y) < 40 else {}))


class FitsWithoutOffset(Bins):
    def offset(self, offset):
        return 0 * offset


class PredictsWithoutOffset(Bins):
    def predict(self, state, X, offset):
        return super().predict(state, X, 0 * offset)


class CutsNewRows(Bins):
    def predict(self, state, X, offset):
        return super().predict(state | {"cut": np.median(X[:, 1])}, X, offset)


class KeepsItsModel(Bins):
    def solve(self, problem):
        self.model = super().solve(problem).state
        return wk.Solution(state={})

    def predict(self, state, X, offset):
        return super().predict(self.model, X, offset)


class GeometricMean(Ridge):
    def solve(self, problem):
        root = np.sqrt(problem.weight)
        target = (np.log(problem.y + 0.01) - problem.offset) * root
        return wk.Solution(np.linalg.lstsq(problem.X * root[:, None], target)[0])


def failure(fitter, law):
    (check,) = (each for each in wk.testing.fitter_checks(fitter) if each.name.endswith(law))
    with pytest.raises(wk.FitterError) as caught:
        check()
    return str(caught.value)


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_right_penalised_fitter_passes(kind, pooled):
    wk.testing.check_fitter(Ridge(kind, support={"pooled": pooled}))


def test_a_right_learner_passes():
    wk.testing.check_fitter(Bins())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("power", "named"), [(0, "ignores"), (-1, "divides"), (0.5, "square root"), (2, "squares")]
)
def test_a_misread_weight_is_named(kind, power, named):
    fitter = Ridge(kind, lambda problem: problem.copies * problem.record_weight**power)
    assert named in failure(fitter, f": {UNEVEN}")


def count_copies(problem):
    return problem.copies.sum()


@pytest.mark.parametrize(
    ("fitter", "law", "named"),
    [
        (Ridge("exposure", lambda p: p.record_weight), "equals repetition", "problem.copies"),
        (
            Ridge("exposure", lambda p: np.floor(p.copies) * p.record_weight),
            "uneven sampling weights give the weighted fit",
            "rounds them down",
        ),
        (Ridge("precision", total=count_copies), "changes nothing", "unit of a precision"),
        (Ridge("exposure", total=count_copies), "their aggregate", "scales a penalty"),
        (Ridge("exposure of amounts", total=count_copies), "their aggregate", "scales a penalty"),
        (Ridge("trials", total=count_copies), "their trials", "scales a penalty"),
        (GeometricMean("exposure"), "predictions are means", "predicts="),
        (Unweighted(), f": {UNEVEN}", "ignores"),
        (Squared(), f": {UNEVEN}", "squares"),
        (CountsRows(), "a known truth", "limits a leaf by its rows"),
        (FitsWithoutOffset(), "heeds the offset", "problem.offset"),
        (PredictsWithoutOffset(), "heeds the offset", "method predict"),
        (CutsNewRows(), "equal live ones", "other rows"),
        (KeepsItsModel(), "equal live ones", "on the fitter"),
    ],
)
def test_another_mistake_is_named(fitter, law, named):
    assert named in failure(fitter, law)


def test_a_prediction_with_its_own_label_need_not_be_a_mean():
    labelled = replace(GeometricMean("exposure"), support={"predicts": "geometric mean"})
    assert not any("are means" in check.name for check in wk.testing.fitter_checks(labelled))
