"""Intervals, totals, quantiles and crosstabs against R, SciPy and the rows written out."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from tables import table

import weightkinds as wk

REFERENCE = Path(__file__).parents[1] / "reference"
ANSWERS = json.loads((REFERENCE / "tabulation.json").read_text())
FRAME = pd.read_csv(REFERENCE / "families.csv").assign(
    old=lambda frame: np.where(frame.x > 1, "yes", "no"),
    lone=lambda frame: frame.stratum.mask(frame.site == 1, 9),
    busy=lambda frame: frame.k > 2,
)
SURVEYS = {
    "weights": wk.Survey("pw"),
    "strata": wk.Survey("pw", strata="stratum", population="people"),
    "clusters": wk.Survey("pw", strata="stratum", cluster="site", population="sites"),
    "replicates": wk.Survey(
        "pw", replicates=[f"w{r}" for r in range(1, 13)], scale=[0.3, 0.35] * 6
    ),
    "adjust": wk.Survey("pw", strata="lone", cluster="site", lonely="adjust"),
    "average": wk.Survey("pw", strata="lone", cluster="site", lonely="average"),
}
ENDS = ["lower", "upper"]


def same(a, b, rtol=1e-9):
    np.testing.assert_allclose(np.asarray(a, float), np.asarray(b, float), rtol=rtol, atol=1e-12)


def survey(name, frame=FRAME):
    return wk.validate(frame, wk.Rows(sampling=SURVEYS[name]))


def all_tables(data, **options):
    return [
        wk.describe(data, ["v", "g"], level=0.8, **options),
        wk.totals(data, ["v", "g"], level=0.8, **options),
        wk.quantiles(data, "v", at=[0, 0.3, 0.5, 1], level=0.8, **options),
        cells := wk.crosstab(data, "g", "old", **options),
        cells.tests,
    ]


def figures(frame):
    return pd.DataFrame(frame).select_dtypes("number").reset_index(drop=True)


@pytest.mark.parametrize("rows", ["all", "part"])
@pytest.mark.parametrize("name", SURVEYS)
def test_surveys_against_r(name, rows):
    data, r = survey(name), ANSWERS[name][rows]
    means, totals, quantiles, cells, tests = all_tables(
        data if rows == "all" else data.filter("k > 2")
    )
    same(totals[["total", "se", *ENDS]], r["total"])
    same(means[[*ENDS, "deff"]].iloc[0], r["mean"])
    same(quantiles[["estimate", *ENDS]][1:3], r["quantile"])
    same(tests[["statistic", "df", "df_resid", "p_value"]].iloc[0], r["test"])
    same(cells.se, r["cell_se"])
    assert cells.test.p_value == tests.p_value.item()


@pytest.mark.parametrize("name", SURVEYS)
def test_fits_against_r(name):
    same(wk.fit(survey(name).response(wk.Measurement("v")), "x").se, ANSWERS[name]["fit"], 1e-7)


@pytest.mark.parametrize("name", SURVEYS)
def test_a_group_is_a_subpopulation(name):
    data = survey(name, FRAME.assign(busy=FRAME.busy & (FRAME.site != 1)))
    grouped = all_tables(data, by="busy")
    for value in (False, True):
        for whole, part in zip(
            grouped, all_tables(data.filter(data.frame.busy == value)), strict=True
        ):
            same(figures(whole[whole.busy == value]), figures(part))


@settings(max_examples=8)
@given(st.sampled_from(list(SURVEYS)), st.floats(-100, 100))
def test_rescaling_sampling_weights_changes_only_the_totals(name, exponent):
    factor = 10**exponent
    scaled = FRAME.assign(**{each: FRAME[each] * factor for each in SURVEYS[name].weights})
    for before, after in zip(
        all_tables(survey(name)), all_tables(survey(name, scaled)), strict=True
    ):
        after = figures(after)
        in_units = (
            ["total", "se", *ENDS] if "total" in after else after.columns.intersection(["count"])
        )
        after[in_units] /= factor
        same(after, figures(before), 1e-7)


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.integers(2, 30), st.sampled_from([None, "busy"]))
def test_frequencies_are_repeated_rows(seed, rows, by):
    random = np.random.default_rng(seed)
    frame = FRAME.sample(rows, random_state=random).assign(f=random.integers(0, 4, rows))
    frame = pd.concat(
        [frame.assign(v=frame.v.mask(frame.m < 8), g=frame.g.mask(frame.m > 12)), FRAME[:1]]
    )
    counted = wk.validate(frame, wk.Rows(frequency="f"))
    repeated = wk.validate(frame.take(np.repeat(range(len(frame)), frame.f)), wk.Rows())
    for a, b in zip(all_tables(counted, by=by), all_tables(repeated, by=by), strict=True):
        pd.testing.assert_frame_equal(pd.DataFrame(a), pd.DataFrame(b), rtol=1e-9)


def test_plain_rows_against_scipy():
    means, totals, quantiles, cells, _ = all_tables(wk.validate(FRAME, wk.Rows()))
    same(means[ENDS].iloc[0], stats.ttest_1samp(FRAME.v, 0).confidence_interval(0.8))
    same(totals.total, [FRAME.v.sum(), *FRAME.g.value_counts().sort_index()])
    same(quantiles.estimate, FRAME.v.quantile([0, 0.3, 0.5, 1]))
    counts = pd.crosstab(FRAME.g, FRAME.old)
    same(cells["count"], counts.stack())
    same(cells.row_share, pd.crosstab(FRAME.g, FRAME.old, normalize="index").stack())
    same(cells.column_share, pd.crosstab(FRAME.g, FRAME.old, normalize="columns").stack())
    wanted = stats.chi2_contingency(counts, correction=False)
    same([cells.test.statistic, cells.test.df, cells.test.p_value], [wanted[0], 2, wanted[1]])


@pytest.mark.parametrize("layout", [wk.Binomial("s", trials="m"), wk.Multinomial(["s", "r"])])
def test_groups_of_trials_are_their_trials(layout):
    grouped = wk.validate(FRAME[[*layout.columns, "g", "old", "x"]], layout)

    def tables(data):
        response = data.layout.response_columns[0]
        return [
            wk.describe(data, by="old", level=0.9),
            wk.totals(data, [response, "x", "g"]),
            wk.quantiles(data, "x"),
            wk.crosstab(data, "g", response, by="old")[["n", "share"]],
            wk.crosstab(data, response, "g").tests,
        ]

    for a, b in zip(tables(grouped), tables(wk.expand(grouped)), strict=True):
        same(figures(a), figures(b))


def test_a_share_of_0_or_1_has_a_real_interval():
    data = table(wk.Binomial("y", trials="n"), y=[0, 20], n=20, arm=["a", "b"], flag=[False, True])
    exact = [stats.binomtest(y, 20).proportion_ci(0.95) for y in (0, 20)]
    for column in ("y", "flag"):
        same(wk.describe(data, column, by="arm", level=0.95)[ENDS], exact)


def test_a_level_that_nobody_has_in_a_survey_has_a_real_interval_except_in_a_census():
    shares = wk.describe(survey("clusters"), "old", by="old", level=0.95).iloc[1]
    assert shares["mean"] == shares.lower == 0
    assert stats.binomtest(0, (FRAME.old == "no").sum()).proportion_ci().high < shares.upper < 0.3
    counts = wk.totals(survey("clusters"), "old", by="old")
    same(counts.upper[1], shares.upper * counts.total[0])
    drawn = FRAME.groupby("stratum").site.transform("nunique")
    census = wk.describe(survey("clusters", FRAME.assign(sites=drawn)), "old", by="old", level=0.95)
    same(census[ENDS], np.c_[census["mean"], census["mean"]])


def test_the_total_of_a_rate_is_its_events_and_that_of_a_level_its_exposure():
    data = wk.validate(FRAME[["k", "t", "g"]], wk.Count("k", exposure="t"))
    same(wk.totals(data, ["k", "g"]).total, [FRAME.k.sum(), *FRAME.groupby("g").t.sum()])
    assert "Poisson" in str(wk.describe(data))


def test_each_response_of_rows_has_its_own_units():
    responses = {"hits": wk.Binomial("s", trials="m"), "claims": wk.Count("k", exposure="t")}
    frame = FRAME[["s", "m", "k", "t", "g", "x"]]
    frame = frame.assign(m=frame.m * (frame.g != "a"), s=frame.s * (frame.g != "a"))
    data = wk.validate(frame, wk.Rows(responses))
    found = wk.describe(data, by="g").set_index("variable")
    assert found.index.tolist() == ["claims", "x", *["hits", "claims", "x"] * 2]
    for name, layout in responses.items():
        alone = wk.describe(data.response(name), layout.response, by="g")
        same(found.loc[name, ["n", "mean", "se"]], alone[["n", "mean", "se"]])
    same(found.loc["x", "mean"], frame.groupby("g").x.mean())
    assert "counted once per row" in str(wk.describe(data))


def test_a_plugins_records_are_asked_for_their_weight():
    @dataclass(frozen=True, kw_only=True)
    class Yields(wk.records.Records):
        noun = "yields"
        tonnes: np.ndarray
        hectares: np.ndarray
        amount = property(lambda self: self.tonnes)
        weight = property(lambda self: self.hectares)
        pooled = sufficient = log_constant = None

    @dataclass(frozen=True, repr=False)
    class Harvest(wk.Layout):
        kind, record_type, record = "harvest", Yields, "one field"
        tonnes: Annotated[str, wk.Role("The crop.", "non-negative")]
        hectares: Annotated[str, wk.Role("The area.", "positive")]
        aggregated = to_columns = story = None

        def to_records(self, tonnes, hectares):
            return Yields(tonnes=tonnes, hectares=hectares)

    frame = FRAME[["cost", "t", "x"]]
    ours, amounts = (
        wk.validate(frame, each) for each in (Harvest("cost", "t"), wk.Amount("cost", exposure="t"))
    )
    pd.testing.assert_frame_equal(
        pd.DataFrame(wk.describe(ours)), pd.DataFrame(wk.describe(amounts))
    )
    same(wk.describe(ours)["mean"][0], frame.cost.sum() / frame.t.sum())


def test_the_notes_say_what_is_assumed_and_who_is_left_out():
    frame = FRAME.assign(v=FRAME.v.mask(FRAME.m < 8))
    data = wk.validate(frame, wk.Measurement("v", sampling=SURVEYS["clusters"]), missing="drop")
    for found in all_tables(data)[:4]:
        notes = " ".join(found.round(2).notes)
        assert f"missing response or weight gave {(FRAME.m < 8).sum()} of the 90 rows" in notes
        assert 'the independent unit is each value of "site"' in notes


def test_a_lonely_stratum_leaves_the_estimates_and_says_why_there_is_no_more():
    data = wk.validate(FRAME, wk.Rows(sampling=replace(SURVEYS["adjust"], lonely=None)))
    means, totals, quantiles, cells, _ = all_tables(data)
    same(totals.total, wk.totals(survey("adjust"), ["v", "g"]).total)
    for found in (means, totals, quantiles):
        assert found[ENDS].isna().all(axis=None)
        assert "has only one cluster" in str(found)
    with pytest.raises(wk.Unsupported, match="has only one cluster"):
        _ = cells.test


def test_declared_degrees_of_freedom_set_the_intervals():
    for name in ("clusters", "replicates"):
        data = wk.validate(FRAME, wk.Measurement("v", sampling=replace(SURVEYS[name], df=3)))
        found = wk.totals(data, "v").iloc[0]
        same(found.upper - found.total, stats.t.ppf(0.975, 3) * found.se)
        assert wk.fit(data, "x").df_resid == 2


def test_the_commands_flags(cli):
    FRAME.to_csv("t.csv", index=False)
    data = survey("weights")

    def run(flags):
        return json.loads(cli(f"describe t.csv --sampling pw --json {flags}").stdout)

    means, totals, quantiles, cells, _ = all_tables(data)
    same(run("--variable v --level 0.8")["rows"][0]["deff"], means.deff[0])
    same(run("--variable v --totals --level 0.8")["rows"][0]["upper"], totals.upper[0])
    same(run("--variable v --quantile 0.3")["rows"][0]["estimate"], quantiles.estimate[1])
    same(run("--variable g --variable old --crosstab")["tests"][0]["p_value"], cells.test.p_value)
    for flags in ("--totals", "--variable v --crosstab", "--variable v --totals --quantile 0.5"):
        assert run(flags)["error"] == "InvalidOption"


def test_the_command_takes_one_response_of_several(cli):
    rows = wk.Rows({"hits": wk.Binomial("s", trials="m"), "claims": wk.Count("k", exposure="t")})
    wk.write(wk.validate(FRAME[["s", "m", "k", "t"]], rows), "t.parquet")
    for flags in ("--response hits", "--variable hits"):
        (row,) = json.loads(cli(f"describe t.parquet {flags} --json").stdout)["rows"]
        same(row["mean"], FRAME.s.sum() / FRAME.m.sum())
