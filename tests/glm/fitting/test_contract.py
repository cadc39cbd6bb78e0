"""Fitters that are not maximum likelihood: what they are given, and what users get from them."""

import io
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Literal

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, softmax
from tables import table

import weightkinds as wk
from weightkinds.glm.fitting.registry import configured

LOGISTIC = {("binomial", "logit")}
MODELS = LOGISTIC | {("poisson", "log"), ("gaussian", "identity"), ("multinomial", "logit")}
DOSES = pd.DataFrame({"dose": [1.7, 1.88], "n": [10, 20]})


def stub(solve, predict=None, **support):
    supports = wk.Support(models=MODELS, **{"estimator": "stub"} | support)
    fitter = SimpleNamespace(name="stub", supports=supports, solve=solve)
    if predict:
        fitter.predict = predict
    return fitter


def problem_of(data, terms, groups=None, **support):
    seen = []

    def solve(problem):
        seen.append(problem)
        return wk.Solution(np.zeros(len(problem.terms)))

    wk.fit(data, terms, groups=groups, fitter=stub(solve, groups=bool(groups), **support))
    return seen[0]


@dataclass(frozen=True)
class Step:
    """One mean on each side of a cut. Its predictions need the setting as well as the state."""

    cut: float = 1.75
    name = "step"
    supports = wk.Support(models=MODELS, estimator="step", pooled=True, offset=False)

    def solve(self, problem):
        above = problem.X[:, -1] > self.cut
        means = [np.average(problem.y[side], 0, problem.weight[side]) for side in (~above, above)]
        return wk.Solution(state=np.array(means).tolist())

    def predict(self, state, X, offset):
        return np.array(state)[(X[:, -1] > self.cut).astype(int)]


def test_own_predictions_serve_every_verb(beetles):
    fit, means = wk.fit(beetles, "dose", fitter=Step(1.8)), [65 / 237, 226 / 244]
    assert fit.predict(DOSES).tolist() == pytest.approx(means)
    assert fit.predict(DOSES, unit="successes").tolist() == pytest.approx(DOSES.n * means)
    assert fit.predict().tolist() == pytest.approx(np.repeat(means, 4))
    assert fit.predict(DOSES.head(0)).empty
    assert fit.margins()["estimate"].item() == pytest.approx(291 / 481)
    effect = fit.effect("dose", between=[1.7, 1.88])["estimate"].item()
    assert effect == pytest.approx(means[1] - means[0])
    assert wk.evaluate(beetles, fit)["actual_over_expected"].item() == pytest.approx(1)
    assert "Settings:        cut = 1.8" in fit.summary()
    assert "coef" not in fit.to_dict()
    compared = wk.compare(wk.fit(beetles, "dose", fitter=Step(1.8)), fit)
    assert "needs coefficients" in compared["note"][1]


@pytest.mark.parametrize(
    "call",
    [
        *("coef", "se", "df", "covariance", "deviance", "aic", "df_resid", "score", "trace"),
        *("table()", "conf_int(method='profile')", "test('dose')", "anova()", "residuals()"),
        *("influence()", "effective_dose()", "goodness_of_fit()", "predict(level=0.9)"),
    ],
)
def test_what_needs_coefficients_is_refused(beetles, call):
    with pytest.raises(wk.Unsupported):
        eval(f"fit.{call}", {"fit": wk.fit(beetles, "dose", fitter=Step())})


def test_own_predictions_of_several_outcomes():
    data = table(wk.Categorical("y", levels=list("abc")), y=list("aabcbccc"), x=[0] * 4 + [9] * 4)
    predicted = wk.fit(data, "x", fitter=Step()).predict(pd.DataFrame({"x": [9, 0]}))
    assert predicted.to_dict("list") == {"a": [0, 0.5], "b": [0.25, 0.25], "c": [0.75, 0.25]}


def test_own_predictions_get_the_offset_and_are_checked():
    data = table(wk.Count("y"), y=[1, 2, 5], o=[0.0, 1, 0])

    def fitted(predict):
        return wk.fit(data, offset="o", fitter=stub(lambda p: wk.Solution(state=2), predict))

    right = fitted(lambda state, X, offset: state * np.exp(offset))
    assert right.predict().tolist() == pytest.approx([2, 2 * np.e, 2])
    negative = fitted(lambda state, X, offset: offset - 0.5)
    assert negative.predict(invalid="missing").isna().tolist() == [True, False, True]
    with pytest.raises(wk.Unsupported, match="impossible mean"):
        negative.predict()
    for wrong in (lambda *_: 1 / 0, lambda *_: 1.0, lambda state, X, offset: np.nan * offset):
        with pytest.raises(wk.FitterError, match='"stub"'):
            fitted(wrong).predict()


