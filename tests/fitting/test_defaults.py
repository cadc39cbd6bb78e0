"""Fits that a default call once got wrong, or that a careless change would."""

import numpy as np
import pytest
from tables import table

import weightkinds as wk

VALUES, GROUPS = wk.Measurement("y"), wk.Binomial("y", trials="n")


def test_the_deviance_of_a_mean_that_underflows():
    x, y = np.array([0, 1, 2, 500.0]), np.array([10**7, 10**5, 10**3, 2])
    fit = wk.fit(table(wk.Count("y"), y=y, x=x), "x")
    eta = fit.predict(unit="link").to_numpy()
    assert eta[-1] < -750
    assert fit.deviance == pytest.approx(2 * (y * (np.log(y) - eta) - y + np.exp(eta)).sum())
