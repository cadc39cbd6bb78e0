"""With replicate weights that are never 0, what one cluster determines has no standard error."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import hadamard

import weightkinds as wk

CLUSTER = np.repeat(np.arange(24), 15)
FACTORS = {
    "fay": 1 + np.repeat(hadamard(16)[1:13], 2, axis=0) * np.tile([0.5, -0.5], 12)[:, None],
    "sdr": 1 + (hadamard(32)[1:25] - hadamard(32)[2:26]) / 8**0.5,
}


def survey(factors, calibrated=False):
    """The level "solo" is in one cluster, and the level "pair" is in two."""
    random = np.random.default_rng(0)
    weight = random.uniform(20, 200, len(CLUSTER))
    replicates = factors[CLUSTER] * weight[:, None]
    cell = random.integers(0, 3, len(CLUSTER))
    if calibrated:
        for rows in (cell == 0, cell == 1, cell == 2):
            replicates[rows] *= weight[rows].sum() / replicates[rows].sum(axis=0)
    frame = pd.DataFrame(replicates.round()).add_prefix("r")
    design = wk.Survey("w", replicates=list(frame), scale=4 / factors.shape[1])
    frame = frame.assign(
        w=weight.round(),
        level=np.select([CLUSTER == 5, np.isin(CLUSTER, [8, 11])], ["solo", "pair"], "many"),
        x=random.normal(size=len(CLUSTER)),
        y=random.poisson(3, len(CLUSTER)),
        a=cell,
        b=random.integers(0, 2, len(CLUSTER)),
    )
    return wk.validate(frame, wk.Count("y", sampling=design))


@pytest.fixture(params=[(kind, cal) for kind in FACTORS for cal in (False, True)], ids=str)
def data(request):
    kind, calibrated = request.param
    return survey(FACTORS[kind], calibrated)


def test_a_fit_blanks_only_the_level_in_one_cluster(data):
    fit = wk.fit(data, "level + x")
    assert fit.se.index[fit.se.isna()].tolist() == ["level[T.solo]"]
    margins = fit.margins("level")
    assert margins.se.isna().tolist() == [False, False, True]
    assert "blank" in margins.text()
    assert fit.effect("level").p_value.isna().tolist() == [False, True]
    assert fit.margins().se.notna().all()


def test_the_coding_does_not_hide_it(data):
    frame = data.frame.assign(rest=(data.frame.level != "solo") * 1.0)
    fit = wk.fit(wk.validate(frame, data.layout), "rest + x")
    assert fit.se.isna().tolist() == [True, True, False]


def test_tables_blank_only_the_group_in_one_cluster(data):
    means = wk.describe(data, "x", by="level")
    medians = wk.quantiles(data, "x", at=0.5, by="level")
    assert means.se.isna().tolist() == [False, False, True]
    assert medians[["lower", "upper"]].iloc[2].isna().all()
    crossed = wk.crosstab(data, "a", "b", by="level")
    assert crossed.se.isna().tolist() == (crossed.level == "solo").tolist()
    for table in (means, medians, crossed):
        assert "one cluster" in " ".join(table.text().split())
    assert wk.totals(data, "x", by="level").se.gt(0).all()


def test_a_cluster_drawn_with_certainty_keeps_its_standard_error_of_0():
    factors = FACTORS["fay"].copy()
    factors[5] = 1
    means = wk.describe(survey(factors), "x", by="level")
    assert means.se.iloc[2] == pytest.approx(0, abs=1e-12)


def test_rescaling_the_survey_weights_alone_blanks_nothing_more(data):
    rescaled = wk.validate(data.frame.assign(w=data.frame.w / 20), data.layout)
    pd.testing.assert_series_equal(wk.fit(rescaled, "level").se, wk.fit(data, "level").se)
    means = wk.describe(rescaled, "x", by="level")
    assert means.se.isna().tolist() == [False, False, True]
