"""Tables for the tests, and slow, obvious versions of what the library does quickly."""

from collections import defaultdict
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import strategies as st

import weightkinds as wk

GRADES = ["low", "mid", "high"]
UNWEIGHTED = [
    wk.Bernoulli("hit"),
    wk.Bernoulli("label", event="yes", nonevent="no"),
    wk.Binomial("s", trials="m"),
    wk.Binomial("s", failures="r"),
    wk.Proportion("p", trials="m"),
    wk.Proportion("pc", trials="m", percent=True, decimals=0),
    wk.Count("k"),
    wk.Count("k", exposure="t"),
    wk.Rate("rate", exposure="t"),
    wk.Measurement("v"),
    wk.Measurement("v", precision="w"),
    wk.Measurement("v", variance="w"),
    wk.Measurement("v", standard_error="w"),
    wk.Summary("v", n="size", sd="sd"),
    wk.Rate("published", exposure="t", per=1000, decimals=1),
    wk.Amount("cost"),
    wk.Amount("cost", exposure="t"),
    wk.Categorical("label", levels=["no", "yes"]),
    wk.Multinomial(["r", "s"], trials="m"),
    wk.Categorical("grade", levels=GRADES),
    wk.Categorical("code", levels=[1, 2, 3], ordered=True),
    wk.Multinomial(GRADES),
    wk.Multinomial(GRADES, trials="m", ordered=True),
]
DESIGN = wk.Survey("u", strata="stratum", cluster="psu", population="fpc")
SAMPLED = [
    wk.Amount("cost", exposure="t", sampling="u"),
    wk.Bernoulli("hit", sampling=DESIGN),
    wk.Categorical("label", levels=["no", "yes"], sampling=DESIGN),
    wk.Measurement("v", sampling=wk.Survey("u", replicates=["u1", "u2"], method="brr")),
    wk.Bernoulli("hit", sampling="u"),
    wk.Count("k", exposure="t", sampling="u"),
    wk.Measurement("v", sampling="u"),
]
LAYOUTS = [*UNWEIGHTED, *(replace(each, frequency="f") for each in UNWEIGHTED), *SAMPLED]

COVARIATES = {
    "int8": pd.Series([-128, 0, 127], dtype="int8"),
    "uint64": pd.Series([0, 2**63 + 1, 2**63 + 2], dtype="uint64"),
    "float": pd.Series([0.5, -1.0, np.nan]),
    "bool": pd.Series([True, False, True]),
    "nullable": pd.Series([2**60, 2**60 + 1, None], dtype="Int64"),
    "boolean": pd.Series([True, False, None], dtype="boolean"),
    "arrow": pd.Series([1.5, 2.5, None], dtype=pd.ArrowDtype(pa.float64())),
    "arrow text": pd.Series(["a", "", None], dtype=pd.ArrowDtype(pa.string())),
    "category": pd.Series(pd.Categorical(["z", "a", None], ["z", "unused", "a"], ordered=True)),
    "text": pd.Series(["NA", "b", None], dtype="str"),
    "object": pd.Series(["a", "b", None], dtype=object),
    "zoned": pd.Series(
        pd.to_datetime(["2020-03-29 01:00", "2020-10-25 12:00", None])
    ).dt.tz_localize("Europe/Paris"),
}


def table(layout, **columns):
    return wk.validate(pd.DataFrame(columns), layout)


def broken(layout, **columns):
    """Each rule that these columns break, with its rows."""
    report = wk.check(pd.DataFrame(columns), layout)
    return [(each.rule, each.rows) for each in report.violations]


def role_columns(random, rows):
    m = random.integers(0, 6, rows)
    m[0] = max(m[0], 1)
    s, size = random.binomial(m, 0.5), random.integers(1, 4, rows)
    share = s / np.where(m, m, np.nan)
    return {
        "hit": random.integers(0, 2, rows),
        "label": random.choice(["yes", "no"], rows),
        "s": s,
        "m": m,
        "r": m - s,
        "p": share,
        "pc": (100 * share).round(),
        "k": (k := random.poisson(2, rows)),
        "t": (t := random.integers(1, 9, rows) / 4),
        "rate": k / t,
        "v": random.integers(1, 40, rows) / 4,
        "w": random.choice([0.25, 1, 4], rows),
        "size": size,
        "sd": np.where(size > 1, random.integers(0, 9, rows) / 2, np.nan),
        "u": random.uniform(1, 9, rows),
        "f": np.append(2, random.integers(0, 4, rows - 1)),
        "published": (1000 * k / t).round(1),
        "cost": k * random.integers(1, 40, rows) / 4,
        "code": (code := random.integers(1, 4, rows)),
        "grade": np.array(GRADES)[code - 1],
        **dict(zip(GRADES, random.multinomial(m, [0.3, 0.3, 0.4]).T, strict=True)),
        "stratum": random.choice(["east", "west"], rows),
        "psu": random.integers(0, 4, rows),
        "fpc": np.full(rows, 20),
        "u1": random.uniform(0, 9, rows),
        "u2": random.integers(0, 9, rows),
    }


