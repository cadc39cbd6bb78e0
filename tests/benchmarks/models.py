"""Fits beside their peers, for `shapes.py`. Ours run from the plain frame to standard errors."""

from functools import partial

import numpy as np
import pandas as pd
from peers import TRIALS, Job, estimates, factor, glum_fit, polars_frame, rustystats_fit

import weightkinds as wk

COUNTS, OUTCOMES = wk.Count("y"), ["a", "b", "c", "d"]
REPLICATES = [f"w{r}" for r in range(1, 81)]


def covariates(draw, rows, numbers, *levels):
    """A frame of so many numbers and of factors with about these levels, and a linear predictor."""
    random, rows = draw.random, draw.about(rows)
    frame = pd.DataFrame({f"x{k:02}": random.normal(size=rows) for k in range(numbers)})
    eta = frame.to_numpy() @ random.normal(0, 0.5 / np.sqrt(numbers), numbers)
    for name, count in zip("fg", levels, strict=False):
        count = int(
            count * draw.shape.uniform(0.8, 1.25) * (min(draw.scale, 1) if count > 99 else 1)
        )
        frame[name] = factor(random, max(count, 3), rows)
        eta += random.normal(0, 0.2, max(count, 3))[frame[name].cat.codes]
    return frame, eta


def wide(response, draw, rows=500_000):
    """About 35 columns."""
    frame, eta = covariates(draw, rows, 25, 10)
    return frame.assign(y=response(draw.random, eta))


def logistic(random, eta):
    return random.binomial(1, 1 / (1 + np.exp(-eta)))


def costs(random, eta):
    return random.gamma(2.0 * random.poisson(0.2 * np.exp(eta / 2)), 500 * np.exp(eta / 2))


def overdispersed(random, eta):
    return random.poisson(random.gamma(2, np.exp(eta) / 2))


def choices(random, eta):
    utilities = np.outer(eta, [0, 0.5, 1, -1]) + random.gumbel(size=(len(eta), 4))
    return pd.Categorical.from_codes(utilities.argmax(axis=1), OUTCOMES)


def continuous(draw):
    frame, eta = covariates(draw, 800_000, 25)
    return frame.assign(y=logistic(draw.random, eta))


def panel(poisson, draw):
    frame, eta = covariates(draw, 1_000_000, 2, 3000, *[20] * poisson)
    return frame.assign(y=draw.random.poisson(np.exp(eta)) if poisson else draw.random.normal(eta))


def survey(draw):
    frame, eta = covariates(draw, 100_000, 34)
    frame = frame.assign(y=logistic(draw.random, eta), w=draw.random.uniform(20, 200, len(frame)))
    shakes = draw.random.choice([1 - 0.5**0.5, 1, 1, 1 + 0.5**0.5], (len(REPLICATES), len(frame)))
    return frame.assign(**dict(zip(REPLICATES, frame.w.to_numpy() * shakes, strict=True)))


def ours(layout, frame, only=None, **options):
    formula = " + ".join(name for name in frame if name not in ("y", "w", *REPLICATES))

    def fit():
        result = wk.fit(wk.validate(frame, layout), formula, **options)
        return result.coef[only or slice(None)], result.se[only or slice(None)]

    return fit


def pyfixest_fit(poisson, frame):
    import pyfixest

    formula = "y ~ x00 + x01 | f" + " + g" * poisson
    options = {"vcov": {"CRV1": "f"}, "ssc": pyfixest.ssc(k_adj=False)}
    lean = {"lean": True, "store_data": False}

    def fit():
        result = (pyfixest.fepois if poisson else pyfixest.feols)(formula, frame, **options, **lean)
        return result.coef(), result.se()

    return fit


def glum_tweedie(frame):
    from glum import GeneralizedLinearRegressor, TweedieDistribution

    X, y = frame.drop(columns="y"), frame["y"].to_numpy()

    def fit():
        model = GeneralizedLinearRegressor(
            family=TweedieDistribution(1.5), alpha=0, drop_first=True, gradient_tol=1e-6
        ).fit(X, y)
        errors = model.std_errors(X, y, robust=False, expected_information=True)
        return np.append(model.intercept_, model.coef_), errors

    return fit


def indicators(frame):
    return pd.get_dummies(frame.drop(columns="y"), drop_first=True, dtype=float).to_numpy()


def statsmodels_negative_binomial(frame):
    import statsmodels.api as sm

    X, y = sm.add_constant(indicators(frame)), frame["y"].to_numpy()

    def fit():
        result = sm.NegativeBinomial(y, X).fit(method="newton", disp=False)
        return result.params[:-1], result.bse[:-1]

    return fit


def sklearn_multinomial(frame):
    from sklearn.linear_model import LogisticRegression

    X, y = indicators(frame), frame["y"].cat.codes.to_numpy()

    def fit():
        model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-6).fit(X, y)
        coef = np.column_stack([model.intercept_, model.coef_])
        return [coef[1:] - coef[0]]

    return fit


def svy_fit(frame):
    import svy

    design = svy.Design(wgt="w", rep_wgts=svy.RepWeights("sdr", "w", len(REPLICATES)))
    sample, x = svy.Sample(polars_frame(frame), design), [n for n in frame if n.startswith("x")]

    def fit():
        result = sample.glm.fit("y", x=x, family="binomial", method="replication")
        return [each.est for each in result.coefs], [each.se for each in result.coefs]

    return fit


def coefficients(result):
    return estimates(result[:1])


SLOPES = ["x00", "x01"]
JOBS = {
    "logistic, 800,000 rows, 25 continuous": Job(
        continuous,
        estimates,
        {
            "weightkinds": partial(ours, TRIALS),
            "rustystats": partial(rustystats_fit, "binomial"),
            "glum": partial(glum_fit, "binomial"),
        },
    ),
    **{
        name: Job(
            partial(panel, poisson),
            estimates,
            {
                "weightkinds": partial(ours, layout, only=SLOPES, cluster="f"),
                "pyfixest": partial(pyfixest_fit, poisson),
            },
        )
        for name, poisson, layout in (
            ("1M rows, 2 numbers and 3,000 levels, clustered", False, wk.Measurement("y")),
            ("Poisson, the same with a second factor of 20", True, COUNTS),
        )
    },
    "Tweedie at a given power, 500,000 rows, 35 columns": Job(
        partial(wide, costs),
        estimates,
        {
            "weightkinds": partial(ours, wk.Amount("y"), family=wk.families.Tweedie(power=1.5)),
            "glum": glum_tweedie,
        },
    ),
    "negative binomial with θ, the same": Job(
        partial(wide, overdispersed),
        estimates,
        {
            "weightkinds": partial(ours, COUNTS, family="negative_binomial"),
            "rustystats": partial(rustystats_fit, "negbinomial", theta="estimate"),
            "statsmodels": statsmodels_negative_binomial,
        },
    ),
    "four outcomes, the same": Job(
        partial(wide, choices),
        coefficients,
        {
            "weightkinds": partial(ours, wk.Categorical("y", levels=OUTCOMES)),
            "scikit-learn, no errors": sklearn_multinomial,
        },
    ),
    "80 replicate weights, 100,000 rows, 35 columns": Job(
        survey,
        coefficients,
        {
            "weightkinds": partial(
                ours,
                wk.Bernoulli("y", sampling=wk.Survey("w", replicates=REPLICATES, method="sdr")),
            ),
            "svy": svy_fit,
            "weightkinds, one fit without them": lambda frame: ours(
                wk.Bernoulli("y", sampling="w"), frame.drop(columns=REPLICATES)
            ),
        },
    ),
}
