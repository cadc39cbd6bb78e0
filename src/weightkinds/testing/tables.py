"""Seeded tables of each kind of record, to try a model on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
import pandas as pd

from weightkinds.blocks import Array
from weightkinds.display import cell, suggestion
from weightkinds.errors import InvalidModel, InvalidOption
from weightkinds.families import Family, Link
from weightkinds.families.registry import FAMILIES
from weightkinds.layouts import (
    Amount,
    Bernoulli,
    Binomial,
    Categorical,
    Count,
    Layout,
    Measurement,
    Multinomial,
)
from weightkinds.layouts.layout import fresh_name
from weightkinds.records import Records
from weightkinds.validation import Dataset, validate
from weightkinds.validation.dataset import unpack

_LAYOUTS: dict[str, Layout] = {
    "trials": Binomial("y", trials="w"),
    "counts": Count("y", exposure="w"),
    "values": Measurement("y", precision="w"),
    "known variances": Measurement("y", variance="v"),
    "amounts": Amount("y", exposure="w"),
    "outcomes": Multinomial(["y0", "y1", "y2"]),
    "ordered outcomes": Multinomial(["y0", "y1", "y2"], ordered=True),
}
_UNEVEN_TIERS = pd.DataFrame(
    {"rows": [2000, 160, 2], "weight": [1, 100, 1000], "relative_mean": [1.2, 1.0, 0.8]},
    index=["light", "middle", "heavy"],
)


@dataclass(frozen=True)
class TableToFit:
    """A dataset, a formula for it, and the column of its groups."""

    name: str
    data: Dataset[Layout]
    terms: str
    groups: str | None

    @property
    def records(self) -> Records:
        return unpack(self.data)[1]

    @property
    def several_outcomes(self) -> bool:
        return len(self.data.layout.outcomes) > 2

    def with_rows(self, frame: pd.DataFrame, **changes: Any) -> Self:
        """The same model for other rows, or with other arguments to the layout."""
        return replace(self, data=validate(frame, replace(self.data.layout, **changes)))

    def with_copies(self) -> Self:
        """With a frequency, if it has none and is no survey."""
        layout, frame = self.data.layout, self.data.frame
        if layout.frequency or layout.survey:
            return self
        name = fresh_name("copies", frame.columns)
        copies = np.random.default_rng(0).integers(1, 4, len(frame))
        return self.with_rows(frame.assign(**{name: copies}), frequency=name)


def known_family(family: str | Family) -> Family:
    """The installed family of this name, or this family itself."""
    found = FAMILIES.get(family) if isinstance(family, str) else family
    if not isinstance(found, Family):
        hint = suggestion(family, FAMILIES.working(), "families")
        raise InvalidModel(f"There is no family {cell(family)}.\n{hint}")
    return found


def given_tables(
    data: Dataset[Layout] | Sequence[Dataset[Layout]] | None, terms: str | None, groups: str | None
) -> list[TableToFit]:
    """An author's tables. By default the formula has every covariate but the groups."""
    if data is None:
        return []
    datasets = data if isinstance(data, list | tuple) else [data]
    tables = []
    for each in datasets:
        if not isinstance(each, Dataset):
            raise InvalidOption("data= takes what wk.validate gives, or a list of such datasets.")
        formula = " + ".join(["1", *(f"`{name}`" for name in each.covariates if name != groups)])
        tables.append(TableToFit(repr(each.layout), each, terms or formula, groups).with_copies())
    return tables


@cache
def small_tables(positive: bool = False) -> list[TableToFit]:
    """Forty rows of each kind. With `positive`, no amount is 0.

    Rows and groups differ more than chance explains, so that a parameter for that is not at 0.
    """
    tables = []
    for name in _LAYOUTS:
        random, rows = np.random.default_rng(1935), np.arange(40)
        frame = pd.DataFrame(
            {
                "x": random.uniform(0, 1, len(rows)).round(3),
                "g": np.resize(["a", "b", "c"], len(rows)),
                "unit": rows % 5,
                "w": random.integers(4, 14, len(rows)),
            }
        )
        signal = (0.8 * frame["x"] + 0.3 * (frame["g"] == "b")).to_numpy()
        spread = (0.7 + 0.15 * (rows % 5)) * random.uniform(0.5, 1.5, len(rows))
        mean = (0.22 + 0.18 * signal) * spread * (1 if name == "trials" else 5)
        data = _draw(name, frame, mean, positive, random)
        tables.append(TableToFit(name, data, "x + g", "unit").with_copies())
    return tables


def large_table(
    name: str, family: Family, link: Link, fractional: bool = False
) -> tuple[TableToFit, Array]:
    """A table of this kind and the coefficients that made it.

    The covariates range so widely that a mild penalty hardly moves their coefficients. With
    `fractional`, the weights are below 1.
    """
    random, rows = np.random.default_rng(1993), 4000
    x, z = random.uniform(-10, 10, (2, rows))
    low, high = link.of(np.array([0.08, 0.42] if name == "trials" else [1.5, 4.5]))
    truth = np.array([(low + high) / 2, (high - low) / 40, (low - high) / 50])
    mean = link.mean(truth[0] + truth[1] * x + truth[2] * z)
    weight: Array = random.integers(20, 60, rows)
    if fractional:
        weight = weight / 200
    # A quarter more variance than chance explains.
    variance = {"trials": mean * (1 - mean), "counts": mean, "known variances": 0.05}.get(name, 0)
    spread = np.minimum(np.sqrt(3 * variance / weight / 4), mean / 2)
    mean = mean + spread * random.uniform(-1, 1, rows)
    frame = pd.DataFrame({"x": x, "z": z, "unit": np.arange(rows) % 400, "w": weight})
    return TableToFit(
        name, _draw(name, frame, mean, family.positive, random), "x + z", "unit"
    ), truth