@st.composite
def frames(draw, layout):
    """A valid frame for the layout, with awkward covariates and repeated index labels."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows = draw(st.integers(1, 8))
    roles = role_columns(random, rows)
    frame = pd.DataFrame({name: roles[name] for name in layout.columns})
    for name in draw(st.lists(st.sampled_from(list(COVARIATES)), max_size=3, unique=True)):
        frame[name] = COVARIATES[name].take(random.integers(0, 3, rows)).reset_index(drop=True)
    return frame.set_axis(random.integers(0, 3, rows))


def sufficient_statistics(data):
    """Exact sums for each covariate pattern, worked out row by row from the columns."""
    layout, sums = data.layout, defaultdict(lambda: np.zeros(4, object))
    frame = data.frame.astype(object)
    for row in frame.to_dict("records"):
        key = tuple(None if pd.isna(row[name]) else row[name] for name in sorted(data.covariates))
        role = {argument: row[name] for argument, name in layout.roles.items()}
        copies = Fraction(role.get("frequency", 1)) * Fraction(role.get("sampling", 1))
        sums[key] += copies * np.array(_row_statistics(layout, role), object)
    return {key: [float(each) for each in total] for key, total in sums.items() if total.any()}


def _row_statistics(layout, role):
    if isinstance(layout, wk.Categorical):
        return _outcome_statistics([int(role["outcome"] == level) for level in layout.levels])
    if isinstance(layout, wk.Multinomial):
        return _outcome_statistics([role[f"counts[{k}]"] for k in range(len(layout.counts))])
    if "amount" in role:
        return [Fraction(role["amount"]), Fraction(role.get("exposure", 1)), 0, 0]
    if "outcome" in role:
        return [int(role["outcome"] == (layout.event or 1)), 1, 0, 0]
    if "successes" in role:
        return [
            role["successes"],
            role.get("trials", role["successes"] + role.get("failures", 0)),
            0,
            0,
        ]
    if "proportion" in role:
        share = role["proportion"] / (100 if layout.percent else 1)
        return [round(share * role["trials"]) if role["trials"] else 0, role["trials"], 0, 0]
    if "count" in role:
        return [role["count"], Fraction(role.get("exposure", 1)), 0, 0]
    if "rate" in role:
        return [
            round(role["rate"] * role["exposure"] / layout.per),
            Fraction(role["exposure"]),
            0,
            0,
        ]
    if "mean" in role:
        n, mean = role["n"], Fraction(role["mean"])
        within = (n - 1) * Fraction(role["sd"]) ** 2 if n > 1 else 0
        return [n, n, n * mean, n * mean**2 + within]
    variance = Fraction(role.get("variance", role.get("standard_error", 1) ** 2))
    weight, value = Fraction(role.get("precision", 1)) / variance, Fraction(role["value"])
    return [1, weight, weight * value, weight * value**2]


def _outcome_statistics(counts):
    """For two outcomes, they are those of successes and trials."""
    return [counts[1], sum(counts), sum(counts[2:]), 0]


def repeated(frame, layout):
    """The literally repeated rows."""
    rows = frame.take(np.repeat(np.arange(len(frame)), frame[layout.frequency]))
    return wk.validate(rows.drop(columns=layout.frequency), replace(layout, frequency=None))


ATTRIBUTES = (
    *("coef", "se", "covariance", "n_obs", "df_resid", "dispersion", "deviance", "null_deviance"),
    *("pearson_chi2", "log_likelihood", "log_kernel", "aic", "bic", "score", "information"),
    "parameters",
)


def assert_same(a, b, names=ATTRIBUTES):
    for name in names:
        try:
            wanted = getattr(b, name)
        except wk.Unsupported:
            with pytest.raises(wk.Unsupported):
                getattr(a, name)
        else:
            np.testing.assert_allclose(getattr(a, name), wanted, rtol=1e-8, atol=1e-8, err_msg=name)
