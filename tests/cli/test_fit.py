"""The flags of `fit` give what the arguments of `wk.fit` give."""

import json

import numpy as np
import pandas as pd
import pytest

import weightkinds as wk


@pytest.fixture
def frame(cli):
    random, rows = np.random.default_rng(0), np.arange(120)
    frame = pd.DataFrame({"x": random.normal(size=120), "firm": rows % 8, "w": 1 + rows % 5})
    frame = frame.assign(
        y=random.poisson(3, 120) * (frame.firm > 0), s=np.minimum(frame.firm, 4) // 2
    )
    frame.to_parquet("t.parquet")
    return frame


def assert_same_fit(result, fit):
    printed = json.loads(result.stdout)
    for name in ("coef", "se", "df"):
        wanted = getattr(fit, name).replace(np.inf, np.nan)
        pd.testing.assert_series_equal(
            pd.Series(printed[name], dtype=float), wanted, check_names=False
        )
    assert printed["n_dropped"] == fit.n_dropped


@pytest.mark.parametrize(
    "options",
    [
        {"terms": "x"},
        {"terms": "x", "cluster": "firm"},
        {"terms": "x", "cluster": "firm", "cov": "HC1"},
        {"terms": "x+C(firm)", "separated": "drop"},
    ],
    ids=str,
)
def test_options_and_degrees_of_freedom(cli, frame, options):
    flags = " ".join(f"--{name} {value}" for name, value in options.items())
    fit = wk.fit(wk.validate(frame, wk.Count("y")), **options)
    assert_same_fit(cli(f"fit t.parquet --count y {flags} --json"), fit)


@pytest.mark.parametrize(
    ("flags", "design"),
    [
        ("--cluster firm --df 5", {"cluster": "firm", "df": 5}),
        (
            "--strata one --cluster firm --lonely adjust",
            {"strata": "one", "cluster": "firm", "lonely": "adjust"},
        ),
        ("--replicates a --replicates b --scale 2", {"replicates": ["a", "b"], "scale": 2}),
        (
            "--replicates a --replicates b --scale 2 --scale 0.5",
            {"replicates": ["a", "b"], "scale": [2, 0.5]},
        ),
    ],
)
def test_the_details_of_a_survey(cli, frame, flags, design):
    frame = frame.assign(one=frame.firm == 0, a=frame.w + frame.x / 4, b=frame.w - frame.s / 4)
    frame.to_parquet("t.parquet")
    layout = wk.Count("y", sampling=wk.Survey("w", **design))
    result = cli(f"fit t.parquet --count y --sampling w {flags} --terms x --json")
    assert json.loads(result.stdout)["layout"] == layout.to_dict()
    assert_same_fit(result, wk.fit(wk.validate(frame, layout), "x"))


def test_a_fitter_with_settings_and_no_coefficients(cli, frame):
    pytest.importorskip("weightkinds_lightgbm")
    line = "fit t.parquet --count y --terms x+firm --fitter lightgbm --fitter-option"
    printed = json.loads(cli(f"{line} num_leaves=3 --save m.json --json").stdout)
    assert (printed["settings"]["num_leaves"], "coef" in printed) == (3, False)
    saved = wk.load("m.json")
    assert saved.settings["num_leaves"] == 3
    assert saved.predict(frame)[frame.firm == 0].mean() < saved.predict(frame).mean() / 2
    assert cli(f"{line} leafs=3").exit_code == 2
