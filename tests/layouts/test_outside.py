"""Layouts from outside the package, and what every layout tells a fit."""

import os
import subprocess
import sys
from dataclasses import dataclass
from inspect import getdoc, signature
from typing import Annotated

import numpy as np
import pytest
from tables import table

import weightkinds as wk
from weightkinds.layouts.kinds import layout_kinds
from weightkinds.records import Outcomes, Values, or_ones

PLUGIN = """
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import weightkinds as wk
from weightkinds.records import Trials, or_ones


@dataclass(frozen=True, repr=False)
class Survivors(wk.TrialsLayout):
    kind = "survivors"

    alive: Annotated[str, wk.Role("Column that counts the survivors.", "count")]
    _: KW_ONLY
    trials: Annotated[str, wk.Role("Column that counts all.", "count", is_size=True)]

    def to_records(self, alive, trials):
        return Trials(successes=trials - alive, trials=trials)

    def to_columns(self, records):
        return {"alive": records.failures, "trials": or_ones(records.trials, len(records))}

    def row_rules(self):
        return [wk.Rule("too-many", self.columns[:2], "not all can survive", lambda a, n: a > n)]


@wk.hookimpl
def weightkinds_layouts():
    return [Survivors]
"""
PROGRAM = """
import sys
import pandas as pd
import weightkinds as wk

wk.Layout.from_toml('kind = "count"\\ncount = "y"')
assert wk.check(pd.DataFrame({"y": [1]}), wk.Count("y"))
assert not {"first", "scipy", "formulaic"} & set(sys.modules)
layout = wk.Layout.from_dict({"kind": "survivors", "alive": "a", "trials": "n"})
assert not wk.check(pd.DataFrame({"a": [9], "n": [5]}), layout)
print(wk.aggregate(wk.validate(pd.DataFrame({"a": [1, 2], "n": 5}), layout)).frame.successes[0])
wk.Layout.from_dict({"kind": "shared", "alive": "a", "trials": "n"})
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """What the program does in a fresh process, among plugins of these kinds."""
    folder = tmp_path_factory.mktemp("plugins")
    kinds = {"first": "survivors", "thief": "count", "left": "shared", "right": "shared"}
    for name, kind in kinds.items():
        (folder / f"{name}.py").write_text(PLUGIN.replace('"survivors"', f'"{kind}"'))
        (info := folder / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[weightkinds]\n{name} = {name}\n")
    environment = os.environ | {"PYTHONPATH": str(folder)}
    command = [sys.executable, "-c", PROGRAM]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def test_a_plugins_layout_loads_in_a_fresh_process_and_only_when_needed(result):
    assert result.stdout == "7\n", result.stderr


def test_neither_of_two_plugins_wins_a_kind(result):
    assert "left and right each provide" in result.stderr


def test_a_built_in_kind_cannot_be_taken():
    with pytest.raises(wk.InvalidLayout, match="which Count has"):

        class Count(wk.Count):
            kind = "count"

    assert type(wk.Layout.from_toml(wk.Count("y").to_toml())) is wk.Count


def test_a_layout_needs_no_installing_and_can_be_defined_again():
    for _ in range(2):

        @dataclass(frozen=True, repr=False)
        class Visits(wk.Count):
            kind = "visits"

        assert type(wk.Layout.from_toml(Visits("y").to_toml())) is Visits


@dataclass(frozen=True, repr=False)
class Cents(wk.ValuesLayout):
    kind = "cents"

    cents: Annotated[str, wk.Role("Column of prices.", "real")]
    precision: Annotated[str | None, wk.Role("Column of precisions.", "positive")] = None

    def to_records(self, cents, precision=None):
        return Values(mean=cents / 100, precision=precision)

    def to_columns(self, records):
        self.require_weights(records, "precision" if self.precision else None)
        return {"cents": records.mean * 100, "precision": records.precision}


def test_a_layout_of_values_needs_only_its_two_translations():
    data = table(Cents("c", frequency="f"), c=[100, 400], f=[2, 1])
    assert wk.aggregate(data).frame[["mean", "n"]].to_numpy().tolist() == [[2, 3]]
    assert wk.expand(data).frame["c"].tolist() == [100, 100, 400]
    assert "Normal" in data.layout.explain()
    with pytest.raises(wk.InexactConversion, match="each value's own would be lost"):
        wk.aggregate(table(Cents("c", precision="w"), c=[100, 400], w=[2, 1]))


def test_a_layout_of_outcomes_needs_only_its_outcomes_and_two_translations():
    @dataclass(frozen=True, repr=False)
    class Season(wk.OutcomesLayout):
        kind, outcomes = "season", ("lost", "drawn", "won")

        won: Annotated[str, wk.Role("Column of wins.", "count")]
        lost: Annotated[str, wk.Role("Column of losses.", "count")]
        played: Annotated[str, wk.Role("Column of games.", "count", is_size=True)]

        def to_records(self, won, lost, played):
            counts = np.column_stack([lost, played - won - lost, won])
            return Outcomes(levels=self.outcomes, counts=counts, trials=played)

        def to_columns(self, records):
            played = or_ones(records.trials, len(records))
            return {"won": records.count_of(2), "lost": records.count_of(0), "played": played}

    data = table(Season("w", "l", "n"), w=[2, 1], l=[1, 0], n=[4, 1])
    assert wk.aggregate(data).frame.to_dict("list") == {"lost": [1], "drawn": [1], "won": [3]}
    assert wk.expand(data).frame["outcome"].tolist() == ["lost", "drawn", "won", "won", "won"]
    assert wk.fit(data).predict().iloc[0].tolist() == pytest.approx([0.2, 0.2, 0.6])


@pytest.mark.parametrize(
    ("layout", "sizes", "reserved", "multiplier", "units"),
    [
        (wk.Binomial("y", trials="n", frequency="f"), ("n",), {"y", "f"}, 5, 15),
        (wk.Binomial("y", failures="n"), ("y", "n"), {"y", "n"}, None, 5),
        (wk.Count("y", exposure="n", sampling="f"), ("n",), {"y"}, 5, 15),
        (wk.Amount("y", exposure="n"), ("n",), {"y"}, None, 3),
        (wk.Measurement("y", precision="n"), (), {"y"}, None, None),
        (wk.Summary("y", n="n", sd="s", frequency="f"), (), {"y", "f"}, 15, 15),
    ],
)
def test_what_a_fit_needs_to_know_of_the_roles(layout, sizes, reserved, multiplier, units):
    records = layout.decode(table(layout, y=[2], n=3, f=5, s=1).frame)
    assert (layout.size_columns, layout.reserved_columns) == (sizes, reserved)
    assert (records.multiplier, records.units) == (multiplier, units)
    assert layout.meanings()[0].startswith('"n" ')


def test_help_shows_a_short_signature_and_every_argument():
    assert str(signature(wk.Count)) == "(count, *, exposure=None, sampling=None, frequency=None)"
    assert str(signature(Cents)) == "(cents, precision=None, *, frequency=None)"
    for kind in (*layout_kinds().values(), wk.Rows):
        for argument in signature(kind).parameters:
            assert f"\n    {argument}: " in getdoc(kind)


def test_a_class_reads_only_stored_layouts_of_its_own_kind():
    class Strict(wk.Count):
        pass

    text = wk.Count("y").to_toml()
    assert type(wk.EventsLayout.from_toml(text)) is wk.Count
    assert type(Strict.from_toml(text)) is Strict
    with pytest.raises(wk.InvalidLayout, match='kind "count"'):
        wk.Binomial.from_toml(text)