def test_a_saved_state_needs_its_fitter_and_restores_its_settings(beetles, tmp_path):
    fit, path = wk.fit(beetles, "dose", fitter=Step(1.8)), tmp_path / "model.json"
    fit.save(path)
    loaded = wk.load(path, fitter=Step())
    pd.testing.assert_series_equal(loaded.predict(beetles), fit.predict(), check_exact=True)
    assert (str(loaded), loaded.settings) == (str(fit), {"cut": 1.8})
    with pytest.raises(wk.UnreadableFile, match="plugin that provides the fitter"):
        wk.load(path)


@pytest.mark.parametrize("state", [object(), {"a": [np.ones(1)]}, {1: 0.5}, [np.inf]])
def test_a_state_that_is_not_data_predicts_and_is_not_saved(beetles, tmp_path, state):
    fitter = stub(lambda p: wk.Solution(state=state), lambda state, X, offset: offset + 0.5)
    fit = wk.fit(beetles, "dose", fitter=fitter)
    assert fit.predict(DOSES).tolist() == [0.5, 0.5]
    with pytest.raises(wk.Unsupported, match="its state holds"):
        fit.save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


def test_a_buffer_is_not_a_path(beetles):
    with pytest.raises(wk.UnwritableFile):
        wk.fit(beetles).save(io.StringIO())
    with pytest.raises(wk.UnreadableFile):
        wk.load(io.StringIO())


def test_predictions_are_what_the_fitter_says_they_are(beetles):
    def fitted(**support):
        solve = lambda p: wk.Solution([0.0], parameters={"pi": 0.3})  # noqa: E731
        return wk.fit(beetles, fitter=stub(solve, **support))

    for call in (fitted().predict, fitted().margins, lambda: fitted().without_rows().predicts):
        with pytest.raises(wk.Unsupported, match="no predictions"):
            call()
    assert fitted(predicts="mean").margins()["estimate"].item() == pytest.approx(0.5)
    median = fitted(predicts="median")
    assert median.predict().name == "median"
    assert "Predicts:        median" in median.summary()
    with pytest.raises(wk.InvalidOption):
        median.predict(unit="successes")


def test_draws_give_the_intervals(beetles, tmp_path):
    # Far from 0, so that the fit works in another basis than the user's.
    data = beetles.assign(dose=beetles.frame["dose"] + 1e5)
    random = np.random.default_rng(0)
    slope = random.gamma(3, 10, 500)
    draws = np.column_stack([random.normal(size=500) - slope * (1e5 + 1.77), slope])
    fit = wk.fit(data, "dose", fitter=stub(lambda p: wk.Solution(draws.mean(0), draws=draws)))
    fit.save(tmp_path / "model.json")
    drawn = expit(draws[:, :1] + draws[:, 1:] * data.frame["dose"].to_numpy())
    ends = np.quantile(drawn, [0.05, 0.95], axis=0).T
    for model in (fit, wk.load(tmp_path / "model.json")):
        np.testing.assert_allclose(model.conf_int(0.8), np.quantile(draws, [0.1, 0.9], axis=0).T)
        np.testing.assert_allclose(model.se, draws.std(axis=0, ddof=1), rtol=1e-6)
        predicted = model.predict(data, level=0.9)
        np.testing.assert_allclose(predicted[["lower", "upper"]], ends, rtol=1e-6)
        np.testing.assert_allclose(predicted["se"], drawn.std(axis=0, ddof=1), rtol=1e-6)
        assert "p_value" not in model.table()
        assert "quantiles of 500 draws" in model.summary()
        with pytest.raises(wk.Unsupported):
            model.test("dose")
    averages = np.average(drawn, axis=1, weights=data.frame["n"])
    assert fit.margins()["lower"].item() == pytest.approx(np.quantile(averages, 0.025), rel=1e-6)


