"""Every engine gives the answers that memory gives, for every layout, valid or not.

Set SEED to draw other tables.
"""

import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from tables import DESIGN, SAMPLED, UNWEIGHTED, role_columns

import weightkinds as wk

SEED = int(os.environ.get("SEED", 0))
ROWS = 40
METRICS = {"ctr": wk.Binomial("s", trials="m"), "cost": wk.Amount("cost", exposure="t")}
LAYOUTS = [
    *UNWEIGHTED,
    *SAMPLED[:4],
    wk.Rows(),
    wk.Rows(METRICS | {"value": wk.Measurement("v")}),
    wk.Rows(sampling=DESIGN),
]
FAULTS = [np.nan, np.nan, -1, 0, 0.5, 77, np.inf, -np.inf, 2.0**53 + 2]


def drawn(layout, number):
    """The layout, with a frequency half of the time; a valid table; and one with faults."""
    random = np.random.default_rng([SEED, number])
    if not layout.survey and (number + SEED) % 2:
        layout = replace(layout, frequency="f")
    columns = role_columns(random, ROWS)
    columns |= {name: 1000 * columns[name] for name in ("u", "u1", "u2")}  # No multipliers.
    valid = pd.DataFrame({"id": range(ROWS)} | {name: columns[name] for name in layout.columns})
    valid["g"] = pd.array(random.choice(["a", "A", "b ", None], ROWS), dtype="str")
    valid["x"] = random.integers(-2, 3, ROWS) / 2
    invalid = valid.copy()
    for name in layout.columns:
        if name not in layout.design_columns[1:]:
            is_text = invalid[name].dtype == "str"
            invalid[name] = invalid[name].astype("str" if is_text else float)
            faults = random.choice([None, "Yes", "LOW"] if is_text else FAULTS, 5)
            invalid.loc[random.choice(range(1, ROWS), 5, replace=False), name] = faults
    return layout, valid, invalid


def summary(report):
    violations = [(each.rule, each.columns, each.count) for each in report.violations]
    return violations, report.n_rows, report.n_broken, report.n_dropped


def assert_same_data(found, wanted):
    def in_order(data):
        return data.frame.sort_values([*data.covariates, *data.layout.columns], ignore_index=True)

    assert found.layout == wanted.layout
    pd.testing.assert_frame_equal(in_order(found), in_order(wanted), check_dtype=False, rtol=1e-11)


def assert_same_outcome(verb, scan, data):
    try:
        wanted = verb(data)
    except wk.WeightKindsError as refusal:
        with pytest.raises(type(refusal)):
            verb(scan)
    else:
        found = verb(scan)
        assert_same_data(found.collect() if isinstance(found, wk.Scan) else found, wanted)


@pytest.mark.parametrize(("number", "layout"), list(enumerate(LAYOUTS)), ids=repr)
def test_an_engine_agrees_with_memory(hold, number, layout):
    if hold.name == "sqlite" and (number + SEED) % 6 != 1 and not hold.runs_slow_tests:
        pytest.skip("Ibis is slow to write SQL, so .ci/engines runs the other layouts")
    layout, valid, invalid = drawn(layout, number)
    scan, data = wk.scan(hold(valid), layout), wk.validate(valid, layout)
    assert summary(scan.check()) == ([], ROWS, 0, 0)
    verbs = [
        lambda table: wk.compress(table, by="g"),
        lambda table: wk.expand(table.select("id")),
        lambda table: table.filter("x > -1 & id != 5"),
    ]
    assert_same_outcome(lambda table: wk.aggregate(table, by=["g", "x"]), scan, data)
    assert_same_outcome(verbs[(number + SEED) % 3], scan, data)

    missing = "drop" if (number + SEED) % 4 < 2 else "raise"
    scan = wk.scan(hold(invalid), layout, missing=missing)
    report = wk.check(invalid, layout, missing=missing)
    assert summary(scan.check()) == summary(report)
    rejects = hold.to_pandas(scan.rejects()).sort_values("id")
    wanted = report.rejects(invalid)
    assert rejects[["id", "rule"]].to_numpy().tolist() == wanted[["id", "rule"]].to_numpy().tolist()
    rest = wk.validate(report.set_aside(invalid), layout)
    if layout.survey:
        assert_same_data(scan.set_aside().collect(), rest)
    else:
        pool = lambda table: wk.aggregate(table.filter("x != 0"), by="g")  # noqa: E731
        assert_same_outcome(pool, scan.set_aside(), rest)