def uneven_table(kind: str, family: Family, sampled: bool = False) -> TableToFit:
    """A table whose weighted mean is far from the mean under any misuse of its weights.

    The light rows are most of the rows, and lie above the middle ones. The heavy rows lie as far
    below. Each of the two holds a tenth of the weight, so the weighted fit follows the middle rows.
    With `sampled`, the weights are a survey's. Rescaled to a mean of 1, most are below 1.
    """
    random = np.random.default_rng(1972)
    tiers = _UNEVEN_TIERS.loc[_UNEVEN_TIERS.index.repeat(_UNEVEN_TIERS["rows"])]
    frame = pd.DataFrame(
        {
            "tier": tiers.index,
            "x": np.concatenate([np.linspace(-1, 1, rows) for rows in _UNEVEN_TIERS["rows"]]),
            "unit": np.arange(len(tiers)) % 20,
            "w": 50 if sampled else tiers["weight"].to_numpy(),
        }
    )
    mean = _typical_mean(kind) * tiers["relative_mean"].to_numpy()
    if kind == "known variances":
        mean += 20  # Some fitters need positive values.
    # With this variance each light row is plausible, so a random-effects model keeps the weights.
    data = _draw(kind, frame, mean, family.positive, random, variance=9)
    table = TableToFit(kind, data, "x", "unit")
    if not sampled:
        return table
    # The light and the heavy rows now hold more of the weight, so losing either moves the fit.
    return _as_survey(table, np.where(tiers.index == "middle", 11, tiers["weight"]))


def _as_survey(table: TableToFit, weights: Array) -> TableToFit:
    """A group of trials has no sampling weight, so it becomes one row for each outcome."""
    frame, layout = table.data.frame.assign(pw=weights), table.data.layout
    if table.name == "values":
        return table.with_rows(frame, precision=None, sampling="pw")
    if table.records.outcome_counts is None:
        return table.with_rows(frame, sampling="pw")
    counts = table.records.outcome_counts
    shares = counts / counts.sum(axis=1, keepdims=True)
    outcomes = np.arange(counts.shape[1])
    frame = frame.loc[frame.index.repeat(len(outcomes))].drop(columns=list(layout.columns))
    frame = frame.assign(y=np.tile(outcomes, len(counts)), pw=frame["pw"] * shares.ravel())
    single: Layout = Bernoulli("y", sampling="pw")
    if table.several_outcomes:
        ordered = table.name == "ordered outcomes"
        single = Categorical("y", levels=outcomes.tolist(), ordered=ordered, sampling="pw")
    return replace(table, data=validate(frame[frame["pw"] > 0], single))


def skewed_table(kind: str, family: Family) -> TableToFit:
    """Rows of equal weight, of which three in five have a mean near 0.

    Its mean is far from its median, and from the mean of the rows that are not 0.
    """
    random, rows = np.random.default_rng(1992), 2000
    frame = pd.DataFrame({"x": random.uniform(-1, 1, rows), "unit": np.arange(rows) % 20, "w": 20})
    mean = _typical_mean(kind) * np.where(random.random(rows) < 0.6, 0.001, 2)
    return TableToFit(kind, _draw(kind, frame, mean, family.positive, random), "x", "unit")


def _typical_mean(kind: str) -> float:
    return 0.3 if kind == "trials" else 2.0


def _draw(
    name: str,
    frame: pd.DataFrame,
    mean: Array,
    positive: bool,
    random: np.random.Generator,
    variance: float = 0.05,
) -> Dataset[Layout]:
    """The frame with a response of this kind, about this mean.

    `variance` is that of a row with a known variance and a weight of 1.
    """
    w = frame["w"].to_numpy()
    columns: dict[str, Any]
    if name == "trials":
        columns = {"y": random.binomial(w, mean)}
    elif name == "counts":
        columns = {"y": random.poisson(w * mean)}
    elif name == "values":
        columns = {"y": random.gamma(20 * w, mean / (20 * w))}
    elif name == "known variances":
        columns = {"y": random.normal(mean, np.sqrt(variance / w)), "v": variance / w}
    elif name == "amounts":
        claims = w if positive else random.poisson(w / 4) * 4
        columns = {"y": random.gamma(claims, mean)}
    else:
        odds = mean[:, None] ** np.arange(3)
        counts = random.multinomial(w, odds / odds.sum(axis=1, keepdims=True))
        columns = dict(zip(_LAYOUTS[name].columns, counts.T, strict=True))
    return validate(frame.assign(**columns), _LAYOUTS[name])