def test_draws_of_several_outcomes_in_pooled_rows():
    data = table(wk.Categorical("y", levels=list("abc")), y=list("aabcbccc"), x=[1, 0] * 4)
    draws = np.random.default_rng(0).normal(size=(200, 4))
    fitter = stub(lambda p: wk.Solution(draws.mean(0), draws=draws), pooled=True)
    predicted = wk.fit(data, "x", fitter=fitter).predict(level=0.5)
    for row, x in enumerate([1, 0, 1]):
        eta = np.column_stack([np.zeros(200), draws[:, ::2] + x * draws[:, 1::2]])
        wanted = np.quantile(softmax(eta, axis=1), 0.25, axis=0)
        np.testing.assert_allclose(predicted["lower"].iloc[row], wanted)


def test_draws_of_an_ordinal_model_move_its_thresholds():
    data = table(wk.Categorical("y", levels=list("abc"), ordered=True), y=list("abcc"), x=range(4))
    draws = wk.fit(data, "1").coef.tolist() + np.random.default_rng(0).uniform(-0.2, 0.2, (5, 2))

    def fitted(coef, **more):
        return wk.fit(data, fitter=stub(lambda p: wk.Solution(coef, **more), any_family=True))

    each = [fitted(coef).predict() for coef in draws]
    upper = fitted(draws.mean(0), draws=draws).predict(level=0.5)["upper"]
    np.testing.assert_allclose(upper, np.quantile(each, 0.75, axis=0))


@pytest.mark.parametrize("df", [4, [3, 7.5]], ids=str)
def test_a_fitters_degrees_of_freedom_give_t_tests(beetles, tmp_path, df):
    fitter = stub(lambda p: wk.Solution([-1, 2], covariance=np.eye(2), df=df))
    fit = wk.fit(beetles, "dose", fitter=fitter)
    fit.save(tmp_path / "model.json")
    for model in (fit, wk.load(tmp_path / "model.json")):
        np.testing.assert_allclose(model.df, np.broadcast_to(df, 2))
        np.testing.assert_allclose(model.table()["p_value"], 2 * stats.t.sf([1, 2], df))
        link = model.predict(DOSES, unit="link", level=0.95)
        quantile = stats.t.ppf(0.975, np.min(df))
        np.testing.assert_allclose(link["upper"] - link["estimate"], quantile * link["se"])


@pytest.mark.parametrize(
    "solution",
    [
        wk.Solution(),
        wk.Solution(state=1),
        wk.Solution([0], df=3),
        wk.Solution([0], covariance=[[1]], df=0),
        wk.Solution([0], covariance=[[1]], df=[1, 2]),
        wk.Solution([0], draws=[[1]]),
        wk.Solution([0], draws=[1, 2]),
        wk.Solution([0], draws=[[1], [2]], df=3),
    ],
)
def test_a_solution_that_makes_no_sense_is_refused(beetles, solution):
    with pytest.raises(wk.FitterError, match='"stub"'):
        wk.fit(beetles, fitter=stub(lambda problem: solution))


def test_collinear_columns_are_kept_dropped_or_refused():
    data = table(wk.Measurement("y"), y=[1, 5], a=[1, 2], b=[4, 3], c=[0, 7])
    assert problem_of(data, "a + b + c", aliased="keep").X.shape == (2, 4)
    assert problem_of(data, "a + b + c", aliased="drop").aliased == ("b", "c")
    with pytest.raises(wk.NotEstimable, match='"b", "c"'):
        problem_of(data, "a + b + c")
    fit = wk.fit(data, "a + b + c", fitter=stub(lambda p: wk.Solution([1] * 4), aliased="keep"))
    assert fit.predict(pd.DataFrame({"a": [9], "b": 9, "c": 9})).item() == pytest.approx(28)
    assert "Aliased" not in fit.summary()


