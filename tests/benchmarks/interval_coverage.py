"""How often 95% intervals contain the true value, and 5% tests keep a true hypothesis.

    SEED=1 RUNS=1000 python tests/benchmarks/run.py interval_coverage

Each study is simulated afresh RUNS times. "Default" is the plain call. "Conventional" is the usual
shortcut on the same data: CR1 with clusters - 1 degrees of freedom, a survey's covariates taken as
fixed, or a normal quantile in place of t.
"""

import os
from functools import partial

import numpy as np
import pandas as pd
from scipy import special, stats

import weightkinds as wk

NORMAL = stats.norm.ppf(0.975)


def contains(table, truth):
    """1 or 0 for the last row of a table, and NaN if it has no interval."""
    lower, upper = table[["lower", "upper"]].iloc[-1]
    return np.nan if np.isnan(lower) else float(lower <= truth <= upper)


def clinics(random, count):
    """The patients of clinics of about 25, with an intraclass correlation of 0.1."""
    clinic = np.repeat(np.arange(count), 4 + random.negative_binomial(1.5, 1 / 15, count))
    frame = pd.DataFrame({"clinic": clinic, "age": random.normal(size=len(clinic))})
    return frame, 0.4 * frame.age + random.normal(0, 1 / 3, count)[clinic]


def both_ways(data, terms):
    return [wk.fit(data, terms, cluster="clinic", cov=cov) for cov in ("model", "HC1")]


def trial(random, count, treated, binary=False):
    frame, eta = clinics(random, count)
    frame["treated"] = frame.clinic < treated
    if binary:
        outcome, layout = random.binomial(1, special.expit(1.5 * eta)), wk.Bernoulli("outcome")
    else:
        outcome, layout = random.normal(eta), wk.Measurement("outcome")
    fits = both_ways(wk.validate(frame.assign(outcome=outcome), layout), "treated + age")
    return [contains(fit.effect("treated"), 0) for fit in fits]


def several_arms(random):
    frame, eta = clinics(random, 24)
    frame = frame.assign(arm=frame.clinic % 4, outcome=random.normal(eta))
    fits = both_ways(wk.validate(frame, wk.Measurement("outcome")), "C(arm) + age")
    return [float(fit.test("arm").p_value > 0.05) for fit in fits]


def survey(random, of_effect):
    """In the population, the treated have a mean of 12, and treatment adds 2 on average."""
    village = np.repeat(np.arange(40), 20)
    income = random.normal(random.normal(0, 0.5, 40)[village])
    treated = random.integers(2, size=800)
    outcome = random.normal(10 + income + treated * (2 + income))
    frame = pd.DataFrame({"village": village, "income": income, "treated": treated})
    frame = frame.assign(region=village // 5, weight=random.gamma(4, 50, 800), outcome=outcome)
    design = wk.Survey("weight", strata="region", cluster="village")
    data = wk.validate(frame, wk.Measurement("outcome", sampling=design))
    fit = wk.fit(data, "treated * income")
    average, truth = (fit.effect, 2) if of_effect else (fit.margins, 12)
    return [contains(average("treated", over=over), truth) for over in (None, data)]


def with_t_and_z(fit, term):
    within_z = abs(fit.coef[term]) <= NORMAL * fit.se[term]
    return [contains(fit.conf_int().loc[[term]], 0), float(within_z)]


def meta_analysis(random):
    se = 2 / np.sqrt(random.integers(30, 400, 5))
    frame = pd.DataFrame({"effect": random.normal(random.normal(0, 0.3, 5), se), "se": se})
    data = wk.validate(frame, wk.Measurement("effect", standard_error="se"))
    return with_t_and_z(wk.fit(data, fitter="meta"), "Intercept")


def random_intercepts(random):
    farm = np.repeat(np.arange(10), 3)
    sick = random.binomial(25, special.expit(random.normal(-0.5, 0.6, 10)[farm]))
    frame = pd.DataFrame({"farm": farm, "dosed": farm % 2, "sick": sick, "animals": 25})
    data = wk.validate(frame, wk.Binomial("sick", trials="animals"))
    return with_t_and_z(wk.fit(data, "dosed", groups="farm", fitter="mixed"), "dosed")


STUDIES = {
    "Linear effect, 3 of 6 clusters treated": partial(trial, count=6, treated=3),
    "Linear effect, 10 of 20 clusters treated": partial(trial, count=20, treated=10),
    "Linear effect, 3 of 30 clusters treated": partial(trial, count=30, treated=3),
    "Risk difference, 5 of 10 clusters treated": partial(trial, count=10, treated=5, binary=True),
    "Joint test of 4 arms in 24 clusters": several_arms,
    "Survey margin, 40 clusters in 8 strata": partial(survey, of_effect=False),
    "Survey effect that varies with a covariate": partial(survey, of_effect=True),
    "`meta`, 5 studies": meta_analysis,
    "`mixed`, 5 of 10 groups treated": random_intercepts,
}


def main(only):
    seed, runs = int(os.environ.get("SEED", "1")), int(os.environ.get("RUNS", "1000"))
    print("| Study | Default | Conventional |\n|---|--:|--:|")
    for name, study in STUDIES.items():
        if only in name:
            random = np.random.default_rng(seed)
            # A missing interval counts as a miss.
            default, usual = np.nan_to_num([study(random) for _ in range(runs)]).mean(axis=0)
            print(f"| {name} | {default:.1%} | {usual:.1%} |", flush=True)
