import itertools
import json
import os
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import weightkinds as wk
import weightkinds.dask

pytestmark = pytest.mark.xdist_group("cluster")

LAYOUT = wk.Binomial("y", trials="n", frequency="f")
RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "g": np.repeat(["b", "a", "c", None], 50),
        "level": pd.Categorical(np.repeat(["p", "q", "r", "s", "t"], 40)),
        "x": RANDOM.integers(3, size=200),
        "y": RANDOM.integers(4, size=200),
        "n": 3,
        "f": np.append(np.zeros(20, int), RANDOM.integers(3, size=180)),
    }
)
DATA = wk.validate(FRAME, LAYOUT)


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    # The workers' environment tries to switch Pandera off.
    switch = {"PANDERA_VALIDATION_ENABLED": "False"}
    with LocalCluster(n_workers=2, env=switch, **options) as cluster, Client(cluster) as client:
        yield client


def scattered(frame):
    """Partitions that are empty, that hold no record, and that each know only their own levels."""
    cuts = [0, 0, 20, *range(37, 200, 17), 200, 200]
    parts = [
        frame[a:b].assign(level=lambda t: t.level.cat.remove_unused_categories())
        for a, b in itertools.pairwise(cuts)
    ]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(
            [dask.delayed(part) for part in parts], meta=parts[0], verify_meta=False
        )


def test_reports_have_exact_counts_and_global_positions():
    assert wk.dask.check(scattered(FRAME), LAYOUT).ok
    for bad in (
        FRAME.assign(n=2, f=FRAME.f.mask(FRAME.index == 150)),
        FRAME.drop(columns="n"),
        FRAME.assign(f=0),
    ):
        report, wanted = wk.dask.check(scattered(bad), LAYOUT), wk.check(bad, LAYOUT)
        assert report == wanted
        assert (report.valid == wanted.valid).all()


@pytest.mark.parametrize("by", [None, [], ["g", "x"], "level"])
def test_pooling_equals_the_single_machine(by):
    pd.testing.assert_frame_equal(
        wk.dask.aggregate(scattered(FRAME), LAYOUT, by).frame, wk.aggregate(DATA, by).frame
    )


def test_measurements_pool_to_the_same_summary():
    frame, layout = (
        FRAME.assign(v=1e6 + RANDOM.normal(size=200)),
        wk.Measurement("v", frequency="f"),
    )
    wanted = wk.aggregate(wk.validate(frame, layout), "x").frame
    pd.testing.assert_frame_equal(
        wk.dask.aggregate(scattered(frame), layout, "x").frame, wanted, rtol=1e-9
    )


def test_after_compress_every_statistic_is_that_of_the_full_data():
    pd.testing.assert_frame_equal(
        wk.dask.compress(scattered(FRAME), LAYOUT).frame, wk.compress(DATA).frame
    )
    small, full = (
        wk.fit(d, "scale(x) + level", cov="HC3")
        for d in (wk.dask.compress(scattered(FRAME), LAYOUT, ["x", "level"]), DATA)
    )
    for name in ("coef", "se", "n_obs", "deviance", "bic"):
        np.testing.assert_allclose(getattr(small, name), getattr(full, name), rtol=1e-10)


def test_expand_and_convert_equal_the_single_machine():
    target = wk.Proportion("p", trials="n")
    for lazy, wanted in (
        (wk.dask.expand(scattered(FRAME), LAYOUT, id="copy"), wk.expand(DATA, id="copy")),
        (wk.dask.convert(scattered(FRAME), LAYOUT, target), wk.convert(DATA, target)),
    ):
        pd.testing.assert_frame_equal(
            lazy.compute().reset_index(drop=True), wanted.frame, check_categorical=False
        )


GRADES = wk.Categorical("y", levels=[3, 0, 1, 2], frequency="f")


