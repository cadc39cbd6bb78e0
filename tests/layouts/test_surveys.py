import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tables import broken, table

import weightkinds as wk

DESIGN = wk.Survey("pw", strata="h", cluster="psu", population="fpc")
PLACES = {"h": ["a", "a", "b"], "psu": pd.to_datetime(["2020", "2021", "2022"]), "fpc": 9}
REPLICATES = [f"w{r}" for r in range(5)]


@pytest.mark.parametrize(
    ("options", "scale"),
    [
        ({"method": "jk1"}, 0.8),
        ({"method": "brr"}, 0.2),
        ({"method": "sdr"}, 0.8),
        ({"method": "bootstrap"}, 0.25),
        ({"scale": np.float32(0.5)}, 0.5),
        ({"method": "brr", "scale": 3}, 3),
    ],
)
def test_the_scale_of_replicates_survives_toml(options, scale):
    layout = wk.Count("y", sampling=wk.Survey("pw", replicates=pd.Index(REPLICATES), **options))
    survey = wk.Layout.from_toml(layout.to_toml()).survey
    assert (survey.variance_scale, survey.replicates) == (scale, tuple(REPLICATES))


def test_a_plain_weight_is_the_simplest_survey():
    layout = wk.Count("y", sampling="pw")
    assert (layout.sampling, layout.survey) == ("pw", wk.Survey("pw"))
    assert layout.to_dict() == {"kind": "count", "count": "y", "sampling": "pw"}
    assert wk.Count("y").survey is None


def test_a_design_keeps_its_labels_and_is_no_covariate():
    data = table(wk.Count("y", sampling=DESIGN), y=[1, 2, 3], pw=2.0, x=1, **PLACES)
    assert data.covariates == ("x",)
    assert data.layout.roles["sampling"] == "pw"
    assert data.layout.reserved_columns == {"y"}
    pd.testing.assert_frame_equal(data.frame[list(PLACES)], pd.DataFrame(PLACES))


@pytest.mark.parametrize("sampling", ["pw", DESIGN], ids=repr)
@pytest.mark.parametrize(
    ("make", "columns"),
    [
        (wk.Bernoulli, {"y": [1, None, 0]}),
        (wk.Bernoulli, {"y": pd.array([True, None, False], "boolean")}),
        (lambda y, **k: wk.Bernoulli(y, event="a", nonevent="b", **k), {"y": ["a", None, "b"]}),
        (lambda y, **k: wk.Categorical(y, levels=[3, 1, 2], **k), {"y": [1, None, 2]}),
        (lambda y, **k: wk.Count(y, exposure="t", **k), {"y": [1, None, 0], "t": 1}),
        (lambda y, **k: wk.Amount(y, exposure="t", **k), {"y": 2.5, "t": [1, None, 2]}),
        (wk.Measurement, {"y": [1.5, None, 0]}),
    ],
)
def test_a_value_may_be_missing_only_at_a_weight_of_0(make, columns, sampling):
    layout = make("y", sampling=sampling)
    assert broken(layout, pw=[2, 1, 0], **columns, **PLACES) == [("not-missing", (1,))]
    data = table(layout, pw=[2, 0, 3], **columns, **PLACES)
    records = layout.decode(data.frame)
    assert records.informative().tolist() == [True, False, True]
    assert records.unknown.tolist() == [False, True, False]
    assert np.isfinite(records.amount).all()
    assert data.frame.isna().sum().sum() == 1
    assert pd.isna(layout.encode(records)["y"]).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"pw": [1, -1, 0]}, ("non-negative", (1,))),
        ({"pw": [1, None, 0]}, ("not-missing", (1,))),
        ({"pw": 0}, ("has-records", ())),
        ({"h": ["a", "a", None]}, ("not-missing", (2,))),
        ({"psu": pd.arrays.ArrowExtensionArray(pa.array([1, 2, np.nan]))}, ("not-missing", (2,))),
        ({"fpc": [9, 9, 0]}, ("positive", (2,))),
        ({"y": [1, 1, -9]}, ("non-negative", (2,))),
    ],
)
def test_a_row_of_weight_0_still_needs_its_place_and_no_wrong_value(change, fault):
    columns = {"y": [1, 2, 3], "pw": [1, 1, 0], **PLACES} | change
    assert broken(wk.Count("y", sampling=DESIGN), **columns) == [fault]


def test_a_design_can_be_renamed_and_not_otherwise_changed():
    source = wk.Count("y", sampling=DESIGN)
    assert source.renamed({"h": "stratum"}).carried(source)["stratum"] == "h"
    assert wk.Count("k", sampling=wk.Survey("w")).carried(wk.Count("y", sampling="pw")) == {
        "k": "y",
        "w": "pw",
    }
    swapped = source.renamed({"h": "psu", "psu": "h"})
    for target in (swapped, wk.Count("y", sampling="pw"), wk.Count("y")):
        with pytest.raises(wk.InexactConversion, match="design"):
            target.carried(source)
