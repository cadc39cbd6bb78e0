"""`evaluate` against repeated rows, fits' own deviances and slow, obvious scores."""

import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from tables import GRADES, LAYOUTS, UNWEIGHTED, repeated, role_columns, table

import weightkinds as wk

SCORES = ["n", "deviance", "actual", "expected", "actual_over_expected", "gini", "normalised_gini"]
BINS = ["bin", "n", "expected", "actual", "se"]


def example(layout, rows=80):
    random = np.random.default_rng(3)
    roles = role_columns(random, rows)
    frame = pd.DataFrame({name: roles[name] for name in layout.columns})
    return frame.assign(x=random.integers(0, 15, rows))


def same(a, b):
    np.testing.assert_allclose(a[SCORES], b[SCORES], rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(a.calibration[BINS], b.calibration[BINS], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("layout", UNWEIGHTED, ids=repr)
def test_a_frequency_is_repetition(layout):
    frame = example(layout := replace(layout, frequency="f"))
    data = wk.validate(frame, layout)
    fit = wk.fit(data, "x")
    found = wk.evaluate(data, m=fit)
    same(found, wk.evaluate(repeated(frame, layout), m=fit))
    assert np.isfinite(found[SCORES[:-1]]).all(axis=None)


@pytest.mark.parametrize("layout", [wk.Binomial("s", trials="m"), wk.Multinomial(GRADES)])
def test_groups_of_trials_are_their_trials(layout):
    data = wk.validate(example(layout), layout)
    trials = wk.expand(data)
    fit = wk.fit(trials, "x")
    same(found := wk.evaluate(data, m=fit), wk.evaluate(trials, m=fit))
    np.testing.assert_allclose(found.deviance, fit.deviance / len(trials))


@pytest.mark.parametrize(
    ("layout", "family", "total"),
    [
        (wk.Count("k", exposure="t"), None, "t"),
        (wk.Count("cost4", exposure="t"), "negative_binomial", "t"),
        (wk.Amount("cost", exposure="t"), None, "t"),
        (wk.Measurement("v", precision="w"), "gamma", "w"),
        (wk.Summary("v", n="size", sd="sd"), None, "size"),
    ],
)
def test_the_mean_deviance_is_the_fits_over_its_weight(layout, family, total):
    frame = pd.DataFrame(role_columns(np.random.default_rng(0), 80))
    frame["cost4"] = 4 * frame.cost
    data = wk.validate(frame, layout)
    fit = wk.fit(data, "code", family=family)
    assert wk.evaluate(data, m=fit).deviance["m"] == pytest.approx(
        fit.deviance / frame[total].sum()
    )


@pytest.mark.parametrize(
    "layout",
    [wk.Measurement("v", precision="w"), *(each for each in LAYOUTS if each.survey)],
    ids=repr,
)
def test_doubling_precisions_or_survey_weights_changes_nothing(layout):
    frame = example(layout)
    names = layout.survey.weights if layout.survey else ["w"]
    doubled = frame.assign(**{name: 2 * frame[name] for name in names})
    fit = wk.fit(data := wk.validate(frame, layout), "x")
    same(wk.evaluate(data, m=fit), wk.evaluate(wk.validate(doubled, layout), m=fit))


def test_the_normalised_gini_of_trials_is_twice_the_auc_less_one():
    frame = example(wk.Bernoulli("hit"))
    found = wk.evaluate(wk.validate(frame, wk.Bernoulli("hit")), m=(frame.x + 1) / 20, flat=0.3)
    pairs = np.subtract.outer(*(frame.x[frame.hit == each].to_numpy() for each in (1, 0)))
    np.testing.assert_allclose(found.normalised_gini, [np.sign(pairs).mean(), 0], atol=1e-14)
    assert len(found.calibration.query("model == 'flat'")) == 1


def test_the_gini_is_that_of_the_lorenz_curve():
    frame = example(layout := wk.Amount("cost", exposure="t"))
    curve = frame.groupby("x")[["t", "cost"]].sum().cumsum() / frame[["t", "cost"]].sum()
    area = np.trapezoid([0, *curve.cost], [0, *curve.t])
    last_digits = 1 + 2e-16 * (np.arange(80) % 2)
    found = wk.evaluate(
        wk.validate(frame, layout), m=(frame.x + 1) * last_digits, best=frame.cost / frame.t
    )
    assert found.gini["m"] == pytest.approx(1 - 2 * area)
    assert found.actual_over_expected["m"] == pytest.approx(
        frame.cost.sum() / (frame.t @ (frame.x + 1))
    )
    np.testing.assert_allclose(
        found.loc["best", ["deviance", "normalised_gini"]].tolist(), [0, 1], atol=1e-14
    )


def test_models_of_different_families_share_one_deviance():
    data = wk.validate(example(layout := wk.Amount("cost", exposure="t")), layout)
    a, b = (wk.fit(data, "x", family=wk.families.Tweedie(power=p)) for p in (1.2, 1.8))
    found = wk.evaluate(data, a=a, b=b)
    same(
        found,
        wk.evaluate(data, family=wk.families.Tweedie(power=1.5), a=a.predict(), b=b.predict()),
    )
    assert "power 1.5" in repr(found)


def test_every_form_of_prediction_and_rows_that_carry_nothing(tmp_path):
    layout = wk.Count("y", frequency="f")
    data = table(layout, y=[9, 1, 2, 0, 5], f=[0, 2, 1, 3, 1], g=["unseen", "a", "b", "a", "b"])
    (fit := wk.fit(data, "g")).save(tmp_path / "m.json")
    whole = fit.predict(data, invalid="missing")
    forms = [
        wk.load(tmp_path / "m.json"),
        fit.predict(),
        whole[::-1],
        whole.tolist(),
        pl.Series(whole.to_numpy()),
    ]
    for form in forms:
        same(wk.evaluate(data, m=form), wk.evaluate(data, m=fit))
    with pytest.raises(wk.InvalidData) as caught:
        wk.evaluate(table(layout, y=1, f=[0, 1, 1], g=["c", "a", "d"]), m=fit)
    assert caught.value.report.violations[0].rows == (2,)


def test_outcomes_go_by_name():
    data = wk.validate(example(layout := wk.Categorical("grade", levels=GRADES)), layout)
    shares = (fit := wk.fit(data, "x")).predict()
    for form in (shares[GRADES[::-1]], shares.to_numpy(), pl.from_pandas(shares)):
        same(wk.evaluate(data, m=form), wk.evaluate(data, m=fit))


def test_what_is_impossible_or_undefined():
    assert wk.evaluate(table(wk.Count("y"), y=[0, 1]), m=0).deviance["m"] == np.inf
    found = wk.evaluate(table(wk.Measurement("y"), y=[-1, 0, 4]), m=[0, 1, 2])
    assert np.isnan(found.gini["m"])
    assert found.normalised_gini["m"] == pytest.approx(1)
    assert "negative values" in repr(found)


def test_the_plot_shows_the_table(beetles, tmp_path):
    scores = pickle.loads(pickle.dumps(wk.evaluate(beetles, **{"_$a^$": wk.fit(beetles, "dose")})))
    (figure := scores.plot()).savefig(tmp_path / "plot.png")
    axes = figure.axes[0]
    np.testing.assert_allclose(
        axes.lines[0].get_xydata(), scores.calibration[["expected", "actual"]]
    )
    assert axes.get_legend().get_texts()[0].get_text() == "_$a^$"


@pytest.mark.parametrize(
    ("one", "other", "cause"),
    [
        (wk.Bernoulli("y"), wk.Bernoulli("y", event=0, nonevent=1), "event is"),
        (wk.Binomial("y", failures="t"), wk.Binomial("t", failures="y"), "event is"),
        (wk.Count("y"), wk.Count("y", exposure="t"), "another unit"),
        (wk.Amount("y"), wk.Amount("y", exposure="t"), "another unit"),
    ],
)
def test_a_model_of_another_event_or_unit_is_refused(one, other, cause):
    pair = [table(layout, y=[0, 1, 1], t=[2, 5, 3]) for layout in (one, other)]
    for fitted, scored in (pair, pair[::-1]):
        model = wk.fit(fitted, family=None if one.outcomes else "poisson")
        with pytest.raises(wk.InvalidModel, match=cause):
            wk.evaluate(scored, model=model)


def test_a_fit_without_a_name_goes_by_its_formula(beetles):
    slope, flat = wk.fit(beetles, "dose"), wk.fit(beetles, "1")
    named = wk.evaluate(beetles, **{"dose": slope, "1": flat, "coin": 0.5})
    pd.testing.assert_frame_equal(wk.evaluate(beetles, slope, flat, coin=0.5), named)


@pytest.mark.parametrize(
    "layout", [wk.Binomial("s", trials="m"), wk.Multinomial(GRADES), wk.Count("k", frequency="f")]
)
def test_predictions_for_the_rows_of_to_sklearn(layout):
    data = wk.validate(example(layout), layout)
    fit = wk.fit(data, "x")
    found = fit.predict(data.to_sklearn()[0])
    forms = [found, found.to_numpy()]
    if isinstance(layout, wk.Binomial):
        forms.append(np.c_[1 - found, found])
    for form in forms:
        same(wk.evaluate(data, m=form), wk.evaluate(data, m=fit))


def test_rows_of_to_sklearn_that_leak_or_are_ambiguous_are_refused():
    layout = wk.Binomial("y", trials="n")
    with pytest.raises(wk.InvalidLayout, match="leaks"):
        wk.evaluate(table(layout, y=[1, 1], n=2), m=[0.1, 0.9, 0.5, 0.5])
    data = table(layout, y=[1, 1, 0], n=[2, 1, 0])
    with pytest.raises(wk.InvalidLayout, match="could be for"):
        wk.evaluate(data, m=[0.2, 0.2, 0.8])
    by_row = wk.evaluate(data, m=pd.Series([0.2, 0.2, 0.8]))
    by_outcome = wk.evaluate(data, m=pd.Series([0.2, 0.2, 0.8], [0, 0, 1]))
    assert (by_row.expected["m"], by_outcome.expected["m"]) == pytest.approx((0.2, 0.4))


def test_a_misspelt_option_is_not_a_model():
    data = table(wk.Count("y"), y=[1, 7])
    for typo in ({"bin": 5}, {"n_bins": 5}, {"Bins": 5}, {"famly": "poisson"}):
        with pytest.raises(wk.InvalidOption, match="did you mean"):
            wk.evaluate(data, m=2, **typo)
    assert len(wk.evaluate(data, baseline=5, binary=0.5, bin=[1, 2])) == 3


def test_a_fitters_own_predictions_are_scored_if_they_are_means(beetles):
    def fitted(predicts):
        fitter = SimpleNamespace(
            name="steps",
            supports=wk.Support([("binomial", "logit")], estimator="trees", predicts=predicts),
            solve=lambda problem: wk.Solution(state=1.8),
            predict=lambda state, design, offset: np.where(design[:, -1] > state, 0.9, 0.3),
        )
        return wk.fit(beetles, "dose", fitter=fitter)

    by_hand = np.where(beetles.frame.dose > 1.8, 0.9, 0.3)
    same(wk.evaluate(beetles, m=fitted("mean")), wk.evaluate(beetles, m=by_hand))
    with pytest.raises(wk.Unsupported, match="predicts the median"):
        wk.evaluate(beetles, m=fitted("median"))
