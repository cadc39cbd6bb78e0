"""Choosing a response, and the other verbs, on `Rows`."""

import pandas as pd
import pytest

import weightkinds as wk

CLICKS = wk.Binomial("clicks", trials="visits")
METRICS = wk.Rows({"ctr": CLICKS, "sales": wk.Amount("sales", exposure="visits")}, frequency="f")
DAYS = pd.DataFrame(
    {"arm": list("aab"), "visits": 9, "clicks": [1, 2, 3], "sales": [0, 4.5, 2], "f": [1, 2, 1]}
)


def test_a_response_has_the_weight_and_not_the_other_responses():
    chosen = wk.validate(DAYS, METRICS).response("ctr")
    assert chosen.layout == wk.Binomial("clicks", trials="visits", frequency="f")
    pd.testing.assert_frame_equal(chosen.frame, DAYS.drop(columns="sales"))


def test_a_declared_response_is_validated():
    data = wk.validate(DAYS.assign(y=[1, None, 0]), wk.Rows(frequency="f"))
    with pytest.raises(wk.InvalidData, match="not-missing"):
        data.response(wk.Bernoulli("y"))
    chosen = data.response(wk.Bernoulli("y"), missing="drop")
    assert (chosen.frame["y"].tolist(), chosen.n_dropped, len(data)) == ([1, 0], 1, 3)


def test_a_survey_keeps_the_rows_that_lack_the_response():
    data = wk.validate(DAYS.assign(y=[1, None, 0]), wk.Rows(sampling="f"))
    assert data.response(wk.Bernoulli("y"), missing="drop").frame["f"].tolist() == [1, 0, 1]
    assert data.frame["f"].tolist() == [1, 2, 1]


def test_a_response_without_a_record_is_refused():
    layout = wk.Rows({"ctr": CLICKS, "orders": wk.Count("f")})
    with pytest.raises(wk.InvalidData, match="has-records"):
        wk.validate(DAYS.assign(visits=0, clicks=0), layout).response("ctr")


def test_a_dataset_of_one_response_has_only_that_one():
    data = wk.validate(DAYS, CLICKS)
    assert data.response("clicks").layout == CLICKS
    with pytest.raises(wk.InvalidLayout, match="Rows"):
        data.response(wk.Count("f"))


@pytest.mark.parametrize(
    "layout", [METRICS, wk.Rows(), wk.Rows(frequency="f"), wk.Rows(sampling="f")], ids=repr
)
def test_every_verb_works_on_rows(layout):
    data = wk.validate(DAYS, layout)
    arms = pd.DataFrame({"arm": ["a", "b"], "dose": [1, 2]})
    result = data.join(arms, "arm").assign(z=1).filter("dose == 1").select("z")
    assert (result.layout, result.covariates) == (layout, ("z",))
    assert result.to_polars().height == (3 if layout.survey else 2)
    assert repr(layout) in repr(result)
    assert len(layout.schema("polars").validate(data.to_polars())) == 3
    assert wk.check(data.to_polars().lazy(), layout)
    with pytest.raises(wk.InvalidData, match="has-records"):
        data.filter([False] * 3)
    with pytest.raises(wk.Unsupported, match="response"):
        data.to_sklearn()
