"""`separated="drop"` gives the fit of the rows that are not separated."""

from dataclasses import replace

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import weightkinds as wk
import weightkinds.dask

TRIALS = wk.Binomial("k", trials="n")
GRADES = wk.Multinomial(["low", "mid", "high"])


def firms(without_events, count=4, rows=12):
    """In the firms `without_events`, every response is at its lowest."""
    rng = np.random.default_rng(0)
    size = count * rows
    frame = pd.DataFrame({"firm": np.repeat([f"f{k:02}" for k in range(count)], rows)})
    active = ~frame.firm.isin(without_events)
    return frame.assign(
        x=rng.normal(size=size),
        n=20,
        k=rng.binomial(20, rng.beta(3, 5, size)) * active,
        cost=rng.gamma(2, 5, size) * rng.binomial(1, 0.7, size) * active,
        low=rng.integers(1, 9, size),
        mid=rng.integers(1, 9, size) * active,
        high=rng.integers(1, 9, size) * active,
        site=rng.integers(9, size=size),
        w=rng.uniform(1, 3, size),
    )


def assert_same_slopes(found, expected):
    slopes = [name for name in expected.coef.index if name.endswith("x")]
    np.testing.assert_allclose(found.coef[slopes], expected.coef[slopes], rtol=1e-6)
    np.testing.assert_allclose(found.se[slopes], expected.se[slopes], rtol=1e-6)


@pytest.mark.parametrize("firm", ["f00", "f02"])
@pytest.mark.parametrize(
    ("layout", "options"),
    [
        (TRIALS, {}),
        (TRIALS, {"link": "log"}),
        (TRIALS, {"link": "probit", "cluster": "site"}),
        (TRIALS, {"family": "beta_binomial"}),
        (TRIALS, {"fitter": "statsmodels"}),
        (wk.Count("k"), {"dispersion": "pearson"}),
        (wk.Count("k"), {"family": "negative_binomial"}),
        (wk.Amount("cost", exposure="w"), {}),
        (wk.Count("k", sampling=wk.Survey("w", cluster="site")), {}),
        (GRADES, {}),
        (replace(GRADES, ordered=True), {}),
    ],
    ids=str,
)
def test_dropping_equals_filtering(layout, options, firm):
    data = wk.validate(firms([firm]), layout)
    with pytest.raises(wk.NotEstimable, match='pass separated="drop"'):
        wk.fit(data, "x + firm", **options)
    found = wk.fit(data, "x + firm", separated="drop", **options)
    expected = wk.fit(data.filter(f'firm != "{firm}"'), "x + firm", **options)
    assert_same_slopes(found, expected)
    assert (found.n_dropped, found.n_obs, found.df_resid) == (12, 36, expected.df_resid)
    np.testing.assert_allclose(found.predict(), expected.predict(), rtol=1e-6)


@pytest.mark.parametrize(
    ("firm", "finite"),
    [("f02", ["Intercept", "x", "firm[T.f01]", "firm[T.f03]"]), ("f00", ["x"])],
)
def test_only_finite_coefficients_are_shown(firm, finite, tmp_path):
    """Every firm lies infinitely far above a reference firm that has no events."""
    fit = wk.fit(wk.validate(firms([firm]), TRIALS), "x + firm", separated="drop")
    fit.save(tmp_path / "model.json")
    for model in (fit, wk.load(tmp_path / "model.json")):
        assert list(model.coef.dropna().index) == list(model.se.dropna().index) == finite
        with pytest.raises(wk.NotEstimable, match="cannot be predicted"):
            model.predict(pd.DataFrame({"x": [0.0], "firm": [firm]}))


@pytest.mark.parametrize("first", [0, 1])
def test_levels_of_an_eliminated_factor_are_dropped(first, monkeypatch):
    monkeypatch.setattr("weightkinds.glm.design.structured.MANY_LEVELS", 5)
    monkeypatch.setattr("weightkinds.glm.design.separation._MAX_COLUMNS", 5)
    names = [f"f{k:02}" for k in range(first, 30, 3)]
    frame = firms(names, count=30, rows=4)
    found = wk.fit(wk.validate(frame, TRIALS), "x + firm", separated="drop")
    remaining = frame[~frame.firm.isin(names)]
    expected = wk.fit(wk.validate(remaining, TRIALS), "x + firm")
    assert_same_slopes(found, expected)
    assert found.n_dropped == 40
    np.testing.assert_allclose(found.predict(remaining), expected.predict(), rtol=1e-6)
    with pytest.raises(wk.NotEstimable, match="cannot be predicted"):
        found.predict(frame[frame.firm == names[-1]])


def test_a_survey_keeps_the_clusters_of_its_separated_rows():
    frame = firms(["f02"], count=8)
    frame["site"] = np.arange(len(frame)) // 4
    data = wk.validate(frame, wk.Count("k", sampling=wk.Survey("w", cluster="site")))
    found = wk.fit(data, "x + firm", separated="drop")
    assert_same_slopes(found, wk.fit(data.filter('firm != "f02"'), "x + firm"))


@pytest.mark.parametrize("cells_held", [0, 10**6])
def test_a_stream_drops_and_counts_the_same_rows(cells_held, monkeypatch):
    monkeypatch.setattr("weightkinds.engines.cluster.MAX_CELLS_SENT", cells_held)
    frame = pd.concat([firms(["f02"])] * 3).sort_values("firm", ignore_index=True)
    frame.loc[0, "x"] = np.nan
    options = {"separated": "drop", "missing": "drop"}
    with dask.config.set(scheduler="synchronous"):
        found = wk.dask.fit(dd.from_pandas(frame, npartitions=4), TRIALS, "x + firm", **options)
    assert_same_slopes(found, wk.fit(wk.validate(frame, TRIALS), "x + firm", **options))
    assert (found.n_dropped, found.n_obs) == (37, 107)


def test_rows_that_still_inform_other_outcomes_are_not_dropped():
    frame = firms([])
    frame.loc[frame.firm == "f02", "high"] = 0
    with pytest.raises(wk.NotEstimable, match="still inform the others"):
        wk.fit(wk.validate(frame, GRADES), "x + firm", separated="drop")


def test_complete_separation_is_still_refused():
    data = wk.validate(pd.DataFrame({"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}), wk.Bernoulli("y"))
    with pytest.raises(wk.NotEstimable, match="would leave no row"):
        wk.fit(data, "x", separated="drop")


def test_data_that_are_not_separated_lose_nothing():
    data = wk.validate(firms([]), TRIALS)
    found = wk.fit(data, "x + firm", separated="drop")
    assert found.n_dropped == 0
    pd.testing.assert_series_equal(found.coef, wk.fit(data, "x + firm").coef)