@pytest.mark.parametrize(
    "layout",
    [
        GRADES,
        wk.Multinomial(["y", "n"], frequency="f"),
        wk.Amount("y", exposure="n", frequency="f"),
    ],
    ids=repr,
)
def test_outcomes_and_amounts_equal_the_single_machine(layout):
    data, frame = wk.validate(FRAME, layout), scattered(FRAME)
    for verb in ("aggregate", "compress"):
        pd.testing.assert_frame_equal(
            getattr(wk.dask, verb)(frame, layout, "g").frame, getattr(wk, verb)(data, "g").frame
        )
    rows = wk.dask.expand(frame, layout, id="copy").compute().reset_index(drop=True)
    pd.testing.assert_frame_equal(rows, wk.expand(data, id="copy").frame, check_categorical=False)


def test_a_survey_converts_with_its_whole_design():
    design = wk.Survey("f", cluster="level")
    source, target = wk.Measurement("y", sampling=design), wk.Measurement("v", sampling=design)
    rows = wk.dask.convert(scattered(FRAME), source, target).compute()
    assert rows.f.tolist() == FRAME.f.tolist()
    assert rows.level.tolist() == FRAME.level.tolist()


def test_a_fold_merges_partitions_in_order():
    def job(batches, head, max_cells):
        return batches.fold(lambda data: data.frame["id"], np.concatenate)

    with wk.scan(scattered(FRAME.assign(id=range(200))), LAYOUT).in_passes(job, None) as labels:
        assert labels.tolist() == list(range(200))


def test_partitions_are_bounded_even_within_one_row():
    frame = dd.from_pandas(pd.DataFrame({"y": [1_200_000], "n": [2_500_000]}), 1)
    rows = wk.dask.expand(frame, wk.Binomial("y", trials="n"))
    assert rows.map_partitions(len).compute().tolist() == [1_000_000, 1_000_000, 500_000]
    assert rows.y.sum().compute() == 1_200_000


def test_errors_cross_from_the_workers_whole():
    bad = FRAME.assign(y=FRAME.y.mask(FRAME.index == 150, 9))
    lazy = wk.dask.expand(scattered(bad), LAYOUT)
    for work in (lazy.compute, lambda: wk.dask.aggregate(scattered(bad), LAYOUT)):
        with pytest.raises(wk.InvalidData) as caught:
            work()
        assert caught.value.report == wk.check(bad, LAYOUT)
    with pytest.raises(wk.TooLarge, match='far are "id"'):
        wk.dask.compress(scattered(FRAME.assign(id=range(200))), LAYOUT, max_rows=12)
    with pytest.raises(wk.InexactConversion):
        wk.dask.expand(scattered(FRAME), wk.Measurement("y", precision="n"))


def test_the_command_line(cli, client):
    Path("in").mkdir()
    for part in range(12):
        FRAME[17 * part : 17 * part + 17].to_parquet(f"in/part.{part}.parquet", row_group_size=9)
    flags = "--successes Y --trials n --frequency f --json"
    remote = f"{flags} --scheduler {client.scheduler.address}"
    assert cli(f"check in {remote}").stdout == cli(f"check in {flags}").stdout
    for where in (flags, remote):
        fit = json.loads(cli(f"fit in {where} --terms 'x + level' --cov HC1").stdout)
        assert fit["se"] == pytest.approx(wk.fit(DATA, "x + level", cov="HC1").se.to_dict())
    for output, to, verb in (
        ("out", "expanded", wk.expand),
        ("out.parquet", "expanded", wk.expand),
        ("out.parquet", "aggregated", wk.aggregate),
    ):
        assert cli(f"convert in {output} {remote} --to {to}").exit_code == 0
        pd.testing.assert_frame_equal(
            wk.read(output).frame.rename(columns={"Y": "y"}), verb(DATA).frame
        )


def test_a_killed_worker_changes_nothing(tmp_path):
    marker = tmp_path / "killed"

    def die_once(partition):
        if 150 in partition.index and not marker.exists():
            marker.touch()
            os._exit(1)
        return partition

    frame = scattered(FRAME)
    pooled = wk.dask.aggregate(frame.map_partitions(die_once, meta=frame._meta), LAYOUT)
    assert marker.exists()
    pd.testing.assert_frame_equal(pooled.frame, wk.aggregate(DATA).frame)
