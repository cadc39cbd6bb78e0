"""An average effect with its error, beside the fit that it follows and statsmodels' get_margeff."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from peers import TRIALS, factor
from run import median_time

import weightkinds as wk

NUMBERS = [f"x{column:02}" for column in range(24)]


def visits(scale):
    """35 columns: the intercept, 24 numbers, an indicator and a factor of 10 levels."""
    random, rows = np.random.default_rng(6), int(500_000 * scale)
    frame = pd.DataFrame({name: random.normal(size=rows) for name in NUMBERS})
    eta = frame.to_numpy() @ random.normal(0, 0.2, len(NUMBERS))
    frame = frame.assign(treated=random.integers(2, size=rows), g=factor(random, 10, rows))
    eta += 0.3 * frame.treated + 0.05 * frame.g.cat.codes - 0.5
    return frame.assign(y=random.binomial(1, 1 / (1 + np.exp(-eta))))


def main(only, scale=1):
    frame = visits(scale)
    data = wk.validate(frame, TRIALS)
    fit, fitting = wk.fit(data, "."), median_time(lambda: wk.fit(data, ".").se)
    design = pd.get_dummies(frame.drop(columns="y"), drop_first=True, dtype=float)
    theirs = sm.Logit(frame.y, sm.add_constant(design)).fit(disp=False)
    # get_margeff gives every column's effect at once, and cannot set a factor to one level.
    jobs = {
        "a number": ("x00", lambda: theirs.get_margeff()),
        "an indicator": ("treated", lambda: theirs.get_margeff(dummy=True)),
        "a factor of 10 levels": ("g", None),
    }
    print("| Effect of | Ours, ms | Our fit, ms | `get_margeff`, ms | Times slower |")
    print("|---|--:|--:|--:|--:|")
    for name, (variable, peer) in jobs.items():
        if only in name:
            ours, beside = median_time(lambda v=variable: fit.effect(v)), " | "
            if peer:
                wanted = peer().summary_frame().loc[variable].iloc[:2]
                np.testing.assert_allclose(fit.effect(variable).iloc[0, :2], wanted, rtol=1e-4)
                beside = f"{(seconds := median_time(peer)) * 1e3:,.0f} | {seconds / ours:.1f}"
            print(f"| {name} | {ours * 1e3:,.1f} | {fitting * 1e3:,.1f} | {beside} |")
