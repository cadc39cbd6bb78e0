"""What the plots show, read back from their Matplotlib objects."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import FillBetweenPolyCollection, LineCollection, PathCollection
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy.special import expit

import weightkinds as wk


def _frame(rows=600):
    random = np.random.default_rng(0)
    age = random.uniform(18, 80, rows)
    return pd.DataFrame(
        {
            "y": random.binomial(1, expit((age - 50) / 30)),
            "age": age,
            "z": random.normal(size=rows),
            "g": random.choice(["b", "a", "$\\c$"], rows),
            "dose": random.choice([0, 1, 2, 5, 50], rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows), "D"),
            "w": random.integers(1, 9, rows),
        }
    )


FRAME = _frame()
DATA = wk.validate(FRAME, wk.Bernoulli("y"))
BANDS = "cut(age, [18, 30, 65, inf])"
INTERVALS = ["[18, 30]", "(30, 65]", "(65, inf)"]


def collections(axes, kind):
    return [each for each in axes.collections if isinstance(each, kind)]


def circles(axes):
    return np.vstack([each.get_offsets() for each in collections(axes, PathCollection)])


def intervals(axes):
    return np.vstack([each.get_segments() for each in collections(axes, LineCollection)])[:, :, 1]


def ticks(axes):
    return [label.get_text().replace("\n", " ") for label in axes.get_xticklabels()]


def legend(axes):
    return [label.get_text() for label in axes.get_legend().get_texts()]


PLOTS = {
    "fit": lambda: wk.fit(DATA, "g + age"),
    "levels": lambda: wk.fit(DATA, "g"),
    "margins": lambda: wk.fit(DATA, "g").margins("g"),
    "effect": lambda: wk.fit(DATA, "g").effect("g"),
    "calibration": lambda: wk.evaluate(DATA, **{"$\\c$": wk.fit(DATA, "age")}),
}


@pytest.mark.parametrize("kind", ["fit", "effect", "calibration"])
def test_a_notebook_can_show_a_figure_without_pyplot(kind):
    figure = pickle.loads(pickle.dumps(PLOTS[kind]().plot()))
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize("kind", PLOTS)
def test_a_plot_keeps_to_the_axes_given_and_shows_names_as_text(kind):
    figure = Figure()
    left, right = figure.subfigures(1, 1).subplots(1, 2)
    assert PLOTS[kind]().plot(ax=right) is figure
    assert right.has_data()
    assert not left.has_data()
    assert len(figure.axes) == 2
    figure.draw_without_rendering()  # As mathematics, "$\c$" would raise.
    assert any("$\\c$" in text.get_text() for text in right.findobj(Text))


def test_a_pair_of_axes_gets_the_residuals_too():
    pair = Figure().subplots(1, 2)
    wk.fit(DATA, "age").plot(ax=pair)
    assert [axes.get_xlabel() for axes in pair] == ["age", "fitted probability"]


@pytest.mark.parametrize("kind", ["fit", "margins", "calibration"])
def test_wrong_axes_are_refused(kind):
    result = PLOTS[kind]()
    for wrong in ("left", Figure(), [], Figure().subplots(1, 3)):
        with pytest.raises(wk.InvalidOption, match="ax= must be"):
            result.plot(ax=wrong)


def test_a_cut_term_has_a_point_for_each_interval():
    fit = wk.fit(DATA, BANDS)
    axes = fit.plot().axes[0]
    assert ticks(axes) == INTERVALS
    assert_allclose(
        circles(axes)[:, 1], FRAME.y.groupby(pd.cut(FRAME.age, [18, 30, 65, 99])).mean()
    )
    wanted = fit.predict(pd.DataFrame({"age": [20, 40, 70]}), level=0.95)
    assert_allclose(intervals(axes), wanted[["lower", "upper"]])


def test_a_cut_term_beside_the_axis_has_a_curve_for_each_interval():
    fit = wk.fit(DATA, f"z + {BANDS}")
    axes = fit.plot().axes[0]
    assert legend(axes) == INTERVALS
    for line, age in zip(axes.lines, [20, 40, 70], strict=True):
        wanted = fit.predict(pd.DataFrame({"z": line.get_xdata(), "age": age}))
        assert_allclose(line.get_ydata(), wanted)


def test_a_curve_has_a_gap_where_an_interval_had_no_rows():
    data = DATA.filter("(age <= 30) | (age > 65)")
    x, y = wk.fit(data, f"age + {BANDS}").plot().axes[0].lines[0].get_data()
    assert (np.isnan(y) == ((x > 30) & (x <= 65))).all()


def test_dates_are_an_axis_of_time_unless_they_are_levels():
    axes = wk.fit(DATA, "I(day > '2024-09-01')").plot().axes[0]
    assert len(circles(axes)) == 20
    assert "2025" in ticks(axes)
    years = FRAME.assign(day=FRAME.day.dt.to_period("Y").dt.start_time)
    fit = wk.fit(wk.validate(years, DATA.layout), "C(day)")
    assert ticks(fit.plot().axes[0]) == ["2024-01-01", "2025-01-01"]


@pytest.mark.parametrize(("count", "length"), [(3, 60), (12, 8), (50, 40), (200, 3)])
def test_labels_of_levels_fit_the_figure_and_differ(count, length):
    frame = FRAME.assign(g=[f"{'word ' * 20:.{length}}{row % count:03}" for row in FRAME.index])
    figure = wk.fit(wk.validate(frame, wk.Measurement("z")), "g").margins("g").plot()
    figure.draw_without_rendering()
    axes = figure.axes[0]
    labels = axes.get_xticklabels()
    assert len(set(ticks(axes))) == len(labels) >= min(count, 50)
    assert axes.bbox.height > figure.bbox.height / 3
    if labels[0].get_rotation() in (0, 90):  # The boxes of slanted labels always overlap.
        boxes = [label.get_window_extent() for label in labels]
        assert not any(a.overlaps(b) for a, b in pairwise(boxes))


def test_frequencies_give_the_plot_of_the_repeated_rows():
    compact = wk.validate(FRAME, wk.Bernoulli("y", frequency="w"))
    one, other = (wk.fit(data, "age + z").plot().axes for data in (compact, wk.expand(compact)))
    for a, b in zip(one, other, strict=True):
        assert_allclose(circles(a), circles(b), atol=1e-7)


def test_a_survey_is_plotted_with_its_weights():
    means, residuals = wk.fit(wk.validate(FRAME, wk.Bernoulli("y", sampling="w")), "g").plot().axes
    totals = FRAME.assign(y=FRAME.y * FRAME.w).groupby("g")[["y", "w"]].sum()
    assert_allclose(circles(means)[:, 1], totals.y / totals.w)
    assert_allclose(circles(residuals)[:, 1], 0, atol=1e-7)  # Each level is fitted exactly.


class Step:
    """A learner with one mean on each side of age 50."""

    name = "step"
    supports = wk.Support(models={("binomial", "logit")}, estimator="step", offset=False)

    def solve(self, problem):
        return wk.Solution(state=[0.25, 0.75])

    def predict(self, state, X, offset):
        return np.where(X[:, -1] > 50, state[1], state[0])


@pytest.mark.parametrize("terms", ["age", "g + age", "z + age"])
def test_a_learner_gets_observed_and_fitted_without_residuals(terms):
    (axes,) = wk.fit(DATA, terms, fitter=Step()).plot("age").axes
    for line in axes.lines:
        assert_allclose(line.get_ydata()[[0, -1]], [0.25, 0.75])
    assert len(axes.lines) == (3 if "g + " in terms else 1)
    assert "intervals" not in axes.get_title()


@pytest.mark.parametrize(("scale", "no_effect"), [("difference", 0), ("ratio", 1)])
def test_the_effect_of_a_coded_factor_is_points_with_the_reference(scale, no_effect):
    effect = wk.fit(DATA, "C(dose, contr.treatment(2))").effect("dose", scale=scale)
    (axes,) = effect.round(9).plot().axes
    assert ticks(axes) == ["0", "1", "2 (reference)", "5", "50"]
    assert not collections(axes, FillBetweenPolyCollection)
    assert_allclose(intervals(axes), effect[["lower", "upper"]], atol=1e-9)
    assert axes.lines[0].get_xdata().tolist() == [0, 1, 3, 4]
    assert axes.lines[-1].get_xydata().tolist() == [[2, no_effect]]


def test_the_reference_is_in_the_legend_if_the_axis_is_another_column():
    effect = wk.fit(DATA, "g * age").effect("g", at={"age": [20, 40, 60, 80]})
    (axes,) = effect.plot().axes
    assert axes.get_xlabel() == "age"
    assert legend(axes) == ["$\\c$ (reference)", "a", "b"]


def test_the_effect_of_a_number_is_a_curve_through_the_reference():
    effect = wk.fit(DATA, "age").effect("age", between=[40, 20, 30, 50, 60])
    x, y = effect.plot().axes[0].lines[0].get_data()
    assert x.tolist() == [20, 30, 40, 50, 60]
    assert_allclose(y, np.insert(effect["estimate"].to_numpy(), 2, 0))


def test_a_factor_with_too_many_levels_for_colours_takes_the_axis():
    frame = FRAME.assign(g=FRAME.index % 12)
    fit = wk.fit(wk.validate(frame, DATA.layout), "C(g) + age")
    (axes,) = fit.margins("g", at={"age": [20, 40, 60, 80]}).plot().axes
    assert axes.get_xlabel() == "g"
    assert legend(axes) == ["20", "40", "60", "80"]


def test_a_wide_legend_does_not_push_the_title_off_the_figure():
    frame = FRAME.assign(g=FRAME.g + " and a long description of this group")
    effect = wk.fit(wk.validate(frame, DATA.layout), "g * age").effect("age", by=["g", "dose"])
    figure = effect.plot()
    figure.draw_without_rendering()
    title = figure.axes[0].title.get_window_extent()
    assert 0 <= title.x0 < title.x1 <= figure.bbox.width
