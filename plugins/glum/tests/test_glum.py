from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits
from weightkinds_glum import GlumFitter

import weightkinds as wk


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    """On tables this small, glum's threads only wait for each other."""
    import_module("glum")
    with threadpool_limits(1):
        yield


@pytest.mark.parametrize("check", wk.testing.fitter_checks("glum"), ids=str)
def test_conforms(check):
    check()


@pytest.mark.parametrize(("copies", "shift"), [(1, 0), (10**9, 0), (1, 1e6)])
def test_large_weights_and_distant_covariates(copies, shift):
    frame = wk.datasets.beetles().assign(copies=copies, dose=lambda table: table.dose + shift)
    data = wk.validate(frame, wk.Binomial("killed", trials="n", frequency="copies"))
    assert wk.fit(data, "dose", fitter="glum").coef["dose"] == pytest.approx(34.270326, rel=1e-6)


@pytest.mark.parametrize(("l1_ratio", "estimator"), [(0, "ridge"), (0.5, "elastic net")])
def test_a_penalty_is_declared_and_conforms(l1_ratio, estimator):
    fitter = GlumFitter(alpha=0.01, l1_ratio=l1_ratio)
    assert fitter.supports.estimator == estimator
    wk.testing.check_fitter(fitter)


def test_ridge_has_its_closed_form():
    x, y = np.array([0, 1, 2, 5.0]), np.array([1, 3, 2, 9.0])
    data = wk.validate(pd.DataFrame({"x": x, "y": y}), wk.Measurement("y"))
    slope = np.cov(x, y, ddof=0)[0, 1] / (x.var() + 2)
    fitter = GlumFitter(alpha=2)
    np.testing.assert_allclose(
        wk.fit(data, "x", fitter=fitter).coef, [y.mean() - slope * x.mean(), slope]
    )
    assert wk.fit(data, fitter=fitter).coef.item() == pytest.approx(y.mean())


def test_a_response_that_pools_to_a_constant():
    data = wk.validate(pd.DataFrame({"y": 8, "n": 20, "x": [0, 1]}), wk.Binomial("y", trials="n"))
    np.testing.assert_allclose(
        wk.fit(data, "x", fitter="glum").coef, [np.log(8 / 12), 0], atol=1e-9
    )


def test_a_penalised_fit_loses_no_column():
    data = wk.validate(wk.datasets.beetles(), wk.Binomial("killed", trials="n"))
    coef = wk.fit(data, "dose + I(2 * dose)", fitter=GlumFitter(alpha=0.1)).coef
    assert coef["I(2 * dose)"] == pytest.approx(2 * coef["dose"])


def test_the_lasso_finds_one_predictor_among_more_columns_than_rows():
    frame = pd.DataFrame(np.random.default_rng(5).normal(size=(25, 60))).add_prefix("x")
    data = wk.validate(frame.assign(y=4 * frame["x52"]), wk.Measurement("y"))
    coef = wk.fit(data, ".", fitter=GlumFitter(alpha=0.1, l1_ratio=1)).coef
    assert coef[coef.abs() > 0.1].to_dict() == {"x52": pytest.approx(4, abs=0.2)}
