"""A replicate with negative weights solves its own weighted score equations."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import root
from scipy.special import expit

import weightkinds as wk

NAMES = ["w1", "w2", "w3", "w4"]


@pytest.mark.parametrize("one_by_one", [False, True])
@pytest.mark.parametrize(
    ("layout", "link", "score"),
    [
        (wk.Bernoulli, "logit", lambda y, eta: y - expit(eta)),
        (wk.Count, "log", lambda y, eta: y - np.exp(eta)),
        (wk.Measurement, "log", lambda y, eta: (y - np.exp(eta)) * np.exp(eta)),
    ],
)
def test_negative_replicate_weights(layout, link, score, one_by_one, monkeypatch):
    if one_by_one:
        monkeypatch.setattr("weightkinds.glm.inference.replicates._MAX_SHARED_STEPS", 0)
    rng = np.random.default_rng(0)
    x = np.append(rng.integers(0, 4, 200), [4, 4])
    y = np.append(rng.binomial(1, 0.3 + x[:-2] / 10), [0, 1])
    frame = pd.DataFrame({"x": x, "y": y, "w": 10.0})
    frame[NAMES] = rng.normal(10, 7, (len(x), len(NAMES)))
    frame.loc[x == 4, "w1"] = [5, -5]  # The weights of one pattern cancel.
    survey = wk.Survey("w", replicates=NAMES, scale=1)
    fit = wk.fit(wk.validate(frame, layout("y", sampling=survey)), "x", link=link)

    X = np.column_stack([np.ones(len(x)), x])

    def solution(weight):
        return root(lambda coef: (weight * score(y, X @ coef)) @ X, fit.coef, tol=1e-12).x

    changes = np.array([solution(frame[name].to_numpy()) for name in NAMES]) - fit.coef.to_numpy()
    np.testing.assert_allclose(fit.covariance, changes.T @ changes, rtol=1e-6)
