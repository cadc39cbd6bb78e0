"""Boosting through the lightgbm plugin, beside LightGBM on the raw rows."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from run import median_time
from sklearn.metrics import mean_poisson_deviance

import weightkinds as wk

LAYOUT = wk.Count("claims", exposure="years")
COVARIATES = ["age", "power", "zone", "fuel"]
TERMS = " + ".join(COVARIATES)
RAW_COMMAND = """
import sys, lightgbm, pandas as pd
frame = pd.read_parquet(sys.argv[1])
claims, years = frame.pop("claims"), frame.pop("years")
rows = lightgbm.Dataset(frame, claims / years, weight=years)
lightgbm.train({"objective": "poisson", "verbosity": -1}, rows).save_model(sys.argv[2])
"""


def policies(random, rows, repeating):
    age = random.integers(18, 80, rows) if repeating else random.uniform(18, 80, rows)
    power, zone = random.integers(4, 16, rows), random.integers(0, 8, rows)
    diesel = random.random(rows) < 0.4
    risk = -2 + 0.8 * (age < 26) * (power > 9) + 0.06 * zone + np.abs(age - 50) / 60 + 0.1 * diesel
    years = random.choice([0.25, 0.5, 1.0], rows)
    return pd.DataFrame(
        {
            "age": age,
            "power": power,
            "zone": pd.Categorical.from_codes(zone, list("abcdefgh")),
            "fuel": diesel,
            "years": years,
            "claims": random.poisson(years * np.exp(risk)),
        }
    )


def ours(frame):
    return wk.fit(wk.validate(frame, LAYOUT), TERMS, fitter="lightgbm")


def raw(frame):
    rows = lightgbm.Dataset(frame[COVARIATES], frame.claims / frame.years, weight=frame.years)
    return lightgbm.train({"objective": "poisson", "verbosity": -1}, rows)


def command_times(frame):
    with tempfile.TemporaryDirectory() as folder:
        table, model = Path(folder, "t.parquet"), Path(folder, "model")
        frame.to_parquet(table)
        flags = ["--count", "claims", "--exposure", "years", "--fitter", "lightgbm"]
        lines = [
            ["-m", "weightkinds", "fit", table, *flags, "--terms", TERMS, "--save", model],
            ["-c", RAW_COMMAND, table, model],
        ]
        return [
            median_time(
                lambda line=line: subprocess.run(
                    [sys.executable, *line], check=True, capture_output=True
                )
            )
            for line in lines
        ]


def main(only):
    random = np.random.default_rng(int(os.environ.get("SEED", 1)))
    print("| Job | Ours, s | LightGBM, s | Ratio | Holdout deviance, ours / theirs |")
    print("|---|--:|--:|--:|--:|")
    for rows, repeating in ((1000, True), (2_000_000, True), (2_000_000, False)):
        name = f"{rows:,} rows, {'patterns repeat' if repeating else 'nothing repeats'}"
        if only not in name:
            continue
        train, test = policies(random, rows, repeating), policies(random, 500_000, repeating)
        deviances = [
            mean_poisson_deviance(test.claims / test.years, rates, sample_weight=test.years)
            for rates in (ours(train).predict(test), raw(train).predict(test[COVARIATES]))
        ]
        times = {name: [median_time(lambda f=f, t=train: f(t)) for f in (ours, raw)]}
        if repeating:
            times[f"{name}, command"] = command_times(train)
        for job, (our_time, their_time) in times.items():
            ratios = f"{their_time / our_time:.1f} | {deviances[0] / deviances[1]:.4f}"
            print(f"| {job} | {our_time:.2f} | {their_time:.2f} | {ratios} |")
