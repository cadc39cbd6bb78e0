"""Every kind of layout, and a valid table for each."""

import numpy as np
import pandas as pd
from tables import LAYOUTS, role_columns

import weightkinds as wk

CLUSTERED = wk.Survey("u", strata="region", cluster="town")
REPLICATED = wk.Survey("u", replicates=["u1", "u2"], method="brr")
GRADES = ["low", "mid", "high"]
_MORE = [
    wk.Amount("v", exposure="t", frequency="f"),
    wk.Categorical("mark", levels=GRADES, frequency="f"),
    wk.Categorical("mark", levels=GRADES, ordered=True, sampling=CLUSTERED),
    wk.Multinomial(GRADES),
    wk.Multinomial(GRADES, trials="graded", frequency="f"),
    wk.Bernoulli("hit", sampling=CLUSTERED),
    wk.Count("k", exposure="t", sampling=REPLICATED),
]
EVERY_LAYOUT = list(dict.fromkeys([*LAYOUTS, *_MORE]))


def example(layout, rows=30, seed=0):
    """A valid frame with the covariates x and g."""
    random = np.random.default_rng(seed)
    counts = random.integers([1, 0, 0], 4, (rows, 3))
    columns = {
        "mark": random.choice(GRADES, rows),
        **dict(zip(GRADES, counts.T, strict=True)),
        "graded": counts.sum(axis=1),
        "region": np.array(["north", "south"])[np.arange(rows) % 2],
        "town": np.arange(rows) % 6,
        "u1": random.uniform(1, 9, rows),
        "u2": random.uniform(1, 9, rows),
    }
    roles = role_columns(random, rows)
    source = roles if set(layout.columns) <= set(roles) else roles | columns
    covariates = {"x": random.normal(size=rows), "g": random.choice(["a", "b"], rows)}
    return pd.DataFrame(covariates | {name: source[name] for name in layout.columns})
