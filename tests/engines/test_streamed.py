"""A fit in passes, over a file or a Dask frame, is the fit in memory."""

import json
import time
from dataclasses import replace
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from tables import ATTRIBUTES, assert_same

import weightkinds as wk
import weightkinds.dask

# Sorted, so that most partitions lack some levels, strata and clusters.
FRAME = (
    pd.read_csv(Path(__file__).parents[1] / "reference" / "families.csv")
    .assign(
        time=lambda d: 1.7e9 + 100 * d.x,
        hit=lambda d: 1 * (d.k > 4),
        gap=lambda d: d.x.where(d.g != "a"),
    )
    .sort_values(["g", "x"], ignore_index=True)
)
ONE_WORKER = {"n_workers": 1, "processes": False, "dashboard_address": "127.0.0.1:0"}
COUNTS, GROUPS = wk.Count("k", exposure="t", frequency="f"), wk.Binomial("s", trials="m")
GRADES = wk.Categorical("grade", levels=["poor", "fair", "good", "top"])
SITES = wk.Survey("pw", strata="stratum", cluster="site", population="sites")
REPLICATES = wk.Survey("pw", replicates=[f"w{r}" for r in range(1, 13)], scale=1 / 12)
TWO_REPLICATES = replace(REPLICATES, replicates=["w1", "w2"])
MODELS = [
    (COUNTS, "g * scale(x) + poly(m, 2)", {}),
    (COUNTS, "time + g + I(2 * time)", {"cov": "HC3", "offset": "v"}),
    (COUNTS, "gap", {"missing": "drop", "family": "negative_binomial", "cluster": "site"}),
    (GROUPS, "center(x) + g", {"family": "beta_binomial", "cov": "HC1"}),
    (GROUPS, "0 + g + x", {"link": "log"}),
    (wk.Amount("cost", exposure="t"), "x", {}),
    (wk.Measurement("v", precision="t"), "x + g", {"family": "gamma", "link": "inverse"}),
    (wk.Measurement("v"), "x", {"family": "inverse_gaussian", "dispersion": "ml"}),
    (wk.Summary("v", n="m", sd="t"), "x + g", {"cov": "HC2"}),
    (wk.Bernoulli("hit", sampling=SITES), "gap", {"missing": "drop"}),
    (wk.Bernoulli("hit", sampling=wk.Survey("pw", strata="g")), "x", {}),
    (wk.Count("k", sampling=REPLICATES), "x + g", {}),
    (GRADES, "x", {"cluster": "site"}),
    (replace(GRADES, ordered=True), "x + g", {"link": "probit"}),
    (wk.Measurement("v", sampling=TWO_REPLICATES), "1", {"family": "inverse_gaussian"}),
]
SHARED = [name for name in ATTRIBUTES if name not in ("score", "information")]


def partitions(frame):
    parts = [frame[:0], frame[:20], frame[20:21], frame[:0], frame[21:70], frame[70:]]
    return dd.from_delayed([dask.delayed(part) for part in parts], meta=frame[:0])


@pytest.fixture
def streaming(monkeypatch):
    """No rows are few enough to be kept, and a sample is a fraction of them."""
    monkeypatch.setattr("weightkinds.engines.cluster.MAX_CELLS_SENT", 0)
    monkeypatch.setattr("weightkinds.engines.engine.MAX_CELLS_HELD", 0)
    monkeypatch.setattr("weightkinds.glm.model.row_sample._SAMPLE_ROWS", 40)
    monkeypatch.setattr("weightkinds.io.parquet._CELLS_IN_A_BLOCK", 100)
    monkeypatch.setattr("weightkinds.io.text.delimited._BATCH_BYTES", 500)
    with dask.config.set(scheduler="synchronous"):
        yield


def assert_agrees(layout, terms, options):
    wanted = wk.fit(wk.validate(FRAME, layout), terms, **options)
    found = wk.dask.fit(partitions(FRAME), layout, terms, **options)
    assert_same(found, wanted, [*SHARED, "n_dropped"])
    new = FRAME.dropna()
    np.testing.assert_allclose(found.predict(new, level=0.9), wanted.predict(new, level=0.9), 1e-8)
    assert str(found).split("\n\n")[1] == str(wanted).split("\n\n")[1]


@pytest.mark.parametrize(("layout", "terms", "options"), MODELS, ids=str)
def test_passes_agree_with_memory(layout, terms, options, streaming):
    assert_agrees(layout, terms, options)


@pytest.mark.parametrize(
    ("layout", "terms", "options"), [*MODELS[::3], (GROUPS, "g", {"fitter": "firth"})], ids=str
)
def test_rows_that_are_few_are_fitted_after_one_pass(layout, terms, options):
    assert_agrees(layout, terms, options)


def test_a_cluster_of_two_processes_agrees(streaming):
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(host="127.0.0.1", **options):
        for model in (MODELS[0], MODELS[1], MODELS[9], MODELS[12]):
            assert_agrees(*model)


@pytest.mark.parametrize(("memory", "once"), [("64GB", True), (None, False)])
def test_a_cluster_with_room_reads_each_partition_once(memory, once, streaming, tmp_path):
    def read(start):
        with (tmp_path / str(start)).open("a") as log:
            log.write(".")
        return FRAME[start : start + 10]

    frame = dd.from_map(read, range(0, len(FRAME), 10), meta=FRAME[:0])
    with Client(memory_limit=memory, **ONE_WORKER):
        assert_same(
            wk.dask.fit(frame, GROUPS, "x"), wk.fit(wk.validate(FRAME, GROUPS), "x"), SHARED
        )
    assert ({log.read_text() for log in tmp_path.iterdir()} == {"."}) == once


