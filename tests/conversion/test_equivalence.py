import math

import numpy as np
import pandas as pd
import pytest
from tables import table

import weightkinds as wk

VALUES, COPIES = wk.Measurement("y"), wk.Measurement("y", frequency="w")
PRECISE, KNOWN = wk.Measurement("y", precision="w"), wk.Measurement("y", variance="w")


@pytest.mark.parametrize(
    "data",
    [
        table(wk.Bernoulli("y", frequency="f"), y=[1, 0, 1, 0], f=[3, 2, 1, 4], x=[0, 0, 1, 1]),
        table(wk.Count("y", exposure="t"), y=[1, 4, 0, 3], t=[0.1, 0.2, 0.7, 3], x=[0, 0, 1, 1]),
        table(COPIES, y=[1.1, 4, 0.3, 3], w=[1, 2, 3, 1], x=[0, 0, 1, 1]),
    ],
    ids=lambda data: data.layout.kind,
)
def test_the_verdict_tells_what_fits_show(data):
    pooled = wk.aggregate(data)
    verdict = wk.equivalent(data, pooled)
    a, b = wk.fit(data, "x"), wk.fit(pooled, "x")
    assert a.log_likelihood - b.log_likelihood == pytest.approx(
        verdict.log_likelihood_shift, abs=1e-10
    )
    for name in ("coef", "log_kernel", "aic", "deviance", "pearson_chi2", "df_resid", "bic"):
        assert np.allclose(getattr(a, name), getattr(b, name)) == (name in verdict.same)


def test_known_variances_pool_with_a_shift():
    a, b = table(KNOWN, y=[1, 3], w=[2, 2]), table(KNOWN, y=[2], w=[1])
    shift = wk.fit(a).log_likelihood - wk.fit(b).log_likelihood
    assert wk.equivalent(a, b).log_likelihood_shift == pytest.approx(shift)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (table(COPIES, y=[1, 4], w=[2, 3]), table(PRECISE, y=[1, 4], w=[2, 3])),
        (table(PRECISE, y=[1, 4], w=[1, 1]), table(KNOWN, y=[1, 4], w=[1, 1])),
        (table(PRECISE, y=[1, 4], w=[1, 2]), table(PRECISE, y=[1, 4], w=[2, 4])),
        (table(VALUES, y=[1, 3]), table(VALUES, y=[0, 4])),
        (table(VALUES, y=[1, 5, 6]), table(VALUES, y=[2, 3, 7])),  # Alike only as Gaussians.
        (table(PRECISE, y=[2, 2], w=[1, 3]), table(PRECISE, y=[2, 2], w=[2, 2])),
        (table(VALUES, y=[1e9, 1e9 + 1]), table(VALUES, y=[1e9, 1e9 + 1.001])),
        (table(wk.Count("y"), y=[1, 0]), table(wk.Bernoulli("y"), y=[1, 0])),
        (table(wk.Count("y"), y=[2**52]), table(wk.Count("y"), y=[2**52 + 1])),
        (table(wk.Count("y"), y=[1, 2], x=[0, 1]), table(wk.Count("y"), y=[1], x=[0])),
        (table(wk.Count("y"), y=[1], x=[2**60 + 1]), table(wk.Count("y"), y=[1], x=[2.0**60])),
        (table(wk.Count("y"), y=[1], x=["1"]), table(wk.Count("y"), y=[1], x=[1])),
    ],
)
def test_look_alikes_are_told_apart(a, b):
    assert not wk.equivalent(a, b)
    assert not wk.equivalent(b, a)


def test_the_differing_patterns_are_listed(beetles):
    frame = beetles.frame
    frame.loc[2, "killed"] += 1
    differences = wk.equivalent(beetles, wk.validate(frame, beetles.layout)).differences
    assert differences.to_dict("records") == [
        {"dose": 1.7552, "successes_a": 18, "successes_b": 19, "trials_a": 62, "trials_b": 62}
    ]


def test_a_covariate_on_one_side_is_named_unless_left_out(beetles):
    rows = wk.expand(beetles, id="batch")
    assert '"batch"' in wk.equivalent(beetles, rows).reason
    assert not wk.equivalent(beetles, rows)
    assert wk.equivalent(beetles, rows, on="dose")


def test_order_and_storage_do_not_matter():
    a = table(wk.Count("y"), y=[1, 2], g=pd.Categorical(["a", "b"]), x=[1, 2])
    b = table(wk.Count("y"), y=[2, 1], g=["b", "a"], x=[2.0, 1.0])
    assert wk.equivalent(a, b).changed == ()