def forms(layout, rows):
    random = np.random.default_rng(rows)
    frame = pd.DataFrame({"x": random.integers(0, rows // 10, rows) / 7})
    frame["g"] = random.choice(list("cab"), rows)
    frame["t"] = random.choice([0.1, 0.7, 0.2], rows)
    frame["n"] = random.integers(1, 4, rows)
    frame["y"] = random.binomial(frame["n"], 0.4)
    frame["v"] = random.choice([-0.3, 0.1, 0.2, 5.7], rows)
    frame["f"] = random.integers(1, 4, rows)
    data = wk.validate(frame[["x", "g", *layout.columns]], layout)
    shuffled = wk.validate(data.frame.sample(frac=1, random_state=0), layout)
    return [data, shuffled, wk.expand(data), wk.aggregate(data), wk.compress(data)]


@pytest.mark.parametrize("rows", [200, 5000])
@pytest.mark.parametrize(
    "layout",
    [
        wk.Binomial("y", trials="n", frequency="f"),
        wk.Count("y", exposure="t", frequency="f"),
        wk.Count("y", frequency="f"),
        wk.Measurement("v", frequency="f"),
    ],
    ids=str,
)
def test_every_form_reaches_a_pooling_fitter_as_the_same_arrays(layout, rows):
    first, *others = [
        problem_of(data, "bs(x, df=4) + scale(x):g", pooled=True, aliased="keep")
        for data in forms(layout, rows)
    ]
    assert first.scatter is None
    for problem in others:
        for name in ("X", "y", "weight", "copies", "record_weight", "offset", "scatter"):
            np.testing.assert_array_equal(getattr(problem, name), getattr(first, name), name)


def test_a_pooling_fitter_gets_a_fixed_tweedie_power():
    data = table(wk.Amount("y", exposure="t"), y=[0, 9.5, 3], t=[1, 2, 2])
    problem = problem_of(data, "1", pooled=True, any_family=True)
    assert (problem.parameters, problem.y.tolist()) == ({"power": 1.5}, [2.5])


def test_pooling_keeps_groups_apart_and_the_digits_of_values():
    data = table(wk.Measurement("y"), y=1e9 + np.array([3e-4, 1e-4, 5e-4]), g=list("bab"))
    problem = problem_of(data, "1", groups="g", pooled=True)
    assert (problem.groups.tolist(), problem.weight.tolist()) == ([0, 1], [1, 2])
    np.testing.assert_allclose(problem.y - 1e9, [1e-4, 4e-4], atol=3e-7)


def test_sampling_weights_have_a_mean_of_1_and_give_no_standard_errors():
    data = table(wk.Measurement("y", sampling="w"), y=[1, 4, 2], w=[100, 200, 300])
    problem = problem_of(data, "1")
    assert problem.weight.tolist() == problem.copies.tolist() == pytest.approx([0.5, 1, 1.5])
    assert problem.evaluate([0]).information.item() == pytest.approx(3)
    fitter = stub(lambda p: wk.Solution([2.5], covariance=[[1]], log_likelihood=-3))
    fit = wk.fit(data, fitter=fitter)
    assert "not available" in fit.summary()
    assert fit.margins()["estimate"].item() == pytest.approx(2.5)
    for name in ("se", "aic"):
        with pytest.raises(wk.Unsupported):
            getattr(fit, name)


@dataclass(frozen=True)
class Tunable(Step):
    depth: int | None = 3
    label: str = ""
    fast: bool = False
    sizes: tuple[int, ...] = ()
    loss: Literal["l1", "l2"] = "l2"


def test_settings_are_read_from_text_by_their_types():
    options = ["cut=2", "depth=null", "label=007", "fast=true", "sizes=[1, 2]", "loss=l1"]
    fitter = configured(Tunable(), options)
    assert fitter == Tunable(2.0, None, "007", True, (1, 2), "l1")
    assert isinstance(fitter.cut, float)
    assert configured(Tunable(), ["cut=.5"]).cut == 0.5


@pytest.mark.parametrize(
    "options", ["cut", "cut=a", "cut=true", "depth=1.5", "fast=1", "loss=l3", "x=1", "cut=1 cut=2"]
)
def test_a_bad_setting_is_refused(options):
    with pytest.raises(wk.InvalidOption):
        configured(Tunable(), options.split())


def test_overlapping_fits_leave_the_warning_filters_as_they_were(beetles):
    first_inside, second_inside, first_done = (threading.Event() for _ in range(3))

    def fit(announce, wait_for):
        def solve(problem):
            with warnings.catch_warnings(action="ignore"):
                announce.set()
                assert wait_for.wait(30)
            return wk.Solution([0])

        wk.fit(beetles, fitter=stub(solve))

    before = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(fit, first_inside, second_inside)
        assert first_inside.wait(30)
        second = pool.submit(fit, second_inside, first_done)
        first.result()
        first_done.set()
        second.result()
    assert warnings.filters == before


def test_a_fit_of_rows_is_refused_with_the_way_to_a_response():
    with pytest.raises(wk.Unsupported, match=r"\.response\("):
        wk.fit(table(wk.Rows(frequency="f"), f=[1, 2], x=[0, 1]), "x")
