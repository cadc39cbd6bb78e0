"""filter, select, assign, join, to_sklearn, and rows with a missing value."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, TweedieRegressor
from tables import table
from validation.examples import CLUSTERED, EVERY_LAYOUT, GRADES, REPLICATED, example

import weightkinds as wk
from weightkinds.validation.checking import check_block

every_layout = pytest.mark.parametrize("layout", EVERY_LAYOUT, ids=repr)
designs = pytest.mark.parametrize("design", [wk.Survey("u"), CLUSTERED, REPLICATED], ids=repr)
COUNTS = wk.Count("y")


def expands(layout):
    try:
        wk.expand(wk.validate(example(layout, 3), layout))
    except wk.InexactConversion:
        return False
    return True


def same_rows(first, second):
    frames = (each.frame.reset_index(drop=True) for each in (first, second))
    pd.testing.assert_frame_equal(*frames)


def rules(error):
    return [(each.rule, each.rows) for each in error.value.report.violations]


@pytest.mark.parametrize("layout", list(filter(expands, EVERY_LAYOUT)), ids=repr)
def test_filtering_commutes_with_expand(layout):
    data = wk.validate(example(layout), layout)
    for condition in ("x > 0", '(g == "a") | (x < -1)'):
        same_rows(wk.expand(data.filter(condition)), wk.expand(data).filter(condition))


@every_layout
def test_every_verb_leaves_valid_data_and_its_input_untouched(layout):
    frame = example(layout)
    data = wk.validate(frame, layout)
    result = (
        data.filter(frame.x > -1)
        .join(pl.DataFrame({"g": ["a"], "size_of_g": [7]}), "g", unmatched="drop")
        .assign(z=lambda rows: rows.x * 2)
        .select("z", "size_of_g")
    )
    assert (result.layout, result.covariates) == (layout, ("z", "size_of_g"))
    kept = (frame.x > -1) & (frame.g == "a")
    inside = result.frame if not layout.survey else result.frame[result.frame.u > 0]
    assert inside.z.equals(frame.x[kept] * 2)
    assert len(result) == (len(frame) if layout.survey else kept.sum())
    assert wk.check(result.to_polars(), layout)
    same_rows(data, wk.validate(example(layout), layout))


@designs
def test_a_subpopulation_keeps_the_design(design):
    layout = wk.Measurement("v", sampling=design)
    frame = example(layout)
    by_hand = frame.assign(**{name: frame[name] * (frame.x > 0) for name in design.weights})
    same_rows(wk.validate(frame, layout).filter("x > 0"), wk.validate(by_hand, layout))


@pytest.mark.parametrize(
    "mask",
    [
        [True, False, True],
        np.array([True, False, True]),
        pl.Series([True, False, True]),
        pd.Series([True, False, True], dtype="boolean"),
        pd.Series([False, True, True, False], [1, 2, 0, 9]),
    ],
)
def test_masks(mask):
    assert table(COUNTS, y=[1, 2, 3]).filter(mask).frame.y.tolist() == [1, 3]


@pytest.mark.parametrize("condition", ["x > 0", pd.array([True, None, None])])
def test_a_condition_must_decide_every_row_that_holds_a_record(condition):
    layout = wk.Count("y", frequency="f")
    with pytest.raises(wk.InvalidData) as error:
        table(layout, y=1, x=[1, None, None], f=[1, 0, 1]).filter(condition)
    assert rules(error) == [("decided-condition", (2,))]
    assert len(table(layout, y=1, x=[1, None, None], f=[1, 0, 0]).filter(condition)) == 1


@pytest.mark.parametrize("layout", [COUNTS, wk.Count("y", sampling="w")], ids=repr)
def test_a_filter_that_leaves_nothing_is_refused(layout):
    with pytest.raises(wk.InvalidData, match="has-records"):
        table(layout, y=[1, 2], w=1).filter("y > 5")


def test_assign_takes_columns_of_any_library():
    arm = pl.Series(["t", "c"], dtype=pl.Categorical)
    data = table(COUNTS, y=[1, 2]).assign(a=arm, b=range(2), self=None, c=pd.Series([6, 5], [1, 0]))
    assert data.frame.a.cat.categories.tolist() == ["c", "t"]
    assert data.frame[["b", "c"]].to_numpy().tolist() == [[0, 5], [1, 6]]


def test_a_join_keeps_the_rows_their_order_and_their_labels():
    frame = pd.DataFrame({"y": 1, "a": pd.Categorical([*"qpq"]), "b": [1, 1, 2]}, index=[4, 4, 0])
    other = pd.DataFrame({"a": [*"pqqr"], "b": [1.0, 2, 1, 1], "id": [10, 20, 30, 40]})
    result = wk.validate(frame, COUNTS).join(other, ["a", "b"]).frame
    pd.testing.assert_frame_equal(result, frame.assign(id=[30, 10, 20]))


def test_a_repeated_key_is_refused():
    with pytest.raises(wk.InvalidData, match='"shop"') as error:
        table(COUNTS, y=1, shop=[1, 2]).join(pd.DataFrame({"shop": [2, 1, 2], "z": 0}), "shop")
    assert rules(error) == [("distinct-key", (0, 2))]


@pytest.mark.parametrize("on", ["shop", ["shop", "one"]])
def test_rows_without_a_match(on):
    data = table(wk.Count("y", frequency="f"), y=1, f=[1, 1, 1, 0], shop=[1, 2, None, 3], one=1)
    other = pd.DataFrame({"shop": [1, None, None], "one": 1, "id": 2**60 + 1})
    other = other.drop(columns="one") if on == "shop" else other
    with pytest.raises(wk.InvalidData) as error:
        data.join(other, on)
    assert rules(error) == [("matched-key", (1, 2))]
    assert data.join(other, on, unmatched="missing").frame.id.tolist() == [2**60 + 1, *[pd.NA] * 3]
    assert data.join(other, on, unmatched="drop").frame.id.tolist() == [2**60 + 1]


def test_keys_of_another_type_never_pass_for_missing():
    with pytest.raises(wk.InvalidData, match="no key matches"):
        table(COUNTS, y=1, k=[1]).join(pd.DataFrame({"k": ["1"], "z": 0}), "k", unmatched="missing")


EXACT = {"solver": "newton-cholesky", "tol": 1e-12}
LEARNERS = {
    "trials": LogisticRegression(C=np.inf, **EXACT),
    "counts of events": TweedieRegressor(power=1, alpha=0, **EXACT),
    "measured values": LinearRegression(),
}


@pytest.mark.parametrize(
    "layout", [each for each in EVERY_LAYOUT if each.record_type.noun in LEARNERS], ids=repr
)
def test_a_model_fitted_through_sklearn_has_our_coefficients(layout):
    data = wk.validate(example(layout, 60), layout).select("x").filter("x > -1")
    model = LEARNERS[layout.record_type.noun].fit(*data.to_sklearn())
    ours = wk.fit(data, "x").coef
    np.testing.assert_allclose([np.ravel(model.intercept_)[0], model.coef_.item()], ours, atol=1e-7)


def test_amounts_fitted_through_sklearn_have_our_coefficients():
    layout = wk.Amount("v", exposure="t", frequency="f")
    data = wk.validate(example(layout, 60), layout).select("x")
    model = TweedieRegressor(power=1.5, alpha=0, **EXACT).fit(*data.to_sklearn())
    ours = wk.fit(data, "x", family=wk.families.Tweedie(power=1.5)).coef
    np.testing.assert_allclose([model.intercept_, model.coef_.item()], ours, atol=1e-7)


def test_outcomes_and_amounts_for_sklearn():
    groups = table(
        wk.Multinomial(GRADES, frequency="f"), x=[5, 6], low=[2, 0], mid=0, high=1, f=[3, 1]
    )
    for data in (groups, wk.convert(groups, wk.Categorical("mark", levels=GRADES, frequency="f"))):
        covariates, y, weight = data.to_sklearn()
        assert list(zip(covariates.x, y, weight, strict=True)) == [(5, 0, 6), (5, 2, 3), (6, 2, 1)]
    costs = table(wk.Amount("cost", exposure="t", frequency="f"), cost=[7.5, 0], t=[2.5, 0], f=2)
    assert [each.tolist() for each in costs.to_sklearn()[1:]] == [[3], [5]]


@every_layout
def test_missing_rows_are_set_aside_and_counted(layout):
    frame = example(layout)
    frame = frame[frame[layout.columns[0]].notna()].reset_index(drop=True)
    lacking = frame.index.isin([0, 7]) & (wk.validate(frame, layout)._records.informative())
    gappy = frame.assign(**{layout.columns[0]: frame[layout.columns[0]].mask(lacking)})
    assert 'missing="drop"' in str(wk.check(gappy, layout))
    expected = wk.validate(frame, layout).filter(~lacking)
    for given in (gappy, pl.from_pandas(gappy)):
        data = wk.validate(given, layout, missing="drop")
        assert (data.n_dropped, len(data)) == (lacking.sum(), len(expected))
        for ours, theirs in zip(data.to_sklearn(), expected.to_sklearn(), strict=True):
            assert ours.tolist() == theirs.tolist() if ours.ndim == 1 else ours.equals(theirs)
    assert "with a missing value" in repr(data)


def test_only_what_is_missing_is_set_aside():
    frame = pd.DataFrame({"y": [None, 1, 9, 2], "n": [-1, None, 3, 3], "x": None})
    report = wk.check(frame, wk.Binomial("y", trials="n"), missing="drop")
    assert (report.n_dropped, report.broken.tolist()) == (2, [True, True, True, False])
    assert '1 of 4 rows breaks the rule "successes-at-most-trials"' in str(report)
    assert "row 2: y = 9" in str(report)


def test_blocks_add_up_what_they_set_aside():
    blocks = [pd.DataFrame({"y": y}) for y in ([1, None], [None, None], [2])]
    reports, parts = zip(*(check_block(b, COUNTS, missing="drop") for b in blocks), strict=True)
    report = wk.Report.merge(reports)
    assert (report.ok, report.n_rows, report.to_dict()["n_dropped"]) == (True, 5, 3)
    assert [len(part) for part in parts] == [1, 0, 1]


@designs
def test_a_surveys_bad_rows_stay_in_the_design(design):
    layout = wk.Count("k", sampling=design)
    frame = example(layout)
    spoilt = frame.assign(k=frame.k.mask(frame.index == 2, -1), u=frame.u.mask(frame.index == 5))
    report = wk.check(spoilt, layout)
    with pytest.warns(UserWarning, match="set_aside"):
        assert report.valid.sum() == 28
    data = wk.validate(report.set_aside(spoilt), layout)
    expected = wk.validate(frame, layout).filter(~frame.index.isin([2, 5]))
    assert data.frame.drop(columns="k").equals(expected.frame.drop(columns="k"))
    assert wk.fit(data, "x").se.equals(wk.fit(expected, "x").se)


def test_a_row_cannot_stay_in_a_design_without_its_stratum():
    layout = wk.Count("k", sampling=CLUSTERED)
    frame = example(layout)
    report = wk.check(frame.assign(region=frame.region.shift()), layout, missing="drop")
    assert [(each.rule, each.rows) for each in report.violations] == [("not-missing", (0,))]


@pytest.mark.parametrize("verb", [wk.aggregate, wk.compress, wk.describe])
def test_a_list_inside_the_names_of_columns_is_refused(verb, beetles):
    with pytest.raises(wk.InvalidLayout, match="name of a column, not a list"):
        verb(beetles, by=[["dose"]])


def test_a_key_that_is_named_twice_counts_once(beetles):
    doses = beetles.frame[["dose"]].assign(rank=range(8))
    assert beetles.join(doses, on=["dose", "dose"]).frame["rank"].tolist() == list(range(8))


def test_a_series_made_from_the_rows_for_sklearn_finds_its_own_rows():
    frame = pd.DataFrame({"y": [0, 1, 1], "x": [0.2, 0.9, 0.6]}).sort_values("x")
    data = wk.validate(frame, wk.Bernoulli("y"))
    assert data.assign(z=data.to_sklearn()[0]["x"]).frame["z"].tolist() == [0.2, 0.6, 0.9]


def test_a_series_that_could_go_by_label_or_by_position_is_refused():
    frame = pd.DataFrame({"y": [0, 1, 1], "x": [3.0, 1.0, 2.0]})
    data = wk.validate(frame.sort_values("x"), wk.Bernoulli("y"))
    with pytest.raises(wk.InvalidLayout, match="either way"):
        data.assign(again=frame.x)
    assert data.assign(again=frame.x.loc[data.frame.index]).frame.again.tolist() == [1, 2, 3]


@pytest.mark.filterwarnings("error")
def test_each_assigned_function_sees_the_columns_before_it():
    data = wk.validate(pd.DataFrame({"c0": [0, 1], "x": 5, "y": 1}, index=[7, 7]), wk.Count("y"))
    steps = {f"c{i}": lambda frame, i=i: frame[f"c{i - 1}"] + 1 for i in range(1, 120)}
    frame = data.assign(x="new", **steps).frame
    assert list(frame) == ["c0", "x", "y", *steps]
    assert (frame["c119"].tolist(), frame["x"].tolist()) == ([119, 120], ["new", "new"])
