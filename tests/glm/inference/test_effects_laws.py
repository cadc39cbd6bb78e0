"""What must leave margins, effects and tests unchanged, and their slow, obvious versions."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import GRADES, repeated

import weightkinds as wk

seeded = given(seed=st.integers(0, 2**32))
few = settings(max_examples=3, deadline=None, derandomize=True)
GROUPS = wk.Binomial("s", trials="m")


def rows(seed, size=72):
    random = np.random.default_rng(seed)
    m, x = random.integers(2, 9, size), random.integers(0, 9, size) / 4
    frame = pd.DataFrame({"x": x, "g": np.resize(list("abc"), size), "m": m})
    frame[GRADES] = random.multinomial(m, [0.3, 0.3, 0.4])
    return frame.assign(
        h=np.resize(["u", "u", "v", "v"], size),
        site=random.integers(12, size=size),
        s=random.binomial(m, random.beta(2 + x, 3)),
        k=random.negative_binomial(2, 0.3, size),
        cost=random.gamma(2, size=size) * random.poisson(1, size),
        v=random.gamma(9, 1 + x),
        t=random.integers(1, 9, size) / 4,
        f=random.integers(1, 4, size),
    )


def averages(fit):
    return [
        fit.margins(),
        fit.margins("g", by="h"),
        fit.effect("g", scale="ratio", at={"x": [0.5, 1]}),
        fit.effect("x"),
    ]


def results(fit):
    return [*averages(fit), fit.anova()[["statistic", "df", "p_value"]], [fit.test("g").p_value]]


def assert_all_same(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, rtol=2e-6, atol=1e-8, equal_nan=False)


@few
@seeded
@pytest.mark.parametrize(
    ("layout", "weighted"),
    [
        (GROUPS, wk.Bernoulli("s", frequency="n")),
        (wk.Multinomial(GRADES), wk.Categorical("y", levels=GRADES, frequency="n")),
    ],
    ids=repr,
)
def test_grouped_weighted_and_expanded_agree(layout, weighted, seed):
    data = wk.validate(rows(seed), layout)
    forms = data, wk.convert(data, weighted), wk.expand(data)
    first, *others = (results(wk.fit(form, "x * g")) for form in forms)
    for other in others:
        assert_all_same(first, other)


@settings(few, max_examples=1)
@seeded
@pytest.mark.parametrize(
    ("layout", "options"),
    [
        (GROUPS, {"cov": "HC3", "link": "cloglog"}),
        (GROUPS, {"family": "beta_binomial"}),
        (GROUPS, {"dispersion": "pearson"}),
        (GROUPS, {"fitter": "firth"}),
        (wk.Count("k", exposure="t"), {"family": "negative_binomial", "cluster": "site"}),
        (wk.Amount("cost", exposure="t"), {"family": wk.families.Tweedie(1.5)}),
        (wk.Measurement("v", precision="t"), {"family": "gamma", "dispersion": "ml"}),
        (wk.Summary("v", n="m", sd="t"), {}),
        (wk.Multinomial(GRADES, ordered=True), {"link": "probit"}),
    ],
    ids=repr,
)
def test_frequency_is_repetition(layout, options, seed):
    frame, layout = rows(seed), replace(layout, frequency="f")
    short, long = (
        wk.fit(data, "x + g", **options)
        for data in (wk.validate(frame, layout), repeated(frame, layout))
    )
    assert_all_same(results(short), results(long))
    if "fitter" not in options:
        assert_all_same([short.influence().loc[long.data.frame.index]], [long.influence()])
    if short.inference.method.errors == "model-based":
        assert_all_same(*([fit.conf_int(method="profile")] for fit in (short, long)))


@few
@seeded
@pytest.mark.parametrize(
    "layout", [wk.Measurement("v", precision="t"), wk.Count("k", sampling="t")], ids=repr
)
def test_doubling_a_precision_or_a_sampling_weight_changes_nothing(layout, seed):
    frame = rows(seed)
    fits = [
        wk.fit(wk.validate(frame.assign(t=times * frame.t), layout), "x * g", link="log")
        for times in (1, 2)
    ]
    assert_all_same(*([*results(fit), fit.influence()] for fit in fits))


@few
@seeded
@pytest.mark.parametrize("cov", ["model", "HC1"])
def test_a_coding_changes_no_margin_and_no_test(cov, seed):
    data = wk.validate(rows(seed), GROUPS)
    codings = ["g", 'C(g, contr.treatment("c"))', "C(g, contr.sum)", "C(g, contr.helmert)"]
    fits = [wk.fit(data, f"x * {coding}", cov=cov) for coding in codings]
    first, *others = ([f.margins("g"), f.effect("x", by="g"), f.anova()["p_value"]] for f in fits)
    for other in others:
        assert_all_same(first, other)
    assert fits[1].effect("g").index.tolist() == ["a", "b"]


@few
@seeded
@pytest.mark.parametrize("ordered", [False, True])
def test_two_outcomes_are_the_binomial(ordered, seed):
    frame = rows(seed).assign(r=lambda d: d.m - d.s)
    two, one = (
        wk.fit(wk.validate(frame, layout), "x + g")
        for layout in (wk.Multinomial(["r", "s"], ordered=ordered), GROUPS)
    )
    assert_all_same([table[1::2] for table in averages(two)], averages(one))
    ours, theirs = (
        [*results(fit)[4:], fit.influence(), fit.conf_int(method="profile")[1:]]
        for fit in (two, one)
    )
    assert_all_same(ours, theirs)


@pytest.mark.parametrize(
    "terms", ["bs(x, df=4) * h + m", "time * h + np.log(m) + x:m", "C(site) + x + I(2 * x):m"]
)
def test_averages_are_those_of_predictions(terms):
    """The trials are a term too, and stay as they were in the weights."""
    frame = rows(1, 200).assign(time=lambda d: 1.7e9 + 1000 * d.t, x=lambda d: 0.1 + d.x)
    frame.loc[:1, "x"] = 0, 3
    frame.loc[::5, "g"] = None
    fit = wk.fit(wk.validate(frame, GROUPS), terms, offset="t")

    def average(rows, **values):
        return np.average(fit.predict(rows.assign(**values)), weights=rows.m)

    wanted = [average(rows, m=m) for _, rows in frame.groupby("g", dropna=False) for m in (2, 5)]
    np.testing.assert_allclose(fit.margins("m", at=[2, 5], by="g")["estimate"], wanted)
    for name, at in (("x", 1.0), ("t", 0.5)):
        rise = average(frame, **{name: at + 1e-4}) - average(frame, **{name: at - 1e-4})
        assert fit.effect(name, at=at)["estimate"].item() == pytest.approx(rise / 2e-4, rel=1e-4)


@dataclass(frozen=True)
class Geometric(wk.families.Family):
    """No more than a plugin has to write."""

    name, links, bounds, discrete = "geometric", ("log",), (0, np.inf), True
    records = (wk.records.Events,)

    def local(self, link, eta, response, observed=False):
        return wk.families.NegativeBinomial(1).local(link, eta, response, observed)

    def deviance(self, link, eta, response):
        return wk.families.NegativeBinomial(1).deviance(link, eta, response)


def test_a_plugins_family_has_it_all():
    data = wk.validate(rows(4), wk.Count("k", exposure="t"))
    fits = [wk.fit(data, "x + g", family=f) for f in (Geometric(), wk.families.NegativeBinomial(1))]
    assert_all_same(*([*results(f), f.influence(), f.conf_int(method="profile")] for f in fits))


def test_many_blocks_and_many_scenarios():
    frame = rows(2, 70_000).assign(site=lambda d: d.index % 20, x=lambda d: d.x + d.v / 100)
    fit = wk.fit(wk.validate(frame, GROUPS), "x + C(site)")
    wanted = [np.average(fit.predict(frame.assign(site=k)), weights=frame.m) for k in (0, 19)]
    np.testing.assert_allclose(fit.margins("site")["estimate"][[0, 19]], wanted)


@pytest.mark.parametrize("options", ["", "--cluster site", "--family beta_binomial"])
def test_the_command_line_on_a_streamed_file(options, cli, monkeypatch):
    rows(3).assign(b=lambda d: 1 * (d.h == "u")).sort_values(["b", "g"]).to_csv(
        "t.csv", index=False
    )
    line = f"fit t.csv --successes s --trials m --terms x*g+b {options} --anova --json"
    line += " --effect G --effect x --effect b"
    held = json.loads(cli(line).stdout)
    monkeypatch.setattr("weightkinds.engines.engine.MAX_CELLS_HELD", 0)
    monkeypatch.setattr("weightkinds.io.text.delimited._BATCH_BYTES", 2500)
    streamed = json.loads(cli(line).stdout)
    for a, b in zip(*([*each["effects"], each["anova"]] for each in (held, streamed)), strict=True):
        pd.testing.assert_frame_equal(pd.DataFrame(a["rows"]), pd.DataFrame(b["rows"]))
    assert [row["at"] for row in held["effects"][0]["rows"]] == [{"g": "b"}, {"g": "c"}]
