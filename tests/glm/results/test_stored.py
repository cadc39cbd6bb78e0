"""Files and models that release 0.2.0 wrote, against the numbers that it gave."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import weightkinds as wk

TESTS = Path(__file__).parents[2]
STORED = TESTS / "stored" / "version-1-release-0.2.0"
ANSWERS = json.loads((STORED / "answers.json").read_text())
FRAME = pd.read_csv(TESTS / "reference" / "families.csv").assign(lone=lambda d: d.site == 1)


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", ANSWERS["models"])
def test_a_model_gives_the_numbers_that_it_was_saved_with(name, saved_again, tmp_path):
    model, wanted = wk.load(STORED / f"{name}.json"), ANSWERS["models"][name]
    if saved_again:
        model.save(tmp_path / "model.json")
        model = wk.load(tmp_path / "model.json")
    np.testing.assert_allclose(model.table(), wanted["table"], rtol=1e-10)
    predictions = model.predict(FRAME.head(12), level=0.9)
    np.testing.assert_allclose(predictions, wanted["predictions"], rtol=1e-10)
    assert model.test("x").p_value == pytest.approx(wanted["p_value_of_x"], rel=1e-10)
    statistics = json.loads(json.dumps(model.to_dict()))
    for key, value in wanted["statistics"].items():
        # The table above has checked these, with NaN where JSON has null.
        if key not in ("coef", "se"):
            assert statistics[key] == value, key
    assert "Standard errors" in model.summary()


@pytest.mark.parametrize("name", ANSWERS["datasets"])
def test_a_dataset_and_its_layout_open_whole(name):
    data, wanted = wk.read(STORED / f"{name}.parquet"), ANSWERS["datasets"][name]
    assert data.layout == wk.Layout.from_toml((STORED / f"{name}.toml").read_text())
    assert json.loads(json.dumps(data.layout.to_dict())) == wanted["layout"]
    assert data.frame.astype(object).to_dict("list") == FRAME.to_dict("list")
    fit = wk.fit(data, "x")
    assert fit.coef.to_dict() == pytest.approx(wanted["coef"], rel=1e-8)
    assert fit.se.to_dict() == pytest.approx(wanted["se"], rel=1e-7)
