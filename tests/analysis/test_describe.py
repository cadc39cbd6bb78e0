"""`describe` against repeated rows, NumPy and R."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tables import COVARIATES, DESIGN, LAYOUTS, UNWEIGHTED, repeated, role_columns, table

import weightkinds as wk

REFERENCE = Path(__file__).parents[1] / "reference"
QUARTILES = ["q1", "median", "q3"]
NUMBERS = ["n", "mean", "se", "sd", *QUARTILES]
SURVEYS = {
    "weights": wk.Survey("pw"),
    "strata": wk.Survey("pw", strata="stratum", population="people"),
    "clusters": wk.Survey("pw", strata="stratum", cluster="site", population="sites"),
    "replicates": wk.Survey("pw", replicates=[f"w{r}" for r in range(1, 13)], scale=1 / 12),
}


def example(layout, rows=60):
    random = np.random.default_rng(5)
    roles = role_columns(random, rows)
    return pd.DataFrame({name: roles[name] for name in layout.columns}).assign(
        x=np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows)),
        g=random.choice(["b", "a", "c", None], rows),
        arm=random.choice(["new", "old"], rows),
    )


def same(a, b):
    np.testing.assert_allclose(np.asarray(a, float), np.asarray(b, float), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("layout", UNWEIGHTED, ids=repr)
@pytest.mark.parametrize("by", [None, "arm"])
def test_a_frequency_is_repetition(layout, by):
    layout = replace(layout, frequency="f")
    frame = example(layout)
    found, wanted = (
        wk.describe(d, by=by) for d in (wk.validate(frame, layout), repeated(frame, layout))
    )
    pd.testing.assert_frame_equal(found, wanted, rtol=1e-9)


@pytest.mark.parametrize(
    "layout", [wk.Binomial("s", trials="m"), wk.Multinomial(["low", "mid", "high"])]
)
def test_groups_of_trials_are_their_trials(layout):
    data = wk.validate(example(layout), layout)
    same(*(wk.describe(each, by="arm")[NUMBERS] for each in (data, wk.expand(data))))


def test_plain_rows_give_what_pandas_gives():
    frame = example(wk.Measurement("v"))
    found = wk.describe(wk.validate(frame, wk.Measurement("v")), ["x", "g"], by="arm")
    for arm, rows in frame.groupby("arm"):
        ours = found[found.arm == arm]
        x, levels = rows.x, pd.get_dummies(rows.g.dropna())
        same(
            ours[NUMBERS].iloc[0],
            [x.count(), x.mean(), x.sem(), x.std(), *x.quantile([0.25, 0.5, 0.75])],
        )
        same(ours[NUMBERS[:4]][1:].T, [levels.sum(), levels.mean(), levels.sem(), levels.std()])
        assert ours.level.tolist() == [None, "a", "b", "c"]
        assert ours.missing.tolist() == [x.isna().sum(), *[rows.g.isna().sum()] * 3]


@pytest.mark.parametrize("groups", [1, 7, 900])
@pytest.mark.parametrize("shape", ["normal", "skewed", "half zeros", "few", "far", "constant"])
def test_quartiles_of_many_rows(shape, groups):
    random = np.random.default_rng(1)
    z, f = random.normal(size=20_000), random.integers(1, 4, 20_000)
    x = {"normal": z, "skewed": np.exp(9 * z), "half zeros": (z + 0.3).clip(0), "few": z.round()}
    x = (x | {"far": 1e9 + z, "constant": 0 * z + 0.1})[shape]
    g = random.integers(0, groups, len(z))
    found = wk.describe(table(wk.Measurement("x", frequency="f"), x=x, f=f, g=g), by="g")
    rows = pd.Series(x.repeat(f)).groupby(g.repeat(f))
    np.testing.assert_allclose(
        found[QUARTILES], rows.quantile([0.25, 0.5, 0.75]).unstack(), 1e-14, 1e-15
    )
    np.testing.assert_allclose(found.sd, rows.std(), 1e-6)
    found = wk.describe(table(wk.Measurement("x", sampling="w"), x=x, w=f / 10, g=g), by="g")
    wanted = [np.quantile(each, [0.25, 0.5, 0.75], method="inverted_cdf") for _, each in rows]
    np.testing.assert_array_equal(found[QUARTILES], wanted)


def test_a_summary_is_its_values_but_for_their_quartiles():
    data = wk.validate(example(wk.Measurement("v")).drop(columns="x"), wk.Measurement("v"))
    values, summary = wk.describe(data), wk.describe(wk.aggregate(data))
    same(summary[NUMBERS[:4]], values[NUMBERS[:4]])
    assert summary[QUARTILES].iloc[0].isna().all()
    assert "do not determine its quartiles" in repr(summary)


@pytest.mark.parametrize("role", ["precision", "variance"])
def test_a_precision_is_no_number_of_units(role):
    frame = example(layout := wk.Measurement("v", **{role: "w"}))
    plain = wk.validate(frame.drop(columns="w"), wk.Measurement("v"))
    same(wk.describe(wk.validate(frame, layout))[NUMBERS], wk.describe(plain)[NUMBERS])


def test_a_rate_is_a_ratio_of_totals():
    frame = example(layout := wk.Amount("cost", exposure="t"))
    found = wk.describe(wk.validate(frame, layout), ["cost", "arm"])
    same(
        found[["n", "exposure", "mean"]].iloc[0],
        [60, frame.t.sum(), frame.cost.sum() / frame.t.sum()],
    )
    sample = wk.validate(frame.assign(u=3), replace(layout, sampling="u"))
    same(found[NUMBERS], wk.describe(sample, ["cost", "arm"])[NUMBERS])


@pytest.mark.parametrize("layout", [each for each in LAYOUTS if each.survey], ids=repr)
@pytest.mark.parametrize("factor", [2, 0.1, 1e200])
def test_only_the_ratios_of_survey_weights_matter(layout, factor):
    frame = example(layout)
    scaled = frame.assign(**{name: frame[name] * factor for name in layout.survey.weights})
    same(*(wk.describe(wk.validate(each, layout), by="arm")[NUMBERS] for each in (frame, scaled)))


@pytest.mark.parametrize("name", SURVEYS)
def test_surveys_against_r(name):
    r = json.loads((REFERENCE / "description.json").read_text())[name]
    frame = pd.read_csv(REFERENCE / "families.csv")
    frame = frame.assign(old=frame.x > 1, gappy=frame.x.where(frame.m % 4 > 0))
    data = wk.validate(frame, wk.Measurement("v", sampling=SURVEYS[name]))
    counts = wk.validate(frame, wk.Count("k", exposure="t", sampling=SURVEYS[name]))
    found = {column: wk.describe(data, column) for column in ("v", "g", "gappy")} | {
        "by": wk.describe(data, "v", by="g"),
        "levels_by": wk.describe(data, "g", by="old").sort_values(["level", "old"]),
        "subset": wk.describe(data.filter("site > 2 and x > 0.5"), "v"),
        "rate": wk.describe(counts, "k"),
    }
    for job, ours in found.items():
        same(ours["mean"], r[job]["mean"])
        same(ours["se"], r[job]["se"])
    same(found["v"][["sd", *QUARTILES]].iloc[0], [r["v"]["sd"], *r["v"]["quartiles"]])


def test_an_error_that_the_design_cannot_give_is_blank_with_the_reason():
    layout = wk.Measurement("v", sampling=DESIGN)
    frame = example(layout)
    found = wk.describe(wk.validate(frame, layout), "v", by=["stratum", "psu"])
    assert found.se.isna().all()
    assert "in one cluster" in repr(found)
    found = wk.describe(
        wk.validate(frame.assign(psu=frame.psu * (frame.stratum == "east")), layout)
    )
    assert found.se.isna().all()
    assert found["mean"].notna().all()
    assert 'The stratum "west" of "stratum" has only one cluster' in repr(found)
    census = wk.validate(frame.assign(fpc=4), layout)
    assert (wk.describe(census, "v", by=["stratum", "psu"]).se == 0).all()


@pytest.mark.parametrize("kind", COVARIATES)
def test_any_type_is_a_variable_or_a_group(kind):
    data = table(wk.Count("y"), y=[1, 2, 6], c=COVARIATES[kind])
    assert wk.describe(data, "c").n.sum() == COVARIATES[kind].count()
    groups = wk.describe(data, by="c")
    assert groups.n @ groups["mean"] == 9
    assert groups.c.dtype == data.frame.c.dtype
    assert repr(groups)


def test_awkward_columns():
    ids = [f"p{n}" for n in range(200)]
    x = np.append(np.inf, np.full(199, np.nan))
    data = table(wk.Count("y", frequency="f"), y=1, f=[0] + [1] * 199, id=ids, x=x, mean="<b>\x1b")
    found = wk.describe(data, by="mean")
    assert found.n.tolist() == [199, 199, 0]
    assert found.missing.tolist() == [0, 0, 199]
    assert found.columns[0] == "mean_2"
    assert "199 levels" in repr(found)
    assert "\x1b" not in repr(found)
    assert "<b>" not in found._repr_html_()


def test_the_command(cli):
    Path("t.csv").write_text("y,w,Arm,x,other\n1,2,a,5,p\n4,1,a,,q\n3,1,b,7,r\n")
    line = "describe t.csv --value y --frequency w --variable x --by arm"
    first, second = json.loads(cli(f"{line} --json").stdout)["rows"]
    assert [first[key] for key in ("arm", "n", "missing", "mean")] == ["a", 2, 1, 5]
    assert second["se"] is None
    assert second["note"] in cli(line).stdout
    refused = cli("describe t.csv --value y --frequency w --by w --json")
    assert (refused.exit_code, json.loads(refused.stdout)["error"]) == (1, "Unsupported")


@pytest.mark.parametrize("rows", [1, 2, 7, 300_002])
@pytest.mark.parametrize("shape", ["normal", "sorted", "two values", "in step with the sample"])
def test_quartiles_of_plain_rows(shape, rows):
    z = np.random.default_rng(1).normal(size=rows)
    x = {"normal": z, "sorted": np.sort(z), "two values": np.sign(z)}
    x = x.get(shape, z + 9 * (np.arange(rows) % 10 == 0))
    found = wk.describe(table(wk.Measurement("x"), x=x))[QUARTILES].iloc[0]
    np.testing.assert_allclose(found, np.quantile(x, [0.25, 0.5, 0.75]), 1e-14, 1e-15)
