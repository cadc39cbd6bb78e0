"""The verbs on tables with no response, or several."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import GRADES, frames, repeated, sufficient_statistics, table

import weightkinds as wk

METRICS = {
    "ctr": wk.Binomial("s", trials="m"),
    "share": wk.Proportion("p", trials="m"),
    "events": wk.Count("k", exposure="t"),
    "cost": wk.Amount("cost", exposure="t"),
}
SINGLES = {
    "hit": wk.Bernoulli("hit"),
    "label": wk.Bernoulli("label", event="yes", nonevent="no"),
    "grade": wk.Categorical("grade", levels=GRADES),
    "v": wk.Measurement("v"),
    "w": wk.Measurement("w"),
    "k": wk.Count("k"),
}
FUNNEL = {"clicks": wk.Binomial("s", failures="r"), "orders": wk.Count("low", exposure="size")}
ONE = {"ctr": METRICS["ctr"]}
UNWEIGHTED = [wk.Rows(each) for each in (METRICS, SINGLES, FUNNEL, ONE)]
COPIED = [replace(each, frequency="f") for each in (*UNWEIGHTED, wk.Rows())]
DAYS = {"arm": [*"aabb"], "visits": [10, 10, 20, 5], "clicks": [1, 1, 4, 2], "orders": [1, 1, 0, 1]}
CTR, ORDERS = wk.Binomial("clicks", trials="visits"), wk.Binomial("orders", trials="clicks")
SHOP = wk.Rows({"ctr": CTR, "orders": ORDERS})


def label(layout):
    return "+".join([*layout.responses, layout.frequency or ""])


def assert_same_sums(first, second):
    ours, theirs = sufficient_statistics(first), sufficient_statistics(second)
    assert ours.keys() == theirs.keys()
    for key in ours:
        np.testing.assert_allclose(ours[key], theirs[key], rtol=1e-14)


@pytest.mark.parametrize("layout", UNWEIGHTED + COPIED[:-1], ids=label)
@settings(max_examples=4)
@given(st.data())
def test_aggregating_and_choosing_a_response_commute(layout, draw):
    data = wk.validate(draw.draw(frames(layout)), layout)
    pooled = wk.aggregate(data)
    assert wk.check(pooled.frame, pooled.layout)
    assert wk.equivalent(data, pooled)
    assert wk.aggregate(pooled).layout == pooled.layout
    for name in layout.responses:
        ours, wanted = pooled.response(name), wk.aggregate(data.response(name))
        names = dict(zip(ours.layout.columns, wanted.layout.columns, strict=True))
        assert ours.layout.renamed(names) == wanted.layout
        renamed = ours.frame.rename(columns=names)
        pd.testing.assert_frame_equal(renamed, wanted.frame, check_like=True, check_exact=True)


@pytest.mark.parametrize("layout", COPIED, ids=label)
@settings(max_examples=4)
@given(st.data())
def test_a_frequency_equals_repeated_rows(layout, draw):
    frame = draw.draw(frames(layout))
    data, rows = wk.validate(frame, layout), repeated(frame, layout)
    written_out = wk.convert(data, rows.layout).frame
    pd.testing.assert_frame_equal(written_out, rows.frame.reset_index(drop=True), check_like=True)
    for result in (rows, wk.compress(rows), wk.concat(wk.split(data, 0.5, seed=1))):
        assert wk.equivalent(data, result).same_records
    assert wk.equivalent(data, wk.expand(data))
    assert wk.equivalent(wk.concat([data, rows]), wk.concat([rows, rows]))
    assert not wk.equivalent(data, wk.concat([data, data]))
    ours, theirs = wk.aggregate(data).frame, wk.aggregate(rows).frame
    pd.testing.assert_frame_equal(ours, theirs.rename(columns={"frequency": "f"}), check_like=True)


def test_a_funnel_pools_every_step():
    pooled = wk.aggregate(table(SHOP, **DAYS))
    assert pooled.layout == SHOP
    assert pooled.frame.to_numpy().tolist() == [["a", 20, 2, 2], ["b", 25, 6, 1]]


def test_new_columns_are_shared_if_they_count_rows_and_else_named_for_their_response():
    yes_no = {"a": wk.Bernoulli("a"), "b": wk.Bernoulli("b")}
    values = {"height": wk.Measurement("h"), "mass": wk.Measurement("m")}
    data = table(wk.Rows(yes_no | values), a=[1, 0], b=1, h=[1, 3], m=[5, 5])
    wanted = {
        "a": 1,
        "b": 2,
        "h": 2,
        "m": 5,
        "trials": 2,
        "n": 2,
        "height_sd": 2**0.5,
        "mass_sd": 0,
    }
    assert wk.aggregate(data).frame.iloc[0].to_dict() == wanted
    arms = {"x": wk.Binomial("a", failures="b"), "y": wk.Binomial("c", failures="d")}
    pooled = wk.aggregate(table(wk.Rows(arms), a=[1], b=2, c=3, d=4)).frame
    assert pooled.iloc[0].to_dict() == {"a": 1, "c": 3, "x_trials": 3, "y_trials": 7}


def test_a_response_that_cannot_be_pooled_stops_the_whole_table():
    layout = wk.Rows({"a": wk.Count("a"), "b": wk.Measurement("b", precision="w")})
    with pytest.raises(wk.InexactConversion, match="precision"):
        wk.aggregate(table(layout, a=[1], b=2, w=3))


def test_a_table_of_only_a_frequency_keeps_its_size():
    people = wk.expand(table(wk.Rows(frequency="n"), n=[2, 3]))
    assert (len(people), len(wk.concat([people, people]))) == (5, 10)
    assert wk.compress(people).frame.to_dict("list") == {"frequency": [5]}


def test_the_trials_of_one_response_expand_and_those_of_several_do_not():
    one = wk.expand(table(wk.Rows({"ctr": CTR}), **DAYS))
    assert (one.layout, len(one)) == (wk.Rows({"ctr": wk.Bernoulli("clicks")}), 45)
    single = wk.Rows({"ctr": wk.Bernoulli("c"), "orders": wk.Bernoulli("o")}, frequency="f")
    for verb in (wk.expand, lambda data: wk.convert(data, single)):
        with pytest.raises(wk.InexactConversion, match="response"):
            verb(table(SHOP, **DAYS))


def test_single_trials_of_several_responses_make_a_round_trip():
    data = table(wk.Rows({"a": wk.Bernoulli("a"), "b": wk.Bernoulli("b")}), a=[1, 0], b=[0, 0])
    groups = wk.Rows({"b": wk.Binomial("y", trials="n"), "a": wk.Binomial("x", trials="n")})
    back = wk.convert(wk.convert(data, groups), data.layout)
    pd.testing.assert_frame_equal(back.frame, data.frame, check_like=True)


def test_each_response_converts_by_its_own_rules():
    shares = {"ctr": wk.Proportion("p", trials="n"), "orders": wk.Binomial("o", failures="left")}
    result = wk.convert(table(SHOP, **DAYS), wk.Rows(shares)).frame
    assert result.iloc[2].to_dict() == {"arm": "b", "p": 0.2, "n": 20, "o": 0, "left": 4}


@pytest.mark.parametrize(
    "target",
    [
        CTR,
        wk.Rows(),
        wk.Rows({"ctr": CTR}),
        wk.Rows({"ctr": CTR, "sales": ORDERS}),
        wk.Rows({"ctr": CTR, "orders": wk.Count("orders", exposure="clicks")}),
        wk.Rows({"ctr": CTR, "orders": wk.Binomial("orders", trials="visits")}),
    ],
    ids=repr,
)
def test_no_response_is_lost_invented_or_given_the_trials_of_another(target):
    with pytest.raises(wk.InexactConversion):
        wk.convert(table(SHOP, **DAYS), target)


def test_rows_with_one_response_say_what_its_layout_says():
    plain = table(replace(CTR, frequency="orders"), **DAYS)
    rows = wk.convert(plain, wk.Rows({"ctr": CTR}, frequency="orders"))
    pd.testing.assert_frame_equal(wk.convert(rows, plain.layout).frame, plain.frame)
    assert wk.equivalent(rows, plain).same_records
    assert len(wk.concat([rows, plain])) == len(wk.concat([plain, rows])) == 8


def test_a_verdict_names_the_response_that_differs():
    verdict = wk.equivalent(table(SHOP, **DAYS), table(SHOP, **DAYS | {"orders": [1, 1, 0, 2]}))
    assert not verdict
    assert verdict.reason.startswith('for "orders"')
    assert verdict.differences.arm.tolist() == ["b"]
    no_clicks = table(SHOP, **DAYS | {"clicks": 0, "orders": 0})
    assert wk.equivalent(no_clicks, wk.aggregate(no_clicks))


def test_concat_does_not_swap_the_success_of_a_response():
    def answers(event, nonevent):
        response = wk.Bernoulli("y", event=event, nonevent=nonevent)
        return table(wk.Rows({"a": response, "b": wk.Count("k")}), y=["yes"], k=1)

    with pytest.raises(wk.InexactConversion, match="taken for another"):
        wk.concat([answers("yes", "no"), answers("no", "yes")])


def test_a_survey_is_renamed_and_split_but_never_merged():
    responses = {"a": wk.Bernoulli("a"), "b": wk.Count("b")}
    layout = wk.Rows(responses, sampling=wk.Survey("w", cluster="c"))
    data = table(layout, a=[1, None, 0, 1], b=2, w=[2, 0, 3, 4], c=[*"ppqr"])
    renamed = wk.convert(data, layout.renamed({"w": "pw", "a": "y"}))
    wanted = data.frame.rename(columns={"w": "pw", "a": "y"})
    pd.testing.assert_frame_equal(renamed.frame, wanted, check_like=True)
    assert sum(test.frame.w for _, test in wk.folds(data, 3, seed=1)).tolist() == [2, 0, 3, 4]
    for verb in (wk.aggregate, wk.compress, wk.expand, lambda x: wk.convert(x, wk.Rows(responses))):
        with pytest.raises(wk.InexactConversion):
            verb(data)


ARMS = {"treated": wk.Binomial("s", trials="m"), "control": wk.Binomial("k", failures="size")}


@pytest.mark.parametrize("frequency", [None, "f"])
@pytest.mark.parametrize("target", [wk.Binomial("y", trials="n"), wk.Bernoulli("y")], ids=repr)
@settings(max_examples=4)
@given(st.data())
def test_each_level_of_a_stack_is_one_response(frequency, target, draw):
    layout = wk.Rows(ARMS, frequency=frequency)
    wide = wk.validate(draw.draw(frames(layout)), layout)
    long = wk.stack(wide, target, name="arm")
    assert long.layout == replace(target, frequency=frequency)
    assert long.frame.arm.cat.categories.tolist() == list(ARMS)
    for name in ARMS:
        level = long.filter(long.frame.arm == name).select(*wide.covariates)
        assert_same_sums(level, wide.response(name))


def test_a_stacked_survey_needs_a_design_that_keeps_each_respondent_together():
    waves = {"before": wk.Bernoulli("a"), "after": wk.Bernoulli("b")}
    columns = {"a": [1, 0], "b": [1, 1], "w": [2, 3], "id": [7, 8]}
    design = wk.Survey("w", cluster="id")
    long = wk.stack(table(wk.Rows(waves, sampling=design), **columns), wk.Bernoulli("y"))
    assert long.layout.survey == design
    assert long.frame[["y", "w", "id"]].T.to_numpy().tolist() == [
        [1, 1, 0, 1],
        [2, 2, 3, 3],
        [7, 7, 8, 8],
    ]
    with pytest.raises(wk.InexactConversion, match="cluster="):
        wk.stack(table(wk.Rows(waves, sampling="w"), **columns), wk.Bernoulli("y"))


@pytest.mark.parametrize(
    ("target", "name"),
    [
        (wk.Count("y", exposure="n"), "step"),
        (CTR, "arm"),
        (CTR, "visits"),
        (CTR, None),
        (SHOP, "x"),
    ],
)
def test_a_stack_that_would_lose_something_is_refused(target, name):
    with pytest.raises(wk.WeightKindsError):
        wk.stack(table(SHOP, **DAYS), target, name=name)
