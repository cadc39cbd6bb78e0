from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import LAYOUTS, frames, sufficient_statistics

import weightkinds as wk

each_layout = pytest.mark.parametrize("layout", LAYOUTS, ids=repr)
GROUPS = (wk.Binomial, wk.Proportion, wk.Multinomial)


def assert_kept(data, result, before):
    after = sufficient_statistics(result)
    assert before.keys() == after.keys()
    # Only a Summary's mean and sd are rounded.
    tolerance = 1e-14 if isinstance(result.layout, wk.Summary) else 0
    for key in before:
        np.testing.assert_allclose(after[key], before[key], rtol=tolerance, atol=0)
    assert wk.check(result.frame, result.layout)
    for name in data.covariates:
        assert result.frame[name].dtype == data.frame[name].dtype
    assert "sampling" in data.layout.roles or wk.equivalent(data, result)


def claim(layout):
    """What no conversion may change."""
    roles = {"standard_error": "variance"}
    weights = {roles.get(role, role) for role in layout.roles}
    kept = {"exposure", "precision", "variance", "sampling"}
    weights = {role for role in weights if role.partition(".")[0] in kept}
    outcomes = len(layout.outcomes)
    return outcomes or layout.record_type, outcomes > 2 and layout.ordered, weights


@each_layout
@settings(max_examples=3)
@given(st.data())
def test_every_pair_of_layouts_converts_exactly_or_is_refused(layout, draw):
    frame = draw.draw(frames(layout))
    before = frame.copy()
    data = wk.validate(frame, layout)
    statistics = sufficient_statistics(data)
    for target in LAYOUTS:
        invents = isinstance(layout, wk.Summary) and isinstance(target, wk.Measurement)
        if claim(layout) != claim(target) or (invents and (frame["size"] > 1).any()):
            with pytest.raises(wk.InexactConversion):
                wk.convert(data, target)
        else:
            result = wk.convert(data, target)
            assert result.layout == target
            assert_kept(data, result, statistics)
    pd.testing.assert_frame_equal(frame, before)


@each_layout
@settings(max_examples=5)
@given(st.data())
def test_the_verbs_follow_the_conversion_table(layout, draw):
    data = wk.validate(draw.draw(frames(layout)), layout)
    roles = set(layout.roles)
    accuracy = bool(roles & {"precision", "variance", "standard_error"})
    indivisible = accuracy or bool(roles & {"exposure", "n"})
    refused = {wk.expand: indivisible and not layout.frequency, wk.aggregate: accuracy}
    statistics = sufficient_statistics(data)
    for verb in (wk.expand, wk.aggregate, wk.compress):
        if "sampling" in roles or refused.get(verb):
            with pytest.raises(wk.InexactConversion):
                verb(data)
        else:
            assert_kept(data, verb(data), statistics)


@pytest.mark.parametrize("layout", [each for each in LAYOUTS if isinstance(each, GROUPS)], ids=repr)
@settings(max_examples=10)
@given(st.data())
def test_a_round_trip_in_which_no_row_splits_is_the_identity(layout, draw):
    data = wk.validate(draw.draw(frames(layout)), layout)
    other = wk.Binomial("a", failures="b", frequency=layout.frequency)
    if len(layout.outcomes) > 2:
        other = replace(layout, counts=["a", "b", "c"], trials="all")
    back = wk.convert(wk.convert(data, other), layout).frame
    pd.testing.assert_frame_equal(back, data.frame.reset_index(drop=True), check_like=True)


@given(frames(layout := wk.Bernoulli("hit", frequency="f")))
def test_single_trials_do_not_split(frame):
    data = wk.validate(frame, layout)
    back = wk.convert(wk.convert(data, wk.Binomial("s", trials="m", frequency="f")), layout)
    pd.testing.assert_frame_equal(back.frame, frame.reset_index(drop=True), check_like=True)


@given(frames(copied := wk.Binomial("s", trials="m", frequency="f")))
def test_an_id_restores_groups_that_share_covariates(frame):
    data = wk.validate(frame, copied)
    groups = wk.aggregate(wk.expand(data, id="group")).frame.sort_values("group")
    copies = wk.convert(data, replace(copied, frequency=None)).frame
    copies = copies[copies.m > 0]
    assert groups["group"].tolist() == copies.index.tolist()
    restored = groups.drop(columns="group").rename(columns={"trials": "m"}).set_axis(copies.index)
    pd.testing.assert_frame_equal(restored, copies, check_like=True)
