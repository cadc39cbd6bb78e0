from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from tables import LAYOUTS, frames, repeated, table

import weightkinds as wk
from weightkinds.conversion import random_split as drawing

COPIED = wk.Measurement("y", frequency="f")
DESIGN = wk.Survey("w", strata="h", cluster="psu")


def weights(data):
    """What each row counts for, by its label."""
    layout = data.layout
    name = layout.frequency or (layout.survey and layout.survey.weight)
    return data.frame[name] if name else pd.Series(1, data.frame.index)


def assert_add_up(parts, data):
    total = sum(weights(part).reindex(data.frame.index, fill_value=0) for part in parts)
    assert total.tolist() == weights(data).tolist()
    divided = data.layout.survey.weights if data.layout.survey else [data.layout.frequency]
    others = [name for name in data.frame if name not in divided]
    for part in parts:
        assert part.layout == data.layout
        assert wk.check(part.frame, part.layout)
        pd.testing.assert_frame_equal(part.frame[others], data.frame.loc[part.frame.index, others])


@pytest.mark.parametrize("layout", LAYOUTS, ids=repr)
@settings(max_examples=3)
@given(st.data(), st.integers(0, 99), st.sampled_from([None, "unit"]))
def test_the_parts_and_the_folds_add_up_to_the_data(layout, draw, seed, by):
    frame = draw.draw(frames(layout))
    frame = pd.concat([frame.assign(unit=unit) for unit in range(3)], ignore_index=True)
    if layout.survey and layout.survey.cluster:
        frame[layout.survey.cluster] = frame.unit
    data = wk.validate(frame, layout)
    before = data.frame.copy()
    assert_add_up(wk.split(data, 0.4, by=by, seed=seed), data)
    pairs = wk.folds(data, 3, by=by, seed=seed)
    assert_add_up([test for _, test in pairs], data)
    for train, test in pairs:
        assert_add_up([train, test], data)
        units = [set(part.frame.unit[weights(part) > 0]) for part in (train, test)]
        assert not (by and units[0] & units[1])
    pd.testing.assert_frame_equal(data.frame, before)


def assert_follows(draws, chances):
    counts = Counter(draws)
    assert set(counts) <= set(chances)
    expected = np.array(list(chances.values())) * counts.total() / sum(chances.values())
    assert stats.chisquare([counts[each] for each in chances], expected).pvalue > 0.001


def test_a_split_of_copies_is_distributed_as_one_of_the_repeated_rows():
    data = table(COPIED, y=[0, 1, 2, 3], f=[3, 0, 1, 2])
    rows = repeated(data.frame, COPIED)
    chances = Counter(combinations(rows.frame.y, 2))
    random = np.random.default_rng(0)
    for form in (data, rows):
        tests = [wk.split(form, 1 / 3, seed=random)[1] for _ in range(400)]
        assert_follows([tuple(np.repeat(t.frame.y, weights(t))) for t in tests], chances)


@pytest.mark.parametrize("wanted", [4, 7])
def test_rounds_of_binomials_give_the_exact_law(wanted, monkeypatch):
    monkeypatch.setattr(drawing, "_DRAWN_SINGLY", 0)
    copies, random = np.array([5, 0, 2, 4]), np.random.default_rng(0)
    rows = np.repeat(np.arange(4), copies)
    chances = Counter(tuple(np.bincount(c, minlength=4)) for c in combinations(rows, wanted))
    draws = [tuple(drawing.draw_copies(random, copies, wanted)) for _ in range(4000)]
    assert_follows(draws, chances)


@pytest.mark.parametrize("unit", [10**12, 10**15])
def test_vast_frequencies_vary_as_a_sample_without_replacement_does(unit):
    copies, random = np.array([3 * unit, unit, 1]), np.random.default_rng(0)
    draws = np.array([drawing.draw_copies(random, copies, 2 * unit) for _ in range(2000)])
    assert (draws.sum(axis=1) == 2 * unit).all()
    spread = np.sqrt(2 * unit * 0.25 * 0.75 / 2)
    assert stats.kstest((draws[:, 1] - unit // 2) / spread, "norm").pvalue > 0.001
    assert_follows(draws[:, 2], {0: 1, 1: 1})


def test_sizes_are_exact_at_any_frequency():
    data = table(COPIED, y=[0, 1], f=[10**12, 3])
    assert [part.frame.f.sum() for part in wk.split(data, seed=0)] == [8e11 + 2, 2e11 + 1]
    sizes = [test.frame.f.sum() for _, test in wk.folds(data, 5, seed=0)]
    assert sizes == [2e11 + 1] * 3 + [2e11] * 2


def test_no_part_is_left_without_a_record():
    data = table(wk.Binomial("y", trials="n", frequency="f"), y=0, n=[0, 4, 0], f=[9, 2, 5])
    for share in (0.01, 0.99):
        for part in wk.split(data, share, seed=0):
            assert part.frame.f[part.frame.n > 0].tolist() == [1]


def test_a_seed_repeats_and_a_fold_is_the_same_each_time():
    data = table(COPIED, y=range(30), f=3)
    pairs = wk.folds(data, 4, seed=5)
    assert len(pairs) == 4
    for again in (pairs[-1], pairs[1:][2], wk.folds(data, 4, seed=5)[3]):
        pd.testing.assert_frame_equal(again[1].frame, list(pairs)[3][1].frame)
    assert not wk.folds(data, 4, seed=6)[3][1].frame.equals(pairs[3][1].frame)


def survey(design=DESIGN):
    """Four strata of three clusters of two rows. Clusters are numbered within their stratum."""
    row = np.arange(24)
    columns = {"y": row**2, "w": 1.5 + row, "h": row // 6, "psu": row // 2 % 3, "home": row}
    return table(wk.Measurement("y", sampling=design), **columns, r1=row, r2=2.0 * row)


@pytest.mark.parametrize("by", [None, "home"])
def test_a_survey_is_divided_by_its_clusters_within_strata(by):
    for train, test in wk.folds(survey(), 3, by=by, seed=1):
        assert len(train) == len(test) == 24
        held = test.frame[test.frame.w > 0]
        assert held.groupby(["h", "psu"]).size().tolist() == [2] * 4
        assert held.h.nunique() == 4


def test_every_cluster_is_as_likely_to_be_held_out():
    data, random = survey().frame[:10], np.random.default_rng(0)
    data = wk.validate(data, survey().layout)
    held = [wk.split(data, seed=random)[1].frame.w.idxmax() // 2 for _ in range(300)]
    assert_follows(held, dict.fromkeys(range(5), 1))


def test_units_that_span_clusters_tie_them_together():
    frame = survey().frame.assign(home=lambda t: np.where(t.h > 0, t.home, (t.home + 1) // 2 - 9))
    data = wk.validate(frame, survey().layout)
    assert sorted(
        (test.frame.w > 0).sum() for _, test in wk.folds(data, 10, by="home", seed=0)
    ) == [
        *[2] * 9,
        6,
    ]


def test_replicate_weights_follow_the_weight():
    data = survey(wk.Survey("w", replicates=["r1", "r2"], method="jk1"))
    train, test = (part.frame[["w", "r1", "r2"]] for part in wk.split(data, seed=0))
    pd.testing.assert_frame_equal(train + test, data.frame[["w", "r1", "r2"]])
    assert (test.w > 0).sum() == 5
    assert not test[test.w == 0].to_numpy().any()
