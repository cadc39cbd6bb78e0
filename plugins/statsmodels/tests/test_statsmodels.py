import numpy as np
import pandas as pd
import pytest

import weightkinds as wk


@pytest.mark.parametrize("check", wk.testing.fitter_checks("statsmodels"), ids=str)
def test_conforms(check):
    check()


@pytest.mark.parametrize(("copies", "shift"), [(1, 0), (10**9, 0), (1, 1e6)])
def test_large_weights_and_distant_covariates(copies, shift):
    frame = wk.datasets.beetles().assign(copies=copies, dose=lambda table: table.dose + shift)
    data = wk.validate(frame, wk.Binomial("killed", trials="n", frequency="copies"))
    assert wk.fit(data, "dose", fitter="statsmodels").coef["dose"] == pytest.approx(
        34.270326, rel=1e-6
    )


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("size", [1e-9, 1e3, 1e4, 1e12])
def test_single_trials_with_weights_of_any_size(link, size):
    random = np.random.default_rng(3)
    frame = pd.DataFrame({"x": random.normal(50, 9, 150), "w": size * random.lognormal(size=150)})
    frame["y"] = random.binomial(1, 0.25, 150)
    data = wk.validate(frame, wk.Bernoulli("y", sampling="w"))
    ours, native = (wk.fit(data, "x", link=link, fitter=name) for name in ("statsmodels", "native"))
    np.testing.assert_allclose(ours.coef, native.coef, rtol=1e-7)


@pytest.mark.parametrize(
    "family", ["poisson", wk.families.NegativeBinomial(theta=2), wk.families.Tweedie(power=1.5)]
)
def test_a_mean_far_below_rounding_error(family):
    frame = pd.DataFrame({"x": [0, 0, 1, 1, 40], "y": [90, 110, 1, 3, 0]})
    layout = wk.Amount("y") if isinstance(family, wk.families.Tweedie) else wk.Count("y")
    fit = wk.fit(wk.validate(frame, layout), "x", family=family, fitter="statsmodels")
    np.testing.assert_allclose(fit.coef, np.log([100, 2 / 100]), rtol=1e-8)