def test_a_refused_fit_leaves_nothing_on_the_cluster(streaming):
    frame = dd.from_pandas(FRAME.assign(hit=1 * (FRAME.x > 1)), npartitions=3)
    with Client(**ONE_WORKER) as client:
        with pytest.raises(wk.NotEstimable) as refusal:
            wk.dask.fit(frame, wk.Bernoulli("hit"), "x")
        assert refusal.value.terms
        deadline = time.monotonic() + 20  # The scheduler hears of a release a moment later.
        while client.who_has() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not client.who_has()


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_the_command_streams_a_file(name, cli, streaming):
    wk.write(data := wk.validate(FRAME, COUNTS), name)
    line = f"fit {name} --count k --exposure t --frequency f --terms 'g + scale(x)' --cluster site"
    found = json.loads(cli(f"{line} --where 'm > 5' --save model.json --json").stdout)
    wanted = wk.fit(data.filter("m > 5"), "g + scale(x)", cluster="site")
    assert found["se"] == pytest.approx(wanted.se.to_dict(), rel=1e-8)
    assert_same(wk.load("model.json"), wanted, SHARED)


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("changes", "terms", "options"),
    [
        ({"k": -1}, "x", {}),
        ({"x": np.nan}, "x", {}),
        ({"x": -5}, "log1p(x)", {}),
        ({"x": -5}, "scale(log1p(x))", {}),
        ({"k": 0, "g": "z"}, "g", {}),
        ({"f": 1, "g": ["y", "z"]}, "g", {"cov": "HC3"}),
    ],
    ids=str,
)
def test_a_refusal_cites_the_rows_of_the_source(changes, terms, options, streams, request):
    if streams:
        request.getfixturevalue("streaming")
    frame = FRAME.assign(x=FRAME.x.round())
    for name, value in changes.items():
        frame.loc[[33, 85], name] = value
    with pytest.raises(wk.WeightKindsError, match="33") as wanted:
        wk.fit(wk.validate(frame, COUNTS), terms, **options)
    with pytest.raises(wanted.type) as found:
        wk.dask.fit(partitions(frame), COUNTS, terms, **options)
    assert str(found.value) == str(wanted.value)


def test_rows_are_cited_as_the_file_has_them_whatever_is_left_out(cli):
    FRAME.assign(x=FRAME.x.where(FRAME.index != 80)).to_parquet("t.parquet")
    assert "row 80:" in cli("fit t.parquet --count k --terms x --where 'g != \"a\"'").stderr


def test_knots_at_quantiles_are_refused_with_what_to_pass(streaming):
    with pytest.raises(wk.Unsupported, match="knots="):
        wk.dask.fit(partitions(FRAME), COUNTS, "bs(x, df=5)")
    assert_agrees(COUNTS, "bs(x, knots=[0.7, 1.3])", {})


def test_a_large_fit_takes_at_most_six_passes(monkeypatch):
    monkeypatch.setattr("weightkinds.engines.cluster.MAX_CELLS_SENT", 0)
    random, reads = np.random.default_rng(0), []
    frame = pd.DataFrame(random.normal(size=(400_000, 3)), columns=["a", "b", "c"])
    frame["y"] = random.binomial(1, 1 / (1 + np.exp(-frame.a)))

    def read(start):
        reads.append(start)
        return frame[start : start + 100_000]

    lazy = dd.from_map(read, range(0, len(frame), 100_000), meta=frame[:0])
    with dask.config.set(scheduler="synchronous"):
        str(wk.dask.fit(lazy, wk.Bernoulli("y"), "a + b + c"))
    assert reads.count(0) <= 6


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("link", ["logit", "probit"])
def test_the_short_cuts_of_a_large_fit_change_no_result(link, seed, monkeypatch):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(100_000, 3)), columns=["a", "b", "c"])
    frame["g"] = random.choice(list("pqr"), len(frame), p=[0.9, 0.098, 0.002])
    frame["y"] = random.binomial(1, 1 / (1 + np.exp(-frame.a)))
    data = wk.validate(frame, wk.Bernoulli("y"))
    quick = wk.fit(data, ".", link=link)
    monkeypatch.setattr("weightkinds.glm.model.batch.Patterns.sample", lambda *_: None)
    plain = wk.fit(data, ".", link=link)
    np.testing.assert_allclose(quick.coef, plain.coef, rtol=0, atol=1e-9)
    np.testing.assert_allclose(quick.se, plain.se, rtol=1e-8)
    assert quick.log_kernel == pytest.approx(plain.log_kernel, rel=1e-13)


@pytest.mark.parametrize("seed", range(4))
def test_a_large_fit_near_the_simpler_model_finds_the_same_top(seed, monkeypatch):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": random.normal(size=70_000)})
    data = wk.validate(frame.assign(y=random.poisson(np.exp(frame.x / 3))), wk.Count("y"))
    quick = wk.fit(data, "x", family="negative_binomial")
    monkeypatch.setattr("weightkinds.glm.model.batch.Patterns.sample", lambda *_: None)
    plain = wk.fit(data, "x", family="negative_binomial")
    assert 1 / quick.parameters["theta"] == pytest.approx(1 / plain.parameters["theta"], abs=1e-8)
    assert quick.log_likelihood == pytest.approx(plain.log_likelihood, rel=1e-13)
