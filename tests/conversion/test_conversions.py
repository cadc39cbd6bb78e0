import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tables import table

import weightkinds as wk

GROUPS, TRIALS = wk.Binomial("y", trials="n"), wk.Bernoulli("y")


def test_successes_come_first_within_a_source_row():
    data = table(
        wk.Binomial("y", trials="n", frequency="f"), y=[1, 2], n=[3, 2], f=[2, 1], x=["a", "b"]
    )
    rows = wk.expand(data, id="copy").frame
    assert rows.y.tolist() == [1, 1, 0, 0, 0, 0, 1, 1]
    assert rows["copy"].tolist() == [0, 1, 0, 0, 1, 1, 2, 2]
    assert "".join(rows.x) == "aaaaaabb"


def test_a_frequency_is_never_folded_into_trials():
    data = table(wk.Binomial("y", trials="n", frequency="f"), y=[8], n=[20], f=[3])
    assert wk.convert(data, GROUPS).frame.to_numpy().tolist() == [[8, 20]] * 3


def test_new_columns_never_overwrite_covariates():
    data = table(TRIALS, y=[1, 1], trials=["a", "a"], frequency=0, frequency_2=0)
    assert wk.aggregate(data).layout == wk.Binomial("y", trials="trials_2")
    assert wk.compress(data).layout.frequency == "frequency_3"
    with pytest.raises(wk.InexactConversion, match="would be lost"):
        wk.convert(data, wk.Binomial("y", trials="trials"))


def test_groups_come_in_order_of_first_appearance_with_missing_as_a_key():
    frame = wk.aggregate(table(TRIALS, y=[1, 0, 1, 1], x=["b", None, "a", None])).frame
    assert frame.fillna("missing").to_numpy().tolist() == [
        [1, "b", 1],
        [1, "missing", 2],
        [1, "a", 1],
    ]


@pytest.mark.parametrize(
    ("keys", "groups"),
    [
        (np.array([1, 1.0, True, "1", 1], object), 4),
        (pd.arrays.ArrowExtensionArray(pa.array([0.0, -0.0, None, np.nan])), 2),
        ([0.0, -0.0, 0.5], 2),
        ([0.0] * 200 + [0.5], 2),
        ([2**62, 2**62 + 1, -(2**62)], 3),
        (np.array([-128, 127] * 200, "int8"), 2),
    ],
)
def test_keys_are_equal_when_their_values_are(keys, groups):
    assert len(wk.aggregate(table(TRIALS, y=1, x=keys))) == groups


def test_grouping_many_blocks_of_many_keys_agrees_with_pandas():
    random, rows = np.random.default_rng(0), 1_200_000
    base = random.integers(3000, size=rows)
    frame = pd.DataFrame({f"k{i}": random.permutation(3000)[base] % (2000 + i) for i in range(7)})
    frame["text"] = (
        pd.Series(["a", "b", None], dtype="str").take(random.integers(3, size=rows)).array
    )
    keys = list(frame)
    frame["y"] = random.integers(2, size=rows)
    wanted = (
        frame.groupby(keys, sort=False, dropna=False).y.agg(y="sum", trials="size").reset_index()
    )
    pd.testing.assert_frame_equal(wk.aggregate(wk.validate(frame, TRIALS)).frame, wanted)


def test_expanding_many_blocks_agrees_with_repeat():
    random = np.random.default_rng(0)
    f = np.append(random.integers(0, 9, 100_000), 1_100_000)
    frame = pd.DataFrame({"y": random.normal(size=len(f)), "g": pd.Series(f).astype("str"), "f": f})
    rows = wk.expand(wk.validate(frame, wk.Measurement("y", frequency="f"))).frame
    wanted = frame.take(np.repeat(np.arange(len(f)), f)).drop(columns="f").reset_index(drop=True)
    pd.testing.assert_frame_equal(rows, wanted)


def test_a_summary_of_values_near_1e9_keeps_its_sd():
    noise = np.random.default_rng(0).integers(-1000, 1000, 5000) / 1024
    data = table(wk.Measurement("y"), y=1e9 + noise, g=np.arange(5000) % 7)
    assert wk.aggregate(data, []).frame.sd.item() == pytest.approx(noise.std(ddof=1), rel=1e-13)
    assert wk.equivalent(data, wk.aggregate(data))
    assert wk.equivalent(data, wk.aggregate(wk.aggregate(data), []), on=[])


def test_totals_are_exact_up_to_the_limit():
    assert wk.aggregate(table(GROUPS, y=[1, 1], n=[2**53 - 1, 1])).frame.n.item() == 2**53
    for data in (
        table(GROUPS, y=[1, 1], n=[2**53, 1]),
        table(GROUPS, y=1, n=[2**53] * 2048),
        table(wk.Binomial("y", trials="n", frequency="f"), y=[1], n=[2**32], f=[2**32]),
    ):
        for verb in (wk.aggregate, wk.expand):
            with pytest.raises(wk.TooLarge, match=r"2\^53"):
                verb(data)


@pytest.mark.parametrize("columns", [{"n": [10**13]}, {"n": [10**8], "note": ["x" * 100_000]}])
def test_an_expansion_too_large_is_refused_before_allocating(columns):
    data = table(GROUPS, y=[1], **columns)
    tracemalloc.start()
    with pytest.raises(wk.TooLarge, match=f"{columns['n'][0]:,} rows"):
        wk.expand(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7


def test_compress_by_keeps_the_records_and_only_those_covariates():
    data = table(TRIALS, y=[1, 0, 1], frequency=[7, 8, 9], x="a")
    assert wk.compress(data, by="x").frame.to_dict("list") == {
        "y": [1, 0],
        "x": ["a", "a"],
        "frequency": [2, 1],
    }