def test_variances_and_their_roots_are_the_same_records():
    data = table(KNOWN, y=np.arange(50), w=np.random.default_rng(0).uniform(size=50))
    assert (
        wk.equivalent(data, wk.convert(data, wk.Measurement("y", standard_error="s"))).changed == ()
    )


COUNTS = table(wk.Count("y"), x=[1, 1, 1, 1, 2, 5], y=[1, 0, 2, 1, 3, 7])
TRIALS = table(wk.Bernoulli("y"), x=[1, 1, 1, 1, 2, 5], y=[1, 0, 0, 1, 1, 0])
LOPSIDED = [
    table(PRECISE, x=x, y=y, w=w)
    for x, y, w in (
        ([0, 0, 1], [-1, -1, 3], [1, 1, 2]),
        ([0, 1, 1], [-1, 3, 3], [2, 1, 1]),
    )
]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (COUNTS, wk.aggregate(COUNTS)),
        (COUNTS, wk.compress(COUNTS)),
        (TRIALS, wk.aggregate(TRIALS)),
        (table(VALUES, **COUNTS.frame), wk.aggregate(table(VALUES, **COUNTS.frame))),
        LOPSIDED,
    ],
)
def test_transforms_are_named_just_when_they_learn_otherwise(a, b):
    verdict = wk.equivalent(a, b)
    alike = np.allclose(wk.fit(a, "scale(x)").coef, wk.fit(b, "scale(x)").coef)
    assert verdict
    assert alike != any("transform" in name for name in verdict.changed)


@pytest.mark.parametrize(("data", "fits"), [(COUNTS, "negative binomial"), (TRIALS, "beta-")])
def test_pooling_changes_dispersions_and_the_families_that_estimate_one(data, fits):
    changed = wk.equivalent(data, wk.aggregate(data)).changed
    assert "estimated dispersion" in changed
    assert any(fits in name for name in changed)
    assert wk.equivalent(data, wk.compress(data)).changed == ()


def test_numbers_are_not_categories():
    levels = wk.validate(COUNTS.frame.astype({"x": "category"}), COUNTS.layout)
    for verdict in (wk.equivalent(COUNTS, levels), wk.equivalent(levels, COUNTS)):
        assert not verdict
        assert '"x"' in verdict.reason
        assert verdict.same_records


@pytest.mark.parametrize("order", ["abc", "zabc", "acb", "cab"])
@pytest.mark.parametrize("storage", ["str", "category"])
def test_another_order_of_levels_changes_the_coefficients(order, storage):
    a = table(wk.Count("y"), y=[1, 2, 4], g=pd.Series(list("bca"), dtype=storage))
    b = table(wk.Count("y"), y=[1, 2, 4], g=pd.Categorical(list("bca"), list(order)))
    verdict = wk.equivalent(a, b)
    assert verdict.same_records
    assert "deviance" in verdict.same
    alike = wk.fit(a, "g").coef.index.equals(wk.fit(b, "g").coef.index)
    assert ("coef" in verdict.same) == (verdict.changed == ()) == alike


def test_precisions_that_average_1_are_not_the_records_of_a_summary():
    a = table(PRECISE, y=[-1, 3], w=[0.5, 1.5])
    b = table(wk.Summary("y", n="n", sd="sd"), y=[2], n=2, sd=np.sqrt(6))
    verdict = wk.equivalent(a, b)
    shift = wk.fit(a).log_likelihood - wk.fit(b).log_likelihood
    assert verdict.log_likelihood_shift == pytest.approx(shift)
    assert not verdict.same_records


def test_pooled_amounts_share_only_the_estimates_at_a_given_power():
    data = table(wk.Amount("y", exposure="t"), y=[0, 0.1, 0.2, 9], t=[0.3, 1, 2, 1], x=[0, 0, 0, 1])
    verdict = wk.equivalent(data, wk.aggregate(data))
    assert "coef" in verdict.same
    assert {"Tweedie's power", "estimated dispersion", "aic"} <= set(verdict.changed)
    assert verdict.log_likelihood_shift is None
    assert "depends on the dispersion" in str(verdict)
    assert wk.equivalent(data, wk.compress(data)).log_likelihood_shift == 0


def test_the_shift_of_many_small_groups_is_the_sum_of_their_log_choices():
    random = np.random.default_rng(0)
    n = random.integers(1, 9, 500)
    groups = table(wk.Binomial("y", trials="n"), n=n, y=(y := random.binomial(n, 0.4)))
    expected = sum(math.log(math.comb(*pair)) for pair in zip(n, y, strict=True))
    assert wk.equivalent(groups, wk.expand(groups)).log_likelihood_shift == pytest.approx(
        expected, rel=1e-13
    )
